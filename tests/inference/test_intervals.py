"""The interval for one model's error, against formulas worked from the predictions."""

import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

import outfold as of
from outfold.stats.intervals import Spread
from outfold.stats.sums import PowerSums


def losses(result, name="m"):
    return ((result.predictions["observed"] - result.predictions[name]) ** 2).to_numpy()


def hall_limits(mean, influence, inflation, df=None):
    n = len(influence)
    se, a = influence.std(ddof=1) * np.sqrt(inflation / n), stats.skew(influence) / 3 / np.sqrt(n)
    q = stats.t.ppf(0.975, df or n - 1)
    return [mean - se * (np.cbrt(1 + 3 * a * (x - a / 2)) - 1) / a for x in (q, -q)]


def codes(result):
    return {note["code"] for note in result.notes}


def test_default_is_hall_inflated_by_the_fold_models_overfit(rows, compare):
    result, found = compare({"m": "y ~ x + z + area"}, rows, folds="column(fold)")
    own, train = losses(result), []
    for fold in range(6):
        kept = rows.filter(pl.col("fold") != fold)
        train.append(compare({"m": "y ~ x + z + area"}, kept)[1]["m"]["train"])
    inflation = own.mean() / np.mean(train)
    assert 1 < inflation < 2
    expected = hall_limits(own.mean(), own, inflation)
    assert [found["m"]["lower"], found["m"]["upper"]] == pytest.approx(expected)


def test_an_interpolating_model_gets_twice_the_variance(rows, compare):
    result, found = compare({"m": "knn(y ~ x + z, k=1)"}, rows)
    assert found["m"]["se"] == pytest.approx(losses(result).std(ddof=1) * np.sqrt(2 / 240))


@pytest.mark.parametrize("grouped", [False, True])
def test_weights_and_groups_enter_through_each_units_influence(rows, compare, grouped):
    roles = {"weight": "years", "group": "group" if grouped else None}
    result, found = compare({"m": "y ~ x"}, rows, interval="plain_hall", **roles)
    weight, unit = rows["years"].to_numpy(), rows["group"] if grouped else np.arange(240)
    mean = np.average(losses(result), weights=weight)
    influence = np.bincount(unit, weight * (losses(result) - mean))
    expected = hall_limits(mean, influence * len(influence) / weight.sum(), 1)
    assert [found["m"]["lower"], found["m"]["upper"]] == pytest.approx(expected)
    assert result.summary["interval"]["units"] == len(influence)


def test_only_unequal_groups_lose_degrees_of_freedom():
    assert PowerSums.of(np.arange(20.0), np.full(20, 3.0), 0).effective_count == pytest.approx(20)
    assert PowerSums.of(np.arange(20.0), np.geomspace(1, 100, 20), 0).effective_count < 10


def test_repeats_do_not_shrink_the_interval(rows, compare):
    once, often = (compare({"m": "y ~ x"}, rows, repeats=r)[1]["m"]["se"] for r in (1, 16))
    assert often == pytest.approx(once, rel=0.05)


def test_sums_of_separate_rows_add_to_those_of_all_rows():
    weights, own = np.random.default_rng(0).lognormal(size=(2, 70_000))
    totals = weights * own
    whole = PowerSums.of(totals, weights, totals.sum() / weights.sum())
    added = PowerSums.of(totals[:20], weights[:20], 0) + PowerSums.of(totals[20:], weights[20:], 0)
    assert whole.largest[2] == np.argmax(totals - whole.mean * weights)
    assert added.mean == pytest.approx(whole.mean)
    assert Spread.of([added]) == pytest.approx(Spread.of([whole]))


@pytest.mark.parametrize(("method", "overlap"), [("fold_t", 0), ("corrected_t", 1 / 9)])
def test_fold_methods_follow_their_formulas_at_any_level(rows, compare, method, overlap):
    own = compare({"m": "y ~ x"}, rows, interval=method, level=0.8)[1]["m"]
    half = stats.t.ppf(0.9, 9) * np.std(own["fold_losses"], ddof=1) * np.sqrt(0.1 + overlap)
    assert (own["lower"], own["upper"]) == pytest.approx((own["cv"] - half, own["cv"] + half))


def test_overlapping_splits_get_the_corrected_t(rows, compare):
    from sklearn.model_selection import ShuffleSplit

    own = compare({"m": "y ~ x"}, rows, folds=ShuffleSplit(12, test_size=0.25))[1]["m"]
    assert own["se"] == pytest.approx(np.std(own["fold_losses"], ddof=1) * np.sqrt(1 / 12 + 1 / 3))


def test_time_order_uses_at_most_ten_blocks(rows, compare):
    data = rows.with_columns(day=np.arange(240))
    result, found = compare({"m": "y ~ x"}, data, time="day", folds="rolling(min_train=140)")
    blocks = losses(result).reshape(10, 10).mean(axis=1)
    assert found["m"]["upper"] - found["m"]["cv"] == pytest.approx(
        stats.t.ppf(0.975, 9) * stats.sem(blocks)
    )


def test_overlapping_horizons_keep_a_period_in_one_block(rows, compare):
    folds = "rolling(min_train=6, horizon=3, step=1)"
    result, found = compare({"m": "y ~ x"}, rows, time="period", folds=folds)
    period = rows["period"].to_numpy()[result.predictions["row"]] - 6
    assert found["m"]["se"] == pytest.approx(
        stats.sem(np.bincount(period, losses(result)) / np.bincount(period))
    )


def test_a_single_scored_period_falls_back_on_its_rows_and_says_so(rows, compare):
    result, found = compare({"m": "y ~ x"}, rows, time="period", folds="rolling(min_train=11)")
    assert found["m"]["lower"] < found["m"]["cv"] < found["m"]["upper"]
    assert "few_splits" in codes(result)


def test_the_root_is_taken_of_the_limits(rows, compare):
    mse, rmse = (compare({"m": "y ~ x"}, rows, loss=loss)[1]["m"] for loss in ("mse", "rmse"))
    for key in ("lower", "upper", "cv_adjusted"):
        assert rmse[key] == pytest.approx(np.sqrt(mse[key]))


def test_adjusted_error_is_that_of_burman(rows, compare):
    own = compare({"m": "y ~ 1"}, rows, folds="column(fold)", weight="years")[1]["m"]
    y, weight, fold = (rows[name].to_numpy() for name in ("y", "years", "fold"))
    means = [np.average(y, weights=weight * (fold != k)) for k in range(6)]
    overall = [np.average((y - mean) ** 2, weights=weight) for mean in means]
    expected = own["cv"] + own["train"] - np.average(overall, weights=np.bincount(fold, weight))
    assert own["cv_adjusted"] == pytest.approx(expected)


def test_no_observed_error_gets_the_exact_binomial_limit(rows, compare):
    data = rows.with_columns(x=pl.col("event"))
    own = compare({"m": "tree(event ~ x)"}, data, family="binomial", loss="error")[1]["m"]
    assert (own["cv"], own["lower"]) == (0, 0)
    assert own["upper"] == pytest.approx(stats.binomtest(0, 240).proportion_ci().high)


@pytest.mark.parametrize(
    ("response", "options", "words"),
    [
        (3 * pl.col("x") + 1, {}, "zero"),
        (3 * pl.col("x") + 1, {"interval": "nested(2)"}, "zero"),
        (pl.col("y"), {"group": "group", "folds": "holdout(0.01)"}, "one group"),
        (pl.col("y") * 1e90, {}, "too large"),
    ],
)
def test_degenerate_losses_give_a_reason_and_strict_json(rows, compare, response, options, words):
    result, found = compare({"m": "y ~ x", "n": "m + z"}, rows.with_columns(y=response), **options)
    assert found["m"]["lower"] is found["m"]["upper"] is found["m"]["se"] is None
    assert words in found["m"]["reasons"]["interval"]
    assert "no_interval" in codes(result)
    json.dumps(result.to_dict(), allow_nan=False)


def test_a_dominant_group_is_named(rows, compare):
    assert "dominated_loss" not in codes(compare("y ~ x", rows, group="group")[0])
    data = rows.with_columns(y=pl.col("y") + 30 * (pl.col("group") == 17))
    notes = {n["code"]: n["message"] for n in compare("y ~ x", data, group="group")[0].notes}
    assert "group 17 alone" in notes["dominated_loss"]


def test_auc_interval_is_t_on_the_folds(rows, compare):
    from sklearn.metrics import roc_auc_score

    result, found = compare({"m": "event ~ x"}, rows, family="binomial")
    folds = [roc_auc_score(f["observed"], f["m"]) for _, f in result.predictions.group_by("fold")]
    limits = stats.t.interval(0.95, 9, np.mean(folds), stats.sem(folds))
    assert (found["m"]["auc_lower"], found["m"]["auc_upper"]) == pytest.approx(limits)


def test_none_switches_all_inference_off(rows, compare):
    result, found = compare({"m": "y ~ x", "n": "m + z"}, rows, interval="none")
    assert result.summary["verdict"] is result.summary["interval"] is found["m"]["se"] is None
    assert found["m"]["coefficients"] == result.summary["tests"] == []
    assert "CV error" in repr(result)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"interval": "hal"}, "Did you mean 'hall'"),
        ({"interval": "wald", "time": "period"}, "does not cover folds in time order"),
        ({"interval": "corrected_t", "folds": "loo"}, "does not cover leave-one-out"),
        ({"interval": "nested", "folds": "holdout(0.3)"}, "does not cover a single holdout"),
        ({"interval": "nested", "folds": 2}, "at least 3 folds"),
        ({"interval": "nested(0)"}, "from 1 to"),
        ({"interval": "blocks"}, "does not cover k folds"),
    ],
)
def test_a_method_refuses_what_it_does_not_cover_before_any_fit(rows, options, words):
    from sklearn.dummy import DummyRegressor

    fits = []

    class Counted(DummyRegressor):
        def fit(self, X, y):
            fits.append(1)
            return super().fit(X, y)

    with pytest.raises(of.OutfoldError, match=words):
        of.cross_validate(of.Estimator(Counted(), "y ~ x"), rows, **options)
    assert not fits


@pytest.mark.parametrize(
    "options", [{}, {"weight": "w", "repeats": 2}, {"group": "group"}, {"time": "period"}]
)
def test_a_long_sweep_gets_the_same_statistics_from_kernels(rows, options, monkeypatch):
    from outfold.study import scored

    rows = rows.with_columns(w=np.linspace(0.5, 3, len(rows)), y=rows["y"].scatter(7, 300.0))
    plain = of.cross_validate("y ~ poly(x, {1..10})", rows, **options)
    monkeypatch.setattr(scored, "COMPILED_FROM", 0)
    quick = of.cross_validate("y ~ poly(x, {1..10})", rows, **options)
    assert quick.scored.held_out.compiled
    assert quick.notes == plain.notes
    for own, expected in zip(quick.to_dict()["models"], plain.to_dict()["models"], strict=True):
        for key in ("cv", "fold_losses", "se", "lower", "upper", "diff_lower"):
            assert own[key] == (expected[key] and pytest.approx(expected[key], rel=1e-9))
