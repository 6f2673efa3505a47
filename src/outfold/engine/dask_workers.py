"""Refits on a Dask cluster."""

import pickle
import threading
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from outfold.data.dataset import Dataset
from outfold.engine.cluster import ClusterError, explain_losses
from outfold.engine.outcome import FoldFit
from outfold.engine.refit import Shared, Task, describe_error, run_task
from outfold.engine.workers import Finished, cannot_send, died

_TASKS_PER_WORKER = 2
_BUNDLE_SECONDS = 0.1  # Dask spends some milliseconds on each call, so quick fits travel together.
_MOST_BUNDLED = 200
_MOST_RESENDS = 5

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
        with explain_losses():
            yield from _Dispatch(self, shared, tasks).finished()

    def count(self) -> int:
        """Count the workers again, since they may come and go."""
        self._jobs = max(len(self.client.nthreads()), 1)
        return self._jobs

    def send(self, value: object) -> Any:
        """Return a future for a value that every worker now holds."""
        return self.client.scatter([value], broadcast=True, hash=False, timeout=60)[0]

    def copies_of(self, data: Dataset) -> Any:
        """Return a future for the rows, sending them only if no worker has them."""
        if self._data is not data or self._copies.status != "finished":
            self._data, self._copies = data, self.send(data)
        return self._copies


class _Dispatch:
    """One run: keeps every worker supplied, and sends again what was lost with a worker."""

    def __init__(self, workers: DaskWorkers, shared: Shared, tasks: Iterable[Task]) -> None:
        from distributed import as_completed

        self.workers, self.data, self.tasks = workers, shared.data, iter(tasks)
        self.rest = _pickled((replace(shared.folds), shared.setting, shared.detail))
        self.rest_copies: Any = None
        self.running: dict[Any, list[Task]] = {}
        self.again, self.losses = deque[Task](), Counter[Task]()
        self.ended: Any = as_completed(loop=workers.client.loop)
        self.bundle, self.slowest = 1, 1e-4

    def finished(self) -> Finished:
        try:
            self._supply()
            for future in self.ended:
                yield from self._collect(future, self.running.pop(future))
                self._supply()
        finally:
            if self.running and self.workers.client.status == "running":
                self.workers.client.cancel(list(self.running))

    def _supply(self) -> None:
        workers = self.workers
        for _ in range(_TASKS_PER_WORKER * workers.count() - len(self.running)):
            bundle = [self.again.popleft()] if self.again else [*islice(self.tasks, self.bundle)]
            if not bundle:
                return
            if self.rest_copies is None or self.rest_copies.status != "finished":
                self.rest_copies = workers.send(self.rest)
            sent = workers.copies_of(self.data), self.rest_copies, _pickled(bundle)
            future = workers.client.submit(fit_folds, *sent, pure=False)
            self.running[future] = bundle
            self.ended.add(future)

    def _collect(self, future: Any, bundle: list[Task]) -> Finished:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        try:
            results: list[list[FoldFit]] = future.result()
        except (KilledWorker, CancelledError) as error:
            if self.workers.client.status != "running":
                raise
            # Dask has retried already. A bundle's tasks, or those whose rows were lost when
            # every worker died, may still be innocent.
            guilty = isinstance(error, KilledWorker) and len(bundle) == 1
            for task in bundle:
                self.losses[task] += _MOST_RESENDS // 2 + 1 if guilty else 1
                if self.losses[task] > _MOST_RESENDS:
                    yield task, died(task)
                else:
                    self.again.append(task)
            return
        self.slowest = max(0.9 * self.slowest, *(fits[0].seconds for fits in results), 1e-4)
        fitting = int(_BUNDLE_SECONDS / self.slowest)
        self.bundle = max(min(fitting, self.bundle + 1, _MOST_BUNDLED), 1)
        yield from zip(bundle, results, strict=True)


def _pickled(value: object) -> bytes:
    """Pickle users' objects here, so that the scheduler never needs to import their modules."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise cannot_send(error) from error


def fit_folds(data: Dataset, rest: bytes, tasks: bytes) -> list[list[FoldFit]]:
    """Run tasks on a worker."""
    with _one_fit_at_a_time:
        try:
            shared, own = Shared(data, *pickle.loads(rest)), pickle.loads(tasks)
        except Exception as error:
            raise ClusterError(
                f"A worker cannot load a model or the loss ({describe_error(error)}). Install the "
                "same packages on every worker, and your own modules too."
            ) from None
        return [run_task(shared, task) for task in own]
