"""Paired differences, their verdicts, and the closing sentence."""

import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

import outfold as of
from outfold.report.terminal import render, render_notes

MODELS = {"good": "y ~ x", "noisy": "good + z", "poor": "y ~ 1"}
SCHEMES = [
    {},
    {"repeats": 3},
    {"folds": "loo"},
    {"folds": "loo", "group": "group"},
    {"folds": 240},
    {"folds": "holdout(0.4)", "group": "group"},
    {"folds": "holdout(0.4)", "time": "period"},
    {"folds": "column(fold)", "weight": "years"},
    {"time": "period"},
    {"time": "period", "group": "group"},
    {"time": "period", "folds": 6},
    {"loss": "rmse"},
    {"loss": lambda observed, predicted: np.abs(observed - predicted) - 5},
]


@pytest.mark.parametrize("options", SCHEMES, ids=lambda own: " ".join(own))
def test_every_scheme_tells_a_real_gap_from_noise(rows, compare, options):
    result, found = compare(MODELS, rows, **options)
    assert found["poor"]["verdict"] == "worse"
    for model in found.values():
        assert model["lower"] < model["cv"] < model["upper"]
        assert model["in_best_set"] == (model["verdict"] != "worse")
        assert model["diff"] == pytest.approx(model["cv"] - found[result.best]["cv"])
        if model["name"] != result.best:
            assert model["diff_lower"] < model["diff"] < model["diff_upper"]
            assert (model["diff_lower"] > 0) == (model["verdict"] == "worse")
    json.dumps(result.to_dict(), allow_nan=False)


def test_under_the_published_test_repeats_average_the_variance_and_keep_the_degrees_of_freedom(
    rows, compare
):
    found = compare(MODELS, rows, folds=5, repeats=4, baseline="good", paired="corrected_t")[1]
    gaps = np.subtract(found["poor"]["fold_losses"], found["good"]["fold_losses"]).reshape(4, 5)
    half = stats.t.ppf(0.975, 4) * np.sqrt(gaps.var(axis=1, ddof=1).mean() * (1 / 5 + 1 / 4))
    assert found["poor"]["diff_upper"] - found["poor"]["diff"] == pytest.approx(half)


def test_under_the_published_test_a_holdout_gets_the_paired_t_on_its_rows(rows, compare):
    result, found = compare(
        MODELS, rows, folds="holdout(0.3)", baseline="good", paired="corrected_t"
    )
    table = result.predictions
    losses = [(table["observed"] - table[name]).to_numpy() ** 2 for name in ("poor", "good")]
    limits = stats.ttest_rel(*losses).confidence_interval()
    assert (found["poor"]["diff_lower"], found["poor"]["diff_upper"]) == pytest.approx(limits)


def test_the_default_paired_interval_follows_its_formula(rows, compare):
    result, found = compare({"a": "y ~ x", "b": "y ~ 1"}, rows, folds="column(fold)")
    x, y, fold = (rows[name].to_numpy() for name in ("x", "y", "fold"))
    table = np.zeros((6, 6))
    for k in range(6):
        line = np.polyval(np.polyfit(x[fold != k], y[fold != k], 1), x)
        table[k] = np.bincount(fold, (y - y[fold != k].mean()) ** 2 - (y - line) ** 2) / 240
    shares, overall = np.bincount(fold) / 240, table.sum(axis=1).var(ddof=1)
    table -= np.diag(shares) * (np.trace(table) - (table.sum() - np.trace(table)) / 5)
    table -= table.mean(axis=0)
    table -= np.outer(table.sum(axis=1), shares)
    disagreement = 1.5 * np.square(table).sum()
    covariance = 1.5 * ((table * table.T).sum() - np.square(table.diagonal()).sum())
    gaps = (y - result.predictions["b"].to_numpy()) ** 2 - (
        y - result.predictions["a"].to_numpy()
    ) ** 2
    influence = (gaps - gaps.mean()) / 240
    variance = influence @ influence
    half = stats.t.ppf(0.975, variance**2 / (influence**4).sum()) * np.sqrt(
        variance + min(disagreement, max(variance, covariance)) + overall
    )
    assert found["b"]["diff_upper"] - found["b"]["diff"] == pytest.approx(half)


def test_a_verdict_under_leave_one_out_does_not_depend_on_the_seed(rows, compare):
    first, second = (compare(MODELS, rows, folds="loo", seed=seed)[1] for seed in (0, 1))
    for name in MODELS:
        assert first[name]["diff_upper"] == second[name]["diff_upper"]
    assert first["poor"]["diff_lower"] > 0


def test_the_baseline_moves_the_differences_but_not_the_best_set(rows, compare):
    plain, (result, found) = compare(MODELS, rows)[1], compare(MODELS, rows, baseline="poor")
    assert [found[name]["verdict"] for name in MODELS] == ["better", "better", "baseline"]
    assert all(found[name]["in_best_set"] == plain[name]["in_best_set"] for name in MODELS)
    assert result.summary["verdict"].startswith(f"Switch from 'poor' to {result.best!r}")


@pytest.mark.parametrize(
    ("models", "options", "words"),
    [
        ({"a": "y ~ x", "b": "y ~ 1"}, {}, "Use 'a': its error is"),
        ({"a": "y ~ x", "b": "y ~ 1"}, {"baseline": "a"}, "Keep 'a': every other model is worse"),
        ({"a": "y ~ x", "b": "a + z"}, {}, "this data cannot tell it from"),
        ({"a": "y ~ poly(x, 2)", "b": "y ~ x + I(x^2)"}, {}, "they tie in every fold"),
        ({"a": "y ~ x"}, {"level": 0.9}, "with 90% confidence"),
    ],
)
def test_the_closing_sentence_says_what_to_do(rows, compare, models, options, words):
    result = compare(models, rows, **options)[0]
    assert words in result.summary["verdict"]
    assert " ".join(render(result.summary).split()).endswith(result.summary["verdict"])


def test_a_simpler_model_is_advised_only_if_it_is_nearly_as_good(rows, compare):
    weak = compare({"a": "y ~ x", "b": "y ~ 1"}, rows, folds=2, level=0.999, paired="corrected_t")[
        0
    ].summary
    assert weak["models"][1]["in_best_set"]
    assert weak["verdict"].endswith("it is the best guess.")
    slight = rows.with_columns(y=pl.col("y") + 0.3 * pl.col("z"))
    close = compare({"a": "y ~ x + z", "b": "y ~ x"}, slight)[0].summary
    assert close["best"] == "a"
    assert "'b', which is simpler and nearly as good" in close["verdict"]


def test_identical_models_are_the_same_with_no_interval(rows, compare):
    own = compare({"a": "y ~ x + z", "b": "y ~ z + x"}, rows)[1]["b"]
    assert (own["verdict"], own["in_best_set"], own["diff_lower"]) == ("same", True, None)
    assert "same error" in own["reasons"]["diff"]


def test_a_gap_that_is_equal_in_every_fold_still_gets_a_verdict(compare):
    event = np.arange(200) % 4 == 0
    data, models = {"y": event, "x": event * 1.0}, {"right": "tree(y ~ x)", "flat": "y ~ 1"}
    own = compare(models, data, loss="error", folds=5)[1]["flat"]
    assert set(own["fold_losses"]) == {0.25}
    assert own["verdict"] == "worse"
    assert 0 < own["diff_lower"] < 0.25


def test_two_folds_say_why_the_intervals_are_wide(rows, compare):
    assert "only 2 folds" in render_notes(compare(MODELS, rows, folds=2)[0].summary)


def test_an_infinite_baseline_leaves_the_others_ranked(rows, compare):
    models = {"zero": "given(nothing)", "a": "claims ~ x", "b": "claims ~ offset(z)"}
    data = rows.with_columns(nothing=pl.lit(0.0))
    result, found = compare(models, data, family="poisson", baseline="zero")
    assert found["a"]["diff"] is found["zero"]["in_best_set"] is None
    assert (found["a"]["in_best_set"], found["b"]["in_best_set"]) == (True, False)
    assert result.summary["verdict"].startswith("Use 'a'")


def test_the_winner_of_many_equal_candidates_loses_its_luck(compare):
    picked, corrected = [], []
    for seed in range(12):
        guesses = np.random.default_rng(seed).normal(size=(30, 80))
        data = {f"p{j}": own for j, own in enumerate(guesses)} | {"y": np.zeros(80)}
        models = ["y ~ 0 + offset(2 * p0)", *(f"given(p{j})" for j in range(1, 30))]
        winner = compare(models, data, folds=2)[0].summary["winner"]
        picked.append(winner["cv"])
        corrected.append(winner["cv_corrected"])
    assert np.mean(picked) < 0.8  # Every candidate's true error is 1, or more.
    assert np.mean(corrected) == pytest.approx(1, abs=0.08)


def test_a_clear_winner_needs_no_correction(rows, compare):
    assert compare(["y ~ x", "y ~ z", "y ~ 1"], rows)[0].summary["winner"]["optimism"] == 0


@pytest.mark.parametrize("scale", [1e-9, 1, 1e4])
@pytest.mark.parametrize("detail", [False, True])
def test_the_text_stays_within_100_columns(rows, compare, scale, detail):
    models = {"a name that is really far too long to print in full": "y ~ x * area", **MODELS}
    summary = compare(models, rows.with_columns(y=(pl.col("y") + 20) * scale))[0].summary
    text = render(summary, detail=detail)
    assert max(map(len, text.splitlines())) <= 100
    for title in ("CV error", "95% interval", "difference", "verdict"):
        assert title in text
    assert ("fold mean" in text) == detail
    assert (text.count("\n---") == 1) != detail
    assert ("jackknife SE" in text) == ("Likelihood-ratio" in text) == detail


def test_reasons_for_nulls_are_printed_only_on_request(rows, compare):
    summary = compare({"t": "tree(y ~ x)"}, rows)[0].summary
    assert "AIC" not in render_notes(summary)
    assert "does not maximise a likelihood" in render_notes(summary, detail=True)


@pytest.mark.parametrize(
    ("rivals", "baseline", "expected"),
    [
        ({}, None, "Use 'log': the error of 'raw' is far higher"),
        ({}, "raw", "Switch from 'raw' to 'log'"),
        ({"twin": "claims ~ log(2 * value)"}, None, "avoid 'raw'"),
    ],
)
def test_a_model_that_blows_up_in_one_fold_is_never_advised(rivals, baseline, expected):
    rng = np.random.default_rng(1)
    value = rng.lognormal(size=1000)
    claims = rng.poisson(0.3 * value**0.7)
    value[0], claims[0] = 300, 3
    models = {"raw": "claims ~ value", "log": "claims ~ log(value)", **rivals}
    data = {"value": value, "claims": claims}
    result = of.cross_validate(models, data, family="poisson", baseline=baseline).to_dict()
    assert result["models"][-1]["in_best_set"]
    assert expected in result["verdict"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "Use 'a': its R squared is 0.57 above"),
        ({"baseline": "b"}, "higher, and chance does not explain the gain"),
        ({"baseline": "a"}, "Keep 'a'"),
    ],
)
def test_a_score_s_lead_is_worded_upwards(rows, compare, options, words):
    assert words in compare({"a": "y ~ x", "b": "y ~ 1"}, rows, loss="r2", **options)[0].verdict


@pytest.mark.parametrize("models", [MODELS, "y ~ x"], ids=["several", "one"])
@pytest.mark.parametrize(("folds", "period"), [(None, "6 to 11"), ("holdout(0.25)", "9 to 11")])
def test_folds_in_time_order_claim_only_the_period_scored(rows, compare, models, folds, period):
    result = compare(models, rows, time="period", folds=folds)[0]
    heading = " ".join(repr(result).partition("\n\n")[0].split())
    assert f"period scored ({period})" in heading
    assert f"period scored, {period}" in result.verdict
    assert "new data" not in result.verdict


def test_one_contradicted_row_is_said_first_and_the_model_is_still_shown(rows, compare):
    at = pl.int_range(240)
    data = rows.with_columns(
        rare=at < 6, claims=pl.when(at < 6).then((at == 3).cast(pl.Int64)).otherwise("claims")
    )
    models = {"full": "claims ~ x + rare", "flat": "claims ~ 1"}
    result = compare(models, data, family="poisson")[0]
    assert result.verdict.startswith(
        "The error of 'full' is infinite because of 1 row (counting from 0: 3)"
    )
    assert "On the other rows it has the lowest error" in result.verdict
    for name in ("calibration", "by_predictor", "fold_loss"):
        assert "full" in result.exhibit(name).table["model"]


def test_no_tweedie_power_is_called_simpler(rows, compare):
    result = compare("glm(claims ~ x, family=tweedie({1.2, 1.5, 1.8}))", rows, family="tweedie")[0]
    assert result.one_se is None
    assert "simpl" not in repr(result) + render(result.summary, detail=True)


def test_the_default_text_leaves_out_what_could_not_change_a_decision(rows, compare):
    spare = pl.Series(["NA", *map(str, range(239))])
    data = rows.with_columns(spare=spare, level=pl.int_range(240) % 2, y=pl.int_range(240) // 2 % 2)
    result = compare({"m": "y ~ credibility(level)"}, data)[0]
    assert "credibility(level) with no adjustment" in repr(result)
    assert "spare" not in repr(result)
    assert "'spare' was read as missing" in " ".join(repr(compare("y ~ spare", data)[0]).split())
