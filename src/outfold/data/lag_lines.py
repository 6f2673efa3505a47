"""Looking up a column's earlier values by series and period.

The values are held as *lines*: a frame with a line for each row, of its time, series and period,
and the columns to lag.
"""

from collections.abc import Mapping
from typing import Any

import polars as pl

from outfold.base.arrays import Mask

TIME, GROUP, PERIOD = "(time)", "(group)", "(period)"
OBSERVED = "(observed)"
"""Whether a training row has its response. If so, its blanks are gaps, not values still to come."""
SELECTED = "(selected)"
"""Whether a training row meets the study's condition."""
_FIRST, _LAST = "(first)", "(last)"


def look_up(lines: pl.DataFrame, count: int, column: str, periods: int) -> pl.Series:
    """Return a column's earlier value for the first ``count`` lines; null where there is none."""
    earlier = lines.drop_nulls([PERIOD, column])
    earlier = earlier.unique([GROUP, PERIOD], keep="first", maintain_order=True)
    wanted = _wanted(lines.head(count), periods)
    return wanted.join(earlier, [GROUP, PERIOD], "left", maintain_order="left")[column]


def _wanted(lines: pl.DataFrame, periods: int) -> pl.DataFrame:
    return lines.select(GROUP, pl.col(PERIOD) - periods)


def clashes(lines: pl.DataFrame, column: str, within: str = PERIOD) -> pl.DataFrame:
    """Return each series and period, or time, in which a column has several values."""
    keys = lines.select(GROUP, within, column).drop_nulls([within, column]).unique().drop(column)
    return keys.filter(keys.is_duplicated())


def needs_a_clash(lines: pl.DataFrame, column: str, periods: int) -> bool:
    """Return whether the lag of any line falls in a period that has several values."""
    wanted = _wanted(lines, periods)
    return not wanted.join(clashes(lines, column), [GROUP, PERIOD], "semi").is_empty()


def _last_settled(column: str) -> pl.Expr:
    """Return the last period in which a column's value, or the lack of one, is final."""
    return pl.col(PERIOD).filter(pl.col(column).is_not_null() | pl.col(OBSERVED)).max()


def is_recent(longest_lags: Mapping[str, int]) -> pl.Expr:
    """Return which lines the forecasts of each series need, however early it ends.

    A series may end in rows that were not selected, whose values are still to come, or that hold
    only part of a period.
    """
    last_selected = pl.col(PERIOD).filter(pl.col(SELECTED)).max()
    oldest = pl.min_horizontal(
        pl.min_horizontal(_last_settled(column).over(GROUP), last_selected.over(GROUP)) - periods
        for column, periods in longest_lags.items()
    )
    return pl.col(PERIOD) >= oldest


def spans_with_values(lines: pl.DataFrame, column: str) -> dict[str, list[Any]]:
    """Return the first and last period of each unbroken run of a series' values."""
    held = lines.drop_nulls([PERIOD, column]).select(GROUP, PERIOD).unique().sort(GROUP, PERIOD)
    run = (pl.col(PERIOD) - pl.int_range(pl.len())).alias("run")
    spans = held.group_by(GROUP, run, maintain_order=True).agg(
        pl.col(PERIOD).min().alias(_FIRST), pl.col(PERIOD).max().alias(_LAST)
    )
    return spans.drop("run").to_dict(as_series=False)


def lies_in_spans(lines: pl.DataFrame, periods: int, spans: Mapping[str, list[Any]]) -> Mask:
    """Return for which lines the earlier period is in one of ``spans_with_values``."""
    runs = pl.DataFrame(dict(spans), {GROUP: pl.String, _FIRST: pl.Int64, _LAST: pl.Int64})
    pairs = _wanted(lines, periods).with_row_index().join(runs, GROUP)
    inside = pairs.filter(pl.col(PERIOD).is_between(_FIRST, _LAST))["index"]
    return pl.int_range(lines.height, eager=True).is_in(inside.to_list()).to_numpy()


def lies_ahead(lines: pl.DataFrame, count: int, column: str, periods: int) -> Mask:
    """Return for which of the first ``count`` lines the earlier period is still to come.

    A new series is known as far as the others are. A line with no period counts as ahead.
    """
    end = pl.coalesce(_last_settled(column).over(GROUP), _last_settled(column))
    is_ahead = (pl.col(PERIOD) - periods > end).fill_null(True)
    return lines.select(is_ahead).to_series().head(count).to_numpy()
