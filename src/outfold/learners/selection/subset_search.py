"""Searching the subsets of a model's terms: what all searches share, and stepwise selection."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.base.errors import FitError, ModelError
from outfold.base.reasons import Declined
from outfold.base.threads import caught_warnings, one_blas_thread
from outfold.data.dataset import Dataset
from outfold.engine.learner import (
    NO_ROUTE,
    Setting,
    SplitResult,
    Splits,
    WrappingLearner,
    rows_and_prior_weight,
)
from outfold.engine.rows import MemoryRows, Rows
from outfold.learners.linear.batch import LinearBatch, in_order
from outfold.learners.linear.cox import modelled_rows
from outfold.learners.linear.fit import LinearFit, learn_problem, linear_problem
from outfold.learners.linear.gaps import reads_gaps
from outfold.learners.linear.glm import GlmLearner
from outfold.learners.linear.multinomial import ONE_AT_A_TIME
from outfold.learners.linear.separation import one_sided_fits
from outfold.learners.linear.shared_design import FitDesign
from outfold.learners.linear.spans import find_spans
from outfold.learners.selection.inner_folds import (
    ChoosingLearner,
    Chosen,
    InnerFolds,
    Winner,
    inner_folds,
    inner_scores,
)
from outfold.learners.selection.screen import fit_terms, on_terms
from outfold.learners.selection.subset_fits import (
    MOST_PASSES,
    GlmSubsets,
    LeastSquaresSubsets,
    Subset,
    SubsetFits,
    SubsetsAlone,
    factorise_subset,
    formula_of,
    row_counts,
)
from outfold.metrics.loss import lowest
from outfold.solvers.families import has_dispersion, misfit
from outfold.solvers.fitting.glm import peel_levels
from outfold.solvers.least_squares import moments_of
from outfold.solvers.matrices.cholesky import Cholesky, as_matrix
from outfold.solvers.newton import WARM_PATIENCE, PlainStepper, descend, deviances_by_cell
from outfold.solvers.solution import solution_from
from outfold.terms.encoder import Encoder
from outfold.terms.formula import Formula

DIRECTIONS = ("forward", "backward", "both")
# Each step fits a model for every term: by a criterion once, and otherwise in each inner fold.
_MOST_TERMS = 2_000
_MOST_TERMS_BY_CV = 200
TIE = 1e-10
"""Fits whose criteria differ by less than this share are equal but for rounding."""


@lru_cache(maxsize=8)
def hierarchy(formula: Formula) -> Mask:
    """Return, for each term, the terms inside it, without which it may not enter."""
    terms = [set(term) for term in formula.terms]
    needs = np.zeros((len(terms), len(terms)), dtype=bool)
    for position, term in enumerate(terms):
        if len(term) > 1:
            needs[position] = [part < term for part in terms]
    return needs


class _SearchResult(NamedTuple):
    """Each candidate's subset, factor and coefficients in one split; and its deviances by cell."""

    optima: list[tuple[Subset, Cholesky, Vector]]
    deviances: Matrix | None


@dataclass(frozen=True)
class TermSearch(WrappingLearner):
    """A GLM on the subset of its terms that a search of the training rows finds."""

    model: GlmLearner

    @abstractmethod
    def search(self, candidates: Sequence[Self], fits: SubsetFits) -> list[Subset]:
        """Return the subset for each of ``candidates``."""

    def check(self, data: Dataset, setting: Setting) -> None:
        self.model.check(data, setting)

    def batch_key(self) -> Hashable:
        return self

    def fit(self, train: Dataset, setting: Setting) -> Chosen:
        return self.fit_together([self], train, setting)[0]

    @one_blas_thread()
    def fit_together(
        self, candidates: Sequence[Self], train: Dataset, setting: Setting
    ) -> list[Chosen]:
        subsets = self.search(candidates, self._subset_fits(train, setting))
        return [fit_terms(self.model, subset, train, setting) for subset in subsets]

    def _subset_fits(self, train: Dataset, setting: Setting) -> SubsetFits:
        """Return the way to fit the model's subsets. Theta is fitted once, on all terms."""
        train = modelled_rows(self.model.objective, train)
        model, whole = self.model, Splits.of_all(MemoryRows(train), setting)
        if not train.kind.predicts_one_number:
            return SubsetsAlone(model, Encoder.learn(model.formula, train.features)[0], whole)
        if not model.objective.family.is_fixed:
            model = replace(model, objective=model.fit_linear(train, setting).objective)
        if model.is_plain and model.objective.is_least_squares:
            encoder, problem = learn_problem(model.formula, model.objective, train)
            moments = moments_of(problem.design, problem.target, problem.weight)
            return LeastSquaresSubsets(encoder, moments, problem.design.column_shift, len(train))
        batch = LinearBatch(model.formula, model.objective, whole, eliminate=not model.is_plain)
        encoder = batch.designs[0].encoder
        if not model.is_plain:
            return SubsetsAlone(model, encoder, whole)
        unsafe = set[int]()
        if one_sided_fits(batch):
            problem = linear_problem(encoder, model.objective, train)
            directions = peel_levels(problem.design, model.objective.edge(problem.y))[1]
            unsafe = set(encoder.term_of[directions[0] != 0].tolist())
        return GlmSubsets(model, batch, 0, as_matrix(batch.sums.grams(batch.lanes([0]))[0]), unsafe)

    @property
    def has_fast_route(self) -> bool:
        return True

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitResult]:
        if not splits.rows.sample.kind.predicts_one_number:
            return [ONE_AT_A_TIME] * len(splits)
        formula, objective = self.model.formula, self.model.objective
        is_safe = objective.is_least_squares or (
            objective.has_positive_curvature and formula.intercept
        )
        is_shrunk = not self.model.is_plain or reads_gaps(formula, splits.rows.catalogue)
        if is_shrunk or not is_safe or not objective.family.is_fixed:
            return [Declined("each subset of its terms must be fitted by itself")] * len(splits)
        batch = LinearBatch(formula, objective, splits, eliminate=False)
        if (obstacle := batch.obstacle()) is not None:
            return [obstacle] * len(splits)
        if objective.is_least_squares and not batch.has_moments:
            return [NO_ROUTE] * len(splits)
        reasons = one_sided_fits(batch)
        positions = [position for position in range(len(splits)) if position not in reasons]
        if not positions:
            return in_order(len(splits), {}, reasons)
        search = self._by_sweeps if batch.has_moments else self._by_newton
        searched = search(candidates, batch, _sound_grams(batch, positions))
        whole = [position for position in searched if splits.is_whole(position)]
        weights = dict(zip(whole, batch.level_weights(whole), strict=True))
        fits = {
            position: [
                self._fit(batch.designs[position], *optimum, weights.get(position))
                for optimum in result.optima
            ]
            for position, result in searched.items()
        }
        deviances = {position: result.deviances for position, result in searched.items()}
        lost_rank = Declined("some folds lose rank or are poorly conditioned")
        reasons = dict.fromkeys(positions, lost_rank) | reasons
        return in_order(len(splits), batch.finish(fits, deviances), reasons)

    def _by_sweeps(
        self, candidates: Sequence[Self], batch: LinearBatch, grams: Mapping[int, Matrix]
    ) -> dict[int, _SearchResult]:
        results, counts = (
            dict[int, _SearchResult](),
            batch.splits.totals((), rows_and_prior_weight)[:, 0],
        )
        for position, gram in grams.items():
            moments, design = batch.moments(position), batch.designs[position]
            fits = LeastSquaresSubsets(
                design.encoder, moments, design.encoder.shift, round(counts[position])
            )
            subsets = self.search(candidates, fits)
            factors = [
                factorise_subset(gram, fits.columns(subset), design.encoder.shift)
                for subset in subsets
            ]
            points = [moments.solve(factor) for factor in factors]
            results[position] = _SearchResult(
                list(zip(subsets, factors, points, strict=True)),
                batch.squared_errors(position, np.array(points)),
            )
        return results

    def _by_newton(
        self, candidates: Sequence[Self], batch: LinearBatch, grams: Mapping[int, Matrix]
    ) -> dict[int, _SearchResult]:
        counts = batch.splits.totals((), row_counts)
        searches = {
            position: GlmSubsets(self.model, batch, position, gram, counts=counts[position])
            for position, gram in grams.items()
        }
        chosen, waiting = dict[int, list[Subset]](), list(searches)
        while waiting:  # From the last, which is the fit to all rows: it resembles every fold.
            position = waiting.pop()
            fits = searches[position]
            fits.other_folds = [searches[fold] for fold in waiting]
            with caught_warnings() as caught:
                subsets = self.search(candidates, fits)
                fits.fit(subsets, subsets[-1])
            if not caught and all(subset in fits.ends for subset in subsets):
                chosen[position] = subsets
        picks = [
            (searches[position], subset)
            for position, subsets in chosen.items()
            for subset in subsets
        ]
        steppers = [PlainStepper(fits.factor(subset)) for fits, subset in picks]
        for stepper, (fits, _) in zip(steppers, picks, strict=True):
            stepper.renew(fits.hessian)
        lanes = [fits.ends[subset].lane for fits, subset in picks]
        ends = iter(
            descend(batch.sums, lanes, steppers, patience=WARM_PATIENCE, passes=MOST_PASSES)
        )
        results = dict[int, _SearchResult]()
        for position, subsets in chosen.items():
            of_split = list(islice(ends, len(subsets)))
            if all(end.converged for end in of_split):
                factors = map(searches[position].factor, subsets)
                optima = zip(
                    subsets, factors, (end.lane.coefficients for end in of_split), strict=True
                )
                results[position] = _SearchResult(list(optima), deviances_by_cell(of_split))
        return results

    def _fit(
        self,
        design: FitDesign,
        subset: Subset,
        factor: Cholesky,
        point: Vector,
        level_weights: Vector | None,
    ) -> LinearFit:
        encoder = design.encoder
        omitted = ~np.isin(encoder.term_of, [-1, *subset])
        solution = solution_from(
            point,
            factor,
            design.few.design,
            None if level_weights is None else level_weights * ~omitted,
        )
        if solution.unseen is not None:  # Terms that were left out have no levels to lack.
            solution = replace(solution, unseen=solution.unseen & ~omitted)
        choices = on_terms(self.model, subset)[1]
        return LinearFit(
            encoder,
            replace(solution, omitted=omitted),
            self.model.objective,
            maximised=False,
            chosen=choices,
        )


def _sound_grams(batch: LinearBatch, positions: list[int]) -> dict[int, Matrix]:
    """Return the cross-products of those splits that keep the full rank of the design."""
    if batch.has_moments:
        grams = [batch.moments(position).gram for position in positions]
    else:
        grams = [*map(as_matrix, batch.sums.grams(batch.lanes(positions)))]
    by_split = zip(positions, grams, find_spans(batch, positions, grams), strict=True)
    return {position: gram for position, gram, span in by_split if span and span.complete}


def step_through(
    formula: Formula,
    direction: str,
    of_subsets: Callable[[list[Subset], Subset], Vector],
    of_additions: Callable[[Subset, Integers], Vector],
) -> Subset:
    """Return the subset at which no single step lowers the criterion.

    ``of_subsets`` gives the criterion of some subsets that resemble another. ``of_additions`` gives
    it for a subset with each of some terms added.
    """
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
        margin = TIE * abs(values[best]) * (1 if best < len(leave) else -1)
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
        family, cost = (
            self.model.objective.family,
            2.0 if self.by == "aic" else np.log(fits.sample_size),
        )

        def criterion(deviances_and_ranks: Matrix) -> Vector:
            deviances, ranks = deviances_and_ranks
            with np.errstate(all="ignore"):
                values = misfit(family, deviances, fits.rows, fits.total) + cost * ranks
            saturated = has_dispersion(family) & (ranks >= fits.rows)
            return np.where(saturated | np.isinf(deviances), np.inf, values)

        subset = step_through(
            self.model.formula,
            self.direction,
            lambda subsets, near: criterion(fits.fit(subsets, near)) if subsets else np.empty(0),
            lambda current, terms: fits.best_additions(current, terms, criterion),
        )
        return [subset] * len(candidates)


@dataclass(frozen=True, eq=False)
class StepwiseByCv(WrappingLearner, ChoosingLearner):
    """Stepwise selection of any model's terms by inner cross-validation."""

    direction: str
    folds: InnerFolds = None

    def check(self, data: Dataset, setting: Setting) -> None:
        _require_few_terms(self.formulas[0], _MOST_TERMS_BY_CV)
        self.model.with_formula(self.formulas[0]).check(data, setting)

    @property
    def has_fast_route(self) -> bool:
        return self.model.has_fast_route

    def choose(self, train: Rows, setting: Setting) -> Winner:
        """Return the model on the terms that do best within the training rows."""
        formula, folds = self.formulas[0], inner_folds(self.folds, train, setting)

        def of_subsets(subsets: list[Subset], near: Subset) -> Vector:
            formulas = [formula_of(subset, formula) for subset in subsets]
            learners = [*map(self.model.with_formula, formulas)]
            scores = inner_scores(learners, [*map(str, formulas)], train, folds, setting)
            return np.array([score.mean for score in scores])

        def of_additions(current: Subset, terms: Integers) -> Vector:
            return of_subsets([current | {term} for term in terms.tolist()], current)

        subset = step_through(formula, self.direction, of_subsets, of_additions)
        return Winner(*on_terms(self.model, subset))
