"""A workbook gives the values that its cells hold, and hides nothing that they lack."""

import io
import zipfile
from datetime import date, datetime

import openpyxl
import pytest
import xlsxwriter

from outfold.base.errors import DataError

TABLE = [["name", "x"], ["a", 1], ["b", 2], ["c", 5]]


def workbook(edit=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if edit:
        edit(book.worksheets[0])
    saved = io.BytesIO()
    book.save(saved)
    return saved.getvalue()


def column(*cells):
    return workbook(data=[["name", "x"], *([f"r{i}", cell] for i, cell in enumerate(cells))])


@pytest.mark.parametrize(
    "cells",
    [
        [1, 20, -3],
        [1.234, 1e-12, 0.123456789012345, 1e20],
        [True, False],
        ["007", "012"],
        [date(2024, 1, 2), date(1955, 3, 4), date(1850, 6, 7)],
        [datetime(2024, 1, 2, 3, 4, 5), datetime(2024, 1, 2)],
        ["EU", "NA", "AS"],
    ],
    ids=str,
)
def test_stored_values_come_back_exactly(load, cells):
    table = load(column(*cells))
    assert table.faults == {}
    assert table.frame["x"].to_list() == cells


def test_stored_numbers_do_not_follow_the_decimal_mark_of_text(load):
    assert load(column(1.234, "2,5", "1.234")).frame["x"].to_list() == [1.234, 2.5, 1234]


def test_an_error_in_another_language_is_located(load):
    def in_german(sheet):
        sheet["B3"] = "#ÜBERLAUF!"
        sheet["B3"].data_type = "e"

    assert "'#ÜBERLAUF!' in cell B3" in load(workbook(in_german, data=TABLE)).faults["x"]


def test_not_available_is_missing(load):
    assert load(column(1, "#N/A", "NA", 4)).frame["x"].to_list() == [1, None, None, 4]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*range(1500), "tbc"], "'tbc' in cell B1502"),
        ([1, "#DIV/0!", 4], "'#DIV/0!' in cell B3"),
        ([1, "=B2*2", 4], "no saved result in cell B3"),
        ([1, True, 4], "'true' in cell B3"),
        ([1, date(2024, 1, 2), 4], "in cell B3"),
        ([date(2024, 1, 2), "13/02/2024"], "swapped"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_cell_that_is_not_what_it_seems_is_named(load, cells, message):
    assert message in load(column(*cells)).faults["x"]


@pytest.mark.parametrize("results", [(2, 0), None])
def test_formulas_count_only_with_their_results(load, results):
    saved = io.BytesIO()
    with xlsxwriter.Workbook(saved) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "x"])
        for row, result in enumerate(results or (0, 0), 1):
            sheet.write(row, 0, 2 - row)
            sheet.write_formula(row, 1, f"=A{row + 1}*2", None, result)
    table = load(saved.getvalue())
    if results:
        assert table.frame["x"].to_list() == [2, 0]
    else:
        assert "no saved result in cell B2 (and 1 more)" in table.faults["x"]


def test_cells_of_an_offset_table_keep_their_addresses(load):
    rows = [[], [None, None, "Claims"], [], *([None, None, *row] for row in TABLE)]
    table = load(workbook(data=[*rows, [None, None, "d", "#REF!"]]))
    assert table.frame["name"].to_list() == ["a", "b", "c", "d"]
    assert "cell D8" in table.faults["x"]
    assert "row 2" in table.notes[0]


def test_a_merged_value_belongs_to_each_of_its_rows(load):
    table = load(workbook(lambda sheet: sheet.merge_cells("A2:A3"), data=TABLE))
    assert table.frame["name"].to_list() == ["a", "a", "c"]


def test_hidden_rows_are_read_and_noted(load):
    def hide(sheet):
        sheet.row_dimensions[3].hidden = True

    table = load(workbook(hide, data=TABLE))
    assert table.frame.height == 3
    assert "Hidden" in table.notes[0]


def test_a_cover_sheet_is_passed_over_with_a_note(load):
    table = load(workbook(cover=[["Claims study"], ["Draft"]], data=TABLE, blank=[]))
    assert table.frame["x"].to_list() == [1, 2, 5]
    assert table.notes == ("Read sheet 'data', not 'cover'; --sheet chooses another.",)


def test_several_tables_need_the_sheet_option(load):
    content = workbook(motor=TABLE, home=[["name", "x"], ["z", 9]])
    with pytest.raises(DataError, match=r"'motor', 'home'.*--sheet"):
        load(content)
    assert load(content, sheet="Home").frame["x"].to_list() == [9]
    with pytest.raises(DataError, match="Did you mean 'motor'"):
        load(content, sheet="moter")


def test_a_far_stray_cell_is_refused_before_it_fills_memory(load):
    content = workbook(lambda sheet: sheet.cell(1_000_000, 16_000, "x"), data=TABLE)
    with pytest.raises(DataError, match="1,000,000 rows and 16,000 columns"):
        load(content)


def test_an_empty_or_damaged_workbook_is_refused(load):
    with pytest.raises(DataError, match="empty"):
        load(workbook(data=[]))
    with pytest.raises(DataError, match="damaged workbook"):
        load(workbook(data=TABLE)[:-200])


@pytest.mark.parametrize(("size", "cause"), [(10, "not an xlsx"), (60_000_000, "expands")])
def test_other_archives_are_refused(load, size, cause):
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.csv", bytes(size))
    with pytest.raises(DataError, match=cause):
        load(saved.getvalue())
