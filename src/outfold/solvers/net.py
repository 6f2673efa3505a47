"""The elastic net on cross-products or Hessians, standardised from each fit's own sums.

It minimises weighted mean deviance / 2 + penalty * (l1_ratio * L1 + (1 - l1_ratio) / 2 * L2^2),
with a free intercept in column 0.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.errors import FitError
from outfold.solvers.bordered import Gram, as_matrix
from outfold.solvers.cholesky import Cholesky, cholesky
from outfold.solvers.design import Design
from outfold.solvers.glm_sums import GlmSums, Lane
from outfold.solvers.least_squares import Moments
from outfold.solvers.newton import WARM_PATIENCE, Descent, descend
from outfold.solvers.penalty import Mix
from outfold.solvers.prior import NetPrior
from outfold.solvers.rank import factorise_columns

_MOVE_PER_HESSIAN = 0.15  # On the typical row.
_STEPS_PER_HESSIAN = 6
_MOST_RESCALED = 300  # Columns. Each rescaling takes a new factorisation.


class NetStepper:
    """Solves the penalised quadratic model of one fit, keeping its factor between calls."""

    accelerates = True

    def __init__(
        self, design: Design, gram: Matrix, mix: Mix, prior: NetPrior, *, convex: bool = True
    ) -> None:
        self.prior = prior if prior.columns.any() else None
        self.mix, self.convex, self.total = mix, convex, float(gram[0, 0])
        scales = mix.scales(design, self.total, gram[0], np.diagonal(gram))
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
        matrix = hessian.take(self.live, 0).take(self.live, 1) - np.outer(edge, edge / corner)
        if self.prior is not None:
            matrix += self.prior.hessian()[np.ix_(self.live, self.live)]
        matrix /= np.outer(self.scales, self.scales * self.total)
        if not self.convex and cholesky(matrix + np.diag(np.diagonal(matrix) * 1e-9), 0) is None:
            return False
        self._corner, self._edge, self._matrix = corner, edge, np.ascontiguousarray(matrix)
        self._count, self._ridge, self._signs = -1, np.nan, np.zeros(len(edge), dtype=bool)
        return True

    def penalty(self, coefficients: Vector) -> float:
        beta, ratio = coefficients[self.live] * self.scales, self.mix.l1_ratio
        size = ratio * np.abs(beta).sum() + (1 - ratio) / 2 * (beta @ beta)
        of_gaps = 0.0 if self.prior is None else self.prior.penalty(coefficients)
        return float(self.total * self.strength * size + of_gaps)

    def step(self, coefficients: Vector, score: Vector) -> Vector:
        return np.asarray(self.steps(coefficients, score, [self.strength])[0])

    def steps(self, coefficients: Vector, score: Vector, penalties: Sequence[float]) -> Matrix:
        """Return the step to the optimum under each penalty, warm along the list."""
        start = coefficients[self.live] * self.scales
        if self.prior is not None:
            score = score - self.prior.slope(coefficients)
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
        count = self._count if (beta != 0).tobytes() == self._signs.tobytes() else -1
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


def least_squares_path(
    design: Design, moments: Moments, mix: Mix, prior: NetPrior, penalties: Sequence[float]
) -> Matrix:
    """Return the coefficients under each of the falling ``penalties``."""
    stepper = NetStepper(design, moments.gram, mix, prior)
    return moments.unshift(stepper.steps(np.zeros(len(moments.cross)), moments.cross, penalties))


def glm_paths(
    sums: GlmSums,
    lanes: Sequence[Lane],
    grams: Sequence[Matrix],
    mix: Mix,
    priors: Sequence[NetPrior],
    penalties: Sequence[float],
    near: float = 0.0,
) -> list[list[Descent]]:
    """Return every fit's optimum, as ``[penalty][fit]``, under each of the falling ``penalties``.

    ``grams`` are the fits' X'WX. Each fit follows its own path; they share only passes over the
    rows and an approximate Hessian, which does not move the optimum.
    """
    objective = lanes[0].objective
    steppers = [
        NetStepper(lane.columns.design, gram, mix, prior, convex=objective.is_convex)
        for lane, gram, prior in zip(lanes, grams, priors, strict=True)
    ]
    path: list[list[Descent]] = []
    curvature = _Curvature(sums, lanes[0], grams[0])
    for step, penalty in enumerate(penalties):
        for stepper in steppers:
            stepper.strength = penalty
        if step > 1 and objective.has_positive_curvature:  # Then no guess is out of range.
            ends = zip(path[-2], path[-1], steppers, strict=True)
            lanes = [_guess(*each, penalties[step - 2 : step + 1]) for each in ends]
        curvature.follow(lanes, steppers)
        path.append(descend(sums, lanes, steppers, patience=WARM_PATIENCE, passes=200, near=near))
        lanes = [descent.lane for descent in path[-1]]
    return path


class _Curvature:
    """Keeps the Hessians fresh along a path, with few passes over the rows.

    A rare level's effect moves far while the typical row hardly does. Its rows' curvature then
    changes by a known factor, so the Hessians are rescaled for that instead of summed again.
    """

    def __init__(self, sums: GlmSums, lane: Lane, gram: Matrix) -> None:
        self.sums, self.age = sums, 0
        self.origins: Sequence[Lane] = ()
        self.hessians: list[Matrix] = []
        self.expected = not lane.objective.has_positive_curvature
        self.rescales = (
            bool(lane.columns.design.coded) and not self.expected and len(gram) <= _MOST_RESCALED
        )
        self.typical = replace(lane, reach=np.sqrt(gram.diagonal() / gram[0, 0]))
        if self.rescales:
            self.rate = math.log(lane.typical_curvature(0.1) / lane.typical_curvature(-0.1)) / 0.2

    def follow(self, lanes: Sequence[Lane], steppers: Sequence[NetStepper]) -> None:
        """Give each stepper a Hessian for where its lane now is."""
        self.age += 1
        if self._is_stale(lanes[0]):
            sum_up = self.sums.hessians if self.rescales else self.sums.near_hessians
            self.hessians = [*map(as_matrix, sum_up(lanes, expected=self.expected))]
            self.origins, self.age = lanes, 0
        elif not self.rescales:
            return
        for lane, origin, hessian, stepper in zip(
            lanes, self.origins, self.hessians, steppers, strict=True
        ):
            stepper.renew(self._rescaled(hessian, lane, origin) if self.age else hessian)

    def _is_stale(self, lane: Lane) -> bool:
        if not self.origins or (self.age >= _STEPS_PER_HESSIAN and not self.rescales):
            return True
        move = self.typical.largest_move(lane.coefficients - self.origins[0].coefficients)
        return lane.objective.link.unitless and move > _MOVE_PER_HESSIAN

    def _rescaled(self, hessian: Matrix, lane: Lane, origin: Lane) -> Matrix:
        """Return H + sum((r - 1) h h' / h[j]) over the levels j, where h is H's row for j."""
        moves = lane.coefficients - origin.coefficients
        # Only an indicator has the same product with the intercept as with itself.
        diagonal = hessian.diagonal()
        levels = np.flatnonzero(
            (np.abs(diagonal - hessian[0]) <= 1e-9 * diagonal)
            & (diagonal < 0.1 * diagonal[0])
            & (diagonal > 0)
        )
        rows = hessian[levels]
        return np.asarray(
            hessian + (rows.T * (np.expm1(self.rate * moves[levels]) / diagonal[levels])) @ rows
        )


def _guess(
    earlier: Descent, latest: Descent, stepper: NetStepper, penalties: Sequence[float]
) -> Lane:
    """Return about the next optimum: carry the point and its score straight on, and then step."""
    gap = penalties[0] - penalties[1]
    onward = min((penalties[1] - penalties[2]) / gap, 1) if gap else 0
    point = latest.last_point + onward * (latest.last_point - earlier.last_point)
    score = latest.score + onward * (latest.score - earlier.score)
    if not (latest.converged and earlier.converged):
        return latest.lane
    return latest.lane.at(point + stepper.step(point, score))
