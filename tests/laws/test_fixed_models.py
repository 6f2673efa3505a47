"""A finished model keeps the laws in a later study, whichever kind of model it was."""

import polars as pl
import pytest
from laws.catalogue import USERS_MODELS
from laws.studies import assert_same, for_every_case, held_out, simulated, summary_of

import outfold as of
from outfold.study.plan import plan_study
from outfold.study.spec import StudySpec

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Levels of")]


NOT_STORED = ("tree", "forest", "knn", "boost", "lightgbm", *USERS_MODELS)


@for_every_case(but=("lag",))
def test_it_is_scored_on_what_it_predicts_however_the_rows_are_written(case, tmp_path):
    """What ships, spelling and independence: no fold, name, label or rival changes it."""
    model, rows = case.result.refit("m"), simulated(case.response, case.seed + 50)
    expected = model.predict(rows)
    respelt = rows.with_columns(pl.col("kind", "site").str.to_uppercase()).rename({"z": "Z"})
    result = of.cross_validate({"m": model, "rival": "y ~ 1"}, respelt, **case.options)
    assert_same(held_out(result), expected)
    assert "in_sample" not in summary_of(result)
    if case.model not in NOT_STORED:
        result.save(tmp_path)
        result = of.load(tmp_path)
    assert_same(result.refit("m").predict(respelt), expected)
    own_rows = plan_study(StudySpec(model, case.data.reverse(), keywords=case.options))
    assert own_rows.in_sample
