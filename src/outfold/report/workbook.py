"""The report's tables as a workbook. Text is always written as text, so none of it can run."""

import io
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl
import xlsxwriter

from outfold.base.errors import counted
from outfold.display.tables import Shown
from outfold.report.checksums import archive_with_checksum
from outfold.report.digits import error_digits
from outfold.report.exhibits.exhibit import Exhibit
from outfold.report.reproduce import provenance, reproduction
from outfold.report.summary_tables import further_tables
from outfold.report.wording import basis, heading, verdict
from outfold.study.record import StudyRecord
from outfold.summary.schema import Summary
from outfold.summary.wording import leading_models

_MOST_ROWS = 100_000  # Bounds the time and memory that one sheet takes.
_WIDEST = 70  # Of a column, in characters.

LONGEST_CELL = 32_767  # Counted in UTF-16, where an emoji takes two.
_SURE_TO_FIT = 16_000  # Even if every character takes two.


def workbook_bytes(summary: Summary, exhibits: Sequence[Exhibit], record: StudyRecord) -> bytes:
    """Return a workbook with a summary, and a sheet for each exhibit under its name."""
    models = leading_models(summary)
    tables = [exhibit.as_table() for exhibit in exhibits]
    further = further_tables(summary, models, Shown.WORKBOOK)
    tables += further
    titled = [table for table in further if table.title]
    sheets = {table.sheet: table.frame().head(_MOST_ROWS) for table in tables if table.rows}
    lines = [
        ("Verdict", verdict(summary)),
        ("What was run", " ".join([heading(summary), *basis(summary, error_digits(models))])),
        *((f"Sheet {exhibit.name}", _describe(exhibit)) for exhibit in exhibits),
        *((f"Sheet {table.sheet}", f"{table.title}. {table.note}") for table in titled),
        *_cut_cells(sheets),
        ("To reproduce it", reproduction(record)),
        *provenance(record).items(),
    ]
    with xlsxwriter.Workbook(content := io.BytesIO(), {"in_memory": True}) as workbook:
        _write_summary(workbook, lines)
        for name, frame in sheets.items():
            _write_table(workbook, name, frame)
    return archive_with_checksum(content)


def _describe(exhibit: Exhibit) -> str:
    rows = exhibit.frame.height
    cut = f" The sheet has the first {_MOST_ROWS:,} of {rows:,} rows." if rows > _MOST_ROWS else ""
    return f"{exhibit.title}. {' '.join([exhibit.caption, *exhibit.notes])}{cut}"


def _cut_cells(sheets: Mapping[str, pl.DataFrame]) -> Iterator[tuple[str, str]]:
    """Yield a line for each sheet that has text too long for a cell."""
    for name, frame in sheets.items():
        texts = (text for series in frame if series.dtype == pl.String for text in series if text)
        if count := sum(not fits_a_cell(text) for text in (*frame.columns, *texts)):
            why = f"a cell holds only {LONGEST_CELL:,} characters. A saved run has all the text"
            yield (
                f"Sheet {name}",
                f"The text is cut, and marked so, in {counted(count, 'cell')}: {why}.",
            )


def _write_summary(workbook: Any, lines: Iterable[tuple[str, str]]) -> None:
    sheet = workbook.add_worksheet("summary")
    sheet.set_column(0, 0, 24, workbook.add_format({"bold": True, "valign": "top"}))
    sheet.set_column(1, 1, 110, workbook.add_format({"text_wrap": True, "valign": "top"}))
    sheet.hide_gridlines(2)
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
    for row, cells in enumerate(part for line in lines for part in continued(*line)):
        for column, text in enumerate(cells):
            sheet.write_string(row, column, as_text(text))


def _write_table(workbook: Any, name: str, table: pl.DataFrame) -> None:
    sheet = workbook.add_worksheet(name)
    for column, named in enumerate(table):
        series = named.alias("")  # polars would take a name like ^a$ for a pattern.
        is_text = series.dtype == pl.String
        # The indent keeps a heading clear of its filter's button.
        side = {} if is_text else {"align": "right", "indent": 2}
        title = workbook.add_format({"bold": True, "bottom": 1, **side})
        sheet.write_string(0, column, cut_to_fit(named.name), title)
        longest: Any = series.str.len_chars().max() if is_text else 12
        width = min(max(len(named.name) + 3, longest or 0) + 2, _WIDEST)
        style = workbook.add_format({"num_format": _number_format(series)})
        sheet.set_column(column, column, width, style)
        for row, value in enumerate(series, 1):
            if isinstance(value, str):
                sheet.write_string(row, column, cut_to_fit(value))
            elif value is not None:
                sheet.write(row, column, value)
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, table.height, table.width - 1)
    sheet.set_landscape()
    sheet.repeat_rows(0)


def _number_format(series: pl.Series) -> str:
    """Return a format that shows five digits of a typical value. The cells keep all of theirs."""
    if series.dtype == pl.String:
        return "@"  # It stays text even when someone edits it.
    if not series.dtype.is_float():
        return "General"
    sizes: Any = series.filter(series.is_finite() & (series != 0)).abs()
    if sizes.is_empty() or (sizes == sizes.round()).all():
        return "General"
    decimals = max(4 - math.floor(math.log10(sizes.median())), 0)
    # General turns to exponents, where fixed decimals would show a zero or overflow the cell.
    if decimals > 8 or sizes.min() < 10**-decimals or sizes.max() >= 10 ** (10 - decimals):
        return "General"
    return f"#,##0.{'0' * decimals}".rstrip(".")


def as_text(value: object) -> str:
    """Return a value as text that can be written. A file's name may hold bytes that are not."""
    return str(value).encode(errors="replace").decode()


def fits_a_cell(text: str) -> bool:
    """Return whether one cell can hold the text."""
    return len(text) <= _SURE_TO_FIT or len(text.encode("utf-16-le", "replace")) <= 2 * LONGEST_CELL


def cut_to_fit(text: str) -> str:
    """Return the text or, if no cell can hold it, its start and how much is left out.

    >>> cut_to_fit("ab" * 20_000)[15_996:]
    'abab [cut: 24,000 more characters]'
    """
    if fits_a_cell(text):
        return text
    return f"{text[:_SURE_TO_FIT]} [cut: {len(text) - _SURE_TO_FIT:,} more characters]"


def continued(label: str, text: str) -> list[tuple[str, str]]:
    """Return a labelled text as one line or, if no cell can hold it, as several.

    >>> [(label, len(part)) for label, part in continued("Model", "x" * 40_000)]
    [('Model', 16000), ('(continued)', 16000), ('(continued)', 8000)]
    """
    if fits_a_cell(text):
        return [(label, text)]
    starts = range(0, len(text), _SURE_TO_FIT)
    return [
        ("(continued)" if start else label, text[start : start + _SURE_TO_FIT]) for start in starts
    ]
