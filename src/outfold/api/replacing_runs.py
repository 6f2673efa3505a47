"""What a new run may do to a folder's contents: refuse them, replace them, or keep them aside."""

import os
import re
import shutil
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from outfold.api.run_folder import (
    FORMAT_KEY,
    RUN,
    TABLES,
    WORK_MARK,
    Run,
    as_json,
    holds_a_run,
    is_cut_short,
    is_edited,
    is_known_format,
    read_json,
    read_run,
)
from outfold.engine.work_folder import LOCK, WORK
from outfold.errors import OutfoldError, counted, list_some, shorten
from outfold.report.atomic import UNFINISHED, replacing
from outfold.report.output_file import ADD_OVERWRITE
from outfold.report.record import DataRecord, Record
from outfold.study.schema import Summary

_EARLIER = "earlier"
_SYSTEM_FILES = (".DS_Store", "Thumbs.db", "desktop.ini", "lost+found")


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
    def of(cls, summary: Summary, record: Record) -> "Origin":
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


def keep_earlier_run(folder: Path, new: Run) -> None:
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
    created = re.sub(r"\W", "", old["study"]["created"].removesuffix("+00:00"))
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


def _models(run: Run) -> Mapping[str, tuple[Any, ...]]:
    """Return what makes each model what it is, besides the data. The folds and the loss do not."""
    result, options = run["result"], run["study"]["options"]
    roles = {role: result["roles"].get(role) for role in ("response", "weight", "exposure")}
    setting = result["family"], roles, *(options.get(name) for name in ("where", "event"))
    return {model["name"]: (model["model"], *setting) for model in result["models"]}


def _move_altered_run(folder: Path, new: Run) -> None:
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
