"""Starting and joining clusters."""

import os
import socket
import sys
import time
import warnings

import numpy as np
import psutil
import pytest

import outfold as of

distributed = pytest.importorskip("distributed")

from outfold.engine import dask_workers  # noqa: E402

pytestmark = pytest.mark.slow

SPLINE = "cost ~ ns(age, 3)"


def test_without_the_option_dask_is_not_imported(launch):
    code = (
        "import sys, outfold; from outfold.data.simulated import motor_portfolio;"
        f"outfold.cross_validate({SPLINE!r}, motor_portfolio(50));"
        "print({'dask', 'distributed', 'tornado'} & set(sys.modules))"
    )
    assert launch("-c", code).communicate()[0] == "set()\n"


def test_an_address_joins_a_running_cluster_and_leaves_it_running(motor, client, assert_same):
    there = of.cross_validate(SPLINE, motor, dask=client.scheduler.address)
    assert_same(there.to_dict(), of.cross_validate(SPLINE, motor).to_dict())
    assert client.submit(abs, -1).result() == 1


def test_the_local_cluster_listens_on_loopback_and_serves_no_pages(client):
    client.wait_for_workers(2, timeout=60)
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    sockets = [own for process in processes for own in process.net_connections()]
    listening = {f"tcp://{own.laddr.ip}:{own.laddr.port}" for own in sockets if not own.raddr}
    workers = client.scheduler_info()["workers"]
    nannies = [worker["nanny"] for worker in workers.values()]
    assert listening == {client.scheduler.address, *workers, *nannies}
    assert all(address.startswith("tcp://127.0.0.1:") for address in listening)


def test_the_rows_go_to_each_worker_once(motor, client, monkeypatch):
    sent, scatter = [], client.scatter
    monkeypatch.setattr(client, "scatter", lambda v, **k: sent.extend(v) or scatter(v, **k))
    of.cross_validate(
        ["tree(cost ~ age)", "tree(cost ~ power)"], motor.head(60), folds="loo", dask=client
    )
    assert sum(not isinstance(value, bytes) for value in sent) == 1


def test_a_worker_with_several_threads_keeps_each_fit_s_warnings_apart(motor):
    def fit(X, y):
        time.sleep(0.02)
        warnings.warn(f"total {y.sum():.0f}", stacklevel=1)
        time.sleep(0.02)
        return lambda new: np.zeros(len(new))

    model = of.Function(fit, "cost ~ age")
    with _in_this_process(workers=1) as threaded:
        notes = of.cross_validate(model, motor, folds=4, dask=threaded).notes
    assert sum(note["code"] == "fit_warning" for note in notes) == 5
    assert notes == of.cross_validate(model, motor, folds=4).notes


def _in_this_process(workers):
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=4,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )


def test_an_unreachable_scheduler_is_a_clear_error(motor, monkeypatch):
    monkeypatch.setattr(dask_workers, "CONNECT_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
    with pytest.raises(of.OutfoldError, match=f"No Dask scheduler answered at {address}"):
        of.cross_validate(SPLINE, motor, dask=address)


@pytest.mark.parametrize("value", ["", "Local ", True, 4])
def test_what_is_not_an_address_is_refused_without_connecting(motor, value, monkeypatch):
    monkeypatch.setattr(distributed.Client, "__init__", lambda *a, **k: pytest.fail("connected"))
    with pytest.raises(of.OutfoldError, match="Write local, or the scheduler's address"):
        of.cross_validate(SPLINE, motor, dask=value)


def test_a_scheduler_without_workers_is_a_clear_error(motor, monkeypatch):
    monkeypatch.setattr(dask_workers, "FIRST_WORKER_SECONDS", 0.2)
    with _in_this_process(workers=0) as empty, pytest.raises(of.OutfoldError, match="no workers"):
        of.cross_validate(SPLINE, motor, dask=empty)


def test_a_missing_extra_is_named(motor, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(of.OutfoldError, match=r"pip install '\.\[dask\]'"):
        of.cross_validate(SPLINE, motor, dask="local")


@pytest.mark.parametrize(
    ("release", "fault"), [(None, "cannot be imported"), ("0.0.1", "has version 0.0.1")]
)
def test_a_worker_without_this_outfold_is_named(motor, client, release, fault):
    def swap():
        from types import SimpleNamespace

        sys.modules["real"] = sys.modules["outfold"]
        sys.modules["outfold"] = release and SimpleNamespace(__version__=release)

    address = next(iter(client.nthreads()))
    client.run(swap, workers=[address])
    try:
        with pytest.raises(of.OutfoldError, match=f"outfold {fault} on '{address}'"):
            of.cross_validate(SPLINE, motor, dask=client)
    finally:
        client.run(lambda: sys.modules.update(outfold=sys.modules.pop("real")), workers=[address])


def test_a_module_that_workers_lack_is_named(motor, client, tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("def fit(X, y):\n    return len\n")
    monkeypatch.syspath_prepend(tmp_path)
    model = of.Function(__import__("only_here").fit, "cost ~ age")
    with pytest.raises(of.OutfoldError, match=r"A worker cannot load.*only_here"):
        of.cross_validate(model, motor, dask=client)
