"""Dates, times of day and time zones, read with no guess at the order of day and month.

polars accepts only named zones, so an offset from UTC such as ``+05:30`` gets a zone whose clock
shows the same times.

From any source, a model sees a time of day as a share of the day, so noon is 0.5.
That is the unit of dates and durations too, so all three can be added.
"""

import os
import re
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, timedelta
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

from outfold.data.table import ColumnFault

WEEKDAY = "(?:mon|tue|wed|thu|fri|sat|sun)(?:[a-z]*day)?,? "
CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?"
YEAR_LAST = "^[0-9]{1,2}-[0-9]{1,2}-"
_SHORT_YEAR = "^(?:[0-9]{1,2}|[a-z]{3})-[0-9a-z]+-[0-9]{2}$"
# What most programs write, which needs no taking apart.
_ISO = {
    "^[0-9]{4}-[0-9]{2}-[0-9]{2}$": "%Y-%m-%d",
    "^[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9:]{8}$": "%Y-%m-%d %H:%M:%S",
    r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:]{8}(\.[0-9]+)?$": "%Y-%m-%dT%H:%M:%S%.f",
}
_ORDERS = {"day": "%d-%m-%Y", "month": "%m-%d-%Y"}

# Zones with no summer time, by their minutes east of UTC.
_PART_HOUR_ZONES = {
    -570: "Pacific/Marquesas",
    270: "Asia/Kabul",
    330: "Asia/Kolkata",
    345: "Asia/Kathmandu",
    390: "Asia/Yangon",
    570: "Australia/Darwin",
}
_OFFSET = "([+-])([0-9]{2}):?([0-9]{2})?"
_CLOCK_WITH_OFFSET = f"(?i):[0-9]{{2}}(?:[.,][0-9]+)? ?(?:utc|gmt)?{_OFFSET}$"
_POLARS_SWITCH = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_switching = threading.RLock()

_TIME_OF_DAY = (
    r"(?i)^(?P<hours>[0-9]{1,4}):(?P<minutes>[0-5][0-9])"
    r"(?::(?P<seconds>[0-5][0-9](?:[.,][0-9]+)?))?(?: ?(?P<half>[ap])\.?m\.?)?$"
)


@dataclass(frozen=True)
class DateReadings:
    """Distinct spellings of dates.

    Attributes:
        cells: Each ``text``, its ``date`` part with dashes, and its time in UTC when read as
            ``day``-first and as ``month``-first. Most spellings give the same time in each.
        quote: Words, for a message, the first of some texts and where it is.
    """

    cells: pl.DataFrame
    quote: Callable[[pl.Series], str]

    @property
    def orders(self) -> set[str]:
        """The orders under which every cell is a date."""
        return {order for order in _ORDERS if not self.cells[order].null_count()}

    @property
    def depends_on_order(self) -> bool:
        """Whether any cell starts with a day and a month in digits."""
        return bool(self.cells["date"].str.contains(YEAR_LAST).any())

    def texts(self, condition: pl.Expr) -> pl.Series:
        """Return the texts of the cells that meet the condition."""
        return self.cells.filter(condition)["text"]

    def times(self, order: str) -> pl.Series:
        """Return each cell as a date, or with its time of day and zone if any cell has them."""
        return _simplest(in_written_zone(self.cells[order], self.cells["text"]))

    def choose_order(self, likely: Collection[str] = ()) -> str:
        """Return the order that the cells show, or else the one ``likely`` order."""
        day, month = pl.col("day"), pl.col("month")
        day_first = self.texts(day.is_not_null() & month.is_null())
        month_first = self.texts(month.is_not_null() & day.is_null())
        if len(day_first) and len(month_first):
            raise ColumnFault(
                f"mixes day-first dates, such as {self.quote(day_first)}, with month-first ones, "
                f"such as {self.quote(month_first)}. Write them one way."
            )
        if len(day_first) or len(month_first):
            return "day" if len(day_first) else "month"
        if len(likely) == 1:
            return min(likely)
        if (doubtful := self.texts(day != month)).is_empty():
            return "day"
        example = str(doubtful.min())
        sign = next((sign for sign in "/.-" if sign in example), "/")
        year = "%Y" if re.search("[0-9]{4}", example) else "%y"
        raise ColumnFault(
            f"has dates such as {self.quote(doubtful)}, and nothing shows whether day or month "
            f"comes first. Pass --date-format '%d{sign}%m{sign}{year}' or "
            f"--date-format '%m{sign}%d{sign}{year}'."
        )

    def require_clear_years(self, order: str, *, year_is_last: bool = False) -> None:
        """Refuse two-digit years on whose century or position programs disagree."""
        is_short = pl.col("date").str.contains(_SHORT_YEAR)
        if (short := self.texts(is_short)).is_empty():
            return
        if len(late := self.texts(is_short & (pl.col(order).dt.year() >= 2040))):
            raise ColumnFault(
                f"has {self.quote(late)}, whose century is unclear. Write years in full, or give a "
                "--date-format with %y, which reads 00 to 69 as 2000 to 2069."
            )
        year_first = short.str.head(8).str.to_date("%y-%m-%d", strict=False)
        if not year_is_last and not year_first.null_count():
            raise ColumnFault(
                f"has dates such as {self.quote(short)}, and nothing shows whether the year comes "
                "first or last. Pass --date-format, such as '%d-%m-%y' or '%y-%m-%d'."
            )


def read_both_ways(texts: pl.Series, quote: Callable[[pl.Series], str]) -> DateReadings:
    """Return the readings of distinct texts. One that is no date is null in both orders."""
    cells = texts.to_frame("text")
    text, date, clock = pl.col("text"), pl.col("date"), pl.col("clock")
    for shape, pattern in _ISO.items():
        if cells["text"].str.contains(shape).all():
            iso = cells["text"].str.to_datetime(pattern, time_unit="us", strict=False)
            return DateReadings(cells.with_columns(date=text, day=iso, month=iso), quote)

    folded = text.str.normalize("NFKC").str.to_lowercase().str.strip_chars()
    parts = folded.str.extract_groups(f"^(?P<date>.*?)(?:(?:t|:|,? +)(?P<clock>{CLOCK}.*))?$")
    dashed = (
        date.str.replace(f"^{WEEKDAY}", "")
        .str.replace("([0-9])(?:st|nd|rd|th)", "${1}")
        .str.replace("([a-z]{3})[a-z]*", "-${1}-")
        .str.replace_all("[-/.,_ ]+", "-")
        .str.strip_chars("-")
        .str.replace("^([0-9]{1,2}|[a-z]{3})-([0-9]{4})$", "${2}-${1}")
        .str.replace("^(?:(?:19|20)[0-9]{2}-[0-9]+|[0-9]{4}-[a-z]+)$", "${0}-1")
    )
    cells = cells.with_columns(parts.struct.unnest()).with_columns(dashed, clock.fill_null(""))
    year = date.str.slice(-2)
    full = (
        pl.when(date.str.contains(_SHORT_YEAR))
        .then(date.str.head(-2) + pl.when(year < "70").then(pl.lit("20")).otherwise(19) + year)
        .when(date.str.contains("[0-9]{4}"))
        .then(date)
    )

    def parse(*patterns: str) -> pl.Expr:
        return pl.coalesce(full.str.to_datetime(p, time_unit="us", strict=False) for p in patterns)

    either = (
        pl.when(date.str.contains("^[0-9]{4}"))
        .then(parse("%Y-%m-%d", "%Y-%b-%d"))
        .otherwise(parse("%d-%b-%Y", "%b-%d-%Y"))
    )
    readings = {
        order: pl.when(date.str.contains(YEAR_LAST)).then(parse(pattern)).otherwise(either)
        + _time_of_day(clock)
        for order, pattern in _ORDERS.items()
    }
    return DateReadings(cells.lazy().with_columns(**readings).collect(), quote)


def _time_of_day(clock: pl.Expr) -> pl.Expr:
    """Return the time since midnight, in UTC if an offset is given; null if it is no time."""
    full = (
        pl.when(clock == "")
        .then(pl.lit("0:00"))
        .otherwise(clock.str.replace_many([" ", ",", "utc", "gmt", "z"], ["", ".", "", "", ""]))
        .str.replace("^([0-9]+:[0-9]+)([^:0-9]|$)", "${1}:00${2}")
    )
    stamps = (
        ("1970-01-01 " + full)
        .str.to_datetime(f"%Y-%m-%d {pattern}", time_unit="us", strict=False)
        .dt.epoch("us")
        for pattern in ("%H:%M:%S%.f", "%I:%M:%S%.f%p", "%H:%M:%S%.f%#z")
    )
    return pl.coalesce(stamps).cast(pl.Duration("us"))


def read_with_pattern(text: pl.Series, pattern: str) -> pl.Series:
    """Return the text read by a ``strftime`` pattern; null where it does not fit."""
    times = text.str.to_datetime(pattern, time_unit="us", strict=False)
    utc = times.dt.replace_time_zone(None).set(times.dt.year() < 1000, None)
    return _simplest(in_written_zone(utc, text))


def order_of(pattern: str | None) -> str | None:
    """Return whether a pattern starts with the day or with the month.

    >>> order_of("%d/%m/%Y"), order_of("%-m/%-d/%y"), order_of("%Y%m%d")
    ('day', 'month', None)
    """
    if first := re.match("%-?([dem])", pattern or ""):
        return "month" if first[1] == "m" else "day"
    return None


def _simplest(times: pl.Series) -> pl.Series:
    """Return the times as dates, if they have no zone and all are at midnight."""
    if getattr(times.dtype, "time_zone", None) or not (times == times.dt.truncate("1d")).all():
        return times
    return times.dt.date()


def names_an_offset(schema: str) -> bool:
    """Return whether the text of an Arrow schema has an offset that polars would refuse."""
    return re.search("[+-][0-9]{2}:(?!00)[0-9]{2}", schema) is not None


@contextmanager
def accepting_offsets() -> Iterator[None]:
    """Let polars load columns with any offset. They must then go through ``name_zone``."""
    with _switching:
        was_set = _POLARS_SWITCH in os.environ
        os.environ.setdefault(_POLARS_SWITCH, "1")
        try:
            yield
        finally:
            if not was_set:
                del os.environ[_POLARS_SWITCH]


def name_zone(series: pl.Series) -> pl.Series:
    """Return the series, in a named zone if its type has an offset."""
    kind = series.dtype
    if not isinstance(kind, pl.Datetime) or not (
        offset := re.fullmatch(_OFFSET, kind.time_zone or "")
    ):
        return series
    minutes = (60 * int(offset[2]) + int(offset[3] or 0)) * (-1 if offset[1] == "-" else 1)
    return _at_offset(series.to_physical().cast(pl.Datetime(kind.time_unit)), minutes)


def shows_zone(text: pl.Series) -> bool:
    """Return whether any time in the text bears an offset, or says that it is in UTC."""
    return bool(text.str.contains(f"{_CLOCK_WITH_OFFSET}|[0-9] ?(?:z|utc|gmt)$").any())


def on_clock_of(times: pl.Series, zone: str) -> pl.Series:
    """Return dates or times that bear no zone as the instants when its clock showed them.

    A time that the clock shows twice is the first. One that it skips is an hour later.
    """
    clock = times.alias("").cast(pl.Datetime("us"))
    shown, later = (
        wall_time.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for wall_time in (clock, clock + timedelta(hours=1))
    )
    return shown.fill_null(later)


def in_written_zone(utc: pl.Series, text: pl.Series) -> pl.Series:
    """Return times in UTC in the zone that their text shows, if it shows one."""
    if not text.drop_nulls().head(1).str.contains(_CLOCK_WITH_OFFSET).any():
        return utc
    sign, hours, minutes = text.str.extract_groups(_CLOCK_WITH_OFFSET).struct.unnest()
    size = 60 * hours.cast(pl.Int64) + minutes.cast(pl.Int64).fill_null(0)
    return in_zone_of(utc, size.zip_with(sign == "+", -size))


def in_zone_of(utc: pl.Series, minutes: pl.Series) -> pl.Series:
    """Return times in UTC, which bear no zone, in a zone that has each one's offset.

    They come back as they are if all offsets are zero, or no one zone has them all.
    """
    known = pl.DataFrame({"utc": utc, "minutes": minutes}).drop_nulls("utc")
    offsets = known["minutes"].unique().to_list()
    if None in offsets or not any(offsets):
        return utc
    if len(offsets) == 1:
        return _at_offset(utc, offsets[0])
    zone = _zone_with_summer_time(known)
    return utc if zone is None else _in_zone(utc, zone)


def _at_offset(utc: pl.Series, minutes: int) -> pl.Series:
    """Return times in UTC in a zone that is always so many minutes east of it."""
    if minutes % 60 == 0 and -12 <= minutes // 60 <= 14:
        return _in_zone(utc, f"Etc/GMT{-minutes // 60:+d}")
    if minutes in _PART_HOUR_ZONES:
        return _in_zone(utc, _PART_HOUR_ZONES[minutes])
    # No zone keeps this offset all year. The local clock alone still gives the right periods.
    return utc + timedelta(minutes=minutes)


def _zone_with_summer_time(known: pl.DataFrame) -> str | None:
    """Return the first zone whose offset at each ``utc`` time is its ``minutes``, if any is."""
    examples = known.unique("minutes").rows()
    clock = known["utc"] + (known["minutes"] * 60_000).cast(pl.Duration("ms"))
    for name in sorted(available_timezones()):
        zone = ZoneInfo(name)
        may_fit = "/" in name and all(
            time.replace(tzinfo=UTC).astimezone(zone).utcoffset() == timedelta(minutes=minutes)
            for time, minutes in examples
        )
        if may_fit and _shows_clock(known["utc"], name, clock):
            return name
    return None


def _shows_clock(utc: pl.Series, zone: str, clock: pl.Series) -> bool:
    try:
        local = _in_zone(utc, zone).dt.replace_time_zone(None)
    except pl.exceptions.ComputeError:  # The system knows a newer zone than polars does.
        return False
    return local.dt.epoch("ms").equals(clock.dt.epoch("ms"))


def _in_zone(utc: pl.Series, zone: str) -> pl.Series:
    return utc.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)


def since_midnight(texts: pl.Series) -> pl.Series:
    """Return the microseconds of times such as ``9:30 pm`` or ``36:00:00``; null for other text.

    >>> since_midnight(pl.Series(["0:00:01,5", "12:01 am", "13:00 pm", "noon"])).to_list()
    [1500000, 60000000, None, None]
    """
    written, half = pl.col("hours").cast(pl.Int64), pl.col("half").str.to_lowercase()
    hours = (
        pl.when(half.is_null())
        .then(written)
        .when(written <= 12)
        .then(written % 12 + 12 * (half == "p"))
    )
    seconds = pl.col("seconds").str.replace(",", ".").cast(pl.Float64).fill_null(0)
    total = 3600 * hours + 60 * pl.col("minutes").cast(pl.Int64) + seconds
    parts = texts.alias("").str.extract_groups(_TIME_OF_DAY).struct.unnest()
    return parts.select((total * 1e6).round().cast(pl.Int64)).to_series()


def as_times(microseconds: pl.Series) -> pl.Series:
    """Return times of day or, if any lies outside a day, durations."""
    spans = microseconds.cast(pl.Duration("us"))
    if (microseconds < 0).any() or (spans.dt.total_days() > 0).any():
        return spans
    return (microseconds * 1000).cast(pl.Time)
