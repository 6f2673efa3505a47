"""Comparing with a premium: its level, and the dislocation that a switch would cause."""

import numpy as np
import polars as pl
import pytest

import outfold as of

COUNTS = {"family": "poisson", "exposure": "years", "folds": 4}
MODELS = {"tariff": "given(premium, rate=true)", "new": "claims ~ x + z"}


def portfolio(loading, knows_z):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 3_000))
    years, rate = rng.uniform(0.2, 1, 3_000), np.exp(0.4 * x + 0.4 * z)
    premium = loading * (rate if knows_z else np.exp(0.4 * x + 0.08))
    columns = {
        "x": x,
        "z": z,
        "years": years,
        "premium": premium,
        "area": rng.choice([*"ab"], 3_000),
    }
    return pl.DataFrame(columns | {"claims": rng.poisson(years * rate)})


@pytest.mark.parametrize("loading", [0.7, 1.5])
@pytest.mark.parametrize("baseline", ["tariff", None])
def test_a_lead_from_the_level_alone_is_not_advised(loading, baseline):
    result = of.cross_validate(MODELS, portfolio(loading, True), baseline=baseline, **COUNTS)
    assert result.table["verdict"].is_in(["better", "worse"]).any()
    assert "from the level alone" in result.verdict
    assert "given(premium, rate=true, rebase=true)" in result.verdict
    assert not result.verdict.startswith(("Switch", "Use"))


@pytest.mark.parametrize("loading", [1, 1.5])
def test_a_real_lead_is_advised_with_or_without_a_loading(loading):
    data = portfolio(loading, False)
    result = of.cross_validate(MODELS, data, baseline="tariff", **COUNTS)
    assert result.verdict.startswith("Switch from 'tariff' to 'new'")
    assert ("scaled to balance" in result.verdict) == (loading != 1)
    if loading != 1:
        rebased = of.cross_validate(
            "given(premium, rate=true, rebase=true)", data, "claims", **COUNTS
        )
        assert result.to_dict()["rebased"]["cv"] == pytest.approx(rebased.table["cv"][0])


@pytest.mark.parametrize("options", [{}, {"repeats": 2}, {"folds": "bootstrap(30)"}])
def test_dislocation_holds_each_row_once(options):
    data = portfolio(1, False)
    models = {**MODELS, "third": "claims ~ x"}
    result = of.cross_validate(models, data, baseline="tariff", by="area", **COUNTS | options)
    table = result.exhibit("dislocation").table
    assert table["by"].unique(maintain_order=True).to_list() == ["(change)", "area"]
    for part in table.partition_by("by"):
        assert part.select("rows", "exposure", "old_price", "actual_cost").sum().row(0) == (
            pytest.approx(
                (3_000, data["years"].sum(), data["years"] @ data["premium"], data["claims"].sum())
            )
        )


def test_a_band_of_change_holds_the_rows_that_change_so():
    result = of.cross_validate(MODELS, portfolio(1, False), baseline="tariff", **COUNTS)
    change = pl.col("new") / pl.col("tariff") - 1
    rows = result.predictions.filter(change.is_between(0.1, 0.2))
    band = result.exhibit("dislocation").table.filter(segment="+10% to +20%").row(0, named=True)
    assert (band["rows"], band["new_price"]) == pytest.approx((rows.height, rows["new"].sum()))


def test_two_spellings_of_one_model_take_one_place():
    models = {"a": "claims ~ x + z", "twin": "claims ~ z + I(2 * x)", "b": "claims ~ x"}
    result = of.cross_validate(models, portfolio(1, True), **COUNTS)
    assert set(result.exhibit("lift").table["model"]) == {"a", "b"}
    assert set(result.exhibit("lift", ["a", "twin"]).table["model"]) == {"a", "twin"}
