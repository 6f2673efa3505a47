"""The nested cross-validation interval of Bates, Hastie and Tibshirani."""

from dataclasses import dataclass, field
from functools import cached_property
from math import sqrt

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix, Vector, totals_by
from outfold.folds.design import OVERLAPPING_SPLITS
from outfold.folds.folds import Folds, Partition


@dataclass(frozen=True, eq=False)
class PairsOut(Partition):
    """The fits that lack one of the labels or a pair of them: ``count`` is k (k + 1) / 2."""

    @classmethod
    def of(cls, partition: Partition) -> "PairsOut":
        """Return the pairs of a k-fold partition."""
        return cls(partition.labels, partition.count * (partition.count + 1) // 2)

    @cached_property
    def fit_lacking(self) -> Integers:
        """The number of the fit that lacks labels j and k, at ``[j, k]``."""
        size = int(sqrt(2 * self.count))
        table, upper = np.empty((size, size), dtype=np.intp), np.triu_indices(size)
        table[upper] = table.T[upper] = np.arange(self.count)
        return table

    @cached_property
    def held(self) -> Mask:
        """The labels that each fit lacks."""
        held = np.zeros((self.count, len(self.fit_lacking)), dtype=bool)
        held[self.fit_lacking, np.arange(len(self.fit_lacking))] = True
        return held

    def train(self, fold: int) -> Integers:
        return np.flatnonzero(~self.held[fold][self.labels])

    def held_out(self, fold: int) -> Integers:
        return np.flatnonzero(self.held[fold][self.labels])

    def take(self, rows: Integers) -> "PairsOut":
        return PairsOut(self.labels[rows], self.count)

    def cells(self, folds: Integers) -> tuple[Integers, Mask, Mask]:
        return self.labels, ~self.held[folds], self.held[folds]

    @cached_property
    def folds(self) -> Folds:
        """The fits, as splits for the engine."""
        return Folds((PairsOut(self.labels, self.count),), OVERLAPPING_SPLITS, "nested")

    def arrange(self, predicted: Vector) -> Matrix:
        """Return at ``[k, i]`` row i's prediction by the fit that lacks its label and label k."""
        rows, splits = self.folds.entry_rows, self.folds.entry_splits
        first, second = np.triu_indices(len(self.fit_lacking))
        table = np.empty((len(self.fit_lacking), len(self.labels), *predicted.shape[1:]))
        table[(first + second)[splits] - self.labels[rows], rows] = predicted
        return table


@dataclass
class NestedSums:
    """What the interval needs from each repeat. ``gaps`` estimate the mean squared error."""

    folds: int
    units: int
    gaps: list[float] = field(default_factory=list)
    inner: list[float] = field(default_factory=list)
    outer: list[float] = field(default_factory=list)
    inner_variance: list[float] = field(default_factory=list)

    def add(self, totals: Matrix, weights: Vector, labels: Integers) -> None:
        """Add one repeat: each unit's weighted losses, laid out as by ``arrange``."""
        units, count = np.arange(self.units), self.folds
        held_totals, fold_weights = totals[labels, units], totals_by(labels, weights, count)
        sizes, weight = np.bincount(labels), weights.sum()
        outer_totals = totals_by(labels, held_totals)
        inner_totals = totals.sum(axis=1) - outer_totals
        inner, outer = inner_totals / (weight - fold_weights), outer_totals / fold_weights
        squares = totals_by(labels, np.square(held_totals - outer[labels] * weights))
        noise = squares / np.square(fold_weights) * sizes / (sizes - 1)
        self.gaps.append(float(np.mean(np.square(inner - outer) - noise)))
        self.inner.append(float(inner_totals.sum() / (weight * (count - 1))))
        self.outer.append(float(outer_totals.sum() / weight))
        excess = (totals - self.inner[-1] * weights) * (self.units / weight)
        excess[labels, units] = 0
        self.inner_variance.append(float(np.vdot(excess, excess)) / (self.units * (count - 1)))

    def centre_and_se(self) -> tuple[float, float]:
        """Return the bias-corrected estimate, and its root mean squared error.

        For k folds, with the inner and outer errors averaged over repeats:

            centre = inner - (1 + (k - 2) / k) (inner - outer)
            se^2   = (k - 1) / k * mean((inner_j - outer_j)^2 - Var(outer_j)), over the folds j

        The error is held between the naive one and sqrt(k) times that.
        """
        count, inner = self.folds, float(np.mean(self.inner))
        naive = sqrt((np.mean(self.inner_variance) + np.var(self.inner)) / self.units)
        se = sqrt(max((count - 1) / count * float(np.mean(self.gaps)), 0))
        bias = (1 + (count - 2) / count) * (inner - float(np.mean(self.outer)))
        return inner - bias, min(max(se, naive), sqrt(count) * naive)
