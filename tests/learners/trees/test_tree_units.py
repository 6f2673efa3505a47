"""outfold's own trees, forests, boosters and neighbours do not depend on any column's unit."""

import lightgbm
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import issparse
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor
from small_study import changed, fitted, scored, simulate

from outfold.learners.trees import forests

ROWS, NEW = simulate(400), simulate(60, seed=1)
X = ROWS.select("x", "z").to_numpy()
MODELS = {
    "tree": "tree({})",
    "forest": "forest({}, n_estimators=4)",
    "boost": "boost({}, max_iter=12, early_stopping=true)",
    "lightgbm": "lightgbm({}, n_estimators=12, early_stopping=true)",
}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def rates(model, formula, data=ROWS, new=NEW, **options):
    per_unit = {"exposure": 1} if "exposure" in options else {}
    return fitted(model.format(formula), data, **options).predict(new, **per_unit)


@each_model
@pytest.mark.parametrize(
    ("response", "family"),
    [("y", "gaussian"), ("count", "poisson"), ("count", "tweedie(1.4)"), ("amount", "gamma")],
)
def test_rescaling_the_response_rescales_the_predictions(model, response, family):
    formula = f"{response} ~ x + z + f"
    expected = rates(model, formula, family=family)
    for factor in (1e-45, 1e-5, 3e40):
        data = ROWS.with_columns(pl.col(response) * factor)
        assert_allclose(rates(model, formula, data, family=family) / factor, expected, 1e-6, 1e-8)


@each_model
def test_shifting_the_response_shifts_the_predictions(model):
    far = ROWS.with_columns(pl.col("y") + 1e9)
    assert_allclose(rates(model, "y ~ x + z", far) - 1e9, rates(model, "y ~ x + z"), atol=1e-4)


@each_model
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_the_units_of_exposure_and_weight_do_not_matter(model, response, family):
    formula, roles = f"{response} ~ x + z + f", {"family": family, "exposure": "e", "weight": "w"}
    expected = rates(model, formula, **roles)
    for factor in (365, 1e-9):
        data = ROWS.with_columns(pl.col("e") * factor, pl.col("w") / factor**2)
        assert_allclose(rates(model, formula, data, **roles) * factor, expected, 1e-6, 1e-8)


@each_model
def test_equal_weights_are_no_weights(model):
    data = ROWS.with_columns(w=7.0)
    assert_allclose(rates(model, "y ~ x + z", data, weight="w"), rates(model, "y ~ x + z"))


@pytest.mark.parametrize("model", [*MODELS.values(), "knn({})"], ids=[*MODELS, "knn"])
@pytest.mark.parametrize("z", [pl.col("z") * 1e-40, pl.col("z") * 1e60, pl.col("z") + 1e9], ids=str)
def test_the_unit_of_a_predictor_does_not_matter(model, z):
    moved = rates(model, "y ~ x + z", ROWS.with_columns(z), NEW.with_columns(z))
    assert_allclose(moved, rates(model, "y ~ x + z"), atol=1e-8)


def test_one_extreme_value_does_not_hide_the_rest_from_a_tree():
    timed = changed(ROWS.with_columns(pl.col("x") + 1.7e9), "x", [0], 0.0)
    predictions = rates("tree({})", "y ~ x", timed, timed)
    assert np.corrcoef(predictions[1:], ROWS["x"][1:])[0, 1] > 0.9
    predictions = rates(
        "tree({}, min_samples_leaf=1, max_depth=5)", "y ~ x", changed(ROWS, "y", [0], 1e11)
    )
    assert np.corrcoef(predictions.argsort().argsort(), NEW["x"])[0, 1] > 0.7


@each_model
@pytest.mark.parametrize("rarity", [1, 1e4])
def test_low_risks_are_found_from_many_trials_in_either_spelling(model, rarity):
    model = model.replace("=12", "=60")
    rng, trials = np.random.default_rng(0), np.round(1000 * rarity * ROWS["w"].to_numpy())
    events = rng.binomial(trials.astype(int), expit(-2 + 1.5 * X[:, 0]) / rarity)
    data = ROWS.with_columns(k=events, n=trials, share=events / trials)
    grid = pl.DataFrame({"x": [-1.5, 0.0]})
    by_count = rates(model, "k ~ x", data, grid, family="binomial", exposure="n")
    assert_allclose(by_count * rarity, expit(-2 + 1.5 * grid["x"].to_numpy()), rtol=0.35)
    assert_allclose(rates(model, "share ~ x", data, grid, family="binomial", weight="n"), by_count)


def test_a_leaf_without_events_in_many_trials_has_a_small_risk():
    data = ROWS.with_columns(k=(pl.col("x").clip(0) * 100).round(), n=1000)
    grid, roles = pl.DataFrame({"x": [-1.0]}), {"family": "binomial", "exposure": "n"}
    assert 0 < rates("tree({})", "k ~ x", data, grid, **roles)[0] < 1e-4


def test_a_weighted_forest_counts_a_light_row_for_little():
    is_light = np.arange(len(ROWS)) % 2 == 0
    data = ROWS.with_columns(y=10.0 * is_light + ROWS["y"] / 99, w=np.where(is_light, 0.01, 1))
    model = (
        "forest({}, n_estimators=6, max_depth=1, max_samples=0.5, n_jobs=2, min_samples_leaf=40)"
    )
    assert rates(model, "y ~ x", data, weight="w").mean() == pytest.approx(0.1, abs=0.05)


def test_neighbours_average_a_share():
    data = ROWS.with_columns(share=expit(X[:, 0]))
    theirs = KNeighborsRegressor().fit(X, data["share"]).predict(X)
    assert_allclose(
        rates("knn({}, scale=false)", "share ~ x + z", data, data, family="binomial"), theirs
    )


QUIET = {"n_estimators": 5, "verbose": -1, "n_jobs": 1}
PENALTIES = {"reg_alpha": 90, "reg_lambda": 400, "min_split_gain": 50, "min_child_weight": 30}
SPELT = ", ".join(f"{name}={value}" for name, value in PENALTIES.items())


@pytest.mark.parametrize(
    ("model", "family", "estimator"),
    [
        ("tree({}, ccp_alpha=200)", "gaussian", DecisionTreeRegressor(ccp_alpha=200)),
        (
            "tree({}, max_depth=4, min_impurity_decrease=0.5)",
            "poisson",
            DecisionTreeRegressor(criterion="poisson", max_depth=4, min_impurity_decrease=0.5),
        ),
        (
            "boost({}, max_iter=5, l2_regularization=900)",
            "poisson",
            HistGradientBoostingRegressor("poisson", max_iter=5, l2_regularization=900),
        ),
        (
            "boost({}, max_iter=5, loss=gamma)",
            "gaussian",
            HistGradientBoostingRegressor("gamma", max_iter=5),
        ),
        (
            f"lightgbm({{}}, n_estimators=5, {SPELT})",
            "gaussian",
            lightgbm.LGBMRegressor(**QUIET, **PENALTIES),
        ),
        (
            f"lightgbm({{}}, n_estimators=5, {SPELT})",
            "poisson",
            lightgbm.LGBMRegressor(objective="poisson", **QUIET, **PENALTIES),
        ),
        (
            "lightgbm({}, n_estimators=5, objective=huber, alpha=20)",
            "gaussian",
            lightgbm.LGBMRegressor(objective="huber", alpha=20, **QUIET),
        ),
    ],
)
def test_settings_and_the_fitted_estimator_are_in_the_responses_own_unit(model, family, estimator):
    data = ROWS.with_columns(pl.col("amount") * 100)
    ours = fitted(model.format("amount ~ x + z"), data, family=family)
    expected = estimator.fit(X, data["amount"].to_numpy()).predict(X)
    assert_allclose(ours.predict(data), expected, rtol=1e-5)
    assert_allclose(ours.estimator.predict(X), expected, rtol=1e-5)


def test_the_default_tree_does_not_chase_rare_costs():
    rng = np.random.default_rng(0)
    data = simulate(2_000).with_columns(cost=rng.gamma(rng.poisson(0.1, 2_000), 900))
    tree, mean = (
        scored(model, data, family="tweedie(1.5)")["cv"]
        for model in ("tree(cost ~ x + z)", "cost ~ 1")
    )
    assert tree < 1.1 * mean


@pytest.mark.filterwarnings("ignore:Rows that lack")
@pytest.mark.parametrize(
    "model",
    [
        "tree(y ~ x + h + many)",
        "tree(y ~ z + many + x, monotonic_cst=[1, 0, 0])",
        "forest(y ~ z + many, n_estimators=2, max_features=0.3)",
    ],
)
def test_sparse_dummies_give_the_trees_that_dense_ones_do(model, monkeypatch):
    level = (pl.col("g") * (pl.col("z") > 2.1)).cast(str).alias("many")  # One has the majority.
    data = changed(ROWS.with_columns(level, y=pl.col("y") + pl.col("g") % 3), "x", range(50), None)
    new = changed(data, "many", range(0, 400, 5), "unseen")
    with pytest.warns(UserWarning, match="unseen"):
        dense = fitted(model, data, weight="w").predict(new)
    monkeypatch.setattr(forests, "_MOST_DENSE_DUMMIES", 2)
    fit = fitted(model, data, weight="w")
    assert issparse(fit.estimator[0].transform(np.zeros((1, len(fit.estimator[0].func.widths)))))
    with pytest.warns(UserWarning, match="unseen"):
        assert_allclose(fit.predict(new), dense)
