"""A rating table as a workbook, with a sheet that prices one risk by live formulas.

Users' text is always written as text. Formulas refer to cells, and never hold any of it.
"""

import io
import math
import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from itertools import chain
from typing import Any

import polars as pl
import xlsxwriter
from xlsxwriter.utility import quote_sheetname, xl_col_to_name

from outfold.base.errors import OutfoldError, shorten
from outfold.data.columns import Factor, widen
from outfold.data.new_rows import respellings
from outfold.final.grids import Axis
from outfold.final.rating_table import RatingTable, spelt_rule
from outfold.report.checksums import archive_with_checksum
from outfold.report.workbook import LONGEST_CELL, as_text, continued, cut_to_fit, fits_a_cell

BASE_LINE, FACTOR_LINE, ADDED_LINE = "(base)", "(factor)", "(added)"
UNSEEN_LINE = "(unseen level)"
LABELS = {BASE_LINE: ("Base rate", "Base"), FACTOR_LINE: ("Factor",), ADDED_LINE: ("Added",)}
"""What a CSV calls each single figure, and the labels that it may have on the summary."""
BASE_PARTS = ("Base frequency", "Base severity")
PRICE_SHEET, PRICE_BASE = "price", "base"

_SUMMARY = "summary"
_SPARE_LINES = 500  # Lines that may be typed below a table, and that its formulas will still find.
_MOST_LINES = 1_048_575  # A sheet's rows, less the header.
_SPARE_DIGITS = 30  # So that a longer code is not mistaken for its last digits.
_FIRST_FIGURE, _FIRST_INPUT = 2, 4  # Rows, counted from 0.
_HOW_TO_CHANGE = (
    "Edit the shaded cells here, and the keys and {} on each table's sheet. Then outfold predict "
    "prices from this file, and the model tariff(FILE) scores it. The notes do not change."
)
_PARTS_ARE_SHOWN = "The base and each table show them, but prices do not read them."
_PREDICTION = "[>=10]#,##0.00;[<=-10]-#,##0.00;0.000000"
_STYLES: dict[str, dict[str, Any]] = {
    "title": {"bold": True, "font_size": 14},
    "header": {"bold": True, "bottom": 1},
    "number header": {"bold": True, "bottom": 1, "align": "right"},
    "label": {"bold": True, "valign": "top"},
    "prose": {"text_wrap": True, "valign": "top", "align": "left"},
    "base": {"align": "left", "num_format": _PREDICTION},
    "hint": {"font_color": "#5b6674", "indent": 1},
    "text": {"num_format": "@"},  # It stays text even when someone edits it.
    "key": {"align": "left"},
    "date": {"num_format": "yyyy-mm-dd", "align": "left"},
    "time": {"num_format": "yyyy-mm-dd hh:mm:ss", "align": "left"},
    "clock": {"num_format": "hh:mm:ss", "align": "left"},
    "ratio": {"num_format": "0.0000"},
    "number": {},
    "weight": {"num_format": "#,##0.0"},
    "result": {"bold": True, "top": 1, "num_format": _PREDICTION},
    "total": {"bold": True, "num_format": _PREDICTION},
}
_EDITABLE = {"bg_color": "#fff6d6", "border": 1, "border_color": "#d8cfa8", "align": "right"}


def tariff_workbook(
    rating: RatingTable, frames: Mapping[str, pl.DataFrame], facts: Mapping[str, str], layout: str
) -> bytes:
    """Return a workbook with a summary, the sheet that prices a risk, and a sheet for each term.

    ``frames`` are the rating's own with any further columns. ``layout`` lets it be read back.
    """
    for term, frame in frames.items():
        if frame.height > _MOST_LINES:
            raise OutfoldError(
                f"{shorten(term)} has {frame.height:,} lines, which no sheet can hold. Write a "
                ".csv."
            )
        levels = (
            axis.points.levels
            for axis in rating.cells[term].axes
            if isinstance(axis.points, Factor)
        )
        if not all(map(fits_a_cell, chain(frame.columns, *levels))):
            raise OutfoldError(
                f"{shorten(term)} has a name or a level of over {LONGEST_CELL:,} characters, which "
                "no cell can hold. Write a .csv."
            )
    with xlsxwriter.Workbook(content := io.BytesIO(), {"in_memory": True}) as workbook:
        writer = _Writer(workbook, rating)
        writer.summary({**facts, "Layout (leave as it is)": layout})
        writer.price()
        for term, frame in frames.items():
            writer.table(term, frame)
    return archive_with_checksum(content)


def sheet_names(terms: Sequence[str]) -> dict[str, str]:
    """Return a name for each term's sheet that any spreadsheet accepts."""
    names, taken = {}, {_SUMMARY, PRICE_SHEET, "history"}
    for term in terms:
        plain = re.sub(r"[^\w(),.<>+ -]+", " ", term.replace(":", " x ").replace("=", " "))
        name = stem = " ".join(plain.encode("utf-16-le")[:62].decode("utf-16-le", "ignore").split())
        number = 1
        while not name or name.casefold() in taken:
            number += 1
            name = f"{stem[:12]} ({number})".strip()
        taken.add(name.casefold())
        names[term] = name
    return names


class _Writer:
    """Writes a rating table's sheets into a workbook."""

    def __init__(self, workbook: Any, rating: RatingTable) -> None:
        self._workbook, self._rating = workbook, rating
        self._names = sheet_names(list(rating.frames))
        self._styles = {name: workbook.add_format(style) for name, style in _STYLES.items()}
        for name in ("text", "key", "date", "time", "clock"):
            self._styles[f"editable {name}"] = workbook.add_format(_STYLES[name] | _EDITABLE)
        self._styles["editable base"] = workbook.add_format(_EDITABLE | _STYLES["base"])
        self._measure_style = "ratio" if rating.link == "log" else "number"
        self._figures: dict[str, str] = {}  # The address of each single figure on the summary.

    def _write(self, sheet: Any, row: int, column: int, value: Any, style: str) -> None:
        cell, look = (row, column), self._styles[style]
        if isinstance(value, timedelta):
            value = value / timedelta(days=1)
        if value is None:
            sheet.write_blank(*cell, None, look)
        elif isinstance(value, bool):
            sheet.write_boolean(*cell, value, look)
        elif isinstance(value, date | time):
            naive = value.replace(tzinfo=None) if isinstance(value, datetime) else value
            sheet.write_datetime(*cell, naive, look)
        elif isinstance(value, int | float) and math.isfinite(value):
            sheet.write_number(*cell, value, look)
        else:
            sheet.write_string(*cell, cut_to_fit(as_text(value)), look)

    def _write_row(self, sheet: Any, row: int, values: Sequence[Any], *styles: str) -> None:
        for column, value in enumerate(values):
            self._write(sheet, row, column, value, styles[min(column, len(styles) - 1)])

    def summary(self, facts: Mapping[str, str]) -> None:
        """Write the sheet with the base, the notes, a line on each table, and the ``facts``."""
        rating, sheet = self._rating, self._workbook.add_worksheet(_SUMMARY)
        _set_up(sheet, (36, 110))
        self._write(sheet, 0, 0, f"Rating table of {rating.model}", "title")
        figures = {BASE_LINE: (LABELS[BASE_LINE][rating.rule is not None], rating.base)}
        for name, value, usual in (FACTOR_LINE, rating.factor, 1), (ADDED_LINE, rating.added, 0):
            if value != usual:
                figures[name] = LABELS[name][0], value
        for term, value in rating.unseen.items():
            figures[f"{term} {UNSEEN_LINE}"] = f"{self._names[term]} {UNSEEN_LINE}", value
        for row, (name, figure) in enumerate(figures.items(), _FIRST_FIGURE):
            self._write_row(sheet, row, figure, "label", "editable base")
            self._figures[name] = f"{_SUMMARY}!$B${row + 1}"
        parts = dict(zip(BASE_PARTS, rating.parts.values(), strict=False))
        for row, (label, part) in enumerate(parts.items(), _FIRST_FIGURE + len(figures)):
            self._write_row(sheet, row, [label, part.base], "label", "base")
        lines = [("Frequency and severity", _PARTS_ARE_SHOWN)] if parts else []
        lines.append(("How to use it", f"{rating.heading} The sheet '{PRICE_SHEET}' does that."))
        lines.append(("How to change it", _HOW_TO_CHANGE.format(rating.measures[0])))
        lines += [("" if order else "Notes", note) for order, note in enumerate(rating.notes)]
        for term, frame in rating.frames.items():
            about = f"{term}: {frame.height:,} lines"
            if (interval := rating.intervals[term]) is not None:
                about += f"; lower and upper are the {interval}"
            lines.append((f"Sheet {self._names[term]}", about))
        prose = (piece for line in (*lines, *facts.items()) for piece in continued(*line))
        for row, line in enumerate(prose, _FIRST_FIGURE + len(figures) + len(parts)):
            self._write_row(sheet, row, line, "label", "prose")
            sheet.set_row(row, 15 * min(len(str(line[1])) // 110 + 1, 25))

    def table(self, term: str, frame: pl.DataFrame) -> None:
        """Write one term's sheet."""
        sheet = self._workbook.add_worksheet(self._names[term])
        keys = frame.columns.index(self._rating.measures[0])
        styles = [_key_style(kind) for kind in frame.dtypes[:keys]]
        styles += [self._measure_style] * 3 + ["weight"] + ["ratio"] * len(self._rating.parts)
        self._write_row(sheet, 0, frame.columns, *["header"] * keys, "number header")
        for column, (series, style) in enumerate(zip(frame, styles, strict=True)):
            if series.dtype == pl.Float32:  # So that a band's end of 0.7 holds 0.7.
                series = pl.Series(series.name, widen(series), nan_to_null=True)
            values = series.to_list()
            for row, value in enumerate(values, 1):
                self._write(sheet, row, column, value, style)
            longest = 18 if style == "time" else 10
            if style == "text":
                longest = max(len(text or "") for text in values)
            sheet.set_column(column, column, min(max(len(series.name) + 2, longest) + 2, 60))
        sheet.freeze_panes(1, 0)
        sheet.repeat_rows(0)
        sheet.set_header("&L&A&RPage &P of &N")  # The sheet's own name, when it is printed.

    def price(self) -> None:
        """Write the sheet of formulas, with the values that they have at the base levels."""
        rating, sheet = self._rating, self._workbook.add_worksheet(PRICE_SHEET)
        _set_up(sheet, (38, 20, 16, 50))
        self._write(sheet, 0, 0, "Price one risk", "title")
        self._write(
            sheet,
            1,
            0,
            "Change the shaded cells. #N/A means that no line holds the risk, or that two do.",
            "key",
        )
        self._write_row(sheet, _FIRST_INPUT - 1, ["column", "value"], "header", "number header")
        inputs = {}
        for row, name in enumerate(rating.base_levels, _FIRST_INPUT):
            inputs[name] = f"$B${row + 1}"
            self._input(sheet, row, name)
        row = _FIRST_INPUT + len(inputs)
        exposure = f"$B${row + 1}"
        if rating.exposure is not None:
            self._write_row(
                sheet, row, [f"exposure ({rating.exposure})", 1], "text", "editable key"
            )

        row += 2
        header = ["table", rating.measures[0], "row in its sheet"]
        self._write_row(sheet, row, header, "header", "number header")
        self._write(sheet, row + 1, 0, PRICE_BASE, "text")
        style = self._styles[self._measure_style]
        sheet.write_formula(row + 1, 1, f"=1*{self._figures[BASE_LINE]}", style, rating.base)
        first, row = row + 2, row + 2
        for term in rating.frames:
            self._lookup(sheet, row, term, inputs)
            row += 1
        span = f"$B${first}:$B${row}"
        formula = f"=PRODUCT({span})"
        if rating.rule is not None:
            factor, added = map(self._figures.get, (FACTOR_LINE, ADDED_LINE))
            formula = "=" + spelt_rule(rating.link, f"(SUM({span}))", factor, added)
        per = "" if rating.exposure is None else f" per unit of {rating.exposure}"
        self._write(sheet, row, 0, f"prediction{per}", "result")
        sheet.write_formula(row, 1, formula, self._styles["result"], rating.at_base)
        if rating.exposure is not None:
            self._write(sheet, row + 1, 0, "prediction for the exposure", "label")
            sheet.write_formula(
                row + 1, 1, f"=$B${row + 1}*{exposure}", self._styles["total"], rating.at_base
            )

    def _input(self, sheet: Any, row: int, name: str) -> None:
        """Write a cell to edit, which offers a factor's levels."""
        rating = self._rating
        term, axis = min(
            (
                (term, axis)
                for term, cells in rating.cells.items()
                for axis in cells.axes
                if axis.column == name
            ),
            key=lambda pair: len(rating.cells[pair[0]].axes),
        )
        style = _key_style(axis.key_type.series(axis.points[:1]).dtype)
        self._write_row(sheet, row, [name, rating.base_levels[name]], "text", f"editable {style}")
        if axis.edges is None:
            source = "=" + self._range(term, name, 2, 0)
            sheet.data_validation(
                row, 1, row, 1, {"validate": "list", "source": source, "show_error": False}
            )
        if axis.kind != "levels":
            low, high = axis.bound_labels(6)
            gaps = ", or blank" if axis.has_gap else ""
            self._write(
                sheet, row, 2, f"{low} to {high}{gaps}; beyond that, the nearest line holds", "hint"
            )

    def _range(self, term: str, column: str, first: int = 1, spare: int = _SPARE_LINES) -> str:
        """Return a column of a table. With its heading, it grows when a first line is inserted."""
        frame = self._rating.frames[term]
        letter = xl_col_to_name(frame.columns.index(column))
        last = min(frame.height + spare, _MOST_LINES) + 1
        return f"{quote_sheetname(self._names[term])}!${letter}${first}:${letter}${last}"

    def _lookup(self, sheet: Any, row: int, term: str, inputs: Mapping[str, str]) -> None:
        """Write the row of a table that holds the risk, or 0 if none does; and the value there."""
        rating, axes, line = self._rating, self._rating.cells[term].axes, f"$C${row + 1}"
        values = self._range(term, rating.measures[0])
        heading = values.rpartition(":")[0]
        matches = "*".join(self._matches(term, axis, inputs[axis.column]) for axis in axes)
        matches += f'*({values}<>"")*(ROW({values})>ROW({heading}))'
        otherwise, at_base = "NA()", rating.base_lines[term]
        if term in rating.unseen:
            cell = inputs[axes[0].column]
            is_text = _key_style(rating.frames[term].dtypes[0]) == "text"
            is_level = f'TRIM({cell})<>""' if is_text else f"ISNUMBER({cell})"
            otherwise = f"IF({is_level},1*{self._figures[f'{term} {UNSEEN_LINE}']},NA())"
        self._write(sheet, row, 0, term, "text")
        # Multiplying by 1 turns a cell of text, which PRODUCT would skip, into an error.
        formula = f"=IF({line}=0,{otherwise},1*INDEX({values},{line}-ROW({heading})+1))"
        measures = rating.frames[term].get_column(rating.measures[0])
        shown = "#N/A" if at_base is None else measures[at_base]
        sheet.write_formula(row, 1, formula, self._styles[self._measure_style], shown)
        shown_line = 0 if at_base is None else at_base + 2
        formula = f"=IF(SUMPRODUCT({matches})>1,NA(),SUMPRODUCT({matches}*ROW({values})))"
        sheet.write_formula(row, 2, formula, None, shown_line)
        if term in rating.unseen:
            note = f'=IF({line}=0,"an unseen level","")'
            sheet.write_formula(row, 3, note, self._styles["hint"], "")

    def _matches(self, term: str, axis: Axis, cell: str) -> str:
        """Return the formula that is 1 for each line whose keys hold a cell's value."""
        if axis.edges is None:
            keys = self._range(term, axis.column)
            if isinstance(axis.points, Factor):
                return _same_level(keys, cell, axis.points.levels)
            nearest = cell
            if term not in self._rating.unseen and axis.key_type.name != "Boolean":
                nearest = f"IF(ISNUMBER({cell}),MEDIAN(MIN({keys}),{cell},MAX({keys})),{cell})"
            return f'({keys}={nearest})*(({keys}="")=({cell}=""))'
        above, up_to, *missing = (self._range(term, name) for name in axis.key_columns())
        inside = (
            f'ISNUMBER({cell})*(({above}="")+({above}<{cell})>0)*(({up_to}="")+({up_to}>={cell})>0)'
        )
        if not missing:
            return inside
        return f'({inside}*({missing[0]}<>TRUE)+({cell}="")*({missing[0]}=TRUE))'


def _same_level(keys: str, cell: str, levels: Sequence[str]) -> str:
    """Return the formula that is 1 for the keys that a cell spells, as ``predict`` reads them.

    Case, spare spaces, a last full stop and a code's leading zeros do not count, unless training
    told two levels apart by them. Unlike a lookup, ``EXACT`` has no wildcards.
    """
    if not respellings(levels, levels):
        return f"EXACT({keys},{cell})"
    same_words = f"EXACT({_without_end(keys, '.')},{_without_end(cell, '.')})"
    if not any(level.removesuffix(".0").isdecimal() for level in levels):
        return same_words
    width = max(map(len, levels)) + _SPARE_DIGITS
    codes = (
        f'RIGHT(REPT("0",{width})&{_without_end(text, ".0")},{width})' for text in (keys, cell)
    )
    return f'({same_words}+ISNUMBER(-({cell}&""))*({keys}<>"")*EXACT({",".join(codes)})>0)'


def _without_end(text: str, end: str) -> str:
    """Return the formula for some text in lower case, without spare spaces or a given ending."""
    return f'SUBSTITUTE(LOWER(TRIM({text}))&"  ","{end}  ","  ")'  # Trimmed text has no such pair.


def _key_style(kind: pl.DataType) -> str:
    if kind == pl.Time:
        return "clock"
    if kind.is_temporal() and kind != pl.Duration:
        return "date" if kind == pl.Date else "time"
    return "text" if isinstance(kind, pl.String | pl.Categorical | pl.Enum) else "key"


def _set_up(sheet: Any, widths: Sequence[int]) -> None:
    for column, width in enumerate(widths):
        sheet.set_column(column, column, width)
    sheet.hide_gridlines(2)
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
