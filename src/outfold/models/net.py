"""The elastic net with a given penalty, and its paths through all folds."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.data.dataset import Dataset
from outfold.engine.learner import Choices, Learner, Setting
from outfold.engine.shortcut import Job, Shortcut
from outfold.errors import ModelError
from outfold.models.checks import require_modelled
from outfold.models.linear import LinearFit, linear_problem
from outfold.models.shortcuts.gram import FoldMoments, Gram
from outfold.models.shortcuts.leverage import RidgeLeverage
from outfold.models.shortcuts.newton import NOT_FINITE
from outfold.models.shortcuts.record import Recorder, SplitFits, train_and_overall
from outfold.models.shortcuts.shared_design import LinearShortcut, train_weight, vanished_levels
from outfold.solvers.cells import combine, cross_products
from outfold.solvers.design import Design
from outfold.solvers.glm import Problem
from outfold.solvers.likelihood import fit_theta
from outfold.solvers.net import Mix, glm_paths, least_squares_path
from outfold.solvers.net_rows import fit_path
from outfold.solvers.objective import Objective
from outfold.solvers.solution import Solution, fill_unseen
from outfold.terms.encoder import Encoder, check_width
from outfold.terms.formula import Formula
from outfold.threads import one_blas_thread

_MOST_CELLS = 1e9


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
        require_modelled(self.formula, self.objective.family, data)
        check_width(self.formula, data.features, int(max(_MOST_CELLS / len(data), 10_000)))

    def kin(self) -> Hashable | None:
        return None if self.objective.family.fits_theta else replace(self, penalty=0.0)

    def fit(self, train: Dataset, setting: Setting) -> LinearFit:
        return self.fit_kin([self], train, setting)[0]

    @one_blas_thread()
    def fit_kin(self, kin: Sequence[Self], train: Dataset, setting: Setting) -> list[LinearFit]:
        encoder, problem = linear_problem(self.formula, self.objective, train)
        penalties, places = falling(kin)

        def solve(own: Problem) -> Solution:
            return path_solutions(fit_path(own, self.mix, penalties), own.design, None)[0]

        if fits_theta := self.objective.family.fits_theta:
            problem = fit_theta(problem, train.features.exposure, solve)
        path = fit_path(problem, self.mix, penalties)[places]
        solutions = path_solutions(path, problem.design, problem.design.level_weights(train.weight))
        fits = (LinearFit.of(encoder, problem, solution, setting.loss) for solution in solutions)
        return [
            replace(fit, maximised=False, fitted_theta=fits_theta, chosen=chosen)
            for fit, chosen in zip(fits, path_choices(encoder, self.mix, path), strict=True)
        ]

    def shortcuts(self) -> Sequence[Shortcut]:
        if not self.objective.is_least_squares:
            return (NewtonPath(self.formula, self.objective, self.mix),)
        gram = GramPath(self.formula, self.objective, self.mix)
        if self.mix == Mix(0.0, standardize=False) and not self.formula.log_response:
            return RidgeLeverage(self.formula, self.objective), gram
        return (gram,)

    def fit_moments(self, kin: Sequence[Self], fold: FoldMoments) -> SplitFits:
        """Return the path on one fold's cross-products."""
        penalties, places = falling(kin)
        path = least_squares_path(fold.moments, self.mix, penalties)[places]
        design, weights = fold.whole.problem.design, None
        if vanished_levels(fold.moments.gram, np.diagonal(fold.whole.moments.gram)).any():
            weights = design.level_weights(fold.weight())
        choices = path_choices(fold.whole.encoder, self.mix, path)
        return SplitFits(path_solutions(path, design, weights), None, choices, maximised=False)


def falling(kin: Sequence[NetLearner]) -> tuple[list[float], list[int]]:
    """Return the distinct penalties from the largest, and each model's place among them."""
    penalties = sorted({learner.penalty for learner in kin}, reverse=True)
    place_of = {penalty: place for place, penalty in enumerate(penalties)}
    return penalties, [place_of[learner.penalty] for learner in kin]


def path_solutions(path: Matrix, design: Design, level_weights: Vector | None) -> list[Solution]:
    """Return a solution for each point. Without ``level_weights``, no level is unseen."""
    if level_weights is None:
        return [Solution(point, point) for point in path]
    filled, unseen = fill_unseen(path, design, level_weights), level_weights == 0
    return [Solution(a, b, unseen=unseen) for a, b in zip(filled, path, strict=True)]


def path_choices(encoder: Encoder, mix: Mix, path: Matrix) -> list[Choices]:
    """Return the terms that are nonzero at each point."""
    if not mix.l1_ratio:
        return [{}] * len(path)
    labels = np.array(encoder.formula.labels, dtype=object)
    starts = np.flatnonzero(np.diff(encoder.term_of)) + 1
    kept = np.logical_or.reduceat(path != 0, starts, axis=1) if len(starts) else path[:, :0] != 0
    return [{"terms": labels[own].tolist()} for own in kept]


@dataclass(frozen=True)
class GramPath(Gram):
    """Least-squares paths on each fold's cross-products."""

    penalised = True


@dataclass(frozen=True)
class NewtonPath(LinearShortcut):
    """The paths of all folds of a GLM together."""

    mix: Mix

    name = "newton"
    penalised = True

    def run_shared(self, job: Job, encoder: Encoder, problem: Problem) -> str | None:
        design, (penalties, places) = problem.design, falling(job.learners)
        for batch in job.folds.batches(job.pending):
            sums, grams = (
                problem.rows(batch.cells),
                cross_products(design, problem.weight, batch.cells),
            )
            train = batch.cells.train
            means = (train @ sums.cell_response) / (train @ sums.cell_weight)
            varied = np.flatnonzero(problem.objective.pull(means) == 0).tolist()
            if not varied:
                continue
            starts = np.array([problem.cold_start(train_weight(problem, batch, k)) for k in varied])
            descents = glm_paths(sums, grams, train[varied], starts, self.mix, penalties)
            fits, everywhere = {}, np.einsum("cjj->j", grams)
            for at, place in enumerate(varied):
                if not all(descent.converged[at] for descent in descents):
                    continue
                path = np.array([descents[i].coefficients[at] for i in places])
                by_cell = np.array([descents[i].deviance[at] for i in places])
                weights = None
                if vanished_levels(combine(grams, train[place]), everywhere).any():
                    weights = design.level_weights(train_weight(problem, batch, place))
                fits[place] = SplitFits(
                    path_solutions(path, design, weights),
                    train_and_overall(by_cell, train[place]),
                    path_choices(encoder, self.mix, path),
                    maximised=False,
                )
            Recorder(job, encoder, problem).record(batch, fits)
        return NOT_FINITE
