"""The deviance and rank of a GLM on subsets of its terms, many subsets at a time."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from outfold.arrays import Integers, Mask, Matrix, Vector
from outfold.data.dataset import Dataset
from outfold.engine.setting import Setting
from outfold.engine.splits import Splits, rows_and_prior_weight
from outfold.errors import FitError
from outfold.linear.batch import LinearBatch
from outfold.linear.glm import GlmLearner
from outfold.rows import Rows
from outfold.solvers.bordered import as_matrix
from outfold.solvers.cholesky import Cholesky
from outfold.solvers.least_squares import Moments
from outfold.solvers.newton import PlainStepper, descend
from outfold.solvers.rank import ALIASED_PIVOT, SOUND_PIVOT, factorise, live_columns
from outfold.terms.encoder import Encoder

Subset: TypeAlias = frozenset[int]

_SAME_CURVATURE = 0.5
_NEAR_ENOUGH = 1e-3  # The deviance's error is of the third order in this.


def factorise_subset(gram: Matrix, columns: Mask, shift: Vector) -> Cholesky:
    """Return the factor of only the marked columns."""
    return factorise(gram * np.outer(columns, columns), shift)


class SubsetFits(ABC):
    """Fits on one set of training rows, whose weights total ``total``."""

    is_monotone = True
    """Whether more terms never fit worse."""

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
            one = np.flatnonzero(self.columns(subset)[self.starts[0] :]) + self.starts[0]
            found.append(_error_and_rank(self.unexplained, one, self._base_rank))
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
    factor = factorise(matrix[columns][:, columns], np.zeros(len(columns)))
    cross = matrix[columns, -1]
    return max(matrix[-1, -1] - cross @ factor.solve(cross), _EXACT), rank + factor.rank


class SubsetsAlone(SubsetFits):
    """Each subset fitted by itself. With penalised terms, the rank is their degrees of freedom."""

    def __init__(self, model: GlmLearner, encoder: Encoder, splits: Splits) -> None:
        self.model, self.splits, self.is_monotone = model, splits, model.is_plain
        rows, prior, weight = splits.totals((), _counts)[0].tolist()
        self.unit = prior / rows  # The scale of the prior weights must not change what is selected.
        super().__init__(encoder, round(rows), weight / self.unit)
        self.known: dict[Subset, tuple[float, float]] = {}

    def fit(self, subsets: Sequence[Subset], near: Subset) -> Matrix:
        for subset in subsets:
            if subset not in self.known:
                self.known[subset] = self._fit_alone(subset)
        return np.array([self.known[subset] for subset in subsets]).reshape(-1, 2).T

    @cached_property
    def _training(self) -> tuple[Rows, Setting]:
        return self.splits.training(0)

    def _fit_alone(self, subset: Subset) -> tuple[float, float]:
        formula = self.model.formula.with_terms(self.model.formula.terms[t] for t in sorted(subset))
        train, setting = self._training[0].sample, self._training[1]
        try:
            fit = self.model.with_formula(formula).fit(train, setting)
        except FitError as error:
            warnings.warn(f"The search could not use {formula}. {error}", stacklevel=1)
            return np.inf, 0
        likelihood = fit.likelihood(self._training[0])
        assert likelihood is not None
        return likelihood.deviance / self.unit, likelihood.rank


def _counts(data: Dataset) -> list[Vector]:
    return [*rows_and_prior_weight(data), data.weight]


class GlmSubsets(SubsetsAlone):
    """Newton's method for all the subsets together, started from the fit that they resemble.

    Subsets with any of the ``unsafe`` terms, which may be separated, are fitted alone.
    """

    def __init__(
        self,
        model: GlmLearner,
        batch: LinearBatch,
        position: int,
        gram: Matrix,
        unsafe: Collection[int],
    ) -> None:
        super().__init__(model, batch.designs[position].encoder, batch.splits.take([position]))
        self.sums, self.gram, self.unsafe = batch.sums, gram, set(unsafe)
        self.lane = replace(batch.lanes([position])[0], objective=model.objective)
        self.coefficients: dict[Subset, Vector] = {}
        self._curved: tuple[Vector, Matrix] | None = None

    def fit(self, subsets: Sequence[Subset], near: Subset) -> Matrix:
        new = [subset for subset in subsets if subset not in self.known]
        for start in range(0, len(new), 32):
            self._fit_together(new[start : start + 32], near)
        return super().fit(subsets, near)

    def hessian_near(self, centre: Vector) -> Matrix:
        """Return the Hessian at some point that is close enough to ``centre`` to steer by."""
        if (
            self._curved is None
            or self.lane.largest_move(centre - self._curved[0]) > _SAME_CURVATURE
        ):
            self._curved = (
                centre,
                as_matrix(self.sums.hessians([self.lane.at(centre)], expected=False)[0]),
            )
        return self._curved[1]

    def _fit_together(self, subsets: Sequence[Subset], near: Subset) -> None:
        design = self.lane.columns.design
        if not (self.lane.objective.has_positive_curvature and design.intercept):
            return
        centre = self.coefficients.get(near, self.lane.coefficients)
        hessian, steppers, lanes = self.hessian_near(centre), {}, []
        for subset in subsets:
            stepper = PlainStepper(self.factor(subset))
            sound = stepper.factor.smallest_pivot > SOUND_PIVOT
            if sound and self.unsafe.isdisjoint({*subset, -1}) and stepper.renew(hessian):
                steppers[subset] = stepper
                lanes.append(self.lane.at(stepper.factor.solve(hessian @ centre)))
        ends = descend(
            self.sums, lanes, [*steppers.values()], patience=0.3, passes=25, near=_NEAR_ENOUGH
        )
        for (subset, stepper), end in zip(steppers.items(), ends, strict=True):
            if end.converged:  # The last step lowers the deviance by what the quadratic model says.
                deviance = end.deviance - end.score @ (end.lane.coefficients - end.last_point)
                self.known[subset] = deviance / self.unit, stepper.factor.rank
                self.coefficients[subset] = end.lane.coefficients

    def factor(self, subset: Subset) -> Cholesky:
        """Return the factor of the subset's cross-products."""
        return factorise_subset(
            self.gram, self.columns(subset), self.lane.columns.design.column_shift
        )
