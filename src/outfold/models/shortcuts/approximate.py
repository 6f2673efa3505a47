"""Approximate leave-one-out for GLMs: one Newton step from the fit to all rows. Opt-in."""

from dataclasses import dataclass

import numpy as np

from outfold.arrays import Integers, Vector
from outfold.engine.learner import Setting
from outfold.engine.shortcut import Job
from outfold.folds.folds import Folds
from outfold.models.linear import LinearFit
from outfold.models.shortcuts.leverage import leave_out, record_safe, record_whole
from outfold.models.shortcuts.newton import NOT_FINITE, ONE_SIDED, Newton, fit_whole, is_one_sided
from outfold.models.shortcuts.shared_design import LinearShortcut, Span
from outfold.solvers.cells import cross_products
from outfold.solvers.glm import Problem
from outfold.solvers.rank import factorise_columns
from outfold.solvers.separation import has_one_sided_fold
from outfold.terms.encoder import Encoder

_LARGEST_MOVE = 0.1
_LEAST_SLACK = 0.8
_CHECKED = 16


@dataclass(frozen=True)
class Approximate(LinearShortcut):
    """Folds with a large step or leverage are fitted exactly, as is a sample to check on."""

    name = "approximate"

    def suits(self, folds: Folds, setting: Setting) -> bool:
        return folds.kind == "loo" and setting.method == "approximate"

    def run_shared(self, job: Job, encoder: Encoder, problem: Problem) -> str | None:
        objective, design, folds = problem.objective, problem.design, job.folds
        whole = ONE_SIDED if is_one_sided(problem) else fit_whole(problem, problem.rows())
        if isinstance(whole, str):
            return whole
        eta = problem.with_offset(design.times(whole.coefficients))
        with np.errstate(all="ignore"):
            score = problem.weight * objective.terms(problem.y, eta)[1]
            bend = objective.curvature(problem.y, eta, expected=not objective.is_convex)
        curvature = problem.weight * np.maximum(bend, 0)
        triangle = factorise_columns(
            cross_products(design, curvature)[0], whole.triangle.kept, 1e-8
        )
        if triangle is None:
            return NOT_FINITE
        solution = Span(whole.triangle, design, None).settle(whole.coefficients)
        model = LinearFit.of(encoder, problem, solution, job.setting.loss)
        record_whole(job, model, model.mean(eta))

        left, labels = (
            leave_out(folds, problem, triangle.whitening(), curvature, score),
            folds.partitions[0].labels,
        )
        moves = np.zeros(folds.count)
        with np.errstate(all="ignore"):
            np.maximum.at(
                moves, labels, np.abs(left.moves / (1 if objective.link.unitless else eta))
            )
            predicted = model.mean(eta + left.moves)
        trusted = (moves < _LARGEST_MOVE) & (left.slack > _LEAST_SLACK) & job.pending[:-1]
        trusted &= ~has_one_sided_fold(design, objective.pull(problem.y), labels)
        ranked = np.flatnonzero(trusted)[np.argsort(-moves[trusted], kind="stable")]
        rest = np.random.default_rng(job.setting.seed).permutation(ranked[_CHECKED:])
        checked = np.concatenate([ranked[:_CHECKED], rest[:_CHECKED]])
        trusted[checked] = False
        for outcome in job.outcomes:
            record_safe(outcome, folds, predicted, trusted)
        job.advance(int(trusted.sum()))
        reason = Newton(self.formula, objective).run_shared(job, encoder, problem)
        for outcome in job.outcomes if trusted.any() else ():
            outcome.approximation = _measured_error(job, predicted, checked) | {
                "approximated": int(trusted.sum()),
                "exact": int((~trusted).sum()),
            }
        return reason


def _measured_error(job: Job, approximate: Vector, checked: Integers) -> dict[str, float]:
    outcome = job.outcomes[0]
    checked = checked[~outcome.pending[checked]]
    rows = np.isin(job.folds.partitions[0].labels, checked)
    exact = outcome.predicted[rows]
    errors = np.abs(approximate[rows] - exact) / np.maximum(np.abs(exact), 1e-300)
    return {"checked": len(checked), "largest_relative_error": float(errors.max(initial=0))}
