"""From the bytes of a text file to a grid."""

import csv
import io
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from outfold.arrays import Integers
from outfold.data.files.aligned import is_spaced_table, with_tabs
from outfold.data.files.grid import SPACES, Grid, trim
from outfold.data.files.limits import MAX_BYTES, MAX_CELLS, check_shape
from outfold.errors import DataError
from outfold.options.reading import ReadOptions

_LONE_NUMBER = re.compile(r"-?[0-9]+(,[0-9]+)?")
_SEPARATORS = "\t;|,"  # Commas also occur in numbers and names, so they lose a tie.
_SEPARATING = re.compile(r"[\t;|]|(?<![0-9]),|,(?![0-9])")
_LINES_SAMPLED, _RUN = 100, 4
_CELLS_AT_ONCE = 20_000


def read_delimited(data: bytes, options: ReadOptions, notes: list[str]) -> Grid:
    """Return every row of a text file, titles and empty lines included."""
    text = _decode(data, options.encoding)
    separator = options.separator
    if declared := re.match(r'"?sep=([\t,;|])"?[\t,;|]*(?=\n)', text, re.IGNORECASE):
        text, separator = text[declared.end() :], separator or declared[1]
    separator = separator or _find_separator(text)
    if len(text) > MAX_CELLS and separator != " ":
        count = text.count("\n")
        check_shape(count, text.count(separator) // count + 1)
    delimiter = separator
    if separator == " ":
        text, delimiter = with_tabs(text), "\t"

    cells, fields, ends = _split(text, delimiter)
    starts = np.concatenate([[0], ends[:-1]]) + 1
    _check_quotes(text, delimiter, starts, ends, fields, notes)
    width = max(int(fields.max()), 1)
    check_shape(len(fields), width)
    may_be_padded = any(mark in text for mark in {*SPACES, '"'} - {delimiter, "\n"})
    table = _as_columns(cells, fields, width)
    grid = Grid(
        "text", trim(table) if may_be_padded else table, starts, np.arange(width), separator, fields
    )
    return _with_row_names(grid, is_quoted=text.startswith('"') and '\n"' in text[:100_000])


def _decode(data: bytes, encoding: str | None) -> str:
    """Return the text, with a plain line feed at the end of every line."""
    remedy = (
        "Name its encoding with --encoding (Excel on Windows writes cp1252 for CSV in Western "
        "languages, and utf-16 for Unicode text), or save it as UTF-8."
    )
    try:
        text = data.decode(encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise DataError(f"Line {line} is not {encoding or 'UTF-8'} text. {remedy}") from None
    if "\x00" in text[:2] or text.startswith("\xef\xbb\xbf"):
        raise DataError(f"It is not {encoding or 'UTF-8'} text. {remedy}")
    if re.match(r"\s*(<(\?xml|!doctype|html|table)|\[?\s*\{\s*\")", text, re.IGNORECASE):
        raise DataError("It holds HTML, XML or JSON. Save the table as CSV, xlsx or Parquet.")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") else text + "\n"


def _find_separator(text: str) -> str:
    """Return the separator that cuts most of the first lines into the same number of cells."""
    sample = re.sub(r'"[^"]*"', '""', text[:500_000])
    lines = [line for line in sample.split("\n", _LINES_SAMPLED)[:-1] if line.strip()] or [sample]
    if "," not in lines[0] and all(map(_LONE_NUMBER.fullmatch, lines[1:])) and "," in sample:
        return ";"  # A single column of numbers with decimal commas.

    def agreement(separator: str) -> int:
        alike = Counter(line.count(separator) for line in lines if separator in line)
        # Ragged lines still show the separator; a stray mark in one cell does not.
        if alike.total() * 4 <= len(lines) and separator not in lines[0]:
            return 0
        return max(alike.values()) + alike.total()

    best = max(_SEPARATORS, key=agreement)
    first_run = {separator: _first_run(lines, separator) for separator in _SEPARATORS}
    earliest = min(_SEPARATORS, key=first_run.__getitem__)
    # Notes below a table may outnumber its rows, and have commas of their own.
    if best == "," and first_run[earliest] < first_run[","]:
        return earliest
    separated = [line for line in lines if _SEPARATING.search(line)]
    is_separated = first_run[best] == 0 or 2 * len(separated) >= len(lines)
    if not is_separated and all(" " in line for line in separated) and is_spaced_table(lines):
        return " "
    return best if agreement(best) else ","


def _first_run(lines: list[str], separator: str) -> int:
    """Return the first of several lines in a row that hold the separator equally often."""
    counts = [line.count(separator) for line in lines]
    for start, count in enumerate(counts):
        if count and counts[start : start + _RUN] == [count] * _RUN:
            return start
    return len(lines)


@contextmanager
def _long_cells() -> Iterator[None]:
    usual = csv.field_size_limit(MAX_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(usual)


def _split(text: str, delimiter: str) -> tuple[pl.Series, Integers, Integers]:
    """Return all cells end to end, the number in each row, and the line on which each row ends."""
    lines = io.TextIOWrapper(io.BytesIO(text.encode(errors="replace")), "utf-8", newline="\n")
    # With an empty line at the end, an open quote on the last line runs on as any other does.
    reader = csv.reader(chain(lines, "\n"), delimiter=delimiter, skipinitialspace=True)
    batches, batch, fields, ends = [], list[str](), array("q"), array("q")
    with _long_cells():
        for row in reader:
            batch += row
            fields.append(len(row))
            ends.append(reader.line_num)
            if len(batch) > _CELLS_AT_ONCE:
                batches.append(pl.Series(batch, dtype=pl.String))
                batch = []
    cells = pl.concat([*batches, pl.Series(batch, dtype=pl.String)], rechunk=True)
    return cells, np.array(fields), np.array(ends)


def _as_columns(cells: pl.Series, fields: Integers, width: int) -> pl.DataFrame:
    """Return the cells as columns, with null for those that are empty or that a row lacks."""
    cells = pl.concat(
        [cells.set(cells == "", None), pl.Series([None], dtype=pl.String)], rechunk=True
    )
    firsts, absent = np.cumsum(fields) - fields, len(cells) - 1
    positions = (np.where(index < fields, firsts + index, absent) for index in range(width))
    return pl.DataFrame({str(index): cells.gather(rows) for index, rows in enumerate(positions)})


def _check_quotes(
    text: str, delimiter: str, starts: Integers, ends: Integers, fields: Integers, notes: list[str]
) -> None:
    """Refuse a stray quote that makes the lines after it vanish into one cell."""
    if not len(spread := np.flatnonzero(ends > starts)):
        return
    lines = text.split("\n")
    for row in spread:
        joined, marks = lines[starts[row] - 1 : ends[row]], fields[row] - 1
        unpadded = re.sub(f'" +(?={re.escape(delimiter)}|$)', '"', "\n".join(joined))
        try:
            with _long_cells():
                next(
                    csv.reader([unpadded], delimiter=delimiter, skipinitialspace=True, strict=True)
                )
        except csv.Error:
            raise DataError(
                f"A quote that opens a cell on line {starts[row]} does not close at the end of "
                "that cell. Remove it, or enclose the whole cell in quotes and double the quotes "
                "inside it."
            ) from None
        if all(line.count(delimiter) == marks for line in joined) and len(joined) * marks > 4:
            raise DataError(
                f"Quotes join lines {starts[row]} to {ends[row]} into one row, though each looks "
                "like a row of its own. Remove the stray quotes."
            )
    notes.append(f"Quoted cells run over several lines, first on line {starts[spread[0]]}.")


def _with_row_names(grid: Grid, *, is_quoted: bool) -> Grid:
    """Return the grid with its names moved right, if the first column has none, as R writes it."""
    assert grid.fields is not None
    rows = grid.rows(grid.fields > 0)
    assert rows.fields is not None
    width = grid.cells.width
    if (
        len(rows.fields) < 2
        or width < 2
        or grid.fields[0] != width - 1
        or (rows.fields[1:] != width).any()
    ):
        return grid
    names, last = rows.cells.to_series(0)[1:], rows.cells.to_series(-1)[1:]
    if names.has_nulls() or names.is_duplicated().any() or last.null_count() == len(last):
        return grid
    # An unquoted comma or space inside every row would shift the cells in just the same way.
    are_numbered = not names.cast(pl.Int64, strict=False).has_nulls()
    if not is_quoted and (grid.separator == "," or (grid.separator == " " and not are_numbered)):
        return grid
    header = (None, *grid.cells.row(0)[:-1])
    columns = [
        column.clone().scatter(0, name) for column, name in zip(grid.cells, header, strict=True)
    ]
    fields = np.concatenate([[width], grid.fields[1:]])
    return replace(grid, cells=pl.DataFrame(columns), fields=fields)
