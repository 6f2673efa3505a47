"""From the bytes of a text file to a grid, whether delimiters or spaces part its columns."""

import csv
import io
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Mask
from outfold.base.errors import DataError
from outfold.data.files.formats import MAX_BYTES, MAX_CELLS, check_shape
from outfold.data.files.grid import SPACES, TextGrid, trim
from outfold.options.reading import ReadOptions

_LONE_NUMBER = re.compile(r"-?[0-9]+(,[0-9]+)?")
_SEPARATORS = "\t;|,"  # Commas also occur in numbers and names, so they lose a tie.
_SEPARATING = re.compile(r"[\t;|]|(?<![0-9]),|,(?![0-9])")
_LINES_SAMPLED = 100  # The first lines, from which the separator is chosen.
_CHARACTERS_SAMPLED = 500_000  # Bounds the work if those lines are very long.
_QUOTING_SAMPLED = 100_000  # The first characters, which show whether rows start with a quote.
_STRAY_SHARE = 1 / 4  # A mark on no more of the lines than this is part of their text.
_MARKS_IN_A_CELL = 4  # So few separators on joined lines may be one cell's own, as in an address.
_RUN = 4  # So many lines in a row with equally many separators are taken for a table.
_CELLS_AT_ONCE = 20_000  # Bounds the Python strings that are alive at once.

_CELL = r'"(?:[^"]|"")*"|[^ \t]+'
_RULE = r"^[-=+ \t]*[-=]{3}[-=+ \t]*$"
_NUMBER = re.compile(r"[-+(]?[$€£]?[0-9.,]*[0-9](?:[eE][-+]?[0-9]+)?[%)]?")
_MOST_CHARACTERS = 50_000_000  # Finding columns by position takes four bytes for each.


def read_delimited(data: bytes, options: ReadOptions, notes: list[str]) -> TextGrid:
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
    grid = TextGrid(
        "text", trim(table) if may_be_padded else table, starts, np.arange(width), separator, fields
    )
    return _with_row_names(
        grid, is_quoted=text.startswith('"') and '\n"' in text[:_QUOTING_SAMPLED]
    )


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
    sample = re.sub(r'"[^"]*"', '""', text[:_CHARACTERS_SAMPLED])
    lines = [line for line in sample.split("\n", _LINES_SAMPLED)[:-1] if line.strip()] or [sample]
    if "," not in lines[0] and all(map(_LONE_NUMBER.fullmatch, lines[1:])) and "," in sample:
        return ";"  # A single column of numbers with decimal commas.

    def agreement(separator: str) -> int:
        alike = Counter(line.count(separator) for line in lines if separator in line)
        # Ragged lines still show the separator; a stray mark in one cell does not.
        if alike.total() <= _STRAY_SHARE * len(lines) and separator not in lines[0]:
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
    """Lift the csv module's limit on the length of a cell, for a while."""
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
        are_like_rows = all(line.count(delimiter) == marks for line in joined)
        if are_like_rows and len(joined) * marks > _MARKS_IN_A_CELL:
            raise DataError(
                f"Quotes join lines {starts[row]} to {ends[row]} into one row, though each looks "
                "like a row of its own. Remove the stray quotes."
            )
    notes.append(f"Quoted cells run over several lines, first on line {starts[spread[0]]}.")


def _with_row_names(grid: TextGrid, *, is_quoted: bool) -> TextGrid:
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


def is_spaced_table(lines: Sequence[str]) -> bool:
    """Return whether the first lines of a file, with quoted cells emptied, are such a table.

    One column with spaces in its cells is not.

    >>> [is_spaced_table(lines) for lines in (["x y", "1 2"], ["full name", "Ann Lee"])]
    [True, False]
    """
    rows = [line.split() for line in lines]
    table = [row for row in rows if len(row) > 1]
    if len(table) < 2:
        return False
    if len(rows[0]) == 1 and rows[0] != ['""'] and any(map(_NUMBER.fullmatch, table[0])):
        return False  # One name, above cells such as "12 months".
    with_values = sum(any(cell == '""' or _NUMBER.fullmatch(cell) for cell in row) for row in table)
    padded = sum("  " in line.strip() for line in lines)
    return 2 * with_values >= len(table) or 2 * padded > len(lines)


def with_tabs(text: str) -> str:
    """Return the same lines with a tab between cells.

    Cells are the runs without spaces, unless that leaves rows ragged and the columns line up. A
    rule of dashes becomes an empty line, and a title or note that is set apart stays whole.
    """
    lines = pl.Series(text.split("\n")[:-1], dtype=pl.String).str.replace(_RULE, "")
    cells = lines.str.extract_all(_CELL)
    counts = cells.list.len().to_numpy()
    if not counts.any():
        return text
    in_table = _longest_block(lines, counts > 0)
    is_ragged = len(np.unique(counts[in_table])) > 1
    if is_ragged and '"' not in text and len(starts := _column_starts(lines.filter(in_table))) > 1:
        ends = [*starts, len(text)]
        pieces = pl.concat_list(
            pl.first().str.slice(start, end - start) for start, end in pairwise(ends)
        )
        cut = lines.to_frame().select(pieces).to_series()
        # A wide gap inside a cell shows that the columns do not line up after all.
        if not cut.filter(in_table).explode().str.contains(r"\S  +\S").any():
            cells = cut
    # Rows after an empty line are known by their cells.
    has_padding = lines.str.strip_chars().str.contains("  |\t").to_numpy()
    is_alike = (counts == np.bincount(counts[in_table]).argmax()) & (
        has_padding >= has_padding[in_table].all()
    )
    return "\n".join(cells.list.join("\t").zip_with(pl.Series(in_table | is_alike), lines)) + "\n"


def _longest_block(lines: pl.Series, is_filled: Mask) -> Mask:
    """Return the longest run of lines, with the names if an empty line parts them from it."""
    blocks = np.cumsum(~is_filled)
    longest: Mask = (blocks == np.bincount(blocks[is_filled]).argmax()) & is_filled
    first = int(longest.argmax())
    above = np.flatnonzero(is_filled[:first])
    if len(above) and any(map(_NUMBER.fullmatch, lines[first].split())):
        longest[above[-1]] = True
    return longest


def _column_starts(table: pl.Series) -> list[int]:
    """Return where each column starts, from the positions at which every line has a space."""
    lines = table.to_list()
    width = max(map(len, lines))
    if width * len(lines) > _MOST_CHARACTERS:
        return []
    used = np.array(lines, dtype=f"U{width}").view(np.uint32).reshape(-1, width) > ord(" ")
    runs = np.flatnonzero(np.diff(used.any(axis=0), prepend=False, append=False)).reshape(-1, 2)
    starts, is_open = [0], False
    for (_, before), (start, stop) in pairwise(runs.tolist()):
        has_name, has_values = used[0, start:stop].any(), used[1:, start:stop].any()
        is_near = start - before == 1
        # A run with no name, or with no values, is one more word of its neighbour's.
        if has_name and not (is_near and (is_open or not has_values)):
            starts.append(start)
            is_open = not has_values
        elif has_values:
            is_open = False
    return starts
