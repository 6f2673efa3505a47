"""Every kind of model, metric and folds passes through an audit."""

import polars as pl
import pytest

import outfold as of
from outfold.data.simulated import motor_portfolio

COST = {"family": "tweedie", "exposure": "years", "group": "policy", "folds": 3}


@pytest.fixture(scope="module")
def motor():
    return motor_portfolio(1_000)


def test_only_the_products_and_caps_that_choose_have_an_optimism(motor):
    learned = "credibility(postcode, k=1)"
    models = {
        "plain": "product(claims ~ s(age) + random(area), cap(cost ~ power, at=3000))",
        "product": f"product(claims ~ {learned}, cost ~ {learned})",
        "cap": f"cap(cost ~ {learned}, at=3000)",
    }
    lines = {line["name"]: line for line in of.audit(models, motor, loss="gini", **COST).optimism}
    honest = dict(of.cross_validate(models, motor, loss="gini", **COST).table["name", "cv"].rows())
    assert list(lines) == ["product", "cap"]
    assert len(lines["product"]["steps"]) == 2
    for name, line in lines.items():
        assert line["honest_cv"] == pytest.approx(honest[name])
        assert line["leaky_cv"] > line["honest_cv"] + 0.2


@pytest.mark.parametrize("loss", ["r2", "gini", "mape"])
@pytest.mark.parametrize("folds", [4, "bootstrap(10)"])
def test_a_leak_s_cost_is_what_compare_gives_with_and_without_it(plain, loss, folds):
    data, options = plain.with_columns(copy=pl.col("y").exp()), {"loss": loss, "folds": folds}
    audit = of.audit({"m": "y ~ a + log(copy)"}, data, metrics="mae", **options)
    (cost,) = audit.findings[0]["costs"]
    clean = of.cross_validate("y ~ a", data, **options)
    assert cost["honest_cv"] == pytest.approx(clean.table["cv"][0])
    assert ("overstated by" in repr(audit)) == clean.higher_is_better


def test_repeated_groups_are_mended_by_resampling_the_groups(panel):
    audit = of.audit("knn(y ~ a + b, k=2)", panel, folds="bootstrap(10)")
    assert audit.findings[0]["code"] == "repeated_groups"
    assert {key: audit.arguments()[key] for key in ("folds", "group")} == {
        "folds": "bootstrap(10)",
        "group": "customer",
    }
