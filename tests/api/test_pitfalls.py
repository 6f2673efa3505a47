"""Ways in which cross-validation tools go wrong."""

import warnings

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from small_study import TABLE, changed, fitted, note, predicted, run, scored

import outfold as of

OWN_FOLDS = {"folds": "column(fold)"}


def test_weights_reach_both_the_fit_and_the_score():
    y, w, fold = (TABLE[name].to_numpy() for name in ("y", "w", "fold"))
    means = np.array([np.average(y[fold != k], weights=w[fold != k]) for k in range(3)])
    expected = np.average((y - means[fold]) ** 2, weights=w)
    assert scored("y ~ 1", weight="w", **OWN_FOLDS)["cv"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "model",
    [
        "count ~ x + f",
        "lasso(count ~ x + f, penalty=0.05)",
        "boost(count ~ x + f, max_iter=5, l2_regularization=5)",
        "count ~ band(x) + credibility(f)",
        "stepwise(count ~ x + z + f + h)",
    ],
)
def test_the_scale_of_the_weights_changes_nothing(model):
    heavy = TABLE.with_columns(pl.col("w") * 1024)
    options = {"family": "poisson", "weight": "w", "exposure": "e"}
    assert_allclose(predicted(model, heavy, **options), predicted(model, **options), rtol=1e-6)


def test_an_offset_travels_with_its_row_and_equals_exposure():
    by_offset = predicted("count ~ x + offset(log(e))", family="poisson")
    assert_allclose(by_offset, predicted("count ~ x", family="poisson", exposure="e"), rtol=1e-6)


def test_a_level_only_in_the_held_out_fold_gets_the_weighted_mean_effect():
    data = changed(TABLE, "f", [0], "new")
    result = run({"m": "y ~ f"}, data, weight="w", **OWN_FOLDS)
    train = data.filter(pl.col("fold") != 0)
    assert result.predictions["m"][0] == pytest.approx(np.average(train["y"], weights=train["w"]))
    assert "1 held-out row" in note(result, "unseen_level")
    assert "'new'" in note(result, "unseen_level")


@pytest.mark.parametrize(
    "model",
    [
        "y ~ f * x",
        "lasso(y ~ f + x, penalty=0.1)",
        "y ~ band(f, 2)",
        "tree(y ~ f + x, max_depth=3)",
    ],
)
def test_renaming_levels_changes_nothing(model):
    data = changed(TABLE, "f", [0], "new")
    renamed = data.with_columns(pl.col("f").replace({"a": "zz", "new": "aa"}))
    assert_allclose(predicted(model, renamed), predicted(model, data), atol=1e-7)


def test_a_row_with_leverage_one_is_refitted():
    data = TABLE.head(30).with_columns(flag=(pl.int_range(30) == 4).cast(float))
    model = scored("y ~ x + flag", data, folds="loo")
    assert model["method"] == "leverage"
    assert model["cv"] == pytest.approx(
        scored("y ~ x + flag", data, folds="loo", method="refit")["cv"]
    )


def test_a_fold_that_loses_rank_drops_the_later_column_and_says_so():
    data = changed(TABLE.with_columns(twin=pl.col("x")), "twin", [0], 9.0)
    result = run({"m": "y ~ x + twin"}, data, **OWN_FOLDS)
    assert result.predictions["m"][0] == pytest.approx(predicted("y ~ x", **OWN_FOLDS)[0])
    assert "1 row" in note(result, "not_estimable")


def test_a_column_in_millions_does_not_hide_a_flag():
    data = TABLE.with_columns(big=pl.col("z") * 1e9, flag=pl.col("event"))
    assert_allclose(predicted("y ~ big + flag", data), predicted("y ~ z + event"), atol=1e-8)


def test_a_level_without_claims_predicts_exactly_zero():
    data = changed(changed(TABLE, "f", range(6), "quiet"), "count", range(6), 0)
    assert_array_equal(predicted("count ~ f", data, family="poisson", **OWN_FOLDS)[:6], 0)


def test_a_claim_that_contradicts_separation_ranks_the_model_last():
    data = changed(changed(TABLE, "f", range(6), "quiet"), "count", range(6), [1, 0, 0, 0, 0, 0])
    result = run(["full: count ~ x + f", "flat: count ~ 1"], data, family="poisson", **OWN_FOLDS)
    last = result.to_dict()["models"][-1]
    assert (last["name"], last["cv"]) == ("full", None)
    assert "'quiet'" in note(result, "infinite_loss")
    assert "credibility()" in note(result, "infinite_loss")
    assert all(name in note(result, "other_rows") for name in ("full", "flat"))


def fails_without_first_row(X, y):
    warnings.warn("shaky", stacklevel=1)
    if X["x"][0] != TABLE["x"][0]:
        raise RuntimeError("no fit")
    return lambda new: np.zeros(len(new))


def test_a_failed_fold_unranks_its_model_and_the_others_finish():
    result = run({"bad": of.Function(fails_without_first_row, "y ~ x"), "good": "y ~ 1"})
    assert [(m["name"], m["cv"] is None) for m in result.to_dict()["models"]] == [
        ("good", False),
        ("bad", True),
    ]
    assert "RuntimeError: no fit" in note(result, "fit_failed")
    assert "shaky" in note(result, "fit_warning")


def test_no_model_left_is_an_error():
    with pytest.raises(of.OutfoldError, match=r"No model could be fitted.*no fit"):
        run(of.Function(fails_without_first_row, "y ~ x"))


def test_a_zero_prediction_for_a_claim_is_infinite_and_our_trees_avoid_it():
    zero = of.Function(lambda X, y: lambda new: np.zeros(len(new)), "count ~ x")
    rare = TABLE.with_columns(count=(pl.col("count") > 3).cast(int))
    trees = {"tree": "tree(count ~ x + z)", "forest": "forest(count ~ x + z, n_estimators=3)"}
    result = run({"zero": zero, **trees}, rare, family="poisson")
    assert [model["status"] for model in result.to_dict()["models"]] == ["ok", "ok", "infinite"]
    assert f"from 0: {rare['count'].arg_max()}" in note(result, "infinite_loss")


@pytest.mark.parametrize(
    "model",
    [
        of.Estimator(LogisticRegression(), "kind ~ x"),
        of.Function(lambda X, y: LogisticRegression().fit(X, y), "kind ~ x"),
    ],
)
def test_a_class_missing_from_a_fold_keeps_its_column(model):
    result = run({"m": model}, changed(TABLE, "kind", [0], "rare"), loss="brier")
    chances = result.predictions.select("m:r", "m:rare", "m:s", "m:t").to_numpy()
    assert chances[0, 1] == 0
    assert_allclose(chances.sum(axis=1), 1)


def test_rmse_is_pooled_before_its_root():
    root, square = (scored("y ~ x", folds="loo", loss=loss)["cv"] for loss in ("rmse", "mse"))
    assert root == pytest.approx(square**0.5)


def test_auc_is_compared_within_folds():
    assert scored("event ~ 1", family="binomial")["auc"] == pytest.approx(0.5)
    result = run("event ~ 1", TABLE.head(20), family="binomial", folds="loo")
    assert result.to_dict()["models"][0]["auc"] is None
    assert "within a fold" in note(result, "no_ranking")


def test_a_constant_model_has_no_gini_on_sorted_rows():
    assert scored("count ~ 1", TABLE.sort("count"), family="poisson")["gini"] == pytest.approx(0)


def test_a_logged_response_is_scored_on_its_own_scale_with_smearing():
    train, first = TABLE.filter(pl.col("fold") != 0), TABLE.row(0, named=True)
    line = np.polynomial.Polynomial.fit(train["x"], np.log(train["amount"]), 1)
    residuals = np.log(train["amount"].to_numpy()) - line(train["x"].to_numpy())
    for loss, factor in (("mse", np.exp(residuals).mean()), ("mae", np.exp(np.median(residuals)))):
        found = predicted("log(amount) ~ x", family="gamma", loss=loss, **OWN_FOLDS)[0]
        assert found == pytest.approx(np.exp(line(first["x"])) * factor)


def test_all_candidates_share_one_set_of_rows():
    result = run(["a: y ~ x", "b: y ~ z"], changed(TABLE, "z", [1, 5], None))
    assert (result.to_dict()["rows"], result.to_dict()["rows_dropped"]) == (118, 2)
    assert not {1, 5} & set(result.predictions["row"])
    assert "'z' (2)" in note(result, "rows_dropped")


def test_tied_edges_merge_and_the_outer_bands_are_open():
    model = fitted("y ~ cut(x, [0, 0, 1])")
    far, near = (model.predict({"x": ends}) for ends in ([-99, 99], [0, 1.01]))
    assert_allclose(far, near)


def test_an_unset_random_state_is_filled_from_the_seed():
    model = of.Estimator(RandomForestRegressor(3), "y ~ x + z")
    first, again, other = (predicted(model, seed=seed, **OWN_FOLDS) for seed in (0, 0, 1))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_workers_give_the_same_answer_with_shared_generators_and_large_arrays():
    X, y = np.random.default_rng(0).normal(size=(2, 140_000))  # Over 1 MB, arrays go read-only.
    models = {
        "unseeded": RandomForestRegressor(1, max_depth=1),
        "generator": RandomForestRegressor(1, max_depth=1, random_state=np.random.RandomState(0)),
        "in place": Ridge(copy_X=False),
    }
    in_workers, here = (run(models, X, y, jobs=jobs).predictions.to_numpy() for jobs in (2, 1))
    # Workers have fewer BLAS threads, which can move the last bit of Ridge's sums.
    np.testing.assert_allclose(in_workers, here, rtol=0, atol=1e-14)


def test_a_function_may_change_its_inputs():
    def vandal(X, y):
        X[:], y[:] = 0, 0
        return lambda new: np.zeros(len(new))

    X, y = TABLE.select("x").to_numpy(), TABLE["y"].to_numpy()
    together = run({"vandal": vandal, "m": "y ~ ."}, X, y, method="refit")
    assert_allclose(together.predictions["m"], predicted("y ~ x"))
