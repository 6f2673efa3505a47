"""A model's terms as tables with a line for every risk, each 1, or 0, at the base.

The training rows were tallied on the values that they held, which leaves gaps between them. Here
those are closed: steps become bands, whole numbers are all listed, and other numbers are banded.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise, product

import numpy as np

from outfold.base.arrays import Matrix, Vector, totals_by
from outfold.data.columns import Column, Factor
from outfold.data.names import unused_name
from outfold.final.contrasts import ConfidenceBand, Contrast, ModelAtBase, Slice, against_base
from outfold.final.cut_points import band_edges, step_edges, typical_values
from outfold.final.effect_inputs import tables_of
from outfold.final.grids import Axis, GridCells, Point, cell_count, positions_in
from outfold.final.tallies import MOST_COMBINATIONS, MOST_PAIRS, MOST_VALUES, GridRequest
from outfold.models.additive import Additive, Summand
from outfold.terms.formula import is_call
from outfold.terms.nodes import Node, columns_in

# The error of banding is probed on a lattice in each cell. Its points multiply with the banded
# axes, so it gets coarser with their number, and past the last of these the error is unknown.
_PROBES_PER_BAND = {1: 9, 2: 4, 3: 3}
_MOST_PROBED_AXES = 8

_MOST_WHOLE_NUMBERS = 1_000  # Every age or engine size; a sum insured is banded instead.
_FEWEST_BANDS = 10  # Any fewer would misprice more than an absent line does.


@dataclass(frozen=True, eq=False)
class TermTable:
    """What one table adds on the link scale in each of its ``cells``.

    ``error`` is the most by which the model departs from that within a band. ``unseen`` is what a
    new level adds, if that is one number. If it ``keeps_values``, its bands are exact at those
    that the training rows held.
    """

    cells: GridCells
    values: Vector
    band: ConfidenceBand
    error: float
    unseen: float | None
    sides: Sequence[Vector]
    keeps_values: bool


@dataclass(frozen=True, eq=False)
class TermTables:
    """Makes a model's tables. What an interaction adds along its base goes to its margins'."""

    at_base: ModelAtBase

    @cached_property
    def _summands(self) -> dict[str, list[Summand]]:
        return tables_of(self.at_base.model)

    @cached_property
    def _columns(self) -> dict[str, frozenset[str]]:
        return {label: frozenset(summands[0].columns) for label, summands in self._summands.items()}

    @cached_property
    def _table_of(self) -> dict[Summand, str]:
        return {
            summand: label for label, summands in self._summands.items() for summand in summands
        }

    @cached_property
    def _margins(self) -> dict[str, list[str]]:
        """For each table, the others whose variables are some of its own, narrowest first."""
        margins = {}
        for label, (wide, *_) in self._summands.items():
            inside: dict[frozenset[str], str] = {}
            for narrow in self.at_base.model.reading(wide.columns):
                if _is_margin(narrow, wide):
                    inside.setdefault(frozenset(narrow.columns), self._table_of[narrow])
            margins[label] = [inside[columns] for columns in sorted(inside, key=len)]
        return margins

    def _share(self, source: str, target: str) -> dict[frozenset[str], int]:
        """Return how often each slice of the table ``source`` counts in the table ``target``."""
        counts = {self._columns[target]: 1, frozenset[str](): -1}
        for margin in self._margins[source]:
            if self._columns[margin] < self._columns[target]:
                for varying, times in self._share(source, margin).items():
                    counts[varying] = counts.get(varying, 0) - times
        return {varying: times for varying, times in counts.items() if times}

    def _sources(self, label: str) -> list[str]:
        """Return the tables that add to this one: itself, and those of which it is a margin."""
        near = self.at_base.model.reading(self._summands[label][0].columns)
        tables = dict.fromkeys(self._table_of[summand] for summand in near)
        return [table for table in tables if table == label or label in self._margins[table]]

    def _slices(self, label: str, model: Additive) -> list[Slice]:
        """Return the slices of the model, or of a fold's fit, that make up a table."""
        return [
            Slice(summand, varying, times)
            for source in self._sources(label)
            for summand in self._like(source, model)
            for varying, times in self._share(source, label).items()
        ]

    def _like(self, label: str, model: Additive) -> list[Summand]:
        """Return a fit's summands for a table. A fold may have chosen another term for it."""
        if model is self.at_base.model:
            return self._summands[label]
        columns, summands = self._columns[label], self._summands[label]
        rivals = self.at_base.model.reading(summands[0].columns)
        others = {summand.label for summand in rivals if summand not in summands}
        alike = (
            summand
            for summand in model.reading(summands[0].columns)
            if set(summand.columns) == columns
        )
        return [summand for summand in alike if summand.label not in others]

    def table(self, label: str) -> TermTable:
        """Return one table."""
        at_base = self.at_base
        lines = lines_of(at_base.effect_inputs.tables[label], self._summands[label], at_base.base)
        cells, points, slices = lines.cells, lines.points, self._slices(label, at_base.model)
        contrast = at_base.contrast(slices, points)
        finite = contrast.finite_values()
        finite[cells.holding(at_base.base) & (np.abs(finite) < 1e-12)] = 0
        # An infinity stays in its own table, since no margin could take it back.
        alone = at_base.contrast(against_base(self._summands[label], cells.columns), points)
        values = alone.with_limits(finite)
        in_folds = partial(at_base.in_folds, partial(self._slices, label), points)
        band = at_base.band([piece.summand for piece in slices], contrast, values, in_folds)
        error = self._banding_error(cells, slices, finite)
        unseen = self._unseen(cells, slices)
        return TermTable(cells, values, band, error, unseen, alone.sides, lines.keeps_values)

    def _banding_error(self, cells: GridCells, slices: Sequence[Slice], values: Vector) -> float:
        """Return the most by which the model departs from the ``values`` within a band."""
        banded = [position for position, axis in enumerate(cells.axes) if axis.kind == "bands"]
        if not banded:
            return 0.0
        if len(banded) > _MOST_PROBED_AXES:
            return np.inf
        shares = np.linspace(0, 1, _PROBES_PER_BAND.get(len(banded), 2))
        error, points = 0.0, cells.points()
        for corner in product(shares.tolist(), repeat=len(banded)):
            for position, share in zip(banded, corner, strict=True):
                axis = cells.axes[position]
                points[axis.column] = _within_bands(axis, share)[cells.indices[position]]
            probed = self.at_base.contrast(slices, points).finite_values()
            error = float(np.fmax.reduce(np.abs(probed - values), initial=error))
        return error

    def _unseen(self, cells: GridCells, slices: Sequence[Slice]) -> float | None:
        """Return what any new level adds, or None if that is not one number."""
        axis, model = cells.axes[0], self.at_base.model
        readers = model.reading(cells.columns)
        if any(len(summand.columns) > 1 for summand in readers) or axis.kind != "levels":
            return None
        values = Contrast(model, slices, _new_levels(axis), self.at_base.base).finite_values()
        return float(values[0]) if values[0] == values[1] else None


def _bare(variable: Node) -> Hashable:
    """Return a variable without the call that only makes it a factor."""
    return variable.children[0] if is_call(variable, ("factor", "random")) else variable


def _is_margin(narrow: Summand, wide: Summand) -> bool:
    """Return whether a term is what a wider one leaves when its other columns are held still."""
    inside = {*map(_bare, narrow.variables)}
    if not inside <= {*map(_bare, wide.variables)} or set(narrow.columns) == set(wide.columns):
        return False
    rest = (variable for variable in wide.variables if _bare(variable) not in inside)
    return all(set(narrow.columns).isdisjoint(columns_in(variable)) for variable in rest)


def _within_bands(axis: Axis, share: float) -> Vector:
    """Return the value at a share of the way through each band, within the training range."""
    above, up_to = axis.ends_in_range()
    least = np.floor(above) + 1 if axis.is_whole else np.nextafter(above, np.inf)
    least = np.minimum(least, up_to)
    lowest = axis.locate(above[:1])  # This band holds the lower bound itself.
    least[lowest] = above[0]
    values = least * (1 - share) + up_to * share
    values = np.clip(np.floor(values) if axis.is_whole else values, least, up_to)
    return np.where(axis.locate(values) == np.arange(len(axis)), values, np.asarray(axis.points))


def _new_levels(axis: Axis) -> Point:
    """Return two levels that no training row held."""
    new: Column
    if isinstance(axis.points, Factor):
        first, last = (unused_name(name, axis.points.levels) for name in (" ", "\U0010ffff"))
        new = Factor(np.arange(2), (first, last), axis.points.order)
    else:
        new = (np.nanmax(np.abs(axis.points)) + 1) * np.array([2.0, 3.0])
    return {axis.column: new}


@dataclass(frozen=True, eq=False)
class TableLines:
    """A table's ``cells``, and the ``points`` at which they are priced.

    If it ``keeps_values``, each banded value that training held is priced exactly, on its own line.
    """

    cells: GridCells
    points: Point
    keeps_values: bool = False


def lines_of(tallied: GridCells, summands: Sequence[Summand], base: Point) -> TableLines:
    """Return the lines of the table of some summands. Of too many, only those ``tallied``."""
    request = GridRequest(tallied.columns, summands, steps=True)
    typed = tuple(_typed_for(axis, base[axis.column]) for axis in tallied.axes)
    axes = _without_gaps(typed, request, base)
    if cell_count(axes) > MOST_COMBINATIONS:
        cells = replace(tallied, axes=typed).through(base)
        return TableLines(cells, cells.points())
    banded = [
        axis.column
        for axis, before in zip(axes, typed, strict=True)
        if (before.kind, axis.kind) == ("values", "bands")
    ]
    held = _held_points(tallied, banded, base)
    parted = _parting(axes, held) if banded else None
    cells = _tallied_on(parted or axes, tallied).through(base)
    if parted is None:
        return TableLines(cells, cells.points())
    was_exact = all(axis.kind != "bands" for axis in tallied.axes)
    return TableLines(cells, _priced_at(cells, held), keeps_values=was_exact)


def _typed_for(axis: Axis, base: Column) -> Axis:
    """Return the axis with a type of key that can show the base."""
    if isinstance(base, Factor):
        return axis
    return replace(axis, key_type=axis.key_type.holding(float(base[0])))


def _without_gaps(axes: Sequence[Axis], request: GridRequest, base: Point) -> tuple[Axis, ...]:
    """Return axes that have a point for any number in range, and one for the base."""
    closed = {axis.column: axis for axis in axes if axis.kind != "values"}
    to_band: list[Axis] = []
    for axis in sorted((axis for axis in axes if axis.kind == "values"), key=len):
        listed = _every_value(axis, base[axis.column])
        fits = listed is not None and cell_count((*closed.values(), listed)) <= MOST_COMBINATIONS
        if listed is not None and fits and request.use_of(axis.column) != "steps":
            closed[axis.column] = listed
        elif request.is_stepwise(axis.column):
            closed[axis.column] = _cut(axis, request.summands, base, bands=None)
        else:
            to_band.append(axis)
    if to_band:
        room = MOST_COMBINATIONS / cell_count(tuple(closed.values()))
        # A gap's line, the base's and rounding can each add to an axis.
        share = int(min(room, MOST_PAIRS) ** (1 / len(to_band)) + 1e-9) - 3 * (room < MOST_PAIRS)
        bands = min(max(share, _FEWEST_BANDS), MOST_VALUES)
        closed |= {axis.column: _cut(axis, request.summands, base, bands) for axis in to_band}
    return tuple(_reaching(closed[axis.column], base[axis.column]) for axis in axes)


def _numbers(axis: Axis) -> Vector:
    """Return an axis's points, without that for a gap."""
    return np.asarray(axis.points)[: len(axis) - axis.has_gap]


def _with_numbers(axis: Axis, numbers: Vector) -> Axis:
    return replace(axis, points=np.append(numbers, [np.nan] * axis.has_gap))


def _every_value(axis: Axis, base: Column) -> Axis | None:
    """Return the axis with every value in its range, and on to the base; None if too many."""
    numbers, chosen = _numbers(axis), np.asarray(base)[~np.isnan(np.asarray(base))]
    if len(numbers) > 1:
        if not axis.is_whole or np.ptp(numbers) >= _MOST_WHOLE_NUMBERS:
            return None
        if np.ptp(with_base := np.append(numbers, np.round(chosen))) < _MOST_WHOLE_NUMBERS:
            numbers = with_base
        numbers = np.arange(numbers.min(), numbers.max() + 1)
    return _with_numbers(axis, np.union1d(numbers, chosen))


def _cut(axis: Axis, summands: Sequence[Summand], base: Point, bands: int | None) -> Axis:
    """Return an axis of values cut at its terms' steps, and into any further ``bands``."""
    numbers = _numbers(axis)
    edges = step_edges(summands, axis.column, numbers, axis.is_whole)
    if bands is not None:
        count = max(bands - len(edges), 2)
        between = band_edges(summands, axis.column, numbers, base, count, axis.is_whole)
        edges = np.union1d(edges, between)
    cut = replace(axis, kind="steps" if bands is None else "bands", edges=edges)
    return _with_numbers(cut, typical_values(edges, numbers, axis.is_whole, bands is None))


def _with_edges(axis: Axis, added: Sequence[float]) -> Axis:
    """Return the bands divided further. A part that lacks its band's point gets its middle."""
    assert axis.edges is not None
    edges, numbers = np.union1d(axis.edges, added), _numbers(axis)
    points = typical_values(edges, np.array(axis.bounds), axis.is_whole, False)
    points[np.searchsorted(edges, numbers)] = numbers
    return _with_numbers(replace(axis, edges=edges), points)


def _reaching(axis: Axis, base: Column) -> Axis:
    """Return the axis with a band of its own for a base beyond the training range."""
    if axis.kind != "bands":
        return axis
    assert axis.bounds is not None
    (low, high), value = axis.bounds, float(np.asarray(base)[0])
    if value > high:
        return _with_edges(axis, [_edge_between(high, value, axis.is_whole)])
    return _with_edges(axis, [_edge_between(value, low, axis.is_whole)]) if value < low else axis


def _edge_between(low: float, high: float, is_whole: bool) -> float:
    """Return a round number that is at least ``low``, and below ``high``.

    >>> _edge_between(0.1234, 0.1372, False), _edge_between(3.0, 4.0, True)
    (0.13, 3.0)
    """
    middle = low + (high - low) / 2
    if is_whole and math.floor(middle) >= low:
        return float(math.floor(middle))
    coarsest = -math.ceil(math.log10(high - low))
    rounded = (round(middle, digits) for digits in (coarsest, coarsest + 1))
    return next((edge for edge in rounded if low <= edge < high), low)


def _held_points(tallied: GridCells, columns: Sequence[str], base: Point) -> dict[str, Vector]:
    """Return the distinct combinations of some numbers that training held, and the base's."""
    points, is_held = tallied.points(), tallied.weight > 0
    numbers = [
        np.append(np.asarray(points[name])[is_held], np.asarray(base[name])) for name in columns
    ]
    if not numbers:
        return {}
    # NaN differs from itself, so gaps are compared as infinities.
    distinct: Matrix = np.unique(np.nan_to_num(numbers, nan=np.inf), axis=1)
    return dict(zip(columns, np.where(np.isinf(distinct), np.nan, distinct), strict=True))


def _parting(axes: tuple[Axis, ...], held: dict[str, Vector]) -> tuple[Axis, ...] | None:
    """Return the axes with bands so fine that no two points share a cell; None if too many."""
    while cell_count(axes) <= MOST_COMBINATIONS:
        banded = tuple(axis for axis in axes if axis.column in held)
        positions = positions_in(banded, held)
        order = np.argsort(positions, kind="stable").tolist()
        shared = [(a, b) for a, b in pairwise(order) if positions[a] == positions[b]]
        if not shared:
            return axes
        added: dict[str, list[float]] = {name: [] for name in held}
        for pair in shared:
            ends = {axis: np.sort(held[axis.column][list(pair)]) for axis in banded}
            widest = max(banded, key=lambda axis: _share_of_range(axis, ends[axis]))
            low, high = ends[widest].tolist()
            added[widest.column].append(_edge_between(low, high, widest.is_whole))
        axes = tuple(
            _with_edges(axis, added[axis.column]) if axis in banded else axis for axis in axes
        )
    return None


def _share_of_range(axis: Axis, ends: Vector) -> float:
    assert axis.bounds is not None
    return float(np.nan_to_num(np.ptp(ends) / np.ptp(axis.bounds)))


def _tallied_on(axes: tuple[Axis, ...], tallied: GridCells) -> GridCells:
    """Return every cell of the axes, with the totals of the tallied cells that lie in it."""
    positions, count = positions_in(axes, tallied.points()), cell_count(axes)
    weight, total = (totals_by(positions, sums, count) for sums in (tallied.weight, tallied.total))
    return GridCells(axes, np.arange(count), weight, total)


def _priced_at(cells: GridCells, held: dict[str, Vector]) -> Point:
    """Return each cell's point, which is the one that it has among those ``held``, if any."""
    points = cells.points()
    banded = tuple(axis for axis in cells.axes if axis.column in held)
    held_in = np.full(cell_count(banded), -1)
    positions = positions_in(banded, held)
    held_in[positions] = np.arange(len(positions))
    chosen = held_in[positions_in(banded, points)]
    return points | {
        name: np.where(chosen >= 0, values[chosen], np.asarray(points[name]))
        for name, values in held.items()
    }
