"""The elastic net with a given penalty, on all terms but those that are free, smooth or random."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.base.errors import FitError, ModelError
from outfold.base.reasons import Declined, Failed, NoFit
from outfold.base.threads import one_blas_thread
from outfold.data.dataset import Dataset
from outfold.engine.fitted import Fitted
from outfold.engine.learner import FormulaLearner, Setting, SplitResult, Splits
from outfold.engine.outcome import WorkRecord
from outfold.engine.rows import MemoryRows
from outfold.learners.linear.batch import LinearBatch, in_order
from outfold.learners.linear.cox import check_cox, modelled_rows, with_baseline
from outfold.learners.linear.fit import LinearFit, learn_problem
from outfold.learners.linear.gaps import with_gaps
from outfold.learners.linear.leave_one_out import has_fixed_columns, ridge_left_out
from outfold.learners.linear.multinomial import (
    ONE_AT_A_TIME,
    check_classes,
    class_grid,
    fit_class_path,
)
from outfold.learners.linear.net_paths import (
    NetPath,
    NetPaths,
    path_choices,
    path_solutions,
    unbounded,
)
from outfold.learners.linear.separation import one_sided_level
from outfold.learners.linear.spans import with_random_levels_seen
from outfold.metrics.checks import require_modelled, require_one_number
from outfold.solvers.fitting.elastic_net import fit_path, penalty_grid
from outfold.solvers.fitting.glm import not_converged, peel_levels
from outfold.solvers.fitting.theta import fit_theta
from outfold.solvers.matrices.cholesky import WIDEST_SQUARE
from outfold.solvers.matrices.design import Design
from outfold.solvers.objective import Objective
from outfold.solvers.penalty import Mix, Net
from outfold.solvers.problem import Problem
from outfold.solvers.solution import Solution
from outfold.terms.encoder import Encoder, check_width, term_widths
from outfold.terms.formula import Crossing, Formula
from outfold.terms.functions import direction_of

_MOST_CELLS = 1e9  # Rows times columns: 8 GB, since a wide design is expanded.


@dataclass(frozen=True)
class NetLearner(FormulaLearner):
    """A GLM with an elastic-net penalty. Every level of a factor has a column.

    The net leaves the ``free`` terms alone, and smooth and random terms to their own penalties.
    """

    objective: Objective
    mix: Mix
    penalty: float
    free: tuple[Crossing, ...] = ()

    def check(self, data: Dataset, setting: Setting) -> None:
        if not self.formula.intercept:
            raise ModelError(
                "A lasso, ridge or elastic net always has a free intercept, which is not "
                "penalised. Remove the 0 or -1 from the formula."
            )
        if self.free:
            require_one_number("free", data)
        require_modelled(self.formula, self.objective.family, data)
        if not data.kind.predicts_one_number:
            check_classes(self.formula, self.objective, data, net=True)
            return
        if self.formula.penalised:
            _check_beside_net(self.formula, data)
            check_cox(self.objective, self.formula, data)
        else:
            check_width(
                self.formula, data.features, int(max(_MOST_CELLS / len(data), WIDEST_SQUARE))
            )

    def net_of(self, encoder: Encoder) -> Net:
        """Return the net on the columns of a fit."""
        if not (self.free or self.formula.penalised):
            return Net.on_all(len(encoder.term_of), self.mix)
        free, penalised = {*map(_labels, self.free)}, set(self.formula.penalised)
        in_net = [
            penalised.isdisjoint(term) and _labels(term) not in free
            for term in encoder.formula.terms
        ]
        return Net(np.flatnonzero(np.array([*in_net, False])[encoder.term_of]), self.mix)

    def batch_key(self) -> Hashable:
        return replace(self, penalty=0.0)

    def fit(self, train: Dataset, setting: Setting) -> Fitted:
        return self.fit_together([self], train, setting)[0]

    @one_blas_thread()
    def fit_together(
        self, candidates: Sequence[Self], train: Dataset, setting: Setting
    ) -> Sequence[Fitted]:
        penalties, steps = _falling(candidates)
        train = modelled_rows(self.objective, train)
        if not train.kind.predicts_one_number:
            fits = fit_class_path(self.formula, self.mix, penalties, train)
            return [fits[step] for step in steps]
        if self.formula.penalised:
            return self._fit_with_smooths(candidates, train, setting)
        encoder, problem, net = self._problem(train)
        if self.objective.family.is_fixed:
            path = NetPath(
                fit_path(problem, net, penalties), None, [self.objective] * len(penalties)
            )
        else:
            path = _path_with_thetas(problem, net, penalties, train.features.exposure)
        weights = problem.design.level_weights(train.weight)
        return [
            with_baseline(fit, problem, train).with_spread_of(
                replace(problem, objective=fit.objective), train, setting
            )
            for fit in self._fits(encoder, problem.design, path, steps, weights)
        ]

    def _problem(self, train: Dataset) -> tuple[Encoder, Problem, Net]:
        """Return the arrays of these rows, unless a free level would have an infinite effect."""
        encoder, problem = learn_problem(self.formula, self.objective, train)
        problem, net = with_gaps(problem, encoder, train), self.net_of(encoder)
        if self.free:
            _, limits = peel_levels(problem.design, self.objective.edge(problem.y), problem.gaps)
            if limits and (is_infinite := (limits[0] != 0) & net.outside(len(limits[0]))).any():
                reason = one_sided_level(encoder, int(is_infinite.argmax()))
                raise FitError(unbounded(reason).reason)
        return encoder, problem, net

    def _fit_with_smooths(
        self, candidates: Sequence[Self], train: Dataset, setting: Setting
    ) -> Sequence[Fitted]:
        """Return the fits from a batch of one training set, as REML needs."""
        (result,) = self._fit_batch(
            candidates, self._batch(Splits.of_all(MemoryRows(train), setting))
        )
        if isinstance(result, Failed):
            raise FitError(result.reason)
        if isinstance(result, Declined):
            raise not_converged(self.objective)
        return result.fits

    def _fits(
        self,
        encoder: Encoder,
        design: Design,
        path: NetPath,
        steps: list[int],
        level_weights: Vector | None,
    ) -> list[LinearFit]:
        """Return the fit at each of the ``steps`` along a path."""
        points, fitted_theta = path.coefficients[steps], not self.objective.family.is_fixed
        fits = [
            LinearFit(encoder, solution, path.objectives[step], False, fitted_theta, chosen)
            for step, solution, chosen in zip(
                steps,
                path_solutions(points, design, level_weights),
                path_choices(encoder, self.mix, points),
                strict=True,
            )
        ]
        if path.freedom is None:
            return fits
        # The net's columns count one each unless they are zero, as they do without smooths.
        freedoms = np.tile(path.freedom, (len(points), 1))
        in_net = self.net_of(encoder).columns
        freedoms[:, in_net] = points[:, in_net] != 0
        return [replace(fit, freedom=freedom) for fit, freedom in zip(fits, freedoms, strict=True)]

    @property
    def has_fast_route(self) -> bool:
        return True

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitResult]:
        if not splits.rows.sample.kind.predicts_one_number:
            return [ONE_AT_A_TIME] * len(splits)
        batch = self._batch(splits)
        if (reason := batch.obstacle()) is not None:
            return [reason] * len(splits)
        return self._fit_batch(candidates, batch)

    def _batch(self, splits: Splits) -> LinearBatch:
        return LinearBatch(self.formula, self.objective, splits, net=True, eliminate=False)

    def _fit_batch(self, candidates: Sequence[Self], batch: LinearBatch) -> list[SplitResult]:
        penalties, steps = _falling(candidates)
        paths, reasons = dict[int, NetPath](), dict[int, NoFit]()
        for position, path in enumerate(NetPaths(batch, self.net_of).follow(penalties)):
            if isinstance(path, NetPath):
                paths[position] = path
            else:
                reasons[position] = path
        fits, deviances = {}, dict[int, Matrix | None]()
        for (position, path), weights in zip(
            paths.items(), _weights_for_unseen(batch, list(paths)), strict=True
        ):
            design = batch.designs[position]
            fits[position] = self._fits(design.encoder, design.few.design, path, steps, weights)
            deviances[position] = None if path.deviances is None else path.deviances[steps]
        return in_order(len(batch.splits), batch.finish(fits, deviances), reasons)

    def leave_one_out(
        self, candidates: Sequence[Self], splits: Splits, *, with_whole: bool
    ) -> Sequence[WorkRecord] | NoFit | None:
        is_ridge = self.mix == Mix(0.0, standardize=False) and self.objective.is_least_squares
        if not is_ridge or self.free or self.formula.scale:
            return None
        if not has_fixed_columns(self.formula, splits):
            return None
        return ridge_left_out(
            self.formula, self.objective, [ridge.penalty for ridge in candidates], splits
        )

    def grid(self, splits: Splits) -> list[float]:
        """Return the penalties among which to tune, from the one training set in ``splits``."""
        if not splits.rows.sample.kind.predicts_one_number:
            return class_grid(self.formula, self.mix, splits.training(0)[0].sample)
        if splits.rows.can_refit:
            train = splits.training(0)[0]
            if not self.formula.penalised:  # From the rows themselves, any width will do.
                return penalty_grid(*self._problem(modelled_rows(self.objective, train.sample))[1:])
            splits = Splits.of_all(train, splits.setting)
        return NetPaths(self._batch(splits), self.net_of).grid()


def _path_with_thetas(
    problem: Problem, net: Net, penalties: Sequence[float], exposure: Vector | None
) -> NetPath:
    """Return the path on which each penalty has its own theta, fitted afresh."""

    def solve(penalty: float, trial: Problem) -> Solution:
        return path_solutions(fit_path(trial, net, [penalty]), trial.design, None)[0]

    settled = [fit_theta(problem, exposure, partial(solve, penalty)) for penalty in penalties]
    points = [solution.estimates for solution in map(solve, penalties, settled)]
    return NetPath(np.array(points), None, [trial.objective for trial in settled])


def _labels(term: Crossing) -> frozenset[str]:
    """Return what identifies a term in any order, even once a band has become a column."""
    return frozenset(variable.label for variable in term)


def _check_beside_net(formula: Formula, data: Dataset) -> None:
    """Refuse the smooth and random terms that cannot be fitted beside a net."""
    if monotone := [call for call in formula.penalised if direction_of(call)]:
        raise ModelError(
            f"{monotone[0]} cannot be kept monotone beside a lasso, ridge or elastic net. Remove "
            "monotone, or use a plain formula."
        )
    check_width(formula, data.features)
    if (width := 1 + sum(term_widths(formula, data.features))) > WIDEST_SQUARE:
        raise ModelError(
            f"The formula has {width:,} columns, and the limit for a lasso, ridge or elastic net "
            f"with {formula.penalised[0]} is {WIDEST_SQUARE:,}. Write ns() for s() and "
            "credibility() for random()."
        )


def _weights_for_unseen(batch: LinearBatch, positions: Sequence[int]) -> list[Vector | None]:
    """Return each fit's weight at each level; None if it will meet no level that it lacks."""
    if not batch.designs[0].few.design.coded:
        return [None] * len(positions)
    by_fit = list[Vector | None]()
    for position, weights in zip(positions, batch.level_weights(positions), strict=True):
        encoder = batch.designs[position].encoder
        weights = with_random_levels_seen(weights, encoder)
        may_lack = batch.splits.is_whole(position) or not weights[encoder.layout.named].all()
        by_fit.append(weights if may_lack else None)
    return by_fit


def _falling(candidates: Sequence[NetLearner]) -> tuple[list[float], list[int]]:
    """Return the distinct penalties from the largest, and each candidate's step among them."""
    penalties = sorted({learner.penalty for learner in candidates}, reverse=True)
    step_of = {penalty: step for step, penalty in enumerate(penalties)}
    return penalties, [step_of[learner.penalty] for learner in candidates]
