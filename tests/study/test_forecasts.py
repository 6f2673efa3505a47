"""Lags, horizons, and what a forecaster may know."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from small_study import fitted, predicted, run

import outfold as of

pytestmark = pytest.mark.filterwarnings("ignore:.*outside its training range")
PANEL = pl.DataFrame(
    {
        "t": np.tile(np.arange(30), 2),
        "shop": ["a"] * 30 + ["b"] * 30,
        "y": np.random.default_rng(0).normal(size=60).cumsum(),
    }
).with_columns(old=pl.col("y").shift(3).over("shop"))
AHEAD = {"time": "t", "group": "shop", "folds": "rolling(min_train=15, horizon=2, gap=1)"}


def test_a_lag_is_the_groups_earlier_value_in_any_row_order():
    shuffled = PANEL.sample(fraction=1, shuffle=True, seed=1)
    assert_allclose(
        predicted("y ~ lag(y, 3)", shuffled, **AHEAD), predicted("y ~ old", shuffled, **AHEAD)
    )


def test_a_period_that_a_group_lacks_gives_no_lag():
    gappy = PANEL.filter((pl.col("shop") == "b") | (pl.col("t") != 10))
    assert run("y ~ lag(y, 3)", gappy, **AHEAD).summary["rows_dropped"] == 3 + 3 + 1


def test_lags_follow_the_calendar():
    months = pl.date(2020 + pl.col("t") // 12, pl.col("t") % 12 + 1, 1 + pl.int_range(60) % 27)
    options = AHEAD | {"folds": "rolling(min_train=15, horizon=3, every=month)"}
    data = PANEL.with_columns(t=months)
    assert data["t"].min() == date(2020, 1, 1)
    assert_allclose(
        predicted("y ~ lag(y, 3)", data, **options), predicted("y ~ old", data, **options)
    )


def test_predictions_say_how_far_ahead_they_are():
    found = run("y ~ lag(y, 3)", PANEL, **AHEAD).predictions
    assert (found["horizon"] == (PANEL["t"].gather(found["row"]) - 19) % 2 + 1).all()


def test_future_rows_take_their_lags_from_training():
    model = fitted("y ~ lag(y, 3)", PANEL, **AHEAD)
    intercept, slope = model.coefficients["estimate"]
    with pytest.warns(UserWarning, match="lack"):
        found = model.predict({"t": [30, 31, 32, 33], "shop": ["b"] * 4})
    assert_allclose(found, [*(intercept + slope * PANEL["y"][-3:]), np.nan])
    assert model.predict({"t": [32], "shop": ["b"]}) == found[2]


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("y ~ lag(y, 2)", {}, r"3 periods ahead.*lag\(y, 3\)"),
        ("tree(y ~ abs(lag(y)))", {}, "horizon"),
        ("y ~ lag(y, 3)", {"group": None}, "several values.*--group"),
        ("y ~ lag(y, 3)", {"time": None, "folds": 2}, "--time"),
        ("y ~ lag(y, 0)", {}, "k in lag"),
    ],
)
def test_a_lag_that_cannot_be_known_is_refused(model, options, words):
    with pytest.raises(of.OutfoldError, match=words):
        run(model, PANEL, **AHEAD | options)


def test_a_function_predicts_rows_in_time_order():
    counter = of.Function(lambda X, y: lambda new: np.arange(len(new)), "y ~ t")
    data = PANEL.filter(shop="a").reverse()
    found = run(
        {"m": counter}, data, time="t", folds="rolling(min_train=20, horizon=5)"
    ).predictions
    assert (found["m"] == found["horizon"] - 1).all()


def test_shuffled_folds_cannot_take_a_lag_of_the_response():
    with pytest.raises(of.OutfoldError, match="train on held-out responses"):
        run("y ~ lag(y, 3)", PANEL.filter(shop="a"), time="t", folds=3)


@pytest.mark.parametrize(("column", "is_doubted"), [("y", False), ("old", True)])
def test_a_past_response_is_not_suspected_of_having_been_fitted(column, is_doubted):
    result = of.cross_validate(f"given(lag({column}, 3))", PANEL, "y", **AHEAD)
    assert ("not_cross_validated" in [note["code"] for note in result.notes]) == is_doubted


def test_too_few_periods_are_said_to_be_those_that_have_lags():
    with pytest.raises(of.OutfoldError, match="27 periods, without any dropped for lack of a lag"):
        run("y ~ lag(y, 3)", PANEL, time="t", group="shop", folds="rolling(min_train=28)")
