"""The passes over held-out predictions behind every estimate, and the jackknife over folds.

That is the delete-a-group jackknife of Busing, Meijer and van der Leeden, for folds of any sizes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.base.threads import map_threads
from outfold.data.dataset import Dataset
from outfold.engine.rows import Rows
from outfold.folds.folds import Folds
from outfold.inference.sums import (
    Entries,
    EntrySums,
    ForecastSource,
    Influences,
    LossUnits,
    SplitSums,
    UnitValues,
    time_of,
)
from outfold.metrics.metric import Metric, Observed


def split_sums(entries: Entries, metric: Metric, sources: Sequence[ForecastSource]) -> list[Matrix]:
    """Return each model's sums of the metric in each split: the one sum of held-out losses."""

    def of_model(source: ForecastSource) -> Matrix:
        return metric.sums_in_blocks(entries.observed, source.held_out(entries.data, entries.folds))

    # A user's function may not be safe on threads.
    work = 0 if metric.is_users else 2 * len(sources) * len(entries.observed.values)
    return map_threads(of_model, sources, work)


def block_sums(
    entries: Entries,
    metric: Metric,
    models: Sequence[tuple[ForecastSource, Vector]],
    starts: Vector,
) -> list[SplitSums]:
    """Return each model's pseudo-losses in each block of time, given its pooled sums."""
    labels = np.searchsorted(starts[1:], time_of(entries.data)[entries.rows], side="right")
    by_block = Observed(entries.observed.values, entries.observed.weight, labels, len(starts))
    by_model = (
        metric.pseudo_losses(entries.observed, source.held_out(entries.data, entries.folds), pooled)
        for source, pooled in models
    )
    return [SplitSums(by_block.part_weights, by_block.totals(losses)) for losses in by_model]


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


class FoldSizes:
    """Counts the units in each fold of each repeat."""

    def __init__(self, count: int) -> None:
        self.count = count

    def values(self, entries: Entries) -> UnitValues:
        """Return ``UnitMeasure.values``: each row's fold."""
        units = entries.units(slice(None), np.ones(len(entries.data)))
        repeats = entries.folds.partitions
        return units, [lambda: [repeat.labels.astype(np.float64) for repeat in repeats]]

    def summarise(self, model: int, units: LossUnits, totals: Sequence[Vector]) -> Matrix:
        """Return the counts, (repeats, folds)."""
        assert units.weights is not None
        by_repeat = (np.round(total / units.weights).astype(np.intp) for total in totals)
        return np.array(
            [np.bincount(labels, minlength=self.count) for labels in by_repeat], dtype=np.float64
        )


def jackknife_se(whole: Vector, without: Matrix, sizes: Matrix) -> Vector:
    """Return each parameter's standard error; NaN unless all its estimates are finite.

    ``without`` has a row of estimates for each split, and ``sizes`` a row for each repeat: the
    number of units in each fold. The variance is averaged over repeats.

    With h_k all the units over those of fold k, the pseudo-values are
    p_k = (h_k - 1) (whole - without_k), and se^2 is the mean of (p_k - sum(p / h))^2 / (h_k - 1).

    >>> y = np.array([1.0, 2.0, 4.0, 9.0])
    >>> means = np.array([[np.delete(y, i).mean()] for i in range(4)])
    >>> se = jackknife_se(np.array([y.mean()]), means, np.ones((1, 4)))
    >>> bool(np.isclose(se[0], y.std(ddof=1) / 2))
    True
    """
    ratio = (sizes.sum(axis=1, keepdims=True) / sizes)[..., None]
    with np.errstate(all="ignore"):
        # Pseudo-values, less the estimate from all rows.
        pseudo = (ratio - 1) * (whole - without.reshape(*sizes.shape, len(whole)))
        pseudo -= (pseudo / ratio).sum(axis=1, keepdims=True)
        se = np.sqrt((pseudo * pseudo / (ratio - 1)).sum(axis=(0, 1)) / sizes.size)
    return np.where(np.isfinite(se), se, np.nan)


def fold_sizes(folds: Folds, rows: Rows) -> Matrix:
    """Return the number of rows, or of groups, in each fold: shape (repeats, folds)."""
    if folds.rule is None and rows.sample.group is None:  # The labels of all rows are at hand.
        return np.array(
            [np.bincount(repeat.labels, minlength=repeat.count) for repeat in folds.partitions],
            dtype=np.float64,
        )
    (sizes,) = EntrySums(rows, folds).over_units(
        (), FoldSizes(folds.partitions[0].count), on_threads=False
    )
    return np.asarray(sizes)


def is_stratified(folds: Folds, data: Dataset) -> bool:
    """Return whether the folds were balanced on the response, which hides its variation.

    Folds made elsewhere are taken to be if their classes are more even than chance allows: a
    chi-squared statistic of one class's counts lies in the lowest 5% of its distribution.
    """
    if (
        folds.stratified
        or folds.seed is not None
        or folds.rule is not None  # Its rows are elsewhere, and cannot be counted here.
        or not data.classes
        or folds.design.leaves_one_out
    ):
        return folds.stratified
    from scipy.special import chdtr

    labels, event = folds.partitions[0].labels, data.response == data.response[0]
    sizes, share = np.bincount(labels), event.mean()
    squares = (np.square(np.bincount(labels, event) - share * sizes) / sizes).sum()
    return bool(chdtr(len(sizes) - 1, squares / (share * (1 - share))) < 0.05)
