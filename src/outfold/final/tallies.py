"""Choosing each term's grid, and tallying the training rows on it."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Matrix, Vector, totals_by
from outfold.base.errors import ModelError, list_some
from outfold.base.threads import map_threads
from outfold.data.columns import MISSING_LEVEL, Factor, rank_values
from outfold.data.dataset import Dataset, Features
from outfold.engine.additive import Summand
from outfold.engine.fitted import Fitted
from outfold.engine.rows import Rows
from outfold.final.cut_points import (
    band_edges,
    is_stepwise,
    readers,
    step_edges,
    takes_levels,
    typical_values,
)
from outfold.final.grids import Axis, GridCells, KeyType, Kind, cell_count, positions_in
from outfold.terms.nodes import columns_in

# With more distinct values than these, one numeric column, or several together, are put in bands.
MOST_VALUES, MOST_PAIRS = 200, 10_000
MOST_COMBINATIONS = 100_000  # Up to so many, those that no row holds are listed too.
_MOST_POSITIONS = 2**53  # A cell's position may pass through a float, which is exact up to here.
_SAMPLE_ROWS = 20_000  # Bounds the rows that are sorted to place the edges of bands.
_LEAST_NET_SHARE = 0.5  # Where gains and losses cancel more than this, a ratio of totals misleads.
_FIRST_ROWS = 30_000  # If these already hold too many distinct values, the rest are not read.
# Rough steps of work for each row, by which threads are allotted.
_TALLY_COST, _DISTINCT_COST = 20, 5


@dataclass(frozen=True, eq=False)
class GridRequest:
    """A request for a grid of some ``columns``, on which to show the ``summands``.

    With ``steps``, a column that they only cut gets a point for each step, not for each value.
    """

    columns: tuple[str, ...]
    summands: Sequence[Summand]
    steps: bool = False
    most_values: int = MOST_VALUES

    @cached_property
    def key(self) -> Hashable:
        """What the grid depends on. Terms of one text differ only in what the response taught."""
        learned = (summand.part.learned for summand in self.summands if summand.is_learned)
        labels = tuple(summand.label for summand in self.summands)
        return self.columns, labels, self.steps, self.most_values, *learned

    def use_of(self, column: str) -> Kind:
        """Return whether the terms take a column of numbers for levels, steps or values."""
        variables = list(readers(self.summands, column))
        if any(takes_levels(*variable) for variable in variables):
            return "levels"
        only_cut = all(is_stepwise(*variable, conditions=False) for variable in variables)
        return "steps" if self.steps and only_cut and self.is_stepwise(column) else "values"

    def is_stepwise(self, column: str) -> bool:
        """Return whether the terms change only at a few values of the column, whatever the rest."""
        return all(
            is_stepwise(variable, summand) and set(columns_in(variable)) == {column}
            for variable, summand in readers(self.summands, column)
        )


@dataclass(frozen=True, eq=False)
class DistinctValues:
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
    def of(cls, columns: list[Vector], limit: float) -> "DistinctValues":
        """Return the distinct values, and the first column's range, in some rows."""
        gaps = np.isnan(columns[0])
        known = columns[0][~gaps] if gaps.any() else columns[0]
        is_whole = all((values == np.floor(values)).all() for values in (known[:100], known))
        bounds = float(known.min(initial=np.inf)), float(known.max(initial=-np.inf))
        return cls(_distinct(columns, limit), limit, *bounds, bool(gaps.any()), is_whole)

    def __add__(self, other: "DistinctValues") -> "DistinctValues":
        distinct = None
        if self.distinct is not None and other.distinct is not None:
            distinct = _distinct([*np.vstack([self.distinct, other.distinct]).T], self.limit)
        bounds = min(self.low, other.low), max(self.high, other.high)
        has_gap, is_whole = self.has_gap or other.has_gap, self.is_whole and other.is_whole
        return DistinctValues(distinct, self.limit, *bounds, has_gap, is_whole)

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and greatest number. A column with none is filled with 1."""
        return (self.low, self.high) if self.low <= self.high else (1.0, 1.0)

    def values(self, position: int = 0) -> Vector:
        """Return the distinct values of one of the columns, in order, with NaN last."""
        assert self.distinct is not None
        return np.unique(self.distinct[:, position] + 0.0)


class GridTallies:
    """One study's rows, with the grids that have been made of them. Models share these."""

    def __init__(self, rows: Rows, types: Mapping[str, KeyType]) -> None:
        self.rows, self._types = rows, types
        self._distinct_values: dict[tuple[str, ...], DistinctValues] = {}
        self._cells: dict[Hashable, GridCells] = {}
        self._axes: dict[Hashable, Axis] = {}
        self._tallied: dict[tuple[Axis, ...], GridCells] = {}

    @cached_property
    def sample(self) -> Features:
        """Some rows, from all over."""
        features = self.rows.sample.features
        return features.take(slice(None, None, len(features) // _SAMPLE_ROWS + 1))

    def is_text(self, column: str) -> bool:
        """Return whether a column is a factor."""
        return isinstance(self.rows.sample.features.columns[column], Factor)

    def distinct_values(
        self, limits: Mapping[tuple[str, ...], float]
    ) -> dict[tuple[str, ...], DistinctValues]:
        """Return the distinct values of each set of numeric columns, up to at least its limit."""
        known = self._distinct_values
        lacking = {
            names: limit
            for names, limit in limits.items()
            if names not in known or (known[names].distinct is None and known[names].limit < limit)
        }
        known |= find_distinct_values(self.rows, lacking)
        return {names: known[names] for names in limits}

    def cells(self, requests: Sequence[GridRequest]) -> list[GridCells]:
        """Return each request's grid. Those that are new take two passes between them."""
        new = {request.key: request for request in requests if request.key not in self._cells}
        limits: dict[tuple[str, ...], float] = {}
        for request in new.values():
            for name in (name for name in request.columns if not self.is_text(name)):
                limit = np.inf if request.use_of(name) == "levels" else MOST_VALUES
                limits[name,] = max(limit, limits.get((name,), 0))
            if len(numbers := self._numbers(request)) > 1:
                limits[numbers] = MOST_PAIRS
        self.distinct_values(limits)
        grids = {key: self._grid(request) for key, request in new.items()}
        self._tally([axes for axes in dict.fromkeys(grids.values()) if axes not in self._tallied])
        self._cells |= {key: self._tallied[axes] for key, axes in grids.items()}
        return [self._cells[request.key] for request in requests]

    def _numbers(self, request: GridRequest) -> tuple[str, ...]:
        """Return the request's numeric columns that the terms take for values."""
        numeric = (name for name in request.columns if not self.is_text(name))
        return tuple(name for name in numeric if request.use_of(name) == "values")

    def _grid(self, request: GridRequest) -> tuple[Axis, ...]:
        axes = tuple(self._shared(self._axis(request, column)) for column in request.columns)
        if cell_count(axes) > _MOST_POSITIONS:
            raise ModelError(
                f"{list_some(request.columns)} have too many combinations to tabulate. Compute "
                "their term as a column first."
            )
        return axes

    def _shared(self, axis: Axis) -> Axis:
        """Return an equal axis that was made before, so that its rows are tallied only once."""
        arrays = (array for array in (axis.points, axis.edges) if isinstance(array, np.ndarray))
        return self._axes.setdefault((axis.column, axis.kind, *map(bytes, arrays)), axis)

    def _axis(self, request: GridRequest, column: str) -> Axis:
        """Return a column's axis: its levels, its distinct values, or else steps or bands."""
        if isinstance(text := self.rows.catalogue.columns[column], Factor):
            known = self._axes.get((column, "levels"))
            return known or Axis(column, "levels", _natural_levels(text), self._type(column))
        held, use = self._distinct_values[column,], request.use_of(column)
        values = self._listed_values(request, column)
        # Learned bands differ between models, which can share a tally of the column's few values.
        is_banded = use == "steps" and not any(summand.is_learned for summand in request.summands)
        if is_banded or values is None:
            return self._cut_axis(request, column)
        kind: Kind = "levels" if use == "levels" else "values"
        return Axis(column, kind, values, self._type(column), None, held.bounds, held.is_whole)

    def _type(self, column: str) -> KeyType:
        return self._types.get(column, KeyType())

    def _listed_values(self, request: GridRequest, column: str) -> Vector | None:
        """Return a column's distinct values, unless they are too many to give each a line."""
        held, numbers = self._distinct_values[column,], self._numbers(request)
        if (
            column in numbers
            and len(numbers) > 1
            and self._distinct_values[numbers].distinct is not None
        ):
            return self._distinct_values[numbers].values(numbers.index(column))
        if held.distinct is None:
            return None
        are_few = len(held.distinct) <= request.most_values + held.has_gap
        return held.values() if are_few or request.use_of(column) == "levels" else None

    def _cut_axis(self, request: GridRequest, column: str) -> Axis:
        """Return an axis cut at the terms' steps and, unless those are exact, into bands."""
        held = self._distinct_values[column,]
        is_exact = request.steps and request.is_stepwise(column)
        sample = np.asarray(self.sample.columns[column])
        if is_exact and held.distinct is not None:
            sample = held.values()
        sample = np.sort(np.append(sample[~np.isnan(sample)], held.bounds))
        seen = np.union1d(sample[:: len(sample) // MOST_VALUES + 1], held.bounds)
        edges = step_edges(request.summands, column, seen, held.is_whole)
        if not is_exact:
            count = int(MOST_PAIRS ** (1 / len(self._numbers(request))) + 1e-9)
            count = max(min(count, request.most_values) - len(edges), 2)
            others = self.sample.take(slice(0, 1)).columns
            bands = band_edges(request.summands, column, sample, others, count, held.is_whole)
            edges = np.union1d(edges, bands)
        points = typical_values(edges, sample, held.is_whole, is_exact)
        points = np.append(points, [np.nan] * held.has_gap)
        kind: Kind = "steps" if is_exact else "bands"
        return Axis(column, kind, points, self._type(column), edges, held.bounds, held.is_whole)

    def _tally(self, grids: Sequence[tuple[Axis, ...]]) -> None:
        """Sum the rows' weight and response on each grid, in one pass."""
        if not grids:
            return
        columns = dict.fromkeys(axis.column for axes in grids for axis in axes)
        for axes, sums in zip(grids, self.rows.reduce(columns, _experience, grids), strict=True):
            is_surface = sum(axis.kind == "values" for axis in axes) > 1
            is_listed = not is_surface and cell_count(axes) <= MOST_COMBINATIONS
            positions = np.arange(cell_count(axes)) if is_listed else sums.positions
            self._tallied[axes] = GridCells(axes, positions, *sums.at(positions))

    def expected(
        self, fits: Sequence[tuple[Fitted, Sequence[GridCells]]], columns: Iterable[str]
    ) -> list["Expected"]:
        """Return what each fit predicts on its grids, and for all the rows, in one pass."""
        wanted = [(fit, [cells.axes for cells in grids]) for fit, grids in fits]
        sums_by_fit = self.rows.reduce(columns, _predicted, wanted) if wanted else []
        expected = []
        for (by_grid, totals), (_, grids) in zip(sums_by_fit, fits, strict=True):
            pairs = zip(by_grid, grids, strict=True)
            in_cells = tuple(sums.at(cells.positions)[0] for sums, cells in pairs)
            expected.append(Expected(in_cells, _balance(*totals.tolist())))
        return expected


class Expected(NamedTuple):
    """A fit's weighted prediction ``in_cells`` of some grids, and its actual over expected."""

    in_cells: tuple[Vector, ...]
    balance: float | None


def _balance(actual: float, predicted: float, size: float) -> float | None:
    """Return actual over expected, unless the response's total is not clearly above zero."""
    is_positive = actual > _LEAST_NET_SHARE * size and 0 < predicted < np.inf
    return actual / predicted if is_positive else None


def _natural_levels(factor: Factor) -> Factor:
    """Return the levels that some row holds: as they were declared, or else with 9 before 10."""
    held = np.flatnonzero(np.bincount(factor.codes[factor.codes >= 0].astype(np.intp)))
    levels = [factor.levels[code] for code in held.tolist()]
    named = [level for level in levels if level != MISSING_LEVEL]
    if factor.order is None and named == sorted(named):
        named.sort(key=_natural_key)
    named += [MISSING_LEVEL] * (len(named) < len(levels))
    return Factor(np.arange(len(named)), tuple(named), factor.order)


def _natural_key(level: str) -> list[str | float]:
    """Return a key that compares the numbers within text by their size.

    >>> sorted(["B10", "b9", "A", "-1", "-2", "0.5"], key=_natural_key)
    ['-2', '-1', '0.5', 'A', 'b9', 'B10']
    """
    parts = re.split(r"((?:^-)?[0-9]+(?:\.[0-9]+)?)", level.casefold())
    return [float(part) if position % 2 else part for position, part in enumerate(parts)]


@dataclass(frozen=True, eq=False)
class CellSums:
    """Some ``totals``, a row each, at the ``positions`` that any row holds."""

    positions: Integers
    totals: Matrix

    @classmethod
    def of(cls, positions: Integers, values: Iterable[Vector]) -> "CellSums":
        """Return the totals of rows at these positions."""
        distinct, codes = rank_values(positions)
        totals = [totals_by(codes, summed, len(distinct)) for summed in values]
        return cls(distinct.astype(np.int64), np.array(totals))

    def __add__(self, other: "CellSums") -> "CellSums":
        positions = np.append(self.positions, other.positions)
        return CellSums.of(positions, np.hstack([self.totals, other.totals]))

    def at(self, positions: Integers) -> Matrix:
        """Return the totals at some positions in order, among which are all of its own."""
        totals = np.zeros((len(self.totals), len(positions)))
        totals[:, np.searchsorted(positions, self.positions)] = self.totals
        return totals


def _sums(data: Dataset, grids: Sequence[tuple[Axis, ...]], values: list[Vector]) -> list[CellSums]:
    """Return the totals of some values, one for each row, in the cells of each grid."""

    def on_grid(axes: tuple[Axis, ...]) -> CellSums:
        return CellSums.of(positions_in(axes, data.features.columns), values)

    return map_threads(on_grid, grids, _TALLY_COST * len(data) * len(grids))


def _experience(data: Dataset, grids: Sequence[tuple[Axis, ...]]) -> list[CellSums]:
    """Return the weight and the weighted response in the cells of each grid."""
    return _sums(data, grids, [data.weight, data.weight * data.response])


def _predicted(
    data: Dataset, wanted: Sequence[tuple[Fitted, Sequence[tuple[Axis, ...]]]]
) -> list[tuple[list[CellSums], Vector]]:
    """Return each fit's sums on its grids, and the totals that ``_balance`` takes."""
    actual, sums = data.weight * data.response, []
    total, size = actual.sum(), np.abs(actual).sum()
    for fit, grids in wanted:
        predicted = data.weight * fit.predict(data.features).values
        sums.append((_sums(data, grids, [predicted]), np.array([total, predicted.sum(), size])))
    return sums


def _distinct(columns: list[Vector], limit: float) -> Matrix | None:
    """Return the distinct rows of some columns; None if there are more than ``limit``."""
    frame = pl.DataFrame({str(position): column for position, column in enumerate(columns)})
    if frame.height > _FIRST_ROWS > limit and frame.head(_FIRST_ROWS).n_unique() > limit + 1:
        return None
    distinct = frame.unique().to_numpy()
    # Gaps do not count, so that a few of them cannot change how the numbers are shown.
    return distinct if np.count_nonzero(~np.isnan(distinct).any(axis=1)) <= limit else None


def find_distinct_values(
    rows: Rows, limits: Mapping[tuple[str, ...], float]
) -> dict[tuple[str, ...], DistinctValues]:
    """Return the distinct values of each set of columns, up to its limit, in one pass."""
    if not limits:
        return {}
    columns = dict.fromkeys(name for names in limits for name in names)
    return dict(zip(limits, rows.reduce(columns, _distinct_values, [*limits.items()]), strict=True))


def _distinct_values(
    data: Dataset, limits: list[tuple[tuple[str, ...], float]]
) -> list[DistinctValues]:
    def of_columns(names_and_limit: tuple[tuple[str, ...], float]) -> DistinctValues:
        names, limit = names_and_limit
        return DistinctValues.of([np.asarray(data.features.columns[name]) for name in names], limit)

    return map_threads(of_columns, limits, _DISTINCT_COST * len(data) * len(limits))
