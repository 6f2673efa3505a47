"""Newton's method for many fits of one GLM, which share each pass over the rows.

A fit keeps its factored Hessian until progress slows. Every fit converges fully: one that
started from a fit to all rows would otherwise remember its held-out rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from outfold.arrays import Mask, Matrix, Vector
from outfold.solvers.glm_rows import GlmSums
from outfold.solvers.rank import Triangle, factorise_columns

_TOLERANCE = 2e-8  # On the largest change in any row's linear predictor, before the last step.
_MOST_HALVINGS = 40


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
    """One fit's progress: the best point so far, and the step being tried from it."""

    def __init__(
        self, sums: GlmSums, cells: Mask, start: Vector, stepper: Stepper, patience: float
    ) -> None:
        self.sums, self.cells, self.stepper, self.patience = sums, cells, stepper, patience
        self.point, self.move = start.copy(), np.zeros_like(start)
        self.value, self.last_size, self.halvings = np.inf, np.inf, 0
        self.converged = self.failed = False
        link, family = sums.objective.link, sums.objective.family
        weight = sums.cell_weight[cells].sum()
        mean = np.abs(sums.cell_response[cells].sum(keepdims=True) / weight)
        self.unit = 1.0 if link.unitless else float(link.predictor(mean)[0]) or 1.0
        # The size of the terms that cancel in the deviance, and so of its rounding error.
        self.magnitude = weight * (float(mean[0]) or 1.0) ** (2 - (family.power or 2))

    def size(self, step: Vector) -> float:
        return float(np.abs(step) @ self.sums.reach) / self.unit

    def advance(self, halves: Vector, score: Vector) -> None:
        trial = self.point + self.move
        value = halves[self.cells].sum() + self.stepper.penalty(trial)
        slack = 1e-11 * (abs(self.value) + self.magnitude)
        if not (np.isfinite(value + score.sum()) and value <= self.value + slack):
            self.move /= 2
            self.halvings += 1
            self.failed = self.halvings > _MOST_HALVINGS or np.isinf(self.value)
            return
        self.point, self.value = trial, value
        step = self.stepper.step(trial, score)
        size = self.size(step)
        if size > _TOLERANCE and (self.halvings or size > self.patience * self.last_size):
            if not self._renew():
                self.failed, self.move = True, np.zeros_like(step)
                return
            step = self.stepper.step(trial, score)
            size = self.size(step)
        # With nearly aliased columns, rounding moves the coefficients but not the fit.
        at_noise = self.last_size / 2 < size < 1e-4 and abs(step @ score) < 1e-20 * self.magnitude
        self.converged = size <= _TOLERANCE or at_noise
        self.move, self.last_size, self.halvings = step, size, 0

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
) -> Descent:
    """Return the optimum of each fit, on the cells marked in its row of ``train``.

    A fit's Hessian is renewed when its step is more than ``patience`` times the one before.
    """
    fits = [_Fit(sums, *own, patience) for own in zip(train, start, steppers, strict=True)]
    deviance = np.zeros(train.shape)
    with np.errstate(all="ignore"):
        for _ in range(passes):
            active = [k for k, fit in enumerate(fits) if not (fit.converged or fit.failed)]
            if not active:
                break
            trials = np.array([fits[k].point + fits[k].move for k in active])
            halves, scores = sums.slopes(trials, train[active])
            deviance[active] = 2 * halves
            for k, half, score in zip(active, halves, scores, strict=True):
                fits[k].advance(half, score)
    ends = np.array([fit.point + fit.move if fit.converged else fit.point for fit in fits])
    return Descent(ends, np.array([fit.converged for fit in fits]), deviance)
