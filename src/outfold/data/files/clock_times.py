"""A file's columns of times of day, such as ``09:30``."""

import numpy as np
import polars as pl

from outfold.data.columns import to_column
from outfold.data.files import spelling as mark
from outfold.data.files.column import Column
from outfold.data.table import ColumnFault
from outfold.data.times_of_day import as_times, since_midnight

_VALUES = mark.WORD | mark.NUMBER | mark.DATE | mark.TRUTH
_CELLS_SAMPLED = 20
_FEW_LEVELS = 12  # So few times beside words, such as 09:00, 12:00 and evening, name slots.


def read_clock_times(column: Column, *, held_numbers: bool) -> pl.Series | None:
    """Return a column as times of day, or as days if any is longer; None if it holds no times.

    ``held_numbers`` says that the column was no text when a model was trained.
    """
    if not column.seen & mark.WORD:
        return None
    filled = column.having(_VALUES)
    cells = column.text.filter(filled)
    sample = cells.head(_CELLS_SAMPLED)
    if not sample.str.contains(":", literal=True).any():
        return None
    microseconds = since_midnight(column.text)
    unread = microseconds.is_null().to_numpy() & filled
    if 2 * unread.sum() >= len(cells):
        return None
    are_ratios = cells.str.contains("^1:[0-9]+$").all()  # Titres, such as 1:20 and 1:40.
    if not held_numbers and (are_ratios or (unread.any() and cells.n_unique() <= _FEW_LEVELS)):
        return None
    if unread.any():
        raise ColumnFault(
            f"holds times of day, but {column.quote_all(unread)} is not one. {column.remedy}"
        )
    times = as_times(microseconds)
    if times.dtype == pl.Time:
        return times
    _require_one_form(column)
    return pl.Series(np.asarray(to_column(times)), nan_to_null=True)


def _require_one_form(column: Column) -> None:
    """Refuse ``59:10`` beside ``1:02:03``, since the first may count minutes."""
    colons = column.text.str.count_matches(":", literal=True).fill_null(0)
    if (colons == 1).any() and (colons == 2).any():
        raise ColumnFault(
            f"mixes {column.quote(colons == 2)} with {column.quote(colons == 1)}, which may be "
            f"hours or minutes. Write them all as 0:59:10, or pass {column.as_text}."
        )
