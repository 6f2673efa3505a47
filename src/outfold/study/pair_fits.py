"""Least squares without each pair of folds, all solved at once from the folds' cross-products."""

from dataclasses import dataclass

import numpy as np

from outfold.arrays import Integers, Matrix
from outfold.data.dataset import Dataset
from outfold.engine.learner import Learner, Setting
from outfold.models.glm import GlmLearner
from outfold.models.linear import linear_problem
from outfold.solvers.cells import Cells
from outfold.solvers.glm import Problem
from outfold.solvers.least_squares import CellMoments, moments_of
from outfold.solvers.rank import SOUND_PIVOT, factorise, is_sound
from outfold.stats.nested import PairsOut

# Beyond this width the solving outweighs the engine's cost for each fit, so nothing is gained.
_MOST_COLUMNS = 150


@dataclass(frozen=True, eq=False)
class LeastSquaresPairs:
    """A design that every fit shares, and the columns of it that all rows can estimate."""

    problem: Problem
    kept: Integers

    @classmethod
    def of(cls, learner: Learner, data: Dataset, setting: Setting) -> "LeastSquaresPairs | None":
        """Return the shortcut, if the model is plain least squares on a sound, fixed design."""
        if setting.method == "refit" or not isinstance(learner, GlmLearner):
            return None
        formula = learner.formula
        changes = formula.changing_variable() or data.features.incomplete & set(formula.columns)
        if changes or formula.log_response or not learner.objective.is_least_squares:
            return None
        problem = linear_problem(formula, learner.objective, data)[1]
        design = problem.design
        if not 0 < design.width <= _MOST_COLUMNS:
            return None
        gram = moments_of(design, problem.target, problem.weight).gram
        triangle = factorise(gram, design.column_shift)
        return cls(problem, triangle.kept) if is_sound(triangle, design, problem.weight) else None

    def predict(self, pairs: PairsOut) -> Matrix | None:
        """Return the table of ``PairsOut.arrange``; None if any fit is poorly conditioned."""
        problem, design, kept = self.problem, self.problem.design, self.kept
        cells = Cells(pairs.labels, ~pairs.held)
        by_cell = CellMoments.of(design, problem.target, problem.weight, cells)
        columns = np.append(kept, design.width)
        moments = np.tensordot(cells.train, by_cell.matrices[:, columns[:, None], columns], 1)
        scale = np.sqrt(np.diagonal(moments, axis1=1, axis2=2)[:, :-1, None])
        if not scale.all():
            return None
        grams = moments[:, :-1, :-1] / scale / scale.transpose(0, 2, 1)
        try:
            pivots = np.square(np.diagonal(np.linalg.cholesky(grams), axis1=1, axis2=2))
        except np.linalg.LinAlgError:
            return None
        if not pivots.min(initial=1) > SOUND_PIVOT:
            return None
        coefficients = np.zeros((pairs.count, design.width))
        coefficients[:, kept] = (np.linalg.solve(grams, moments[:, :-1, -1:] / scale) / scale)[
            ..., 0
        ]
        coefficients[:, 0] += by_cell.shift
        table = np.empty((cells.count, design.size))
        for block in design.blocks():
            for cell, rows, packed in cells.pieces(design, block):
                eta = packed.times(coefficients[pairs.fit_lacking[cell]])
                table[:, rows] = problem.with_offset(eta, rows)
        return table
