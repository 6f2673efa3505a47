"""One column of a file's text, read as numbers or as labels, and what may be wrong with it."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from outfold.base.arrays import Mask, Vector
from outfold.data.columns import EXACT_IN_A_FLOAT, MISSING_MARKERS
from outfold.data.files import spelling as mark
from outfold.data.files.grid import TextGrid
from outfold.data.names import stray_word_remedy, text_option
from outfold.data.table import ColumnFault, Convention

_NOT_NUMBER = mark.WORD | mark.DATE | mark.TRUTH
_SHOWN_BY = {".": mark.POINT, ",": mark.COMMA}
_GROUPED_UNDER: dict[str | None, int] = {".": mark.EITHER_COMMA, ",": mark.EITHER_POINT}
_FEW_NUMBERS = 20  # So few distinct numbers beside codes such as C6 are codes too.
_NUMBERS_PER_CODE = 4  # So are more, while there are at most this many for each distinct code.
_CODE_SHARE = 1 / 5  # The least share of a column's cells that its codes must fill for that.
_MOST_SLIPS = 4  # One code in up to so many cells may be a slip of the hand.
_PADDED_SHARE = 1 / 20  # With a leading zero in more of its cells, a column holds ids.
_SHORT_NUMBER = 2  # Up to so many digits, equal widths are no sign of ids.
_SERIAL_DAYS = (10_000, 60_000)  # A spreadsheet's numbers for the years 1927 to 2064.
_DATE_NAME = re.compile("date|datum|start|inception|expiry|effective|birth|dob", re.IGNORECASE)

# In a column of text these could as well be a level, a name or sodium.
_LEVELS_TOO = (".", "?", "Na", "Nan", "Nat", "nat", "NAT", "Null")
_REGION = re.compile("[A-Z]{2}|EMEA|APAC|APJ|LATAM|LAC|MEA|MENA|ANZ|ROW")
_MOST_LEVELS = 5000  # Text with more distinct values is taken for ids or prose.
_FEW_LABELS = 12  # So few amounts with a unit, such as 12 months and 24 months, are levels.
_MOST_UNITS = (
    2  # As g and kg. With more endings, such as 1Story, 1.5Fin and 1.5Unf, they are labels.
)


@dataclass(frozen=True)
class TextColumn:
    """A column's text, with the marks and numeric value of each cell.

    ``seen`` is the union of the cells' marks.
    """

    grid: TextGrid
    index: int
    text: pl.Series
    marks: NDArray[np.uint32]
    values: NDArray[np.float64]
    seen: int

    @property
    def name(self) -> str:
        return self.grid.names[self.index]

    def having(self, marks: int) -> Mask:
        """Return which cells have any of these marks."""
        return np.asarray(self.marks & marks, dtype=bool)

    def holding(self, texts: pl.Series) -> pl.Series:
        """Return which cells hold one of these texts."""
        return self.text.is_in(texts.implode()).fill_null(False)

    def count(self, marks: int) -> int:
        """Return how many cells have any of these marks."""
        return int(np.count_nonzero(self.marks & marks)) if self.seen & marks else 0

    def distinct(self, marks: int) -> int:
        """Return how many different cells have any of these marks."""
        return self.text.filter(self.having(marks)).n_unique()

    def quote(self, cells: Mask | pl.Series) -> str:
        """Return the text and place of the first of these cells."""
        return self.grid.quote_cell(int(np.argmax(np.asarray(cells))), self.index)

    def quote_all(self, cells: Mask | pl.Series) -> str:
        """Return the text and place of the first of these cells, and how many follow."""
        others = int(cells.sum()) - 1
        return self.quote(cells) + (f" (and {others:,} more)" if others else "")

    @property
    def as_text(self) -> str:
        """The option that keeps this column as text."""
        return text_option(self.name)

    @property
    def remedy(self) -> str:
        """What to do about a word among numbers or dates."""
        return stray_word_remedy(self.name)


def holds_numbers(column: TextColumn) -> bool:
    """Return whether a column is one of numbers, perhaps with bad cells, and not of labels."""
    if not column.seen & mark.NUMBER:
        return False
    if not column.seen & _NOT_NUMBER:
        return True
    numbers, others = column.count(mark.NUMBER), column.count(_NOT_NUMBER)
    levels, codes = column.distinct(mark.NUMBER), column.count(mark.CODE)
    if not column.seen & mark.FRACTION and codes >= _CODE_SHARE * (numbers + others):
        # Classes such as 1, 2, C6, F7: too many codes to be slips of the hand.
        kinds = column.distinct(mark.CODE)
        are_few = levels <= max(_FEW_NUMBERS, _NUMBERS_PER_CODE * kinds)
        if are_few and (kinds > 1 or codes > _MOST_SLIPS):
            return False
    return numbers >= others or levels > 2 * column.distinct(_NOT_NUMBER)


def holds_ids(column: TextColumn) -> bool:
    """Return whether a column of digits would lose leading zeros or precision as numbers."""
    if not column.seen & (mark.PADDED | mark.LONG) or column.seen & mark.FRACTION:
        return False
    if column.seen & mark.LONG:
        return True
    if column.count(mark.PADDED) > max(1, _PADDED_SHARE * column.count(mark.NUMBER)):
        return True
    widths = column.text.filter(column.having(mark.NUMBER)).str.len_bytes().unique().to_list()
    if len(widths) == 1 and widths[0] > _SHORT_NUMBER:
        return True
    raise ColumnFault(
        f"holds numbers, but {column.quote_all(column.having(mark.PADDED))} has a leading zero, "
        f"as an id would. Remove the zero, or pass {column.as_text} if these are labels."
    )


def may_be_dates(column: TextColumn) -> bool:
    """Return whether a column's name and numbers suggest a spreadsheet's count of days."""
    if not _DATE_NAME.search(column.name):
        return False
    first, last = _SERIAL_DAYS
    return bool(np.nanmin(column.values) > first and np.nanmax(column.values) < last)


def decimal_marks(column: TextColumn) -> set[str]:
    """Return the decimal marks that a column shows beyond doubt."""
    return {sign for sign, bit in _SHOWN_BY.items() if column.seen & bit}


def read_numbers(
    column: TextColumn, decimal: str | None, in_file: set[str], trained: Convention
) -> tuple[pl.Series, Convention]:
    """Return a column as Int64 or Float64, and how it was written.

    Args:
        decimal: The decimal mark, if the user gave it.
        in_file: The decimal marks that the file's columns of numbers show.
        trained: How the column was written in the rows that a model was trained on.
    """
    if column.seen & _NOT_NUMBER:
        raise ColumnFault(
            f"holds numbers, but {column.quote_all(column.having(_NOT_NUMBER))} is not one. "
            f"{column.remedy}"
        )
    values, whole = column.values, not column.seen & mark.FRACTION
    decimal = _decimal_mark(column, decimal, in_file, trained.decimal)
    if column.seen & (thousands := _GROUPED_UNDER.get(decimal, 0)):
        grouped = column.having(thousands)
        values = np.where(grouped, np.round(values * 1000), values)
        whole = not (column.having(mark.FRACTION) & ~grouped).any()
    currency = _currency(column) if column.seen & mark.CURRENCY else None
    if percent := bool(column.seen & mark.PERCENT):
        values, whole = _from_percent(column, values), False
    series = pl.Series(values, nan_to_null=True)
    if whole and not (np.abs(values) > EXACT_IN_A_FLOAT).any():
        series = series.cast(pl.Int64)
    return series, Convention(decimal, percent, currency)


def _decimal_mark(
    column: TextColumn, given: str | None, in_file: set[str], trained: str | None
) -> str | None:
    """Return the column's decimal mark; None if nothing shows it and no cell depends on it."""
    point, comma = column.seen & mark.POINT, column.seen & mark.COMMA
    if point and comma:
        raise ColumnFault(
            f"mixes decimal marks: {column.quote(column.having(mark.POINT))} and "
            f"{column.quote(column.having(mark.COMMA))}. Write them one way."
        )
    shown = min(decimal_marks(column), default=None)
    if given and shown and given != shown:
        cell = column.quote(column.having(_SHOWN_BY[shown]))
        raise ColumnFault(f"has {cell}, which does not fit --decimal {given!r}.")
    if given or shown:
        return given or shown

    either = column.seen & (mark.EITHER_POINT | mark.EITHER_COMMA)
    likely = set(in_file)
    if trained:
        likely.add(trained)
    elif (
        either == mark.EITHER_POINT
        and column.grid.favours_points
        and (in_file or not _may_be_thousands(column))
    ):
        likely.add(".")
    if len(likely) == 1:
        return min(likely)
    if not either:
        return None
    raise ColumnFault(
        f"has {column.quote(column.having(either))}, and nothing shows whether that mark "
        "is for decimals or thousands. Give the decimal mark: --decimal '.' or --decimal ','."
    )


def _may_be_thousands(column: TextColumn) -> bool:
    """Return whether cells such as ``1.250`` stand beside whole numbers such as ``850``.

    A program that writes 2 for 2.000 would write 1.25, and its whole numbers would be no larger
    than the others.
    """
    dotted = column.having(mark.EITHER_POINT)
    whole = column.having(mark.NUMBER) & ~column.having(mark.FRACTION)
    if not whole.any():
        return False
    keeps_zeros = column.text.filter(dotted).str.contains(r"\.[0-9]{2}0").any()
    sizes = np.abs(column.values)
    return bool(keeps_zeros or sizes[whole].max() > sizes[dotted].max())


def _currency(column: TextColumn) -> str | None:
    """Return the column's one sign or code of currency, refusing a mixture."""
    signs = column.text.str.extract(f"({mark.CURRENCIES})").str.strip_chars()
    currencies = signs.drop_nulls().unique(maintain_order=True).to_list()
    if len(currencies) > 1:
        first, second = (column.quote(signs.eq_missing(sign)) for sign in currencies[:2])
        raise ColumnFault(f"mixes currencies: {first} and {second}. Convert them to one.")
    return str(currencies[0]) if currencies else None


def _from_percent(column: TextColumn, values: Vector) -> Vector:
    """Return percentages as fractions, refusing a mixture with plain numbers."""
    percent = column.having(mark.PERCENT)
    bare = column.having(mark.NUMBER) & ~percent & (values != 0)
    if bare.any():
        raise ColumnFault(
            f"mixes percentages, such as {column.quote(percent)}, with plain numbers, such as "
            f"{column.quote(bare)}. Write them one way."
        )
    # Moving the point in the text gives the very float that 0.071 gives; 7.1 / 100 does not.
    moved = (pl.Series(values).cast(pl.String) + "e-2").cast(pl.Float64, strict=False).to_numpy()
    return np.where(np.isnan(moved), values / 100, moved)


def read_labels(column: TextColumn) -> pl.Series:
    """Return a column as text, with null for the markers of a missing value."""
    text = column.text
    if column.seen & mark.UNTIDY:
        text = text.to_frame().select(mark.tidy(pl.first())).to_series()
    if column.seen & mark.MEASURE:
        _check_not_measures(column)
    # Ids and free text are not compared: they have too many values to serve as levels.
    distinct = text.filter(column.having(mark.WORD | mark.TRUTH)).unique(maintain_order=True)
    levels: list[str] = distinct.to_list() if len(distinct) <= _MOST_LEVELS else []
    _check_one_spelling(column, text, levels)
    if not column.seen & mark.MISSING:
        return text
    kept = [*_LEVELS_TOO, "NA"] if _are_regions(levels) else list(_LEVELS_TOO)
    return text.set(pl.Series(column.having(mark.MISSING)) & ~text.is_in(kept), None)


def is_missing_marker(text: str) -> bool:
    """Return whether text such as ``NA`` marks a missing level, unless it is known as a level."""
    return text.lower() in MISSING_MARKERS and text not in _LEVELS_TOO


def level_key(level: str) -> str:
    """Return what the spellings of one level have in common."""
    return " ".join(unicodedata.normalize("NFKC", level).casefold().strip().rstrip(".").split())


def _are_regions(levels: list[str]) -> bool:
    """Return whether ``NA`` among these levels would be North America or Namibia."""
    regions = sum(bool(_REGION.fullmatch(level)) for level in levels)
    return regions * 2 > len(levels)


def _check_not_measures(column: TextColumn) -> None:
    """Refuse amounts typed with their unit. A few, such as 12 months and 24 months, are levels."""
    measures = column.having(mark.MEASURE) & ~column.having(mark.CODE)
    if measures.sum() * 2 <= column.count(mark.WORD):
        return
    cells = column.text.filter(measures)
    units = cells.str.strip_chars_start("-0123456789., ").n_unique()
    has_fractions = units <= _MOST_UNITS and cells.str.contains("[0-9][.,][0-9]").any()
    if cells.n_unique() > _FEW_LABELS or has_fractions:
        raise ColumnFault(
            f"holds numbers with a unit, such as {column.quote(measures)}. Remove the unit, or "
            f"pass {column.as_text} if these are labels."
        )


def _check_one_spelling(column: TextColumn, text: pl.Series, levels: list[str]) -> None:
    """Refuse levels such as ``North`` and ``north``, which a model would take for two."""
    spellings: dict[str, str] = {}
    for level in levels:
        if (earlier := spellings.setdefault(level_key(level), level)) != level:
            first, second = (
                column.quote(text.eq_missing(spelling)) for spelling in (earlier, level)
            )
            raise ColumnFault(
                f"spells one level in two ways: {first} and {second}. Correct one, or pass "
                f"{column.as_text} if they do differ."
            )
