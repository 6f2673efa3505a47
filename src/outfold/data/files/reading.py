"""From a path, as the user types it, to a table."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from outfold.base.errors import DataError, counted
from outfold.data.files import formats
from outfold.data.files.convert import convert
from outfold.data.files.delimited import read_delimited
from outfold.data.files.formats import format_of
from outfold.data.files.grid import TextGrid
from outfold.data.files.layout import find_table, find_totals, index_columns
from outfold.data.files.parquet import read_parquet
from outfold.data.files.statistical import read_statistical
from outfold.data.names import match_text_option
from outfold.data.stored_types import interpret
from outfold.data.table import Table
from outfold.options.reading import ReadOptions

_NO_OPTIONS = ReadOptions()
_NEAR_NAME = 0.8  # The least likeness, from 0 to 1, at which another file's name is offered.


@dataclass(frozen=True)
class Contents:
    """What a file holds.

    Attributes:
        table: Its columns; in their stored types, if the format has types.
        grid: Its cells as written, if the format has none.
        notes: What was skipped or assumed in finding the table.
    """

    table: Table
    grid: TextGrid | None
    notes: tuple[str, ...]


def read_table(path: Path, options: ReadOptions = _NO_OPTIONS) -> Table:
    """Read a file, which is known by its content and may be gzipped.

    Raises:
        DataError: If the file as a whole cannot be read safely. A fault of one column goes in
            the table's ``faults`` instead.
    """
    contents = read_contents(path, options)
    if contents.grid is not None:
        return replace(contents.table, notes=(*contents.notes, *contents.table.notes))
    with naming_file(path):
        return interpret(contents.table, options)


def read_contents(path: Path, options: ReadOptions) -> Contents:
    """Return what a file holds. It is opened only once, as a pipe must be."""
    with naming_file(path):
        return _read(_load(user_path(path)), options)


def read_grids(path: Path, encoding: str | None) -> dict[str | None, TextGrid]:
    """Return every cell of each of a workbook's sheets by name, or of a text file under None."""
    with naming_file(path):
        data = _load(user_path(path))
        if (kind := format_of(data)) == "text" and not data.startswith(b"{"):
            try:
                text = data.decode(encoding or "utf-8")
            except (UnicodeError, LookupError):
                raise DataError(
                    f"It is not {encoding or 'UTF-8'} text. Save it as CSV UTF-8, or as a "
                    "workbook. In a study, you may instead name its encoding, as in "
                    "tariff(FILE, encoding=cp1252)."
                ) from None
            return {None: read_delimited(text.encode(), _NO_OPTIONS, [])}
        if kind != "xlsx":
            raise DataError("It is neither a workbook nor a CSV file. Save it as xlsx or CSV.")
        from outfold.data.files.workbook import read_sheets  # Loads calamine.

        return dict(read_sheets(data))


@contextmanager
def naming_file(path: Path) -> Iterator[None]:
    """Put the file's name before the message of any fault in it."""
    try:
        yield
    except DataError as error:
        raise DataError(f"Cannot read {str(path)!r}. {error}") from None


def _load(path: Path) -> bytes:
    """Return the file's bytes, unpacked if it is gzipped."""
    try:
        if path.is_dir():
            raise DataError("It is a folder. Name a file in it.")
        with path.open("rb") as file:
            size = path.stat().st_size
            # A pipe reports no size, so the limit also bounds the read.
            data = b"" if size > formats.MAX_BYTES else file.read(size or formats.MAX_BYTES + 1)
    except FileNotFoundError:
        raise DataError(f"There is no such file.{_near_name(path)}") from None
    except OSError as error:
        raise DataError(f"{error.strerror}.") from None
    if max(size, len(data)) > formats.MAX_BYTES:
        raise DataError(
            f"It is larger than the limit of {formats.MAX_BYTES:,} bytes. Save the columns that "
            "the study uses as Parquet."
        )
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(data)).read(
            formats.unpacked_limit(len(data)) + 1
        )
    except (OSError, EOFError, zlib.error):
        raise DataError("It is a damaged or incomplete gzip file. Copy it again.") from None
    formats.check_unpacked(len(data), len(unpacked))
    return unpacked


def _near_name(path: Path) -> str:
    """Return a sentence that offers a file of nearly this name, or nothing."""
    siblings = (sibling.name for sibling in path.parent.glob("*"))
    near = get_close_matches(path.name, siblings, 1, _NEAR_NAME)
    return f" Did you mean {near[0]!r}?" if near else ""


def _read(data: bytes, options: ReadOptions) -> Contents:
    notes: list[str] = []
    match format_of(data):
        case "text":
            grid = read_delimited(data, options, notes)
        case "xlsx":
            from outfold.data.files.workbook import read_workbook  # Loads calamine.

            grid = read_workbook(data, options.sheet, notes)
        case "parquet":
            table = read_parquet(data)
            return Contents(table, None, table.notes)
        case statistical:
            table = read_statistical(data, statistical, options.encoding)
            return Contents(table, None, table.notes)
    del data
    grid = find_table(grid, options.header_row, notes)
    grid, table = _convert_without_totals(grid, options, notes)
    return Contents(replace(table, index_columns=index_columns(grid)), grid, tuple(notes))


def _convert_without_totals(
    grid: TextGrid, options: ReadOptions, notes: list[str]
) -> tuple[TextGrid, Table]:
    as_text = match_text_option(options.text, grid.names)
    table = convert(grid, options, as_text)
    if options.totals == "keep" or not (totals := find_totals(grid, table.frame)).any():
        return grid, table
    first, count = grid.quote_row(int(totals.argmax())), int(totals.sum())
    if options.totals is None:
        rows = "a totals row on" if count == 1 else f"{count:,} totals rows, from"
        raise DataError(
            f"It seems to have {rows} {first}. Pass --totals drop to leave totals out, or "
            "--totals keep if this is data."
        )
    notes.append(f"Dropped {counted(count, 'totals row')}, from {first}.")
    grid = grid.rows(~totals)
    return grid, convert(grid, options, as_text)


def user_path(path: str | os.PathLike[str]) -> Path:
    """Return the path with ``~`` as the home folder. A name such as ``~old.csv`` is kept."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises for such a name.
