"""Corrections of a model's predictions, and how each is learned from predictions and outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax, softmax

from outfold.base.arrays import Integers, Matrix, Vector, totals_by
from outfold.base.reasons import Unavailable
from outfold.base.serialization import Stored, stored_as
from outfold.data.dataset import Features
from outfold.engine.additive import Additive
from outfold.engine.choices import CALIBRATION_INTERCEPT, CALIBRATION_SLOPE, Choices
from outfold.engine.fitted import Adjusted, Coefficients, Prediction, Wrapped
from outfold.metrics.metric import ROUNDING
from outfold.solvers.fitting.lines import fit_line
from outfold.solvers.objective import Link, Objective

_BEYOND_THE_REST = float(np.log(2))
"""A prediction of 0 is read as half the least other one, as a count of 0 is read as a half."""


@stored_as("line", link="link.name", intercept="intercept", slope="slope", limits="limits")
@dataclass(frozen=True, eq=False)
class Line(Stored):
    """An intercept and a slope on the scale of a link. Several classes have an intercept each.

    ``limits`` stand in for minus and plus infinity there. Without them, what was certain stays so.
    With several classes, they bound the finite values too.
    """

    link: Link
    intercept: Vector
    slope: float
    limits: tuple[float, float] | None

    def __call__(self, linear: Vector) -> Vector:
        """Return the corrected means of values on the link's scale."""
        if self.limits is not None:
            linear = _limited(linear, self.limits)
        corrected = self.intercept + (self.slope * linear if self.slope else np.zeros(linear.shape))
        return softmax(corrected, axis=1) if linear.ndim == 2 else self.link.mean(corrected)

    @classmethod
    def fit(
        cls,
        linear: Vector,
        y: Vector,
        weight: Vector,
        objective: Objective,
        slope: float | None,
        limits: tuple[float, float] | None,
    ) -> Self:
        """Return the line of least deviance. A ``slope`` that is given is held fixed."""
        if limits is not None:
            linear = _limited(linear, limits)
        elif not (is_finite := np.isfinite(linear)).all():
            linear, y, weight = linear[is_finite], y[is_finite], weight[is_finite]
        if not len(y):
            return cls(objective.link, np.zeros(1), 1.0, limits)
        if linear.ndim == 2:
            return cls(objective.link, *_fit_softmax(linear, y, weight, slope), limits)
        return cls(objective.link, *_fit_line(linear, y, weight, objective, slope), limits)


def on_link_scale(predicted: Vector, link: Link) -> Vector:
    """Return the predictions' links. One at or past the end of the link's range is infinite."""
    if link.unitless:
        predicted = np.clip(predicted, 0, np.inf if link.name == "log" else 1)
    with np.errstate(all="ignore"):
        return link.predictor(predicted)


def limits_of(linear: Vector) -> tuple[float, float]:
    """Return values just beyond the finite ones, for predictions of 0 and of 1."""
    finite = linear[np.isfinite(linear)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    return float(low - _BEYOND_THE_REST), float(high + _BEYOND_THE_REST)


def limits_of_classes(logs: Matrix) -> tuple[float, float]:
    """Return the logs of the least chance that so many outcomes can test, and of 1.

    Several classes often get far smaller chances, and one that came true would flatten the slope.
    """
    return -float(np.log(logs.size)), 0.0


def within_limits(linear: Vector, limits: tuple[float, float]) -> Vector:
    """Return the values with the limits in place of minus and plus infinity."""
    return np.nan_to_num(linear, nan=np.nan, neginf=limits[0], posinf=limits[1])


def _limited(linear: Vector, limits: tuple[float, float]) -> Vector:
    return np.clip(linear, *limits) if linear.ndim == 2 else within_limits(linear, limits)


def _fit_line(
    linear: Vector, y: Vector, weight: Vector, objective: Objective, slope: float | None
) -> tuple[Vector, float]:
    """Return the intercept and slope of a GLM of the outcomes on the predictions' links."""
    mean = np.average(y, weights=weight)
    # Predictions that separate the outcomes would get an infinite slope. As in Platt's scaling,
    # the outcomes are then moved toward their mean, as far as two more rows would move them.
    for outcomes in (y, y + (mean - y) * 2 / (len(y) + 2)):
        if (line := fit_line(linear, outcomes, weight, objective, slope)) is not None:
            return np.array(line[:1]), line[1]
    return np.zeros(1), 1.0  # There is one outcome only, and so nothing to correct by.


def _fit_softmax(
    linear: Matrix, y: Vector, weight: Vector, slope: float | None
) -> tuple[Vector, float]:
    """Return the a, (classes,), and b of least log loss under softmax(a + b * linear).

    One more row's weight is shared among all classes, so that a and b are finite.
    """
    from scipy.optimize import minimize

    rows, classes = linear.shape
    targets = (np.eye(classes)[y.astype(np.intp)] * rows + 1 / classes) / (rows + 1)
    shares, spread = weight / weight.sum(), float(linear.std()) or 1.0

    def slope_at(point: Vector) -> float:
        return float(point[-1]) / spread if slope is None else slope

    def loss_and_gradient(point: Vector) -> tuple[float, Vector]:
        logs = log_softmax(point[:-1] + slope_at(point) * linear, axis=1)
        residuals = np.exp(logs) - targets
        by_slope = shares @ (residuals * linear).sum(axis=1) / spread if slope is None else 0.0
        return -shares @ (targets * logs).sum(axis=1), np.append(shares @ residuals, by_slope)

    start, options = np.zeros(classes + 1), {"gtol": ROUNDING}
    point = minimize(loss_and_gradient, start, jac=True, method="BFGS", options=options).x
    return point[:-1], slope_at(point)


@stored_as("rising_curve", predicted="predicted", corrected="corrected")
@dataclass(frozen=True, eq=False)
class RisingCurve(Stored):
    """Straight pieces between points, and level beyond them."""

    predicted: Vector
    corrected: Vector

    def __call__(self, predicted: Vector) -> Vector:
        """Return the corrected values."""
        return np.interp(predicted, self.predicted, self.corrected)

    @classmethod
    def fit(cls, predicted: Vector, y: Vector, weight: Vector, objective: Objective) -> Self:
        """Return the isotonic regression, which has the least deviance in every family.

        If an end of it would be certain, each end gets one more row, of the mean outcome.
        """
        from scipy.optimize import isotonic_regression

        predicted, y, weight = (values[weight > 0] for values in (predicted, y, weight))
        distinct, codes = distinct_values(predicted)
        weights, totals = totals_by(codes, weight), totals_by(codes, weight * y)
        curve = isotonic_regression(totals / weights, weights=weights)
        if objective.edge(curve.x[[0, -1]]).any():
            totals[[0, -1]] += totals.sum() / len(y)
            weights[[0, -1]] += weight.mean()
            curve = isotonic_regression(totals / weights, weights=weights)
        corners = np.union1d(curve.blocks[:-1], curve.blocks[1:] - 1)
        return cls(distinct[corners], curve.x[corners])


def distinct_values(predicted: Vector) -> tuple[Vector, Integers]:
    """Return the predictions that differ by more than rounding, in order, and each one's place."""
    distinct, codes = np.unique(predicted, return_inverse=True)
    is_new = np.append(True, np.diff(distinct) > ROUNDING * np.abs(distinct[1:]))
    return distinct[is_new], (np.cumsum(is_new) - 1)[codes]


@stored_as("calibrated", fit="fitted", line="line", reads_scores="reads_scores")
@dataclass(frozen=True, eq=False)
class CalibratedFit(Adjusted):
    """A fit corrected by a ``line``. If it ``reads_scores``, they serve as the link's values."""

    line: Line
    reads_scores: bool

    def predict(self, rows: Features) -> Prediction:
        prediction = self.fitted.predict(rows)
        if self.reads_scores:
            linear = _ordering(prediction)
        else:
            linear = on_link_scale(prediction.values, self.line.link)
        return Prediction(self.line(linear), prediction.remarks)

    def choices(self) -> Choices:
        intercept = self.line.intercept.squeeze().tolist()
        corrections = {CALIBRATION_INTERCEPT: intercept, CALIBRATION_SLOPE: self.line.slope}
        return {**self.fitted.choices(), **corrections}

    def coefficients(self) -> Coefficients | None:
        coefficients, line = self.fitted.coefficients(), self.line
        if coefficients is None or line.limits is not None or coefficients.link != line.link.name:
            return None
        return coefficients.mapped(line.intercept.item(), line.slope)

    def as_additive(self) -> Additive | Unavailable:
        if isinstance(inner := self.fitted.as_additive(), Unavailable):
            return inner
        if self.line.limits is not None:
            return Unavailable("it is calibrated on another scale than that on which its terms add")
        return inner.mapped(self.line.intercept.item(), self.line.slope)


@stored_as("isotonic", fit="fitted", curves="curves", reads_scores="reads_scores")
@dataclass(frozen=True, eq=False)
class IsotonicFit(Wrapped):
    """A fit corrected by a rising curve, or by one for each of several classes."""

    curves: Sequence[RisingCurve]
    reads_scores: bool

    def predict(self, rows: Features) -> Prediction:
        prediction = self.fitted.predict(rows)
        values = _ordering(prediction) if self.reads_scores else prediction.values
        if values.ndim == 1:
            return Prediction(self.curves[0](values), prediction.remarks)
        pairs = zip(self.curves, values.T, strict=True)
        chances = np.column_stack([curve(of_class) for curve, of_class in pairs])
        return Prediction(chances / chances.sum(axis=1, keepdims=True), prediction.remarks)

    def coefficients(self) -> None:
        return None

    def as_additive(self) -> Unavailable:
        return Unavailable(
            "its isotonic correction bends the sum of its terms, as method=slope would not"
        )


def _ordering(prediction: Prediction) -> Vector:
    return prediction.values if prediction.scores is None else prediction.scores
