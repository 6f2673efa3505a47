"""The leaky figure is the one that choosing on all rows gives."""

import numpy as np
import polars as pl
import pytest
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import outfold as of


@pytest.fixture
def noise(rng):
    return pl.DataFrame(
        {f"x{j}": rng.normal(size=50) for j in range(80)} | {"y": rng.normal(size=50)}
    )


def model_of(models, data):
    return of.cross_validate(models, data).summary["models"][0]


@pytest.mark.parametrize(
    "model",
    [
        "screen(y ~ ., keep=5)",
        "tune(screen(y ~ ., keep={5}))",
        make_pipeline(SelectKBest(f_regression, k=5), LinearRegression()),
    ],
    ids=["screen", "nested", "pipeline"],
)
def test_screening_once_looks_better_than_it_is(noise, model):
    strength = [abs(np.corrcoef(noise[f"x{j}"], noise["y"])[0, 1]) for j in range(80)]
    kept = " + ".join(f"x{j}" for j in np.argsort(strength)[-5:])
    (line,) = of.audit(model, noise, "y").optimism
    assert line["leaky_cv"] == pytest.approx(model_of(f"y ~ {kept}", noise)["cv"])
    assert line["honest_cv"] == pytest.approx(model_of("screen(y ~ ., keep=5)", noise)["cv"])
    assert line["leaky_cv"] < 0.8 * line["honest_cv"]


def test_a_tuned_penalty_is_held_at_its_choice_on_all_rows(plain):
    penalty = model_of("lasso(y ~ .)", plain)["final_choice"]["penalty"]
    (line,) = of.audit("lasso(y ~ .)", plain).optimism
    assert line["leaky_cv"] == pytest.approx(model_of(of.Lasso("y ~ .", penalty), plain)["cv"])


def test_learned_terms_are_learned_once(plain, rng):
    level = rng.integers(0, 200, 600)
    frame = plain.with_columns(zone=level, y=plain["y"] + rng.normal(size=200)[level])
    (line,) = of.audit("stepwise(y ~ band(a) + b + credibility(zone))", frame).optimism
    assert {"band(a)", "credibility(zone)", "terms"} <= set(line["steps"])
    assert line["leaky_cv"] < 0.8 * line["honest_cv"]


def test_only_models_that_choose_are_listed(plain):
    search = of.Estimator(GridSearchCV(Ridge(), {"alpha": [1, 1e6]}, cv=2), "y ~ a")
    models = {"glm": "y ~ a", "ridge": "ridge(y ~ a, penalty=1)", "search": search}
    lines = of.audit(models, plain, folds=3).optimism
    assert [(line["name"], line["steps"]) for line in lines] == [("search", ["alpha"])]
