"""Saving one run's work as it ends, and taking it up again."""

import time
from collections import defaultdict
from collections.abc import Sequence

from outfold.engine.identity import work_keys
from outfold.engine.learner import Learner
from outfold.engine.outcome import MOST_KEPT_FITS, FoldFit, OutOfFold
from outfold.engine.refit import Shared
from outfold.engine.work_folder import WorkFolder

_SHORTCUTS = "shortcuts"
_SECONDS_PER_FILE = 0.5
CHECKPOINT_SECONDS = 10.0


class Journal:
    """One run's records: each model's outcome after its shortcuts, then its refits.

    Without a ``folder`` it keeps nothing. Failures are never kept, as their cause may pass.
    """

    def __init__(
        self, folder: WorkFolder | None, learners: Sequence[Learner], shared: Shared
    ) -> None:
        keys = work_keys(learners, shared) if folder else []
        self._folder, self._folds = folder, shared.folds
        self._keys = {place: key for place, key in enumerate(keys) if isinstance(key, str)}
        self.turns: dict[int, int] = defaultdict(int)
        """How many of its shortcuts each model has been through."""
        self._unsaved: dict[int, dict[int, FoldFit]] = defaultdict(dict)
        self._unsaved_seconds, self._checkpoint = 0.0, time.monotonic()

    def restore(self, outcomes: list[OutOfFold]) -> None:
        """Fill in the outcomes with what earlier runs finished."""
        if self._folder is None:
            return
        for place, key in self._keys.items():
            if (saved := self._folder.load(key, _SHORTCUTS)) is not None:
                self.turns[place], outcomes[place] = saved

    def restore_refits(self, outcomes: Sequence[OutOfFold]) -> dict[int, int]:
        """Add the saved refits to outcomes that are through their shortcuts, and count them."""
        counts: dict[int, int] = defaultdict(int)
        if self._folder is None:
            return counts
        for place, key in self._keys.items():
            for name in set(self._folder.names(key)) - {_SHORTCUTS}:
                for split, fit in (self._folder.load(key, name) or {}).items():
                    if outcomes[place].pending[split]:
                        outcomes[place].record_refit(self._folds, split, fit)
                        counts[place] += 1
        return counts

    def is_due(self) -> bool:
        """Return whether a long shortcut should save what it has so far."""
        return bool(self._keys) and time.monotonic() - self._checkpoint > CHECKPOINT_SECONDS

    def save_outcome(self, place: int, outcome: OutOfFold) -> None:
        """Save what a model's shortcuts have done."""
        if self._folder is not None and place in self._keys:
            self._folder.save(self._keys[place], _SHORTCUTS, (self.turns[place], outcome))
        self._checkpoint = time.monotonic()

    def save_refit(self, place: int, split: int, fit: FoldFit) -> None:
        """Save one refit. Where splits are very many, quick ones share a file."""
        if place in self._keys and fit.failure is None:
            self._unsaved[place][split] = fit
            self._unsaved_seconds += fit.seconds
            if self._folds.count <= MOST_KEPT_FITS or self._unsaved_seconds > _SECONDS_PER_FILE:
                self.flush()

    def flush(self) -> None:
        """Save any refits that were waiting to share a file."""
        unsaved, self._unsaved, self._unsaved_seconds = self._unsaved, defaultdict(dict), 0.0
        for place, fits in unsaved.items():
            assert self._folder is not None
            self._folder.save(self._keys[place], f"refits-{min(fits)}", fits)
