"""A finished model on new rows: as a candidate, and as the subject of ``validate``."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from command_line import outfold
from numpy.testing import assert_allclose

import outfold as of

COUNTS = {"family": "poisson", "exposure": "years", "folds": 3}


def policies(seed, size=3000, *, level=1.0, turn=1.0, older=0.0):
    rng = np.random.default_rng(seed)
    age, bonus = rng.normal(older, 1, size), rng.normal(size=size)
    area, years = rng.choice(["01", "02", "sea"], size), rng.uniform(0.5, 1, size)
    rate = level * np.exp(0.5 * age + 0.4 * turn * bonus + 0.3 * (area == "01"))
    claims = rng.poisson(rate * years)
    cost = rng.gamma(2 * claims, 50)
    columns = {"age": age, "bonus": bonus, "area": area, "years": years}
    return pl.DataFrame({**columns, "claims": claims, "cost": cost})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "run"
    of.cross_validate({"m": "claims ~ . - cost"}, policies(0), out=folder, **COUNTS)
    return folder


def lines(result):
    return {model["name"]: model for model in result.brief["models"]}


@pytest.mark.parametrize(
    ("change", "advice"),
    [({}, "keep"), ({"level": 1.3}, "recalibrate"), ({"turn": -1}, "refit")],
)
def test_the_advice_is_the_least_change_that_serves(run, change, advice):
    result = of.validate(run, policies(1, **change))
    check = result.brief["validation"]
    assert check["advice"] == advice
    assert result.verdict.startswith(advice.capitalize())
    assert check["promised"]["value"] == lines(of.load(run))["m"]["cv"]
    assert check["found"]["value"] == lines(result)["saved"]["cv"]
    assert ("chance could explain the gap" in result.verdict) == (advice == "keep")


def test_a_level_that_is_plainly_off_is_mended_before_the_error_can_show_it(run):
    result = of.validate(run, policies(2, 600, level=1.2))
    assert lines(result)["recalibrated"]["verdict"] == "cannot tell"
    assert lines(result)["saved"]["metrics"][0]["lower"] > 1.05
    assert result.brief["validation"]["advice"] == "recalibrate"


def test_no_model_is_nearer_to_1_than_one_that_may_be_at_1(run):
    models = lines(of.validate(run, policies(2, 600)))
    for saved, other in zip(
        *(models[name]["metrics"] for name in ("saved", "recalibrated")), strict=True
    ):
        assert saved["lower"] < 1 < saved["upper"]
        assert other["verdict"] == "cannot tell"


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (policies(1).with_columns(pl.col("years") * 12), "exposure may be in other units"),
        (policies(1).with_columns(area="zone " + pl.col("area")), "level that it never saw"),
        (pl.concat([policies(0).head(1000), policies(1)]), "fitted to some of these rows"),
    ],
)
def test_the_verdict_says_if_the_rows_themselves_are_in_doubt(run, rows, words):
    assert words in of.validate(run, rows, folds=2).verdict


def test_a_rating_table_is_sent_to_compare():
    with pytest.raises(of.OutfoldError, match=r"tariff\('rates.xlsx'\)"):
        of.validate("rates.xlsx", policies(1))


def test_only_the_recalibrated_and_refitted_learn_and_never_from_their_own_fold(run):
    new = policies(1).with_columns(fold=pl.int_range(pl.len()) % 3, leak="claims")
    changed = new.with_columns(pl.col("claims") + 2 * (pl.col("fold") == 0))
    before, after = (of.validate(run, rows, folds="column(fold)") for rows in (new, changed))
    assert_allclose(before.predictions["saved"], of.load(run).refit().predict(new))
    assert list(before.refit("refitted").inputs) == ["age", "bonus", "area"]
    is_held_out = (new["fold"] == 0).to_numpy()
    for name in ("recalibrated", "refitted"):
        moves = np.abs(after.predictions[name] - before.predictions[name]).to_numpy()
        assert moves[is_held_out].max() < 1e-6 < moves[~is_held_out].max()


def test_the_stability_index_is_that_of_the_training_deciles(run):
    new = policies(1, older=0.6)
    shift = of.validate(run, new).exhibit("shift").table
    edges = np.quantile(policies(0)["age"], np.arange(1, 10) / 10, method="lower")
    now = np.bincount(np.searchsorted(edges, new["age"])) / len(new)
    assert shift["psi"][0] == pytest.approx((now - 0.1) @ np.log(now / 0.1))
    by_predictor = dict(shift.select("predictor", "shift").unique().iter_rows())
    assert by_predictor == {"age": "large", "bonus": "none", "area": "none"}


def test_a_few_rows_show_no_shift_by_chance(run):
    shifts = of.validate(run, policies(2, 40), folds=2).brief["shift"]
    assert shifts[0]["psi"] > 0.1
    assert {line["shift"] for line in shifts} == {"none"}


def panel(seed, people, years, older=0.0):
    rows = policies(seed, people * years).with_columns(person=pl.int_range(pl.len()) // years)
    return rows.with_columns(pl.col("age").first().over("person") + older)


@pytest.mark.parametrize(("old", "new"), [((1000, 1), (25, 12)), ((25, 12), (1000, 1))])
def test_a_panel_shows_a_shift_only_if_its_people_do(old, new):
    def shift(rows, **options):
        checked = of.cross_validate({"m": result.refit()}, rows, **COUNTS, **options)
        return checked.brief["shift"][0]["shift"]

    result = of.cross_validate("claims ~ age", panel(0, *old), group="person", **COUNTS)
    assert shift(panel(1, *new), group="person") == "none"
    assert shift(panel(1, *new, older=2), group="person") == "large"
    result = of.cross_validate("claims ~ age", panel(0, *old), **COUNTS)
    assert shift(panel(1, *new)) != "none"


@pytest.mark.parametrize("size", [40, 3000])
def test_keep_says_if_the_rows_are_too_few_to_tell(run, size):
    verdict = of.validate(run, policies(1, size), folds=3).verdict
    assert verdict.startswith("Keep")
    assert ("too few to tell" in verdict) == (size == 40)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (policies(0).reverse(), "the same as"),
        (policies(0).head(1000), "the same as"),
        (pl.concat([policies(0), policies(1, 500)]), "the same as"),
        (policies(1).drop("age"), "no column 'age'"),
        (policies(1).drop("years"), "the run's exposure"),
        (policies(1).with_columns(age=pl.lit("old")), "held numbers"),
    ],
)
def test_rows_that_cannot_check_the_model_are_refused(run, rows, words):
    with pytest.raises(of.OutfoldError, match=words):
        of.validate(run, rows)


def test_renewals_that_look_alike_are_new_rows(tmp_path):
    rng, book = np.random.default_rng(0), policies(0).with_columns(years=1.0)
    first, second = (book.with_columns(claims=rng.poisson(0.05, len(book))) for _ in range(2))
    result = of.cross_validate("claims ~ age + bonus", first, **COUNTS)
    assert of.validate(result, second).brief["validation"]["advice"] == "keep"


def test_the_command_reads_codes_as_in_training_and_its_run_stands_alone(run, tmp_path, capsys):
    new = policies(1, level=1.3).filter(pl.col("area") != "sea")
    new.with_columns(pl.col("area").cast(int)).write_csv(file := tmp_path / "new.csv")
    shutil.copytree(run, copy := tmp_path / "copy")
    ran = outfold(f"validate {copy} {file} --json --out {tmp_path / 'check'}", capsys)
    assert json.loads(ran.out)["validation"]["advice"] == "recalibrate"
    shutil.rmtree(copy)
    check = of.load(tmp_path / "check")
    assert_allclose(check.refit("saved").predict(new), of.load(run).refit().predict(new))
    assert check.refit("recalibrated").predict(new).sum() == pytest.approx(new["claims"].sum())
    assert check.refit("refitted").inputs["area"].kind == "text"


def test_a_booster_is_fitted_again_from_its_run_s_data_and_a_rival_outlives_it(tmp_path):
    policies(0, 400).write_csv(old := tmp_path / "old.csv")
    of.cross_validate("boost(cost ~ age, max_iter=3)", old, folds=2, out=tmp_path / "run")
    old.rename(moved := tmp_path / "moved.csv")
    new = policies(1, 400)
    with pytest.raises(of.OutfoldError, match=r"say where it is .* saved\("):
        of.validate(tmp_path / "run", new)
    saved = of.Saved(tmp_path / "run", data=moved)
    result = of.validate(saved, new, folds=2, out=tmp_path / "check")
    shutil.rmtree(tmp_path / "run")
    refitted = of.load(tmp_path / "check").refit("refitted", data=new)
    assert_allclose(refitted.predict(new), result.refit("refitted").predict(new))


def test_a_product_keeps_its_roles_but_not_those_that_the_new_rows_lack():
    old = policies(0).with_columns(site=pl.int_range(pl.len()) % 4, year=2020)
    options = {**COUNTS, "family": "tweedie", "group": "site", "where": "year < 2021"}
    result = of.cross_validate("product(claims ~ age, cost ~ 1)", old, **options)
    check = of.validate(result, policies(1).with_columns(site=9, year=2021), folds=3)
    assert check.brief["roles"] == {"response": "cost", "exposure": "years"}
    assert [note["code"] for note in check.notes].count("not_carried_over") == 2


def test_a_forecast_s_first_lags_come_from_its_training_rows():
    series = pl.DataFrame({"t": range(60), "y": np.random.default_rng(0).normal(size=60).cumsum()})
    result = of.cross_validate("y ~ lag(y, 12)", series.head(48), time="t")
    predictions = of.validate(result, series.tail(12)).predictions
    expected = result.refit().predict(series.tail(12))
    assert_allclose(predictions["saved"], expected[predictions["row"]])
    with pytest.raises(of.OutfoldError, match=r"only one 't'.*two or more periods"):
        of.validate(result, series.slice(48, 1))


@pytest.mark.parametrize("kept", [("01", "02", "sea"), ("02", "sea")])
def test_classes_are_matched_by_label_whichever_the_new_rows_hold(kept):
    model = of.cross_validate("area ~ claims", policies(0), folds=2).refit()
    new = policies(1).filter(pl.col("area").is_in(kept))
    result = of.cross_validate({"m": model}, new.cast({"area": pl.Enum(kept[::-1])}), folds=2)
    assert_allclose(result.predictions.select("m:01", "m:02", "m:sea"), model.predict(new))
    with pytest.raises(of.OutfoldError, match=r"'lake'.*when the model was fitted"):
        of.cross_validate(model, new.with_columns(pl.col("area").replace("sea", "lake")))


def test_the_other_event_gets_the_other_chance():
    old, new = (policies(seed).filter(pl.col("area") != "sea") for seed in (0, 1))
    model = of.cross_validate("area ~ claims", old, folds=2).refit()
    result = of.cross_validate({"m": model}, new, event="01", folds=2)
    assert_allclose(result.predictions["m"], 1 - model.predict(new))


@pytest.mark.parametrize("baseline", [None, "memory"])
def test_a_model_of_these_rows_is_never_advised_over_a_cross_validated_one(baseline):
    rows = policies(0, 300)
    memory = of.KNN("age ~ bonus", k=1).fit(rows).fitted_
    candidates = {"memory": memory, "line": "age ~ claims", "mean": "age ~ 1"}
    result = of.cross_validate(candidates, rows, baseline=baseline)
    assert lines(result)["memory"]["cv"] < 1e-9
    assert lines(result)["memory"]["in_sample"]
    assert lines(result)["line"]["verdict"] != "worse"
    assert result.best == "line"
    assert "use 'line'" in result.verdict


def test_fixed_models_of_these_rows_are_compared_and_show_no_folds(run):
    flat = of.cross_validate("claims ~ area", policies(0), **COUNTS).refit()
    result = of.cross_validate({"m": of.Saved(run), "flat": flat}, policies(0), **COUNTS)
    assert (result.best, lines(result)["flat"]["verdict"]) == ("m", "worse")
    assert "were fitted to these rows" in result.verdict
    assert lines(result)["m"]["train"] is None
    assert "folds" not in result.exhibits


def test_a_rate_is_not_scored_as_a_total(run):
    with pytest.raises(of.OutfoldError, match="--exposure"):
        of.cross_validate(of.Saved(run), policies(1))


@pytest.mark.filterwarnings("ignore:The run that was in")
def test_a_check_knows_when_the_booster_that_it_read_was_replaced(tmp_path, capsys):
    policies(0, 400).write_csv(old := tmp_path / "old.csv")
    policies(1, 400).write_csv(new := tmp_path / "new.csv")
    run, check = tmp_path / "run", tmp_path / "check"
    of.cross_validate({"m": "boost(cost ~ age, max_iter=3)"}, old, folds=2, out=run)
    assert "resuming" not in outfold(f"validate {run} {new} --folds 2 --out {check}", capsys).err
    assert "not the model" not in outfold(f"predict {check} {new} -m saved", capsys).err
    of.cross_validate({"m": "boost(cost ~ bonus, max_iter=3)"}, old, folds=2, out=run)
    with pytest.warns(UserWarning, match="not the model that was validated"):
        of.load(check).refit("saved")
