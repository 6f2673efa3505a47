"""On the same folds, every estimator gets the answer of a careful hand-written loop."""

import inspect
import warnings

import catboost
import glum
import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.utils import all_estimators, get_tags
from threadpoolctl import threadpool_limits

import outfold as of

pytestmark = pytest.mark.slow

ROWS, FOLDS = 90, KFold(2, shuffle=True, random_state=0)
RNG = np.random.default_rng(0)
NUMBERS = pd.DataFrame({"a": RNG.uniform(1, 4, ROWS), "b": RNG.integers(0, 4, ROWS)})
NUMBERS["c"] = RNG.uniform(1, 4, ROWS).astype(np.float32)
# Dummies come heaviest level first, and in both folds that is also the order of the alphabet.
DEALT = np.argsort(np.concatenate([held_out for _, held_out in FOLDS.split(NUMBERS)]))
LEVEL = pd.Categorical(np.resize(list("ppppqqqrr"), ROWS)[DEALT])
AMOUNT = (NUMBERS["a"] + NUMBERS["b"] + LEVEL.codes + RNG.uniform(size=ROWS)).to_numpy()
LABEL = np.where(AMOUNT + RNG.normal(size=ROWS) > np.median(AMOUNT), "Yes", "no")
WEIGHT = RNG.integers(1, 30, ROWS) * 1.0
TABLES = {
    "plain": NUMBERS,
    "weights": NUMBERS,
    "gaps": NUMBERS.assign(a=NUMBERS["a"].where(RNG.random(ROWS) > 0.2)),
    "categories": NUMBERS.astype({"c": float}).assign(level=LEVEL),
}

SEVERAL = "several responses"
REFUSED = {  # Each name has the words of its refusal, which give the reason.
    "ClassifierChain": SEVERAL,
    "MultiOutputClassifier": SEVERAL,
    "MultiOutputRegressor": SEVERAL,
    "MultiTaskElasticNet": SEVERAL,
    "MultiTaskElasticNetCV": SEVERAL,
    "MultiTaskLasso": SEVERAL,
    "MultiTaskLassoCV": SEVERAL,
    "RegressorChain": SEVERAL,
}
NOT_COMPARED = {
    ("IsotonicRegression", "categories"): "It takes one column, and dummies are several.",
}
QUICK = {"n_estimators": 4, "max_iter": 20, "random_state": 0, "n_components": 1, "radius": 9.0}
QUICK |= {"max_subpopulation": 50, "max_trials": 10, "cv": 2, "Cs": 2, "thresholds": 5}
QUICK |= {"out_of_bounds": "clip", "reg_param": 0.1}


def scikit_learns():
    for _, kind in all_estimators(type_filter=["classifier", "regressor"]):
        parameters = inspect.signature(kind).parameters
        settings = {name: value for name, value in QUICK.items() if name in parameters}
        base = LogisticRegression() if "Regress" not in kind.__name__ else Ridge()
        if "estimators" in parameters:
            settings["estimators"] = [("a", base), ("b", clone(base).set_params(tol=0.1))]
        elif "estimator" in parameters and kind.__name__ != "RANSACRegressor":
            settings["estimator"] = base
        if "final_estimator" in parameters:
            settings["final_estimator"] = base
        if kind.__name__.endswith("CV") and "Lars" not in kind.__name__:
            settings.pop("max_iter", None)
        yield kind(**settings)


def other_libraries():
    trees = {"n_estimators": 4, "random_state": 0}
    light = {"verbose": -1, "n_jobs": 1, "min_child_samples": 3, "min_data_per_group": 3, **trees}
    extreme = {"enable_categorical": True, "n_jobs": 1, **trees}
    cat = {"verbose": 0, "thread_count": 1, "allow_writing_files": False, **trees}
    for estimator in (
        lightgbm.LGBMRegressor(**light),
        lightgbm.LGBMClassifier(**light),
        xgboost.XGBRegressor(**extreme),
        xgboost.XGBClassifier(**extreme),
        catboost.CatBoostRegressor(**cat),
        catboost.CatBoostClassifier(**cat),
        glum.GeneralizedLinearRegressor(alpha=0.1),
    ):
        yield estimator
        yield make_pipeline(estimator)
        if not isinstance(estimator, glum.GeneralizedLinearRegressor):
            # Their own scores differ in whether they take weights.
            scoring = "neg_log_loss" if is_classifier(estimator) else "neg_mean_squared_error"
            yield GridSearchCV(estimator, {"max_depth": [1, 3]}, cv=2, scoring=scoring)


with warnings.catch_warnings(action="ignore", category=FutureWarning):
    ESTIMATORS = [*scikit_learns(), *other_libraries()]
ESTIMATORS += [RandomizedSearchCV(Ridge(), {"alpha": [1, 99, 999]}, n_iter=2, random_state=0)]


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """On so few rows, more threads only wait for each other."""
    with threadpool_limits(1):
        yield


def model_in(estimator):
    if isinstance(estimator, GridSearchCV):
        return estimator.estimator
    return estimator[-1] if hasattr(estimator, "steps") else estimator


def name_of(estimator):
    return "-".join(dict.fromkeys(type(part).__name__ for part in (estimator, model_in(estimator))))


def library_of(estimator):
    return type(model_in(estimator)).__module__.partition(".")[0]


def asking_for_weights(estimator):
    """Return a wrapper's copy whose models and scorer ask for weights; None if it is no wrapper."""
    if "sample_weight" in inspect.signature(estimator.fit).parameters:
        return None
    estimator = clone(estimator)
    if hasattr(estimator, "regressor"):
        estimator.regressor = sklearn.linear_model.LinearRegression()
    parts = [part for part in estimator.get_params().values() if hasattr(part, "set_fit_request")]
    for part in parts:
        part.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
    if isinstance(getattr(estimator, "scoring", None), str):
        scorer = sklearn.metrics.get_scorer(estimator.scoring)
        estimator.scoring = scorer.set_score_request(sample_weight=True)
    return estimator if parts else None


def by_hand(estimator, X, y, case, method):
    """Return the loop's predictions, or None if the estimator cannot take the weights."""
    params, routing = {}, False
    if library_of(estimator) == "xgboost" and is_classifier(estimator):
        y = np.unique(y, return_inverse=True)[1]
    if library_of(estimator) == "catboost" and case == "categories":
        estimator = clone(estimator)
        model_in(estimator).set_params(cat_features=("level",))
    if case == "weights":
        params = {"sample_weight": WEIGHT}
        if hasattr(estimator, "steps"):
            params = {f"{estimator.steps[-1][0]}__sample_weight": WEIGHT}
        elif not isinstance(estimator, GridSearchCV):
            with sklearn.config_context(enable_metadata_routing=True):
                wrapper = asking_for_weights(estimator)
            if wrapper is not None:
                estimator, routing = wrapper, True
            elif "sample_weight" not in inspect.signature(estimator.fit).parameters:
                return None
    with sklearn.config_context(enable_metadata_routing=routing):
        return cross_val_predict(estimator, X, y, cv=FOLDS, params=params, method=method)


def careful_inputs(estimator, X, case):
    """Return X as a careful user would prepare it for the estimator, and the rows to use."""
    model = model_in(estimator)
    takes_categories = library_of(estimator) != "sklearn" or hasattr(model, "categorical_features")
    if case == "categories" and not takes_categories:
        return pd.get_dummies(X, dtype=float).to_numpy(dtype=float), np.arange(ROWS)
    if case == "gaps" and not get_tags(model).input_tags.allow_nan:
        return X, np.flatnonzero(X["a"].notna())
    return X, np.arange(ROWS)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", TABLES)
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_predictions_are_those_of_cross_val_predict(estimator, case):
    name, X = name_of(estimator), TABLES[case]
    if (name, case) in NOT_COMPARED:
        pytest.skip(NOT_COMPARED[name, case])
    X = X[["a"]] if name == "IsotonicRegression" else X
    y = LABEL if is_classifier(estimator) else AMOUNT
    has_chances = hasattr(estimator, "predict_proba")
    options = {"folds": FOLDS, "interval": "none", "weight": WEIGHT if case == "weights" else None}
    if is_classifier(estimator):
        options["loss"] = "brier" if has_chances else "error"
    if name in REFUSED:
        with pytest.raises(of.OutfoldError, match=REFUSED[name]):
            of.cross_validate(estimator, X, y, **options)
        return

    prepared, rows = careful_inputs(estimator, X, case)
    prepared = prepared[rows] if isinstance(prepared, np.ndarray) else prepared.iloc[rows]
    theirs = by_hand(
        estimator, prepared, y[rows], case, "predict_proba" if has_chances else "predict"
    )
    if theirs is None:
        with pytest.raises(of.OutfoldError, match="cannot take weights"):
            of.cross_validate(estimator, X, y, **options)
        return
    if is_classifier(estimator):
        theirs = theirs[:, 0] if has_chances else theirs == "Yes"
    ours = of.cross_validate({"m": estimator}, X, y, **options).predictions.sort_values("row")
    assert ours["row"].tolist() == rows.tolist()
    assert_allclose(ours["m"], np.ravel(theirs), rtol=1e-5, atol=1e-6)
