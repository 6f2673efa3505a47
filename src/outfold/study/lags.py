"""``lag(x, k)``: a column's value some periods earlier, within the group."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from outfold.arrays import Integers, Vector
from outfold.data.columns import Column, Factor
from outfold.data.dataset import Dataset, Roles
from outfold.data.names import Names, quote_name
from outfold.data.prepare import read_column, read_time
from outfold.data.table import Table, replace_columns
from outfold.errors import DataError, ModelError, SplitError, shorten
from outfold.folds.folds import Folds
from outfold.folds.rolling import calendar_periods
from outfold.options.checks import whole_number
from outfold.stored import Stored
from outfold.terms.arguments import constant, named_arguments
from outfold.terms.nodes import Call, Name

_TIME, _GROUP, _PERIOD = "(time)", "(group)", "(period)"


@dataclass(frozen=True)
class Lag(Stored):
    """A ``column``, so many ``periods`` earlier."""

    column: str
    periods: int

    @classmethod
    def of(cls, call: Call, names: Names, roles: Roles) -> "Lag":
        """Return the lag that a formula asks for."""
        arguments = named_arguments(call, ("x", "k"))
        if not isinstance(column := arguments.get("x"), Name):
            raise ModelError(f"{shorten(str(call))} needs a column, as in log(lag(sales, 12)).")
        if roles.time is None:
            raise ModelError(f"{call} needs a time column. Name it with --time.")
        periods = constant(arguments["k"]) if "k" in arguments else 1
        lag = cls(names.resolve(column.name), whole_number(periods, f"k in {call}", 1, 10**9))
        if lag.label in names.columns:
            raise ModelError(f"A column is named {lag.label!r}, like the term. Rename it.")
        return lag

    @property
    def label(self) -> str:
        """The name of the lagged column."""
        return f"lag({quote_name(self.column)}, {self.periods})"


@dataclass(frozen=True)
class Timeline(Stored):
    """The ``lags`` of a study. Periods are its distinct times or, with ``every``, the calendar's.

    ``history`` holds the training rows' last periods, as lists by column, for lags of new rows.
    ``longest_step`` is the widest space between two of the training rows' times.
    """

    roles: Roles
    every: str | None
    lags: tuple[Lag, ...]
    history: Mapping[str, list[Any]] | None = None
    longest_step: float = np.inf

    def _lines(self, table: Table) -> pl.DataFrame:
        """Return each row's time and group, and those of the columns to lag that the table has."""
        names, group = Names(table.frame.columns), self.roles.group
        time, zone = read_time(table, names.resolve(str(self.roles.time)))
        if self.every is not None:
            time = np.where(
                np.isnan(time), np.nan, calendar_periods(np.nan_to_num(time), zone, self.every)
            )
        columns = {_TIME: pl.Series(time, nan_to_null=True)}
        ids = (
            pl.repeat("", len(time), eager=True)
            if group is None
            else table.column(names.resolve(group))
        )
        columns[_GROUP] = ids.cast(pl.String).str.strip_suffix(".0")
        for name in dict.fromkeys(lag.column for lag in self.lags):
            if (found := names.find(name)) is not None:
                columns[name] = _as_series(read_column(table, found))
        return pl.DataFrame(columns)

    def _with_periods(self, lines: pl.DataFrame) -> pl.DataFrame:
        period = pl.col(_TIME) if self.every else pl.col(_TIME).rank("dense")
        return lines.with_columns(period.cast(pl.Int64).alias(_PERIOD))

    def lagged(self, table: Table) -> dict[str, pl.Series]:
        """Return each lag of the table's rows; null where that period has no value."""
        lines = self._lines(table)
        if self.history is not None:
            lines = pl.concat([lines, pl.DataFrame(dict(self.history))], how="diagonal_relaxed")
            self._require_no_gap(lines)
        lines, found = self._with_periods(lines), {}
        for lag in self.lags:
            known = lines.with_row_index("(row)").drop_nulls([_PERIOD, lag.column])
            self._require_one_value(known.filter(pl.col("(row)") < table.frame.height), lag)
            earlier = known.unique([_GROUP, _PERIOD], keep="first", maintain_order=True)
            earlier = earlier.select(_GROUP, pl.col(_PERIOD) + lag.periods, lag.column)
            rows = lines.head(table.frame.height).select(_GROUP, _PERIOD)
            found[lag.label] = rows.join(earlier, [_GROUP, _PERIOD], "left", maintain_order="left")[
                lag.column
            ]
        return found

    def with_lags(self, table: Table) -> Table:
        """Return the table with a column for each lag."""
        if not self.lags:
            return table
        return replace(table, frame=replace_columns(table.frame, self.lagged(table)))

    def _require_one_value(self, known: pl.DataFrame, lag: Lag) -> None:
        if (
            known.select(_GROUP, _PERIOD, lag.column)
            .unique()
            .select(_GROUP, _PERIOD)
            .is_duplicated()
            .any()
        ):
            within = (
                "one period" if self.roles.group is None else f"one period and {self.roles.group!r}"
            )
            raise DataError(
                f"{lag.label} is ambiguous: {lag.column!r} has several values in {within}. Name "
                "the series with --group, or total the rows by period first."
            )

    def _require_no_gap(self, lines: pl.DataFrame) -> None:
        steps = lines[_TIME].drop_nulls().unique().sort().diff().to_numpy()
        if self.every is None and (steps > 1.5 * self.longest_step).any():
            raise DataError(
                f"The times in {self.roles.time!r} skip some periods, among themselves or since "
                "training, so lags cannot be counted. Add a row for each period in between."
            )

    def remembering(self, table: Table, columns: Collection[str]) -> "Timeline | None":
        """Return the timeline for a model that reads these columns; None if it has no lag."""
        if not (lags := tuple(lag for lag in self.lags if lag.label in columns)):
            return None
        lagged = replace(self, lags=lags)
        lines = lagged._with_periods(lagged._lines(table))
        recent = lines.filter(
            pl.col(_PERIOD) > pl.col(_PERIOD).max() - max(lag.periods for lag in lags)
        )
        steps = np.diff(lines[_TIME].drop_nulls().unique().sort().to_numpy())
        history = recent.drop(_PERIOD).to_dict(as_series=False)
        return replace(lagged, history=history, longest_step=float(steps.max(initial=0)))

    def require_known(
        self, table: Table, data: Dataset, folds: Folds, outcomes: Collection[str]
    ) -> None:
        """Refuse a lag of an outcome that the forecaster would not yet have seen."""
        if not (lags := [lag for lag in self.lags if lag.column in outcomes]):
            return
        lag = min(lags, key=lambda one: one.periods)
        periods = self._with_periods(self._lines(table))[_PERIOD].to_numpy()[data.features.rows]
        if (ahead := periods_ahead(periods, folds)) is None:
            raise SplitError(
                f"With {lag.label}, these folds would train on held-out responses. Use --folds "
                f"'rolling(horizon={lag.periods})'."
            )
        if lag.periods < ahead:
            raise ModelError(
                f"{lag.label} is not known in time: these folds forecast up to {ahead:,} periods "
                f"ahead (gap + horizon). Use {replace(lag, periods=ahead).label}, or a shorter "
                f"horizon, as in --folds 'rolling(horizon={lag.periods})'."
            )


def _origins(folds: Folds) -> Integers | None:
    """Return the windows of folds whose labels count periods. A splitter's do not."""
    is_by_period = folds.kind == "rolling" and folds.names is not None
    return folds.partitions[0].windows if is_by_period else None


def longest_horizon(folds: Folds) -> int:
    """Return the most periods that one origin scores; 0 if the folds have no origins."""
    windows = _origins(folds)
    return 0 if windows is None else int((windows[:, 3] - windows[:, 2]).max())


def periods_ahead(periods: Vector | Integers, folds: Folds) -> int | None:
    """Return how far past its training rows any split scores; None if one does not look ahead."""
    if folds.exhaustive or folds.kind == "bootstrap":
        return None
    if (windows := _origins(folds)) is not None and folds.partitions[0].new_groups is None:
        latest = np.full(
            max(int(windows.max()), int(folds.partitions[0].labels.max()) + 1), -np.inf
        )
        np.maximum.at(latest, folds.partitions[0].labels, periods.astype(np.float64))
        latest = np.maximum.accumulate(latest)  # A period with no rows has the one before it.
        return int((latest[windows[:, 3] - 1] - latest[windows[:, 1] - 1]).max())
    furthest = 0
    for split in range(folds.count):
        last, scored = periods[folds.train(split)].max(), periods[folds.held_out(split)]
        if scored.min() <= last:
            return None
        furthest = max(furthest, int(scored.max() - last))
    return furthest


def _as_series(column: Column) -> pl.Series:
    if isinstance(column, Factor):
        return pl.Series([*column.levels, None], dtype=pl.String).gather(
            column.codes.astype(np.int64)
        )
    return pl.Series(column, nan_to_null=True)
