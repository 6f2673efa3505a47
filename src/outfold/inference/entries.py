"""Passes over the held-out entries, in memory or on partitions, and the sums that they measure."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from outfold.base.arrays import Integers, Matrix, RowIndex, Vector
from outfold.base.threads import map_threads
from outfold.data.columns import Factor, compact_codes, rank_values
from outfold.data.dataset import Dataset
from outfold.engine.rows import KEY, Lines, Rows
from outfold.folds.design import IN_TIME_ORDER, FoldDesign
from outfold.folds.folds import Folds
from outfold.inference.sums import Influences, LossUnits, SplitSums
from outfold.metrics.loss import held_out
from outfold.metrics.metric import Forecast, Metric, Observed

_LARGEST_CODE = 2**52  # A larger key is a hash or a time's bits, which a float would round.


def design_of(folds: Folds, data: Dataset) -> FoldDesign:
    """Return the design that intervals go by. Under a time column, a holdout is a forecast."""
    if folds.design.is_single_split and data.time is not None:
        return IN_TIME_ORDER
    return folds.design


def unit_of(folds: Folds, data: Dataset) -> str:
    """Return what is taken to be independent: the ``group``, the ``time`` or the ``row``."""
    if data.group is not None:
        return "group"
    return "time" if data.time is not None and folds.exhaustive else "row"


def unit_codes(folds: Folds, data: Dataset, rows: Integers | slice) -> Integers | None:
    """Return the unit of each of the rows, numbered from 0; None if each is a unit of its own."""
    if data.group is not None:
        return compact_codes(Factor(data.group[rows], ()))
    if data.time is not None and unit_of(folds, data) == "time":
        return compact_codes(data.time[rows])
    return None


def time_of(data: Dataset) -> Vector:
    """Return each row's time or, with none, its position."""
    return data.features.rows.astype(np.float64) if data.time is None else data.time


def unit_keys(data: Dataset, folds: Folds) -> Integers:
    """Return a key for each row's unit, which is the same in every chunk."""
    if data.group is not None:
        return data.group
    if data.time is not None and unit_of(folds, data) == "time":
        return (data.time + 0.0).view(np.int64)
    return data.features.rows


class Entries:
    """Some rows' entries, with what all models' sums over them share."""

    def __init__(self, data: Dataset, folds: Folds) -> None:
        self.data, self.folds = data, folds.on(data)
        self.observed = held_out(data, self.folds)

    @cached_property
    def rows(self) -> RowIndex:
        """The row of each entry of one repeat."""
        return slice(None) if self.folds.exhaustive else self.folds.entry_rows

    def units(self, rows: RowIndex, weights: Vector | None) -> LossUnits:
        """Return the units of some rows, which may recur."""
        codes: Any
        recur = not isinstance(rows, slice) and self.folds.count > 1
        if recur or unit_of(self.folds, self.data) != "row":
            present = np.flatnonzero(self.folds.times_held_out) if recur else rows
            keys = unit_keys(self.data, self.folds)[present]
            is_small = keys.min(initial=0) >= 0 and keys.max(initial=0) < _LARGEST_CODE
            codes = rank_values(keys)[1] if is_small else np.unique(keys, return_inverse=True)[1]
            first_rows = np.full(int(codes.max(initial=-1)) + 1, np.iinfo(np.int64).max)
            np.minimum.at(first_rows, codes, self.data.features.rows[present])
            if recur:
                by_row = np.zeros(len(self.data), dtype=np.intp)
                by_row[present] = codes
                codes = rows if np.array_equal(by_row, np.arange(len(by_row))) else by_row[rows]
            return LossUnits(codes, first_rows, weights)
        return LossUnits(None, self.data.features.rows[rows], weights)

    @cached_property
    def held_units(self) -> LossUnits:
        """The units of one repeat's entries."""
        weight = self.observed.weight
        return self.units(
            self.rows, None if weight is None else weight[: len(weight) // self.folds.repeats]
        )


class ForecastSource(Protocol):
    """One model's forecasts of any of the study's rows."""

    def held_out(self, data: Dataset, folds: Folds) -> Forecast:
        """Return the forecast of each entry."""

    def on_all_rows(self, data: Dataset, split: int) -> Forecast | None:
        """Return one split's forecast of every row, if it is known."""


UnitValues: TypeAlias = tuple[LossUnits, Sequence[Callable[[], Sequence[Vector]]]]


class UnitMeasure(Protocol):
    """Something that is summed by unit before it is squared, for each of some models."""

    def values(self, entries: Entries) -> UnitValues:
        """Return the units, and for each model a way to its weighted values there."""

    def summarise(self, model: int, units: LossUnits, totals: Sequence[Vector]) -> Any:
        """Return sums that add, given whole units' totals of the values."""


class EntrySums:
    """Sums over a study's entries, in memory or on partitions."""

    def __init__(self, rows: Rows, folds: Folds) -> None:
        self.rows, self.folds = rows, folds

    @cached_property
    def entries(self) -> Entries:
        """The entries of the rows at hand: all, if they are in memory."""
        return Entries(self.rows.sample, self.folds)

    def reduce(self, columns: Iterable[str], function: Callable[..., Any], *arguments: Any) -> Any:
        """Return the sum of ``function(entries, *arguments)``."""
        if self.rows.in_memory:  # One chunk, so its entries are made once for all passes.
            return function(self.entries, *arguments)
        return self.rows.reduce(columns, _on_entries, self.folds, function, arguments)

    def over_units(
        self, columns: Iterable[str], measure: UnitMeasure, *, on_threads: bool
    ) -> list[Any]:
        """Return the measure's summary for each model. A unit may span partitions."""
        if self.rows.in_memory or unit_of(self.folds, self.rows.sample) == "row":
            return list(self.reduce(columns, _of_whole_units, measure, on_threads))
        return list(
            self.rows.reduce_by_key(
                columns, partial(_lines, self.folds, measure), partial(_of_lines, measure)
            )
        )


def _on_entries(
    data: Dataset, folds: Folds, function: Callable[..., Any], arguments: tuple[Any, ...]
) -> Any:
    return function(Entries(data, folds), *arguments)


def _of_whole_units(entries: Entries, measure: UnitMeasure, on_threads: bool) -> list[Any] | None:
    units, models = measure.values(entries)
    if not len(units.rows):
        return None

    def summarise(model: int) -> Any:
        return measure.summarise(model, units, [*map(units.totals, models[model]())])

    work = 4 * len(models) * len(units.rows) if on_threads else 0
    return map_threads(summarise, range(len(models)), work)


def _lines(folds: Folds, measure: UnitMeasure, data: Dataset) -> Lines:
    """Return a line for each unit in a chunk, with its totals in columns named "model part"."""
    units, models = measure.values(Entries(data, folds))
    if not len(units.rows):
        return {}
    lines = {
        KEY: unit_keys(data, folds)[np.searchsorted(data.features.rows, units.rows)],
        "row": units.rows,
        "weight": units.weights,
    }
    return lines | {
        f"{model} {part}": units.totals(values)
        for model, values_of_model in enumerate(models)
        for part, values in enumerate(values_of_model())
    }


def _of_lines(measure: UnitMeasure, lines: Lines) -> list[Any]:
    """Return each model's summary, given all the ``_lines`` of some units."""
    order = np.argsort(lines["row"])  # So that the sums do not depend on how the lines arrived.
    _, first, codes = np.unique(lines[KEY][order], return_index=True, return_inverse=True)
    units = LossUnits(codes, lines["row"][order][first], lines["weight"][order])
    by_model: dict[int, list[Vector]] = defaultdict(list)
    for name in (name for name in lines if name[0].isdecimal()):
        by_model[int(name.split()[0])].append(units.totals(lines[name][order]))
    return [measure.summarise(model, units, totals) for model, totals in by_model.items()]


def split_sums(
    entries: Entries, metrics: Sequence[Metric], sources: Sequence[ForecastSource]
) -> list[list[Matrix]]:
    """Return each model's sums of each metric in each split: the one sum of held-out losses."""

    def of_model(source: ForecastSource) -> list[Matrix]:
        forecast = source.held_out(entries.data, entries.folds)
        return [metric.sums_in_blocks(entries.observed, forecast) for metric in metrics]

    # A user's function may not be safe on threads.
    is_users = any(metric.is_users for metric in metrics)
    work = 0 if is_users else 2 * len(sources) * len(entries.observed.values)
    return map_threads(of_model, sources, work)


def block_sums(
    entries: Entries,
    metric: Metric,
    models: Sequence[tuple[ForecastSource, Vector]],
    starts: Vector,
) -> list[SplitSums]:
    """Return each model's pseudo-losses in each block of time, given its pooled sums."""
    labels = np.searchsorted(starts[1:], time_of(entries.data)[entries.rows], side="right")
    by_block = replace(entries.observed, labels=labels, count=len(starts))
    by_model = (
        metric.weighted_losses(
            entries.observed, source.held_out(entries.data, entries.folds), pooled
        )
        for source, pooled in models
    )
    return [SplitSums(by_block.part_weights, by_block.sums(losses)) for losses in by_model]


class UnitSums(NamedTuple):
    """One model's influences in each repeat; those of its difference from a base; its bundles.

    ``sketch`` is the ``LossUnits.sketch`` of that difference.
    """

    alone: tuple[Influences, ...]
    paired: tuple[Influences, ...]
    bundles: SplitSums | None
    sketch: Vector | None = None


@dataclass(frozen=True, eq=False)
class InfluenceMeasure:
    """The influences of ``models``, each given with its pooled sums, and their gaps to a ``base``.

    ``weight`` is that of one repeat's entries, and ``means`` has each model's mean in each repeat,
    and last the base's. ``leave_out`` is that of ``Influences.of``, for a model alone and for a
    difference. ``bundled`` and ``sketched`` ask for those parts of ``UnitSums``.
    """

    metric: Metric
    models: Sequence[tuple[ForecastSource, Vector]]
    base: tuple[ForecastSource, Vector] | None
    means: Matrix
    weight: float
    leave_out: tuple[bool, bool]
    bundled: bool
    sketched: bool

    def _weighted(self, entries: Entries, model: tuple[ForecastSource, Vector]) -> Matrix:
        forecast = model[0].held_out(entries.data, entries.folds)
        losses = self.metric.weighted_losses(entries.observed, forecast, model[1])
        return losses.reshape(entries.folds.repeats, -1)

    def values(self, entries: Entries) -> UnitValues:
        """Return ``UnitMeasure.values``: the losses in each repeat, and then the differences."""
        base = None
        if self.base is not None and len(entries.observed.values):
            base = self._weighted(entries, self.base)

        def of_model(model: tuple[ForecastSource, Vector]) -> Sequence[Vector]:
            if base is not None and model is self.base:
                return [*base]
            weighted = self._weighted(entries, model)
            return [*weighted] if base is None else [*weighted, *(weighted - base)]

        return entries.held_units, [partial(of_model, model) for model in self.models]

    def summarise(self, model: int, units: LossUnits, totals: Sequence[Vector]) -> tuple[Any, ...]:
        """Return ``UnitSums``, as a plain tuple."""
        means = self.means[model]
        alone, gaps = totals[: len(means)], totals[len(means) :]
        influences = partial(Influences.of, units=units, weight=self.weight)
        bundles, sketch = None, None
        if self.bundled:
            mean_totals = reduce(np.add, map(units.bundled, alone)) / len(alone)
            bundles = SplitSums(units.bundle_weights, mean_totals)
        if self.sketched and gaps:
            with np.errstate(all="ignore"):
                sketch = units.sketch(reduce(np.add, gaps), float((means - self.means[-1]).sum()))
        return (
            tuple(
                influences(repeat, mean=mean, leave_out=self.leave_out[0])
                for repeat, mean in zip(alone, means, strict=True)
            ),
            tuple(
                influences(repeat, mean=mean, leave_out=self.leave_out[1])
                for repeat, mean in zip(gaps, means - self.means[-1], strict=False)
            ),
            bundles,
            sketch,
        )


@dataclass(frozen=True, eq=False)
class RefitMeasure:
    """How each difference from a base moves, on all rows, when the holdout is fitted too."""

    metric: Metric
    models: Sequence[tuple[ForecastSource, Vector]]
    base: tuple[ForecastSource, Vector]

    def _moves(self, data: Dataset, model: tuple[ForecastSource, Vector]) -> Vector:
        observed, losses = Observed.of(data), []
        for split in (1, 0):
            forecast = model[0].on_all_rows(data, split)
            if forecast is None:
                return np.full(len(data), np.nan)
            pooled = model[1] if self.metric.adds else self.metric.sums(observed, forecast)[0]
            losses.append(self.metric.pseudo_losses(observed, forecast, pooled))
        return observed.weighted(losses[0] - losses[1])

    def values(self, entries: Entries) -> UnitValues:
        """Return ``UnitMeasure.values``."""
        data = entries.data
        with np.errstate(all="ignore"):
            base = self._moves(data, self.base)

        def of_model(model: tuple[ForecastSource, Vector]) -> Sequence[Vector]:
            with np.errstate(all="ignore"):
                return [self._moves(data, model) - base]

        return entries.units(slice(None), data.weight), [
            partial(of_model, model) for model in self.models
        ]

    def summarise(self, model: int, units: LossUnits, totals: Sequence[Vector]) -> Vector:
        """Return the weight, the total move, and the sum of the units' squared moves."""
        assert units.weights is not None
        return np.array([np.sum(units.weights), totals[0].sum(), totals[0] @ totals[0]])
