"""The normal posterior of some components' coefficients, under a quadratic model of the deviance.

With the design X, the rows' curvatures W and scores u, the diagonal of strengths L and the present
coefficients b, and in units of the dispersion,

    covariance = inverse(X'WX + L)        mean = b + covariance (X'u - L b)

So the mean is one Newton step. Both are updated as a strength changes, with no pass over the rows.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.learners.gam.blocks import Component, TermBlock, cross_products, spans_of
from outfold.learners.gam.evidence import TINY, DerivativeSums, Evidence
from outfold.learners.gam.likelihoods import Derivatives


class Posterior:
    """The mean and covariance of an intercept and of some blocks' components, in that order.

    A component whose entry in ``strengths`` has become infinite is held at zero.
    """

    def __init__(
        self,
        members: Mapping[TermBlock, Sequence[Component]],
        strengths: Mapping[Component, float],
        sums: Mapping[TermBlock, DerivativeSums],
        rows: Derivatives,
    ) -> None:
        parts = [part for of_block in members.values() for part in of_block]
        self._members, self.strengths = members, {part: strengths[part] for part in parts}
        self.spans = dict(zip(parts, spans_of((part.basis for part in parts), 1), strict=True))
        self._start = np.concatenate([[0.0], *(part.coefficients for part in parts)])
        bases = [np.hstack([part.basis for part in of_block]) for of_block in members.values()]
        self._sums = {part: sums[block] for block, of_block in members.items() for part in of_block}
        totals = [
            np.array([sums[block].score, sums[block].curvature]) @ basis
            for block, basis in zip(members, bases, strict=True)
        ]
        score, with_intercept = np.hstack([[[rows.score.sum()], [rows.curvature.sum()]], *totals])
        hessian = np.empty((len(score), len(score)))
        hessian[0] = hessian[:, 0] = with_intercept
        hessian[1:, 1:] = cross_products([block.codes for block in members], bases, rows.curvature)
        penalty = self._penalty()
        self._covariance = np.asarray(np.linalg.inv(hessian + np.diag(penalty)), np.float64)
        self._mean = self._start + self._covariance @ (score - penalty * self._start)

    def _penalty(self) -> Vector:
        widths = [1, *(part.width for part in self.strengths)]
        return np.repeat([0.0, *self.strengths.values()], widths)

    def evidence(self, parts: Sequence[Component]) -> Evidence:
        """Return what the rows say of these components together, with the others integrated out.

        If P is the inverse of their block of the covariance, their curvature is P - L, and their
        score is P mean. Neither depends on their own strengths. Along the eigenvectors of that
        curvature, the scores are uncorrelated.
        """
        columns = np.r_[tuple(map(self.spans.__getitem__, parts))]
        strengths = np.repeat(
            [self.strengths[part] for part in parts], [part.width for part in parts]
        )
        precision = np.linalg.inv(self._covariance[np.ix_(columns, columns)])
        curvatures, axes = np.linalg.eigh(precision - np.diag(strengths))
        if len(parts) == 1:
            usual, variances = self._sums[parts[0]].spreads(parts[0].basis @ axes)
        else:  # The components are taken to be uncorrelated.
            spreads = np.hstack([self._sums[part].spreads(part.basis) for part in parts])
            usual, variances = spreads @ np.square(axes)
        squares = np.square(precision @ self._mean[columns] @ axes) * usual / variances
        return Evidence(np.maximum(curvatures, 0), squares)

    def set_strength(self, part: Component, strength: float) -> None:
        """Change a component's strength, by Woodbury's identity."""
        span, before = self.spans[part], self.strengths[part]
        if strength != before:
            self.strengths[part] = strength
            links = self._covariance[span].copy()
            inner = links[:, span] + np.eye(part.width) / (strength - before)
            scaled = np.linalg.solve(inner, links)
            self._mean -= self._mean[span] @ scaled
            self._covariance -= links.T @ scaled

    def freedom(self) -> float:
        """Return the components' effective degrees of freedom."""
        penalty, variances = self._penalty()[1:], self._covariance.diagonal()[1:]
        is_kept = penalty < np.inf
        return float(np.sum(1 - penalty[is_kept] * variances[is_kept]))

    def change(self) -> Vector:
        """Return the move to the likeliest coefficients under which every direction holds."""
        is_kept = self._penalty() < np.inf
        rises = [self._rises(block)[:, is_kept] for block in self._members if block.direction]
        change, mean = -self._start, self._mean[is_kept]
        if rises and ((constraints := np.vstack(rises)) @ mean).min() < 0:
            mean = _nearest_allowed(mean, self._covariance[np.ix_(is_kept, is_kept)], constraints)
        change[is_kept] += mean
        return change

    def _rises(self, block: TermBlock) -> Matrix:
        """Return the matrix that gives a monotone curve's step in its direction at each bin."""
        rises = np.zeros((len(block.weights) - 2, len(self._mean)))
        for part in self._members[block]:
            rises[:, self.spans[part]] = block.direction * np.diff(part.basis[:-1], axis=0)
        return rises


def _nearest_allowed(mean: Vector, covariance: Matrix, constraints: Matrix) -> Vector:
    """Return the likeliest b with A b >= 0, where A is the ``constraints``.

    If the covariance is R R', then b = mean + R R'A' m, where the multipliers m >= 0 minimise the
    length of R'A' m + inverse(R) mean.
    """
    from scipy.optimize import nnls

    root = np.linalg.cholesky(covariance)
    pushes = root.T @ constraints.T
    pushes /= np.linalg.norm(pushes, axis=0) + TINY
    multipliers = nnls(pushes, -np.linalg.solve(root, mean), maxiter=50 * len(constraints))[0]
    return np.asarray(mean + root @ (pushes @ multipliers))
