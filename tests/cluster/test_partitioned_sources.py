"""However a table is laid out in partitions, its rows and its model are those of memory."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import outfold as of
from outfold.base.errors import DataError

pytest.importorskip("distributed")

from outfold.cluster.folders import parquet_files

FOLDS = {"folds": "column(fold)"}


@pytest.fixture(scope="module")
def frame():
    rng, rows = np.random.default_rng(0), 600
    area = rng.choice(["town", "city", "farm", "isle"], rows, p=[0.4, 0.3, 0.25, 0.05])
    x, fold = np.round(rng.normal(size=rows), 2), np.arange(rows) % 3
    claims = rng.poisson(np.exp(0.3 * x)) * (area != "isle")
    return pd.DataFrame(
        {
            "area": pd.Categorical(area, ["town", "farm", "isle", "city"]),
            "x": x,
            "fold": fold,
            "claims": claims,
            "once": claims * ((area != "farm") | (fold == 0)),
            "cost": np.where(claims > 0, rng.gamma(2, 100, rows), np.nan),
            "flag": (claims > 0) * 1,
            "code": (claims > 0) + 1,
            "fate": pd.Categorical.from_codes((claims > 1) * 1, ["survived", "died"]),
            "day": pd.date_range("2023-12-25", periods=rows, freq="h", tz="Asia/Tokyo"),
        }
    )


def write(folder, parts):
    folder.mkdir(exist_ok=True, parents=True)
    for number, part in enumerate(parts):
        part.to_parquet(folder / f"part{number}.parquet", index=False)
    return folder


def essentials(result):
    summary = result.to_dict()
    (model,) = summary["models"]
    lines = [
        {key: line[key] for key in ("term", "estimate", "se", "reference")}
        for line in model["coefficients"] or ()
    ]
    scores = {key: model[key] for key in ("cv", "train", "parameters", "aic")}
    return {"rows": summary["rows"], "coefficients": lines, **scores}


@pytest.fixture
def assert_as_in_memory(client, assert_same):
    def compare(model, frame, partitions, **options):
        wanted = of.cross_validate(model, frame, **FOLDS, **options)
        result = of.cross_validate(model, partitions, dask=client, **FOLDS, **options)
        assert_same(essentials(result), essentials(wanted), rel=1e-4)

    return compare


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("claims ~ area + x", {"family": "poisson"}),
        ("claims ~ area + ns(x, 3)", {"family": "poisson"}),
        ("claims ~ area + s(x)", {"family": "poisson"}),
        ("once ~ area + band(x, 2)", {"family": "poisson", "loss": "mse"}),
        ("claims ~ area + credibility(x > 0)", {"family": "poisson"}),
        ("product(claims ~ area, cost ~ x)", {"loss": "mse"}),
        ("flag ~ area + x", {}),
        ("code ~ x", {"family": "binomial"}),
        ("code ~ x", {"event": 1}),
        ("fate ~ x", {}),
        ("x ~ s(day, k=4, by=flag)", {}),
        ("x ~ I(day > '2024-01-09')", {"where": "day >= '2024-01-01' & area < 'isle'"}),
    ],
    ids=str,
)
def test_partitions_give_the_model_of_memory(assert_as_in_memory, frame, tmp_path, model, options):
    frame = frame.sort_values("flag", ignore_index=True)  # The first file has no event.
    folder = write(tmp_path / "table", [frame[:100], frame[100:]])
    assert_as_in_memory(model, frame, folder, **options)


@pytest.mark.slow
def test_a_third_value_in_one_file_makes_the_response_a_number(
    assert_as_in_memory, frame, tmp_path
):
    frame = frame.assign(flag=frame.flag.where(frame.index != 590, 0.5))
    folder = write(tmp_path / "table", [frame[:100], frame[100:]])
    assert_as_in_memory("flag ~ x", frame, folder)


@pytest.mark.slow
def test_a_dask_frame_keeps_its_declared_reference_level(assert_as_in_memory, frame):
    import dask.dataframe

    assert_as_in_memory("x ~ area", frame, dask.dataframe.from_pandas(frame, 3))


@pytest.mark.slow
def test_a_column_may_be_whole_in_only_some_files(assert_as_in_memory, frame, tmp_path):
    parts = [
        frame[:200].assign(x=np.arange(200) % 5),
        frame[200:400].astype({"x": "f4"}),
        frame[400:],
    ]
    whole = pd.concat([parts[0], frame[200:]])
    assert_as_in_memory("claims ~ x", whole, write(tmp_path / "table", parts))


def names(folder):
    return [file.path.name for file in parquet_files(folder)]


def test_a_linked_subfolder_is_read_with_its_own_name(frame, tmp_path):
    write(tmp_path / "table" / "year=2023", [frame])
    (tmp_path / "table" / "year=2024").symlink_to(write(tmp_path / "elsewhere", [frame]))
    assert [file.constants["year"][0] for file in parquet_files(tmp_path / "table")] == [2023, 2024]


@pytest.mark.parametrize(("target", "message"), [("a", "twice"), (".", "twice"), ("b", "nowhere")])
def test_a_link_that_would_repeat_or_lose_rows_is_refused(frame, tmp_path, target, message):
    write(tmp_path / "a", [frame])
    (tmp_path / "link").symlink_to(tmp_path / target)
    with pytest.raises(DataError, match=message):
        parquet_files(tmp_path)


def commit(folder, version, *actions):
    (log := folder / "_delta_log").mkdir(exist_ok=True)
    (log / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def action(kind, number, **fields):
    return {kind: {"path": f"part{number}.parquet", **fields}}


def test_a_delta_table_is_its_current_files(frame, tmp_path):
    write(tmp_path, [frame] * 4)  # The last was never committed.
    commit(tmp_path, 0, action("add", 0), action("add", 1))
    commit(tmp_path, 1, action("remove", 0), action("add", 2))
    assert names(tmp_path) == ["part1.parquet", "part2.parquet"]

    (tmp_path / "_delta_log" / f"{0:020}.json").unlink()
    with pytest.raises(DataError, match="lacks some versions"):
        names(tmp_path)
    checkpoint = pl.DataFrame([action("add", 1), action("add", 2)])
    checkpoint.write_parquet(tmp_path / "_delta_log" / f"{1:020}.checkpoint.parquet")
    commit(tmp_path, 2, action("remove", 2))
    assert names(tmp_path) == ["part1.parquet"]

    commit(tmp_path, 3, action("add", 1, deletionVector={"cardinality": 1}), action("remove", 1))
    with pytest.raises(DataError, match="marks deleted rows"):
        names(tmp_path)
