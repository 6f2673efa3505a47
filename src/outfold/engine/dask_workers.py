"""Refits on a Dask cluster."""

import pickle
import threading
from collections.abc import Iterable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from outfold.data.dataset import Dataset
from outfold.engine.cluster import ClusterError, explain_losses
from outfold.engine.outcome import Record
from outfold.engine.refit import Shared, Task, describe_error, run_task
from outfold.engine.workers import Finished, UntilDeath, cannot_send, retrying

_TASKS_PER_WORKER = 2
_BUNDLE_SECONDS = 0.1  # Dask spends some milliseconds on each call, so quick fits travel together.
_MOST_BUNDLED = 200
_MOST_SENDS, _WAIT = 3, 30

# Warning filters and NumPy's global generator belong to the process, so its fits take turns.
_one_fit_at_a_time = threading.Lock()


@dataclass(eq=False)
class DaskWorkers:
    """The workers behind a Dask ``client``. Runs on the same rows share one copy on each."""

    client: Any
    _jobs: int = field(default=1, init=False)
    _data: Dataset | None = field(default=None, init=False)
    _copies: Any = field(default=None, init=False)

    @property
    def jobs(self) -> int:
        """How many tasks run at once: one on each worker."""
        return self._jobs

    def run(self, shared: Shared, tasks: Iterable[Task]) -> Finished:
        """Yield each task with its fits."""
        with explain_losses(self.client):
            yield from retrying(_Dispatch(self, shared).until_a_death, tasks)

    def count(self) -> int:
        """Count the workers again, since they may come and go."""
        self._jobs = max(len(self.client.nthreads()), 1)
        return self._jobs

    def send(self, value: object) -> Any:
        """Return a future for a value that every worker now holds."""
        for _ in range(_MOST_SENDS):
            try:
                return self.client.scatter([value], broadcast=True, hash=False, timeout=_WAIT)[0]
            except OSError:  # A worker died as it was being sent to, or none is left.
                if self.client.status != "running":
                    raise
        raise ClusterError(
            "No Dask worker stays alive to take the rows. Check the workers' logs and memory, and "
            "run the same command again; with --out, finished work is kept."
        )

    def copies_of(self, data: Dataset, *, afresh: bool) -> Any:
        """Return a future for the rows, sending them only if the workers may lack them."""
        if afresh or self._data is not data or self._copies.status != "finished":
            self._data, self._copies = data, self.send(data)
        return self._copies


class _Dispatch:
    """One run. Dask itself moves the tasks of a worker that dies; it gives up on a task only after
    several deaths, or when the rows were lost with the last worker. Those tasks are ``suspects``.
    """

    def __init__(self, workers: DaskWorkers, shared: Shared) -> None:
        self.workers, self.data = workers, shared.data
        self.rest = pickled(
            (replace(shared.folds), shared.setting, shared.wanted, shared.configuration)
        )
        self.copies: tuple[Any, Any] | None = None
        self.bundle, self.slowest = 1, 1e-4

    def until_a_death(self, tasks: Iterable[Task]) -> UntilDeath:
        from distributed import KilledWorker, as_completed

        client, waiting, suspects = self.workers.client, iter(tasks), list[Task]()
        running: dict[Any, list[Task]] = {}
        ended = as_completed(loop=client.loop)
        try:
            while True:
                room = 0 if suspects else _TASKS_PER_WORKER * self.workers.count() - len(running)
                for bundle in filter(None, ([*islice(waiting, self.bundle)] for _ in range(room))):
                    running[future := self._submit(bundle)] = bundle
                    ended.add(future)
                if not running:
                    break
                bundle = running.pop(future := next(ended))
                try:
                    results = future.result()
                except (KilledWorker, CancelledError):
                    if client.status != "running":
                        raise
                    suspects += bundle
                else:
                    self._resize_bundles(results)
                    yield from zip(bundle, results, strict=True)
        finally:
            if running and client.status == "running":
                client.cancel(list(running))
        if suspects:
            self.copies = self._send(afresh=True)
        return suspects

    def _send(self, *, afresh: bool) -> tuple[Any, Any]:
        return self.workers.copies_of(self.data, afresh=afresh), self.workers.send(self.rest)

    def _submit(self, bundle: list[Task]) -> Any:
        if self.copies is None or any(copy.status != "finished" for copy in self.copies):
            self.copies = self._send(afresh=False)
        return self.workers.client.submit(fit_folds, *self.copies, pickled(bundle), pure=False)

    def _resize_bundles(self, results: list[list[Record]]) -> None:
        self.slowest = max(0.9 * self.slowest, *(fits[0].seconds for fits in results), 1e-4)
        fitting = int(_BUNDLE_SECONDS / self.slowest)
        self.bundle = max(min(fitting, self.bundle + 1, _MOST_BUNDLED), 1)


def pickled(value: object) -> bytes:
    """Pickle users' objects here, so that the scheduler never needs to import their modules."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise cannot_send(error) from error


def unpickled(content: bytes) -> Any:
    """Return, on a worker, what ``pickled`` made."""
    try:
        return pickle.loads(content)
    except Exception as error:
        raise ClusterError(
            f"A worker cannot load a model or the loss ({describe_error(error)}). Install the "
            "same packages on every worker, and your own modules too."
        ) from None


def fit_folds(data: Dataset, rest: bytes, tasks: bytes) -> list[list[Record]]:
    """Run tasks on a worker."""
    with _one_fit_at_a_time:
        shared = Shared(data, *unpickled(rest))
        return [run_task(shared, task) for task in unpickled(tasks)]
