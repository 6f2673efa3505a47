"""What stepwise and best-subset searches share: hierarchy, refitting and the fast route."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Self, TypeAlias

import numpy as np

from outfold.arrays import Mask, Matrix, Vector
from outfold.data.dataset import Dataset
from outfold.engine.learner import NO_ROUTE, Wrapper
from outfold.engine.setting import Setting
from outfold.engine.splits import SplitFit, Splits, rows_and_prior_weight
from outfold.linear.batch import LinearBatch, in_order
from outfold.linear.classes import ONE_AT_A_TIME
from outfold.linear.fit import LinearFit, learn_problem, linear_problem
from outfold.linear.gaps import reads_gaps
from outfold.linear.glm import GlmLearner
from outfold.linear.shared_design import FitDesign
from outfold.rows import MemoryRows
from outfold.selection.inner import Chosen
from outfold.selection.screen import fit_terms, on_terms
from outfold.selection.subset_fits import (
    GlmSubsets,
    LeastSquaresSubsets,
    Subset,
    SubsetFits,
    SubsetsAlone,
    factorise_subset,
)
from outfold.solvers.bordered import as_matrix
from outfold.solvers.cholesky import Cholesky
from outfold.solvers.least_squares import moments_of
from outfold.solvers.newton import WARM_PATIENCE, PlainStepper, descend, deviances_by_cell
from outfold.solvers.separation import peel_levels
from outfold.solvers.solution import solution_from
from outfold.terms.encoder import Encoder
from outfold.terms.formula import Formula
from outfold.threads import one_blas_thread
from outfold.warned import caught_warnings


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
class TermSearch(Wrapper):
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
        if len(train.classes) > 2:
            return SubsetsAlone(model, Encoder.learn(model.formula, train.features)[0], whole)
        if model.objective.family.fits_theta:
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

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitFit | str]:
        if len(splits.rows.sample.classes) > 2:
            return [ONE_AT_A_TIME] * len(splits)
        formula, objective = self.model.formula, self.model.objective
        is_safe = objective.is_least_squares or (
            objective.has_positive_curvature and formula.intercept
        )
        is_shrunk = not self.model.is_plain or reads_gaps(formula, splits.rows.catalogue)
        if is_shrunk or not is_safe or objective.family.fits_theta:
            return ["each subset of its terms must be fitted by itself"] * len(splits)
        batch = LinearBatch(formula, objective, splits, eliminate=False)
        if reason := batch.obstacle() or (
            NO_ROUTE if objective.is_least_squares and not batch.has_moments else None
        ):
            return [reason] * len(splits)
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
        lost_rank = dict.fromkeys(positions, "some folds lose rank or are poorly conditioned")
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
