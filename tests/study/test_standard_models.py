"""A study that names only its response."""

import re
import shlex
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from small_study import TABLE, changed, note, plan, run
from typer.testing import CliRunner

import outfold as of
from outfold.cli.commands import app
from outfold.summary.advice import advice_on_the_simplest
from outfold.summary.standard_models import likely_families, with_standard_notes

RNG = np.random.default_rng(0)
PLAIN = TABLE.select("y", "x", "f")
RAW = changed(PLAIN, "x", [3, 4], None).with_columns(
    pl.Series("row no", RNG.permutation(120) + 5_000),
    patient=np.arange(120) % 40,
    code=pl.Series([f"A{number}" for number in range(120)]),
    remark=pl.Series([f"the caller said {number} things" for number in range(120)]),
    country=pl.lit("NZ"),
    blank=None,
    ratio=pl.Series([np.inf, *RNG.random(119)]),
    age=RNG.integers(20, 60, 120),
    loan=RNG.integers(1, 60, 120) * 500,
    seen=pl.Series([date(2020, 1, 1) + timedelta(int(day)) for day in RNG.permutation(120)]),
)


def test_columns_that_cannot_predict_are_left_out():
    study = plan(None, RAW, "y")
    assert {name: why.reason for name, why in study.standard_models.left_out.items()} == {
        **dict.fromkeys(("row no", "patient", "code"), "id"),
        **{"remark": "text", "country": "constant", "blank": "empty", "ratio": "unreadable"},
    }
    assert study.standard_models.texts["linear"] == "ridge(y ~ x + f + age + loan + seen)"
    assert len(study.data) == 120


def test_many_levels_are_kept_though_rows_without_a_response_add_more():
    levels = [f"L{number}" for number in (*range(50), *range(50), *range(50, 70))]
    data = changed(PLAIN.with_columns(f=pl.Series(levels)), "y", range(100, 120), None)
    assert plan(None, data, "y").standard_models.texts["boost"] == "boost(y ~ x + f)"


def test_roles_are_no_predictors_and_the_response_may_be_values():
    data = TABLE.select("x", "e", "g", "count", "fold").with_columns(same=1)
    roles = {"family": "poisson", "exposure": "e", "group": "g", "folds": "column(fold)"}
    study = plan(None, data, data["count"].to_numpy(), **roles)
    assert study.standard_models.texts["gam"] == "gam(~ x)"
    assert list(study.standard_models.left_out) == ["same"]


def test_the_printed_models_give_the_same_table(tmp_path):
    RAW.drop("age", "loan", "seen").write_csv(path := tmp_path / "raw.csv")
    command = ["compare", str(path), "--response", "y", "--folds", "2", "--independent"]
    first = CliRunner().invoke(app, [*command, "--out", str(tmp_path / "run")])
    assert "Left out 'remark': free text." in first.stderr
    assert "Use 'linear'" in first.stdout
    table, pasted = (
        first.stdout.split("\n\n")[1],
        first.stdout.split("edit them:\n")[1].split("\n\n")[0],
    )
    second = CliRunner().invoke(app, [*command, *shlex.split(pasted.replace("\\\n", ""))])
    assert table in second.stdout
    assert pasted in repr(of.load(tmp_path / "run"))


def test_noise_is_told_to_keep_the_mean_and_a_count_its_family():
    result = run(None, TABLE.select("z", "count"), "count", folds=2)
    assert result.verdict.startswith("No model clearly beats 'mean'")
    assert "--family poisson" in note(result, "family")


@pytest.mark.parametrize(
    ("errors", "advice"),
    [
        ({"boost": 10, "gam": 11, "linear": 12}, "use 'linear': this data cannot tell it from"),
        ({"boost": 10, "gam": 11, "mean": 40}, "use 'gam'.*9.1% lower.*'mean' is far higher"),
        ({"boost": 10, "linear": 14}, "use 'boost': it has the lowest.*'linear' is far higher"),
        ({"boost": 10, "mean": 14}, "no model clearly beats 'mean'"),
        ({"boost": 10, "mean": 40}, "use 'boost': it has the lowest error"),
    ],
)
def test_the_simplest_in_the_best_set_is_advised_unless_it_is_far_behind(errors, advice):
    shared = {"in_best_set": True, "verdict": "cannot tell", "lower": 5, "upper": 15}
    models = [{"name": name, "cv": cv, **shared} for name, cv in errors.items()]
    standard = {"models": dict.fromkeys(["mean", "linear", "gam", "boost"])}
    summary = run("y ~ x").to_dict() | {"models": models, "standard_models": standard}
    assert re.match(advice, advice_on_the_simplest(models, summary))


@pytest.mark.parametrize(
    ("response", "family"),
    [
        (RNG.poisson(0.4, 120), "poisson"),
        (RNG.lognormal(8, 1, 120).round(), "gamma"),
        (np.random.default_rng(0).lognormal(5.5, 1, 120).round(), "poisson or gamma"),
        (RNG.gamma(RNG.poisson(0.5, 120), 900), "'tweedie(1.5)'"),
        (RNG.integers(1, 3, 120), "binomial"),
        (RNG.integers(18, 80, 120), None),
        (RNG.normal(50, 9, 120), None),
        (RNG.beta(1, 9, 120), None),
    ],
)
def test_the_family_is_guessed_from_the_response(response, family):
    families = likely_families(plan("y ~ x", PLAIN.with_columns(y=response)).data)
    assert (" or ".join(families.values()) or None) == family


@pytest.mark.parametrize("is_panel", [True, False])
def test_a_panel_is_told_how_to_judge_forecasts_and_new_units(is_panel):
    years = 2000 + np.arange(120) // 20
    data = PLAIN.with_columns(
        state=np.arange(120) % 20, year=years if is_panel else RNG.permutation(years)
    )

    def notes(**options):
        study = plan(None, data, "y", **options)
        notes = with_standard_notes([], study.standard_models, study)
        return " ".join(note["message"] for note in notes)

    assert bool(re.search("--time year.*--group state", notes())) == is_panel
    assert "panel" not in notes(time="year") + notes(group="state")


@pytest.mark.parametrize(
    ("data", "y", "words"),
    [(PLAIN, None, "--response"), (RAW.select("y", "code"), "y", "No column is left")],
)
def test_a_study_with_nothing_to_go_on_is_refused(data, y, words):
    with pytest.raises(of.OutfoldError, match=words):
        of.cross_validate(data=data, y=y)


def test_row_numbers_with_gaps_are_ids_and_codes_are_factors():
    numbers = np.sort(RNG.choice(5_000, 120, replace=False))
    data = PLAIN.with_columns(rownames=numbers, Order=numbers, size=numbers, state=numbers % 7)
    data = changed(data, "state", [3], None)
    text = plan(None, data, "y").standard_models.texts["linear"]
    assert text == "ridge(y ~ x + f + size + factor(state))"
    assert run(None, data, "y", folds=2).table["cv"].null_count() == 0


def test_labels_are_not_taken_for_faults(tmp_path):
    names = [f"a dish of {chr(97 + row % 26)}{chr(97 + row // 26)}" for row in range(119)]
    styles = ["1Story", "1.5Fin", "2.5Unf"] * 40
    data = PLAIN.with_columns(dish=pl.Series([*names, names[0].upper()]), style=pl.Series(styles))
    data.write_csv(path := tmp_path / "raw.csv")
    left_out = plan(None, path, "y").standard_models.left_out
    assert {name: why.reason for name, why in left_out.items()} == {"dish": "text"}


def test_a_class_with_one_row_leaves_the_models_comparable():
    data = changed(TABLE.select("x", "kind"), "kind", [0], "lone")
    result = run(None, data, "kind", folds=2)
    assert "'lone'" in note(result, "lone_class")
    assert result.best not in (None, "mean")
    remedy = "A training set had no row of 'lone'. Merge rare classes, or use --loss brier."
    assert remedy in note(run("kind ~ x", data), "infinite_loss")
