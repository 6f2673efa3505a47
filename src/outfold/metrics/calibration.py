"""Calibration, on the link scale.

The intercept is 0 if predictions have the right level, and more if they are too low. The slope is 1
if they spread as they should, and less if they overreach.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from outfold.base.arrays import Mask, Matrix, Vector
from outfold.base.errors import FitError, counted
from outfold.data.dataset import Dataset
from outfold.metrics.checks import require_numbers
from outfold.metrics.loss import Loss
from outfold.metrics.metric import ROUNDING, Forecast, Interval, Metric, Observed, enclosing
from outfold.solvers.families import Family
from outfold.solvers.fitting.lines import fit_line
from outfold.solvers.objective import Link, Objective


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
class CalibrationCoefficient(Metric):
    """A coefficient of a GLM of all held-out outcomes on their predictions, on the link scale."""

    family: Family = field(default_factory=Family)
    ranks, adds, lowest = False, False, -np.inf

    @property
    def title(self) -> str:
        return str(self).replace("_", " ")

    @property
    def objective(self) -> Objective:
        """The family with its usual link."""
        return Objective(self.family, Link(self.family.default_link))

    @abstractmethod
    def estimate(self, x: Vector, y: Vector, weight: Vector) -> tuple[float, Vector] | None:
        """Return the coefficient, and how it moves with each row's weight; None if there is none.

        ``x`` has the predictions on the link scale.
        """

    def for_study(
        self, family: Family, data: Dataset, mean_response: Callable[[], float]
    ) -> Metric:
        require_numbers(self, data)
        return replace(self, family=Loss.of_family(family).family or family)

    def why_undefined(self, observed: Observed, forecast: Forecast) -> str:
        if self.lacks_input(forecast):
            return super().why_undefined(observed, forecast)
        if (beyond := self._on_link_scale(observed, forecast)[2]).any():
            return (
                f"it made {counted(int(beyond.sum()), 'held-out prediction')} that cannot be "
                "calibrated, being certain and wrong, or out of range"
            )
        return "the outcomes do not vary, or the predictions separate them perfectly"

    def _on_link_scale(self, observed: Observed, forecast: Forecast) -> tuple[Vector, Mask, Mask]:
        """Return the predictions' links, the rows to fit, and the rows that rule out any fit."""
        with np.errstate(all="ignore"):
            x = self.objective.link.predictor(forecast.means)
        has_weight = observed.weighted(np.ones(len(x))) > 0
        beyond = beyond_any_slope(x, forecast.values, observed.values)
        return x, has_weight & np.isfinite(x), has_weight & beyond

    def sums(self, observed: Observed, forecast: Forecast) -> Matrix:
        totals = observed.totals(self._by_row(observed, forecast))
        return np.column_stack([totals, observed.part_weights])

    def pseudo_losses(self, observed: Observed, forecast: Forecast, pooled: Vector) -> Vector:
        return self._by_row(observed, forecast)

    def _by_row(self, observed: Observed, forecast: Forecast) -> Vector:
        """Return the coefficient plus each row's influence on it; NaN if there is none."""
        x, used, beyond = self._on_link_scale(observed, forecast)
        weight, values = observed.weighted(np.ones(len(x))), np.full(len(x), np.nan)
        if beyond.any() or not used.any() or (self.needs_spread and forecast.is_constant):
            return values
        if (estimate := self.estimate(x[used], observed.values[used], weight[used])) is None:
            return values
        coefficient, moves = estimate
        # A fit's level falls as its held-out outcomes rise, which alone makes a negative slope.
        if self.needs_spread and coefficient < 0 and vary_only_by_fold(observed, forecast):
            return values
        values[:] = coefficient
        values[used] += weight.sum() * moves
        return values

    def _fit(
        self, x: Vector, y: Vector, weight: Vector, slope: float | None
    ) -> tuple[tuple[float, float], Vector, Vector] | None:
        """Return ``fit_line``, and each row's score and weighted curvature, if finite."""
        objective = self.objective
        try:
            line = fit_line(x, y, weight, objective, slope)
        except FitError:
            return None
        if line is None:
            return None
        eta = line[0] + line[1] * x
        scores, curvature = objective.score_and_information(y, eta)
        if not objective.is_canonical:
            curvature = objective.curvature(y, eta)
        return line, scores, weight * curvature


@dataclass(frozen=True)
class CalibrationIntercept(CalibrationCoefficient):
    """The intercept when the slope is held at 1, which is called calibration in the large."""

    ideal = 0.0

    def __str__(self) -> str:
        return "calibration_intercept"

    def estimate(self, x: Vector, y: Vector, weight: Vector) -> tuple[float, Vector] | None:
        if (fit := self._fit(x, y, weight, 1.0)) is None:
            return None
        coefficients, scores, curvature = fit
        return coefficients[0], scores / curvature.sum()


@dataclass(frozen=True)
class CalibrationSlope(CalibrationCoefficient):
    """The slope, beside an intercept of its own."""

    needs_spread = True

    def __str__(self) -> str:
        return "calibration_slope"

    def why_undefined(self, observed: Observed, forecast: Forecast) -> str:
        is_flat = forecast.is_constant or vary_only_by_fold(observed, forecast)
        if is_flat and not self.lacks_input(forecast):
            return "the predictions vary only from one fold's fit to another's"
        return super().why_undefined(observed, forecast)

    def estimate(self, x: Vector, y: Vector, weight: Vector) -> tuple[float, Vector] | None:
        if are_equal(x) or (fit := self._fit(x, y, weight, None)) is None:
            return None
        coefficients, scores, curvature = fit
        x = x - curvature @ x / curvature.sum()
        return coefficients[1], x * scores / (curvature @ np.square(x))


def vary_only_by_fold(observed: Observed, forecast: Forecast) -> bool:
    """Return whether the folds hold several rows each, and give them all one prediction."""
    return observed.count < len(observed.values) and observed.is_flat_within_parts(forecast.values)
