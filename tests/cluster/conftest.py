import os
import subprocess
import sys
import time

import pytest

from outfold.data.simulated import motor_portfolio
from outfold.engine.run import Monitor


@pytest.fixture(scope="session")
def motor():
    return motor_portfolio(1_500)


@pytest.fixture(scope="session")
def client():
    """A real cluster on loopback: a scheduler and two worker processes."""
    pytest.importorskip("distributed")
    from outfold.engine.dask_workers import local_cluster

    with local_cluster(2) as own:
        yield own


@pytest.fixture
def assert_same():
    """Compares nested results: text exactly, and numbers to a relative tolerance."""

    def compare(found, wanted, rel=1e-9, where="result"):
        if isinstance(wanted, dict):
            assert found.keys() == wanted.keys(), where
            for key in wanted:
                compare(found[key], wanted[key], rel, f"{where}.{key}")
        elif isinstance(wanted, list):
            assert len(found) == len(wanted), where
            for at, pair in enumerate(zip(found, wanted, strict=True)):
                compare(*pair, rel, f"{where}[{at}]")
        elif isinstance(wanted, float):
            assert found == pytest.approx(wanted, rel=rel, abs=rel * 1e-2), where
        else:
            assert found == wanted, where

    return compare


@pytest.fixture
def heard():
    class Listener(Monitor):
        total = done = 0

        def start(self, fits):
            self.total += fits

        def advance(self, place, fits):
            self.done += fits

    return Listener()


@pytest.fixture
def wait_until():
    def wait(condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "It never happened."
            time.sleep(0.01)

    return wait


@pytest.fixture
def launch():
    """Starts Python in a process group of its own, which is killed when the test ends."""
    started = []

    def start(*arguments):
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, 9)
        process.communicate()
