"""All folds of a GLM together, each starting from the fit to all rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.engine.shortcut import Job
from outfold.folds.folds import Batch
from outfold.formula.encoder import Encoder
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

ONE_SIDED = "a level has no events, or only events, so its fit is a limit"
NOT_FINITE = "the optimum may not be finite"


@dataclass(frozen=True, eq=False)
class WholeFit:
    """The fit to all rows: its coefficients, the columns it can estimate, its deviance."""

    coefficients: Vector
    triangle: Triangle
    deviance: float


def fit_whole(problem: Problem, sums: GlmSums) -> WholeFit | str:
    """Return the fit to all rows, or why it is no safe place to start from."""
    design, start = problem.design, problem.cold_start()
    everything = np.ones((1, len(sums.cell_weight)), dtype=bool)
    hessian = sums.hessians(start, everything[0], expected=True)[0]
    if not np.isfinite(hessian).all():
        return NOT_FINITE
    triangle = factorise(hessian, design.column_shift)
    if not is_sound(triangle, design, problem.weight):
        return POORLY_CONDITIONED
    steppers = [PlainStepper(triangle)]
    end = descend(sums, everything, start[None], steppers, patience=COLD_PATIENCE, passes=40)
    return (
        WholeFit(end.coefficients[0], triangle, end.deviance.sum())
        if end.converged[0]
        else NOT_FINITE
    )


def is_one_sided(problem: Problem) -> bool:
    """Return whether some level is separated even when all rows are fitted."""
    pull, cells = problem.objective.pull(problem.y), Cells.whole(problem.design.size)
    return bool(has_one_sided_level(problem.design, pull, cells)[0])


@dataclass(frozen=True)
class Newton(LinearShortcut):
    """Exact: every fold converges fully. Folds whose optimum is in doubt are handed back."""

    name = "newton"

    def run_shared(self, job: Job, encoder: Encoder, problem: Problem) -> str | None:
        recorder, reason = Recorder(job, encoder, problem), LOST_RANK
        pull, whole = problem.objective.pull(problem.y), None
        for batch in job.folds.batches(job.pending):
            one_sided = has_one_sided_level(problem.design, pull, batch.cells)
            if one_sided.any():
                reason = ONE_SIDED
                if whole is None and is_one_sided(problem):
                    break
            sums = problem.rows(batch.cells)
            if isinstance(found := whole or fit_whole(problem, sums), str):
                return found
            whole, fits = found, dict[int, SplitFits]()
            places = np.flatnonzero(~one_sided & (batch.splits != job.folds.count)).tolist()
            if not self._fit_folds(problem, sums, batch, whole, places, fits):
                reason = NOT_FINITE
            if batch.splits[-1] == job.folds.count:
                solution = Span(whole.triangle, problem.design, None).settle(whole.coefficients)
                fits[len(batch.splits) - 1] = SplitFits([solution], np.full((1, 2), whole.deviance))
            models = len(job.learners)
            recorder.record(batch, {place: _repeated(own, models) for place, own in fits.items()})
        return reason

    def _fit_folds(
        self,
        problem: Problem,
        sums: GlmSums,
        batch: Batch,
        whole: WholeFit,
        places: list[int],
        fits: dict[int, SplitFits],
    ) -> bool:
        """Add the fits of the given splits to ``fits``, and return whether all converged."""
        objective, spans, starts = problem.objective, {}, []
        by_cell: Matrix | None = None
        for place in places:
            cells, weight = batch.cells.train[place], partial(train_weight, problem, batch, place)
            if objective.is_convex:
                start, expected = whole.coefficients, not objective.has_positive_curvature
                by_cell = (
                    sums.hessians(start, None, expected=expected) if by_cell is None else by_cell
                )
                hessian = combine(by_cell, cells)
            else:  # There may be several optima, and a warm start could choose among them.
                start = problem.cold_start(weight())
                hessian = sums.hessians(start, cells, expected=True)[0]
            if (span := Span.of(hessian, whole.triangle, problem.design, weight)) is not None:
                spans[place] = span
                starts.append(start)
        if not spans:
            return True
        train, steppers = (
            batch.cells.train[list(spans)],
            [PlainStepper(s.triangle) for s in spans.values()],
        )
        patience = 0.3 if objective.is_convex else COLD_PATIENCE
        end = descend(sums, train, np.array(starts), steppers, patience=patience, passes=30)
        for at, (place, span) in enumerate(spans.items()):
            if end.converged[at]:
                deviances = train_and_overall(end.deviance[[at]], train[at])
                fits[place] = SplitFits([span.settle(end.coefficients[at])], deviances)
        return bool(end.converged.all())


def _repeated(fits: SplitFits, models: int) -> SplitFits:
    """Return one model's fit as that of several that are the same."""
    deviances = None if fits.deviances is None else np.repeat(fits.deviances, models, axis=0)
    return SplitFits([*fits.solutions] * models, deviances)
