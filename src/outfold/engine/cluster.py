"""Starting or joining a Dask cluster, and checking that it can do outfold's work."""

import logging
import os
import pkgutil
import re
import signal
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import Any

from outfold.engine.refit import describe_error
from outfold.engine.workers import core_count, threads_each
from outfold.errors import OutfoldError, list_some, shorten

CONNECT_SECONDS = 4
FIRST_WORKER_SECONDS = 10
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
        client.run_on_scheduler(_stop_serving_pages)
        yield client


def dask_setup(worker: Any) -> None:
    """Prepare a worker of the local cluster. Dask calls this by name, after each restart too."""
    _stop_serving_pages(worker)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C, and closes the workers.


def _stop_serving_pages(dask_scheduler: Any) -> None:
    # Dask opens a web port even with its dashboard off.
    dask_scheduler.http_server.stop()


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
    if wrong := {name: found for name, found in versions.items() if found != release}:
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
