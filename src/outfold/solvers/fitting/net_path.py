"""The one driver of elastic-net paths, for any likelihood and for many fits at once.

For p columns, of which column 0 is the intercept, a path has a row of p coefficients b for each
penalty. With W the total weight and u = b * scales on the net's columns, each row minimises

    deviance / 2 + W * penalty * (l1_ratio * sum(|u|) + (1 - l1_ratio) / 2 * sum(u^2)) + prior(b)

``NetStepper`` solves that exactly for a quadratic deviance, which is one step of Newton's method.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import repeat

import numpy as np
from scipy.linalg import lapack

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.base.errors import FitError
from outfold.solvers.least_squares import Moments
from outfold.solvers.matrices.cholesky import (
    ALIASED_PIVOT,
    Cholesky,
    Gram,
    as_matrix,
    cholesky,
    factorise,
    factorise_columns,
)
from outfold.solvers.matrices.design import Design
from outfold.solvers.newton import WARM_PATIENCE, Descent, GlmSums, Lane, Solve, descend
from outfold.solvers.penalty import Net, NetPrior

# A path's Hessians are summed afresh once the typical row has moved this far on the link scale or,
# if they are not rescaled in between, after this many penalties.
_MOVE_PER_HESSIAN = 0.15
_STEPS_PER_HESSIAN = 6
_MOST_RESCALED = 300  # Columns. Each rescaling takes a new factorisation.
# An error of this share of the move between two penalties leaves their held-out losses in order.
_SLIGHT = 1e-3


class NetStepper:
    """Solves the penalised quadratic model of one fit, keeping its factor between calls.

    The ``live`` columns L are the net's, and the ``free`` ones F have only the prior. With H the
    Hessian of the half deviance plus the prior, F's optimum is linear in L's coefficients. So the
    net is solved on the Schur complement H_LL - H_LF H_FF^-1 H_FL, and F follows.

    ``gram`` is X'WX. With several ``classes``, each column has so many adjacent coefficients.
    """

    accelerates = True

    def __init__(
        self,
        design: Design,
        gram: Matrix,
        net: Net,
        prior: NetPrior,
        *,
        convex: bool = True,
        classes: int = 1,
    ) -> None:
        self.mix, self.convex, self.total = net.mix, convex, float(gram[0, 0])
        scales = net.scales(design, gram[0], gram.diagonal())
        self.free, self.live = _estimable(design, gram, net, prior, np.flatnonzero(scales))
        if classes > 1:  # Only the net settles what is common to all classes.
            places = np.arange(len(gram) * classes).reshape(-1, classes)
            self.free, self.live = places[self.free, 1:].ravel(), places[self.live].ravel()
            scales, gram = scales.repeat(classes), by_class(gram, np.eye(classes))
            prior = NetPrior(
                prior.ridge.repeat(classes), by_class(prior.contrasts, np.eye(classes))
            )
        self.prior = prior if prior.columns.any() else None
        self.scales, self.strength = scales[self.live], 0.0
        self.typical_sizes = np.sqrt(gram.diagonal() / self.total)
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


def by_class(of_columns: Matrix, of_classes: Matrix) -> Matrix:
    """Return the matrix for coefficients in which each column's classes are adjacent."""
    return np.asarray(np.kron(of_columns, of_classes), dtype=np.float64)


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


def follow_paths(
    sums: GlmSums,
    lanes: Sequence[Lane],
    steppers: Sequence[NetStepper],
    penalties: Sequence[float],
    near: float = 0.0,
    settle: Callable[[Sequence[Descent], Solve], list[Descent]] | None = None,
) -> list[list[Descent]]:
    """Return every fit's optimum, as ``[penalty][fit]``, under each of the falling ``penalties``.

    Each fit follows its own path; they share only passes over the rows and an approximate Hessian,
    which does not move the optimum. A fit may stop at a step that is ``near`` enough, if that is
    also slight beside the move from one penalty to the next. ``settle`` fits any parameter of
    the family at each penalty. A fit that does not converge goes no further.
    """
    objective, enough = lanes[0].objective, [near] * len(lanes)
    path: list[list[Descent]] = []
    curvature = _Curvature(sums, lanes[0], steppers[0])

    def solve(starts: Sequence[Lane], fits: Sequence[int]) -> list[Descent]:
        chosen, nears = [steppers[fit] for fit in fits], [enough[fit] for fit in fits]
        return descend(sums, starts, chosen, patience=WARM_PATIENCE, passes=200, near=nears)

    for step, penalty in enumerate(penalties):
        for stepper in steppers:
            stepper.strength = penalty
        if step > 1 and objective.has_positive_curvature:  # Then no guess is out of range.
            shares = _extrapolation(penalties[max(step - 3, 0) : step + 1])
            recent = zip(*path[-len(shares) :], strict=True)
            lanes = [*map(_guess, recent, repeat(shares), steppers)]
        curvature.follow(lanes, steppers)
        if near and step > 1:
            enough = [
                min(near, _SLIGHT * _distance(*ends)) for ends in zip(*path[-2:], strict=True)
            ]
        going = [fit for fit in range(len(lanes)) if not path or path[-1][fit].converged]
        reached = dict(zip(going, solve([lanes[fit] for fit in going], going), strict=True))
        ends = [reached.get(fit) or path[-1][fit] for fit in range(len(lanes))]
        path.append(ends if settle is None else settle(ends, solve))
        lanes = [descent.lane for descent in path[-1]]
    return path


def _distance(earlier: Descent, latest: Descent) -> float:
    return latest.lane.largest_move(latest.lane.coefficients - earlier.lane.coefficients)


class _Curvature:
    """Keeps the Hessians fresh along a path, with few passes over the rows.

    A rare level's effect moves far while the typical row hardly does. Its rows' curvature then
    changes by a known factor, so the Hessians are rescaled for that instead of summed again.
    """

    def __init__(self, sums: GlmSums, lane: Lane, stepper: NetStepper) -> None:
        self.sums, self.age = sums, 0
        self.origins: Sequence[Lane] = ()
        self.hessians: list[Matrix] = []
        self.expected = not lane.objective.has_positive_curvature
        design = lane.columns.design
        has_levels = design.intercept and bool(design.coded)
        self.rescales = has_levels and not self.expected and design.width <= _MOST_RESCALED
        self.typical = replace(lane, reach=stepper.typical_sizes)
        if self.rescales:
            self.rate = math.log(lane.typical_curvature(0.1) / lane.typical_curvature(-0.1)) / 0.2

    def follow(self, lanes: Sequence[Lane], steppers: Sequence[NetStepper]) -> None:
        """Give each stepper a Hessian for where its lane now is."""
        self.age += 1
        if self._is_stale(lanes[0]):
            self.hessians = [
                *map(as_matrix, self.sums.near_hessians(lanes, expected=self.expected))
            ]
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


def _extrapolation(penalties: Sequence[float]) -> Vector:
    """Return the shares of the latest fits that carry a path on to the last of the penalties.

    That is along a parabola while the gaps narrow, as they do on a grid; otherwise it is straight
    on, and no further than the last move.
    """
    *known, wanted = penalties
    gaps = -np.diff(penalties)
    if len(known) == 3 and gaps[0] >= gaps[1] >= gaps[2] > 0:
        others = ([other for other in known if other != penalty] for penalty in known)
        return np.array(
            [
                math.prod((wanted - other) / (penalty - other) for other in rest)
                for penalty, rest in zip(known, others, strict=True)
            ]
        )
    onward = min(gaps[-1] / gaps[-2], 1) if gaps[-2] else 0
    return np.array([-onward, 1 + onward])


def _guess(recent: Sequence[Descent], shares: Vector, stepper: NetStepper) -> Lane:
    """Return about the next optimum: carry the point and its score on together, and then step."""
    if not all(descent.converged for descent in recent):
        return recent[-1].lane
    point, score = shares @ np.array([[d.last_point for d in recent], [d.score for d in recent]])
    return recent[-1].lane.at(point + stepper.step(point, score))
