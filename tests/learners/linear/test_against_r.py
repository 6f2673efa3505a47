"""Fits against R and glmnet. Each stored answer has the R call that made it, on this table."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from small_study import run

ANSWERS = json.loads(Path(__file__).with_name("r_answers.json").read_text())


def fixed_table():
    i = np.arange(1, 91)
    x, f, h = np.sin(i), i % 7 % 3, i // 4 % 2
    signal, noise = x + 0.5 * (f == 1) + 0.6 * x * (h == 0), np.sin(i**2)
    return pl.DataFrame(
        {
            "x": x,
            "z": 2 + np.cos(1.7 * i),
            "t": i % 5 * (i % 3 > 0),
            "w": 1 + i % 4 / 2,
            "f": np.array(list("abc"))[f],
            "h": np.array(list("uv"))[h],
            "trials": 8,
            "y": signal + noise,
            "count": np.floor(np.exp(0.5 + signal / 2 + 0.6 * noise)),
            "event": 1 * (signal + 2 * noise > 0),
            "amount": np.exp(signal / 4 + noise / 3),
        }
    )


@pytest.mark.parametrize("case", ANSWERS, ids=lambda case: case["r"][:70])
def test_predictions_and_aic_equal_those_of_r(case):
    table = fixed_table()
    result = run({"m": case["model"]}, table, folds=2, **case["options"])
    beyond_the_range = table.head(6).with_columns(pl.col("x") * 1.3)
    assert_allclose(result.refit("m").predict(beyond_the_range), case["predicted"], atol=2e-5)
    if case["aic"] is not None:
        assert result.to_dict()["models"][0]["aic"] == pytest.approx(case["aic"], abs=1e-5)
