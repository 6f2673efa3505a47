import os
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import outfold as of

pytestmark = pytest.mark.usefixtures("in_a_new_folder")


@pytest.fixture
def small(motor):
    return motor.head(12)


def compare(data, model="power ~ age", **options):
    return of.cross_validate(model, data, folds=2, **options)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(("name", "read"), [("p.csv", pl.read_csv), ("p.parquet", pl.read_parquet)])
def test_the_predictions_file_holds_the_predictions(small, name, read):
    predictions = compare(small, predictions=name).predictions
    assert_frame_equal(read(name), predictions, check_dtypes=False, check_exact=True)


def test_nothing_is_written_unless_a_path_is_given(small):
    assert compare(small).exhibits
    assert contents() == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"predictions": "p.csv", "report": "r.html"},
        {"predictions": "p.parquet", "report": "r.xlsx"},
        {"out": "runs/one", "report": "runs/one/r.html", "predictions": "runs/p.csv"},
    ],
)
def test_a_rerun_replaces_its_own_output(small, options):
    compare(small, **options)
    before = contents()
    compare(small, "power ~ bonus", **options)
    for name in ("predictions", "report"):
        assert Path(options[name]).read_bytes() != before[Path(options[name])]
    assert len(list(Path().glob("runs/one/tables-*"))) == ("out" in options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"predictions": "data.csv"}, "it is the input data"),
        ({"predictions": "link.csv"}, "it is the input data"),
        ({"predictions": "mine.csv"}, "outfold did not write"),
        ({"predictions": "mine.parquet"}, "outfold did not write"),
        ({"report": "mine.html"}, "outfold did not write"),
        ({"report": "mine.xlsx"}, "outfold did not write"),
        ({"report": "nowhere/r.html"}, "no folder 'nowhere'"),
        ({"report": "r.pdf"}, "print the page"),
        ({"predictions": "p.txt"}, ".csv or .parquet"),
        ({"report": True}, "must be a path"),
        ({"out": "."}, "files that outfold did not write"),
        ({"out": "data.csv"}, "not a folder"),
        ({"out": "other"}, "or is not one that outfold wrote"),
        ({"out": "x.html", "report": "x.html"}, "both a file and"),
    ],
)
def test_a_bad_output_is_refused_before_any_work_and_nothing_is_lost(small, options, message):
    small.write_csv("data.csv")
    small.write_csv("mine.csv")
    small.write_parquet("mine.parquet")
    small.write_excel("mine.xlsx")
    Path("link.csv").symlink_to("data.csv")
    Path("mine.html").write_text("<p>Mine</p>")
    Path("other").mkdir()
    Path("other/run.json").write_text("{}")
    before = contents()
    with pytest.raises(of.OutfoldError, match=message):
        compare("data.csv", "power ~ no_such_column", **options)
    assert contents() == before


def test_earlier_predictions_used_as_data_are_not_replaced(small):
    compare(small, predictions="p.csv")
    with pytest.raises(of.OutfoldError, match="it is the input data"):
        compare("p.csv", "observed ~ row", predictions="p.csv")


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("files_written", [0, 3])
def test_a_write_that_fails_leaves_the_earlier_run_whole(small, monkeypatch, fault, files_written):
    compare(small).save("run")
    before, later, calls = contents(), compare(small, "power ~ bonus"), []

    def fsync(descriptor):
        calls.append(descriptor)
        if len(calls) > files_written:
            raise fault

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises((of.OutfoldError, KeyboardInterrupt)):
        later.save("run")
    assert contents() == before
    assert of.load("run").best == "power ~ age"


def test_saving_again_keeps_the_files_that_a_user_added(small):
    compare(small, out="run")
    (added := next(Path("run").glob("tables-*")) / "notes.txt").write_text("Mine.")
    compare(small, out="run")
    assert added.read_text() == "Mine."
