"""Keeping a study's rows safe from later edits to the caller's frame or array.

polars takes numbers from NumPy, pandas and Arrow without a copy, and cannot say whether a column's
memory is its own. So small tables are copied, and large ones are fingerprinted.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from outfold.errors import DataError, list_some
from outfold.threads import map_threads

_ROWS_FOR_THREADS = 50_000
_LANES = 1021  # A prime, so that no regular reordering keeps every row in its lane.


@dataclass(frozen=True, eq=False)
class SharedMemory:
    """Columns that may lie in the caller's memory, with the fingerprints that they had.

    ``holder`` is a shallow copy of a pandas frame. While it lives, pandas copies a column before
    it changes one.
    """

    columns: Sequence[pl.Series]
    fingerprints: Sequence[int]
    holder: object = None

    def require_unchanged(self) -> None:
        """Refuse to go on if any of the columns has changed."""
        compared = zip(self.columns, self.fingerprints, _fingerprints(self.columns), strict=True)
        if changed := [series.name for series, before, now in compared if now != before]:
            raise DataError(
                f"The data has changed since the study ran, in {list_some(changed)}. It was too "
                "large to copy, so the result shares its memory. Run the study again, and give it "
                "a copy of any array that you will edit."
            )


def take_ownership(
    frame: pl.DataFrame, most_bytes: int, holder: object = None
) -> tuple[pl.DataFrame, SharedMemory | None]:
    """Return a copy of the frame or, past ``most_bytes`` of numbers, the means to detect edits."""
    columns = frame.get_columns()
    exposed = [series for series in columns if _may_be_shared(series)]
    if 8 * frame.height * len(exposed) <= most_bytes:
        return pl.DataFrame([copy_of(series) for series in columns]), None
    return frame.clone(), SharedMemory(exposed, _fingerprints(exposed), holder)


def copy_of(series: pl.Series) -> pl.Series:
    """Return the series in memory of its own."""
    if not _may_be_shared(series):
        return series.clone()
    # Joining two pieces is the one way to make polars copy, whatever the type.
    return series.head(1).append(series.slice(1)).rechunk()


def _may_be_shared(series: pl.Series) -> bool:
    kind = series.dtype
    return kind.is_float() or kind.is_integer() or kind.is_temporal()


def _fingerprints(columns: Sequence[pl.Series]) -> list[int]:
    cells = sum(len(series) for series in columns if len(series) > _ROWS_FOR_THREADS)
    return map_threads(_fingerprint, columns, cells)


def _fingerprint(series: pl.Series) -> int:
    """Return a checksum that shows edits and reorderings, at the speed of a sum."""
    if series.dtype in (pl.Int128, pl.UInt128):  # NumPy has no such type, so cannot share it.
        return 0
    numbers = series.to_physical() if series.dtype.is_temporal() else series
    values = np.ascontiguousarray(numbers.to_numpy())
    words = values.view(f"u{values.itemsize}")
    summed = max(len(words) // _LANES - 1, 0) * _LANES
    lanes = words[:summed].reshape(-1, _LANES).sum(axis=0, dtype=words.dtype)
    return zlib.crc32(words[summed:].data, zlib.crc32(lanes.data))
