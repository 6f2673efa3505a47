"""Maximum likelihood for a batch of training sets: from cross-products, or by Newton's method.

Every fit converges fully, so one that starts near another keeps no trace of its held-out rows.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from outfold.base.arrays import Counts, Matrix, Vector
from outfold.engine.learner import SplitResult
from outfold.learners.linear.batch import NOT_FINITE, POORLY_CONDITIONED, LinearBatch, in_order
from outfold.learners.linear.fit import LinearFit
from outfold.learners.linear.sandwich import hessian_to_keep
from outfold.learners.linear.separation import one_sided_fits
from outfold.learners.linear.spans import Span, find_spans, solutions_at
from outfold.learners.linear.sums import Chunk, RoughSums, RowSums
from outfold.solvers.fitting.theta import MOST_ROUNDS, next_theta, theta_sums
from outfold.solvers.matrices.cholesky import factorise
from outfold.solvers.newton import (
    COLD_PATIENCE,
    WARM_PATIENCE,
    Descent,
    Lane,
    PlainStepper,
    Solve,
    descend,
    deviances_by_cell,
)
from outfold.solvers.objective import Objective
from outfold.solvers.penalty import Prior

# How near its optimum, in any row's predictor, a leading fit gets before the others start from it.
# It goes further when many will follow.
_NEAR_ENOUGH, _NEAR_FOR_MANY = 0.3, 1e-3


def fit_plain(batch: LinearBatch) -> list[SplitResult]:
    """Return each split's unpenalised fit, or why it must be refitted."""
    reasons = one_sided_fits(batch)
    positions = [position for position in range(len(batch.splits)) if position not in reasons]
    optima: dict[int, tuple[Vector, Span]] = {}
    deviances: dict[int, Matrix | None] = {}
    hessians: dict[int, Matrix | None] = {}
    objectives = dict.fromkeys(positions, batch.objective)
    if positions and batch.has_moments:
        moments = [batch.moments(position) for position in positions]
        spans, priors = (
            find_spans(batch, positions, [of_fit.gram for of_fit in moments]),
            batch.priors(positions),
        )
        for position, of_fit, span, prior in zip(positions, moments, spans, priors, strict=True):
            if span is not None:
                point = of_fit.solve(span.factor)
                if batch.splits.is_whole(position):
                    hessians[position] = hessian_to_keep(of_fit.gram)
                if prior is not None:
                    point += prior.shrinkage(span.factor, point)
                optima[position], deviances[position] = (
                    (point, span),
                    batch.squared_errors(position, point[None]),
                )
    elif positions:
        for position, (end, span) in _descend(batch, positions).items():
            if end.converged:
                optima[position], objectives[position] = (
                    (end.lane.coefficients, span),
                    end.lane.objective,
                )
                deviances[position] = deviances_by_cell([end])
            else:
                reasons[position] = NOT_FINITE
    fitted_theta = not batch.objective.family.is_fixed
    fits = {
        position: [
            LinearFit(
                batch.designs[position].encoder,
                solution,
                objectives[position],
                fitted_theta=fitted_theta,
                hessian=hessians.get(position),
            )
        ]
        for position, solution in solutions_at(batch, optima).items()
    }
    return in_order(
        len(batch.splits),
        batch.finish(fits, deviances),
        dict.fromkeys(positions, POORLY_CONDITIONED) | reasons,
    )


def _descend(batch: LinearBatch, positions: Sequence[int]) -> dict[int, tuple[Descent, Span]]:
    objective, sums = batch.objective, batch.sums
    lanes, expected = batch.lanes(positions), not objective.has_positive_curvature
    priors = dict(zip(positions, batch.priors(positions), strict=True))
    if objective.is_convex and not objective.is_least_squares:
        lanes = _near_their_optima(RoughSums(sums.rows, sums.recipe), lanes, priors[positions[-1]])
    hessians = sums.near_hessians(lanes, expected=expected)
    usable = [
        index for index, hessian in enumerate(hessians) if np.isfinite(hessian.diagonal()).all()
    ]
    spans = (
        find_spans(
            batch, [positions[index] for index in usable], [hessians[index] for index in usable]
        )
        if usable
        else []
    )
    starts = {
        positions[index]: (lanes[index], span)
        for index, span in zip(usable, spans, strict=True)
        if span
    }
    # No step moves a dropped column, so a prior would go on feeling where it started.
    lanes = [
        lane.at(span.factor.on_kept_columns(lane.coefficients)) for lane, span in starts.values()
    ]
    steppers = [
        PlainStepper(span.factor, priors[position]) for position, (_, span) in starts.items()
    ]
    del hessians

    def solve(lanes: Sequence[Lane], indices: Sequence[int]) -> list[Descent]:
        patience = WARM_PATIENCE if objective.is_convex else COLD_PATIENCE
        return descend(
            sums, lanes, [steppers[index] for index in indices], patience=patience, passes=40
        )

    ends = solve(lanes, range(len(lanes)))
    if not objective.family.is_fixed:
        ends = with_theta(sums, ends, solve)
    return {
        position: (end, span)
        for (position, (_, span)), end in zip(starts.items(), ends, strict=True)
    }


def _near_their_optima(sums: RowSums, lanes: Sequence[Lane], prior: Prior | None) -> list[Lane]:
    """Return the fits where their Hessians will hardly change: as near as they can to the last."""
    leader = lanes[-1]
    (hessian,) = sums.near_hessians([leader], expected=True)
    if not np.isfinite(hessian.diagonal()).all():
        return list(lanes)
    stepper = PlainStepper(factorise(hessian, leader.columns.design.column_shift), prior)
    near = _NEAR_FOR_MANY if len(lanes) > 20 else _NEAR_ENOUGH
    (end,) = descend(sums, [leader], [stepper], patience=0.1, passes=20, near=near)
    if not end.converged:
        return list(lanes)
    coefficients, point = end.lane.coefficients, end.lane.point

    def following(lane: Lane) -> Lane:
        if lane.columns is leader.columns:
            return lane.at(coefficients)
        # Under some links, the nearest that other columns can come may be out of range.
        is_safe = lane.objective.has_positive_curvature
        return lane.at(lane.columns.nearest(point)) if is_safe else lane

    return [*map(following, lanes)]


def _theta_sums(chunk: Chunk, eta: Vector, train: Counts, objective: Objective) -> Vector:
    weight, exposure = chunk.training_weight(train), chunk.data.features.exposure
    mean = np.where(weight > 0, objective.link.mean(eta), 1)
    return theta_sums(chunk.problem.y, mean, weight, exposure, objective.family.theta)


def improve_thetas(sums: RowSums, lanes: Sequence[Lane]) -> list[tuple[Lane, bool]]:
    """Return each fit after one step in its theta, and whether that has settled."""
    by_fit, improved = sums.for_lanes(_theta_sums, lanes, [lane.objective for lane in lanes]), []
    for lane, totals in zip(lanes, by_fit, strict=True):
        theta, settled = next_theta(totals, lane.objective.family.theta, lane.size)
        improved.append((replace(lane, objective=lane.objective.with_theta(theta)), settled))
    return improved


def with_theta(sums: RowSums, ends: Sequence[Descent], solve: Solve) -> list[Descent]:
    """Return the fits with theta settled, by improving it and the coefficients in turn.

    ``ends`` are the Poisson fits, or those at an earlier theta.
    """
    ends, moving = list(ends), [index for index, end in enumerate(ends) if end.converged]
    for _ in range(MOST_ROUNDS):
        if not moving:
            break
        improved = improve_thetas(sums, [ends[index].lane for index in moving])
        for index, end in zip(moving, solve([lane for lane, _ in improved], moving), strict=True):
            ends[index] = end
        moving = [
            index
            for index, (_, settled) in zip(moving, improved, strict=True)
            if ends[index].converged and not settled
        ]
    return [
        replace(end, converged=False) if index in moving else end for index, end in enumerate(ends)
    ]
