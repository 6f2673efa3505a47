"""Times that a column holds as labels: 2021Q1, Mar 2021, 2021/22 or 15/03/2021."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta

import numpy as np

from outfold.arrays import Vector
from outfold.data.columns import Factor

_YEAR = r"(?:[fcaup]y ?)?(?P<year>(?:19|20)\d\d)"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = rf"(?P<name>{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY, _MONTH = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)"
_GAP, _CLOCK = r"[-/._ ]", r"(?:[t ](?P<clock>\d\d:.*))?"
_PART = r"(?P<unit>[qwmh])(?P<part>\d\d?)"
_MONTHS_IN = {"h": 6, "q": 3, "m": 1}
_SPELLINGS = (
    _YEAR,
    rf"{_YEAR}[-/](?P<next>\d\d|\d{{4}})",
    rf"{_YEAR}[-/]{_MONTH}",
    rf"{_YEAR}{_GAP}?{_PART}",
    rf"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}{_CLOCK}",
    rf"{_YEAR}{_GAP}?{_NAME}",
    rf"{_MONTH}{_GAP}{_YEAR}",
    rf"{_PART}{_GAP}{_YEAR}",
    rf"(?P<part>\d)(?P<unit>[qh]){_GAP}?{_YEAR}",
    rf"(?:{_DAY}{_GAP}?)?{_NAME}{_GAP}?{_YEAR}",
    rf"{_NAME} {_DAY},? {_YEAR}",
)
_DAY_FIRST = rf"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}{_CLOCK}"
_MONTH_FIRST = rf"{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}{_CLOCK}"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def period_starts(factor: Factor) -> Vector | None:
    """Return each row's first day, counted from 1970, if all levels spell periods in one way.

    >>> period_starts(Factor(np.array([1, 0, -1]), ("1970-Q1", "1970 q2"))).tolist()
    [90.0, 0.0, nan]
    """
    used = np.unique(factor.codes[factor.codes >= 0])
    labels = [factor.levels[code].strip().lower() for code in used]
    starts = next(filter(None, (_read_all(own, labels) for own in _SPELLINGS)), None)
    if starts is None:
        by_day, by_month = _read_all(_DAY_FIRST, labels), _read_all(_MONTH_FIRST, labels)
        if not (starts := by_day or by_month) or (by_month and by_month != starts):
            return None
    by_level = np.full(len(factor.levels) + 1, np.nan)
    by_level[used] = starts
    return by_level[factor.codes]


def odd_periods(labels: Sequence[str]) -> list[str]:
    """Return the labels that the commonest spelling leaves unread.

    >>> odd_periods(["2021Q1", "2021Q2", "2021Q5", "Mar 2021"])
    ['2021Q5', 'Mar 2021']
    """

    def unread(spelling: str, some: Sequence[str]) -> list[str]:
        return [label for label in some if not _read_all(spelling, [label.strip().lower()])]

    sample, spellings = labels[:: len(labels) // 500 + 1], (*_SPELLINGS, _DAY_FIRST, _MONTH_FIRST)
    return unread(min(spellings, key=lambda own: len(unread(own, sample))), labels)


def _read_all(spelling: str, labels: Sequence[str]) -> list[float] | None:
    pattern, days = re.compile(spelling), []
    for label in labels:
        if not (match := pattern.fullmatch(label)) or (start := _start(match)) is None:
            return None
        days.append((start - _EPOCH) / timedelta(days=1))
    return days


def _start(match: re.Match[str]) -> datetime | None:
    parts, year = match.groupdict(), int(match["year"])
    if "next" in parts and not str(year + 1).endswith(parts["next"]):
        return None
    month = _MONTHS.index(parts["name"]) + 1 if "name" in parts else int(parts.get("month", 1))
    if months := _MONTHS_IN.get(parts.get("unit", "")):
        month = months * (int(parts["part"]) - 1) + 1
    try:
        if parts.get("unit") == "w":
            day = date.fromisocalendar(year, int(parts["part"]), 1)
        else:
            day = date(year, month, int(parts.get("day") or 1))
        clock = time.fromisoformat((parts.get("clock") or "00:00").upper())
    except ValueError:
        return None
    return datetime.combine(day, clock, clock.tzinfo or UTC)
