"""Refits in other processes: ``jobs`` and a Dask cluster keep the same promises."""

import os
import signal
import threading
import warnings

import numpy as np
import psutil
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestRegressor

import outfold as of
from outfold.study.plan import plan_study
from outfold.study.running import open_engine, run_study
from outfold.study.spec import StudySpec

pytestmark = pytest.mark.slow

FORMULA = "cost ~ age + power"


@pytest.fixture(params=["jobs", "dask"])
def elsewhere(request):
    if request.param == "jobs":
        return {"jobs": 2}
    (client := request.getfixturevalue("client")).wait_for_workers(2, timeout=60)
    return {"dask": client}


def test_numbers_equal_those_of_one_process(motor, elsewhere, assert_same):
    class Shrunk(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            self.mean_ = 0.9 * y.mean()
            return self

        def predict(self, X):
            return np.full(len(X), self.mean_)

    models = {
        "forest": of.Estimator(RandomForestRegressor(3, max_depth=3), FORMULA),
        "local class": of.Estimator(Shrunk(), FORMULA),
        "lambda": of.Function(lambda X, y: lambda new: np.full(len(new), y.mean()), FORMULA),
        "spline": "cost ~ ns(age, 3) + postcode",
        "tuned": "ridge(cost ~ age + area)",
    }
    options = {"folds": 4, "group": "policy", "loss": lambda y, p: np.abs(y - p)}
    here = of.cross_validate(models, motor, **options)
    there = of.cross_validate(models, motor, **options, **elsewhere)
    assert_same(there.to_dict(), here.to_dict())
    assert there.predictions["forest"].equals(here.predictions["forest"])


def test_many_quick_fits_all_come_back(motor, elsewhere, assert_same):
    options = {"folds": "loo", "method": "refit"}
    here = of.cross_validate(FORMULA, motor.head(150), **options)
    there = of.cross_validate(FORMULA, motor.head(150), **options, **elsewhere)
    assert_same(there.to_dict(), here.to_dict())


def test_warnings_and_failures_come_back_by_fold(motor, elsewhere):
    def warns(X, y):
        warnings.warn(f"only {len(y)} rows", stacklevel=1)
        return lambda new: np.zeros(len(new))

    def fails(X, y):
        raise ZeroDivisionError("no luck")

    models = {"warns": of.Function(warns, FORMULA), "fails": of.Function(fails, FORMULA)}
    notes = of.cross_validate(models, motor, folds=3, **elsewhere).notes
    assert {"fit_warning", "fit_failed"} <= {note["code"] for note in notes}
    assert notes == of.cross_validate(models, motor, folds=3).notes


def test_fits_run_elsewhere_and_progress_counts_them(motor, elsewhere, heard):
    where = of.Function(lambda X, y: lambda new: np.full(len(new), os.getpid()), FORMULA)
    study = plan_study(StudySpec(where, motor, keywords={"folds": 6, **elsewhere}))
    with open_engine(study, heard) as engine:
        (outcome,) = run_study(study, engine).outcomes
    assert outcome.predicted.min() > 0
    assert os.getpid() not in outcome.predicted
    assert heard.done == heard.total == 7


def test_workers_together_use_no_more_threads_than_cores(motor, elsewhere):
    def threads(X, y):
        from threadpoolctl import threadpool_info

        from outfold.base.threads import thread_count

        most = max(thread_count(), *(pool["num_threads"] for pool in threadpool_info()))
        return lambda new: np.full(len(new), most)

    result = of.cross_validate({"n": of.Function(threads, FORMULA)}, motor, folds=2, **elsewhere)
    assert 1 <= result.predictions["n"].max() <= max(os.cpu_count() // 2, 1)


def test_a_killed_worker_changes_nothing(motor, elsewhere, tmp_path, assert_same):
    parent, token = os.getpid(), tmp_path / "killed"

    def fit(X, y):
        if os.getpid() != parent and not token.exists():
            token.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return lambda new: np.full(len(new), y.mean())

    models = {"mean": of.Function(fit, FORMULA), "spline": "cost ~ ns(age, 3)"}
    there = of.cross_validate(models, motor, folds=5, **elsewhere)
    assert token.exists()
    assert_same(there.to_dict(), of.cross_validate(models, motor, folds=5).to_dict())


def test_a_model_that_always_kills_its_worker_fails_alone(motor, elsewhere):
    models = {"deadly": of.Function(lambda X, y: os._exit(1), FORMULA), "fine": "cost ~ ns(age, 3)"}
    result = of.cross_validate(models, motor, folds=2, **elsewhere)
    assert [model["status"] for model in result.summary["models"]] == ["ok", "failed"]
    assert any("died" in note["message"] for note in result.notes)


def test_a_model_that_cannot_travel_is_refused(motor, elsewhere):
    lock = threading.Lock()
    model = of.Function(lambda X, y: lock and (lambda new: np.zeros(len(new))), FORMULA)
    with pytest.raises(of.OutfoldError, match="cannot be sent to another process"):
        of.cross_validate(model, motor, folds=2, **elsewhere)


ENDLESS = """
import os, pathlib, sys, time
import outfold as of
from outfold.data.simulated import motor_portfolio

def fit(X, y):
    pathlib.Path(sys.argv[1], str(os.getpid())).touch()
    time.sleep(600)

if __name__ == "__main__":
    try:
        model = of.Function(fit, "cost ~ age")
        of.cross_validate(model, motor_portfolio(50), jobs=2, dask=sys.argv[2] or None)
    except KeyboardInterrupt:
        sys.exit(130)
"""


@pytest.mark.parametrize(
    ("dask", "stop"), [("", signal.SIGINT), ("local", signal.SIGINT), ("", signal.SIGKILL)]
)
def test_stopping_a_run_leaves_no_worker_behind(tmp_path, launch, wait_until, dask, stop):
    (script := tmp_path / "study.py").write_text(ENDLESS)
    (busy := tmp_path / "busy").mkdir()
    process = launch(script, busy, dask)
    wait_until(lambda: any(busy.iterdir()) or process.poll() is not None)
    children = psutil.Process(process.pid).children(recursive=True)
    # A terminal sends Ctrl-C to the whole group.
    (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
    _, errors = process.communicate(timeout=60)
    if stop == signal.SIGINT:
        assert (process.returncode, errors) == (130, "")
    wait_until(lambda: not any(map(_is_working, children)), seconds=20)


def _is_working(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
