"""Screening, stepwise and best-subset selection, against brute force."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet
from small_study import TABLE, fitted, note, predicted, run, scored, simulate

import outfold as of
from outfold.models.spelling import read_family

TERMS = ["x", "z", "f", "h", "x:h", "z:f"]
STUDIES = [("y", "gaussian"), ("count", "poisson"), ("event", "binomial"), ("amount", "gamma")]


def respects_hierarchy(terms):
    return all(part in terms for term in terms for part in term.split(":"))


def formula(response, terms):
    return f"{response} ~ {' + '.join(terms) or 1}"


def noise(rows, columns, seed=0):
    values = np.random.default_rng(seed).normal(size=(rows, columns + 1))
    return pl.DataFrame(values, ["y", *(f"v{j}" for j in range(columns))])


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(("response", "family"), [*STUDIES, ("count", "tweedie")])
def test_best_subset_equals_brute_force_on_whole_terms(response, family, seed):
    data, options = simulate(60, seed), {"family": family, "weight": "w"}

    def deviance(terms):
        means = fitted(formula(response, terms), data, **options).predict(data)
        rows = read_family(family).deviance(data[response].to_numpy() * 1.0, means)
        return data["w"].to_numpy() @ rows

    for size in range(1, 6):
        best = min(filter(respects_hierarchy, combinations(TERMS, size)), key=deviance)
        model = fitted(f"best_subset({formula(response, TERMS)}, size={size})", data, **options)
        assert model.choices["terms"] == list(best)


def test_best_subset_finds_a_pair_that_forward_selection_misses():
    data = noise(80, 12).with_columns(v1=pl.col("v0") + pl.col("v1") / 20)
    data = data.with_columns(y=20 * (pl.col("v1") - pl.col("v0")) + pl.col("y") / 9)
    data = data.with_columns(v2=pl.col("y") + pl.col("v2"))
    assert fitted("best_subset(y ~ ., size=1)", data).choices["terms"] == ["v2"]
    assert fitted("best_subset(y ~ ., size=2)", data).choices["terms"] == ["v0", "v1"]


@pytest.mark.parametrize("by", ["aic", "bic"])
@pytest.mark.parametrize(("response", "family"), [*STUDIES, ("amount", "inverse_gaussian")])
def test_no_single_step_improves_on_where_stepwise_stops(response, family, by):
    model = f"stepwise({formula(response, TERMS)}, by={by}, direction=both)"
    chosen = set(fitted(model, family=family).choices["terms"])
    near = [sorted(own) for term in TERMS if respects_hierarchy(own := chosen ^ {term})]
    models = [formula(response, terms) for terms in (sorted(chosen), *near)]
    table = run(models, family=family, folds="holdout").to_dict()["models"]
    assert respects_hierarchy(chosen)
    assert min(table, key=lambda line: line[by])["name"] == models[0]


@pytest.mark.parametrize("family", ["tweedie", "negative_binomial"])
@pytest.mark.parametrize(
    "wrapper", ["stepwise({}, by=bic)", "screen({}, keep=1)", "lasso({}, 0.6)"]
)
def test_selection_works_in_families_that_r_lacks(wrapper, family):
    model = fitted(wrapper.format("count ~ z + x + h"), family=family, exposure="e")
    assert model.choices["terms"] == ["x"]


def test_stepwise_by_cv_wraps_any_model():
    curved = TABLE.with_columns(y=pl.col("x") ** 2)
    assert fitted("stepwise(knn(y ~ z + x), by=cv)", curved).choices["terms"] == ["x"]


def test_screening_keeps_the_largest_absolute_correlations():
    data = noise(40, 50)
    order = np.argsort(-np.abs(np.corrcoef(data.to_numpy().T)[0, 1:]))
    kept = fitted("screen(y ~ ., keep=5)", data).choices["terms"]
    assert kept == [f"v{j}" for j in sorted(order[:5])]


def test_screening_does_not_favour_a_factor_for_its_many_levels():
    data = TABLE.with_columns(many=(pl.int_range(120) % 55).cast(str), weak=pl.col("event"))
    assert fitted("screen(count ~ many + weak, keep=1)", data).choices["terms"] == ["weak"]


def test_screening_serves_several_classes():
    assert fitted("screen(tree(kind ~ z + h + x), keep=1)").choices["terms"] == ["x"]


def test_screening_noise_inside_the_folds_shows_no_gain():
    data = noise(60, 200)
    leaked = formula("y", fitted("screen(y ~ ., keep=10)", data).choices["terms"])
    result = run({"before": leaked, "none": "y ~ 1", "inside": "screen(y ~ ., keep=10)"}, data)
    assert result.table["name"].to_list() == ["before", "none", "inside"]


@pytest.mark.parametrize("ratio", [1, 0.5])
def test_a_penalty_with_far_more_columns_than_rows_equals_scikit_learns(ratio):
    data = noise(30, 300).with_columns(y=pl.col("y") + 3 * pl.col("v7"))
    X, y = data.drop("y").to_numpy(), data["y"].to_numpy()
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    theirs = ElasticNet(0.3, l1_ratio=ratio, tol=1e-12, max_iter=10**5).fit(X, y).predict(X)
    ours = fitted(f"elastic_net(y ~ ., l1_ratio={ratio}, penalty=0.3)", data).predict(data)
    assert_allclose(ours, theirs, atol=1e-5)


def test_a_tuned_lasso_finds_the_signal_among_far_more_columns_than_rows():
    data = noise(30, 150).with_columns(y=pl.col("y") + 4 * pl.col("v7"))
    lasso, one_se = (fitted(of.Lasso("y ~ .", rule=r, folds=3), data) for r in ("min", "one_se"))
    assert "v7" in one_se.choices["terms"]
    assert one_se.choices["penalty"] > lasso.choices["penalty"]


def test_no_penalty_is_the_plain_fit():
    assert_allclose(predicted("lasso(y ~ x + f, penalty=0)"), predicted("y ~ x + f"))


def test_each_folds_terms_are_counted_beside_the_choice_on_all_rows():
    model = scored("screen(y ~ z + x + h, keep=1)")
    assert model["choices"] == [{"terms": ["x"]}] * 3
    assert model["choice_counts"] == {"terms": {"x": 3}}
    assert model["final_choice"] == {"terms": ["x"]}


def test_backward_selection_says_when_it_cannot_start():
    result = run(["y ~ 1", "stepwise(y ~ ., direction=backward)"], noise(12, 20))
    assert "direction=forward" in note(result, "fit_failed")


@pytest.mark.parametrize("term", ["credibility(f)", "random(f)"])
def test_a_screen_refuses_a_term_that_its_model_does_wherever_it_stands(term):
    rng = np.random.default_rng(0)
    data = {name: rng.choice(list("abc"), 90) for name in "yf"} | {"x": rng.normal(size=90)}
    with pytest.raises(of.OutfoldError, match="two classes"):
        of.cross_validate(f"screen(y ~ x + {term}, keep=1)", data, folds=3)
