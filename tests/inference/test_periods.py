"""In time order, more periods never weaken a verdict, and periods that disagree are named."""

import numpy as np
import polars as pl
import pytest

import outfold as of

MODELS = {"flat": "y ~ 1", "line": "y ~ x"}


def years(slopes, rows, seed=0):
    """Simulate a year for each slope, from 2000."""
    x, noise = np.random.default_rng(seed).normal(size=(len(slopes) * rows, 2)).T
    return pl.DataFrame(
        {
            "year": 2000 + np.repeat(np.arange(len(slopes)), rows),
            "policy": np.tile(np.arange(rows), len(slopes)),
            "x": x,
            "y": np.repeat(slopes, rows) * x + noise,
        }
    )


def run(data, time="year", folds="rolling(min_train=2)", **options):
    result = of.cross_validate(MODELS, data, time=time, folds=folds, baseline="flat", **options)
    return result, next(model for model in result.brief["models"] if model["name"] == "line")


@pytest.mark.parametrize("group", [None, "policy"])
@pytest.mark.parametrize("rows", [8, 40, 500])
def test_more_periods_narrow_the_intervals(rows, group):
    def widths(scored):
        lines = (run(years([0.5] * (12 + scored), rows, seed), **options)[1] for seed in range(7))
        return np.median(
            [(m["diff_upper"] - m["diff_lower"], m["upper"] - m["lower"]) for m in lines], axis=0
        )

    options = {"group": group, "folds": "rolling(min_train=12)"}
    by_count = np.array([widths(scored) for scored in (1, 2, 3, 6, 14)])
    assert (by_count[1:] < 1.15 * by_count[:-1]).all()
    assert (by_count[-1] < 0.6 * by_count[0]).all()


@pytest.mark.parametrize("group", [None, "policy"])
def test_two_years_of_many_rows_decide_and_say_what_they_rest_on(group):
    result, line = run(years([0.25] * 4, 2000), group=group)
    assert line["verdict"] == "better"
    assert result.summary["interval"]["units"] == (2000 if group else 4000)
    assert not {"few_splits", "periods_disagree"} & {note["code"] for note in result.notes}


def test_two_years_of_dated_rows_decide_too():
    data = years([0.3] * 4, 1460).with_columns(
        day=pl.date("year", 1, 1) + pl.duration(days=pl.col("policy") // 4)
    )
    result, line = run(data, time="day", folds="rolling(every=year, min_train=2)")
    assert (result.summary["folds"]["count"], line["verdict"]) == (2, "better")


def test_shocks_that_many_periods_share_among_their_rows_are_still_allowed_for():
    days = years([0.3] * 400, 1)
    once, copied = (run(data, folds=None)[1] for data in (days, pl.concat([days] * 5)))
    assert copied["diff_se"] == pytest.approx(once["diff_se"], rel=0.02)


@pytest.mark.parametrize("folds", ["rolling(min_train=2)", "holdout(0.5)"])
def test_periods_that_disagree_are_named(folds):
    result, line = run(years([0.5, 0.5, 1.2, 0.0], 1000), folds=folds)
    assert line["verdict"] == "better"
    (message,) = (note["message"] for note in result.notes if note["code"] == "periods_disagree")
    assert "'line' leads 'flat' in 2002, but trails it in 2003" in message
    assert "its parts disagree" in result.verdict


def test_a_lead_that_only_varies_in_size_is_no_disagreement():
    assert "disagree" not in repr(run(years([0.5, 0.5, 1.5, 0.6], 1000))[0])
