import hashlib
import io
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command_line import outfold
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from sklearn.linear_model import Ridge

import outfold as of

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

FIXTURES = Path(__file__).parent.parent / "fixtures"
MODELS = ["base: claims ~ area + age", "wide: base + bonus + fuel"]


@pytest.fixture
def saved(motor):
    motor.head(600).write_csv("motor.csv")
    return of.cross_validate(MODELS, "motor.csv", family="poisson", exposure="years", out="run")


def scores(line, capsys):
    ran = outfold(f"predict {line}", capsys)
    assert ran.code == 0, ran.err
    return pl.read_csv(io.StringIO(ran.out), infer_schema_length=None), ran.err


def test_a_loaded_run_equals_the_result_and_needs_no_data(saved, capsys):
    Path("motor.csv").unlink()
    loaded = of.load("run")
    assert (loaded.to_dict(), repr(loaded)) == (saved.to_dict(), repr(saved))
    assert_frame_equal(loaded.predictions, saved.predictions)
    assert list(loaded.exhibits) == list(saved.exhibits)
    for name, exhibit in saved.exhibits.items():
        assert_frame_equal(loaded.exhibits[name].table, exhibit.table)
    ran = outfold("report run --json --report r.xlsx --predictions p.csv", capsys)
    assert json.loads(ran.out) == saved.to_dict()
    assert Path("r.xlsx").exists()
    assert pl.read_csv("p.csv").height == 600


def test_a_run_records_its_data_seed_and_versions_as_data(saved):
    run = json.loads(Path("run/run.json").read_text())
    assert run["outfold_format"] == 3
    digest = hashlib.sha256(Path("motor.csv").read_bytes()).hexdigest()
    assert run["study"]["data"]["file_sha256"] == digest
    assert run["study"]["options"] == {"family": "poisson", "exposure": "years", "seed": 0}
    assert run["study"]["versions"]["numpy"] == np.__version__
    assert {path.suffix for path in Path("run", run["folder"]).iterdir()} == {".parquet", ".zip"}


def test_a_run_of_format_1_still_loads_reports_and_predicts(capsys):
    shutil.copytree(FIXTURES / "format-1", "kept")
    result = of.load("kept/run")
    assert (result.best, result.predictions.height) == ("curve[2]", 522)
    assert outfold("report kept/run --detail --report r.html", capsys).code == 0
    assert Path("r.html").read_text(encoding="utf-8").count("<section") == 15
    scored, _ = scores("kept/run kept/simulated.csv -m base", capsys)
    assert scored["prediction"].sum() == pytest.approx(scored["claims"].sum())


def test_format_1_refits_what_its_models_meant_then(capsys):
    shutil.copytree(FIXTURES / "format-1-defaults", "kept")
    expected = json.loads(Path("kept/predictions.json").read_text())
    of.load("kept/mixed").save("kept/copy")
    expected["copy"] = expected["mixed"]
    for run, by_model in expected.items():
        for name, predictions in by_model.items():
            scored, said = scores(f"kept/{run} kept/simulated.csv -m {name}", capsys)
            assert "Warning" not in said
            assert_allclose(scored["prediction"].drop_nulls()[:20], predictions, rtol=1e-6)
    assert "offset(log(total))" in outfold("tariff kept/mixed -m offset", capsys).out
    assert "not a sum of terms" in outfold("tariff kept/trees", capsys).err


def test_a_refit_that_is_no_longer_the_validated_model_says_so():
    shutil.copytree(FIXTURES / "format-1", "kept")
    run = json.loads((path := Path("kept/run/run.json")).read_text())
    run["result"]["models"][0]["train"] *= 1.0001
    path.write_text(json.dumps(run))
    with pytest.warns(UserWarning, match="not the model that was validated"):
        of.load("kept/run").refit()


def test_a_new_run_replaces_one_of_format_1_and_leaves_none_of_its_files():
    shutil.copytree(FIXTURES / "format-1", "kept")
    for _ in range(2):
        of.cross_validate("claims ~ age", "kept/simulated.csv", folds=2, out="kept/run")
    assert len(list(Path("kept/run").glob("tables-*"))) == 1


def test_a_damaged_or_later_run_is_refused(saved):
    with pytest.raises(of.OutfoldError, match="no saved run"):
        of.load("elsewhere")
    next(Path("run").rglob("lift.parquet")).write_bytes(b"PAR1")
    with pytest.raises(of.OutfoldError, match=r"lift\.parquet is missing, damaged"):
        of.load("run")
    text = (path := Path("run/run.json")).read_text()
    path.write_text(text[:500])
    with pytest.raises(of.OutfoldError, match=r"run\.json is missing, damaged"):
        of.load("run")
    path.write_text(text.replace('"outfold_format": 3', '"outfold_format": 4'))
    with pytest.raises(of.OutfoldError, match="Upgrade outfold"):
        of.load("run")


def test_predict_keeps_every_row_and_column(saved, capsys):
    Path("new.csv").write_text(
        "id;Area;age;years\n007;city;30;0,5\n008;moon;40;1\n009;town;;1\n010;town;50;0\n"
    )
    ran = outfold("predict run new.csv --model base", capsys)
    scored = pl.read_csv(io.StringIO(ran.out), schema_overrides={"id": pl.String})
    assert scored.columns == ["row", "id", "Area", "age", "years", "prediction"]
    assert scored["id"].to_list() == ["007", "008", "009", "010"]
    with pytest.warns(UserWarning, match=r"new level|no prediction"):
        assert_allclose(scored["prediction"], saved.refit("base").predict(scored))
    assert scored["prediction"][2:].to_list() == [None, 0]
    assert "new level of 'area'" in ran.err
    assert "lack 'age'" in ran.err


def test_predict_gives_rates_on_request_and_names_what_a_file_lacks(saved, capsys):
    Path("new.csv").write_text("area,age\ncity,30\n")
    assert "no column 'bonus', 'fuel'" in outfold("predict run new.csv -m wide", capsys).err
    assert "--exposure 1" in outfold("predict run new.csv -m base", capsys).err
    rate = saved.refit("base").predict({"area": ["city"], "age": [30]}, exposure=1)
    assert_allclose(scores("run new.csv -m base --exposure 1", capsys)[0]["prediction"], rate)


@pytest.mark.parametrize(("options", "for_na"), [({}, None), ({"text": ["Code"]}, 9)])
def test_levels_that_look_like_numbers_are_read_as_in_training(capsys, options, for_na):
    means = {"1.10": 1, "1.1": 2, "NA": 9} | dict.fromkeys(("A1", "B2", "C3", "D4"), 3)
    lines = [f"{code},{mean + shift}" for code, mean in means.items() for shift in (-1, 0, 1) * 5]
    Path("old.csv").write_text("\n".join(["code,y", *lines]))
    Path("new.csv").write_text("id,code\n1,1.10\n2,1.1\n3,NA\n")
    of.cross_validate("y ~ code", "old.csv", out="run", **options)
    assert scores("run new.csv", capsys)[0]["prediction"].round(9).to_list() == [1, 2, for_na]


def test_predict_gives_a_column_for_each_class(motor, capsys):
    motor.head(300).write_csv("motor.csv")
    of.cross_validate("tree(area ~ age)", "motor.csv", folds=2, out="run")
    chances = scores("run motor.csv", capsys)[0].select("^prediction:.*$")
    assert chances.width == 4
    assert_allclose(chances.sum_horizontal(), 1)


def test_predict_replaces_only_its_own_output(saved, capsys):
    shutil.copy("motor.csv", "new.csv")
    shutil.copy("motor.csv", "mine.csv")
    for name, code in (
        ("s.csv", 0),
        ("s.csv", 0),
        ("new.csv", 2),
        ("motor.csv", 2),
        ("mine.csv", 2),
    ):
        assert outfold(f"predict run new.csv -m base --predictions {name}", capsys).code == code
    assert pl.read_csv("s.csv").height == 600
    assert len({Path(name).read_bytes() for name in ("motor.csv", "new.csv", "mine.csv")}) == 1


def test_a_linear_model_scores_with_no_data_and_no_refit(saved, capsys):
    Path("motor.csv").rename("new.csv")
    scored, said = scores("run new.csv -m base", capsys)
    assert scored["prediction"].to_list() == saved.refit("base").predict("new.csv").tolist()
    assert "as it was fitted on 600 rows" in said
    pl.read_csv("new.csv").head(500).write_csv("other.csv")
    assert (
        "not the data of the run"
        in outfold("predict run new.csv -m base --data other.csv", capsys).err
    )


def test_a_refit_finds_moved_data_and_refuses_changed_data(motor, capsys):
    Path("moved").mkdir()
    motor.head(600).write_csv("motor.csv")
    of.cross_validate("tree(power ~ age, max_depth=2)", "motor.csv", folds=2, out="run")
    for name in ("run", "motor.csv"):
        Path(name).rename(f"moved/{name}")
    expected = scores("moved/run moved/motor.csv", capsys)[0]
    data = pl.read_csv("moved/motor.csv")
    data.write_parquet("same.parquet")
    data.with_columns(data["claims"].scatter(0, 9)).write_csv("moved/motor.csv")
    changed = outfold("predict moved/run same.parquet", capsys)
    assert (changed.code, changed.out) == (2, "")
    assert "has changed" in changed.err
    Path("moved/motor.csv").unlink()
    assert "--data" in outfold("predict moved/run same.parquet", capsys).err
    assert_frame_equal(scores("moved/run same.parquet --data same.parquet", capsys)[0], expected)


@pytest.mark.parametrize(
    "model",
    [
        of.Lasso("power ~ age + area + bonus", folds=of.KFold(3)),
        of.Tune(of.Screen("power ~ age + area + bonus", keep=of.Sweep(1, 2))),
        "forest(power ~ age + bonus, n_estimators=3)",
        "log(power) ~ band(age, 2) + credibility(postcode)",
    ],
    ids=repr,
)
def test_a_loaded_run_gives_the_very_same_model(motor, model):
    data = motor.head(300).with_columns(cost=pl.when(pl.col("policy") % 5 > 0).then("cost"))
    result = of.cross_validate(
        {"m": model, "other": "power ~ cost"}, data, folds=2, seed=3, where="age > 25", out="run"
    )
    complete = data.filter(pl.col("age") > 25).drop_nulls()
    again = of.load("run").refit("m", data=data)
    assert_allclose(again.predict(complete), result.refit("m").predict(complete))


def test_a_run_of_python_objects_loads_and_says_what_predicting_needs(motor, capsys):
    data = motor.head(300).with_columns(cost=pl.when(pl.col("policy") % 5 > 0).then("cost"))
    models = {"object": of.Estimator(Ridge(), "power ~ cost"), "text": "tree(power ~ age)"}
    result = of.cross_validate(models, data, loss=lambda y, p: abs(y - p), out="run")
    data.write_parquet("data.parquet")
    assert of.load("run").to_dict() == result.to_dict()
    assert "was a Python object" in outfold("predict run data.parquet -m object", capsys).err
    assert "was a table in Python" in outfold("predict run data.parquet -m text", capsys).err
    scored, _ = scores("run data.parquet -m text --data data.parquet", capsys)
    assert_allclose(scored["prediction"], result.refit("text").predict(data))
