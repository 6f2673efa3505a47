"""Least squares for every fold from one pass: a fold's cross-products are sums of its cells'."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from outfold.arrays import Vector
from outfold.engine.shortcut import Job
from outfold.folds.folds import Batch
from outfold.models.shortcuts.record import Recorder, SplitFits
from outfold.models.shortcuts.shared_design import (
    LOST_RANK,
    POORLY_CONDITIONED,
    LinearShortcut,
    Span,
    train_weight,
)
from outfold.solvers.glm import Problem
from outfold.solvers.least_squares import CellMoments, Moments
from outfold.solvers.rank import Triangle, factorise, is_sound
from outfold.terms.encoder import Encoder


@dataclass(frozen=True, eq=False)
class WholeMoments:
    """The cross-products of all rows."""

    encoder: Encoder
    problem: Problem
    moments: Moments

    @cached_property
    def triangle(self) -> Triangle | None:
        """Their factor, if it is sound."""
        design = self.problem.design
        triangle = factorise(self.moments.gram, design.column_shift)
        return triangle if is_sound(triangle, design, self.problem.weight) else None


@dataclass(frozen=True, eq=False)
class FoldMoments:
    """The cross-products of one fold's training rows, of which there are ``size``."""

    moments: Moments
    size: int
    whole: WholeMoments
    batch: Batch
    place: int

    def weight(self) -> Vector:
        """Return the training rows' weights, with zeros for the other rows."""
        return train_weight(self.whole.problem, self.batch, self.place)

    @cached_property
    def span(self) -> Span | None:
        """What the fold can estimate; None if that is in doubt."""
        if self.whole.triangle is None:
            return None
        return Span.of(
            self.moments.gram, self.whole.triangle, self.whole.problem.design, self.weight
        )


@dataclass(frozen=True)
class Gram(LinearShortcut):
    """For models with ``fit_moments``. Those with the same ``solver`` are fitted together."""

    solver: Hashable

    name = "gram"

    def run_shared(self, job: Job, encoder: Encoder, problem: Problem) -> str | None:
        recorder, whole = Recorder(job, encoder, problem), None
        for batch in job.folds.batches(job.pending):
            by_cell = CellMoments.of(problem.design, problem.target, problem.weight, batch.cells)
            everything = np.ones(batch.cells.count, dtype=bool)
            whole = whole or WholeMoments(encoder, problem, by_cell.over(everything))
            sizes = batch.cells.train @ np.bincount(batch.cells.labels, minlength=len(everything))
            fits = {}
            for place, cells in enumerate(batch.cells.train):
                fold = FoldMoments(by_cell.over(cells), int(sizes[place]), whole, batch, place)
                if (found := job.learners[0].fit_moments(job.learners, fold)) is not None:
                    fits[place] = _with_deviances(found, fold) if job.detail else found
            if not fits and whole.triangle is None:
                return POORLY_CONDITIONED
            recorder.record(batch, fits)
        return LOST_RANK


def _with_deviances(fits: SplitFits, fold: FoldMoments) -> SplitFits:
    coefficients = np.array([solution.coefficients for solution in fits.solutions])
    errors = [own.squared_errors(coefficients) for own in (fold.moments, fold.whole.moments)]
    return SplitFits(fits.solutions, np.array(errors).T, fits.choices, fits.maximised)
