"""What stepwise and best-subset searches of a GLM share: hierarchy, refitting and the shortcut."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from outfold.arrays import Mask
from outfold.data.dataset import Dataset
from outfold.engine.learner import Learner, Setting
from outfold.engine.shortcut import Shortcut
from outfold.models.glm import GlmLearner
from outfold.models.shortcuts.gram import FoldMoments, Gram
from outfold.models.shortcuts.record import SplitFits
from outfold.selection.inner import Chosen
from outfold.selection.screen import fit_terms
from outfold.selection.subset_fits import (
    LeastSquaresSubsets,
    Subset,
    SubsetFits,
    factorise_subset,
    subset_fits,
)
from outfold.solvers.solution import settle
from outfold.terms.formula import Formula, term_label
from outfold.threads import one_blas_thread


@lru_cache(maxsize=8)
def hierarchy(formula: Formula) -> Mask:
    """Return, for each term, the terms inside it, without which it may not enter."""
    terms = [set(term) for term in formula.terms]
    needs = np.zeros((len(terms), len(terms)), dtype=bool)
    for place, term in enumerate(terms):
        if len(term) > 1:
            needs[place] = [other < term for other in terms]
    return needs


@dataclass(frozen=True)
class TermSearch(Learner):
    """A GLM on the subset of its terms that a search of the training rows finds."""

    model: GlmLearner

    @abstractmethod
    def search(self, kin: Sequence[Self], fits: SubsetFits) -> list[Subset]:
        """Return the subset for each of ``kin``."""

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return self.model.formulas

    def with_formula(self, formula: Formula) -> Self:
        return replace(self, model=self.model.with_formula(formula))

    def check(self, data: Dataset, setting: Setting) -> None:
        self.model.check(data, setting)

    def kin(self) -> Hashable:
        return self

    def fit(self, train: Dataset, setting: Setting) -> Chosen:
        return self.fit_kin([self], train, setting)[0]

    @one_blas_thread()
    def fit_kin(self, kin: Sequence[Self], train: Dataset, setting: Setting) -> list[Chosen]:
        subsets = self.search(kin, subset_fits(self.model, train))
        return [fit_terms(self.model, list(subset), train, setting) for subset in subsets]

    def shortcuts(self) -> Sequence[Shortcut]:
        if not self.model.objective.is_least_squares:
            return ()
        return (Gram(self.model.formula, self.model.objective, self.kin()),)

    def fit_moments(self, kin: Sequence[Self], fold: FoldMoments) -> SplitFits | None:
        """Return the searches' fits to one fold's cross-products, if it lacks no column."""
        if fold.span is None or fold.span.level_weights is not None:
            return None
        design, terms = fold.whole.problem.design, self.model.formula.terms
        fits = LeastSquaresSubsets(fold.whole.encoder, fold.moments, design.column_shift, fold.size)
        solutions, choices = [], []
        for subset in self.search(kin, fits):
            triangle = factorise_subset(
                fold.moments.gram, fits.columns(subset), design.column_shift
            )
            solution = settle(fold.moments.solve(triangle), triangle, design, None)
            solutions.append(replace(solution, omitted=~fits.columns(subset)))
            choices.append({"terms": [term_label(terms[place]) for place in sorted(subset)]})
        return SplitFits(solutions, None, choices, maximised=False)
