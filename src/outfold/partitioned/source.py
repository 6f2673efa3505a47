"""A folder of Parquet files or a Dask frame, as partitions with one schema."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl

from outfold.data.files import parquet
from outfold.data.frames import view_table
from outfold.data.from_arrow import may_declare_levels, restore
from outfold.errors import DataError, shorten
from outfold.partitioned.folders import ParquetFile
from outfold.partitioned.folders import parquet_files as parquet_files
from outfold.partitioned.types import Schema as Schema
from outfold.partitioned.types import (
    StoredTypes,
    common_schema,
    conform,
    is_unordered,
    plain_types,
    sample_doubtful,
)

MOST_ROWS = 250_000
_MOST_CELLS = 8_000_000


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
    """Whole files, or a Dask frame's partitions, in the order of their rows.

    ``index_columns`` label the rows, and ``.`` leaves them out. ``unordered`` categories declare
    which level comes first, but not which is greater.
    """

    wholes: Sequence[Part]
    schema: Schema
    index_columns: frozenset[str] = frozenset()
    unordered: frozenset[str] = frozenset()

    @property
    def rows(self) -> int:
        """The number of rows, used or not."""
        return sum(whole.place.size for whole in self.wholes)

    def parts(self, columns: int) -> list[Part]:
        """Return the partitions, with files cut so that one of this many columns is small."""
        most, parts = min(MOST_ROWS, _MOST_CELLS // columns), []
        for whole in (part for part in self.wholes if part.place.size):
            name, first, size = whole.place.name, whole.place.first_row, whole.place.size
            step = most if isinstance(whole.holder, ParquetFile) else size
            for start in range(0, size, step):
                place = Place(
                    name, first + start, min(step, size - start), start, whole.place.stamp
                )
                parts.append(Part(whole.holder, place))
        return parts


@dataclass(frozen=True, eq=False)
class Description:
    """What is known of a file or of a pandas frame before any pass over its rows."""

    rows: int
    types: StoredTypes
    stamp: object = None
    index_columns: frozenset[str] = frozenset()


def describe(holder: Any) -> Description:
    """Return the description of a file or of a pandas frame."""
    if isinstance(holder, ParquetFile):
        with _reading(holder):
            return _describe_file(holder)
    table = view_table(holder)
    schema = plain_types(table.frame.schema)
    samples = sample_doubtful(table.frame.lazy(), _whole_numbers(schema))
    return Description(table.frame.height, StoredTypes(schema, samples, table.unordered))


def _describe_file(file: ParquetFile) -> Description:
    stamp = file.stamp()
    with file.scanning() as (rows, marks):
        size, empty = rows.select(pl.len()).collect().item(), rows.clear().collect()
        long = parquet.may_hold_long_numbers(file.path, _whole_numbers(empty.schema))
        samples = sample_doubtful(rows, long)
    table = restore(empty, marks, {})
    categorical = may_declare_levels(table.frame.schema, marks)
    declared, unordered = parquet.declared_types(file.path, categorical, marks)
    schema = {**plain_types(table.frame.schema, categorical), **declared}
    samples = {name: sample for name, sample in samples.items() if name not in categorical}
    return Description(size, StoredTypes(schema, samples, unordered), stamp, table.index_columns)


def _whole_numbers(schema: Schema) -> list[str]:
    wide = (pl.Int64, pl.UInt64, pl.Int128)
    return [name for name, kind in schema.items() if kind in wide or getattr(kind, "scale", 1) == 0]


@contextmanager
def _reading(file: ParquetFile) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise DataError(
            f"A worker cannot find {str(file.path)!r}. Every worker must see the data at the same "
            "path: use a shared disk, or pass a Dask frame."
        ) from None
    except parquet.UNREADABLE as error:  # Left alone, a panic of polars would end the worker.
        raise DataError(
            f"Cannot read {str(file.path)!r} as Parquet ({shorten(str(error), 100)}). Write it "
            "again, or move it out of the folder."
        ) from None


def agree(holders: Mapping[str, Any], descriptions: Sequence[Description]) -> Source:
    """Return the source, given each named holder's description. Their schemas must match."""
    wholes, first_row, types = [], 0, {}
    for (name, holder), description in zip(holders.items(), descriptions, strict=True):
        wholes.append(
            Part(holder, Place(name, first_row, description.rows, stamp=description.stamp))
        )
        first_row += description.rows
        if description.rows:
            types[name] = description.types
    if not types:
        raise DataError("There are no rows to work on: every partition is empty.")
    index_columns = frozenset[str]().union(*(one.index_columns for one in descriptions))
    schema = common_schema(types)
    unordered = frozenset(name for name in schema if is_unordered(name, types.values()))
    return Source(wholes, schema, index_columns, unordered)


def read_part(holder: Any, place: Place, schema: Schema) -> pl.DataFrame:
    """Return the schema's columns of one partition."""
    if isinstance(holder, ParquetFile):
        with _reading(holder), holder.scanning() as (rows, marks):
            wanted = rows.slice(place.start, place.size).select(pl.selectors.by_name(*schema))
            stored = wanted.collect()
        frame = restore(stored, marks, {}).frame
        unchanged = holder.stamp() == place.stamp
    else:
        frame = view_table(holder[[name for name in holder.columns if str(name) in schema]]).frame
        unchanged = frame.height == place.size
    if not unchanged:
        raise changed(place)
    try:
        return pl.DataFrame([conform(frame[name], kind) for name, kind in schema.items()])
    except DataError as error:
        raise DataError(f"In {place.name}: {error}") from None


def changed(place: Place) -> DataError:
    """Return the error for a partition that is not as it was in an earlier pass."""
    return DataError(
        f"The rows of {place.name} changed during the run. Run again once writing has ended. If "
        "a Dask frame is shuffled or sampled afresh each time, save it as Parquet first."
    )
