"""From the bytes of a CSV or TSV file to a grid."""

import csv
import io
import re
from collections import Counter
from itertools import islice

import numpy as np
import polars as pl

from outfold.arrays import Integers
from outfold.data.files.grid import SPACES, Grid, trim
from outfold.data.files.limits import MAX_CELLS, check_shape
from outfold.errors import DataError
from outfold.options.reading import ReadOptions

_QUOTE, _NEWLINE = b'"\n'
_LONE_NUMBER = re.compile(r"-?[0-9]+(,[0-9]+)?")


def read_delimited(data: bytes, options: ReadOptions, notes: list[str]) -> Grid:
    """Return every row of a text file, titles and empty lines included."""
    text = _decode(data, options.encoding)
    separator = options.separator
    if declared := re.match(r'"?sep=([\t,;|])"?[\t,;|]*(?=\n)', text, re.IGNORECASE):
        text, separator = text[declared.end() :], separator or declared[1]
    separator = separator or _find_separator(text)

    data = text.encode(errors="replace")
    if not _quotes_are_regular(data, separator):
        data = _requote(text, separator).encode(errors="replace")
    is_tight = not any(mark in text for mark in {*SPACES, '"'} - {separator, "\n"})
    del text
    lines, fields = _measure_rows(data, separator, notes)
    width = int(fields.max())
    check_shape(len(lines), width)
    # With a header of our own, polars keeps leading empty lines and pads short rows.
    header = separator.join(map(str, range(width))).encode() + b"\n"
    cells = pl.read_csv(header + data, separator=separator, infer_schema=False)
    if cells.height != len(lines):
        raise DataError("Its rows cannot be told apart. Check its quotes and --separator.")
    return Grid(cells if is_tight else trim(cells), lines, np.arange(width), separator, fields)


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
    sample = re.sub(r'"[^"]*"', "q", text[:500_000])
    lines = [line for line in sample.split("\n", 100)[:-1] if line.strip()] or [sample]
    if "," not in lines[0] and all(map(_LONE_NUMBER.fullmatch, lines[1:])) and "," in sample:
        return ";"  # A single column of numbers with decimal commas.

    def agreement(separator: str) -> float:
        counts = Counter(line.count(separator) for line in lines)
        alike = max((number for count, number in counts.items() if count), default=0)
        # Ragged lines still show the separator; a stray mark in one cell does not.
        present = len(lines) - counts[0]
        return alike + present if present * 4 > len(lines) or separator in lines[0] else 0

    # Commas also occur in numbers and names, so they lose a tie.
    best = max("\t;|,", key=agreement)
    return best if agreement(best) else ","


def _quotes_are_regular(data: bytes, separator: str) -> bool:
    """Return whether quotes only ever enclose whole cells, which polars needs."""
    if _QUOTE not in data:
        return True
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE)
    outside = np.concatenate([codes[quotes[::2] - 1], codes[quotes[1::2] + 1]])
    return len(quotes) % 2 == 0 and bool(np.isin(outside, [ord(separator), _QUOTE, _NEWLINE]).all())


def _requote(text: str, separator: str) -> str:
    """Rewrite text that has inch marks, or spaces around its quotes, with regular quoting."""
    if separator != " ":
        text = re.sub(f'" +(?=[{re.escape(separator)}\n])', '"', text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    output = io.StringIO()
    writer = csv.writer(output, delimiter=separator, lineterminator="\n")
    line = 1
    try:
        for row in reader:
            writer.writerow(row)
            line = reader.line_num + 1
    except csv.Error:
        raise DataError(
            f"A quote that opens a cell on line {line} does not close at the end of that cell. "
            "Remove it, or enclose the whole cell in quotes and double the quotes inside it."
        ) from None
    return output.getvalue()


def _measure_rows(data: bytes, separator: str, notes: list[str]) -> tuple[Integers, Integers]:
    """Return the line on which each row starts, and its number of cells."""
    if len(data) > MAX_CELLS:
        count = data.count(b"\n")
        check_shape(count, data.count(separator.encode()) // count + 1)
    codes = np.frombuffer(data, np.uint8)
    breaks, marks = np.flatnonzero(codes == _NEWLINE), np.flatnonzero(codes == ord(separator))
    per_line = np.diff(np.searchsorted(marks, breaks), prepend=0) + 1
    if _QUOTE not in data:
        return np.arange(1, len(breaks) + 1), per_line

    quotes = np.flatnonzero(codes == _QUOTE)
    ends = np.flatnonzero(np.searchsorted(quotes, breaks) % 2 == 0)
    starts = np.concatenate([[0], ends[:-1] + 1])
    marks = marks[np.searchsorted(quotes, marks) % 2 == 0]
    fields = np.diff(np.searchsorted(marks, breaks[ends]), prepend=0) + 1
    spread = np.flatnonzero(ends > starts)
    for row in islice(spread, 1000):
        # Two stray quotes make valid CSV, in which the rows between them vanish into one cell.
        inside = per_line[starts[row] : ends[row] + 1]
        if (inside == fields[row]).all() and len(inside) * (fields[row] - 1) > 4:
            raise DataError(
                f"Quotes join lines {starts[row] + 1} to {ends[row] + 1} into one row, though "
                "each looks like a row of its own. Remove the stray quotes."
            )
    if len(spread):
        notes.append(f"Quoted cells run over several lines, first on line {starts[spread[0]] + 1}.")
    return starts + 1, fields
