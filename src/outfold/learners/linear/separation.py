"""Levels with no events, or only events, and the limit that a fit then tends to.

Such a level has an infinite coefficient, and the others are those of the remaining rows. Where the
rows are not at hand to refit, the levels are set aside by passes, as ``peel_levels``
sets them aside in memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from outfold.base.arrays import Mask, Matrix, Vector
from outfold.base.reasons import Declined, NoFit
from outfold.data.dataset import Dataset
from outfold.engine.learner import SplitFit, SplitResult
from outfold.engine.rows import MemoryRows, ReadsColumns
from outfold.folds.folds import Batch
from outfold.learners.linear.batch import NO_EVENTS, LinearBatch
from outfold.learners.linear.fit import LinearFit
from outfold.learners.linear.sums import Chunk, RowSums
from outfold.solvers.matrices.cholesky import factorise
from outfold.solvers.matrices.design import Design
from outfold.solvers.objective import Objective
from outfold.solvers.penalty import Net
from outfold.terms.encoder import Encoder, LearnedColumns
from outfold.terms.formula import Crossing
from outfold.terms.nodes import columns_in

_SAMPLE_ROWS = 40_000  # The rows that are tried first in the search for a one-sided level.


def one_sided_fits(
    batch: LinearBatch, net_of: Callable[[Encoder], Net] | None = None
) -> dict[int, NoFit]:
    """Return, with a reason, the fits whose rows or one of whose free levels lie at one edge.

    ``net_of`` gives any elastic net on a fit's columns, whose levels are not free.
    """
    reasons, fits = dict[int, NoFit](), range(len(batch.train))
    if not batch.objective.link.unitless:
        return reasons
    encoders = {design.encoder: design.few.design for design in batch.designs}
    free_levels = {
        encoder: _free_levels(batch, encoder, design, net_of)
        for encoder, design in encoders.items()
    }
    sample, trials = batch.splits.rows.sample, [(batch.sums, 1)]
    if batch.splits.rows.size > _SAMPLE_ROWS and len(sample):
        at_hand = RowSums(MemoryRows(sample), batch.sums.recipe)
        trials.insert(0, (at_hand, len(sample) // _SAMPLE_ROWS + 1))
    for edge in ("low", "high")[: 1 if batch.objective.link.name == "log" else 2]:
        # A few rows usually show that no level does.
        for sums, stride in trials:
            shared, totals = sums.total(Chunk.level_totals, batch.train, edge, stride)
            lacking = [
                free_levels[design.encoder] & (design.level_totals(by_level, total) == 0)
                for design, by_level, total in zip(batch.designs, shared, totals, strict=True)
            ]
            if not (
                doubtful := [
                    position for position in fits if lacking[position].any() or not totals[position]
                ]
            ):
                break
        for position, weights in zip(doubtful, batch.level_weights(doubtful), strict=True):
            encoder, columns = (
                batch.designs[position].encoder,
                np.flatnonzero(weights * lacking[position]),
            )
            if not totals[position]:
                reasons[position] = NO_EVENTS
            elif len(columns):
                reasons[position] = one_sided_level(encoder, columns[0])
    return reasons


def _free_levels(
    batch: LinearBatch, encoder: Encoder, design: Design, net_of: Callable[[Encoder], Net] | None
) -> Mask:
    """Return the columns of the levels that nothing shrinks."""
    is_free = np.zeros(design.width, dtype=bool)
    for run in design.coded:
        is_free[run.start : run.span.stop - 1] = run.values is None
    if net_of is not None:
        is_free[net_of(encoder).columns] = False
    if is_free.any() and (gaps := batch.gap_columns[encoder]):
        is_free &= ~gaps.columns
    return np.asarray(is_free & ~encoder.random_columns)


def one_sided_level(encoder: Encoder, column: int) -> Declined:
    """Return the reason that names the term of a level whose coefficient is infinite."""
    term = encoder.formula.labels[encoder.term_of[column]]
    return Declined(f"a level of {term} has no events, or only events, so its fit is a limit")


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
