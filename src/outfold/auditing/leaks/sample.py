"""The rows and columns that the detectors look at, within a budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from outfold.arrays import Integers, Mask, Matrix, Vector
from outfold.auditing.leaks.naming import hint_of
from outfold.data.columns import Factor, to_column
from outfold.data.dataset import Dataset
from outfold.data.table import Table
from outfold.folds.folds import Folds

MISSING = -1e300
"""Stands for a missing value, so that missing values are equal and sort first."""

SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)
"""A multiplier that spreads any run of numbers evenly."""

_MOST_CLASSES = 6
_SHARE, _FEWEST_SAMPLED = 20, 600
_SMALL_TABLE = 20_000
_TEXT = (pl.String, pl.Categorical, pl.Enum, pl.Time)


@dataclass(frozen=True)
class Effort:
    """Limits on a search: the size of a sample, and how many columns get a closer look."""

    cells: int
    rows: int
    columns: int
    candidates: int
    thorough: bool


GLANCE = Effort(cells=30_000, rows=1_500, columns=200, candidates=1, thorough=False)
THOROUGH = Effort(cells=4_000_000, rows=100_000, columns=5_000, candidates=40, thorough=True)


@dataclass(frozen=True, eq=False)
class Subject:
    """A study, as the detectors see it.

    ``is_measure`` says whether a formula names a column, and not as a factor.
    """

    table: Table
    data: Dataset
    folds: Folds
    is_measure: Callable[[str], bool]
    effort: Effort

    @cached_property
    def predictors(self) -> list[str]:
        """The columns that models read, as many as the effort allows."""
        present = set(self.table.frame.columns)
        return [n for n in self.data.features.columns if n in present][: self.effort.columns]

    @cached_property
    def names(self) -> list[str]:
        """The predictors, then the table's other usable columns. The response is not one."""
        data, frame = self.data, self.table.frame
        known = {*data.features.columns, *self.table.faults, data.roles.response}
        others = [name for name in frame.columns if name not in known]
        if len(others) > (room := self.effort.columns // 8):
            others = sorted(others, key=lambda n: hint_of(n) not in ("entity", "id", "time"))[:room]
        return self.predictors + [
            name for name in others if _is_usable(frame.get_column(name).dtype)
        ]

    @cached_property
    def size(self) -> int:
        """How many rows a sample may hold."""
        return min(self.effort.rows, self.effort.cells // max(len(self.names), 1))

    @cached_property
    def _drawn(self) -> int:
        """How many rows a sample aims at. In a glance, a smaller table has less time to spare."""
        count = len(self.data)
        if count <= self.size or self.effort.thorough:
            return min(count, self.size)
        return min(self.size, max(count // _SHARE, _FEWEST_SAMPLED))

    @cached_property
    def sample(self) -> "Sample":
        """Rows drawn at random. They are in random order, so that ties break by chance."""
        rows = np.random.default_rng(0).choice(len(self.data), self._drawn, replace=False)
        return Sample(self, rows)

    def sample_by(self, name: str, beside: list[str] | None = None) -> "Sample | None":
        """Return all the rows with some values of a column, at the cost of one pass over it.

        With only a few columns ``beside`` it, more rows fit. Return None if no value repeats.
        """
        if len(self.data) <= self.size:
            return self.sample
        names = None if beside is None else [name, *beside]
        size = self._drawn if names is None else self.effort.cells // 3
        if len(self.data) <= size:
            return Sample(self, np.arange(len(self.data)), names)
        hashes, used = _hashes(self.table.frame.get_column(name)), self.data.features.rows
        # Zero hashes to zero, and is often the commonest value. The top of the range avoids it.
        rows = np.flatnonzero(hashes > np.uint64(2**64 - 2**64 * size // len(used)))
        if np.diff(np.sort(hashes[rows])).all():
            return None
        if len(used) < len(hashes):
            places = np.searchsorted(used[:-1], rows)
            rows = places[used[places] == rows]
        return Sample(self, np.random.default_rng(0).permutation(rows)[: 3 * size], names)

    def read(self, names: Sequence[str], rows: Integers) -> list[tuple[Vector | Integers, bool]]:
        """Return columns' values at some of the data's rows, and whether they stand for text."""
        at = self.data.features.rows[rows]
        return [self._read(name, rows, at) for name in names]

    def _read(self, name: str, rows: Integers, at: Integers) -> tuple[Vector | Integers, bool]:
        """``at`` holds the rows' positions in the table."""
        if (own := self.data.features.columns.get(name)) is not None:
            return (own.codes[rows], True) if isinstance(own, Factor) else (own[rows], False)
        if (numbers := self._converted.get(name)) is not None:
            return numbers[0][at], numbers[1]
        # Column by column, since a frame's gather waits on polars' thread pool.
        return _numbers(self.table.frame.get_column(name)[at])

    @cached_property
    def _converted(self) -> dict[str, tuple[Vector, bool]]:
        """A small table's unused numbers: converting them once is faster than each gather."""
        frame = self.table.frame
        if frame.height > _SMALL_TABLE:
            return {}
        others = map(frame.get_column, self.names[len(self.predictors) :])
        return {own.name: _numbers(own) for own in others if own.dtype.is_numeric()}

    def across_folds(self, first: Integers, second: Integers) -> Mask:
        """Return whether the folds may train on one row of each pair and score the other."""
        partition = self.folds.partitions[0]
        apart: Mask = partition.labels[first] != partition.labels[second]
        if partition.new_groups is not None:
            apart &= partition.new_groups[first] != partition.new_groups[second]
        return apart


def _numbers(series: pl.Series) -> tuple[Vector, bool]:
    """Return a series as numbers, NaN where missing, and whether they only stand for labels."""
    if not isinstance(kind := series.dtype, _TEXT):
        values = np.asarray(to_column(series))
        # Long ids would merge as floats.
        if not (kind.is_integer() and (np.abs(values) > 2**53).any()):
            return values, False
    seen: dict[object, float] = {None: np.nan}
    codes = [seen.setdefault(own, len(seen)) for own in series.to_list()]
    return np.array(codes, dtype=np.float64), True


def _hashes(series: pl.Series) -> Integers:
    if series.dtype not in (pl.Int64, pl.Float64) or series.has_nulls():
        return series.hash().to_numpy()
    return series.to_numpy().view(np.uint64) * SCRAMBLE


def _is_usable(kind: pl.DataType) -> bool:
    return kind.is_numeric() or kind.is_temporal() or kind == pl.Boolean or isinstance(kind, _TEXT)


class Sample:
    """Some rows of a subject. ``values`` has a line for each of its names."""

    def __init__(self, subject: Subject, rows: Integers, names: list[str] | None = None) -> None:
        self.subject, self.rows, self.names = subject, rows, names or subject.names
        columns = subject.read(self.names, rows)
        values = np.array([own for own, _ in columns], dtype=np.float64, ndmin=2)
        self.values: Matrix = np.minimum(np.fmax(values, MISSING), -MISSING)
        self.text: Mask = np.array([text for _, text in columns], dtype=bool)
        self.response: Vector = subject.data.response[rows]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def complete(self) -> bool:
        """Whether it holds every row of the study."""
        return len(self) == len(self.subject.data)

    @cached_property
    def totals(self) -> Vector:
        """The response as it was given."""
        return self.subject.data.select(()).take(self.rows).totals

    @cached_property
    def _steps(self) -> Mask:
        ordered = np.sort(self.values, axis=1)
        return np.asarray(ordered[:, 1:] != ordered[:, :-1])

    @cached_property
    def distinct(self) -> Integers:
        """Each column's number of distinct values."""
        return np.asarray(self._steps.sum(axis=1) + 1)

    @cached_property
    def whole(self) -> Mask:
        """Whether each column holds only whole numbers or text."""
        return np.asarray((self.values == np.rint(self.values)).all(axis=1))

    def level_sizes(self, place: int) -> Integers:
        """Return how many rows have each of a column's values."""
        ends = np.flatnonzero(self._steps[place])
        return np.concatenate((ends, [len(self) - 1])) - np.concatenate(([-1], ends))

    def match_chance(self, place: int) -> float:
        """Return the chance that two different rows have the same value in a column."""
        sizes = self.level_sizes(place)
        return float(sizes @ (sizes - 1)) / max(len(self) * (len(self) - 1), 1)

    @cached_property
    def predictor_scores(self) -> Matrix:
        """Each predictor's ranks, standardised."""
        return rank_scores(self.values[: len(self.subject.predictors)])

    @cached_property
    def scores(self) -> Matrix:
        """Each column's ranks, standardised."""
        others = rank_scores(self.values[len(self.subject.predictors) :])
        return np.vstack([self.predictor_scores, others])

    @cached_property
    def events(self) -> list[Mask]:
        """The rows of each of the commonest classes, where there are more than two."""
        if len(self.subject.data.classes) <= 2:
            return []
        commonest = np.argsort(-np.bincount(self.response.astype(np.intp)))[:_MOST_CLASSES]
        return [self.response == label for label in commonest]

    @cached_property
    def targets(self) -> Matrix:
        """The response as standardised ranks, which no outlier can sway; a line for each class."""
        return rank_scores(
            np.array(self.events, np.float64) if self.events else self.response[None]
        )

    def places(self, names: Sequence[str]) -> list[int]:
        """Return the lines of ``values`` that hold those of the named columns that it has."""
        wanted = set(names)
        return [place for place, name in enumerate(self.names) if name in wanted]


def rank_scores(values: Matrix) -> Matrix:
    """Return each line's ranks, with ties averaged, scaled to mean 0 and variance 1."""
    lines, count = values.shape
    order = (np.argsort(values, axis=1) + count * np.arange(lines)[:, None]).ravel()
    ordered = values.ravel()[order]
    first = np.ones(len(order) + 1, dtype=bool)
    first[1:-1] = ordered[1:] != ordered[:-1]
    first[::count] = True
    edges = np.flatnonzero(first)
    sizes = edges[1:] - edges[:-1]
    ranks = np.empty(len(order))
    ranks[order] = np.repeat(edges[:-1] % count + (sizes - count) / 2, sizes)
    scores = ranks.reshape(lines, count)
    spread = np.sqrt(np.einsum("ij,ij->i", scores, scores) / count)
    return np.asarray(scores / np.maximum(spread, 1e-12)[:, None])


def codes_of(values: Vector | Integers) -> Integers:
    """Return each value's position among the sorted distinct ones."""
    return np.unique(values, return_inverse=True)[1]


def neighbours(values: Vector | Integers) -> tuple[Integers, Integers, Mask]:
    """Return the pairs of rows that sorting puts side by side, and whether each pair is equal."""
    order = np.argsort(values, kind="stable")
    return order[:-1], order[1:], values[order[:-1]] == values[order[1:]]
