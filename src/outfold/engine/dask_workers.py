"""Starting or joining a Dask cluster, and refitting on it."""

import logging
import os
import pickle
import pkgutil
import re
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from outfold.base.errors import OutfoldError, list_some, shorten
from outfold.data.dataset import Dataset
from outfold.engine.outcome import WorkRecord
from outfold.engine.refit import (
    Finished,
    Shared,
    Task,
    UntilDeath,
    cannot_send,
    core_count,
    describe_error,
    retrying,
    run_task,
    threads_each,
)

CONNECT_SECONDS = 4  # How long a wrong address keeps the user waiting.
FIRST_WORKER_SECONDS = 10  # Likewise for a scheduler without workers.
_ADDRESS = re.compile(r"(\w+://)?[^\s/]+:\d{1,5}/?")
_THREAD_CAPS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS")
_LOCAL_SETTINGS = {
    "distributed.worker.profile.enabled": False,
    # By default, a worker that is slow to restart is given up for good.
    "distributed.deploy.lost-worker-timeout": "24h",
    # Dask's own value makes malloc ask the system afresh for each array, which halves the speed.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}
_VERSION = "outfold:__version__"

_TASKS_PER_WORKER = 2  # One runs while the next is on its way.
_BUNDLE_SECONDS = 0.1  # Dask spends some milliseconds on each call, so quick fits travel together.
_MOST_BUNDLED = 200  # Tasks in one call, all of which are lost if its worker dies.
_QUICKEST_SECONDS = 1e-4  # No task counts as quicker than this.
_MOST_SENDS, _SEND_SECONDS = 3, 30  # Tries at sending the rows, and the wait for a worker in each.

# Warning filters and NumPy's global generator belong to the process, so its fits take turns.
_one_fit_at_a_time = threading.Lock()


class ClusterError(OutfoldError):
    """The Dask cluster cannot be reached, or cannot do the work."""


@contextmanager
def connect(dask: Any, jobs: int = 1) -> Iterator[Any]:
    """Yield a checked client for ``"local"``, an address, or the user's client or cluster.

    Only what is started here is closed afterwards.
    """
    try:
        import distributed
    except ImportError:
        raise ClusterError(
            "--dask needs Dask, which is not installed. It is the extra outfold[dask]: in a copy "
            "of the project, run pip install '.[dask]'"
        ) from None
    with ExitStack() as stack:
        if isinstance(dask, distributed.Client):
            client = dask
        elif dask == "local":
            client = stack.enter_context(local_cluster(jobs if jobs > 1 else core_count()))
        else:
            # Dask would log a traceback for a lost scheduler, which has a message of its own here.
            stack.enter_context(distributed.utils.silence_logging_cmgr(logging.CRITICAL))
            client = stack.enter_context(_join(getattr(dask, "scheduler_address", dask)))
        _require_outfold(client)
        yield client


@contextmanager
def local_cluster(workers: int, memory_limit: str | None = None) -> Iterator[Any]:
    """Yield a client of new worker processes that listen on loopback and serve no web pages."""
    import dask
    import distributed

    before = {name: os.environ.get(name) for name in (*_THREAD_CAPS, "PYTHONHASHSEED")}
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
        # Workers take their caps from this process, where Dask sets them at every restart.
        stack.callback(_restore_environment, before)
        os.environ.update(dict.fromkeys(_THREAD_CAPS, str(threads_each(workers))))
        try:
            cluster = distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                memory_limit=memory_limit,
                silence_logs=logging.CRITICAL,
                preload=[__name__],
            )
        except RuntimeError as error:
            raise ClusterError(
                f"The local cluster did not start ({describe_error(error)}). In a script, call "
                "outfold under: if __name__ == '__main__':"
            ) from error
        stack.enter_context(cluster)
        _restore_environment(before)
        client = stack.enter_context(distributed.Client(cluster, set_as_default=False))
        # Dask passes the scheduler only to a parameter of this name.
        client.run_on_scheduler(_close_web_port)
        yield client


def dask_setup(worker: Any) -> None:
    """Prepare a worker of the local cluster. Dask calls this by name, after each restart too."""
    _close_web_port(worker)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C, and closes the workers.


def _close_web_port(dask_scheduler: Any) -> None:
    """Close the web port that Dask opens on a scheduler or worker even with its dashboard off."""
    dask_scheduler.services["dashboard"].stop()


def _restore_environment(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _join(address: Any) -> Any:
    import distributed

    if not (isinstance(address, str) and _ADDRESS.fullmatch(address)):
        raise ClusterError(
            f"--dask cannot be {shorten(str(address))!r}. Write local, or the scheduler's address "
            "with its port, as in tcp://127.0.0.1:8786."
        )
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"No Dask scheduler answered at {shorten(address)}. Check the address and that "
            "'dask scheduler' is running, or use --dask local."
        ) from error


def _require_outfold(client: Any) -> None:
    """Refuse a cluster on which outfold is missing or differs, before any work is sent."""
    if client.status != "running":
        raise ClusterError("The Dask client is closed. Pass one that is running, or 'local'.")
    try:
        client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
    except TimeoutError:
        address = client.scheduler.address
        raise ClusterError(
            f"The scheduler at {address} has no workers. Start some with: dask worker {address}"
        ) from None
    # The function is the standard library's, so it runs where outfold is not installed.
    versions = client.run(pkgutil.resolve_name, _VERSION, on_error="return")
    try:
        versions["the scheduler"] = client.run_on_scheduler(pkgutil.resolve_name, _VERSION)
    except ImportError as error:
        versions["the scheduler"] = error
    release = pkgutil.resolve_name(_VERSION)
    if wrong := {name: version for name, version in versions.items() if version != release}:
        first = next(iter(wrong.values()))
        fault = f"has version {first}" if isinstance(first, str) else "cannot be imported"
        raise ClusterError(
            f"outfold {fault} on {list_some(wrong)}. Install version {release} on the scheduler "
            "and every worker: in a copy of the project, run pip install '.[dask]'"
        )


@contextmanager
def explain_losses(client: Any) -> Iterator[None]:
    """Turn Dask's errors for a scheduler that went away into one that gives the remedy."""
    from distributed.client import ClosedClientError
    from distributed.comm import CommClosedError

    try:
        yield
    except (CancelledError, ClosedClientError, OSError) as error:
        if client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
            raise
        raise ClusterError(
            "The Dask scheduler went away, or cancelled the work. Check the cluster and run the "
            "same command again; with --out, finished work is kept."
        ) from error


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
                return self.client.scatter(
                    [value], broadcast=True, hash=False, timeout=_SEND_SECONDS
                )[0]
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
    """Sends one run's tasks to the workers, in bundles.

    Dask itself moves the tasks of a worker that dies. It gives up on one only after several deaths,
    or when the rows were lost with the last worker, and only then does a task count as lost.
    """

    def __init__(self, workers: DaskWorkers, shared: Shared) -> None:
        self.workers, self.data = workers, shared.data
        self.context = pickled(
            (replace(shared.folds), shared.setting, shared.wanted, shared.configuration)
        )
        self.copies: tuple[Any, Any] | None = None
        self.bundle_size, self.slowest_seconds = 1, _QUICKEST_SECONDS

    def until_a_death(self, tasks: Iterable[Task]) -> UntilDeath:
        from distributed import KilledWorker, as_completed

        client, waiting, lost = self.workers.client, iter(tasks), list[Task]()
        running: dict[Any, list[Task]] = {}
        ended = as_completed(loop=client.loop)
        try:
            while True:
                room = 0 if lost else _TASKS_PER_WORKER * self.workers.count() - len(running)
                for _ in range(room):
                    if bundle := [*islice(waiting, self.bundle_size)]:
                        future = self._submit(bundle)
                        running[future] = bundle
                        ended.add(future)
                if not running:
                    break
                future = next(ended)
                bundle = running.pop(future)
                try:
                    results = future.result()
                except (KilledWorker, CancelledError):
                    if client.status != "running":
                        raise
                    lost += bundle
                else:
                    self._resize_bundles(results)
                    yield from zip(bundle, results, strict=True)
        finally:
            if running and client.status == "running":
                client.cancel(list(running))
        if lost:
            self.copies = self._send(afresh=True)
        return lost

    def _send(self, *, afresh: bool) -> tuple[Any, Any]:
        return self.workers.copies_of(self.data, afresh=afresh), self.workers.send(self.context)

    def _submit(self, bundle: list[Task]) -> Any:
        if self.copies is None or any(copy.status != "finished" for copy in self.copies):
            self.copies = self._send(afresh=False)
        return self.workers.client.submit(fit_folds, *self.copies, pickled(bundle), pure=False)

    def _resize_bundles(self, results: list[list[WorkRecord]]) -> None:
        """Grow the bundles by one task, up to what the slowest recent task allows."""
        seconds = (records[0].seconds for records in results)
        self.slowest_seconds = max(0.9 * self.slowest_seconds, *seconds, _QUICKEST_SECONDS)
        allowed = int(_BUNDLE_SECONDS / self.slowest_seconds)
        self.bundle_size = max(min(allowed, self.bundle_size + 1, _MOST_BUNDLED), 1)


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


def fit_folds(data: Dataset, context: bytes, tasks: bytes) -> list[list[WorkRecord]]:
    """Run tasks on a worker. ``context`` is all of ``Shared`` but the rows, which are there."""
    with _one_fit_at_a_time:
        shared = Shared(data, *unpickled(context))
        return [run_task(shared, task) for task in unpickled(tasks)]
