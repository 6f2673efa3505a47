"""Prices, and what is said of them, rest on the rows and the basis that they should."""

import re

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import outfold as of
from outfold.summary.advice import _simplest

COST = {"family": "tweedie", "exposure": "years", "folds": 3}


@pytest.fixture(scope="module")
def policies():
    """Simulated policies, with a premium that is right for each one's years."""
    rng, count = np.random.default_rng(0), 2000
    age, years = rng.uniform(-1, 1, count), rng.choice([0.5, 1.0], count)
    expected = 0.6 * years * np.exp(0.5 * age)
    claims = rng.poisson(expected)
    return pl.DataFrame(
        {
            "id": np.arange(count),
            "age": age,
            "years": years,
            "year": rng.integers(2019, 2025, count),
            "claims": claims,
            "cost": rng.gamma(claims, 1000.0),
            "premium": 1000 * expected,
        }
    )


def notes(result):
    return {note["code"]: note["message"] for note in result.summary["notes"]}


def test_claims_of_unknown_cost_are_refused_and_not_dropped(policies):
    unsettled = policies.with_columns(cost=pl.when(pl.col("id") % 5 > 0).then("cost"))
    with pytest.raises(of.OutfoldError, match="every price too low") as refusal:
        of.cross_validate("product(claims ~ 1, cost ~ 1)", unsettled, **COST)
    where = re.search(r"--where '(.*)'", str(refusal.value))[1]
    sizes = of.cross_validate("cost ~ 1", unsettled, family="gamma", exposure="claims", where=where)
    assert sizes.refit().predict(policies[:1], exposure=1)[0] == pytest.approx(1000, rel=0.1)


def test_a_dislocation_prices_only_the_window_of_the_final_fits(policies):
    inflating = policies.with_columns(pl.col("cost") * 1.3 ** (pl.col("year") - 2024))
    models = {"old": "given(premium, rebase=true)", "new": "cost ~ age + year"}
    window = COST | {"time": "year", "folds": "rolling(window=3, min_train=3)"}
    result = of.cross_validate(models, inflating, baseline="old", by="years", **window)
    latest = inflating.filter(pl.col("year") >= 2022)
    old, new = (result.refit(name).predict(latest).sum() for name in models)
    caption = result.exhibit("dislocation").caption
    assert f"The total changes by {new / old - 1:+z.1%}" in caption
    assert f"latest window is priced ({latest.height:,} rows)" in caption
    assert f"as given, it changes by {new / latest['premium'].sum() - 1:+.1%}" in caption


def test_a_dislocation_says_how_the_old_prices_were_rebased(policies, tmp_path):
    loaded = policies.with_columns(pl.col("premium") * 1.5)
    models = {"old": "given(premium, rebase=true)", "new": "cost ~ age"}
    result = of.cross_validate(models, loaded, baseline="old", **COST)
    result.save(tmp_path / "run")
    factor = loaded["cost"].sum() / loaded["premium"].sum()
    for run in (result, of.load(tmp_path / "run")):
        caption = run.exhibit("dislocation").caption
        assert f"scaled the old prices by {factor:.3g}" in caption
        assert "window" not in caption
        assert "write given" not in caption


@pytest.mark.parametrize(
    "model",
    [
        "given(premium)",
        "given(premium, rebase=true)",
        "product(given(premium), cost ~ 1, claims=claims)",
    ],
)
def test_the_rate_of_a_given_total_is_per_unit_of_exposure(policies, model):
    fitted, new = of.cross_validate(model, policies, "cost", **COST).refit(), policies[:20]
    rates = fitted.predict(new) / new["years"].to_numpy()
    assert_allclose(fitted.predict(new, exposure=1), rates)
    assert_allclose(fitted.predict(new, exposure=0.75), 0.75 * rates)
    with pytest.raises(of.OutfoldError, match="need the exposure column 'years'"):
        fitted.predict(new.drop("years"), exposure=1)


def test_a_model_gains_nothing_from_the_rows_where_it_was_certain_and_right(policies):
    noise = np.random.default_rng(1).lognormal(0, 0.5, policies.height)
    gappy = policies.with_columns(premium=pl.col("premium") * noise * (pl.col("id") % 10 > 0))
    models = {"old": "given(premium)", "new": "cost ~ age"}
    result = of.cross_validate(models, gappy, **COST)
    assert re.search(r"other 1,800 rows.*: new [\d.]+, old", notes(result)["other_rows"])
    assert result.summary["impossible_rows"]["best_elsewhere"] == "new"
    where = re.search(r"--where '(.*)'", notes(result)["infinite_loss"])[1]
    assert "infinite_loss" not in notes(of.cross_validate(models, gappy, where=where, **COST))


@pytest.mark.parametrize(
    ("per", "exposure", "divisor"),
    [
        ("", "claims", "claims"),
        ("", "years", None),
        (", per=row", "claims", None),
        (", per=row", "days", None),
        (", per=claim", "days", "days"),
    ],
)
def test_a_cap_is_per_claim_only_where_claims_are_counted(policies, per, exposure, divisor):
    paid = policies.filter(pl.col("claims") > 0).with_columns(days=pl.col("years") * 360)
    model = f"cap(cost ~ age, at=1500{per})"
    result = of.cross_validate(model, paid, family="gamma", exposure=exposure, folds=3)
    capped = np.minimum(
        paid["cost"].to_numpy(), 1500 * (paid[divisor].to_numpy() if divisor else 1)
    )
    loading = result.refit().choices["excess loading"]
    assert loading == pytest.approx(paid["cost"].sum() / capped.sum())
    assert ("average claim" in notes(result)["cap_basis"]) == bool(divisor)


def test_a_cap_does_not_take_days_for_claims(policies):
    paid = policies.filter(pl.col("claims") > 0).with_columns(days=pl.col("years") * 360)
    with pytest.raises(of.OutfoldError, match="per=row"):
        of.cross_validate("cap(cost ~ age, at=1500)", paid, family="gamma", exposure="days")


@pytest.mark.parametrize("wobble", [-1e-6, 0, 1e-6])
def test_a_model_plus_an_idle_term_is_never_the_simpler(wobble):
    def model(parameters, *terms):
        lines = [{"variable": term} for term in terms]
        return {"name": " + ".join(terms), "parameters": parameters, "coefficients": lines}

    plain, padded = model(4, "x", "random(a)"), model(4 + wobble, "x", "random(a)", "random(b)")
    assert _simplest([model(6, "x", "a"), padded, plain], []) is plain
