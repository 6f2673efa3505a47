"""The user's booster sets rows aside only to stop early, and a forecast gets them back."""

import numpy as np
import polars as pl
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from scipy.stats import randint
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from small_study import TABLE, fitted, plan, simulate
from xgboost import XGBRegressor
from xgboost.callback import EarlyStopping

import outfold as of

X, Y, W = TABLE.select("x", "z").to_numpy(), TABLE["y"].to_numpy(), TABLE["w"].to_numpy()
LIGHT = {"verbose": -1, "n_jobs": 1, "random_state": 0}
CAT = {"verbose": 0, "depth": 2, "random_seed": 0, "allow_writing_files": False}


@pytest.mark.parametrize(
    "booster",
    [
        LGBMRegressor(n_estimators=5, early_stopping_rounds=-1, **LIGHT),
        LGBMRegressor(n_estimators=5, early_stopping_round=0, n_iter_no_change=4, **LIGHT),
        CatBoostRegressor(iterations=5, od_type="IncToDec", od_wait=2, **CAT),
    ],
    ids=["negative", "overruled", "no threshold"],
)
def test_a_booster_that_cannot_stop_is_fitted_to_every_row(booster):
    assert_allclose(fitted(booster, X, y=Y).predict(X), clone(booster).fit(X, Y).predict(X))


@pytest.mark.parametrize("spelling", ["boosting_type", "boosting"])
def test_dart_is_fitted_to_every_row_whatever_its_patience(spelling):
    dart = LGBMRegressor(n_estimators=5, **{spelling: "dart"}, **LIGHT)
    ours = fitted(clone(dart).set_params(early_stopping_rounds=2), X, y=Y)
    assert_allclose(ours.predict(X), dart.fit(X, Y).predict(X))


@pytest.mark.parametrize(
    "booster",
    [
        LGBMRegressor(n_estimators=60, learning_rate=0.3, early_stopping_rounds=5, **LIGHT),
        XGBRegressor(n_estimators=60, early_stopping_rounds=5, n_jobs=1),
        XGBRegressor(n_estimators=60, callbacks=[EarlyStopping(rounds=5)], n_jobs=1),
        CatBoostRegressor(n_estimators=60, eta=0.5, early_stopping_rounds=5, **CAT),
        make_pipeline(HistGradientBoostingRegressor(learning_rate=0.3, early_stopping=True)),
    ],
    ids=["lightgbm", "xgboost", "callback", "catboost", "hist"],
)
def test_under_time_the_rows_that_it_stopped_on_are_fitted_too(booster):
    data = simulate(480).with_columns(y=pl.col("y") + 9 * (pl.col("t") == 11))
    model = fitted(of.Estimator(booster, "y ~ x + t + f"), data, time="t", weight="w")
    before, latest = model.predict({"x": [0, 0], "t": [10, 11], "f": ["a", "a"]})
    assert latest > before + 2
    assert model.choices["rounds"] < 60


def test_under_time_a_default_histogram_booster_is_what_a_plain_loop_fits():
    data, booster = simulate(10_100), HistGradientBoostingRegressor(max_iter=3, random_state=0)
    ours = fitted(of.Estimator(booster, "y ~ x + t"), data, time="t").predict(data)
    assert_allclose(ours, booster.fit(data["x", "t"], data["y"]).predict(data["x", "t"]))


@pytest.mark.parametrize(
    "search",
    [
        GridSearchCV(SGDRegressor(), {"early_stopping": [False, True]}),
        RandomizedSearchCV(GradientBoostingRegressor(), {"n_iter_no_change": randint(2, 9)}),
        GridSearchCV(
            Pipeline([("model", Ridge())]),
            [{}, {"model": [SGDRegressor()], "model__early_stopping": [True]}],
        ),
    ],
    ids=["listed", "drawn", "swapped in"],
)
def test_a_grid_cannot_turn_on_stopping_that_ignores_groups(search):
    plan(of.Estimator(search, "y ~ x"))
    with pytest.raises(of.OutfoldError, match="ignoring 'g'"):
        plan(of.Estimator(search, "y ~ x"), group="g")


def test_a_grid_may_turn_such_stopping_off():
    search = GridSearchCV(SGDRegressor(early_stopping=True), {"early_stopping": [False]})
    plan(of.Estimator(search, "y ~ x"), group="g")


@pytest.mark.parametrize(
    ("booster", "grid"),
    [
        (HistGradientBoostingRegressor(min_samples_leaf=5), {"early_stopping": [True]}),
        (LGBMRegressor(min_child_samples=5, **LIGHT), {"early_stopping_rounds": [10]}),
    ],
    ids=["hist", "lightgbm"],
)
def test_a_booster_whose_grid_turns_on_stopping_stops_on_whole_groups(booster, grid):
    rng, member = np.random.default_rng(0), np.arange(800) // 20
    y = rng.normal(size=40)[member] + rng.normal(size=800) / 10
    data = {"g": member, "tag": rng.permutation(40)[member], "y": y}
    model = of.Estimator(GridSearchCV(booster, grid, cv=2), "y ~ tag")
    by_row = fitted(model, data).estimator.best_estimator_.n_iter_
    assert fitted(model, data, group="g").choices["rounds"] < by_row / 2


class Forwards(RegressorMixin, BaseEstimator):
    def fit(self, X, y, **fit_params):
        self.ridge_ = Ridge(50).fit(X, y, **fit_params)
        return self

    def predict(self, X):
        return self.ridge_.predict(X)


class Swallows(Forwards):
    def fit(self, X, y, **kwargs):
        return super().fit(X, y)


def test_weights_reach_a_fit_that_takes_any_keywords_unless_it_drops_them():
    expected = Ridge(50).fit(X, Y, W).predict(X)
    for estimator in (Forwards(), make_pipeline(Forwards())):
        assert_allclose(fitted(estimator, X, y=Y, weight=W).predict(X), expected)
    with pytest.raises(of.OutfoldError, match="cannot take weights"):
        plan(Swallows(), X, Y, weight=W)
