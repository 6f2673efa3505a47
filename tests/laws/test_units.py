"""Units: rescaling a column, or shifting it where the link allows, only rescales the answer."""

import polars as pl
import pytest
from laws.catalogue import USERS_MODELS
from laws.studies import assert_same, for_every_case, held_out, summary_of

pytestmark = pytest.mark.slow

AMOUNTS = {"response": ["gaussian", "gamma", "inverse_gaussian", "tweedie"]}
RATES = {"response": ["poisson", "tweedie", "negative_binomial"]}
# These terms hold a number in the units of x, or are not the same curve in other units.
IN_FIXED_UNITS = ("cut", "pmin", "pmax", "offset", "exp", "log1p")
FROM_FIXED_ORIGIN = (*IN_FIXED_UNITS, "log", "sqrt", "I")


@pytest.mark.parametrize("factor", [1e-9, 1e7])
@for_every_case(only=AMOUNTS, but=(*USERS_MODELS, "offset"))
def test_the_unit_of_the_response_only_rescales_predictions(case, factor):
    result = case.run(case.data.with_columns(pl.col("y", "quote") * factor))
    assert_same(held_out(result) / factor, held_out(case.result))


@for_every_case(only={"response": ["gaussian"]}, but=(*USERS_MODELS, "cap"))
def test_a_shift_of_the_response_only_shifts_predictions(case):
    result = case.run(case.data.with_columns(pl.col("y", "quote") + 1e9))
    assert_same(held_out(result) - 1e9, held_out(case.result))
    # The shift rounds the response to seven decimals, which can turn a tree's tied split.
    for key in ("cv", "train", "lower", "upper"):
        assert summary_of(result)[key] == pytest.approx(summary_of(case.result)[key], rel=0.01)


@pytest.mark.parametrize("factor", [365.25, 1e-6])
@for_every_case(only=RATES, but=USERS_MODELS)
def test_the_unit_of_exposure_leaves_totals_as_they_are(case, factor):
    result = case.run(case.data.with_columns(pl.col("volume") * factor))
    assert_same(held_out(result), held_out(case.result))


@pytest.mark.parametrize("factor", [1e-6, 1e6])
@for_every_case(but=(*USERS_MODELS, "knn"))
def test_the_scale_of_a_weight_does_not_matter(case, factor):
    usual, scaled = (
        case.run(case.data.with_columns(pl.col("w") * scale), weight="w") for scale in (1, factor)
    )
    assert_same(held_out(scaled), held_out(usual))
    for key in ("cv", "lower", "upper"):
        assert summary_of(scaled)[key] == pytest.approx(summary_of(usual)[key], rel=1e-3)


@pytest.mark.parametrize("factor", [1e-9, 1e9])
@for_every_case(but=(*USERS_MODELS, *IN_FIXED_UNITS))
def test_the_unit_of_a_predictor_does_not_matter(case, factor):
    data = case.data.with_columns(pl.col("x", "z", "east", "north") * factor)
    assert_same(held_out(case.run(data)), held_out(case.result))


# LightGBM bins each side of zero apart.
@for_every_case(but=(*USERS_MODELS, "lightgbm", *FROM_FIXED_ORIGIN))
def test_the_origin_of_a_predictor_does_not_matter(case):
    # A penalty or a tree reads x:kind as columns, which do move with the origin of x.
    shifted = ("z", "north") if case.term == "interaction" else ("x", "z", "north")
    data = case.data.with_columns(pl.col(*shifted) + 1e6)
    assert_same(held_out(case.run(data)), held_out(case.result))
