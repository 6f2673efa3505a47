"""Any metric, several at once; the event; and the bootstrap."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn import metrics

import outfold as of

MODELS = {"good": "event ~ x", "poor": "event ~ z"}
POOLED = {
    "accuracy": lambda y, p, w: metrics.accuracy_score(y, p > 0.5, sample_weight=w),
    "balanced_accuracy": lambda y, p, w: metrics.balanced_accuracy_score(
        y, p > 0.5, sample_weight=w
    ),
    "f1": lambda y, p, w: metrics.f1_score(y, p > 0.5, sample_weight=w),
    "r2": lambda y, p, w: metrics.r2_score(y, p, sample_weight=w),
    "deviance_explained": lambda y, p, w: metrics.d2_log_loss_score(y, p, sample_weight=w),
    "log_score": lambda y, p, w: metrics.log_loss(y, p, sample_weight=w),
    "actual_over_expected": lambda y, p, w: (w @ y) / (w @ p),
    "average_precision": lambda y, p, w: metrics.average_precision_score(y, p, sample_weight=w),
}
WITHIN_FOLDS = {"auc": metrics.roc_auc_score}


def by_name(model):
    return {one["name"]: one for one in model["metrics"]}


def test_each_metric_equals_scikit_learns_and_has_an_interval_and_a_verdict(rows, compare):
    result, found = compare(
        MODELS, rows, family="binomial", weight="years", metrics=[*POOLED, *WITHIN_FOLDS]
    )
    y, fold, p = (result.predictions[name].to_numpy() for name in ("observed", "fold", "good"))
    w, folds = rows["years"].to_numpy(), [fold == k for k in range(1, 11)]
    expected = {name: metric(y, p, w) for name, metric in POOLED.items()}
    for name, metric in WITHIN_FOLDS.items():
        each = [metric(y[at], p[at], sample_weight=w[at]) for at in folds]
        expected[name] = np.average(each, weights=[w[at].sum() for at in folds])
    for name, one in by_name(found["good"]).items():
        assert one["value"] == pytest.approx(expected[name]), name
        assert one["lower"] < one["value"] < one["upper"]
    poor = by_name(found["poor"])
    assert poor["auc"]["diff_lower"] < poor["auc"]["diff"] < poor["auc"]["diff_upper"] < 0
    assert poor["auc"]["verdict"] == poor["log_score"]["verdict"] == "worse"


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["auc", "f1", metrics.get_scorer("roc_auc")])
def test_a_metric_that_is_better_when_higher_ranks_and_tunes(rows, compare, loss):
    result, found = compare(
        {**MODELS, "pick": "choose(poor, good)"}, rows, family="binomial", loss=loss
    )
    assert result.summary["higher_is_better"]
    assert found["good"]["cv"] > found["poor"]["cv"]
    assert found["poor"]["verdict"] == "worse"
    assert found["pick"]["choice_counts"] == {"model": {"good": 10}}


def test_the_calibration_slope_is_that_of_a_logistic_fit(rows, compare):
    result, found = compare(MODELS, rows, family="binomial", metrics=["calibration_slope"])
    held = result.predictions.with_columns(logit=(pl.col("good") / (1 - pl.col("good"))).log())
    slope = (
        of.GLM("observed ~ logit", family="binomial").fit(held).fitted_.coefficients["estimate"][1]
    )
    assert found["good"]["metrics"][0]["value"] == pytest.approx(slope)


def test_the_log_score_uses_the_training_rows_spread(rows, compare):
    found = compare(
        {"m": "y ~ 1", "tree": "tree(y ~ x)"}, rows, folds="column(fold)", metrics=["log_score"]
    )[1]
    y, fold = rows["y"].to_numpy(), rows["fold"].to_numpy()
    each = [
        stats.norm(y[fold != k].mean(), y[fold != k].std(ddof=1)).logpdf(y[fold == k])
        for k in range(6)
    ]
    assert found["m"]["metrics"][0]["value"] == pytest.approx(-np.concatenate(each).mean())
    assert found["tree"]["metrics"][0]["value"] is None
    assert "no distribution" in found["tree"]["reasons"]["log_score"]


def test_a_fold_without_both_classes_is_named(rows, compare):
    data = rows.with_columns(
        site="s" + pl.col("fold").cast(str), event=pl.col("event") * (pl.col("fold") != 2)
    )
    result = compare(MODELS, data, family="binomial", folds="column(site)", loss="auc")[0]
    assert "fold s2" in next(
        n["message"] for n in result.notes if n["code"] == "undefined_in_folds"
    )


@pytest.mark.parametrize(
    "model", ["label ~ x", "forest(label ~ x, n_estimators=5)", "LogisticRegression"]
)
def test_either_label_can_be_the_event(rows, model):
    from sklearn.linear_model import LogisticRegression

    data = rows.with_columns(
        label=pl.when(pl.col("event") == 1).then(pl.lit("dead")).otherwise(pl.lit("well"))
    )
    model = of.Estimator(LogisticRegression(), "label ~ x") if "~" not in model else model
    usual, other = (
        of.cross_validate({"m": model}, data, event=event, folds="column(fold)")
        for event in (None, "dead")
    )
    assert other.predictions["observed"].to_list() == rows["event"].to_list()
    assert other.predictions["m"].to_numpy() == pytest.approx(
        1 - usual.predictions["m"].to_numpy(), abs=1e-4
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metrics": ["f1"]}, "f1 is for classes"),
        ({"metrics": ["gini"]}, "zero or more"),
        ({"loss": "calibration_slope"}, "cannot rank"),
        ({"metrics": ["acuracy"]}, "Did you mean 'accuracy'"),
        ({"event": "yes"}, "two labels"),
    ],
)
def test_a_metric_that_does_not_suit_is_refused(rows, options, words):
    with pytest.raises(of.OutfoldError, match=words):
        of.cross_validate("y ~ x", rows, **options)


def test_the_bootstrap_follows_the_textbooks_formulas(rows, compare):
    y, scheme = rows["y"].to_numpy(), of.Bootstrap(30, seed=1)
    found = compare({"m": "y ~ 1"}, rows, folds=scheme)[1]["m"]
    losses, optimism = np.full((30, 240), np.nan), []
    for line, (train, left_out) in zip(losses, scheme.split(y), strict=True):
        squares = np.square(y - y[train].mean())
        line[left_out] = squares[left_out]
        optimism.append(squares.mean() - squares[train].mean())
    left_out = np.nanmean(losses, axis=0).mean()
    assert found["cv"] == pytest.approx(left_out)
    assert found["bootstrap"]["point_632"] == pytest.approx(0.632 * left_out + 0.368 * y.var())
    assert found["bootstrap"]["optimism_corrected"] == pytest.approx(y.var() + np.mean(optimism))


def test_copies_of_a_row_stay_together_in_inner_folds(rows, compare):
    """Apart, a copy would predict its twin, and one neighbour would win on pure noise."""
    found = compare({"m": "tune(knn(z ~ x, k={1, 30}))"}, rows, folds="bootstrap(5)")[1]["m"]
    assert found["choice_counts"] == {"k": {"30": 5}}
