"""Finding a tariff's tables among the cells of a file that someone may have edited.

Columns are known by their headings, and lines by their keys, so neither need stay in its place.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

import numpy as np
import polars as pl

from outfold.base.arrays import Mask, Vector
from outfold.base.errors import DataError, shorten, suggest
from outfold.base.serialization import DAMAGE
from outfold.data.files import spelling as mark
from outfold.data.files.grid import TextGrid, column_letters
from outfold.data.files.text_columns import level_key
from outfold.report.tariff_workbook import (
    BASE_LINE,
    BASE_PARTS,
    LABELS,
    PRICE_BASE,
    PRICE_SHEET,
    UNSEEN_LINE,
)
from outfold.storage.exports import without_guard
from outfold.storage.tariff_writing import LAYOUT_MARK, TariffLayout

_BASE_32 = re.compile("[A-Z2-7]+")
_EXPORT_AGAIN = "Write the tariff again with outfold tariff, and copy your changes into it."


def _heading_key(heading: str) -> str:
    """Return what ``age_up_to`` and ``Age up to`` have in common. A last underscore counts."""
    return level_key(re.sub("_(?=[^_])", " ", heading))


@dataclass(frozen=True, eq=False)
class Lines:
    """Some rows of a sheet, whose columns bear their headings. A text file has no ``sheet``.

    ``decimals`` has the marks of the decimal points and commas that the file shows beyond doubt.
    """

    sheet: str | None
    grid: TextGrid
    decimals: int

    def __len__(self) -> int:
        return self.grid.cells.height

    def rows(self, kept: Mask) -> "Lines":
        """Return only some of the lines."""
        return replace(self, grid=self.grid.rows(kept))

    @cached_property
    def _headings(self) -> list[str]:
        return [_heading_key(name) for name in self.grid.names]

    def find(self, heading: str) -> int | None:
        """Return the column with this heading, in any letter case, if there is one."""
        exact = [index for index, name in enumerate(self.grid.names) if name == heading]
        key = _heading_key(heading)
        matches = exact or [index for index, name in enumerate(self._headings) if name == key]
        if len(matches) > 1:
            letters = " and ".join(column_letters(int(self.grid.positions[i])) for i in matches)
            raise DataError(
                f"Columns {letters}{self._of_sheet} are headed {heading!r}. Rename one."
            )
        return matches[0] if matches else None

    def column(self, heading: str) -> int:
        """Return the column with this heading, refusing lines that have none."""
        if (index := self.find(heading)) is None:
            raise DataError(f"No column{self._of_sheet} is headed {heading!r}. Put that back.")
        return index

    def text(self, column: int) -> pl.Series:
        """Return a column's cells, with null for those that are empty."""
        return without_guard(self.grid.cells.to_series(column))

    def has_any(self, heading: str) -> bool:
        """Return whether a column has this heading, and something under it."""
        return (index := self.find(heading)) is not None and self.text(index).is_not_null().any()

    @property
    def _of_sheet(self) -> str:
        return "" if self.sheet is None else f" of sheet {self.sheet!r}"

    def place(self, row: int, column: int) -> str:
        """Return where a cell is, such as ``cell B7 of sheet 'age'``."""
        line, heading = self.grid.lines[row], self.grid.names[column]
        cell = f"cell {column_letters(int(self.grid.positions[column]))}{line}"
        return cell + (self._of_sheet or f" (line {line}, under {heading!r})")

    def refuse(self, cells: Mask, column: int, fault: str) -> None:
        """Refuse the first of some cells of a column, if there are any, saying what it holds."""
        if not cells.any():
            return
        row, others = int(cells.argmax()), int(cells.sum()) - 1
        text, cell = self.text(column)[row], self.place(row, column)
        held = "is empty" if text is None else f"holds {shorten(text, 40)!r}"
        if text == mark.UNCALCULATED:
            held, fault = (
                "has a formula with no saved result",
                "Recalculate the workbook and save it.",
            )
        more = f" {others:,} more below it are like that." if others > 1 else ""
        raise DataError(f"{cell[0].upper()}{cell[1:]} {held}. {fault}{more}")

    def numbers(self, column: int, *, is_ratio: bool = False) -> Vector:
        """Return a column's numbers, with NaN for an empty cell. ``110%`` is 1.1.

        A ratio is never in the thousands, so ``1,050`` is 1.05 whatever else the file shows.
        """
        spelt = mark.spell(self.grid.columns([column]))
        marks, values = spelt.marks[0], spelt.values[0]
        is_word = (marks > 0) & (marks & mark.NUMBER == 0)
        self.refuse(is_word, column, "A number belongs there.")
        is_percent = marks & mark.PERCENT > 0
        is_change = is_percent & self.text(column).str.starts_with("+").fill_null(False).to_numpy()
        self.refuse(is_change & is_ratio, column, "Write the whole relativity, as 110% for +10%.")
        for either, decimal in (mark.EITHER_POINT, mark.POINT), (mark.EITHER_COMMA, mark.COMMA):
            cells = (marks & either > 0) & (not is_ratio)
            if self.decimals in (mark.POINT, mark.COMMA):
                values = np.where(
                    cells & (self.decimals != decimal), np.round(values * 1000), values
                )
            elif not (decimal == mark.POINT and self.grid.favours_points):
                self.refuse(
                    cells,
                    column,
                    "That may be decimals or thousands. Add a last 0, or remove the mark.",
                )
        return np.asarray(np.where(is_percent, values / 100, values))


@dataclass(frozen=True, eq=False)
class TariffCells:
    """A file's ``layout``, the lines of its ``tables`` by name, and its single ``figures``.

    A figure, such as the base, is given by its line and column. ``notes`` say what was left out.
    """

    layout: TariffLayout
    tables: dict[str, Lines]
    figures: dict[str, tuple[Lines, int]]
    notes: list[str]


def find_cells(grids: dict[str | None, TextGrid]) -> TariffCells:
    """Return the parts of a tariff, from each sheet of a workbook or from the one of a CSV."""
    home, layout = _find_layout(grids)
    decimals = 0
    for grid in grids.values():
        decimals |= int(np.bitwise_or.reduce(mark.spell(grid).marks, axis=None))
    sheets = {
        name: Lines(
            name,
            replace(grid, names=("",) * grid.cells.width),
            decimals & (mark.POINT | mark.COMMA),
        )
        for name, grid in grids.items()
    }
    cells = TariffCells(layout, {}, {}, [])
    if layout.term is None:
        _read_workbook(cells, sheets.pop(home), sheets)
    else:
        _read_csv(cells, sheets[home], layout.term)
    if lost := [name for name in layout.tables if name not in cells.tables]:
        if not cells.tables:
            raise DataError(f"It has none of its tables, such as {lost[0]!r}. {_EXPORT_AGAIN}")
        cells.notes.extend(f"The table {name!r} was removed, so it has no effect." for name in lost)
    return cells


def _find_layout(grids: dict[str | None, TextGrid]) -> tuple[str | None, TariffLayout]:
    """Return the sheet that holds the layout, and the layout. A long one runs down its column."""
    for name, grid in grids.items():
        for column in grid.cells:
            if not len(starts := column.str.starts_with(LAYOUT_MARK).arg_true()):
                continue
            rest = takewhile(_BASE_32.fullmatch, column[starts[0] + 1 :].fill_null(""))
            try:
                return name, TariffLayout.from_text(column[starts[0]] + "".join(rest))
            except DAMAGE:
                raise DataError(
                    f"The cell that starts {LAYOUT_MARK} was changed. {_EXPORT_AGAIN}"
                ) from None
    raise DataError(
        f"It has no cell that starts {LAYOUT_MARK}, which says how to read it. That is in a CSV's "
        "column 'layout', or at the foot of a workbook's summary. If you removed it, copy it back "
        "from the original, or write the tariff again with outfold tariff."
    )


def _below_heading(sheet: Lines, heading: str) -> Lines | None:
    """Return the lines under the first row that has a heading; None if no row does.

    Left out are copies of that row, and remarks that stand alone below an empty row.
    """
    grid = sheet.grid
    has_heading = _cells_labelled(grid, heading).any(axis=1)
    if not has_heading.any():
        return None
    top = int(has_heading.argmax())
    names = without_guard(pl.Series(grid.cells.row(top), dtype=pl.String)).fill_null("").to_list()
    counts = grid.filled().sum(axis=1)
    is_line = (np.arange(len(counts)) > top) & (counts > 0)
    for row in np.flatnonzero(has_heading).tolist():
        is_line[row] &= grid.cells.row(row) != grid.cells.row(top)
    last = int(np.flatnonzero(counts > 1).max(initial=top))
    is_line[last:] &= np.cumsum(counts[last:] == 0) == 0
    return replace(sheet, grid=replace(grid, names=tuple(names)).rows(is_line))


def _cells_labelled(grid: TextGrid, label: str) -> Mask:
    """Return which cells hold a label, in any letter case, as a rows by columns array."""
    folded = (column.str.to_lowercase().eq_missing(label.lower()) for column in grid.cells)
    return (
        np.array([column.to_numpy() for column in folded], dtype=bool)
        .reshape(grid.cells.shape[::-1])
        .T
    )


def _key_headings(columns: Sequence[str]) -> Iterator[str]:
    return (name + end for name in columns for end in ("", "_above", "_up_to", "_missing"))


def _without_remarks(lines: Lines, headings: Collection[str]) -> Lines:
    """Return the lines that have something under one of the headings. The rest are only notes."""
    columns = [index for index in map(lines.find, headings) if index is not None]
    return lines.rows(np.asarray(lines.grid.filled()[:, columns].any(axis=1)))


def _read_csv(cells: TariffCells, sheet: Lines, term: str) -> None:
    """Read the one list of a CSV, in which each line names its table."""
    layout = cells.layout
    if (lines := _below_heading(sheet, layout.measure)) is None:
        raise DataError(f"No column is headed {layout.measure!r}. Put that back.")
    lines = _without_na(lines, layout)
    figures = [*LABELS, *(f"{name} {UNSEEN_LINE}" for name in layout.tables)]
    known = [*layout.tables, *figures]
    by_key = {level_key(name): name for name in known}
    column, measure = lines.column(term), lines.column(layout.measure)
    typed = lines.text(column).fill_null("")
    meant = {
        text: text if text in known else by_key.get(level_key(text), "") for text in typed.unique()
    }
    names = typed.replace(meant).to_numpy()
    strays = _without_remarks(
        lines.rows(names == ""), [layout.measure, *_key_headings(list(layout.inputs))]
    )
    if len(strays):
        remedy = suggest(strays.text(column)[0] or "", layout.tables) if layout.tables else ""
        strays.refuse(np.ones(len(strays), dtype=bool), column, f"That names no table. {remedy}")
    for name in known:
        if not len(named := lines.rows(names == name)):
            continue
        if name in layout.tables:
            cells.tables[name] = named
        else:
            _add_figure(cells, name, named, [(row, measure) for row in range(len(named))])
    for label, heading in zip(BASE_PARTS, layout.parts, strict=False):
        if BASE_LINE in cells.figures and (part := lines.find(heading)) is not None:
            cells.figures[label] = cells.figures[BASE_LINE][0], part


def _without_na(lines: Lines, layout: TariffLayout) -> Lines:
    """Return the lines without the NA that R writes in an empty cell, unless it is a level."""
    levels = {lines.find(name) for name, column in layout.inputs.items() if "NA" in column.levels}
    cells = [
        column if index in levels else column.replace("NA", None)
        for index, column in enumerate(lines.grid.cells)
    ]
    return replace(lines, grid=replace(lines.grid, cells=pl.DataFrame(cells)))


def _add_figure(
    cells: TariffCells, name: str, lines: Lines, places: Sequence[tuple[int, int]]
) -> None:
    """Keep a figure, given each row and column at which it was found. Two are refused."""
    if len(places) > 1:
        first, second = (lines.place(*place) for place in places[:2])
        raise DataError(f"{name} is a duplicate: it is in {first}, and in {second}. Remove one.")
    if places:
        row, column = places[0]
        cells.figures[name] = lines.rows(np.arange(len(lines)) == row), column


def _beside(sheet: Lines, labels: Sequence[str]) -> list[tuple[int, int]]:
    """Return the row and column of the first filled cell to the right of each of some labels."""
    is_label = np.any([_cells_labelled(sheet.grid, label) for label in labels], axis=0)
    filled = sheet.grid.filled()
    return [
        (row, column + 1 + int(filled[row, column + 1 :].argmax()))
        for row, column in np.argwhere(is_label[:, :-1]).tolist()
    ]


def _read_workbook(cells: TariffCells, summary: Lines, sheets: dict[str | None, Lines]) -> None:
    """Read the figures on a workbook's summary, and a table from each of its own sheets."""
    layout = cells.layout
    plain = (*BASE_PARTS, *(f"{name} {UNSEEN_LINE}" for name in layout.tables))
    for name, labels in (LABELS | {label: (label,) for label in plain}).items():
        _add_figure(cells, name, summary, _beside(summary, labels))
    if (price := sheets.pop(PRICE_SHEET, None)) is not None:
        # A column that is named like the base comes earlier, among the cells to fill in.
        _add_figure(cells, PRICE_BASE, price, _beside(price, [PRICE_BASE])[-1:])
    tables = {name: _below_heading(sheet, layout.measure) for name, sheet in sheets.items()}
    others = {
        name: lines
        for name, lines in tables.items()
        if lines is not None and name not in layout.tables
    }
    for name, columns_of_table in layout.tables.items():
        lines = tables.get(name)
        if name not in tables:  # It was renamed, or removed.
            alike = [
                sheet for sheet in others if _is_keyed_by(others[sheet], columns_of_table, layout)
            ]
            if len(alike) > 1:
                raise DataError(
                    f"Sheets {alike[0]!r} and {alike[1]!r} could both be {name!r}. Name one so."
                )
            if not alike:
                continue
            lines = others.pop(alike[0])
        if lines is None:
            raise DataError(
                f"No column of sheet {name!r} is headed {layout.measure!r}. Put that back."
            )
        lines = _without_remarks(lines, [layout.measure, *_key_headings(columns_of_table)])
        if len(lines):
            cells.tables[name] = lines
    cells.notes.extend(
        f"Sheet {name!r} is not one of the tariff's own, so it was not used." for name in others
    )


def _is_keyed_by(lines: Lines, columns: Sequence[str], layout: TariffLayout) -> bool:
    """Return whether a sheet has keys for just these of the tariff's columns."""
    held = (
        name
        for name in layout.inputs
        if any(lines.find(heading) is not None for heading in _key_headings([name]))
    )
    return set(held) == set(columns)
