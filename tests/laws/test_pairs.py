"""Features in pairs: each study equals refitting, and prints, saves, loads and predicts as one.

The cases come from a greedy cover of every pair of features that outfold accepts together. Its
first cases hold the most new pairs. The usual run takes those, and the long run takes all.
"""

import json

import numpy as np
import pytest
from laws import catalogue
from laws.studies import Case, assert_same, held_out, paired_cases, summary_of

import outfold as of

pytestmark = pytest.mark.slow

CASES = paired_cases()


@pytest.mark.parametrize("case", CASES, ids=str)
def test_features_work_together(case, tmp_path):
    rivals = {"simple": "y ~ z"}
    result = case.run(rivals=rivals)
    json.dumps(result.to_dict(), allow_nan=False)
    if summary_of(result)["method"] != "refit":
        plain = case.run(rivals=rivals, method="refit")
        assert_same(held_out(result), held_out(plain), 1e-5)
        assert summary_of(result)["cv"] == pytest.approx(summary_of(plain)["cv"], rel=1e-5)
    predicted = result.refit("m").predict(case.new_rows)
    assert np.isfinite(predicted).all()

    result.save(tmp_path / "run")
    loaded = of.load(tmp_path / "run")
    assert (loaded.to_dict(), str(loaded)) == (result.to_dict(), str(result))
    assert_same(held_out(loaded), held_out(result), 0)
    if case.model not in catalogue.USERS_MODELS:
        assert_same(loaded.refit("m", data=case.data).predict(case.new_rows), predicted, 1e-10)
    if CASES.index(case) % 10 == 0:  # A report takes longer than all the rest.
        loaded.report(tmp_path / "report.xlsx")


@pytest.mark.parametrize(
    "case",
    [
        Case("glm", "surface", "gamma", "kfold", weights="weighted", gaps="fill", seed=2),
        Case("tune", "monotone", "binomial", "repeats", gaps="drop", seed=2),
    ],
    ids=str,
)
def test_where_reml_has_two_optima_the_fast_route_finds_the_one_that_refitting_does(case):
    assert_same(held_out(case.result), held_out(case.run(method="refit")), 1e-5)
