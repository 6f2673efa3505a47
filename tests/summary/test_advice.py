"""The advice names models distinctly, and gives the figure and the caveat that a user needs."""

import re

import numpy as np
import polars as pl
import pytest

import outfold as of
from outfold.summary.wording import short_name

LONG = "y ~ " + " + ".join(f"predictor{j}" for j in range(5))


@pytest.mark.parametrize(
    "names",
    [
        [f"{LONG}[{k}, {depth}]" for k in (2, 20, 200) for depth in (1, 10)],
        [f"{LONG} + {middle} + {LONG[4:]}" for middle in ("a", "b", "ab")],
        [LONG, f"{LONG} + a", f"{LONG}0", LONG[:37] + "..."],
        ["n" * 60 + end for end in "ab"],
    ],
)
def test_short_names_are_never_alike(names):
    assert len({short_name(name, names) for name in names}) == len(names)


def test_the_advice_keeps_the_value_of_a_long_sweep(rows):
    data = rows.rename({"x": "a_predictor_with_a_long_name"})
    result = of.cross_validate("knn(y ~ a_predictor_with_a_long_name + z, k={5, 100})", data)
    assert re.findall(r"\.\.\.\[(\d+)\]'", result.verdict) == ["5", "100"]


@pytest.mark.parametrize(
    ("models", "options", "key"),
    [
        (["y ~ x * area + z"], {}, "optimism_corrected"),
        (["y ~ x * area + z", "y ~ 1"], {}, "optimism_corrected"),
        (["event ~ x * area + z"], {"family": "binomial", "loss": "auc"}, "optimism_corrected"),
        (["knn(y ~ x, k=1)"], {}, "point_632_plus"),
    ],
)
def test_the_bootstraps_advice_quotes_a_corrected_figure(rows, models, options, key):
    result = of.cross_validate(models, rows, folds="bootstrap(20)", **options)
    best = result.brief["models"][0]
    quoted = float(re.search(r"about ([\d.]+) on new data", result.verdict)[1])
    assert quoted == pytest.approx(best["bootstrap"][key], rel=0.005)
    assert quoted != pytest.approx(best["cv"], rel=0.005)


@pytest.mark.parametrize("models", [["y ~ x"], ["y ~ x", "y ~ z"]])
@pytest.mark.parametrize(("gaps", "is_said"), [(5, False), (96, True)])
def test_a_large_share_of_dropped_rows_stands_beside_the_advice(rows, models, gaps, is_said):
    data = rows.with_columns(x=pl.when(pl.Series(np.arange(240) >= gaps)).then("x"))
    verdict = of.cross_validate(models, data).verdict
    assert ("dropped" in verdict) == is_said
    assert ("96 of 240 (40%)" in verdict) == is_said
