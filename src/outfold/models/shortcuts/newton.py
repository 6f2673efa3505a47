"""All folds of a GLM together, each starting from near the fit to all rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from outfold.arrays import Mask, Matrix, Vector
from outfold.engine.shortcut import Job
from outfold.folds.folds import Batch
from outfold.models.shortcuts.record import Recorder, SplitFits, train_and_overall
from outfold.models.shortcuts.shared_design import (
    LOST_RANK,
    POORLY_CONDITIONED,
    LinearShortcut,
    Span,
    train_weight,
)
from outfold.solvers.cells import Cells, combine
from outfold.solvers.glm import COLD_PATIENCE, Problem
from outfold.solvers.glm_rows import GlmSums
from outfold.solvers.newton import PlainStepper, descend
from outfold.solvers.rank import Triangle, factorise, is_sound
from outfold.solvers.separation import has_one_sided_level
from outfold.terms.encoder import Encoder

ONE_SIDED = "a level has no events, or only events, so its fit is a limit"
NOT_FINITE = "the optimum may not be finite"
_NEAR_ENOUGH = 0.3
WIDE = 1_000  # With more columns, matrices outweigh passes: only a few are held at a time.


@dataclass(frozen=True, eq=False)
class WholeFit:
    """The fit to all rows: its coefficients, and the columns that it can estimate."""

    coefficients: Vector
    triangle: Triangle


def fit_whole(problem: Problem, sums: GlmSums, near: float = 0.0) -> WholeFit | str:
    """Return the fit to all rows, or a point ``near`` it; or why that is no safe start."""
    design, start = problem.design, problem.cold_start()
    every = np.ones((1, len(sums.cell_weight)), dtype=bool)
    hessian = sums.hessians(start, every[0], expected=True)[0]
    if not np.isfinite(hessian).all():
        return NOT_FINITE
    triangle = factorise(hessian, design.column_shift)
    if not is_sound(triangle, design, problem.weight):
        return POORLY_CONDITIONED
    steppers, patience = [PlainStepper(triangle)], 0.5 if near else COLD_PATIENCE
    end = descend(sums, every, start[None], steppers, patience=patience, passes=40, near=near)
    return WholeFit(end.coefficients[0], triangle) if end.converged[0] else NOT_FINITE


def _one_sided(problem: Problem, cells: Cells) -> Mask:
    return has_one_sided_level(problem.design, problem.objective.pull(problem.y), cells)


def is_one_sided(problem: Problem) -> bool:
    """Return whether some level is separated even when all rows are fitted."""
    return bool(_one_sided(problem, Cells.whole(problem.design.size))[0])


@dataclass(frozen=True)
class Newton(LinearShortcut):
    """Exact: every fold converges fully. Folds whose optimum is in doubt are handed back."""

    name = "newton"

    def run_shared(self, job: Job, encoder: Encoder, problem: Problem) -> str | None:
        recorder, reason = Recorder(job, encoder, problem), LOST_RANK
        whole = None
        for batch in job.folds.batches(job.pending):
            one_sided = _one_sided(problem, batch.cells)
            if one_sided.any():
                reason = ONE_SIDED
                if whole is None and is_one_sided(problem):
                    break
            sums = problem.rows(batch.cells)
            # The fit to all rows is finished in the same passes as the folds, unless it must
            # serve as the start for many batches.
            near = _NEAR_ENOUGH if job.pending.sum() <= len(batch.splits) else 0.0
            if isinstance(found := whole or fit_whole(problem, sums, near), str):
                return found
            whole = found
            places, fits = np.flatnonzero(~one_sided).tolist(), dict[int, SplitFits | None]()
            together = 3 if problem.design.width > WIDE else len(batch.splits)
            for at in range(0, len(places), together):
                some = places[at : at + together]
                fits |= _fit_splits(problem, sums, batch, whole, some, len(job.learners))
            del sums  # So that its codes and the predictions are not held together.
            reason = NOT_FINITE if None in fits.values() else reason
            recorder.record(batch, {place: fit for place, fit in fits.items() if fit})
        return reason


def _fit_splits(
    problem: Problem, sums: GlmSums, batch: Batch, whole: WholeFit, places: list[int], models: int
) -> dict[int, SplitFits | None]:
    """Return the fit of each given split whose rank is sure; None if it did not converge."""
    objective, spans, starts = problem.objective, {}, []
    by_cell: Matrix | None = None
    for place in places:
        cells, weight = batch.cells.train[place], partial(train_weight, problem, batch, place)
        if objective.is_convex:
            start, expected = whole.coefficients, not objective.has_positive_curvature
        else:  # There may be several optima, and a warm start could choose among them.
            start, expected = problem.cold_start(weight()), True
        if objective.is_convex and problem.design.width <= WIDE:
            by_cell = sums.hessians(start, None, expected=expected) if by_cell is None else by_cell
            hessian = combine(by_cell, cells)
        else:
            hessian = sums.hessians(start, cells, expected=expected)[0]
        if (span := Span.of(hessian, whole.triangle, problem.design, weight)) is not None:
            spans[place] = span
            starts.append(start)
    if not spans:
        return {}
    train, steppers = (
        batch.cells.train[list(spans)],
        [PlainStepper(s.triangle) for s in spans.values()],
    )
    patience = 0.4 if objective.is_convex else COLD_PATIENCE
    end = descend(sums, train, np.array(starts), steppers, patience=patience, passes=30)
    fits: dict[int, SplitFits | None] = dict.fromkeys(spans)
    for at, (place, span) in enumerate(spans.items()):
        if end.converged[at]:
            deviances = train_and_overall(end.deviance[[at] * models], train[at])
            fits[place] = SplitFits([span.settle(end.coefficients[at])] * models, deviances)
    return fits
