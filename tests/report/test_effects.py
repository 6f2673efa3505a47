"""Effects: what a model does with each column, in a frame and on the page."""

import html
import re
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import outfold as of

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

COUNTS = {"family": "poisson", "exposure": "years", "folds": 3}
FOLDS = ["fold_1", "fold_2", "fold_3"]


def study(models, data, **options):
    return of.cross_validate(models, data, **COUNTS | options)


def test_the_terms_of_one_column_are_one_curve_that_follows_the_predictions(motor):
    model = study("claims ~ age + I(age^2) + I(age < 25) + area", motor).refit()
    curve = model.effects.filter(column="age")
    assert curve["term"].unique().to_list() == ["age + I(age^2) + I(age < 25)"]
    assert curve["value"].to_list() == motor["age"].unique().sort().to_list()
    rates = model.predict({"age": curve["value"], "area": ["town"] * curve.height}, exposure=1)
    assert_allclose(curve["relativity"], rates / rates[curve["reference"].arg_max()])
    assert curve["reference"].arg_max() == curve["weight"].arg_max()


def test_an_interaction_is_shown_with_its_margins(motor):
    model = study("claims ~ area * fuel", motor).refit()
    lines = model.effects
    fuels = lines["by"].str.strip_prefix("fuel = ")
    rates = model.predict({"area": lines["level"], "fuel": fuels}, exposure=1)
    assert lines.height == 8
    assert_allclose(lines["relativity"], rates / rates[lines["reference"].arg_max()])
    # A saturated model reproduces the experience.
    assert_allclose(lines["experience"], lines["relativity"], rtol=1e-6)


def test_exposure_and_experience_are_those_of_the_rows(motor):
    model = study("claims ~ bonus + area", motor).refit()
    rows = motor.with_columns(fitted=model.predict(motor))
    sums = rows.group_by("bonus").agg(pl.sum("years", "claims", "fitted")).sort("bonus")
    lines = model.effects.filter(column="bonus")
    assert_allclose(lines["weight"], sums["years"])
    assert_allclose(lines["actual"], sums["claims"] / sums["years"])
    assert_allclose(lines["experience"], lines["relativity"] * sums["claims"] / sums["fitted"])


def test_each_fold_shows_the_fit_to_its_own_training_rows(motor):
    data, text = motor.with_columns(part=pl.col("policy") % 3), "claims ~ fuel + band(age, 3)"
    lines = study(text, data, folds="column(part)").refit().effects.filter(column="age")
    alone = of.GLM(text).fit(data.filter(pl.col("part") != 1), family="poisson", exposure="years")
    ages = {"age": lines["value"].clip(20, 70), "fuel": ["diesel"] * lines.height}
    rates = alone.fitted_.predict(ages, exposure=1)
    inside = lines["value"].is_between(20, 70).to_numpy()
    expected = rates / rates[lines["reference"].arg_max()]
    assert_allclose(lines["fold_2"].filter(inside), expected[inside], rtol=1e-6)
    assert_allclose(lines["upper"], lines["relativity", *FOLDS].max_horizontal())


@pytest.mark.parametrize(
    ("model", "kinds"),
    [
        ("claims ~ fuel + credibility(postcode)", ["95% interval", "range of the folds"]),
        ("claims ~ fuel + random(postcode)", ["95% interval"] * 2),
        ("ridge(claims ~ fuel + age, penalty=0.1)", ["range of the folds"] * 2),
        ("tune(claims ~ fuel + ns(age, {2, 3}), folds=2)", ["range of the folds"] * 2),
    ],
)
def test_only_what_has_no_interval_gets_the_range_of_the_folds(motor, model, kinds):
    lines = study(model, motor).refit().effects
    assert lines.unique("term", maintain_order=True)["interval"].to_list() == kinds
    assert lines["relativity"].is_between(lines["lower"], lines["upper"]).all()


def test_a_curves_interval_covers_the_truth_about_as_often_as_it_says():
    rng, covered = np.random.default_rng(0), []
    x = np.tile(np.arange(21.0), 10)
    for _ in range(40):
        data = {"x": x, "y": (x / 10) ** 2 + rng.normal(size=len(x)) * (0.2 + x / 20)}
        lines = of.GLM("y ~ poly(x, 2)").fit(data).fitted_.effects
        truth = (lines["value"] / 10) ** 2 - (lines.filter("reference")["value"] / 10) ** 2
        covered += truth.is_between(lines["lower"], lines["upper"])[[0, 20]].to_list()
    assert 0.87 < np.mean(covered) < 1


def test_partial_dependence_of_a_line_is_that_line(motor):
    estimator = of.Estimator(LinearRegression(), "power ~ age + bonus")
    model = of.cross_validate(estimator, motor, folds=2).refit()
    lines = model.effects.filter(column="bonus")
    assert lines["term"][0] == "bonus, partial dependence"
    reference = lines.filter("reference")["value"].item()
    assert_allclose(
        lines["effect"], model.estimator.coef_[1] * (lines["value"] - reference), atol=1e-9
    )


def test_partial_dependence_has_a_bounded_cost_and_finds_what_matters():
    rng, predicted = np.random.default_rng(0), []
    X = rng.normal(size=(5_000, 40))

    def fit(X, y):
        return lambda new: predicted.append(len(new)) or 3 * new[:, 37]

    model = of.cross_validate(of.Function(fit, encode="onehot"), X, 3 * X[:, 37], folds=2).refit()
    predicted.clear()
    assert model.effects["column"].n_unique() == 12
    assert model.effects.sort("effect")["column"][-1] == "x37"
    assert sum(predicted) < 150_000


def test_several_classes_get_the_change_in_each_ones_chance(motor):
    lines = of.cross_validate("area ~ age", motor, folds=2).refit().effects
    assert lines["class"].n_unique() == 4
    assert_allclose(lines.group_by("level").agg(pl.sum("effect"))["effect"], 0, atol=1e-12)


def test_a_model_that_fails_on_changed_rows_costs_only_its_own_effects(motor):
    def fussy(X, y):
        def predict(new):
            if new["age"].n_unique() == 1:
                raise KeyError("one age")
            return np.full(len(new), y.mean())

        return predict

    result = of.cross_validate([of.Function(fussy, "power ~ age"), "power ~ age"], motor, folds=2)
    exhibit = result.exhibit("effects")
    assert exhibit.table["model"].unique().to_list() == ["power ~ age"]
    assert "one age" in " ".join(exhibit.notes)


def test_separated_outcomes_can_still_be_drawn(motor):
    data = motor.head(200).with_columns(old=pl.col("age") > 40)
    result = of.cross_validate({"m": "old ~ age + bonus"}, data, family="binomial", folds=2)
    assert result.plot("effects").axes
    result.report("tables.xlsx")
    with pytest.raises(of.OutfoldError, match="ridge"):
        result.refit("m").rating_table()


@pytest.fixture(scope="module")
def tariffs(motor):
    models = {
        "gam": "claims ~ ns(age, 3) + s(power, bonus, k=9) + area + random(postcode)",
        "plain": "claims ~ age + area",
        "twin": "claims ~ area + age",
        "tree": "tree(claims ~ age + fuel, max_depth=2)",
        "old": "given(premium, rate=true)",
    }
    return study(models, motor.with_columns(premium=0.15), baseline="old")


@pytest.mark.slow
def test_the_page_draws_each_term_once_and_shows_no_column_of_a_basis(tariffs):
    tariffs.report("review.html")
    page = html.unescape(Path("review.html").read_text(encoding="utf-8"))
    section = page.partition('<section id="effects"')[2].partition("</section>")[0]
    titles = re.findall("<figcaption>(.*?)</figcaption>", section)
    assert {"gam: ns(age, 3)", "gam: s(power, bonus, k=9)", "tree: fuel, partial dependence"} < {
        *titles
    }
    assert "gam: random(postcode): the highest and lowest" in titles
    assert sum(title.endswith(": area") for title in titles) == 1
    assert sum(title.endswith(": age") for title in titles) == 1
    assert "data:image/png" in section
    assert "made elsewhere" in section
    assert not re.search(r"\)\[\d", page)
    assert "area[town]" not in page


def test_the_workbook_and_python_still_have_every_coefficient(tariffs):
    tariffs.report("tables.xlsx")
    workbook = openpyxl.load_workbook("tables.xlsx", read_only=True)
    for name in ("effects", "relativities"):
        assert workbook[name].max_row == tariffs.exhibit(name).table.height + 1
    workbook.close()
    assert "area[town]" in tariffs.exhibits["relativities"].table["term"]
    assert tariffs.exhibit("effects", "twin").table["model"].unique().to_list() == ["twin"]


def test_an_overfitted_rival_does_not_crowd_out_the_best_model_s_effects():
    X = np.random.default_rng(0).normal(size=(120, 8))
    data = pl.DataFrame(X).with_columns(y=X[:, 0] + np.random.default_rng(1).normal(size=120))
    result = of.cross_validate({"line": "y ~ .", "pairs": "y ~ .^2"}, data, folds=3)
    titles = [panel.title for panel in result.exhibit("effects").panels]
    assert result.best == "line"
    assert {f"line: column_{at}" for at in range(8)} < {*titles}
    assert len(titles) <= 32


@pytest.mark.parametrize("term", ["x", "cut(x, [-1.5, 0, 1.5])", "factor(band)"])
def test_only_ratios_that_span_a_power_of_ten_get_a_log_axis(patients, term):
    data = patients.with_columns(band=pl.col("x").round().clip(-2, 2))
    result = of.cross_validate(f"m: died ~ {term} + site", data, family="binomial", folds=3)
    scales = {
        axes.get_title("left"): {axes.get_xscale(), axes.get_yscale()}
        for axes in result.plot("effects").axes
    }
    assert scales == {term: {"linear", "log"}, "site": {"linear"}}


@pytest.mark.parametrize(("noise", "is_noted"), [(1e-3, True), (1e-5, True), (0.5, False)])
def test_nearly_collinear_effects_get_a_note_and_short_ticks(noise, is_noted):
    rng = np.random.default_rng(0)
    x, other, jitter = rng.normal(size=(3, 200))
    y = rng.random(200) < 1 / (1 + np.exp(-x - other))
    data = pl.DataFrame({"x": x, "copy": x + noise * jitter, "other": other, "y": y})
    exhibit = of.cross_validate("y ~ .", data, folds=2).exhibit("effects")
    assert ["apart: 'x', 'copy'." in note for note in exhibit.notes] == [True] * is_noted
    ticks = [tick.get_text() for axes in exhibit.plot().axes for tick in axes.get_yticklabels()]
    assert max(map(len, ticks)) <= 6
