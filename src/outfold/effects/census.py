"""The distinct values of columns of numbers, from one pass over rows that may be partitioned."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from outfold.arrays import Matrix, Vector
from outfold.data.dataset import Dataset
from outfold.rows import Rows
from outfold.threads import map_threads

_GLANCE = 30_000


@dataclass(frozen=True, eq=False)
class Census:
    """The ``distinct`` combinations of some columns, a row each; None if over the ``limit``.

    The other fields describe the first column.
    """

    distinct: Matrix | None
    limit: float
    low: float
    high: float
    has_gap: bool
    is_whole: bool

    @classmethod
    def of(cls, columns: list[Vector], limit: float) -> "Census":
        """Return the census of some rows."""
        gaps = np.isnan(columns[0])
        known = columns[0][~gaps] if gaps.any() else columns[0]
        is_whole = all((some == np.floor(some)).all() for some in (known[:100], known))
        bounds = float(known.min(initial=np.inf)), float(known.max(initial=-np.inf))
        return cls(_distinct(columns, limit), limit, *bounds, bool(gaps.any()), is_whole)

    def __add__(self, other: "Census") -> "Census":
        distinct = None
        if self.distinct is not None and other.distinct is not None:
            distinct = _distinct([*np.vstack([self.distinct, other.distinct]).T], self.limit)
        bounds = min(self.low, other.low), max(self.high, other.high)
        has_gap, is_whole = self.has_gap or other.has_gap, self.is_whole and other.is_whole
        return Census(distinct, self.limit, *bounds, has_gap, is_whole)

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and greatest number. A column with none is filled with 1."""
        return (self.low, self.high) if self.low <= self.high else (1.0, 1.0)

    def values(self, position: int = 0) -> Vector:
        """Return the distinct values of one of the columns, in order, with NaN last."""
        assert self.distinct is not None
        return np.unique(self.distinct[:, position] + 0.0)


def _distinct(columns: list[Vector], limit: float) -> Matrix | None:
    frame = pl.DataFrame({str(at): column for at, column in enumerate(columns)})
    if frame.height > _GLANCE > limit and frame.head(_GLANCE).n_unique() > limit + 1:
        return None
    distinct = frame.unique().to_numpy()
    # Gaps do not count, so that a few of them cannot change how the numbers are shown.
    return distinct if np.count_nonzero(~np.isnan(distinct).any(axis=1)) <= limit else None


def take_census(
    rows: Rows, limits: Mapping[tuple[str, ...], float]
) -> dict[tuple[str, ...], Census]:
    """Return the census of each set of columns, up to its limit."""
    if not limits:
        return {}
    columns = dict.fromkeys(name for names in limits for name in names)
    return dict(zip(limits, rows.reduce(columns, _censuses, [*limits.items()]), strict=True))


def _censuses(data: Dataset, limits: list[tuple[tuple[str, ...], float]]) -> list[Census]:
    def of(wanted: tuple[tuple[str, ...], float]) -> Census:
        return Census.of([np.asarray(data.features.columns[name]) for name in wanted[0]], wanted[1])

    return map_threads(of, limits, 5 * len(data) * len(limits))
