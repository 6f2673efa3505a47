"""The subset of a GLM's terms that fits best for its size, by branch and bound."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from math import comb
from operator import itemgetter
from typing import Self

import numpy as np

from outfold.base.arrays import Mask
from outfold.base.errors import ModelError
from outfold.data.dataset import Dataset
from outfold.engine.learner import (
    Setting,
)
from outfold.learners.linear.glm import GlmLearner
from outfold.learners.selection.subset_fits import (
    LeastSquaresSubsets,
    Subset,
    SubsetFits,
)
from outfold.learners.selection.subset_search import TIE, TermSearch, hierarchy
from outfold.metrics.loss import lowest

LARGEST_TUNED_SIZE = 32
"""Least squares can search every size of this many terms, so no larger size is tried unasked."""
# The most terms of which any size may be searched; and beyond them, the most subsets.
_LIMITS_BY_SWEEPS = (LARGEST_TUNED_SIZE, 5_000_000)
_LIMITS_BY_NEWTON = (20, 20_000)  # Lower, since each subset takes passes over the rows.
_MANY_TERMS = 40  # Of more than these, only small subsets pass the limits.
_MOST_TERMS_IN_BOUND = 20  # A bound costs a fit of all the terms still open.


def _require_feasible(model: GlmLearner, size: int) -> None:
    """Refuse a search that could not finish."""
    terms = len(model.formula.terms)
    least_squares = model.objective.is_least_squares and model.is_plain
    any_size, most_subsets = _LIMITS_BY_SWEEPS if least_squares else _LIMITS_BY_NEWTON
    sizes = range(min(size, terms, _MANY_TERMS) + 1)
    if terms > any_size and sum(comb(terms, k) for k in sizes) > most_subsets:
        raise ModelError(
            f"best_subset cannot search subsets of up to {min(size, terms):,} of {terms:,} terms: "
            f"the limit is {any_size} terms, or {most_subsets:,} subsets. Use stepwise() or "
            f"lasso(), or screen first: screen(best_subset(...), keep={any_size - 5})."
        )


@dataclass(frozen=True)
class BestSubsetSearch(TermSearch):
    """A GLM on its best subset of ``size`` terms. All sizes of one model share a search."""

    size: int

    def batch_key(self) -> Hashable:
        return replace(self, size=0)

    def check(self, data: Dataset, setting: Setting) -> None:
        _require_feasible(self.model, self.size)
        super().check(data, setting)

    def search(self, candidates: Sequence[Self], fits: SubsetFits) -> list[Subset]:
        needs = hierarchy(self.model.formula)
        sizes = [min(learner.size, len(needs)) for learner in candidates]
        order = _forward_order(fits, needs, max(sizes))
        if isinstance(fits, LeastSquaresSubsets):
            from outfold.solvers.kernels.subsets import search

            marked = np.zeros((max(sizes) + 1, len(needs)), dtype=bool)
            search(
                np.ascontiguousarray(fits.unexplained),
                fits.starts,
                needs,
                np.array(order, np.intp),
                marked,
            )
            return [frozenset(np.flatnonzero(marked[size]).tolist()) for size in sizes]
        best = _BranchAndBound(fits, needs, order, set(sizes)).best
        return [best[size][1] for size in sizes]


def _forward_order(fits: SubsetFits, needs: Mask, largest: int) -> list[int]:
    """Return the terms as forward selection takes them: good early subsets make sharp bounds."""
    order, inside = list[int](), np.zeros(len(needs), dtype=bool)
    while len(order) < (len(needs) if len(needs) <= _MANY_TERMS else largest):
        free = np.flatnonzero(~inside & ~(needs @ ~inside))
        order.append(int(free[lowest(fits.best_additions(frozenset(order), free, itemgetter(0)))]))
        inside[order[-1]] = True
    return order + np.flatnonzero(~inside).tolist()


class _BranchAndBound:
    """Grows subsets in ``order``. None can beat the one with all the terms still open to it."""

    def __init__(self, fits: SubsetFits, needs: Mask, order: list[int], sizes: set[int]) -> None:
        self.fits, self.needs, self.order, self.sizes = fits, needs, order, sizes
        self.best = {size: (np.inf, frozenset(order[:size])) for size in sizes}
        self._offer([subset for _, subset in self.best.values()], frozenset())
        self._grow(frozenset(), 0)

    def _offer(self, subsets: list[Subset], near: Subset) -> None:
        """Keep any of the subsets that obeys the hierarchy, and beats the best of its size."""
        valid = [
            subset
            for subset in subsets
            if subset.issuperset(np.flatnonzero(self.needs[list(subset)].any(axis=0)))
        ]
        for subset, deviance in zip(valid, self.fits.fit(valid, near)[0], strict=True):
            if deviance < self.best[len(subset)][0] * (1 - TIE):
                self.best[len(subset)] = deviance, subset

    def _grow(self, current: Subset, start: int) -> None:
        rest = self.order[start:]
        if len(current) + 1 in self.sizes:
            self._offer([current | {term} for term in rest], current)
        for skipped, term in enumerate(rest):
            largest = len(current) + len(rest) - skipped
            reach = [size for size in self.sizes if len(current) + 2 <= size <= largest]
            if not reach:
                return
            if len(rest) - skipped <= _MOST_TERMS_IN_BOUND and self.fits.is_monotone:
                widest = current.union(rest[skipped:])
                bound = self.fits.fit([widest], current.union(rest[max(skipped - 1, 0) :]))[0, 0]
                if np.isfinite(bound) and bound >= max(self.best[size][0] for size in reach):
                    return  # Later terms leave fewer open, so their bounds are no better.
            self._grow(current | {term}, start + skipped + 1)
