"""Saving a run in place of another, so that no model is lost and a kill leaves nothing behind."""

import hashlib
import io
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from outfold.api.backing import Backing
from outfold.api.replacing_runs import keep_earlier_run
from outfold.api.run_folder import (
    MODELS,
    RUN,
    STARTED,
    TABLES,
    Run,
    as_json,
    checksums_of,
    holds_a_run,
    read_json,
    table_path,
)
from outfold.errors import OutfoldError
from outfold.report.atomic import UNFINISHED, replacing
from outfold.report.checksums import BLANK_CHECKSUM
from outfold.report.record import Record
from outfold.study.schema import Summary

# Written first, it names the new tables and the old, so that the losing set can be cleared away.
_JOURNAL = f"{UNFINISHED}save"


def write_run(
    folder: Path,
    summary: Summary,
    record: Record,
    tables: Mapping[str, pl.DataFrame],
    backing: Backing,
) -> None:
    """Save a run in place of any earlier one. The caller has checked and locked the folder."""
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
