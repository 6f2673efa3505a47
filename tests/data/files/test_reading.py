"""Paths, formats, options and limits."""

import gzip
import io
import json
import subprocess
import sys
from dataclasses import asdict

import polars as pl
import pytest

from outfold.base.errors import DataError
from outfold.data.files import formats
from outfold.data.files.reading import read_table
from outfold.options.reading import ReadOptions


def parquet(**columns):
    saved = io.BytesIO()
    pl.DataFrame(columns).write_parquet(saved)
    return saved.getvalue()


def test_parquet_keeps_its_types(load):
    small = pl.Series([1, 2], dtype=pl.Int8)
    content = parquet(**{" n ": small}, code=["1", "2"], x=[1.5, float("nan")], zone=[7, 8])
    frame = load(content, text=("zone",)).frame
    assert frame.rows() == [(1, "1", 1.5, "7"), (2, "2", None, "8")]
    assert frame["n"].dtype == pl.Int8


@pytest.mark.parametrize("name", ["data[1].csv", "DATA.XLSX", "données"])
def test_a_file_is_known_by_its_content_not_its_name(load, name):
    assert load("a,b\n1,2\n", name).frame.rows() == [(1, 2)]


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    (tmp_path / "claims.csv").touch()
    with pytest.raises(DataError, match=r"no such file. Did you mean 'claims.csv'"):
        read_table(tmp_path / "claim.csv")
    with pytest.raises(DataError, match="folder"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (parquet(a=[1, 2])[:-10], "damaged or incomplete Parquet"),
        (parquet(a=[]), "no rows"),
        (gzip.compress(b"a,b\n1,2\n" * 50)[:-10], "damaged or incomplete gzip"),
        (gzip.compress(bytes(10**6)) * 60, "expands"),
        (b"\xd0\xcf\x11\xe0" + bytes(100), "xls or password"),
        (b"a," * 100_001, "100,000 columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_absurd_file_is_refused(load, content, cause):
    with pytest.raises(DataError, match=cause):
        load(content)


def test_a_file_past_the_size_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(formats, "MAX_BYTES", 5)
    with pytest.raises(DataError, match="larger than the limit"):
        load("a,b\n1,2\n")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sheet", 1.5),
        ("encoding", "klingon"),
        ("encoding", "base64"),
        ("separator", ";;"),
        ("decimal", ";"),
        ("date_format", "dd/mm/yyyy"),
        ("header_row", 0),
        ("header_row", True),
        ("totals", "yes"),
        ("text", [1]),
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(DataError, match=f"--{name.replace('_', '-')} must be"):
        ReadOptions(**{name: value})


def test_options_survive_json():
    options = ReadOptions(separator="tab", header_row=3, text=("id", "zone"))
    assert ReadOptions(**json.loads(json.dumps(asdict(options)))) == options


def test_a_csv_needs_no_other_reader(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("a,b\n1,x\n")
    script = (
        "import sys, pathlib; from outfold.data.files.reading import read_table;"
        "read_table(pathlib.Path(sys.argv[1]));"
        "print(sorted({'python_calamine', 'pandas', 'pyarrow'} & set(sys.modules)))"
    )
    run = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert run.stdout == "[]\n"
