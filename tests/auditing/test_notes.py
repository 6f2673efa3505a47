"""The checks that compare runs on every study."""

import subprocess
import sys
from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import outfold as of

CODES = {"repeated_groups", "duplicate_rows", "time_order", "response_proxy", "response_encoded"}


def noted(model, frame, **options):
    return {note["code"] for note in of.cross_validate(model, frame, **options).notes} & CODES


@pytest.fixture(scope="module")
def large():
    rng = np.random.default_rng(3)
    customer = rng.permutation(np.arange(120_000) // 3)
    a, own = rng.normal(size=(2, 40_000))[:, customer]
    columns = {"customer": customer, "a": a, "b": rng.normal(size=120_000)}
    return pl.DataFrame(columns | {"y": a + own + rng.normal(size=120_000)})


def test_sampling_keeps_scattered_groups_together(large):
    assert noted("y ~ a + b", large) == {"repeated_groups"}
    assert noted("y ~ a + b", large, where="b > -1") == {"repeated_groups"}
    assert noted("y ~ a + b", large, group="customer") == set()


def test_sampling_keeps_scattered_copies_together(large):
    frame = large.drop("customer")
    assert noted("y ~ .", frame) == set()
    assert noted("y ~ .", pl.concat([frame, frame.head(6_000)])) == {"duplicate_rows"}


def test_leaky_columns_and_drift_are_noted(large):
    frame = large.with_columns(
        zone=pl.col("customer") % 5_000, year=pl.col("b").rank() // 20_000 + 2015
    )
    frame = frame.drop("customer").with_columns(
        z=pl.col("y").mean().over("zone"), e=pl.col("y").exp()
    )
    assert noted("y ~ a + z", frame) == {"response_encoded"}
    assert noted("y ~ a + e", frame) == {"response_proxy"}
    assert noted("y ~ a", frame.with_columns(pl.col("y") + pl.col("b"))) == {"time_order"}


ODD = [
    [None],
    [1.0],
    [np.inf, -np.inf, np.nan, 1e308, 0.0, -0.0],
    [2**63 - 1, -(2**63), None, 5],
    ["", "2020-01", None, "\x1b"],
    ["2020-01", "2021-02", "2021-03", None],
    [date(2020, 1, 1), date(1, 1, 1), date(9999, 1, 1), None],
    [time(1), time(2), time(3)],
    [timedelta(1), timedelta(2), timedelta(3)],
    [Decimal("1.5"), Decimal("2"), Decimal("3")],
    [[1], [2, 3]],
    [{"a": 1}],
    [b"x", b"y"],
    [True, False, None],
    list(range(25)),
]


@given(
    rows=st.sampled_from([10, 20, 61, 1_700]),
    picks=st.lists(st.sampled_from(ODD), min_size=4, max_size=4),
    levels=st.sampled_from([1, 2, 30]),
    model=st.sampled_from(["y ~ 1", "y ~ x"]),
)
def test_odd_columns_never_raise(rows, picks, levels, model):
    rng = np.random.default_rng(rows)
    names = ("customer_id", "year", "k", "^.*$")
    odd = [
        pl.Series(n, own)[rng.integers(0, len(own), rows)]
        for n, own in zip(names, picks, strict=True)
    ]
    frame = pl.DataFrame([*odd, *(pl.Series(n, rng.integers(0, levels, rows)) for n in "xy")])
    assert of.cross_validate(model, frame, folds=2).best == model
    assert of.audit(model, frame, folds=2).summary["rows"] == rows


@pytest.mark.slow
def test_the_notes_import_nothing_heavy():
    code = (
        "import sys, outfold.auditing.notes;"
        "print([m for m in ('scipy.stats', 'sklearn', 'numba') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_column_that_gives_the_response_exactly_withholds_the_advice():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 200))
    town, gappy = rng.integers(6, size=200), np.where(np.arange(200) % 9, x, np.nan)
    frame = pl.DataFrame({"x": gappy, "z": z, "town": [f"t{code}" for code in town]})
    for y, culprit in (x > 0.3, "x"), (town < 3, "town"), (2 * x + z, "x"):
        result = of.cross_validate("tree(~ .)", frame, y, folds=2, missing="fill")
        assert result.summary["suspected_leak"]["columns"] == [culprit]
    apart = frame.with_columns(x=x + 12 * (z > 0), y=z > 0)  # As the sizes of two species are.
    assert noted("tree(y ~ x + town)", apart, folds=2) == set()
