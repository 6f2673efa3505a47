"""Smooth and random terms keep a real effect, and no noise, whatever the family and its units."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from small_study import fitted, scored

rng = np.random.default_rng(0)
_X, _AREA, _YEARS = rng.uniform(size=300), rng.integers(0, 15, 300), rng.integers(100, 2_000, 300)
_RISK = 0.03 * np.exp(0.4 * np.sin(9 * _X) + rng.normal(0, 0.3, 15)[_AREA])
CELLS = pl.DataFrame(
    {"x": _X, "area": _AREA, "years": _YEARS, "claims": rng.binomial(_YEARS, _RISK)}
).with_columns(rate=pl.col("claims") / pl.col("years"), row=pl.int_range(300))


def edf(model, term):
    return model.choices[term]["edf"]


@pytest.mark.parametrize("family", ["poisson", "binomial", "tweedie", "negative_binomial(50)"])
@pytest.mark.parametrize("group", ["area", "row"])
def test_a_rate_with_a_weight_is_a_count_with_an_exposure(family, group):
    terms = f"s(x) + random({group})"
    counted = fitted(f"claims ~ {terms}", CELLS, family=family, exposure="years")
    weighted = fitted(f"rate ~ {terms}", CELLS, family=family, weight="years")
    assert edf(weighted, "s(x)") > 4
    assert_allclose(weighted.predict(CELLS), counted.predict(CELLS, exposure=1), rtol=1e-5)


@pytest.mark.parametrize("family", ["poisson", "tweedie"])
def test_the_units_of_a_rate_and_of_its_weight_only_rescale_the_fit(family):
    model, options = "rate ~ s(x) + random(area)", {"family": family, "weight": "years"}
    rescaled = CELLS.with_columns(pl.col("rate") * 1e4, pl.col("years") * 3e-7)
    expected = fitted(model, CELLS, **options).predict(CELLS) * 1e4
    assert_allclose(fitted(model, rescaled, **options).predict(CELLS), expected, rtol=1e-5)


@pytest.mark.parametrize("family", ["tweedie", "gamma", "poisson"])
def test_a_shuffled_factor_gets_no_effect_on_a_long_tail(family):
    rng = np.random.default_rng(1)
    size = rng.lognormal(0, 1.5, 3_000)
    y = {"tweedie": size * rng.poisson(0.3, 3_000), "gamma": size, "poisson": rng.poisson(size)}
    for _ in range(3):
        data = pl.DataFrame({"y": y[family], "f": rng.integers(0, 100, 3_000)})
        assert edf(fitted("y ~ random(f)", data, family=family), "random(f)") < 10


def test_a_few_huge_noisy_rows_do_not_flatten_the_small_levels():
    rng = np.random.default_rng(0)
    level, effect = np.repeat(np.arange(200), 5), rng.normal(0, 1, 200)
    years = np.where(level < 4, 30.0, 1.0)
    claims = rng.poisson(years * np.exp(effect[level]) * rng.gamma(5, 1 / 5, 1_000))
    data = pl.DataFrame({"claims": claims, "f": level, "years": years})
    model = fitted("claims ~ random(f)", data, family="poisson", exposure="years")
    assert edf(model, "random(f)") > 80


@pytest.mark.parametrize("seed", [2, 3, 5])
def test_a_peak_too_sharp_for_the_curve_is_not_taken_for_noise(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=100)
    data = pl.DataFrame({"x": x, "y": rng.poisson(2 + 500 * np.exp(-(((x - 0.5) / 0.04) ** 2)))})
    assert scored("y ~ s(x)", data, family="poisson", folds=3)["cv"] < 10


def test_one_claim_on_a_tiny_exposure_does_not_flatten_the_curve():
    data = CELLS.with_columns(CELLS["years"].cast(float).scatter(0, 1e-6))
    data = data.with_columns(data["claims"].clone().scatter(0, 1))
    model = fitted("claims ~ s(x) + random(area)", data, family="poisson", exposure="years")
    assert edf(model, "s(x)") > 7


def test_counts_with_a_level_for_each_row_are_shrunk_by_their_own_noise():
    model = fitted("claims ~ s(x) + random(row)", CELLS, family="poisson", exposure="years")
    assert 100 < edf(model, "random(row)") < 280


@pytest.mark.parametrize("model", ["y ~ x", "y ~ s(x) + random(area)", "stepwise(y ~ x + years)"])
@pytest.mark.parametrize(("family", "power"), [("gaussian", 0), ("gamma", 2), ("tweedie", 1.5)])
def test_a_response_far_from_zero_keeps_its_errors(model, family, power):
    """So near its mean, a deviance is the squared error over the variance function."""
    data = CELLS.with_columns(y=3 * pl.col("x") + np.random.default_rng(2).normal(size=300))
    near, far = (
        scored(model, data),
        scored(model, data.with_columns(pl.col("y") + 1e9), family=family),
    )
    for key in ("cv", "train"):
        assert far[key] * 1e9**power == pytest.approx(near[key], rel=0.01)
