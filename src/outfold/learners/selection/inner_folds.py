"""Cross-validation inside one fold's training rows."""

import warnings
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Self, TypeAlias

import numpy as np

from outfold.base.arrays import Vector
from outfold.base.errors import FitError, SplitError, list_some
from outfold.base.serialization import NOT_STORED, Stored
from outfold.base.threads import caught_warnings, map_threads, spare_threads
from outfold.data.dataset import Dataset, Features
from outfold.engine.fitted import Choices, Fitted, Prediction, Wrapped
from outfold.engine.learner import Learner, Setting, SplitFit, Splits
from outfold.engine.outcome import REFIT, OutOfFold
from outfold.engine.rows import MemoryRows, Rows
from outfold.engine.run import Engine
from outfold.folds.folds import Folds
from outfold.folds.rolling import Rolling
from outfold.folds.scheme import SamplingUnits, Scheme
from outfold.folds.shuffled import KFold
from outfold.metrics.loss import Loss, Score, held_out

InnerFolds: TypeAlias = int | Scheme | None


def inner_folds(asked: InnerFolds, train: Rows, setting: Setting) -> Folds:
    """Return folds of the training rows that inherit the study's groups, time and strata."""
    scheme = setting.inner
    if isinstance(asked, KFold) and asked.stratify is None and isinstance(scheme, KFold):
        scheme = replace(asked, stratify=scheme.stratify)
    elif isinstance(asked, Scheme):
        scheme = asked
    elif isinstance(scheme, Rolling):
        scheme = replace(scheme, blocks=asked or scheme.blocks)
    elif isinstance(scheme, KFold):
        scheme = replace(
            scheme, k=asked or max(min(scheme.k, SamplingUnits.of(train.sample).count), 2)
        )
    try:
        return train.folds(scheme, setting.seed)
    except SplitError as error:
        if not isinstance(scheme, Rolling) or train.sample.time is None:
            raise FitError(f"Its inner folds cannot be made. {error}") from None
        raise FitError(
            "Its inner folds cannot be made: they follow time, and its training rows span too few "
            "periods. Start later with rolling(min_train=...), lower gap, or use a finer time. Or "
            "leave nothing to tune, by fixing the setting, as in penalty=0.001."
        ) from None


def inner_scores(
    learners: Sequence[Learner],
    names: Sequence[str],
    train: Rows,
    folds: Folds,
    setting: Setting,
    *,
    must_choose: bool = False,
) -> list[Score]:
    """Return each candidate's score. One that fails is reported, and scores infinity.

    If one ``must_choose`` and every score is infinite, the rows behind that are set aside.
    """
    setting = replace(setting, metrics=())
    by_rows = folds.kind in ("loo", "bootstrap")  # Their scores are no plain sums of splits' own.
    outcomes = Engine().run(learners, train, folds, setting, "predictions" if by_rows else "scores")
    _pass_on_troubles(dict(zip(names, outcomes, strict=True)), must_choose, train.in_memory)
    loss, unknown = setting.loss, Score.infinite(folds)
    entries = cache(partial(held_out, train.sample, folds))

    def score(outcome: OutOfFold) -> Score:
        if by_rows:
            return Score.of(loss, loss.sums(entries(), outcome.forecast), folds)
        return Score.of(loss, np.array([fit.held for fit in outcome.fits.values()]), folds)

    scores = [unknown if outcome.failures else score(outcome) for outcome in outcomes]
    scores = [unknown if np.isnan(one.mean) else one for one in scores]
    if not must_choose or any(np.isfinite(one.mean) for one in scores):
        return scores
    if not (train.in_memory and isinstance(loss, Loss)) or loss.needs_density:
        raise FitError(
            f"No candidate had a finite {loss.title} in the inner folds. Use another loss, or "
            "fewer folds."
        )
    message = "Every candidate had an infinite inner loss, so they were compared on the other rows."
    warnings.warn(message, stacklevel=1)
    observed, outcomes = entries(), Engine().run(learners, train, folds, setting, "predictions")
    losses = [
        None if one.failures else loss.losses(observed.values, one.forecast) for one in outcomes
    ]
    forecasts = (outcome.forecast for outcome in outcomes if not outcome.failures)
    certain = np.any([loss.certain_rows(observed.values, each) for each in forecasts], axis=0)
    totals = (None if one is None else observed.totals(np.where(certain, 0, one)) for one in losses)
    return [
        unknown
        if one is None
        else Score.of(loss, np.column_stack([one, observed.part_weights]), folds)
        for one in totals
    ]


def _pass_on_troubles(
    outcomes: Mapping[str, OutOfFold], must_choose: bool, in_memory: bool
) -> None:
    said = (
        text
        for outcome in outcomes.values()
        for fit in outcome.fits.values()
        for text in fit.warnings
    )
    for message in dict.fromkeys(said):
        warnings.warn(message, stacklevel=1)
    if not (failed := {name: one for name, one in outcomes.items() if one.failures}):
        return
    cause = next(iter(next(iter(failed.values())).failures.values()))
    if not in_memory:  # With its rows at hand, the candidate might have been fitted, and chosen.
        raise FitError(f"A candidate failed in an inner fold. {cause}")
    if must_choose and len(failed) == len(outcomes):
        raise FitError(f"Every candidate failed in an inner fold. {cause}")
    warnings.warn(
        f"{list_some(failed)} failed in an inner fold, so could not be chosen. {cause}",
        stacklevel=1,
    )


@dataclass(frozen=True, eq=False)
class PenaltyCurve(Stored):
    """Each penalty's inner ``Score.mean`` and ``Score.fold_se`` (NaN if none), simplest first."""

    penalties: Vector
    means: Vector
    fold_ses: Vector


@dataclass(frozen=True, eq=False)
class Chosen(Wrapped):
    """The fit of the ``learner`` that a wrapper chose, and what it chose."""

    chosen: Choices
    learner: Learner | None = field(default=None, metadata=NOT_STORED)
    curve: PenaltyCurve | None = None

    def predict(self, rows: Features) -> Prediction:
        return self.fitted.predict(rows)

    @property
    def predictor(self) -> Fitted:
        return self.fitted.predictor

    def choices(self) -> Choices:
        choices = dict(self.chosen)
        for key, value in self.fitted.choices().items():
            while key in choices and key != "terms":  # Of terms, the last selection is what counts.
                key = f"inner {key}"
            choices[key] = value
        return choices


Pick: TypeAlias = tuple[Learner, Choices] | tuple[Learner, Choices, PenaltyCurve]
Chooser: TypeAlias = Callable[[Rows, Setting], Pick]


class ChoosingLearner(Learner):
    """A learner that picks another by cross-validation on inner ``folds``, and then fits it."""

    folds: InnerFolds

    @abstractmethod
    def choose(self, train: Rows, setting: Setting) -> Pick:
        """Return the learner that does best within the training rows, and what to call it."""

    def fit(self, train: Dataset, setting: Setting) -> Chosen:
        pick = self.choose(MemoryRows(train), setting)
        return _chosen(pick, pick[0].fit(train, setting))

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitFit | str]:
        return choose_in_splits(self.choose, splits)


def _chosen(pick: Pick, fitted: Fitted) -> Chosen:
    return Chosen(fitted, pick[1], pick[0], *pick[2:])


def choose_in_splits(choose: Chooser, splits: Splits) -> list[SplitFit | str]:
    """Return the fit that each split chooses. Those that pick one model fit it together."""

    def of_split(position: int) -> tuple[Pick, tuple[str, ...]] | str:
        with caught_warnings() as caught:
            try:
                return choose(*splits.training(position)), tuple(dict.fromkeys(caught))
            except FitError as error:
                return str(error)

    on_threads = splits.rows.in_memory and not splits.setting.loss.is_users
    # One split left over would keep a single thread busy, so it gets all of them to itself.
    together = len(splits) - (len(splits) % spare_threads() == 1)
    picks = map_threads(of_split, range(together), on_threads * 20 * splits.rows.size * together)
    picks += map(of_split, range(together, len(splits)))
    results: list[SplitFit | str] = [pick if isinstance(pick, str) else "" for pick in picks]
    made = {position: pick for position, pick in enumerate(picks) if not isinstance(pick, str)}
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for position, (pick, _) in made.items():
        alike[pick[0].batch_key() or pick[0]].append(position)

    def fit_picked(positions: Sequence[int]) -> None:
        learners = [made[position][0][0] for position in positions]
        found = fit_or_refit(learners, splits.take(positions))
        for position, one in zip(positions, found, strict=True):
            if isinstance(one, SplitFit):
                pick, said = made[position]
                one = one.wrapped(partial(_chosen, pick), same_predictions=True)
                one = replace(one, warnings=(*said, *one.warnings))
            results[position] = one

    map_threads(fit_picked, list(alike.values()), on_threads * 20 * splits.rows.size * len(alike))
    return results


def fit_or_refit(learners: Sequence[Learner], splits: Splits) -> list[SplitFit | str]:
    """Return each split's fit of its own learner, all of one batch key.

    Refitting a declined split here spares making its choice again.
    """
    candidates = list(dict.fromkeys(learners))
    try:
        found = candidates[0].fit_splits(candidates, splits)
    except FitError as error:
        found = [str(error)] * len(splits)
    for position, (learner, one) in enumerate(zip(learners, found, strict=True)):
        if isinstance(one, SplitFit):
            found[position] = one.only(candidates.index(learner))
        elif splits.rows.in_memory:
            train, setting = splits.training(position)
            with suppress(FitError), caught_warnings() as caught:
                fit = learner.fit(train.sample, setting)
                found[position] = SplitFit([fit], REFIT, None, tuple(caught), one)
    return found
