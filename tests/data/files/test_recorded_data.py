"""The data of a run saved by release 0.1.0 is still recognised, however it is read today."""

import hashlib
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from outfold.data.fingerprints import load_recorded
from outfold.options.reading import ReadOptions


def parquet(frame):
    frame.to_parquet("t.parquet")
    return "t.parquet"


def text(**columns):
    BASE.assign(**columns).to_csv("t.csv", index=False)
    return "t.csv"


ROW = np.arange(12)
BASE = pd.DataFrame({"x": ROW % 5, "y": ROW * 7 % 11})
SOURCES = {
    "ordered": lambda: BASE.assign(q=pd.Categorical(list("abc") * 4, list("cba"), ordered=True)),
    "single": lambda: BASE.assign(q=np.float32(ROW / 10)),
    "blank": lambda: BASE.assign(q=["", "a", " "] * 4),
    "long": lambda: BASE.assign(q=2**60 + ROW),
    "decimal": lambda: BASE.assign(q=[Decimal(int(row)) / 8 for row in ROW]),
    "marker": lambda: BASE.assign(q=[1.5, "n/a", 2] * 4),
    "offset": lambda: BASE.assign(q=pd.date_range("2024-01-01", periods=12, tz="+05:30")),
    "stored index": lambda: parquet(BASE.set_axis(ROW**2)),
    "numbered categories": lambda: parquet(BASE.assign(q=pd.Categorical(ROW % 3))),
    "offset in text": lambda: text(q=[f"2024-01-{row + 1:02d} 10:00+10:00" for row in ROW]),
    "dotted": lambda: text(q=["1.250", "850"] * 6),
    "fiscal": lambda: text(q=["2008/09", "2009/10"] * 6),
}
# What that release stored for each.
HASHES = {
    "ordered": "4f5aaeb56650c63640b548d22c6bec00e1e06b4093a84fb55b2c3e4f9596564b",
    "single": "e53501a607bf13c1b66330ca44aeb916539dccf3140a60dffe9c6bdee31788b0",
    "blank": "05f4024cbab0721b8b9d9ee4f878fe87a675bb4db4b959fd83a331cac1c411e3",
    "long": "56ebfb4001db134b17d59676af65fcfb8d2491b3816dfac011a727511b965f08",
    "decimal": "8f8994377218c745e68ceadfea86a6da98c98d1a4634dfbb0cc47636d1581583",
    "marker": "7b52561cae3a78f477c527f5011b24a5ca9ae289494206f1dab07b5d78b1270e",
    "offset": "3d5db5a7e29d448ebdee38a487ecea7160cc94aaa5756b7be0215d64627876b0",
    "stored index": "a76fde73669f281393b759a4ed6baf17d81fa0aae4587f11875cf64efa9b9839",
    "numbered categories": "730f8712a6a219251da9dca4de78f127e52b9eb9e9b5b2a1ee80b36d383c1123",
    "offset in text": "82e7f31a6eb4c6dfbd07d63b4f7bdfd8b9bf726c11f5a8d57f8b7aadd4e8eebf",
    "dotted": "6c19336243465824f58f4cb68aca785202dcc3076d8d750e472287730ea89431",
    "fiscal": "2b185c674802bd4fcaad7603401aadc62d88eddd9bf123515da042db7d72ebe0",
}


@pytest.mark.parametrize("case", SOURCES)
def test_recorded_data_is_recognised_and_other_data_is_not(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, options = SOURCES[case](), ReadOptions()
    # Only a fiscal year, then a month, is known by the file's bytes alone.
    file_hash = hashlib.sha256(Path(source).read_bytes()).hexdigest() if case == "fiscal" else None
    table, is_recorded = load_recorded(source, options, HASHES[case], file_hash)
    assert is_recorded
    assert table.faults == {}
    assert not load_recorded(source, options, HASHES[case][::-1], "0" * 64)[1]
