"""Columns of numbers: which they are, and which mark is their decimal one."""

import re

import numpy as np
import polars as pl

from outfold.arrays import Vector
from outfold.data.columns import EXACT_IN_A_FLOAT
from outfold.data.files import spelling as mark
from outfold.data.files.column import Column
from outfold.data.table import ColumnFault, Convention

_NOT_NUMBER = mark.WORD | mark.DATE | mark.TRUTH
_SHOWN_BY = {".": mark.POINT, ",": mark.COMMA}
_GROUPED_UNDER: dict[str | None, int] = {".": mark.EITHER_COMMA, ",": mark.EITHER_POINT}
_FEW_LEVELS = 20
_DATE_NAME = re.compile("date|datum|start|inception|expiry|effective|birth|dob", re.IGNORECASE)


def holds_numbers(column: Column) -> bool:
    """Return whether a column is one of numbers, perhaps with bad cells, and not of labels."""
    if not column.seen & mark.NUMBER:
        return False
    if not column.seen & _NOT_NUMBER:
        return True
    numbers, others = column.count(mark.NUMBER), column.count(_NOT_NUMBER)
    levels, codes = column.distinct(mark.NUMBER), column.count(mark.CODE)
    if not column.seen & mark.FRACTION and codes * 5 >= numbers + others:
        # Classes such as 1, 2, C6, F7: too many codes to be slips of the hand.
        kinds = column.distinct(mark.CODE)
        if (kinds > 1 or codes > 4) and levels <= max(_FEW_LEVELS, 4 * kinds):
            return False
    return numbers >= others or levels > 2 * column.distinct(_NOT_NUMBER)


def holds_ids(column: Column) -> bool:
    """Return whether a column of digits would lose leading zeros or precision as numbers."""
    if not column.seen & (mark.PADDED | mark.LONG) or column.seen & mark.FRACTION:
        return False
    if column.seen & mark.LONG:
        return True
    if column.count(mark.PADDED) > max(1, column.count(mark.NUMBER) // 20):
        return True
    widths = column.text.filter(column.having(mark.NUMBER)).str.len_bytes().unique().to_list()
    if len(widths) == 1 and widths[0] > 2:
        return True
    raise ColumnFault(
        f"holds numbers, but {column.quote_all(column.having(mark.PADDED))} has a leading zero, "
        f"as an id would. Remove the zero, or pass {column.as_text} if these are labels."
    )


def may_be_dates(column: Column) -> bool:
    """Return whether a column's name and numbers suggest a spreadsheet's count of days."""
    if not _DATE_NAME.search(column.name):
        return False
    return bool(np.nanmin(column.values) > 10_000 and np.nanmax(column.values) < 60_000)


def decimal_marks(column: Column) -> set[str]:
    """Return the decimal marks that a column shows beyond doubt."""
    return {sign for sign, bit in _SHOWN_BY.items() if column.seen & bit}


def read_numbers(
    column: Column, decimal: str | None, in_file: set[str], trained: Convention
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
    column: Column, given: str | None, in_file: set[str], trained: str | None
) -> str | None:
    """Return the column's decimal mark; None if nothing shows it and no cell depends on it."""
    point, comma = column.seen & mark.POINT, column.seen & mark.COMMA
    if point and comma:
        raise ColumnFault(
            f"mixes decimal marks: {column.quote(column.having(mark.POINT))} and "
            f"{column.quote(column.having(mark.COMMA))}. Write them one way."
        )
    shown = "." if point else "," if comma else None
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


def _may_be_thousands(column: Column) -> bool:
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


def _currency(column: Column) -> str | None:
    signs = column.text.str.extract(f"({mark.CURRENCIES})").str.strip_chars()
    found = signs.drop_nulls().unique(maintain_order=True).to_list()
    if len(found) > 1:
        first, second = (column.quote(signs.eq_missing(sign)) for sign in found[:2])
        raise ColumnFault(f"mixes currencies: {first} and {second}. Convert them to one.")
    return str(found[0]) if found else None


def _from_percent(column: Column, values: Vector) -> Vector:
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
