"""The passes over the held-out entries of each segment, in memory or on partitions.

A segment is scored as if its rows were the only ones. Censored rows have no weight, but stay,
since some metrics count them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector, totals_by
from outfold.data.dataset import Dataset
from outfold.engine.rows import KEY, Lines
from outfold.folds.folds import Folds
from outfold.inference.entries import Entries, ForecastSource, time_of
from outfold.inference.sums import Influences, LossUnits
from outfold.metrics.metric import Forecast, Metric, Observed
from outfold.metrics.ratios import Explained
from outfold.solvers.families import Family
from outfold.study.segments import Segmentation, first_in_segment

Keys: TypeAlias = Callable[[Dataset, Folds], Integers]
"""Gives each row a key for its unit, which is the same in every partition."""
Cell: TypeAlias = tuple[int, int, int]
"""The positions of a segment, a candidate and a metric."""


@dataclass(frozen=True, eq=False)
class SegmentSize:
    """What one segment holds. An entry is a row in one split, so a row may make several.

    Attributes:
        rows: Its distinct rows, which have this ``weight`` and so many ``events``.
        totals: The entries' weighted total of the response or, of several classes, of each.
        by_outcome: The rows that show each outcome: an event and none, or each class.
        splits: The splits that score it. On partitions it is too high, and is not used.
    """

    rows: int
    weight: float
    events: float
    entries: int
    entry_weight: float
    totals: Vector
    by_outcome: Vector
    splits: int

    def __add__(self, other: "SegmentSize") -> "SegmentSize":
        return SegmentSize(*(value + getattr(other, name) for name, value in vars(self).items()))

    @property
    def means(self) -> Vector:
        """The mean response, or each class's share."""
        with np.errstate(all="ignore"):
            return self.totals / self.entry_weight

    @property
    def rarest(self) -> float:
        """The number of rows with the rarest outcome."""
        return float(self.by_outcome.min())

    @property
    def rarest_per_split(self) -> float:
        """How many of those a split holds, on average."""
        return self.rarest * self.entries / self.rows / self.splits


def _members(codes: Integers) -> dict[int, Integers]:
    """Return the positions of each code that occurs."""
    sizes = np.bincount(codes)
    order = np.argsort(codes.astype(np.min_scalar_type(len(sizes))), kind="stable")
    parts = np.split(order, np.cumsum(sizes)[:-1])
    return {code: positions for code, positions in enumerate(parts) if len(positions)}


def segment_sizes(entries: Entries, segmentation: Segmentation) -> dict[int, SegmentSize]:
    """Return the size of each segment that has an entry here."""
    data, folds, observed = entries.data, entries.folds, entries.observed
    if not folds.entry_count:
        return {}
    codes, count = segmentation.codes(data, folds), len(segmentation.labels)
    by_segment = replace(observed, labels=codes, count=count)
    totals = np.column_stack([*map(by_segment.totals, data.kind.outcomes(observed.values))])
    splits, events, sizes = folds.entry_splits, data.totals, {}
    for segment, members in _members(codes).items():
        rows = folds.entry_rows[members]
        rows = rows[first_in_segment(codes[members], rows)]
        response = data.response[rows[data.weight[rows] > 0]]
        outcomes = data.kind.outcomes(response)
        if data.kind.predicts_one_number:
            outcomes = [response, 1 - response]
        sizes[segment] = SegmentSize(
            rows=len(rows),
            weight=float(data.weight[rows].sum()),
            events=float(events[rows].sum()),
            entries=len(members),
            entry_weight=by_segment.part_weights[segment],
            totals=totals[segment],
            by_outcome=np.array([*map(np.count_nonzero, outcomes)], dtype=np.float64),
            splits=int(np.count_nonzero(np.bincount(splits[members]))),
        )
    return sizes


def row_keys(data: Dataset, folds: Folds) -> Integers:
    """Return ``Keys`` under which each row is a unit."""
    return data.features.rows


def block_keys(starts: Vector, data: Dataset, folds: Folds) -> Integers:
    """Return ``Keys`` for the blocks of time that have these starts."""
    return np.searchsorted(starts[1:], time_of(data), side="right")


class _Scored(NamedTuple):
    """What one cell is computed from. ``members`` are its positions among the entries."""

    cell: Cell
    members: Integers
    metric: Metric
    observed: Observed
    forecast: Forecast


@dataclass(frozen=True, eq=False)
class SegmentScorer:
    """Scores some candidates, whose ``sources`` are given by position, in every segment."""

    segmentation: Segmentation
    sizes: Mapping[int, SegmentSize]
    metrics: Sequence[Metric]
    sources: Mapping[int, ForecastSource]
    family: Family

    def _cells(self, entries: Entries) -> Iterator[_Scored]:
        data, folds = entries.data, entries.folds
        # The stand-in for partitions lacks the columns, and is asked only what a line holds.
        if not (folds.entry_count and self.segmentation.by.can_divide(data)):
            return
        splits = folds.entry_splits
        forecasts = {model: source.held_out(data, folds) for model, source in self.sources.items()}
        for segment, members in _members(self.segmentation.codes(data, folds)).items():
            pooled = entries.observed.take(members)
            by_split = replace(pooled, labels=splits[members], count=folds.count)
            metrics = [_centred(metric, self.sizes[segment].means) for metric in self.metrics]
            for model, of_all in forecasts.items():
                forecast = of_all.take(members)
                for position, metric in enumerate(metrics):
                    observed = pooled if metric.adds else by_split
                    yield _Scored((segment, model, position), members, metric, observed, forecast)

    def sums(self, entries: Entries) -> tuple[dict[tuple[int, int], float], dict[Cell, Matrix]]:
        """Return the total prediction by segment and candidate, and each cell's sums.

        Below a cell's own sums come any that ``_other_outcomes`` would give it.
        """
        expected, sums = {}, {}
        for cell, members, metric, observed, forecast in self._cells(entries):
            outcomes = [observed]
            if metric.adds and not (metric.needs_density or np.isfinite(metric.highest)):
                others = self._other_outcomes(entries, members, self.sizes[cell[0]])
                outcomes += [replace(observed, values=values) for values in others]
            with np.errstate(all="ignore"):
                sums[cell] = np.array([metric.sums(y, forecast).sum(axis=0) for y in outcomes])
                if forecast.values.ndim == 1 and cell[:2] not in expected:
                    expected[cell[:2]] = float(observed.weighted(forecast.means).sum())
        return expected, sums

    def _other_outcomes(
        self, entries: Entries, members: Integers, size: SegmentSize
    ) -> list[Vector]:
        """Return the outcomes had every row shown one more event and, of trials, one fewer.

        Of several classes, the event is the rarest.
        """
        data, values = entries.data, entries.observed.values[members]
        if not data.kind.predicts_one_number:
            return [np.full(len(values), float(size.by_outcome.argmin()))]
        exposure = data.features.exposure
        step = 1.0 if exposure is None else 1 / exposure[entries.folds.entry_rows[members]]
        if self.family.name == "binomial":
            return [np.minimum(values + step, 1), np.maximum(values - step, 0)]
        return [values + step] if self.family.name in ("poisson", "negative_binomial") else []

    def row_influences(
        self, entries: Entries, sums: Mapping[Cell, Matrix]
    ) -> dict[Cell, Influences]:
        """Return each cell's influences, were its rows independent."""
        return influences_of(self._lines(entries, sums, row_keys), leave_out=False)

    def lines(self, folds: Folds, sums: Mapping[Cell, Matrix], keys: Keys, data: Dataset) -> Lines:
        """Return a line for each entry of some rows, for ``Rows.reduce_by_key``."""
        return self._lines(Entries(data, folds), sums, keys)

    def _lines(self, entries: Entries, sums: Mapping[Cell, Matrix], keys: Keys) -> Lines:
        """Return each entry's unit, its segment, its share of that, and its influences.

        The influences are in columns named "model metric".
        """
        if not (count := entries.folds.entry_count):
            return {}
        segments, shares = np.zeros(count, np.intp), np.zeros(count)
        names = [
            f"{model} {position}" for model in self.sources for position in range(len(self.metrics))
        ]
        influences = {name: np.zeros(count) for name in names}
        for cell, members, metric, observed, forecast in self._cells(entries):
            segment, model, position = cell
            total, pooled = self.sizes[segment].entry_weight, sums[cell][0]
            weight = observed.weighted(np.ones(len(members)))
            with np.errstate(all="ignore"):
                segments[members], shares[members] = segment, weight / total
                losses = mean = metric.mean(pooled)
                if np.isfinite(mean):
                    losses = metric.weighted_losses(observed, forecast, pooled)
                influences[f"{model} {position}"][members] = (losses - mean * weight) / total
        units = keys(entries.data, entries.folds)[entries.folds.entry_rows]
        return {KEY: units, "segment": segments, "share": shares, **influences}


def _centred(metric: Metric, means: Vector) -> Metric:
    """Return the metric as it applies to a segment with these mean outcomes."""
    if not isinstance(metric, Explained):
        return metric
    shares = tuple(means.tolist()) if metric.shares else ()
    return replace(metric, centre=float(means[0]), shares=shares)


def influences_of(lines: Lines, *, leave_out: bool = True) -> dict[Cell, Influences]:
    """Return each cell's influences, given all of ``SegmentScorer.lines`` for some units."""
    influences = {}
    for segment, members in _members(lines["segment"]).items() if lines else ():
        keys, codes = np.unique(lines[KEY][members], return_inverse=True)
        units = LossUnits(codes, np.arange(len(keys)), lines["share"][members])
        for name in (name for name in lines if name[0].isdecimal()):
            totals = totals_by(codes, lines[name][members])
            model, metric = map(int, name.split())
            influences[segment, model, metric] = Influences.of(
                totals, units, 0.0, 1.0, leave_out=leave_out
            )
    return influences
