"""Nothing of the user's is replaced, unless they say so."""

import json
import shutil
import zipfile
from pathlib import Path

import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_line import outfold

import outfold as of

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.fixture
def small(motor):
    return motor.head(12)


def compare(data, model="power ~ age", **options):
    return of.cross_validate(model, data, folds=2, **options)


def contents():
    files = (path for path in Path().rglob("*") if path.is_file() and path.name != "lock")
    return {path: path.read_bytes() for path in files}


def replacing(old, new):
    return lambda path: path.write_bytes(path.read_bytes().replace(old, new, 1))


def add_a_column(path):
    pl.read_csv(path).with_columns(checked=True).write_csv(path)


def edit_a_cell(path):
    workbook = openpyxl.load_workbook(path)
    workbook.active["C1"] = "Checked."
    workbook.save(path)


def add_to_the_archive(path):
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("notes.txt", "Checked.")


def edit_a_value_and_keep_the_metadata(path):
    table = pq.read_table(path)
    edited = table.set_column(3, "observed", pa.array([0.0] * len(table)))
    pq.write_table(edited.replace_schema_metadata(pq.read_metadata(path).metadata), path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "name", "edit"),
    [
        ("report", "r.html", replacing(b"</main>", b"<p>Signed off.</p></main>")),
        ("report", "r.html", replacing(b"<h1>How", b"<h1>HOW")),
        ("report", "r.xlsx", edit_a_cell),
        ("report", "r.xlsx", add_to_the_archive),
        ("predictions", "p.csv", add_a_column),
        ("predictions", "p.csv", replacing(b"\n0,1,", b"\n0,2,")),
        ("predictions", "p.parquet", edit_a_value_and_keep_the_metadata),
    ],
)
def test_an_edited_output_is_kept_until_overwrite_is_given(small, option, name, edit):
    compare(small, **{option: name})
    edit(Path(name))
    edited = contents()
    with pytest.raises(of.OutfoldError, match=r"has been edited.*--overwrite"):
        compare(small, **{option: name})
    assert contents() == edited
    compare(small, **{option: name}, overwrite=True)
    assert contents() != edited
    compare(small, **{option: name})


@pytest.mark.parametrize("name", ["p.csv", "p.parquet"])
def test_an_edit_made_during_the_run_is_kept(small, name):
    def edit_and_fit(X, y):
        Path(name).write_text("Mine.")
        return lambda rows: [0.0] * len(rows)

    compare(small, predictions=name)
    with pytest.raises(of.OutfoldError, match="has been edited") as raised:
        compare(small["power", "age"], edit_and_fit, y="power", predictions=name)
    assert (Path(name).read_text(), raised.value.result.best) == ("Mine.", "edit_and_fit")


def test_the_report_method_keeps_an_edited_file(small):
    result = compare(small)
    result.report("r.xlsx")
    edit_a_cell("r.xlsx")
    with pytest.raises(of.OutfoldError, match="overwrite=True"):
        result.report("r.xlsx")
    result.report("r.xlsx", overwrite=True)
    assert openpyxl.load_workbook("r.xlsx").active["C1"].value is None


def test_overwrite_never_replaces_the_data(small):
    small.write_excel("data.xlsx")
    small.write_csv("data.csv")
    before = contents()
    with pytest.raises(of.OutfoldError, match="it is the input data"):
        compare("data.csv", predictions="data.csv", overwrite=True)
    with pytest.raises(of.OutfoldError, match="it is the input data"):
        compare("data.xlsx").report("data.xlsx", overwrite=True)
    assert contents() == before


def test_a_run_s_table_outlives_it_if_edited_or_used_as_data(small):
    compare(small, out="run")
    (folds := next(Path("run").rglob("folds.parquet"))).write_text("Mine.")
    data = next(Path("run").rglob("predictions.parquet"))
    compare(data, "observed ~ row", out="run", overwrite=True)
    assert set(data.parent.iterdir()) == {data, folds}


@pytest.mark.parametrize(
    ("change", "model", "message"),
    [
        (pl.col("age") + 1, "second: power ~ age", "other data"),
        (pl.col("age"), "second: bonus ~ age", "another response, 'power'"),
    ],
)
@pytest.mark.parametrize("by_save", [False, True])
def test_a_run_is_not_replaced_by_another_study(small, change, model, message, by_save):
    def run_again(**options):
        if by_save:
            compare(small.with_columns(change), model).save("run", **options)
        else:
            compare(small.with_columns(change), model, out="run", **options)

    compare(small, out="run")
    before = contents()
    with pytest.raises(of.OutfoldError, match=f"{message}.*--overwrite"):
        run_again()
    assert contents() == before
    run_again(overwrite=True)
    assert of.load("run").best == "second"


def test_the_same_data_may_be_read_another_way_but_another_sheet_is_other_data(small):
    small.write_csv("data.csv")
    compare(small, out="run")
    compare("data.csv", out="run")
    compare("data.csv", "log(power) ~ bonus", out="run", text="policy", where="age > 20")
    with pytest.importorskip("xlsxwriter").Workbook("book.xlsx") as workbook:
        small.write_excel(workbook, "old")
        small.reverse().write_excel(workbook, "new")
    compare("book.xlsx", sheet="old", out="sheets")
    with pytest.raises(of.OutfoldError, match="other data"):
        compare("book.xlsx", sheet="new", out="sheets")


def test_an_annotated_run_is_kept(small):
    compare(small, out="run")
    run = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(run | {"remark": "Approved."}))
    with pytest.raises(of.OutfoldError, match=r"run\.json has been edited"):
        compare(small, out="run")
    assert of.load("run").best == "power ~ age"


def test_a_run_of_format_1_is_replaced_only_by_its_own_data(motor):
    shutil.copytree(FIXTURES / "format-1", "kept")
    with pytest.raises(of.OutfoldError, match="other data"):
        compare(motor.head(50), "claims ~ age", out="kept/run")
    compare("kept/simulated.csv", "claims ~ age", out="kept/run")
    assert of.load("kept/run").best == "claims ~ age"


def test_saving_waits_its_turn_with_a_running_study(small):
    other, refusals = compare(small), []

    def save_and_fit(X, y):
        with pytest.raises(of.OutfoldError, match="Another outfold process") as raised:
            other.save("run", overwrite=True)
        refusals.append(raised)
        return lambda rows: [0.0] * len(rows)

    compare(small["power", "age"], save_and_fit, y="power", out="run")
    assert refusals
    assert of.load("run").best == "save_and_fit"


def test_an_interrupted_later_run_is_announced_until_one_finishes(small, capsys):
    def interrupted(X, y):
        raise KeyboardInterrupt

    small["power", "age"].write_csv("data.csv")
    compare("data.csv", out="run")
    with pytest.raises(KeyboardInterrupt):
        compare("data.csv", interrupted, y="power", out="run")
    with pytest.warns(UserWarning, match="was interrupted"):
        assert of.load("run").best == "power ~ age"
    for line in ("report run", "predict run data.csv"):
        ran = outfold(line, capsys)
        assert (ran.code, "A later run in 'run' did not finish" in ran.err) == (0, True)
    compare("data.csv", out="run")
    assert "later run" not in outfold("report run", capsys).err


@pytest.mark.slow
def test_partitioned_data_gets_the_same_care(motor):
    distributed = pytest.importorskip("distributed")
    for name, rows in (("first", motor.head(200)), ("second", motor.tail(200))):
        Path(name).mkdir()
        rows.write_parquet(f"{name}/part.parquet")
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        options = {"dask": client, "out": "run", "predictions": "held_out"}
        compare("first", **options)
        compare("first", **options)
        with pytest.raises(of.OutfoldError, match="other data"):
            compare("second", **options)
        edit_a_value_and_keep_the_metadata(next(Path("held_out").iterdir()))
        with pytest.raises(of.OutfoldError, match="holds edited files"):
            compare("first", **options)
        compare("second", **options, overwrite=True)
        Path("held_out/notes.txt").write_text("Mine.")
        with pytest.raises(of.OutfoldError, match="did not write"):
            compare("second", **options, overwrite=True)
