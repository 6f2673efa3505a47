"""The fold loop: ask for fits by a fast route, refit what was declined, and record both."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from outfold.arrays import Mask
from outfold.engine.journal import Journal
from outfold.engine.learner import NO_ROUTE, Learner, by_batch_key, columns_of
from outfold.engine.outcome import REFIT, FitRecord, OutOfFold, Record
from outfold.engine.progress import Monitor, Pace
from outfold.engine.refit import Shared, Task, describe_error, sklearn_configuration
from outfold.engine.scoring import Wanted, left_out_records, score_splits
from outfold.engine.setting import Setting
from outfold.engine.splits import SplitFit, Splits, needs_rows
from outfold.engine.work_folder import WorkFolder
from outfold.engine.workers import WORKER_DIED, LocalWorkers, Workers
from outfold.errors import DataError, FitError, ModelError
from outfold.folds.folds import Batch, Folds
from outfold.rows import Rows
from outfold.threads import one_blas_thread

_FEWER_ORIGINS = "Score fewer origins, as in --folds 'rolling(origins=20)'."
_FEWER_SPLITS = {"loo": "Use --folds 10, or --method approximate.", "rolling": _FEWER_ORIGINS}


@dataclass(frozen=True)
class Engine:
    """Where a run's fits are made, who hears of them, and where finished ones are kept."""

    workers: Workers = field(default_factory=LocalWorkers)
    monitor: Monitor = field(default_factory=Monitor)
    folder: WorkFolder | None = None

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

    def record(self, indices: Sequence[int], records: Sequence[Record]) -> None:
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
        remedy = _FEWER_SPLITS.get(folds.kind, "Use fewer folds.")
        pace = Pace(
            self.engine.monitor, group[0], int(self.pending(group).sum()), remedy, len(group)
        )
        with one_blas_thread():
            if (
                folds.kind == "loo"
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
            remedy = _FEWER_ORIGINS if folds.kind == "rolling" else "Use --folds 10."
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


def _declined(reasons: Iterable[str]) -> Record:
    return Record(REFIT, np.arange(0), declined=tuple(dict.fromkeys(reasons)))


def _fast_records(candidates: Sequence[Learner], splits: Splits, wanted: Wanted) -> list[Record]:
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
