"""How much the rows' scores speak for an effect, by the marginal likelihood that it would gain.

Along one direction the rows give a score q and a curvature s. Under a normal prior of strength l,
and at the dispersion d, the log marginal likelihood rises by

    (q^2 / (d (s + l)) - log(1 + s / l)) / 2

Each direction has its own d: how much its score varies between rows or groups, for its curvature.
So neither one outlier, nor a group's repeated rows, can pass for an effect.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector, totals_by
from outfold.learners.gam.likelihoods import Derivatives

# The strengths that are tried on columns of unit variance, as shares of the rows' total curvature.
# Under the first, an effect is as good as free. The marginal likelihood is flat between neighbours.
STRENGTHS = np.exp(np.arange(-18, 1, 0.5))
_QUIETEST = 0.1  # Of the usual variance. A few rows could agree more closely by chance.
# A line's variance is also measured on its bins, if it has so many. That may be half the true one.
_FEWEST_BINS, _BY_BIN_MARGIN = 12, 2.0
_FURTHEST_LEAD = 50.0  # A bin with more times the others' curvature is too far out to foretell.
TINY = 1e-300  # Added to a divisor that is zero only where what it divides is.


class Evidence(NamedTuple):
    """Each direction's curvature s, and its squared score over its dispersion, q^2 / d."""

    curvatures: Vector
    squares: Vector

    @classmethod
    def of(cls, scores: Vector, curvatures: Vector, variances: Vector) -> "Evidence":
        """Return the evidence of uncorrelated scores with these variances."""
        return cls(curvatures, np.square(scores) * curvatures / variances)

    def best(self, strengths: Vector) -> tuple[float, float]:
        """Return the largest gain under any of the strengths, and the one that has it."""
        curvatures, tried = self.curvatures, strengths[:, None]
        gains = (self.squares / (curvatures + tried) - np.log1p(curvatures / tried)).sum(axis=1) / 2
        return float(gains.max()), float(strengths[gains.argmax()])


@dataclass(frozen=True, eq=False)
class Noise:
    """What chance alone does to the scores.

    ``dispersion`` is that of all the rows, and ``inflation`` makes up for the residuals that the
    fit has already shrunk. Rows of one of the ``groups`` may vary together. ``strengths`` are those
    to try, from the weakest.
    """

    dispersion: float
    inflation: float
    groups: Integers | None
    strengths: Vector

    def variances(self, curvatures: Matrix, measured: Matrix) -> Matrix:
        """Return the variance of scores with these curvatures, given what was ``measured`` of it.

        The usual variance is the dispersion times the curvature. A larger measure is believed in
        full. A smaller one is met halfway, at their geometric mean, or with groups not at all.
        """
        measured, usual = self.inflation * measured, self.dispersion * curvatures
        if self.groups is None:
            usual = np.sqrt(usual) * np.sqrt(np.maximum(measured, _QUIETEST * usual))
        return np.maximum(measured, usual) + TINY


@dataclass(frozen=True, eq=False)
class DerivativeSums:
    """The rows' derivatives, summed by their ``codes`` into so many ``bins``."""

    codes: Integers
    bins: int
    rows: Derivatives
    noise: Noise

    @cached_property
    def score(self) -> Vector:
        """Each bin's score."""
        return totals_by(self.codes, self.rows.score, self.bins)

    @cached_property
    def curvature(self) -> Vector:
        """Each bin's curvature."""
        return totals_by(self.codes, self.rows.curvature, self.bins)

    @cached_property
    def _by_group(self) -> list[Matrix]:
        """The score and the curvature as sparse tables of groups by bins."""
        from scipy.sparse import csr_array

        assert self.noise.groups is not None
        cells, shape = (self.noise.groups, self.codes), (self.noise.groups.max() + 1, self.bins)
        return [csr_array((sums, cells), shape) for sums in (self.rows.score, self.rows.curvature)]

    @cached_property
    def squares(self) -> Vector:
        """Each bin's sum of the squared scores of its rows, or of its groups."""
        if self.noise.groups is None:
            return totals_by(self.codes, np.square(self.rows.score), self.bins)
        return np.asarray((self._by_group[0] ** 2).sum(axis=0))

    def spreads(self, basis: Matrix) -> tuple[Vector, Vector]:
        """Return the curvature of each column of a basis on the bins, and its score's variance.

        For a column x, those are the sums over the rows of curvature x^2, and of (score x)^2.
        """
        squared = np.square(basis)
        curvatures = self.curvature @ squared
        if self.noise.groups is not None:
            measured = _scatter(self._by_group[0] @ basis, self._by_group[1] @ squared, 1)
            return curvatures, self.noise.variances(curvatures, measured)
        measured = self.squares @ squared
        if basis.shape[1] == 1 and self.bins >= _FEWEST_BINS:
            # Until a line is fitted, its far rows look like outliers, though others lead to them.
            scores = self.score[:, None] * basis
            by_bin = _scatter(scores, self.curvature[:, None] * squared, _FURTHEST_LEAD)
            usual = self.noise.dispersion * curvatures
            measured = np.minimum(measured, np.maximum(_BY_BIN_MARGIN * by_bin, usual))
        return curvatures, self.noise.variances(curvatures, measured)


def _scatter(scores: Matrix, curvatures: Matrix, lead: float) -> Vector:
    """Return each column's sum of squared scores, each less the effect that the others estimate.

    Both are (groups or bins, columns). The others speak in full only for one that has at most
    ``lead`` times their curvature.
    """
    others = np.maximum(curvatures.sum(axis=0) - curvatures, curvatures / lead) + TINY
    residuals = scores - curvatures * (scores.sum(axis=0) - scores) / others
    return np.asarray(np.square(residuals).sum(axis=0))
