"""Where refits run. The numbers do not depend on it."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from pickle import PicklingError
from typing import Protocol, TypeAlias

from outfold.engine.outcome import Record
from outfold.engine.refit import Shared, Task, describe_error, run_task
from outfold.errors import ModelError
from outfold.threads import alone, one_blas_thread, spare_threads
from outfold.warned import filters_restored

Finished: TypeAlias = Generator[tuple[Task, list[Record]], None, None]
UntilDeath: TypeAlias = Generator[tuple[Task, list[Record]], None, list[Task]]
"""Yields finished tasks. If a worker dies, it stops and returns those that were lost."""

WORKER_DIED = (
    "The process fitting it died, and again when it was retried: it may have crashed or run out of "
    "memory. Use fewer workers, or a smaller model."
)


class Workers(Protocol):
    """Runs tasks, and yields each as it ends. Closing the generator abandons the rest."""

    @property
    def jobs(self) -> int:
        """How many tasks run at once."""

    def run(self, shared: Shared, tasks: Iterable[Task]) -> Finished:
        """Yield each task with its fits."""


def retrying(attempt: Callable[[Iterable[Task]], UntilDeath], tasks: Iterable[Task]) -> Finished:
    """Yield every task. Those lost with a worker are tried alone, which shows the culprit."""
    waiting, guilty = iter(tasks), set[tuple[int, ...]]()
    while suspects := (yield from attempt(waiting)):
        for task in sorted(suspects, key=lambda one: one.split):
            if task.indices in guilty or (yield from attempt([task])):
                guilty.add(task.indices)
                yield task, [Record.failed(task.split, WORKER_DIED)] * len(task.learners)


def cannot_send(error: Exception) -> ModelError:
    """Return the error for a model or loss that pickle refuses."""
    cause = describe_error(error).rstrip(".")
    return ModelError(
        f"A model or the loss cannot be sent to another process ({cause}). Open any file, lock or "
        "connection inside its fit, or leave out --jobs and --dask."
    )


def core_count() -> int:
    """Return how many cores this process may use."""
    import joblib

    return int(joblib.cpu_count())


def threads_each(workers: int) -> int:
    """Return the threads for each of so many workers. ``OMP_NUM_THREADS`` caps them."""
    share, cap = max(core_count() // workers, 1), os.environ.get("OMP_NUM_THREADS", "")
    return min(share, max(int(cap), 1)) if cap.isdigit() else share


@dataclass(frozen=True)
class LocalWorkers:
    """This process or, with ``jobs`` above 1, that many worker processes."""

    jobs: int = 1

    def run(self, shared: Shared, tasks: Iterable[Task]) -> Finished:
        """Yield each task with its fits."""
        if self.jobs == 1:
            with filters_restored():
                yield from _in_this_process(shared, tasks)
            return
        yield from retrying(partial(self._until_a_death, shared.for_sending()), tasks)

    def _until_a_death(self, shared: Shared, tasks: Iterable[Task]) -> UntilDeath:
        import joblib

        sent: dict[int, Task] = {}
        calls = (
            joblib.delayed(_numbered)(number, shared, sent.setdefault(number, task))
            for number, task in enumerate(tasks)
        )
        with joblib.parallel_config(
            "loky",
            inner_max_num_threads=threads_each(self.jobs),
            initializer=_follow_parent,
            initargs=(os.getpid(),),
        ):
            parallel = joblib.Parallel(self.jobs, return_as="generator_unordered")
        results = None
        try:
            for number, fits in (results := parallel(calls)):
                yield sent.pop(number), fits
        except PicklingError as error:
            raise cannot_send(error) from error
        except BrokenExecutor as error:
            if "un-serialize" in str(error):
                raise cannot_send(error) from error
            return list(sent.values())
        finally:
            with warnings.catch_warnings(action="ignore"):  # That tasks were abandoned.
                if results is not None:
                    results.close()
        return []


def _in_this_process(shared: Shared, tasks: Iterable[Task]) -> Finished:
    """Yield every task. Models that allow it are fitted a fold to a thread, and others alone."""
    count, running = spare_threads(), dict[Future[list[Record]], Task]()
    if any(metric.is_users for metric in (shared.setting.loss, *shared.setting.metrics)):
        count = 1

    def until(most: int) -> Finished:
        while len(running) > most:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

    pool, alone_later = ThreadPoolExecutor(count), list[Task]()
    try:
        for task in tasks:
            if not task.learners[0].fits_on_threads or count == 1:
                if running:  # It may have threads of its own, which would fight with ours.
                    alone_later.append(task)
                else:
                    yield task, run_task(shared, task)
                continue
            running[pool.submit(alone, _with_one_blas_thread, shared, task)] = task
            yield from until(count)
        yield from until(0)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    yield from ((task, run_task(shared, task)) for task in alone_later)


def _with_one_blas_thread(shared: Shared, task: Task) -> list[Record]:
    with one_blas_thread():
        return run_task(shared, task)


def _numbered(number: int, shared: Shared, task: Task) -> tuple[int, list[Record]]:
    return number, run_task(shared, task)


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and stop working if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # Elsewhere, an orphan keeps its parent's id.
        threading.Thread(target=watch, daemon=True).start()
