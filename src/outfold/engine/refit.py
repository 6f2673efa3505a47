"""Plain refitting of one split: the definition of the right answer."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from outfold.data.dataset import Dataset, Features
from outfold.data.prepare import describe_rows
from outfold.engine.learner import Fitted, Learner, Prediction, Setting, columns_of
from outfold.engine.outcome import FoldFit
from outfold.errors import FitError, OutfoldError, shorten
from outfold.folds.folds import Folds
from outfold.stats.loss import Loss


@dataclass(frozen=True, eq=False)
class Shared:
    """What every task of a run needs, so that it can go to each worker once."""

    data: Dataset
    folds: Folds
    setting: Setting
    detail: bool

    def for_sending(self) -> "Shared":
        """Return a copy without what the folds have cached, which workers do not need."""
        return replace(self, folds=replace(self.folds))


@dataclass(frozen=True, eq=False)
class Task:
    """Models of one kin to fit on one split. ``places`` are their positions in the run."""

    learners: tuple[Learner, ...]
    places: tuple[int, ...]
    split: int


def describe_error(error: Exception) -> str:
    """Return an exception as one line for a note."""
    text = shorten(" ".join(str(error).split()), 400)
    return text if isinstance(error, OutfoldError) else f"{type(error).__name__}: {text}"


def run_task(shared: Shared, task: Task) -> list[FoldFit]:
    """Return each model's fit. A failure or a warning is part of the result, never lost."""
    started = time.monotonic()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for category in (DeprecationWarning, PendingDeprecationWarning, ResourceWarning):
            warnings.simplefilter("ignore", category)
        try:
            fits = _fit_and_score(shared, task.learners, task.split)
        except Exception as error:
            fits = [FoldFit(failure=describe_error(error))]
    if len(fits) < len(task.learners):  # Find out which of the kin is at fault.
        return [run_task(shared, replace(task, learners=(one,)))[0] for one in task.learners]
    said = tuple(dict.fromkeys(shorten(" ".join(str(w.message).split()), 300) for w in caught))
    seconds = time.monotonic() - started
    return [replace(fit, warnings=said, seconds=seconds) for fit in fits]


def checked_prediction(fitted: Fitted, rows: Features) -> Prediction:
    """Return the model's prediction, refusing NaN."""
    prediction = fitted.predict(rows)
    if (undefined := np.isnan(prediction.values).reshape(len(rows), -1).any(axis=1)).any():
        raise FitError(f"It predicted NaN for {describe_rows(rows.rows[undefined])}.")
    return prediction


def _fit_and_score(shared: Shared, kin: Sequence[Learner], split: int) -> list[FoldFit]:
    folds, setting = shared.folds, shared.setting
    train = data = shared.data.select(columns_of(kin))
    held_out = None
    if split != folds.count:
        train, held_out = data.take(folds.train(split)), data.take(folds.held_out(split))
        setting = setting.for_fold(*folds.repeat_and_fold(split))
    fits = kin[0].fit_kin(kin, train, setting)
    return [_score(fitted, train, held_out, setting.loss, shared.detail) for fitted in fits]


def _score(
    fitted: Fitted, train: Dataset, held_out: Dataset | None, loss: Loss, detail: bool
) -> FoldFit:
    if held_out is None:
        own = checked_prediction(fitted, train.features).values
        mean = loss.mean(train.response, own, train.weight)
        fit = FoldFit(None, mean, mean, likelihood=fitted.likelihood(train, own))
    else:
        prediction = checked_prediction(fitted, held_out.features)
        fit = FoldFit(prediction.values, remarks=prediction.remarks)
        if detail:
            own = checked_prediction(fitted, train.features).values
            on_train = loss.mean(train.response, own, train.weight)
            on_held_out = loss.mean(held_out.response, prediction.values, held_out.weight)
            share = held_out.weight.sum() / (held_out.weight.sum() + train.weight.sum())
            overall = (1 - share) * on_train + share * on_held_out
            fit = replace(fit, train_loss=on_train, overall_loss=overall)
    return (
        replace(fit, choices=fitted.choices(), coefficients=fitted.coefficients())
        if detail
        else fit
    )
