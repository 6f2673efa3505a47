"""Times that a column holds as labels: periods such as 2021Q1 and 2021/22, or dates in text."""

import re
from collections.abc import Iterable, Sequence
from datetime import date

import numpy as np
import polars as pl

from outfold.arrays import Vector
from outfold.data.columns import Factor, to_column
from outfold.data.dates import read_both_ways
from outfold.data.table import ColumnFault
from outfold.errors import list_some

_YEAR = r"(?:[fcaup]y ?)?(?P<year>(?:19|20)\d\d)"
_GAP = r"[-/._ ]"
_PART = r"(?P<unit>[qwmh])(?P<part>\d\d?)"
_MONTHS_IN = {"h": 6, "q": 3, "m": 1}
_FISCAL_YEAR = rf"{_YEAR}[-/](?P<next>\d\d|\d{{4}})"
_SPELLINGS = (
    _YEAR,
    _FISCAL_YEAR,
    rf"{_YEAR}{_GAP}?{_PART}",
    rf"{_PART}{_GAP}{_YEAR}",
    rf"(?P<part>\d)(?P<unit>[qh]){_GAP}?{_YEAR}",
)


class NotTimes(ColumnFault):
    """Some labels are no times at all, as opposed to times that could be read in two ways."""


def read_times(labels: Sequence[str]) -> pl.Series:
    """Return the time at which each of some distinct labels starts.

    Raises:
        NotTimes: If they are not all dates, nor all periods that are spelt in one way.
        ColumnFault: If they are dates whose order or century is unclear.
    """
    for spelling in _SPELLINGS:
        if all(_start(spelling, label) for label in labels):
            return pl.Series([_start(spelling, label) for label in labels], dtype=pl.Date)
    readings = read_both_ways(pl.Series(labels), lambda texts: list_some(texts[:1]))
    unread = readings.texts(pl.col("day").is_null() & pl.col("month").is_null())
    if len(unread):
        odd = min(_unread_periods(labels), unread.to_list(), key=len)
        raise NotTimes(
            f"holds text that is no period, or is not written like the rest ({list_some(odd)}). "
            "Convert it to dates or numbers, or write every value like 2024-01-31, 2024-01, 2024Q1 "
            "or 2024-W05."
        )
    order = readings.choose_order()
    readings.require_clear_years(order)
    return readings.times(order)


def read_starts(factor: Factor) -> Vector:
    """Return each row's time by ``read_times``, in days since 1970."""
    used = np.unique(factor.codes[factor.codes >= 0])
    by_level = np.full(len(factor.levels) + 1, np.nan)
    by_level[used] = to_column(read_times([factor.levels[code] for code in used]))
    return by_level[factor.codes]


def period_starts(factor: Factor) -> Vector | None:
    """Return ``read_starts``, or None if the levels are not clearly times.

    >>> period_starts(Factor(np.array([1, 0, -1]), ("1970-Q1", "1970 q2"))).tolist()
    [90.0, 0.0, nan]
    """
    try:
        return read_starts(factor)
    except ColumnFault:
        return None


def are_fiscal_years(labels: Iterable[str]) -> bool:
    """Return whether every label is a year and the next, and so no month.

    >>> are_fiscal_years(["2008/09", "2009/10"]), are_fiscal_years(["2008/09", "2008/10"])
    (True, False)
    """
    return all(_start(_FISCAL_YEAR, label) for label in labels)


def _unread_periods(labels: Sequence[str]) -> list[str]:
    """Return the labels that the commonest spelling of periods leaves unread."""

    def unread(spelling: str, some: Sequence[str]) -> list[str]:
        return [label for label in some if not _start(spelling, label)]

    sample = labels[:: len(labels) // 500 + 1]
    return unread(min(_SPELLINGS, key=lambda spelling: len(unread(spelling, sample))), labels)


def _start(spelling: str, label: str) -> date | None:
    if not (match := re.fullmatch(spelling, label.strip().lower())):
        return None
    parts, year = match.groupdict(), int(match["year"])
    if "next" in parts and not str(year + 1).endswith(parts["next"]):
        return None
    if "unit" not in parts:
        return date(year, 1, 1)
    try:
        if parts["unit"] == "w":
            return date.fromisocalendar(year, int(parts["part"]), 1)
        return date(year, _MONTHS_IN[parts["unit"]] * (int(parts["part"]) - 1) + 1, 1)
    except ValueError:
        return None
