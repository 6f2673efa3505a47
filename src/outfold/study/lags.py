"""``lag(x, k)``: a column's value some periods earlier, within the group."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from outfold.arrays import Integers, Vector
from outfold.data.calendar import Calendar, calendar_periods, infer_calendar
from outfold.data.columns import Column, Factor, is_date, is_text, rank_values
from outfold.data.dataset import Dataset, Roles
from outfold.data.names import Names, quote_name
from outfold.data.new_rows import NewRows
from outfold.data.prepare import read_column, read_time
from outfold.data.table import Table, replace_columns
from outfold.data.training import TrainingColumn
from outfold.errors import DataError, ModelError, SplitError, shorten
from outfold.folds.folds import Folds
from outfold.folds.rolling import Rolling
from outfold.folds.scheme import Scheme
from outfold.options.checks import whole_number
from outfold.stored import Stored
from outfold.terms.arguments import constant, named_arguments
from outfold.terms.nodes import Call, Name

_TIME, _GROUP, _PERIOD = "(time)", "(group)", "(period)"
_LAST_DAY = 3e6  # Days since 1970 to about the year 10,000.
_LONGER_STEP = 1.5  # A step of so many times the longest in training must have skipped a period.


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
    """The ``lags`` of a study, and the periods in which they count.

    Those are the folds' own if they name one with ``every``, and otherwise the ``calendar``'s.
    Where the times keep no calendar, each distinct time is a period.

    Attributes:
        history: The training rows' last periods, as lists by column, for lags of new rows.
        longest_step: The widest space between two of the training rows' times.
        time_column: How to read the time of new rows, unless it is text such as 2024Q1.
        counts_blank_times: Whether, with no calendar, a new row that brings no value to lag is a
            period. Only runs that were saved before calendars were inferred count those.
    """

    roles: Roles
    every: str | None
    lags: tuple[Lag, ...]
    history: Mapping[str, list[Any]] | None = None
    longest_step: float = np.inf
    calendar: Calendar | None = None
    time_column: TrainingColumn | None = None
    counts_blank_times: bool = True

    @classmethod
    def of(cls, table: Table, roles: Roles, every: str | None, lags: Iterable[Lag]) -> "Timeline":
        """Return the timeline of a study's table, inferring its calendar if there are lags."""
        timeline = cls(roles, every, tuple(lags), counts_blank_times=False)
        if not timeline.lags:
            return timeline
        name = str(roles.time)
        times = table.column(name)
        if not is_text(times):
            column = TrainingColumn("date" if is_date(times) else "number", table.convention(name))
            timeline = replace(timeline, time_column=column)
        if every is not None:
            return timeline
        time, zone = read_time(table, name)
        known = ~np.isnan(time)
        series = timeline._groups(table).hash().to_numpy().view(np.int64)
        # Text is periods or dates, unless it is digits that were too many for a number.
        dated = is_date(times) or (is_text(times) and bool((np.abs(time[known]) < _LAST_DAY).all()))
        return replace(timeline, calendar=infer_calendar(time[known], series[known], zone, dated))

    def describe(self) -> str:
        """Return what the lags count, in a sentence."""
        if self.every is None and self.calendar is None:
            return (
                f"The times in {self.roles.time!r} are irregular, so lag() counts distinct times, "
                "however far apart they are."
            )
        periods = self.calendar or f"{self.every}s"
        return f"lag() counts {periods} in {self.roles.time!r}, whether or not a row holds them."

    def with_lags(self, table: Table) -> Table:
        """Return a study's table with a column for each lag."""
        if not self.lags:
            return table
        lags = self._lagged(self._training_lines(table), table.frame.height)
        return replace(table, frame=replace_columns(table.frame, lags))

    def lagged(self, rows: NewRows) -> dict[str, pl.Series]:
        """Return each lag of new rows, from the history and from any values that they bring."""
        name = rows.names.resolve(str(self.roles.time))
        if self.time_column is None:
            time, zone = read_time(rows.table, name)
        else:
            time = np.asarray(rows.read({name: self.time_column})[0][name])
            zone = self.time_column.convention.zone or rows.table.convention(name).zone
        history = pl.DataFrame(dict(self.history or {})).cast({_TIME: pl.Float64})
        lines = pl.concat([self._lines(rows.table, time, zone), history], how="diagonal_relaxed")
        if self._is_by_calendar:
            return self._lagged(self._with_periods(lines), len(rows))
        if self.counts_blank_times:
            self._require_no_gap(lines)
            return self._lagged(self._with_periods(lines), len(rows))
        return self._lagged(self._following_known_times(lines, len(rows)), len(rows))

    @property
    def _is_by_calendar(self) -> bool:
        return self.every is not None or self.calendar is not None

    def _groups(self, table: Table) -> pl.Series:
        if self.roles.group is None:
            return pl.repeat("", table.frame.height, eager=True)
        ids = table.column(Names(table.frame.columns).resolve(self.roles.group))
        return ids.cast(pl.String).str.strip_suffix(".0")

    def _lines(self, table: Table, time: Vector, zone: str | None) -> pl.DataFrame:
        """Return each row's time and group, and those of the columns to lag that the table has.

        On a calendar, the time is the number of its period.
        """
        if self.every is not None:
            periods = calendar_periods(np.nan_to_num(time), zone, self.every)
            time = np.where(np.isnan(time), np.nan, periods)
        elif self.calendar is not None:
            time = self.calendar.periods(time, zone)
        names = Names(table.frame.columns)
        columns = {_TIME: pl.Series(time, nan_to_null=True), _GROUP: self._groups(table)}
        for name in dict.fromkeys(lag.column for lag in self.lags):
            if (spelt := names.find(name)) is not None:
                columns[name] = _as_series(read_column(table, spelt))
        return pl.DataFrame(columns)

    def _training_lines(self, table: Table) -> pl.DataFrame:
        return self._with_periods(self._lines(table, *read_time(table, str(self.roles.time))))

    def _with_periods(self, lines: pl.DataFrame) -> pl.DataFrame:
        period = pl.col(_TIME) if self._is_by_calendar else pl.col(_TIME).rank("dense")
        return lines.with_columns(period.cast(pl.Int64).alias(_PERIOD))

    def _following_known_times(self, lines: pl.DataFrame, new_rows: int) -> pl.DataFrame:
        """Return irregular times' periods: each follows the last time that is known before it.

        So a row that is only to be predicted cannot move the lags of another.
        """
        has_value = pl.any_horizontal(pl.exclude(_TIME, _GROUP).is_not_null())
        is_known = has_value | (pl.int_range(pl.len()) >= new_rows)
        known = np.unique(lines.filter(is_known)[_TIME].drop_nulls().to_numpy())
        time = lines[_TIME].to_numpy()
        periods = np.searchsorted(known, time)
        since = time - np.append(-np.inf, known)[periods]
        is_placed = np.isin(time, known) | (since <= _LONGER_STEP * self.longest_step)
        return lines.with_columns(
            pl.when(pl.Series(is_placed)).then(pl.Series(periods)).alias(_PERIOD)
        )

    def _lagged(self, lines: pl.DataFrame, count: int) -> dict[str, pl.Series]:
        """Return each lag of the first ``count`` lines; null where that period has no value."""
        rows, columns = lines.head(count).select(_GROUP, _PERIOD), {}
        for lag in self.lags:
            self._require_one_value(lines.head(count).drop_nulls([_PERIOD, lag.column]), lag)
            known = lines.drop_nulls([_PERIOD, lag.column])
            earlier = known.unique([_GROUP, _PERIOD], keep="first", maintain_order=True)
            earlier = earlier.select(_GROUP, pl.col(_PERIOD) + lag.periods, lag.column)
            joined = rows.join(earlier, [_GROUP, _PERIOD], "left", maintain_order="left")
            columns[lag.label] = joined[lag.column]
        return columns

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
        if (steps > _LONGER_STEP * self.longest_step).any():
            raise DataError(
                f"The times in {self.roles.time!r} skip some periods, among themselves or since "
                "training, so lags cannot be counted. Add a row for each period in between."
            )

    def remembering(self, table: Table, columns: Collection[str]) -> "Timeline | None":
        """Return the timeline for a model that reads these columns; None if it has no lag."""
        if not (lags := tuple(lag for lag in self.lags if lag.label in columns)):
            return None
        lagged = replace(self, lags=lags)
        lines = lagged._training_lines(table)
        # The table may end in rows whose values are still to come, or part way through a period.
        oldest = pl.min_horizontal(
            pl.col(_PERIOD).filter(pl.col(lag.column).is_not_null()).max() - lag.periods
            for lag in lags
        )
        history = lines.filter(pl.col(_PERIOD) >= oldest).drop(_PERIOD).to_dict(as_series=False)
        steps = np.diff(lines[_TIME].drop_nulls().unique().sort().to_numpy())
        return replace(lagged, history=history, longest_step=float(steps.max(initial=0)))

    def shortest(self, columns: Collection[str]) -> Lag | None:
        """Return the shortest lag of any of these columns, if there is one."""
        lags = (lag for lag in self.lags if lag.column in columns)
        return min(lags, key=lambda lag: lag.periods, default=None)

    def reach(self, table: Table, data: Dataset, folds: Folds) -> int | None:
        """Return how many periods ahead the folds forecast; None if they do not follow time.

        Folds step over a period that has no rows, which makes their horizon no longer. Or they may
        count finer times than the lags do. So it is the lesser of the two counts.
        """
        assert data.time is not None
        if (windows := _origins(folds)) is not None:
            by_folds: int | None = int((windows[:, 3] - windows[:, 1]).max())
        else:
            by_folds = periods_ahead(rank_values(data.time)[1], folds)
        periods = self._training_lines(table)[_PERIOD].gather(data.features.rows)
        if by_folds is None or periods.has_nulls():
            return by_folds
        by_lags = periods_ahead(periods.to_numpy(), folds)
        return by_folds if by_lags is None else min(by_folds, by_lags)


def require_known(lag: Lag, ahead: int | None, scheme: Scheme) -> None:
    """Refuse a lag of an outcome that a forecaster, so far ``ahead``, would not yet have seen."""
    rolling = scheme if isinstance(scheme, Rolling) else Rolling()
    gap = min(rolling.gap, lag.periods - 1)
    shorter = replace(rolling, horizon=lag.periods - gap, gap=gap)
    if ahead is None:
        raise SplitError(
            f"With {lag.label}, these folds would train on held-out responses. Use --folds "
            f"'{shorter}'."
        )
    if lag.periods < ahead:
        raise ModelError(
            f"{lag.label} is not known in time: these folds forecast up to {ahead:,} periods "
            f"ahead (gap + horizon). Use {replace(lag, periods=ahead).label}, or a shorter "
            f"horizon, as in --folds '{shorter}'."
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
