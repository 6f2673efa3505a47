"""Columns of text: which cells are missing, and whether the levels are what they seem."""

import re
import unicodedata

import polars as pl

from outfold.data.files import spelling as mark
from outfold.data.files.column import Column
from outfold.data.missing import MISSING_MARKERS
from outfold.data.table import ColumnFault

# In a column of text these could as well be a level, a name or sodium.
_LEVELS_TOO = (".", "?", "Na", "Nan", "Nat", "nat", "NAT", "Null")
_REGION = re.compile("[A-Z]{2}|EMEA|APAC|APJ|LATAM|LAC|MEA|MENA|ANZ|ROW")
_MOST_LEVELS = 5000
_FEW_LEVELS = 12


def read_labels(column: Column) -> pl.Series:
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


def _check_not_measures(column: Column) -> None:
    """Refuse amounts typed with their unit. A few, such as 12 months and 24 months, are levels."""
    measures = column.having(mark.MEASURE) & ~column.having(mark.CODE)
    if measures.sum() * 2 <= column.count(mark.WORD):
        return
    cells = column.text.filter(measures)
    if cells.n_unique() > _FEW_LEVELS or cells.str.contains("[0-9][.,][0-9]").any():
        raise ColumnFault(
            f"holds numbers with a unit, such as {column.quote(measures)}. Remove the unit, or "
            f"pass {column.as_text} if these are labels."
        )


def _check_one_spelling(column: Column, text: pl.Series, levels: list[str]) -> None:
    """Refuse levels such as ``North`` and ``north``, which a model would take for two."""
    spellings: dict[str, str] = {}
    for level in levels:
        if (other := spellings.setdefault(level_key(level), level)) != level:
            first, second = (column.quote(text.eq_missing(each)) for each in (other, level))
            raise ColumnFault(
                f"spells one level in two ways: {first} and {second}. Correct one, or pass "
                f"{column.as_text} if they do differ."
            )
