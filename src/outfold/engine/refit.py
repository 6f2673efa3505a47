"""Plain refitting, which defines the right answer, and the workers on which it runs.

The numbers do not depend on where it runs.
"""

import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pickle import PicklingError
from typing import Any, Protocol, TypeAlias

import numpy as np

from outfold.base.errors import ModelError, OutfoldError, shorten
from outfold.base.threads import (
    alone,
    caught_warnings,
    filters_restored,
    one_blas_thread,
    spare_threads,
)
from outfold.data.dataset import Dataset
from outfold.engine.fitted import Remark
from outfold.engine.learner import Learner, Setting, columns_of
from outfold.engine.outcome import REFIT, FitRecord, WorkRecord
from outfold.engine.predicting import Pieces, forecast_of, with_percentiles
from outfold.engine.rows import MemoryRows
from outfold.engine.scoring import Judge, Wanted, fit_record, keeps_all_rows
from outfold.folds.folds import Folds
from outfold.metrics.metric import Forecast

_LONGEST_ERROR = 400  # Characters.

WORKER_DIED = (
    "The process fitting it died, and again when it was retried: it may have crashed or run out of "
    "memory. Use fewer workers, or a smaller model."
)


@dataclass(frozen=True, eq=False)
class Shared:
    """What every task of a run needs, so that it can go to each worker once.

    ``configuration`` is scikit-learn's, which no other thread or process would otherwise have.
    """

    data: Dataset
    folds: Folds
    setting: Setting
    wanted: Wanted
    configuration: Mapping[str, Any] | None = None

    def for_sending(self) -> "Shared":
        """Return a copy without what the folds have cached, which workers do not need."""
        return replace(self, folds=replace(self.folds))


def sklearn_configuration() -> Mapping[str, Any] | None:
    """Return this thread's configuration of scikit-learn, if that is in use."""
    return sys.modules["sklearn"].get_config() if "sklearn" in sys.modules else None


@dataclass(frozen=True, eq=False)
class Task:
    """Candidates with one batch key, to fit on one split. ``indices`` place them in the run."""

    learners: tuple[Learner, ...]
    indices: tuple[int, ...]
    split: int


def describe_error(error: Exception) -> str:
    """Return an exception as one line for a note."""
    text = shorten(" ".join(str(error).split()), _LONGEST_ERROR)
    if not text and error.__traceback__ is not None:
        function = traceback.extract_tb(error.__traceback__)[-1].name
        return f"{type(error).__name__}, with no message, in {function}()."
    return text if isinstance(error, OutfoldError) else f"{type(error).__name__}: {text}"


def run_task(shared: Shared, task: Task) -> list[WorkRecord]:
    """Return each model's record. A failure or a warning is part of it, never lost."""
    started = time.monotonic()
    with caught_warnings() as caught, _configured(shared.configuration):
        try:
            records = _fit_and_score(shared, task.learners, task.split)
        except Exception as error:
            records = [WorkRecord.failed(task.split, describe_error(error))]
    if len(records) < len(task.learners):  # Find out which candidate is at fault.
        singly = (replace(task, learners=(learner,)) for learner in task.learners)
        return [run_task(shared, single)[0] for single in singly]
    messages, seconds = tuple(dict.fromkeys(caught)), time.monotonic() - started
    return [
        replace(
            record,
            fits={task.split: replace(record.fits[task.split], warnings=messages)},
            seconds=seconds,
        )
        for record in records
    ]


def _configured(configuration: Mapping[str, Any] | None) -> AbstractContextManager[Any]:
    """Return a context in which scikit-learn has the configuration of the run's caller."""
    if configuration is None or configuration == sklearn_configuration():
        return nullcontext()
    import sklearn

    context: AbstractContextManager[Any] = sklearn.config_context(**configuration)
    return context


def _fit_and_score(shared: Shared, candidates: Sequence[Learner], split: int) -> list[WorkRecord]:
    """Return each candidate's record of one split, fitted to its training rows alone."""
    folds, setting = shared.folds, shared.setting.for_split(shared.folds, split)
    data = shared.data.select(columns_of(candidates))
    train, judge = folds.training(data, split), Judge(data, folds, setting)
    rows, entries = (np.arange(0), slice(0)) if split == folds.count else folds.entries(split)
    held_out, records = data.take(rows), []
    for fitted in candidates[0].fit_together(candidates, train, setting):
        record = FitRecord()
        pieces: Pieces = []
        remarks: tuple[Remark, ...] = ()
        if len(rows):
            forecast, remarks = forecast_of(fitted, held_out, setting)
            pieces = [(rows, forecast)]
        if shared.wanted == "scores":
            record, pieces = FitRecord(held=judge.held(split, forecast)), []
        elif shared.wanted == "detail":
            trained = slice(None) if split == folds.count else folds.train(split)
            everywhere = Forecast.joined(
                len(data), [(trained, forecast_of(fitted, train, setting)[0]), *pieces]
            )
            record = fit_record(
                fitted, judge.sums(split, everywhere), split, folds, MemoryRows(train)
            )
            if keeps_all_rows(folds, split, setting):
                record = replace(record, on_all_rows=everywhere)
            if setting.ranks_across_folds and len(rows):
                pieces = [(rows, with_percentiles(everywhere, rows, data))]
        predictions = [(entries, forecast) for _, forecast in pieces]
        records.append(
            WorkRecord(
                REFIT, np.array([split]), predictions, {split: replace(record, remarks=remarks)}
            )
        )
    return records


Finished: TypeAlias = Generator[tuple[Task, list[WorkRecord]], None, None]
UntilDeath: TypeAlias = Generator[tuple[Task, list[WorkRecord]], None, list[Task]]
"""Yields finished tasks. If a worker dies, it stops and returns those that were lost."""


class Workers(Protocol):
    """Runs tasks, and yields each as it ends. Closing the generator abandons the rest."""

    @property
    def jobs(self) -> int:
        """How many tasks run at once."""

    def run(self, shared: Shared, tasks: Iterable[Task]) -> Finished:
        """Yield each task with its fits."""


def retrying(attempt: Callable[[Iterable[Task]], UntilDeath], tasks: Iterable[Task]) -> Finished:
    """Yield every task. Those lost with a worker are tried alone, to see which one killed it."""
    waiting, crashing = iter(tasks), set[tuple[int, ...]]()
    while lost := (yield from attempt(waiting)):
        for task in sorted(lost, key=attrgetter("split")):
            if task.indices in crashing or (yield from attempt([task])):
                crashing.add(task.indices)
                yield task, [WorkRecord.failed(task.split, WORKER_DIED)] * len(task.learners)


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
    count = 1 if shared.setting.runs_users_code else spare_threads()
    running: dict[Future[list[WorkRecord]], Task] = {}

    def wait_until_running(most: int) -> Finished:
        while len(running) > most:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

    pool, alone_later, blas_limit = ThreadPoolExecutor(count), list[Task](), ExitStack()
    try:
        for task in tasks:
            if count == 1 or not all(learner.fits_on_threads for learner in task.learners):
                if running:  # It may have threads of its own, which would fight with ours.
                    alone_later.append(task)
                else:
                    yield task, run_task(shared, task)
                continue
            if not running:  # threadpoolctl heeds only the thread that first set a limit.
                blas_limit.enter_context(one_blas_thread())
            running[pool.submit(alone, run_task, shared, task)] = task
            yield from wait_until_running(count)
            if not running:
                blas_limit.close()
        yield from wait_until_running(0)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        blas_limit.close()
    yield from ((task, run_task(shared, task)) for task in alone_later)


def _numbered(number: int, shared: Shared, task: Task) -> tuple[int, list[WorkRecord]]:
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
