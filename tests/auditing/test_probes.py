"""The experiments on users' estimators pass honest ones and catch leaky ones."""

import numpy as np
import polars as pl
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeRegressor

import outfold as of


def passed(model, data, **options):
    return {own["code"]: own["passed"] for own in of.audit(model, data, "y", **options).checks}


def median(X, y):
    return lambda new: np.full(len(new), np.median(y))


def unseeded(X, y):
    return lambda new: np.random.default_rng().normal(y.mean(), 1, len(new))


@pytest.mark.parametrize("model", [LinearRegression(), DecisionTreeRegressor(), median, unseeded])
def test_honest_estimators_pass(plain, model):
    skewed = plain.with_columns(pl.col("y").exp() / 1e4)
    assert list(passed(model, skewed, loss="mae").values()) == [True, True]


def test_an_honest_classifier_of_three_classes_passes(plain):
    frame = plain.with_columns(y=pl.col("kind"), a=pl.col("y")).drop("kind")
    assert list(passed(LogisticRegression(), frame).values()) == [True, True]


def test_a_memory_of_earlier_fits_is_a_definite_leak(plain):
    memory = {}

    def remembers(X, y):
        memory.update(zip(X["a"], y, strict=True))
        return lambda new: [memory.get(a, y.mean()) for a in new["a"]]

    audit = of.audit(remembers, plain, "y")
    assert audit.checks[0]["passed"] is False
    assert audit.definite


def test_reading_the_scored_responses_beats_the_mean_on_shuffled_ones(plain, monkeypatch):
    from outfold.auditing.refit_checks import _Probe

    monkeypatch.setattr(_Probe, "_predict", lambda self, data: data.response[self.held_out])
    assert passed(LinearRegression(), plain)["shuffled_responses"] is False


def test_a_model_fitted_beforehand_is_caught(plain):
    frame = plain.drop("kind")
    fitted = LinearRegression().fit(frame.drop("y").to_numpy(), frame["y"].to_numpy())
    audit = of.audit(of.Estimator(FrozenEstimator(fitted), pretrained=True), frame, "y")
    assert [finding["code"] for finding in audit.findings] == ["estimator_leak"]
    assert not audit.definite


def test_an_estimator_that_fails_is_reported_not_passed(plain):
    def broken(X, y):
        raise RuntimeError("no licence")

    checks = of.audit(broken, plain, "y").checks
    assert [(own["passed"], "no licence" in own["message"]) for own in checks] == [(None, True)] * 2
