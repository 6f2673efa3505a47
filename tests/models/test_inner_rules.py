"""Calibrating, stacking and thresholds learn what a plain loop over the inner folds would."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from small_study import TABLE, fitted, plan, predicted, run, scored

import outfold as of
from outfold.api.pricing import score_rows
from outfold.data.new_rows import NewRows
from outfold.engine.learner import by_batch_key
from outfold.learners.external.estimator import EstimatorLearner
from outfold.options.reading import ReadOptions

INNER = {"folds": "column(fold)"}
COUNTS = {"family": "poisson", "exposure": "e", "weight": "w"}
EVENT, WEIGHT = TABLE["event"].to_numpy(), TABLE["w"].to_numpy()


@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("y", sm.families.Gaussian(), {"weight": "w"}),
        ("event", sm.families.Binomial(), {"weight": "w"}),
        ("count", sm.families.Poisson(), COUNTS),
        ("amount", sm.families.Gamma(sm.families.links.Log()), {"family": "gamma", "weight": "w"}),
    ],
)
def test_a_slope_is_that_of_a_glm_on_held_out_predictions(response, family, options):
    model = f"{response} ~ x + z + f"
    units = TABLE["e"].to_numpy() if "exposure" in options else 1.0
    linear = family.link(predicted(model, **INNER, **options) / units)
    y = TABLE[response].to_numpy() / units
    line = sm.GLM(y, sm.add_constant(linear), family, var_weights=WEIGHT * units).fit(tol=1e-12)
    calibrated = fitted(of.Calibrate(model, **INNER), **options)
    intercept, slope = line.params
    assert calibrated.choices["calibration slope"] == pytest.approx(slope, rel=1e-5)
    plain = fitted(model, **options)
    wanted = family.link.inverse(intercept + slope * family.link(plain.predict(TABLE) / units))
    assert_allclose(calibrated.predict(TABLE) / units, wanted, rtol=1e-5)
    estimates = [np.asarray(fit.coefficients["estimate"])[1:] for fit in (calibrated, plain)]
    assert_allclose(estimates[0], slope * estimates[1], rtol=1e-5)


def test_the_level_of_a_fixed_model_balances_all_its_training_rows():
    model = fitted("calibrate(given(z, rate=true), level)", y="count", time="t", **COUNTS)
    assert WEIGHT @ model.predict(TABLE) == pytest.approx(WEIGHT @ TABLE["count"].to_numpy())


def test_the_curve_is_the_isotonic_regression_and_is_never_certain():
    wanted = IsotonicRegression().fit_transform(TABLE["x"], TABLE["y"], sample_weight=WEIGHT)
    model = fitted("calibrate(given(x), isotonic)", y="y", weight="w")
    assert_allclose(model.predict(TABLE), wanted)
    chances = fitted("calibrate(given(x), isotonic)", y="event").predict(TABLE)
    assert 0.9 < chances.max() < 1


def test_scores_that_separate_the_classes_give_no_certain_prediction():
    data = TABLE.with_columns(event=pl.col("x") > 0)
    chances = predicted("calibrate(given(x))", data, "event")
    assert 0 < chances.min() < 0.01 < 0.99 < chances.max() < 1


def test_noise_gets_no_negative_slope():
    slopes = [fold["calibration slope"] for fold in scored("calibrate(y ~ h)")["choices"]]
    assert min(slopes) == 0


@pytest.mark.parametrize("response", ["event", "kind"])
@pytest.mark.parametrize("method", ["slope", "isotonic"])
def test_a_classifier_with_only_scores_gains_probabilities(response, method):
    scores = of.Estimator(RidgeClassifier(), f"{response} ~ x + f")
    errors = [
        scored(model)["cv"] for model in (of.Calibrate(scores, method, folds=2), f"{response} ~ 1")
    ]
    assert errors[0] < 0.95 * errors[1]


def test_a_model_that_is_certain_and_wrong_is_pointed_to_calibrate():
    tree = of.Estimator(RandomForestClassifier(3), "event ~ x")
    result = run({"plain": tree, "calibrated": "calibrate(plain, folds=2)"}).to_dict()
    (note,) = [note for note in result["notes"] if note["code"] == "infinite_loss"]
    assert "calibrate()" in note["message"]
    assert result["best"] == "calibrated"


@pytest.mark.parametrize(("response", "options"), [("count", COUNTS), ("kind", {})])
def test_no_other_weights_have_a_lower_inner_deviance(response, options):
    models = {"a": f"{response} ~ pmin(x, 0)", "b": f"{response} ~ pmax(x, 0) + f"}
    weights = fitted(of.Stack(*models.values(), **INNER), **options).choices["weights"]
    frame = run(models, **INNER, **options).predictions
    first, second = (frame.select(f"^{name}(:.*)?$").to_numpy() for name in models)

    def deviance(share):
        mean = share * first + (1 - share) * second
        if response == "kind":
            return metrics.log_loss(TABLE["kind"], mean)
        return metrics.mean_poisson_deviance(TABLE["count"], mean, sample_weight=WEIGHT)

    assert sum(weights) == pytest.approx(1)
    assert deviance(weights[0]) < min(deviance(weights[0] + step) for step in (-1e-4, 1e-4))


@pytest.mark.parametrize(
    ("loss", "score"),
    [
        ("f1", metrics.f1_score),
        ("mcc", metrics.matthews_corrcoef),
        ("error", metrics.accuracy_score),
        ("log_loss", metrics.balanced_accuracy_score),
    ],
)
def test_no_other_threshold_does_better_in_the_inner_folds(loss, score):
    rows = TABLE.head(45)
    y, chances = rows["event"], predicted("event ~ x", rows, weight="w", **INNER)
    cut = fitted(of.Threshold("event ~ x", **INNER), rows, loss=loss, weight="w").choices[
        "threshold"
    ]
    scores = [score(y, chances >= at, sample_weight=rows["w"]) for at in (cut, *chances)]
    assert scores[0] == pytest.approx(max(scores))


@pytest.mark.parametrize("model", ["event ~ x", of.Estimator(GaussianNB(), "event ~ x")], ids=str)
def test_class_metrics_are_judged_at_the_studys_threshold(model):
    references = {
        "sensitivity": metrics.recall_score,
        "specificity": lambda y, called: metrics.recall_score(y, called, pos_label=0),
        "precision": metrics.precision_score,
        "mcc": metrics.matthews_corrcoef,
        "accuracy": metrics.accuracy_score,
    }
    result = run({"m": model}, threshold=0.3, metrics=[*references])
    called = result.predictions["m"].to_numpy() >= 0.3
    for line, reference in zip(
        result.to_dict()["models"][0]["metrics"], references.values(), strict=True
    ):
        assert line["lower"] < line["value"] == pytest.approx(reference(EVENT, called))
    assert "its probability is at least 0.3" in " ".join(str(result).split())


def test_class_metrics_average_over_several_classes():
    result = run({"m": "kind ~ x"}, metrics=["sensitivity", "precision", "mcc"])
    chances, y = result.predictions.select("^m:.*$").to_numpy(), TABLE["kind"]
    called = np.array(["r", "s", "t"])[chances.argmax(axis=1)]
    precision, recall, *_ = metrics.precision_recall_fscore_support(y, called, average="macro")
    values = [line["value"] for line in result.to_dict()["models"][0]["metrics"]]
    assert values == pytest.approx([recall, precision, metrics.matthews_corrcoef(y, called)])


def test_a_learned_threshold_outranks_the_studys_and_ships_with_the_model(tmp_path):
    data = TABLE.with_columns(event=pl.col("event").replace_strict({0: "no", 1: "yes"}))
    model, options = "threshold(event ~ x, folds=2)", {"loss": "sensitivity"}
    assert scored(model, data, threshold=0.99, out=tmp_path, **options)["cv"] > 0.9
    saved = of.load(tmp_path).refit()
    frame, _ = score_rows(saved, NewRows.load(data, ReadOptions()), None, 0.99)
    wanted = np.where(frame["prediction"] >= saved.choices["threshold"], "yes", "no").tolist()
    assert frame["class"].to_list() == wanted
    assert of.Threshold("event ~ x", folds=2).fit(data, **options).predict(data).tolist() == wanted


class UsersOwn(LogisticRegression):
    """A class of no installed package, which only its identity makes known."""


@pytest.mark.parametrize("kind", [LogisticRegression, UsersOwn])
def test_rules_that_wrap_one_model_fit_it_once(monkeypatch, kind):
    fits, train = [], EstimatorLearner.train
    monkeypatch.setattr(EstimatorLearner, "train", lambda *given: fits.append(1) or train(*given))
    first, second = (of.Estimator(kind(), f"event ~ {name}") for name in "xz")
    rules = {
        "first": of.Calibrate(first, folds=2),
        "second": of.Threshold(second, folds=2),
        "other": of.Calibrate("event ~ f", folds=2),
        "both": of.Stack(first, second, folds=2),
    }
    assert sorted(by_batch_key(plan(rules).learners)) == [[0, 1, 3], [2]]
    together = run(rules, folds=2).predictions["both"]
    assert len(fits) == 2 * (2 + 1) * (2 + 1)  # Models, outer fits and fits for each of those.
    assert_allclose(together, predicted(rules["both"], folds=2))


def test_the_users_estimators_share_nothing_if_their_settings_differ():
    rules = [of.Calibrate(of.Estimator(UsersOwn(C=C), "event ~ x")) for C in (1, 2, 1)]
    assert by_batch_key(plan(rules).learners) == [[0, 2], [1]]


def test_an_audit_measures_the_choices_inside_a_rule_and_not_the_rule():
    models = {
        "plain": "calibrate(y ~ x)",
        "m": "stack(y ~ band(x, 2), y ~ band(x, 2) + z, folds=2)",
    }
    (line,) = of.audit(models, TABLE, folds=2).to_dict()["optimism"]
    assert line["steps"] == ["model 1: band(x, 2)", "model 2: band(x, 2)"]
    assert line["leaky_cv"] < line["honest_cv"]


@pytest.mark.parametrize(
    "model",
    [
        "calibrate(product(count ~ x, cost ~ f), folds=2)",
        "product(calibrate(count ~ x, folds=2), calibrate(cap(cost ~ f, at=2), level, folds=2))",
        "cap(tune(calibrate(cost ~ x, {slope, level}, folds=2), folds=2), at=5)",
    ],
)
def test_a_calibrated_model_keeps_its_rating_table_among_other_wrappers(model, tmp_path):
    data = TABLE.with_columns(cost=pl.col("count") * pl.col("amount"))
    run(model, data, family="tweedie", exposure="e", folds=2, out=tmp_path)
    final = of.load(tmp_path).refit()
    rating = final.rating_table(base={"x": 0.5})
    at_base = pl.DataFrame({"f": ["a"]} | {name: [at] for name, at in rating.base_levels.items()})
    assert rating.base == pytest.approx(final.predict(at_base, exposure=1)[0])


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("threshold(kind ~ x)", {}, "needs two classes"),
        ("threshold(y ~ x)", {}, "is for classes"),
        ("kind ~ x", {"threshold": 0.2}, "needs two classes"),
        ("event ~ x", {"threshold": 20}, "--threshold"),
        ("calibrate(threshold(event ~ x))", {}, "goes outside"),
        ("calibrate(y ~ x, method=platt)", {}, "isotonic"),
        ("stack(y ~ x)", {}, "two or more"),
        (of.Stack("event ~ x", RidgeClassifier()), {}, "in calibrate"),
    ],
    ids=str,
)
def test_bad_input_is_refused_in_the_plan(model, options, words):
    with pytest.raises(of.OutfoldError, match=words):
        plan(model, **options)


def test_one_wildly_wrong_row_does_not_flatten_the_calibration_of_several_classes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=150)
    kind = np.array(list("abc"))[np.digitize(x + 0.2 * rng.normal(size=150), [-0.5, 0.5])]
    x[np.argmax(kind == "a")] = 10
    model = of.Calibrate("ridge(kind ~ x, penalty=1e-4)", folds=3)
    result = of.cross_validate(model, {"x": x, "kind": kind}, folds=2)
    assert result.refit().choices["calibration slope"] > 0.6
