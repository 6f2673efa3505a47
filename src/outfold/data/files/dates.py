"""A file's columns of dates: which they are, and what else they must not be."""

import polars as pl

from outfold.data import dates
from outfold.data.dates import DateReadings
from outfold.data.files import spelling as mark
from outfold.data.files.column import Column
from outfold.data.periods import are_fiscal_years
from outfold.data.table import ColumnFault, Convention

_NOT_DATE = mark.WORD | mark.NUMBER | mark.TRUTH


def holds_dates(column: Column) -> bool:
    """Return whether a column is one of dates, perhaps with bad cells."""
    if not column.seen & mark.DATE:
        return False
    cells = column.text.filter(column.having(mark.DATE))
    if are_fiscal_years(cells.head(20)) and are_fiscal_years(cells.unique()):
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
    sample = column.text.filter(filled).head(20)
    if dates.read_with_pattern(sample, pattern).null_count() * 2 > len(sample):
        return None
    times = dates.read_with_pattern(column.text.set(pl.Series(~filled), None), pattern)
    failed = times.is_null().to_numpy() & filled
    if not failed.any():
        return times
    if holds_dates(column) or failed.sum() > max(1, filled.sum() // 10):
        return None
    raise ColumnFault(f"has {column.quote_all(failed)}, which is not a date like {pattern!r}.")


def read_both_ways(column: Column) -> DateReadings:
    """Return the readings of the column's distinct date-like cells."""
    texts = column.text.filter(column.having(mark.DATE)).unique()
    return dates.read_both_ways(texts, lambda some: column.quote(column.holding(some)))


def read_dates(
    column: Column,
    readings: DateReadings,
    pattern: str | None,
    in_file: set[str],
    trained: Convention,
) -> tuple[pl.Series, Convention]:
    """Return a column as Date, or as Datetime if it has times of day; and how it was written.

    Args:
        pattern: The user's date format, which gives the order of day and month.
        in_file: The orders that the file's columns of dates show beyond doubt.
        trained: How the column was written in the rows that a model was trained on.
    """
    if column.seen & _NOT_DATE:
        raise ColumnFault(
            f"holds dates, but {column.quote_all(column.having(_NOT_DATE))} is not one. "
            f"{column.remedy}"
        )
    likely = in_file | ({trained.date_order} if trained.date_order else set())
    order = dates.order_of(pattern) or readings.choose_order(likely)
    if len(unread := readings.texts(pl.col(order).is_null())):
        raise ColumnFault(
            f"has {column.quote_all(column.holding(unread))}, which cannot be read as a date. "
            f"Correct it, give --date-format, or pass {column.as_text}."
        )
    if pattern is None and trained.date_format is None:
        readings.require_clear_years(order, year_is_last=trained.date_order is not None)
    if column.grid.kind == "workbook":
        _check_workbook_dates(column, readings, order)
    known = pl.DataFrame({"text": readings.cells["text"], "time": readings.times(order)})
    rows = column.text.to_frame("text").join(known, on="text", how="left", maintain_order="left")
    shown = readings.depends_on_order and (pattern or len(likely) == 1 or len(readings.orders) == 1)
    return rows["time"], Convention(date_order=order if shown else None)


def _check_workbook_dates(column: Column, readings: DateReadings, order: str) -> None:
    """Refuse what a spreadsheet stores as a date though it is another, or none."""
    time = pl.col(order)
    if readings.cells.select((time.dt.year() <= 1900).all()).item():
        raise ColumnFault(
            f"holds small numbers formatted as dates, such as "
            f"{column.quote(column.having(mark.DATE))}. Format the column as numbers."
        )
    is_typed = pl.col("date").str.contains(dates.YEAR_LAST)
    typed, stored = readings.texts(is_typed), readings.cells.filter(~is_typed)
    if len(typed) and len(stored) and (stored[order].dt.day() <= 12).all():
        raise ColumnFault(
            f"mixes text, such as {readings.quote(typed)}, with stored dates, such as "
            f"{readings.quote(stored['text'])}, whose day and month the spreadsheet may have "
            "swapped. Import the dates into it again, in their own order."
        )
