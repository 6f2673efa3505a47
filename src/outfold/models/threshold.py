"""Any model of two classes, with the probability from which it is best to call the event."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from outfold.base.arrays import Integers, Vector
from outfold.base.errors import FitError, ModelError
from outfold.base.reasons import Unavailable
from outfold.base.serialization import stored_as
from outfold.data.dataset import Dataset, Features
from outfold.engine.additive import Additive
from outfold.engine.choices import THRESHOLD, Choices
from outfold.engine.fitted import Adjusted, Fitted, Prediction
from outfold.engine.learner import Learner, Setting
from outfold.engine.rows import Rows
from outfold.learners.selection.calibration import distinct_values, limits_of, within_limits
from outfold.metrics.checks import require_two_outcomes
from outfold.metrics.metric import ROUNDING, Forecast, Metric, Observed
from outfold.metrics.ratios import OfConfusion
from outfold.models.context import Context
from outfold.models.inner_rules import InnerPredictions, InnerRule
from outfold.models.model import Wrapper
from outfold.solvers.families import Family
from outfold.solvers.solution import Covariance

_BALANCED = OfConfusion("balanced_accuracy")
_MOST_TRIED = 100  # Thresholds, where each needs a pass over the rows: one for each percentile.


@dataclass(eq=False, repr=False)
class Threshold(Wrapper):
    """Any model of two classes, which calls the event from a probability learned in inner folds.

    That probability is the best for the study's loss or, if that loss calls no class, for balanced
    accuracy.

    Args:
        model: The model whose probabilities, or scores, are cut.
        folds: The inner folds: a number, or a scheme. By default, 5 of the study's kind.
    """

    word = "threshold"
    keeps_named_models = True

    _: KW_ONLY
    folds: Any = None

    def build(self, context: Context) -> Learner:
        models = (self.model.build(context),)
        return Thresholded(models, context.inner_folds(self.folds), context.family)


@dataclass(frozen=True, eq=False)
class Thresholded(InnerRule):
    """One model, with the threshold that does best. ``family`` is the study's."""

    family: Family

    @property
    def has_threshold(self) -> bool:
        return True

    def check(self, data: Dataset, setting: Setting) -> None:
        require_two_outcomes("threshold()", self.family, data)
        if self.lacks_chances and setting.loss.needs_chances:
            raise ModelError(
                f"The model in threshold() gives no probabilities, which the {setting.loss.title} "
                "needs. Use --loss balanced_accuracy, or wrap the model in calibrate()."
            )
        super().check(data, setting)

    def learn(self, inner: InnerPredictions, fits: Sequence[Fitted], setting: Setting) -> Fitted:
        (fit,), (forecast,), observed = fits, inner.forecasts, inner.observed
        if np.isnan(forecast.ordering).any():
            raise FitError("The classifier gives only labels, so there is no threshold to learn.")
        loss = setting.loss if setting.loss.calls_classes else _BALANCED
        values, places = distinct_values(
            within_limits(forecast.ordering, limits_of(forecast.ordering))
        )
        # Cut k calls the event from value k on. So the first calls every row, and the last none.
        lowest, highest = (0.0, 1.0) if forecast.scores is None else limits_of(values)
        cuts = (np.append(lowest, values) + np.append(values, highest)) / 2
        cuts[[0, -1]] = min(cuts[0], values[0]), max(cuts[-1], np.nextafter(values[-1], np.inf))
        losses = _losses_by_cut(loss, observed, forecast, places)
        # Of equally good cuts, as when several miss no event, the best balanced one is taken.
        is_best = losses <= losses.min() + ROUNDING * abs(losses.min())
        balance = np.where(is_best, _losses_by_cut(_BALANCED, observed, forecast, places), np.inf)
        best = np.argmax(is_best & (balance <= balance.min() + ROUNDING))
        learned_for = None if loss is setting.loss else loss.title
        gives_labels = forecast.scores is not None and not forecast.only_orders
        return ThresholdFit(fit, float(cuts[best]), learned_for, gives_labels)


def _losses_by_cut(
    metric: Metric, observed: Observed, forecast: Forecast, places: Integers
) -> Vector:
    """Return the metric's mean at each cut; infinity where it is undefined, or was not tried.

    ``places`` has each row's position among the distinct predictions.
    """
    count = int(places.max()) + 1
    if metric.adds:
        by_place = Observed(observed.values, observed.weight, places, count)
        uncalled, called = (
            metric.sums(by_place, replace(forecast, decided=np.full(len(places), call)))
            for call in (0.0, 1.0)
        )
        sums = np.zeros((count + 1, called.shape[1]))
        sums[1:] += uncalled.cumsum(axis=0)
        sums[:-1] += called[::-1].cumsum(axis=0)[::-1]
        losses = metric.mean(sums)
    else:
        losses = np.full(count + 1, np.inf)
        for cut in np.unique(np.linspace(0, count, _MOST_TRIED + 1).round().astype(np.intp)):
            losses[cut] = metric.of(observed, replace(forecast, decided=1.0 * (places >= cut)))
    return np.where(np.isnan(losses), np.inf, losses)


@stored_as(
    "threshold",
    fit="fitted",
    threshold="cut",
    learned_for="learned_for",
    gives_labels="gives_labels",
)
@dataclass(frozen=True, eq=False)
class ThresholdFit(Adjusted):
    """A fit that calls the event from a ``cut``, which was ``learned_for`` a metric or the loss.

    With ``gives_labels``, the cut is of a classifier's scores, and the predictions are 1 or 0.
    """

    cut: float
    learned_for: str | None
    gives_labels: bool

    def predict(self, rows: Features) -> Prediction:
        prediction = self.fitted.predict(rows)
        ordering = prediction.values if prediction.scores is None else prediction.scores
        decided = (ordering >= self.cut).astype(np.float64)
        values = decided if self.gives_labels else prediction.values
        return replace(prediction, values=values, decided=decided)

    @property
    def threshold(self) -> float:
        return 1.0 if self.gives_labels else self.cut

    def as_additive(self) -> Additive | Unavailable:
        return self.fitted.as_additive()

    def covariances(self, train: Rows) -> list[Covariance | Unavailable]:
        return self.fitted.covariances(train)

    def choices(self) -> Choices:
        aim = {} if self.learned_for is None else {"threshold for": self.learned_for}
        return {**self.fitted.choices(), THRESHOLD: self.cut, **aim}
