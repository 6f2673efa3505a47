"""The lines of a rating table, of which one holds any risk within the training range.

The training rows were tallied on the values that they held, which leaves gaps between them. Here
those are closed: steps become bands, whole numbers are all listed, and other numbers are banded.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from outfold.base.arrays import Matrix, Vector, totals_by
from outfold.data.columns import Column, Factor
from outfold.engine.additive import Summand
from outfold.final.cut_points import band_edges, step_edges, typical_values
from outfold.final.grids import Axis, GridCells, Point, cell_count, positions_in
from outfold.final.tallies import MOST_COMBINATIONS, MOST_PAIRS, MOST_VALUES, GridRequest

MOST_WHOLE_NUMBERS = 1_000  # Every age or engine size; a sum insured is banded instead.
_FEWEST_BANDS = 10  # Any fewer would misprice more than an absent line does.


@dataclass(frozen=True, eq=False)
class TableLines:
    """A table's ``cells``, and the ``points`` at which they are priced.

    If it ``keeps_values``, each banded value that training held is priced exactly, on its own line.
    """

    cells: GridCells
    points: Point
    keeps_values: bool = False


def lines_of(
    tallied: GridCells,
    summands: Sequence[Summand],
    base: Point,
    edges: Mapping[str, Vector] | None = None,
) -> TableLines:
    """Return the lines of the table of some summands. Of too many, only those ``tallied``.

    No band reaches across any of its column's further ``edges``.
    """
    request = GridRequest(tallied.columns, summands, steps=True)
    typed = tuple(_with_type_for(axis, base[axis.column]) for axis in tallied.axes)
    axes = tuple(
        _with_edges(axis, edges[axis.column].tolist())
        if edges and axis.column in edges and axis.edges is not None
        else axis
        for axis in _without_gaps(typed, request, base)
    )
    if cell_count(axes) > MOST_COMBINATIONS:
        cells = replace(tallied, axes=typed).through(base)
        return TableLines(cells, cells.points())
    banded = [
        axis.column
        for axis, before in zip(axes, typed, strict=True)
        if (before.kind, axis.kind) == ("values", "bands")
    ]
    held = _held_points(tallied, banded, base)
    separated = _separating(axes, held) if banded else None
    cells = _tallied_on(separated or axes, tallied).through(base)
    if separated is None:
        return TableLines(cells, cells.points())
    was_exact = all(axis.kind != "bands" for axis in tallied.axes)
    return TableLines(cells, _priced_at(cells, held), keeps_values=was_exact)


def _with_type_for(axis: Axis, base: Column) -> Axis:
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
    return tuple(_extended_to_base(closed[axis.column], base[axis.column]) for axis in axes)


def _numbers(axis: Axis) -> Vector:
    """Return an axis's points, without that for a gap."""
    return np.asarray(axis.points)[: len(axis) - axis.has_gap]


def _with_numbers(axis: Axis, numbers: Vector) -> Axis:
    return replace(axis, points=np.append(numbers, [np.nan] * axis.has_gap))


def _every_value(axis: Axis, base: Column) -> Axis | None:
    """Return the axis with every value in its range, and on to the base; None if too many."""
    numbers, chosen = _numbers(axis), np.asarray(base)[~np.isnan(np.asarray(base))]
    if len(numbers) > 1:
        if not axis.is_whole or np.ptp(numbers) >= MOST_WHOLE_NUMBERS:
            return None
        if np.ptp(with_base := np.append(numbers, np.round(chosen))) < MOST_WHOLE_NUMBERS:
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


def _extended_to_base(axis: Axis, base: Column) -> Axis:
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


def _separating(axes: tuple[Axis, ...], held: dict[str, Vector]) -> tuple[Axis, ...] | None:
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
