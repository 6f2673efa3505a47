"""The passes over held-out predictions behind every estimate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.base.threads import map_threads
from outfold.data.dataset import Dataset
from outfold.inference.entries import Entries, ForecastSource, UnitValues, time_of
from outfold.inference.sums import Influences, LossUnits, SplitSums
from outfold.metrics.metric import Metric, Observed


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
