"""Saving a run into a folder: what may be replaced, and how a kill is kept from losing a model."""

import hashlib
import io
import json
import os
import shutil
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from outfold.base.errors import OutfoldError, counted, list_some, shorten
from outfold.engine.resuming import LOCK, WORK
from outfold.report.checksums import BLANK_CHECKSUM
from outfold.storage.exports import ADD_OVERWRITE, UNFINISHED, replacing
from outfold.storage.result_data import ResultData
from outfold.storage.run_folder import (
    FORMAT_KEY,
    MODELS,
    RUN,
    STARTED,
    TABLES,
    WORK_MARK,
    RunManifest,
    as_json,
    checksums_of,
    holds_a_run,
    is_cut_short,
    is_edited,
    is_known_format,
    read_json,
    read_run,
    table_path,
)
from outfold.study.record import DataRecord, StudyRecord
from outfold.summary.schema import Summary

# Written first, it names the new tables and the old, so that the losing set can be cleared away.
_JOURNAL = f"{UNFINISHED}save"

_EARLIER = "earlier"
_SYSTEM_FILES = (".DS_Store", "Thumbs.db", "desktop.ini", "lost+found")


def write_run(
    folder: Path,
    summary: Summary,
    record: StudyRecord,
    tables: Mapping[str, pl.DataFrame],
    backing: ResultData,
) -> None:
    """Save a run in place of any earlier one. The caller has checked and locked the folder."""
    data_path = None
    if (data_file := backing.data_file) is not None:
        with suppress(ValueError):  # No path leads from one Windows drive to another.
            data_path = Path(os.path.relpath(data_file, folder.resolve())).as_posix()
    run = RunManifest(
        outfold_format=backing.format,
        checksum=BLANK_CHECKSUM,
        study=record,
        data_path=data_path,
        folder=f"tables-{os.urandom(6).hex()}",
        tables={},
        result=summary,
    )
    models = backing.saved_models(summary)
    try:
        _clear_up(folder, data_file)  # After a save that was killed.
        old_files = checksums_of(read_json(folder)) if holds_a_run(folder) else {}
        with replacing(folder / _JOURNAL) as file:
            file.write(json.dumps({"new": run["folder"], "old": old_files}).encode())
        (folder / run["folder"]).mkdir()
        for name, table in tables.items():
            table.write_parquet(content := io.BytesIO())
            run["tables"][name] = _write(table_path(folder, run, name), content.getbuffer())
        if models is not None:
            checksum = _write(folder / run["folder"] / MODELS, models.content)
            run["models"] = {"sha256": checksum, "names": models.names}
        keep_earlier_run(folder, run)
        _write(folder / RUN, as_json(run))
        (folder / STARTED).unlink(missing_ok=True)
    except OSError as error:
        raise OutfoldError(f"Cannot save the run in {str(folder)!r}: {error.strerror}.") from None
    finally:
        _clear_up(folder, data_file)


def _write(path: Path, content: bytes | memoryview) -> str:
    """Write a file, and return its SHA-256."""
    with replacing(path) as file:
        file.write(content)
    return hashlib.sha256(content).hexdigest()


def _clear_up(folder: Path, data_file: Path | None) -> None:
    """Remove the old tables if the last save got as far as ``run.json``, and else its own."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        journal = json.loads((folder / _JOURNAL).read_bytes())
        if holds_a_run(folder) and read_json(folder).get("folder") == journal["new"]:
            _remove_unedited(folder, journal["old"], data_file)
        elif TABLES.fullmatch(journal["new"]):
            shutil.rmtree(folder / journal["new"])
    for path in folder.glob(f"{UNFINISHED}*"):
        with suppress(OSError):
            path.unlink()


def _remove_unedited(folder: Path, checksums: Mapping[str, Any], data_file: Path | None) -> None:
    """Remove a run's tables and their folder, but nothing edited, added or used as data."""
    for name, checksum in checksums.items():
        path = folder / name
        if path.parent.parent != folder or not TABLES.fullmatch(path.parent.name):
            continue
        with suppress(OSError):
            is_unedited = hashlib.sha256(path.read_bytes()).hexdigest() == checksum
            if is_unedited and path.resolve() != data_file:
                path.unlink()
            path.parent.rmdir()


def check_folder(folder: Path) -> None:
    """Refuse a folder that cannot be written, or that holds anything but a run of outfold's."""
    try:
        fault = _folder_fault(folder)
    except OSError as error:
        fault = f"{error.strerror}"
    if fault:
        raise OutfoldError(
            f"Cannot save the run in {str(folder)!r}: {fault}. Choose a new or empty folder."
        )


def _folder_fault(folder: Path) -> str | None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        return f"{str(nearest)!r} is not a folder"
    if not os.access(nearest, os.W_OK):
        return f"{str(nearest)!r} is read-only"
    if holds_a_run(folder) and not is_cut_short(folder):
        format = read_json(folder).get(FORMAT_KEY)
        if format is None:
            return f"its {RUN} is damaged, or is not one that outfold wrote"
        return None if is_known_format(format) else f"it holds a run of format {format}"
    if nearest != folder or holds_a_run(folder) or (folder / WORK_MARK).is_file():
        return None
    others = sorted(path.name for path in folder.iterdir() if not _is_leftover(path))
    return f"it holds files that outfold did not write ({list_some(others)})" if others else None


def _is_leftover(path: Path) -> bool:
    """Return whether the path could be left by a run that was killed, or by a file browser."""
    if path.name == LOCK:
        return path.is_file() and path.stat().st_size == 0
    if path.name == WORK:
        return path.is_dir() and not any(path.iterdir())
    unfinished = path.name.startswith(UNFINISHED) or TABLES.fullmatch(path.name)
    return bool(unfinished) or path.name in _SYSTEM_FILES


@dataclass(frozen=True)
class Origin:
    """What a run is about. ``sheet`` is the one that was named, if the data is a workbook."""

    data: DataRecord
    sheet: str | None
    response: str

    @classmethod
    def of(cls, summary: Summary, record: StudyRecord) -> "Origin":
        """Return the origin of a finished run."""
        return cls(record["data"], record["options"].get("sheet"), summary["roles"]["response"])

    def has_the_data_of(self, other: "Origin") -> bool:
        """Return whether both hold the same values, or come from the same file however read."""

        def agree_in(key: str) -> bool:
            return self.data.get(key) is not None and self.data.get(key) == other.data.get(key)

        same_file = agree_in("file_sha256") and self.sheet == other.sheet
        return same_file or agree_in("sha256") or agree_in("partitions_sha256")


def check_replaceable(folder: Path, origin: Origin) -> None:
    """Refuse a folder whose finished run is of other data or another response, or was edited."""
    if not holds_a_run(folder) or is_cut_short(folder):
        return
    if (fault := _run_fault(folder, origin)) is not None:
        raise OutfoldError(
            f"Cannot save the run in {str(folder)!r}: {fault}. Choose another folder, or "
            f"{ADD_OVERWRITE} to replace it."
        )


def _run_fault(folder: Path, origin: Origin) -> str | None:
    if is_edited(read_json(folder)):
        return "it holds a finished run whose run.json has been edited"
    run = read_run(folder)
    earlier = Origin.of(run["result"], run["study"])
    if not earlier.has_the_data_of(origin):
        path, rows = earlier.data["path"], counted(earlier.data["rows"], "row")
        source = "a table in Python" if path is None else repr(shorten(path, 200))
        if path is not None and path == origin.data["path"]:
            source += " as it was then"
        return f"it holds a finished run of other data ({rows} from {source})"
    if earlier.response != origin.response:
        return f"it holds a finished run of another response, {shorten(earlier.response)!r}"
    return None


def keep_earlier_run(folder: Path, new: RunManifest) -> None:
    """Put the folder's run in ``earlier/`` if the new run lacks any of its models, and say so.

    A run that is damaged or edited may hold anything, so it is always kept.
    """
    if not holds_a_run(folder):
        return
    try:
        old = read_run(folder)
    except OutfoldError:
        old = None
    if old is None or is_edited(read_json(folder)):
        _move_altered_run(folder, new)
        return
    new_models = _models(new)
    lacking = [name for name, model in _models(old).items() if model != new_models.get(name)]
    if not lacking:
        return
    # The same run always gets the same name, so a copy that broke off is completed.
    created = f"{datetime.fromisoformat(old['study']['created']):%Y%m%dT%H%M%S}"
    kept = folder / _EARLIER / f"{created}-{old['folder'][-6:]}"
    kept.mkdir(parents=True, exist_ok=True)
    if (folder / old["folder"]).is_dir():
        shutil.copytree(folder / old["folder"], kept / old["folder"], dirs_exist_ok=True)
    with replacing(kept / RUN) as file:
        file.write(as_json({**old, "data_path": old["data_path"] and f"../../{old['data_path']}"}))
    warnings.warn(
        f"The run that was in {str(folder)!r} has models that this one lacks "
        f"({list_some(lacking)}), so it is kept in {str(kept)!r}.",
        stacklevel=1,
    )


def _models(run: RunManifest) -> Mapping[str, tuple[Any, ...]]:
    """Return what makes each model what it is, besides the data. The folds and the loss do not."""
    result, options = run["result"], run["study"]["options"]
    roles = {role: result["roles"].get(role) for role in ("response", "weight", "exposure")}
    setting = result["family"], roles, *(options.get(name) for name in ("where", "event"))
    return {model["name"]: (model["model"], *setting) for model in result["models"]}


def _move_altered_run(folder: Path, new: RunManifest) -> None:
    kept = folder / _EARLIER / f"altered-{os.urandom(3).hex()}"
    kept.mkdir(parents=True)
    tables = [path for path in folder.iterdir() if TABLES.fullmatch(path.name)]
    for path in (*tables, folder / RUN):
        if path.name != new["folder"]:
            path.rename(kept / path.name)
    warnings.warn(
        f"The run that was in {str(folder)!r} is damaged or edited. It is kept in {str(kept)!r}.",
        stacklevel=1,
    )
