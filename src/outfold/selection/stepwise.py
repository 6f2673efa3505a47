"""Adding and dropping whole terms, one at a time, while a criterion improves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from outfold.arrays import Integers, Matrix, Vector
from outfold.data.dataset import Dataset
from outfold.engine.fitted import Choices
from outfold.engine.learner import Learner, Wrapper
from outfold.engine.setting import Setting
from outfold.engine.splits import SplitFit, Splits
from outfold.errors import FitError, ModelError
from outfold.rows import Rows
from outfold.selection.inner import (
    Chosen,
    InnerFolds,
    choose_and_fit,
    choose_in_splits,
    inner_folds,
    inner_scores,
)
from outfold.selection.screen import on_terms
from outfold.selection.subset_fits import Subset, SubsetFits
from outfold.selection.term_search import TermSearch, hierarchy
from outfold.solvers.likelihood import has_dispersion, misfit
from outfold.stats.scores import lowest
from outfold.terms.formula import Formula

DIRECTIONS = ("forward", "backward", "both")
_MOST_TERMS = 2_000
_MOST_TERMS_BY_CV = 200


def step_through(
    formula: Formula,
    direction: str,
    of_subsets: Callable[[list[Subset], Subset], Vector],
    of_additions: Callable[[Subset, Integers], Vector],
) -> Subset:
    """Return the subset at which no single step lowers the criterion."""
    needs = hierarchy(formula)
    inside = np.full(len(needs), direction == "backward")
    current = frozenset(np.flatnonzero(inside).tolist())
    value, visited = of_subsets([current], current)[0], {current}
    if direction == "backward" and np.isinf(value):
        raise FitError(
            "Backward selection cannot fit all the terms at once. Use direction=forward."
        )
    while True:
        enter = np.flatnonzero(~inside & ~(needs @ ~inside) & (direction != "backward"))
        leave = np.flatnonzero(inside & ~(inside @ needs) & (direction != "forward"))
        smaller = [current - {term} for term in leave.tolist()]
        moves = np.concatenate([leave, enter])
        if not len(moves):
            return current
        values = np.concatenate([of_subsets(smaller, current), of_additions(current, enter)])
        best = lowest(values)
        following = current ^ {int(moves[best])}
        # A tie, as with an aliased term, goes to the smaller model.
        margin = 1e-10 * abs(values[best]) * (1 if best < len(leave) else -1)
        if np.isinf(values[best]) or values[best] > value + margin or following in visited:
            return current
        current, value = following, values[best]
        inside[moves[best]] ^= True
        visited.add(current)


def _require_few_terms(formula: Formula, limit: int) -> None:
    if len(formula.terms) > limit:
        raise ModelError(
            f"This stepwise search has {len(formula.terms):,} terms, and the limit is {limit:,}. "
            "Use lasso(), or screen the terms first: screen(stepwise(...), keep=50)."
        )


@dataclass(frozen=True)
class StepwiseByCriterion(TermSearch):
    """Stepwise selection by AIC or BIC."""

    by: str
    direction: str

    def check(self, data: Dataset, setting: Setting) -> None:
        _require_few_terms(self.model.formula, _MOST_TERMS)
        super().check(data, setting)

    def search(self, candidates: Sequence[Self], fits: SubsetFits) -> list[Subset]:
        family, cost = self.model.objective.family, 2.0 if self.by == "aic" else np.log(fits.rows)

        def criterion(found: Matrix) -> Vector:
            deviances, ranks = found
            with np.errstate(all="ignore"):
                values = misfit(family, deviances, fits.rows, fits.total) + cost * ranks
            saturated = has_dispersion(family) & (ranks >= fits.rows)
            return np.where(saturated | np.isinf(deviances), np.inf, values)

        subset = step_through(
            self.model.formula,
            self.direction,
            lambda subsets, near: criterion(fits.fit(subsets, near)) if subsets else np.empty(0),
            lambda current, terms: criterion(fits.additions(current, terms)),
        )
        return [subset] * len(candidates)


@dataclass(frozen=True, eq=False)
class StepwiseByCv(Wrapper):
    """Stepwise selection of any model's terms by inner cross-validation."""

    direction: str
    folds: InnerFolds = None

    def check(self, data: Dataset, setting: Setting) -> None:
        _require_few_terms(self.formulas[0], _MOST_TERMS_BY_CV)
        self.model.with_formula(self.formulas[0]).check(data, setting)

    def fit(self, train: Dataset, setting: Setting) -> Chosen:
        return choose_and_fit(self.choose, train, setting)

    @property
    def has_fast_route(self) -> bool:
        return self.model.has_fast_route

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitFit | str]:
        return choose_in_splits(self.choose, splits)

    def choose(self, train: Rows, setting: Setting) -> tuple[Learner, Choices]:
        """Return the model on the terms that do best within the training rows."""
        formula, folds = self.formulas[0], inner_folds(self.folds, train, setting)

        def of_subsets(subsets: list[Subset], near: Subset) -> Vector:
            formulas = [formula.with_terms(formula.terms[t] for t in sorted(s)) for s in subsets]
            learners = [self.model.with_formula(one) for one in formulas]
            scores = inner_scores(learners, [*map(str, formulas)], train, folds, setting)
            return np.array([score.mean for score in scores])

        def of_additions(current: Subset, terms: Integers) -> Vector:
            return of_subsets([current | {term} for term in terms.tolist()], current)

        subset = step_through(formula, self.direction, of_subsets, of_additions)
        return on_terms(self.model, subset)
