"""From the bytes of an xlsx workbook to the grid of one sheet.

fastexcel reads the values. It gives null for error cells, merged cells and formulas that were
never calculated, so those are looked up in the sheet's XML.
"""

import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Literal
from xml.etree import ElementTree

import fastexcel
import numpy as np
import polars as pl

from outfold.data.files.grid import Grid, column_letters, trim
from outfold.data.files.limits import check_shape, check_unpacked
from outfold.data.files.spelling import UNCALCULATED
from outfold.errors import DataError, list_some, suggest

_Cell = tuple[int, int, str]

_NO_RESULT = "has a formula with no saved result. Recalculate the workbook and save it."
_PLACE = re.compile(rb'\br="([A-Z]{1,3})([0-9]+)"')
_VALUE = re.compile(rb"<(?:\w+:)?v(?: [^>]*)?>([^<]+)")
_MERGE = re.compile(rb'mergeCell ref="([A-Z]+)([0-9]+):[A-Z]+([0-9]+)"')
_DAMAGE = (
    fastexcel.FastExcelError,
    zipfile.BadZipFile,
    zlib.error,
    ElementTree.ParseError,
    EOFError,
    KeyError,
    RuntimeError,
)


def read_workbook(data: bytes, sheet: str | None, notes: list[str]) -> Grid:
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
        index = self._archive.read("xl/workbook.xml")
        links = ElementTree.fromstring(self._archive.read("xl/_rels/workbook.xml.rels"))
        targets = {link.attrib["Id"]: link.attrib["Target"] for link in links}
        self.awaits_calculation = bool(re.search(rb'fullCalcOnLoad="(1|true)"', index))
        self.parts: dict[str, str] = {}
        self.visible: list[str] = []
        for sheet in ElementTree.fromstring(index).iterfind(".//{*}sheet"):
            name, state = sheet.attrib["name"], sheet.get("state", "visible")
            link = next((value for key, value in sheet.items() if key.endswith("}id")), "")
            if "chartsheets/" not in (target := targets[link]):
                self.parts[name] = target[1:] if target.startswith("/") else f"xl/{target}"
                self.visible += [name] * (state == "visible")
        self._reader = fastexcel.read_excel(data)
        self._text: dict[str, pl.DataFrame] = {}

    def xml(self, name: str) -> bytes:
        return self._archive.read(self.parts[name])

    def text(self, name: str) -> pl.DataFrame:
        """Return a sheet's cells as text, in which numbers are rounded to nine decimals."""
        if name not in self._text:
            check_shape(*_extent(self.xml(name)))
            self._text[name] = self.load(name, "string").to_polars()
        return self._text[name]

    def load(self, name: str, kind: Literal["string", "float", "boolean"]) -> fastexcel.ExcelSheet:
        """Return a sheet's cells as one type, from row 1 and from its first used column."""
        return self._reader.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)


def _position(letters: bytes) -> int:
    return reduce(lambda total, letter: total * 26 + letter - ord("A") + 1, letters, 0) - 1


def _extent(xml: bytes) -> tuple[int, int]:
    """Return a bound on a sheet's rows and columns: the reader allots memory to all of them."""
    far = set(re.findall(rb' r="([A-Z]{2,3})[0-9]+"[^>/]*>', xml))
    end = max(xml.rfind(b"</c>"), xml.rfind(b":c>"), 0)
    last = _PLACE.match(xml, xml.rfind(b' r="', 0, end) + 1)
    return int(last[2]) if last else 0, max(map(_position, far), default=25) + 1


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


def _read_sheet(book: _Workbook, name: str, notes: list[str]) -> Grid:
    text = book.text(name)
    if text.is_empty():
        raise DataError(f"Sheet {name!r} is empty.")
    floats = book.load(name, "float")
    first = floats.selected_columns[0].absolute_index
    # Only stored numbers and truth values can be read as "boolean"; text gives null.
    numbers, truths = floats.to_polars(), book.load(name, "boolean").to_polars()
    columns, stored = [], np.zeros(text.shape, dtype=bool)
    for index, (cells, number, truth) in enumerate(zip(text, numbers, truths, strict=True)):
        is_number = truth.is_not_null() & ~cells.is_in(["true", "false"]).fill_null(True)
        columns.append(number.cast(pl.String).str.strip_suffix(".0").zip_with(is_number, cells))
        stored[:, index] = is_number.to_numpy()

    xml = book.xml(name)
    _fill_unread(columns, first, _unread_cells(xml, book.awaits_calculation))
    for letters, top, bottom in _MERGE.findall(xml):
        # A value merged over several rows belongs to each of them.
        index, rows = _position(letters) - first, range(int(top), min(int(bottom), text.height))
        if rows and 0 <= index < len(columns):
            columns[index].scatter(list(rows), columns[index][int(top) - 1])
            stored[rows, index] = stored[int(top) - 1, index]
    if hidden := len(re.findall(rb'row [^>]*hidden="(?:1|true)"', xml)):
        notes.append(f"Hidden or filtered rows were read with the rest ({hidden:,} of them).")

    table = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    lines = np.arange(1, text.height + 1)
    return Grid(trim(table), lines, first + np.arange(text.width), stored=stored)


def _fill_unread(columns: list[pl.Series], first: int, cells: Iterable[_Cell]) -> None:
    by_column: dict[int, dict[int, str]] = {}
    for row, position, shown in cells:
        if not 0 <= position - first < len(columns) or row >= len(columns[0]):
            raise DataError(f"Cell {column_letters(position)}{row + 1} {_NO_RESULT}")
        by_column.setdefault(position - first, {})[row] = shown
    for index, found in by_column.items():
        columns[index].scatter(list(found), list(found.values()))


def _unread_cells(xml: bytes, awaits_calculation: bool) -> Iterator[_Cell]:
    """Yield the row, column and text of each error cell and each formula with no saved result."""
    table = re.search(rb"<(\w+:)?sheetData", xml)
    prefix = (table and table[1]) or b""
    errors = _cells_with(rb' t="e"', xml, prefix)
    formulas = list(_cells_with(b"<" + prefix + b"f[ >/]", xml, prefix))
    # Some libraries write 0 for every formula, and leave the sums to the next spreadsheet program.
    all_zero = awaits_calculation and all(value in (b"0", None) for _, value in formulas)
    unread = [(cell, (value or b"#ERROR!").decode(errors="replace")) for cell, value in errors]
    unread += [
        (cell, UNCALCULATED)
        for cell, value in formulas
        if (all_zero if value else not re.search(rb' t="(str|inlineStr)"', cell))
    ]
    for cell, shown in unread:
        if not (place := _PLACE.search(cell)):
            raise DataError(f"A cell holds an error or {_NO_RESULT}")
        yield int(place[2]) - 1, _position(place[1]), shown


def _cells_with(pattern: bytes, xml: bytes, prefix: bytes) -> Iterator[tuple[bytes, bytes | None]]:
    """Yield the XML and the saved value of each cell whose XML holds ``pattern``."""
    for match in re.compile(pattern).finditer(xml, 0, max(xml.rfind(b"sheetData>"), 0)):
        start = xml.rfind(b"<" + prefix + b"c", 0, match.start())
        cell = xml[start : xml.find(b"</" + prefix + b"c>", start)]
        value = _VALUE.search(cell)
        yield cell, value[1] if value else None
