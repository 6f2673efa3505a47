"""Linear models of more than two classes."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from small_study import TABLE, fitted, note, run, scored

import outfold as of

X = np.column_stack([TABLE["x"], TABLE["z"], TABLE["h"] == "v"])
WEIGHT = TABLE["w"].to_numpy()


def chances(model, data=TABLE, **options):
    return np.asarray(fitted(model, data, **options).predict(data))


def test_the_unpenalised_model_is_the_optimum():
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    expected = peer.fit(X, TABLE["kind"], WEIGHT).predict_proba(X)
    assert_allclose(chances("kind ~ x + z + h + I(2 * x)", weight="w"), expected, atol=1e-8)


def test_the_intercept_alone_predicts_the_shares():
    shares = TABLE["kind"].value_counts(normalize=True).sort("kind")["proportion"]
    assert_allclose(chances("kind ~ 1")[0], shares)


@pytest.mark.parametrize("ratio", [0, 0.5, 1])
def test_a_penalised_model_equals_scikit_learns(ratio):
    columns = (X[:, :2] - X[:, :2].mean(axis=0)) / X[:, :2].std(axis=0)
    peer = LogisticRegression(
        C=1 / (0.03 * 120), l1_ratio=ratio, solver="saga", tol=1e-12, max_iter=10**5, random_state=0
    )
    expected = peer.fit(columns, TABLE["kind"]).predict_proba(columns)
    found = chances(f"elastic_net(kind ~ x + z, l1_ratio={ratio}, penalty=0.03)")
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("model", ["lasso({}, folds=3)", "stepwise({})", "best_subset({}, size=1)"])
def test_a_choice_among_terms_finds_the_real_one(model):
    found = scored(model.format("kind ~ x + z + h"))
    assert all("x" in choice["terms"] for choice in found["choices"])
    assert found["cv"] < scored("kind ~ 1")["cv"]


@pytest.mark.parametrize("model", ["lasso(kind ~ ., penalty=0.15)", "ridge(kind ~ ., penalty=1)"])
def test_more_columns_than_rows_can_be_penalised(model):
    noise = pl.DataFrame(np.random.default_rng(0).normal(size=(120, 1_500)))
    found = chances(model, TABLE.select("kind", "x").hstack(noise))
    assert (found.argmax(axis=1) == TABLE["kind"].rank("dense").to_numpy() - 1).mean() > 0.5


def test_nested_models_get_aic_and_a_test():
    result = run({"null": "kind ~ 1", "line": "kind ~ x"})
    line, null = result.to_dict()["models"]
    (test,) = result.summary["tests"]
    assert (line["parameters"], null["parameters"], test["df"]) == (4, 2, 2)
    assert null["aic"] - line["aic"] == pytest.approx(test["statistic"] - 4)
    assert [one["term"] for one in line["coefficients"]][1::2] == ["s: x", "t: x"]


def test_separated_classes_are_fitted_and_named():
    iris = load_iris()
    result = of.cross_validate("~ .", iris.data, iris.target_names[iris.target], loss="error")
    assert result.table["cv"][0] < 0.06
    assert "ridge()" in note(result, "fit_warning")


@pytest.mark.parametrize("model", ["kind ~ s(x)", "kind ~ offset(x)", "glm(kind ~ x, link=probit)"])
def test_what_needs_two_classes_is_refused(model):
    with pytest.raises(of.OutfoldError, match="'kind'"):
        run(model)


@pytest.mark.parametrize("folds", ["kfold(4)", "bootstrap(3)", "holdout(0.3)"])
def test_folds_that_start_from_the_whole_fit_equal_refitting(folds):
    fast, refitted = (
        scored("kind ~ x + z + h + I(2 * x)", folds=folds, weight="w", method=method)
        for method in ("auto", "refit")
    )
    assert (fast["method"], refitted["method"]) == ("newton", "refit")
    for figure in ("cv", "train", "aic", "upper"):
        assert fast[figure] == pytest.approx(refitted[figure], rel=1e-7)


def test_wild_values_that_a_fold_holds_out_play_no_part_in_its_fit():
    row, firsts = pl.int_range(pl.len()), TABLE["kind"].arg_unique()
    is_wild = row.is_in(firsts.to_list())
    data = TABLE.with_columns(
        x=pl.when(is_wild).then(1e12).otherwise("x"),
        fold=pl.when(is_wild).then(0).otherwise(row % 3),
    )
    fast, refitted = (
        run({"m": "kind ~ x + z"}, data, folds="column(fold)", method=way).predictions
        for way in ("auto", "refit")
    )
    assert_allclose(fast.select("^m:.*$"), refitted.select("^m:.*$"), atol=1e-6)
