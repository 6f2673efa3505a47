"""The deviance and rank of a GLM on subsets of its terms, many subsets at a time."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress, product
from typing import TypeAlias

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.base.errors import FitError
from outfold.data.dataset import Dataset
from outfold.engine.learner import Setting, Splits, rows_and_prior_weight
from outfold.engine.rows import Rows
from outfold.learners.linear.batch import LinearBatch
from outfold.learners.linear.dispersions import event_sizes
from outfold.learners.linear.glm import GlmLearner
from outfold.solvers.families import has_dispersion
from outfold.solvers.least_squares import Moments
from outfold.solvers.matrices.cholesky import (
    ALIASED_PIVOT,
    SOUND_PIVOT,
    Cholesky,
    as_matrix,
    factorise,
    live_columns,
)
from outfold.solvers.newton import Descent, Lane, PlainStepper, descend
from outfold.terms.encoder import Encoder
from outfold.terms.formula import Formula

Subset: TypeAlias = frozenset[int]
Criterion: TypeAlias = Callable[[Matrix], Vector]
"""Turns deviances and ranks, as two rows, into values that rise with each."""

_SAME_CURVATURE = 0.5  # A Hessian is renewed once the linear predictor has moved by more.
_LONGEST_FIRST_STEP = 3.0  # Nor is the quadratic model trusted for a longer move than this.
_SUBSETS_PER_PASS = 32  # For each fold. It bounds the memory of a pass over the rows.
_EXACT = 1e-13  # Below this share of the variance, what is left is rounding error.
MOST_PASSES = 40
"""Newton's method gives up after so many, and the subset or the split is then fitted alone."""
_NEAR_ENOUGH = 1e-3  # The deviance's error is of the third order in this.
_WEAK = 0.7  # Of the best addition's likely gain. The rest allows for the quadratic model's error.
_CLEAR = 1e-7  # A criterion that is higher by this share is so beyond any error of the fits.


def formula_of(subset: Subset, formula: Formula) -> Formula:
    """Return the formula with only the terms at the subset's positions, in their order."""
    return formula.with_terms(formula.terms[position] for position in sorted(subset))


def factorise_subset(gram: Matrix, columns: Mask, shift: Vector) -> Cholesky:
    """Return the factor of only the marked columns."""
    return factorise(gram * np.outer(columns, columns), shift)


class SubsetFits(ABC):
    """Fits on one set of training rows, whose weights total ``total``."""

    is_monotone = True
    """Whether more terms never fit worse."""

    def __init__(self, encoder: Encoder, rows: int, total: float) -> None:
        self.encoder, self.term_of, self.rows, self.total = encoder, encoder.term_of, rows, total
        self.sample_size: float = rows
        """What BIC counts."""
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

    def best_additions(self, current: Subset, terms: Integers, criterion: Criterion) -> Vector:
        """Return the criterion of ``additions``. It may be infinite where it is not the lowest."""
        return criterion(self.additions(current, terms))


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
        errors_and_ranks = []
        for subset in subsets:
            columns = np.flatnonzero(self.columns(subset)[self.starts[0] :]) + self.starts[0]
            errors_and_ranks.append(_error_and_rank(self.unexplained, columns, self._base_rank))
        return np.array(errors_and_ranks).reshape(-1, 2).T

    def additions(self, current: Subset, terms: Integers) -> Matrix:
        matrix, rank = self._after(current)
        first = self.starts[terms]
        pivots = matrix[first, first]
        adds_rank = pivots > ALIASED_PIVOT
        errors = matrix[-1, -1] - adds_rank * np.square(matrix[first, -1]) / np.where(
            adds_rank, pivots, 1
        )
        errors_and_ranks = np.array([np.maximum(errors, _EXACT), rank + adds_rank])
        for wide in np.flatnonzero(self.starts[terms + 1] - first != 1):
            errors_and_ranks[:, wide] = _error_and_rank(
                matrix, np.arange(first[wide], self.starts[terms[wide] + 1]), rank
            )
        return errors_and_ranks


def _sweep(matrix: Matrix, columns: range) -> tuple[Matrix, int]:
    """Return the cross-products once the columns are regressed out, and how many were not aliased.

    Each column k takes M to M - M[k] M[k]' / M[k, k].
    """
    rank = 0
    for column in columns:
        if (pivot := matrix[column, column]) > ALIASED_PIVOT:
            matrix, rank = matrix - np.outer(matrix[column], matrix[column] / pivot), rank + 1
    return matrix, rank


def _error_and_rank(matrix: Matrix, columns: Integers, rank: int) -> tuple[float, int]:
    """Return the error left in the last column by the ``columns``, and ``rank`` plus their own."""
    columns = columns[matrix[columns, columns] > ALIASED_PIVOT]
    factor = factorise(matrix[columns][:, columns], np.zeros(len(columns)))
    cross = matrix[columns, -1]
    return max(matrix[-1, -1] - cross @ factor.solve(cross), _EXACT), rank + factor.rank


class SubsetsAlone(SubsetFits):
    """Each subset fitted by itself. With penalised terms, the rank is their degrees of freedom."""

    def __init__(
        self, model: GlmLearner, encoder: Encoder, splits: Splits, counts: Vector | None = None
    ) -> None:
        """``counts`` are the one training set's totals of ``row_counts``, if they are known."""
        self.model, self.splits, self.is_monotone = model, splits, model.is_plain
        counts = splits.totals((), row_counts)[0] if counts is None else counts
        rows, prior, weight, rates, nonzero = counts.tolist()
        self.unit = prior / rows  # The scale of the prior weights must not change what is selected.
        is_weighted_rate = rates and splits.rows.sample.roles.weight is not None
        if is_weighted_rate and not has_dispersion(model.objective.family):
            # Such weights are exposures, so their scale is that of one event.
            self.unit = event_sizes(splits)[0] or self.unit
        super().__init__(encoder, round(rows), weight / self.unit)
        self.sample_size = model.objective.family.sample_size(self.rows, nonzero)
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
        formula = formula_of(subset, self.model.formula)
        train, setting = self._training[0].sample, self._training[1]
        try:
            fit = self.model.with_formula(formula).fit(train, setting)
        except FitError as error:
            warnings.warn(f"The search could not use {formula}. {error}", stacklevel=1)
            return np.inf, 0
        likelihood = fit.likelihood(self._training[0])
        assert likelihood is not None
        return likelihood.deviance / self.unit, likelihood.rank


def row_counts(data: Dataset) -> list[Vector]:
    """Return each row's 1, prior weight and weight, and whether its total is not whole, nor 0."""
    totals = data.totals
    return [
        *rows_and_prior_weight(data),
        data.weight,
        (totals != np.round(totals)) * 1.0,
        (totals != 0) * 1.0,
    ]


class GlmSubsets(SubsetsAlone):
    """Newton's method for many subsets together, started from the fit that they resemble.

    Each subset is fitted in the ``other_folds`` at once, since their searches mostly visit the same
    ones. A subset with any ``unsafe`` term, which may be separated, is fitted alone.
    """

    def __init__(
        self,
        model: GlmLearner,
        batch: LinearBatch,
        position: int,
        gram: Matrix,
        unsafe: Collection[int] = (),
        counts: Vector | None = None,
    ) -> None:
        super().__init__(
            model, batch.designs[position].encoder, batch.splits.take([position]), counts
        )
        self.sums, self.gram, self.unsafe = batch.sums, gram, set(unsafe)
        self.lane = replace(batch.lanes([position])[0], objective=model.objective)
        self.other_folds: Sequence[GlmSubsets] = ()
        self.ends: dict[Subset, Descent] = {}
        self.hessian = gram
        self._curved_at: Vector | None = None

    def fit(self, subsets: Sequence[Subset], near: Subset) -> Matrix:
        self._fit_by_newton(subsets, near)
        return super().fit(subsets, near)

    def _fit_by_newton(self, subsets: Sequence[Subset], near: Subset) -> None:
        new = [subset for subset in subsets if subset not in self.known]
        if self.lane.objective.has_positive_curvature and self.lane.columns.design.intercept:
            # A fold that has not come this way would start too far off.
            alongside = [fold for fold in self.other_folds if near in fold.ends or not self.ends]
            for start in range(0, len(new), _SUBSETS_PER_PASS):
                pairs = product([self, *alongside], new[start : start + _SUBSETS_PER_PASS])
                fit_subsets([(fold, s) for fold, s in pairs if s not in fold.known], near)

    def best_additions(self, current: Subset, terms: Integers, criterion: Criterion) -> Vector:
        """No addition fits better than a subset that holds it, so one fit can rule out many."""
        if current not in self.ends or len(terms) < 3:
            return super().best_additions(current, terms, criterion)
        larger = [current | {term} for term in terms.tolist()]
        if self.ends.keys().isdisjoint(larger):
            is_weak = self._are_weak(current, terms)
            together = current.union(terms[is_weak].tolist())
            self._fit_by_newton([*compress(larger, ~is_weak), together], current)
        floors = np.zeros(len(self.starts))
        for subset in self.ends:
            if subset > current:
                floors[list(subset)] = np.maximum(floors[list(subset)], self.known[subset][0])
        best = min(
            (criterion(self.fit([s], current))[0] for s in larger if s in self.known),
            default=np.inf,
        )
        bounds = criterion(np.array([floors[terms], np.full(len(terms), self.known[current][1])]))
        is_open, values = ~(bounds > best + _CLEAR * abs(best)), np.full(len(terms), np.inf)
        values[is_open] = super().best_additions(current, terms[is_open], criterion)
        return values

    def _are_weak(self, current: Subset, terms: Integers) -> Mask:
        """Return the terms that, by the quadratic model, gain less together than the best alone."""
        end = self.ends[current]
        matrix = np.block([[self.hessian, end.score[:, None]], [end.score, end.deviance]])
        model = LeastSquaresSubsets(
            self.encoder, Moments(matrix, 0.0), self.encoder.shift, self.rows
        )
        gains = model.fit([current], current)[0] - model.additions(current, terms)[0]
        order = np.argsort(gains)
        return np.isin(np.arange(len(terms)), order[np.cumsum(gains[order]) < _WEAK * gains.max()])

    def centre(self, near: Subset) -> Vector:
        """Return the coefficients of a subset, if it has been fitted."""
        return self.ends[near].last_point if near in self.ends else self.lane.coefficients

    def start(self, subset: Subset, near: Subset) -> tuple[Lane, PlainStepper] | None:
        """Return where the quadratic model about ``near`` puts the subset; None if unsafe."""
        stepper = PlainStepper(self.factor(subset))
        is_sound = stepper.factor.smallest_pivot > SOUND_PIVOT
        if not (is_sound and self.unsafe.isdisjoint({*subset, -1}) and stepper.renew(self.hessian)):
            return None
        centre, score = self.centre(near), self.ends[near].score if near in self.ends else 0
        point = stepper.factor.solve(self.hessian @ centre + score)
        if self.lane.largest_move(point - centre) > _LONGEST_FIRST_STEP:
            point = stepper.factor.solve(self.hessian @ centre)
        return self.lane.at(point), stepper

    def factor(self, subset: Subset) -> Cholesky:
        """Return the factor of the subset's cross-products."""
        return factorise_subset(
            self.gram, self.columns(subset), self.lane.columns.design.column_shift
        )

    @staticmethod
    def renew_hessians(fits: Iterable["GlmSubsets"], near: Subset) -> None:
        """Give each search a Hessian that is close enough to its fit of ``near`` to steer by."""
        stale = [
            search
            for search in fits
            if search._curved_at is None
            or search.lane.largest_move(search.centre(near) - search._curved_at) > _SAME_CURVATURE
        ]
        lanes = [search.lane.at(search.centre(near)) for search in stale]
        hessians = stale[0].sums.near_hessians(lanes, expected=False) if stale else []
        for search, lane, hessian in zip(stale, lanes, hessians, strict=True):
            search.hessian, search._curved_at = as_matrix(hessian), lane.coefficients


def fit_subsets(wanted: Sequence[tuple[GlmSubsets, Subset]], near: Subset) -> None:
    """Fit each search's subset, in shared passes. One that is not safe here stays unknown."""
    GlmSubsets.renew_hessians(dict.fromkeys(search for search, _ in wanted), near)
    starts = {pair: start for pair in wanted if (start := pair[0].start(pair[1], near))}
    lanes = [lane for lane, _ in starts.values()]
    steppers = [stepper for _, stepper in starts.values()]
    ends = descend(
        wanted[0][0].sums, lanes, steppers, patience=0.3, passes=MOST_PASSES, near=_NEAR_ENOUGH
    )
    for ((fits, subset), (_, stepper)), end in zip(starts.items(), ends, strict=True):
        if end.converged and end.has_precise_deviance:
            # The last step lowers the deviance by what the quadratic model says.
            deviance = end.deviance - end.score @ (end.lane.coefficients - end.last_point)
            fits.known[subset] = deviance / fits.unit, stepper.factor.rank
            fits.ends[subset] = end
