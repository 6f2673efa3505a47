"""Cross-validation inside one fold's training rows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from outfold.arrays import Mask
from outfold.data.dataset import Dataset, Features
from outfold.engine.learner import Choices, Coefficients, Fitted, Learner, Prediction, Setting
from outfold.engine.outcome import OutOfFold
from outfold.engine.run import Engine
from outfold.errors import FitError, SplitError, list_some
from outfold.folds.assign import Units
from outfold.folds.folds import Folds
from outfold.folds.rolling import Rolling
from outfold.folds.scheme import Scheme
from outfold.folds.shuffled import KFold
from outfold.stats.scores import HeldOut, Score

InnerFolds: TypeAlias = int | Scheme | None


def inner_folds(asked: InnerFolds, train: Dataset, setting: Setting) -> Folds:
    """Return folds of the training rows that inherit the study's groups, time and strata."""
    scheme = setting.inner
    if isinstance(asked, KFold) and asked.stratify is None and isinstance(scheme, KFold):
        scheme = replace(asked, stratify=scheme.stratify)
    elif isinstance(asked, Scheme):
        scheme = asked
    elif isinstance(scheme, Rolling):
        scheme = replace(scheme, blocks=asked or scheme.blocks)
    elif isinstance(scheme, KFold):
        scheme = replace(scheme, k=asked or max(min(scheme.k, Units.of(train).count), 2))
    try:
        return scheme.realise(train, setting.seed)
    except SplitError as error:
        if not isinstance(scheme, Rolling) or train.time is None:
            raise FitError(f"Its inner folds cannot be made. {error}") from None
        raise FitError(
            "Its inner folds cannot be made: they follow time, and its training rows span too few "
            "periods. Start later with rolling(min_train=...), lower gap, or use a finer time."
        ) from None


def inner_scores(
    learners: Sequence[Learner],
    names: Sequence[str],
    train: Dataset,
    folds: Folds,
    setting: Setting,
    *,
    must_choose: bool = False,
) -> list[Score]:
    """Return each candidate's score. One that fails is reported, and scores infinity.

    If one ``must_choose`` and every score is infinite, the rows behind that are set aside.
    """
    outcomes = Engine().run(learners, train, folds, setting, detail=False)
    said = (text for outcome in outcomes for own in outcome.warnings.values() for text in own)
    for message in dict.fromkeys(said):
        warnings.warn(message, stacklevel=1)
    if failed := {name: own for name, own in zip(names, outcomes, strict=True) if own.failures}:
        cause = next(iter(next(iter(failed.values())).failures.values()))
        if must_choose and all(outcome.failures for outcome in outcomes):
            raise FitError(f"Every candidate failed in an inner fold. {cause}")
        message = f"{list_some(failed)} failed in an inner fold, so could not be chosen. {cause}"
        warnings.warn(message, stacklevel=1)
    held_out = HeldOut(train, folds, setting.loss)

    def score(outcome: OutOfFold, counted: Mask | None = None) -> Score:
        if outcome.failures:
            return Score(np.inf, np.full(folds.count, np.inf), held_out)
        losses = held_out.losses(outcome.predicted)
        return held_out.score(losses if counted is None else np.where(counted, losses, 0))

    scores = [score(outcome) for outcome in outcomes]
    if not must_choose or any(np.isfinite(own.mean) for own in scores):
        return scores
    message = "Every candidate had an infinite inner loss, so they were compared on the other rows."
    warnings.warn(message, stacklevel=1)
    finite = [np.isfinite(held_out.losses(own.predicted)) for own in outcomes if not own.failures]
    return [score(outcome, np.all(finite, axis=0)) for outcome in outcomes]


@dataclass(frozen=True, eq=False)
class Chosen(Fitted):
    """The ``learner`` that a wrapper chose, and its fit."""

    learner: Learner
    fitted: Fitted
    chosen: Choices

    def predict(self, rows: Features) -> Prediction:
        return self.fitted.predict(rows)

    def choices(self) -> Choices:
        choices = dict(self.chosen)
        for key, value in self.fitted.choices().items():
            while key in choices and key != "terms":  # Of terms, the last selection is what counts.
                key = f"inner {key}"
            choices[key] = value
        return choices

    def coefficients(self) -> Coefficients | None:
        return self.fitted.coefficients()
