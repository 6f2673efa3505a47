"""A forked process inherits its parent's thread pools without their threads, and would hang."""

import multiprocessing
import os
import threading
from functools import cache

import polars as pl

from outfold.errors import OutfoldError

_PATIENCE_SECONDS = 5.0
_IMPORTED_BY = os.getpid()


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
    answered.wait(_PATIENCE_SECONDS)
    return answered
