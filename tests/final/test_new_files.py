"""A new file is read by what the model saw in training, in Python as by the command."""

import io
import os
import sys
import warnings
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command_line import outfold
from numpy.testing import assert_allclose

import outfold as of

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

NAN = np.nan


def train(means, name="code", **options):
    lines = [f"{code},{mean + shift}" for code, mean in means.items() for shift in (-1, 0, 1) * 5]
    Path("old.csv").write_text("\n".join([f"{name},y", *lines]), encoding="utf-8")
    return of.cross_validate(f"y ~ `{name}`", "old.csv", out="run", **options).refit()


def score(model, text, capsys):
    Path("new.csv").write_text(text, encoding="utf-8")
    ran = outfold("predict run new.csv", capsys)
    assert ran.code == 0, ran.err
    with warnings.catch_warnings(action="ignore"):
        values = model.predict("new.csv")
    printed = pl.read_csv(io.StringIO(ran.out), infer_schema=False)["prediction"]
    assert_allclose(printed.cast(pl.Float64).to_numpy(), values)
    return values, ran.err


@pytest.mark.parametrize(
    ("means", "cells", "expected"),
    [
        ({"city": 1, "town": 3}, ["city", "NA", "#N/A"], [1, NAN, NAN]),
        ({"EU": 1, "AS": 3, "NA": 8}, ["NA", "NA"], [8, 8]),
        ({"EU": 1, "AS": 3, "Other": 8, "Rest": 4, "NA": 9}, ["EU", "AS", "NA"], [1, 3, NAN]),
        ({"North East": 1, "Süd": 3}, ["north  east", "SÜD", "Süd", "NA"], [1, 3, 3, NAN]),
        ({"01": 1, "02": 3, "10": 8}, ["1", "2.0", "10"], [1, 3, 8]),
        ({"01": 1, "001": 3, "002": 8}, ["1", "2", "001"], [4, 4, 3]),
    ],
)
@pytest.mark.parametrize("name", ["code", "^a.*$"])
def test_cells_mean_what_they_did_in_training(capsys, name, means, cells, expected):
    text = "\n".join([f"id,{name}", *(f"{row},{cell}" for row, cell in enumerate(cells))])
    assert_allclose(score(train(means, name), text, capsys)[0], expected)


def test_a_respelt_level_is_noted(capsys):
    model = train({"city": 1, "town": 3})
    assert "'CITY' as 'city'" in score(model, "id,code\n1,CITY\n", capsys)[1]
    with pytest.warns(UserWarning, match="'CITY' as 'city'"):
        model.predict("new.csv")


@pytest.mark.parametrize("other", ["city", ""])
def test_a_spreadsheet_error_is_not_a_new_level(other):
    Path("new.csv").write_text(f"id,code\n1,#REF!\n2,{other}\n")
    with pytest.raises(of.OutfoldError, match="'#REF!' on line 2"):
        train({"city": 1, "town": 3}).predict("new.csv")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("code\ncity\n\ntown\n\n", [1, NAN, 3]),
        ("id,code,age\nPOL 9,city,30\nPOL 10,,\nPOL 11,,\n", [1, NAN, NAN]),
        ("id,code,age\nPOL 9,city,30\nPOL 10,,\nSource: the policy system,,\n", [1, NAN]),
    ],
)
def test_a_row_with_hardly_any_values_is_kept(capsys, text, expected):
    assert_allclose(score(train({"city": 1, "town": 3}), text, capsys)[0], expected)


def test_python_takes_the_options_for_reading_and_names_a_lacking_column():
    model = train({"Nord": 1, "Süd": 3})
    Path("new.csv").write_text("id,code\n1,Süd\n", encoding="cp1252")
    assert_allclose(model.predict("new.csv", encoding="cp1252"), 3)
    Path("new.csv").write_text("id,area\n1,Nord\n")
    with pytest.raises(of.OutfoldError, match="no column 'code', which the model"):
        model.predict("new.csv")


@pytest.mark.parametrize(
    ("old", "new"), [(b"prediction\n", b"prediction,mine\n"), (b"\n", b"\r\n")]
)
def test_scores_that_someone_has_worked_on_are_not_replaced(capsys, old, new):
    train({"city": 1, "town": 3})
    line, path = "predict run old.csv --predictions s.csv", Path("s.csv")
    assert outfold(line, capsys).code == 0
    path.write_bytes(edited := path.read_bytes().replace(old, new))
    assert (outfold(line, capsys).code, path.read_bytes()) == (2, edited)


@pytest.mark.skipif(sys.platform == "win32", reason="Needs /dev/fd.")
def test_new_rows_may_come_through_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, b"id,code\n1,10\n")
    os.close(writing)
    with os.fdopen(reading):
        assert_allclose(train({"01": 1, "10": 3}).predict(f"/dev/fd/{reading}"), 3)


WRITTEN = "share,id,day,n,flag,code\n5%,1.10,31/01/2024,3,TRUE,CITY\n-5%,1.1,01/02/2024,4,,town\n"


def test_columns_pass_through_as_written(capsys):
    train({"city": 1, "town": 3})
    Path("new.csv").write_text(WRITTEN)
    ran = outfold("predict run new.csv", capsys)
    assert [line.split(",")[1:-1] for line in ran.out.split()] == [
        line.split(",") for line in WRITTEN.split()
    ]
    assert "fractions" not in ran.err
    outfold("predict run new.csv --predictions s.parquet", capsys)
    assert pl.read_parquet("s.parquet").select("id", "n").rows() == [("1.10", 3), ("1.1", 4)]


def test_a_workbook_passes_through_in_its_own_types(capsys):
    train({"city": 1, "town": 3})
    new = pl.DataFrame({"code": "city", "id": "1.10", "day": date(2024, 1, 2), "x": [1.0, 2.5]})
    new.write_excel("new.xlsx")
    outfold("predict run new.xlsx --predictions s.parquet", capsys)
    assert pl.read_parquet("s.parquet").drop("row", "prediction").equals(new)


def test_overwrite_replaces_edited_outputs(capsys):
    train({"city": 1, "town": 3})
    for line in ("predict run old.csv --predictions s.csv", "report run --predictions s.csv"):
        Path("s.csv").write_text("mine\n")
        assert outfold(line, capsys).code == 2
        assert outfold(f"{line} --overwrite", capsys).code == 0
        assert Path("s.csv").read_text().startswith("row,")


def train_line(values, **options):
    """Return a model that predicts the value which each spelling of x stands for."""
    lines = [f'"{cell}",{value}' for cell, value in values.items()] * 4
    Path("old.csv").write_text("\n".join(["x,y", *lines]), encoding="utf-8")
    return of.cross_validate("y ~ x", "old.csv", out="run", folds=2, **options).refit()


PER_CENTS = {"1%": 1, "5%": 5, "9%": 9}


@pytest.mark.parametrize(
    ("values", "options", "cell", "expected"),
    [
        ({"1.000": 1, "90.000": 90}, {"decimal": ","}, "25.000", 25),
        ({"1.000,0": 1, "90.000,0": 90}, {}, "25.000", 25),
        ({"1,000.0": 1, "90,000.0": 90}, {}, "25,000", 25),
        ({"1,5": 1.5, "90,5": 90.5}, {}, "25,000", 25),
        ({"1,5": 1.5, "90,5": 90.5}, {}, "25.5", 25.5),
        ({"1": 1, "90": 90}, {}, "007", 7),
        ({"31/01/2024": 31, "01/03/2024": 61}, {}, "01/02/2024", 32),
        ({"01/31/2024": 31, "01/01/2024": 1}, {}, "01/02/2024", 2),
        (
            {"31-01-24": 31, "31-12-23": 0, "28-02-99": -9072},
            {"date_format": "%d-%m-%y"},
            "02-01-24",
            2,
        ),
        ({"01/01/2024": 1, "01/03/2024": 61}, {"date_format": "%d/%m/%Y"}, "01/02/2024", 32),
        ({"20240101": 1, "20240301": 61}, {"date_format": "%Y%m%d"}, "20240201", 32),
        ({"2011-11": 0, "2012-01": 61}, {}, "2011-12", 30),
        (PER_CENTS, {}, "7%", 7),
        (PER_CENTS, {}, "0.07", 7),
        ({"1": 1, "90": 90, "-9": 5}, {"missing_value": "-9"}, "-9", NAN),
    ],
)
def test_numbers_and_dates_are_read_as_in_training(capsys, values, options, cell, expected):
    model = train_line(values, **options)
    assert_allclose(score(model, f'code,x\n1.10,"{cell}"\n', capsys)[0], expected)
    with warnings.catch_warnings(action="ignore"):
        assert_allclose(model.predict({"x": [cell]}), expected)


@pytest.mark.parametrize(
    ("values", "cell", "cause"),
    [
        (PER_CENTS, "7", "held percentages such as 9%"),
        ({"1": 1, "9": 9}, "7%", "now has percentages such as 7%"),
        ({"$1": 1, "$9": 9}, "€7", "is now in €"),
    ],
)
def test_a_change_of_unit_is_refused(values, cell, cause):
    Path("new.csv").write_text(f"id,x\n1,{cell}\n", encoding="utf-8")
    with pytest.raises(of.OutfoldError, match=cause):
        train_line(values).predict("new.csv")


def test_an_option_overrides_training_and_a_conflict_asks_for_one():
    rows = "".join(f"{x}.000;{z},5;{x}\n" for x, z in zip(range(1, 13), [3, 1, 4] * 4, strict=True))
    Path("old.csv").write_text("x;z;y\n" + rows)
    model = of.cross_validate("y ~ x + z", "old.csv", folds=2).refit()
    Path("new.csv").write_text("x,z\n2.000,1.5\n")
    with pytest.raises(of.OutfoldError, match=r"'2\.000'.*--decimal"):
        model.predict("new.csv")
    with warnings.catch_warnings(action="ignore"):
        assert_allclose(model.predict("new.csv", decimal="."), 0.002, atol=1e-9)


def test_the_exposure_is_read_as_in_training(capsys):
    Path("old.csv").write_text("n;miles\n" + "1;1.000,0\n3;3.000,0\n" * 5)
    of.cross_validate("n ~ 1", "old.csv", family="poisson", exposure="miles", out="run")
    Path("new.csv").write_text("miles,next\n2.000,4.000\n")
    for option, expected in (("", 2), ("--exposure next", 4)):
        printed = outfold(f"predict run new.csv {option}", capsys).out
        assert float(printed.split(",")[-1]) == pytest.approx(expected)


def test_a_probability_names_its_class(capsys):
    pl.DataFrame({"lapsed": ["yes", "no", "no"] * 10, "age": range(30)}).write_csv("old.csv")
    of.cross_validate("lapsed ~ age", "old.csv", family="binomial", folds=2, out="run")
    assert "probability of 'yes'" in outfold("predict run old.csv", capsys).err
