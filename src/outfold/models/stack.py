"""A weighted mean of several models, with the weights that do best on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

from outfold.base.arrays import Matrix, Vector
from outfold.base.errors import FitError, ModelError
from outfold.base.reasons import Unavailable
from outfold.base.serialization import Stored, stored_as
from outfold.data.dataset import Dataset, Features
from outfold.engine.choices import WEIGHTS, Choices, of_part
from outfold.engine.fitted import Fitted, Prediction
from outfold.engine.learner import Learner, Setting
from outfold.metrics.checks import require_in_range
from outfold.metrics.metric import ROUNDING
from outfold.models.context import Context
from outfold.models.inner_rules import InnerPredictions, InnerRule
from outfold.models.model import WrapperOfSeveral
from outfold.solvers.families import Family

_NO_CHANCES = (
    "stack() averages probabilities, and one of its models has only scores. Wrap that one in "
    "calibrate()."
)
_SEARCH = {"ftol": 1e-15, "maxiter": 500}  # So that it ends only when rounding stops it.


@dataclass(eq=False, repr=False, init=False)
class Stack(WrapperOfSeveral):
    """The weighted mean of several models that has the least deviance on inner held-out rows.

    Args:
        models: Two or more models. Their weights are at least 0, and sum to 1.
        folds: The inner folds: a number, or a scheme. By default, 5 of the study's kind.
    """

    word = "stack"

    folds: Any = None

    def __init__(self, *models: Any, folds: Any = None) -> None:
        if len(models) < 2:
            raise ModelError("stack() needs two or more models, as in stack(y ~ x, boost(y ~ x)).")
        self._set_parts(models)
        self.folds = folds

    def build(self, context: Context) -> Learner:
        models = tuple(model.build(context) for model in self.parts)
        return Stacked(models, context.inner_folds(self.folds), context.family.provisional)


@dataclass(frozen=True, eq=False)
class Stacked(InnerRule):
    """Several models, weighted for the least deviance in a ``family``."""

    family: Family

    def check(self, data: Dataset, setting: Setting) -> None:
        if self.lacks_chances:
            raise ModelError(_NO_CHANCES)
        super().check(data, setting)
        require_in_range(self.family, data)

    def learn(self, inner: InnerPredictions, fits: Sequence[Fitted], setting: Setting) -> Fitted:
        if any(forecast.scores is not None for forecast in inner.forecasts):
            raise FitError(_NO_CHANCES)
        y, family = inner.observed.values, self.family
        weight = inner.observed.weighted(np.ones(len(y)))
        predicted = np.array([forecast.values for forecast in inner.forecasts])
        if predicted.ndim == 3:
            # The log loss of the true class's chance is the binomial deviance of an event.
            predicted = predicted[:, np.arange(len(y)), y.astype(np.intp)]
            y = np.ones(len(y))
        return StackedFit(tuple(fits), best_weights(predicted, y, weight, family))


def best_weights(predicted: Matrix, y: Vector, weight: Vector, family: Family) -> Vector:
    """Return the w >= 0, with sum 1, for which w @ predicted has the least weighted deviance.

    ``predicted`` is (models, rows).

    >>> predicted, y = np.array([[0.0, 0.0], [4.0, 8.0]]), np.array([1.0, 2.0])
    >>> best_weights(predicted, y, np.ones(2), Family()).round(6).tolist()
    [0.75, 0.25]
    """
    from scipy.optimize import minimize

    if family.power != 0:  # So that the deviance is finite at any weights.
        highest = 1 - ROUNDING if family.name == "binomial" else np.inf
        predicted = np.clip(predicted, ROUNDING * (np.abs(predicted).mean() or 1.0), highest)
    equal = np.full(len(predicted), 1 / len(predicted))
    # With a deviance of 1 at the start, the search does not depend on any unit.
    shares = weight / (weight @ family.deviance(y, equal @ predicted) or 1.0)
    departures = predicted - equal @ predicted  # They keep the digits that a large mean would take.

    def deviance_and_gradient(weights: Vector) -> tuple[float, Vector]:
        mean = weights @ predicted / weights.sum()
        slopes = 2 * shares * (mean - y) / family.variance(mean)
        return float(shares @ family.deviance(y, mean)), departures @ slopes

    sums_to_one = {"type": "eq", "fun": lambda weights: weights.sum() - 1, "jac": np.ones_like}
    weights = minimize(
        deviance_and_gradient,
        equal,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(equal),
        constraints=sums_to_one,
        options=_SEARCH,
    ).x
    weights[weights < ROUNDING] = 0
    return np.asarray(weights / weights.sum())


@stored_as("stack", fits="fits", weights="weights")
@dataclass(frozen=True, eq=False)
class StackedFit(Fitted, Stored):
    """The mean of some ``fits``, by their ``weights``."""

    fits: tuple[Fitted, ...]
    weights: Vector

    @property
    def _used(self) -> list[tuple[float, Fitted]]:
        return [pair for pair in zip(self.weights.tolist(), self.fits, strict=True) if pair[0]]

    def predict(self, rows: Features) -> Prediction:
        weighted = [(weight, fit.predict(rows)) for weight, fit in self._used]
        remarks = {
            (remark.code, remark.columns): remark
            for _, prediction in weighted
            for remark in prediction.remarks
            if remark.code != "separation" or len(weighted) == 1  # A mean is seldom certain.
        }
        by_fit = [prediction.values for _, prediction in weighted]
        mean = np.average(by_fit, axis=0, weights=[weight for weight, _ in weighted])
        return Prediction(mean, tuple(remarks.values()))

    def columns_read(self, among: set[str], *, if_complete: bool = False) -> set[str]:
        read = (fit.columns_read(among, if_complete=if_complete) for fit in self.fits)
        return set[str]().union(*read)

    @property
    def knows_all_rows(self) -> bool:
        return all(fit.predictor.knows_all_rows for fit in self.fits)

    @property
    def needs_time_order(self) -> bool:
        return any(fit.needs_time_order for fit in self.fits)

    @property
    def reads_totals(self) -> bool:
        return any(fit.reads_totals for fit in self.fits)

    @property
    def is_data(self) -> bool:
        return all(fit.is_data for fit in self.fits)

    def choices(self) -> Choices:
        choices: dict[str, Any] = {WEIGHTS: self.weights.tolist()}
        for number, fit in enumerate(self.fits, 1):
            choices |= of_part(f"model {number}", fit.choices())
        return choices

    def log_density(self, rows: Dataset, predicted: Vector) -> Vector | None:
        """Return that of the mixture of the fits' distributions, if each has one."""
        units = 1.0 if rows.features.exposure is None else rows.features.exposure
        logs = []
        for weight, fit in self._used:
            if (density := fit.log_density(rows, fit.predict(rows.features).values)) is None:
                return None
            logs.append(np.log(weight) + density * units)
        return np.asarray(logsumexp(logs, axis=0) / units)

    def as_additive(self) -> Unavailable:
        return Unavailable("it is a weighted mean of several models")
