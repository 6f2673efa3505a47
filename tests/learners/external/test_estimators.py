"""Other libraries' models inside outfold."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import ensemble
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectFromModel, SelectKBest, mutual_info_regression
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    PredefinedSplit,
    ShuffleSplit,
    cross_val_predict,
)
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor
from small_study import TABLE, changed, fitted, note, plan, predicted, run, scored
from xgboost import XGBClassifier, XGBRegressor

import outfold as of

X, Y, W = TABLE.select("x", "z").to_numpy(), TABLE["y"].to_numpy(), TABLE["w"].to_numpy()
SPLITTER = PredefinedSplit(TABLE["fold"])
SMALL = {"n_estimators": 4, "n_jobs": 1}


def by_hand(estimator, keyword, y=Y, weight=W):
    predictions = np.empty(len(y))
    for train, held in SPLITTER.split():
        weights = {keyword: weight[train]}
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
        (
            make_pipeline(ensemble.AdaBoostRegressor(random_state=0, n_estimators=3)),
            "adaboostregressor__sample_weight",
        ),
        (make_pipeline(RidgeCV(cv=2)), "ridgecv__sample_weight"),
    ],
    ids=["plain", "pipeline", "nested", "search", "target", "stack", "unrouted", "own search"],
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
    assert_allclose(ours, e * by_hand(estimator, "sample_weight", count / e, e), 1e-5)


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
        (
            ensemble.VotingRegressor([("a", Ridge()), ("b", KNeighborsRegressor())]),
            {"weight": "w"},
            "KNeighborsRegressor cannot take weights",
        ),
        (Ridge(alpha=-1), {}, "'alpha' parameter of Ridge"),
        (GridSearchCV(make_pipeline(Ridge()), {"alpha": [1]}), {}, "'alpha'.*'ridge__alpha'"),
        (GridSearchCV(Ridge(), {}, cv=(pair for pair in [])), {}, "cannot be copied"),
        (KMeans(), {}, "does not predict a response"),
        (MultinomialNB(), {}, "no negative values, and 'x'"),
        (make_pipeline(make_column_transformer(("drop", ["g"])), Ridge()), {}, "picks 'g'"),
        (make_pipeline(CountVectorizer(), Ridge()), {}, "one column of text"),
        (KernelRidge(kernel="precomputed"), {}, "each of the 120 rows, and X has 1"),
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
        predicted(model, folds=SPLITTER), cross_val_predict(estimator, X, Y, cv=SPLITTER), atol=1e-7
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


def test_given_predictions_are_totals_and_are_marked():
    result = run(["count ~ x", "m: given(z, rate=false)"], family="poisson", exposure="e")
    assert_allclose(result.predictions["m"], TABLE["z"])
    assert "not cross-validated" in note(result, "not_cross_validated")


def test_a_missing_given_prediction_is_never_filled():
    assert plan(["y ~ x", "given(z)"], changed(TABLE, "z", [0], None), missing="fill").dropped.total


@pytest.mark.parametrize("x", [pl.col("x") * 1e-9, pl.col("x") + 1.7e9, pl.col("x") * 1e60])
def test_a_tree_is_the_same_in_any_unit(x):
    options = {"family": "poisson", "weight": "w"}
    expected = predicted("tree(count ~ x)", **options)
    assert_allclose(predicted("tree(count ~ x)", TABLE.with_columns(x), **options), expected)


def test_steps_that_ignore_the_weights_or_the_time_are_named():
    def cautions(estimator, **roles):
        study = plan(of.Estimator(estimator, "y ~ f"), **roles)
        return dict(study.learners[0].cautions(study.data))

    encoded = make_pipeline(TargetEncoder(), Ridge())
    assert "credibility()" in cautions(encoded, weight="w")["unweighted_step"]
    assert "later ones" in cautions(encoded, time="t")["inner_split"]
    assert not cautions(encoded, group="g")
    search = GridSearchCV(Ridge(), {"alpha": [1]}, scoring=lambda model, X, y: 0)
    assert "scorer of GridSearchCV" in cautions(search, weight="w")["unweighted_step"]
    assert "credibility()" in note(
        run(of.Estimator(encoded, "y ~ f"), weight="w"), "unweighted_step"
    )


LABELS = [(-1, 1), (2, 10), (False, True), ("Yes", "no"), (1.0, 2.0)]


@pytest.mark.parametrize("labels", LABELS, ids=str)
@pytest.mark.parametrize("wrap", [np.asarray, lambda y: pd.Series(y, dtype="category")])
def test_a_classifier_is_fitted_to_the_labels_themselves(labels, wrap):
    y = np.array(labels)[TABLE["event"]]
    classifier = LogisticRegression(class_weight={labels[0]: 9, labels[1]: 1})
    theirs = clone(classifier).fit(X, y)
    ours = fitted(classifier, X, y=wrap(y)).estimator
    assert ours.classes_.tolist() == theirs.classes_.tolist()
    assert_allclose(ours.coef_, theirs.coef_)
    assert_allclose(of.Estimator(classifier).fit(X, y).predict_proba(X), theirs.predict_proba(X))


@pytest.mark.parametrize(
    "classifier",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.1),
        ensemble.RandomForestClassifier(2, random_state=0),
        SVC(),
    ],
    ids=["threshold", "ties", "no probabilities"],
)
def test_the_decision_is_the_classifiers_own(classifier):
    y = np.array(["Yes", "no"])[TABLE["event"]]
    study = plan(classifier, X, y, loss="error")
    decided = study.learners[0].fit(study.data, study.setting).predict(study.data.features).decided
    theirs = clone(classifier).fit(X, y).predict(X)
    assert [study.data.classes[int(at)] for at in decided] == theirs.tolist()


class Holder:
    """Has no get_params, so a clone of it is a copy."""

    def __init__(self, model):
        self.model = model

    def fit(self, X, y):
        return self

    def predict(self, X):
        return self.model.predict(X)


FITTED = DecisionTreeRegressor().fit(X, Y)


def as_column(X, predict):
    return predict(X)[:, None]


@pytest.mark.parametrize(
    "estimator",
    [
        FrozenEstimator(FITTED),
        ensemble.VotingRegressor([("old", FrozenEstimator(FITTED)), ("new", Ridge())]),
        GridSearchCV(Pipeline([("m", Ridge())]), {"m": [FrozenEstimator(FITTED)]}, cv=2),
        make_pipeline(SelectFromModel(FITTED, prefit=True), Ridge()),
        make_pipeline(FunctionTransformer(as_column, kw_args={"predict": FITTED.predict}), Ridge()),
        Holder(FITTED),
        Holder(LGBMRegressor(verbose=-1, **SMALL).fit(X, Y).booster_),
    ],
    ids=["frozen", "member", "grid", "prefit", "method", "holder", "booster"],
)
def test_an_earlier_fit_is_refused_unless_it_is_declared(estimator):
    with pytest.raises(of.OutfoldError, match="pretrained=True"):
        plan(estimator, X, Y)
    assert scored(of.Estimator(estimator, pretrained=True), X, Y)["status"] == "ok"


def test_a_fit_that_cloning_drops_is_no_leak():
    warm = ensemble.GradientBoostingRegressor(warm_start=True, n_estimators=5)
    assert_allclose(predicted(clone(warm).fit(X, Y), X, Y), predicted(warm, X, Y))


def test_an_estimator_that_is_its_own_clone_starts_afresh_in_each_fold():
    class Hoarder:
        def __init__(self):
            self.known = {}

        def __sklearn_clone__(self):
            return self

        def fit(self, X, y):
            self.known.update(zip(X[:, 0], y, strict=True))
            return self

        def predict(self, X):
            return [self.known.get(x, 0) for x in X[:, 0]]

    assert not predicted(Hoarder(), X, Y).any()


@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(
            Ridge(),
            {"alpha": np.logspace(0, 3, 9)},
            cv=ShuffleSplit(1, test_size=3),
            scoring="neg_mean_squared_error",
        ),
        GridSearchCV(Pipeline([("m", Ridge())]), {"m": [ensemble.ExtraTreesRegressor(1)]}, cv=2),
        make_pipeline(TargetEncoder(), Ridge()),
        make_pipeline(SelectKBest(mutual_info_regression, k=2), Ridge()),
    ],
    ids=["splitter", "grid member", "target encoder", "score function"],
)
def test_one_seed_gives_one_answer(estimator):
    counts = np.random.default_rng(0).integers(0, 3, (120, 12)) * 1.0
    first, again, *others = (
        predicted(estimator, counts, TABLE["count"] + 0.5, folds=SPLITTER, seed=seed)
        for seed in (0, 0, 1, 2)
    )
    assert_allclose(first, again, rtol=0)
    assert not np.allclose(first, others)


def test_editing_a_model_after_the_run_changes_nothing():
    pipeline, signs, depths = make_pipeline(Ridge(1.0)), [1, 0], of.Sweep(1, 2)
    models = {
        "pipeline": of.Screen(of.Estimator(pipeline), 2),
        "boost": of.Boost(max_iter=3, monotonic_cst=signs),
        "tree": of.Tune(of.Tree(max_depth=depths), folds=2),
    }
    result, expected = run(models, X, Y), run(models, X, Y)
    predictions, record = (
        {name: expected.refit(name).predict(X) for name in models},
        expected.record,
    )
    pipeline.set_params(ridge__alpha=1e6)
    signs[0], depths.texts = -1, ("8", "9")
    models["boost"].set_params(max_iter=1)
    result.refit("pipeline").estimator.set_params(ridge__alpha=1e6)
    assert result.record["models"] == record["models"]
    for name in models:
        assert_allclose(result.refit(name).predict(X), predictions[name])


def test_saved_work_is_reused_only_for_the_same_inputs_and_requests(tmp_path):
    def check(estimator, X):
        options = {"weight": W, "out": tmp_path / "run", "overwrite": True}
        assert_allclose(predicted(estimator, X, Y, **options), predicted(estimator, X, Y, weight=W))

    check(Ridge(), sparse.csr_array(X))
    check(Ridge(), sparse.csr_array(X**2))
    check(make_pipeline(StandardScaler(), Ridge(30)), X)
    with sklearn.config_context(enable_metadata_routing=True):
        check(make_pipeline(StandardScaler().set_fit_request(sample_weight=True), Ridge(30)), X)
    for seen in (Y, -Y):
        old = SelectFromModel(Ridge().fit(X, seen * (X[:, 0] if seen is Y else 1)), prefit=True)
        check(of.Estimator(make_pipeline(old, Ridge()), pretrained=True), X)
