"""One description of a table and its numbers, for the terminal, the page and the workbook."""

import copy
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from outfold.data.columns import date_label, number_label
from outfold.report.text import WIDTH, aligned, clip
from outfold.summary.schema import ModelSummary

_MOST_FRAME_ROWS, _LONGEST_CELL = 250, 300
_NARROWEST_NAMES = 16

_LONG_NUMBER = re.compile(r"-?\d+\.\d{5,}(e[+-]?\d+)?")


class Shown(Flag):
    """Where a table or a column appears."""

    TERMINAL = auto()
    SPARE = auto()
    """In the terminal's first table, if there is room."""
    DETAIL = auto()
    """In the terminal, under ``--detail``."""
    PAGE = auto()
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

    def lines(self) -> list[str]:
        """Return the table for a terminal."""
        left = [index for index, is_text in enumerate(self.is_text) if is_text]
        return aligned(self.header, self.rows, left)

    @property
    def width(self) -> int:
        """How many columns of a terminal it takes."""
        return len(self.lines()[1])

    def only(self, columns: Sequence[int]) -> "TableText":
        """Return some of the columns."""
        header, is_text, *rows = ([line[at] for at in columns] for line in self._all_lines())
        return TableText(header, is_text, rows)

    def _all_lines(self) -> list[Sequence[Any]]:
        return [self.header, self.is_text, *self.rows]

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
        return [line for part in parts for line in ("", *cells.only(part).narrowed(names).lines())][
            1:
        ]


@dataclass(frozen=True, eq=False)
class ReportTable:
    """``rows`` to read, through ``columns``, and the ``records`` behind them.

    Attributes:
        hidden: How many further rows were too many to list.
        names: How many of the first columns say what a line is about.
        note: How to read the table, for the page.
        sheet: Its name in the workbook.
        records: What the workbook holds, unrounded. By default, the rows themselves.
    """

    rows: Sequence[Any]
    columns: Sequence[TableColumn]
    hidden: int = 0
    title: str = ""
    note: str = ""
    sheet: str = ""
    records: pl.DataFrame | Sequence[Mapping[str, Any]] | None = None
    names: int = 1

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
            if set(texts) - {"-", ""}:
                header.append(title)
                is_text.append(column.is_text)
                columns.append(texts)
        return TableText(header, is_text, list(zip(*columns, strict=True)))

    def lines(self, where: Shown = Shown.TERMINAL) -> list[str]:
        """Return the table for a terminal, within its width."""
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
    is_whole = is_number and ((known == known.round()) & (known.abs() < 1e15)).all()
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


def fixed(value: float | None, decimals: int = 3) -> str:
    """Return a number with a fixed count of decimals, or a dash for None."""
    return "-" if value is None else f"{value:z,.{decimals}f}"


def significant(value: float | None) -> str:
    """Return a number to four significant digits, or a dash for None.

    >>> significant(0.0123456), significant(12345.6), significant(1.5)
    ('0.01235', '12,346', '1.500')
    """
    if value is None:
        return "-"
    if value == 0:
        return "0"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:z#.4g}"


def span(lower: float | None, upper: float | None, show: Callable[[float], str]) -> str:
    """Return an interval, or a dash if it lacks an end."""
    return "-" if lower is None or upper is None else f"{show(lower)} to {show(upper)}"


def value_label(value: float, is_date: bool = False, digits: int = 4) -> str:
    """Return a column's value as short text.

    >>> value_label(0.123456), value_label(2024.0), value_label(123456.7), value_label(0, True)
    ('0.1235', '2024', '123457', '1970-01-01')
    """
    if math.isnan(value):
        return "(missing)"
    if is_date:
        return date_label(float(np.floor(value)))
    whole = 10 ** (digits - 1) <= abs(value) < 1e15
    return number_label(round(value) if whole else float(f"{value:.{digits}g}"))


def rounded_labels(texts: Sequence[str]) -> list[str]:
    """Return a sweep's values with long numbers rounded, as far as keeps them apart.

    >>> rounded_labels(["0.017433288221999882", "0.5", "none"])
    ['0.0174', '0.5', 'none']
    """
    for digits in range(3, 8):
        labels = [
            value_label(float(text), digits=digits) if _LONG_NUMBER.fullmatch(text) else text
            for text in texts
        ]
        if len(set(labels)) == len(set(texts)):
            return labels
    return list(texts)


class Digits:
    """Formats losses alike, with enough digits to show how the given values differ.

    Digits are counted from the first of ``size``, or else of the lowest value.

    >>> digits = Digits([0.79895, 0.79871, 0.80216])
    >>> digits(0.79895), digits(None)
    ('0.79895', '-')
    """

    def __init__(self, values: Iterable[float | None], size: float | None = None) -> None:
        known = sorted(value for value in values if value is not None)
        size = next((abs(value) for value in (size, *known) if value), 1.0)
        gaps = [b - a for a, b in pairwise(known) if b - a > 1e-9 * size]
        self.power = math.floor(math.log10(size))
        finest = math.floor(math.log10(min(gaps))) - 1 if gaps else self.power - 3
        self.significant = min(max(self.power - finest + 1, 4), 7)

    def for_width(self, width: float | None) -> "Digits":
        """Return a format with no more digits than an interval of this half-width supports."""
        fewer = copy.copy(self)
        if width:
            supported = self.power - math.floor(math.log10(width)) + 2
            fewer.significant = min(max(supported, 3), self.significant + 1)
        return fewer

    def __call__(self, value: float | None, sign: str = "") -> str:
        if value is None:
            return "-"
        if not -5 <= self.power <= 9 or abs(value) >= 10.0 ** (self.power + 5):
            return f"{value:{sign}.{self.significant - 1}e}"
        return f"{value:{sign},.{max(self.significant - 1 - self.power, 0)}f}"


def error_digits(models: Sequence[ModelSummary]) -> Digits:
    """Return the format of the models' errors: what the surest difference supports.

    It is finer where errors that differ would otherwise look the same.

    >>> error_digits([{"cv": cv, "diff_se": 0.001} for cv in (0.60126, 0.60131)])(0.60126)
    '0.60126'
    """
    errors = [model["cv"] for model in models if model["cv"] is not None]
    digits = Digits(errors, next(iter(errors), None))  # The best, though it may be the highest.
    finest = min(digits.significant, 6)
    if spreads := [2 * se for model in models if (se := model["diff_se"])]:
        supported = digits.for_width(min(spreads)).significant
        digits.significant = max(min(digits.significant, supported), 4)
    distinct = len({f"{error:.9g}" for error in errors})
    while digits.significant < finest and len(set(map(digits, errors))) < distinct:
        digits.significant += 1
    return digits


def interval_digits(model: ModelSummary, digits: Digits) -> Digits:
    """Return the format that the width of a model's interval supports."""
    lower, upper = model["lower"], model["upper"]
    return digits.for_width(None if lower is None or upper is None else (upper - lower) / 2)
