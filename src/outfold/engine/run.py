"""Cross-validating models on shared folds: by shortcuts where they are safe, else by refits."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from outfold.arrays import Mask
from outfold.data.dataset import Dataset
from outfold.engine.journal import Journal
from outfold.engine.learner import Learner, Setting
from outfold.engine.outcome import OutOfFold
from outfold.engine.progress import Monitor, Pace
from outfold.engine.refit import Shared, Task, describe_error
from outfold.engine.shortcut import Job, Shortcut
from outfold.engine.work_folder import SaveError, WorkFolder
from outfold.engine.workers import WORKER_DIED, LocalWorkers, Workers
from outfold.errors import OutfoldError
from outfold.folds.folds import Folds
from outfold.threads import map_threads


@dataclass(frozen=True)
class Engine:
    """Where a run's fits are made, who hears of them, and where finished ones are kept."""

    workers: Workers = field(default_factory=LocalWorkers)
    monitor: Monitor = field(default_factory=Monitor)
    folder: WorkFolder | None = None

    def run(
        self,
        learners: Sequence[Learner],
        data: Dataset,
        folds: Folds,
        setting: Setting,
        *,
        detail: bool = True,
    ) -> list[OutOfFold]:
        """Return each model's out-of-fold predictions.

        With ``detail``, each is also fitted to all rows, and training losses, coefficients and
        choices are kept.
        """
        shared = Shared(data, folds, setting, detail)
        # The first touch of a long path's predictions is slow enough to share out.
        outcomes = map_threads(
            lambda _: OutOfFold.empty(data, folds, with_whole=detail),
            learners,
            len(learners) * folds.entry_count // 4,
        )
        journal = Journal(self.folder, learners, shared)
        journal.restore(outcomes)
        self.monitor.start(sum(int(outcome.pending.sum()) for outcome in outcomes))
        run = _Run(self, learners, shared, outcomes, journal)
        for turn, shortcut, places in _by_shortcut(learners, folds, setting):
            untried = [place for place in places if journal.turns[place] <= turn]
            if waiting := [place for place in untried if outcomes[place].pending.any()]:
                run.take_shortcut(shortcut, waiting)
        for place, count in journal.restore_refits(outcomes).items():
            self.monitor.advance(place, count)
        run.refit()
        for outcome in outcomes:
            outcome.put_in_order()
        return outcomes


@dataclass(frozen=True, eq=False)
class _Run:
    engine: Engine
    learners: Sequence[Learner]
    shared: Shared
    outcomes: Sequence[OutOfFold]
    journal: Journal
    deadly: set[int] = field(default_factory=set)

    def take_shortcut(self, shortcut: Shortcut, places: list[int]) -> None:
        own, shared, folds = [self.outcomes[p] for p in places], self.shared, self.shared.folds
        untouched = [outcome for outcome in own if outcome.pending[:-1].all()]
        splits = int(own[0].pending.sum())
        remedy = (
            "Use --folds 10, or --method approximate."
            if folds.kind == "loo"
            else "Use fewer folds."
        )
        pace = Pace(self.engine.monitor, places[0], splits, remedy, len(places))

        def save() -> None:
            for outcome in untouched:
                outcome.method = outcome.method if outcome.pending[:-1].all() else shortcut.name
            for place in places:
                self.journal.save_outcome(place, self.outcomes[place])

        def advance(finished: int) -> None:
            pace.advance(finished)
            # An approximation is checked as a whole, so half of one is worth nothing.
            if shared.setting.method == "auto" and self.journal.is_due():
                save()

        models = [self.learners[place] for place in places]
        job = Job(models, own, shared.data, folds, shared.setting, shared.detail, advance)
        try:
            reason = shortcut.run(job)
        except SaveError:
            raise
        except OutfoldError as error:  # Refitting meets it again, and reports it by fold.
            reason = describe_error(error)
        pace.advance(splits - int(own[0].pending.sum()) - pace.done)
        for place, outcome in zip(places, own, strict=True):
            self.journal.turns[place] += 1
            if reason is not None and outcome.pending.any() and reason not in outcome.declined:
                outcome.declined.append(reason)
        save()

    def refit(self) -> None:
        pending = np.array([outcome.pending for outcome in self.outcomes])
        if not pending.any():
            return
        kins = [places for places in _by_kin(self.learners) if pending[places].any()]
        paces, workers = self._paces(kins, pending), self.engine.workers
        try:
            with closing(workers.run(self.shared, self._tasks(kins, pending))) as finished:
                for task, fits in finished:
                    for place, fit in zip(task.places, fits, strict=True):
                        self.outcomes[place].record_refit(self.shared.folds, task.split, fit)
                        self.journal.save_refit(place, task.split, fit)
                    self.deadly.update(task.places if fits[0].failure == WORKER_DIED else ())
                    paces[task.places[0]].advance(1, fits[0].seconds / workers.jobs)
        finally:
            self.journal.flush()

    def _paces(self, kins: list[list[int]], pending: Mask) -> dict[int, Pace]:
        many, paces = self.shared.folds.count > 20, dict[int, Pace]()
        remedy = "Use --folds 10." if many else "Use --jobs, fewer folds or a smaller grid."
        for places in kins:
            splits = int(np.count_nonzero(pending[places].any(axis=0)))
            pace = Pace(self.engine.monitor, places[0], splits, remedy, len(places))
            paces.update(dict.fromkeys(places, pace))
        return paces

    def _tasks(self, kins: list[list[int]], pending: Mask) -> Iterator[Task]:
        # Split by split, so that every model's pace is known early.
        for split in np.flatnonzero(pending.any(axis=0)).tolist():
            for places in kins:
                own = tuple(place for place in places if pending[place, split])
                # A model that kills workers is already unranked, and each death costs a restart.
                if own and own[0] not in self.deadly:
                    yield Task(tuple(self.learners[place] for place in own), own, split)


def _by_shortcut(
    learners: Sequence[Learner], folds: Folds, setting: Setting
) -> list[tuple[int, Shortcut, list[int]]]:
    places = defaultdict(list)
    for place, learner in enumerate(learners if setting.method != "refit" else ()):
        suited = [one for one in learner.shortcuts() if one.suits(folds, setting)]
        for turn, shortcut in enumerate(suited):
            places[turn, shortcut].append(place)
    return [(*key, places[key]) for key in sorted(places, key=lambda key: key[0])]


def _by_kin(learners: Sequence[Learner]) -> list[list[int]]:
    places: dict[Hashable, list[int]] = defaultdict(list)
    for place, learner in enumerate(learners):
        places[learner.kin() or place].append(place)
    return list(places.values())
