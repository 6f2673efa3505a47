"""The one driver of elastic-net paths, for any likelihood and for many fits at once.

For p columns, of which column 0 is the intercept, a path has a row of p coefficients b for each
penalty. With W the total weight and u = b * scales on the net's columns, each row minimises

    deviance / 2 + W * penalty * (l1_ratio * sum(|u|) + (1 - l1_ratio) / 2 * sum(u^2)) + prior(b)
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import repeat

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.solvers.cholesky import as_matrix
from outfold.solvers.design import Design
from outfold.solvers.least_squares import Moments
from outfold.solvers.net_stepper import NetStepper
from outfold.solvers.newton import WARM_PATIENCE, Descent, GlmSums, Lane, Solve, descend
from outfold.solvers.penalty import Net
from outfold.solvers.priors import NetPrior

# A path's Hessians are summed afresh once the typical row has moved this far on the link scale or,
# if they are not rescaled in between, after this many penalties.
_MOVE_PER_HESSIAN = 0.15
_STEPS_PER_HESSIAN = 6
_MOST_RESCALED = 300  # Columns. Each rescaling takes a new factorisation.
# An error of this share of the move between two penalties leaves their held-out losses in order.
_SLIGHT = 1e-3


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
