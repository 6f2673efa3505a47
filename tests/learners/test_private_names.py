"""Each private name of another library still means what it is read as, and can be done without."""

from types import SimpleNamespace

import lightgbm
import numpy as np
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import ensemble, metrics
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Lasso, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import BaseDecisionTree, DecisionTreeRegressor
from small_study import TABLE, fitted

from outfold.base import private_names
from outfold.base.errors import FitError
from outfold.base.private_names import ScorerArguments
from outfold.learners.external.boosters import guard_users_code
from outfold.learners.trees import hist_estimators

X, Y = TABLE.select("x", "z").to_numpy(), TABLE["y"].to_numpy()


def test_searches_share_the_base_class_that_other_libraries_build_on():
    assert GridSearchCV.__base__.__name__ == private_names.SEARCH_CLASSES[0]


def test_a_bad_setting_is_refused_before_any_fit():
    with pytest.raises(ValueError, match="'alpha' parameter"):
        private_names.validate_settings(Ridge(alpha=-1))
    assert private_names.validate_settings(SimpleNamespace(alpha=-1)) is None


def test_fit_requests_are_read_by_the_private_name_or_the_public_one():
    with sklearn.config_context(enable_metadata_routing=True):
        router = RidgeCV().set_fit_request(sample_weight=False)
        ridge = Ridge().set_fit_request(sample_weight=True)
    public_only = SimpleNamespace(get_metadata_routing=ridge.get_metadata_routing)
    assert private_names.fit_requests(router)["sample_weight"] is False
    assert private_names.fit_requests(public_only)["sample_weight"] is True


@pytest.mark.parametrize(
    ("kind", "declares"), [(Pipeline, True), (Ridge, False), (ensemble.AdaBoostRegressor, False)]
)
def test_routing_that_is_inherited_or_refused_is_not_declared(kind, declares):
    assert private_names.declares_routing(kind) is declares


def test_output_and_requests_are_told_apart():
    with sklearn.config_context(enable_metadata_routing=True):
        weighted = StandardScaler().set_fit_request(sample_weight=True)
    scalers = StandardScaler(), StandardScaler().set_output(transform="polars"), weighted
    assert len({str(private_names.settings_outside_params(scaler)) for scaler in scalers}) == 3


def test_a_scorer_gives_back_its_arguments():
    methods = ("decision_function", "predict_proba")
    scorer = metrics.make_scorer(
        metrics.roc_auc_score, response_method=methods, greater_is_better=False, max_fpr=0.5
    )
    expected = ScorerArguments(metrics.roc_auc_score, {"max_fpr": 0.5}, methods, False)
    assert ScorerArguments.of(scorer) == expected


def test_a_scorer_that_cannot_be_read_has_the_defaults():
    assert ScorerArguments.of(print) == ScorerArguments(print, {}, ("predict",), True)


@pytest.mark.parametrize(
    ("name", "is_for_regression"),
    [("r2", True), ("neg_mean_poisson_deviance", True), ("neg_brier_score", False)],
)
def test_metrics_of_numbers_are_told_from_the_rest(name, is_for_regression):
    assert ScorerArguments.of(metrics.get_scorer(name)).is_for_regression is is_for_regression


def test_a_selector_takes_a_proxy_for_the_lasso_inside_it():
    class Forwarding(private_names.Proxy):
        wrapped = Lasso(0.01).fit(X, Y)

        def __getattr__(self, name):
            return getattr(self.wrapped, name)

    selector = SelectFromModel(None)
    selector.estimator = selector.estimator_ = Forwarding()
    assert selector.threshold_ == 1e-5  # For any other class, it is the mean importance.


def test_lightgbm_raises_an_error_for_text_in_training_and_in_predicting():
    text = pl.DataFrame({"a": ["u", "v"] * 20, "b": np.arange(40.0)})
    guard_users_code(text)
    with pytest.raises(FitError, match="only numbers"):
        lightgbm.Dataset(text, np.arange(40.0)).construct()
    booster = lightgbm.train({"verbosity": -1, "num_threads": 1}, lightgbm.Dataset(X, Y), 1)
    with pytest.raises(FitError, match="only numbers"):
        booster.predict(text)


def test_a_method_that_lightgbm_lacks_goes_unchecked():
    class Booster:
        def predict(self, data):
            return "predicted"

    checked, library = [], SimpleNamespace(Dataset=type("Dataset", (), {}), Booster=Booster)
    private_names.check_tables_entering_lightgbm(library, checked.append)
    assert (Booster().predict("table"), checked) == ("predicted", ["table"])


def test_the_histogram_boosters_internals_are_known():
    assert hist_estimators.internals_are_known()


@pytest.mark.parametrize("name", ["_predictors", "_baseline_prediction", "_loss"])
def test_the_loss_of_a_boosters_private_name_is_noticed(name, monkeypatch):
    kind = hist_estimators.HistGradientBoostingRegressor
    fit = kind.fit

    def fit_and_forget(booster, *arguments, **keywords):
        delattr(fit(booster, *arguments, **keywords), name)

    monkeypatch.setattr(kind, "fit", fit_and_forget)
    assert not hist_estimators.internals_are_known.__wrapped__()


@pytest.mark.parametrize("model", ["boost(y ~ x + z)", "boost(y ~ x + z, max_iter=5)"])
def test_boost_predicts_the_same_by_public_names_alone(model, monkeypatch):
    quick = fitted(model)
    monkeypatch.setattr(hist_estimators, "internals_are_known", lambda: False)
    public = fitted(model)
    assert type(public.estimator) is ensemble.HistGradientBoostingRegressor
    assert public.choices == quick.choices
    assert_allclose(public.predict(TABLE), quick.predict(TABLE), atol=1e-5)


def test_a_tree_is_pruned_without_growing_it_again(monkeypatch):
    X, y = TABLE.select("x", "z").to_numpy(), TABLE["y"].to_numpy()
    grown = DecisionTreeRegressor(random_state=0).fit(X, y)
    pruned = private_names.prune(grown, 0.05, fit=None)
    assert pruned.get_n_leaves() == clone(pruned).fit(X, y).get_n_leaves() < grown.get_n_leaves()
    monkeypatch.delattr(BaseDecisionTree, "_prune_tree")
    assert private_names.prune(grown, 0.05, fit=lambda _: "grown again") == "grown again"
