"""The interval for one model's error, against formulas worked from the predictions."""

import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

import outfold as of


def losses(result, name="m"):
    return ((result.predictions["observed"] - result.predictions[name]) ** 2).to_numpy()


def hall_limits(mean, influence, inflation, df=None):
    n = len(influence)
    se, a = influence.std(ddof=1) * np.sqrt(inflation / n), stats.skew(influence) / 3 / np.sqrt(n)
    q = stats.t.ppf(0.975, df or n - 1)
    return [mean - se * (np.cbrt(1 + 3 * a * (x - a / 2)) - 1) / a for x in (q, -q)]


def widening(blocks):
    deviations = blocks - blocks.mean()
    correlation = np.clip(
        deviations[1:] @ deviations[:-1] / (deviations @ deviations) + 0.1, 0, 0.6
    )
    return np.sqrt((1 + correlation) / (1 - correlation))


def codes(result):
    return {note["code"] for note in result.notes}


def test_the_default_follows_its_formula(rows, compare):
    result, found = compare({"m": "y ~ x"}, rows, folds="column(fold)")
    x, y, fold = (rows[name].to_numpy() for name in ("x", "y", "fold"))
    fits = [np.polyval(np.polyfit(x[fold != k], y[fold != k], 1), x) for k in range(6)]
    squares, held, own = np.square(y - fits), losses(result), found["m"]
    inflation = held.mean() / np.mean([squares[k, fold != k].mean() for k in range(6)])
    se = np.sqrt(inflation * held.var(ddof=1) / 240 + squares.mean(axis=1).var(ddof=1))
    bias, influence = max(own["cv"] - own["cv_adjusted"], 0), (held - held.mean()) / 240
    tails = np.clip(50 * (influence**4).sum() / (influence**2).sum() ** 2, 1, 5)
    assert own["se"] == pytest.approx(se)
    lower = hall_limits(held.mean(), held, 240 * se**2 / held.var(ddof=1))[0]
    assert own["lower"] == pytest.approx(lower - bias / 2)
    assert own["upper"] == pytest.approx(
        held.mean() + stats.t.ppf(0.975, 239) * se + tails * influence.max()
    )


@pytest.mark.parametrize(("size", "expected"), [(30, 15), (90, 30), (240, 50)])
@pytest.mark.parametrize("outlier", [0, 40])
def test_the_allowance_for_unseen_losses_follows_its_formula(
    rows, compare, size, expected, outlier
):
    data = rows.head(size).with_columns(y=pl.col("y") + outlier * (pl.col("group") == 17))
    result, found = compare({"m": "y ~ x"}, data)
    model, influence = found["m"], (losses(result) - found["m"]["cv"]) / size
    freedom = (influence**2).sum() ** 2 / (influence**4).sum()
    allowance = min(np.clip(expected / freedom, 1, 5) * influence.max(), 3 * model["se"])
    half = stats.t.ppf(0.975, size - 1) * model["se"]
    assert model["upper"] == pytest.approx(model["cv"] + half + allowance)


def test_fits_of_varying_complexity_do_not_swamp_the_interval(rows, compare):
    def fit(X, y):
        """Predict zero, but remember the training rows in about half of the folds."""
        known = dict(zip(X["x"], y, strict=True)) if round(1e6 * np.sum(y)) % 2 else {}
        return lambda new: np.array([known.get(x, 0.0) for x in new["x"]])

    models = {"m": of.Function(fit, "y ~ x"), "line": "y ~ x"}
    result, found = compare(models, rows)
    assert found["m"]["se"] <= 2 * stats.sem(losses(result)) * (1 + 1e-9)
    assert found["m"]["verdict"] == "worse"


def test_more_folds_than_are_tabled_get_the_width_of_a_ten_fold_run(rows, compare):
    models = {"a": "y ~ x", "b": "a + z + area"}
    many, single = (compare(models, rows, folds=k, baseline="a")[1]["b"] for k in (40, "loo"))
    assert many["diff_se"] == pytest.approx(single["diff_se"], rel=0.05)


def test_leaving_out_a_few_sites_fits_each_once(rows, compare):
    fits = []

    def fit(X, y):
        fits.append(len(y))
        return lambda new: np.full(len(new), np.mean(y))

    models = {"m": of.Function(fit, "y ~ x"), "tree": "tree(y ~ x, max_depth=2)"}
    found = compare(models, rows, group="fold", folds="loo")[1]
    assert len(fits) == 6 + 1
    by_column = compare(models, rows, group="fold", folds="column(fold)")[1]
    assert found["m"]["diff_upper"] == pytest.approx(by_column["m"]["diff_upper"])


@pytest.mark.parametrize("folds", [2, "bootstrap(20)"])
def test_small_training_sets_leave_a_difference_symmetric(rows, compare, folds):
    model = compare({"a": "y ~ x", "b": "tree(y ~ x)"}, rows, folds=folds, baseline="a")[1]["b"]
    assert model["diff_upper"] - model["diff"] == pytest.approx(model["diff"] - model["diff_lower"])


def test_the_auc_has_a_degree_of_freedom_for_each_event_less_the_folds(rows, compare):
    data = rows.with_columns(event=pl.col("event") * (pl.int_range(240) < 50))
    models = {"m": "event ~ x", "n": "event ~ z"}
    result, found = compare(models, data, family="binomial", loss="auc", baseline="n")
    quantile, model = stats.t.ppf(0.975, data["event"].sum() - 10), found["m"]
    assert model["cv"] - model["lower"] == pytest.approx(quantile * model["se"])
    assert model["diff_upper"] - model["diff"] == pytest.approx(quantile * model["diff_se"])
    assert "Hall" not in result.summary["interval"]["title"]


def test_average_precision_in_small_folds_is_near_that_of_all_rows(rows, compare):
    from sklearn.metrics import average_precision_score

    options = {"family": "binomial", "loss": "average_precision", "folds": 20}
    model = compare({"m": "event ~ x"}, rows, **options)[1]["m"]
    of_all_rows = average_precision_score(rows["event"], rows["x"])
    assert model["cv"] == pytest.approx(of_all_rows, abs=0.02)
    assert model["lower"] < of_all_rows < model["upper"]


def test_an_interpolating_model_gets_at_least_twice_the_variance(rows, compare):
    result, found = compare({"m": "knn(y ~ x + z, k=1)"}, rows)
    assert 1 <= found["m"]["se"] / (losses(result).std(ddof=1) * np.sqrt(2 / 240)) < 1.2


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


def test_repeats_do_not_shrink_the_interval(rows, compare):
    once, often = (compare({"m": "y ~ x"}, rows, repeats=r)[1]["m"]["se"] for r in (1, 16))
    assert often == pytest.approx(once, rel=0.05)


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
    half = stats.t.ppf(0.975, 9) * stats.sem(blocks) * widening(blocks)
    assert found["m"]["upper"] == pytest.approx(blocks.mean() * np.exp(half / blocks.mean()))


def test_overlapping_horizons_keep_a_period_in_one_block(rows, compare):
    rows = rows.with_columns(period=np.arange(240))
    folds = "rolling(min_train=200, horizon=3, step=1)"
    result, found = compare({"m": "y ~ x"}, rows, time="period", folds=folds)
    period = (result.predictions["row"].to_numpy() - 200) // 4
    blocks = np.bincount(period, losses(result)) / np.bincount(period)
    assert found["m"]["se"] == pytest.approx(stats.sem(blocks) * widening(blocks))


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


def test_the_auc_is_the_mean_of_the_folds_with_about_delongs_error(rows, compare):
    from sklearn.metrics import roc_auc_score

    result, found = compare({"m": "event ~ x"}, rows, family="binomial")
    folds = [roc_auc_score(f["observed"], f["m"]) for _, f in result.predictions.group_by("fold")]
    assert found["m"]["auc"] == pytest.approx(np.mean(folds))
    above = np.greater.outer(*(rows.filter(event=label)["x"].to_numpy() for label in (1, 0)))
    delong = np.hypot(stats.sem(above.mean(axis=0)), stats.sem(above.mean(axis=1)))
    assert (found["m"]["auc_upper"] - found["m"]["auc"]) / 2 == pytest.approx(delong, rel=0.2)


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
