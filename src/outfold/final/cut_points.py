"""Where to cut a column of numbers, found from what its terms do with it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from outfold.base.arrays import Vector
from outfold.base.errors import DataError
from outfold.data.columns import Factor
from outfold.engine.additive import Summand, features_of
from outfold.final.grids import Point, repeated
from outfold.terms.bases import Basis
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import is_call, is_condition
from outfold.terms.functions import level_parts, makes_levels
from outfold.terms.lookup import Lookup
from outfold.terms.nodes import Brackets, Call, Name, Node, Number, columns_in

_MOST_STEPS = 1_000  # Ends the search for a term that seems to step everywhere.
_PROBES = 1_000  # How many of a column's values a term is evaluated at, to see where it changes.
# Bands follow the terms' change most. The other two shares keep a flat stretch from becoming one
# band that holds most of the rows, or most of the range.
_SHARES_OF_CHANGE_ROWS_AND_RANGE = (0.75, 0.2, 0.05)


def readers(summands: Sequence[Summand], column: str) -> Iterator[tuple[Node, Summand]]:
    """Yield the variables that read a column.

    Each side of ``random(a:b)`` counts as its own, and a table's steps count as a cut.
    """
    for summand in summands:
        for variable in summand.variables:
            sides = [variable]
            if isinstance(variable, Lookup) and column in columns_in(variable):
                sides = [
                    variable if variable.steps(column) is None else Call.of("cut", Name(column))
                ]
            if isinstance(variable, Call) and len(parts := level_parts(variable.parts[0])) > 1:
                sides = [Call.of("factor", part) for part in parts]
            yield from ((side, summand) for side in sides if column in columns_in(side))


def takes_levels(variable: Node, summand: Summand) -> bool:
    """Return whether each distinct value of a variable's column is a level of its own."""
    if makes_levels(variable):
        return not is_stepwise(variable, summand)
    return _is_banding(variable, summand) and takes_levels(variable.children[0], summand)


def is_stepwise(variable: Node, summand: Summand, *, conditions: bool = True) -> bool:
    """Return whether a variable changes only at a few values of its column."""
    if is_call(variable, ("cut",)) or (conditions and is_condition(variable)):
        return True
    if _is_banding(variable, summand):
        return not takes_levels(variable.children[0], summand)
    if isinstance(variable, Brackets) or is_call(variable, ("I",)) or makes_levels(variable):
        return is_stepwise(variable.children[0], summand, conditions=conditions)
    return False


def _is_banding(variable: Node, summand: Summand) -> bool:
    """Return whether a variable's basis is constant between its knots."""
    basis = summand.state.get(variable)
    if not isinstance(basis, Basis) or (pieces := basis.pieces(0)) is None:
        return False
    _, degree = pieces
    return degree == 0


def _steps_in(summand: Summand, column: str) -> Iterator[Node]:
    """Yield the cuts and conditions, anywhere in a term, that read this column alone."""
    for node in (node for variable in summand.variables for node in variable.walk()):
        is_step = is_call(node, ("cut",)) or is_condition(node) or _is_banding(node, summand)
        if is_step and set(columns_in(node)) == {column}:
            yield node


def step_edges(summands: Sequence[Summand], column: str, seen: Vector, is_whole: bool) -> Vector:
    """Return the greatest value before each step. ``seen`` has some values, and both bounds."""
    edges = list[float]()
    for summand in summands:
        if isinstance(summand.term, Lookup) and column in summand.columns:
            edges += [] if (steps := summand.term.steps(column)) is None else steps.tolist()
        for node in _steps_in(summand, column):
            candidates = [part.value for part in node.walk() if isinstance(part, Number)]
            if isinstance(basis := summand.state.get(node), Basis):
                candidates = (basis.pieces(0) or (np.empty(0),))[0].tolist()
            step_of = _step_function(node, column, summand)
            if isinstance(node.children[0], Name) and not is_condition(node):
                # These bands may have no rows, or lie beyond them all.
                near = np.array(candidates)[np.isfinite(candidates)]
                edges += near[step_of(near) != step_of(np.nextafter(near, np.inf))].tolist()
            inside = [value for value in candidates if seen[0] < value < seen[-1]]
            for edge in _changes(step_of, np.union1d(seen, inside)):
                edges.append(edge if edge in edges else _plainest(edge, seen, is_whole))
    return np.unique(edges)


def _step_function(node: Node, column: str, summand: Summand) -> Callable[[Vector], Vector]:
    """Return a function that numbers the step in which each of a column's values lies."""

    def step_of(values: Vector) -> Vector:
        rows = features_of({column: values}, frozenset())
        try:
            with np.errstate(all="ignore"):
                steps = Evaluator(rows, dict(summand.state)).value(node)
        except DataError:  # It is undefined between the values that it was trained on.
            return np.zeros(len(values))
        return np.nan_to_num(steps.codes if isinstance(steps, Factor) else steps, nan=-1)

    return step_of


def _changes(step_of: Callable[[Vector], Vector], probes: Vector) -> list[float]:
    """Return the last float before each step, by bisection between the probes."""
    edges, low, high = list[float](), probes[:-1], probes[1:]
    while len(low) and len(edges) < _MOST_STEPS:
        differs = step_of(low) != step_of(high)
        low, end = low[differs], high[differs]
        high, before = end, step_of(low)
        just_below = np.nextafter(high, -np.inf)  # Most steps are at a probe.
        low = np.where(step_of(just_below) == before, just_below, low)
        high = np.where(
            step_of(np.nextafter(low, np.inf)) != before, np.nextafter(low, np.inf), high
        )
        while (np.nextafter(low, np.inf) < high).any():
            middle = low + (high - low) / 2
            is_same = step_of(middle) == before
            low, high = np.where(is_same, middle, low), np.where(is_same, high, middle)
        edges += low.tolist()
        low, high = high, end
    return edges


def _plainest(edge: float, seen: Vector, is_whole: bool) -> float:
    """Return an edge that parts the values alike, and that a spreadsheet can hold."""
    if float(f"{edge:.12g}") == edge:
        return edge
    if is_whole:
        return float(math.floor(edge))
    following = math.nextafter(edge, math.inf)
    if float(f"{following:.12g}") != following:
        return edge
    digits = 11 - math.floor(math.log10(max(abs(seen[0]), abs(seen[-1]))))
    return round(following - 10.0**-digits, digits)


def band_edges(
    summands: Sequence[Summand],
    column: str,
    sample: Vector,
    others: Point,
    count: int,
    is_whole: bool,
) -> Vector:
    """Return the edges of up to ``count`` bands, narrow where the terms' columns change most.

    ``sample`` has some rows' values in order, with both bounds. ``others`` is one of those rows.
    """
    low, high = sample[0], sample[-1]
    spread = [sample[:: len(sample) // _PROBES + 1], np.linspace(low, high, _PROBES // 2)]
    if low > 0:
        spread.append(np.geomspace(low, high, _PROBES // 2))
    probes = np.unique(np.clip(np.concatenate(spread), low, high))
    measures = (
        sum(_change(summand, column, probes, others) for summand in summands),
        np.diff(np.searchsorted(sample, probes)),
        np.diff(probes),
    )
    steps = sum(
        share * measure / (np.sum(measure) or 1)
        for share, measure in zip(_SHARES_OF_CHANGE_ROWS_AND_RANGE, measures, strict=True)
    )
    cumulative = np.append(0, np.cumsum(steps))
    edges = np.interp(np.linspace(0, cumulative[-1], count + 1), cumulative, probes)
    widths = np.maximum(np.minimum(np.diff(edges)[:-1], np.diff(edges)[1:]), 1e-300)
    digits = np.ceil(-np.log10(widths / 2)).astype(int).tolist()
    rounded = np.array([*map(round, edges[1:-1].tolist(), digits)])
    rounded = np.unique(np.floor(rounded) if is_whole else rounded)
    return np.asarray(rounded[(rounded >= low) & (rounded < high)])


def _change(summand: Summand, column: str, probes: Vector, others: Point) -> Vector:
    """Return how far a term's columns move between the probes, each against its whole path."""
    rows = {**repeated(others, summand.columns, len(probes)), column: probes}
    filled = frozenset(name for name in rows if Name(name) in summand.state or summand.is_flag)
    with suppress(DataError):
        products = [p for p in summand.at(features_of(rows, filled)).products if p is not None]
        moves = np.abs(np.diff(np.reshape(products, (-1, len(probes)))))
        return np.asarray(np.sum(moves / np.maximum(moves.sum(axis=1, keepdims=True), 1e-300), 0))
    return np.zeros(len(probes) - 1)


def typical_values(edges: Vector, sample: Vector, is_whole: bool, is_exact: bool) -> Vector:
    """Return a value within each band: its middle, or the median of a step or a heap of ties."""
    if not len(edges):
        return sample[[len(sample) // 2]]
    above, up_to = np.append(-np.inf, edges), np.append(edges, np.inf)
    middles = (np.maximum(above, sample[0]) + np.minimum(up_to, sample[-1])) / 2
    middles = np.ceil(middles) if is_whole else np.array([float(f"{x:.12g}") for x in middles])
    inside = np.append(edges, edges[-1:] + np.maximum(np.abs(edges[-1:]) * 1e-6, 1))
    middles = np.where((middles > above) & (middles <= up_to), middles, inside)
    first, last = (np.searchsorted(sample, ends, side="right") for ends in (above, up_to))
    medians = sample[np.minimum((first + last) // 2, len(sample) - 1)]
    ties = np.searchsorted(sample, medians, side="right") - np.searchsorted(sample, medians)
    is_common = (ties > 5) & (2 * ties > last - first)
    return np.where((last > first) & (is_exact | is_common), medians, middles)
