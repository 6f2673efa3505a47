"""The calibration slope: 1 if predictions spread as they should, and less if they overreach."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from outfold.base.arrays import Mask, Matrix, Vector
from outfold.base.errors import FitError, counted
from outfold.data.dataset import Dataset
from outfold.metrics.checks import require_numbers
from outfold.metrics.loss import Loss
from outfold.metrics.metric import ROUNDING, Forecast, Interval, Metric, Observed, enclosing
from outfold.solvers.design import Design
from outfold.solvers.families import Family
from outfold.solvers.glm import fit_glm
from outfold.solvers.objective import Link, Objective
from outfold.solvers.problem import Problem


def are_equal(predicted: Vector) -> bool:
    """Return whether the predictions are all the same, but for rounding."""
    return not len(predicted) or bool(np.ptp(predicted) <= ROUNDING * np.abs(predicted).max())


def beyond_any_slope(link_values: Vector, predicted: Vector, y: Vector) -> Mask:
    """Return the rows whose prediction has no place on the link scale, and is wrong.

    A prediction of 0 or 1 that comes true suits every positive slope, so it tells nothing.
    """
    return np.asarray(~np.isfinite(link_values) & (predicted != y))


def for_final_model(interval: Interval, slope: float, adjusted: float) -> Interval:
    """Return the interval, widened to hold the slope of the fit to all rows.

    Fits to fewer rows overreach more, so their ``slope`` is the lower. ``adjusted`` is Burman's
    estimate for all rows. It is too high for a model that memorises, so it counts up to 1. Where it
    is NaN, the rows may have doubled, and at most a standard error is allowed for that.

    >>> for_final_model(Interval(0.125, 0.25, 0.75), 0.5, 0.75)
    Interval(se=0.1875, lower=0.25, upper=1.125)
    """
    if np.isnan(adjusted) and slope > 0:
        adjusted = min(2 * slope / (1 + slope), slope + interval.se)
    if not slope < (final := min(adjusted, 1.0)):
        return interval
    # The error grows with the slope, though no more than halving the fits' noise could make it.
    growth = final / max(slope, final / 2) if final > 0 else 1.0
    margin = growth * (interval.upper - slope)
    return enclosing(interval, Interval(growth * interval.se, interval.lower, final + margin))


@dataclass(frozen=True)
class CalibrationSlope(Metric):
    """The slope of a GLM of all held-out outcomes on their predictions, on the link scale."""

    family: Family = field(default_factory=Family)
    ranks, adds, needs_spread, lowest = False, False, True, -np.inf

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

    def why_undefined(self, observed: Observed, forecast: Forecast) -> str:
        if self.lacks_input(forecast):
            return super().why_undefined(observed, forecast)
        if forecast.is_constant or vary_only_by_fold(observed, forecast):
            return "the predictions vary only from one fold's fit to another's"
        beyond = beyond_any_slope(self._link_values(forecast), forecast.values, observed.values)
        if beyond.any():
            return (
                f"it made {counted(int(beyond.sum()), 'held-out prediction')} that no slope can "
                "mend, being certain and wrong, or out of range"
            )
        return "the outcomes do not vary, or the predictions separate them perfectly"

    def _link_values(self, forecast: Forecast) -> Vector:
        with np.errstate(all="ignore"):
            return Link(self.family.default_link).predictor(forecast.means)

    def sums(self, observed: Observed, forecast: Forecast) -> Matrix:
        return np.column_stack(
            [observed.totals(self._slopes(observed, forecast)), observed.part_weights]
        )

    def pseudo_losses(self, observed: Observed, forecast: Forecast, pooled: Vector) -> Vector:
        return self._slopes(observed, forecast)

    def _slopes(self, observed: Observed, forecast: Forecast) -> Vector:
        """Return the slope plus each row's influence on it; NaN if there is no slope."""
        objective = Objective(self.family, Link(self.family.default_link))
        weight = np.ones(len(observed.values)) if observed.weight is None else observed.weight
        x = self._link_values(forecast)
        used, slopes = np.isfinite(x), np.full(len(x), np.nan)
        if forecast.is_constant or are_equal(x[used]):
            return slopes
        if beyond_any_slope(x, forecast.values, observed.values).any():
            return slopes
        x, y = x[used] - x[used].mean(), observed.values[used]
        problem = Problem(
            Design.of_columns(x[None], intercept=True), y, weight[used], None, objective
        )
        try:
            solution = fit_glm(problem)
        except FitError:
            return slopes
        if solution.limits:
            return slopes
        # A fit's level falls as its held-out outcomes rise, which alone makes a negative slope.
        if solution.coefficients[1] < 0 and vary_only_by_fold(observed, forecast):
            return slopes
        eta = solution.predictor(problem.design)
        curvature = problem.weight * objective.curvature(y, eta)
        x -= curvature @ x / curvature.sum()
        slopes[:] = solution.coefficients[1]
        slopes[used] += weight.sum() * x * objective.terms(y, eta)[1] / (curvature @ np.square(x))
        return slopes


def vary_only_by_fold(observed: Observed, forecast: Forecast) -> bool:
    """Return whether the folds hold several rows each, and give them all one prediction."""
    return observed.count < len(observed.values) and observed.is_flat_within_parts(forecast.values)
