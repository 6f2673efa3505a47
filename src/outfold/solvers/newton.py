"""Newton's method for many fits of one GLM, which share each pass over the rows.

A fit keeps its factored Hessian until progress slows, and makes up for its age by Anderson
acceleration. Every fit converges fully: one that started from a fit to all rows would otherwise
remember its held-out rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from outfold.arrays import Mask, Matrix, Vector
from outfold.solvers.glm_rows import GlmSums
from outfold.solvers.rank import Triangle, factorise_columns

# On the largest change in any row's prediction, relative and absolute, before the last step.
TOLERANCE = 1e-7
_MOST_HALVINGS = 40
_NEARLY_LINEAR = 0.3
_SAME_HESSIAN = 1e-4  # Over steps this short, a new Hessian would be no better.
_MEMORY = 4


class Stepper(Protocol):
    """Turns a score into a step, using a Hessian that it keeps."""

    def step(self, coefficients: Vector, score: Vector) -> Vector:
        """Return the step to the optimum of the local quadratic model."""

    def renew(self, hessian: Matrix) -> bool:
        """Adopt a new Hessian, or return False if it is not positive definite."""

    def penalty(self, coefficients: Vector) -> float:
        """Return what is added to the half deviance."""


@dataclass
class PlainStepper:
    """Steps without a penalty, moving only the columns that ``triangle`` keeps."""

    triangle: Triangle

    def step(self, coefficients: Vector, score: Vector) -> Vector:
        return self.triangle.solve(score)

    def renew(self, hessian: Matrix) -> bool:
        triangle = factorise_columns(hessian, self.triangle.kept, 1e-12)
        self.triangle = triangle or self.triangle
        return triangle is not None

    def penalty(self, coefficients: Vector) -> float:
        return 0.0


@dataclass(frozen=True, eq=False)
class Descent:
    """Where each fit ended, and its deviance there by cell."""

    coefficients: Matrix
    converged: Mask
    deviance: Matrix


class _Fit:
    """One fit's progress: the best point so far, and the move being tried from it."""

    def __init__(
        self,
        sums: GlmSums,
        cells: Mask,
        start: Vector,
        stepper: Stepper,
        patience: float,
        near: float,
    ) -> None:
        self.sums, self.cells, self.stepper, self.patience = sums, cells, stepper, patience
        self.point, self.move = start.copy(), np.zeros_like(start)
        self.value, self.last_size, self.halvings = np.inf, np.inf, 0
        self.renewed_at = np.inf
        self.history: list[tuple[Vector, Vector]] = []
        self.converged = self.failed = False
        link, family = sums.objective.link, sums.objective.family
        weight = sums.cell_weight @ cells
        mean = abs(float(sums.cell_response @ cells / weight)) or 1.0
        self.reach = sums.reach / (1.0 if link.unitless else link.predictor(np.array(mean)))
        self.tolerance = max(TOLERANCE / min(max(mean, 1), 1e4), near)
        # The size of the terms that cancel in the deviance, and so of its rounding error.
        self.magnitude = weight * mean ** (2 - (2 if family.power is None else family.power))

    def size(self, step: Vector) -> float:
        """Return a bound on how far the step moves any row. A row has one level of each factor."""
        return float(np.maximum.reduceat(np.abs(step) * self.reach, self.sums.runs).sum())

    def advance(self, half_deviance: float, score: Vector) -> None:
        trial = self.point + self.move
        value = half_deviance + self.stepper.penalty(trial)
        slack = 1e-11 * (abs(self.value) + self.magnitude)
        if not (value <= self.value + slack and np.isfinite(value + score.sum())):
            # An accelerated move need not lead downhill; the plain step does.
            self.move = self.history[-1][1] if len(self.history) > 1 else self.move / 2
            self.halvings, self.history = self.halvings + 1, []
            self.failed = self.halvings > _MOST_HALVINGS or np.isinf(self.value)
            return
        self.point, self.value = trial, value
        step = self.stepper.step(trial, score)
        size = self.size(step)
        slow = self.halvings or size > self.patience * self.last_size
        if slow and size > self.tolerance and max(size, self.renewed_at) > _SAME_HESSIAN:
            if not self._renew():
                self.failed = True
                return
            step, self.history = self.stepper.step(trial, score), []
            self.renewed_at = size = self.size(step)
        # With nearly aliased columns, rounding moves the coefficients but not the fit.
        at_noise = self.last_size / 2 < size < 1e-4 and abs(step @ score) < 1e-20 * self.magnitude
        self.converged = bool(size <= self.tolerance or at_noise)
        self.move, self.last_size, self.halvings = step, size, 0
        if not self.converged and size < _NEARLY_LINEAR:
            self.history = [*self.history[1 - _MEMORY :], (trial + step, step)]
            self._accelerate()

    def _accelerate(self) -> None:
        """Aim for the mixture of recent ends whose steps most nearly cancel."""
        if len(self.history) < 2:
            return
        ends, steps = np.array(self.history).transpose(1, 0, 2)
        changes = (steps[-1] - steps[:-1]) * self.reach
        gram = changes @ changes.T
        gram.flat[:: len(gram) + 1] *= 1 + 1e-10
        _, mixture, failed = lapack.dposv(gram, changes @ (steps[-1] * self.reach))
        correction = mixture @ (ends[-1] - ends[:-1]) * (ends[-1] != 0)  # Zeros stay zero.
        if not failed and self.size(correction) < max(self.last_size, _SAME_HESSIAN):
            self.move = self.move - correction

    def _renew(self) -> bool:
        return any(
            self.stepper.renew(self.sums.hessians(self.point, self.cells, expected=expected)[0])
            for expected in (False, True)
        )


def descend(
    sums: GlmSums,
    train: Mask,
    start: Matrix,
    steppers: Sequence[Stepper],
    *,
    patience: float,
    passes: int,
    near: float = 0.0,
) -> Descent:
    """Return the optimum of each fit, on the cells marked in its row of ``train``.

    A fit's Hessian is renewed when its step is more than ``patience`` times the one before.
    To get only a starting point, give a step that is ``near`` enough.
    """
    fits = [_Fit(sums, *own, patience, near) for own in zip(train, start, steppers, strict=True)]
    deviance = np.zeros(train.shape)
    with np.errstate(all="ignore"):
        for _ in range(passes):
            active = [k for k, fit in enumerate(fits) if not (fit.converged or fit.failed)]
            if not active:
                break
            trials = np.array([fits[k].point + fits[k].move for k in active])
            halves, scores = sums.slopes(trials, train[active])
            deviance[active] = 2 * halves
            own_halves = halves.sum(axis=1, where=train[active]).tolist()
            for k, half, score in zip(active, own_halves, scores, strict=True):
                fits[k].advance(half, score)
    ends = np.array([fit.point + fit.move if fit.converged else fit.point for fit in fits])
    return Descent(ends, np.array([fit.converged for fit in fits]), deviance)
