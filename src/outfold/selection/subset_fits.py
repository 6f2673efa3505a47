"""The deviance and rank of a GLM on subsets of its terms, many subsets at a time."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from outfold.arrays import Integers, Mask, Matrix, Vector
from outfold.data.dataset import Dataset
from outfold.errors import FitError
from outfold.models.glm import GlmLearner
from outfold.models.linear import linear_problem
from outfold.solvers.cells import cross_products
from outfold.solvers.glm import Problem, fit_glm
from outfold.solvers.least_squares import Moments, moments_of
from outfold.solvers.likelihood import fit_theta
from outfold.solvers.newton import PlainStepper, descend
from outfold.solvers.rank import ALIASED_PIVOT, SOUND_PIVOT, Triangle, factorise, live_columns
from outfold.solvers.separation import peel_levels
from outfold.terms.encoder import Encoder

Subset: TypeAlias = frozenset[int]


def factorise_subset(gram: Matrix, columns: Mask, shift: Vector) -> Triangle:
    """Return the factor of only the marked columns."""
    return factorise(gram * np.outer(columns, columns), shift)


class SubsetFits(ABC):
    """Fits on one set of training rows, whose weights total ``total``."""

    def __init__(self, encoder: Encoder, rows: int, total: float) -> None:
        self.term_of, self.rows, self.total = encoder.term_of, rows, total
        self.starts = np.searchsorted(self.term_of, np.arange(len(encoder.formula.terms) + 1))

    def columns(self, subset: Subset) -> Mask:
        """Return the columns of the intercept and the subset's terms."""
        chosen = np.zeros(len(self.starts), dtype=bool)
        chosen[[*subset, -1]] = True
        return chosen[self.term_of]

    @abstractmethod
    def fit(self, subsets: Sequence[Subset], near: Subset) -> Matrix:
        """Return the deviances and the ranks, as two rows. The subsets resemble ``near``."""

    def additions(self, current: Subset, terms: Integers) -> Matrix:
        """Return ``fit`` of the subset with each of the terms added."""
        return self.fit([current | {term} for term in terms.tolist()], current)


class LeastSquaresSubsets(SubsetFits):
    """Sweeps on the cross-products: no pass over the rows."""

    def __init__(self, encoder: Encoder, moments: Moments, shift: Vector, rows: int) -> None:
        super().__init__(encoder, rows, rows)
        scale = np.zeros(len(moments.matrix))
        live = np.append(live_columns(moments.gram, shift), len(scale) - 1)
        scale[live] = np.maximum(np.diagonal(moments.matrix)[live], 1e-300) ** -0.5
        scaled = moments.matrix * np.outer(scale, scale)
        self.unexplained, self._base_rank = _sweep(scaled, range(self.starts[0]))
        self._last: tuple[Subset, Matrix, int] = frozenset(), self.unexplained, self._base_rank

    def _after(self, subset: Subset) -> tuple[Matrix, int]:
        """Return what the subset leaves unexplained of every column, and its rank."""
        known, matrix, rank = self._last
        if not known <= subset:
            known, matrix, rank = frozenset(), self.unexplained, self._base_rank
        for term in sorted(subset - known):
            matrix, gained = _sweep(matrix, range(self.starts[term], self.starts[term + 1]))
            rank += gained
        self._last = subset, matrix, rank
        return matrix, rank

    def fit(self, subsets: Sequence[Subset], near: Subset) -> Matrix:
        found = []
        for subset in subsets:
            own = np.flatnonzero(self.columns(subset)[self.starts[0] :]) + self.starts[0]
            found.append(_error_and_rank(self.unexplained, own, self._base_rank))
        return np.array(found).reshape(-1, 2).T

    def additions(self, current: Subset, terms: Integers) -> Matrix:
        matrix, rank = self._after(current)
        first = self.starts[terms]
        pivots = matrix[first, first]
        new = pivots > ALIASED_PIVOT
        errors = matrix[-1, -1] - new * np.square(matrix[first, -1]) / np.where(new, pivots, 1)
        found = np.array([np.maximum(errors, _EXACT), rank + new])
        for at in np.flatnonzero(self.starts[terms + 1] - first != 1):
            found[:, at] = _error_and_rank(
                matrix, np.arange(first[at], self.starts[terms[at] + 1]), rank
            )
        return found


_EXACT = 1e-13  # Below this share of the variance, what is left is rounding error.


def _sweep(matrix: Matrix, columns: range) -> tuple[Matrix, int]:
    rank = 0
    for column in columns:
        if (pivot := matrix[column, column]) > ALIASED_PIVOT:
            matrix, rank = matrix - np.outer(matrix[column], matrix[column] / pivot), rank + 1
    return matrix, rank


def _error_and_rank(matrix: Matrix, columns: Integers, rank: int) -> tuple[float, int]:
    columns = columns[matrix[columns, columns] > ALIASED_PIVOT]
    triangle, cross = (
        factorise(matrix[columns][:, columns], np.zeros(len(columns))),
        matrix[columns, -1],
    )
    return max(matrix[-1, -1] - cross @ triangle.solve(cross), _EXACT), rank + triangle.rank


class GlmSubsets(SubsetFits):
    """Newton's method for all the subsets together, started from the fit that they resemble."""

    def __init__(
        self, model: GlmLearner, encoder: Encoder, problem: Problem, train: Dataset
    ) -> None:
        super().__init__(encoder, len(train), float(problem.weight.sum()))
        self.model, self.problem, self.train = model, problem, train
        self.sums, self.gram = problem.rows(), cross_products(problem.design, problem.weight)[0]
        directions = peel_levels(problem.design, problem.objective.pull(problem.y))[1]
        self.one_sided = set(self.term_of[directions[0] != 0].tolist()) if directions else set()
        self.known: dict[Subset, tuple[float, float]] = {}
        self.coefficients: dict[Subset, Vector] = {}

    def fit(self, subsets: Sequence[Subset], near: Subset) -> Matrix:
        new = [subset for subset in subsets if subset not in self.known]
        for start in range(0, len(new), 32):
            self._fit_together(new[start : start + 32], near)
        for subset in new:
            if subset not in self.known:
                self.known[subset] = self._fit_alone(subset)
        return np.array([self.known[subset] for subset in subsets]).reshape(-1, 2).T

    def _fit_together(self, subsets: Sequence[Subset], near: Subset) -> None:
        objective, shift = self.problem.objective, self.problem.design.column_shift
        if not (objective.has_positive_curvature and self.problem.design.intercept):
            return
        centre = self.coefficients.get(near, self.problem.cold_start())
        hessian = self.sums.hessians(centre, None, expected=False)[0]
        steppers, starts = {}, []
        for subset in subsets:
            stepper = PlainStepper(factorise_subset(self.gram, self.columns(subset), shift))
            sound = stepper.triangle.smallest_pivot > SOUND_PIVOT
            if sound and self.one_sided.isdisjoint({*subset, -1}) and stepper.renew(hessian):
                steppers[subset] = stepper
                starts.append(stepper.triangle.solve(hessian @ centre))
        if steppers:
            train = np.ones((len(steppers), 1), dtype=bool)
            end = descend(
                self.sums, train, np.array(starts), [*steppers.values()], patience=0.3, passes=25
            )
            for at, (subset, stepper) in enumerate(steppers.items()):
                if end.converged[at]:
                    self.known[subset] = end.deviance[at, 0], stepper.triangle.rank
                    self.coefficients[subset] = end.coefficients[at]

    def _fit_alone(self, subset: Subset) -> tuple[float, float]:
        formula = self.model.formula.with_terms(self.model.formula.terms[t] for t in sorted(subset))
        problem = linear_problem(formula, self.problem.objective, self.train)[1]
        problem = replace(problem, weight=self.problem.weight)
        try:
            solution = fit_glm(problem)
        except FitError as error:
            warnings.warn(f"The search could not use {formula}. {error}", stacklevel=1)
            return np.inf, 0
        deviance = problem.objective.family.deviance(problem.y, problem.mean(solution))
        return float(problem.weight @ deviance), solution.rank or 0


def subset_fits(model: GlmLearner, train: Dataset) -> SubsetFits:
    """Return the way to fit the model's subsets. Theta is fitted once, on all terms."""
    encoder, problem = linear_problem(model.formula, model.objective, train)
    if model.objective.is_least_squares:
        moments = moments_of(problem.design, problem.target, problem.weight)
        return LeastSquaresSubsets(encoder, moments, problem.design.column_shift, len(train))
    # The scale of the prior weights must not change what is selected.
    problem = replace(problem, weight=problem.weight / train.prior_weight.mean())
    if model.objective.family.fits_theta:
        problem = fit_theta(problem, train.features.exposure, fit_glm)
    return GlmSubsets(model, encoder, problem, train)
