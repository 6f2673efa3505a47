"""One description of a table, for the terminal, a notebook, the page and the workbook."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from functools import partial
from typing import Any

import polars as pl

from outfold.display.numbers import LARGEST_WHOLE, significant
from outfold.display.text import WIDTH, aligned, clip

# These two bound the size of a page. The workbook has every row, and the whole of each cell.
_MOST_FRAME_ROWS, _LONGEST_CELL = 250, 300
_NARROWEST_NAMES = 16  # Characters. A table is continued below before its names are cut further.


class Shown(Flag):
    """Where a table or a column appears."""

    TERMINAL = auto()
    SPARE = auto()
    """In the terminal's first table, if there is room."""
    DETAIL = auto()
    """In the terminal, under ``--detail``."""
    PAGE = auto()
    PAGE_END = auto()
    """On the page, after the exhibits."""
    WORKBOOK = auto()
    EVERYWHERE = TERMINAL | SPARE | DETAIL | PAGE | WORKBOOK


@dataclass(frozen=True)
class TableColumn:
    """``cell`` spells a row's value. The terminal takes ``short_title``, and cuts at ``widest``."""

    title: str
    cell: Callable[[Any], str]
    shown: Shown = Shown.EVERYWHERE
    is_text: bool = False
    short_title: str | None = None
    widest: int | None = None


@dataclass(frozen=True)
class TableText:
    """A table as text. ``is_text`` marks the columns to align left."""

    header: Sequence[str]
    is_text: Sequence[bool]
    rows: Sequence[Sequence[str]]

    def lines(self, *, ruled: bool = True) -> list[str]:
        """Return the table for a terminal."""
        left = [index for index, is_text in enumerate(self.is_text) if is_text]
        return aligned(self.header, self.rows, left, ruled=ruled)

    @property
    def width(self) -> int:
        """How many columns of a terminal it takes."""
        return len(self.lines()[1])

    def only(self, columns: Sequence[int]) -> "TableText":
        """Return some of the columns."""
        return TableText(
            [self.header[column] for column in columns],
            [self.is_text[column] for column in columns],
            [[row[column] for column in columns] for row in self.rows],
        )

    def narrowed(self, names: int = 1) -> "TableText":
        """Return the table with the text of its first few columns cut, as far as it must be."""
        cells = self
        while cells.width > WIDTH:
            longest = max(len(text) for row in cells.rows for text in row[:names])
            if longest <= _NARROWEST_NAMES:
                break
            rows = [
                [*(clip(t, longest - 1) for t in row[:names]), *row[names:]] for row in cells.rows
            ]
            cells = TableText(cells.header, cells.is_text, rows)
        return cells

    def lines_within_width(self, names: int = 1) -> list[str]:
        """Return ``lines``. A table that is too wide is continued below, with its ``names``."""
        cells = self.narrowed(names) if self.narrowed(names).width <= WIDTH else self
        parts = [list(range(min(names, len(self.header))))]
        for column in range(names, len(self.header)):
            if parts[-1][names:] and cells.only([*parts[-1], column]).width > WIDTH:
                parts.append(list(range(names)))
            parts[-1].append(column)
        lines = []
        for part in parts:
            lines += ["", *cells.only(part).narrowed(names).lines()]
        return lines[1:]


@dataclass(frozen=True, eq=False)
class ReportTable:
    """``rows`` to read, through ``columns``, and the ``records`` behind them.

    Attributes:
        hidden: How many further rows were too many to list.
        names: How many of the first columns say what a line is about.
        note: How to read the table, for the page.
        sheet: Its name in the workbook.
        records: What the workbook holds, unrounded. By default, the rows themselves.
        plain: Whether to print it as it is: with no rule, and no column dropped or moved below.
    """

    rows: Sequence[Any]
    columns: Sequence[TableColumn]
    hidden: int = 0
    title: str = ""
    note: str = ""
    sheet: str = ""
    records: pl.DataFrame | Sequence[Mapping[str, Any]] | None = None
    names: int = 1
    plain: bool = False

    @classmethod
    def of_frame(
        cls, sheet: str, frame: pl.DataFrame, unlisted: Sequence[str] = ()
    ) -> "ReportTable":
        """Return a frame as a table. Only the workbook has the ``unlisted`` columns."""
        listed = frame.head(_MOST_FRAME_ROWS).drop(unlisted)
        columns = [_frame_column(series) for series in listed]
        hidden = frame.height - listed.height
        return cls(listed.to_dicts(), columns, hidden, sheet=sheet, records=frame)

    def cells(self, where: Shown) -> TableText:
        """Return the columns that are shown in a place, without those that are empty."""
        header, is_text, columns = [], [], []
        for column in self.columns:
            if not column.shown & where:
                continue
            title, texts = column.title, [column.cell(row) for row in self.rows]
            if Shown.PAGE not in where:
                title = column.short_title or title
                texts = [clip(text, column.widest or len(text)) for text in texts]
            if self.plain or set(texts) - {"-", ""}:
                header.append(title)
                is_text.append(column.is_text)
                columns.append(texts)
        return TableText(header, is_text, list(zip(*columns, strict=True)))

    def lines(self, where: Shown = Shown.TERMINAL) -> list[str]:
        """Return the table for a terminal: within its width, unless it is ``plain``."""
        if self.plain:
            return self.cells(where).lines(ruled=False)
        return self.cells(where).lines_within_width(self.names)

    def frame(self) -> pl.DataFrame:
        """Return the records."""
        records = self.rows if self.records is None else self.records
        return records if isinstance(records, pl.DataFrame) else to_frame(records)


def to_frame(records: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
    """Return the records as a frame, in which a column of nothing but nulls is numeric."""
    return pl.DataFrame(list(records), infer_schema_length=None).cast({pl.Null: pl.Float64})


def _frame_column(series: pl.Series) -> TableColumn:
    known, is_number = series.drop_nulls(), series.dtype.is_numeric()
    is_whole = is_number and ((known == known.round()) & (known.abs() < LARGEST_WHOLE)).all()
    cell = partial(_frame_cell, series.name, is_whole)
    return TableColumn(series.name.replace("_", " "), cell, is_text=not is_number)


def _frame_cell(name: str, is_whole: bool, row: Mapping[str, Any]) -> str:
    value = row[name]
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else ""
    if isinstance(value, str):
        return clip(value, _LONGEST_CELL)
    if name in ("row", "index"):
        return str(value)
    if name.startswith("share_"):
        return f"{100 * value:#.3g}".rstrip(".") + "%"
    return f"{value:,.0f}" if is_whole else significant(value)
