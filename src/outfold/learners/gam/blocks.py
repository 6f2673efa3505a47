"""One term as a sum of components on its bins, each of which has a shrinkage of its own."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import accumulate, pairwise

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.learners.gam.binning import FEWEST_TIES, BinnedColumn
from outfold.learners.gam.evidence import TINY, DerivativeSums, Evidence
from outfold.terms.lookup import EffectTable

# The highest frequencies, in half periods. The first is about a default smooth's detail, and the
# second leaves three bins to a half period.
_BENDS, _RIPPLES = 10, 40
_FIRST_RIPPLE = 4  # Slower waves are left to the bends.
MOST_LEVELS = 100  # Of one component, whose cost grows with their cube.
_DENSE_CELLS = 1_000_000  # Numbers in one chunk of a dense design: 8 MB.


class Kind(IntEnum):
    """What a component is. Where two could explain the same thing, the lower one is kept."""

    FREE = 0
    """Written in the formula, and never shrunk."""
    KEPT = 1
    """Written in the formula, and shrunk but never dropped."""
    PLAIN = 2
    """A line, the effect of a gap, or a factor's levels."""
    WHOLE_LINE = 3
    """A line that goes on through far values, which the plain one draws in."""
    BENDS = 4
    """Slow waves, or a pair's products."""
    JUMP = 5
    """The effect of one value or level."""
    RIPPLES = 6
    """Quick waves."""
    VALUES = 7
    """An effect for each of a number's common values."""


_STEPPED = (Kind.JUMP, Kind.VALUES)


@dataclass(eq=False)
class Component:
    """Columns on a block's bins, whose coefficients share one normal prior of some ``strength``.

    The ``basis`` is (bins, columns), and the prior's variance is the dispersion over the strength.
    It is in the model if that is finite. Its ``gain`` in log marginal likelihood must also pay a
    ``surcharge``, if it was the best of many.
    """

    kind: Kind
    basis: Matrix
    surcharge: float = 0.0
    strength: float = np.inf
    gain: float = 0.0
    coefficients: Vector = field(init=False)

    def __post_init__(self) -> None:
        self.coefficients = np.zeros(self.width)

    @property
    def width(self) -> int:
        """The number of columns."""
        return int(self.basis.shape[1])

    @property
    def is_line(self) -> bool:
        """Whether it is one plain column: a slope, a flag or a gap."""
        return self.kind == Kind.PLAIN and self.width == 1

    @property
    def is_in(self) -> bool:
        """Whether it is part of the model."""
        return self.strength < np.inf


@dataclass(eq=False)
class TermBlock:
    """A term: each row's bin, the bins' ``weights``, and the components that it may use.

    A main effect has its ``column``, and a ``direction`` of 1 or -1 if it must be monotone.
    """

    codes: Integers
    weights: Vector
    components: list[Component]
    column: BinnedColumn | None = None
    direction: int = 0

    @classmethod
    def of_column(cls, column: BinnedColumn, direction: int) -> "TermBlock":
        """Return a main effect that is still zero."""
        bases = _curve_bases(column) if column.is_curve else _level_bases(column)
        components = [
            Component(kind, with_unit_variance(basis, column.weights))
            for kind, basis in bases
            if basis.size
        ]
        return cls(column.codes, column.weights, components, column, direction)

    @property
    def used(self) -> list[Component]:
        """The components that are in the model."""
        return [component for component in self.components if component.is_in]

    def effects(self, kinds: Collection[Kind] = tuple(Kind)) -> Vector:
        """Return what it adds to the linear predictor in each bin, or some ``kinds`` of it do."""
        sums = (part.basis @ part.coefficients for part in self.used if part.kind in kinds)
        return sum(sums, np.zeros(len(self.weights)))

    def tables(self) -> list[EffectTable]:
        """Return a main effect's tables. A curve's jumps have their own, to keep them sharp."""
        column, effects = self.column, self.effects()
        assert column is not None
        if self.direction:  # Not even rounding may turn it back.
            effects[:-1] = self.direction * np.maximum.accumulate(self.direction * effects[:-1])
        if self.direction or not column.is_curve:
            return [EffectTable((column.keys,), effects)]
        curve = self.effects(set(Kind).difference(_STEPPED))
        if not (jumps := [part for part in self.used if part.kind in _STEPPED]):
            return [EffectTable((column.keys,), curve)]
        # Each of these columns is positive in one bin, and has one negative value in the others.
        basis = np.hstack([part.basis for part in jumps])
        elsewhere = basis.min(axis=0) @ np.hstack([part.coefficients for part in jumps])
        at_values = column.at_values(basis.max(axis=1) > 0, self.effects(_STEPPED), elsewhere)
        return [EffectTable((column.keys,), curve), at_values]

    def screen(self, sums: DerivativeSums) -> list[tuple[Component, float]]:
        """Return each idle component with a strength to try, and set its gain.

        Both are rough, since they take the other terms as known and the columns as uncorrelated.
        """
        self.components = [part for part in self.components if part.is_in or part.kind != Kind.JUMP]
        self.components += self._best_jump(sums)
        if not (idle := [part for part in self.components if not part.is_in]):
            return []
        basis, effects = np.hstack([part.basis for part in idle]), self.effects()
        if effects.any():  # What only repeats the present effect is already known.
            pull = sums.curvature * effects
            basis = basis - np.outer(effects, pull @ basis / (pull @ effects + TINY))
        curvatures, variances = sums.spreads(basis)
        scores = sums.score @ basis
        trials = []
        for part, span in zip(idle, spans_of(part.basis for part in idle), strict=True):
            evidence = Evidence.of(scores[span], curvatures[span], variances[span])
            part.gain, strength = evidence.best(sums.noise.strengths)
            trials.append((part, strength))
        return trials

    def _best_jump(self, sums: DerivativeSums) -> list[Component]:
        """Return a component for the one value or level that departs most from the fit."""
        if self.column is None or np.count_nonzero(self.column.counts) < 3:
            return []
        if not len(bins := _tied_bins(self.column)):
            return []
        variances = sums.noise.variances(sums.curvature[bins], sums.squares[bins])
        squares = np.square(sums.score[bins]) / variances
        surcharge = float(np.log(len(bins)))  # For picking one of them.
        if squares.max() < 2 * surcharge:
            return []
        basis = self.column.indicators(bins[[squares.argmax()]])
        return [Component(Kind.JUMP, with_unit_variance(basis, self.weights), surcharge)]


def with_unit_variance(basis: Matrix, weights: Vector) -> Matrix:
    """Return centred columns, scaled alike so that their variances over the rows add to 1."""
    variance = weights @ np.square(basis).sum(axis=1) / weights.sum()
    return np.asarray(basis / np.sqrt(variance or 1))


def spans_of(bases: Iterable[Matrix], start: int = 0) -> list[slice]:
    """Return the columns of each basis, when all are set side by side."""
    ends = accumulate((basis.shape[1] for basis in bases), initial=start)
    return [slice(*pair) for pair in pairwise(ends)]


def _tied_bins(column: BinnedColumn) -> Integers:
    """Return the bins that hold enough rows of one value to have an effect of their own."""
    return np.flatnonzero(column.is_single & (column.counts >= FEWEST_TIES))


def _curve_bases(column: BinnedColumn) -> list[tuple[Kind, Matrix]]:
    """Return lines, slow and quick waves, and effects for common values and gaps.

    Waves that fall as the square of their frequency shrink as a cubic spline does. Those that fall
    only as the frequency are a random walk, which can follow a step.
    """
    values = len(column.keys) - 2
    slow = np.arange(1, min(_BENDS + 1, values))
    quick = np.arange(_FIRST_RIPPLE, min(_RIPPLES, values))
    tied = column.heaviest(_tied_bins(column), MOST_LEVELS)
    return [
        (Kind.PLAIN, column.line),
        (Kind.WHOLE_LINE, column.whole_line),
        (Kind.PLAIN, column.gap()),
        (Kind.BENDS, column.centred(column.waves(slow) / np.square(slow))),
        (Kind.RIPPLES, column.centred(column.waves(quick) / quick)),
        (Kind.VALUES, column.indicators(tied if len(tied) > 2 else tied[:0])),
    ]


def _level_bases(column: BinnedColumn) -> list[tuple[Kind, Matrix]]:
    """Return an effect for each level. Of two, one is the other's opposite."""
    held = np.flatnonzero(column.counts)
    return [(Kind.PLAIN, column.indicators(held if len(held) > 2 else held[1:]))]


def cross_products(codes: Sequence[Integers], bases: Sequence[Matrix], weight: Vector) -> Matrix:
    """Return X'WX, where X has ``basis[codes]`` for each term, side by side."""
    terms, rows, bins = len(bases), len(weight), sum(map(len, bases))
    width = sum(basis.shape[1] for basis in bases)
    # Rough times in nanoseconds: of passes, calls and cells, or of gathering and multiplying rows.
    by_tables = terms**2 * (1.5 * rows + 10_000) + bins**2 * (terms > 1)
    by_rows = rows * (10 * terms + width * (3 + width / 20))
    multiply = _products_by_rows if by_rows < by_tables else _products_by_tables
    return multiply(codes, bases, weight, width)


def _products_by_rows(
    codes: Sequence[Integers], bases: Sequence[Matrix], weight: Vector, width: int
) -> Matrix:
    """Return X'WX from chunks of X itself, which is quicker if the terms are many and narrow."""
    products, length = np.zeros((width, width)), _DENSE_CELLS // width + 1
    for chunk in (slice(start, start + length) for start in range(0, len(weight), length)):
        dense = np.hstack(
            [basis.take(of_term[chunk], 0) for of_term, basis in zip(codes, bases, strict=True)]
        )
        products += (dense.T * weight[chunk]) @ dense
    return products


def _products_by_tables(
    codes: Sequence[Integers], bases: Sequence[Matrix], weight: Vector, width: int
) -> Matrix:
    """Return X'WX from blocks A'TB, where T sums the weights by the codes of A and of B.

    A block takes one pass over the rows, however wide it is (Li and Wood, 2020).
    """
    products, spans = np.zeros((width, width)), spans_of(bases)
    cells = np.empty(len(weight), np.intp)
    for first, left in enumerate(bases):
        wide = codes[first].astype(np.intp)
        diagonal = np.bincount(wide, weight, len(left))
        products[spans[first], spans[first]] = (left.T * diagonal) @ left
        for second, right in enumerate(bases[first + 1 :], first + 1):
            np.add(np.multiply(wide, len(right), out=cells), codes[second], out=cells)
            table = np.bincount(cells, weight, len(left) * len(right))
            block = left.T @ table.reshape(len(left), len(right)) @ right
            products[spans[first], spans[second]] = block
            products[spans[second], spans[first]] = block.T
    return products
