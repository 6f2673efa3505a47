"""Sharing work among threads: their number, their warnings, and their loss in a forked process."""

import multiprocessing
import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from math import ceil
from typing import Any, TypeVar

import numpy as np
import polars as pl

from outfold.base.errors import OutfoldError, shorten

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8  # Unless OMP_NUM_THREADS asks for another number.
_WORK_PER_THREAD = 400_000  # Array cells. A smaller share is not worth handing to a thread.
_LONGEST_BLOCK = 200_000  # Rows in one call of a compiled kernel.
_serial = ContextVar("serial", default=False)  # Whether this thread already has a share of work.

_POLARS_TIMEOUT_SECONDS = 5.0  # If a two-row job takes longer, polars' threads are gone.
_IMPORTED_BY = os.getpid()

_caught = ContextVar[list[str] | None]("caught", default=None)
_filters_lock = threading.Lock()
_filters_users = 0
_saved_hook: Any = None
_saved_filters: list[Any] = []
_IGNORED = (DeprecationWarning, PendingDeprecationWarning, ResourceWarning)
# scikit-learn warns of this, wrongly, when another thread changes the filters under it.
_FALSE_ALARM = "`sklearn.utils.parallel.delayed` should be used"
_LONGEST_WARNING = 300  # Characters.


def thread_count() -> int:
    """Return how many threads to use. ``OMP_NUM_THREADS`` caps it, as it does BLAS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cap = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores or 1, int(cap) if cap.isdigit() else _MOST_THREADS))


@cache
def _blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  # Its own BLAS must be loaded to be controlled.
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


_blas_lock = threading.Lock()
_blas_users = 0
_blas_counts: list[tuple[Any, int]] = []


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS on the calling thread: its idle threads would spin on the cores that ours need."""
    global _blas_users
    with _blas_lock:
        if not _blas_users:
            _blas_counts[:] = [
                (blas, count) for blas in _blas_libraries() if (count := blas.num_threads) > 1
            ]
            for blas, _ in _blas_counts:
                blas.set_num_threads(1)
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                for blas, count in _blas_counts:
                    blas.set_num_threads(count)


def spare_threads() -> int:
    """Return how many threads this one may share its work among: 1 if it is already a share."""
    return 1 if _serial.get() else thread_count()


def long_blocks(size: int) -> list[slice]:
    """Return few runs of rows, the same number for each thread.

    They suit a compiled kernel, which may wait for the interpreter's lock after every call.
    """
    threads = spare_threads()
    count = threads * ceil(size / (threads * _LONGEST_BLOCK))
    return [slice(size * block // count, size * (block + 1) // count) for block in range(count)]


def alone(function: Callable[..., Result], *arguments: Any) -> Result:
    """Return the function's result, with no further threads beneath it."""
    token = _serial.set(True)
    try:
        return function(*arguments)
    finally:
        _serial.reset(token)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return the pool of the process with this id. A forked one inherits no threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix=f"outfold-{process}")


def share_out(
    function: Callable[[Iterator[Item]], Result],
    items: Sequence[Item],
    work: float,
    most: int = 1_000,
) -> list[Result]:
    """Return ``function`` of each thread's share of ``items``, with NumPy's warnings off.

    ``work`` is roughly the number of array cells touched; little work stays on one thread. No more
    than ``most`` threads are used.
    """
    count = int(min(len(items), most, work // _WORK_PER_THREAD))
    count = 1 if count < 2 or _serial.get() else min(count, thread_count())

    def run(start: int) -> Result:
        token = _serial.set(count > 1 or _serial.get())
        try:
            with np.errstate(all="ignore"):
                return function(iter(items[start::count]))
        finally:
            _serial.reset(token)

    if count == 1:
        return [run(0)]
    with one_blas_thread():
        others = [
            _pool(os.getpid()).submit(copy_context().run, run, start) for start in range(1, count)
        ]
        return [run(0), *(future.result() for future in others)]


def map_threads(
    function: Callable[[Item], Result], items: Sequence[Item], work: float
) -> list[Result]:
    """Return ``function`` of each item, in order. ``work`` is as for ``share_out``."""
    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))

    def work_through(_: Iterator[Item]) -> None:
        # Each thread takes the next item, so that a slow or busy core holds nothing up.
        try:
            for position in waiting:
                results[position] = function(items[position])
        finally:
            deque(waiting, maxlen=0)  # After an error or Ctrl-C, the others stop too.

    share_out(work_through, items, work)
    return results


def refuse_broken_fork() -> None:
    """Raise an error if this process was forked after polars had started its threads.

    In any forked process, OpenMP is held to one thread, which needs no pool.
    """
    if not _is_forked():
        return
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, user_api="openmp")
    if not _polars_answered(os.getpid()).is_set():
        raise OutfoldError(
            "This process was forked from one that had already used polars, which would now hang. "
            "Start processes with multiprocessing.get_context('spawn'), or use jobs= instead."
        )


def _is_forked() -> bool:
    if os.getpid() != _IMPORTED_BY:
        return True
    is_child = multiprocessing.parent_process() is not None
    return is_child and multiprocessing.get_start_method(allow_none=True) == "fork"


@cache
def _polars_answered(process: int) -> threading.Event:
    """Give polars a moment for a tiny job. It has no way to say whether its threads are there."""
    answered = threading.Event()

    def use_its_pools() -> None:
        pl.read_csv(b"x\n2\n1\n").sort("x")
        answered.set()

    threading.Thread(target=use_its_pools, daemon=True).start()
    answered.wait(_POLARS_TIMEOUT_SECONDS)
    return answered


class _WhileCatching(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _caught.get() is not None


class _Caught(Warning, metaclass=_WhileCatching):
    """A category that every warning belongs to, but only in a thread that is catching."""


def _show(message: Any, category: type[Warning], *rest: Any, **keywords: Any) -> None:
    if (caught := _caught.get()) is None:
        _saved_hook(message, category, *rest, **keywords)
    elif not issubclass(category, _IGNORED) and _FALSE_ALARM not in str(message):
        caught.append(shorten(" ".join(str(message).split()), _LONGEST_WARNING))


@contextmanager
def filters_restored() -> Iterator[None]:
    """Put the process's warning filters back once the last thread has left.

    Other libraries save and restore them without a lock, which threads would leave in disarray.
    """
    global _filters_users, _saved_hook, _saved_filters
    with _filters_lock:
        if not _filters_users:
            _saved_filters = list(warnings.filters)
        if warnings.showwarning is not _show:
            _saved_hook, warnings.showwarning = warnings.showwarning, _show
        warnings.simplefilter("always", _Caught)
        _filters_users += 1
    try:
        yield
    finally:
        with _filters_lock:
            _filters_users -= 1
            if not _filters_users:
                warnings.showwarning, warnings.filters = _saved_hook, _saved_filters


@contextmanager
def caught_warnings() -> Iterator[list[str]]:
    """Yield the list to which this thread's warnings go, whatever the filters say."""
    caught: list[str] = []
    token = _caught.set(caught)
    try:
        with filters_restored():
            yield caught
    finally:
        _caught.reset(token)
