"""Banding a number, or merging a factor's levels, by indicated relativities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector, totals_by
from outfold.base.errors import DataError, ModelError
from outfold.data.columns import Column, Factor, as_factor, date_label, rank_values
from outfold.options.checks import one_of, real_number, whole_number
from outfold.solvers.objective import Link
from outfold.terms.conditions import cut
from outfold.terms.credibility import (
    Experience,
    LevelSums,
    ResponseBasis,
    credibility_constant,
    shrunk_means,
)
from outfold.terms.nodes import Call, read_options

_FINE_BINS = 100  # Cuts are sought among the percentiles, which bounds the search.
_MOST_CHOSEN = 20  # The most bands that are tried when their number is not given.
_LEAST_COST = 10.0  # About the 95th percentile of the best cut's gain, when no cut is real.


class _Partition(NamedTuple):
    """A way to band the bins: what it explains, and the bins' edges at which it cuts."""

    gain: float
    inner_edges: list[int]


@dataclass(frozen=True)
class BandOptions:
    """``direction`` is 1 or -1 for monotone relativities, 0 for either, None for neither."""

    bands: int | None
    min_share: float
    direction: int | None

    @classmethod
    def of(cls, call: Call) -> "BandOptions":
        """Return the options written in a ``band()`` term."""
        options = read_options(call, Bands.options)
        bands = options.get("bands")
        bands = None if bands is None else whole_number(bands, f"bands in {call}", 1, _FINE_BINS)
        share = options.get("min_share", min(0.05, 0.5 / (bands or 1)))
        directions = {"false": None, "true": 0, "increasing": 1, "decreasing": -1}
        word = one_of(options.get("monotone", False), f"monotone in {call}", list(directions))
        return cls(bands, real_number(share, f"min_share in {call}", 0, 0.5), directions[word])


@dataclass(frozen=True, eq=False)
class Bands(ResponseBasis):
    """Bands of a number, or of the ``scores`` of a factor's levels. Each includes its upper cut."""

    cuts: Vector
    scores: Mapping[str, float] | None = None
    direction: int | None = None
    dated: bool = False

    options = ("bands", "min_share", "monotone")

    @classmethod
    def check(cls, call: Call, column: Column) -> None:
        if BandOptions.of(call).direction is not None and isinstance(column, Factor):
            raise ModelError(f"In {call}, the levels have no order to follow. Remove monotone.")

    @classmethod
    def stand_in(cls, experience: Experience) -> "Bands | None":
        """Return a number's deciles."""
        if isinstance(experience.points, Factor):
            return None
        return cls(even_cuts(experience.points, experience.exposure, 10))

    @classmethod
    def levels(cls, experience: Experience) -> tuple[Integers, int]:
        if isinstance(experience.points, Factor):
            return super().levels(experience)
        edges = even_cuts(experience.points, experience.exposure, _FINE_BINS)
        return np.searchsorted(edges, experience.points), len(edges) + 1

    @classmethod
    def from_residuals(
        cls, call: Call, experience: Experience, sums: LevelSums, link: Link
    ) -> "Bands":
        options = BandOptions.of(call)
        if options.direction and link.is_decreasing:
            options = replace(options, direction=-options.direction)
        return replace(_learn_bands(experience, sums, options), dated=experience.dated)

    def pieces(self, axis: int) -> tuple[Vector, int]:
        return self.cuts, 0

    def __call__(self, *inputs: Column) -> Factor:
        (column,) = inputs
        if self.scores is None:
            if isinstance(column, Factor):
                raise DataError("A banded column held numbers, and now holds text. Correct it.")
            return cut(column, self.cuts, dated=self.dated)
        factor = as_factor(column)
        scores = np.array([self.scores.get(level, np.nan) for level in factor.levels])
        band_of = np.where(np.isnan(scores), len(self.cuts) + 1, np.searchsorted(self.cuts, scores))
        names = (*(f"band {band + 1}" for band in range(len(self.cuts) + 1)), "(unseen)")
        return Factor(band_of[factor.codes], names)

    def without_cut(self, index: int) -> "Bands":
        """Return the bands with two neighbours merged."""
        return replace(self, cuts=np.delete(self.cuts, index))

    def describe(self) -> dict[str, Any]:
        """Return the number of bands, with the cuts or the levels in each."""
        count = len(self.cuts) + 1
        if self.scores is None:
            cuts = self.cuts.tolist()
            return {"bands": count, "cuts": [*map(date_label, cuts)] if self.dated else cuts}
        band_of = {level: np.searchsorted(self.cuts, score) for level, score in self.scores.items()}
        members = [[level for level in band_of if band_of[level] == b] for b in range(count)]
        return {"bands": count, "levels": members}


def even_cuts(x: Vector, weight: Vector, count: int) -> Vector:
    """Return observed values that cut the weight into at most ``count`` nearly equal parts."""
    values, codes = rank_values(x[weight > 0])
    if len(values) <= count:
        return values[:-1]
    below = np.cumsum(np.bincount(codes, weight[weight > 0])) / weight.sum()
    positions = np.unique(np.searchsorted(below, np.arange(1, count) / count - 1e-9))
    return values[positions[positions < len(values) - 1]]


def _learn_bands(experience: Experience, sums: LevelSums, options: BandOptions) -> Bands:
    """Return the bands that best separate the residuals."""
    scores = None
    if isinstance(experience.points, Factor):
        by_level = _level_scores(sums, options)
        trained = np.unique(experience.points.codes[experience.exposure > 0])
        scores = {experience.points.levels[code]: float(by_level[code]) for code in trained}
        x = by_level[experience.points.codes]
    else:
        x = experience.points
    edges = even_cuts(x, experience.exposure, _FINE_BINS)
    bins, weight, total = np.searchsorted(edges, x), sums.weight, sums.total
    if scores is not None:
        level_bins = np.searchsorted(edges, by_level)
        weight, total = (
            totals_by(level_bins, part, len(edges) + 1) for part in (weight, weight * by_level)
        )
    exposure, *resisting = (
        totals_by(bins, part, len(edges) + 1)
        for part in (experience.exposure, *experience.resisting)
    )
    gains, means = _band_gains(weight, total, exposure, resisting, options.min_share)

    direction, partition = _choose_partition(gains, means, sums, options)
    return Bands(edges[np.array(partition.inner_edges, dtype=np.intp) - 1], scores, direction)


def _choose_partition(
    gains: Matrix, means: Matrix, sums: LevelSums, options: BandOptions
) -> tuple[int | None, _Partition]:
    """Return the direction and the partition that gain most, after a cost for each cut."""
    most = options.bands or _MOST_CHOSEN
    by_direction: dict[int | None, list[_Partition]]
    if options.direction is None:
        by_direction = {None: _best_partitions(gains, most)}
    else:
        signs = (options.direction,) if options.direction else (1, -1)
        by_direction = {sign: _best_rising_partitions(gains, sign * means, most) for sign in signs}
    if options.bands is not None:  # Each direction offers as many of those bands as it can.
        finest = [(direction, partitions[-1]) for direction, partitions in by_direction.items()]
        return max(finest, key=lambda offer: offer[1].gain)
    offers = [
        (direction, partition)
        for direction, partitions in by_direction.items()
        for partition in partitions
    ]
    noise = sums.within_variance or 1e-12 * max(abs(partition.gain) for _, partition in offers)
    cost = max(np.log(max(sums.moments[1, 0], 1)), _LEAST_COST) * noise
    return max(offers, key=lambda offer: offer[1].gain - cost * len(offer[1].inner_edges))


def _level_scores(sums: LevelSums, options: BandOptions) -> Vector:
    """Return the score by which each level is ordered."""
    # Raw means would put small levels at both ends, and find bands in pure noise.
    constant = credibility_constant(sums)
    if options.bands and np.isinf(constant):
        constant = float(sums.weight.sum())
    shrunk = shrunk_means(sums, constant)
    largest = np.abs(shrunk).max() or 1.0
    return np.asarray((shrunk / largest).round(9) * largest)  # Equal scores tie, in any unit.


def _band_gains(
    weight: Vector, total: Vector, exposure: Vector, resisting: Sequence[Vector], min_share: float
) -> tuple[Matrix, Matrix]:
    """Return what a band from edge i to edge j explains, and its mean residual, given sums by bin.

    A band that is not allowed explains minus infinity.
    """

    def between(by_bin: Vector) -> Matrix:
        below = np.append(0, np.cumsum(by_bin))
        return np.asarray(below - below[:, None])

    weights, totals = between(weight), between(total)
    allowed = (weights > 0) & (between(exposure) >= min_share * exposure.sum() * (1 - 1e-9))
    # A band with no events would predict zero, and one held-out event would cost infinity.
    allowed &= (between(resisting[0]) > 0) & (between(resisting[1]) > 0)
    allowed[0, -1] = True
    means = totals / np.where(weights > 0, weights, 1)
    return np.where(allowed, totals * means, -np.inf), means


def _best_partitions(gains: Matrix, most: int) -> list[_Partition]:
    """Return the best partition into 1, 2, ... bands, while any is allowed.

    ``gains[i, j]`` is what a band from edge i to edge j explains. The search is exact, by dynamic
    programming over the last band's first edge.
    """
    best, last, starts = gains[0], len(gains) - 1, list[Integers]()
    partitions = [_Partition(float(best[last]), [])]
    for _ in range(1, most):
        extended = best[:, None] + gains
        best = extended.max(axis=0)
        if np.isinf(best[last]):
            break
        starts.append(np.argmax(extended >= best * (1 - 1e-12 * np.sign(best)), axis=0))
        edges = [last]
        for start_of in reversed(starts):
            edges.append(int(start_of[edges[-1]]))
        partitions.append(_Partition(float(best[last]), edges[:0:-1]))
    return partitions


def _best_rising_partitions(gains: Matrix, means: Matrix, most: int) -> list[_Partition]:
    """Return ``_best_partitions`` among those in which each band's mean is above the last.

    ``best[i, j]`` is the best total up to edge j whose last band starts at edge i.
    """
    last, order = len(gains) - 1, np.argsort(means, axis=0)
    ordered = np.take_along_axis(means, order, axis=0)
    lower_counts = np.array(
        [np.searchsorted(ordered[:, edge], means[edge]) for edge in range(last + 1)]
    )
    tables = [np.vstack([gains[:1], np.full((last, last + 1), -np.inf)])]
    partitions = [_Partition(float(gains[0, last]), [])]
    for _ in range(1, most):
        running = np.maximum.accumulate(np.take_along_axis(tables[-1], order, axis=0))
        before = np.vstack([np.full(last + 1, -np.inf), running]).T
        best = gains + np.take_along_axis(before, lower_counts, axis=1)
        if np.isinf(best[:, last].max()):
            break
        edges = [last, int(best[:, last].argmax())]
        for table in tables[:0:-1]:
            is_lower = means[:, edges[-1]] < means[edges[-1], edges[-2]]
            edges.append(int(np.where(is_lower, table[:, edges[-1]], -np.inf).argmax()))
        tables.append(best)
        partitions.append(_Partition(float(best[:, last].max()), edges[:0:-1]))
    return partitions
