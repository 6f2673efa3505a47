"""Seeded checks of coverage on simulated data. Each has a wrong rule that the same check catches.

They use the machinery of benchmarks/coverage. Each limit lies between the right rule's miss and
the wrong one's. The samples are too few to tell a miss of 5% from one of 7%: run the benchmark.
"""

import importlib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import outfold as of
from outfold.inference.instability import Instability
from outfold.inference.model_error import LossSums

pytestmark = pytest.mark.slow

ERROR, DIFFERENCE, PUBLISHED = ((kind, "mse") for kind in ("error", "difference", "corrected_t"))


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    names = ("estimands", "measure", "populations", "settings", "truth")
    modules = {name: importlib.import_module(f"benchmarks.coverage.{name}") for name in names}
    return SimpleNamespace(**modules)


@pytest.fixture
def measure(study):
    return lambda setting, samples: study.measure.measure("test", setting, samples)


def alone(setting):
    return replace(setting, old=None)


def ignore_instability(monkeypatch):
    monkeypatch.setattr(Instability, "of", lambda tables, shares: Instability(0.0, 0.0, 0.0))


def test_the_error_of_a_model_that_overfits_is_covered(study, measure):
    setting = alone(study.settings.OVERFIT)
    right, wrong = (measure(one, 200)[ERROR] for one in (setting, setting.using(interval="wald")))
    assert right.miss < 8 < wrong.miss
    assert right.width < 1.4


def test_the_upper_limit_allows_for_losses_that_the_sample_lacks(study, measure):
    setting = alone(study.settings.FAMILIES["Heavy tails"]["student"].using())
    without_allowance = setting.using(interval="plain_hall")
    assert measure(setting, 200)[ERROR].miss < 11 < measure(without_allowance, 200)[ERROR].miss


@pytest.mark.parametrize("folds", [10, "loo"])
def test_a_near_tie_is_covered(study, measure, monkeypatch, folds):
    setting = study.settings.TIE.using(folds=folds)
    assert measure(setting, 60)[DIFFERENCE].miss < 11
    ignore_instability(monkeypatch)
    assert measure(setting, 60)[DIFFERENCE].miss > 11


def test_a_real_gain_gets_a_narrow_interval(study, measure):
    found = measure(study.settings.simulated(300, [1, 1, 0.4], 2), 300)
    assert found[DIFFERENCE].miss < 8
    assert found[DIFFERENCE].width < 1.3 < found[PUBLISHED].width
    assert found[DIFFERENCE].power > found[PUBLISHED].power + 10


def test_a_holdout_covers_the_difference_of_the_final_fits(study, measure):
    found = measure(study.settings.TIE.using(folds="holdout(0.3)"), 160)
    assert found[DIFFERENCE].miss < 8 < found[PUBLISHED].miss


def test_groups_are_the_units_of_errors_and_coefficients(study, measure):
    setting = alone(study.settings.FAMILIES["Groups"]["unequal"].using(terms=("x0",)))
    right, wrong = measure(setting, 70), measure(replace(setting, options={}), 70)
    for key in (ERROR, ("coefficient", "x0")):
        assert right[key].miss < 14 < wrong[key].miss


def test_time_order_allows_for_autocorrelation(study, measure):
    setting = alone(study.settings.serial(500, 0.7))
    as_independent = replace(setting, options={})
    assert measure(setting, 80)[ERROR].miss < 12 < measure(as_independent, 80)[ERROR].miss


def test_the_bootstrap_allows_for_its_smaller_training_sets(study, measure, monkeypatch):
    setting = alone(study.settings.OVERFIT).using(folds="bootstrap(15)")
    assert measure(setting, 50)[ERROR].miss < 15
    monkeypatch.setattr(LossSums, "bias", 0.0)
    assert measure(setting, 50)[ERROR].miss > 15


def test_the_auc_of_a_tree_is_covered(study, measure, monkeypatch):
    def events():
        table = study.populations.linear(np.full(5, 0.2))
        return table.with_columns(y=(pl.col("y") > 0).cast(int))

    options = {"family": "binomial", "loss": "auc", "folds": 5}
    rows = study.populations.Rows(events, 150)
    model = f"tree({study.settings.first(5)}, max_depth=3)"
    setting = study.settings.Setting(rows, None, model, "auc", options)
    assert measure(setting, 100)["error", "auc"].miss < 8
    ignore_instability(monkeypatch)
    assert measure(setting, 100)["error", "auc"].miss > 8


@pytest.mark.parametrize(
    ("family", "loss", "metrics"),
    [
        ("gaussian", "mse", ["mae", "r2"]),
        ("poisson", "poisson", ["gini", "actual_over_expected"]),
        ("gamma", "gamma", []),
        ("tweedie(1.5)", "tweedie", []),
        ("binomial", "binomial", ["auc", "average_precision", "f1", "accuracy", "brier"]),
        ("binomial", "binomial", ["calibration_slope"]),
    ],
)
def test_the_benchmarks_truth_is_on_outfolds_scale(study, family, loss, metrics):
    rng = np.random.default_rng(0)
    chance, years = rng.uniform(0.1, 0.9, (2, 400))
    y = 1.0 * (rng.random(400) < chance) + (family == "gamma")
    roles = {"exposure": "years"} if loss in ("poisson", "tweedie") else {}
    held = np.arange(400) >= 50
    data = {"y": y, "p": chance, "years": years, "test": held}
    model = "given(p, rate=false)" if roles else "given(p)"
    found = of.cross_validate(
        model, data, "y", family=family, metrics=metrics, folds="holdout(column=test)", **roles
    ).brief["models"][0]
    exposure = years[held] if roles else np.ones(350)
    for name, value in [(loss, found["cv"]), *((m["name"], m["value"]) for m in found["metrics"])]:
        assert study.truth.true_value(name, y[held], chance[held], exposure) == pytest.approx(value)


def test_the_benchmarks_corrected_t_is_outfolds(study):
    setting = study.settings.TIE
    sample = setting.population.draw(np.random.default_rng(0))[0]
    models = {"new": setting.new, "old": setting.old}
    options = {"baseline": "old", "folds": 5, "repeats": 2}
    result = of.cross_validate(models, sample, paired="corrected_t", **options)
    new = study.measure.named(result.brief, "new")
    limits = study.measure.corrected_t(result, setting, models, None, options)["mse"]
    assert limits == pytest.approx((new["diff_lower"], new["diff_upper"]))


def test_the_textbook_examples_exact_risk_is_that_of_a_large_sample(study):
    x = np.random.default_rng(0).random((200_000, 11))
    errors = (x[:, :10].sum(axis=1) > 5) - (0.5 * x[:, 0] + 0.2 * x[:, 10])
    risk = study.estimands.risk({"(Intercept)": 0, "x0": 0.5, "x10": 0.2})
    assert risk == pytest.approx(np.mean(errors**2), rel=0.01)


def test_two_folds_overstate_the_textbook_examples_error_most(study):
    found = np.array([study.estimands.one_training_set(seed, [20])[0] for seed in range(2)])
    conditional, two, *_, leave_one_out = found.mean(axis=0)
    assert two - conditional > abs(leave_one_out - conditional)
