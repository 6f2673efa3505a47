"""AIC, BIC and the tests of nested models."""

import numpy as np
import polars as pl
import pytest
from scipy import stats


def by_name(result):
    return {test["name"]: test for test in result.summary["tests"]}


def test_least_squares_gets_the_f_test(rows, compare):
    result, found = compare({"small": "y ~ x", "big": "small + area"}, rows)
    small, big = found["small"]["train"], found["big"]["train"]
    statistic, test = (small - big) / 3 / (big / 235), by_name(result)["small < big"]
    assert (test["test"], test["df"], test["residual_df"]) == ("F", 3, 235)
    assert test["statistic"] == pytest.approx(statistic)
    assert test["p_value"] == pytest.approx(stats.f.sf(statistic, 3, 235))
    assert found["big"]["aic"] == pytest.approx(240 * (np.log(2 * np.pi * big) + 1) + 12)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_counts_get_twice_the_gain_in_log_likelihood(rows, compare, family):
    models = {"small": "claims ~ 1", "big": "claims ~ x"}
    result, found = compare(models, rows, family=family, exposure="years", folds=3)
    test = by_name(result)["small < big"]
    assert test["test"] == "chi-square"
    assert test["statistic"] == pytest.approx(found["small"]["aic"] - found["big"]["aic"] + 2)


@pytest.mark.parametrize(
    ("small", "big", "nested"),
    [
        ("y ~ x", "y ~ poly(x, 3)", True),
        ("y ~ x", "y ~ ns(x, 4)", True),
        ("y ~ period", "y ~ factor(period)", True),
        ("y ~ factor(fold)", "y ~ factor(group)", True),
        ("y ~ I(x + z)", "y ~ x + z", True),
        ("y ~ offset(2 * x)", "y ~ x", True),
        ("y ~ z", "y ~ x + area", False),
        ("y ~ I(x^3)", "y ~ poly(x, 2)", False),
        ("y ~ offset(z)", "y ~ x", False),
        ("y ~ x", "lasso(y ~ x + z, penalty=0.001)", False),
        ("log(years) ~ x", "years ~ x + z", False),
    ],
)
def test_nesting_is_read_from_the_designs(rows, compare, small, big, nested):
    result = compare({"small": small, "big": big}, rows, folds=3)[0]
    assert list(by_name(result)) == ["small < big"] * nested
    assert ("no_tests" in {note["code"] for note in result.notes}) != nested


@pytest.mark.parametrize("nested", [True, False])
def test_one_row_among_many_decides_the_nesting(compare, nested):
    rng = np.random.default_rng(0)
    fine = np.append(rng.integers(0, 6, 20_000), [6, 6, 7, 7])
    coarse = fine // 2
    coarse[123] = coarse[123] if nested else (coarse[123] + 1) % 3
    data = {"fine": fine, "coarse": coarse, "y": fine + rng.normal(size=len(fine))}
    result = compare(["y ~ factor(coarse)", "y ~ factor(fine)"], data, folds=2)[0]
    assert len(result.summary["tests"]) == nested


def test_groups_rule_out_the_tests(rows, compare):
    result = compare(["y ~ x", "y ~ x + z"], rows, group="group")[0]
    assert result.summary["tests"] == []
    assert any("independent rows" in note["message"] for note in result.notes)


@pytest.mark.parametrize("factor", [1, 5])
def test_overdispersion_is_noted_only_where_it_is(rows, compare, factor):
    data = rows.with_columns(pl.col("claims") * factor)
    result = compare(["claims ~ 1", "claims ~ x"], data, family="poisson", exposure="years")[0]
    assert ("overdispersed" in {note["code"] for note in result.notes}) == (factor > 1)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("tree(claims ~ x)", "does not maximise"),
        ("stepwise(claims ~ x + z)", "selected"),
        ("ridge(claims ~ x, penalty=1)", "penalised"),
        ("glm(claims ~ x, family=tweedie)", "Tweedie"),
    ],
)
def test_a_model_without_aic_says_why(rows, compare, model, words):
    own = compare({"m": model}, rows, folds=3)[1]["m"]
    assert own["aic"] is own["bic"] is None
    assert words in own["reasons"]["aic"]


def test_disagreement_with_cross_validation_is_pointed_out(rows, compare):
    # Copies make AIC and BIC believe in noise that grouped folds see through.
    models = {"small": "y ~ x", "big": "small + poly(z, 8) + area"}
    result = compare(models, pl.concat([rows] * 40), group="group")[0]
    notes = {note["code"]: note["message"] for note in result.notes}
    assert result.best == "small"
    assert "AIC and BIC prefer 'big'" in notes["criteria_disagree"]
    agreed = compare(["y ~ x", "y ~ 1"], rows)[0]
    assert "criteria_disagree" not in {note["code"] for note in agreed.notes}
