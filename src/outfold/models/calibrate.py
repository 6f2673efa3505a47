"""Any model, corrected by how its held-out predictions compared with the outcomes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from outfold.base.errors import FitError
from outfold.data.dataset import Dataset
from outfold.data.target import target_kind
from outfold.engine.additive import Additive
from outfold.engine.fitted import Fitted
from outfold.engine.learner import Learner, Setting
from outfold.learners.selection.calibration import (
    CalibratedFit,
    IsotonicFit,
    Line,
    RisingCurve,
    limits_of,
    limits_of_classes,
    on_link_scale,
    within_limits,
)
from outfold.metrics.calibration import are_equal, vary_only_by_fold
from outfold.metrics.checks import require_in_range
from outfold.models.context import Context
from outfold.models.inner_rules import InnerPredictions, InnerRule
from outfold.models.model import Sweep, Wrapper
from outfold.models.spelling import read_family
from outfold.options.checks import one_of
from outfold.solvers.families import Family
from outfold.solvers.objective import LINKS, PROBABILITY_LINKS, Link, Objective


@dataclass(eq=False, repr=False)
class Calibrate(Wrapper):
    """Any model, with a correction that is learned from inner held-out predictions.

    Args:
        model: The model to correct. A classifier that has only scores gains probabilities.
        method: ``"slope"`` fits an intercept and a slope on the link scale, ``"level"`` only the
            intercept, and ``"isotonic"`` a rising curve.
        folds: The inner folds: a number, or a scheme. By default, 5 of the study's kind.
    """

    word = "calibrate"
    keeps_named_models = True

    method: str | Sweep = "slope"
    _: KW_ONLY
    folds: Any = None

    def build(self, context: Context) -> Learner:
        method = one_of(self.method, "method", ("slope", "level", "isotonic"))
        family = context.family
        if family.name != "binomial":  # Chances stay chances, even those of a regression.
            family = read_family(self.named_family() or family).provisional
        models = (self.model.build(context),)
        return Calibrated(models, context.inner_folds(self.folds), method, family)


@dataclass(frozen=True, eq=False)
class Calibrated(InnerRule):
    """One model, corrected by a ``method`` to the least deviance in a ``family``."""

    method: str
    family: Family

    @property
    def lacks_chances(self) -> bool:
        return False

    def check(self, data: Dataset, setting: Setting) -> None:
        super().check(data, setting)
        require_in_range(self.family, data)

    def learn(self, inner: InnerPredictions, fits: Sequence[Fitted], setting: Setting) -> Fitted:
        (fit,), (forecast,), observed = fits, inner.forecasts, inner.observed
        y, weight = observed.values, observed.weighted(np.ones(len(observed.values)))
        # A classifier that has only labels is corrected from their ones and zeros.
        reads_scores = forecast.scores is not None and not np.isnan(forecast.scores).any()
        predicted = forecast.ordering if reads_scores else forecast.values
        link, is_own_link = self._link(fit, has_several_classes=predicted.ndim == 2)
        objective = Objective(self.family, link)

        if self.method == "isotonic":
            predicted = within_limits(predicted, limits_of(predicted)).reshape(len(y), -1)
            outcomes = target_kind(range(predicted.shape[1])).outcomes(y)
            objective = Objective(self.family, Link(self.family.default_link))
            pairs = zip(predicted.T, outcomes, strict=True)
            curves = tuple(RisingCurve.fit(*pair, weight, objective) for pair in pairs)
            return IsotonicFit(fit, curves, reads_scores)

        if self.method == "level" and reads_scores:
            raise FitError(
                "This model gives scores, not probabilities, so method=level cannot calibrate it. "
                "Use method=slope."
            )
        linear = predicted if reads_scores else on_link_scale(predicted, link)
        limits = None if is_own_link else limits_of(linear)
        if linear.ndim == 2 and not reads_scores:
            limits = limits_of_classes(linear)
        fit_line = partial(Line.fit, linear, y, weight, objective, limits=limits)
        has_no_spread = are_equal(predicted) or vary_only_by_fold(observed, forecast)
        line = fit_line(1.0 if self.method == "level" or has_no_spread else None)
        # A fit's level falls as its held-out outcomes rise, so noise gets a negative slope. Only
        # given predictions can truly run the wrong way.
        if line.slope < 0 and not self.is_fixed:
            line = fit_line(0.0)
        return CalibratedFit(fit, line, reads_scores)

    def _link(self, fit: Fitted, *, has_several_classes: bool) -> tuple[Link, bool]:
        """Return the link to correct on, and whether the fit is a sum of terms inside it."""
        if has_several_classes:
            return Link("log"), False
        suited = set(LINKS) - set(PROBABILITY_LINKS)
        if self.family.name == "binomial":
            suited = {*PROBABILITY_LINKS, "log"}
        additive = fit.as_additive()
        if isinstance(additive, Additive) and additive.link in suited and additive.is_plain:
            return Link(additive.link), True
        return Link(self.family.default_link), False
