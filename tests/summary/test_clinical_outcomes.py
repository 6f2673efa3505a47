"""Outcomes, scores and sites as a clinical study has them. All the data is simulated."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

import outfold as of
from outfold.inference.model_error import of_one_error
from outfold.inference.sums import Influences, LossUnits


@pytest.fixture
def patients():
    rng = np.random.default_rng(0)
    age = rng.normal(size=300)
    return pl.DataFrame(
        {
            "died": (rng.random(300) < 1 / (1 + np.exp(-1.5 * age))).astype(int),
            "age": age,
            "stage": rng.integers(1, 4, 300),
            "points": np.clip(np.round(age + 2), 0, 5),
            "risk": 1 / (1 + np.exp(-age)),
        }
    )


def messages(result, code):
    return [note["message"] for note in result.notes if note["code"] == code]


def summary_of(result, name):
    return next(model for model in result.summary["models"] if model["name"] == name)


@pytest.mark.parametrize(("shift", "options"), [(0, {}), (0, {"event": 0}), (1, {"event": 2})])
def test_one_class_left_by_gaps_is_refused_and_the_column_named(patients, shift, options):
    rows = patients.with_columns(
        cause=pl.when(pl.col("died") == 1).then("stage"), died=pl.col("died") + shift
    )
    for run in (of.cross_validate, of.audit):
        with pytest.raises(of.OutfoldError, match=r"1 label .* 'cause' .* gives the response away"):
            run("died ~ age + cause", rows, **options)


@pytest.mark.parametrize(("outcome", "family"), [(1, "binomial"), (0, "poisson")])
def test_a_certainty_from_one_row_is_told_by_the_study_and_by_predict(patients, outcome, family):
    lone = patients.head(1).with_columns(died=outcome, stage=4).cast(patients.schema)
    rows = pl.concat([patients, lone])
    result = of.cross_validate("died ~ age + factor(stage)", rows, family=family)
    (note,) = messages(result, "separation")
    assert "stage = 4, so the final model predicts exactly 0" in note
    with pytest.warns(UserWarning, match=r"certainty.*'stage'.*ridge"):
        assert result.refit().predict(lone)[0] == outcome
    shrunk = of.cross_validate("ridge(died ~ age + factor(stage))", rows, family=family)
    assert 0 < shrunk.refit().predict(lone)[0] < 1
    assert not messages(shrunk, "separation")


@pytest.mark.parametrize("formula", ["old ~ age", "old ~ age + stage + points"])
def test_separation_by_a_measurement_names_no_levels(patients, formula):
    result = of.cross_validate(formula, patients.with_columns(old=pl.col("age") > 0))
    (note,) = messages(result, "separation")
    assert "'age'" in note
    assert " = " not in note


def test_rows_of_both_outcomes_are_never_said_to_have_one_throughout(patients):
    rows = patients.with_columns(cause=pl.when(pl.col("died") == 1).then(pl.lit("heart")))
    notes = messages(of.cross_validate("died ~ age + cause", rows, missing="fill"), "separation")
    assert notes
    assert not any("throughout" in note for note in notes)


def test_one_site_with_a_low_loss_does_not_send_the_lower_limit_far_off():
    losses = np.array([1.0, 1.02, 0.98, 1.01, 0.99, 1.03, 0.97, 1.0, 0.7])
    sites = Influences.of(losses, LossUnits(None, np.arange(9), None), losses.mean(), 9)
    se, lower, _ = of_one_error(
        losses.mean(), [sites], 0.95, inflation=1, instability=0, bias=0, grouped=True
    )
    assert 2.31 < (losses.mean() - lower) / se < 4


def test_exhibits_of_a_classifier_without_probabilities_follow_its_scores(patients):
    result = of.cross_validate({"svm": of.Estimator(SVC(), "died ~ age")}, patients, loss="auc")
    curve, lift = (result.exhibit(name).table for name in ("lorenz", "lift"))
    area = curve["share_of_response"].rolling_mean(2).mean()
    auc = 0.5 + (0.5 - area) / (1 - patients["died"].mean())
    assert auc == pytest.approx(summary_of(result, "svm")["cv"], abs=0.005)
    assert lift.height > 2
    assert lift["expected"].is_null().all()


def test_a_points_score_is_ranked_but_never_taken_for_a_probability(patients, tmp_path):
    metrics = ["brier", "accuracy", "f1", "balanced_accuracy"]
    result = of.cross_validate("given(points)", patients, y="died", loss="auc", metrics=metrics)
    score = summary_of(result, "given(points)")
    assert score["cv"] == pytest.approx(roc_auc_score(patients["died"], patients["points"]))
    assert score["actual_over_expected"] is None
    assert [metric["value"] for metric in score["metrics"]] == [None] * 4
    assert "not a probability" in score["reasons"]["brier"]
    assert {"calibration", "net_benefit", "by_predictor"}.isdisjoint(result.exhibits)
    result.report(tmp_path / "points.html")
    with pytest.raises(of.OutfoldError, match="--loss auc"):
        of.cross_validate("given(points)", patients, y="died")


def test_given_predictions_are_not_corrected_and_rank_under_leave_one_out(patients):
    options = {"y": "died", "metrics": ["auc"]}
    resampled = of.cross_validate("given(risk)", patients, folds="bootstrap(20)", **options)
    assert "optimism" not in str(resampled)
    by_row, by_ten = (
        summary_of(
            of.cross_validate("given(risk)", patients, folds=folds, **options), "given(risk)"
        )
        for folds in ("loo", 10)
    )
    for key in ("value", "lower", "upper"):
        assert by_row["metrics"][0][key] == pytest.approx(by_ten["metrics"][0][key], abs=0.003)


def test_remedies_for_three_codes_work(patients):
    rows = patients.with_columns(died=pl.when(pl.col("age") > 2).then(9).otherwise("died"))
    for options in ({"event": 1}, {"metrics": ["auc"]}, {"family": "binomial"}):
        with pytest.raises(of.OutfoldError, match=r"--missing-value 9.*--text died"):
            of.cross_validate("died ~ age", rows, **options)
        of.cross_validate("died ~ age", rows, missing_value="9", **options)
    of.cross_validate("died ~ age", rows, text="died", metrics=["auc"])


def test_the_note_on_filling_a_factor_of_numbers_speaks_only_of_a_level(patients):
    rows = patients.with_columns(stage=pl.when(pl.col("age") < 1.5).then("stage"))
    result = of.cross_validate("died ~ factor(stage)", rows, missing="fill")
    (note,) = messages(result, "filled")
    assert "a level of their own" in note
    assert "shrinks" in note
    assert not messages(result, "aliased")


def test_time_of_follow_up_is_not_taken_for_the_calendar(patients):
    rng = np.random.default_rng(1)
    days = np.ceil(rng.exponential(np.where(patients["died"] == 1, 300, 1500)))
    follow_up = patients.with_columns(time=days)
    assert "Time order" not in str(of.audit("died ~ stage", follow_up))
    calendar = follow_up.with_columns(time=pl.col("time").rank("ordinal"))
    assert "Time order: time" in str(of.audit("died ~ stage", calendar))


@pytest.mark.parametrize("first", [0, 7])
def test_groups_of_any_regular_size_fall_in_many_bundles(first):
    groups = LossUnits(np.repeat(np.arange(30), 211), first + 211 * np.arange(30), None)
    assert np.count_nonzero(groups.bundle_weights) > 20


def test_a_labelled_event_that_is_named_by_its_code_keeps_its_label(patients, tmp_path):
    rows = pd.DataFrame({"status": 2 - patients["died"].to_numpy(), "age": patients["age"]})
    path = tmp_path / "patients.dta"
    rows.to_stata(path, write_index=False, value_labels={"status": {1: "Dead", 2: "Alive"}})
    for event in (1, "1", "Dead"):
        model = of.cross_validate("status ~ age", path, event=event).refit()
        assert list(model.classes) == ["Alive", "Dead"]


def test_a_run_with_weights_as_values_knows_its_own_data(patients, tmp_path):
    of.cross_validate("died ~ age", patients, weight=np.linspace(1, 2, 300), out=tmp_path / "run")
    saved = of.load(tmp_path / "run")
    assert saved.refit(data=patients).rows == 300
    with pytest.raises(of.OutfoldError, match="not the data of the run"):
        saved.refit(data=patients.reverse())
