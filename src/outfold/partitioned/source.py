"""A folder of Parquet files or a Dask frame, as partitions with one schema."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import polars as pl

from outfold.data.frames import load_table
from outfold.errors import DataError, list_some, shorten

MOST_ROWS = 250_000
_MOST_CELLS = 8_000_000
_SUFFIXES = (".parquet", ".parq", ".pq")
_INDEX_COLUMN = re.compile(r"__null_dask_index__|__index_level_\d+__")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"

Schema: TypeAlias = Mapping[str, pl.DataType]


@dataclass(frozen=True)
class ParquetFile:
    """``constants`` are the values named by its folders, as in ``year=2024``."""

    path: Path
    constants: Mapping[str, int | str | None]

    def stamp(self) -> tuple[int, int]:
        """Return what would show that the file has changed."""
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def scan(self) -> pl.LazyFrame:
        """Return the file's columns and its constants, unread."""
        rows = pl.scan_parquet(self.path, glob=False, hive_partitioning=False)
        own = rows.collect_schema()
        added = {name: pl.lit(value) for name, value in self.constants.items() if name not in own}
        return rows.with_columns(**added)


@dataclass(frozen=True)
class Place:
    """Where a partition lies: at ``start`` in its file, and at ``first_row`` in all the data."""

    name: str
    first_row: int
    size: int
    start: int = 0
    stamp: object = None
    checksum: int | None = None


@dataclass(frozen=True, eq=False)
class Part:
    """A partition. ``holder`` is a ``ParquetFile``, or Dask's promise of a pandas frame."""

    holder: Any
    place: Place


@dataclass(frozen=True, eq=False)
class Source:
    """Whole files, or a Dask frame's partitions, in the order of their rows."""

    wholes: Sequence[Part]
    schema: Schema

    @property
    def rows(self) -> int:
        """The number of rows, used or not."""
        return sum(whole.place.size for whole in self.wholes)

    def parts(self, columns: int) -> list[Part]:
        """Return the partitions, with files cut so that one of this many columns is small."""
        most, parts = min(MOST_ROWS, _MOST_CELLS // columns), []
        for whole in (own for own in self.wholes if own.place.size):
            name, first, size = whole.place.name, whole.place.first_row, whole.place.size
            step = most if isinstance(whole.holder, ParquetFile) else size
            for start in range(0, size, step):
                place = Place(
                    name, first + start, min(step, size - start), start, whole.place.stamp
                )
                parts.append(Part(whole.holder, place))
        return parts


def parquet_files(folder: Path) -> list[ParquetFile]:
    """Return the folder's Parquet files in natural order, so that part 2 precedes part 10."""
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.suffix in _SUFFIXES)
    listed = [own for own in found if not any(part.startswith(("_", ".")) for part in own.parts)]
    paths = sorted((own for own in listed if (folder / own).is_file()), key=_natural)
    if not paths:
        raise DataError(
            f"The folder {str(folder)!r} holds no .parquet files. Name a file, or convert the "
            "partitions to Parquet."
        )
    texts = [_folder_values(path) for path in paths]
    worded = {
        name for own in texts for name, text in own.items() if text and not _is_plain_number(text)
    }
    return [
        ParquetFile(
            (folder / path).resolve(),
            {name: text if name in worded or not text else int(text) for name, text in own.items()},
        )
        for path, own in zip(paths, texts, strict=True)
    ]


def _natural(path: Path) -> list[tuple[str, int]]:
    pairs = re.findall(r"(\D*)(\d*)", path.as_posix())
    return [*((text, int(digits or -1)) for text, digits in pairs), (path.as_posix(), 0)]


def _folder_values(path: Path) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in path.parent.parts if "=" in part)
    return {
        unquote(name): None if text in (_NO_VALUE, "") else unquote(text) for name, text in pairs
    }


def _is_plain_number(text: str) -> bool:
    return re.fullmatch(r"0|-?[1-9]\d{0,17}", text) is not None  # A code such as 01 stays text.


def describe(holder: Any) -> tuple[int, Schema, object]:
    """Return the number of rows, the schema and the stamp of a file or of a pandas frame."""
    if not isinstance(holder, ParquetFile):
        frame = load_table(holder).frame
        return frame.height, _plain(frame.schema), None

    def read_footer() -> tuple[int, Schema, object]:
        stamp, rows = holder.stamp(), holder.scan()
        return rows.select(pl.len()).collect().item(), _plain(rows.collect_schema()), stamp

    return _reading(holder, read_footer)  # type: ignore[no-any-return]


def _reading(file: ParquetFile, read: Callable[[], Any]) -> Any:
    try:
        return read()
    except FileNotFoundError:
        raise DataError(
            f"A worker cannot find {str(file.path)!r}. Every worker must see the data at the same "
            "path: use a shared disk, or pass a Dask frame."
        ) from None
    except (OSError, pl.exceptions.PolarsError) as error:
        raise DataError(
            f"Cannot read {str(file.path)!r} as Parquet ({shorten(str(error), 100)}). Write it "
            "again, or move it out of the folder."
        ) from None


def _plain(schema: Schema) -> Schema:
    """Return the types without the differences that change no value."""

    def plain(kind: pl.DataType) -> pl.DataType:
        if isinstance(kind, pl.Categorical | pl.Enum):
            return pl.String()
        return pl.Int64() if kind.is_integer() and kind not in (pl.UInt64, pl.Int128) else kind

    return {name: plain(kind) for name, kind in schema.items() if not _INDEX_COLUMN.fullmatch(name)}


def agree(holders: Mapping[str, Any], descriptions: Sequence[tuple[int, Schema, object]]) -> Source:
    """Return the source, given each named holder's description. Their schemas must match."""
    wholes, first_row, schemas = [], 0, dict[str, Schema]()
    for (name, holder), (size, schema, stamp) in zip(holders.items(), descriptions, strict=True):
        wholes.append(Part(holder, Place(name, first_row, size, stamp=stamp)))
        first_row += size
        schemas |= {name: schema} if size else {}
    if not schemas:
        raise DataError("There are no rows to work on: every partition is empty.")
    first, common = next(iter(schemas)), dict(next(iter(schemas.values())))
    typed_in = dict.fromkeys(common, first)
    for name, schema in schemas.items():
        if odd := sorted(schema.keys() ^ common.keys()):
            raise DataError(
                f"The partitions have different columns: only one of {first} and {name} has "
                f"{list_some(odd)}. Write them all with the same columns."
            )
        for column, kind in schema.items():
            if common[column] == pl.Null:
                common[column], typed_in[column] = kind, name
            elif kind not in (common[column], pl.Null):
                raise DataError(
                    f"The partitions have different types: column {column!r} holds "
                    f"{common[column]} in {typed_in[column]} and {kind} in {name}. Write them all "
                    "with the same types."
                )
    return Source(wholes, common)


def read_part(holder: Any, place: Place, schema: Schema) -> pl.DataFrame:
    """Return the schema's columns of one partition."""
    if isinstance(holder, ParquetFile):
        wanted = holder.scan().slice(place.start, place.size).select(pl.selectors.by_name(*schema))
        frame: pl.DataFrame = _reading(holder, wanted.collect)
        unchanged = holder.stamp() == place.stamp
    else:
        frame = load_table(holder[[name for name in holder.columns if str(name) in schema]]).frame
        unchanged = frame.height == place.size
    if not unchanged:
        raise changed(place)
    return pl.DataFrame([frame[name].cast(kind) for name, kind in schema.items()])


def changed(place: Place) -> DataError:
    """Return the error for a partition that is not as it was in an earlier pass."""
    return DataError(
        f"The rows of {place.name} changed during the run. Run again once writing has ended. If "
        "a Dask frame is shuffled or sampled afresh each time, save it as Parquet first."
    )
