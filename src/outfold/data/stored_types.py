"""Columns that arrive with a type, as in a frame or Parquet, read as their text would be in a file.

A stored type is kept, unless it hides numbers in text or would merge whole numbers.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from outfold.base.errors import DataError, list_some
from outfold.data.columns import EXACT_IN_A_FLOAT, MISSING_MARKERS, blank_out, is_date, is_text
from outfold.data.dates import order_of, read_with_pattern
from outfold.data.names import match_text_option, stray_word_remedy
from outfold.data.table import ColumnFault, ColumnNote, Convention, Table
from outfold.data.value_labels import as_levels, without_missing_codes
from outfold.options.reading import ReadOptions

_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|[+-]?inf(?:inity)?"
_ID = "^(?:0[0-9]+|-?[0-9]{16,})$"
_ROWS_SAMPLED = 40  # The first rows rule out most columns, with no pass over the rest.
_FEW_LEVELS = 20  # So few distinct numbers beside words may be codes of levels.
FEW_WORDS = 3  # More distinct words than this among numbers are levels, not slips.
_NOTES = {
    "numbers": "Text such as 'NA' among the values of {} was read as missing; --text makes "
    "them all levels.",
    "ids": "Read as text, to keep long whole numbers apart: {}.",
    "labelled": "Read as ordered categories, by their value labels: {}. Inside I(), or any other "
    "arithmetic, they are their codes.",
    "partly": "Read as their codes, since only some values have labels: {}. If a code means "
    "missing, name it with --missing-value.",
}


def interpret(table: Table, options: ReadOptions) -> Table:
    """Return the table with the options applied, and its columns in the types that they mean."""
    as_text = match_text_option(options.text, table.frame.columns)
    changed, faults, conventions = {}, dict(table.faults), dict(table.conventions)
    noted: dict[str, list[str]] = {kind: [] for kind in _NOTES}
    for stored in table.frame:
        name = stored.name
        if labels := conventions.get(name, Convention()).labels:
            codes = without_missing_codes(stored, labels, options.missing_value)
            levels = as_levels(codes, labels)
            changed[name] = codes if levels is None else levels
            if name in as_text:
                changed[name] = _as_text(changed[name])
            else:
                noted["partly" if levels is None else "labelled"].append(name)
            continue
        if name in as_text:
            changed[name] = _as_text(stored)
            continue
        series = blank_out(stored, options.missing_value)
        if options.date_format and (dates := _as_dates(series, options.date_format)) is not None:
            series, pattern = dates, options.date_format
            conventions[name] = Convention(date_order=order_of(pattern), date_format=pattern)
        elif would_merge(series):
            series = series.cast(pl.String)
            noted["ids"].append(name)
        elif name in table.mixed or _hides_numbers(series, has_named_gaps=series is not stored):
            try:
                typed = text_to_numbers(series, table.mixed.get(name))
            except ColumnFault as fault:
                faults[name] = f"Column {name!r} {fault} {stray_word_remedy(name)}"
            else:
                series = blank_out(
                    typed.cast(pl.String) if would_merge(typed) else typed, options.missing_value
                )
                noted["numbers"].append(name)
        if series is not stored:
            changed[name] = series
    notes = [ColumnNote.of(_NOTES[kind], names) for kind, names in noted.items() if names]
    table = table.with_columns(changed).with_notes(*notes)
    return replace(table, faults=faults, conventions=conventions)


def _as_text(series: pl.Series) -> pl.Series:
    try:
        return series.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise DataError(
            f"--text names {series.name!r}, whose type cannot be read as text."
        ) from None


def _as_dates(series: pl.Series, pattern: str) -> pl.Series | None:
    """Return the column read by the user's pattern, if all of it fits."""
    if not (is_text(series) or series.dtype.is_integer()):
        return None
    text = series.alias("").cast(pl.String).str.strip_chars()
    text = blank_out(text, ("", *MISSING_MARKERS))
    sample = text.drop_nulls().head(_ROWS_SAMPLED)
    if sample.is_empty() or read_with_pattern(sample, pattern).has_nulls():
        return None
    dates = read_with_pattern(text, pattern)
    return dates if dates.null_count() == text.null_count() else None


def long_whole_numbers(series: pl.Series) -> pl.Series | None:
    """Return the distinct values of a column of whole numbers, if a float cannot hold them all."""
    kind = series.dtype
    is_whole = kind.is_integer() or (isinstance(kind, pl.Decimal) and not kind.scale)
    if not is_whole or series.null_count() == len(series):
        return None
    ends: list[int] = [series.min(), series.max()]  # type: ignore[list-item]
    return series.alias("").unique() if max(map(abs, ends)) > EXACT_IN_A_FLOAT else None


def would_merge(series: pl.Series) -> bool:
    """Return whether two of a column's whole numbers are one and the same float."""
    distinct = long_whole_numbers(series)
    return distinct is not None and distinct.cast(pl.Float64).n_unique() < len(distinct)


def may_be_numbers(series: pl.Series) -> bool:
    """Return whether a column is text whose first rows leave room for ``are_numbers``."""
    if series.dtype != pl.String:
        return False
    sample = series.head(_ROWS_SAMPLED).to_list()
    return 2 * len(_words(sample)) <= len(sample)


def _hides_numbers(series: pl.Series, *, has_named_gaps: bool) -> bool:
    return may_be_numbers(series) and are_numbers(series.alias("").unique(), has_named_gaps)


def _words(cells: Iterable[str | None]) -> list[str]:
    """Return the cells that are neither numbers nor missing."""
    folded = (cell.strip().lower() for cell in cells if cell is not None)
    filled = (cell for cell in folded if cell and cell not in MISSING_MARKERS)
    return [cell for cell in filled if not re.fullmatch(_NUMBER, cell)]


def are_numbers(distinct: pl.Series, has_named_gaps: bool = False) -> bool:
    """Return whether text is numbers that other cells, such as ``n/a``, kept from being typed.

    Text that is nothing but numbers was made text on purpose, and stays so.

    >>> [are_numbers(pl.Series(cells)) for cells in (["1", "n/a"], ["1", "2"], ["01", "n/a"])]
    [True, False, False]
    """
    cells = distinct.drop_nulls().str.strip_chars().str.to_lowercase()
    is_number = cells.str.contains(f"^(?:{_NUMBER})$")
    numbers, others = cells.filter(is_number), cells.filter(~is_number)
    if numbers.is_empty() or numbers.str.contains(_ID).any():
        return False
    is_marker = others.is_in(MISSING_MARKERS)
    if is_marker.all() and (len(others) or has_named_gaps):
        return True
    words = others.filter(~is_marker & (others != ""))
    if others.is_empty() or len(words) > FEW_WORDS:
        return False
    has_fractions = bool(numbers.str.contains(".", literal=True).any())
    if words.is_empty() and (has_fractions or is_marker.any() or has_named_gaps):
        return True
    widths = numbers.str.len_bytes().unique().to_list()
    are_codes = len(widths) == 1 and widths[0] > 2 and not has_fractions
    return len(numbers) > _FEW_LEVELS and not are_codes


def text_to_numbers(series: pl.Series, numbers: pl.Series | None = None) -> pl.Series:
    """Return text as numbers, with null for the markers of a missing value.

    ``numbers`` are its values, if they were Python objects.
    """
    text = blank_out(series.alias("").cast(pl.String).str.strip_chars(), ("", *MISSING_MARKERS))
    if numbers is None:
        numbers = text.cast(pl.Float64, strict=False)
    if len(rows := np.flatnonzero((numbers.is_null() & text.is_not_null()).to_numpy())):
        word, kind = list_some([text[int(rows[0])]]), "dates" if is_date(numbers) else "numbers"
        raise ColumnFault(
            f"holds {kind}, but {word} in row {rows[0]} (counting from 0) is not one."
        )
    return numbers
