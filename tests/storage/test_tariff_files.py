"""``outfold tariff``: a saved run's model as a workbook, CSV or JSON."""

import json
import shutil
import subprocess
from datetime import date, datetime
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from command_line import outfold
from numpy.testing import assert_allclose

import outfold as of

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

ODD_LEVELS = {"city": "=1+1", "rural": "t*", "suburb": "TOWN", "town": "town"}
MODEL = "claims ~ `=a'b` * fuel + s(age) + band(gappy, 3) + credibility(code) + day + flag + gappy"


@pytest.fixture(scope="module")
def data(motor):
    return motor.with_columns(
        pl.col("area").replace(ODD_LEVELS).alias("=a'b"),
        code=pl.col("postcode").str.slice(1).cast(pl.Int32),
        day=pl.date(pl.col("year"), 1, 1),
        flag=pl.col("bonus") > 3,
        gappy=pl.when(pl.col("policy") % 9 > 0).then("power"),
    )


@pytest.fixture(scope="module")
def kept(data, tmp_path_factory):
    models = {"m": MODEL, "tree": "tree(claims ~ age, max_depth=1)"}
    options = {"family": "poisson", "exposure": "years", "missing": "fill", "folds": 3}
    return of.cross_validate(
        models, data, out=(run := tmp_path_factory.mktemp("run")), **options
    ), run


@pytest.fixture
def model(kept):
    shutil.copytree(kept[1], "run")
    return kept[0].refit("m")


def test_every_format_holds_the_rating_table_and_needs_no_data(model, capsys):
    rating = model.rating_table({"age": 40, "=a'b": "=1+1"})
    for name in ("r.xlsx", "r.csv", "r.json"):
        ran = outfold(f'tariff run -m m --base age=40 --base "=a\'b==1+1" --out {name}', capsys)
        assert (ran.code, ran.err) == (0, "")
    written = json.loads(Path("r.json").read_text())
    assert (written["base"], written["unseen"]) == (rating.base, rating.unseen)
    assert written["tables"]["s(age)"] == rating.tables["s(age)"].to_dicts()
    lines, workbook = (
        pl.read_csv("r.csv", infer_schema_length=None),
        openpyxl.load_workbook("r.xlsx"),
    )
    assert [lines["relativity"][0], workbook["summary"]["B3"].value] == pytest.approx(
        [rating.base] * 2
    )
    for (term, table), sheet in zip(rating.tables.items(), workbook.worksheets[2:], strict=True):
        in_csv = lines.filter(pl.col("term").str.strip_prefix("'") == term)
        assert_allclose(in_csv["relativity"], table["relativity"])
        assert_allclose([row[-4] for row in list(sheet.values)[1:]], table["relativity"])


def test_users_text_stays_text(model, capsys):
    for name in ("r.xlsx", "r.csv"):
        outfold(f"tariff run -m m --out {name}", capsys)
    cells = [cell for sheet in openpyxl.load_workbook("r.xlsx") for row in sheet for cell in row]
    formulas = [cell for cell in cells if cell.data_type == "f"]
    assert {cell.parent.title for cell in formulas} == {"price"}
    assert not [cell.value for cell in formulas if "1+1" in cell.value or "a'b" in cell.value]
    assert {"=1+1", "=a'b"} <= {cell.value for cell in cells if cell.data_type == "s"}
    assert ",=" not in Path("r.csv").read_text().replace("\n", ",")


def test_it_replaces_only_its_own_unedited_output(model, capsys):
    for name in ("r.xlsx", "r.csv", "r.json"):
        assert [outfold(f"tariff run -m m --out {name}", capsys).code for _ in "12"] == [0, 0]
        Path(name).write_bytes(Path(name).read_bytes() + b" ")
        assert "--overwrite" in outfold(f"tariff run -m m --out {name}", capsys).err
        assert outfold(f"tariff run -m m --out {name} --overwrite", capsys).code == 0
    assert outfold("tariff run -m m --out run/run.json --overwrite", capsys).code == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-m tree", "not a sum of terms.*--model, try 'm'"),
        ("-m mm", "Did you mean 'm'"),
        ("-m m --out r.pdf", r"\.xlsx, \.csv or \.json"),
        ("-m m --base age", "as in --base age=40"),
        ("-m m --base age=40 --base age=41", "twice"),
        ("-m m --base fuel=coal", "no training row held"),
    ],
)
def test_bad_input_gets_its_reason(model, capsys, words, message):
    ran = outfold(f"tariff run {words}", capsys)
    assert (ran.code, ran.out) == (2, "")
    assert pl.Series([ran.err]).str.contains(message).item()


def recalculated(changes_by_name, source):
    """Return the last value on the sheet that prices, after each set of changes to its cells."""
    for name, changes in changes_by_name.items():
        workbook = openpyxl.load_workbook(source)
        for label, cell, *_ in workbook["price"].iter_rows(min_row=5):
            if label.value is None:
                break
            value = changes.get(label.value, cell.value)
            cell.value = datetime(*value.timetuple()[:3]) if isinstance(value, date) else value
            cell.data_type = "s" if isinstance(value, str) else cell.data_type
        workbook.save(f"{name}.xlsx")
    profile = f"-env:UserInstallation={Path('profile').absolute().as_uri()}"
    files = [f"{name}.xlsx" for name in changes_by_name]
    command = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", "done", *files]
    subprocess.run(command, check=True, capture_output=True, timeout=200)
    sheets = (openpyxl.load_workbook(f"done/{file}", data_only=True)["price"] for file in files)
    return [sheet.cell(sheet.max_row, 2).value for sheet in sheets]


needs_libreoffice = pytest.mark.skipif(not shutil.which("soffice"), reason="It needs LibreOffice.")


@pytest.mark.slow
@needs_libreoffice
def test_the_live_formulas_price_a_risk_as_the_model_does(model, data, capsys):
    outfold("tariff run -m m --out r.xlsx", capsys)
    rows = pl.concat([data.unique("area", maintain_order=True), data.filter(policy=9).head(1)])
    rows = pl.concat([rows, rows.head(1).with_columns(code=pl.lit(7, pl.Int32))])
    risks = [{**row, "exposure (years)": row["years"]} for row in rows.to_dicts()]
    risks += [{"age": 150}, {"age": data["age"].max()}, {"fuel": None}, {}]
    *prices, too_old, oldest, blank, at_base = recalculated(
        {f"r{at}": one for at, one in enumerate(risks)}, "r.xlsx"
    )
    with pytest.warns(UserWarning, match="new level of 'code'"):
        assert_allclose(prices, model.predict(rows), rtol=1e-9)
    assert (too_old, blank) == (oldest, "#N/A")
    sheet = openpyxl.load_workbook("r.xlsx", data_only=True)["price"]
    assert at_base == pytest.approx(sheet.cell(sheet.max_row, 2).value)


@pytest.mark.slow
@needs_libreoffice
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_sheet_reads_a_risk_as_predict_does(motor, capsys):
    data = motor.with_columns(
        zone="00" + (pl.col("policy") % 4).cast(pl.String),
        gappy=pl.when(pl.col("policy") % 9 > 0).then("power"),
    )
    text = "claims ~ area + zone + cut(gappy, [100]) + log(age)"
    options = {"family": "poisson", "missing": "fill", "folds": 2, "out": "run"}
    model = of.cross_validate(text, data, **options).refit()
    outfold("tariff run --base age=99 --out r.xlsx", capsys)
    base = model.rating_table({"age": 99}).base_levels
    changes = [{"area": level} for level in ("RURAL", "  City.", "cit*")]
    changes += [{"zone": code} for code in ("2", 3, "1.0", "1001")]
    changes += [{"gappy": None}, {"gappy": 60}, {"age": 97}]
    prices = recalculated({f"r{number}": one for number, one in enumerate(changes)}, "r.xlsx")
    expected = [model.predict(pl.DataFrame([base | change]))[0] for change in changes]
    assert_allclose(prices, expected, rtol=1e-9)


def test_a_name_like_a_pattern_reaches_every_file(motor, capsys):
    data = motor.rename({"area": "^area$", "age": "^.*$", "power": "*"})
    text = "claims ~ `^area$` * `^.*$` + cut(`*`, [100])"
    of.cross_validate(text, data, family="poisson", folds=2, out="run", report="report.xlsx")
    for words in ("", "--out r.xlsx", "--out r.csv", "--out r.json"):
        assert outfold(f"tariff run {words}", capsys).code == 0
    headers = [cell.value for sheet in openpyxl.load_workbook("r.xlsx") for cell in sheet[1]]
    assert {"^area$", "^.*$", "*_above"} <= set(headers)
    assert {"^area$", "^.*$", "*_above"} <= set(pl.read_csv("r.csv", n_rows=0).columns)


def test_text_too_long_for_a_cell_is_never_cut_unsaid(motor, capsys):
    data = motor.with_columns(pl.col("area").replace({"city": "x" * 40_000}))
    of.cross_validate("power ~ area", data, folds=2, out="run", report="report.xlsx")
    book = openpyxl.load_workbook("report.xlsx")
    texts = [str(cell) for sheet in book for row in sheet.values for cell in row]
    assert all(text.endswith("more characters]") for text in texts if "x" * 16_000 in text)
    assert any("is cut" in str(text) for _, text in book["summary"].values)
    assert "Write a .csv" in outfold("tariff run --out r.xlsx", capsys).err
    assert outfold("tariff run --out r.csv", capsys).code == 0


@pytest.mark.slow
@needs_libreoffice
def test_the_live_formulas_follow_other_links(motor, capsys):
    data = motor.with_columns(event=(pl.col("claims") > 0).cast(pl.Int8))
    studies = {
        "logit": "glm(event ~ age, family=binomial)",
        "root": "cap(sqrt(cost) ~ age, at=3000)",
    }
    for name, text in studies.items():
        rate = of.cross_validate(text, data, folds=2, out=name).refit().predict({"age": [61]})
        outfold(f"tariff {name} --out {name}-rates.xlsx", capsys)
        found = recalculated({name: {"age": 61}}, f"{name}-rates.xlsx")
        assert_allclose(np.array(found), rate, rtol=1e-9)
