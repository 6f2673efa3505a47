"""Dates in text, from a file or a frame, read with no guess at the order of day and month."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

import polars as pl

from outfold.data.table import ColumnFault
from outfold.data.zones import in_written_zone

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
    if getattr(times.dtype, "time_zone", None) or not (times == times.dt.truncate("1d")).all():
        return times
    return times.dt.date()
