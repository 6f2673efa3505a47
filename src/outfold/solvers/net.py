"""The elastic net on cross-products or Hessians, standardised from each fit's own sums.

It minimises weighted mean deviance / 2 + penalty * (l1_ratio * L1 + (1 - l1_ratio) / 2 * L2^2),
with a free intercept in column 0.
"""

from collections.abc import Sequence

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.errors import FitError
from outfold.solvers.bordered import Gram, as_matrix
from outfold.solvers.cholesky import Cholesky, cholesky
from outfold.solvers.glm_rows import GlmSums, Lane
from outfold.solvers.least_squares import Moments
from outfold.solvers.newton import WARM_PATIENCE, Descent, descend
from outfold.solvers.penalty import Mix
from outfold.solvers.rank import factorise_columns

_STEPS_PER_HESSIAN = 6


class NetStepper:
    """Solves the penalised quadratic model of one fit, keeping its factor between calls."""

    accelerates = True

    def __init__(self, gram: Matrix, mix: Mix, *, convex: bool = True) -> None:
        self.mix, self.convex, self.total = mix, convex, float(gram[0, 0])
        scales = mix.scales(self.total, gram[0], np.diagonal(gram))
        self.live = np.flatnonzero(scales)
        self.scales, self.strength = scales[self.live], 0.0
        size = len(self.live) if mix.l1_ratio else 0
        self._order, self._lower = np.zeros(size, dtype=np.intp), np.zeros((size, size))
        self._factor: Cholesky | None = None
        self.renew(gram)

    def renew(self, hessian: Gram) -> bool:
        hessian = as_matrix(hessian)
        corner, edge = hessian[0, 0], hessian[0, self.live]
        if not (corner > 0 and np.isfinite(hessian).all()):
            return False
        matrix = hessian[self.live][:, self.live] - np.outer(edge, edge / corner)
        matrix /= np.outer(self.scales, self.scales * self.total)
        if not self.convex and cholesky(matrix + np.diag(np.diagonal(matrix) * 1e-9), 0) is None:
            return False
        self._corner, self._edge, self._matrix = corner, edge, np.ascontiguousarray(matrix)
        self._count, self._ridge, self._signs = -1, np.nan, np.zeros(len(edge), dtype=bool)
        return True

    def penalty(self, coefficients: Vector) -> float:
        beta, ratio = coefficients[self.live] * self.scales, self.mix.l1_ratio
        size = ratio * np.abs(beta).sum() + (1 - ratio) / 2 * (beta @ beta)
        return float(self.total * self.strength * size)

    def step(self, coefficients: Vector, score: Vector) -> Vector:
        return np.asarray(self.steps(coefficients, score, [self.strength])[0])

    def steps(self, coefficients: Vector, score: Vector, penalties: Sequence[float]) -> Matrix:
        """Return the step to the optimum under each penalty, warm along the list."""
        start = coefficients[self.live] * self.scales
        centred = score[self.live] - self._edge * (score[0] / self._corner)
        cross = centred / (self.scales * self.total) + self._matrix @ start
        solve = self._sparse if self.mix.l1_ratio else self._dense
        ends = solve(cross, start.copy(), penalties)
        steps = np.zeros((len(penalties), len(coefficients)))
        steps[:, self.live] = ends / self.scales - coefficients[self.live]
        steps[:, 0] = (score[0] - steps[:, self.live] @ self._edge) / self._corner
        return steps

    def _dense(self, cross: Vector, start: Vector, penalties: Sequence[float]) -> Matrix:
        if len(penalties) == 1 and penalties[0] != self._ridge:
            ridged = self._matrix + penalties[0] * np.eye(len(cross))
            self._ridge = penalties[0]
            self._factor = factorise_columns(ridged, np.arange(len(cross)), 1e-10)
        if len(penalties) == 1 and self._factor is not None:
            return self._factor.solve(cross)[None]
        values, axes = np.linalg.eigh(self._matrix)  # This serves every penalty of a path.
        shrunk = cross @ axes / (np.maximum(values, 0) + np.array(penalties)[:, None])
        return np.asarray(shrunk @ axes.T)

    def _sparse(self, cross: Vector, beta: Vector, penalties: Sequence[float]) -> Matrix:
        from outfold.solvers.active_set import minimise

        ends, ratio = np.empty((len(penalties), len(beta))), self.mix.l1_ratio
        count = self._count if np.array_equal(beta != 0, self._signs) else -1
        for end, penalty in zip(ends, penalties, strict=True):
            lasso, ridge = penalty * ratio, penalty * (1 - ratio)
            count = count if ridge == self._ridge else -1
            count = minimise(
                self._matrix, cross, lasso, ridge, beta, self._order, self._lower, count
            )
            if count < 0:
                raise FitError(f"The penalty {penalty:g} did not converge. Use a larger one.")
            end[:], self._ridge = beta, ridge
        self._count, self._signs = count, beta != 0
        return ends


def least_squares_path(moments: Moments, mix: Mix, penalties: Sequence[float]) -> Matrix:
    """Return the coefficients under each of the falling ``penalties``."""
    stepper = NetStepper(moments.gram, mix)
    return moments.unshift(stepper.steps(np.zeros(len(moments.cross)), moments.cross, penalties))


def glm_paths(
    sums: GlmSums,
    lanes: Sequence[Lane],
    grams: Sequence[Matrix],
    mix: Mix,
    penalties: Sequence[float],
    near: float = 0.0,
) -> list[list[Descent]]:
    """Return every fit's optimum, as ``[penalty][fit]``, under each of the falling ``penalties``.

    ``grams`` are the fits' X'WX. Each fit follows its own path; they share only passes over the
    rows and an approximate Hessian, which does not move the optimum.
    """
    objective = lanes[0].objective
    steppers = [NetStepper(gram, mix, convex=objective.is_convex) for gram in grams]
    path: list[list[Descent]] = []
    for step, penalty in enumerate(penalties):
        if step > 1 and objective.has_positive_curvature:  # Then no guess is out of range.
            recent = penalties[step - 2 : step + 1]
            lanes = [_extrapolate(a, b, recent) for a, b in zip(path[-2], path[-1], strict=True)]
        if step % _STEPS_PER_HESSIAN == 0 or penalty < penalties[step - 1] / 2:
            hessians = sums.near_hessians(lanes, expected=not objective.has_positive_curvature)
            for stepper, hessian in zip(steppers, hessians, strict=True):
                stepper.renew(hessian)
        for stepper in steppers:
            stepper.strength = penalty
        path.append(descend(sums, lanes, steppers, patience=WARM_PATIENCE, passes=200, near=near))
        lanes = [descent.lane for descent in path[-1]]
    return path


def _extrapolate(earlier: Descent, latest: Descent, penalties: Sequence[float]) -> Lane:
    """Return a guess at the next point: between kinks, a lasso path is nearly straight."""
    before, last = earlier.lane.coefficients, latest.lane.coefficients
    gap = penalties[0] - penalties[1]
    guess = last + (last - before) * (min((penalties[1] - penalties[2]) / gap, 1) if gap else 0)
    guess[1:] *= guess[1:] * last[1:] > 0
    return latest.lane.at(guess)
