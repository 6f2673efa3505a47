"""What some terms add at the points of a grid, against the base, and how sure that is."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from outfold.arrays import Integers, Mask, Matrix, Vector
from outfold.effects.additive import Additive, Part, Summand, as_additive
from outfold.effects.evidence import NOT_KEPT, Evidence
from outfold.effects.grids import Point, repeated
from outfold.terms.evaluate import UndefinedError
from outfold.terms.term import Term, TermColumns

FOLD_RANGE = "range of the folds"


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
                self._columns = [self._evaluate(one) for one in slices]
            except UndefinedError as error:
                self._defined = np.delete(self._defined, error.rows)

    def _evaluate(self, piece: Slice) -> TermColumns:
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

    def _spread_out(self, parts: Iterator[Vector]) -> Vector:
        values = np.full(self.size, np.nan)
        values[self._defined] = sum(parts)
        return values

    def finite_values(self, part: Part | None = None) -> Vector:
        """Return the sum, or one part's share of it, leaving aside any separation."""
        return self._spread_out(
            piece.times * piece.summand.values(columns)
            for piece, columns in self._pairs()
            if part is None or piece.summand.part is part
        )

    def along(self, part: Part, direction: Vector) -> Vector:
        """Return how the sum moves as one part's coefficients move in a direction."""
        return self._spread_out(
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
            for direction in part.fit.solution.limits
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
            if (unseen := part.fit.solution.unseen) is not None and unseen.any():
                marks = unseen * (np.cos(np.arange(len(unseen))) + 2)
                known &= np.abs(self.along(part, marks)) <= 1e-9
        return known

    def matrix(self, part: Part) -> Any:
        """Return the sparse matrix that, times a part's coefficients, gives its share."""
        from scipy.sparse import csr_array

        rows, columns, values = list[Any](), list[Any](), list[Any]()
        for piece, (slots, products) in self._pairs():
            summand, term = piece.summand, piece.summand.term
            if summand.part is not part or not isinstance(term, Term):
                continue
            first = summand.span.start + (0 if slots is None else slots.astype(np.intp))
            for at, product in enumerate(products):
                value = piece.times * part.multiplier * (1.0 if product is None else product)
                rows.append(self._defined)
                columns.append(np.broadcast_to(first + at * term.slots, len(self._defined)))
                values.append(np.broadcast_to(value, len(self._defined)))
        shape = self.size, len(part.fit.solution.coefficients)
        if not rows:
            return csr_array(shape)
        return csr_array((np.hstack(values), (np.hstack(rows), np.hstack(columns))), shape)


class Spread(NamedTuple):
    """The ends of an interval at each point, and what ``kind`` it is; or ``why`` there is none."""

    lower: Vector
    upper: Vector
    kind: str | None
    why: str | None = None


@dataclass(frozen=True, eq=False)
class Reading:
    """A model with its evidence, measured from a ``base``."""

    model: Additive
    evidence: Evidence
    base: Point

    def contrast(self, slices: Sequence[Slice], points: Point) -> Contrast:
        """Return the sum of some of the model's slices at the points."""
        return Contrast(self.model, slices, points, self.base)

    @cached_property
    def folds(self) -> list[Additive]:
        """The folds' fits that are on the model's own scale."""
        fits = (as_additive(fit, self.model.filled) for fit in self.evidence.folds)
        return [fit for fit in fits if isinstance(fit, Additive) and fit.link == self.model.link]

    def in_folds(self, slices_of: Callable[[Additive], Sequence[Slice]], points: Point) -> Matrix:
        """Return a row of values for each fold's fit."""
        found = np.full((len(self.folds), len(next(iter(points.values())))), np.nan)
        for values, fold in zip(found, self.folds, strict=True):
            slices = slices_of(fold)
            # A fold may have chosen a term whose other columns have no base.
            if all(self.base.keys() >= set(one.summand.columns) for one in slices):
                contrast = Contrast(fold, slices, points, self.base)
                values[:] = contrast.with_limits(contrast.finite_values())
        return found

    def spread(
        self,
        summands: Sequence[Summand],
        contrast: Contrast,
        values: Vector,
        in_folds: Callable[[], Matrix],
    ) -> Spread:
        """Return the intervals of some values or, where none holds, the range of the folds."""
        blank = np.full(len(values), np.nan)
        if not any(isinstance(one.term, Term) or one.is_learned for one in summands):
            return Spread(blank, blank, None, "an offset is not estimated")
        uncertainties = {
            part: uncertainty
            for part, uncertainty in zip(self.model.parts, self.evidence.uncertainties, strict=True)
            if any(summand.part is part for summand in summands)
        }
        why = next((one for one in uncertainties.values() if isinstance(one, str)), None)
        if why != NOT_KEPT and any(summand.is_learned for summand in summands):
            why = "it was learned from the response"
        if why is None:
            # A product's counts and sizes are taken to be independent.
            widths = [
                uncertainty.half_widths(contrast.matrix(part))
                for part, uncertainty in uncertainties.items()
                if not isinstance(uncertainty, str)
            ]
            half = np.sqrt(np.square(widths).sum(axis=0))
            is_sound = contrast.is_estimable() & np.isfinite(values)
            half = np.where(is_sound, half, np.nan)
            return Spread(values - half, values + half, f"{100 * self.evidence.level:g}% interval")
        if len(self.folds) < 2:
            lacking = "; and a range needs the fits to two folds, which this model lacks"
            return Spread(blank, blank, None, why if why == NOT_KEPT else why + lacking)
        every = np.vstack([values, in_folds()])
        return Spread(np.fmin.reduce(every), np.fmax.reduce(every), FOLD_RANGE, why)
