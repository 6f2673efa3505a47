"""What each cell looks like on its own: a number, a date, a missing value or a word.

Cells are judged in long runs that ignore the table's shape, so wide tables cost no more than
tall ones. What a whole column is gets decided later, from these marks.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from outfold.data.columns import MISSING_MARKERS
from outfold.data.dates import CLOCK, WEEKDAY
from outfold.data.files.grid import TextGrid, stack

UNCALCULATED = "#UNCALCULATED!"
STORED_DATE = "^[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9:.]+$"  # As a workbook's reader spells one.

# Each filled cell has exactly one of these marks.
MISSING = 1 << 0
NUMBER = 1 << 1
TRUTH = 1 << 2
DATE = 1 << 3
ERROR = 1 << 4
WORD = 1 << 5
# Numbers may also have these.
FRACTION = 1 << 6  # not written as a whole number
POINT = 1 << 7  # shows that the decimal mark is a point: 1.5 or 1,234,567
COMMA = 1 << 8  # shows that it is a comma: 1,5 or 1.234.567
EITHER_POINT = 1 << 9  # 1.234
EITHER_COMMA = 1 << 10  # 1,234
PADDED = 1 << 11  # 007
LONG = 1 << 12  # more digits than a float holds
PERCENT = 1 << 13
CURRENCY = 1 << 14
# Words may also have these.
CODE = 1 << 15  # C6, 2A, 5+ or 18-25
MEASURE = 1 << 16  # 12.5 kg
UNTIDY = 1 << 17  # has no-break spaces, or accents stored apart from their letters

CURRENCIES = r"(?:US|R|A|C)?\$|[€£¥₹₩]|EUR |USD |GBP |CHF | EUR| USD| GBP| CHF"

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t)?"
_MONTH += r"(?:ember|ober)?\.?"
_DAY, _YEAR = "[0-9]{1,2}(?:st|nd|rd|th)?", "(?:[0-9]{4}|[0-9]{2})"
_DATES = (
    "[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}",
    rf"[0-9]{{1,2}}(?:[-/]|\. ?)[0-9]{{1,2}}(?:[-/]|\. ?){_YEAR}",
    "(?:19|20)[0-9]{2}[-/][0-9]{2}|[0-9]{1,2}[-/](?:19|20)[0-9]{2}",
    f"{_DAY}[-/. ]*{_MONTH}[-/, ]*{_YEAR}",
    f"{_MONTH}[-/ ](?:{_DAY}[-/, ]+)?{_YEAR}",
    f"[0-9]{{4}}[-/ ]{_MONTH}[-/ ]{_DAY}",
)
_DATE = f"^(?:{WEEKDAY})?(?:{'|'.join(_DATES)})(?:(?:t|:|,? +){CLOCK}[-+: a-z0-9]{{0,10}})?$"
_NUMERIC = r"^(?:[^a-z]|eur|usd|gbp|chf|(?:us|r|a|c)\$|[0-9]e[-+0-9]|inf|inity)+$"
ERROR_PATTERN = r"^(?:#[A-ZÄÖÜ/0_]+[!?]|#{3,}|Err:5[0-9]{2})$"
_CODE = r"^(?:[A-Za-z]+[-_]?[0-9]+[A-Za-z0-9]*|[0-9]+(?:[A-Z]+[0-9]*|\+| ?- ?[0-9]+)|[<>]=?[0-9]+)$"
_MEASURE = r"^-?[0-9][0-9.,]* ?[A-Za-z°µ][A-Za-z/²³.]{0,7}$"
_CELLS_AT_ONCE = 250_000  # One thread's share at a time, which bounds its working memory.
_MOST_THREADS = 8  # Bounds how many such shares are in memory at once.
_COMMAS_SAMPLED = 20  # The first unread cells, which show whether decimal commas are in use.
_FIFTEEN_DIGITS = 1e15  # A float holds every digit of a smaller whole number.


@dataclass(frozen=True)
class Spellings:
    """The marks and numeric value of every cell, as columns by rows arrays.

    The value is NaN unless the cell is a number. ``1.234`` and ``1,234`` both have the value 1.234.
    """

    marks: NDArray[np.uint32]
    values: NDArray[np.float64]


def spell(grid: TextGrid) -> Spellings:
    """Return what each cell of the grid looks like."""
    cells = stack(grid.cells)
    marks, values = np.empty(len(cells), np.uint32), np.empty(len(cells))

    def spell_from(start: int) -> None:
        run = slice(start, start + _CELLS_AT_ONCE)
        marks[run], values[run] = _spell_run(cells[run].alias("text"))

    if len(cells) <= _CELLS_AT_ONCE:
        spell_from(0)
    else:
        with ThreadPoolExecutor(min(pl.thread_pool_size(), _MOST_THREADS)) as pool:
            list(pool.map(spell_from, range(0, len(cells), _CELLS_AT_ONCE)))
    shape = grid.cells.width, grid.cells.height
    marks, values = marks.reshape(shape), values.reshape(shape)
    if grid.stored is not None:
        # A stored number says nothing about how the text around it is written.
        marks[grid.stored.T] &= ~np.uint32(POINT | EITHER_POINT)
    return Spellings(marks, values)


def tidy(text: pl.Expr) -> pl.Expr:
    """Return text with ordinary spaces and composed accents, so that equal levels are equal."""
    return text.str.normalize("NFC").str.replace_all("[\xa0\u202f]", " ")


def _spell_run(cells: pl.Series) -> tuple[NDArray[np.uint32], NDArray[np.float64]]:
    """Judge plain numbers all at once, and each distinct other cell once."""
    marks, values = _spell_plain(cells)
    unread = (marks == 0) & cells.is_not_null().to_numpy()
    sampled = cells.filter(unread).head(_COMMAS_SAMPLED)
    if unread.any() and sampled.str.contains("^-?[0-9]+,[0-9]+$").any():
        # Decimal commas are too common, and too seldom repeated, to be judged one by one.
        comma_marks, values[unread] = _spell_plain(
            cells.filter(unread).str.replace(",", ".", literal=True)
        )
        for point, comma in (POINT, COMMA), (EITHER_POINT, EITHER_COMMA):
            comma_marks[(comma_marks & point) > 0] ^= point | comma
        marks[unread] = comma_marks
        unread &= marks == 0
    if unread.any():
        rest = cells if unread.all() else cells.filter(unread)
        judged = _judge(rest.unique().to_frame())
        index = rest.cast(pl.Enum(judged["text"])).to_physical().to_numpy()
        marks[unread] = judged["marks"].to_numpy()[index]
        values[unread] = judged["value"].to_numpy()[index]
    return marks, values


def _spell_plain(cells: pl.Series) -> tuple[NDArray[np.uint32], NDArray[np.float64]]:
    """Return the marks and values of numbers that need no cleaning. Other cells get no marks."""
    integers = cells.cast(pl.Int64, strict=False)
    all_whole = integers.null_count() == cells.null_count()
    values = (integers if all_whole else cells).cast(pl.Float64, strict=False).to_numpy().copy()
    size = np.abs(values)
    plain = size < _FIFTEEN_DIGITS
    marks = plain * np.uint32(NUMBER)
    if not plain.any():
        return marks, values

    whole = integers.is_not_null().to_numpy()
    length = cells.str.len_bytes().fill_null(0).to_numpy()
    zero_first = cells.str.starts_with("0").fill_null(False).to_numpy()
    marks |= (whole & zero_first & (length > 1)) * np.uint32(PADDED)
    if not all_whole:
        point = cells.str.find(".", literal=True).fill_null(length.max()).to_numpy()
        # One to three digits, a point and three more could be thousands.
        either = (point + 4 == length) & (size >= 1) & (size < 1000) & ~zero_first
        if either.any():
            either &= ~cells.str.contains_any(["e", "E"]).fill_null(True).to_numpy()
        marks |= ~whole * np.uint32(FRACTION) | either * np.uint32(EITHER_POINT)
        marks |= ((point < length) & ~either) * np.uint32(POINT)
    return marks * plain, values


def _mark(condition: pl.Expr, mark: int) -> pl.Expr:
    return condition.cast(pl.UInt32) * pl.lit(mark, pl.UInt32)


def _judge(cells: pl.DataFrame) -> pl.DataFrame:
    """Add the marks and value of cells that are not plain numbers."""
    text, folded = pl.col("text"), pl.col("folded")
    is_ascii = cells["text"].str.len_bytes().equals(cells["text"].str.len_chars())
    normal, tidied = (text, text) if is_ascii else (text.str.normalize("NFKC"), tidy(text))
    cells = cells.with_columns(folded=normal.str.to_lowercase())
    numeric = folded.str.contains(_NUMERIC)
    words = (
        pl.when(folded.is_in(MISSING_MARKERS))
        .then(MISSING)
        .when(folded.is_in(["true", "false"]))
        .then(TRUTH)
        .when(folded.str.contains(_DATE))
        .then(DATE)
        .when(text.str.contains(ERROR_PATTERN))
        .then(ERROR)
        .otherwise(
            _mark(text.str.contains(_CODE), CODE)
            + _mark(text.str.contains(_MEASURE), MEASURE)
            + _mark(text != tidied, UNTIDY)
            + WORD
        )
    )
    cells = cells.with_columns(marks=words.cast(pl.UInt32), value=pl.lit(None, pl.Float64))
    maybe = cells.filter(numeric & ((pl.col("marks") & WORD) > 0))
    if maybe.is_empty():
        return cells
    numbers = _judge_numbers(maybe.select("text"))
    return pl.concat([numbers, cells.join(numbers, on="text", how="anti").drop("folded")])


def _judge_numbers(cells: pl.DataFrame) -> pl.DataFrame:
    """Return those cells that are numbers once signs, currency and thousands marks are read."""
    text, bare = pl.col("text"), pl.col("bare")
    signed = (
        text.str.normalize("NFKC")
        .str.replace_many(["\u2212", "\u2013", "\u2019"], ["-", "-", "'"])
        .str.replace(f" ?(?:{CURRENCIES}) ?", "")
        .str.strip_suffix("%")
        .str.strip_chars()
        .str.replace(r"^\( ?([0-9.,' ]*[0-9]) ?\)$|^([0-9.,' ]+)-$", "-${1}${2}")
    )

    def written_with(decimal: str, thousands: str) -> pl.Expr:
        grouped = f"[1-9][0-9]{{0,2}}(?:[{thousands} '][0-9]{{3}})+"
        lakhs = "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if thousands == "," else ""
        digits = f"(?:[0-9]*|{grouped}{lakhs})(?:[{decimal}][0-9]+)?(?:[eE][+-]?[0-9]+)?"
        return bare.str.contains(f"^[+-]?(?:{digits}|(?i:inf|infinity))$")

    point, comma, digits = pl.col("point"), pl.col("comma"), pl.col("digits")
    has_point, has_comma = (bare.str.contains(mark, literal=True) for mark in ".,")
    as_comma = comma & (~point | has_comma)
    marks = (
        _mark(digits.str.contains("[.eEiI]"), FRACTION)
        + _mark(point & ~comma, POINT)
        + _mark(comma & ~point, COMMA)
        + _mark(point & comma & has_point, EITHER_POINT)
        + _mark(point & comma & has_comma, EITHER_COMMA)
        + _mark(text.str.contains("^[+-]?[0-9]{16,}$"), LONG)
        + _mark(text.str.ends_with("%"), PERCENT)
        + _mark(text.str.contains(CURRENCIES), CURRENCY)
        + NUMBER
    )
    return (
        cells.lazy()
        .with_columns(bare=signed)
        .with_columns(point=written_with(".", ","), comma=written_with(",", "."))
        .filter(point | comma)
        .with_columns(
            digits=pl.when(as_comma)
            .then(bare.str.replace_many([",", ".", " ", "'"], [".", "", "", ""]))
            .otherwise(bare.str.replace_many([",", " ", "'"], [""]))
        )
        .select("text", marks=marks.cast(pl.UInt32), value=digits.cast(pl.Float64, strict=False))
        .drop_nulls()
        .collect()
    )
