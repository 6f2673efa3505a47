"""Periods such as 2021Q1, the calendar that a column of times keeps, and each time's period on it.

Several ways to count are tried: years down to days, working days, opening hours, and equal steps
of the clock or of plain numbers. The one on which most neighbouring times are one period apart is
the calendar. So a period that no row holds is still counted, and new times find their place alone.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Vector
from outfold.base.errors import list_some
from outfold.base.serialization import Stored
from outfold.data.columns import Factor, to_column
from outfold.data.dates import read_both_ways
from outfold.data.table import ColumnFault

_YEAR = r"(?:[fcaup]y ?)?(?P<year>(?:19|20)\d\d)"
_GAP = r"[-/._ ]"
_PART = r"(?P<unit>[qwmh])(?P<part>\d\d?)"
_MONTHS_IN = {"h": 6, "q": 3, "m": 1}
_FISCAL_YEAR = rf"{_YEAR}[-/](?P<next>\d\d|\d{{4}})"
_LABEL_SPELLINGS = (
    _YEAR,
    _FISCAL_YEAR,
    rf"{_YEAR}{_GAP}?{_PART}",
    rf"{_PART}{_GAP}{_YEAR}",
    rf"(?P<part>\d)(?P<unit>[qh]){_GAP}?{_YEAR}",
)

Unit: TypeAlias = Literal["number", "day", "week", "month", "quarter", "year"]
Spelling: TypeAlias = Literal["yyyymmdd", "yyyymm", "yyyyww", "yyyyq", "yyyy.mm", "yyyy.q"]

_SECONDS_A_DAY = 86_400
_NUMBER_SPELLINGS: tuple[Spelling, ...] = (
    "yyyymmdd",
    "yyyymm",
    "yyyyww",
    "yyyyq",
    "yyyy.mm",
    "yyyy.q",
)
_LONG_UNITS: tuple[Unit, ...] = ("year", "quarter", "month", "week")
_ALL_WEEK, _WORKING_WEEK = "1111111", "1111100"
_ROUNDING = 0.02  # Of the last digit. In single precision, 2024.12 is out by up to 0.006.
_FIRST_YEAR, _LAST_YEAR = 1800, 2199  # Other digits are more likely a count than a year.

_SLACK = 0.15
"""How far from a period a time may lie, in periods. Months as equal steps need 0.1."""
_MOST_STRAYS = 0.1
"""The share of times that may lie between periods. Of random times, most do."""
_FEWEST_SINGLE_STEPS = 0.25
"""The share of neighbours that must be one period apart, or most lags would be missing."""
_FEWEST_CLOSINGS = 3
"""How often a weekday or an hour must pass without a row to count as closed, not absent."""
_FULL_WHEN_OPEN = 0.8
"""The share of single steps that shows that closed days are the rule. Holidays cost about 0.05."""


class NotTimes(ColumnFault):
    """Some labels are no times at all, as opposed to times that could be read in two ways."""


def read_times(labels: Sequence[str]) -> pl.Series:
    """Return the time at which each of some distinct labels starts.

    Raises:
        NotTimes: If they are not all dates, nor all periods that are spelt in one way.
        ColumnFault: If they are dates whose order or century is unclear.
    """
    for spelling in _LABEL_SPELLINGS:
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

    def unread(spelling: str, texts: Sequence[str]) -> list[str]:
        return [label for label in texts if not _start(spelling, label)]

    sample = labels[:: len(labels) // 500 + 1]
    return unread(min(_LABEL_SPELLINGS, key=lambda spelling: len(unread(spelling, sample))), labels)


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


@dataclass(frozen=True)
class Calendar(Stored):
    """Periods that are ``step`` units long, counted from the ``origin``.

    Attributes:
        unit: What is counted. A ``number`` is the time as it is; for dates, days of 24 hours.
        weekdays: For each weekday from Monday, 1 if its days are counted.
        clock_times: If a day has several periods, the seconds after midnight of each.
        spelling: How plain numbers spell dates, if they do.
        parts_a_year: For numbers that spell a year and a part that no date names, such as one of
            13 accounting periods, how many parts there are.
    """

    unit: Unit
    step: float = 1.0
    origin: float = 0.0
    weekdays: str = _ALL_WEEK
    clock_times: tuple[int, ...] = ()
    spelling: Spelling | None = None
    parts_a_year: int | None = None

    def __str__(self) -> str:
        if self.clock_times:
            return f"the {len(self.clock_times)} times of each day that the rows hold"
        if self.parts_a_year is not None:
            return f"{self.parts_a_year} periods a year"
        if self.unit == "number":
            return "equal steps"
        kind = {_ALL_WEEK: "", _WORKING_WEEK: "working "}.get(self.weekdays, "open ")
        return f"{kind}{self.unit}s" if self.step == 1 else f"spans of {self.step:g} {self.unit}s"

    def periods(self, time: Vector, zone: str | None) -> Vector:
        """Return the number of each time's period; NaN if it lies in none.

        >>> Calendar("number", step=5, origin=2000).periods(np.array([2010, 2012.0]), None).tolist()
        [2.0, nan]
        """
        return self._nearest_period(self._units(time, zone))

    def _nearest_period(self, units: Vector) -> Vector:
        exact = (units - self.origin) / self.step
        slack = _SLACK if self.unit == "number" else 0
        return np.where(np.abs(exact - exact.round()) <= slack, exact.round(), np.nan)

    def _units(self, time: Vector, zone: str | None) -> Vector:
        if self.spelling is not None and self.parts_a_year is not None:
            year, part = _year_and_part(time, self.spelling)
            return np.where(part <= self.parts_a_year, year * self.parts_a_year + part, np.nan)
        if self.unit == "number":
            return time
        days = time if self.spelling is None else _spelt_days(time, self.spelling)
        known, units = np.isfinite(days), np.full(len(days), np.nan)
        if self.unit == "day":
            units[known] = self._open_units(on_the_clock(days[known], zone))
        else:
            units[known] = calendar_periods(days[known], zone, self.unit)
        return units

    def _open_units(self, days: Vector) -> Vector:
        """Return how many open days, or open times of day, have passed since 1970."""
        dates, seconds = _dates_and_seconds(days)
        units = np.busday_count(np.datetime64(0, "D"), dates, self.weekdays)
        is_open = np.is_busday(dates, self.weekdays)
        if self.clock_times:
            units = units * len(self.clock_times) + np.searchsorted(self.clock_times, seconds)
            is_open &= np.isin(seconds, self.clock_times)
        return np.where(is_open, units, np.nan)


def infer_calendar(
    time: Vector, series: Integers, zone: str | None, dated: bool
) -> Calendar | None:
    """Return the calendar of some times, none missing; None if they are irregular.

    ``series`` numbers each row's group, and ``dated`` says that the times are days since 1970.

    >>> infer_calendar(np.array([1990.0, 1995, 2000, 2010]), np.zeros(4, int), None, False).step
    5.0
    """
    times = np.unique(time)
    if len(times) < 2:
        return None
    if (staggered := _staggered(time, series, zone) if dated else None) is not None:
        return staggered
    best, best_share = None, _FEWEST_SINGLE_STEPS
    for way in _ways_to_count(times, zone, dated):
        calendar, share = _with_step(way, way._units(times, zone))
        if share > best_share:  # A tie goes to the earlier way.
            best, best_share = calendar, share
    return best


def _staggered(time: Vector, series: Integers, zone: str | None) -> Calendar | None:
    """Return the calendar of series that each have their own date, as renewals do in the year."""
    order = np.lexsort((time, series))
    time, series = time[order], series[order]
    follows = (np.diff(series) == 0) & (np.diff(time) > 0)
    if series[0] == series[-1] or not follows.any():
        return None
    units: tuple[Unit, ...] = (*_LONG_UNITS, "day")
    for unit in units:
        periods = calendar_periods(time, zone, unit)
        steps = np.diff(periods)[follows]
        is_regular = steps.all() and np.median(steps) == 1
        if is_regular and len(np.unique(periods)) < len(np.unique(time)):
            return Calendar(unit)
    return None


def _ways_to_count(times: Vector, zone: str | None, dated: bool) -> Iterator[Calendar]:
    """Yield the units in which distinct times might be regular, from the likeliest."""
    if dated:
        yield from _ways_to_count_dates(on_the_clock(times, zone))
    else:
        for spelling in _NUMBER_SPELLINGS:
            yield from _ways_to_count_spelt(times, spelling)
    yield Calendar("number")


def _ways_to_count_spelt(numbers: Vector, spelling: Spelling) -> Iterator[Calendar]:
    if np.isnan(last_part := _year_and_part(numbers, spelling)[1].max()):
        return
    if np.isfinite(days := _spelt_days(numbers, spelling)).all():
        yield from (replace(way, spelling=spelling) for way in _ways_to_count_dates(days))
    # Halves or terms, in one digit; accounting periods or a firm's own weeks, in two.
    if spelling.endswith("q") or (spelling == "yyyyww" and 12 < last_part <= 53):
        yield Calendar("number", spelling=spelling, parts_a_year=int(last_part))


def _ways_to_count_dates(days: Vector) -> Iterator[Calendar]:
    dates, seconds = _dates_and_seconds(days)
    by_weekday = np.bincount(_weekday(dates), minlength=7)
    weekdays = "".join(np.where(by_weekday > _MOST_STRAYS * by_weekday.max(), "1", "0"))
    if weekdays.count("1") == 1:  # A few periods of four weeks could pass for months.
        yield Calendar("week")
    yield from map(Calendar, _LONG_UNITS)
    span, clock_times = days[-1] - days[0], tuple(np.unique(seconds).tolist())
    open_weeks = [_ALL_WEEK]
    if weekdays != _ALL_WEEK and (weekdays == _WORKING_WEEK or span >= 7 * _FEWEST_CLOSINGS):
        open_weeks.append(weekdays)
    yield from (Calendar("day", weekdays=week) for week in open_weeks)
    if span < _FEWEST_CLOSINGS or not 1 < len(clock_times) <= len(days) / _FEWEST_CLOSINGS:
        return
    # Hours follow real time across a change of the clocks, and longer steps the clock's face.
    if len(clock_times) >= 24:
        yield Calendar("number")
    yield from (Calendar("day", weekdays=week, clock_times=clock_times) for week in open_weeks)


def _with_step(way: Calendar, units: Vector) -> tuple[Calendar, float]:
    """Return the way with its step and origin, and the share of neighbours one period apart."""
    counted = units[~np.isnan(units)]
    steps = np.diff(counted)
    if not len(steps) or not steps.all():  # Two times would share a period.
        return way, 0.0
    # Absent periods lengthen steps and strays shorten a few, so this one is a single period.
    step = float(np.quantile(steps, _FEWEST_SINGLE_STEPS, method="lower"))
    is_single = np.abs(steps / step - 1) <= 2 * _SLACK if way.unit == "number" else steps == step
    if way.unit == "number":
        step = _refined(steps, float(steps[is_single].mean()))
    origin = float(np.quantile(counted[:-1][is_single], 0.5, method="lower"))
    calendar = replace(way, step=step, origin=origin)
    periods = calendar._nearest_period(units)
    apart = np.diff(periods[~np.isnan(periods)])
    if np.isnan(periods).mean() > _MOST_STRAYS or not apart.all():
        return way, 0.0
    share = float(np.count_nonzero(apart == 1) / (len(units) - 1))
    has_closings = way.clock_times or way.weekdays not in (_ALL_WEEK, _WORKING_WEEK)
    return calendar, 0.0 if has_closings and share < _FULL_WHEN_OPEN else share


def _refined(steps: Vector, rough: float) -> float:
    """Return the step from the whole span, so that rounding in the times does not add up."""
    counts = (steps / rough).round()
    is_whole = (counts > 0) & (np.abs(steps / rough - counts) <= 2 * _SLACK)
    return float(steps[is_whole].sum() / counts[is_whole].sum())


def _dates_and_seconds(days: Vector) -> tuple[np.ndarray, Integers]:
    whole_days, seconds = np.divmod(
        np.round(days * _SECONDS_A_DAY).astype(np.int64), _SECONDS_A_DAY
    )
    return whole_days.astype("M8[D]"), seconds


def _weekday(dates: np.ndarray) -> Integers:
    """Return 0 for Monday to 6 for Sunday. 1970 began on a Thursday."""
    return (dates.astype(np.int64) + 3) % 7


def _part_digits(spelling: Spelling) -> str:
    return spelling.removeprefix("yyyy").removeprefix(".")


def _year_and_part(numbers: Vector, spelling: Spelling) -> tuple[Vector, Vector]:
    """Return each number's year and the digits after it; NaN if it is not spelt that way."""
    base = 10 ** len(_part_digits(spelling))
    scaled = np.nan_to_num(numbers * base if "." in spelling else numbers)
    year, part = np.divmod(scaled.round(), base)
    is_spelt = (np.abs(scaled - scaled.round()) < _ROUNDING) & (part > 0)
    is_spelt &= (year >= _FIRST_YEAR) & (year <= _LAST_YEAR)
    return np.where(is_spelt, year, np.nan), np.where(is_spelt, part, np.nan)


def _spelt_days(numbers: Vector, spelling: Spelling) -> Vector:
    """Return the day on which each number's period starts; NaN if it is not spelt that way.

    >>> _spelt_days(np.array([197002.0, 197013]), "yyyymm").tolist()
    [31.0, nan]
    """
    years, parts = _year_and_part(numbers, spelling)
    is_spelt = ~np.isnan(years)
    year, part = years[is_spelt].astype(np.int64), parts[is_spelt].astype(np.int64)
    month, day = np.divmod(part, 100)
    text, pattern = {
        "mmdd": (pl.format("{}-{}-{}", "year", "month", "day"), "%Y-%m-%d"),
        "mm": (pl.format("{}-{}-1", "year", "part"), "%Y-%m-%d"),
        "ww": (pl.format("{}-{}-1", "year", "part"), "%G-%V-%u"),
        "q": (pl.format("{}-{}-1", "year", 3 * pl.col("part") - 2), "%Y-%m-%d"),
    }[_part_digits(spelling)]
    fields = pl.DataFrame({"year": year, "part": part, "month": month, "day": day})
    dates = fields.select(text.str.to_date(pattern, strict=False)).to_series()
    days = np.full(len(numbers), np.nan)
    days[is_spelt] = dates.to_physical().cast(pl.Float64).to_numpy()
    return days


def calendar_periods(time: Vector, zone: str | None, every: str) -> Integers:
    """Return the number of each instant's day, week, month, quarter or year."""
    days = np.floor(on_the_clock(time, zone)).astype(np.int64)
    months = days.astype("M8[D]").astype("M8[M]").astype(np.int64)
    counts = {"day": days, "week": (days + 3) // 7, "month": months, "quarter": months // 3}
    return counts.get(every, months // 12)


def on_the_clock(days: Vector, zone: str | None) -> Vector:
    """Return instants as local time, so that midnight on the 1st falls in its own month."""
    if zone is None:
        return days
    instants = pl.Series(np.round(days * 86_400e3).astype(np.int64)).cast(pl.Datetime("ms", "UTC"))
    local = instants.dt.convert_time_zone(zone).dt.replace_time_zone(None)
    return np.asarray(local.dt.epoch("ms").to_numpy() / 86_400e3)
