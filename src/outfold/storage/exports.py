"""Writing the files that users ask for: whole or not at all, and never over one they changed."""

import io
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, BinaryIO, ClassVar

import polars as pl

from outfold.base.errors import OutfoldError
from outfold.data.files.reading import user_path
from outfold.display.text import printable
from outfold.report.checksums import (
    BLANK_CHECKSUM,
    fill_checksum,
    is_unedited,
    write_checksum_beside,
)
from outfold.report.exhibits.exhibit import Exhibit
from outfold.study.record import StudyRecord
from outfold.summary.schema import Summary

_BLOCK_ROWS = 100_000  # Printed at a time, which bounds the text held in memory.
# A spreadsheet runs a cell that opens like this, unless it is a number, as people write one.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?[$€£]?[\d.,' ]*\d[.,]?([eE][+-]?\d+)? ?[%$€£]?$|^-$"

UNFINISHED = ".outfold-unfinished-"

ADD_OVERWRITE = "add --overwrite (in Python, overwrite=True)"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of ``path`` once it is complete."""
    target = path.resolve()
    temporary = target.with_name(f"{UNFINISHED}{os.urandom(6).hex()}")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except (OSError, pl.exceptions.ComputeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise OutfoldError(
            f"Cannot write {str(path)!r}: {cause}. Any earlier file there is unchanged."
        ) from None
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()


@dataclass(frozen=True)
class OutputFile:
    """A path to write. It may replace outfold's own output, as long as that is unedited.

    With ``overwrite`` it may replace any file but one of ``inputs``, in which anything that is not
    a path is ignored.
    """

    path: Path
    inputs: Sequence[object] = ()
    overwrite: bool = False

    contents: ClassVar[str]
    """What a kind of file holds, in words."""
    suffixes: ClassVar[tuple[str, ...]] = ()
    """The formats that it can be written in, if its name is to choose one."""

    def check_suffix(self) -> None:
        """Refuse a name that does not say which format to write."""
        suffix = self.path.suffix.lower()
        if not self.suffixes or {".htm": ".html"}.get(suffix, suffix) in self.suffixes:
            return
        *others, last = self.suffixes
        remedy = f"End its name with {', '.join(others)} or {last}."
        if suffix == ".pdf" and ".html" in self.suffixes:
            remedy += " For a PDF, print the page from a browser."
        raise OutfoldError(f"Cannot write {self.contents} to {str(self.path)!r}. {remedy}")

    def check(self) -> None:
        """Refuse a path that cannot or must not be written, or that names no format."""
        self.check_suffix()
        try:
            fault = self._fault()
        except (OSError, RuntimeError) as error:
            fault = f"{getattr(error, 'strerror', error)}. Choose another path"
        if fault:
            raise OutfoldError(f"Cannot write {str(self.path)!r}: {fault}.")

    def _fault(self) -> str | None:
        path, folder = self.path, self.path.resolve().parent
        if not folder.is_dir():
            return f"there is no folder {str(path.parent)!r}. Create it, or choose another"
        if not os.access(folder, os.W_OK):
            return "its folder is read-only. Choose another"
        if not path.exists():
            return None
        if not path.is_file():
            return "it is not a file. Choose another name"
        if self._is_an_input():
            return "it is the input data. Choose another name"
        if not os.access(path, os.W_OK):
            return "it is read-only. Choose another name"
        if self.overwrite or path.stat().st_size == 0 or is_unedited(path):
            return None
        return (
            "a file is there that has been edited, or that this version of outfold did not write. "
            f"Move it, choose another name, or {ADD_OVERWRITE}"
        )

    def _is_an_input(self) -> bool:
        paths = [user_path(given) for given in self.inputs if isinstance(given, str | os.PathLike)]
        return any(path.exists() and self.path.samefile(path) for path in paths)


class ReportFile(OutputFile):
    """A report, whose kind follows from its name."""

    contents, suffixes = "a report", (".html", ".xlsx")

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


class FrameFile(OutputFile):
    """A file of predictions."""

    contents, suffixes = "predictions", (".csv", ".parquet")

    def write(self, frame: pl.DataFrame) -> None:
        """Write the frame. The path is checked again, since work leaves time for an edit."""
        self.check()
        write_frame(frame, self.path)


def _with_guard(text: pl.Series) -> pl.Series:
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
        columns.append(_with_guard(series) if is_text else series)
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
    cells = _with_guard(pl.Series(names)).to_frame().transpose()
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
