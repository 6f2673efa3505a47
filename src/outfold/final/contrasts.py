"""The base levels, what terms add against them at the points of a grid, and how sure that is."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.base.errors import DataError, list_some, shorten, suggest
from outfold.base.reasons import Unavailable
from outfold.data.columns import MISSING_LEVEL, Column, Factor, level_label, to_column
from outfold.data.names import Names
from outfold.data.new_rows import respellings
from outfold.data.prepare import LARGEST_VALUE
from outfold.engine.additive import Additive, LinearPredictor, Summand
from outfold.final.effect_inputs import NOT_KEPT, EffectInputs, Uncertainty
from outfold.final.grids import Axis, GridCells, Point, repeated
from outfold.terms.evaluate import UndefinedError
from outfold.terms.term import Term, TermColumns

FOLD_RANGE = "range of the folds"

_MOST_LEVELS_SEARCHED = 5_000  # Bounds the time taken to suggest a level for a misspelt one.


def base_point(grids: Iterable[GridCells], chosen: Point, *, separated: bool = False) -> Point:
    """Return the ``chosen`` values, and for each other column that of its heaviest cell.

    If some levels are ``separated``, one with no events, or only events, is passed over.
    """
    base = dict(chosen)
    for cells in sorted(grids, key=lambda cells: (len(cells.axes), cells.axes[0].kind == "steps")):
        if base.keys() >= set(cells.columns):
            continue
        points, is_held = cells.points(), cells.weight > 0
        has_numbers = np.ones(len(cells), dtype=bool)
        for column in points.values():
            has_numbers &= isinstance(column, Factor) or ~np.isnan(column)
        is_finite = ~np.isin(cells.actual, (0, 1) if separated else ())
        # Rounding lets equal weights tie, in whatever order they were summed.
        shares = np.round(cells.weight / cells.weight.max(), 10)
        order = np.lexsort(
            (
                _from_the_middle(cells),
                -shares,
                ~cells.holding(base),
                ~has_numbers,
                ~is_finite,
                ~is_held,
            )
        )
        base = {name: column[order[:1]] for name, column in points.items()} | base
    return base


def _from_the_middle(cells: GridCells) -> Vector:
    """Return how far each cell's numbers rank from those of the typical row."""
    distance = np.zeros(len(cells))
    for axis, index in zip(cells.axes, cells.indices, strict=True):
        if axis.kind != "levels":
            distance += np.abs(index - np.average(index, weights=cells.weight)) / len(axis)
    return distance.round(9)


def model_base(model: Additive, effect_inputs: EffectInputs, chosen: Point) -> Point:
    """Return ``base_point`` of a model's tables. Within a step, it is the heaviest value."""
    separated = any(part.solution.limits for part in model.parts)
    base = dict(base_point(effect_inputs.tables.values(), chosen, separated=separated))
    axes: dict[str, list[Axis]] = {}
    for axis in (axis for cells in effect_inputs.tables.values() for axis in cells.axes):
        axes.setdefault(axis.column, []).append(axis)
    for cells in effect_inputs.profiles:
        for name, values in cells.points().items():
            if name in chosen or any(axis.kind != "steps" for axis in axes[name]):
                continue
            inside = np.all(
                [axis.locate(values) == axis.locate(base[name]) for axis in axes[name]], 0
            )
            if (weight := np.round(cells.weight * inside / cells.weight.max(), 10)).any():
                base[name] = values[np.array([weight.argmax()])]
    return base


def read_base(given: Any, grids: Iterable[GridCells], inputs: Collection[str]) -> Point:
    """Return the base levels that the user gave. ``inputs`` are all the model's columns."""
    if not isinstance(given, Mapping):
        raise DataError(
            f"base must give a value for each column, as in base={{'age': 40}}, not "
            f"{shorten(repr(given))}."
        )
    axes = [axis for cells in grids for axis in cells.axes]
    base, names = dict[str, Column](), Names(inputs)
    for typed, value in given.items():
        if (name := names.find(str(typed))) is None:
            remedy = suggest(str(typed), inputs) if inputs else "It has none."
            raise DataError(
                f"The base names {shorten(str(typed))!r}, which is not among the model's columns. "
                f"{remedy}"
            )
        if name in base:
            raise DataError(f"The base gives {name!r} twice. Remove one.")
        for axis in (axis for axis in axes if axis.column == name):
            base[name] = _base_value(axis, value)
    return base


def _base_value(axis: Axis, value: Any) -> Column:
    """Return a base that the user gave as a column of one value, refusing one it cannot be."""
    if isinstance(value, np.generic):
        value = value.astype("datetime64[us]").item() if value.dtype.kind == "M" else value.item()
    if isinstance(axis.points, Factor):
        return axis.points[np.array([_level_position(axis, axis.points, value)])]
    number = np.array([_number(axis, value)])
    if np.isnan(number[0]) and axis.has_gap:
        return number
    assert axis.bounds is not None
    low, high = axis.bound_labels()
    if axis.kind == "levels" and axis.locate(number)[0] < 0:
        nearest = np.sort(axis.points[np.argsort(np.abs(axis.points - number))[:2]])
        fault = (
            f"no training row held it. The nearest are {', '.join(axis.key_type.labels(nearest))}"
        )
    elif not abs(number[0]) <= LARGEST_VALUE:
        fault = f"the training rows held {low} to {high}. Choose a finite value"
    else:
        return number
    raise DataError(f"The base of {axis.column!r} cannot be {shorten(str(value))}: {fault}.")


def _level_position(axis: Axis, points: Factor, value: Any) -> int:
    """Return the position among the ``points`` of the level that a value spells."""
    levels, label = points.labels(), MISSING_LEVEL if value is None else level_label(value)
    if label not in levels:
        label = respellings([label], levels).get(label, label)
    if label in levels:
        return levels.index(label)
    is_short = len(levels) < _MOST_LEVELS_SEARCHED
    remedy = suggest(label, levels) if is_short else f"Some are {list_some(levels)}."
    raise DataError(
        f"The base of {axis.column!r} cannot be {shorten(label)!r}, which no training row held. "
        f"{remedy}"
    )


def _number(axis: Axis, value: Any) -> float:
    """Return a number, a date or a time, or its text, as the column holds it."""
    if value is None or value == MISSING_LEVEL:
        return np.nan
    is_date, parsed = axis.key_type.is_date, value
    try:
        if isinstance(value, str) and is_date:
            parsed = _read_date(value.strip(), axis.key_type.zone)
        elif isinstance(value, str) and axis.key_type.name == "Time" and ":" in value:
            parsed = time.fromisoformat(value.strip())
        elif isinstance(value, str):
            parsed = float({"true": "1", "false": "0"}.get(value.strip().lower(), value))
        if isinstance(parsed, date if is_date else Real | time | timedelta):
            return float(np.asarray(to_column(pl.Series([parsed])))[0])
    except (ValueError, OverflowError, pl.exceptions.PolarsError):
        pass
    wanted = "a date, as in 2024-12-31" if is_date else "a plain number, as in 40 or 0.5"
    raise DataError(f"The base of {axis.column!r} must be {wanted}, not {shorten(repr(value))}.")


def _read_date(text: str, zone: str | None) -> date:
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=ZoneInfo(zone)) if zone and moment.tzinfo is None else moment


class Slice(NamedTuple):
    """So many ``times`` a summand, with the ``varying`` columns at a point and the rest at base."""

    summand: Summand
    varying: frozenset[str]
    times: int = 1


def against_base(summands: Sequence[Summand], columns: Sequence[str]) -> list[Slice]:
    """Return the slices for what some summands add as these columns leave the base."""
    moved = [Slice(summand, frozenset(columns)) for summand in summands]
    return [*moved, *(Slice(summand, frozenset(), -1) for summand in summands)]


class Contrast:
    """A sum of slices at some points. It is NaN where a term is undefined."""

    def __init__(
        self, model: Additive, slices: Sequence[Slice], points: Point, base: Point
    ) -> None:
        self._model, self._slices, self._points, self._base = model, slices, points, base
        self.size = len(next(iter(points.values())))
        self._defined: Integers = np.arange(self.size)
        self._columns: list[TermColumns] = []
        while len(self._defined) and len(self._columns) < len(slices):
            try:
                self._columns = [self._evaluate(piece) for piece in slices]
            except UndefinedError as error:
                self._defined = np.delete(self._defined, error.rows)

    def _evaluate(self, piece: Slice) -> TermColumns:
        """Return a slice's columns at the points that are still defined."""
        summand, count = piece.summand, len(self._defined)
        rows = dict(repeated(self._base, summand.columns, count if piece.varying else 1))
        for name in piece.varying.intersection(rows):
            rows[name] = self._points[name][self._defined]
        try:
            return summand.at(self._model.rows(rows))
        except UndefinedError as error:
            error.rows = error.rows if piece.varying else np.arange(count)
            raise

    def _pairs(self) -> Iterator[tuple[Slice, TermColumns]]:
        return zip(self._slices, self._columns, strict=False)

    def _summed(self, parts: Iterator[Vector]) -> Vector:
        """Return the sum of the parts at every point, with NaN where a term is undefined."""
        values = np.full(self.size, np.nan)
        values[self._defined] = sum(parts)
        return values

    def finite_values(self, part: LinearPredictor | None = None) -> Vector:
        """Return the sum, or one part's share of it, leaving aside any separation."""
        return self._summed(
            piece.times * piece.summand.values(columns)
            for piece, columns in self._pairs()
            if part is None or piece.summand.part is part
        )

    def along(self, part: LinearPredictor, direction: Vector) -> Vector:
        """Return how the sum moves as one part's coefficients move in a direction."""
        return self._summed(
            piece.times * piece.summand.moves(columns, direction)
            for piece, columns in self._pairs()
            if piece.summand.part is part
        )

    @cached_property
    def sides(self) -> list[Vector]:
        """For each separating direction, which infinity it takes each point to, if either."""
        moves = (
            self.along(part, direction)
            for part in self._model.parts
            for direction in part.solution.limits
        )
        return [np.where(np.abs(move) > 1e-6, np.sign(move), 0) for move in moves]

    def with_limits(self, values: Vector) -> Vector:
        """Return the values with an infinity wherever this sum is separated."""
        for side in reversed(self.sides):
            values = np.where(side, np.copysign(np.inf, side), values)
        return values

    def is_estimable(self) -> Mask:
        """Return where the training rows determine the sum."""
        known = np.ones(self.size, dtype=bool)
        for side in self.sides:
            known &= side == 0
        for part in self._model.parts:
            if len(unknown := self._model.undetermined[part]):
                # A point moved by any of the directions is moved by a generic mixture of them.
                mixture = np.cos(np.arange(len(unknown)) + 0.5) @ unknown
                known &= np.abs(self.along(part, mixture)) <= 1e-5
            if (unseen := part.solution.unseen) is not None and unseen.any():
                marks = unseen * (np.cos(np.arange(len(unseen))) + 2)
                known &= np.abs(self.along(part, marks)) <= 1e-9
        return known

    def matrix(self, part: LinearPredictor) -> Any:
        """Return the sparse matrix that, times a part's coefficients, gives its share."""
        from scipy.sparse import csr_array

        rows, columns, values = list[Any](), list[Any](), list[Any]()
        for piece, (slots, products) in self._pairs():
            summand, term = piece.summand, piece.summand.term
            if summand.part is not part or not isinstance(term, Term):
                continue
            first = summand.span.start + (0 if slots is None else slots.astype(np.intp))
            for position, product in enumerate(products):
                value = piece.times * part.multiplier * (1.0 if product is None else product)
                rows.append(self._defined)
                columns.append(np.broadcast_to(first + position * term.slots, len(self._defined)))
                values.append(np.broadcast_to(value, len(self._defined)))
        shape = self.size, len(part.solution.coefficients)
        if not rows:
            return csr_array(shape)
        return csr_array((np.hstack(values), (np.hstack(rows), np.hstack(columns))), shape)


class ConfidenceBand(NamedTuple):
    """The ends of an interval at each point, and what ``kind`` it is; or ``why`` there is none."""

    lower: Vector
    upper: Vector
    kind: str | None
    why: str | None = None


@dataclass(frozen=True, eq=False)
class ModelAtBase:
    """A model with what its effects need, and the ``base`` from which they are measured."""

    model: Additive
    effect_inputs: EffectInputs
    base: Point

    def contrast(self, slices: Sequence[Slice], points: Point) -> Contrast:
        """Return the sum of some of the model's slices at the points."""
        return Contrast(self.model, slices, points, self.base)

    @cached_property
    def folds(self) -> list[Additive]:
        """The folds' fits that are on the model's own scale."""
        fits = (fit.as_additive() for fit in self.effect_inputs.folds)
        return [
            replace(fit, filled=self.model.filled)
            for fit in fits
            if isinstance(fit, Additive) and fit.link == self.model.link
        ]

    def in_folds(self, slices_of: Callable[[Additive], Sequence[Slice]], points: Point) -> Matrix:
        """Return a row of values for each fold's fit."""
        by_fold = np.full((len(self.folds), len(next(iter(points.values())))), np.nan)
        for values, fold in zip(by_fold, self.folds, strict=True):
            slices = slices_of(fold)
            # A fold may have chosen a term whose other columns have no base.
            if all(self.base.keys() >= set(piece.summand.columns) for piece in slices):
                contrast = Contrast(fold, slices, points, self.base)
                values[:] = contrast.with_limits(contrast.finite_values())
        return by_fold

    def band(
        self,
        summands: Sequence[Summand],
        contrast: Contrast,
        values: Vector,
        in_folds: Callable[[], Matrix],
    ) -> ConfidenceBand:
        """Return the intervals of some values or, where none holds, the range of the folds."""
        blank = np.full(len(values), np.nan)
        if not any(isinstance(summand.term, Term) or summand.is_learned for summand in summands):
            return ConfidenceBand(blank, blank, None, "an offset is not estimated")
        uncertainties = {
            part: uncertainty
            for part, uncertainty in zip(
                self.model.parts, self.effect_inputs.uncertainties, strict=True
            )
            if any(summand.part is part for summand in summands)
        }
        why = next((why for why in uncertainties.values() if isinstance(why, Unavailable)), None)
        if why != NOT_KEPT and any(summand.is_learned for summand in summands):
            why = Unavailable("it was learned from the response")
        if why is None:
            # A product's counts and sizes are taken to be independent.
            widths = [
                uncertainty.half_widths(contrast.matrix(part))
                for part, uncertainty in uncertainties.items()
                if isinstance(uncertainty, Uncertainty)
            ]
            half = np.sqrt(np.square(widths).sum(axis=0))
            is_sound = contrast.is_estimable() & np.isfinite(values)
            half = np.where(is_sound, half, np.nan)
            return ConfidenceBand(
                values - half, values + half, f"{100 * self.effect_inputs.level:g}% interval"
            )
        if len(self.folds) < 2:
            lacking = "; and a range needs the fits to two folds, which this model lacks"
            return ConfidenceBand(
                blank, blank, None, why.reason + ("" if why == NOT_KEPT else lacking)
            )
        estimates = np.vstack([values, in_folds()])
        return ConfidenceBand(
            np.fmin.reduce(estimates), np.fmax.reduce(estimates), FOLD_RANGE, why.reason
        )
