"""Other libraries' models inside outfold."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose
from sklearn import ensemble
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor
from small_study import TABLE, changed, fitted, note, plan, predicted, run, scored
from xgboost import XGBClassifier, XGBRegressor

import outfold as of

X, Y, W = TABLE.select("x", "z").to_numpy(), TABLE["y"].to_numpy(), TABLE["w"].to_numpy()
SPLITTER = PredefinedSplit(TABLE["fold"])
SMALL = {"n_estimators": 4, "n_jobs": 1}


def by_hand(estimator, keyword, y=Y, weight=W, prior=W):
    predictions = np.empty(len(y))
    for train, held in SPLITTER.split():
        weights = {keyword: weight[train] / prior[train].mean()}
        predictions[held] = clone(estimator).fit(X[train], y[train], **weights).predict(X[held])
    return predictions


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    ("estimator", "keyword"),
    [
        (Ridge(30), "sample_weight"),
        (make_pipeline(StandardScaler(), Ridge(30)), "ridge__sample_weight"),
        (make_pipeline(make_pipeline(Ridge(30))), "pipeline__ridge__sample_weight"),
        (GridSearchCV(Ridge(), {"alpha": [30]}, cv=2), "sample_weight"),
        (TransformedTargetRegressor(Ridge(30)), "sample_weight"),
        (ensemble.StackingRegressor([("a", Ridge())], cv=2), "sample_weight"),
    ],
    ids=["plain", "pipeline", "nested", "search", "target", "stack"],
)
def test_weights_reach_the_last_step_with_routing_on_or_off(estimator, keyword, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        ours = predicted(estimator, X, Y, weight=W, folds=SPLITTER)
    assert_allclose(ours, by_hand(estimator, keyword))


@pytest.mark.parametrize(
    "estimator",
    [
        LGBMRegressor(objective="poisson", verbose=-1, **SMALL),
        XGBRegressor(objective="count:poisson", **SMALL),
    ],
    ids=["lightgbm", "xgboost"],
)
def test_boosting_libraries_fit_the_rate_weighted_by_exposure(estimator):
    count, e = TABLE["count", "e"].to_numpy().T
    model = of.Estimator(estimator, "count ~ x + z")
    ours = predicted(model, family="poisson", exposure="e", folds=SPLITTER)
    assert_allclose(ours, e * by_hand(estimator, "sample_weight", count / e, e, np.ones(120)), 1e-5)


@pytest.mark.parametrize(
    "classifier",
    [LogisticRegression(), LGBMClassifier(verbose=-1, **SMALL), XGBClassifier(**SMALL)],
    ids=["sklearn", "lightgbm", "xgboost"],
)
def test_a_classifier_takes_any_labels_and_defaults_to_log_loss(classifier):
    codes = TABLE["kind"].rank("dense").to_numpy() - 1
    theirs = cross_val_predict(classifier, X, codes, cv=SPLITTER, method="predict_proba")
    result = run({"m": classifier}, X, 10 * codes + 5, folds=SPLITTER)
    assert result.to_dict()["loss"] == "log_loss"
    assert_allclose(result.predictions.select("m:5", "m:15", "m:25"), theirs, rtol=1e-5)


def test_class_weights_follow_their_labels():
    model = of.Estimator(LogisticRegression(class_weight={"u": 1, "v": 50}), "h ~ x")
    assert predicted(model).min() > 0.9


@pytest.mark.parametrize(
    ("estimator", "options", "words"),
    [
        (make_pipeline(StandardScaler(), KNeighborsRegressor()), {"weight": "w"}, "ignore .* 'w'"),
        (SVC(), {}, "no probabilities"),
        (Ridge, {}, "not an estimator"),
    ],
)
def test_an_estimator_that_cannot_do_the_job_is_refused(estimator, options, words):
    with pytest.raises(of.OutfoldError, match=words):
        plan(of.Estimator(estimator, "event ~ x"), **options)


@pytest.mark.parametrize("data", [TABLE, TABLE.to_pandas()], ids=["polars", "pandas"])
def test_a_pipeline_that_encodes_gets_the_frame(data):
    encode = make_column_transformer((OneHotEncoder(), ["f"]), remainder="passthrough")
    own = predicted(of.Estimator(make_pipeline(encode, Ridge()), "y ~ x + f"), data)
    assert_allclose(own, predicted(of.Estimator(Ridge(), "y ~ x + f")))


@pytest.mark.parametrize("data", [TABLE, TABLE.to_pandas()], ids=["polars", "pandas"])
def test_xgboost_gets_text_as_categories_when_it_asks(data):
    model = of.Estimator(XGBRegressor(enable_categorical=True, **SMALL), "y ~ f")
    assert len(set(fitted(model, data).predict(data))) == 3


def test_a_function_gets_the_users_own_column_types():
    frame = pd.DataFrame(
        {
            "level": pd.cut(TABLE["x"].to_numpy(), 3),
            "whole": pd.array(TABLE["t"], "Int64"),
            "day": pd.date_range("2020", periods=120, tz="Asia/Tokyo", unit="us"),
            "text": pd.array(TABLE["f"].to_list(), "string"),
        }
    )
    seen = []
    fitted(lambda X, y: seen.append(X) or len, frame, y=Y)
    pd.testing.assert_frame_equal(seen[0], frame)


def test_a_function_may_take_weights():
    def mean(X, y, weight):
        return lambda new: np.full(len(new), np.average(y, weights=weight))

    assert_allclose(predicted(mean, X, Y, weight=W), predicted("y ~ 1", weight="w"))


@pytest.mark.parametrize(
    ("model", "estimator"),
    [
        ("tree(y ~ x + z, max_depth=2)", DecisionTreeRegressor(max_depth=2)),
        ("boost(y ~ x + z, max_iter=4)", ensemble.HistGradientBoostingRegressor(max_iter=4)),
        ("knn(y ~ x + z, k=3)", make_pipeline(StandardScaler(), KNeighborsRegressor(3))),
        (
            "forest(y ~ x + z, n_estimators=3, random_state=1)",
            ensemble.RandomForestRegressor(3, min_samples_leaf=5, random_state=1),
        ),
    ],
    ids=["tree", "boost", "knn", "forest"],
)
def test_built_in_models_are_scikit_learns(model, estimator):
    assert_allclose(
        predicted(model, folds=SPLITTER), cross_val_predict(estimator, X, Y, cv=SPLITTER)
    )


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("count", {"family": "tweedie", "exposure": "e"}),
        ("amount", {"family": "gamma"}),
        ("log(amount)", {"family": "inverse_gaussian"}),
        ("event", {"family": "binomial"}),
        ("count", {"family": "binomial", "exposure": np.full(120, 20)}),
        ("kind", {}),
    ],
)
def test_built_in_trees_stay_in_every_familys_range(response, options):
    models = ("tree({})", "forest({}, n_estimators=3)", "boost({}, max_iter=3)")
    result = run([model.format(f"{response} ~ x + f") for model in models], **options)
    assert set(result.table["status"]) == {"ok"}


def test_positional_options_follow_the_order_of_the_formula():
    model = fitted("boost(y ~ f + x + z, monotonic_cst=[0, -1, 0], max_iter=5)")
    rising_x = pl.DataFrame({"f": "a", "x": np.linspace(-2, 2, 9), "z": 2.0})
    assert (np.diff(model.predict(rising_x)) <= 0).all()


def test_boosting_takes_more_levels_than_scikit_learn_allows():
    data = pl.DataFrame({"y": np.arange(900) % 7, "f": (np.arange(900) % 300).astype(str)})
    assert scored("boost(y ~ f, max_iter=2)", data)["status"] == "ok"


def test_inner_splits_that_ignore_groups_are_refused_or_noted():
    with pytest.raises(of.OutfoldError, match="ignoring 'g'"):
        plan("boost(y ~ x, early_stopping=true)", group="g")
    result = run(of.Screen(of.Estimator(RidgeCV(), "y ~ x"), 1), group="g")
    assert "RidgeCV splits" in note(result, "inner_split")


def test_given_predictions_are_totals_and_are_marked():
    result = run(["count ~ x", "m: given(z)"], family="poisson", exposure="e")
    assert_allclose(result.predictions["m"], TABLE["z"])
    assert "not cross-validated" in note(result, "not_cross_validated")


def test_a_missing_given_prediction_is_never_filled():
    assert plan(["y ~ x", "given(z)"], changed(TABLE, "z", [0], None), missing="fill").dropped.total


@pytest.mark.parametrize("x", [pl.col("x") * 1e-9, pl.col("x") + 1.7e9, pl.col("x") * 1e60])
def test_a_tree_is_the_same_in_any_unit(x):
    options = {"family": "poisson", "weight": "w"}
    expected = predicted("tree(count ~ x)", **options)
    assert_allclose(predicted("tree(count ~ x)", TABLE.with_columns(x), **options), expected)


def test_a_target_encoder_that_ignores_the_weights_is_noted():
    model = of.Estimator(make_pipeline(TargetEncoder(), Ridge()), "y ~ f")
    assert "credibility()" in note(run(model, weight="w"), "unweighted_step")
    assert not note(run(model), "unweighted_step")
