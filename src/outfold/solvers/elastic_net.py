"""Elastic-net paths, on cross-products or on one set of rows, standardised for each fit.

For p columns, of which column 0 is the intercept, a path has a row of p coefficients b for each
penalty. With W the total weight and u = b * scales on the net's columns, each row minimises

    deviance / 2 + W * penalty * (l1_ratio * sum(|u|) + (1 - l1_ratio) / 2 * sum(u^2)) + prior(b)
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.base.errors import FitError
from outfold.solvers.cells import project
from outfold.solvers.cholesky import (
    ALIASED_PIVOT,
    Cholesky,
    Gram,
    as_matrix,
    cholesky,
    factorise,
    factorise_columns,
)
from outfold.solvers.design import Design
from outfold.solvers.glm import fit_glm, not_converged, single_fit
from outfold.solvers.least_squares import Moments, moments_of
from outfold.solvers.newton import WARM_PATIENCE, Descent, GlmSums, Lane, descend
from outfold.solvers.penalty import Gaps, Mix, Net, NetPrior
from outfold.solvers.problem import Problem

# A path's Hessians are summed afresh once the typical row has moved this far on the link scale or,
# if they are not rescaled in between, after this many penalties.
_MOVE_PER_HESSIAN = 0.15
_STEPS_PER_HESSIAN = 6
_MOST_RESCALED = 300  # Columns. Each rescaling takes a new factorisation.

GRID_POINTS = 50  # The penalties among which one is tuned.
NARROW = 300  # Up to this many columns, cross-products are used however few the rows.
OVERWHELMING = 1e100  # A penalty under which only the columns outside the net are fitted.


class NetStepper:
    """Solves the penalised quadratic model of one fit, keeping its factor between calls.

    The ``live`` columns L are the net's, and the ``free`` ones F have only the prior. With H the
    Hessian of the half deviance plus the prior, F's optimum is linear in L's coefficients. So the
    net is solved on the Schur complement H_LL - H_LF H_FF^-1 H_FL, and F follows.
    """

    accelerates = True

    def __init__(
        self, design: Design, gram: Matrix, net: Net, prior: NetPrior, *, convex: bool = True
    ) -> None:
        self.prior = prior if prior.columns.any() else None
        self.mix, self.convex, self.total = net.mix, convex, float(gram[0, 0])
        scales = net.scales(design, gram[0], gram.diagonal())
        self.free, self.live = _estimable(design, gram, net, prior, np.flatnonzero(scales))
        self.scales, self.strength = scales[self.live], 0.0
        size = len(self.live) if self.mix.l1_ratio else 0
        self._order, self._lower = np.zeros(size, dtype=np.intp), np.zeros((size, size))
        self._factor: Cholesky | None = None
        self.renew(gram)

    def renew(self, hessian: Gram) -> bool:
        hessian = as_matrix(hessian)
        if not np.isfinite(hessian).all():
            return False
        if self.prior is not None:
            hessian = hessian + self.prior.hessian()
        of_free = hessian.take(self.free, 0)
        if (corner := cholesky(of_free.take(self.free, 1), 0)) is None:
            return False
        edge = of_free.take(self.live, 1)
        follows = lapack.dpotrs(corner, edge, lower=1)[0] if edge.size else edge
        matrix = hessian.take(self.live, 0).take(self.live, 1) - edge.T @ follows
        matrix /= np.outer(self.scales, self.scales * self.total)
        if not self.convex and cholesky(matrix + np.diag(np.diagonal(matrix) * 1e-9), 0) is None:
            return False
        self._corner, self._follows, self._matrix = corner, follows, np.ascontiguousarray(matrix)
        self._count, self._ridge, self._signs = -1, np.nan, np.zeros(len(matrix), dtype=bool)
        return True

    def penalty(self, coefficients: Vector) -> float:
        beta, ratio = coefficients[self.live] * self.scales, self.mix.l1_ratio
        size = ratio * np.abs(beta).sum() + (1 - ratio) / 2 * (beta @ beta)
        of_prior = 0.0 if self.prior is None else self.prior.penalty(coefficients)
        return float(self.total * self.strength * size + of_prior)

    def step(self, coefficients: Vector, score: Vector) -> Vector:
        return np.asarray(self.steps(coefficients, score, [self.strength])[0])

    def steps(self, coefficients: Vector, score: Vector, penalties: Sequence[float]) -> Matrix:
        """Return the step to the optimum under each penalty, (penalties, p), warm along them."""
        start = coefficients[self.live] * self.scales
        if self.prior is not None:
            score = score - self.prior.slope(coefficients)
        of_free = score[self.free]
        centred = score[self.live] - of_free @ self._follows
        cross = centred / (self.scales * self.total) + self._matrix @ start
        solve = self._sparse if self.mix.l1_ratio else self._dense
        moves = solve(cross, start.copy(), penalties) / self.scales - coefficients[self.live]
        alone = lapack.dpotrs(self._corner, of_free, lower=1)[0]
        steps = np.zeros((len(penalties), len(coefficients)))
        steps[:, self.live], steps[:, self.free] = moves, alone - moves @ self._follows.T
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


def _estimable(
    design: Design, gram: Matrix, net: Net, prior: NetPrior, varying: Integers
) -> tuple[Integers, Integers]:
    """Return the free columns that are not aliased, and the ``varying`` ones that add to them."""
    free = np.append(0, np.flatnonzero(net.outside(len(gram))))
    if len(free) == 1:
        return free, varying
    # A column with a ridge of its own is never aliased, whatever the size of that ridge.
    gram = gram + np.diag(gram.diagonal() * (prior.ridge > 0))
    factor = factorise(gram[np.ix_(free, free)], design.column_shift[free])
    edge = gram[np.ix_(free, varying)]
    unexplained = 1 - (edge * factor.solve(edge)).sum(axis=0) / gram.diagonal()[varying]
    return free[factor.kept], varying[(unexplained > ALIASED_PIVOT) | prior.coupled[varying]]


def least_squares_path(
    design: Design, moments: Moments, net: Net, prior: NetPrior, penalties: Sequence[float]
) -> Matrix:
    """Return the coefficients under each of the falling ``penalties``."""
    stepper = NetStepper(design, moments.gram, net, prior)
    return moments.unshift(stepper.steps(np.zeros(len(moments.cross)), moments.cross, penalties))


def glm_paths(
    sums: GlmSums,
    lanes: Sequence[Lane],
    grams: Sequence[Matrix],
    nets: Sequence[Net],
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
        NetStepper(lane.columns.design, gram, net, prior, convex=objective.is_convex)
        for lane, gram, net, prior in zip(lanes, grams, nets, priors, strict=True)
    ]
    path: list[list[Descent]] = []
    curvature = _Curvature(sums, lanes[0], grams[0])
    for step, penalty in enumerate(penalties):
        for stepper in steppers:
            stepper.strength = penalty
        if step > 1 and objective.has_positive_curvature:  # Then no guess is out of range.
            lanes = [
                _guess(earlier, latest, stepper, penalties[step - 2 : step + 1])
                for earlier, latest, stepper in zip(path[-2], path[-1], steppers, strict=True)
            ]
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


def fit_path(problem: Problem, net: Net, penalties: Sequence[float]) -> Matrix:
    """Return the coefficients under each of the falling ``penalties``."""
    fit = _fit_wide if is_wide(problem.design) else _fit_narrow
    return fit(problem, net, net_prior(problem.design, problem.weight, problem.gaps), penalties)


def net_prior(design: Design, weight: Vector, gaps: Gaps | None) -> NetPrior:
    """Return the prior on any gaps among these rows."""
    if gaps is None:
        return NetPrior.flat(design.width)
    return gaps.net_prior(_squares(design, weight), weight.sum())


def _fit_narrow(problem: Problem, net: Net, prior: NetPrior, penalties: Sequence[float]) -> Matrix:
    if problem.objective.is_least_squares:
        moments = moments_of(problem.design, problem.target, problem.weight)
        return least_squares_path(problem.design, moments, net, prior, penalties)
    _intercept_only(problem)
    rows, lane = single_fit(problem)
    path = glm_paths(rows, [lane], [as_matrix(rows.grams([lane])[0])], [net], [prior], penalties)
    if not all(descent.converged for (descent,) in path):
        raise not_converged(problem.objective)
    return np.array([descent.lane.coefficients for (descent,) in path])


def penalty_grid(problem: Problem, net: Net) -> list[float]:
    """Return falling penalties, from one that leaves almost only the columns outside the net."""
    design, weight, objective, mix = problem.design, problem.weight, problem.objective, net.mix
    if net.outside(design.width).any():
        eta = problem.with_offset(design.times(fit_path(problem, net, [OVERWHELMING])[0]))
    else:
        eta = _intercept_only(problem)
    if mix.l1_ratio:
        unit = _score_sizes(problem, eta[None], column_scales(design, weight, net)).max(initial=0)
    else:
        unit = weight @ objective.curvature(problem.y, eta, expected=True) / weight.sum()
        if not mix.standardize:
            unit *= np.square(column_scales(design, weight, net.standardised())).mean()
    return grid_from(float(unit), mix, design.width / design.size)


def grid_from(unit: float, mix: Mix, columns_per_row: float) -> list[float]:
    """Return the grid of penalties, given the fit of the columns outside the net.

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


def column_scales(design: Design, weight: Vector, net: Net) -> Vector:
    """Return ``net.scales`` on these rows."""
    return net.scales(design, project(design, weight[None])[0], _squares(design, weight))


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


def _fit_wide(problem: Problem, net: Net, prior: NetPrior, penalties: Sequence[float]) -> Matrix:
    """Return the path from narrow problems, without the cross-products of all the columns."""
    design, weight, l1_ratio = problem.design, problem.weight, net.mix.l1_ratio
    is_free, scales = net.outside(design.width), column_scales(design, weight, net)
    divisors = np.where(is_free, 1, np.where(scales > 0, scales, np.inf))
    columns = design.expand()
    means = np.where(is_free, 0, columns @ weight / weight.sum())
    columns = (columns - means[:, None]) / divisors[:, None]
    prior = prior.standardised(divisors)

    def path_on(rotated: Matrix, chosen: Mask) -> tuple[Matrix, Matrix]:
        """Return the path on new penalised columns and some old ones, and its predictors."""
        narrow = np.vstack([rotated, columns[chosen]])
        in_net = np.append(np.ones(len(rotated), dtype=bool), ~is_free[chosen])
        path = _fit_narrow(
            replace(problem, design=Design.of_columns(narrow, intercept=True)),
            Net(1 + np.flatnonzero(in_net), Mix(l1_ratio, standardize=False)),
            prior.on(chosen, after=1 + len(rotated)),
            penalties,
        )
        return path, problem.with_offset(path[:, :1] + path[:, 1:] @ narrow)

    coefficients = np.zeros((len(penalties), design.width))
    if l1_ratio:
        # Solve on the likeliest columns, then add any that the solution shows should enter.
        limits = l1_ratio * np.array(penalties)[:, None] * (1 + 1e-9)
        working = prior.coupled | is_free
        excess = _score_sizes(problem, _intercept_only(problem)[None], scales)[0]
        while True:
            likeliest = np.argsort(-excess, kind="stable")[: max(working.sum() // 2, 100)]
            working[likeliest[excess[likeliest] > 0]] = True
            path, eta = path_on(columns[:0], working)
            excess = (_score_sizes(problem, eta, scales) / limits).max(axis=0) * ~working - 1
            if excess.max() <= 0:
                break
        coefficients[:, working] = path[:, 1:]
    else:
        # A ridge solution lies in the span of the rows, and rotating leaves its penalty alone.
        # Free columns and those under a prior have another penalty, and so stay as they are.
        kept = prior.columns | is_free
        axes, lengths, rotated = np.linalg.svd(columns[~kept], full_matrices=False)
        rank = int(np.count_nonzero(lengths > 1e-9 * lengths[0]))
        path, _ = path_on(rotated[:rank] * lengths[:rank, None], kept)
        coefficients[:, ~kept] = path[:, 1 : rank + 1] @ axes[:, :rank].T
        coefficients[:, kept] = path[:, rank + 1 :]
    coefficients /= divisors
    coefficients[:, 0] = path[:, 0] - coefficients @ means
    return coefficients
