"""What ``calibrate``, ``stack`` and ``threshold`` share: rules learned from inner predictions.

Each cross-validates its models within the training rows, learns a small rule from the held-out
predictions, and applies it to those models' fits to all the training rows. Rules that wrap the
same model are fitted together, so that model is cross-validated once.
"""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from outfold.base.errors import FitError, ModelError
from outfold.data.dataset import Dataset
from outfold.engine.fitted import Fitted
from outfold.engine.learner import Learner, Setting, by_batch_key
from outfold.engine.predicting import forecast_of
from outfold.engine.resuming import Digest, UnknownIdentityError
from outfold.engine.rows import MemoryRows
from outfold.engine.run import Engine
from outfold.learners.selection.inner_folds import InnerFolds, inner_folds
from outfold.metrics.loss import Loss
from outfold.metrics.metric import Forecast, Observed
from outfold.models.given import fits_nothing
from outfold.terms.formula import Formula


@dataclass(frozen=True, eq=False)
class InnerPredictions:
    """The outcomes of the inner held-out rows, and each model's forecast of them."""

    observed: Observed
    forecasts: Sequence[Forecast]


@dataclass(frozen=True, eq=False)
class InnerRule(Learner):
    """Some ``models``, and a rule that is learned from their predictions in inner ``folds``."""

    models: tuple[Learner, ...]
    folds: InnerFolds

    @abstractmethod
    def learn(self, inner: InnerPredictions, fits: Sequence[Fitted], setting: Setting) -> Fitted:
        """Return the models' ``fits`` under the rule that their inner predictions give."""

    @property
    def parts(self) -> Sequence[Learner]:
        return self.models

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return tuple(dict.fromkeys(formula for part in self.models for formula in part.formulas))

    def with_formula(self, formula: Formula) -> Self:
        if len(self.formulas) > 1:
            raise ModelError(
                "The models have different terms, so terms cannot be selected around them. Put "
                "the selection inside, as in stack(screen(...), ...)."
            )
        return replace(self, models=tuple(model.with_formula(formula) for model in self.models))

    def check(self, data: Dataset, setting: Setting) -> None:
        for model in self.models:
            if model.has_threshold:
                raise ModelError(
                    "A threshold applies to the final probabilities, so it goes outside, as in "
                    "threshold(calibrate(y ~ x))."
                )
            model.check(data, _setting_for(model, setting))

    @property
    def is_fixed(self) -> bool:
        """Whether no model learns anything, so that every training row counts as held out."""
        return all(map(fits_nothing, self.models))

    @cached_property
    def model_keys(self) -> tuple[Hashable, ...]:
        """For each model, a key that is equal wherever its inner predictions would be."""
        return tuple(_key_of(model, self.folds) for model in self.models)

    def shared_work(self) -> Sequence[Hashable]:
        if self.is_fixed:
            return ()
        folds = _key_of(self.folds)
        on_paths = [(key, folds) for model in self.models if (key := model.batch_key())]
        return [(InnerRule, key) for key in (*self.model_keys, *on_paths)]

    def fit(self, train: Dataset, setting: Setting) -> Fitted:
        return self.fit_together([self], train, setting)[0]

    def fit_together(
        self, candidates: Sequence[Self], train: Dataset, setting: Setting
    ) -> Sequence[Fitted]:
        models = {
            key: model
            for rule in candidates
            for key, model in zip(rule.model_keys, rule.models, strict=True)
        }
        learners, keys = list(models.values()), list(models)
        fits: dict[Hashable, Fitted] = {}
        forecasts: dict[Hashable, Forecast] = {}
        for group in by_batch_key(learners):
            batch, batch_keys = [learners[i] for i in group], [keys[i] for i in group]
            of_batch = _setting_for(batch[0], setting)
            fitted = batch[0].fit_together(batch, train, of_batch)
            if self.is_fixed:
                observed = Observed.of(train)
                predicted = [forecast_of(fit, train, of_batch)[0] for fit in fitted]
            else:
                observed, predicted = _cross_validated(batch, self.folds, train, of_batch)
            fits |= zip(batch_keys, fitted, strict=True)
            forecasts |= zip(batch_keys, predicted, strict=True)
        return [
            rule.learn(
                InnerPredictions(observed, [forecasts[key] for key in rule.model_keys]),
                [fits[key] for key in rule.model_keys],
                setting,
            )
            for rule in candidates
        ]


class _InThisStudy(Digest):
    """A hash that need not outlast the study, so that it can know the user's code by identity."""

    def add(self, value: Any) -> None:
        try:
            super().add(value)
        except UnknownIdentityError:
            # Each model has its own copy of an estimator, which is known by its class and state.
            is_copied = hasattr(value, "fit") and not isinstance(value, type | Learner)
            state = getattr(value, "__dict__", None) if is_copied else None
            self.add(id(value) if state is None else (id(type(value)), state))


def _key_of(*values: object) -> Hashable:
    """Return a key that only equal values have."""
    try:
        return str(_InThisStudy(*values))
    except RecursionError:  # An estimator that holds itself.
        return object()


def _setting_for(model: Learner, setting: Setting) -> Setting:
    """Return the setting with a loss that the model can be checked and tuned by."""
    if model.lacks_chances and (setting.loss.needs_chances or setting.loss.needs_ordering):
        return replace(setting, loss=Loss("error"))
    return setting


def _cross_validated(
    learners: Sequence[Learner], asked: InnerFolds, train: Dataset, setting: Setting
) -> tuple[Observed, list[Forecast]]:
    """Return the outcomes of the inner held-out rows, and each learner's forecast of them."""
    rows, setting = MemoryRows(train), replace(setting, metrics=())
    folds = inner_folds(asked, rows, setting)
    held_out = Engine().hold_out(learners, rows, folds, setting, "predictions")
    held_out.pass_on_warnings()
    for outcome in held_out.outcomes.values():
        if outcome.failures:
            raise FitError(
                f"A fit failed in an inner fold. {next(iter(outcome.failures.values()))}"
            )
    return held_out.observed, [outcome.forecast for outcome in held_out.outcomes.values()]
