"""``lag(x, k)``: a value some periods earlier in its group, and the history that holds it.

Rows become the lines of ``data/lag_lines.py``, of which a final model keeps some.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Mask, Vector
from outfold.base.errors import DataError, ModelError, shorten
from outfold.base.serialization import Stored
from outfold.data.calendar import Calendar, calendar_periods, infer_calendar
from outfold.data.columns import Column, Factor, is_date, is_text, to_factor
from outfold.data.dataset import Roles
from outfold.data.lag_lines import (
    GROUP,
    OBSERVED,
    PERIOD,
    SELECTED,
    TIME,
    clashes,
    is_recent,
    lies_ahead,
    lies_in_spans,
    look_up,
    needs_a_clash,
    spans_with_values,
)
from outfold.data.names import Names, quote_name
from outfold.data.new_rows import NewRows
from outfold.data.prepare import read_column, read_time
from outfold.data.table import Table, replace_columns
from outfold.data.training_columns import TrainingColumn, describe_column
from outfold.options.checks import whole_number
from outfold.terms.nodes import Call, Name, Node, constant, named_arguments

_LAST_DAY = 3e6  # Days since 1970 to about the year 10,000.
_LARGEST_EXACT = 2**53  # Beyond it, a float skips whole numbers.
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


def is_lag(node: Node) -> TypeGuard[Call]:
    """Return whether a part of a formula is a call of ``lag()``."""
    return isinstance(node, Call) and node.function == "lag"


class NewLags(NamedTuple):
    """Each lag's ``values`` for new rows, the rows for which it is ``unknown``, and any ``notes``.

    An unknown lag is still to come, or older than the model remembers. It is no gap to be filled.
    """

    values: dict[str, pl.Series]
    unknown: dict[str, Mask]
    notes: list[str]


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
        inputs: How to read the group and the lagged columns of new rows. Older runs have none:
            they take those columns as they come, and any missing lag for a gap.
        forgotten: By lagged column, the spans of periods whose values the history leaves out.
    """

    roles: Roles
    every: str | None
    lags: tuple[Lag, ...]
    history: Mapping[str, list[Any]] | None = None
    longest_step: float = np.inf
    calendar: Calendar | None = None
    time_column: TrainingColumn | None = None
    counts_blank_times: bool = True
    inputs: Mapping[str, TrainingColumn] | None = None
    forgotten: Mapping[str, Mapping[str, list[Any]]] | None = None

    @classmethod
    def of(cls, table: Table, roles: Roles, every: str | None, lags: Iterable[Lag]) -> "Timeline":
        """Return the timeline of a study's table, inferring its calendar if there are lags."""
        timeline = cls(roles, every, tuple(lags), counts_blank_times=False, inputs={})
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
        series = timeline._groups(table, len(time)).hash().to_numpy().view(np.int64)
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
        lines, lags = self._training_lines(table), {}
        for lag in self.lags:
            self._require_one_value(table, lines, lag)
            lags[lag.label] = look_up(lines, lines.height, lag.column, lag.periods)
        return replace(table, frame=replace_columns(table.frame, lags))

    def periods_of(self, table: Table, rows: Integers) -> Integers:
        """Return the period of some of a study's rows. A stray time joins the period before it."""
        time = read_time(table, str(self.roles.time))[0]
        order = np.argsort(time)
        in_order = self._training_lines(table)[PERIOD].gather(order).forward_fill().backward_fill()
        return np.asarray(in_order.to_numpy()[np.argsort(order)[rows]])

    def lagged(self, rows: NewRows, missing_values: Sequence[str] = ()) -> NewLags:
        """Return each lag of new rows, from the history and from any values that they bring."""
        table, notes = self._as_trained(rows, missing_values)
        lines, count = self._new_lines(rows, table), len(rows)
        new_lines, values, unknown = lines.head(count), {}, {}
        for lag in self.lags:
            if needs_a_clash(new_lines, lag.column, lag.periods):
                raise DataError(
                    f"{lag.label} is ambiguous: the new rows give {lag.column!r} several values in "
                    "a period that a later row looks back to. Predict each scenario by itself."
                )
            values[lag.label] = look_up(lines, count, lag.column, lag.periods)
            if self.inputs is not None:
                is_unknown = lies_ahead(lines, count, lag.column, lag.periods)
                if self.forgotten is not None:
                    spans = self.forgotten[lag.column]
                    is_unknown = is_unknown | lies_in_spans(new_lines, lag.periods, spans)
                unknown[lag.label] = is_unknown & values[lag.label].is_null().to_numpy()
        return NewLags(values, unknown, notes)

    def _as_trained(self, rows: NewRows, missing_values: Sequence[str]) -> tuple[Table, list[str]]:
        """Return new rows with their ``inputs`` read as in training, and notes on the reading."""
        if self.inputs is None:
            return rows.table, []
        names = rows.names
        brought = {name: held for name, held in self.inputs.items() if names.find(name) is not None}
        columns, notes = rows.read(brought, missing_values)
        series = {name: _as_series(column) for name, column in columns.items()}
        return Table(pl.DataFrame(series)), notes

    def _new_lines(self, rows: NewRows, table: Table) -> pl.DataFrame:
        """Return the lines of new rows, whose values are in the ``table``, and then the history."""
        name = rows.names.resolve(str(self.roles.time))
        if self.time_column is not None:
            time = np.asarray(rows.read({name: self.time_column})[0][name])
            zone = self.time_column.convention.zone or rows.table.convention(name).zone
        elif self.roles.time in (self.inputs or {}):
            time, zone = read_time(table, str(self.roles.time))
        else:
            time, zone = read_time(rows.table, name)
        history = pl.DataFrame(dict(self.history or {})).cast({TIME: pl.Float64})
        lines = pl.concat([self._lines(table, time, zone), history], how="diagonal_relaxed")
        if self._is_by_calendar:
            return self._with_periods(lines)
        if self.counts_blank_times:
            self._require_no_gap(lines)
            return self._with_periods(lines)
        return self._following_known_times(lines, len(rows))

    @property
    def _is_by_calendar(self) -> bool:
        return self.every is not None or self.calendar is not None

    def _groups(self, table: Table, count: int) -> pl.Series:
        if self.roles.group is None:
            return pl.repeat("", count, eager=True)
        name = Names(table.frame.columns).resolve(self.roles.group)
        if self.inputs is None:
            return table.column(name).cast(pl.String).str.strip_suffix(".0")
        return _as_series(_read_ids(table, name)).cast(pl.String)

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
        columns = {TIME: pl.Series(time, nan_to_null=True), GROUP: self._groups(table, len(time))}
        for name in dict.fromkeys(lag.column for lag in self.lags):
            if (spelt := names.find(name)) is not None:
                columns[name] = _as_series(read_column(table, spelt))
        return pl.DataFrame(columns)

    def _training_lines(self, table: Table) -> pl.DataFrame:
        return self._with_periods(self._lines(table, *read_time(table, str(self.roles.time))))

    def _with_periods(self, lines: pl.DataFrame) -> pl.DataFrame:
        period = pl.col(TIME) if self._is_by_calendar else pl.col(TIME).rank("dense")
        return lines.with_columns(period.cast(pl.Int64).alias(PERIOD))

    def _following_known_times(self, lines: pl.DataFrame, new_rows: int) -> pl.DataFrame:
        """Return irregular times' periods: each follows the last time that is known before it.

        So a row that is only to be predicted cannot move the lags of another.
        """
        has_value = pl.any_horizontal(pl.exclude(TIME, GROUP).is_not_null())
        is_known = has_value | (pl.int_range(pl.len()) >= new_rows)
        known = np.unique(lines.filter(is_known)[TIME].drop_nulls().to_numpy())
        time = lines[TIME].to_numpy()
        periods = np.searchsorted(known, time)
        since = time - np.append(-np.inf, known)[periods]
        is_placed = np.isin(time, known) | (since <= _LONGER_STEP * self.longest_step)
        return lines.with_columns(
            pl.when(pl.Series(is_placed)).then(pl.Series(periods)).alias(PERIOD)
        )

    def _require_one_value(self, table: Table, lines: pl.DataFrame, lag: Lag) -> None:
        if clashes(lines, lag.column).is_empty():
            return
        time = pl.Series(TIME, read_time(table, str(self.roles.time))[0], nan_to_null=True)
        if (
            self.every is not None
            and clashes(lines.with_columns(time), lag.column, TIME).is_empty()
        ):
            raise DataError(
                f"{lag.label} is ambiguous: every={self.every} makes it count {self.every}s, and "
                f"{lag.column!r} has several values in one. Leave every={self.every} out of the "
                f"folds, or total the rows by {self.every} first."
            )
        within = "" if self.roles.group is None else f" and {self.roles.group!r}"
        raise DataError(
            f"{lag.label} is ambiguous: {lag.column!r} has several values in one period{within}. "
            "Name the series with --group, or total the rows by period first."
        )

    def _require_no_gap(self, lines: pl.DataFrame) -> None:
        steps = lines[TIME].drop_nulls().unique().sort().diff().to_numpy()
        if (steps > _LONGER_STEP * self.longest_step).any():
            raise DataError(
                f"The times in {self.roles.time!r} skip some periods, among themselves or since "
                "training, so lags cannot be counted. Add a row for each period in between."
            )

    def remembering(
        self, table: Table, selected: Integers | None, columns: Collection[str]
    ) -> "Timeline | None":
        """Return the timeline for a model that reads these columns; None if it has no lag.

        It knows nothing of the periods after the last of the ``selected`` rows.
        """
        if not (lags := tuple(lag for lag in self.lags if lag.label in columns)):
            return None
        lagged = replace(self, lags=lags)
        is_selected = np.full(table.frame.height, selected is None)
        if selected is not None:
            is_selected[selected] = True
        is_observed = _as_series(read_column(table, self.roles.response)).is_not_null()
        lines = lagged._training_lines(table).with_columns(
            is_observed.alias(OBSERVED), pl.Series(SELECTED, is_selected)
        )
        lines = lines.filter(pl.col(PERIOD) <= pl.col(PERIOD).filter(pl.col(SELECTED)).max())
        longest = {lag.column: lag.periods for lag in sorted(lags, key=lambda lag: lag.periods)}
        is_kept = is_recent(longest).fill_null(False)
        forgotten = None
        if self._is_by_calendar:
            forgotten = {name: spans_with_values(lines.filter(~is_kept), name) for name in longest}
        else:  # Every distinct time since the oldest is needed, to count the periods.
            is_later = pl.col(PERIOD) >= pl.col(PERIOD).filter(is_kept).min()
            is_kept = is_kept | (is_later & pl.col(PERIOD).is_first_distinct())
        steps = np.diff(lines[TIME].unique().sort().to_numpy())
        return replace(
            lagged,
            history=lines.filter(is_kept).drop(PERIOD, SELECTED).to_dict(as_series=False),
            longest_step=float(steps.max(initial=0)),
            inputs=lagged._described_inputs(table),
            forgotten=forgotten,
        )

    def _described_inputs(self, table: Table) -> dict[str, TrainingColumn]:
        time, group = str(self.roles.time), self.roles.group
        columns = {lag.column: read_column(table, lag.column) for lag in self.lags}
        if group is not None:
            columns[group] = _read_ids(table, group)
        if self.time_column is None and table.convention(time).labels:
            columns[time] = read_column(table, time)
        return {
            name: describe_column(column, table.convention(name), dated=is_date(table.column(name)))
            for name, column in columns.items()
        }

    def shortest(self, columns: Collection[str]) -> Lag | None:
        """Return the shortest lag of any of these columns, if there is one."""
        lags = (lag for lag in self.lags if lag.column in columns)
        return min(lags, key=lambda lag: lag.periods, default=None)


def _read_ids(table: Table, name: str) -> Column:
    """Return the group column; as text if it has whole numbers that floats would merge."""
    ids, column = table.column(name), read_column(table, name)
    if ids.dtype.is_integer() and (np.abs(np.asarray(column)) >= _LARGEST_EXACT).any():
        return to_factor(ids.cast(pl.String))
    return column


def _as_series(column: Column) -> pl.Series:
    if isinstance(column, Factor):
        return pl.Series([*column.levels, None], dtype=pl.String).gather(
            column.codes.astype(np.int64)
        )
    return pl.Series(column, nan_to_null=True)
