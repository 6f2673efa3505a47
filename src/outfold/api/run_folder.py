"""A saved run on disk: JSON, Parquet and arrays, and nothing that can run code.

``run.json`` names a folder of tables that was complete before it was written, so replacing that
one file replaces the whole run. Format 2 added the final models to that folder.
"""

import hashlib
import io
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import polars as pl

from outfold.api.backing import FORMAT, Backing
from outfold.engine.work_folder import LOCK, MARKER, WORK, explain_refusals
from outfold.errors import OutfoldError, list_some
from outfold.report.atomic import UNFINISHED, replacing
from outfold.report.checksums import BLANK_CHECKSUM, checksum_inside, fill_checksum, is_unedited
from outfold.report.record import Record
from outfold.study.schema import Summary

PREDICTIONS, MODELS = "predictions", "models.zip"

_RUN, _MARK = "run.json", "outfold_format"
_WORK_MARK = Path(WORK, MARKER)
_STARTED = Path(WORK, "unfinished")
_TABLES = re.compile(r"tables-[0-9a-f]{12}")
_LONGEST_LAID_OUT = 1_000_000
_SYSTEM_FILES = (".DS_Store", "Thumbs.db", "desktop.ini", "lost+found")


class SavedModels(TypedDict):
    """The hash of the models' file, and the ``names`` of those in it."""

    sha256: str
    names: list[str]


class Run(TypedDict):
    """What ``run.json`` holds. ``tables`` has the SHA-256 of each table in ``folder``.

    ``data_path`` leads from the run's folder to the data, so that the two can move together.
    """

    outfold_format: int
    checksum: NotRequired[str]
    study: Record
    data_path: str | None
    folder: str
    tables: dict[str, str]
    models: NotRequired[SavedModels]
    result: Summary


def check_folder(folder: Path) -> None:
    """Refuse a folder that cannot be written, or that holds anything but a run of outfold's."""
    try:
        fault = _fault(folder)
    except OSError as error:
        fault = f"{error.strerror}"
    if fault:
        raise OutfoldError(
            f"Cannot save the run in {str(folder)!r}: {fault}. Choose a new or empty folder."
        )


def _fault(folder: Path) -> str | None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        return f"{str(nearest)!r} is not a folder"
    if not os.access(nearest, os.W_OK):
        return f"{str(nearest)!r} is read-only"
    if holds_a_run(folder):
        found = _read_json(folder).get(_MARK)
        if found is None:
            return f"its {_RUN} is not one that outfold wrote"
        return None if _is_known(found) else f"it holds a run of format {found}"
    if nearest != folder or (folder / _WORK_MARK).is_file():
        return None
    others = sorted(path.name for path in folder.iterdir() if not _is_leftover(path))
    return f"it holds files that outfold did not write ({list_some(others)})" if others else None


def _is_known(format: object) -> bool:
    return type(format) is int and 1 <= format <= FORMAT


def _is_leftover(path: Path) -> bool:
    """Return whether the path could be left by a run that was killed, or by a file browser."""
    if path.name == LOCK:
        return path.is_file() and path.stat().st_size == 0
    if path.name == WORK:
        return path.is_dir() and not any(path.iterdir())
    unfinished = path.name.startswith(UNFINISHED) or _TABLES.fullmatch(path.name)
    return bool(unfinished) or path.name in _SYSTEM_FILES


def _read_json(folder: Path) -> dict[str, Any]:
    try:
        content = json.loads((folder / _RUN).read_bytes())
    except (ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def holds_a_run(folder: Path) -> bool:
    """Return whether a run has finished in the folder."""
    return (folder / _RUN).exists()


def is_edited(folder: Path) -> bool:
    """Return whether ``run.json`` fails its checksum, which format 1 does not require."""
    return checksum_inside(folder / _RUN) is not None and not is_unedited(folder / _RUN)


def mark_started(folder: Path) -> None:
    """Note that a run has begun in the folder. Saving it removes the note."""
    with explain_refusals(folder):
        (folder / _STARTED).touch()


def has_unfinished_run(folder: Path) -> bool:
    """Return whether a run was begun after the last one that was saved."""
    return (folder / _STARTED).exists()


def write_run(
    folder: Path,
    summary: Summary,
    record: Record,
    tables: Mapping[str, pl.DataFrame],
    backing: Backing,
) -> None:
    """Save a run in place of any earlier one."""
    check_folder(folder)
    earlier = _read_json(folder) if holds_a_run(folder) else {}
    data_path = None
    if (data_file := backing.data_file) is not None:
        with suppress(ValueError):  # No path leads from one Windows drive to another.
            data_path = Path(os.path.relpath(data_file, folder.resolve())).as_posix()
    run = Run(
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
        (folder / run["folder"]).mkdir(parents=True)
        for name, table in tables.items():
            table.write_parquet(content := io.BytesIO())
            run["tables"][name] = hashlib.sha256(content.getbuffer()).hexdigest()
            with replacing(_table_path(folder, run, name)) as file:
                file.write(content.getbuffer())
        if models is not None:
            checksum = hashlib.sha256(models.content).hexdigest()
            run["models"] = {"sha256": checksum, "names": models.names}
            with replacing(folder / run["folder"] / MODELS) as file:
                file.write(models.content)
        with replacing(folder / _RUN) as file:
            file.write(fill_checksum(_as_json(run)))
        (folder / _STARTED).unlink(missing_ok=True)
    except OSError as error:
        raise OutfoldError(f"Cannot save the run in {str(folder)!r}: {error.strerror}.") from None
    finally:
        saved = (folder / _RUN).is_file() and _read_json(folder).get("folder") == run["folder"]
        _remove_tables(folder, earlier if saved else run, data_file)


def _as_json(run: Run) -> bytes:
    """Return the run laid out for reading, unless it is too long for anyone to read."""
    text = json.dumps(run, separators=(",", ":"), allow_nan=False)
    if len(text) < _LONGEST_LAID_OUT:
        text = json.dumps(run, indent=1)
    return text.encode() + b"\n"


def _table_path(folder: Path, run: Mapping[str, Any], name: str) -> Path:
    return folder / str(run["folder"]) / f"{name}.parquet"


def _has_tables(run: Mapping[str, Any]) -> bool:
    tables, folder = run.get("tables"), str(run.get("folder"))
    names_only = isinstance(tables, dict) and all(name.isidentifier() for name in tables)
    return names_only and _TABLES.fullmatch(folder) is not None


def _has_models(run: Mapping[str, Any]) -> bool:
    return _has_keys(run.get("models"), SavedModels) and isinstance(run["models"]["names"], list)


def _remove_tables(folder: Path, run: Mapping[str, Any], data_file: Path | None) -> None:
    """Remove a run's tables and their folder, but nothing edited, added or used as data."""
    if not _has_tables(run):
        return
    files = {_table_path(folder, run, name): checksum for name, checksum in run["tables"].items()}
    if _has_models(run):
        files[folder / run["folder"] / MODELS] = run["models"]["sha256"]
    for path, checksum in files.items():
        with suppress(OSError):
            unedited = hashlib.sha256(path.read_bytes()).hexdigest() == checksum
            if unedited and path.resolve() != data_file:
                path.unlink()
    with suppress(OSError):
        (folder / run["folder"]).rmdir()


def read_run(folder: Path) -> Run:
    """Return what a folder's ``run.json`` holds, having checked its format."""
    try:
        run: Any = _read_json(folder)
    except (FileNotFoundError, NotADirectoryError):
        remedy = (
            "It did not finish: repeat the command that started it."
            if (folder / _WORK_MARK).is_file()
            else "Name a folder that --out has written."
        )
        raise OutfoldError(f"There is no saved run in {str(folder)!r}. {remedy}") from None
    except OSError as error:
        raise OutfoldError(f"Cannot read the run in {str(folder)!r}: {error.strerror}.") from None
    if not _is_known(run.get(_MARK, FORMAT)):
        raise OutfoldError(
            f"The run in {str(folder)!r} has format {run[_MARK]}, and this version of outfold "
            f"reads up to format {FORMAT}. Upgrade outfold."
        )
    complete = _has_keys(run, Run) and _has_keys(run["study"], Record) and _has_tables(run)
    complete = complete and (run[_MARK] == 1 or _has_models(run))
    if not (complete and isinstance(run["result"], dict) and run["result"].get("models")):
        raise damaged(folder, _RUN)
    return run  # type: ignore[no-any-return]


def _has_keys(content: object, shape: Any) -> bool:
    return isinstance(content, dict) and content.keys() >= shape.__required_keys__


def read_table(folder: Path, run: Run, name: str) -> pl.DataFrame:
    """Return one of a run's tables, having checked its hash."""
    return pl.read_parquet(
        _read_checked(folder, _table_path(folder, run, name), run["tables"][name])
    )


def read_model_file(folder: Path, run: Run) -> bytes:
    """Return the file of a run's models, having checked its hash."""
    return _read_checked(folder, folder / run["folder"] / MODELS, run["models"]["sha256"])


def _read_checked(folder: Path, path: Path, sha256: str) -> bytes:
    with suppress(OSError):
        if hashlib.sha256(content := path.read_bytes()).hexdigest() == sha256:
            return content
    raise damaged(folder, path.name)


def damaged(folder: Path, name: str) -> OutfoldError:
    """Return the error for one of a run's files that cannot be used."""
    return OutfoldError(
        f"The run in {str(folder)!r} cannot be read: {name} is missing, damaged or has been "
        "replaced. Copy the folder again, or repeat the run."
    )
