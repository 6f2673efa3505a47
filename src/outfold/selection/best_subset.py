"""The subset of terms of a given size with the least training deviance, by branch and bound."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from math import comb
from typing import Self

import numpy as np

from outfold.arrays import Mask
from outfold.data.dataset import Dataset
from outfold.engine.setting import Setting
from outfold.errors import ModelError
from outfold.linear.glm import GlmLearner
from outfold.selection.subset_fits import LeastSquaresSubsets, Subset, SubsetFits
from outfold.selection.term_search import TermSearch, hierarchy
from outfold.stats.scores import lowest

LARGEST_TUNED_SIZE = 32


def _require_feasible(model: GlmLearner, size: int) -> None:
    """Refuse a search that could not finish."""
    terms = len(model.formula.terms)
    least_squares = model.objective.is_least_squares and model.is_plain
    any_size, most_subsets = (LARGEST_TUNED_SIZE, 5_000_000) if least_squares else (20, 20_000)
    sizes = range(min(size, terms, 40) + 1)
    if terms > any_size and sum(comb(terms, k) for k in sizes) > most_subsets:
        raise ModelError(
            f"best_subset cannot search subsets of up to {min(size, terms):,} of {terms:,} terms: "
            f"the limit is {any_size} terms, or {most_subsets:,} subsets. Use stepwise() or "
            f"lasso(), or screen first: screen(best_subset(...), keep={any_size - 5})."
        )


@dataclass(frozen=True)
class BestSubsetSearch(TermSearch):
    """All sizes of one model share a search."""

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
            from outfold.solvers.subsets import search

            marked = np.zeros((max(sizes) + 1, len(needs)), dtype=bool)
            search(
                np.ascontiguousarray(fits.unexplained),
                fits.starts,
                needs,
                np.array(order, np.intp),
                marked,
            )
            return [frozenset(np.flatnonzero(marked[size]).tolist()) for size in sizes]
        best = _Search(fits, needs, order, set(sizes)).best
        return [best[size][1] for size in sizes]


def _forward_order(fits: SubsetFits, needs: Mask, largest: int) -> list[int]:
    """Return the terms as forward selection takes them: good early subsets make sharp bounds."""
    order, inside = list[int](), np.zeros(len(needs), dtype=bool)
    while len(order) < (len(needs) if len(needs) <= 40 else largest):
        free = np.flatnonzero(~inside & ~(needs @ ~inside))
        order.append(int(free[lowest(fits.additions(frozenset(order), free)[0])]))
        inside[order[-1]] = True
    return order + np.flatnonzero(~inside).tolist()


class _Search:
    """Grows subsets in ``order``. None can beat the one with all the terms still open to it."""

    def __init__(self, fits: SubsetFits, needs: Mask, order: list[int], sizes: set[int]) -> None:
        self.fits, self.needs, self.order, self.sizes = fits, needs, order, sizes
        self.best = {size: (np.inf, frozenset(order[:size])) for size in sizes}
        self._offer([subset for _, subset in self.best.values()], frozenset())
        self._grow(frozenset(), 0)

    def _offer(self, subsets: list[Subset], near: Subset) -> None:
        valid = [
            s for s in subsets if s.issuperset(np.flatnonzero(self.needs[list(s)].any(axis=0)))
        ]
        for subset, deviance in zip(valid, self.fits.fit(valid, near)[0], strict=True):
            if deviance < self.best[len(subset)][0] * (1 - 1e-10):
                self.best[len(subset)] = deviance, subset

    def _grow(self, current: Subset, start: int) -> None:
        rest = self.order[start:]
        if len(current) + 1 in self.sizes:
            self._offer([current | {term} for term in rest], current)
        for at, term in enumerate(rest):
            reach = [
                s for s in self.sizes if len(current) + 2 <= s <= len(current) + len(rest) - at
            ]
            if not reach:
                return
            if len(rest) - at <= 20 and self.fits.is_monotone:
                widest = current.union(rest[at:])
                bound = self.fits.fit([widest], current.union(rest[max(at - 1, 0) :]))[0, 0]
                if np.isfinite(bound) and bound >= max(self.best[size][0] for size in reach):
                    return  # Later terms leave fewer open, so their bounds are no better.
            self._grow(current | {term}, start + at + 1)
