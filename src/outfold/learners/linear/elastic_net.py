"""The elastic net with a given penalty, and its paths through all folds."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.base.errors import FitError, ModelError
from outfold.base.reasons import Failed, NoFit
from outfold.base.threads import map_threads, one_blas_thread
from outfold.data.dataset import Dataset
from outfold.engine.fitted import Fitted
from outfold.engine.learner import Learner, LeftOut, Setting, SplitResult, Splits
from outfold.learners.linear.batch import CONSTANT, NOT_FINITE, LinearBatch, in_order, with_gaps
from outfold.learners.linear.fit import LinearFit, learn_problem, path_choices, path_solutions
from outfold.learners.linear.leave_one_out import has_fixed_columns, ridge_left_out
from outfold.learners.linear.maximum_likelihood import with_theta
from outfold.learners.linear.multinomial import (
    ONE_AT_A_TIME,
    check_classes,
    class_grid,
    fit_class_path,
)
from outfold.metrics.checks import require_modelled
from outfold.solvers.cholesky import as_matrix, factorise_columns
from outfold.solvers.dispersion import fit_theta
from outfold.solvers.elastic_net import (
    fit_path,
    glm_paths,
    grid_from,
    least_squares_path,
    penalty_grid,
)
from outfold.solvers.newton import (
    COLD_PATIENCE,
    Descent,
    Lane,
    PlainStepper,
    descend,
    deviances_by_cell,
)
from outfold.solvers.objective import Objective
from outfold.solvers.penalty import Gaps, Mix, NetPrior
from outfold.solvers.problem import Problem
from outfold.solvers.solution import Solution
from outfold.terms.encoder import Encoder, check_width
from outfold.terms.formula import Formula

_MOST_CELLS = 1e9
_NEAR_FOR_SCORES = 1e-5  # Held-out losses are then right to about eight digits.


@dataclass(frozen=True)
class NetLearner(Learner):
    """A GLM with an elastic-net penalty. Every level of a factor has a column."""

    formula: Formula
    objective: Objective
    mix: Mix
    penalty: float

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return (self.formula,)

    def with_formula(self, formula: Formula) -> Self:
        return replace(self, formula=formula)

    def check(self, data: Dataset, setting: Setting) -> None:
        if not self.formula.intercept:
            raise ModelError("A penalised model keeps a free intercept. Remove the 0 or -1.")
        for call in self.formula.penalised:
            raise ModelError(
                f"{call} has a penalty of its own, so it cannot be in the elastic net. Use a "
                "plain formula, or ns() and factor()."
            )
        if not data.kind.predicts_one_number:
            check_classes(self.formula, self.objective, data, net=True)
            return
        require_modelled(self.formula, self.objective.family, data)
        check_width(self.formula, data.features, int(max(_MOST_CELLS / len(data), 10_000)))

    def batch_key(self) -> Hashable:
        # A path has one family, so a family that is fitted needs a path for each penalty.
        return replace(self, penalty=0.0) if self.objective.family.is_fixed else self

    def fit(self, train: Dataset, setting: Setting) -> Fitted:
        return self.fit_together([self], train, setting)[0]

    @one_blas_thread()
    def fit_together(
        self, candidates: Sequence[Self], train: Dataset, setting: Setting
    ) -> Sequence[Fitted]:
        penalties, steps = _falling(candidates)
        if not train.kind.predicts_one_number:
            fits = fit_class_path(self.formula, self.mix, penalties, train)
            return [fits[step] for step in steps]
        encoder, problem = learn_problem(self.formula, self.objective, train)
        problem = with_gaps(problem, encoder, train)

        def solve(with_theta: Problem) -> Solution:
            return path_solutions(
                fit_path(with_theta, self.mix, penalties), with_theta.design, None
            )[0]

        problem = fit_theta(problem, train.features.exposure, solve)
        path = fit_path(problem, self.mix, penalties)[steps]
        weights = problem.design.level_weights(train.weight)
        return [
            fit.with_spread_of(problem, train, setting)
            for fit in self._fits(encoder, problem, path, weights)
        ]

    def _fits(
        self, encoder: Encoder, problem: Problem, path: Matrix, level_weights: Vector | None
    ) -> list[LinearFit]:
        pairs = zip(
            path_solutions(path, problem.design, level_weights),
            path_choices(encoder, self.mix, path),
            strict=True,
        )
        fitted_theta = not self.objective.family.is_fixed
        return [
            LinearFit(encoder, solution, problem.objective, False, fitted_theta, chosen)
            for solution, chosen in pairs
        ]

    @property
    def has_fast_route(self) -> bool:
        return True

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitResult]:
        if not splits.rows.sample.kind.predicts_one_number:
            return [ONE_AT_A_TIME] * len(splits)
        batch = LinearBatch(self.formula, self.objective, splits, net=True, eliminate=False)
        if (reason := batch.obstacle()) is not None:
            return [reason] * len(splits)
        reasons = dict.fromkeys(batch.one_sided(levels=False), Failed(CONSTANT))
        positions = [at for at in range(len(splits)) if at not in reasons]
        penalties, steps = _falling(candidates)
        paths = (
            (self._gram_paths if batch.has_moments else self._newton_paths)(
                batch, positions, penalties
            )
            if positions
            else {}
        )
        fits, deviances = {}, dict[int, Matrix | None]()
        has_levels = bool(batch.designs[0].few.design.coded)
        weights = (
            dict(zip(paths, batch.level_weights(list(paths)), strict=True)) if has_levels else {}
        )
        for at, (path, by_cell, objective) in paths.items():
            design, level_weights = batch.designs[at], weights.get(at)
            if (
                level_weights is not None
                and not splits.is_whole(at)
                and level_weights[design.encoder.layout.named].all()
            ):
                level_weights = None
            fits[at] = self._fits(
                design.encoder, replace(design.few, objective=objective), path[steps], level_weights
            )
            deviances[at] = None if by_cell is None else by_cell[steps]
        return in_order(
            len(splits),
            batch.finish(fits, deviances),
            dict.fromkeys(positions, NOT_FINITE) | reasons,
        )

    def _gram_paths(
        self, batch: LinearBatch, positions: Sequence[int], penalties: Sequence[float]
    ) -> dict[int, "_Path"]:
        gaps = dict(zip(positions, batch.gaps(positions), strict=True))

        def of_fit(at: int) -> _Path:
            moments = batch.moments(at)
            path = least_squares_path(
                batch.designs[at].few.design,
                moments,
                self.mix,
                _prior(gaps[at], moments.gram),
                penalties,
            )
            return path, batch.squared_errors(at, path), self.objective

        work = len(positions) * len(penalties) * len(batch.moments(positions[0]).matrix) ** 2
        return dict(zip(positions, map_threads(of_fit, positions, work), strict=True))

    def _newton_paths(
        self, batch: LinearBatch, positions: Sequence[int], penalties: Sequence[float]
    ) -> dict[int, "_Path"]:
        lanes, near = batch.lanes(positions), 0.0
        grams = [*map(as_matrix, batch.sums.grams(lanes))]
        priors = [*map(_prior, batch.gaps(positions), grams)]
        if batch.splits.for_scores and self.objective.link.unitless:
            # A score depends on how far the rows move on average, and not on the furthest.
            sizes = (np.sqrt(gram.diagonal() / gram[0, 0]) for gram in grams)
            lanes = [replace(lane, reach=one) for lane, one in zip(lanes, sizes, strict=True)]
            near = _NEAR_FOR_SCORES
        steps = glm_paths(batch.sums, lanes, grams, self.mix, priors, penalties, near)

        def solve(lanes: Sequence[Lane], indices: Sequence[int]) -> list[Descent]:
            their_grams = [grams[index] for index in indices]
            their_priors = [priors[index] for index in indices]
            return glm_paths(batch.sums, lanes, their_grams, self.mix, their_priors, penalties)[0]

        steps[0] = with_theta(batch.sums, steps[0], solve)  # If fitted, it has the only penalty.
        paths = {}
        for at, ends in zip(positions, zip(*steps, strict=True), strict=True):
            if all(end.converged for end in ends):
                points = np.array([end.lane.coefficients for end in ends])
                paths[at] = points, deviances_by_cell(ends), ends[0].lane.objective
        return paths

    def leave_one_out(
        self, candidates: Sequence[Self], splits: Splits
    ) -> Sequence[LeftOut] | NoFit | None:
        is_ridge = self.mix == Mix(0.0, standardize=False) and self.objective.is_least_squares
        if not is_ridge or self.formula.scale or not has_fixed_columns(self.formula, splits):
            return None
        return ridge_left_out(
            self.formula, self.objective, [one.penalty for one in candidates], splits
        )

    def grid(self, splits: Splits) -> list[float]:
        """Return the penalties among which to tune, from the one training set in ``splits``."""
        if not splits.rows.sample.kind.predicts_one_number:
            return class_grid(self.formula, self.mix, splits.training(0)[0].sample)
        if splits.rows.in_memory:  # From the rows themselves, the columns may be any number.
            return penalty_grid(
                learn_problem(self.formula, self.objective, splits.training(0)[0].sample)[1],
                self.mix,
            )
        batch = LinearBatch(self.formula, self.objective, splits, net=True, eliminate=False)
        if batch.one_sided(levels=False):
            raise FitError(CONSTANT)
        design, (lane,) = batch.designs[0], batch.lanes([0])
        gram = as_matrix(batch.sums.grams([lane])[0])
        hessian = as_matrix(batch.sums.hessians([lane], expected=True)[0])
        intercept = factorise_columns(hessian, np.zeros(1, dtype=np.intp), 0)
        assert intercept is not None
        (end,) = descend(
            batch.sums, [lane], [PlainStepper(intercept)], patience=COLD_PATIENCE, passes=40
        )
        if self.mix.l1_ratio:
            scales = self.mix.scales(design.few.design, lane.weight, gram[0], gram.diagonal())
            unit = (np.abs(end.score) / np.where(scales > 0, scales, np.inf)).max() / lane.weight
        else:
            unit = batch.sums.hessians([end.lane], expected=True)[0].diagonal()[0] / lane.weight
        # A fold has no column for a level that it lacks.
        present = (batch.level_weights([0])[0] > 0) | ~design.encoder.layout.named
        if not (self.mix.l1_ratio or self.mix.standardize):
            unit *= np.square(
                Mix().scales(design.few.design, lane.weight, gram[0], gram.diagonal())[present]
            ).mean()
        return grid_from(float(unit), self.mix, present.sum() / splits.rows.size)


_Path: TypeAlias = tuple[Matrix, Matrix | None, Objective]
"""One fit's coefficients and deviances by cell, with a row for each penalty; and its objective."""


def _prior(gaps: Gaps | None, gram: Matrix) -> NetPrior:
    return NetPrior.flat(len(gram)) if gaps is None else gaps.net_prior(gram.diagonal(), gram[0, 0])


def _falling(candidates: Sequence[NetLearner]) -> tuple[list[float], list[int]]:
    """Return the distinct penalties from the largest, and each candidate's step among them."""
    penalties = sorted({learner.penalty for learner in candidates}, reverse=True)
    step_of = {penalty: step for step, penalty in enumerate(penalties)}
    return penalties, [step_of[learner.penalty] for learner in candidates]
