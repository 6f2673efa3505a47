"""Actual against expected in bins of held-out rows, which several exhibits are made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from outfold.arrays import Integers, Matrix, Vector, totals_by
from outfold.data.columns import Column, Factor
from outfold.report.exhibits.bins import Bins
from outfold.report.exhibits.piece import Piece
from outfold.report.exhibits.tabulation import Scope, Tabulator
from outfold.report.wording import confidence_level

ROWS_PER_BIN, EVENTS_PER_BIN = 30, 10
# With fewer, the spread of the residuals says too little about a bin's mean.
_FEWEST_UNITS, _FEWEST_EVENTS = 20, 5


def bin_count(scope: Scope, sample: Piece, wanted: int) -> int:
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

    def sorted_by(self, piece: Piece) -> Column:
        """Return what decides each entry's bin. By default it is the first model's prediction."""
        return piece.predicted[self.models[0]]

    def heading(self) -> dict[str, str]:
        """Return the first columns, which tell these bins from the exhibit's others."""
        return {}

    def describe_bins(self, sums: BinSums) -> dict[str, Any]:
        """Return the columns that say where each bin lies."""
        return {}

    def sum(self, piece: Piece) -> BinSums:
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
        if scope.classes:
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
    if units is not None:
        cells, cell_of = np.unique(units.astype(np.int64) * count + codes, return_inverse=True)
        codes = cells % count
        residual, weight = totals_by(cell_of, residual), totals_by(cell_of, weight)
    with np.errstate(over="ignore"):
        products = (np.ones(len(codes)), residual * residual, residual * weight, weight * weight)
    return np.array([totals_by(codes, product, count) for product in products])
