"""Searching the subsets of a model's terms: one step at a time, or by branch and bound."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from math import comb
from typing import Self, TypeAlias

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
from outfold.learners.linear.batch import LinearBatch, in_order, reads_gaps
from outfold.learners.linear.fit import LinearFit, learn_problem, linear_problem
from outfold.learners.linear.glm import GlmLearner
from outfold.learners.linear.multinomial import ONE_AT_A_TIME
from outfold.learners.linear.shared_design import FitDesign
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
    GlmSubsets,
    LeastSquaresSubsets,
    Subset,
    SubsetFits,
    SubsetsAlone,
    factorise_subset,
)
from outfold.metrics.loss import lowest
from outfold.solvers.cholesky import Cholesky, as_matrix
from outfold.solvers.families import has_dispersion, misfit
from outfold.solvers.glm import peel_levels
from outfold.solvers.least_squares import moments_of
from outfold.solvers.newton import WARM_PATIENCE, PlainStepper, descend, deviances_by_cell
from outfold.solvers.solution import solution_from
from outfold.terms.encoder import Encoder
from outfold.terms.formula import Formula

DIRECTIONS = ("forward", "backward", "both")
_MOST_TERMS = 2_000
_MOST_TERMS_BY_CV = 200

LARGEST_TUNED_SIZE = 32


@lru_cache(maxsize=8)
def hierarchy(formula: Formula) -> Mask:
    """Return, for each term, the terms inside it, without which it may not enter."""
    terms = [set(term) for term in formula.terms]
    needs = np.zeros((len(terms), len(terms)), dtype=bool)
    for position, term in enumerate(terms):
        if len(term) > 1:
            needs[position] = [other < term for other in terms]
    return needs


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
        if batch.one_sided():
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
        reasons = batch.one_sided()
        if not (positions := [at for at in range(len(splits)) if at not in reasons]):
            return in_order(len(splits), {}, reasons)
        grams = (
            [batch.moments(at).gram for at in positions]
            if batch.has_moments
            else [*map(as_matrix, batch.sums.grams(batch.lanes(positions)))]
        )
        spans = batch.spans(positions, grams)
        sound = {
            at: gram
            for at, gram, span in zip(positions, grams, spans, strict=True)
            if span and span.complete
        }
        found = (self._by_sweeps if batch.has_moments else self._by_newton)(
            candidates, batch, sound
        )
        whole = [at for at in found if splits.is_whole(at)]
        weights = dict(zip(whole, batch.level_weights(whole), strict=True))
        fits = {
            at: [self._fit(batch.designs[at], *one, weights.get(at)) for one in optima]
            for at, (optima, _) in found.items()
        }
        lost_rank = dict.fromkeys(
            positions, Declined("some folds lose rank or are poorly conditioned")
        )
        return in_order(
            len(splits),
            batch.finish(fits, {at: by_cell for at, (_, by_cell) in found.items()}),
            lost_rank | reasons,
        )

    def _by_sweeps(
        self, candidates: Sequence[Self], batch: LinearBatch, grams: Mapping[int, Matrix]
    ) -> dict[int, "_Found"]:
        found, counts = dict[int, _Found](), batch.splits.totals((), rows_and_prior_weight)[:, 0]
        for at, gram in grams.items():
            moments, design = batch.moments(at), batch.designs[at]
            fits = LeastSquaresSubsets(
                design.encoder, moments, design.encoder.shift, round(counts[at])
            )
            subsets = self.search(candidates, fits)
            factors = [
                factorise_subset(gram, fits.columns(subset), design.encoder.shift)
                for subset in subsets
            ]
            points = [moments.solve(factor) for factor in factors]
            found[at] = (
                list(zip(subsets, factors, points, strict=True)),
                batch.squared_errors(at, np.array(points)),
            )
        return found

    def _by_newton(
        self, candidates: Sequence[Self], batch: LinearBatch, grams: Mapping[int, Matrix]
    ) -> dict[int, "_Found"]:
        searches = {at: GlmSubsets(self.model, batch, at, gram, ()) for at, gram in grams.items()}
        chosen, waiting = dict[int, list[Subset]](), list(searches)
        while waiting:  # From the last, which is the fit to all rows: it resembles every fold.
            fits = searches[at := waiting.pop()]
            fits.company = [searches[other] for other in waiting]
            with caught_warnings() as caught:
                subsets = self.search(candidates, fits)
                fits.fit(subsets, subsets[-1])
            if not caught and all(subset in fits.ends for subset in subsets):
                chosen[at] = subsets
        picks = [(searches[at], subset) for at, subsets in chosen.items() for subset in subsets]
        steppers = [PlainStepper(fits.factor(subset)) for fits, subset in picks]
        for stepper, (fits, _) in zip(steppers, picks, strict=True):
            stepper.renew(fits.hessian)
        lanes = [fits.ends[subset].lane for fits, subset in picks]
        ends = iter(descend(batch.sums, lanes, steppers, patience=WARM_PATIENCE, passes=40))
        found = dict[int, _Found]()
        for at, subsets in chosen.items():
            of_split = list(islice(ends, len(subsets)))
            if all(end.converged for end in of_split):
                factors = map(searches[at].factor, subsets)
                optima = zip(
                    subsets, factors, (end.lane.coefficients for end in of_split), strict=True
                )
                found[at] = list(optima), deviances_by_cell(of_split)
        return found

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


_Found: TypeAlias = tuple[list[tuple[Subset, Cholesky, Vector]], Matrix | None]
"""Each candidate's subset, factor and coefficients in one split; and its deviances by cell."""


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
            formulas = [formula.with_terms(formula.terms[t] for t in sorted(s)) for s in subsets]
            learners = [self.model.with_formula(one) for one in formulas]
            scores = inner_scores(learners, [*map(str, formulas)], train, folds, setting)
            return np.array([score.mean for score in scores])

        def of_additions(current: Subset, terms: Integers) -> Vector:
            return of_subsets([current | {term} for term in terms.tolist()], current)

        subset = step_through(formula, self.direction, of_subsets, of_additions)
        return Winner(*on_terms(self.model, subset))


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
