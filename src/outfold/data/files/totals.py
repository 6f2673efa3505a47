"""Rows that add up other rows, and would count their data twice."""

import numpy as np
import polars as pl

from outfold.arrays import Mask
from outfold.data.files.grid import Grid

_TOTAL = "(?:(?:grand |sub-? ?)?totals?|sum|summe|gesamt(?:summe)?|totale|totaal|totaux|somme)"
_SUMMARY = f"(?i)^(?:{_TOTAL}|average|mean|overall):?$"
_LABEL = f"(?i)^{_TOTAL}[ :(]| {_TOTAL}:?$|{_SUMMARY}"
_LABEL_COLUMNS, _EDGE_ROWS = 3, 3


def find_totals(grid: Grid, frame: pl.DataFrame) -> Mask:
    """Return which rows look like totals, given the table as text and as typed.

    A label alone is not enough: ``Total`` may be a kind of cover or of loss.
    """
    totals = np.zeros(frame.height, dtype=bool)
    if frame.height < 3:
        return totals
    numbers = [column.alias("") for column in frame if column.dtype.is_numeric()]
    labels = [column.alias("") for column in frame if column.dtype == pl.String][:_LABEL_COLUMNS]
    for column in labels:
        levels = column.unique()
        if not levels.str.contains(_LABEL).any():
            continue
        labelled = column.str.contains(_LABEL).fill_null(False).to_numpy()
        if labelled.all():
            continue
        if _leave_blanks(grid, labelled) or _add_up(numbers, labelled):
            totals |= labelled
        else:
            alone = (column.str.contains(_SUMMARY) & column.is_unique()).fill_null(False)
            edge = np.ones(frame.height, dtype=bool)
            edge[1:-_EDGE_ROWS] = False
            totals |= alone.to_numpy() & edge
    if not totals[-1]:
        totals[-1] = _last_row_sums(grid, numbers, ~totals)
    return totals


def _leave_blanks(grid: Grid, rows: Mask) -> bool:
    """Return whether these rows are all empty in a column that every other row fills."""
    filled = grid.filled()
    return bool((filled[~rows].all(axis=0) & ~filled[rows].any(axis=0)).any())


def _add_up(numbers: list[pl.Series], rows: Mask) -> bool:
    """Return whether, in some column, most of these rows sum the rows since the last, or all."""
    for column in numbers:
        values = np.nan_to_num(column.cast(pl.Float64).to_numpy(), posinf=0, neginf=0)
        with np.errstate(all="ignore"):
            running = np.cumsum(np.where(rows, 0, values))
            since = np.diff(running[rows], prepend=0)
            sums = np.isclose(values[rows], [since, np.full(len(since), running[-1])], rtol=1e-3)
        if (sums.any(axis=0) & (values[rows] != 0)).mean() > 0.7 and values[rows].max() > 1:
            return True
    return False


def _numbers_rows(column: pl.Series) -> bool:
    """Return whether the column just counts up to 3, which is 1 + 2 by chance."""
    return len(column) <= 4 and column.to_list() in ([1, 2, 3], [0, 1, 2, 3])


def _last_row_sums(grid: Grid, numbers: list[pl.Series], data: Mask) -> bool:
    """Return whether an unlabelled last row is the sum of the others, by more than chance."""
    has_blanks = None in grid.cells.row(-1)
    evidence = 0
    for column in numbers:
        last = column[-1]
        if not last or not np.isfinite(last) or _numbers_rows(column):
            continue
        # Among mixed signs a sum need not be extreme, but a small one may match by chance.
        if last not in (column.max(), column.min()) and not (has_blanks and abs(last) >= 100):
            continue
        above = column.cast(pl.Float64).filter(data).head(-1).drop_nulls().to_numpy()
        terms = int(np.count_nonzero(above))
        with np.errstate(all="ignore"):
            is_sum = np.isclose(above.sum(), last, rtol=1e-3 if has_blanks else 1e-6, atol=0)
        if is_sum and terms > 1 and last not in above:
            evidence += terms + 6 * has_blanks
    return evidence >= 8
