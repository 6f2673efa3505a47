"""Plain refitting of one split: the definition of the right answer."""

import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from outfold.arrays import RowIndex
from outfold.data.dataset import Dataset
from outfold.engine.fitted import Remark
from outfold.engine.learner import Learner, columns_of
from outfold.engine.outcome import REFIT, FitRecord, Record
from outfold.engine.predicting import forecast_of, placed
from outfold.engine.scoring import Judge, Wanted, fit_record, keeps_all_rows
from outfold.engine.setting import Setting
from outfold.errors import OutfoldError, shorten
from outfold.folds.folds import Folds
from outfold.rows import MemoryRows
from outfold.stats.metric import Forecast
from outfold.warned import caught_warnings


@dataclass(frozen=True, eq=False)
class Shared:
    """What every task of a run needs, so that it can go to each worker once.

    ``configuration`` is scikit-learn's, which no other thread or process would otherwise have.
    """

    data: Dataset
    folds: Folds
    setting: Setting
    wanted: Wanted
    configuration: Mapping[str, Any] | None = None

    def for_sending(self) -> "Shared":
        """Return a copy without what the folds have cached, which workers do not need."""
        return replace(self, folds=replace(self.folds))


def sklearn_configuration() -> Mapping[str, Any] | None:
    """Return this thread's configuration of scikit-learn, if that is in use."""
    return sys.modules["sklearn"].get_config() if "sklearn" in sys.modules else None


@dataclass(frozen=True, eq=False)
class Task:
    """Candidates with one batch key, to fit on one split. ``indices`` place them in the run."""

    learners: tuple[Learner, ...]
    indices: tuple[int, ...]
    split: int


def describe_error(error: Exception) -> str:
    """Return an exception as one line for a note."""
    text = shorten(" ".join(str(error).split()), 400)
    if not text and error.__traceback__ is not None:
        function = traceback.extract_tb(error.__traceback__)[-1].name
        return f"{type(error).__name__}, with no message, in {function}()."
    return text if isinstance(error, OutfoldError) else f"{type(error).__name__}: {text}"


def run_task(shared: Shared, task: Task) -> list[Record]:
    """Return each model's record. A failure or a warning is part of it, never lost."""
    started = time.monotonic()
    with caught_warnings() as caught, _configured(shared.configuration):
        try:
            records = _fit_and_score(shared, task.learners, task.split)
        except Exception as error:
            records = [Record.failed(task.split, describe_error(error))]
    if len(records) < len(task.learners):  # Find out which candidate is at fault.
        return [run_task(shared, replace(task, learners=(one,)))[0] for one in task.learners]
    said, seconds = tuple(dict.fromkeys(caught)), time.monotonic() - started
    return [
        replace(
            one, fits={task.split: replace(one.fits[task.split], warnings=said)}, seconds=seconds
        )
        for one in records
    ]


def _configured(configuration: Mapping[str, Any] | None) -> AbstractContextManager[Any]:
    if configuration is None or configuration == sklearn_configuration():
        return nullcontext()
    import sklearn

    context: AbstractContextManager[Any] = sklearn.config_context(**configuration)
    return context


def _fit_and_score(shared: Shared, candidates: Sequence[Learner], split: int) -> list[Record]:
    folds, setting = shared.folds, shared.setting.for_split(shared.folds, split)
    data = shared.data.select(columns_of(candidates))
    train, judge = folds.training(data, split), Judge(data, folds, setting)
    rows, entries = (np.arange(0), slice(0)) if split == folds.count else folds.entries(split)
    held_out, records = data.take(rows), []
    for fitted in candidates[0].fit_together(candidates, train, setting):
        record, pieces = FitRecord(), list[tuple[RowIndex, Forecast]]()
        remarks: tuple[Remark, ...] = ()
        if len(rows):
            forecast, remarks = forecast_of(fitted, held_out, setting)
            pieces = [(rows, forecast)]
        if shared.wanted == "scores":
            record, pieces = FitRecord(held=judge.held(split, forecast)), []
        elif shared.wanted == "detail":
            trained = slice(None) if split == folds.count else folds.train(split)
            everywhere = Forecast.joined(
                len(data), [(trained, forecast_of(fitted, train, setting)[0]), *pieces]
            )
            record = fit_record(
                fitted, judge.sums(split, everywhere), split, folds, MemoryRows(train)
            )
            if keeps_all_rows(folds, split, setting):
                record = replace(record, on_all_rows=everywhere)
            if setting.ranks_across_folds and len(rows):
                pieces = [(rows, placed(everywhere, rows, data))]
        predictions = [(entries, forecast) for _, forecast in pieces]
        records.append(
            Record(REFIT, np.array([split]), predictions, {split: replace(record, remarks=remarks)})
        )
    return records
