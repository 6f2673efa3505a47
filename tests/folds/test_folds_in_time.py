"""Holdouts of a panel, and the guard against folds that train on the future."""

import numpy as np
import polars as pl
import pytest

import outfold as of

RNG = np.random.default_rng(0)
DAY = np.arange(400)
WALK = pl.DataFrame({"day": DAY, "month": DAY // 30, "y": RNG.normal(size=400).cumsum()})
PANEL = pl.DataFrame({"shop": DAY % 40, "year": DAY // 40, "y": RNG.normal(size=400)})
MODELS = {"flat": "y ~ 1", "tree": "tree(y ~ day)"}


@pytest.mark.parametrize(
    "folds", ["holdout(0.3)", "holdout(column=late)", [(DAY[:280], DAY[280:])]]
)
def test_a_holdout_of_a_panel_scores_its_latest_times(folds):
    data = PANEL.with_columns(late=pl.col("year") >= 7)
    result = of.cross_validate("y ~ 1", data, time="year", group="shop", folds=folds)
    assert result.predictions["row"].to_list() == DAY[280:].tolist()
    assert result.summary["models"][0]["se"] > 0


def test_a_holdout_that_is_no_forecast_must_still_keep_groups_whole():
    data = PANEL.with_columns(early=pl.col("year") < 3)
    with pytest.raises(of.OutfoldError, match="splits 40 groups"):
        of.cross_validate("y ~ 1", data, time="year", group="shop", folds="holdout(column=early)")


@pytest.mark.parametrize(("time", "folds"), [("day", 5), ("month", 5), ("day", "bootstrap(10)")])
def test_naming_the_time_keeps_the_guard_and_its_remedy_settles_it(time, folds):
    result = of.cross_validate(MODELS, WALK, time=time, folds=folds)
    assert result.verdict.startswith("Choose no model yet")
    remedy = result.summary["suspected_leak"]["options"]
    assert "suspected_leak" not in of.cross_validate(MODELS, WALK, time=time, **remedy).summary


def test_shuffled_times_without_drift_raise_no_suspicion():
    steady = WALK.with_columns(y=PANEL["y"])
    assert "suspected_leak" not in of.cross_validate(MODELS, steady, time="day", folds=5).summary


def test_folds_from_a_column_of_dates_are_named_by_those_dates():
    data = PANEL.with_columns(batch=pl.date(2024, 1, 1 + pl.col("shop") % 2))
    folds = of.cross_validate("y ~ 1", data, folds="column(batch)").summary["folds"]
    assert folds["names"] == ["2024-01-01", "2024-01-02"]
