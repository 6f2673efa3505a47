"""Elastic-net paths, on cross-products or on one set of rows, standardised for each fit.

It minimises weighted mean deviance / 2 + penalty * (l1_ratio * L1 + (1 - l1_ratio) / 2 * L2^2),
with a free intercept in column 0.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.base.errors import FitError
from outfold.solvers.cells import project
from outfold.solvers.cholesky import Cholesky, Gram, as_matrix, cholesky, factorise_columns
from outfold.solvers.design import Design
from outfold.solvers.glm import fit_glm, not_converged, single_fit
from outfold.solvers.least_squares import Moments, moments_of
from outfold.solvers.newton import WARM_PATIENCE, Descent, GlmSums, Lane, descend
from outfold.solvers.penalty import Gaps, Mix, NetPrior
from outfold.solvers.problem import Problem

_MOVE_PER_HESSIAN = 0.15  # On the typical row.
_STEPS_PER_HESSIAN = 6
_MOST_RESCALED = 300  # Columns. Each rescaling takes a new factorisation.

GRID_POINTS = 50
NARROW = 300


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
        from outfold.solvers.kernels.active_set import minimise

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


def is_wide(design: Design) -> bool:
    """Return whether the rows take less room than the cross-products."""
    return design.width > max(design.size, NARROW)


def fit_path(problem: Problem, mix: Mix, penalties: Sequence[float]) -> Matrix:
    """Return the coefficients under each of the falling ``penalties``."""
    fit = _fit_wide if is_wide(problem.design) else _fit_narrow
    return fit(problem, mix, net_prior(problem.design, problem.weight, problem.gaps), penalties)


def net_prior(design: Design, weight: Vector, gaps: Gaps | None) -> NetPrior:
    """Return the prior on any gaps among these rows."""
    if gaps is None:
        return NetPrior.flat(design.width)
    return gaps.net_prior(_squares(design, weight), weight.sum())


def _fit_narrow(problem: Problem, mix: Mix, prior: NetPrior, penalties: Sequence[float]) -> Matrix:
    if problem.objective.is_least_squares:
        moments = moments_of(problem.design, problem.target, problem.weight)
        return least_squares_path(problem.design, moments, mix, prior, penalties)
    _intercept_only(problem)
    rows, lane = single_fit(problem)
    path = glm_paths(rows, [lane], [as_matrix(rows.grams([lane])[0])], mix, [prior], penalties)
    if not all(descent.converged for (descent,) in path):
        raise not_converged(problem.objective)
    return np.array([descent.lane.coefficients for (descent,) in path])


def penalty_grid(problem: Problem, mix: Mix) -> list[float]:
    """Return falling penalties, from one that leaves almost only the intercept."""
    design, weight, objective = problem.design, problem.weight, problem.objective
    eta = _intercept_only(problem)
    if mix.l1_ratio:
        unit = _score_sizes(problem, eta[None], column_scales(design, weight, mix)).max(initial=0)
    else:
        unit = weight @ objective.curvature(problem.y, eta, expected=True) / weight.sum()
        if not mix.standardize:
            unit *= np.square(column_scales(design, weight, Mix())).mean()
    return grid_from(float(unit), mix, design.width / design.size)


def grid_from(unit: float, mix: Mix, columns_per_row: float) -> list[float]:
    """Return the grid of penalties, given what the intercept alone leaves.

    ``unit`` is the largest standardised score or, for ridge, the mean curvature.
    """
    unit, ratio = unit or 1.0, 1e-2 if columns_per_row > 1 else 1e-4
    if mix.l1_ratio:
        first, last = 1.001 * unit / mix.l1_ratio, unit * ratio
    else:
        first, last = 1e3 * unit * max(columns_per_row, 1), unit * ratio / 10
    # Rounding makes the grid readable, and the same whatever the order of the sums.
    return [float(f"{penalty:.4g}") for penalty in np.geomspace(first, last, GRID_POINTS)]


def _intercept_only(problem: Problem) -> Vector:
    design = Design.of_columns(np.empty((0, problem.design.size)), intercept=True)
    solution = fit_glm(replace(problem, design=design, gaps=None))
    if solution.limits:
        raise FitError(
            "The response never varies in the training rows. Use fewer folds or more data."
        )
    return problem.with_offset(solution.predictor(design))


def column_scales(design: Design, weight: Vector, mix: Mix) -> Vector:
    """Return what each column is divided by; 0 for one that is left out."""
    return mix.scales(
        design, weight.sum(), project(design, weight[None])[0], _squares(design, weight)
    )


def _squares(design: Design, weight: Vector) -> Vector:
    """Return the diagonal of X'WX, with zero for the intercept."""
    squares = np.zeros(design.width)
    for column, index, shift in zip(design.dense, design.dense_at, design.shift, strict=True):
        squares[index] = weight @ np.square(column - shift)
    for run in design.coded:
        values = 1.0 if run.values is None else np.square(run.values)
        squares[run.span] = np.bincount(run.codes, weight * values, run.width)
    return squares


def _score_sizes(problem: Problem, eta: Matrix, scales: Vector) -> Matrix:
    """Return the size of each standardised column's mean score, for each linear predictor."""
    with np.errstate(all="ignore"):
        scores = problem.objective.terms(problem.y, eta)[1] * (
            problem.weight / problem.weight.sum()
        )
    return np.abs(project(problem.design, scores)) / np.where(scales > 0, scales, np.inf)


def _fit_wide(problem: Problem, mix: Mix, prior: NetPrior, penalties: Sequence[float]) -> Matrix:
    design, weight = problem.design, problem.weight
    scales, columns = column_scales(design, weight, mix), design.expand()
    means = columns @ weight / weight.sum()
    columns = (columns - means[:, None]) / np.where(scales > 0, scales, np.inf)[:, None]
    prior = prior.standardised(scales)

    def path_on(chosen: Matrix, of_chosen: NetPrior) -> tuple[Matrix, Matrix]:
        narrow = replace(problem, design=Design.of_columns(chosen, intercept=True))
        path = _fit_narrow(narrow, Mix(mix.l1_ratio, standardize=False), of_chosen, penalties)
        return path, problem.with_offset(path[:, :1] + path[:, 1:] @ chosen)

    coefficients = np.zeros((len(penalties), design.width))
    if mix.l1_ratio:
        # Solve on the likeliest columns, then add any that the solution shows should enter.
        limits = mix.l1_ratio * np.array(penalties)[:, None] * (1 + 1e-9)
        working = prior.coupled
        excess = _score_sizes(problem, _intercept_only(problem)[None], scales)[0]
        while True:
            likeliest = np.argsort(-excess, kind="stable")[: max(working.sum() // 2, 100)]
            working[likeliest[excess[likeliest] > 0]] = True
            path, eta = path_on(columns[working], prior.on(working, after=1))
            excess = (_score_sizes(problem, eta, scales) / limits).max(axis=0) * ~working - 1
            if excess.max() <= 0:
                break
        coefficients[:, working] = path[:, 1:]
    else:
        # A ridge solution lies in the span of the rows, and rotating leaves its penalty alone.
        # The columns under a prior have another penalty too, and so stay as they are.
        kept = prior.columns
        axes, lengths, rotated = np.linalg.svd(columns[~kept], full_matrices=False)
        rank = int(np.count_nonzero(lengths > 1e-9 * lengths[0]))
        chosen = np.vstack([rotated[:rank] * lengths[:rank, None], columns[kept]])
        path, _ = path_on(chosen, prior.on(kept, after=rank + 1))
        coefficients[:, ~kept] = path[:, 1 : rank + 1] @ axes[:, :rank].T
        coefficients[:, kept] = path[:, rank + 1 :]
    coefficients /= np.where(scales > 0, scales, np.inf)
    coefficients[:, 0] = path[:, 0] - coefficients @ means
    return coefficients
