"""Weights, groups and times reach all the way into an estimator."""

import pickle
from typing import ClassVar

import numpy as np
import polars as pl
import pytest
import sklearn
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose
from sklearn import ensemble
from sklearn import model_selection as selection
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.feature_selection import RFECV, SelectFromModel, SequentialFeatureSelector
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge, SGDRegressor
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from small_study import TABLE, fitted, plan, scored
from xgboost import XGBClassifier, XGBRegressor

import outfold as of

ROWS = TABLE.with_columns(id=pl.int_range(120), g=pl.int_range(120) * 7 % 40)
X, Y, W = TABLE.select("x", "z").to_numpy(), TABLE["y"].to_numpy(), TABLE["w"].to_numpy()


class Spy(RegressorMixin, BaseEstimator):
    """Notes which rows it is fitted to, from their ids in the first column."""

    fits: ClassVar[list] = []

    def fit(self, X, y, sample_weight=None):
        self.ids_, self.coef_ = np.asarray(X)[:, 0].astype(int), np.arange(X.shape[1], 0, -1)
        self.fits.append((self.ids_, sample_weight))
        return self

    def predict(self, X):
        return np.asarray(X)[:, 0] / 1e3


def inner_fits(estimator, **roles):
    Spy.fits.clear()
    fitted(of.Estimator(estimator, "y ~ id + x"), ROWS, **roles)
    return list(Spy.fits)


def search(estimator, cv=3):
    return GridSearchCV(estimator, {}, cv=cv, error_score="raise")


SPLITTING = {
    "count": search(Spy()),
    "shuffled": search(Spy(), selection.KFold(3, shuffle=True)),
    "shuffle split": search(Spy(), selection.ShuffleSplit(2)),
    "by position": search(Spy(), selection.TimeSeriesSplit(3)),
    "outfold's": search(Spy(), of.KFold(3)),
    "nested": search(make_pipeline(search(TransformedTargetRegressor(Spy())))),
    "selector": make_pipeline(RFECV(Spy(), cv=2), Ridge()),
    "in columns": make_pipeline(make_column_transformer((RFECV(Spy(), cv=2), [0, 1])), Ridge()),
}
STACK = ensemble.StackingRegressor([("a", search(Spy()))], cv=2)


@pytest.mark.parametrize("name", [*SPLITTING, "stack"])
def test_inner_fits_get_whole_groups_and_their_own_weights(name):
    fits = inner_fits(SPLITTING.get(name, STACK), group="g", weight="w")
    assert min(len(ids) for ids, _ in fits) < 120
    for ids, weight in fits:
        assert set(np.bincount(ROWS["g"][ids])) <= {0, 3}
        assert_allclose(weight, W[ids])


def test_without_the_role_the_same_search_splits_groups():
    assert any(set(np.bincount(ROWS["g"][ids])) - {0, 3} for ids, _ in inner_fits(search(Spy())))


@pytest.mark.parametrize("name", SPLITTING)
def test_inner_fits_get_the_earliest_times_whole(name):
    fits = inner_fits(SPLITTING[name], time="t")
    assert min(len(ids) for ids, _ in fits) < 120
    assert all(set(np.bincount(ROWS["t"][ids])) == {10} for ids, _ in fits)


def test_following_groups_gives_what_groupkfold_would():
    splits = list(GroupKFold(3).split(X, Y, ROWS["g"]))
    for make in (
        lambda cv: LassoCV(cv=cv),
        lambda cv: ensemble.StackingRegressor([("a", Ridge())], cv=cv),
        lambda cv: make_pipeline(SequentialFeatureSelector(Ridge(), cv=cv), Ridge()),
        lambda cv: make_pipeline(TargetEncoder(cv=GroupKFold(3) if cv == 3 else cv), Ridge()),
    ):
        rounded = X.round()
        theirs = make(splits).fit(rounded, Y).predict(rounded)
        for cv in (3, GroupKFold(3)):
            assert_allclose(
                fitted(make(cv), rounded, y=Y, group=ROWS["g"]).predict(rounded), theirs
            )


@pytest.mark.parametrize("roles", [{"group": "g"}, {"time": "t"}], ids=str)
@pytest.mark.parametrize(
    "classifier",
    [
        CalibratedClassifierCV(make_pipeline(StandardScaler(), LogisticRegression()), cv=2),
        selection.TunedThresholdClassifierCV(LogisticRegression(), cv=0.3, thresholds=3),
    ],
    ids=["calibrated", "threshold"],
)
def test_classifiers_that_split_work_under_every_role(classifier, roles):
    model = fitted(of.Estimator(classifier, "event ~ x"), ROWS, weight="w", **roles)
    assert np.corrcoef(model.predict(ROWS), ROWS["x"])[0, 1] > 0.9


@pytest.mark.parametrize(
    ("estimator", "roles", "words"),
    [
        (search(Ridge(), GroupKFold()), {}, "needs groups.*group="),
        (STACK, {"time": "t"}, "later values of 't'.*of.Choose"),
        (SGDRegressor(early_stopping=True), {"group": "g"}, "ignoring 'g'.*of.Tune"),
        (ensemble.GradientBoostingRegressor(n_iter_no_change=2), {"time": "t"}, "ignoring 't'"),
        (ensemble.BaggingRegressor(LassoCV()), {"group": "g"}, "inside BaggingRegressor"),
    ],
    ids=["no groups", "stack", "sgd", "boosting", "hidden"],
)
def test_a_split_that_cannot_follow_is_refused_with_a_remedy(estimator, roles, words):
    with pytest.raises(of.OutfoldError, match=words):
        plan(of.Estimator(estimator, "y ~ x"), **roles)


def weighted_scorer(model, X, y, sample_weight=None):
    return -mean_absolute_error(y, model.predict(X), sample_weight=sample_weight)


@pytest.mark.parametrize(
    "scoring",
    [
        None,
        "neg_mean_squared_error",
        ["r2"],
        make_scorer(mean_absolute_error, greater_is_better=False),
        weighted_scorer,
    ],
    ids=["own score", "name", "list", "scorer", "function"],
)
@pytest.mark.parametrize(
    ("wrap", "prefix"),
    [
        (make_pipeline, "dummyregressor"),
        (lambda model: ensemble.VotingRegressor([("a", model)]), "a"),
        (TransformedTargetRegressor, "regressor"),
    ],
    ids=["pipeline", "vote", "target"],
)
def test_a_search_chooses_by_the_weighted_score(scoring, wrap, prefix):
    is_light = np.arange(120) % 3 > 0
    y, weight = 10.0 * is_light + Y / 99, np.where(is_light, 0.01, 1)
    grid, refit = {f"{prefix}__constant": [10.0, 0.0]}, "r2" if scoring == ["r2"] else True
    model = wrap(DummyRegressor(strategy="constant"))
    estimator = GridSearchCV(model, grid, scoring=scoring, refit=refit, cv=2)
    assert fitted(estimator, X, y=y, weight=weight).predict(X[:1]) == 0
    assert fitted(estimator, X, y=y).predict(X[:1]) == 10


def test_a_transformer_gets_weights_only_if_it_asks():
    def centre(scaler):
        return fitted(make_pipeline(scaler, Ridge()), X, y=Y, weight=W).estimator[0].mean_

    assert_allclose(centre(StandardScaler()), X.mean(axis=0))
    with sklearn.config_context(enable_metadata_routing=True):
        asking = StandardScaler().set_fit_request(sample_weight=True)
    assert_allclose(centre(asking), np.average(X, axis=0, weights=W))


def test_the_fitted_estimator_is_made_of_the_users_own_classes():
    pipeline = make_pipeline(SelectFromModel(LassoCV(cv=2)), Ridge())
    final = fitted(search(pipeline), X, y=Y, weight=W, group=ROWS["g"]).estimator
    best = pickle.loads(pickle.dumps(final)).best_estimator_
    assert [type(part) for part in (best, best[1], best[0].estimator_)] == [
        type(pipeline),
        Ridge,
        LassoCV,
    ]
    assert (final.cv, best[0].threshold_) == (3, 1e-5)


def test_outfolds_own_model_in_a_pipeline_gets_the_groups():
    ours = fitted(make_pipeline(of.Lasso()), X, y=Y, group=ROWS["g"], weight=W).predict(X)
    assert_allclose(ours, of.Lasso().fit(X, Y, W, group=ROWS["g"]).predict(X))


def test_a_wrapper_that_names_groups_gets_them_and_keeps_its_own_ways():
    class OwnStopping(RegressorMixin, BaseEstimator):
        def __init__(self, booster):
            self.booster = booster

        def fit(self, X, y, groups):
            self.rest_ = rest = groups > 9
            self.booster.fit(X[rest], y[rest], eval_set=[(X[~rest], y[~rest])], verbose=False)
            return self

        def predict(self, X):
            return self.booster.predict(X)

    model = fitted(OwnStopping(XGBRegressor(**MANY)), X, y=Y, group=ROWS["g"])
    assert model.estimator.rest_.tolist() == (ROWS["g"] > 9).to_list()


def test_a_function_gets_its_rows_in_time_order_with_their_roles():
    seen = {}

    def fit(X, y, weight, group, time):
        seen.update(id=X["id"], y=y, w=weight, name=group, day=time)
        return len

    data = ROWS.with_columns(name=pl.format("p{}", "g"), day=pl.col("t").cast(pl.Date))
    fitted(of.Function(fit, "y ~ id"), data, weight="w", group="name", time="day")
    expected = data.sort("day", maintain_order=True)
    assert all(np.array_equal(values, expected[name]) for name, values in seen.items())
    fitted(of.Function(fit, "y ~ id"), data)
    assert (seen["name"], seen["day"]) == (None, None)


MANY = {"n_estimators": 300, "learning_rate": 0.5, "early_stopping_rounds": 3}
STOPPING = {
    "lightgbm": (LGBMRegressor, LGBMClassifier, {"verbose": -1}),
    "xgboost": (XGBRegressor, XGBClassifier, {"enable_categorical": True}),
    "catboost": (CatBoostRegressor, CatBoostClassifier, {"verbose": 0, "depth": 2}),
}


@pytest.mark.parametrize("library", STOPPING)
def test_a_users_booster_stops_early_bare_or_inside_others(library):
    regressor, classifier, settings = STOPPING[library]
    scaled = make_pipeline(StandardScaler(), regressor(**MANY, **settings))
    for model, roles in (
        (of.Estimator(classifier(**MANY, **settings), "kind ~ x + f"), {}),
        (of.Estimator(search(scaled, 2), "y ~ x + f"), {"group": "g", "weight": "w"}),
    ):
        assert 1 <= fitted(model, ROWS, **roles).choices["rounds"] < 100


STOPS = []  # The fitted rows, the watched rows and their weights, of each fit that stops early.


class WatchedXGBoost(XGBRegressor):
    def fit(self, X, y, *, sample_weight=None, **keywords):
        if "eval_set" in keywords:
            STOPS.append((X, keywords["eval_set"][0][0], keywords["sample_weight_eval_set"][0]))
        return super().fit(X, y, sample_weight=sample_weight, **keywords)


class WatchedHist(ensemble.HistGradientBoostingRegressor):
    def fit(self, X, y, sample_weight=None, **keywords):
        if "X_val" in keywords:
            STOPS.append((X, keywords["X_val"], keywords["sample_weight_val"]))
        return super().fit(X, y, sample_weight, **keywords)


@pytest.mark.parametrize("booster", [WatchedXGBoost(**MANY), WatchedHist(early_stopping=True)])
def test_the_rows_to_stop_on_are_whole_groups_or_the_latest(booster):
    def parts(data, **roles):
        fitted(of.Estimator(booster, "y ~ id + x"), data, weight="w", **roles)
        *tables, watched_weight = STOPS.pop()
        rest, watched = (np.asarray(table)[:, 0].astype(int) for table in tables)
        assert sorted([*rest, *watched]) == list(range(120))
        assert_allclose(watched_weight, W[watched])
        return data[rest], data[watched]

    rest, watched = parts(ROWS, group="g")
    assert set(rest["g"]).isdisjoint(watched["g"])
    rest, watched = parts(ROWS, group="g", time="t")
    assert rest["t"].max() < watched["t"].min()
    rest, watched = parts(ROWS.with_columns(t="id", g=pl.col("id") // 17), group="g", time="t")
    assert rest["g"].max() < watched["g"].min()


def test_a_booster_that_does_not_ask_keeps_all_its_rows():
    assert not scored(XGBRegressor(n_estimators=2), X, Y, group=ROWS["g"])["choices"]
