"""The interactions of two columns: which are worth trying, and the basis of each.

Each column gets a few shapes along at most a few dozen bins. If those are A, (bins, shapes), and B,
the pair's table is A C B', less what the shapes alone could explain. All of C shares one strength.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector, totals_by
from outfold.learners.gam.binning import BinnedColumn
from outfold.learners.gam.blocks import (
    Component,
    Kind,
    TermBlock,
    cross_products,
    spans_of,
    with_unit_variance,
)
from outfold.learners.gam.evidence import TINY, Evidence, Noise
from outfold.learners.gam.likelihoods import Derivatives
from outfold.terms.lookup import EffectTable, Keys, Lookup
from outfold.terms.nodes import Name

_STEPS = 48  # Along a number in a pair. Steps let a rating table hold the pair exactly.
_MOST_LEVELS = 24  # Of a factor in a pair. Lighter levels share one effect.
# A number has rows ** power shapes, within bounds: 7 on 1,000 rows. A pair has the square of that
# as columns, so that they grow about as the root of the rows.
_SHAPES_POWER, _FEWEST_SHAPES, _MOST_SHAPES = 0.28, 3, 14
_DECAY = 0.75  # Waves fall as this power of their frequency: interactions are often abrupt.
_SCREENED_SHAPES = 6  # A pair that shows in none of its largest shapes is not sought.
# The columns among which pairs are sought, since the time grows with their square; and how many of
# them are picked for their main effects.
_MOST_MARGINS, _LARGEST_MARGINS = 30, 20
_NEGLIGIBLE = 1e-9  # Of the largest shape's variance. A smaller one is rounding error.


@dataclass(frozen=True, eq=False)
class Margin:
    """A column as one side of a pair: each row's code among fewer bins, and the shapes along them.

    Each shape in the ``basis`` is as large as it is expected to be. The main effect is among them,
    since an interaction often only strengthens it. ``lines`` has the bin behind each line of a
    table on the ``keys``.
    """

    name: str
    keys: Keys
    lines: Integers
    codes: Integers
    basis: Matrix
    leading: Matrix
    """The shapes by which pairs are screened."""

    @classmethod
    def of(cls, column: BinnedColumn, effects: Vector) -> "Margin":
        """Return the margin of a column with these main ``effects``."""
        shapes, merged = (_curve_shapes if column.is_curve else _level_shapes)(column, effects)
        keys, lines = column.keys, merged
        if not isinstance(keys, tuple):
            keys, merged = column.coarser(_STEPS)
            lines = np.arange(len(keys) + 1)
        fine = np.hstack([with_unit_variance(shape, column.weights) for shape in shapes])
        # Average the shapes over the merged bins: ``merging`` is (merged bins, the column's bins).
        merging = np.equal.outer(np.arange(merged[-1] + 1), merged) * column.weights
        weights = merging.sum(axis=1)
        basis = merging @ fine / (weights[:, None] + TINY)
        if column.is_curve:  # Keep only the principal components of its many shapes.
            count = np.clip(round(len(column.codes) ** _SHAPES_POWER), _FEWEST_SHAPES, _MOST_SHAPES)
            sizes, axes = np.linalg.eigh((basis.T * weights) @ basis)
            basis = basis @ axes[:, sizes > _NEGLIGIBLE * sizes[-1]][:, ::-1][:, :count]
        basis = with_unit_variance(basis, weights)
        leading = basis[:, :_SCREENED_SHAPES] if column.is_curve else basis
        codes = merged.astype(np.uint8).take(column.codes)
        return cls(column.name, keys, lines, codes, basis, leading)


def _curve_shapes(column: BinnedColumn, effects: Vector) -> tuple[list[Matrix], Integers]:
    """Return a curve's shapes on its own bins, and those bins."""
    frequencies = np.arange(1, 2 * _MOST_SHAPES)
    waves = column.centred(column.waves(frequencies) / frequencies**_DECAY)
    shapes = [column.centred(effects[:, None]), column.line, waves]
    return [*shapes, column.gap()], np.arange(len(column))


def _level_shapes(column: BinnedColumn, effects: Vector) -> tuple[list[Matrix], Integers]:
    """Return the shapes on a column's levels, and their bins once the light ones are pooled."""
    held: Integers = np.flatnonzero(column.counts)
    merged = np.arange(len(column))
    if len(held) < 3:
        return [column.indicators(held[1:])], merged
    if len(held) > _MOST_LEVELS:
        held = column.heaviest(held, _MOST_LEVELS)
        merged[:] = len(held)
        merged[held], merged[-1] = np.arange(len(held)), len(held) + 1
    shapes = [column.centred(effects[:, None]), column.indicators(held)]
    return shapes if effects.any() or not len(held) else shapes[1:], merged


@dataclass(frozen=True, eq=False)
class Pair:
    """The interaction of two margins, as a ``block`` with a bin for each cell of their table."""

    first: Margin
    second: Margin
    block: TermBlock

    @classmethod
    def of(cls, first: Margin, second: Margin, curvature: Vector) -> "Pair":
        """Return the products of the margins' shapes, less what main effects could explain."""
        left, right = first.basis, second.basis
        codes = first.codes.astype(np.uint16) * np.uint16(len(right)) + second.codes
        weights = totals_by(codes, curvature, len(left) * len(right))
        products = np.asarray(np.kron(left, right), dtype=np.float64)
        mains = np.hstack(
            [np.ones((len(weights), 1)), left.repeat(len(right), 0), np.tile(right, (len(left), 1))]
        )
        weighted = mains.T * (weights / weights.sum())
        # The small ridge settles margins that copy each other, as nested factors do.
        gram = weighted @ mains + 1e-6 * np.eye(len(weighted))
        products -= mains @ np.linalg.solve(gram, weighted @ products)
        components = [Component(Kind.BENDS, products)]
        return cls(first, second, TermBlock(codes, weights, components))

    @property
    def names(self) -> tuple[str, str]:
        """Its two columns."""
        return self.first.name, self.second.name

    def lookup(self, order: Sequence[str]) -> Lookup:
        """Return its effects, with its two columns in that order."""
        first, second = self.first, self.second
        cells = self.block.effects().reshape(len(first.basis), -1)
        if order.index(first.name) > order.index(second.name):
            first, second, cells = second, first, cells.T
        effects = cells[np.ix_(first.lines, second.lines)]
        table = EffectTable((first.keys, second.keys), effects, is_stepped=True)
        return Lookup((Name(first.name), Name(second.name)), table)


def shortlist(by_size: Sequence[Margin], rows: Derivatives) -> list[Margin]:
    """Return the largest effects' margins, and those whose first shapes have the best products."""
    if len(by_size) <= _MOST_MARGINS:
        return list(by_size)
    shapes = [margin.leading[:, :1] for margin in by_size]
    scores = np.abs(cross_products([margin.codes for margin in by_size], shapes, rows.score))
    np.fill_diagonal(scores, 0)
    promise = scores.max(axis=1)
    promise[:_LARGEST_MARGINS] = np.inf
    return [by_size[index] for index in np.argsort(-promise, kind="stable")[:_MOST_MARGINS]]


def rough_gains(
    margins: Sequence[Margin], rows: Derivatives, noise: Noise
) -> dict[tuple[Margin, Margin], float]:
    """Return what each pair might gain, if the products of its leading shapes were uncorrelated."""
    codes, bases = [margin.codes for margin in margins], [margin.leading for margin in margins]
    squared = [np.square(basis) for basis in bases]
    scores = cross_products(codes, bases, rows.score)
    curvatures = cross_products(codes, squared, rows.curvature)
    squares = np.square(scores) / noise.dispersion
    spans = dict(zip(margins, spans_of(bases), strict=True))
    gains = {}
    for first, second in combinations(margins, 2):
        cells = spans[first], spans[second]
        evidence = Evidence(curvatures[cells].ravel(), squares[cells].ravel())
        gains[first, second] = evidence.best(noise.strengths)[0]
    return gains
