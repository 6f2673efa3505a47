"""What a model leaves unexplained, on its link scale."""

from dataclasses import dataclass

import numpy as np

from outfold.arrays import Integers, Vector, totals_by
from outfold.data.columns import rank_values
from outfold.data.dataset import Dataset
from outfold.models.linear import linear_problem
from outfold.solvers.glm import fit_glm
from outfold.solvers.objective import Objective
from outfold.terms.formula import Formula

_WIDEST_BASE = 3_000


@dataclass(frozen=True, eq=False)
class Residuals:
    """Working residuals and their weights.

    Under a log link, their weighted mean over some rows is actual over expected, less 1.
    ``pull`` marks the rows whose response is at the edge of its range. ``actual`` and ``expected``
    are the response and its fitted mean, and ``prior`` is the rows' own weight.
    """

    values: Vector
    weight: Vector
    pull: Vector
    group: Integers | None
    actual: Vector
    expected: Vector
    prior: Vector

    @classmethod
    def of(cls, formula: Formula, objective: Objective, train: Dataset) -> "Residuals":
        """Return the residuals of a GLM; of its intercept, if the terms would leave none."""
        problem = linear_problem(formula, objective, train)[1]
        if formula.terms and problem.design.width > min(len(train) / 2, _WIDEST_BASE):
            problem = linear_problem(formula.with_terms(()), objective, train)[1]
        eta = problem.with_offset(fit_glm(problem).predictor(problem.design))
        with np.errstate(all="ignore"):
            information = objective.curvature(problem.y, eta, expected=True)
            values = objective.terms(problem.y, eta)[1] / information
        usable = np.isfinite(eta) & np.isfinite(values)
        weight = np.where(usable, information, 0) * train.weight / train.prior_weight.mean()
        values, pull = np.where(usable, values, 0), objective.pull(problem.y)
        expected, prior = np.where(usable, objective.link.mean(eta), 0), usable * train.weight
        return cls(values, weight, pull, train.group, problem.y, expected, prior)

    def by_level(self, codes: Integers, count: int) -> tuple[Vector, Vector]:
        """Return each level's weight and mean residual."""
        weights = totals_by(codes, self.weight, count)
        totals = np.bincount(codes, self.weight * self.values, count)
        return weights, totals / np.where(weights > 0, weights, 1)

    def within_variance(self, codes: Integers, count: int) -> float | None:
        """Return the variance per unit of weight within levels. A group's rows count as one."""
        weights, means = self.by_level(codes, count)
        observations = [(codes, self.weight, self.values)]
        if self.group is not None:
            keys, cells = rank_values(self.group.astype(np.int64) * count + codes)
            observations.insert(
                0, ((keys % count).astype(np.intp), *self.by_level(cells, len(keys)))
            )
        for levels, weight, values in observations:
            if (freedom := np.count_nonzero(weight) - np.count_nonzero(weights)) > 0:
                return float(weight @ np.square(values - means[levels]) / freedom)
        return None
