"""Saving one run's work as it ends, and taking it up again."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from outfold.engine.identity import work_keys
from outfold.engine.learner import Learner
from outfold.engine.outcome import MOST_KEPT_FITS, Record
from outfold.engine.refit import Shared
from outfold.engine.work_folder import WorkFolder

_SECONDS_PER_FILE = 0.5


class Journal:
    """One run's records, under a key for each model.

    Without a ``folder`` it keeps nothing. Failures are never kept, as their cause may pass.
    """

    def __init__(
        self, folder: WorkFolder | None, learners: Sequence[Learner], shared: Shared
    ) -> None:
        keys = work_keys(learners, replace(shared, configuration=None)) if folder else []
        self._folder, self._shares_files = folder, shared.folds.count > MOST_KEPT_FITS
        self._keys = {index: key for index, key in enumerate(keys) if key is not None}
        self._unsaved: dict[int, list[Record]] = defaultdict(list)
        self._last_save = time.monotonic()

    def saved(self) -> Iterator[tuple[int, Record]]:
        """Yield what earlier runs finished, with the position of its model."""
        if self._folder is None:
            return
        for index, key in self._keys.items():
            # The route that was tried first gives the model's method, so it is read first.
            names = sorted(
                self._folder.names(key),
                key=lambda name: not name.startswith(("leverage", "approximate")),
            )
            for name in names:
                yield from ((index, record) for record in self._folder.load(key, name) or ())

    def save(self, index: int, record: Record) -> None:
        """Save one record. Where splits are very many, quick ones share a file."""
        if (
            index in self._keys
            and (len(record.splits) or record.declined)
            and not any(fit.failure for fit in record.fits.values())
        ):
            self._unsaved[index].append(record)
            if not self._shares_files or time.monotonic() - self._last_save > _SECONDS_PER_FILE:
                self.flush()

    def flush(self) -> None:
        """Save any records that were waiting to share a file."""
        unsaved, self._unsaved, self._last_save = self._unsaved, defaultdict(list), time.monotonic()
        for index, records in unsaved.items():
            assert self._folder is not None
            first = records[0]
            name = f"{first.method}-{first.splits[0]}" if len(first.splits) else "declined"
            self._folder.save(self._keys[index], name, records)
