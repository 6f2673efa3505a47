"""Sharing blocks of rows among the cores, without BLAS adding threads of its own."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8
_WORK_PER_THREAD = 400_000
_serial = ContextVar("serial", default=False)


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


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS on the calling thread: its idle threads would spin on the cores that ours need."""
    changed = [(blas, count) for blas in _blas_libraries() if (count := blas.num_threads) > 1]
    for blas, _ in changed:
        blas.set_num_threads(1)
    try:
        yield
    finally:
        for blas, count in changed:
            blas.set_num_threads(count)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix=f"outfold-{process}")


def share_out(
    function: Callable[[Iterator[Item]], Result], items: Sequence[Item], work: float
) -> list[Result]:
    """Return ``function`` of each thread's share of ``items``, with NumPy's warnings off.

    ``work`` is roughly the number of array cells touched; little work stays on one thread.
    """
    count = int(min(len(items), work // _WORK_PER_THREAD))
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
        others = [_pool(os.getpid()).submit(run, start) for start in range(1, count)]
        return [run(0), *(future.result() for future in others)]


def map_threads(
    function: Callable[[Item], Result], items: Sequence[Item], work: float
) -> list[Result]:
    """Return ``function`` of each item, in order."""
    shares = share_out(lambda share: [function(item) for item in share], items, work)
    return [shares[i % len(shares)][i // len(shares)] for i in range(len(items))]
