"""The fold loop: ask for fits by a fast route, refit what was declined, and record both."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from outfold.base.arrays import Mask
from outfold.base.errors import DataError, FitError, ModelError
from outfold.base.threads import one_blas_thread
from outfold.engine.held_out import HeldOut
from outfold.engine.learner import (
    NO_ROUTE,
    Learner,
    Setting,
    SplitFit,
    Splits,
    by_batch_key,
    columns_of,
    needs_rows,
)
from outfold.engine.outcome import REFIT, FitRecord, OutOfFold, WorkRecord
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
from outfold.engine.scoring import Wanted, left_out_records, score_splits
from outfold.folds.folds import Batch, Folds

LONG_SECONDS = 1800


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
    ) -> HeldOut:
        """Cross-validate the learners, or ``only`` those at some positions, on the folds."""
        positions = range(len(learners)) if only is None else only
        # These folds' scores are no plain sums of the splits' own.
        if wanted == "scores" and (folds.design.leaves_one_out or folds.design.resamples):
            wanted = "predictions"
        outcomes = self.run([learners[p] for p in positions], rows, folds, setting, wanted)
        return HeldOut(rows, folds, setting, dict(zip(positions, outcomes, strict=True)), wanted)

    def run(
        self,
        learners: Sequence[Learner],
        rows: Rows,
        folds: Folds,
        setting: Setting,
        wanted: Wanted = "detail",
    ) -> list[OutOfFold]:
        """Return each model's outcome on the folds."""
        run = _Run(
            self,
            learners,
            rows,
            Shared(rows.sample, folds, setting, wanted, sklearn_configuration()),
        )
        try:
            for group in by_batch_key(learners):
                if setting.method != "refit":
                    run.take_fast_route(group)
            run.refit()
        finally:
            run.journal.flush()
        return run.outcomes


class _Run:
    def __init__(
        self, engine: Engine, learners: Sequence[Learner], rows: Rows, shared: Shared
    ) -> None:
        self.engine, self.learners, self.rows, self.shared = engine, learners, rows, shared
        self.outcomes = [
            OutOfFold(shared.folds, with_whole=shared.wanted == "detail") for _ in learners
        ]
        self.journal = Journal(engine.folder if rows.in_memory else None, learners, shared)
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
        folds = self.shared.folds
        wanted = self.shared.wanted
        if not candidates[0].has_fast_route:
            if any(part.has_fast_route for part in candidates[0].parts):
                self.record(group, [_declined([NO_ROUTE])] * len(group))
            return
        remedy = folds.design.fewer_splits
        pace = Pace(
            self.engine.monitor, group[0], int(self.pending(group).sum()), remedy, len(group)
        )
        with one_blas_thread():
            if (
                folds.design.leaves_one_out
                and self.pending(group)[:-1].all()
                and not self.shared.setting.needs_density
            ):
                self.record(
                    group, left_out_records(candidates, self._splits(folds.whole_batch()), wanted)
                )
                pace.advance(pace.total - int(self.pending(group).sum()))
            for batch in folds.batches(self.pending(group)):
                records = _fast_records(candidates, self._splits(batch), wanted)
                self.record(group, records)
                pace.advance(len(records[0].splits))

    def _splits(self, batch: Batch) -> Splits:
        return Splits(
            self.rows, batch, self.shared.setting, for_scores=self.shared.wanted == "scores"
        )

    def refit(self) -> None:
        """Refit every split that is still pending, from its own training rows."""
        groups = [group for group in by_batch_key(self.learners) if self.pending(group).any()]
        folds, remedy = self.shared.folds, "Use --jobs, fewer folds or a smaller grid."
        if folds.count > 20:
            remedy = folds.design.fewer_refits
        paces, workers, deadly = dict[int, Pace](), self.engine.workers, set[int]()
        for group in groups:
            paces |= dict.fromkeys(
                group,
                Pace(
                    self.engine.monitor,
                    group[0],
                    int(self.pending(group).sum()),
                    remedy,
                    len(group),
                ),
            )
        if not groups:
            return
        with closing(workers.run(self.shared, self._tasks(groups, deadly))) as finished:
            for task, records in finished:
                self.record(task.indices, records)
                deadly.update(
                    task.indices if records[0].fits[task.split].failure == WORKER_DIED else ()
                )
                paces[task.indices[0]].advance(1, records[0].seconds / workers.jobs)

    def _tasks(self, groups: Sequence[Sequence[int]], deadly: set[int]) -> Iterator[Task]:
        pending = np.array([outcome.pending for outcome in self.outcomes])
        # Split by split, so that every model's pace is known early.
        for split in np.flatnonzero(pending.any(axis=0)).tolist():
            for group in groups:
                indices = tuple(index for index in group if pending[index, split])
                # A model that kills workers is already unranked, and each death costs a restart.
                if indices and indices[0] not in deadly:
                    yield Task(tuple(self.learners[index] for index in indices), indices, split)


def _declined(reasons: Iterable[str]) -> WorkRecord:
    return WorkRecord(REFIT, np.arange(0), declined=tuple(dict.fromkeys(reasons)))


def _fast_records(
    candidates: Sequence[Learner], splits: Splits, wanted: Wanted
) -> list[WorkRecord]:
    """Return each candidate's record of one batch. On partitions, a declined split has failed."""
    records = [_declined([])] * len(candidates)
    try:
        results = candidates[0].fit_splits(candidates, splits)
        if found := {at: one for at, one in enumerate(results) if isinstance(one, SplitFit)}:
            records = score_splits(columns_of(candidates), splits, found, wanted)
    except (FitError, DataError, ModelError) as error:
        if not splits.rows.in_memory and not isinstance(error, FitError):
            raise
        results = [describe_error(error)] * len(splits)  # Refitting reports it by fold.
    reasons = {
        int(split): one
        for split, one in zip(splits.batch.splits, results, strict=True)
        if isinstance(one, str)
    }
    if splits.rows.in_memory:
        return [
            replace(one, declined=(*one.declined, *dict.fromkeys(reasons.values())))
            for one in records
        ]
    failed = {split: FitRecord(failure=needs_rows(reason)) for split, reason in reasons.items()}
    return [
        replace(one, splits=splits.batch.splits, fits={**one.fits, **failed}) for one in records
    ]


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
        # The first seconds may have gone on imports and compiling.
        if left > LONG_SECONDS and self.spent > 4 and not self.warned:
            self.warned = True
            span = f"{left / 3600:,.1f} hours" if left > 5400 else f"{left / 60:.0f} minutes"
            self.monitor.warn(
                self.index, f"its {self.total:,} fits will take about {span}. {self.remedy}"
            )
