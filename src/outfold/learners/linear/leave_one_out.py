"""Every left-out row or group from one fit to all rows, by one Newton step.

That is exact for least squares. For other GLMs it is an approximation, which must be asked for.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.base.reasons import Declined, NoFit
from outfold.engine.learner import SplitFit, Splits
from outfold.engine.outcome import WorkRecord
from outfold.engine.scoring import score_splits
from outfold.folds.folds import Folds
from outfold.learners.linear.batch import NOT_FINITE, POORLY_CONDITIONED, TOO_WIDE, LinearBatch
from outfold.learners.linear.fit import LinearFit, learn_problem, linear_problem
from outfold.learners.linear.gaps import reads_gaps
from outfold.learners.linear.maximum_likelihood import fit_plain
from outfold.learners.linear.sandwich import hessian_to_keep
from outfold.metrics.metric import Forecast
from outfold.solvers.fitting.elastic_net import is_wide
from outfold.solvers.fitting.glm import has_one_sided_fold
from outfold.solvers.least_squares import moments_of
from outfold.solvers.leverage import Moves, leave_groups_out, leave_rows_out
from outfold.solvers.matrices.cells import cross_products
from outfold.solvers.matrices.cholesky import Cholesky, factorise, is_sound
from outfold.solvers.objective import Objective
from outfold.solvers.problem import Problem
from outfold.solvers.solution import solution_from
from outfold.terms.formula import Formula

HIGH_LEVERAGE = Declined("some rows have a leverage near 1")
_LARGEST_MOVE = 0.1  # On the link scale. A fold with a longer step is fitted exactly.
_LEAST_SLACK = 0.8  # So is one with a leverage over 1 minus this.
_CHECKED = 16  # So many of the longest steps, and as many at random, measure the error.


def has_fixed_columns(formula: Formula, splits: Splits) -> bool:
    """Return whether the model is the same whichever rows are left out."""
    filled = reads_gaps(formula, splits.rows.sample.features)
    return not (formula.penalised or formula.changing_variables() or filled)


def _moves(
    folds: Folds, problem: Problem, whitening: Matrix, curvature: Vector, score: Vector
) -> Moves:
    """Return the move of each row when its fold is left out, and the rest by fold."""
    labels, design = folds.partitions[0].labels, problem.design
    if folds.count < design.size:
        return leave_groups_out(design, whitening, curvature, score, labels)
    moves, slack, rise = leave_rows_out(design, whitening, curvature, score)
    if (labels[1:] > labels[:-1]).all():
        return Moves(moves, slack, rise)
    row_of = np.empty_like(labels)
    row_of[labels] = np.arange(len(labels))
    return Moves(moves, slack[row_of], rise[row_of])


def _is_safe(slack: Vector, factor: Cholesky) -> Mask:
    """Return where dividing by 1 minus the leverage leaves enough digits."""
    return slack > max(1e-4, 1e-7 / factor.smallest_pivot)


def _record(
    folds: Folds, predicted: Vector, safe: Mask, losses: Matrix | None = None
) -> WorkRecord:
    """Return the record of the ``safe`` folds, given each row's prediction without its fold.

    ``losses`` has each fold's fit's loss on its training rows and on all, if those are known.
    """
    all_safe, finished = bool(safe.all()), np.flatnonzero(safe)
    rows = slice(None) if all_safe else np.flatnonzero(safe[folds.partitions[0].labels])
    losses = np.full((2, folds.count), np.nan) if losses is None else losses
    return WorkRecord(
        "leverage",
        finished,
        [(rows, Forecast(predicted[rows]))],
        declined=() if all_safe else (HIGH_LEVERAGE.reason,),
        losses=losses if all_safe else losses[:, safe],
    )


def _with_whole(record: WorkRecord, formula: Formula, whole: Splits, fit: SplitFit) -> WorkRecord:
    """Return the record of some folds, with that of the fit to all rows."""
    assert record.losses is not None
    (of_whole,) = score_splits(formula.columns, whole, {0: fit}, "detail")
    return replace(
        record,
        splits=np.append(record.splits, of_whole.splits),
        fits=of_whole.fits,
        losses=np.column_stack([record.losses, np.full(2, np.nan)]),
    )


def least_squares_left_out(
    formula: Formula, objective: Objective, whole: Splits, *, with_whole: bool
) -> WorkRecord | NoFit:
    """Return the exact predictions: a residual grows by 1 over 1 minus its leverage."""
    data, folds = whole.rows.sample, whole.batch.folds
    encoder, problem = learn_problem(formula, objective, data)
    design, weight = problem.design, problem.weight
    if is_wide(design):
        return TOO_WIDE
    moments = moments_of(design, problem.target, weight)
    factor = factorise(moments.gram, design.column_shift)
    if not is_sound(factor, design, weight):
        return POORLY_CONDITIONED
    solution = solution_from(moments.solve(factor), factor, design, design.level_weights(weight))
    fitted = problem.mean(solution)
    residual = problem.y - fitted
    score = weight * residual
    left = _moves(folds, problem, factor.whitening(), weight, score)
    deviance = float(score @ residual)
    fit = SplitFit(
        [
            LinearFit(
                encoder,
                solution,
                objective,
                deviance=deviance,
                hessian=hessian_to_keep(moments.gram),
            )
        ],
        "leverage",
    )
    losses = None
    if whole.setting.loss.deviance_share(objective.family) is not None:
        labels, overall, total = folds.partitions[0].labels, deviance + left.rise, weight.sum()
        with np.errstate(all="ignore"):
            held = np.bincount(labels, weight * np.square(residual - left.moves))
            train = np.maximum(overall - held, 0) / (total - np.bincount(labels, weight))
        losses = np.array([train, overall / total])
        by_cell = np.zeros((1, whole.batch.train.shape[1]))
        by_cell[0, 0] = deviance  # The fit to all rows needs only the total.
        fit = replace(fit, losses=by_cell)
    record = _record(folds, fitted + left.moves, _is_safe(left.slack, factor), losses)
    return _with_whole(record, formula, whole, fit) if with_whole else record


def ridge_left_out(
    formula: Formula, objective: Objective, penalties: Sequence[float], whole: Splits
) -> list[WorkRecord] | NoFit:
    """Return the exact predictions of ridge, if its penalty is the same in every fold."""
    folds, problem = whole.batch.folds, learn_problem(formula, objective, whole.rows.sample)[1]
    design, weight = problem.design, problem.weight
    left_out = np.bincount(folds.partitions[0].labels, weight)
    if design.coded or formula.from_rows or np.ptp(left_out) > 1e-12 * left_out[0]:
        return Declined("the ridge penalty changes with the rows left out")
    if is_wide(design):
        return TOO_WIDE
    moments, by_penalty = moments_of(design, problem.target, weight), []
    penalised = np.diag(np.arange(design.width) > 0) * (weight.sum() - left_out[0])
    for penalty in penalties:
        factor = factorise(moments.gram + penalty * penalised, design.column_shift)
        fitted = problem.with_offset(design.times(moments.solve(factor)))
        left = _moves(folds, problem, factor.whitening(), weight, weight * (problem.y - fitted))
        safe = _is_safe(left.slack, factor) & (factor.rank == design.width)
        by_penalty.append(_record(folds, fitted + left.moves, safe))
    return by_penalty


def approximate_left_out(
    formula: Formula, objective: Objective, whole: Splits, *, with_whole: bool
) -> WorkRecord | NoFit:
    """Return predictions after one step, where that is short, with their measured error."""
    folds, labels = whole.batch.folds, whole.batch.folds.partitions[0].labels
    (result,) = fit_plain(LinearBatch(formula, objective, whole))
    if isinstance(result, NoFit):
        return result
    fit = result.fits[0]
    assert isinstance(fit, LinearFit)
    problem = linear_problem(fit.encoder, objective, whole.rows.sample)
    eta = fit.linear_predictor(whole.rows.sample.features)
    with np.errstate(all="ignore"):
        score = problem.weight * objective.terms(problem.y, eta)[1]
        curvature = problem.weight * np.maximum(
            objective.curvature(problem.y, eta, expected=not objective.is_convex), 0
        )
    factor = factorise(cross_products(problem.design, curvature)[0], problem.design.column_shift)
    if factor.rank != fit.solution.rank:
        return NOT_FINITE
    left = _moves(folds, problem, factor.whitening(), curvature, score)
    largest = np.zeros(folds.count)
    with np.errstate(all="ignore"):
        np.maximum.at(largest, labels, np.abs(left.moves / (1 if objective.link.unitless else eta)))
        predicted = fit.mean(eta + left.moves)
    trusted = (largest < _LARGEST_MOVE) & (left.slack > _LEAST_SLACK)
    trusted &= ~has_one_sided_fold(problem.design, objective.edge(problem.y), labels)
    ranked = np.flatnonzero(trusted)[np.argsort(-largest[trusted], kind="stable")]
    rest = np.random.default_rng(whole.setting.seed).permutation(ranked[_CHECKED:])
    checked = np.concatenate([ranked[:_CHECKED], rest[:_CHECKED]])
    trusted[checked] = False
    record = replace(_record(folds, predicted, trusted), method="approximate", declined=())
    if trusted.any():
        errors = list(_errors(formula, objective, whole, checked, predicted))
        measured = {
            "checked": len(errors),
            "largest_relative_error": max(errors, default=0.0),
            "approximated": int(trusted.sum()),
            "exact": int((~trusted).sum()),
        }
        record = replace(record, approximation=measured)
    return _with_whole(record, formula, whole, result) if with_whole else record


def _errors(
    formula: Formula, objective: Objective, whole: Splits, checked: Integers, approximate: Vector
) -> Iterator[float]:
    """Yield the largest relative error in each of the checked folds."""
    folds, features = whole.batch.folds, whole.rows.sample.features
    for batch in folds.batches(np.isin(np.arange(folds.count + 1), checked)):
        for split, result in zip(
            batch.splits.tolist(),
            fit_plain(LinearBatch(formula, objective, replace(whole, batch=batch))),
            strict=True,
        ):
            if isinstance(result, SplitFit):
                rows = folds.held_out(split)
                exact = result.fits[0].predict(features.take(rows)).values
                yield float(
                    (np.abs(approximate[rows] - exact) / np.maximum(np.abs(exact), 1e-300)).max()
                )
