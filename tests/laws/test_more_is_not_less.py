"""More is not less: more data does not weaken a verdict, and a harmless setting changes nothing."""

import numpy as np
import polars as pl
import pytest
from laws.catalogue import CLASS_RESPONSES, RESPONSES, SCHEMES, USERS_MODELS
from laws.studies import SEEDS, Case, assert_same, for_every_case, held_out, simulated, summary_of

import outfold as of

pytestmark = pytest.mark.slow

MODELS = {"flat": "y ~ 1", "true": "y ~ x + z + kind + flag"}


def stacked(response, copies, seed):
    """Return several simulated panels as one, of as many more units."""
    panels = (simulated(response, 100 * seed + copy) for copy in range(copies))
    return pl.concat(
        panel.with_columns(pl.col("unit") + 1000 * copy) for copy, panel in enumerate(panels)
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("response", RESPONSES)
def test_more_scored_periods_do_not_weaken_a_verdict(response, seed):
    data, options = stacked(response, 20, seed), Case(response=response, scheme="rolling").options
    verdicts = []
    for scored in (1, 2, 3, 5):
        options["folds"] = f"rolling(min_train={8 - scored})"
        result = of.cross_validate(MODELS, data, baseline="flat", **options)
        verdicts.append(summary_of(result, "true")["verdict"])
    assert verdicts == ["better"] * 4


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_more_rows_do_not_weaken_a_verdict(scheme, seed):
    options = Case(scheme=scheme).options
    few, many = (
        summary_of(of.cross_validate(MODELS, stacked("gaussian", copies, seed), **options), "flat")
        for copies in (6, 40)
    )
    assert few["verdict"] == many["verdict"] == "worse"
    assert many["diff_upper"] - many["diff_lower"] < few["diff_upper"] - few["diff_lower"]


HARMLESS = {
    "a condition that all rows meet": {"where": "x > 0"},
    "filling, with no gaps": {"missing": "fill"},
    "segments": {"by": "kind"},
}


def assert_changes_nothing(case, **options):
    result = case.run(**options)
    assert_same(held_out(result), held_out(case.result), 1e-5)
    assert summary_of(result)["cv"] == pytest.approx(summary_of(case.result)["cv"], rel=1e-5)


@for_every_case(but=("lag",), in_turn={"setting": HARMLESS})
def test_a_harmless_option_changes_nothing(case, setting):
    assert_changes_nothing(case, **HARMLESS[setting])


@for_every_case(but=("lag",))
def test_plain_refitting_changes_nothing(case):
    assert_changes_nothing(case, method="refit")


@for_every_case(but=("knn",))
def test_equal_weights_are_no_weights(case):
    weighted = case.run(case.data.with_columns(w=1.0), weight="w")
    assert_same(held_out(weighted), held_out(case.run(weight=None)))


@for_every_case(but=("lag", "cap", "knn"))
def test_rows_of_no_weight_change_nothing(case):
    unweighted = case.data.head(30).with_columns(w=0.0, x=pl.col("x") * 1.1)
    result = case.run(pl.concat([case.data, unweighted]), weight="w")
    assert_same(held_out(result), held_out(case.run(weight="w")), 1e-7)


@for_every_case(but=(*CLASS_RESPONSES, *USERS_MODELS, "binomial", "gaussian", "given"))
def test_a_cap_above_every_response_changes_nothing(case):
    """Nothing, that is, but the level: a cap always brings the training total into balance."""
    capped = f"cap({case.model_for(case.data)}, at={case.data['y'].max() * 2})"
    result = of.cross_validate({"m": capped}, case.data, **case.options)
    ratios = result.refit().predict(case.new_rows) / case.result.refit().predict(case.new_rows)
    assert np.allclose(ratios, 1, rtol=1e-6)
