"""Predictions as CSV or Parquet."""

import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import polars as pl

from outfold.errors import OutfoldError
from outfold.report.atomic import replacing
from outfold.report.checksums import (
    BLANK_CHECKSUM,
    fill_checksum,
    write_checksum_beside,
)
from outfold.report.output_file import OutputFile
from outfold.report.text import printable

_SUFFIXES = (".csv", ".parquet")
_BLOCK_ROWS = 100_000
# A spreadsheet runs a cell that opens like this, unless it is a number, as people write one.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?[$€£]?[\d.,' ]*\d[.,]?([eE][+-]?\d+)? ?[%$€£]?$|^-$"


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
    if path.suffix.lower() not in _SUFFIXES:
        raise OutfoldError(
            f"Cannot write predictions to {str(path)!r}. End its name with .csv or .parquet."
        )


def _inert(text: pl.Series) -> pl.Series:
    cell = pl.first()
    runs = cell.str.contains(_FORMULA) & ~cell.str.contains(_NUMBER)
    quoted = pl.when(runs).then("'" + cell).otherwise(cell)
    return text.cast(pl.String).to_frame().select(quoted).to_series().alias(text.name)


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
