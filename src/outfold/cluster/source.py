"""A Parquet folder or a Dask frame as partitions with one schema, and passes over them.

Sums are added in a fixed order, so the numbers do not depend on the workers.
"""

import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from outfold.base.errors import DataError, shorten
from outfold.cluster.folders import ParquetFile
from outfold.cluster.loading import (
    Schema,
    StoredTypes,
    common_schema,
    conform,
    is_unordered,
    plain_types,
    sample_doubtful,
)
from outfold.data.dataset import Dataset
from outfold.data.files import parquet
from outfold.data.frames import view_table
from outfold.data.to_polars import may_declare_levels, restore
from outfold.engine.dask_workers import ClusterError, explain_losses, pickled, unpickled
from outfold.engine.rows import Merge

MOST_ROWS = 250_000
"""The most rows in a partition cut from a file, which bounds a worker's memory."""
_MOST_CELLS = 8_000_000
"""The same bound for wide tables: 64 MB of numbers."""


_FAN_IN = 4
"""How many partitions' results one task adds, and so holds at once."""


@dataclass(frozen=True)
class Place:
    """Where a partition lies: at ``start`` in its file, and at ``first_row`` in all the data.

    ``stamp`` is its file's, and ``checksum`` its rows'. They show if it changes during a run.
    """

    name: str
    first_row: int
    size: int
    start: int = 0
    stamp: object = None
    checksum: int | None = None


@dataclass(frozen=True, eq=False)
class UnreadPartition:
    """A partition. ``holder`` is a ``ParquetFile``, or Dask's promise of a pandas frame."""

    holder: Any
    place: Place


@dataclass(frozen=True, eq=False)
class PartitionSource:
    """Whole files, or a Dask frame's partitions, in the order of their rows.

    ``index_columns`` label the rows, and ``.`` leaves them out. ``unordered`` categories declare
    which level comes first, but not which is greater.
    """

    wholes: Sequence[UnreadPartition]
    schema: Schema
    index_columns: frozenset[str] = frozenset()
    unordered: frozenset[str] = frozenset()

    @property
    def rows(self) -> int:
        """The number of rows, used or not."""
        return sum(whole.place.size for whole in self.wholes)

    def parts(self, columns: int) -> list[UnreadPartition]:
        """Return the partitions, with files cut so that one of this many columns is small."""
        most, parts = min(MOST_ROWS, _MOST_CELLS // columns), []
        for whole in (part for part in self.wholes if part.place.size):
            name, first, size = whole.place.name, whole.place.first_row, whole.place.size
            step = most if isinstance(whole.holder, ParquetFile) else size
            for start in range(0, size, step):
                place = Place(
                    name, first + start, min(step, size - start), start, whole.place.stamp
                )
                parts.append(UnreadPartition(whole.holder, place))
        return parts


@dataclass(frozen=True, eq=False)
class PartitionDescription:
    """What is known of a file or of a pandas frame before any pass over its rows."""

    rows: int
    types: StoredTypes
    stamp: object = None
    index_columns: frozenset[str] = frozenset()


def describe(holder: Any) -> PartitionDescription:
    """Return the description of a file or of a pandas frame."""
    if isinstance(holder, ParquetFile):
        with _reading(holder):
            return _describe_file(holder)
    table = view_table(holder)
    schema = plain_types(table.frame.schema)
    samples = sample_doubtful(table.frame.lazy(), _whole_numbers(schema))
    return PartitionDescription(table.frame.height, StoredTypes(schema, samples, table.unordered))


def _describe_file(file: ParquetFile) -> PartitionDescription:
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
    return PartitionDescription(
        size, StoredTypes(schema, samples, unordered), stamp, table.index_columns
    )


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


def agree(
    holders: Mapping[str, Any], descriptions: Sequence[PartitionDescription]
) -> PartitionSource:
    """Return the source, given each named holder's description. Their schemas must match."""
    wholes, first_row, types = [], 0, {}
    for (name, holder), description in zip(holders.items(), descriptions, strict=True):
        wholes.append(
            UnreadPartition(
                holder, Place(name, first_row, description.rows, stamp=description.stamp)
            )
        )
        first_row += description.rows
        if description.rows:
            types[name] = description.types
    if not types:
        raise DataError("There are no rows to work on: every partition is empty.")
    index_columns = frozenset[str]().union(*(whole.index_columns for whole in descriptions))
    schema = common_schema(types)
    unordered = frozenset(name for name in schema if is_unordered(name, types.values()))
    return PartitionSource(wholes, schema, index_columns, unordered)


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


def compute(client: Any, promise: Any) -> Any:
    """Return the value of a Dask promise."""
    from distributed import KilledWorker

    with explain_losses(client):
        future = client.compute(promise, optimize_graph=False)
        try:
            return future.result()
        except KilledWorker:
            raise ClusterError(
                "Workers keep dying on one partition, most likely for lack of memory. Write the "
                "data in smaller partitions or row groups, or give the workers more."
            ) from None
        finally:
            future.release()


def merged(promises: Sequence[Any], merge: Merge) -> Any:
    """Return a promise of the merged results, few of which are ever held at once."""
    from dask import delayed

    merge_all, call = delayed(_merge_all), delayed(pickled(merge))
    while len(promises) > 1:
        runs = (promises[start : start + _FAN_IN] for start in range(0, len(promises), _FAN_IN))
        promises = [merge_all(call, *run) for run in runs]
    return promises[0]


def _merge_all(merge: bytes, *results: Any) -> Any:
    present = [result for result in results if result is not None]
    return reduce(unpickled(merge), present) if present else None


def on_parts(
    parts: Iterable[UnreadPartition], function: Callable[..., Any], *arguments: Any
) -> list[Any]:
    """Return a promise of ``function(holder, place, *arguments)`` for each partition."""
    from dask import delayed, is_dask_collection

    # Dask would search plain arguments for promises, and copy them into every task.
    call, on_part = delayed(pickled((function, arguments))), delayed(_on_part)
    return [
        on_part(call, pickle.dumps(part.place), part.holder)
        if is_dask_collection(part.holder)
        else on_part(call, pickle.dumps(part.place), pickle.dumps(part.holder))
        for part in parts
    ]


def _on_part(call: bytes, place: bytes, holder: Any) -> Any:
    function, arguments = unpickled(call)
    holder = pickle.loads(holder) if isinstance(holder, bytes) else holder
    return function(holder, pickle.loads(place), *arguments)


def checksum(data: Dataset) -> int:
    """Return a number that shows if a partition's rows come back in another order."""
    return zlib.crc32(np.ascontiguousarray(data.response).data)
