"""The calibration slope: 1 if predictions spread as they should, and less if they overreach."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.data.dataset import Dataset
from outfold.errors import FitError
from outfold.solvers.design import Design
from outfold.solvers.families import Family
from outfold.solvers.glm import fit_glm
from outfold.solvers.links import Link
from outfold.solvers.objective import Objective
from outfold.solvers.problem import Problem
from outfold.stats.checks import require_numbers
from outfold.stats.loss import Loss
from outfold.stats.metric import Forecast, Metric, Observed


@dataclass(frozen=True)
class CalibrationSlope(Metric):
    """The slope of a GLM of all held-out outcomes on their predictions, on the link scale."""

    family: Family = field(default_factory=Family)
    ranks, adds, lowest = False, False, -np.inf

    def __str__(self) -> str:
        return "calibration_slope"

    @property
    def title(self) -> str:
        return "calibration slope"

    def for_study(
        self, family: Family, data: Dataset, mean_response: Callable[[], float]
    ) -> Metric:
        require_numbers(self, data)
        return CalibrationSlope(Loss.of_family(family).family or family)

    def sums(self, observed: Observed, forecast: Forecast) -> Matrix:
        return np.column_stack(
            [observed.totals(self._slopes(observed, forecast)), observed.part_weights]
        )

    def pseudo_losses(self, observed: Observed, forecast: Forecast, pooled: Vector) -> Vector:
        return self._slopes(observed, forecast)

    def _slopes(self, observed: Observed, forecast: Forecast) -> Vector:
        """Return the slope plus each row's influence on it; NaN if there is no slope.

        Rows predicted at a limit, 0 or 1, have no place on the link scale, and are left out.
        """
        objective = Objective(self.family, Link(self.family.default_link))
        weight = np.ones(len(observed.values)) if observed.weight is None else observed.weight
        with np.errstate(all="ignore"):
            x = objective.link.predictor(forecast.values)
        used, slopes = np.isfinite(x), np.full(len(x), np.nan)
        if not used.any() or np.ptp(x[used]) <= 1e-9 * np.abs(x[used]).max():
            return slopes
        x, y = x[used] - x[used].mean(), observed.values[used]
        problem = Problem(
            Design.of_columns(x[None], intercept=True), y, weight[used], None, objective
        )
        try:
            solution = fit_glm(problem)
        except FitError:
            return slopes
        if not solution.limits:
            eta = solution.predictor(problem.design)
            curvature = problem.weight * objective.curvature(y, eta)
            x -= curvature @ x / curvature.sum()
            slopes[:] = solution.coefficients[1]
            slopes[used] += (
                weight.sum() * x * objective.terms(y, eta)[1] / (curvature @ np.square(x))
            )
        return slopes
