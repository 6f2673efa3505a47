"""The files that a Delta table holds now. Its folder also keeps those of earlier versions.

The log has a JSON file of actions for each version, and now and then a Parquet checkpoint of all
actions so far.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from outfold.data.files.parquet import UNREADABLE
from outfold.errors import DataError

LOG = "_delta_log"
_COMMIT = re.compile(r"([0-9]{20})\.json")
_CHECKPOINT = re.compile(r"([0-9]{20})\.checkpoint(?:\.[0-9]{10}\.([0-9]{10}))?\.parquet")


def current_files(folder: Path) -> dict[Path, dict[str, str | None]]:
    """Return each file of the latest version, with the values of the columns that partition it."""
    files: dict[str, dict[str, Any]] = {}
    settings: dict[str, str] = {}
    try:
        for action in _actions(folder):
            if added := action.get("add"):
                files[unquote(added["path"])] = added
            elif removed := action.get("remove"):
                # A commit may add a file anew, with a deletion vector, before it removes the old.
                path = unquote(removed["path"])
                if files.get(path, {}).get("deletionVector") == removed.get("deletionVector"):
                    files.pop(path, None)
            elif metadata := action.get("metaData"):
                settings = _as_mapping(metadata.get("configuration"))
            elif action.get("sidecar"):
                raise _unsupported(folder, "keeps its checkpoints in sidecar files")
    except DataError:
        raise
    except (ValueError, KeyError, AttributeError, TypeError, *UNREADABLE):
        raise _unsupported(folder, "has a damaged log") from None
    if any(added.get("deletionVector") for added in files.values()):
        raise _unsupported(folder, "marks deleted rows inside its files")
    if settings.get("delta.columnMapping.mode", "none") != "none":
        raise _unsupported(folder, "stores its columns under other names")
    if not all((folder / path).is_file() for path in files):
        raise _unsupported(folder, "lists files that are not in its folder")
    return {
        Path(path): {
            name: text or None for name, text in _as_mapping(added.get("partitionValues")).items()
        }
        for path, added in files.items()
    }


def _actions(folder: Path) -> Iterator[dict[str, Any]]:
    """Yield the actions of the last whole checkpoint, and of each version after it."""
    commits: dict[int, Path] = {}
    parts: dict[tuple[int, int], list[Path]] = {}
    for path in sorted((folder / LOG).iterdir()):
        if commit := _COMMIT.fullmatch(path.name):
            commits[int(commit[1])] = path
        elif part := _CHECKPOINT.fullmatch(path.name):
            parts.setdefault((int(part[1]), int(part[2] or 1)), []).append(path)
    whole = {version: paths for (version, count), paths in parts.items() if len(paths) == count}
    checkpoint = max(whole, default=-1)
    later = [version for version in commits if version > checkpoint]
    if not (whole or later) or later != list(range(checkpoint + 1, checkpoint + 1 + len(later))):
        raise _unsupported(folder, "lacks some versions of its log")
    for path in whole.get(checkpoint, ()):
        yield from pl.read_parquet(path, glob=False).iter_rows(named=True)
    for version in later:
        yield from map(json.loads, filter(bytes.strip, commits[version].read_bytes().splitlines()))


def _as_mapping(pairs: Any) -> dict[str, str]:
    """Return a map of the log, which a checkpoint gives as a list of keys and values."""
    if isinstance(pairs, list):
        return {pair["key"]: pair["value"] for pair in pairs}
    return dict(pairs or {})


def _unsupported(folder: Path, fault: str) -> DataError:
    return DataError(
        f"The Delta table {str(folder)!r} {fault}, so its files do not show its current rows. "
        "Export those rows to a new folder of Parquet files, or pass them as a Dask frame."
    )
