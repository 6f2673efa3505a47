"""Every metric scores all models on the same rows, and means what its name says."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import KFold, cross_val_score
from sklearn.multiclass import OutputCodeClassifier

import outfold as of

THREE = KFold(3)


def simulated(size=300, level=0.0, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, size))
    risk = expit(1.5 * x + level)
    return pl.DataFrame({"x": x, "z": z, "risk": risk, "y": 1 * (rng.random(size) < risk)})


def patients(count=40, visits=5):
    rng = np.random.default_rng(0)
    x = np.repeat(rng.normal(size=count), visits)
    ill = 1 * (rng.logistic(size=len(x)) < 1.5 * x)
    return pl.DataFrame({"id": np.arange(len(x)) // visits, "x": x, "risk": expit(x), "y": ill})


def by_name(result):
    return {model["name"]: model for model in result.summary["models"]}


def values(model):
    return {metric["name"]: metric["value"] for metric in model["metrics"]}


def test_a_model_on_which_the_scorer_fails_is_unranked_and_says_why():
    def strict_error(observed, predicted):
        if predicted.max() > 5:
            raise ZeroDivisionError("too high")
        return np.abs(observed - predicted).mean()

    data = simulated().with_columns(wild="x")
    data[0, "wild"] = 9.0
    scorer = metrics.make_scorer(strict_error, greater_is_better=False)
    result = of.cross_validate({"wild": "given(wild)", "flat": "x ~ 1"}, data, loss=scorer)
    assert result.best == "flat"
    assert by_name(result)["wild"]["status"] == "failed"
    assert "ZeroDivisionError: too high" in by_name(result)["wild"]["reasons"]["cv"]
    assert "too high" in str(result)


def test_functions_that_share_a_name_keep_their_own_values():
    def mse(observed, predicted):
        return np.abs(observed - predicted)

    def gini(observed, predicted):
        return 2 * np.abs(observed - predicted)

    asked = ["mae", mse, gini, lambda y, p: 3 * abs(y - p), lambda y, p: 4 * abs(y - p)]
    model = by_name(of.cross_validate({"m": "risk ~ x"}, simulated(), metrics=asked))["m"]
    mae = values(model)["mae"]
    assert values(model) == pytest.approx(
        {"mae": mae, "mse_2": mae, "gini_2": 2 * mae, "lambda": 3 * mae, "lambda_2": 4 * mae}
    )


@pytest.mark.parametrize(("codes", "event"), [((0, 1), 0), ((1, 2), 2), ((-1, 1), -1)])
@pytest.mark.parametrize("classifier", [LogisticRegression, RidgeClassifier])
def test_scorers_follow_the_event_unless_they_name_a_label(codes, event, classifier):
    data = simulated(level=-1)
    X, y = data.select("x").to_numpy(), np.array(codes)[data["y"].to_numpy()]
    other = sum(codes) - event
    scorers = [
        metrics.get_scorer("average_precision"),
        metrics.get_scorer("recall"),
        metrics.make_scorer(metrics.recall_score, pos_label=other),
    ]
    result = of.cross_validate(
        {"m": classifier()}, X, y, event=event, folds=THREE, loss="error", metrics=scorers
    )
    by_hand = [("average_precision", event), ("recall", event), ("recall", other)]
    assert list(values(by_name(result)["m"]).values()) == pytest.approx(
        [
            cross_val_score(classifier(), X, y == label, cv=THREE, scoring=name).mean()
            for name, label in by_hand
        ]
    )


def test_a_regressions_scorer_sees_the_probabilities_of_a_binomial_model():
    scorer = metrics.get_scorer("neg_mean_squared_error")
    result = of.cross_validate({"m": "y ~ x"}, simulated(), loss="brier", metrics=[scorer])
    model = by_name(result)["m"]
    assert model["metrics"][0]["value"] == pytest.approx(-model["cv"])


def test_a_classifier_without_probabilities_is_ranked_by_its_scores():
    data = simulated()
    X, y = data.select("x", "z").to_numpy(), data["y"].to_numpy()
    models = {
        "scores": RidgeClassifier(),
        "labels": OutputCodeClassifier(RidgeClassifier(), random_state=0),
    }
    result = of.cross_validate(models, X, y, folds=THREE, loss="error", metrics=["auc", "brier"])
    expected = cross_val_score(RidgeClassifier(), X, y, cv=THREE, scoring="roc_auc").mean()
    scores, labels = by_name(result)["scores"], by_name(result)["labels"]
    assert values(scores) == {"auc": pytest.approx(expected), "brier": None}
    assert "no probabilities" in scores["reasons"]["brier"]
    assert values(labels)["auc"] is None
    curve = pl.DataFrame(result.exhibit("roc").table)
    assert curve["model"].unique().to_list() == ["scores"]
    area = np.trapezoid(curve["true_positive_rate"], curve["false_positive_rate"])
    assert area == pytest.approx(expected, abs=0.02)


def test_scores_of_several_classes_are_each_set_against_the_rest():
    data = simulated()
    X, y = data.select("x", "z").to_numpy(), np.digitize(data["x"] + data["z"] ** 3, [-1, 1])
    by_fold = [
        metrics.roc_auc_score(
            np.eye(3)[y[held]], RidgeClassifier().fit(X[train], y[train]).decision_function(X[held])
        )
        for train, held in THREE.split(X)
    ]
    result = of.cross_validate({"m": RidgeClassifier()}, X, y, folds=THREE, loss="auc")
    assert by_name(result)["m"]["cv"] == pytest.approx(np.mean(by_fold))


@pytest.mark.parametrize("folds", [10, "kfold(5, repeats=2)", "bootstrap(40)"])
def test_given_predictions_are_ranked_over_all_rows(folds):
    data = simulated(120)
    asked = ["auc", "average_precision"]
    result = of.cross_validate({"m": "given(risk)"}, data, "y", folds=folds, metrics=asked)
    assert list(values(by_name(result)["m"]).values()) == pytest.approx(
        [
            score(data["y"], data["risk"])
            for score in (metrics.roc_auc_score, metrics.average_precision_score)
        ]
    )


def test_the_gini_of_a_rebased_tariff_does_not_move_with_the_seed():
    data = simulated().with_columns(claims=pl.col("y") * 2)
    studies = (
        of.cross_validate(
            {"m": "given(risk, rebase=true)"}, data, "claims", family="poisson", seed=seed
        )
        for seed in (1, 2)
    )
    first, second = (by_name(result)["m"]["gini"] for result in studies)
    assert first == pytest.approx(second)


@pytest.mark.parametrize("method", ["auto", "refit"])
@pytest.mark.parametrize(
    "design", [{"group": "id", "folds": "loo"}, {"group": "id"}, {"folds": "column(id)"}]
)
def test_small_groups_are_ranked_against_each_other(design, method):
    data, models = patients(), {"fitted": "y ~ x", "given": "given(risk)", "flat": "y ~ 1"}
    found = by_name(of.cross_validate(models, data, loss="auc", method=method, **design))
    whole = metrics.roc_auc_score(data["y"], data["x"])
    assert [found[name]["cv"] for name in models] == pytest.approx([whole, whole, 0.5])


def test_a_model_that_is_flat_within_each_site_says_why_its_auc_is_one_half():
    result = of.cross_validate("y ~ x", patients(6, 100), group="id", folds="loo")
    assert "tied_in_folds" in [note["code"] for note in result.notes]


def test_the_average_precision_of_rare_events_is_that_of_all_rows():
    data = simulated(1000, level=-5)
    found = by_name(
        of.cross_validate({"m": "y ~ x", "flat": "y ~ 1"}, data, loss="average_precision")
    )
    assert found["m"]["cv"] == pytest.approx(
        metrics.average_precision_score(data["y"], data["x"]), rel=0.2
    )
    assert found["flat"]["cv"] == pytest.approx(data["y"].mean())


@pytest.mark.parametrize(
    "design", [{}, {"folds": "loo"}, {"folds": "bootstrap(10)"}, {"time": "t"}]
)
def test_a_constant_has_no_calibration_slope(design):
    data = simulated(100).with_row_index("t")
    result = of.cross_validate({"m": "x ~ 1"}, data, metrics=["calibration_slope"], **design)
    assert values(by_name(result)["m"]) == {"calibration_slope": None}


def test_a_certain_prediction_leaves_a_slope_only_if_it_came_true():
    first = pl.int_range(pl.len()) < 5
    data = simulated().with_columns(
        right=pl.when(first).then("y").otherwise("risk"),
        wrong=pl.when(first).then(1 - pl.col("y")).otherwise("risk"),
    )
    models = {"right": "given(right)", "wrong": "given(wrong)"}
    result = of.cross_validate(models, data, "y", loss="brier", metrics=["calibration_slope"])
    assert values(by_name(result)["right"])["calibration_slope"] == pytest.approx(1, abs=0.3)
    assert "5 held-out predictions" in by_name(result)["wrong"]["reasons"]["calibration_slope"]
    slopes = pl.DataFrame(result.exhibit("calibration").table).filter(model="wrong")["slope"]
    assert slopes.null_count() == len(slopes)


def overfitted():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 12))
    return X, 1 * (rng.logistic(size=200) < X[:, 0])


def test_the_slopes_interval_allows_for_the_rows_that_two_folds_lack():
    result = of.cross_validate(
        {"m": "y ~ ."}, *overfitted(), folds=2, metrics=["calibration_slope"]
    )
    slope = by_name(result)["m"]["metrics"][0]
    assert slope["upper"] - slope["value"] > 2 * (slope["value"] - slope["lower"])


@pytest.mark.parametrize("method", ["auto", "refit"])
def test_the_bootstrap_corrects_each_metric_as_a_loop_by_hand_does(method):
    X, y = overfitted()

    def measures(fit, rows):
        link = fit.decision_function(X[rows])
        slope = LogisticRegression(C=1e12, tol=1e-10).fit(link[:, None], y[rows]).coef_[0, 0]
        return np.array(
            [metrics.roc_auc_score(y[rows], link), slope, y[rows].sum() / expit(link).sum()]
        )

    def fitted(rows):
        return LogisticRegression(C=1e12, tol=1e-10).fit(X[rows], y[rows])

    scheme, every = of.Bootstrap(10, seed=1), np.arange(len(y))
    optimism = [
        measures(fitted(train), train) - measures(fitted(train), every)
        for train, _ in scheme.split(X)
    ]
    asked = ["auc", "calibration_slope", "actual_over_expected"]
    result = of.cross_validate({"m": "y ~ ."}, X, y, folds=scheme, metrics=asked, method=method)
    corrected = [metric["optimism_corrected"] for metric in by_name(result)["m"]["metrics"]]
    assert corrected == pytest.approx(
        measures(fitted(every), every) - np.mean(optimism, axis=0), abs=1e-4
    )
    assert "corrected for optimism" in str(result)


@pytest.mark.parametrize("metric", ["gini", "actual_over_expected", "brier"])
def test_a_metric_that_does_not_suit_the_response_blames_no_family(metric):
    with pytest.raises(of.OutfoldError, match=metric) as refusal:
        of.cross_validate("x ~ z", simulated(), metrics=[metric])
    assert "For the" not in str(refusal.value)
