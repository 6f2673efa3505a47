"""The calibration slope, from sums that add.

It is fitted to the sample, and then takes one Newton step on all rows. In memory the sample is all
rows, so the step is nil and the slope is exact.
"""

from dataclasses import dataclass

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.errors import FitError
from outfold.report.exhibits.piece import Piece
from outfold.solvers.design import Design
from outfold.solvers.families import Family
from outfold.solvers.glm import fit_glm
from outfold.solvers.links import Link
from outfold.solvers.objective import Objective
from outfold.solvers.problem import Problem
from outfold.stats.calibration import are_equal, beyond_any_slope


@dataclass(frozen=True, eq=False)
class Slope:
    """A line through a ``model``'s predictions less their ``centre``, on the link scale."""

    model: str
    objective: Objective
    centre: float
    line: Vector

    @classmethod
    def of(cls, sample: Piece, model: str, family: Family) -> "Slope | None":
        """Return the sample's own line; None if it has none."""
        objective = Objective(family, Link(family.default_link))
        x, y, weight = _on_link_scale(sample, model, objective)
        if are_equal(x) or not (np.isfinite(x).all() and family.allows(y).all()):
            return None
        design = Design.of_columns((x - x.mean())[None], intercept=True)
        try:
            solution = fit_glm(Problem(design, y, weight, None, objective))
        except FitError:
            return None
        if solution.limits:
            return None
        slope = solution.coefficients[1]
        return cls(model, objective, x.mean(), np.array([solution.predictor(design).mean(), slope]))

    def sum(self, piece: Piece) -> Matrix:
        """Return the line's information and then its score, with shape (2, 3)."""
        x, y, weight = _on_link_scale(piece, self.model, self.objective)
        columns = np.array([np.ones(len(x)), x - self.centre])
        eta = self.line @ columns
        information = (columns * (weight * self.objective.curvature(y, eta))) @ columns.T
        return np.column_stack([information, columns @ (weight * self.objective.terms(y, eta)[1])])

    def finish(self, sums: Matrix) -> float:
        """Return the slope of all rows."""
        if not np.isfinite(sums).all():
            return np.nan
        return float(self.line[1] + np.linalg.lstsq(sums[:, :2], sums[:, 2])[0][1])


def _on_link_scale(piece: Piece, model: str, objective: Objective) -> tuple[Vector, Vector, Vector]:
    """Return the predictions, outcomes and weights, but for certain predictions that came true.

    Any other that has no place on the link scale is NaN, and so leaves no slope.
    """
    with np.errstate(all="ignore"):
        x = objective.link.predictor(piece.predicted[model])
    beyond = beyond_any_slope(x, piece.predicted[model], piece.observed)
    used = np.isfinite(x) | beyond
    return np.where(beyond, np.nan, x)[used], piece.observed[used], piece.weight[used]
