"""A new file is read by what the model saw in training, in Python as by the command."""

import io
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command_line import outfold
from numpy.testing import assert_allclose

import outfold as of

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


def test_text_passes_a_column_through_as_written(capsys):
    train({"city": 1, "town": 3})
    Path("new.csv").write_text("share,code\n5%,city\nNA,town\n")
    lines = outfold("predict run new.csv --text share", capsys).out.splitlines()
    assert [line.split(",")[1] for line in lines] == ["share", "5%", "NA"]


def test_a_probability_names_its_class(capsys):
    pl.DataFrame({"lapsed": ["yes", "no", "no"] * 10, "age": range(30)}).write_csv("old.csv")
    of.cross_validate("lapsed ~ age", "old.csv", family="binomial", folds=2, out="run")
    assert "probability of 'yes'" in outfold("predict run old.csv", capsys).err
