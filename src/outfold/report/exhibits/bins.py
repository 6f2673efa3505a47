"""Putting held-out rows in bins, and actual against expected in each.

Bins are settled on a sample, and then apply to any of the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Matrix, Vector, edges_below, totals_by
from outfold.data.columns import Column, Factor, rank_values
from outfold.report.exhibits.tabulating import MOST_SPLITS, HeldOutRows, Scope, Tabulator
from outfold.report.wording import confidence_level

# Equal rows can differ in the last bits, depending on where in a block they were computed.
_TIED = 1e-12
_CAPPINGS = 4  # Capping one value's weight lowers the cap for the rest, so it is repeated.
_TAIL_CUTS = 3  # The outermost bin then holds about a 27th of what it did.
_ROWS_PER_FOLD_BIN = 3  # With fewer in each bin of each split, all splits are ranked together.

# Bins are made fewer until each holds about so many, so that its mean is not mostly noise.
ROWS_PER_BIN, EVENTS_PER_BIN = 30, 10
# With fewer, the spread of the residuals says too little about a bin's mean.
_FEWEST_UNITS, _FEWEST_EVENTS = 20, 5


def _distinct(values: Vector, weight: Vector) -> tuple[Vector, Vector]:
    """Return a point between each two distinct values, and the weight of each value."""
    known = np.isfinite(values)
    distinct, codes = rank_values(values[known])
    gaps = np.flatnonzero(np.diff(distinct) > _TIED * np.abs(distinct[1:]))
    weights = np.add.reduceat(totals_by(codes, weight[known], 1), np.append(0, gaps + 1))
    return distinct[gaps] / 2 + distinct[gaps + 1] / 2, weights


def _below_edges(weights: Vector, count: int) -> Integers:
    """Return how many values lie below each edge: those whose middle does."""
    middles = np.cumsum(weights) - weights / 2
    return np.asarray(np.searchsorted(middles, weights.sum() * np.arange(1, count) / count))


def _tail_edges(values: Vector, weight: Vector, edge: float, fewest: float) -> Vector:
    """Return edges below ``edge``, each with a third of the weight that the one before it has."""
    edges = []
    for _ in range(_TAIL_CUTS):
        in_tail = values < edge
        values, weight = values[in_tail], weight[in_tail]
        if len(values) < 2 * fewest:
            break
        gaps, weights = _distinct(values, weight)
        if not len(gaps):
            break
        edge = gaps[np.abs(np.cumsum(weights[:-1]) - weights.sum() / 3).argmin()]
        if not fewest <= np.count_nonzero(values < edge) <= len(values) - fewest:
            break
        edges.append(edge)
    return np.array(edges)


@dataclass(frozen=True, eq=False)
class Edges:
    """Bins of numbers. The outer ones are open, and one more takes missing values."""

    edges: Vector

    @classmethod
    def even(cls, values: Vector, weight: Vector, count: int, few: int = 0) -> "Edges":
        """Return up to ``count`` bins of nearly equal weight. Ties are never split.

        With ``few``, that many values get a bin each, and a common value takes only one bin's share
        of the ``count``, so that the rarer ones are still seen in detail.

        >>> Edges.even(np.array([1.0, 1, 1, 2, 3, 4]), np.ones(6), 3).edges.tolist()
        [1.5, 2.5]
        """
        gaps, weights = _distinct(values, weight)
        if len(gaps) < (few or count):
            return cls(gaps)
        if few:
            for _ in range(_CAPPINGS):
                weights = np.minimum(weights, weights.sum() / count)
        return cls(gaps[np.unique(np.clip(_below_edges(weights, count), 1, len(gaps)) - 1)])

    def with_tails(self, values: Vector, weight: Vector, fewest: float) -> "Edges":
        """Return the bins with each outer one cut again and again, a third of the way from its end.

        No cut leaves fewer than ``fewest`` entries on either side.

        >>> Edges(np.array([8.5, 9.5])).with_tails(np.arange(11.0), np.ones(11), 3).edges.tolist()
        [2.5, 8.5, 9.5]
        """
        if not len(self.edges):
            return self
        lower = _tail_edges(values, weight, self.edges[0], fewest)
        upper = _tail_edges(-values, weight, -self.edges[-1], fewest)
        return Edges(np.sort(np.concatenate([lower, self.edges, -upper])))

    @property
    def count(self) -> int:
        """The number of bins."""
        return len(self.edges) + 2

    def codes(self, values: Column, piece: HeldOutRows) -> Integers:
        """Return each entry's bin."""
        assert not isinstance(values, Factor)
        return np.where(np.isnan(values), self.count - 1, edges_below(self.edges, values))


@dataclass(frozen=True, eq=False)
class SplitEdges:
    """Bins by rank within each split, which has a row of ``edges``.

    A fold that holds out high responses trains on low ones, and so predicts low. Sorting all folds
    together would show that as a fault of the model.
    """

    edges: Matrix

    @classmethod
    def even(cls, values: Vector, sample: HeldOutRows, splits: int, count: int) -> "SplitEdges":
        """Return bins of nearly equal weight. Tied values go where the middle of them falls."""
        edges = np.full((splits, count - 1), np.inf)
        for split, entries in sample.by_split.items():
            gaps, weights = _distinct(values[entries], sample.weight[entries])
            edges[split] = np.concatenate([[-np.inf], gaps, [np.inf]])[_below_edges(weights, count)]
        return cls(edges)

    @property
    def count(self) -> int:
        """The number of bins."""
        return int(self.edges.shape[1]) + 1

    def codes(self, values: Column, piece: HeldOutRows) -> Integers:
        """Return each entry's bin."""
        assert not isinstance(values, Factor)
        codes = np.empty(len(values), dtype=np.intp)
        for split, entries in piece.by_split.items():
            codes[entries] = np.searchsorted(self.edges[split], values[entries])
        return codes


@dataclass(frozen=True, eq=False)
class LevelBins:
    """A bin for each of some levels, matched by name, and one more for all the others."""

    levels: tuple[str, ...]

    @classmethod
    def heaviest(cls, factor: Factor, weight: Vector, most: int) -> "LevelBins":
        """Return bins for the levels with the most weight, in the factor's own order."""
        totals = totals_by(factor.codes + 1, weight, len(factor.levels) + 1)[1:]
        kept = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
        kept = kept if len(kept) <= most else kept[: most - 1]
        return cls(tuple(factor.levels[code] for code in np.sort(kept)))

    @property
    def count(self) -> int:
        """The number of bins."""
        return len(self.levels) + 1

    def codes(self, values: Column, piece: HeldOutRows) -> Integers:
        """Return each entry's bin."""
        assert isinstance(values, Factor)
        bin_of, others = (
            {level: position for position, level in enumerate(self.levels)},
            self.count - 1,
        )
        bins = np.array([*(bin_of.get(level, others) for level in values.levels), others])
        return bins[values.codes]


Bins: TypeAlias = Edges | SplitEdges | LevelBins


def rank_bins(values: Vector, sample: HeldOutRows, splits: int, count: int) -> Bins:
    """Return bins of equal weight: within each split, unless those are small or share a value."""
    if 1 < splits <= min(MOST_SPLITS, len(values) / count / _ROWS_PER_FOLD_BIN):
        entries = pl.DataFrame({"value": values, "split": sample.splits})
        # Equal predictions in two folds, as a fixed tariff makes, must share a bin.
        if entries["value"].n_unique() == entries.n_unique():
            return SplitEdges.even(values, sample, splits, count)
    return Edges.even(values, sample.weight, count)


def bin_count(scope: Scope, sample: HeldOutRows, wanted: int) -> int:
    """Return the wanted number of bins, or fewer where rows or non-zero responses are few."""
    by_rows = round(sample.counts.sum()) // scope.repeats // ROWS_PER_BIN
    by_events = round(sample.counts @ (sample.observed != 0)) // scope.repeats // EVENTS_PER_BIN
    return min(wanted, max(min(by_rows, by_events), 3))


@dataclass(frozen=True, eq=False)
class BinSums:
    """Sums with a value for every bin.

    ``low`` and ``high`` are the ends of what the bin was sorted by. ``value``, ``actual`` and
    ``expected`` (a row for each model) are weighted sums. ``moments`` has the number of independent
    units, then sums over them of r * r, r * w and w * w, where r is the unit's weighted residual
    under the first model and w its weight.
    """

    low: Vector
    high: Vector
    entries: Vector
    events: Vector
    weight: Vector
    value: Vector
    actual: Vector
    expected: Matrix
    moments: Matrix

    def __add__(self, other: "BinSums") -> "BinSums":
        sums = {name: values + getattr(other, name) for name, values in vars(self).items()}
        ends = {"low": np.fmin(self.low, other.low), "high": np.fmax(self.high, other.high)}
        return BinSums(**(sums | ends))


@dataclass(frozen=True, eq=False)
class Binned(Tabulator):
    """The mean response and each model's mean prediction, in each bin of something."""

    scope: Scope
    models: Sequence[str]
    bins: Bins

    def sorted_by(self, piece: HeldOutRows) -> Column:
        """Return what decides each entry's bin. By default it is the first model's prediction."""
        return piece.predicted[self.models[0]]

    def heading(self) -> dict[str, str]:
        """Return the first columns, which tell these bins from the exhibit's others."""
        return {}

    def describe_bins(self, sums: BinSums) -> dict[str, Any]:
        """Return the columns that say where each bin lies."""
        return {}

    def sum(self, piece: HeldOutRows) -> BinSums:
        values, weight, count = self.sorted_by(piece), piece.weight, self.bins.count
        codes = self.bins.codes(values, piece)
        low, high, value = np.full((3, count), np.nan)
        if not isinstance(values, Factor):
            np.fmin.at(low, codes, values)
            np.fmax.at(high, codes, values)
            value = totals_by(codes, weight * values, count)
        residual = weight * (piece.observed - piece.predicted[self.models[0]])
        expected = [totals_by(codes, weight * piece.predicted[name], count) for name in self.models]
        return BinSums(
            low=low,
            high=high,
            entries=totals_by(codes, piece.counts, count),
            events=totals_by(codes, piece.counts * (piece.observed != 0), count),
            weight=totals_by(codes, weight, count),
            value=value,
            actual=totals_by(codes, weight * piece.observed, count),
            expected=np.array(expected),
            moments=_moments(codes, count, piece.units, residual, weight),
        )

    def finish(self, sums: BinSums) -> pl.DataFrame | None:
        filled = sums.entries > 0
        if filled.sum() < 2:
            return None
        with np.errstate(all="ignore"):
            actual, expected = sums.actual / sums.weight, sums.expected / sums.weight
            lower, upper = self._interval(sums, actual)
            ratios = np.where((expected > 0) & (actual >= 0), actual / expected, np.nan)
            descriptions = self.describe_bins(sums)
        shared = {
            "bin": np.cumsum(filled),
            **descriptions,
            "rows": np.round(sums.entries / self.scope.repeats).astype(np.int64),
            "weight": sums.weight / self.scope.repeats,
            "actual": actual,
            "lower": lower,
            "upper": upper,
        }
        frames = []
        for name, means, ratio in zip(self.models, expected, ratios, strict=True):
            of_model = {"expected": means, "actual_over_expected": ratio}
            columns = {**self.heading(), "model": name, **shared, **of_model}
            frames.append(pl.DataFrame(columns).filter(filled))
        return pl.concat(frames)

    def _interval(self, sums: BinSums, actual: Vector) -> tuple[Vector, Vector]:
        """Return the range within which chance could have moved each bin's mean response."""
        scope = self.scope
        units, squares, crossed, weights = sums.moments
        gap = actual - sums.expected[0] / sums.weight
        spread = (squares - 2 * gap * crossed + gap**2 * weights) * units / (units - 1)
        quantile = NormalDist().inv_cdf(0.5 + confidence_level(scope.summary) / 2)
        margin = quantile * np.sqrt(spread) / sums.weight
        rarer = sums.events
        if scope.kind.classes:
            rarer = np.minimum(rarer, sums.entries - rarer)
        enough = (units >= _FEWEST_UNITS) & (rarer >= _FEWEST_EVENTS * scope.repeats) & (spread > 0)
        margin = np.where(enough & scope.outline.error_bars, margin, np.nan)
        family = scope.summary["family"]
        floor = -np.inf if family in ("gaussian", "tweedie(0)") else 0.0
        ceiling = 1.0 if family == "binomial" else np.inf
        return np.maximum(actual - margin, floor), np.minimum(actual + margin, ceiling)


def _moments(
    codes: Integers, count: int, units: Integers | None, residual: Vector, weight: Vector
) -> Matrix:
    """Return ``BinSums.moments``. A unit's entries in one bin are first added together."""
    if units is not None:
        cells, cell_of = np.unique(units.astype(np.int64) * count + codes, return_inverse=True)
        codes = cells % count
        residual, weight = totals_by(cell_of, residual), totals_by(cell_of, weight)
    with np.errstate(over="ignore"):
        products = (np.ones(len(codes)), residual * residual, residual * weight, weight * weight)
    return np.array([totals_by(codes, product, count) for product in products])
