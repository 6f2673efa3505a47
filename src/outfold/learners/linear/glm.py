"""The GLM, with any smooth and random terms, and its limit where a level has no events.

A level with no events, or only events, has an infinite coefficient, and the others are those of the
remaining rows. Where the rows are not at hand to refit, such levels are found by passes, as
``solvers.glm.peel_levels`` finds them in memory.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from outfold.base.arrays import Mask, Matrix, Vector
from outfold.base.reasons import NoFit
from outfold.base.threads import one_blas_thread
from outfold.data.dataset import Dataset
from outfold.engine.fitted import Fitted
from outfold.engine.learner import Learner, LeftOut, Setting, SplitFit, SplitResult, Splits
from outfold.engine.rows import ReadsColumns
from outfold.folds.folds import Batch
from outfold.learners.linear.batch import LinearBatch, with_gaps
from outfold.learners.linear.fit import LinearFit, learn_problem
from outfold.learners.linear.leave_one_out import (
    approximate_left_out,
    has_fixed_columns,
    least_squares_left_out,
)
from outfold.learners.linear.maximum_likelihood import fit_plain
from outfold.learners.linear.multinomial import ONE_AT_A_TIME, check_classes, fit_classes
from outfold.learners.linear.smooth import fit_smooth, fit_smooth_alone
from outfold.metrics.checks import require_modelled
from outfold.solvers.cholesky import WIDEST_SQUARE, factorise
from outfold.solvers.design import Design
from outfold.solvers.dispersion import fit_theta
from outfold.solvers.glm import fit_glm
from outfold.solvers.objective import Objective
from outfold.terms.encoder import Encoder, LearnedColumns, check_width
from outfold.terms.formula import Crossing, Formula
from outfold.terms.nodes import columns_in


@dataclass(frozen=True)
class GlmLearner(Learner):
    """A GLM fitted by maximum likelihood, with the strengths of any penalised terms by REML."""

    formula: Formula
    objective: Objective

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return (self.formula,)

    def with_formula(self, formula: Formula) -> Self:
        return replace(self, formula=formula)

    def check(self, data: Dataset, setting: Setting) -> None:
        if not data.kind.predicts_one_number:
            check_classes(self.formula, self.objective, data, net=False)
            return
        require_modelled(self.formula, self.objective.family, data)
        check_width(self.formula, data.features, WIDEST_SQUARE)

    @property
    def is_plain(self) -> bool:
        """Whether no term is penalised."""
        return not self.formula.penalised

    def batch_key(self) -> Hashable:
        return self

    @one_blas_thread()
    def fit(self, train: Dataset, setting: Setting) -> Fitted:
        if not train.kind.predicts_one_number:
            return fit_classes(self.formula, train)
        return self.fit_linear(train, setting)

    @one_blas_thread()
    def fit_linear(self, train: Dataset, setting: Setting) -> LinearFit:
        """Return the fit to a response that is a number, or one of two classes."""
        if not self.is_plain:
            return fit_smooth_alone(self.formula, self.objective, train, setting)
        encoder, problem = learn_problem(self.formula, self.objective, train)
        problem = with_gaps(problem, encoder, train)
        fitted_theta = not self.objective.family.is_fixed
        problem = fit_theta(problem, train.features.exposure, fit_glm)
        fit = LinearFit(encoder, fit_glm(problem), problem.objective, fitted_theta=fitted_theta)
        return fit.with_spread_of(problem, train, setting)

    @property
    def has_fast_route(self) -> bool:
        return True

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitResult]:
        if not splits.rows.sample.kind.predicts_one_number:
            return [ONE_AT_A_TIME] * len(splits)
        batch = LinearBatch(self.formula, self.objective, splits)
        if (reason := batch.obstacle()) is not None:
            return [reason] * len(splits)
        fit_all = fit_plain if self.is_plain else fit_smooth
        results = fit_all(batch)
        if not splits.rows.can_refit:
            results = with_limits(batch, results, fit_all)
        return [
            result if isinstance(result, NoFit) else result.repeated(len(candidates))
            for result in results
        ]

    def leave_one_out(
        self, candidates: Sequence[Self], splits: Splits
    ) -> Sequence[LeftOut] | NoFit | None:
        if not splits.rows.sample.kind.predicts_one_number:
            return None
        if not has_fixed_columns(self.formula, splits) or not self.objective.family.is_fixed:
            return None
        if self.objective.is_least_squares and not self.formula.scale:
            left_out = least_squares_left_out(self.formula, self.objective, splits)
        elif not self.objective.is_least_squares and splits.setting.method == "approximate":
            left_out = approximate_left_out(self.formula, self.objective, splits)
        else:
            return None
        return [left_out] * len(candidates) if isinstance(left_out, LeftOut) else left_out


@dataclass(frozen=True, eq=False)
class Separated(ReadsColumns):
    """The step that sets aside the rows at some levels. ``directions`` are in ``levels``' columns.

    If it ``keeps_rows``, they only lose their weight, and so still place a spline's knots.
    """

    levels: Encoder
    learned: LearnedColumns
    keeps_rows: bool
    directions: tuple[Vector, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        sources = (name for call in self.learned.calls for name in columns_in(call))
        return (*self.levels.formula.columns, *sources)

    def remaining(self, data: Dataset) -> tuple[Design, Mask]:
        """Return the rows' columns, and which rows are not separated."""
        design = self.levels.encode(self.learned(data).features).design
        left = data.weight > 0
        for direction in self.directions:
            left &= design.times(direction) == 0
        return design, left

    def __call__(self, data: Dataset) -> Dataset:
        left = self.remaining(data)[1]
        if self.keeps_rows:
            return data.with_weight(data.weight * left)
        return data.take(np.flatnonzero(left))


def with_limits(
    batch: LinearBatch,
    results: Sequence[SplitResult],
    fit_all: Callable[[LinearBatch], Sequence[SplitResult]],
) -> list[SplitResult]:
    """Return the results of ``fit_all``, with a fit for each that a one-sided level had stopped."""
    results = list(results)
    for step, positions in separated_fits(batch, results):
        splits = batch.splits.take(positions).derive(step)
        finite = fit_all(LinearBatch(batch.formula, batch.objective, splits))
        for position, result in zip(positions, finite, strict=True):
            if isinstance(result, SplitFit):
                (fit,) = result.fits
                assert isinstance(fit, LinearFit)
                results[position] = SplitFit([_as_limit(fit, step, batch, position)], result.method)
    return results


def separated_fits(
    batch: LinearBatch, results: Sequence[SplitResult]
) -> list[tuple[Separated, list[int]]]:
    """Return each step that sets one-sided levels aside, with the declined fits that need it."""
    declined = [position for position, result in enumerate(results) if isinstance(result, NoFit)]
    if not declined or not batch.objective.link.unitless:
        return []
    sharing: dict[tuple[int, bytes], tuple[Separated, list[int]]] = {}
    for position, (step, has_rows_left) in zip(
        declined, _find_separated(batch, declined), strict=True
    ):
        if step.directions and has_rows_left:
            key = id(step.levels), np.array(step.directions).tobytes()
            sharing.setdefault(key, (step, []))[1].append(position)
    return list(sharing.values())


def _find_separated(batch: LinearBatch, positions: Sequence[int]) -> list[tuple[Separated, bool]]:
    """Return each fit's one-sided levels, and whether any row lies outside them."""
    formula, splits = batch.formula, batch.splits.take(positions)
    curves = {*formula.penalised, *formula.from_rows}
    levels = replace(formula.with_terms(filter(curves.isdisjoint, formula.terms)), offsets=())
    designs = LinearBatch(levels, batch.objective, splits).designs
    learned = splits.learned or [LearnedColumns()] * len(splits)
    steps = [
        Separated(design.encoder, columns, keeps_rows=not formula.penalised)
        for design, columns in zip(designs, learned, strict=True)
    ]
    while True:  # Setting some levels aside may leave others one-sided.
        tallies = splits.rows.reduce(
            steps[0].columns, _tally_edges, splits.batch, batch.objective, steps
        )
        directions = [np.sign(net) * (np.abs(net) == count) for net, count in tallies]
        if not any(direction.any() for direction in directions):
            return [
                (step, bool(count.any())) for step, (_, count) in zip(steps, tallies, strict=True)
            ]
        steps = [
            replace(step, directions=(*step.directions, direction)) if direction.any() else step
            for step, direction in zip(steps, directions, strict=True)
        ]


def _tally_edges(
    data: Dataset, batch: Batch, objective: Objective, steps: Sequence[Separated]
) -> list[Matrix]:
    """Return, by fit and level, the remaining training rows' sum of edges (-1, 0, 1) and count."""
    cells, edge, tallies = batch.cells(data).labels, objective.edge(data.response), []
    for step, train in zip(steps, batch.train, strict=True):
        design, left = step.remaining(data)
        count, tally = train[cells] * left.astype(np.float64), np.zeros((2, design.width))
        for run in design.coded:
            if run.values is None:
                tally[:, run.span] = [
                    np.bincount(run.codes, values, run.width) for values in (edge * count, count)
                ]
        tallies.append(tally)
    return tallies


def _as_limit(fit: LinearFit, step: Separated, batch: LinearBatch, position: int) -> LinearFit:
    """Return the fit to the remaining rows as one to all the training rows of ``batch``."""
    width, whole = len(fit.solution.estimates), batch.designs[position]
    limits = np.zeros((len(step.directions), width))
    unseen = np.zeros(width, bool) if fit.solution.unseen is None else fit.solution.unseen.copy()
    is_empty = batch.level_weights([position])[0] == 0
    spans, whole_spans = _spans(fit.encoder), _spans(whole.encoder)
    for term, span in _spans(step.levels).items():
        limits[:, spans[term]] = np.array(step.directions)[:, span]
        unseen[spans[term]] = is_empty[whole_spans[term]]
    solution = replace(fit.solution, limits=tuple(limits), unseen=unseen)
    if step.keeps_rows:
        (gram,) = batch.sums.grams(batch.lanes([position]))
        solution = replace(solution, rank=factorise(gram, whole.few.design.column_shift).rank)
    return replace(fit, solution=solution, deviance=None)


def _spans(encoder: Encoder) -> dict[Crossing, slice]:
    return {term.variables: span for term, span in zip(encoder.terms, encoder.spans, strict=True)}
