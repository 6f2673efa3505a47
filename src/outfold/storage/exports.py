"""The files that a user can ask for: a report, and predictions."""

import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import polars as pl

from outfold.base.errors import OutfoldError
from outfold.display.text import printable
from outfold.report.checksums import BLANK_CHECKSUM, fill_checksum, write_checksum_beside
from outfold.report.exhibits.exhibit import Exhibit
from outfold.storage.safe_writing import OutputFile, replacing
from outfold.study.record import StudyRecord
from outfold.summary.schema import Summary

_REPORT_SUFFIXES = (".html", ".htm", ".xlsx")

_FRAME_SUFFIXES = (".csv", ".parquet")
_BLOCK_ROWS = 100_000  # Printed at a time, which bounds the text held in memory.
# A spreadsheet runs a cell that opens like this, unless it is a number, as people write one.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?[$€£]?[\d.,' ]*\d[.,]?([eE][+-]?\d+)? ?[%$€£]?$|^-$"


class ReportFile(OutputFile):
    """A report, whose kind follows from its name."""

    def check(self) -> None:
        """Refuse a path that cannot or must not be written, or that names no kind of report."""
        check_report_suffix(self.path)
        super().check()

    def write(self, summary: Summary, exhibits: Sequence[Exhibit], record: StudyRecord) -> None:
        """Write the report. The path is checked again, since work leaves time for an edit."""
        if self.path.suffix.lower() == ".xlsx":
            from outfold.report.workbook import workbook_bytes

            content = workbook_bytes(summary, exhibits, record)
        else:
            from outfold.report.page import page_bytes

            content = page_bytes(summary, exhibits, record)
        self.check()
        with replacing(self.path) as file:
            file.write(content)


def check_report_suffix(path: Path) -> None:
    """Refuse a name that does not say which kind of report to write."""
    if path.suffix.lower() not in _REPORT_SUFFIXES:
        pdf = " For a PDF, print the page from a browser." if path.suffix.lower() == ".pdf" else ""
        raise OutfoldError(
            f"Cannot write a report to {str(path)!r}. End its name with .html or .xlsx.{pdf}"
        )


class FrameFile(OutputFile):
    """A file of predictions."""

    def check(self) -> None:
        """Refuse a path that cannot or must not be written, or that names no format."""
        check_suffix(self.path)
        super().check()

    def write(self, frame: pl.DataFrame) -> None:
        """Write the frame. The path is checked again, since work leaves time for an edit."""
        self.check()
        write_frame(frame, self.path)


def check_suffix(path: Path) -> None:
    """Refuse a name that does not say which format to write."""
    if path.suffix.lower() not in _FRAME_SUFFIXES:
        raise OutfoldError(
            f"Cannot write predictions to {str(path)!r}. End its name with .csv or .parquet."
        )


def _inert(text: pl.Series) -> pl.Series:
    """Return the text with an apostrophe before each cell that a spreadsheet would run."""
    cell = pl.first()
    runs = cell.str.contains(_FORMULA) & ~cell.str.contains(_NUMBER)
    quoted = pl.when(runs).then("'" + cell).otherwise(cell)
    return text.cast(pl.String).to_frame().select(quoted).to_series().alias(text.name)


def without_guard(text: pl.Series) -> pl.Series:
    """Return cells of a CSV without the apostrophes that kept a spreadsheet from running them."""
    bare = text.str.strip_prefix("'")
    return bare.zip_with(bare.str.contains(_FORMULA).fill_null(False), text)


def _write_csv(frame: pl.DataFrame, file: IO[bytes], *, header: bool = True) -> None:
    """Write the frame, with an apostrophe before any text that a spreadsheet would run."""
    file.write(_header(frame.columns) + b"\n" if header else b"")
    file.flush()
    columns = []
    for series in frame:
        if isinstance(series.dtype, pl.Duration):
            series = series.dt.to_string()
        elif series.dtype.is_nested() or series.dtype == pl.Binary:
            series = pl.Series(series.name, [str(cell) for cell in series.to_list()])
        is_text = isinstance(series.dtype, pl.String | pl.Categorical | pl.Enum)
        columns.append(_inert(series) if is_text else series)
    pl.DataFrame(columns).write_csv(file, include_header=False)


def print_csv(frame: pl.DataFrame) -> None:
    """Write the frame to standard output. On a terminal, control characters are spelt out."""
    for number, block in enumerate(frame.iter_slices(_BLOCK_ROWS)):
        _write_csv(block, content := io.BytesIO(), header=number == 0)
        if sys.stdout.isatty():
            print(*map(printable, content.getvalue().decode().split("\n")), sep="\n", end="")
        else:
            sys.stdout.buffer.write(content.getvalue())
    sys.stdout.flush()


def _header(names: Sequence[str]) -> bytes:
    cells = _inert(pl.Series(names)).to_frame().transpose()
    return cells.write_csv(include_header=False).removesuffix("\n").encode()


def write_frame(frame: pl.DataFrame, path: Path) -> None:
    """Write the frame in the format that the name asks for, with its checksum."""
    if path.suffix.lower() == ".csv":
        with replacing(path) as file:
            _write_csv(frame, file)
        write_checksum_beside(path)
        return
    with replacing(path) as file:
        frame.write_parquet(content := io.BytesIO(), metadata={"outfold": BLANK_CHECKSUM})
        file.write(fill_checksum(content.getvalue()))
