"""Elastic-net paths fitted to one set of rows, however many columns they have."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.errors import FitError
from outfold.solvers.bordered import as_matrix
from outfold.solvers.cells import project
from outfold.solvers.design import Design
from outfold.solvers.glm import fit_glm, not_converged, single_fit
from outfold.solvers.least_squares import moments_of
from outfold.solvers.net import glm_paths, least_squares_path
from outfold.solvers.penalty import Mix
from outfold.solvers.prior import Gaps, NetPrior
from outfold.solvers.problem import Problem

GRID_POINTS = 50
NARROW = 300


def is_wide(design: Design) -> bool:
    """Return whether the rows take less room than the cross-products."""
    return design.width > max(design.size, NARROW)


def fit_path(problem: Problem, mix: Mix, penalties: Sequence[float]) -> Matrix:
    """Return the coefficients under each of the falling ``penalties``."""
    fit = _fit_wide if is_wide(problem.design) else _fit_narrow
    return fit(problem, mix, net_prior(problem.design, problem.weight, problem.gaps), penalties)


def net_prior(design: Design, weight: Vector, gaps: Gaps | None) -> NetPrior:
    """Return the prior on any gaps among these rows."""
    if gaps is None:
        return NetPrior.flat(design.width)
    return gaps.net_prior(_squares(design, weight), weight.sum())


def _fit_narrow(problem: Problem, mix: Mix, prior: NetPrior, penalties: Sequence[float]) -> Matrix:
    if problem.objective.is_least_squares:
        moments = moments_of(problem.design, problem.target, problem.weight)
        return least_squares_path(problem.design, moments, mix, prior, penalties)
    _intercept_only(problem)
    rows, lane = single_fit(problem)
    path = glm_paths(rows, [lane], [as_matrix(rows.grams([lane])[0])], mix, [prior], penalties)
    if not all(descent.converged for (descent,) in path):
        raise not_converged(problem.objective)
    return np.array([descent.lane.coefficients for (descent,) in path])


def penalty_grid(problem: Problem, mix: Mix) -> list[float]:
    """Return falling penalties, from one that leaves almost only the intercept."""
    design, weight, objective = problem.design, problem.weight, problem.objective
    eta = _intercept_only(problem)
    if mix.l1_ratio:
        unit = _score_sizes(problem, eta[None], column_scales(design, weight, mix)).max(initial=0)
    else:
        unit = weight @ objective.curvature(problem.y, eta, expected=True) / weight.sum()
        if not mix.standardize:
            unit *= np.square(column_scales(design, weight, Mix())).mean()
    return grid_from(float(unit), mix, design.width / design.size)


def grid_from(unit: float, mix: Mix, columns_per_row: float) -> list[float]:
    """Return the grid of penalties, given what the intercept alone leaves.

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
        raise FitError(
            "The response never varies in the training rows. Use fewer folds or more data."
        )
    return problem.with_offset(solution.predictor(design))


def column_scales(design: Design, weight: Vector, mix: Mix) -> Vector:
    """Return what each column is divided by; 0 for one that is left out."""
    return mix.scales(
        design, weight.sum(), project(design, weight[None])[0], _squares(design, weight)
    )


def _squares(design: Design, weight: Vector) -> Vector:
    """Return the diagonal of X'WX, with zero for the intercept."""
    squares = np.zeros(design.width)
    for column, index, shift in zip(design.dense, design.dense_at, design.shift, strict=True):
        squares[index] = weight @ np.square(column - shift)
    for run in design.coded:
        values = 1.0 if run.values is None else np.square(run.values)
        squares[run.span] = np.bincount(run.codes, weight * values, run.width)
    return squares


def _score_sizes(problem: Problem, eta: Matrix, scales: Vector) -> Matrix:
    """Return the size of each standardised column's mean score, for each linear predictor."""
    with np.errstate(all="ignore"):
        scores = problem.objective.terms(problem.y, eta)[1] * (
            problem.weight / problem.weight.sum()
        )
    return np.abs(project(problem.design, scores)) / np.where(scales > 0, scales, np.inf)


def _fit_wide(problem: Problem, mix: Mix, prior: NetPrior, penalties: Sequence[float]) -> Matrix:
    design, weight = problem.design, problem.weight
    scales, columns = column_scales(design, weight, mix), design.expand()
    means = columns @ weight / weight.sum()
    columns = (columns - means[:, None]) / np.where(scales > 0, scales, np.inf)[:, None]
    prior = prior.standardised(scales)

    def path_on(chosen: Matrix, of_chosen: NetPrior) -> tuple[Matrix, Matrix]:
        narrow = replace(problem, design=Design.of_columns(chosen, intercept=True))
        path = _fit_narrow(narrow, Mix(mix.l1_ratio, standardize=False), of_chosen, penalties)
        return path, problem.with_offset(path[:, :1] + path[:, 1:] @ chosen)

    coefficients = np.zeros((len(penalties), design.width))
    if mix.l1_ratio:
        # Solve on the likeliest columns, then add any that the solution shows should enter.
        limits = mix.l1_ratio * np.array(penalties)[:, None] * (1 + 1e-9)
        working = prior.coupled
        excess = _score_sizes(problem, _intercept_only(problem)[None], scales)[0]
        while True:
            likeliest = np.argsort(-excess, kind="stable")[: max(working.sum() // 2, 100)]
            working[likeliest[excess[likeliest] > 0]] = True
            path, eta = path_on(columns[working], prior.on(working, after=1))
            excess = (_score_sizes(problem, eta, scales) / limits).max(axis=0) * ~working - 1
            if excess.max() <= 0:
                break
        coefficients[:, working] = path[:, 1:]
    else:
        # A ridge solution lies in the span of the rows, and rotating leaves its penalty alone.
        # The columns under a prior have another penalty too, and so stay as they are.
        kept = prior.columns
        axes, lengths, rotated = np.linalg.svd(columns[~kept], full_matrices=False)
        rank = int(np.count_nonzero(lengths > 1e-9 * lengths[0]))
        chosen = np.vstack([rotated[:rank] * lengths[:rank, None], columns[kept]])
        path, _ = path_on(chosen, prior.on(kept, after=rank + 1))
        coefficients[:, ~kept] = path[:, 1 : rank + 1] @ axes[:, :rank].T
        coefficients[:, kept] = path[:, rank + 1 :]
    coefficients /= np.where(scales > 0, scales, np.inf)
    coefficients[:, 0] = path[:, 0] - coefficients @ means
    return coefficients
