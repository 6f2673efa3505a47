"""Newton steps under a diagonal quadratic penalty, and under any sign constraints.

With H the Hessian, S the penalty and s the score, the free step is d = (H + S)^-1 (s - S b). Under
constraints A b >= 0 it gains (H + S)^-1 A'u, for the multipliers u >= 0 of the dual problem.
"""

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.solvers.matrices.cholesky import Cholesky, Gram, factorise_columns, plus_diagonal
from outfold.solvers.matrices.inverse import Inverse
from outfold.solvers.penalty import Prior

SMALLEST_PIVOT = 1e-13  # Of a penalised Hessian. Under it, a solution keeps three digits or fewer.
_DEPENDENT = 1e-14  # Constraints that differ by a smaller share are the same, but for rounding.
_MOST_EXCHANGES = 50  # For each constraint. It is generous, since SciPy raises an error past it.


class RidgeStepper:
    """Steps under a diagonal quadratic penalty, and under ``constraints @ b >= 0`` once given.

    ``hessian`` is that of the rows alone. ``inverse`` also has the penalty and the ``prior``.
    """

    def __init__(
        self, factor: Cholesky, strengths: Vector, hessian: Gram, prior: Prior | None
    ) -> None:
        self.inverse, self.strengths = Inverse(factor), strengths
        self.hessian, self.prior = hessian, prior
        if prior is not None:
            self.renew(hessian)
        self.constraints: Matrix | None = None
        self.active = np.zeros(0, dtype=bool)
        self.accelerates = True

    @property
    def factor(self) -> Cholesky:
        """The factor of the penalised Hessian."""
        return self.inverse.factor

    def step(self, coefficients: Vector, score: Vector) -> Vector:
        step = self.factor.solve(score - self.slope(coefficients))
        if self.constraints is None:
            return step
        pushes = self.factor.solve(self.constraints.T)
        multipliers = _multipliers(
            self.constraints @ pushes, self.constraints @ (coefficients + step)
        )
        self.active = multipliers > 0
        return np.asarray(step + pushes @ multipliers)

    def renew(self, hessian: Gram) -> bool:
        with_prior = hessian if self.prior is None else self.prior.added_to(hessian)
        factor = factorise_columns(
            plus_diagonal(with_prior, self.strengths), self.factor.kept, SMALLEST_PIVOT
        )
        if factor is not None:
            self.inverse, self.hessian = Inverse(factor), hessian
        return factor is not None

    def penalty(self, coefficients: Vector) -> float:
        penalty = float(self.strengths @ np.square(coefficients)) / 2
        return penalty if self.prior is None else penalty + self.prior.penalty(coefficients)

    def slope(self, coefficients: Vector) -> Vector:
        """Return the gradient of the penalty."""
        slope = self.strengths * coefficients
        return slope if self.prior is None else slope + self.prior.slope(coefficients)

    def freedom(self) -> Vector:
        """Return the diagonal of (H + S)^-1 H, with any active constraints held as equalities."""
        freedom = 1 - self.strengths * self.inverse.entries.diagonal()
        freedom[self.factor.dropped] = 0
        if self.constraints is not None and self.active.any():
            held = self.constraints[self.active]
            pushes = self.factor.solve(held.T)
            freedom -= (
                (pushes @ np.linalg.pinv(held @ pushes, _DEPENDENT)) * (self.hessian @ pushes)
            ).sum(axis=1)
        return np.asarray(freedom)


def _multipliers(dual: Matrix, slack: Vector) -> Vector:
    """Return u >= 0 that minimises u'Gu / 2 + slack'u, the dual of the constrained step."""
    from scipy.optimize import nnls

    if slack.min() >= 0:
        return np.zeros(len(slack))
    scale = 1 / np.sqrt(np.maximum(dual.diagonal(), np.finfo(float).tiny))
    lower = np.linalg.cholesky(dual * np.outer(scale, scale) + SMALLEST_PIVOT * np.eye(len(dual)))
    target = -np.linalg.solve(lower, slack * scale)
    return np.asarray(nnls(lower.T, target, maxiter=_MOST_EXCHANGES * len(slack))[0] * scale)
