"""Ways to put entries in bins. Each is settled on a sample, and then applies to any piece."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl

from outfold.arrays import Integers, Matrix, Vector, totals_by
from outfold.data.columns import Column, Factor, rank_values
from outfold.report.exhibits.piece import Piece
from outfold.report.exhibits.tabulation import MOST_SPLITS

# Equal rows can differ in the last bits, depending on where in a block they were computed.
_TIED = 1e-12
_CAPPINGS, _TAIL_CUTS = 4, 3
_ROWS_PER_FOLD_BIN = 3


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
        for _ in range(_CAPPINGS if few else 0):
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

    def codes(self, values: Column, piece: Piece) -> Integers:
        """Return each entry's bin."""
        assert not isinstance(values, Factor)
        return np.where(np.isnan(values), self.count - 1, np.searchsorted(self.edges, values))


@dataclass(frozen=True, eq=False)
class SplitEdges:
    """Bins by rank within each split, which has a row of ``edges``.

    A fold that holds out high responses trains on low ones, and so predicts low. Sorting all folds
    together would show that as a fault of the model.
    """

    edges: Matrix

    @classmethod
    def even(cls, values: Vector, sample: Piece, splits: int, count: int) -> "SplitEdges":
        """Return bins of nearly equal weight. Tied values go where the middle of them falls."""
        edges = np.full((splits, count - 1), np.inf)
        for split, at in sample.by_split.items():
            gaps, weights = _distinct(values[at], sample.weight[at])
            edges[split] = np.concatenate([[-np.inf], gaps, [np.inf]])[_below_edges(weights, count)]
        return cls(edges)

    @property
    def count(self) -> int:
        """The number of bins."""
        return int(self.edges.shape[1]) + 1

    def codes(self, values: Column, piece: Piece) -> Integers:
        """Return each entry's bin."""
        assert not isinstance(values, Factor)
        codes = np.empty(len(values), dtype=np.intp)
        for split, at in piece.by_split.items():
            codes[at] = np.searchsorted(self.edges[split], values[at])
        return codes


@dataclass(frozen=True, eq=False)
class Levels:
    """A bin for each of some levels, matched by name, and one more for all the others."""

    levels: tuple[str, ...]

    @classmethod
    def heaviest(cls, factor: Factor, weight: Vector, most: int) -> "Levels":
        """Return bins for the levels with the most weight, in the factor's own order."""
        totals = totals_by(factor.codes + 1, weight, len(factor.levels) + 1)[1:]
        kept = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
        kept = kept if len(kept) <= most else kept[: most - 1]
        return cls(tuple(factor.levels[code] for code in np.sort(kept)))

    @property
    def count(self) -> int:
        """The number of bins."""
        return len(self.levels) + 1

    def codes(self, values: Column, piece: Piece) -> Integers:
        """Return each entry's bin."""
        assert isinstance(values, Factor)
        bin_of, others = {level: at for at, level in enumerate(self.levels)}, self.count - 1
        bins = np.array([*(bin_of.get(level, others) for level in values.levels), others])
        return bins[values.codes]


Bins: TypeAlias = Edges | SplitEdges | Levels


def rank_bins(values: Vector, sample: Piece, splits: int, count: int) -> Bins:
    """Return bins of equal weight: within each split, unless those are small or share a value."""
    if 1 < splits <= min(MOST_SPLITS, len(values) / count / _ROWS_PER_FOLD_BIN):
        entries = pl.DataFrame({"value": values, "split": sample.splits})
        # Equal predictions in two folds, as a fixed tariff makes, must share a bin.
        if entries["value"].n_unique() == entries.n_unique():
            return SplitEdges.even(values, sample, splits, count)
    return Edges.even(values, sample.weight, count)
