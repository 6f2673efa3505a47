"""From the bytes of an xlsx workbook to the grids of its sheets.

calamine gives every value. It shows a formula that was never calculated as an empty cell or a zero,
and a date before 1900 as a time of day. It knows nothing of hidden rows, and takes memory for a
sheet before it gives its size. So an XML parser first reads the sheet's ``_Outline``.
"""

import io
import string
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, time, timedelta
from functools import cache
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, CellError
from xlsxwriter.utility import xl_cell_to_rowcol

from outfold.base.arrays import Mask
from outfold.base.errors import DataError, list_some, suggest
from outfold.data.files.formats import check_shape, check_unpacked
from outfold.data.files.grid import TextGrid, trim
from outfold.data.files.spelling import UNCALCULATED

_DAMAGE = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    ElementTree.ParseError,
    expat.ExpatError,
    EOFError,
    OverflowError,
    KeyError,
    RuntimeError,
)
_MOST_HOURS = 48  # A night shift's times may run on past midnight.
_SHEETS_LISTED = 20  # Bounds the length of a message.
_ZEROS = (0, time(), timedelta())  # As a number, a time and a duration.
_NEGATIVE_ORIGIN = datetime(1899, 12, 30)  # Programs with earlier dates have no 29 February 1900.
_MILLISECONDS_PER_DAY = 86_400_000
_STAMP = "%Y-%m-%d %H:%M:%S%.f"
_TRUE = ("1", "true")  # As XML spells it.


def read_workbook(data: bytes, sheet: str | None, notes: list[str]) -> TextGrid:
    """Return the cells of the sheet named, or of the only sheet that holds a table."""
    with _refusing_damage():
        book = _Workbook(data)
        name = _choose_sheet(book, notes) if sheet is None else _find_sheet(book, sheet)
        grid, hidden_rows = book.sheet(name)
    if grid.cells.is_empty():
        raise DataError(f"Sheet {name!r} is empty.")
    if hidden_rows:
        notes.append(f"Hidden or filtered rows were read with the rest ({hidden_rows:,} of them).")
    return grid


def read_sheets(data: bytes) -> list[tuple[str, TextGrid]]:
    """Return the name and the cells of each sheet that has any."""
    with _refusing_damage():
        book = _Workbook(data)
        grids = [(name, book.sheet(name).grid) for name in book.parts]
    return [(name, grid) for name, grid in grids if not grid.cells.is_empty()]


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0]
        raise DataError(f"It is a damaged workbook ({cause}). Save it again.") from None


class _Sheet(NamedTuple):
    grid: TextGrid
    hidden_rows: int


class _Workbook:
    """A workbook's sheets. ``parts`` has each one's path in the archive, by its name."""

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
        settings = {name: value in _TRUE for group in index for name, value in group.items()}
        self._awaits_calculation = settings.get("fullCalcOnLoad", False)
        counts_from_1904 = settings.get("date1904", False)
        self._day_zero = datetime(1904, 1, 1) if counts_from_1904 else datetime(1899, 12, 31)
        self._negative_origin = self._day_zero if counts_from_1904 else _NEGATIVE_ORIGIN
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
        self._values = CalamineWorkbook.from_filelike(io.BytesIO(data))
        self.sheet = cache(self._read_sheet)

    def _read_sheet(self, name: str) -> _Sheet:
        """Return a sheet's cells, from row 1 and from its first used column."""
        with self._archive.open(self.parts[name]) as xml:
            outline = _Outline(xml)
        check_shape(outline.height, outline.width)
        sheet = self._values.get_sheet_by_name(name, load_merged_cells=True)
        rows: list[list[Any]] = sheet.to_python(False, preserve_errors=True, empty_as_none=True)
        rows += [[] for _ in range(len(rows), outline.height)]
        for row in rows:
            row += [None] * (outline.width - len(row))
        for line, position in self._uncalculated(rows, outline.formulas):
            rows[line][position] = UNCALCULATED
        for (line, position), days in outline.negatives.items():
            if isinstance(rows[line][position], time):
                rows[line][position] = self._negative_origin + timedelta(days=float(days))
        for (top, position), (bottom, _) in sheet.merged_cell_ranges:
            if position < outline.width:  # A value merged over several rows belongs to each.
                for row in rows[top + 1 : bottom + 1]:
                    row[position] = rows[top][position]
        return _Sheet(_as_grid(rows, self._day_zero), outline.hidden_rows)

    def _uncalculated(
        self, rows: list[list[Any]], formulas: Mapping[tuple[int, int], bool]
    ) -> list[tuple[int, int]]:
        """Return the formulas that have no saved result. One that gives text may be empty."""
        results = {(line, position): rows[line][position] for line, position in formulas}
        # Some libraries write 0 for every formula, and leave the sums to the next program.
        are_blank = all(result in (*_ZEROS, "", None) for result in results.values())
        zeros = _ZEROS if self._awaits_calculation and are_blank else ()
        return [
            cell
            for cell, result in results.items()
            if result in zeros or (result is None and not formulas[cell])
        ]


def _find_sheet(book: _Workbook, wanted: str) -> str:
    for name in book.parts:
        if name.strip().casefold() == wanted.strip().casefold():
            return name
    raise DataError(f"It has no sheet {wanted!r}. {suggest(wanted, book.parts)}")


def _choose_sheet(book: _Workbook, notes: list[str]) -> str:
    """Return the one visible sheet that is most like a table, leaving notes and covers aside."""

    def likeness(name: str) -> int:
        grid = book.sheet(name).grid
        if grid.cells.is_empty():
            return 0
        return 2 if np.count_nonzero(grid.filled().sum(axis=1) > 1) > 1 else 1

    ranks = {name: likeness(name) for name in book.visible or book.parts}
    best = [name for name, rank in ranks.items() if rank and rank == max(ranks.values())]
    if not best:
        raise DataError("Its visible sheets are empty.")
    if len(best) > 1:
        listed = list_some(best, _SHEETS_LISTED)
        raise DataError(f"Several sheets could hold the data: {listed}. Choose one with --sheet.")
    if others := [name for name in book.parts if name != best[0] and ranks.get(name) != 0]:
        notes.append(f"Read sheet {best[0]!r}, not {list_some(others)}; --sheet chooses another.")
    return best[0]


class _Outline:
    """What a sheet's XML shows, and its values do not. Cells are known by row and column, from 0.

    Attributes:
        height, width: Its size from cell A1, without the cells that have only a format.
        formulas: Whether each formula gives text.
        negatives: The numbers below zero that have a format, and so may be dates.
    """

    def __init__(self, xml: IO[bytes]) -> None:
        self.height = self.width = self.hidden_rows = 0
        self.formulas: dict[tuple[int, int], bool] = {}
        self.negatives: dict[tuple[int, int], str] = {}
        self._row = self._column = -1
        self._tag = ""
        self._cell: dict[str, str] | None = None
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.CharacterDataHandler = self._start, self._text
        parser.ParseFile(xml)

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._tag = tag = name.rpartition(":")[2]
        if tag == "c":
            letters = attributes.get("r", "").rstrip(string.digits)
            self._cell = attributes
            self._column = _position(letters) if letters else self._column + 1
        elif tag in ("v", "f", "is") and self._cell is not None:  # A value, a formula, or text.
            self.height = self._row + 1
            if self._column >= self.width:
                self.width = self._column + 1
            if tag == "f":
                self.formulas[self._row, self._column] = self._cell.get("t") in ("str", "inlineStr")
        elif tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 2)) - 1, -1
            self.hidden_rows += attributes.get("hidden") in _TRUE
        else:
            self._cell = None  # Rules for formats, further on, have formulas too.

    def _text(self, text: str) -> None:
        if text[0] == "-" and self._tag == "v" and "s" in (self._cell or ()):
            self.negatives[self._row, self._column] = text


@cache
def _position(letters: str) -> int:
    """Return the position, from 0, of the column with these letters."""
    return int(xl_cell_to_rowcol(f"{letters}1")[1])


def _as_grid(rows: list[list[Any]], day_zero: datetime) -> TextGrid:
    """Return rows of values as text, from the first column that holds any."""
    columns = list(zip(*rows, strict=True))
    is_used = (column.count(None) < len(column) for column in columns)
    first = next((position for position, used in enumerate(is_used) if used), len(columns))
    texts, stored = {}, np.zeros((len(rows), len(columns) - first), dtype=bool)
    for index, values in enumerate(columns[first:]):
        texts[str(index)], stored[:, index] = _as_text(values, day_zero)
    cells = trim(pl.DataFrame(texts)) if texts else pl.DataFrame()
    lines, positions = np.arange(1, len(rows) + 1), np.arange(first, len(columns))
    return TextGrid("workbook", cells, lines, positions, stored=stored)


def _as_text(values: Sequence[Any], day_zero: datetime) -> tuple[pl.Series, Mask]:
    """Return a column as text, and which of its cells store a number or a duration."""
    text = pl.repeat(None, len(values), dtype=pl.String, eager=True)
    stored = np.zeros(len(values), dtype=bool)
    for kind in set(map(type, values)) - {type(None)}:
        spelt = _spelt([value if type(value) is kind else None for value in values], kind, day_zero)
        text = spelt.zip_with(spelt.is_not_null(), text)
        if kind in (float, int, timedelta):
            stored |= spelt.is_not_null().to_numpy()
    return _with_clock_times(text, day_zero), stored


def _spelt(values: list[Any], kind: type, day_zero: datetime) -> pl.Series:
    """Return values of one kind as text. Numbers are in full, and durations in days."""
    if kind is CellError:
        return pl.Series([error and error.value for error in values])
    if kind is time:
        values = [clock and datetime.combine(day_zero, clock) for clock in values]
    series = pl.Series(values)
    if kind is timedelta:
        return (series.dt.total_milliseconds() / _MILLISECONDS_PER_DAY).cast(pl.String)
    if series.dtype.is_temporal():
        return series.cast(pl.Datetime("ms")).dt.to_string(_STAMP)
    return series.cast(pl.String).str.strip_suffix(".0" if kind is float else "")


def _with_clock_times(cells: pl.Series, day_zero: datetime) -> pl.Series:
    """Return a column with its times of day as ``09:30:00``. They come as dates of day zero."""
    if not cells.str.starts_with(f"{day_zero:%Y-%m-%d} ").any():
        return cells
    stamps = cells.str.to_datetime(_STAMP, time_unit="us", strict=False)
    hours = (stamps - day_zero).dt.total_hours()
    if (hours >= _MOST_HOURS).any():  # A zero among dates.
        return cells
    clock = hours.cast(pl.String).str.zfill(2) + stamps.dt.to_string(":%M:%S%.f")
    return clock.zip_with(stamps.is_not_null(), cells)
