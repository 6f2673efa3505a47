"""Predictions that were made elsewhere, such as the tariff in force, as a model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from outfold.base.arrays import Vector
from outfold.base.errors import FitError, ModelError
from outfold.base.reasons import Unavailable
from outfold.base.serialization import Stored
from outfold.data.dataset import Dataset, Features
from outfold.data.names import quote_name
from outfold.engine.choices import REBASED_BY
from outfold.engine.fitted import Fitted, Prediction, Scaled
from outfold.engine.learner import Learner, Setting, SplitFit, SplitResult, Splits
from outfold.engine.rows import MemoryRows
from outfold.learners.fixed import FixedLearner
from outfold.metrics.checks import exposure_power, require_one_number
from outfold.models.context import Context
from outfold.models.lags import Lag, is_lag
from outfold.models.model import Model
from outfold.options.checks import yes_or_no
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import Formula
from outfold.terms.nodes import Call, Name
from outfold.terms.syntax import parse

IS_GIVEN = Unavailable("it is a column of predictions made elsewhere")

_FAR_FROM_A_CHANCE = 1.5
"""The distance from a half of 2 and -1. A linear model's chances stray less far beyond 0 and 1."""
_IN_STEP = 0.7
"""A total grows as the exposure to the power 1, and a rate to the power 0. This parts the two."""


@dataclass(eq=False, repr=False)
class Given(Model):
    """Predictions made elsewhere, on the response's scale.

    Args:
        column: The column that holds them, or a lag of one, such as ``lag(sales, 12)``.
        rate: Under exposure, whether the column is a rate and not a total.
        rebase: Whether to scale it to each training set's total, so that a loaded premium is
            judged on its shape.
    """

    word = "given"
    example = "tariff"
    column_settings = ("column",)

    column: str
    rate: bool | None = None
    rebase: bool = False

    def arguments(self) -> list[str]:
        return [str(self.lag or Name(str(self.column))), *super().arguments()[1:]]

    @property
    def lag(self) -> Call | None:
        """The call of ``lag()`` that was written in place of a column, if one was."""
        with suppress(ModelError):  # A column's name need not be a formula.
            if is_lag(written := parse(str(self.column))):
                return written
        return None

    def build(self, context: Context) -> Learner:
        response = context.roles.response
        lag = None if self.lag is None else Lag.of(self.lag, context.names, context.roles)
        column = context.names.resolve(str(self.column)) if lag is None else lag.label
        if column == response:
            raise ModelError(
                f"given({column}) is the response itself. Name a column of predictions."
            )
        rate = None if self.rate is None else yes_or_no(self.rate, "rate")
        rebase = yes_or_no(self.rebase, "rebase")
        is_past_response = lag is not None and lag.column == response
        return GivenLearner(response, column, rate, rebase, is_past_response)


@dataclass(frozen=True)
class GivenFit(Fitted, Stored):
    """Reads a ``column``, which under exposure is a total unless it is a ``rate``.

    If it ``is_score``, it orders the rows by their chance of an event, but is no probability.
    """

    column: str
    rate: bool
    is_score: bool = False

    def predict(self, rows: Features) -> Prediction:
        values = Evaluator(rows).finite_numbers(Name(self.column))
        if self.is_score:
            return Prediction(values, scores=values)
        return Prediction(values if self.rate or rows.exposure is None else values / rows.exposure)

    @property
    def reads_totals(self) -> bool:
        return not self.rate

    @property
    def has_fixed_order(self) -> bool:
        return True

    def as_additive(self) -> Unavailable:
        return IS_GIVEN


@dataclass(frozen=True)
class GivenLearner(Learner):
    """A column of predictions. With ``rebase``, it is scaled to each training set's total.

    If it ``is_past_response``, it cannot have been fitted to the rows that it predicts.
    """

    response: str
    column: str
    rate: bool | None = None
    rebase: bool = False
    is_past_response: bool = False

    @property
    def formulas(self) -> tuple[Formula, ...]:
        # As an offset, the column is never filled where it is missing.
        return (Formula(self.response, (), offsets=(Name(self.column),)),)

    @property
    def _fit(self) -> GivenFit:
        return GivenFit(self.column, bool(self.rate))

    def with_formula(self, formula: Formula) -> Self:
        raise ModelError("given() has no terms to select. Use it as a candidate of its own.")

    def check(self, data: Dataset, setting: Setting) -> None:
        require_one_number("given()", data)
        if self.rebase and data.classes:
            raise ModelError("rebase would scale chances past 1. Remove it, or fit an intercept.")
        limits, name = self._exposure_power(data), quote_name(self.column)
        if self.rate is None and limits is not None and limits[1] < _IN_STEP:
            raise ModelError(
                f"given({name}) is read as a total, but it does not grow in step with the exposure "
                f"{data.roles.exposure!r}. If it is per unit of exposure, as an annual premium is, "
                f"write given({name}, rate=true); if it is a total, write rate=false."
            )

    def _exposure_power(self, data: Dataset) -> tuple[float, float] | None:
        """Return limits for the power of the exposure at which the column grows, if known."""
        values = Evaluator(data.features).finite_numbers(Name(self.column))
        exposure = data.features.exposure
        with np.errstate(all="ignore"):
            return None if exposure is None else exposure_power(np.log(values), exposure)

    def cautions(self, data: Dataset) -> list[tuple[str, str]]:
        cautions = []
        if not self.is_past_response:
            message = (
                "These predictions were not cross-validated: if they were fitted to these rows, "
                "they look better than they are."
            )
            cautions.append(("not_cross_validated", message))
        if self._scores_in(data):
            message = (
                f"{self.column!r} lies far outside 0 to 1, so it is read as a score, which only "
                "orders the rows. To rank it, use --loss auc. To turn it into probabilities, use "
                f"the model calibrate(given({quote_name(self.column)}))."
            )
            cautions.append(("convention", message))
        if (
            self.rate
            and (limits := self._exposure_power(data)) is not None
            and limits[0] > _IN_STEP
        ):
            message = (
                f"{self.column!r} grows in step with the exposure, as a total would. If it is "
                "one, remove rate=true."
            )
            cautions.append(("convention", message))
        return cautions

    def _scores_in(self, data: Dataset) -> int:
        """Return how many rows hold a value that cannot be meant as the chance of an event."""
        if not data.classes:
            return 0
        values = self._fit.predict(data.features).values
        return int(np.count_nonzero(np.abs(values - 0.5) >= _FAR_FROM_A_CHANCE))

    def fit(self, train: Dataset, setting: Setting) -> Fitted:
        return self._fits(Splits.of_all(MemoryRows(train), setting))[0]

    @property
    def has_fast_route(self) -> bool:
        return True

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitResult]:
        return [SplitFit([fit], "given") for fit in self._fits(splits)]

    def _fits(self, splits: Splits) -> list[Fitted]:
        if not self.rebase:
            has_classes = bool(splits.rows.sample.classes)
            is_score = has_classes and splits.rows.reduce([self.column], self._scores_in) > 0
            return [replace(self._fit, is_score=is_score)] * len(splits)
        actual, expected = splits.totals([self.column], ActualAndExpected(self._fit)).T
        if not (expected > 0).all():
            raise FitError(f"{self.column!r} has no positive total to scale. Remove rebase.")
        return [Scaled(self._fit, factor, REBASED_BY) for factor in (actual / expected).tolist()]


def fits_nothing(learner: Learner) -> bool:
    """Return whether a model's predictions owe nothing to the training rows."""
    is_given = isinstance(learner, GivenLearner) and not learner.rebase
    return is_given or isinstance(learner, FixedLearner)


@dataclass(frozen=True)
class ActualAndExpected:
    """Each row's weighted response, and its weighted prediction."""

    fit: Fitted

    def __call__(self, data: Dataset) -> list[Vector]:
        return [data.weight * data.response, data.weight * self.fit.predict(data.features).values]
