"""Frequency times severity, large losses, and the tariff in force."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from small_study import TABLE, changed, fitted, note, predicted, run, scored

import outfold as of

POLICIES = TABLE.with_columns(
    cost=pl.col("count") * pl.col("amount"), annual=(pl.col("x") / 2).exp()
)
COST = {"family": "tweedie(1.5)", "exposure": "e", "weight": "w", "folds": "column(fold)"}


def by_hand(predict):
    """Return each row's prediction by ``predict(train, held_out)`` without its fold."""
    found = np.zeros(len(POLICIES))
    for fold in range(3):
        held = (POLICIES["fold"] == fold).to_numpy()
        found[held] = predict(POLICIES.filter(~held), POLICIES.filter(held))
    return found


@pytest.mark.filterwarnings("ignore:.*outside its training range")
@pytest.mark.parametrize("method", ["auto", "refit"])
def test_a_product_is_frequency_times_severity(method):
    def predict(train, held_out):
        claims = train.filter(pl.col("count") > 0).with_columns(pl.col("w") * pl.col("count"))
        count = fitted("count ~ x + f", train, family="poisson", exposure="e", weight="w")
        size = fitted("amount ~ ns(z, 2)", claims, family="gamma", weight="w")
        return count.predict(held_out) * size.predict(held_out)

    model = "product(count ~ x + f, cost ~ ns(z, 2))"
    assert_allclose(predicted(model, POLICIES, method=method, **COST), by_hand(predict), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:.*outside its training range")
@pytest.mark.parametrize("method", ["auto", "refit"])
def test_a_cap_fits_the_capped_cost_and_spreads_the_excess(method):
    def predict(train, held_out):
        capped = train.with_columns(pl.col("cost").clip(0, 3))
        loading = train["cost"].dot(train["w"]) / capped["cost"].dot(train["w"])
        return loading * fitted("cost ~ x", capped, **COST | {"folds": 2}).predict(held_out)

    found = predicted("cap(cost ~ x, at=3)", POLICIES, method=method, **COST)
    assert_allclose(found, by_hand(predict), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:.*outside its training range")
@pytest.mark.parametrize("method", ["auto", "refit"])
@pytest.mark.parametrize(
    "model",
    ["product(count ~ x, cap(cost ~ z, at=1.5))", "cap(product(count ~ x, cost ~ z), at=1.5)"],
)
def test_where_claims_are_counted_a_cap_limits_the_average_claim(model, method):
    def predict(train, held_out):
        capped = train.with_columns(cost=pl.col("count") * pl.col("amount").clip(0, 1.5))
        loading = train["cost"].dot(train["w"]) / capped["cost"].dot(train["w"])
        plain = fitted("product(count ~ x, cost ~ z)", capped, **COST | {"folds": 2})
        return loading * plain.predict(held_out)

    assert_allclose(predicted(model, POLICIES, method=method, **COST), by_hand(predict), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:.*outside its training range")
@pytest.mark.parametrize("method", ["auto", "refit"])
def test_either_part_of_a_product_may_be_given(method):
    data = changed(POLICIES, "cost", np.flatnonzero(POLICIES["count"] > 0)[:5], 0.0)
    options = COST | {"y": "cost", "method": method}
    counts = predicted("count ~ x", data, **COST | {"family": "poisson"})
    sizes = predicted("product(count ~ 1, cost ~ z)", data, **options) / predicted(
        "count ~ 1", data, **COST | {"family": "poisson"}
    )
    given_counts, given_sizes = (data["annual"] * data["e"]).to_numpy(), data["z"].to_numpy()
    for model, expected in {
        "product(count ~ x, given(z))": counts * given_sizes,
        "product(given(annual, rate=true), cost ~ z, claims=count)": given_counts * sizes,
        "product(given(annual, rate=true), given(z), claims=count)": given_counts * given_sizes,
    }.items():
        assert_allclose(predicted(model, data, **options), expected, rtol=1e-6)


def test_a_capped_size_is_the_same_as_a_total_or_as_an_average():
    paid, options = POLICIES.filter(pl.col("count") > 0), {"family": "gamma", "folds": 3}
    totals = run("cap(cost ~ x, at=1.5)", paid, exposure="count", **options).refit()
    averages = run("cap(amount ~ x, at=1.5)", paid, weight="count", **options).refit()
    assert_allclose(totals.predict(paid, exposure=1), averages.predict(paid), rtol=1e-6)


def test_a_given_size_is_rebased_per_claim_and_a_given_count_needs_its_column():
    model = "product(given(annual, rate=true, rebase=true), given(z, rebase=true), claims=count)"
    factors = run(model, POLICIES, "cost", **COST).refit().choices
    expected = (POLICIES["count"] * POLICIES["z"]).dot(POLICIES["w"])
    assert factors["size: rebased by"] == pytest.approx(
        POLICIES["cost"].dot(POLICIES["w"]) / expected
    )
    with pytest.raises(of.OutfoldError, match="claims=COLUMN"):
        run("product(given(annual, rate=true), cost ~ x)", POLICIES, **COST)


def test_a_product_lists_the_coefficients_of_its_parts():
    def listed(model, data, **options):
        columns = ("estimate", "se", "lower", "relativity_upper")
        lines = run(model, data, **options).to_dict()["models"][0]["coefficients"]
        free = (line for line in lines if not line["reference"])
        return {line["term"]: [line[column] for column in columns] for line in free}

    paid, shared = POLICIES.filter(pl.col("count") > 0), {"weight": "w", "folds": 3}
    parts = {
        "count": listed("count ~ x + f", POLICIES, family="poisson", exposure="e", **shared),
        "size": listed("cost ~ f", paid, family="gamma", exposure="count", **shared),
    }
    assert listed("product(count ~ x + f, cost ~ f)", POLICIES, **COST) == {
        f"{part}: {term}": pytest.approx(values, rel=1e-5)
        for part, lines in parts.items()
        for term, values in lines.items()
    }
    half_given = listed("product(count ~ x + f, given(z))", POLICIES, y="cost", **COST)
    assert half_given["count: x"] == pytest.approx(parts["count"]["x"], rel=1e-5)


def test_a_products_intercepts_hold_its_loading_and_its_share_of_paid_claims():
    data = changed(POLICIES, "cost", np.flatnonzero(POLICIES["count"] > 0)[:10], 0.0)
    model = run("cap(product(count ~ 1, cost ~ 1), at=1)", data, **COST).refit()
    rate = model.predict(data[:1], exposure=1)[0]
    assert np.exp(model.coefficients["estimate"].sum()) == pytest.approx(rate)


def test_each_part_keeps_its_fast_route_and_its_choices():
    found = scored("product(lasso(count ~ x + z), cap(cost ~ band(x, 2), at=5))", POLICIES, **COST)
    assert (found["method"], found["refitted_folds"]) == ("newton", 0)
    assert {"count: penalty", "size: band(x, 2)", "size: excess loading"} <= set(
        found["final_choice"]
    )


def test_a_part_may_be_any_model():
    model = of.Product("count ~ x", of.Tree("cost ~ x", max_depth=1))
    fast, slow = (predicted(model, POLICIES, method=one, **COST) for one in ("auto", "refit"))
    assert_allclose(fast, slow, rtol=1e-6)


def test_caps_can_be_swept_and_tuned():
    result = run({"m": "cap(cost ~ x, at={8, 2})", "t": "tune(m)"}, POLICIES, **COST)
    assert result.summary["sweeps"][0]["values"] == ["2", "8"]
    assert result.refit("t").choices["at"] in (2, 8)


def test_claims_without_a_cost_are_counted_and_keep_the_total_right():
    rows = np.flatnonzero(POLICIES["count"] > 0)[:10]
    data = changed(POLICIES, "cost", rows, 0.0)
    result = run("product(count ~ 1, cost ~ 1)", data, **COST)
    assert "10 rows" in note(result, "claims_without_cost")
    assert result.refit().predict(data) @ data["w"].to_numpy() == pytest.approx(
        data["cost"].dot(data["w"])
    )


@pytest.mark.parametrize(
    ("model", "data", "words"),
    [
        (
            "product(count ~ x, cost ~ x)",
            changed(POLICIES, "count", [0, 1, 2], 0),
            "without a claim.*from 0",
        ),
        ("product(cost ~ x, cost ~ x)", POLICIES, "must predict the count"),
        ("product(count ~ cost, cost ~ x)", POLICIES, "cannot be one of its predictors"),
        ("product(count ~ x, cost ~ count)", POLICIES, "cannot be one of its predictors"),
        ("product(count ~ x)", POLICIES, "needs its 'size'"),
        ("cap(cost ~ x)", POLICIES, "at=20000"),
        ("cap(cost ~ x, at=0)", POLICIES, "at must"),
    ],
)
def test_a_model_that_cannot_be_right_is_refused(model, data, words):
    with pytest.raises(of.OutfoldError, match=words):
        run(model, data, **COST)


def test_a_dot_in_a_product_leaves_out_both_outcomes():
    data = POLICIES.select("x", "count", "cost", "e", "w", "fold")
    models = ("product(count ~ ., cost ~ .)", "product(count ~ x, cost ~ x)")
    assert_allclose(*(predicted(model, data, **COST) for model in models))


def test_an_annual_premium_is_rebased_in_each_fold():
    def predict(train, held_out):
        scale = train["cost"].dot(train["w"]) / (train["annual"] * train["e"]).dot(train["w"])
        return held_out["annual"] * held_out["e"] * scale

    found = predicted("given(annual, rate=true, rebase=true)", POLICIES, y="cost", **COST)
    assert_allclose(found, by_hand(predict))


DOUBTFUL = pl.concat([POLICIES] * 10).with_columns(
    total=pl.col("annual") * pl.col("e"), logged=pl.col("e").log()
)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("given(annual)", "rate=true"),
        ("cost ~ x + offset(logged)", "twice"),
        ("lasso(cost ~ x + offset(log(total)))", r"log\(total\) - log\(e\)"),
        ("cost ~ offset(log(annual / e))", "per unit of exposure already"),
    ],
)
def test_a_column_in_the_wrong_convention_is_refused(model, words):
    with pytest.raises(of.OutfoldError, match=words):
        run(model, DOUBTFUL, "cost", **COST)


def test_a_premium_gives_the_same_answer_in_either_convention():
    for models in (
        ("given(total)", "given(annual, rate=true)"),
        ("cost ~ offset(log(total / e))", "cost ~ offset(log(annual))"),
    ):
        assert_allclose(*(predicted(model, DOUBTFUL, "cost", **COST) for model in models))
