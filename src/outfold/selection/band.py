"""Banding a number, or merging a factor's levels, by indicated relativities."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from outfold.arrays import Integers, Matrix, Vector
from outfold.data.columns import Column, Factor, as_factor, date_label, rank_values
from outfold.errors import DataError
from outfold.options.checks import one_of, real_number, whole_number
from outfold.selection.credibility import credibility_constant, shrunk_means
from outfold.selection.residuals import Residuals
from outfold.terms.conditions import cut
from outfold.terms.functions import options_of
from outfold.terms.nodes import Call

_FINE_BINS = 100
_MOST_CHOSEN = 20
_LEAST_COST = 10.0  # About the 95th percentile of the best cut's gain, when no cut is real.


@dataclass(frozen=True)
class BandOptions:
    """``direction`` is 1 or -1 for monotone relativities, 0 for either, None for neither."""

    bands: int | None
    min_share: float
    direction: int | None

    @classmethod
    def of(cls, call: Call) -> "BandOptions":
        """Return the options written in a ``band()`` term."""
        options = options_of(call)
        bands = options.get("bands")
        bands = None if bands is None else whole_number(bands, f"bands in {call}", 1, _FINE_BINS)
        share = options.get("min_share", min(0.05, 0.5 / (bands or 1)))
        directions = {"false": None, "true": 0, "increasing": 1, "decreasing": -1}
        word = one_of(options.get("monotone", False), f"monotone in {call}", list(directions))
        return cls(bands, real_number(share, f"min_share in {call}", 0, 0.5), directions[word])


@dataclass(frozen=True, eq=False)
class Bands:
    """Bands of a number, or of the ``scores`` of a factor's levels. Each includes its upper cut."""

    cuts: Vector
    scores: Mapping[str, float] | None = None
    direction: int | None = None
    dated: bool = False

    def __call__(self, column: Column) -> Factor:
        if self.scores is None:
            if isinstance(column, Factor):
                raise DataError("A banded column held numbers, and now holds text. Correct it.")
            return cut(column, self.cuts, dated=self.dated)
        factor = as_factor(column)
        scores = np.array([self.scores.get(level, np.nan) for level in factor.levels])
        band_of = np.where(np.isnan(scores), len(self.cuts) + 1, np.searchsorted(self.cuts, scores))
        names = (*(f"band {band + 1}" for band in range(len(self.cuts) + 1)), "(unseen)")
        return Factor(band_of[factor.codes], names)

    def without_cut(self, place: int) -> "Bands":
        """Return the bands with two neighbours merged."""
        return replace(self, cuts=np.delete(self.cuts, place))

    def describe(self) -> dict[str, Any]:
        """Return the number of bands, with the cuts or the levels in each."""
        count = len(self.cuts) + 1
        if self.scores is None:
            cuts = self.cuts.tolist()
            return {"bands": count, "cuts": [*map(date_label, cuts)] if self.dated else cuts}
        band_of = {level: np.searchsorted(self.cuts, own) for level, own in self.scores.items()}
        members = [[level for level in band_of if band_of[level] == b] for b in range(count)]
        return {"bands": count, "levels": members}


def even_cuts(x: Vector, weight: Vector, count: int) -> Vector:
    """Return observed values that cut the weight into at most ``count`` nearly equal parts."""
    values, codes = rank_values(x)
    if len(values) <= count:
        return values[:-1]
    below = np.cumsum(np.bincount(codes, weight)) / weight.sum()
    places = np.unique(np.searchsorted(below, np.arange(1, count) / count - 1e-9))
    return values[places[places < len(values) - 1]]


def learn_bands(
    column: Column, exposure: Vector, residuals: Residuals, options: BandOptions
) -> Bands:
    """Return the bands that best separate the residuals."""
    if isinstance(column, Factor):
        scores, x = _level_scores(column, residuals, options)
    else:
        scores, x = None, column
    edges = even_cuts(x, exposure, _FINE_BINS)
    bins = np.searchsorted(edges, x)
    signal = residuals if scores is None else replace(residuals, values=x)
    weights, means = signal.by_level(bins, len(edges) + 1)
    direction = None if scores is not None else options.direction
    allowed: Integers = np.arange(len(edges) + 2)
    if direction is not None:
        direction, allowed = _monotone_edges(weights, means, direction)
    gains = _band_gains(bins, exposure, signal, options.min_share)[allowed][:, allowed]
    totals, choices = _best_partitions(gains, options.bands or _MOST_CHOSEN)
    if options.bands is None:
        levels = column.codes if isinstance(column, Factor) else bins
        noise = residuals.within_variance(levels, int(levels.max()) + 1)
        noise = noise or 1e-12 * abs(totals.max())
        cost = max(np.log(len(x)), _LEAST_COST) * noise
        count = int(np.argmax(totals - cost * np.arange(len(totals)))) + 1
    else:
        count = int(np.flatnonzero(np.isfinite(totals))[-1]) + 1
    ends = [len(allowed) - 1]
    for band in range(count - 1, 0, -1):
        ends.append(int(choices[band, ends[-1]]))
    return Bands(edges[allowed[ends[:0:-1]] - 1], scores, direction)


def _level_scores(
    factor: Factor, residuals: Residuals, options: BandOptions
) -> tuple[dict[str, float], Vector]:
    """Return the score by which each level is ordered, and each row's."""
    # Raw means would put small levels at both ends, and find bands in pure noise.
    constant = credibility_constant(residuals, factor)
    if options.bands and np.isinf(constant):
        constant = float(residuals.weight.sum())
    shrunk = shrunk_means(residuals, factor, constant)
    largest = np.abs(shrunk).max() or 1.0
    by_level = (shrunk / largest).round(12)  # Equal scores tie, in any unit of the response.
    scores = {factor.levels[code]: by_level[code] * largest for code in np.unique(factor.codes)}
    return scores, (by_level * largest)[factor.codes]


def _monotone_edges(weights: Vector, means: Vector, direction: int) -> tuple[int, Integers]:
    """Return the direction, and the edges at which an isotonic fit to the bins steps."""
    from scipy.optimize import isotonic_regression

    positive = np.maximum(weights, 1e-12 * weights.max(initial=0) + 1e-300)
    fits = {
        way: isotonic_regression(means, weights=positive, increasing=way > 0)
        for way in ((direction,) if direction else (1, -1))
    }
    way = max(fits, key=lambda way: weights @ np.square(fits[way].x))
    return way, np.asarray(fits[way].blocks)


def _band_gains(bins: Integers, exposure: Vector, residuals: Residuals, min_share: float) -> Matrix:
    """Return what a band from edge i to edge j explains; minus infinity if it is not allowed."""

    def between(values: Any) -> Matrix:
        below = np.append(0, np.cumsum(np.bincount(bins, values)))
        return np.asarray(below - below[:, None])

    weight, total = between(residuals.weight), between(residuals.weight * residuals.values)
    allowed = (weight > 0) & (between(exposure) >= min_share * exposure.sum() * (1 - 1e-9))
    # A band with no events would predict zero, and one held-out event would cost infinity.
    allowed &= (between(residuals.pull >= 0) > 0) & (between(residuals.pull <= 0) > 0)
    allowed[0, -1] = True
    return np.where(allowed, np.square(total) / np.where(weight > 0, weight, 1), -np.inf)


def _best_partitions(gains: Matrix, most: int) -> tuple[Vector, Integers]:
    """Return the best total for 1 to ``most`` bands, and the edge before each band's end."""
    best, totals = gains[0], [gains[0, -1]]
    choices = np.zeros((most, len(gains)), dtype=np.intp)
    for band in range(1, most):
        extended = best[:, None] + gains
        best = extended.max(axis=0)
        choices[band] = np.argmax(extended >= best * (1 - 1e-12 * np.sign(best)), axis=0)
        totals.append(best[-1])
    return np.array(totals), choices
