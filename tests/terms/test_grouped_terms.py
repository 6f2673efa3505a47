"""Nested and crossed groupings, coefficients that vary, and the promise of ``monotone``."""

import re

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from small_study import fitted, predicted, run, simulate

import outfold as of

ROWS = simulate(300, seed=2).with_columns(school=pl.col("t") % 4 + 1, room=pl.col("g") % 3 + 1)
ROWS = ROWS.with_columns(
    both=pl.col("school") * 10 + pl.col("room"),
    y=pl.col("y") + (pl.col("school") * pl.col("room") * 2.0).sin() + pl.col("school"),
)


@pytest.mark.parametrize(
    ("written", "by_hand"),
    [
        ("random(school:room)", "random(both)"),
        ("random(school / room)", "random(school) + random(both)"),
        ("random(school + room)", "random(school) + random(room)"),
        ("credibility(school:room, k=3)", "credibility(both, k=3)"),
        ("factor(school:room)", "factor(both)"),
    ],
)
def test_a_combination_of_levels_is_a_column_that_joins_them(written, by_hand):
    assert_allclose(*(predicted(f"y ~ x + {term}", ROWS) for term in (written, by_hand)), atol=1e-6)


def test_colons_in_levels_do_not_merge_combinations():
    data = pl.DataFrame({"a": ["p:q", "p"] * 4, "b": ["r", "q:r"] * 4, "y": [0.0, 5.0] * 4})
    assert_allclose(fitted("y ~ factor(a:b)", data).predict(data), data["y"], atol=1e-9)


@pytest.mark.parametrize("bar", ["1 | school / room", "1 + x | school", "0 + x | school:room"])
def test_the_advice_for_the_syntax_of_lme4_can_be_typed(bar):
    with pytest.raises(of.OutfoldError) as refusal:
        run(f"y ~ x + ({bar})", ROWS)
    advised = re.search(r"use (random.*)\.$", str(refusal.value))[1]
    assert np.isfinite(predicted(f"y ~ x + {advised}", ROWS)).all()


def test_a_number_as_by_has_a_coefficient_that_varies(tmp_path):
    data = ROWS.with_columns(y=pl.col("z") * (2 + pl.col("x").sin()) + pl.col("e") / 10)
    result = run({"m": "y ~ s(x, by=z)"}, data, out=tmp_path / "run")
    assert_allclose(result.predictions["m"], predicted("y ~ z + s(x):z", data), atol=1e-7)
    new = {"x": [-1.0, -1.0, 1.0, 1.0], "z": [1.5, 2.5] * 2}
    slopes = np.diff(of.load(tmp_path / "run").refit("m").predict(new))[::2]
    assert_allclose(slopes, 2 + np.sin([-1, 1]), atol=0.05)


def test_a_flag_as_by_has_two_curves_however_it_is_coded():
    data = ROWS.with_columns(number=(pl.col("h") == "v").cast(int), boolean=pl.col("h") == "v")
    for flag in ("number", "boolean"):
        assert_allclose(*(predicted(f"y ~ s(x, by={by})", data) for by in (flag, "h")), atol=1e-6)


def test_too_many_curves_are_refused_before_memory_runs_out():
    with pytest.raises(of.OutfoldError, match="300 levels"):
        run("y ~ s(x, by=factor(z))", ROWS)


@pytest.mark.parametrize(("word", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_monotone_is_about_the_mean_under_the_inverse_link(word, sign):
    data = ROWS.with_columns(amount=pl.col("amount") * (sign * pl.col("z")).exp())
    model = fitted(f"glm(amount ~ s(z, monotone={word}), link=inverse)", data, family="gamma")
    steps = sign * np.diff(np.log(model.predict({"z": np.linspace(1.1, 2.9, 50)})))
    assert steps.min() > -1e-9
    assert steps.sum() > 1


@pytest.mark.parametrize("terms", ["x + {}", "{} + x", "x + {} * h"])
def test_a_line_cannot_undo_a_monotone_curve(terms):
    model = fitted("y ~ " + terms.format("s(x, monotone=decreasing)"), ROWS)
    assert np.diff(model.predict({"x": np.linspace(-2, 2, 50), "h": ["u"] * 50})).max() < 1e-9


@pytest.mark.parametrize("rival", ["I(x^2)", "x:h", "s(x, z)"])
def test_another_term_that_could_undo_it_is_refused(rival):
    with pytest.raises(of.OutfoldError, match="could undo"):
        run(f"y ~ {rival} + s(x, monotone=decreasing)", ROWS)
