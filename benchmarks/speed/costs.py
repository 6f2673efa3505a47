"""Costs other than a job's time: memory, growth with the rows, and start-up."""

import gc
import multiprocessing
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from . import tables
from .catalogue import JOBS
from .commands import compare_command, later_commands
from .rows import Row, within
from .timing import Stopwatch, note, race

MEMORY_JOBS = ["french", "least_squares", "loo", "lasso", "poisson_lasso", "levels", "tree_levels"]
SMOOTH_JOBS = ["smooths", "map", "random", "continuous"]  # They may take three times the table.
PEER_IMPORTS = "import sklearn.linear_model, pandas"
NUMERICAL_LIBRARIES = {"numba", "numpy", "pandas", "polars", "pyarrow", "scipy", "sklearn"}


def run_when_told(name: str, scale: float, parent: Connection) -> None:
    """Load a job, send its memory allowance in bytes, and run it once the parent is watching."""
    try:
        JOBS[name](0.1).outfold()
    except tables.Unavailable as reason:
        parent.send(reason)
        return
    job = JOBS[name](scale)
    gc.collect()
    time.sleep(1)  # polars hands freed memory back after a delay.
    predictions = job.table.height * job.candidates
    matrices = (tables.FOLDS + 1) * job.width**2
    parent.send(
        (3 if name in SMOOTH_JOBS else 1.5) * job.table.estimated_size()
        + 8 * (predictions + matrices)
    )
    parent.recv()
    job.outfold()
    parent.send("done")
    parent.recv()


def peak_and_allowance(name: str, scale: float = 1) -> tuple[float, float]:
    """Sample a fresh process from outside, where a kernel that holds the GIL hides nothing."""
    context = multiprocessing.get_context("spawn")
    child, parent = context.Pipe()
    process = context.Process(target=run_when_told, args=(name, scale, parent))
    process.start()
    parent.close()  # So that a child that fails ends the wait.
    allowance = child.recv()
    if isinstance(allowance, tables.Unavailable):
        raise allowance
    watched = psutil.Process(process.pid)
    peak = loaded = watched.memory_info().rss
    child.send("start")
    while not child.poll(0.001):
        peak = max(peak, watched.memory_info().rss)
    child.recv()
    child.send("stop")
    process.join()
    return peak - loaded, allowance


def peak_memory(name: str) -> Row:
    used, allowance = peak_and_allowance(name)
    ours, theirs = f"{used / 1e6:.0f} MB", f"{allowance / 1e6:.0f} MB"
    against = f"{3 if name in SMOOTH_JOBS else 1.5}x the columns + predictions + p x p by fold"
    return Row(f"Memory, {name}", ours, against, theirs, used / allowance, within(1))


def memory(runs: int, only_outfold: bool) -> Iterator[Row]:
    for name in MEMORY_JOBS + SMOOTH_JOBS:
        try:
            yield max((peak_memory(name) for _ in range(3)), key=lambda row: row.value or 0)
        except tables.Unavailable as reason:
            note(f"Memory, {name} skipped: {reason}")


def memory_scaling(runs: int, only_outfold: bool) -> Iterator[Row]:
    for name in ("least_squares", "french", "band", "credibility", "smooths"):
        small, large = (peak_and_allowance(name, scale)[0] / 1e6 for scale in (1, 10))
        title = f"Memory, {name}, ten times the rows"
        yield Row(title, f"{large:.0f} MB", name, f"{small:.0f} MB", large / small, within(12))


def warm_race(watches: list[Stopwatch], runs: int) -> None:
    for watch in watches:
        watch.warm()
    race(watches, runs)


def scaling(runs: int, only_outfold: bool) -> Iterator[Row]:
    # The first need no public data, so they run even if the others are skipped.
    for name in ("least_squares", "random_levels", "continuous", "french", "band", "smooths"):
        scale = 0.1 if name == "continuous" else 1
        small, large = (Stopwatch(JOBS[name](scale * times).outfold) for times in (1, 10))
        small.call()
        warm_race([small, large], runs)
        ratio = large.median / small.median
        yield Row(f"{name}, ten times the rows", str(large), name, str(small), ratio, within(12))


def first_run(*command: str | Path, **variables: str) -> str:
    """Run a whole process with no compiled kernels at hand, and return its standard error."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache, **variables}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    return done.stderr


def start_up(runs: int, only_outfold: bool) -> Iterator[Row]:
    outfold = Path(sysconfig.get_path("scripts"), "outfold")
    log = first_run(outfold, "--help", PYTHONPROFILEIMPORTTIME="1")
    imported = NUMERICAL_LIBRARIES & {line.rpartition("|")[2].strip() for line in log.splitlines()}
    with tempfile.TemporaryDirectory() as directory:
        small = Path(directory, "small.csv")
        tables.counts(500, 5).drop("fold").write_csv(small)
        arguments = ["compare", small, "-m", "y ~ x + g", "--family", "poisson"]
        # An install by pip has bytecode. Without it, the peer's imports take far longer.
        bytecode = {"PYTHONPYCACHEPREFIX": directory, "PYTHONDONTWRITEBYTECODE": ""}
        help_ = Stopwatch(partial(first_run, outfold, "--help", **bytecode))
        glm = Stopwatch(partial(first_run, outfold, *arguments, **bytecode))
        peer = Stopwatch(partial(first_run, sys.executable, "-c", PEER_IMPORTS, **bytecode))
        for watch in (help_, glm, peer):
            watch.call()
        warm_race([help_, glm, peer], runs)
    libraries = ", ".join(sorted(imported)) or "none"
    for title, watch in [
        (f"`outfold --help` (numerical libraries: {libraries})", help_),
        ("`outfold compare`, a GLM on 500 rows, first run", glm),
    ]:
        ratio = watch.median / peer.median
        yield Row(title, str(watch), f"`{PEER_IMPORTS}`", str(peer), ratio, within(1))


def shared_machine(runs: int, only_outfold: bool) -> Iterator[Row]:
    demo = partial(
        subprocess.run, [sys.executable, "-m", "outfold", "demo"], capture_output=True, check=True
    )
    idle, busy = Stopwatch(demo), Stopwatch(demo)
    demo()
    warm_race([idle], runs)
    spin = [sys.executable, "-c", "while True: pass"]
    others = [subprocess.Popen(spin) for _ in range(2 * (os.cpu_count() or 1))]
    try:
        warm_race([busy], runs)
    finally:
        for process in others:
            process.kill()
            process.wait()
    title, ratio = "The demo beside two busy processes a core", busy.median / idle.median
    yield Row(title, str(busy), "the demo alone", str(idle), ratio, within(4))


COSTS = {
    "command": compare_command,
    "later_commands": later_commands,
    "memory": memory,
    "memory_scaling": memory_scaling,
    "scaling": scaling,
    "startup": start_up,
    "busy": shared_machine,
}
