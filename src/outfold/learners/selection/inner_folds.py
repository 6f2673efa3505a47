"""Cross-validation inside one fold's training rows."""

import warnings
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

import numpy as np

from outfold.base.arrays import Vector
from outfold.base.errors import FitError, SplitError, list_some
from outfold.base.reasons import Failed, Unavailable
from outfold.base.serialization import NOT_STORED, Stored
from outfold.base.threads import caught_warnings, map_threads, spare_threads
from outfold.data.dataset import Dataset, Features
from outfold.engine.additive import Additive
from outfold.engine.choices import TERMS, Choices
from outfold.engine.fitted import Fitted, Prediction, Wrapped
from outfold.engine.held_out import HeldOut
from outfold.engine.learner import Learner, Setting, SplitFit, SplitResult, Splits
from outfold.engine.rows import MemoryRows, Rows
from outfold.engine.run import Engine, fit_or_refit
from outfold.folds.folds import Folds
from outfold.folds.scheme import Scheme
from outfold.metrics.loss import Loss, Score

InnerFolds: TypeAlias = int | Scheme | None

_WORK_PER_ROW = 20  # A rough cost of one choice, from which map_threads decides if threads pay.


def inner_folds(asked: InnerFolds, train: Rows, setting: Setting) -> Folds:
    """Return folds of the training rows that inherit the study's groups, time and strata."""
    if isinstance(asked, Scheme):
        scheme = asked.as_inner(setting.inner)
    else:
        scheme = setting.inner.with_count(asked, train.sample)
    try:
        return train.folds(scheme, setting.seed)
    except SplitError as error:
        if not scheme.needs_time or train.sample.time is None:
            raise FitError(f"Its inner folds cannot be made. {error}") from None
        raise FitError(
            "Its inner folds cannot be made: they follow time, and its training rows span too few "
            "periods. Start later with rolling(min_train=...), lower its gap=, or give "
            "--time a finer column. Or fix the setting that is tuned, as in penalty=0.001."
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

    With ``must_choose``, if every score is infinite, the rows that made them so are left out.
    """
    setting = replace(setting, metrics=())
    held_out = Engine().hold_out(learners, train, folds, setting, "scores")
    held_out.pass_on_warnings()
    _report_failures(held_out, names, must_choose=must_choose)
    scores = [*map(held_out.score, held_out.outcomes)]
    if not must_choose or any(np.isfinite(score.mean) for score in scores):
        return scores
    loss = setting.loss
    if not (train.keeps_predictions and isinstance(loss, Loss)) or loss.needs_density:
        raise FitError(
            f"No candidate had a finite {loss.title} in the inner folds. Use another loss, or "
            "fewer folds."
        )
    message = "Every candidate had an infinite inner loss, so the rows to blame were not scored."
    warnings.warn(message, stacklevel=1)
    held_out = Engine().hold_out(learners, train, folds, setting, "predictions")
    return _scores_without_certain_rows(held_out, loss)


def _scores_without_certain_rows(held_out: HeldOut, loss: Loss) -> list[Score]:
    """Return each candidate's score, with no loss in rows where any was certain and wrong."""
    observed = held_out.observed
    forecasts = {position: held_out.outcomes[position].forecast for position in held_out.complete}
    is_certain = np.any(
        [loss.certain_rows(observed.values, forecast) for forecast in forecasts.values()], axis=0
    )
    scores = [Score.infinite(held_out.folds)] * len(held_out.outcomes)
    for position, forecast in forecasts.items():
        totals = observed.totals(np.where(is_certain, 0, loss.losses(observed.values, forecast)))
        sums = np.column_stack([totals, observed.part_weights])
        scores[position] = Score.of(loss, sums, held_out.folds)
    return scores


def _report_failures(held_out: HeldOut, names: Sequence[str], *, must_choose: bool) -> None:
    """Warn of the candidates that failed, or raise an error if no sound choice is left."""
    outcomes = dict(zip(names, held_out.outcomes.values(), strict=True))
    failed = {name: outcome for name, outcome in outcomes.items() if outcome.failures}
    if not failed:
        return
    first_failed = next(iter(failed.values()))
    cause = next(iter(first_failed.failures.values()))
    if not held_out.rows.can_refit:  # By refitting, it might have been fitted, and chosen.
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

    def at_horizon(self, time: float) -> Fitted | None:
        return (fitted := self.fitted.at_horizon(time)) and replace(self, fitted=fitted)

    def choices(self) -> Choices:
        choices = dict(self.chosen)
        for key, value in self.fitted.choices().items():
            while key in choices and key != TERMS:  # Of terms, the last selection is what counts.
                key = f"inner {key}"
            choices[key] = value
        return choices

    def as_additive(self) -> Additive | Unavailable:
        return self.fitted.as_additive()


@dataclass(frozen=True, eq=False)
class Winner:
    """The ``learner`` that did best in the inner folds, and the ``choices`` that describe it."""

    learner: Learner
    choices: Choices
    curve: PenaltyCurve | None = None

    def with_fit(self, fitted: Fitted) -> Chosen:
        """Return the learner's fit, with the record of its choice."""
        return Chosen(fitted, self.choices, self.learner, self.curve)


class ChoosingLearner(Learner):
    """A learner that picks another by cross-validation on inner ``folds``, and then fits it."""

    folds: InnerFolds

    @abstractmethod
    def choose(self, train: Rows, setting: Setting) -> Winner:
        """Return the learner that does best within the training rows."""

    def fit(self, train: Dataset, setting: Setting) -> Chosen:
        winner = self.choose(MemoryRows(train), setting)
        return winner.with_fit(winner.learner.fit(train, setting))

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitResult]:
        """Choose in each split. Those whose winners share a batch key then fit them together."""
        results: dict[int, SplitResult] = {}
        winners: dict[int, Winner] = {}
        warnings_of: dict[int, tuple[str, ...]] = {}

        def choose_in(position: int) -> None:
            with caught_warnings() as caught:
                try:
                    winners[position] = self.choose(*splits.training(position))
                except FitError as error:
                    results[position] = Failed(str(error))
            warnings_of[position] = tuple(dict.fromkeys(caught))

        def fit_winners(positions: Sequence[int]) -> None:
            learners = [winners[position].learner for position in positions]
            fits = fit_or_refit(learners, splits.take(positions))
            for position, result in zip(positions, fits, strict=True):
                if isinstance(result, SplitFit):
                    result = result.wrapped(winners[position].with_fit, same_predictions=True)
                    result = replace(result, warnings=(*warnings_of[position], *result.warnings))
                results[position] = result

        on_threads = splits.rows.in_memory and not splits.setting.loss.is_users
        work = _WORK_PER_ROW * splits.rows.size if on_threads else 0
        side_by_side = len(splits)
        if side_by_side % spare_threads() == 1:  # The split left over gets all threads to itself.
            side_by_side -= 1
        map_threads(choose_in, range(side_by_side), work * side_by_side)
        for position in range(side_by_side, len(splits)):
            choose_in(position)

        batches: dict[Hashable, list[int]] = defaultdict(list)
        for position in sorted(winners):
            learner = winners[position].learner
            batches[learner.batch_key() or learner].append(position)
        map_threads(fit_winners, list(batches.values()), work * len(batches))
        return [results[position] for position in range(len(splits))]
