"""The interactions of two columns: which are worth trying, and the components of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations, pairwise

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector, totals_by
from outfold.learners.gam.binning import Binned
from outfold.learners.gam.blocks import Block, Component, Kind, cross_products
from outfold.learners.gam.evidence import Derivatives, Noise
from outfold.terms.lookup import EffectTable, Keys

_BINS = 32  # Of a number in a pair. A heat map can show no more.
_MOST_LEVELS = 24  # Of a factor in a pair. Lighter levels share one effect.
_MOST_WAVES = 12  # Along a number. A pair of numbers has the square of this many columns.
_SCREENED_WAVES = 4  # A pair that shows in none of its smoothest shapes is not sought.


@dataclass(frozen=True, eq=False)
class Margin:
    """A column as one side of a pair, with fewer bins. ``bin_of`` maps the column's own to them.

    The ``basis`` has the shapes along it, each as large as it is expected to be, from the largest.
    """

    column: Binned
    keys: Keys
    bin_of: Integers
    codes: Integers
    basis: Matrix

    @classmethod
    def of(cls, column: Binned, effects: Vector) -> "Margin":
        """Return the margin of a column with these main ``effects``.

        Their shape is among its own, since an interaction often only strengthens a main effect.
        """
        keys = column.keys
        bin_of: Integers = np.arange(len(column))
        shapes = [column.centred(effects[:, None])] if effects.any() else []
        if column.is_curve:
            keys, bin_of = column.coarser(_BINS)
            count = int(np.clip(round(len(column.codes) ** 0.22), 3, _MOST_WAVES))
            frequencies = np.arange(1, 2 * count)
            shapes += [
                column.centred(column.line[:, None]),
                column.centred(column.waves(frequencies) / frequencies),
                column.indicators(np.flatnonzero(column.counts[-1:]) + len(column.keys)),
            ]
        else:
            held = np.flatnonzero(column.counts)
            if len(held) > _MOST_LEVELS:
                held = held[column.counts[held] > np.sort(column.counts)[-_MOST_LEVELS]]
                bin_of = np.full(len(column), len(held))
                bin_of[held], bin_of[-1] = np.arange(len(held)), len(held) + 1
            elif len(held) < 3:
                shapes, held = [], held[1:]
            shapes.append(column.indicators(held))
        scaled = [Component.scaled(Kind.PLAIN, shape, column.weights).basis for shape in shapes]
        fine = np.hstack([np.empty((len(column), 0)), *scaled])
        # An empty bin counts a little, so that it keeps its value where it stays alone.
        weights = column.weights + 1e-12 * column.weights.sum() / len(column)
        merging = np.equal.outer(np.arange(bin_of[-1] + 1), bin_of) * weights
        totals = merging.sum(axis=1)
        basis = merging @ fine / totals[:, None]
        if column.is_curve:
            sizes, axes = np.linalg.eigh((basis.T * totals) @ basis)
            basis = basis @ axes[:, sizes > 1e-9 * sizes[-1]][:, ::-1][:, :count]
        basis = Component.scaled(Kind.PLAIN, basis, totals).basis
        return cls(column, keys, bin_of, bin_of.astype(np.uint8).take(column.codes), basis)

    @property
    def leading(self) -> Matrix:
        """The shapes by which pairs are screened."""
        return self.basis[:, :_SCREENED_WAVES] if self.column.is_curve else self.basis

    @property
    def lines(self) -> Integers:
        """The bin behind each line of a table on the ``keys``."""
        return np.arange(len(self.basis)) if self.column.is_curve else self.bin_of


@dataclass(frozen=True, eq=False)
class Pair:
    """The interaction of two margins, as a ``block`` with a bin for each cell of their table."""

    first: Margin
    second: Margin
    block: Block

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
        return cls(first, second, Block(codes, weights, components))

    @property
    def names(self) -> tuple[str, str]:
        """Its two columns."""
        return self.first.column.name, self.second.column.name

    def table(self) -> EffectTable:
        """Return its effects."""
        cells = self.block.effects().reshape(len(self.first.basis), -1)
        effects = cells[np.ix_(self.first.lines, self.second.lines)]
        return EffectTable((self.first.keys, self.second.keys), effects)


def rough_gains(
    margins: Sequence[Margin], rows: Derivatives, noise: Noise
) -> dict[tuple[Margin, Margin], float]:
    """Return what each pair might gain, if the products of its leading shapes were uncorrelated."""
    codes, bases = [margin.codes for margin in margins], [margin.leading for margin in margins]
    squared = [np.square(basis) for basis in bases]
    scores = cross_products(codes, bases, rows.score)
    curvatures = cross_products(codes, squared, rows.curvature)
    squares = np.square(scores) / noise.dispersion
    ends = accumulate((basis.shape[1] for basis in bases), initial=0)
    spans = dict(zip(margins, (slice(*pair) for pair in pairwise(ends)), strict=True))
    gains = {}
    for first, second in combinations(margins, 2):
        cells = spans[first], spans[second]
        gains[first, second] = noise.best(curvatures[cells].ravel(), squares[cells].ravel())[0]
    return gains
