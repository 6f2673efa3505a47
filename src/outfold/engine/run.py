"""The fold loop: ask for fits by a fast route, refit what was declined, and record both."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

import numpy as np

from outfold.base.arrays import Mask
from outfold.base.errors import DataError, FitError, ModelError, OutfoldError
from outfold.base.reasons import Failed, NoFit
from outfold.base.threads import caught_warnings, one_blas_thread
from outfold.engine.held_out import HeldOut
from outfold.engine.learner import (
    NO_ROUTE,
    Learner,
    Setting,
    SplitFit,
    SplitResult,
    Splits,
    by_batch_key,
    columns_of,
    needs_rows,
)
from outfold.engine.outcome import REFIT, FitRecord, OutOfFold, WorkRecord, distinct_reasons
from outfold.engine.refit import (
    WORKER_DIED,
    LocalWorkers,
    Shared,
    Task,
    Workers,
    describe_error,
    sklearn_configuration,
)
from outfold.engine.resuming import Journal, WorkFolder
from outfold.engine.rows import Rows
from outfold.engine.scoring import Wanted, score_splits
from outfold.folds.folds import Batch, Folds

LONG_SECONDS = 1800  # Work that will take longer than this gets a warning.
_WARM_UP_SECONDS = 4  # The first may have gone on imports and compiling, so they foretell nothing.
_MANY_SPLITS = 20  # With more, the remedy for slow refitting is to have fewer.
_MOST_MINUTES = 90  # Longer times are told in hours.


class Monitor:
    """Receives news of a run. This one ignores it."""

    def start(self, fits: int) -> None:
        """Hear how many fits the run has."""

    def advance(self, index: int, fits: int) -> None:
        """Hear that fits were finished for the model at ``index``."""

    def warn(self, index: int, message: str) -> None:
        """Hear that the model at ``index`` will take very long, or cannot be saved."""


@dataclass(frozen=True)
class Engine:
    """Where a run's fits are made, who hears of them, and where finished ones are kept."""

    workers: Workers = field(default_factory=LocalWorkers)
    monitor: Monitor = field(default_factory=Monitor)
    folder: WorkFolder | None = None

    def hold_out(
        self,
        learners: Sequence[Learner],
        rows: Rows,
        folds: Folds,
        setting: Setting,
        wanted: Wanted = "detail",
        *,
        only: Sequence[int] | None = None,
        splits: Sequence[int] | None = None,
    ) -> HeldOut:
        """Cross-validate the learners, or ``only`` those at some positions, on the folds.

        Given ``splits``, the others are left unfitted.
        """
        positions = range(len(learners)) if only is None else only
        # Leave-one-out may have no fit for each split, and a bootstrap reweights its entries.
        if wanted == "scores" and (folds.design.leaves_one_out or folds.design.resamples):
            wanted = "predictions"
        chosen = [learners[position] for position in positions]
        shared = Shared(rows.sample, folds, setting, wanted, sklearn_configuration())
        run = _Run(self, chosen, rows, shared)
        if splits is not None:
            for outcome in run.outcomes:
                outcome.pending &= np.isin(range(folds.count + 1), splits)
        try:
            if setting.method != "refit":
                for group in by_batch_key(chosen):
                    run.take_fast_route(group)
            run.refit()
        finally:
            run.journal.flush()
        outcomes = dict(zip(positions, run.outcomes, strict=True))
        return HeldOut(rows, folds, setting, outcomes, wanted)


class _Run:
    """The fold loop's state. A *group* lists the positions of candidates with one batch key."""

    def __init__(
        self, engine: Engine, learners: Sequence[Learner], rows: Rows, shared: Shared
    ) -> None:
        self.engine, self.learners, self.rows, self.shared = engine, learners, rows, shared
        self.outcomes = [
            OutOfFold(shared.folds, with_whole=shared.wanted == "detail") for _ in learners
        ]
        self.journal = Journal(engine.folder if rows.keeps_predictions else None, learners, shared)
        for index, record in self.journal.saved():
            self.outcomes[index].add(record)
        engine.monitor.start(sum(int(outcome.pending.sum()) for outcome in self.outcomes))

    def record(self, indices: Sequence[int], records: Sequence[WorkRecord]) -> None:
        """Add finished work to the outcomes, and save it."""
        for index, record in zip(indices, records, strict=True):
            self.outcomes[index].add(record)
            self.journal.save(index, record)

    def pending(self, group: Sequence[int]) -> Mask:
        """Return the splits that any of the models still lacks."""
        return np.asarray(np.any([self.outcomes[index].pending for index in group], axis=0))

    def take_fast_route(self, group: Sequence[int]) -> None:
        """Record what the candidates' fast route can fit, and why it leaves the rest."""
        if not (group := [index for index in group if self.outcomes[index].pending.any()]):
            return
        candidates = [self.learners[index] for index in group]
        folds, setting, wanted = self.shared.folds, self.shared.setting, self.shared.wanted
        if not candidates[0].has_fast_route:
            if any(part.has_fast_route for part in candidates[0].parts):
                self.record(group, [WorkRecord.of_declined([NO_ROUTE])] * len(group))
            return
        pace = self._pace(group, folds.design.fewer_splits)
        lacks_every_fold = self.pending(group)[:-1].all()
        with one_blas_thread():
            if folds.design.leaves_one_out and lacks_every_fold and not setting.needs_density:
                whole = self._splits(folds.whole_batch())
                self.record(group, _left_out_records(candidates, whole, wanted))
                pace.advance(pace.total - int(self.pending(group).sum()))
            for batch in folds.batches(self.pending(group)):
                records = _fast_records(candidates, self._splits(batch), wanted)
                self.record(group, records)
                pace.advance(len(records[0].splits))

    def _pace(self, group: Sequence[int], remedy: str) -> "Pace":
        splits = int(self.pending(group).sum())
        return Pace(self.engine.monitor, group[0], splits, remedy, models=len(group))

    def _splits(self, batch: Batch) -> Splits:
        return Splits(
            self.rows, batch, self.shared.setting, for_scores=self.shared.wanted == "scores"
        )

    def refit(self) -> None:
        """Refit every split that is still pending, from its own training rows."""
        groups = [group for group in by_batch_key(self.learners) if self.pending(group).any()]
        if not groups:
            return
        folds, workers = self.shared.folds, self.engine.workers
        remedy = "Use --jobs, fewer folds or a smaller grid."
        if folds.count > _MANY_SPLITS:
            remedy = folds.design.fewer_refits
        paces: dict[int, Pace] = {}
        for group in groups:
            paces |= dict.fromkeys(group, self._pace(group, remedy))
        crashed: set[int] = set()
        with closing(workers.run(self.shared, self._tasks(groups, crashed))) as finished:
            for task, records in finished:
                self.record(task.indices, records)
                if records[0].fits[task.split].failure == WORKER_DIED:
                    crashed.update(task.indices)
                paces[task.indices[0]].advance(1, records[0].seconds / workers.jobs)

    def _tasks(self, groups: Sequence[Sequence[int]], crashed: set[int]) -> Iterator[Task]:
        """Yield the pending fits, but no more of a model once it is among the ``crashed``."""
        pending = np.array([outcome.pending for outcome in self.outcomes])
        # Split by split, so that every model's pace is known early.
        for split in np.flatnonzero(pending.any(axis=0)).tolist():
            for group in groups:
                indices = tuple(index for index in group if pending[index, split])
                # A model that kills workers is already unranked, and each death costs a restart.
                if indices and indices[0] not in crashed:
                    yield Task(tuple(self.learners[index] for index in indices), indices, split)


@dataclass
class Pace:
    """Watches one stretch of work, of ``total`` splits for each of ``models`` models."""

    monitor: Monitor
    index: int
    total: int
    remedy: str
    models: int = 1
    done: int = 0
    warned: bool = False
    spent: float = 0.0
    started: float = field(default_factory=time.monotonic)

    def advance(self, splits: int, seconds: float | None = None) -> None:
        """Count finished splits, and warn once if the rest will take too long.

        Give their ``seconds`` if other work has been going on since this stretch began.
        """
        self.monitor.advance(self.index, splits * self.models)
        self.done += splits
        self.spent = time.monotonic() - self.started if seconds is None else self.spent + seconds
        left = self.spent * (self.total - self.done) / max(self.done, 1)
        if left > LONG_SECONDS and self.spent > _WARM_UP_SECONDS and not self.warned:
            self.warned = True
            self.monitor.warn(
                self.index,
                f"its {self.total:,} fits will take about {_in_words(left)}. {self.remedy}",
            )


def _in_words(seconds: float) -> str:
    if seconds > 60 * _MOST_MINUTES:
        return f"{seconds / 3600:,.1f} hours"
    return f"{seconds / 60:.0f} minutes"


def _fast_records(
    candidates: Sequence[Learner], splits: Splits, wanted: Wanted
) -> list[WorkRecord]:
    """Return each candidate's record of one batch of splits, by ``Learner.fit_splits``.

    In memory, a split with no fit is left to be refitted. On partitions it has failed.
    """
    records = [WorkRecord.of_declined()] * len(candidates)
    try:
        results = candidates[0].fit_splits(candidates, splits)
        fits = {position: fit for position, fit in enumerate(results) if isinstance(fit, SplitFit)}
        if fits:
            records = score_splits(columns_of(candidates), splits, fits, wanted)
    except (FitError, DataError, ModelError) as error:
        if not splits.rows.can_refit and not isinstance(error, FitError):
            raise
        results = [Failed(describe_error(error))] * len(splits)  # Refitting reports it by fold.
    unfitted = {
        split: result
        for split, result in zip(splits.batch.splits.tolist(), results, strict=True)
        if not isinstance(result, SplitFit)
    }
    if splits.rows.can_refit:
        reasons = distinct_reasons(unfitted.values())
        return [replace(record, declined=(*record.declined, *reasons)) for record in records]
    failed = {split: FitRecord(failure=needs_rows(no_fit)) for split, no_fit in unfitted.items()}
    return [
        replace(record, splits=splits.batch.splits, fits={**record.fits, **failed})
        for record in records
    ]


def _left_out_records(
    candidates: Sequence[Learner], whole: Splits, wanted: Wanted
) -> list[WorkRecord]:
    """Return each candidate's record of the folds that ``Learner.leave_one_out`` can predict.

    ``whole`` is the fit to all rows.
    """
    result = None
    # A common scale needs each fold's fit's predictions of all rows, which this route lacks.
    if not (wanted == "detail" and whole.setting.ranks_across_folds):
        with suppress(OutfoldError):  # The next route meets the error again, and reports it.
            result = candidates[0].leave_one_out(candidates, whole, with_whole=wanted == "detail")
    if result is None:
        return [WorkRecord.of_declined()] * len(candidates)
    if isinstance(result, NoFit):
        return [WorkRecord.of_declined([result])] * len(candidates)
    return list(result)


def fit_or_refit(learners: Sequence[Learner], splits: Splits) -> list[SplitResult]:
    """Return each split's fit of its own learner. The learners share one batch key.

    It serves a wrapper that has already made a choice in each split. A declined split is refitted
    at once if its rows are in memory, since the fold loop would make the choice again.
    """
    candidates = list(dict.fromkeys(learners))
    try:
        results = candidates[0].fit_splits(candidates, splits)
    except FitError as error:
        results = [Failed(str(error))] * len(splits)
    for position, (learner, result) in enumerate(zip(learners, results, strict=True)):
        if isinstance(result, SplitFit):
            results[position] = result.only(candidates.index(learner))
        elif splits.rows.can_refit:
            train, setting = splits.training(position)
            with suppress(FitError), caught_warnings() as caught:
                fit = learner.fit(train.sample, setting)
                results[position] = SplitFit([fit], REFIT, warnings=tuple(caught), declined=result)
    return results
