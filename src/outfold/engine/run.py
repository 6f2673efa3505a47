"""Cross-validating models on shared folds: by shortcuts where they are safe, else by refits."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from outfold.data.dataset import Dataset
from outfold.engine.learner import Learner, Setting
from outfold.engine.outcome import OutOfFold
from outfold.engine.progress import Monitor, Pace
from outfold.engine.refit import Shared, Task, describe_error
from outfold.engine.shortcut import Job, Shortcut
from outfold.engine.workers import LocalWorkers, Workers
from outfold.errors import OutfoldError
from outfold.folds.folds import Folds


@dataclass(frozen=True)
class Engine:
    """Where a run's fits are made, and who hears of them."""

    workers: Workers = field(default_factory=LocalWorkers)
    monitor: Monitor = field(default_factory=Monitor)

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
        outcomes = [OutOfFold.empty(data, folds, with_whole=detail) for _ in learners]
        self.monitor.start(sum(int(outcome.pending.sum()) for outcome in outcomes))
        for shortcut, places in _by_shortcut(learners, folds, setting):
            if waiting := [place for place in places if outcomes[place].pending.any()]:
                self._take_shortcut(shortcut, waiting, learners, outcomes, shared)
        self._refit(learners, outcomes, shared)
        return outcomes

    def _take_shortcut(
        self,
        shortcut: Shortcut,
        places: list[int],
        learners: Sequence[Learner],
        outcomes: Sequence[OutOfFold],
        shared: Shared,
    ) -> None:
        own, folds = [outcomes[place] for place in places], shared.folds
        before = [int(outcome.pending[:-1].sum()) for outcome in own]
        splits = int(own[0].pending.sum())
        remedy = (
            "Use --folds 10, or --method approximate."
            if folds.kind == "loo"
            else "Use fewer folds."
        )
        pace = Pace(self.monitor, places[0], splits, remedy, len(places))
        models = [learners[place] for place in places]
        job = Job(models, own, shared.data, folds, shared.setting, shared.detail, pace.advance)
        try:
            reason = shortcut.run(job)
        except OutfoldError as error:  # Refitting meets it again, and reports it by fold.
            reason = describe_error(error)
        pace.advance(splits - int(own[0].pending.sum()) - pace.done)
        for outcome, waiting in zip(own, before, strict=True):
            if waiting == folds.count and outcome.pending[:-1].sum() < waiting:
                outcome.method = shortcut.name
            if reason is not None and outcome.pending.any() and reason not in outcome.declined:
                outcome.declined.append(reason)

    def _refit(
        self, learners: Sequence[Learner], outcomes: Sequence[OutOfFold], shared: Shared
    ) -> None:
        folds, paces = shared.folds, dict[int, Pace]()
        remedy = (
            "Use --folds 10." if folds.count > 20 else "Use --jobs, fewer folds or a smaller grid."
        )

        pending = np.array([outcome.pending for outcome in outcomes])
        if not pending.any():
            return
        kins = [places for places in _by_kin(learners) if pending[places].any()]
        for places in kins:
            pace = Pace(
                self.monitor, places[0], pending[places].any(axis=0).sum(), remedy, len(places)
            )
            paces.update(dict.fromkeys(places, pace))

        def tasks() -> Iterator[Task]:
            # Split by split, so that every model's pace is known early.
            for split in np.flatnonzero(pending.any(axis=0)).tolist():
                for places in kins:
                    if own := tuple(place for place in places if pending[place, split]):
                        yield Task(tuple(learners[place] for place in own), own, split)

        with closing(self.workers.run(shared, tasks())) as finished:
            for task, fits in finished:
                for place, fit in zip(task.places, fits, strict=True):
                    outcomes[place].record(folds, task.split, fit)
                    outcomes[place].refitted += task.split != folds.count
                paces[task.places[0]].advance(1, fits[0].seconds / self.workers.jobs)


def _by_shortcut(
    learners: Sequence[Learner], folds: Folds, setting: Setting
) -> list[tuple[Shortcut, list[int]]]:
    places = defaultdict(list)
    for place, learner in enumerate(learners if setting.method != "refit" else ()):
        suited = [one for one in learner.shortcuts() if one.suits(folds, setting)]
        for turn, shortcut in enumerate(suited):
            places[turn, shortcut].append(place)
    return [(key[1], places[key]) for key in sorted(places, key=lambda key: key[0])]


def _by_kin(learners: Sequence[Learner]) -> list[list[int]]:
    places: dict[Hashable, list[int]] = defaultdict(list)
    for place, learner in enumerate(learners):
        places[learner.kin() or place].append(place)
    return list(places.values())
