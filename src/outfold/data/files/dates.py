"""Columns of dates, read without ever guessing between day-first and month-first."""

import re
from dataclasses import dataclass

import polars as pl

from outfold.data.files import spelling as mark
from outfold.data.files.column import Column, ColumnFault

_NOT_DATE = mark.WORD | mark.NUMBER | mark.TRUTH
_YEAR_LAST = "^[0-9]{1,2}-[0-9]{1,2}-"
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
    """A column's distinct cells, read as ``day``-first and as ``month``-first."""

    column: Column
    cells: pl.DataFrame

    @property
    def orders(self) -> set[str]:
        """The orders under which every cell is a date."""
        return {order for order in _ORDERS if not self.cells[order].null_count()}

    def where(self, condition: pl.Expr) -> pl.Series:
        """Return which of the column's rows hold a cell that meets the condition."""
        chosen = self.cells.filter(condition)["text"]
        return self.column.text.is_in(chosen.implode()).fill_null(False)


def holds_dates(column: Column) -> bool:
    """Return whether a column is one of dates, perhaps with bad cells."""
    if not column.seen & mark.DATE:
        return False
    if not column.seen & _NOT_DATE:
        return True
    return column.count(mark.DATE) >= column.count(_NOT_DATE) or (
        column.distinct(mark.DATE) > 2 * column.distinct(_NOT_DATE)
    )


def read_as_told(column: Column, pattern: str) -> pl.Series | None:
    """Return the column read with the user's pattern, or None if it is not written that way."""
    filled = column.having(mark.DATE | _NOT_DATE)
    if not filled.any() or (column.seen & mark.FRACTION and "." not in pattern):
        return None

    def parse(text: pl.Series) -> pl.Series:
        times = text.str.to_datetime(pattern, time_unit="us", strict=False)
        return times.dt.replace_time_zone(None).set(times.dt.year() < 1000, None)

    sample = column.text.filter(filled).head(20)
    if parse(sample).null_count() * 2 > len(sample):
        return None
    times = parse(column.text)
    failed = times.is_null().to_numpy() & filled
    if not failed.any():
        return _simplest(times)
    if holds_dates(column) or failed.sum() > max(1, filled.sum() // 10):
        return None
    raise ColumnFault(f"has {column.quote_all(failed)}, which is not a date like {pattern!r}.")


def read_both_ways(column: Column) -> DateReadings:
    """Read every date-like cell in both orders. Most spellings give the same date in each."""
    cells = column.text.filter(column.having(mark.DATE)).unique().to_frame("text")
    text, date, clock = pl.col("text"), pl.col("date"), pl.col("clock")
    for shape, pattern in _ISO.items():
        if cells["text"].str.contains(shape).all():
            iso = cells["text"].str.to_datetime(pattern, time_unit="us", strict=False)
            return DateReadings(column, cells.with_columns(date=text, day=iso, month=iso))

    folded = text.str.normalize("NFKC").str.to_lowercase()
    parts = folded.str.extract_groups(f"^(?P<date>.*?)(?:(?:t|:|,? +)(?P<clock>{mark.CLOCK}.*))?$")
    dashed = (
        date.str.replace(f"^{mark.WEEKDAY}", "")
        .str.replace("([0-9])(?:st|nd|rd|th)", "${1}")
        .str.replace("([a-z]{3})[a-z]*", "-${1}-")
        .str.replace_all("[-/., ]+", "-")
        .str.strip_chars("-")
        .str.replace("^([0-9]{1,2}|[a-z]{3})-([0-9]{4})$", "${2}-${1}")
        .str.replace("^[0-9]{4}-[0-9a-z]+$", "${0}-1")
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
        order: pl.when(date.str.contains(_YEAR_LAST)).then(parse(pattern)).otherwise(either)
        + _time_of_day(clock)
        for order, pattern in _ORDERS.items()
    }
    return DateReadings(column, cells.lazy().with_columns(**readings).collect())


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


def read_dates(readings: DateReadings, pattern: str | None, in_file: set[str]) -> pl.Series:
    """Return a column as Date, or as Datetime if it has times of day.

    Args:
        pattern: The user's date format, which gives the order of day and month.
        in_file: The orders that the file's columns of dates show beyond doubt.
    """
    column = readings.column
    if column.seen & _NOT_DATE:
        raise ColumnFault(
            f"holds dates, but {column.quote_all(column.having(_NOT_DATE))} is not one. "
            f"Correct or empty it, or pass {column.as_text} if these are labels."
        )
    order = _order(readings, pattern, in_file)
    if readings.cells[order].null_count():
        raise ColumnFault(
            f"has {column.quote_all(readings.where(pl.col(order).is_null()))}, which cannot be "
            f"read as a date. Correct it, give --date-format, or pass {column.as_text}."
        )
    if pattern is None:
        _check_short_years(readings, order)
    if column.grid.separator is None:
        _check_workbook_dates(readings, order)
    known = readings.cells.select("text", _simplest(readings.cells[order]))
    rows = column.text.to_frame("text").join(known, on="text", how="left", maintain_order="left")
    return rows[order]


def _order(readings: DateReadings, pattern: str | None, in_file: set[str]) -> str:
    column, day, month = readings.column, pl.col("day"), pl.col("month")
    if readings.cells["day"].equals(readings.cells["month"]):
        return "day"
    if pattern and (told := re.match("%-?([dem])", pattern)):
        return "month" if told[1] == "m" else "day"
    only_day, only_month = day.is_not_null() & month.is_null(), month.is_not_null() & day.is_null()
    shown = readings.cells.select(day=only_day.any(), month=only_month.any()).row(0, named=True)
    if all(shown.values()):
        raise ColumnFault(
            f"mixes day-first dates, such as {column.quote(readings.where(only_day))}, with "
            f"month-first ones, such as {column.quote(readings.where(only_month))}. "
            "Write them one way."
        )
    orders = {order for order, is_shown in shown.items() if is_shown} or in_file
    if len(orders) == 1:
        return min(orders)
    doubtful = readings.where(day != month)
    example = column.text.filter(doubtful)[0]
    sign = next((sign for sign in "/.-" if sign in example), "/")
    year = "%Y" if re.search("[0-9]{4}", example) else "%y"
    raise ColumnFault(
        f"has dates such as {column.quote(doubtful)}, and nothing shows whether the day or the "
        f"month comes first. Pass --date-format '%d{sign}%m{sign}{year}' or "
        f"--date-format '%m{sign}%d{sign}{year}'."
    )


def _check_short_years(readings: DateReadings, order: str) -> None:
    """Refuse two-digit years on whose century or position programs disagree."""
    column, short = readings.column, pl.col("date").str.contains(_SHORT_YEAR)
    cells = readings.cells.filter(short)
    if cells.is_empty():
        return
    if (late := readings.where(short & (pl.col(order).dt.year() >= 2040))).any():
        raise ColumnFault(
            f"has {column.quote(late)}, whose century is unclear. Write years in full, or give a "
            "--date-format with %y, which reads 00 to 69 as 2000 to 2069."
        )
    year_first = cells["text"].str.head(8).str.to_date("%y-%m-%d", strict=False)
    if not year_first.null_count():
        raise ColumnFault(
            f"has dates such as {column.quote(readings.where(short))}, and nothing shows whether "
            "the year comes first or last. Pass --date-format, such as '%d-%m-%y' or '%y-%m-%d'."
        )


def _check_workbook_dates(readings: DateReadings, order: str) -> None:
    """Refuse what a spreadsheet stores as a date though it is another, or none."""
    column, time = readings.column, pl.col(order)
    if readings.cells.select((time.dt.year() <= 1900).all()).item():
        raise ColumnFault(
            f"holds times of day or durations, stored like {column.quote(column.having(mark.DATE))}"
            ". Format the column as numbers."
        )
    typed = pl.col("date").str.contains(_YEAR_LAST)
    swapped = (typed.any() & (~typed).any()) & (time.filter(~typed).dt.day() <= 12).all()
    if readings.cells.select(swapped).item():
        raise ColumnFault(
            f"mixes text, such as {column.quote(readings.where(typed))}, with stored dates, such "
            f"as {column.quote(readings.where(~typed))}, whose day and month the spreadsheet may "
            "have swapped. Import the dates into it again, in their own order."
        )


def _simplest(times: pl.Series) -> pl.Series:
    return times.dt.date() if (times == times.dt.truncate("1d")).all() else times
