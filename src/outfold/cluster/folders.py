"""The files of a Parquet folder or a Delta table, and the columns that its subfolders name.

A Delta table's folder also keeps the files of earlier versions, so its log says which to read.
The log has a JSON file of actions for each version, and now and then a Parquet checkpoint of all
actions so far.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from outfold.base.errors import DataError, list_some
from outfold.data.files import parquet
from outfold.data.files.convert import convert
from outfold.data.files.grid import grid_of_columns
from outfold.data.files.parquet import UNREADABLE
from outfold.data.to_polars import PandasMarks
from outfold.options.reading import ReadOptions

_PARQUET_SUFFIXES = {".parquet", ".parq", ".pq"}
_OTHER_TABLES = {".csv", ".tsv", ".xlsx", ".feather", ".arrow", ".orc", ".avro", ".dta", ".sav"}
_VERSIONED_TABLES = {"an Iceberg": "metadata/*.metadata.json", "a Hudi": ".hoodie"}
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"

LOG = "_delta_log"
_COMMIT = re.compile(r"([0-9]{20})\.json")
_CHECKPOINT = re.compile(r"([0-9]{20})\.checkpoint(?:\.[0-9]{10}\.([0-9]{10}))?\.parquet")


@dataclass(frozen=True, eq=False)
class ParquetFile:
    """``constants`` are the values that its folders name, as in ``year=2024``; one row each."""

    path: Path
    constants: Mapping[str, pl.Series]

    def stamp(self) -> tuple[int, int]:
        """Return what would show that the file has changed."""
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    @contextmanager
    def scanning(self) -> Iterator[tuple[pl.LazyFrame, PandasMarks]]:
        """Yield the file's columns and its constants, unread, and pandas' marks on it."""
        with parquet.scanning(self.path) as (rows, marks):
            stored = rows.collect_schema()
            added = {
                name: pl.lit(value).first()
                for name, value in self.constants.items()
                if name not in stored
            }
            yield rows.with_columns(**added), marks


def parquet_files(folder: Path) -> list[ParquetFile]:
    """Return the folder's Parquet files in natural order, so that part 2 precedes part 10.

    They are known by their content. Names that start with ``_`` or ``.`` are passed over.
    """
    listed = listed_files(folder)
    paths = [path for path in sorted(listed, key=_natural) if _is_parquet(folder / path)]
    if not paths:
        raise DataError(
            f"The folder {str(folder)!r} holds no .parquet files. Name a file, or convert the "
            "partitions to Parquet."
        )
    others = sorted(set(listed).difference(paths))
    if tables := [str(path) for path in others if _suffixes(path) & _OTHER_TABLES]:
        raise DataError(
            f"Beside its Parquet files, the folder {str(folder)!r} holds {list_some(tables)}, "
            "whose rows would be left out. Convert them to Parquet, or, to skip them, put "
            "an underscore before their names."
        )
    texts = [listed[path] for path in paths]
    columns = _typed(texts)
    return [
        ParquetFile(
            (folder / path).resolve(), {name: columns[name].gather([row]) for name in names}
        )
        for row, (path, names) in enumerate(zip(paths, texts, strict=True))
    ]


def listed_files(folder: Path) -> dict[Path, dict[str, str | None]]:
    """Return the path within the folder of each file that may be data, and its constants as text.

    Links are followed. Of a Delta table, only the current files are listed.
    """
    listed: dict[Path, dict[str, str | None]] = {}
    _list_into(listed, folder, Path(), {})
    return listed


def _list_into(
    listed: dict[Path, dict[str, str | None]], root: Path, within: Path, visited: dict[Path, Path]
) -> None:
    """Add one subfolder's files. ``visited`` has the first path by which each was reached."""
    folder = root / within
    _require_unvisited(folder, visited)
    if (folder / LOG).is_dir():
        for path, values in current_files(folder).items():
            listed[within / path] = _folder_values(within / path) | values
        return
    for name, pattern in _VERSIONED_TABLES.items():
        if any(folder.glob(pattern)):
            raise DataError(
                f"{str(folder)!r} is {name} table, which also keeps the files of its earlier "
                "versions. Export its rows to a new folder of Parquet files, or pass a Dask frame."
            )
    try:
        entries = sorted(path for path in folder.iterdir() if not _is_hidden(path.name))
    except OSError as error:
        raise DataError(f"Cannot list the folder {str(folder)!r}. {error.strerror}.") from None
    for path in entries:
        if path.is_dir():
            _list_into(listed, root, within / path.name, visited)
        elif path.is_file():
            _require_unvisited(path, visited)
            listed[within / path.name] = _folder_values(within / path.name)
        elif not path.exists():
            raise DataError(
                f"The link {str(path)!r} leads nowhere, so its rows would be left out. Mend it, or "
                "remove it."
            )


def _require_unvisited(path: Path, visited: dict[Path, Path]) -> None:
    if (first := visited.setdefault(path.resolve(), path)) != path:
        raise DataError(
            f"{str(path)!r} and {str(first)!r} lead to the same rows, which would count twice. "
            "Remove the link, or put an underscore before its name to skip it."
        )


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _suffixes(path: Path) -> set[str]:
    return {suffix.lower() for suffix in path.suffixes}


def _is_parquet(path: Path) -> bool:
    """Return whether the file is Parquet, or is named so and will be refused when it is read."""
    if path.suffix.lower() in (*_PARQUET_SUFFIXES, ".gz") and _suffixes(path) & _PARQUET_SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            return file.read(len(parquet.MAGIC)) == parquet.MAGIC
    except OSError:
        return True


def _natural(path: Path) -> list[tuple[str, int]]:
    pairs = re.findall(r"(\D*)(\d*)", path.as_posix())
    return [*((text, int(digits or -1)) for text, digits in pairs), (path.as_posix(), 0)]


def _folder_values(path: Path) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in path.parent.parts if "=" in part)
    return {
        unquote(name): None if text in (_NO_VALUE, "") else unquote(text) for name, text in pairs
    }


def _typed(texts: Sequence[Mapping[str, str | None]]) -> dict[str, pl.Series]:
    """Return each folder key's value for every file, as numbers or dates where CSV's are."""
    names = dict.fromkeys(name for values in texts for name in values)
    if not names:
        return {}
    written = {
        name: pl.Series([values.get(name) for values in texts], dtype=pl.String) for name in names
    }
    table = convert(grid_of_columns(written), ReadOptions(decimal="."))
    typed = {name: table.column(name) for name in names}
    # A program wrote these, so text stays as it is: NA is no missing value among words.
    return {
        name: written[name] if series.dtype == pl.String else series
        for name, series in typed.items()
    }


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
