"""A finished model keeps the laws in a later study, whichever kind of model it was."""

import numpy as np
import polars as pl
import pytest
from laws.catalogue import USERS_MODELS
from laws.studies import assert_same, for_every_case, held_out, simulated

import outfold as of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Levels of")]


def other_rows(case):
    return simulated(case.response, case.seed + 50)


def study(case, model, data, **rivals):
    return of.cross_validate({**rivals, "m": model}, data, **case.options)


@for_every_case(but=("lag",))
def test_it_is_scored_on_what_it_predicts_however_the_rows_are_written(case):
    """What ships, spelling and independence: no fold, name, label or rival changes it."""
    model, rows = case.result.refit("m"), other_rows(case)
    expected = model.predict(rows)
    respelt = rows.with_columns(pl.col("kind", "site").str.to_uppercase()).rename({"z": "Z"})
    result = study(case, model, respelt, rival="y ~ x")
    assert_same(held_out(result), expected)
    assert_same(result.refit("m").predict(respelt), expected)
    assert not any(line.get("in_sample") for line in result.brief["models"])


@for_every_case(but=("lag", *USERS_MODELS, "tree", "forest", "knn", "boost", "lightgbm"))
def test_it_knows_its_own_rows_and_outlives_its_run(case, tmp_path):
    case.result.save(first := tmp_path / "first")
    shuffled = case.data[np.random.default_rng(0).permutation(case.data.height)]
    result = study(case, of.Saved(first, "m"), shuffled)
    assert result.brief["models"][0]["in_sample"]
    result.save(tmp_path / "second")
    first.rename(tmp_path / "moved")
    prices = of.load(tmp_path / "second").refit().predict(case.new_rows)
    assert_same(prices, case.result.refit("m").predict(case.new_rows), 1e-10)
