"""Metrics, the bootstrap and the classifiers' exhibits, wherever a result is shown."""

import json
import re
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from sklearn import metrics

import outfold as of
from outfold.report.terminal import render

pytestmark = pytest.mark.usefixtures("in_a_new_folder")


def of_model(result, exhibit, model="both"):
    return result.exhibit(exhibit).table.filter(pl.col("model") == model)


def sheet(name):
    return list(openpyxl.load_workbook("tables.xlsx")[name].values)


@pytest.mark.slow
def test_metrics_reach_the_terminal_the_page_the_workbook_and_a_saved_run(clinical):
    brier = clinical.metrics.filter(name="brier", model="one").row(0, named=True)
    assert brier["verdict"] == "worse"
    clinical.save("run")
    loaded = of.load("run")
    loaded.report("review.html")
    loaded.report("tables.xlsx")
    for text in (repr(loaded), loaded._repr_html_(), Path("review.html").read_text()):
        assert f"{brier['value']:.4f}" in text
        assert f"{brier['diff']:+.4f}" in text
    assert pytest.approx(tuple(brier.values())) in sheet("metrics")
    assert len(sheet("segments")) == 7
    assert loaded.metrics.equals(clinical.metrics)


def test_no_model_is_called_the_baseline_unless_the_user_named_it(clinical):
    assert "reference" in repr(clinical)
    assert "baseline" not in repr(clinical)


@pytest.mark.parametrize(
    ("terms", "said", "unsaid"),
    [("age", "median", "level"), ("ward", "level", "median"), ("age + ward", "(factors)", "kept")],
)
def test_the_note_on_gaps_says_only_what_was_done_to_them(patients, terms, said, unsaid):
    result = of.cross_validate(f"x ~ {terms}", patients, missing="fill", folds=2)
    (note,) = (note["message"] for note in result.summary["notes"] if note["code"] == "filled")
    assert said in note
    assert unsaid not in note


def test_the_bootstrap_s_estimates_are_shown(patients):
    result = of.cross_validate("knn(died ~ x, k=3)", patients, folds="bootstrap(5)", loss="brier")
    estimates = result.to_dict()["models"][0]["bootstrap"]
    result.report("tables.xlsx")
    assert sheet("bootstrap")[1][-3:] == pytest.approx(tuple(estimates.values()))
    assert result.table["point_632_plus"][0] == estimates["point_632_plus"]
    assert all(f"{value:.4f}" in repr(result) for value in estimates.values())


@pytest.mark.slow
def test_no_words_say_that_lower_is_better_for_a_score(patients):
    models = {"k": "knn(died ~ x + z, k={2, 5, 10, 20, 40})", "one": "died ~ x"}
    options = {"family": "binomial", "loss": "auc", "folds": 3}
    result = of.cross_validate(models, patients, **options)
    result.report("review.html")
    curve = of.learning_curve("died ~ x", patients, sizes=[0.5, 1], **options)
    audit = of.audit("screen(died ~ x + z, keep=1)", patients, **options)
    page = Path("review.html").read_text().partition('<section id="calibration"')[0]
    assert result.higher_is_better
    for text in (render(result.summary, detail=True), page, repr(curve), repr(audit)):
        assert "higher is better" in " ".join(text.split())
        assert not re.search("(?i)lower is|lowest|minimum|CV error|understated", text)
    points = result.exhibit("complexity").table
    assert points.filter("minimum")["cv"][0] == points["cv"].max()
    assert (points["gap"] > 0).all()


def test_a_wild_score_does_not_flatten_the_comparison(patients):
    data = patients.with_columns(wild=100 * pl.col("z"))
    models = ["x ~ 1", "x ~ z", "x ~ died", "given(wild)"]
    result = of.cross_validate(models, data, loss="r2")
    assert result.plot().axes[0].get_xlim()[0] > -1


@pytest.mark.slow
def test_python_metrics_are_recorded_as_objects(patients):
    def doubled(observed, predicted):
        return 2 * abs(observed - predicted)

    asked = ["brier", doubled, metrics.get_scorer("roc_auc")]
    options = {"family": "binomial", "event": True, "out": "run", "report": "review.html"}
    result = of.cross_validate({"m": "died ~ x"}, patients, metrics=asked, **options)
    record = json.loads(Path("run/run.json").read_text())["study"]
    assert record["options"]["metrics"] == ["brier", "doubled", "roc_auc_score"]
    assert (record["python_options"], record["options"]["event"]) == (["metrics"], "1")
    assert "metrics=...," in Path("review.html").read_text()
    assert of.load("run").metrics.equals(result.metrics)


def test_a_run_without_the_newer_keys_prints_and_plots(frequency):
    summary = frequency.to_dict()
    del summary["higher_is_better"], summary["folds"]["names"]
    for model in summary["models"]:
        del model["metrics"], model["bootstrap"]
    older = type(frequency)(summary, frequency.backing)
    assert repr(older) == repr(frequency)
    assert (older.higher_is_better, older.metrics.height) == (False, 0)
    assert older.plot("choices").axes


def test_roc_and_precision_are_those_of_each_threshold(clinical):
    y, p = (clinical.predictions[name].to_numpy() for name in ("observed", "both"))
    roc = of_model(clinical, "roc")
    area = np.trapezoid(roc["true_positive_rate"], roc["false_positive_rate"])
    assert area == pytest.approx(metrics.roc_auc_score(y, p), abs=1e-3)
    for point in of_model(clinical, "precision_recall").drop_nulls()[::40].to_dicts():
        flagged = p >= point["threshold"]
        assert point["precision"] == pytest.approx(metrics.precision_score(y, flagged))
        assert point["recall"] == pytest.approx(metrics.recall_score(y, flagged))


def test_net_benefit_follows_its_formula(clinical):
    y, p = (clinical.predictions[name].to_numpy() for name in ("observed", "both"))
    found = of_model(clinical, "net_benefit").filter(threshold=0.2).row(0, named=True)
    assert found["net_benefit"] == pytest.approx(np.mean((p >= 0.2) * (y - (1 - y) / 4)))
    assert found["treat_all"] == pytest.approx(np.mean(y - (1 - y) / 4))


def test_the_calibration_exhibit_has_the_metric_s_slope(clinical):
    slope = clinical.metrics.filter(name="calibration_slope", model="both")["value"][0]
    assert of_model(clinical, "calibration")["slope"][0] == pytest.approx(slope)
    assert f"both: slope {slope:.2f}" == clinical.exhibit("calibration").panels[0].title


def test_several_classes_are_each_set_against_the_rest(patients):
    result = of.cross_validate("site ~ x", patients, folds=3)
    assert set(result.exhibit("roc").table["class"]) == {"Graz", "Lyon", "Oslo"}
    with pytest.raises(of.OutfoldError, match="needs two classes"):
        result.exhibit("net_benefit")


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"group": "site", "folds": "loo"}, ["Graz", "Lyon", "Oslo"]),
        ({"time": "year", "folds": "rolling(min_train=1)"}, ["2021", "2022"]),
    ],
)
def test_a_fold_of_one_site_or_period_carries_its_name(patients, options, names):
    data = patients.with_columns(year=2020 + pl.col("fold"))
    result = of.cross_validate("x ~ band(z, 2)", data, **options)
    tables = [result.exhibit(name).table for name in ("folds", "fold_loss", "choices")]
    for table in (result.predictions, *tables):
        assert set(table["fold"].cast(pl.String)) - {"all rows"} == set(names)
    assert f"\n{names[-1]}  " in render(result.summary, detail=True)


@pytest.mark.parametrize("model", ["lasso(x ~ z + died)", "ridge(x ~ died, penalty={0, 0.1, 10})"])
def test_a_penalty_gets_a_log_axis_with_a_bar_at_every_point(patients, model):
    result = of.cross_validate(model, patients, folds=3)
    table, axes = result.exhibit("complexity").table, result.plot().axes[0]
    assert axes.get_xscale() == "log"
    assert len(axes.containers[0].lines[2][0].get_segments()) == table.height
    assert [text.get_text().split()[0] for text in axes.texts] == ["minimum", "one"]
    assert max(len(tick.get_text()) for tick in axes.get_xticklabels()) <= 6


@pytest.mark.parametrize(("rule", "column"), [("min", "minimum"), ("one_se", "one_se")])
def test_the_curve_marks_the_penalty_that_was_chosen(patients, rule, column):
    result = of.cross_validate(f"lasso(x ~ z + died, rule={rule})", patients, folds=3)
    marked = result.exhibit("complexity").table.filter(column)["penalty"].to_list()
    assert marked == [result.to_dict()["models"][0]["final_choice"]["penalty"]]
