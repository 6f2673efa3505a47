"""Rolling origin: train on the past, score the next periods."""

from dataclasses import dataclass, fields, replace
from itertools import pairwise

import numpy as np

from outfold.base.arrays import Integers, Vector
from outfold.base.errors import SplitError, counted, suggest
from outfold.data.calendar import calendar_periods, on_the_clock
from outfold.data.columns import date_label, number_label, rank_values
from outfold.data.dataset import Dataset
from outfold.folds.design import IN_TIME_ORDER
from outfold.folds.folds import Folds, Partition
from outfold.folds.scheme import Scheme
from outfold.folds.shuffled import require_count

PERIODS = ("day", "week", "month", "quarter", "year")
_MOST_ENTRIES = 500_000_000
"""Bounds memory: one model's predictions of so many held-out rows take 4 GB."""
_MOST_PERIODS = 10**9
"""Bounds each setting, so that sums of them cannot overflow."""
_MOST_DEFAULT_ORIGINS = 500
"""Each origin is a fit of every model, and ten years of days would otherwise take 1,826."""


@dataclass(frozen=True)
class Since:
    """The step from any rows to those of the ``first`` period and later ones."""

    first: float
    every: str | None = None
    as_lags_count: bool = False

    @classmethod
    def last(
        cls, count: int, data: Dataset, every: str | None = None, as_lags_count: bool = False
    ) -> "Since | None":
        """Return the step to the last ``count`` periods; None if the rows span no more."""
        periods = np.unique(_period_of_rows(data, every, as_lags_count))
        counts_empty_periods = as_lags_count or every is not None
        first = periods[-1] - count + 1 if counts_empty_periods else periods[-count:][0]
        return cls(float(first), every, as_lags_count) if first > periods[0] else None

    def __call__(self, data: Dataset) -> Dataset:
        periods = _period_of_rows(data, self.every, self.as_lags_count)
        return data.take(np.flatnonzero(periods >= self.first))


def _period_of_rows(data: Dataset, every: str | None, as_lags_count: bool) -> Vector | Integers:
    """Return each row's period, or else its time, or else its position in the input."""
    if data.time is None:
        return data.features.rows
    if every is not None:
        return calendar_periods(data.time, data.time_zone, every)
    return data.lag_periods if as_lags_count and data.lag_periods is not None else data.time


@dataclass(frozen=True)
class Rolling(Scheme):
    """Origins counted in the periods of ``every``, or else of any lags, or else in distinct times.

    Each origin trains on earlier periods (the last ``window`` of them), skips ``gap``, and scores
    the next ``horizon``. With none of ``min_train``, ``horizon`` and ``step``, the later half of
    the periods is scored in up to ``blocks`` runs. ``origins`` keeps only so many, drawn from all
    along the time.
    """

    min_train: int | None = None
    horizon: int | None = None
    step: int | None = None
    gap: int = 0
    window: int | None = None
    every: str | None = None
    new_groups: bool = False
    blocks: int = 10
    origins: int | None = None

    design = IN_TIME_ORDER
    needs_time = labels_by_row = True

    @classmethod
    def nearest_to(cls, scheme: Scheme) -> "Rolling":
        """Return the scheme if it is rolling, and otherwise one with no setting of the user's."""
        return scheme if isinstance(scheme, Rolling) else cls()

    def __post_init__(self) -> None:
        for name in ("min_train", "horizon", "step", "window", "blocks", "origins"):
            if getattr(self, name) is not None:
                require_count(getattr(self, name), name, 1, _MOST_PERIODS)
        require_count(self.gap, "gap", 0, _MOST_PERIODS)
        if self.new_groups not in (True, False):
            raise SplitError(f"new_groups must be true or false, not {self.new_groups!r}.")
        if self.every is not None and self.every not in PERIODS:
            raise SplitError(f"every cannot be {self.every!r}. {suggest(str(self.every), PERIODS)}")

    def __str__(self) -> str:
        parts = [
            f"{setting.name}={str(value).lower()}"
            for setting in fields(self)
            if (value := getattr(self, setting.name)) != setting.default
        ]
        return f"rolling({', '.join(parts)})" if parts else "rolling"

    def inner(self, data: Dataset, count: int) -> Scheme:
        return replace(self, min_train=None, horizon=None, step=None, blocks=count, origins=None)

    def with_count(self, count: int | None, data: Dataset) -> Scheme:
        return replace(self, blocks=count or self.blocks)

    def reaching(self, periods: int) -> "Rolling":
        """Return the scheme that forecasts so many periods ahead, with what fits of its gap."""
        gap = min(self.gap, periods - 1)
        return replace(self, horizon=periods - gap, gap=gap)

    @property
    def is_in_blocks(self) -> bool:
        """Whether the number of periods decides the horizon, since the user has not."""
        return self.min_train is None and self.horizon is None and self.step is None

    def with_horizon(self, horizon: int, data: Dataset) -> "Rolling":
        """Return the scheme with shorter runs than its blocks, but not so many as to be slow."""
        shorter = replace(self, horizon=horizon)
        count = len(shorter._windows(self._periods(data)[0]))
        if self.origins is None and count > _MOST_DEFAULT_ORIGINS:
            return replace(shorter, origins=_MOST_DEFAULT_ORIGINS)
        return shorter

    def latest_window(self, data: Dataset) -> Since | None:
        if self.window is None:
            return None
        return Since.last(self.window, data, self.every, data.lag_periods is not None)

    def realise(self, data: Dataset, seed: int) -> Folds:
        if data.time is None:
            raise SplitError("Rolling folds need a time column. Name it with --time.")
        if self.new_groups and data.group is None:
            raise SplitError("new_groups needs a group column. Name it with --group.")
        if self.every is not None and not data.dated:
            raise SplitError(
                f"every={self.every} needs dates, but {data.roles.time!r} holds numbers. "
                "Leave it out to count in distinct times."
            )
        periods, labels = self._periods(data)
        windows = self._windows(periods)
        if self.origins is not None and len(windows) > self.origins:
            # Equal steps could fall on one weekday or one hour every time.
            edges = np.arange(self.origins + 1) * len(windows) // self.origins
            windows = windows[np.random.default_rng(seed).integers(edges[:-1], edges[1:])]
        rows_before = np.append(0, np.cumsum(np.bincount(labels)))
        trained = rows_before[windows[:, 1]] - rows_before[windows[:, 0]]
        scored = rows_before[windows[:, 3]] - rows_before[windows[:, 2]]
        if scored.sum() > _MOST_ENTRIES:
            raise SplitError(f"{self} would score {scored.sum():,} rows. Use a longer step.")
        windows = windows[(trained > 0) & (scored > 0)]
        partition = Partition(
            labels, len(windows), windows, data.group if self.new_groups else None
        )
        if not len(windows):
            unit = self.every or ("distinct time" if data.lag_periods is None else "period")
            kept = "" if data.lag_periods is None else ", without any dropped for lack of a lag"
            raise SplitError(
                f"{self} leaves nothing to score: column {data.roles.time!r} has only "
                f"{counted(len(periods), unit)}{kept}. Lower min_train or gap, or use a finer time."
            )
        if self.new_groups:
            windows = windows[[len(partition.held_out(k)) > 0 for k in range(len(windows))]]
            if not len(windows):
                raise self._no_new_group(data, labels)
            partition = replace(partition, count=len(windows), windows=windows)
        spans = self._spans(periods, windows, data.dated)
        names = tuple(first if first == last else f"{first} to {last}" for first, last in spans)
        return Folds((partition,), IN_TIME_ORDER, str(self), names=names, spans=spans)

    def _spans(
        self, periods: Vector, windows: Integers, dated: bool
    ) -> tuple[tuple[str, str], ...]:
        """Return the names of the first and last period with rows that each origin scores."""
        with_rows = np.flatnonzero(~np.isnan(periods))
        starts, stops = np.searchsorted(with_rows, windows[:, 2:]).T
        firsts, lasts = periods[with_rows[starts]], periods[with_rows[stops - 1]]
        return tuple(
            (self._name(first, dated), self._name(last, dated))
            for first, last in zip(firsts, lasts, strict=True)
        )

    def _no_new_group(self, data: Dataset, labels: Integers) -> SplitError:
        """Return the refusal, with the latest first origin that would meet a new group."""
        assert data.group is not None
        in_time_order = np.argsort(labels, kind="stable")
        first_rows = np.unique(data.group[in_time_order], return_index=True)[1]
        min_train = int(labels[in_time_order][first_rows].max()) - self.gap
        remedy = "Leave out new_groups."
        if min_train > 0:
            earlier = replace(self, min_train=min_train, origins=None)
            remedy = f"Start where one does, with --folds '{earlier}', or leave out new_groups."
        return SplitError(
            f"{self} leaves nothing to score with new groups: no {data.roles.group!r} first "
            f"appears in the periods that it scores. {remedy}"
        )

    def _periods(self, data: Dataset) -> tuple[Vector, Integers]:
        """Return the periods in order, and each row's position among them.

        A period of the lags stands as its first time, or as NaN if it has no row.
        """
        time, zone = data.time, data.time_zone
        assert time is not None
        if self.every is not None:
            index = calendar_periods(time, zone, self.every)
            return np.arange(index.min(), index.max() + 1, dtype=np.float64), index - index.min()
        if data.lag_periods is None:
            times, labels = rank_values(time)
            return on_the_clock(times, zone), labels
        labels = data.lag_periods - data.lag_periods.min()
        starts = np.full(labels.max() + 1, np.nan)
        np.fmin.at(starts, labels, on_the_clock(time, zone))
        return starts, labels

    def _name(self, period: float, dated: bool) -> str:
        """Return a period as users write it. Calendar periods count from the start of 1970."""
        match self.every:
            case None if not dated:
                return number_label(period)
            case "year":
                return str(1970 + int(period))
            case "quarter":
                return f"{1970 + int(period) // 4}-Q{int(period) % 4 + 1}"
            case "month":
                return str(np.datetime64(int(period), "M"))
        # 1970 began on a Thursday, three days into its week.
        days = 7 * period - 3 if self.every == "week" else period
        return date_label(round(days * 86_400) / 86_400)

    def _windows(self, starts: Vector) -> Integers:
        """Return ``Partition.windows``, shape (origins, 4), given the periods in order."""
        periods, first = len(starts), (self.min_train or 0) + self.gap
        if self.min_train is None:
            # Half of the periods that have rows, so that a long break cannot be all the training.
            with_rows = np.append(np.flatnonzero(~np.isnan(starts)), periods)
            first = max(int(with_rows[len(with_rows) // 2]), 1 + self.gap)
        if self.is_in_blocks:
            count = max(min(self.blocks, periods - first), 0)
            runs = list(pairwise(np.linspace(first, periods, count + 1).round().astype(int)))
        else:
            horizon = self.horizon or 1
            origins = range(first, periods, self.step or horizon)
            runs = [(start, min(start + horizon, periods)) for start in origins]
        start, stop = np.array(runs, dtype=np.intp).reshape(-1, 2).T
        origin = start - self.gap
        oldest = np.maximum(origin - (self.window or periods), 0)
        return np.column_stack([oldest, origin, start, stop])
