"""The design that all folds share, and whether one fold's training rows can be trusted with it."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from outfold.arrays import Mask, Matrix, Vector
from outfold.engine.shortcut import Job, Shortcut
from outfold.folds.folds import Batch
from outfold.models.linear import linear_problem
from outfold.models.shortcuts.steady import steady_splits
from outfold.solvers.design import Design
from outfold.solvers.glm import Problem
from outfold.solvers.net_rows import is_wide
from outfold.solvers.objective import Objective
from outfold.solvers.rank import (
    SOUND_PIVOT,
    Triangle,
    factorise,
    factorise_columns,
    live_columns,
)
from outfold.solvers.solution import Solution, settle
from outfold.terms.encoder import Encoder
from outfold.terms.formula import Formula
from outfold.threads import one_blas_thread

POORLY_CONDITIONED = "its columns are nearly collinear, which calls for QR"
LOST_RANK = "some folds lose rank or are poorly conditioned"
_MOST_MATRIX_BYTES = 6e9


@dataclass(frozen=True)
class LinearShortcut(Shortcut):
    """A shortcut that builds the design once, from all rows."""

    formula: Formula
    objective: Objective

    penalised = False

    def run(self, job: Job) -> str | None:
        if reason := self.decline():
            return reason
        steady, moved = steady_splits(self.formula, job.data.features, job.folds)
        if moved is None:
            return self._run(job)
        job = replace(job, only=steady)
        if steady[:-1].mean() < 1 / 2 or not job.pending.any():
            return moved
        reason = self._run(job)
        return reason if job.pending.any() else moved

    def _run(self, job: Job) -> str | None:
        encoder, problem = linear_problem(self.formula, self.objective, job.data)
        if is_wide(problem.design):
            return "there are more columns than rows"
        matrices = 4 * min(job.folds.partitions[0].count, 32) if self.name != "leverage" else 4
        if 8 * matrices * problem.design.width**2 > _MOST_MATRIX_BYTES:
            return "a matrix for each fold would take too much memory"
        with one_blas_thread():
            return self.run_shared(job, encoder, problem)

    def decline(self) -> str | None:
        """Return why the folds cannot share one design, if they cannot."""
        if self.objective.family.fits_theta:
            return "theta is fitted in each fold"
        formula = self.formula
        variable = formula.changing_variable(penalised=self.penalised, besides=formula.splines)
        if variable is not None:
            return f"the columns of {variable} depend on the training rows"
        return None

    @abstractmethod
    def run_shared(self, job: Job, encoder: Encoder, problem: Problem) -> str | None:
        """Fill in the splits that are safe, and return why any others are left."""


def train_weight(problem: Problem, batch: Batch, fit: int) -> Vector:
    """Return the weights of one fit's training rows, with zeros for the other rows."""
    return np.asarray(problem.weight * batch.cells.train[fit][batch.cells.labels])


@dataclass(frozen=True, eq=False)
class Span:
    """What one fold's training rows can estimate. Without ``level_weights``, everything."""

    triangle: Triangle
    design: Design
    level_weights: Vector | None

    @classmethod
    def of(
        cls, gram: Matrix, whole: Triangle, design: Design, weight: Callable[[], Vector]
    ) -> "Span | None":
        """Return the fold's span if it lacks nothing, or only columns that vanish from it."""
        if (triangle := factorise_columns(gram, whole.kept, SOUND_PIVOT)) is not None:
            return cls(triangle, design, None)
        shift = design.column_shift
        triangle = factorise(gram, shift)
        vanished = len(live_columns(whole.gram, shift)) - len(live_columns(gram, shift))
        if triangle.smallest_pivot < SOUND_PIVOT or triangle.rank != whole.rank - vanished:
            return None
        return cls(triangle, design, design.level_weights(weight()))

    def settle(self, coefficients: Vector) -> Solution:
        """Return the solution that an optimum stands for."""
        return settle(coefficients, self.triangle, self.design, self.level_weights)


def vanished_levels(gram: Matrix, whole_diagonal: Vector) -> Mask:
    """Return the columns that some rows have, but none of the fold's training rows."""
    return np.asarray((np.diagonal(gram) == 0) & (whole_diagonal > 0))
