"""``out``: finished work is kept, reused only when it is still right, and never half written."""

import errno
import json
import os
import signal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

import outfold as of
from outfold.engine import resuming
from outfold.engine.resuming import claim_folder

TREE = "tree(cost ~ age + power, max_depth=3)"
FORMULA = "cost ~ age + power"


class Work(list):
    """The pieces of work that were saved. It raises ``fault`` once it holds ``limit``."""

    limit, fault = None, KeyboardInterrupt

    def note(self, what):
        if len(self) == self.limit:
            raise self.fault
        self.append(what)


@pytest.fixture
def work(monkeypatch):
    done, replace = Work(), Path.replace

    def noting(path, target):
        if target.suffix == ".npz":
            done.note(target.stem)
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", noting)
    return done


@pytest.fixture
def run(motor, tmp_path):
    def compare(models, data=motor, **options):
        return of.cross_validate(
            models, data, **{"folds": 4, "out": tmp_path / "run", "overwrite": True, **options}
        )

    return compare


def test_a_second_run_fits_nothing_and_gives_the_same_result(run, work):
    models = [
        "claims ~ age + postcode",
        "lasso(claims ~ age + area, penalty={0.01, 0.001})",
        "claims ~ band(age) + area",
        "tree(claims ~ age + power)",
        "stepwise(claims ~ age + fuel + area)",
    ]
    options = {"family": "poisson", "exposure": "years", "group": "policy"}
    first = run(models, **options)
    assert len(work) >= len(models)
    work.clear()
    second = run(models, **options)
    assert not work
    assert second.to_dict() == first.to_dict() == run(models, **options, out=None).to_dict()
    assert second.predictions.equals(first.predictions)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (TREE, {}),
        (TREE, {"folds": 30}),
        ("claims ~ age + area", {"family": "poisson", "repeats": 4}),
    ],
)
def test_an_interrupted_run_does_only_what_was_left(
    run, work, tmp_path, assert_same, model, options
):
    unbroken, pieces = run(model, **options, out=tmp_path / "unbroken"), len(work)
    work.clear()
    work.limit = 3
    with pytest.raises(KeyboardInterrupt):
        run(model, **options)
    work.limit = None
    assert_same(run(model, **options).to_dict(), unbroken.to_dict(), rel=1e-7)
    assert len(work) == pieces


def test_adding_a_model_computes_only_that_model(run, work):
    run({"line": FORMULA, "tree": TREE})
    work.clear()
    run({"new": "cost ~ ns(bonus, 2)", "renamed": TREE, "line": FORMULA})
    assert len(work) == 1


def test_auxiliary_runs_are_kept_too(run, motor, work):
    options = {"data": motor.head(200), "interval": "nested(2)"}
    first = run(TREE, **options)
    assert len(work) > 5
    work.clear()
    assert run(TREE, **options).to_dict() == first.to_dict()
    assert not work


def _nudged(column):
    return lambda data: data.with_columns(pl.col(column) + (pl.int_range(pl.len()) == 7))


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {"data": _nudged("cost")},
        {"data": _nudged("age")},
        {"data": _nudged("years")},
        {"data": lambda data: data.reverse()},
        {"where": "bonus < 9"},
        {"weight": "power"},
        {"group": "policy"},
        {"folds": 5},
        {"seed": 1},
        {"loss": "mae"},
        {"method": "refit"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_changed_study_reuses_nothing(run, work, motor, change, tmp_path):
    models = [FORMULA, TREE, of.Estimator(Ridge(), FORMULA)]
    run(models, weight="years")
    options = {"weight": "years", **change, "data": change.get("data", pl.DataFrame)(motor)}
    work.clear()
    fresh, fits = run(models, **options, out=tmp_path / "fresh"), len(work)
    assert run(models, **options).to_dict() == fresh.to_dict()
    assert len(work) == 2 * fits


def _piped(function, alpha=1.0):
    return of.Estimator(make_pipeline(FunctionTransformer(function), Ridge(alpha)), FORMULA)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("cost ~ ns(age, 3)", "cost ~ ns(age, 4)"),
        ("ridge(cost ~ age, penalty=1)", "ridge(cost ~ age, penalty=1.0000001)"),
        ("tree(cost ~ age, max_depth=1)", "tree(cost ~ age, max_depth=2)"),
        ("ridge(cost ~ age)", "ridge(cost ~ age, rule=one_se)"),
        (_piped(np.log1p), _piped(np.log1p, alpha=2.0)),
        (_piped(np.log1p), _piped(np.sqrt)),
    ],
)
def test_only_a_model_with_the_same_settings_is_reused(run, work, before, after):
    run(before)
    work.clear()
    run(before)
    assert not work
    run(after)
    assert work


@pytest.mark.parametrize("kind", ["polars", "pandas"])
def test_every_model_and_scheme_of_our_own_can_be_saved(run, motor, work, capsys, kind):
    data = motor.cast({"area": pl.Categorical})
    models = [
        "claims ~ credibility(postcode) + band(age) + cut(power, [70]) + I(area == 'city')",
        "choose(lasso(claims ~ age), boost(claims ~ area), knn(claims ~ age), folds=column(fuel))",
        "screen(best_subset(claims ~ age + power), keep=1)",
        "stepwise(glm(claims ~ age, family=negative_binomial), by=cv)",
        "claims ~ s(age, k=4) + random(area)",
        "given(years)",
        of.Estimator(GridSearchCV(Ridge(), {"alpha": np.ones(2)}, cv=KFold(3)), "claims ~ age"),
    ]
    data = data.head(300) if kind == "polars" else data.head(300).to_pandas()
    options = {"folds": "kfold(2, stratify=response)", "loss": "pinball(0.9)"}
    first = run(models, data, **options)
    work.clear()
    assert run(models, data, **options).to_dict() == first.to_dict()
    assert not work
    assert "resuming" not in capsys.readouterr().err


def test_another_release_reuses_nothing(run, work, monkeypatch):
    run(TREE)
    monkeypatch.setattr(resuming, "releases", lambda: ("9.9",))
    run(TREE)
    assert len(work) == 10


class OwnRidge(Ridge):
    pass


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (of.Function(lambda X, y: lambda new: np.zeros(len(new)), FORMULA), {}),
        (of.Estimator(OwnRidge(), FORMULA), {}),
        (_piped(lambda X: X), {}),
        (
            of.Estimator(FrozenEstimator(Ridge().fit(np.eye(2), [0, 1])), FORMULA, pretrained=True),
            {},
        ),
        (TREE, {"loss": lambda y, p: np.abs(y - p)}),
    ],
)
def test_code_that_may_have_changed_is_not_kept(run, work, capsys, model, options):
    run(model, **options)
    assert not work
    assert "resuming" in capsys.readouterr().err


def test_a_failure_is_tried_again(run, monkeypatch):
    models = [FORMULA, "tree(cost ~ age)"]
    with monkeypatch.context() as short_of_memory:
        short_of_memory.setattr(DecisionTreeRegressor, "fit", lambda *_, **__: bytearray(2**62))
        assert run(models).summary["models"][1]["status"] == "failed"
    assert run(models).to_dict() == run(models, out=None).to_dict()


def test_work_is_arrays_and_json_and_a_damaged_file_is_done_again(run, work, tmp_path):
    first = run(TREE)
    files = sorted((tmp_path / "run/work").glob("*/*.npz"))
    for path in files:
        with np.load(path, allow_pickle=False) as arrays:
            assert json.loads(dict(arrays)["json"].tobytes())
    files[0].write_bytes(files[0].read_bytes()[:-40])
    files[1].write_bytes(b"")
    assert run(TREE).to_dict() == first.to_dict()
    assert len(work) == 5 + 2


@pytest.mark.parametrize("room", [0, 1, 4])
def test_a_full_disk_is_a_clear_error_and_loses_nothing(run, work, monkeypatch, tmp_path, room):
    writes, models = Work(), [FORMULA, TREE]
    writes.limit, writes.fault = room, OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with monkeypatch.context() as full:
        full.setattr(os, "fsync", writes.note)
        with pytest.raises(of.OutfoldError, match=r"No space left.*run the same command"):
            run(models)
    assert not list(tmp_path.rglob("*.partial"))
    resumed = run(models)
    assert len(work) == 6  # What was written is not made again.
    assert resumed.to_dict() == run(models, out=None).to_dict()


@pytest.mark.slow
def test_a_killed_command_frees_its_folder_and_resumes(motor, tmp_path, launch, wait_until, work):
    motor.write_parquet(data := tmp_path / "motor.parquet")
    out, model = tmp_path / "run", "forest(cost ~ age + power, n_estimators=30, max_depth=4)"
    process = launch("-m", "outfold", "compare", data, "-m", model, "--out", out)
    wait_until(lambda: len(list(out.glob("work/*/*.npz"))) >= 2 or process.poll() is not None)
    process.send_signal(signal.SIGSTOP)
    with pytest.raises(of.OutfoldError, match="Another outfold process is using"):
        of.cross_validate(model, data, out=out)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    resumed = of.cross_validate(model, data, out=out)
    assert 0 < len(work) <= 11 - 2
    unbroken = of.cross_validate(model, data)
    assert resumed.to_dict() == unbroken.to_dict()
    assert resumed.predictions.equals(unbroken.predictions)


def test_a_second_run_in_this_process_is_refused_too(run, tmp_path):
    with claim_folder(tmp_path / "run"), pytest.raises(of.OutfoldError, match="Another outfold"):
        run(FORMULA)


@pytest.mark.slow
def test_work_done_on_a_cluster_resumes_without_one(run, work, client):
    first = run(TREE, dask=client)
    work.clear()
    assert run(TREE).to_dict() == first.to_dict()
    assert not work
