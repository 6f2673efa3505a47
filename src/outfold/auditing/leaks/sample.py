"""The rows that the detectors look at, and the sign that each reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.data.column_hints import hint_of
from outfold.data.columns import EXACT_IN_A_FLOAT, Factor, to_column
from outfold.data.dataset import Dataset
from outfold.data.table import Table
from outfold.folds.folds import Folds
from outfold.models.lags import Lag
from outfold.study.study import Study
from outfold.terms.nodes import Call, columns_in

Code: TypeAlias = Literal[
    "repeated_groups",
    "duplicate_rows",
    "time_order",
    "response_proxy",
    "response_encoded",
    "recent_response",
]
Strength: TypeAlias = Literal["undecided", "faint", "clear", "definite"]

MISSING = -1e300
"""Stands for a missing value, so that missing values are equal and sort first."""

SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)
"""A multiplier that spreads any run of numbers evenly."""

_AS_LEVELS = ("factor", "C", "credibility")  # The functions that read a number as a label.
_TEXT = (pl.String, pl.Categorical, pl.Enum, pl.Time)

# These bound the work of a search.
_MOST_CLASSES = 6
_ROWS_PER_SAMPLED, _FEWEST_SAMPLED = 20, 600  # A quick search reads 1 row in 20, or 600.
_SMALL_TABLE = 20_000  # Rows, up to which whole columns are converted and not just the sample.
_COLUMNS_PER_UNUSED = 8  # Columns that no model reads get an eighth of the budget.
_NARROW_COLUMNS = 3  # A narrow sample holds one column, and up to two that may be its source.
_MOST_OVERRUN = 3  # Whole levels may bring a sample to so many times the size that it aimed at.


@dataclass(frozen=True)
class LeakSign:
    """Evidence of a leak, seen without fitting a model.

    Attributes:
        evidence: What was seen, in sentences for the user.
        strength: An ``undecided`` sign is only a question for the user. A ``faint`` one counts only
            if it turns out to cost something, and a ``clear`` one counts anyway. A ``definite`` one
            is a leak whatever the model is for.
        key: The column whose levels were encoded, or that best tells repeated records apart.
        known_lag: For a response that is too recent, the shortest lag that is known in time.
        periods_back: How many periods old that response is.
    """

    code: Code
    columns: tuple[str, ...]
    evidence: str
    strength: Strength
    key: str | None = None
    known_lag: Lag | None = None
    periods_back: int | None = None


@dataclass(frozen=True)
class Budget:
    """Limits on a search: the size of a sample, and how many columns get a closer look."""

    cells: int
    rows: int
    columns: int
    candidates: int
    thorough: bool


QUICK = Budget(cells=30_000, rows=1_500, columns=200, candidates=1, thorough=False)
THOROUGH = Budget(cells=4_000_000, rows=100_000, columns=5_000, candidates=40, thorough=True)


@dataclass(frozen=True, eq=False)
class Search:
    """A study, as the detectors see it within a budget."""

    study: Study
    budget: Budget

    @property
    def table(self) -> Table:
        """The input, with the columns that no model reads."""
        return self.study.table

    @property
    def data(self) -> Dataset:
        """The rows that the study uses."""
        return self.study.data

    @property
    def folds(self) -> Folds:
        """The folds whose honesty is in question."""
        return self.study.folds

    def is_used_as_number(self, name: str) -> bool:
        """Return whether a formula names a column, and not as a factor."""
        learners = self.study.learners
        formulas = {id(formula): formula for learner in learners for formula in learner.formulas}
        return any(
            name in columns_in(variable)
            and not (isinstance(variable, Call) and variable.function in _AS_LEVELS)
            for formula in formulas.values()
            if name in formula.columns and name not in formula.dotted
            for variable in (*formula.variables, *formula.offsets)
        )

    @cached_property
    def predictors(self) -> list[str]:
        """The columns that models read, as many as the budget allows."""
        present = set(self.table.frame.columns)
        return [name for name in self.data.features.columns if name in present][
            : self.budget.columns
        ]

    @cached_property
    def names(self) -> list[str]:
        """The predictors, then the table's other usable columns. The response is not one."""
        data, frame = self.data, self.table.frame
        known = {*data.features.columns, *self.table.faults, *data.roles.outcomes}
        others = [name for name in frame.columns if name not in known]
        if len(others) > (room := self.budget.columns // _COLUMNS_PER_UNUSED):
            others = sorted(
                others, key=lambda column: hint_of(column) not in ("entity", "id", "time")
            )[:room]
        return self.predictors + [
            name for name in others if _is_usable(frame.get_column(name).dtype)
        ]

    @cached_property
    def size(self) -> int:
        """How many rows a sample may hold."""
        return min(self.budget.rows, self.budget.cells // max(len(self.names), 1))

    @cached_property
    def _drawn(self) -> int:
        """How many rows a sample aims at. In a quick search, a small table has less time."""
        count = len(self.data)
        if count <= self.size or self.budget.thorough:
            return min(count, self.size)
        return min(self.size, max(count // _ROWS_PER_SAMPLED, _FEWEST_SAMPLED))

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
        size = self._drawn if names is None else self.budget.cells // _NARROW_COLUMNS
        if len(self.data) <= size:
            return Sample(self, np.arange(len(self.data)), names)
        hashes, used = _hashes(self.table.frame.get_column(name)), self.data.features.rows
        # Zero hashes to zero, and is often the commonest value. The top of the range avoids it.
        rows = np.flatnonzero(hashes > np.uint64(2**64 - 2**64 * size // len(used)))
        if np.diff(np.sort(hashes[rows])).all():
            return None
        if len(used) < len(hashes):
            indices = np.searchsorted(used[:-1], rows)
            rows = indices[used[indices] == rows]
        shuffled = np.random.default_rng(0).permutation(rows)
        return Sample(self, shuffled[: _MOST_OVERRUN * size], names)

    def read(self, names: Sequence[str], rows: Integers) -> list[tuple[Vector | Integers, bool]]:
        """Return columns' values at some of the data's rows, and whether they stand for text."""
        table_rows = self.data.features.rows[rows]
        return [self._read(name, rows, table_rows) for name in names]

    def _read(
        self, name: str, rows: Integers, table_rows: Integers
    ) -> tuple[Vector | Integers, bool]:
        """Return one column's values, at rows whose positions in the table are also given."""
        if (column := self.data.features.columns.get(name)) is not None:
            return (
                (column.codes[rows], True) if isinstance(column, Factor) else (column[rows], False)
            )
        if (numbers := self._converted.get(name)) is not None:
            return numbers[0][table_rows], numbers[1]
        # Column by column, since a frame's gather waits on polars' thread pool.
        return _numbers(self.table.frame.get_column(name)[table_rows])

    @cached_property
    def _converted(self) -> dict[str, tuple[Vector, bool]]:
        """A small table's unused numbers: converting them once is faster than each gather."""
        frame = self.table.frame
        if frame.height > _SMALL_TABLE:
            return {}
        others = map(frame.get_column, self.names[len(self.predictors) :])
        return {series.name: _numbers(series) for series in others if series.dtype.is_numeric()}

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
        if not (kind.is_integer() and (np.abs(values) > EXACT_IN_A_FLOAT).any()):
            return values, False
    seen: dict[object, float] = {None: np.nan}
    codes = [seen.setdefault(cell, len(seen)) for cell in series.to_list()]
    return np.array(codes, dtype=np.float64), True


def _hashes(series: pl.Series) -> Integers:
    """Return a 64-bit hash of each value."""
    if series.dtype not in (pl.Int64, pl.Float64) or series.has_nulls():
        return series.hash().to_numpy()
    return series.to_numpy().view(np.uint64) * SCRAMBLE


def _is_usable(kind: pl.DataType) -> bool:
    return kind.is_numeric() or kind.is_temporal() or kind == pl.Boolean or isinstance(kind, _TEXT)


class Sample:
    """Some rows of a study. ``values`` has shape (columns, rows), with text as codes."""

    def __init__(self, search: Search, rows: Integers, names: list[str] | None = None) -> None:
        self.search, self.rows, self.names = search, rows, names or search.names
        columns = search.read(self.names, rows)
        values = np.array([column for column, _ in columns], dtype=np.float64, ndmin=2)
        self.values: Matrix = np.minimum(np.fmax(values, MISSING), -MISSING)
        self.text: Mask = np.array([text for _, text in columns], dtype=bool)
        self.response: Vector = search.data.response[rows]

    def __len__(self) -> int:
        return len(self.rows)

    def with_response(self, response: Vector) -> "Sample":
        """Return the same rows, with another response that is given for every row of the study."""
        sample = Sample(self.search, self.rows, self.names)
        sample.response = sample.totals = response[self.rows]
        return sample

    @property
    def complete(self) -> bool:
        """Whether it holds every row of the study."""
        return len(self) == len(self.search.data)

    @cached_property
    def totals(self) -> Vector:
        """The response as it was given."""
        return self.search.data.select(()).take(self.rows).totals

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

    def level_sizes(self, index: int) -> Integers:
        """Return how many rows have each of a column's values."""
        ends = np.flatnonzero(self._steps[index])
        return np.concatenate((ends, [len(self) - 1])) - np.concatenate(([-1], ends))

    def match_chance(self, index: int) -> float:
        """Return the chance that two different rows have the same value in a column."""
        sizes = self.level_sizes(index)
        return float(sizes @ (sizes - 1)) / max(len(self) * (len(self) - 1), 1)

    @cached_property
    def predictor_scores(self) -> Matrix:
        """Each predictor's ranks, standardised."""
        return rank_scores(self.values[: len(self.search.predictors)])

    @cached_property
    def scores(self) -> Matrix:
        """Each column's ranks, standardised."""
        others = rank_scores(self.values[len(self.search.predictors) :])
        return np.vstack([self.predictor_scores, others])

    @cached_property
    def events(self) -> list[Mask]:
        """The rows of each of the commonest classes, where there are more than two."""
        if self.search.data.kind.predicts_one_number:
            return []
        commonest = np.argsort(-np.bincount(self.response.astype(np.intp)))[:_MOST_CLASSES]
        return [self.response == label for label in commonest]

    @cached_property
    def targets(self) -> Matrix:
        """The response as standardised ranks, which no outlier can sway; a line for each class."""
        return rank_scores(
            np.array(self.events, np.float64) if self.events else self.response[None]
        )

    def indices_of(self, names: Sequence[str]) -> list[int]:
        """Return the lines of ``values`` that hold those of the named columns that it has."""
        wanted = set(names)
        return [index for index, name in enumerate(self.names) if name in wanted]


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
