"""A rating table's file is a model: it prices as it reads, however a spreadsheet has left it."""

import shutil
import subprocess
from datetime import date, datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from command_line import outfold
from numpy.testing import assert_allclose
from rating_engine import by_hand
from small_study import run, simulate

import outfold as of
from outfold.storage.tariff_reading import read_tariff
from outfold.storage.tariff_writing import TariffFile

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

_steps = pl.col("g") % 5
DATA = simulate(400).with_columns(
    fuel=pl.col("g").mod(3).replace_strict({0: "diesel", 1: "petrol", 2: "=gas"}),
    age=20 + pl.col("g") % 6,
    code="00" + _steps.cast(pl.String),
    relativity=_steps > 2,
    day=date(2024, 1, 1) + pl.duration(days=_steps * 3),
    moment=pl.lit(datetime(2024, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))) + pl.duration(hours=_steps),
    clock=_steps.replace_strict({hour: time(hour, 30) for hour in range(5)}),
    wait=_steps * timedelta(hours=12),
    gappy=pl.when(pl.col("g") % 7 > 0).then("z"),
    blank=pl.when(pl.col("g") % 6 > 0).then("f"),
    cost=pl.col("count") * pl.col("amount"),
    event=pl.col("count") > 0,
)
COUNTS = {"family": "poisson", "exposure": "e"}


def write(model, name, **choices):
    TariffFile(Path(name), [], True).write(model.rating_table(**choices), model, {})
    return name


@pytest.fixture(scope="module")
def model():
    return run({"m": "count ~ fuel + age + cut(x, [-1, 0, 1])"}, DATA, **COUNTS).refit("m")


def change(model, name):
    """Return each row's price from a file, over the model's own."""
    return read_tariff(name).predict(DATA) / model.predict(DATA)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("count ~ 1", COUNTS),
        ("count ~ fuel * h + code + relativity + poly(x, 2) + cut(z, [1]) * age", COUNTS),
        ("count ~ day + factor(age) + gappy + blank", COUNTS | {"missing": "fill"}),
        ("count ~ moment + clock:h + wait:f", COUNTS),
        ("product(count ~ fuel + t, cost ~ h + t)", {"family": "tweedie", "exposure": "e"}),
        ("event ~ fuel + age", {}),
        ("cap(sqrt(amount) ~ fuel + age, at=3)", {}),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_an_unedited_file_prices_as_its_tables_do(text, options):
    fitted = run({"m": text}, DATA, **options).refit("m")
    rating, expected = fitted.rating_table(), fitted.predict(DATA)
    if rating.largest_error > 0 and rating.link == "log":
        expected = by_hand(rating, DATA.select(*rating.base_levels)) * DATA["e"].to_numpy()
    for name in ("rates.csv", "rates.xlsx"):
        tariff = read_tariff(write(fitted, name))
        assert_allclose(tariff.predict(DATA), expected, rtol=1e-9)
        assert tariff.fitted.notes == ()


def test_a_csv_takes_the_edits_that_people_make(model):
    lines = pd.read_csv(write(model, "rates.csv")).astype({"relativity": object})
    diesel = lines.loc[lines["fuel"] == "diesel", "relativity"].item()
    lines.loc[lines["fuel"] == "diesel", ["fuel", "relativity"]] = ["Diesel ", f"{110 * diesel}%"]
    upper = lines[lines["x_up_to"] == 1].assign(x_above=0.5)
    lines.loc[lines["x_up_to"] == 1, "x_up_to"] = 0.5
    lines = pd.concat([lines, upper.assign(relativity=2 * upper["relativity"])])
    lines.insert(1, "why", "agreed; see minutes")
    lines = lines.drop(columns=["lower", "note"]).sort_values("weight")
    lines["relativity"] = lines["relativity"].astype(str).str.replace(".", ",")
    Path("edited.csv").write_text(
        "Motor, 2025\n\n" + lines.to_csv(sep=";", decimal=",", index=False)
    )
    expected = np.where(DATA["fuel"] == "diesel", 1.1, 1) * np.where(
        DATA["x"].is_between(0.5, 1), 2, 1
    )
    assert_allclose(change(model, "edited.csv"), expected)


def edited(model, edit):
    book = openpyxl.load_workbook(write(model, "rates.xlsx"))
    edit(book)
    book.save("edited.xlsx")
    return "edited.xlsx"


def test_a_workbook_takes_the_edits_that_people_make(model):
    def edit(book):
        book["summary"]["B3"] = 2 * book["summary"]["B3"].value
        book.copy_worksheet(book["fuel"]).title = "old fuel"
        book["age"]["B2"] = str(3 * book["age"]["B2"].value)
        book["age"].insert_cols(2)
        book["age"]["B1"], book["age"]["B4"], book["age"]["A20"] = "why", "as agreed", "Signed off"
        book["age"].insert_rows(1, 2)
        book["age"].title = "driver's age"

    assert_allclose(change(model, edited(model, edit)), np.where(DATA["age"] == 20, 6, 2))
    assert "'old fuel'" in read_tariff("edited.xlsx").fitted.notes[0]


def typing(sheet, **cells):
    def edit(book):
        for address, value in cells.items():
            book[book.sheetnames[-1] if sheet == "cut" else sheet][address] = value

    return edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda book: book["age"].delete_rows(4), "gap next to cell A3 of sheet 'age'.*age 22"),
        (
            lambda book: book["fuel"].delete_rows(3),
            "gap .* sheet 'fuel'.*no line holds fuel diesel",
        ),
        (typing("cut", B3=-0.5), "gap next to cell A3 of sheet 'cut.*over -0.5 up to 0"),
        (typing("cut", B3=0.5), "overlap: x over 0 up to 0.5 .* cell A3 .* cell A4"),
        (typing("cut", B3=-3), "Cell B3 .* cannot end before"),
        (
            typing("fuel", A5="DIESEL", B5=1),
            "duplicate line: fuel diesel .* cell A5 of sheet 'fuel'",
        ),
        (typing("fuel", B3="tbc"), "Cell B3 of sheet 'fuel' holds 'tbc'"),
        (typing("fuel", B3=None), "Cell B3 of sheet 'fuel' is empty"),
        (typing("fuel", B3=-0.1), "Cell B3 .* below 0"),
        (typing("fuel", B3="+10%"), "as 110%"),
        (typing("fuel", B3="=B2*2"), "Cell B3 .* no saved result"),
        (typing("fuel", B1="factor"), "sheet 'fuel' is headed 'relativity'"),
        (typing("age", A3="21-25"), "Cell A3 of sheet 'age' holds '21-25'"),
        (typing("price", B11=9), "Cell B11 of sheet 'price' .* cell B3 of sheet 'summary'"),
        (lambda book: book.remove(book["summary"]), "copy it back from the original"),
        (typing("fuel", A3="deisel"), "holds fuel diesel. Add one. If 'deisel' in cell A3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named_by_its_sheet_and_cell(model, edit, message):
    with pytest.raises(of.OutfoldError, match=message):
        read_tariff(edited(model, edit))


def test_a_fault_in_a_csv_is_named_by_its_cell(model):
    text = Path(write(model, "rates.csv")).read_text()
    Path("rates.csv").write_text(text.replace("\nage,,21,", "\nagee,,21,"))
    with pytest.raises(of.OutfoldError, match=r"Cell A7 \(line 7.* Did you mean 'age'"):
        read_tariff("rates.csv")


def test_rows_without_a_line_of_their_own_get_a_warning(model):
    tariff = read_tariff(write(model, "rates.csv"))
    rows = DATA.head(1)[[0, 0, 0]].with_columns(
        age=pl.Series([25.0, 99.0, 21.5]), fuel=pl.lit("coal")
    )
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        oldest, older, between = tariff.predict(rows)
    assert oldest == older == pytest.approx(by_unseen_level(model, rows))
    assert np.isnan(between)
    said = " ".join(str(warning.message) for warning in caught)
    assert all(words in said for words in ("nearest line", "'coal'", "no line for '21.5'"))


def by_unseen_level(model, rows):
    with pytest.warns(UserWarning, match="new level"):
        return model.predict(rows.head(1))[0]


def test_an_edit_that_changes_no_price_is_pointed_out():
    text = "product(count ~ fuel + s(age, t, k=9), cost ~ fuel)"
    fitted = run({"m": text}, DATA, family="tweedie", exposure="e").refit("m")
    lines = pd.read_csv(write(fitted, "rates.csv", bands={"age": 3}, round=0.05))
    assert read_tariff("rates.csv").fitted.notes == ()
    lines.loc[lines["fuel"] == "diesel", "severity"] *= 1.5
    lines.loc[lines.index[lines["zone"] == 1][0], "zone"] = 3
    lines.to_csv("rates.csv", index=False)
    parts, zones = read_tariff("rates.csv").fitted.notes
    assert "times the severity" in parts
    assert "its zone" in zones


def test_a_misplaced_decimal_mark_is_pointed_out_once(model):
    lines = pd.read_csv(write(model, "rates.csv"))
    lines.loc[lines["fuel"] == "diesel", "relativity"] *= 100
    lines.loc[lines["age"] == 21, "relativity"] = 0
    lines.loc[lines["age"] == 22, "relativity"] *= 2
    lines.to_csv("rates.csv", index=False)
    (note,) = read_tariff("rates.csv").fitted.notes
    assert note.startswith("In 2 lines")
    assert "decimal mark" in note


def test_a_csv_that_r_has_saved_prices_with_no_fit(model):
    pd.read_csv(write(model, "rates.csv")).to_csv("rates.csv", na_rep="NA")
    assert_allclose(of.Tariff("rates.csv").predict(DATA), model.predict(DATA))


def test_a_product_with_a_new_slope_has_no_frequency_but_knows_its_rows(capsys):
    options = {"family": "tweedie", "exposure": "e", "folds": 2}
    rows = DATA.select("count", "cost", "e", "x")
    rows.tail(200).write_csv("new.csv")
    of.cross_validate("product(count ~ x, cost ~ 1)", rows.head(200), out="run", **options)
    assert "times a severity of" in outfold("tariff run", capsys).out
    of.validate("run", "new.csv", folds=2, out="check")
    printed = " ".join(outfold("tariff check -m recalibrated --bands x=3", capsys).out.split())
    assert "severity" not in printed
    assert "deviance goes from" in printed


def test_a_study_scores_the_edit_and_keeps_the_table_as_it_was(model):
    diesel = 1.07 * model.rating_table().tables["fuel"].filter(fuel="diesel")["relativity"].item()
    models = {"fitted": model, "edited": of.Tariff(edited(model, typing("fuel", B3=diesel)))}
    result = of.cross_validate(models, DATA, baseline="fitted", folds=2, out="run", **COUNTS)
    assert all(line["in_sample"] for line in result.summary["models"])
    moves = result.exhibit("dislocation").table
    assert moves["segment"].to_list() == ["-2% to +2%", "+5% to +10%"]
    prices = read_tariff("edited.xlsx").predict(DATA)

    edited(model, typing("fuel", B3=2 * diesel))
    assert_allclose(of.load("run").refit("edited").predict(DATA), prices)
    again = of.cross_validate(models, DATA, baseline="fitted", folds=2, out="run", **COUNTS)
    assert again.exhibit("dislocation").table["segment"][-1] == "above +100%"


def test_a_study_says_what_it_made_of_the_file_and_needs_only_its_keys(model):
    file = edited(model, lambda book: book.remove(book.worksheets[-1]))
    rows = DATA.drop("x").with_columns(pl.col("age") + 1, pl.col("fuel").replace("=gas", "coal"))
    result = of.cross_validate(f"tariff('{file}')", rows, folds=2, **COUNTS)
    notes = {note["code"]: note["message"] for note in result.summary["notes"]}
    assert "was removed" in notes["file"]
    assert notes["outside_table"].endswith("age = 26.")
    assert notes["not_in_table"].endswith("fuel = 'coal'.")


def test_the_commands_export_and_price(capsys):
    DATA.select("count", "e", "fuel", "x").write_csv("data.csv")
    of.cross_validate("count ~ fuel + x", "data.csv", folds=2, out="run", **COUNTS)
    exported = outfold("tariff run --bands x=3 --round 0.01 --out rates.xlsx", capsys)
    assert "deviance goes from" in " ".join(exported.out.split())
    assert outfold("predict rates.xlsx data.csv --predictions priced.csv", capsys).code == 0
    rating = of.load("run").refit().rating_table(bands={"x": 3}, round=0.01)
    assert_allclose(
        pl.read_csv("priced.csv")["prediction"],
        by_hand(rating, DATA.select(*rating.base_levels)) * DATA["e"],
    )


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("soffice"), reason="It needs LibreOffice.")
def test_after_libreoffice_the_sheet_and_the_file_give_one_price(model):
    def edit(book):
        book["summary"]["B3"], book["summary"]["B4"] = "=0.1*3", 1.5
        book["age"].append([26, "=ROUND(B7*1.2,2)"])
        book["price"]["B5"], book["price"]["B6"] = "coal", 40

    profile = f"-env:UserInstallation={Path('profile').absolute().as_uri()}"
    files = [edited(model, edit), write(model, "list.csv")]
    command = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", "done", *files]
    subprocess.run(command, check=True, capture_output=True, timeout=200)
    assert_allclose(change(model, "done/list.xlsx"), 1)
    sheet = openpyxl.load_workbook("done/edited.xlsx", data_only=True)["price"]
    risk = {"fuel": ["coal"], "age": [40], "x": [sheet["B7"].value], "e": [1]}
    with pytest.warns(UserWarning, match="nearest line|new level"):
        price = read_tariff("done/edited.xlsx").predict(risk).item()
    assert price == pytest.approx(sheet.cell(sheet.max_row, 2).value)
    assert price == pytest.approx(0.45 * round(1.2 * model.rating_table().tables["age"][-1, 1], 2))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_csv_in_another_encoding_is_read_once_that_is_named(encoding, capsys):
    rows = DATA.select("count", "e", pl.col("fuel").replace("diesel", "électrique"))
    rows.write_csv("new.csv")
    fitted = run({"m": "count ~ fuel"}, rows, **COUNTS).refit("m")
    file = Path(write(fitted, "rates.csv"))
    file.write_bytes(file.read_bytes().decode().encode(encoding))
    assert "Save it as CSV UTF-8" in outfold("predict rates.csv new.csv", capsys).err
    text = f"tariff('rates.csv', encoding={encoding.replace('-', '_')})"
    assert_allclose(run({"m": text}, rows, **COUNTS).refit("m").predict(rows), fitted.predict(rows))


def test_an_open_band_holds_any_number(model):
    tariff = of.Tariff(write(model, "rates.csv"))
    of.cross_validate({"t": tariff}, DATA, folds=2, out="run", **COUNTS)
    for priced in (tariff, of.load("run").refit()):
        with pytest.warns(UserWarning, match="'x' is outside its training range") as caught:
            priced.predict(DATA.head(1).with_columns(x=50.0))
        assert len(caught) == 1


def test_an_edited_base_frequency_is_pointed_out():
    fitted = run(
        {"m": "product(count ~ x, cost ~ 1)"}, DATA, family="tweedie", exposure="e"
    ).refit()

    def edit(book):
        next(row for row in book["summary"] if row[0].value == "Base frequency")[1].value *= 2

    lines = pd.read_csv(write(fitted, "rates.csv"))
    lines.loc[0, "frequency"] *= 2
    lines.to_csv("rates.csv", index=False)
    for name in ("rates.csv", edited(fitted, edit)):
        (note,) = read_tariff(name).fitted.notes
        assert "Only the base rate is used" in note
