"""An elastic net on one set of rows: the path that every shortcut must equal, and its grid."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from outfold.base.arrays import Mask, Matrix, Vector
from outfold.base.errors import FitError
from outfold.solvers.fitting.glm import NEVER_VARIES, fit_glm, not_converged, single_fit
from outfold.solvers.fitting.net_path import NetStepper, follow_paths, least_squares_path
from outfold.solvers.least_squares import moments_of
from outfold.solvers.matrices.cells import project
from outfold.solvers.matrices.cholesky import as_matrix
from outfold.solvers.matrices.design import BLOCK_CELLS, Design
from outfold.solvers.penalty import Gaps, Mix, Net, NetPrior
from outfold.solvers.problem import Problem

GRID_POINTS = 50  # The penalties among which one is tuned.
NARROW = 300  # Up to this many columns, cross-products are used however few the rows.
OVERWHELMING = 1e100  # A penalty under which only the columns outside the net are fitted.
_FEWEST_ADDED = 100  # Coefficients that join a wide fit at once: a round costs a whole path.


def is_wide(design: Design) -> bool:
    """Return whether the rows take less room than the cross-products."""
    return design.width > max(design.size, NARROW)


def fit_path(problem: Problem, net: Net, penalties: Sequence[float]) -> Matrix:
    """Return the coefficients under each of the falling ``penalties``."""
    design, weight = problem.design, problem.weight
    prior = net_prior(design, weight, problem.gaps)
    if not is_wide(design):
        return _fit_narrow(problem, design, net, prior, penalties)
    narrow_path, scores = partial(_fit_narrow, problem), partial(_scores, problem)
    return wide_path(design, weight, net, prior, penalties, narrow_path, scores)


def net_prior(design: Design, weight: Vector, gaps: Gaps | None) -> NetPrior:
    """Return the prior on any gaps among these rows."""
    if gaps is None:
        return NetPrior.flat(design.width)
    return gaps.net_prior(_squares(design, weight), weight.sum())


def _fit_narrow(
    problem: Problem, design: Design, net: Net, prior: NetPrior, penalties: Sequence[float]
) -> Matrix:
    problem = replace(problem, design=design)
    if problem.objective.is_least_squares:
        moments = moments_of(design, problem.target, problem.weight)
        return least_squares_path(design, moments, net, prior, penalties)
    _intercept_only(problem)
    rows, lane = single_fit(problem)
    gram, convex = as_matrix(rows.grams([lane])[0]), problem.objective.is_convex
    path = follow_paths(
        rows, [lane], [NetStepper(design, gram, net, prior, convex=convex)], penalties
    )
    if not all(descent.converged for (descent,) in path):
        raise not_converged(problem.objective)
    return np.array([descent.lane.coefficients for (descent,) in path])


def penalty_grid(problem: Problem, net: Net) -> list[float]:
    """Return falling penalties, from one that leaves almost only the columns outside the net."""
    design, weight, objective, mix = problem.design, problem.weight, problem.objective, net.mix
    if net.outside(design.width).any():
        eta = design.times(fit_path(problem, net, [OVERWHELMING])[0])
    else:
        eta = _intercept_only(problem)
    if mix.l1_ratio:
        unit = largest_score(design, weight, net, _scores(problem, eta[None]))
    else:
        curvature = objective.curvature(
            problem.y, problem.with_baseline(problem.with_offset(eta)), expected=True
        )
        unit = weight @ curvature / weight.sum()
        if not mix.standardize:
            unit *= np.square(column_scales(design, weight, net.standardised())).mean()
    return grid_from(float(unit), mix, design.width / design.size)


def largest_score(design: Design, weight: Vector, net: Net, scores: Matrix) -> float:
    """Return the least lasso penalty that keeps the net's columns at zero, given rows' scores."""
    scales = column_scales(design, weight, net)
    return float((np.abs(project(design, scores)) / np.where(scales > 0, scales, np.inf)).max())


def grid_from(unit: float, mix: Mix, columns_per_row: float) -> list[float]:
    """Return the grid of penalties, given the fit of the columns outside the net.

    ``unit`` is the largest standardised score or, for ridge, the mean curvature.
    """
    unit, ratio = unit or 1.0, 1e-2 if columns_per_row > 1 else 1e-4
    if mix.l1_ratio:
        first, last = 1.001 * unit / mix.l1_ratio, unit * ratio
    else:
        first, last = 1e3 * unit * max(columns_per_row, 1), unit * ratio / 10
    # Rounding makes the grid readable, and the same whatever the order of the sums.
    return [float(f"{penalty:.4g}") for penalty in np.geomspace(first, last, GRID_POINTS)]


def _intercept_only(problem: Problem) -> Vector:
    design = Design.of_columns(np.empty((0, problem.design.size)), intercept=True)
    solution = fit_glm(replace(problem, design=design, gaps=None))
    if solution.limits:
        raise FitError(NEVER_VARIES)
    return solution.predictor(design)


def column_scales(design: Design, weight: Vector, net: Net) -> Vector:
    """Return ``net.scales`` on these rows."""
    return net.scales(design, project(design, weight[None])[0], _squares(design, weight))


def _squares(design: Design, weight: Vector) -> Vector:
    """Return the diagonal of X'WX, with zero for the intercept."""
    squares = np.zeros(design.width)
    for column, index, shift in zip(design.dense, design.dense_at, design.shift, strict=True):
        squares[index] = weight @ np.square(column - shift)
    for run in design.coded:
        values = 1.0 if run.values is None else np.square(run.values)
        squares[run.span] = np.bincount(run.codes, weight * values, run.width)
    return squares


def _scores(problem: Problem, eta: Matrix) -> Matrix:
    """Return each row's share of the mean score, for linear predictors without the offset."""
    with np.errstate(all="ignore"):
        scores = problem.objective.terms(
            problem.y, problem.with_baseline(problem.with_offset(eta))
        )[1]
    return np.asarray(scores * (problem.weight / problem.weight.sum()))


def wide_path(
    design: Design,
    weight: Vector,
    net: Net,
    prior: NetPrior,
    penalties: Sequence[float],
    narrow_path: Callable[[Design, Net, NetPrior, Sequence[float]], Matrix],
    scores: Callable[[Matrix], Matrix],
    most_columns: int | None = None,
) -> Matrix:
    """Return the path from those of narrow designs, without the cross-products of all columns.

    A path is (penalties, p), or (penalties, classes, p). ``scores`` turns its linear predictors
    into each row's share of the mean score. Beyond ``most_columns``, only one is tried at a time.
    """
    is_free, scales = net.outside(design.width), column_scales(design, weight, net)
    divisors = np.where(is_free, 1, np.where(scales > 0, scales, np.inf))
    columns, l1_ratio = design.expand(), net.mix.l1_ratio
    means = np.where(is_free, 0, columns @ weight / weight.sum())
    columns = (columns - means[:, None]) / divisors[:, None]
    prior = prior.standardised(divisors)

    def path_on(rotated: Matrix, chosen: Mask, penalties: Sequence[float]) -> Matrix:
        """Return the path on new penalised columns and some old ones."""
        in_net = np.append(np.ones(len(rotated), dtype=bool), ~is_free[chosen])
        return narrow_path(
            Design.of_columns(np.vstack([rotated, columns[chosen]]), intercept=True),
            Net(1 + np.flatnonzero(in_net), Mix(l1_ratio, standardize=False)),
            prior.on(chosen, after=1 + len(rotated)),
            penalties,
        )

    def pulls(path: Matrix, chosen: Mask, penalties: Sequence[float]) -> Vector:
        """Return each column's largest score along the path, as a share of what lets it enter."""
        largest, narrow = np.zeros(design.width), columns[chosen]
        length = 1 + BLOCK_CELLS // (path[0, ..., 0].size * design.size)
        for start in range(0, len(path), length):
            points = path[start : start + length]
            sizes = np.abs(scores(points[..., :1] + points[..., 1:] @ narrow) @ columns.T).T
            sizes /= l1_ratio * np.array(penalties[start : start + length])
            largest = np.maximum(largest, sizes.reshape(design.width, -1).max(axis=1))
        return largest

    if l1_ratio:
        # Solve on the likeliest columns, then add any that the solution shows should enter.
        kept, tried = prior.coupled | is_free, penalties[-1:]
        while True:
            path = path_on(columns[:0], kept, tried)
            excess = pulls(path, kept, tried) * ~kept - (1 + 1e-9)
            if excess.max() <= 0 and len(tried) == len(penalties):
                break
            room = (most_columns or design.width) - 1 - kept.sum()
            count = min(max(kept.sum() // 2, _FEWEST_ADDED // path[0, ..., 0].size), room)
            likeliest = np.argsort(-excess, kind="stable")[: max(count, 1)]
            kept[likeliest[excess[likeliest] > 0]], tried = True, penalties
        coefficients = np.zeros((*path.shape[:-1], design.width))
        coefficients[..., kept] = path[..., 1:]
    else:
        # A ridge solution lies in the span of the rows, and rotating leaves its penalty alone.
        # Free columns and those under a prior have another penalty, and so stay as they are.
        kept = prior.columns | is_free
        axes, lengths, rotated = np.linalg.svd(columns[~kept], full_matrices=False)
        rank = int(np.count_nonzero(lengths > 1e-9 * lengths[0]))
        path = path_on(rotated[:rank] * lengths[:rank, None], kept, penalties)
        coefficients = np.zeros((*path.shape[:-1], design.width))
        coefficients[..., ~kept] = path[..., 1 : rank + 1] @ axes[:, :rank].T
        coefficients[..., kept] = path[..., rank + 1 :]
    coefficients /= divisors
    coefficients[..., 0] = path[..., 0] - coefficients @ means
    return coefficients
