"""The report's tables as a workbook. Text is always written as text, so none of it can run."""

import io
import zipfile
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl
import xlsxwriter

from outfold.report.checksums import BLANK_CHECKSUM, fill_checksum
from outfold.report.exhibits.exhibit import Exhibit
from outfold.report.numbers import error_digits
from outfold.report.record import Record
from outfold.report.reproduce import provenance, reproduction
from outfold.report.summary_tables import further_tables
from outfold.report.table import Shown
from outfold.report.wording import basis, heading, verdict
from outfold.study.leading import leading_models
from outfold.study.schema import Summary

_MOST_ROWS = 100_000
_WIDEST = 70


def workbook_bytes(summary: Summary, exhibits: Sequence[Exhibit], record: Record) -> bytes:
    """Return a workbook with a summary, and a sheet for each exhibit under its name."""
    models = leading_models(summary)
    tables = [exhibit.as_table() for exhibit in exhibits]
    further = further_tables(summary, models, Shown.WORKBOOK)
    tables += further
    lines = [
        ("Verdict", verdict(summary)),
        ("What was run", " ".join([heading(summary), *basis(summary, error_digits(models))])),
        *((f"Sheet {exhibit.name}", _describe(exhibit)) for exhibit in exhibits),
        *((f"Sheet {one.sheet}", f"{one.title}. {one.note}") for one in further if one.title),
        ("To reproduce it", reproduction(record)),
        *provenance(record).items(),
    ]
    with xlsxwriter.Workbook(content := io.BytesIO(), {"in_memory": True}) as workbook:
        _write_summary(workbook, lines)
        for table in tables:
            if table.rows:
                _write_table(workbook, table.sheet, table.frame().head(_MOST_ROWS))
    with zipfile.ZipFile(content, "a") as archive:
        archive.comment = BLANK_CHECKSUM.encode()
    return fill_checksum(content.getvalue())


def _describe(exhibit: Exhibit) -> str:
    rows = exhibit.frame.height
    cut = f" The sheet has the first {_MOST_ROWS:,} of {rows:,} rows." if rows > _MOST_ROWS else ""
    return f"{exhibit.title}. {exhibit.caption}{cut}"


def _write_summary(workbook: Any, lines: Iterable[tuple[str, str]]) -> None:
    sheet = workbook.add_worksheet("summary")
    sheet.set_column(0, 0, 24, workbook.add_format({"bold": True, "valign": "top"}))
    sheet.set_column(1, 1, 110, workbook.add_format({"text_wrap": True, "valign": "top"}))
    sheet.hide_gridlines(2)
    for row, line in enumerate(lines):
        for column, text in enumerate(line):
            # A file's name may hold bytes that are not text.
            sheet.write_string(row, column, text.encode(errors="replace").decode())


def _write_table(workbook: Any, name: str, table: pl.DataFrame) -> None:
    sheet, title = workbook.add_worksheet(name), workbook.add_format({"bold": True, "bottom": 1})
    # A cell formatted as text stays text even when someone edits it.
    as_text = workbook.add_format({"num_format": "@"})
    for column, series in enumerate(table):
        sheet.write_string(0, column, series.name, title)
        is_text = series.dtype == pl.String
        longest: Any = series.str.len_chars().max() if is_text else 10
        width = min(max(len(series.name) + 2, longest or 0) + 2, _WIDEST)
        sheet.set_column(column, column, width, as_text if is_text else None)
        write = sheet.write_string if is_text else sheet.write
        for row, value in enumerate(series, 1):
            if value is not None:
                write(row, column, value)
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, table.height, table.width - 1)
