"""Least squares with each row or group left out, from one fit."""

from dataclasses import dataclass

import numpy as np

from outfold.arrays import Mask, Matrix, Vector
from outfold.engine.learner import Setting
from outfold.engine.outcome import FoldFit, OutOfFold
from outfold.engine.shortcut import Job
from outfold.folds.folds import Folds
from outfold.models.linear import LinearFit
from outfold.models.shortcuts.shared_design import POORLY_CONDITIONED, LinearShortcut, Span
from outfold.solvers.glm import Problem
from outfold.solvers.least_squares import moments_of
from outfold.solvers.leverage import LeftOut, leave_groups_out, leave_rows_out
from outfold.solvers.rank import Triangle, factorise, is_sound
from outfold.terms.encoder import Encoder

HIGH_LEVERAGE = "some rows have a leverage near 1"


def leave_out(
    folds: Folds, problem: Problem, whitening: Matrix, curvature: Vector, score: Vector
) -> LeftOut:
    """Return the move of each row when its fold is left out, and the rest by fold."""
    labels, design = folds.partitions[0].labels, problem.design
    if folds.count < design.size:
        return leave_groups_out(design, whitening, curvature, score, labels)
    moves, slack, rise = leave_rows_out(design, whitening, curvature, score)
    row_of = np.empty_like(labels)
    row_of[labels] = np.arange(len(labels))
    return LeftOut(moves, slack[row_of], rise[row_of])


def record_whole(job: Job, model: LinearFit, fitted: Vector) -> None:
    """Store the fit to all rows, if it is wanted."""
    if job.pending[-1]:
        loss = job.setting.loss.mean(job.data.response, fitted, job.data.weight)
        likelihood = model.likelihood(job.data, fitted)
        fit = FoldFit(None, loss, loss, coefficients=model.coefficients(), likelihood=likelihood)
        for outcome in job.outcomes:
            outcome.record(job.folds, job.folds.count, fit)


def record_safe(outcome: OutOfFold, folds: Folds, predicted: Vector, safe: Mask) -> None:
    """Store the predictions of the folds that are safe."""
    np.copyto(outcome.predicted, predicted, where=safe[folds.partitions[0].labels])
    outcome.pending[:-1] &= ~safe


def is_safe(slack: Vector, triangle: Triangle) -> Mask:
    """Return where dividing by 1 minus the leverage leaves enough digits."""
    return slack > max(1e-4, 1e-7 / triangle.smallest_pivot)


@dataclass(frozen=True)
class Leverage(LinearShortcut):
    """Exact, on a design that is the same in every fold."""

    name = "leverage"

    def suits(self, folds: Folds, setting: Setting) -> bool:
        return folds.kind == "loo"

    def run_shared(self, job: Job, encoder: Encoder, problem: Problem) -> str | None:
        design, weight, loss = problem.design, problem.weight, job.setting.loss
        moments = moments_of(design, problem.target, weight)
        triangle = factorise(moments.gram, design.column_shift)
        if not is_sound(triangle, design, weight):
            return POORLY_CONDITIONED
        solution = Span(triangle, design, None).settle(moments.solve(triangle))
        fitted = problem.mean(solution)
        residual = problem.y - fitted
        left = leave_out(job.folds, problem, triangle.whitening(), weight, weight * residual)
        record_whole(job, LinearFit.of(encoder, problem, solution, loss), fitted)
        safe = is_safe(left.slack, triangle) & job.pending[:-1]
        labels = job.folds.partitions[0].labels
        with np.errstate(all="ignore"):
            for outcome in job.outcomes:
                record_safe(outcome, job.folds, fitted + left.moves, safe)
                if job.detail and loss.is_deviance_of(problem.objective.family):
                    overall = weight @ np.square(residual) + left.rise
                    held = np.bincount(labels, weight * np.square(residual - left.moves))
                    trained = weight.sum() - np.bincount(labels, weight)
                    outcome.overall_losses[:-1] = overall / weight.sum()
                    outcome.train_losses[:-1] = np.maximum(overall - held, 0) / trained
        return HIGH_LEVERAGE


@dataclass(frozen=True)
class RidgeLeverage(Leverage):
    """Exact for ridge when the penalty matrix is the same whichever fold is left out."""

    def run_shared(self, job: Job, encoder: Encoder, problem: Problem) -> str | None:
        design, weight, wanted = problem.design, problem.weight, job.pending[:-1]
        left_out = np.bincount(job.folds.partitions[0].labels, weight)
        if design.coded or self.formula.from_rows or np.ptp(left_out) > 1e-12 * left_out[0]:
            return "the ridge penalty changes with the rows left out"
        moments = moments_of(design, problem.target, weight)
        slopes = np.diag(np.arange(design.width) > 0) * (weight.sum() - left_out[0])
        for learner, outcome in zip(job.learners, job.outcomes, strict=True):
            triangle = factorise(moments.gram + learner.penalty * slopes, design.column_shift)
            if triangle.rank == design.width:
                fitted = problem.with_offset(design.times(moments.solve(triangle)))
                score = weight * (problem.y - fitted)
                left = leave_out(job.folds, problem, triangle.whitening(), weight, score)
                safe = is_safe(left.slack, triangle) & wanted
                record_safe(outcome, job.folds, fitted + left.moves, safe)
        return HIGH_LEVERAGE
