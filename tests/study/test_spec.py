"""One spec of a study serves for running it, revising it, recording it and writing it out."""

import shlex
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression

import outfold as of
from outfold.api.cross_validate import run_comparison
from outfold.study.plan import plan_study
from outfold.study.record import recorded_spec
from outfold.study.spec import PythonObject, StudySpec, as_command, has_command


@pytest.fixture
def file(tmp_path):
    x, z, noise = np.random.default_rng(0).normal(size=(3, 60))
    pl.DataFrame({"x": x, "z": z, "y": x + noise}).write_csv(path := tmp_path / "rows.csv")
    return path


def test_changed_options_are_those_set_or_removed():
    spec = StudySpec("y ~ x", "rows.csv", keywords={"folds": 5, "seed": 1, "loss": None})
    revised = spec.with_options(folds=None, group="site", time=None)
    assert revised.options_changed_from(spec) == ["folds", "group"]
    assert (revised.options.folds, spec.options.folds) == (None, 5)


def test_a_revised_study_does_not_read_its_file_again(file):
    study = plan_study(StudySpec("y ~ x + z", file))
    file.unlink()
    revised = study.revised(replace(study.spec, models="y ~ x").with_options(folds=3))
    assert (list(revised.data.features.columns), revised.folds.count) == (["x"], 3)


def test_the_recorded_spec_runs_the_same_study(file):
    models = {"base": "y ~ z", "curve": "base + poly(x, {1..4})"}
    result = of.cross_validate(models, file, folds=4, seed=3, where=["x > -2", "z < 2"])
    spec = recorded_spec(result.record)
    assert spec.models == models
    assert run_comparison(spec).table.equals(result.table)


def test_a_recorded_python_object_leaves_no_command(file):
    result = of.cross_validate({"own": LinearRegression(), "line": "y ~ x"}, file)
    spec = recorded_spec(result.record)
    assert isinstance(spec.models["own"], PythonObject)
    assert not has_command(spec)
    assert has_command(replace(spec, models={"line": spec.models["line"]}))


@pytest.mark.parametrize("name", ["a:b", "f(x)", " padded", "y ~ x", "`quoted`"])
def test_a_name_that_the_command_would_misread_leaves_no_command(name):
    assert not has_command(StudySpec({name: "y ~ z"}, "rows.csv"))


def test_a_command_keeps_a_file_from_being_read_as_a_flag():
    spec = StudySpec({"my line": "~ x"}, "-rows.csv", "y")
    words = ["outfold", "audit", "./-rows.csv", "--response", "y", "-m", "my line: ~ x"]
    assert shlex.split(as_command(spec, "audit")) == words
