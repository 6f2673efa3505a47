"""Cox's model. The expected values are R's, from coxph, survfit and mgcv's cox.ph."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from small_study import TABLE, fitted, note, predicted, run, scored

import outfold as of

# Times in tenths, so that most events are tied.
TIED = TABLE.with_columns(time=(10 * pl.col("amount")).ceil() / 10)
COX = "surv(time, event) ~ x + f + offset(z / 5)"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [-0.267404679, 0.142546412, 543.00486, 0.3009571, 0.911748491]),
        ({"weight": "w"}, [-0.250949176, 0.138170003, 709.611491, 0.333748765, 0.942365858]),
        ({"group": "g"}, [-0.267404679, 0.160717616, 543.00486, 0.3009571, 0.911748491]),
    ],
)
def test_it_equals_coxph_and_survfit(options, expected):
    result = run({"m": COX}, TIED, at=1, **options)
    line, model = result.to_dict()["models"][0], result.refit()
    slope, risks = line["coefficients"][0], [model.predict(TIED[0], at=at)[0] for at in (None, 2)]
    assert_allclose([slope["estimate"], slope["se"], line["aic"], *risks], expected, rtol=1e-7)
    assert slope["relativity"] == pytest.approx(np.exp(slope["estimate"]))


def test_a_random_term_equals_mgcvs():
    model = fitted("surv(amount, event) ~ x + random(f)", at=1)
    assert_allclose(
        [model.coefficients["estimate"][0], model.choices["random(f)"]["edf"]],
        [-0.32264, 0.326711],
        rtol=1e-4,
    )


@pytest.mark.parametrize(
    "model",
    [
        "surv(time, event) ~ ns(x, 2) * h + s(z, k=4)",
        "lasso(surv(time, event) ~ x + z + f, penalty=0.02)",
        "stepwise(surv(time, event) ~ x + z + f + h, by=bic)",
    ],
)
@pytest.mark.parametrize("folds", ["kfold(3)", "bootstrap(2)"])
def test_folds_that_share_a_sort_equal_refitting(model, folds):
    options = {"at": 1, "folds": folds, "weight": "w"}
    assert scored(model, TIED, **options)["method"] == "newton"
    fast, refitted = (predicted(model, TIED, method=way, **options) for way in ("auto", "refit"))
    assert_allclose(fast, refitted, atol=1e-6)


def test_a_column_that_a_fold_never_has_at_risk_learns_nothing_from_the_held_out_rows():
    # The first row has the first event. The only other rows with a dose are censored just after.
    row = pl.int_range(pl.len())
    data = TIED.with_columns(
        fold=row % 10,
        time=pl.when(row < 3).then(0.01 + 0.01 * (row > 0)).otherwise("time"),
        event=pl.when(row < 3).then(1 * (row == 0)).otherwise("event"),
        dose=1.0 * ((row < 3) | (row == 10)),
    )
    model, options = "surv(time, event) ~ x + dose", {"at": 1, "folds": "column(fold)"}
    fast, refitted = (predicted(model, data, method=way, **options) for way in ("auto", "refit"))
    assert_allclose(fast, refitted, atol=1e-6)


def test_a_predictor_that_orders_the_events_is_named_and_has_no_tight_interval():
    early = TIED.with_columns(
        early=pl.col("time") <= pl.col("time").filter(pl.col("event") > 0).quantile(0.1), event=1
    )
    result = run("surv(time, event) ~ early", early, at=1)
    assert "ridge()" in note(result, "fit_warning")
    assert result.to_dict()["models"][0]["coefficients"][0]["se"] > 100


def test_only_a_time_within_the_follow_up_is_predicted():
    model = fitted(COX, TIED, at=1)
    assert_allclose(model.predict(TIED, at=0), 0, atol=1e-12)
    with pytest.raises(of.OutfoldError, match="outside the follow-up"):
        model.predict(TIED, at=1e3)
    with pytest.raises(of.OutfoldError, match="no baseline hazard"):
        fitted("tree(surv(time, event) ~ x)", TIED, at=1).predict(TIED, at=2)


@pytest.mark.parametrize(
    "copy", [12 * pl.col("time"), -pl.col("time").log(), pl.col("time").rank()]
)
def test_the_time_in_another_unit_is_refused_as_a_predictor(copy):
    with pytest.raises(of.OutfoldError, match="'months' follows the time 'time'"):
        run("surv(time, event) ~ x + months", TIED.with_columns(months=copy), at=1)
