"""Newton's method for many fits of one GLM, which share each pass over the rows.

A fit keeps its factored Hessian until progress slows, and makes up for its age by Anderson
acceleration. Every fit converges fully: one that started from a fit to all rows would otherwise
remember its held-out rows.

For p coefficients b, the score s = -gradient of the half deviance, (p,), and its Hessian H, (p, p),
a ``Stepper`` gives the step d that minimises d'Hd / 2 - s'd + penalty(b + d).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Protocol, TypeAlias

import numpy as np
from scipy.linalg import lapack

from outfold.base.arrays import Counts, Matrix, Vector
from outfold.solvers.dispersion import ScoreSums
from outfold.solvers.matrices.cholesky import Cholesky, Gram, factorise_columns
from outfold.solvers.matrices.layout import ColumnMap
from outfold.solvers.objective import Objective
from outfold.solvers.penalty import Prior

# On the largest change in any row's prediction, relative and absolute, before the last step.
TOLERANCE = 1e-7
# The ``patience`` of ``descend``, far from the optimum and near it.
COLD_PATIENCE, WARM_PATIENCE = 0.03, 0.4
_MOST_HALVINGS = 40  # Of a step that leads uphill. It is then 1e-12 of its length.
_NEARLY_LINEAR = 0.3  # Only steps shorter than this are mixed by Anderson acceleration.
_SAME_HESSIAN = 1e-4  # Over steps this short, a new Hessian would be no better.
_MEMORY = 4  # The steps that it mixes.
_LEAST_PRECISE = 1e-6  # A deviance this small a share of its terms keeps about nine digits.


class Stepper(Protocol):
    """Turns a score into a step, using a Hessian that it keeps."""

    accelerates: bool
    """Whether any mixture of the points that it steps to is allowed."""

    def step(self, coefficients: Vector, score: Vector) -> Vector:
        """Return the step to the optimum of the local quadratic model."""

    def renew(self, hessian: Gram) -> bool:
        """Adopt a new Hessian, or return False if it is not positive definite."""

    def penalty(self, coefficients: Vector) -> float:
        """Return what is added to the half deviance."""


@dataclass
class PlainStepper:
    """Steps with no penalty but any ``prior``, moving only the columns that ``factor`` keeps."""

    factor: Cholesky
    prior: Prior | None = None
    accelerates = True

    def step(self, coefficients: Vector, score: Vector) -> Vector:
        step = self.factor.solve(score)
        if self.prior is None:
            return step
        return step + self.prior.shrinkage(self.factor, coefficients + step)

    def renew(self, hessian: Gram) -> bool:
        factor = factorise_columns(hessian, self.factor.kept, 1e-12)
        self.factor = factor or self.factor
        return factor is not None

    def penalty(self, coefficients: Vector) -> float:
        return 0.0 if self.prior is None else self.prior.penalty(coefficients)


@dataclass(frozen=True, eq=False)
class Lane:
    """One fit among those that share passes, at some ``coefficients`` of its own columns.

    ``train`` says how often it trains on each cell. Its training rows have a total ``weight`` and
    a response of typical ``size``, and ``reach`` is each column's largest absolute value.
    """

    train: Counts
    columns: ColumnMap
    objective: Objective
    weight: float
    size: float
    reach: Vector
    coefficients: Vector

    def at(self, coefficients: Vector) -> "Lane":
        """Return the fit at other coefficients."""
        parts = self.train, self.columns, self.objective, self.weight, self.size, self.reach
        return Lane(*parts, coefficients)

    @classmethod
    def of(
        cls,
        train: Counts,
        columns: ColumnMap,
        objective: Objective,
        weight: float,
        size: float,
        reach: Vector,
        coefficients: Vector,
    ) -> "Lane":
        """Return the fit, with ``reach`` relative to the linear predictor if that has units."""
        size, link = abs(size) or 1.0, objective.link
        reach = reach if link.unitless else reach / link.predictor(np.array(size))
        return cls(train, columns, objective, weight, size, reach, coefficients)

    @classmethod
    def at_rest(cls, columns: ColumnMap, objective: Objective, coefficients: Vector) -> "Lane":
        """Return a finished fit to one cell. It takes no steps, so it needs no scales."""
        reach = np.ones(len(coefficients))
        return cls(np.ones(1, dtype=bool), columns, objective, 1.0, 1.0, reach, coefficients)

    def typical_curvature(self, move: float = 0.0) -> float:
        """Return the curvature of a row predicted at the mean response, or ``move`` above."""
        size = np.array([self.size])
        with np.errstate(all="ignore"):
            eta = self.objective.link.predictor(size) + move
            return float(self.objective.curvature(size, eta, expected=True)[0])

    def largest_move(self, step: Vector) -> float:
        """Return a bound on how far the step moves any row. A row has one level of each factor."""
        return float(np.maximum.reduceat(np.abs(step) * self.reach, self.columns.design.runs).sum())

    @property
    def resolution(self) -> float:
        """The ``largest_move`` that rounding the coefficients can make."""
        return 4 * float(np.spacing(self.largest_move(self.coefficients)))

    @property
    def magnitude(self) -> float:
        """The size of the terms that cancel in the deviance, and so of its rounding error."""
        if (power := self.objective.family.power) is None:
            return self.weight * max(self.size, 1)
        return float(self.weight * self.size ** (2 - power))

    @property
    def point(self) -> Vector:
        """The coefficients of the shared columns."""
        return self.columns.lift(self.coefficients)


@dataclass(frozen=True, eq=False)
class Descent:
    """Where one fit ended, with its training deviance and, if the cells are few, each cell's.

    The deviances and the ``score`` are those at ``last_point``, just before the final step.
    """

    lane: Lane
    converged: bool
    deviance: float
    cell_deviances: Vector | None
    last_point: Vector
    score: Vector

    @property
    def has_precise_deviance(self) -> bool:
        """Whether the deviances have digits to spare, which they lack when a fit is very close."""
        return self.deviance > _LEAST_PRECISE * self.lane.magnitude


Solve: TypeAlias = Callable[[Sequence[Lane], Sequence[int]], Sequence[Descent]]
"""Fits again, from the given lanes, the fits that have the given indices."""


class _NewtonProgress:
    """One fit's progress: the best point so far, and the move being tried from it."""

    def __init__(self, lane: Lane, stepper: Stepper, patience: float, near: float) -> None:
        self.lane, self.stepper, self.patience = lane, stepper, patience
        self.point = lane.coefficients
        self.move = self.score = np.zeros_like(self.point)
        self.value = self.last_size = self.renewed_at = self.half_deviance = np.inf
        self.cell_halves: Vector | None = None
        self.halvings = 0
        self.history: list[tuple[Vector, Vector]] = []
        self.converged = self.failed = self.wants_hessian = False
        self.magnitude, self.resolution = lane.magnitude, lane.resolution
        self.tolerance = max(TOLERANCE / min(max(lane.size, 1), 1e4), near, self.resolution)

    def arrive(self, halves: Vector, score: Vector) -> None:
        """Take in the sums at the end of the move, and plan the next unless a Hessian is due."""
        trial, by_cell = self.point + self.move, len(halves) == len(self.lane.train)
        half_deviance = float(halves.repeat(self.lane.train).sum() if by_cell else halves[0])
        value = half_deviance + self.stepper.penalty(trial)
        slack = max(1e-11, self.resolution) * (abs(self.value) + self.magnitude)
        if not (value <= self.value + slack and isfinite(value + score.sum())):
            # An accelerated move need not lead downhill; the plain step does.
            self.move = self.history[-1][1] if len(self.history) > 1 else self.move / 2
            self.halvings, self.history = self.halvings + 1, []
            self.failed = self.halvings > _MOST_HALVINGS or np.isinf(self.value)
            return
        self.point, self.value, self.score = trial, value, score
        self.half_deviance, self.cell_halves = half_deviance, halves if by_cell else None
        step = self.stepper.step(trial, score)
        size = self.lane.largest_move(step)
        slow = self.halvings > 0 or size > self.patience * self.last_size
        self.wants_hessian = (
            slow and size > self.tolerance and max(size, self.renewed_at) > _SAME_HESSIAN
        )
        if not self.wants_hessian:
            self._plan(step, size)

    def renew(self, hessian: Gram) -> None:
        """Plan the next move with a new Hessian, if that is positive definite."""
        if self.stepper.renew(hessian):
            step = self.stepper.step(self.point, self.score)
            self.wants_hessian = False
            self.history = []
            self.renewed_at = self.lane.largest_move(step)
            self._plan(step, self.renewed_at)

    def _plan(self, step: Vector, size: float) -> None:
        # With nearly aliased columns, rounding moves the coefficients but not the fit.
        stalled = self.last_size / 2 < size < 1e-4
        at_noise = stalled and abs(step @ self.score) < 1e-20 * self.magnitude
        self.converged = bool(size <= self.tolerance or at_noise)
        self.move, self.last_size, self.halvings = step, size, 0
        if not self.converged and size < _NEARLY_LINEAR and self.stepper.accelerates:
            self.history = [*self.history[1 - _MEMORY :], (self.point + step, step)]
            self._accelerate()

    def _accelerate(self) -> None:
        """Aim for the mixture of recent ends whose steps most nearly cancel."""
        if len(self.history) < 2:
            return
        ends, steps = np.array(self.history).transpose(1, 0, 2)
        changes = (steps[-1] - steps[:-1]) * self.lane.reach
        gram = changes @ changes.T
        gram.flat[:: len(gram) + 1] *= 1 + 1e-10
        _, mixture, failed = lapack.dposv(gram, changes @ (steps[-1] * self.lane.reach))
        correction = mixture @ (ends[-1] - ends[:-1]) * (ends[-1] != 0)  # Zeros stay zero.
        if not failed and self.lane.largest_move(correction) < max(self.last_size, _SAME_HESSIAN):
            self.move = self.move - correction

    def end(self) -> Descent:
        """Return where the fit has got to."""
        lane = self.lane.at(self.point + self.move if self.converged else self.point)
        by_cell = None if self.cell_halves is None else 2 * self.cell_halves
        return Descent(
            lane, self.converged, 2 * self.half_deviance, by_cell, self.point, self.score
        )


class GlmSums(Protocol):
    """Sums over the rows, which add up across machines as well as across threads."""

    def scores(
        self, points: Matrix, train: Counts, objectives: Sequence[Objective]
    ) -> tuple[Matrix, Matrix]:
        """Return each fit's half deviance by cell, (fits, cells), and its score, (fits, q).

        If the cells are many, the half deviance is one total over the fit's training rows. It
        is right only up to a constant for an objective that is not the sums' own.
        """

    def hessians(self, lanes: Sequence[Lane], *, expected: bool) -> list[Gram]:
        """Return the Hessian of each fit's half deviance, in its own columns."""

    def near_hessians(self, lanes: Sequence[Lane], *, expected: bool) -> list[Gram]:
        """Return ``hessians``, but all at the last fit's predictions if one pass can then serve."""


def descend(
    sums: GlmSums,
    lanes: Sequence[Lane],
    steppers: Sequence[Stepper],
    *,
    patience: float,
    passes: int,
    near: float | Sequence[float] = 0.0,
) -> list[Descent]:
    """Return the minimum of each fit's half deviance plus its penalty, from where its lane is.

    A fit's Hessian is renewed when its step is more than ``patience`` times the one before.
    To get only a starting point, give a step that is ``near`` enough, for all or for each.
    """
    starts = zip(lanes, steppers, np.broadcast_to(near, len(lanes)).tolist(), strict=True)
    fits = [_NewtonProgress(lane, stepper, patience, enough) for lane, stepper, enough in starts]
    with np.errstate(all="ignore"):
        for _ in range(passes):
            if not (active := [fit for fit in fits if not (fit.converged or fit.failed)]):
                break
            points = np.array([fit.lane.columns.lift(fit.point + fit.move) for fit in active])
            train = np.array([fit.lane.train for fit in active])
            halves, scores = sums.scores(points, train, [fit.lane.objective for fit in active])
            for fit, half, score in zip(active, halves, scores, strict=True):
                fit.arrive(half, fit.lane.columns.lower(score))
            _renew_hessians(sums, active)
    return [fit.end() for fit in fits]


def _renew_hessians(sums: GlmSums, fits: Sequence[_NewtonProgress]) -> None:
    for expected in (False, True):
        if fits := [fit for fit in fits if fit.wants_hessian]:
            hessians = sums.hessians([fit.lane.at(fit.point) for fit in fits], expected=expected)
            for fit, hessian in zip(fits, hessians, strict=True):
                fit.renew(hessian)
    for fit in fits:
        fit.failed |= fit.wants_hessian


def deviances_by_cell(ends: Sequence[Descent]) -> Matrix | None:
    """Return a row for each fit, if the cells are few enough to have been kept apart.

    None also means that rounding has spoilt them, so that the rows must be scored one by one.
    """
    if ends[0].cell_deviances is None or not all(end.has_precise_deviance for end in ends):
        return None
    return np.array([end.cell_deviances for end in ends])


class SmoothSums(GlmSums, Protocol):
    """The further sums that REML needs, and from which a smooth fit's dispersion is measured."""

    def curvature_drifts(
        self, lanes: Sequence[Lane], inverses: Sequence[Gram], *, expected: bool
    ) -> list[Vector]:
        """Return, for each fit, the gradient of ``trace(V @ hessian)`` in its coefficients.

        That is X'(w' * diag(X V X')), where w' is the derivative of a row's curvature. Each
        of the ``inverses`` is V in the shape of the fit's Hessian.
        """

    def score_sums(self, lanes: Sequence[Lane], ceilings: Sequence[float]) -> list[ScoreSums]:
        """Return each fit's sums of scores and curvatures, with no row counting past a ceiling."""
