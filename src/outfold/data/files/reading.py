"""From a path to a table."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path

import polars as pl

from outfold.data.files import limits
from outfold.data.files.convert import convert
from outfold.data.files.delimited import read_delimited
from outfold.data.files.grid import Grid
from outfold.data.files.layout import clean_names, find_table
from outfold.data.files.paths import user_path
from outfold.data.files.totals import find_totals
from outfold.data.table import Table
from outfold.errors import DataError, counted, suggest
from outfold.options.reading import ReadOptions

_NO_OPTIONS = ReadOptions()


def read_table(path: Path, options: ReadOptions = _NO_OPTIONS) -> Table:
    """Read a CSV, TSV, Parquet or xlsx file, which is known by its content and may be gzipped.

    Raises:
        DataError: If the file as a whole cannot be read safely. A fault of one column goes in
            the table's ``faults`` instead.
    """
    with _naming(path):
        return _read(_load(user_path(path)), options)


def table_reader(path: Path) -> Callable[[ReadOptions], Table]:
    """Return a function that reads the file with any options. It is opened once, as a pipe must."""
    with _naming(path):
        data = _load(user_path(path))
    return _naming(path)(partial(_read, data))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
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
            data = b"" if size > limits.MAX_BYTES else file.read(size or limits.MAX_BYTES + 1)
    except FileNotFoundError:
        raise DataError(f"There is no such file.{_near_name(path)}") from None
    except OSError as error:
        raise DataError(f"{error.strerror}.") from None
    if max(size, len(data)) > limits.MAX_BYTES:
        raise DataError(
            f"It is larger than the limit of {limits.MAX_BYTES:,} bytes. Save the columns that "
            "the study uses as Parquet."
        )
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(data)).read(
            limits.unpacked_limit(len(data)) + 1
        )
    except (OSError, EOFError, zlib.error):
        raise DataError("It is a damaged or incomplete gzip file. Copy it again.") from None
    limits.check_unpacked(len(data), len(unpacked))
    return unpacked


def _near_name(path: Path) -> str:
    near = get_close_matches(path.name, (other.name for other in path.parent.glob("*")), 1, 0.8)
    return f" Did you mean {near[0]!r}?" if near else ""


def _read(data: bytes, options: ReadOptions) -> Table:
    if data.startswith(b"PAR1") and b"\x00" in data[:1000]:
        return _read_parquet(data, options)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError("It is an xls or password-protected workbook. Save it as plain xlsx.")
    notes: list[str] = []
    if data.startswith(b"PK\x03\x04"):
        from outfold.data.files.workbook import read_workbook  # Loads fastexcel.

        grid = read_workbook(data, options.sheet, notes)
    else:
        grid = read_delimited(data, options, notes)
    del data
    grid = find_table(grid, options.header_row, notes)
    table = _convert_without_totals(grid, options, notes)
    return replace(table, notes=(*notes, *table.notes))


def _convert_without_totals(grid: Grid, options: ReadOptions, notes: list[str]) -> Table:
    as_text = _match_names(options.text, grid.names)
    table = convert(grid, options, as_text)
    if options.totals == "keep" or not (totals := find_totals(grid, table.frame)).any():
        return table
    first, count = grid.quote_row(int(totals.argmax())), int(totals.sum())
    if options.totals is None:
        rows = "a totals row on" if count == 1 else f"{count:,} totals rows, from"
        raise DataError(
            f"It seems to have {rows} {first}. Pass --totals drop to leave totals out, or "
            "--totals keep if this is data."
        )
    notes.append(f"Dropped {counted(count, 'totals row')}, from {first}.")
    return convert(grid.rows(~totals), options, as_text)


def _read_parquet(data: bytes, options: ReadOptions) -> Table:
    try:
        scan = pl.scan_parquet(data)
        limits.check_shape(scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
        frame = scan.with_columns(pl.selectors.float().fill_nan(None)).collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise DataError("It is a damaged or incomplete Parquet file. Copy it again.") from None
    if frame.is_empty():
        raise DataError("It has no rows of data.")
    frame.columns = clean_names(frame.columns)
    try:
        as_text = [
            frame[name].cast(pl.String) for name in _match_names(options.text, frame.columns)
        ]
    except pl.exceptions.PolarsError:
        raise DataError("--text names a column whose type cannot be read as text.") from None
    return Table(frame.with_columns(as_text))


def _match_names(wanted: tuple[str, ...], names: Sequence[str]) -> set[str]:
    """Return the columns that ``--text`` names, in any letter case."""
    folded = {name.casefold(): name for name in names}
    matched = set()
    for name in wanted:
        match = name if name in names else folded.get(name.strip().casefold())
        if match is None:
            raise DataError(f"It has no column {name!r} for --text. {suggest(name, names)}")
        matched.add(match)
    return matched
