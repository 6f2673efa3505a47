"""Comparing with a premium: its level, and the dislocation that a switch would cause."""

import numpy as np
import polars as pl
import pytest
from command_line import outfold

import outfold as of

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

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
    assert "from the overall level alone" in result.verdict
    assert "given(premium, rate=true, rebase=true)" in result.verdict
    assert not result.verdict.startswith(("Switch", "Use"))


@pytest.mark.parametrize("loading", [1, 1.5])
def test_a_real_lead_is_advised_with_or_without_a_loading(loading):
    data = portfolio(loading, False)
    result = of.cross_validate(MODELS, data, baseline="tariff", **COUNTS)
    assert result.verdict.startswith("Switch from 'tariff' to 'new'")
    assert ("scaled to match" in result.verdict) == (loading != 1)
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
    data = portfolio(1, False)
    models = MODELS | {"x only": "claims ~ x", "tree": "tree(claims ~ z, max_depth={1, 2})"}
    result = of.cross_validate(models, data, baseline="tariff", out="run", **COUNTS)
    old, saved = (data["premium"] * data["years"]).to_numpy(), of.load("run")
    for name in ("new", "x only", "tree[1]", "tree[2]"):
        new = result.refit(name).predict(data)
        rising = new[(new > 1.1 * old) & (new <= 1.2 * old)]
        for run in (result, saved):
            table = run.exhibit("dislocation", name).table
            band = table.filter(segment="+10% to +20%").select("rows", "new_price").sum()
            assert table["model"].unique().to_list() == [name]
            assert band.row(0) == pytest.approx((len(rising), rising.sum()))
    assert saved.exhibit("dislocation").table["model"][0] == "new"


@pytest.mark.parametrize("options", [{}, {"folds": "holdout(0.3)"}, {"time": "x"}])
@pytest.mark.parametrize("model", ["claims ~ s(x) + area", "tree(claims ~ x + z, max_depth=3)"])
def test_a_model_does_not_dislocate_against_itself(model, options):
    data, options = portfolio(1, False), COUNTS | options
    data = data.with_columns(now=of.cross_validate(model, data, **options).refit().predict(data))
    result = of.cross_validate({"now": "given(now)", "m": model}, data, baseline="now", **options)
    assert result.exhibit("dislocation").table["segment", "rows"].rows() == [("-2% to +2%", 3_000)]


def test_the_tariff_of_any_model_says_how_it_moves_prices(capsys):
    data, models = portfolio(1, False), MODELS | {"flat": "claims ~ 1"}
    of.cross_validate(models, data, baseline="tariff", out="run", **COUNTS)
    change = data["claims"].sum() / (data["premium"] @ data["years"]) - 1
    said = " ".join(outfold("tariff run --model flat", capsys).out.split())
    assert f"From 'tariff'. The total changes by {change:+.1%}" in said


def test_a_model_without_a_table_is_never_offered_in_place_of_another(capsys):
    data = portfolio(1, False).with_columns(cost=pl.col("claims") * 9.0, size=9.0)
    models = {"tree": "tree(cost ~ x, max_depth=1)", "half": "product(claims ~ x, given(size))"}
    of.cross_validate(models, data, out="run", **COUNTS | {"family": "tweedie"})
    assert "Compare a GLM too" in outfold("tariff run --model tree", capsys).err


def test_no_model_is_picked_while_a_leak_is_suspected(capsys):
    data = portfolio(1, False)
    data.with_columns(cost=pl.col("claims") * (900 + pl.col("x").abs())).write_csv("d.csv")
    models = {"honest": "claims ~ x", "leaky": "claims ~ x + log1p(cost)"}
    result = of.cross_validate(models, "d.csv", out="run", **COUNTS)
    with pytest.raises(of.OutfoldError, match="suspected leak, in 'cost'"):
        result.refit()
    for command in ("predict run d.csv", "tariff run"):
        assert "--model NAME" in outfold(command, capsys).err
        assert outfold(f"{command} --model leaky", capsys).code == 0
    with pytest.warns(UserWarning, match="suspected leak"):
        of.cross_validate(models["leaky"], "d.csv", **COUNTS).refit()
    assert of.cross_validate({"honest": "claims ~ x", "flat": "claims ~ 1"}, data, **COUNTS).refit()


def test_two_spellings_of_one_model_take_one_place():
    models = {"a": "claims ~ x + z", "twin": "claims ~ z + I(2 * x)", "b": "claims ~ x"}
    result = of.cross_validate(models, portfolio(1, True), **COUNTS)
    assert set(result.exhibit("lift").table["model"]) == {"a", "b"}
    assert set(result.exhibit("lift", ["a", "twin"]).table["model"]) == {"a", "twin"}
