"""Matching, panels and mostly-zero measurements are no leak, but a leak in them is found."""

import numpy as np
import polars as pl
import pytest

import outfold as of


def encoded(data):
    """Return each column that is called an encoding, and whether definitely."""
    findings = of.audit("tree(y ~ ., max_depth=2)", data, folds=3, loss="brier").findings
    return {f["columns"][0]: f["definite"] for f in findings if f["code"] == "response_encoded"}


@pytest.mark.parametrize(("controls", "dropouts"), [(1, 1), (2, 1), (4, 3)])
def test_a_matching_variable_is_no_encoding(rng, controls, dropouts):
    case = np.tile([1] + [0] * controls, 90)
    age = np.repeat(rng.integers(30, 60, 90), controls + 1)
    data = pl.DataFrame({"y": case, "age": age, "x": rng.normal(case)})
    assert encoded(data[:-dropouts]) == {}


@pytest.mark.parametrize("seed", range(4))
def test_a_mostly_zero_measurement_is_no_encoding(seed):
    rng = np.random.default_rng(seed)
    kind = rng.choice(list("abcd"), 220)
    present = rng.random(220) < np.where(kind == "d", 0.6, 0.03)
    trace = present * np.where(kind == "d", rng.uniform(0.5, 2, 220), rng.uniform(0, 0.4, 220))
    assert encoded(pl.DataFrame({"y": kind, "trace": trace.round(2)})) == {}


def test_a_trend_in_a_panel_is_no_encoding_but_each_firms_mean_is(rng):
    firm, year = np.repeat(np.arange(30), 12), np.tile(np.arange(12), 30)
    y = rng.normal(0, 3, 30)[firm] + year / 2 + rng.normal(0, 0.05, 360)
    data = pl.DataFrame({"firm": firm, "age": year, "y": y})
    leaky = data.with_columns(score=pl.col("y").mean().over("firm").round(3))
    for frame, expected in ((data, []), (leaky, [["score"]])):
        findings = of.audit("y ~ . - firm", frame, folds=3).findings
        assert [f["columns"] for f in findings if f["definite"]] == expected


def test_level_means_of_an_event_are_still_definite(rng):
    data = pl.DataFrame({"branch": rng.integers(0, 40, 500), "y": rng.random(500) < 0.3})
    assert encoded(data.with_columns(score=pl.col("y").mean().over("branch"))) == {"score": True}


@pytest.mark.parametrize(("copies", "is_definite"), [(8, False), (100, True)])
def test_a_few_equal_records_may_be_twins(plain, copies, is_definite):
    (finding,) = of.audit("y ~ .", pl.concat([plain, plain[:copies]])).findings
    assert (finding["code"], finding["definite"]) == ("duplicate_rows", is_definite)
