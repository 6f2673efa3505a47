"""The rows and columns that the detectors look at, within a budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from outfold.arrays import Integers, Mask, Matrix, Vector
from outfold.data.columns import Factor, to_column
from outfold.data.dataset import Dataset
from outfold.data.table import Table
from outfold.folds.folds import Folds
from outfold.leaks.naming import hint_of

MISSING = -1e300
"""Stands for a missing value, so that missing values are equal and sort first."""

_MOST_CLASSES = 6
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
        return self.predictors + [name for name in others if _is_usable(frame[name].dtype)]

    @cached_property
    def size(self) -> int:
        """How many rows a sample may hold."""
        return min(self.effort.rows, self.effort.cells // max(len(self.names), 1))

    @cached_property
    def sample(self) -> "Sample":
        """Rows drawn at random. They are in random order, so that ties break by chance."""
        count = len(self.data)
        rows = np.random.default_rng(0).choice(count, min(count, self.size), replace=False)
        return Sample(self, rows)

    def sample_by(self, name: str) -> "Sample":
        """Return all the rows with some values of a column, at the cost of one pass over it."""
        if len(self.data) <= self.size:
            return self.sample
        series, used = self.table.frame[name], self.data.features.rows
        limit = int(2**64 * self.size / len(used))
        rows = (series.hash() < pl.Series([limit], dtype=pl.UInt64)).arg_true().to_numpy()
        if len(used) < len(series):
            places = np.searchsorted(used[:-1], rows)
            rows = places[used[places] == rows]
        return Sample(self, np.random.default_rng(0).permutation(rows)[: 3 * self.size])

    def read(self, name: str, rows: Integers) -> tuple[Vector, bool]:
        """Return a column's values at some of the data's rows, and whether they stand for text."""
        column = self.data.features.columns.get(name)
        if isinstance(column, Factor):
            return column.codes[rows].astype(np.float64), True
        if column is not None:
            return column[rows], False
        series = self.table.frame[name].gather(self.data.features.rows[rows])
        if series.dtype not in _TEXT:
            values = np.asarray(to_column(series))
            # A float would merge long ids.
            if not (series.dtype.is_integer() and (np.abs(values) > 2**53).any()):
                return values, False
        hashes = (series.hash().to_numpy() >> 12).astype(np.float64)
        return np.where(series.is_null().to_numpy(), np.nan, hashes), True

    def across_folds(self, first: Integers, second: Integers) -> Mask:
        """Return whether the folds may train on one row of each pair and score the other."""
        partition = self.folds.partitions[0]
        apart: Mask = partition.labels[first] != partition.labels[second]
        if partition.new_groups is not None:
            apart &= partition.new_groups[first] != partition.new_groups[second]
        return apart


def _is_usable(kind: pl.DataType) -> bool:
    return kind.is_numeric() or kind.is_temporal() or kind == pl.Boolean or kind in _TEXT


class Sample:
    """Some rows of a subject. ``values`` has a line for each of its names."""

    def __init__(self, subject: Subject, rows: Integers, names: list[str] | None = None) -> None:
        self.subject, self.rows, self.names = subject, rows, names or subject.names
        columns = [subject.read(name, rows) for name in self.names]
        values = np.array([own for own, _ in columns]).reshape(len(columns), len(rows))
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
    def scores(self) -> Matrix:
        """Each column's ranks, standardised."""
        return rank_scores(self.values)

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
        return rank_scores(np.array(self.events or [self.response], dtype=np.float64))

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
