"""From the bytes of an xlsx workbook to the grid of one sheet.

fastexcel gives null alike for an empty cell, an error, a merged cell and a formula that was never
calculated. It knows nothing of hidden rows, and takes memory for a sheet before it gives its size.
So these are read from the sheet's XML, which is searched as bytes for just those few marks: an XML
parser would make a Python object of every cell.
"""

import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import reduce
from typing import Literal, TypeAlias
from xml.etree import ElementTree

import fastexcel
import numpy as np
import polars as pl

from outfold.base.arrays import Mask
from outfold.base.errors import DataError, list_some, suggest
from outfold.data.files.formats import check_shape, check_unpacked
from outfold.data.files.grid import TextGrid, column_letters, trim
from outfold.data.files.spelling import STORED_DATE, UNCALCULATED

_DAMAGE = (
    fastexcel.FastExcelError,
    zipfile.BadZipFile,
    zlib.error,
    ElementTree.ParseError,
    EOFError,
    KeyError,
    RuntimeError,
)
_MOST_HOURS = 48  # A night shift's times may run on past midnight.

Cell: TypeAlias = tuple[int, int, str]
"""A row and a column, from 0, and the text shown there."""

NO_RESULT = "has a formula with no saved result. Recalculate the workbook and save it."
_ADDRESS = re.compile(rb'\br="([A-Z]{1,3})([0-9]+)"')
_VALUE = re.compile(rb"<(?:\w+:)?v(?: [^>]*)?>([^<]+)")
_MERGE = re.compile(rb'mergeCell ref="([A-Z]+)([0-9]+):[A-Z]+([0-9]+)"')


def read_workbook(data: bytes, sheet: str | None, notes: list[str]) -> TextGrid:
    """Return the cells of the sheet named, or of the only sheet that holds a table."""
    try:
        book = _Workbook(data)
        name = _choose_sheet(book, notes) if sheet is None else _find_sheet(book, sheet)
        return _read_sheet(book, name, notes)
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0]
        raise DataError(f"It is a damaged workbook ({cause}). Save it again.") from None


class _Workbook:
    """The sheets of a workbook, as values and as XML."""

    def __init__(self, data: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        check_unpacked(len(data), sum(part.file_size for part in self._archive.infolist()))
        if "xl/workbook.xml" not in self._archive.namelist():
            raise DataError(
                "It is a zip archive but not an xlsx workbook. Unzip it, or save the table as "
                "xlsx or CSV."
            )
        index = ElementTree.fromstring(self._archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(self._archive.read("xl/_rels/workbook.xml.rels"))
        targets = {link.attrib["Id"]: link.attrib["Target"] for link in links}
        self.awaits_calculation = any(
            settings.get("fullCalcOnLoad") in ("1", "true")
            for settings in index.iterfind("{*}calcPr")
        )
        counts_from_1904 = any(
            settings.get("date1904") in ("1", "true")
            for settings in index.iterfind("{*}workbookPr")
        )
        self.day_zero = datetime(1904, 1, 1) if counts_from_1904 else datetime(1899, 12, 31)
        self.parts: dict[str, str] = {}
        self.visible: list[str] = []
        for sheet in index.iterfind(".//{*}sheet"):
            name = sheet.attrib["name"]
            link = next((value for key, value in sheet.items() if key.endswith("}id")), "")
            if "chartsheets/" in (target := targets[link]):
                continue
            self.parts[name] = target[1:] if target.startswith("/") else f"xl/{target}"
            if sheet.get("state", "visible") == "visible":
                self.visible.append(name)
        self._reader = fastexcel.read_excel(data)
        self._text: dict[str, pl.DataFrame] = {}

    def xml(self, name: str) -> bytes:
        return self._archive.read(self.parts[name])

    def text(self, name: str) -> pl.DataFrame:
        """Return a sheet's cells as text, in which numbers are rounded to nine decimals."""
        if name not in self._text:
            check_shape(*extent(self.xml(name)))
            self._text[name] = self.load(name, "string").to_polars()
        return self._text[name]

    def load(
        self, name: str, kind: Literal["string", "float", "boolean", "duration"]
    ) -> fastexcel.ExcelSheet:
        """Return a sheet's cells as one type, from row 1 and from its first used column."""
        return self._reader.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)

    def types_in_row(self, name: str, row: int, columns: list[int]) -> dict[int, str]:
        """Return the type that fastexcel gives each of some cells of one row."""
        sheet = self._reader.load_sheet(
            name,
            header_row=None,
            skip_rows=row,
            n_rows=1,
            schema_sample_rows=1,
            use_columns=lambda column: column.index in columns,
        )
        return {column.index: column.dtype for column in sheet.selected_columns}


def _find_sheet(book: _Workbook, wanted: str) -> str:
    for name in book.parts:
        if name.strip().casefold() == wanted.strip().casefold():
            return name
    raise DataError(f"It has no sheet {wanted!r}. {suggest(wanted, book.parts)}")


def _choose_sheet(book: _Workbook, notes: list[str]) -> str:
    """Return the one visible sheet that is most like a table, leaving notes and covers aside."""

    def likeness(name: str) -> int:
        cells = book.text(name)
        if cells.is_empty():
            return 0
        rows = cells.filter(pl.sum_horizontal(pl.all().is_not_null()) > 1)
        return 2 if rows.height > 1 else 1

    ranks = {name: likeness(name) for name in book.visible or book.parts}
    best = [name for name, rank in ranks.items() if rank and rank == max(ranks.values())]
    if not best:
        raise DataError("Its visible sheets are empty.")
    if len(best) > 1:
        raise DataError(
            f"Several sheets could hold the data: {list_some(best, 20)}. Choose one with --sheet."
        )
    if others := [name for name in book.parts if name != best[0] and ranks.get(name) != 0]:
        notes.append(f"Read sheet {best[0]!r}, not {list_some(others)}; --sheet chooses another.")
    return best[0]


def _read_sheet(book: _Workbook, name: str, notes: list[str]) -> TextGrid:
    """Return a sheet's cells: fastexcel's values, with what only the XML shows."""
    text = book.text(name)
    if text.is_empty():
        raise DataError(f"Sheet {name!r} is empty.")
    columns, stored, first = _read_values(book, name, text)
    xml = book.xml(name)
    _fill_unread(columns, first, unread_cells(xml, book.awaits_calculation))
    for position, merged in merged_cells(xml):
        # A value merged over several rows belongs to each of them.
        index, below = position - first, range(merged.start + 1, min(merged.stop, text.height))
        if below and 0 <= index < len(columns):
            columns[index].scatter(list(below), columns[index][merged.start])
            stored[below, index] = stored[merged.start, index]
    if hidden := count_hidden_rows(xml):
        notes.append(f"Hidden or filtered rows were read with the rest ({hidden:,} of them).")

    table = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    lines = np.arange(1, text.height + 1)
    return TextGrid("workbook", trim(table), lines, first + np.arange(text.width), stored=stored)


def _read_values(
    book: _Workbook, name: str, text: pl.DataFrame
) -> tuple[list[pl.Series], Mask, int]:
    """Return the columns with numbers in full, which cells store one, and the first's position.

    fastexcel reads a column as one type, so the sheet is read as each, and the cells are merged.
    """
    floats = book.load(name, "float")
    first = floats.selected_columns[0].absolute_index
    # Only stored numbers and truth values can be read as "boolean"; text gives null.
    numbers, truths = floats.to_polars(), book.load(name, "boolean").to_polars()
    columns, stored = [], np.zeros(text.shape, dtype=bool)
    for index, (cells, number, truth) in enumerate(zip(text, numbers, truths, strict=True)):
        is_number = truth.is_not_null() & ~cells.is_in(["true", "false"]).fill_null(True)
        columns.append(number.cast(pl.String).str.strip_suffix(".0").zip_with(is_number, cells))
        stored[:, index] = is_number.to_numpy()

    for index, days in _durations(book, name, text).items():
        columns[index] = days.cast(pl.String).zip_with(days.is_not_null(), columns[index])
        stored[:, index] |= days.is_not_null().to_numpy()

    columns = [_with_clock_times(cells, book.day_zero) for cells in columns]
    return columns, stored, first


def _with_clock_times(cells: pl.Series, day_zero: datetime) -> pl.Series:
    """Return a column with its times of day as ``09:30:00``. They come as dates of day zero."""
    if not cells.str.starts_with(f"{day_zero:%Y-%m-%d} ").any():
        return cells
    stamps = cells.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
    hours = (stamps - day_zero).dt.total_hours()
    if (hours >= _MOST_HOURS).any():  # A zero among dates.
        return cells
    clock = hours.cast(pl.String).str.zfill(2) + stamps.dt.to_string(":%M:%S%.f")
    return clock.zip_with(stamps.is_not_null(), cells)


def _durations(book: _Workbook, name: str, text: pl.DataFrame) -> dict[int, pl.Series]:
    """Return the columns of durations, in days. As text, they look like dates after 1899."""
    stamped = {
        index: cells.str.contains(STORED_DATE).fill_null(False).to_numpy()
        for index, cells in enumerate(text)
    }
    undecided = [index for index, is_stamp in stamped.items() if is_stamp.any()]
    types: dict[int, str] = {}
    while undecided:  # Each question reads the sheet again, so it covers all the columns it can.
        rows = np.flatnonzero(stamped[undecided[0]])
        row = int(rows[len(rows) // 2])
        asked = [index for index in undecided if stamped[index][row]]
        types |= book.types_in_row(name, row, asked)
        undecided = [index for index in undecided if index not in asked]
    if "duration" not in types.values():
        return {}
    spans = book.load(name, "duration").to_polars()
    return {
        index: spans.to_series(index).dt.total_milliseconds() / 86_400_000
        for index, kind in types.items()
        if kind == "duration"
    }


def _fill_unread(columns: list[pl.Series], first: int, cells: Iterable[Cell]) -> None:
    """Write errors and uncalculated formulas into the columns, which start at ``first``."""
    by_column: dict[int, dict[int, str]] = {}
    for row, position, shown in cells:
        if not 0 <= position - first < len(columns) or row >= len(columns[0]):
            raise DataError(f"Cell {column_letters(position)}{row + 1} {NO_RESULT}")
        by_column.setdefault(position - first, {})[row] = shown
    for index, shown_by_row in by_column.items():
        columns[index].scatter(list(shown_by_row), list(shown_by_row.values()))


def _position(letters: bytes) -> int:
    """Return the position, from 0, of the column with these letters."""
    return reduce(lambda total, letter: total * 26 + letter - ord("A") + 1, letters, 0) - 1


def extent(xml: bytes) -> tuple[int, int]:
    """Return a bound on a sheet's rows and columns: the reader allots memory to all of them."""
    far = set(re.findall(rb' r="([A-Z]{2,3})[0-9]+"[^>/]*>', xml))
    end = max(xml.rfind(b"</c>"), xml.rfind(b":c>"), 0)
    last = _ADDRESS.match(xml, xml.rfind(b' r="', 0, end) + 1)
    return int(last[2]) if last else 0, max(map(_position, far), default=25) + 1


def merged_cells(xml: bytes) -> Iterator[tuple[int, range]]:
    """Yield the first column and the rows, from 0, of each block of merged cells."""
    for letters, top, bottom in _MERGE.findall(xml):
        yield _position(letters), range(int(top) - 1, int(bottom))


def count_hidden_rows(xml: bytes) -> int:
    """Return how many rows are hidden or filtered out."""
    return len(re.findall(rb'row [^>]*hidden="(?:1|true)"', xml))


def unread_cells(xml: bytes, awaits_calculation: bool) -> Iterator[Cell]:
    """Yield the row, column and text of each error cell and each formula with no saved result."""
    table = re.search(rb"<(\w+:)?sheetData", xml)
    prefix = (table and table[1]) or b""
    errors = _cells_with(rb' t="e"', xml, prefix)
    formulas = list(_cells_with(b"<" + prefix + b"f[ >/]", xml, prefix))
    # Some libraries write 0 for every formula, and leave the sums to the next spreadsheet program.
    all_zero = awaits_calculation and all(value in (b"0", None) for _, value in formulas)
    unread = [(cell, (value or b"#ERROR!").decode(errors="replace")) for cell, value in errors]
    for cell, value in formulas:
        if value is not None:
            lacks_result = all_zero
        else:  # A formula that gives empty text has no value either.
            lacks_result = not re.search(rb' t="(str|inlineStr)"', cell)
        if lacks_result:
            unread.append((cell, UNCALCULATED))
    for cell, shown in unread:
        if not (address := _ADDRESS.search(cell)):
            raise DataError(f"A cell holds an error or {NO_RESULT}")
        yield int(address[2]) - 1, _position(address[1]), shown


def _cells_with(pattern: bytes, xml: bytes, prefix: bytes) -> Iterator[tuple[bytes, bytes | None]]:
    """Yield the XML and the saved value of each cell whose XML holds ``pattern``."""
    for match in re.compile(pattern).finditer(xml, 0, max(xml.rfind(b"sheetData>"), 0)):
        start = xml.rfind(b"<" + prefix + b"c", 0, match.start())
        cell = xml[start : xml.find(b"</" + prefix + b"c>", start)]
        value = _VALUE.search(cell)
        yield cell, value[1] if value else None
