"""A simpler tariff than the model: curves in a few bands, surfaces in zones, and round figures.

Bands and zones are Fisher's (1958) grouping, the one with the least weighted squared error. Each
gets its training rows' mean relativity, which keeps their total price nearly as it was.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from outfold.base.arrays import Integers, Vector, totals_by
from outfold.base.errors import ModelError, list_some, shorten, suggest
from outfold.data.names import Names
from outfold.final.contrasts import ModelAtBase, against_base
from outfold.final.cut_points import typical_values
from outfold.final.effect_inputs import tables_of
from outfold.final.grids import Axis, GridCells, Point, positions_in
from outfold.final.rating_lines import lines_of
from outfold.final.tallies import MOST_VALUES
from outfold.options.checks import real_number, whole_number

_FINEST_STEP = 1e-12  # A spreadsheet holds 15 digits.
_HEIGHTS = 1_000  # A surface is grouped by so many heights. The work grows with their square.
_EMPTY_SHARE = 1e-9  # Of a table's weight, for a line with no rows, so that every band has a mean.
_TIE_SLOPE = 1e-6  # Added to a curve, so that a flat one is cut into bands of equal weight.


@dataclass(frozen=True, eq=False)
class Simplification:
    """The ``edges`` of some columns' bands, some tables' numbers of ``zones``, and any ``step``.

    ``tallies`` has, for each of those columns, the cells from which its edges were chosen.
    """

    link: str
    edges: Mapping[str, Vector] = field(default_factory=dict)
    zones: Mapping[str, int] = field(default_factory=dict)
    step: float | None = None
    tallies: Mapping[str, GridCells] = field(default_factory=dict)

    @classmethod
    def of(cls, at_base: ModelAtBase, bands: Any, step: Any) -> "Simplification":
        """Return what the user asked for, with the best edges for each column."""
        curves, zones = _read_bands({} if bands is None else bands, at_base.effect_inputs.tables)
        link = at_base.model.link
        if step is not None:
            step = real_number(
                step, "The step to round to", _FINEST_STEP, 1 if link == "log" else 1e300
            )
        tallies = {name: _finest_cells(at_base, name) for name in curves}
        edges = {name: _best_edges(at_base, tallies[name], name, curves[name]) for name in curves}
        return cls(link, edges, zones, step, tallies)

    def __bool__(self) -> bool:
        return bool(self.edges or self.zones or self.step)

    def shown(self, values: Any) -> Any:
        """Return values on the link scale as the table shows them, before any rounding."""
        with np.errstate(over="ignore"):
            return np.exp(values) if self.link == "log" else values

    def rounded(self, values: Vector) -> Vector:
        """Return the values that the table shows. No relativity is rounded down to zero."""
        shown: Vector = self.shown(values)
        if self.step is None:
            return shown
        steps = np.maximum(np.rint(shown / self.step), shown > 0 if self.link == "log" else -np.inf)
        return np.array([float(f"{value:.15g}") + 0.0 for value in steps * self.step])

    def reweighted(self, cells: GridCells, tallied: GridCells) -> GridCells:
        """Return a table's cells with each banded column's weights from its finest tally.

        Where a band's edge divides a ``tallied`` cell, that does not say how much is on each side.
        Both sides are taken to have its mix of the table's other columns.
        """
        for position, coarse in enumerate(tallied.axes):
            finest = self.tallies.get(coarse.column)
            if finest is None or coarse.edges is None:
                continue
            if np.isin(self.edges[coarse.column], coarse.edges).all():
                continue
            axis, line = cells.axes[position], cells.indices[position]
            undivided = tuple(coarse if other is axis else other for other in cells.axes)
            source = np.unique(positions_in(undivided, cells.points()), return_inverse=True)[1]
            mix = totals_by(source, _positive(cells.weight))[source]
            share = mix / totals_by(line, mix)[line]
            lines = positions_in((axis,), finest.points())
            weight, total = (
                share * totals_by(lines, sums, len(axis))[line]
                for sums in (finest.weight, finest.total)
            )
            cells = replace(cells, weight=weight, total=total)
        return cells

    def merging(self, term: str, cells: GridCells, values: Vector, base: Point) -> "Merging | None":
        """Return how a table's lines are joined into zones or bands; None if they are not."""
        if term in self.zones:
            zones = _zones(values, cells.weight, self.zones[term])
            return Merging(cells, zones, zones, int(zones[cells.holding(base).argmax()]), True)
        if self.edges.keys().isdisjoint(cells.columns):
            return None
        axes = tuple(_banded(axis, self.edges.get(axis.column)) for axis in cells.axes)
        positions, groups = np.unique(positions_in(axes, cells.points()), return_inverse=True)
        totals = (totals_by(groups, sums) for sums in (cells.weight, cells.total))
        merged = GridCells(axes, positions, *totals)
        return Merging(merged, groups, np.arange(len(merged)), int(merged.holding(base).argmax()))


@dataclass(frozen=True, eq=False)
class Merging:
    """The group of each of a model's own lines, and of each of the ``cells`` that are shown."""

    cells: GridCells
    groups: Integers
    shown: Integers
    base_group: int
    is_zoned: bool = False

    def means(self, values: Vector, weight: Vector, link: str) -> tuple[Vector, Any]:
        """Return each group's mean on the link scale, and the derivatives of those less the base's.

        The derivatives are a sparse matrix of shape (groups, lines). Under a log link, the mean is
        that of the relativities.
        """
        from scipy.sparse import csr_array

        is_defined = ~np.isnan(values)
        weight, values = _positive(weight) * is_defined, np.where(is_defined, values, 0)
        with np.errstate(all="ignore"):
            parts = weight * (np.exp(values) if link == "log" else values)
            means = totals_by(self.groups, parts) / totals_by(self.groups, weight)
            if link == "log":
                means, weight = np.log(means), parts
            shares = np.nan_to_num(weight / totals_by(self.groups, weight)[self.groups])
        slopes = csr_array((shares, (self.groups, np.arange(len(values)))))
        return means, slopes - slopes[np.full(len(means), self.base_group)]


def _positive(weight: Vector) -> Vector:
    return np.asarray(weight + _EMPTY_SHARE * weight.sum() / len(weight))


def _banded(axis: Axis, edges: Vector | None) -> Axis:
    if edges is None:
        return axis
    points = typical_values(edges, np.array(axis.bounds), axis.is_whole, False)
    points = np.append(points, [np.nan] * axis.has_gap)
    return replace(axis, kind="bands", edges=edges, points=points)


def _read_bands(
    given: Any, tables: Mapping[str, GridCells]
) -> tuple[dict[str, int], dict[str, int]]:
    """Return the number of bands for each column, and of zones for each table, that were asked."""
    if not isinstance(given, Mapping):
        raise ModelError(
            f"bands must give a count for each column, as in bands={{'age': 8}}, not "
            f"{shorten(repr(given))}."
        )
    axes = [axis for cells in tables.values() for axis in cells.axes]
    levels = {axis.column for axis in axes if axis.kind == "levels"}
    numbers = {term: frozenset(cells.columns) - levels for term, cells in tables.items()}
    counts: dict[frozenset[str], int] = {}
    for key, count in given.items():
        named = _named_columns(key, tables)
        if not (columns := named - levels):
            raise ModelError(
                f"{list_some(sorted(named))} has levels, not a curve, so a table cannot band it. "
                "To merge levels, fit band() of that column."
            )
        if columns in counts:
            raise ModelError(
                f"The bands of {list_some(sorted(columns))} are given twice. Remove one."
            )
        counts[columns] = whole_number(count, f"The number of bands of {key!r}", 1, MOST_VALUES)
    curves, zones = dict[str, int](), dict[str, int]()
    for columns, count in counts.items():
        readers = {term: held for term, held in numbers.items() if columns <= held}
        # A surface gets zones, unless each of its columns is given bands of its own.
        is_grid = all(frozenset([name]) in counts for held in readers.values() for name in held)
        if not readers:
            raise ModelError(f"No table has all of {list_some(sorted(columns))}. Band each alone.")
        if len(columns) == 1 and (is_grid or columns in readers.values()):
            curves[min(columns)] = count
        else:
            zones |= dict.fromkeys(readers, count)
    return curves, zones


def _named_columns(key: Any, tables: Mapping[str, GridCells]) -> frozenset[str]:
    """Return the columns that a key of ``bands`` means: itself, a term's, or those it lists."""
    names = Names(name for cells in tables.values() for name in cells.columns)
    parts: Collection[Any] = key if isinstance(key, tuple) else [key]
    if isinstance(key, str) and names.find(key) is None:
        for term, cells in tables.items():
            if "".join(term.split()) == "".join(key.split()):
                return frozenset(cells.columns)
        parts = re.split("[,:]", key)
    if not all(names.find(str(part)) for part in parts):
        remedy = suggest(str(key), [*names.columns, *tables]) if tables else "It has none."
        raise ModelError(f"The model has no table of {shorten(str(key))!r} to band. {remedy}")
    return frozenset(names.resolve(str(part)) for part in parts)


def _finest_cells(at_base: ModelAtBase, column: str) -> GridCells:
    """Return the lines of the table that has the most points along a column."""
    grids = (
        lines_of(at_base.effect_inputs.tables[term], summands, at_base.base).cells
        for term, summands in tables_of(at_base.model).items()
        if column in summands[0].columns
    )
    return max(grids, key=lambda cells: len(cells.axes[cells.columns.index(column)]))


def _best_edges(at_base: ModelAtBase, cells: GridCells, column: str, count: int) -> Vector:
    """Return the edges of the bands that best follow all of a column's terms, from the base."""
    position = cells.columns.index(column)
    axis, index, weight = cells.axes[position], cells.indices[position], cells.weight
    size = len(axis) - axis.has_gap
    points, weight = np.asarray(axis.points)[:size], totals_by(index, weight, len(axis))[:size]
    slices = against_base(at_base.model.reading([column]), [column])
    curve = np.nan_to_num(at_base.contrast(slices, {column: points}).finite_values())
    curve += _TIE_SLOPE * (np.ptp(curve) or 1) * np.cumsum(weight) / weight.sum()
    ends = points if axis.edges is None else axis.edges
    return np.asarray(ends[best_groups(curve, _positive(weight), count) - 1])


def _zones(values: Vector, weight: Vector, count: int) -> Integers:
    """Return each cell's zone, numbered from the lowest values."""
    held = values[np.isfinite(values) & (weight > 0)]
    steps = np.linspace(held.min(), held.max(), _HEIGHTS)
    heights, codes = np.unique(np.searchsorted(steps[:-1], values), return_inverse=True)
    starts = best_groups(steps[heights], _positive(totals_by(codes, weight)), count)
    return np.searchsorted(starts, codes, side="right")


def best_groups(values: Vector, weight: Vector, count: int) -> Integers:
    """Return where each run but the first starts, if ``count`` runs leave the least squared error.

    >>> best_groups(np.array([1.0, 1.1, 5.0, 5.2, 9.0]), np.ones(5), 3).tolist()
    [2, 4]
    """
    centred = values - np.average(values, weights=weight)
    # Entry (i, j) sums the run from i to j. Differences of running sums would lose light runs.
    sizes, sums, squares = (
        np.triu(np.tile(weight * centred**power, (len(values), 1))).cumsum(axis=1)
        for power in range(3)
    )
    with np.errstate(all="ignore"):
        costs = np.where(sizes > 0, squares - sums**2 / sizes, np.inf)
    least, last_starts = costs[0], []
    for _ in range(min(count, len(values)) - 1):
        totals = least[:-1, None] + costs[1:]
        least = totals.min(axis=0)
        last_starts.append(totals.argmin(axis=0) + 1)
    starts = [len(values)]
    for by_end in reversed(last_starts):
        starts.append(int(by_end[starts[-1] - 1]))
    return np.array(starts[:0:-1], dtype=np.intp)
