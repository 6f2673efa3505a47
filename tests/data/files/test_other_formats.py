"""Stata, SPSS and SAS files load, and other formats are refused by name."""

import bz2
import gzip
import io
import lzma
import pickle
import sys
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest

import outfold as of
from outfold.base.errors import DataError

FRAME = pd.DataFrame(
    {
        "Y": [1.5, 2.0, None, 4.25],
        "AREA": ["city", "", "town", "city"],
        "START": [date(2024, 1, 31), date(1955, 2, 1), None, date(2024, 3, 1)],
        "GRADE": [3, 1, 2, 1],
    }
)


@pytest.fixture
def readstat():
    return pytest.importorskip("pyreadstat")


@pytest.mark.parametrize("kind", ["dta", "sav", "por", "xport"])
def test_a_statistical_file_gives_its_values(readstat, load, tmp_path, kind):
    getattr(readstat, f"write_{kind}")(FRAME, str(tmp_path / "saved"))
    content = (tmp_path / "saved").read_bytes()
    frame = load(content).frame
    assert frame["Y"].to_list() == [1.5, 2.0, None, 4.25]
    assert frame["START"].to_list() == FRAME["START"].tolist()
    assert (
        of.cross_validate("GRADE ~ AREA", tmp_path / "data.csv", folds="loo").to_dict()["rows"] == 3
    )
    with pytest.raises(DataError, match="damaged"):
        load(content[:250])


@pytest.mark.parametrize("kind", ["dta", "sav"])
def test_value_labels_are_ordered_levels_if_every_value_has_one(readstat, load, tmp_path, kind):
    labels = {"GRADE": {1: "low", 2: "mid", 3: "high"}, "AGE": {99: "refused"}}
    frame = FRAME.assign(AGE=[30, 99, 41, 52])
    getattr(readstat, f"write_{kind}")(frame, str(tmp_path / "saved"), variable_value_labels=labels)
    table = load((tmp_path / "saved").read_bytes(), missing_value="99")
    assert table.frame["GRADE"].to_list() == ["high", "low", "mid", "low"]
    assert table.frame["GRADE"].dtype == pl.Enum(["low", "mid", "high"])
    assert table.frame["AGE"].to_list() == [30, None, 41, 52]
    assert ["'GRADE'" in table.notes[0], "'AGE'" in table.notes[1]] == [True, True]


@pytest.mark.parametrize("version", [114, 118])
@pytest.mark.usefixtures("readstat")
def test_statas_single_precision_meets_a_typed_cut_off(tmp_path, version):
    frame = pd.DataFrame({"x": np.float32([0.1, 0.2, 0.3] * 4), "y": np.arange(12.0)})
    frame.to_stata(tmp_path / "t.dta", write_index=False, version=version)
    result = of.cross_validate("y ~ 1", tmp_path / "t.dta", where="x <= 0.2", folds=2)
    assert result.to_dict()["rows"] == 8


def test_without_the_extra_the_refusal_names_it(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(DataError, match=r"Stata format.*outfold\[readstat\]"):
        load(b"<stata_dta><header>")


def feather():
    pl.DataFrame({"a": [1]}).write_ipc(saved := io.BytesIO())
    return saved.getvalue()


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (gzip.compress(b"X\n\x00\x00\x00\x03\x00\x04"), r"R data file \(RDS\).*write.csv"),
        (gzip.compress(b"RDX3\nX\n\x00\x00\x00\x03"), "RData"),
        (bz2.compress(b"a,b\n1,2\n"), "bzip2"),
        (lzma.compress(b"a,b\n1,2\n"), "xz"),
        (feather(), "Feather"),
        (pickle.dumps([1]), "pickle"),
        (b"SQLite format 3\x00", "SQLite"),
        (b"\x89HDF\r\n", "HDF5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_format_is_refused_by_name(load, content, name):
    with pytest.raises(DataError, match=name):
        load(content)


@pytest.mark.parametrize("name", ["X", "A", "ORCID", "PAR1", "RDA"])
def test_a_column_named_like_a_signature_is_text(load, name):
    assert load(f"{name}\n2\n3\n").frame[name].to_list() == [2, 3]
