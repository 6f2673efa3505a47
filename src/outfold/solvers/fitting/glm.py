"""Fitting one GLM from a cold start, even where its best fit lies at infinity.

For a design X, (n, p), the coefficients b, (p,), minimise sum(weight * deviance(y, mean)), where
link(mean) = X @ b + offset. This is the answer that every shortcut must equal.
"""

from dataclasses import replace

import numpy as np

from outfold.base.arrays import Integers, Mask, Vector
from outfold.base.errors import FitError
from outfold.solvers.least_squares import fit_least_squares
from outfold.solvers.matrices.cells import cross_products
from outfold.solvers.matrices.cholesky import SOUND_PIVOT, Cholesky, factorise, factorise_rows
from outfold.solvers.matrices.design import Design
from outfold.solvers.matrices.layout import DesignLayout
from outfold.solvers.newton import COLD_PATIENCE, Lane, PlainStepper, descend
from outfold.solvers.objective import Objective
from outfold.solvers.passes.cox_rows import rows_for
from outfold.solvers.passes.glm_rows import GlmRows
from outfold.solvers.penalty import Gaps
from outfold.solvers.problem import Problem
from outfold.solvers.solution import Solution, centre_effects, solution_from

NEVER_VARIES = "The response never varies in the training rows. Use fewer folds or more data."
# Rows times columns. Beyond it, only closely fitted rows are tested for separation.
_MOST_SUSPECT_CELLS = 5_000_000


def single_fit(problem: Problem) -> tuple[GlmRows, Lane]:
    """Return the rows laid out for Newton's method, and the fit to all of them at a cold start."""
    design = problem.design
    may_be_long = [run.start for run in design.coded if problem.objective.family.is_sum_over_rows]
    layout = DesignLayout.of(design, design.size, may_be_long)
    rows = rows_for(
        replace(problem, design=layout.apply(design)), np.zeros(design.size, np.uint8), 1
    )
    weight, response, _ = rows.cell_totals[:, 0].tolist()
    mean, everything = response / weight, np.ones(1, dtype=bool)
    columns, start = layout.column_map(design), problem.level_start(mean)
    return rows, Lane.of(
        everything, columns, problem.objective, weight, mean, design.reach(), start
    )


def fit_glm(problem: Problem) -> Solution:
    """Return the fit, which is a limit if some rows are separated."""
    design, objective = problem.design, problem.objective
    if objective.is_least_squares:
        return fit_least_squares(design, problem.target, problem.weight, problem.gaps)
    left, limits, (coefficients, factor, converged) = _fit_finite_part(problem)
    if not converged:
        raise not_converged(objective)
    solution = solution_from(
        coefficients, factor, design, design.level_weights(problem.weight * left)
    )
    if not limits:
        return solution
    rows, lane = single_fit(problem)
    rank = factorise(rows.grams([lane])[0], design.column_shift).rank
    unseen = design.level_weights(problem.weight) == 0
    return replace(solution, limits=tuple(limits), unseen=unseen, rank=rank)


def find_limits(problem: Problem) -> tuple[Mask, list[Vector]]:
    """Return the rows that are not separated, and the directions in which the others are."""
    if not problem.objective.edge(problem.y).any():
        return np.ones(problem.design.size, dtype=bool), []
    return _fit_finite_part(problem)[:2]


def _fit_finite_part(problem: Problem) -> tuple[Mask, list[Vector], tuple[Vector, Cholesky, bool]]:
    """Return ``find_limits``, and ``_descend_cold`` of the rows that are left."""
    left, limits = peel_levels(problem.design, problem.objective.edge(problem.y), problem.gaps)
    rest = problem.take(np.flatnonzero(left)) if limits else problem
    coefficients, _, converged = end = _descend_cold(rest, passes=40)
    if converged:
        return left, limits, end
    if separation := _separation(rest, coefficients):
        separated, direction = separation
        left[np.flatnonzero(left)[separated]] = False
        rest, limits = rest.take(np.flatnonzero(~separated)), [*limits, direction]
    return left, limits, _descend_cold(rest, passes=400)


def not_converged(objective: Objective) -> FitError:
    """Return the error for a fit that found no optimum."""
    usual = objective.family.default_link
    if objective.link.name == usual:
        return FitError(
            "The fit did not converge. Cap any wild values, or use fewer terms or a penalty."
        )
    return FitError(
        f"The fit did not converge: with the {objective.link.name} link, the best fit may lie on "
        f"the edge of the family's range. Use the {usual} link, or fewer terms."
    )


def _descend_cold(problem: Problem, passes: int) -> tuple[Vector, Cholesky, bool]:
    design = problem.design
    if not design.size:
        return (
            np.zeros(design.width),
            factorise(np.zeros((design.width,) * 2), design.column_shift),
            True,
        )
    rows, lane = single_fit(problem)
    gram = rows.grams([lane])[0]
    factor = factorise_rows(design, problem.weight, gram)
    if not factor.rank:
        return np.zeros(design.width), factor, True
    prior = None if problem.gaps is None else problem.gaps.prior(gram, lane.weight)
    basis, stepper = None, PlainStepper(factor, prior)
    if factor.smallest_pivot < SOUND_PIVOT:  # Work on orthonormal columns instead.
        basis = factor.whitening()
        columns = np.array([design.times(row) for row in basis])
        start = columns @ (problem.weight * design.times(lane.coefficients))
        rows, lane = single_fit(
            replace(problem, design=Design.of_columns(columns, intercept=False))
        )
        lane = lane.at(start)
        if prior is not None:
            prior = replace(prior, contrasts=prior.contrasts @ basis.T)
        stepper = PlainStepper(factorise(np.eye(len(basis)), np.zeros(len(basis))), prior)
    if basis is None and design.intercept and problem.offset is None:
        # Every row starts with the same prediction, and so with the same curvature.
        with np.errstate(all="ignore"):
            curvature = problem.objective.curvature(
                problem.y[:1], lane.coefficients[:1], expected=True
            )
        hessian = gram * float(curvature[0])
    else:
        hessian = rows.hessians([lane], expected=True)[0]
    converged = False
    if stepper.renew(hessian):
        (end,) = descend(rows, [lane], [stepper], patience=COLD_PATIENCE, passes=passes)
        lane, converged = end.lane, end.converged
    return lane.coefficients if basis is None else lane.coefficients @ basis, factor, converged


def _separation(problem: Problem, coefficients: Vector) -> tuple[Mask, Vector] | None:
    edge = problem.objective.edge(problem.y)
    suspects = edge != 0
    if suspects.sum() * problem.design.width > _MOST_SUSPECT_CELLS:
        # Separated rows are by now fitted closely, unless they lie almost on the boundary.
        mean = problem.mean(Solution(coefficients, coefficients))
        typical = problem.weight @ np.abs(problem.y) / problem.weight.sum()
        suspects &= np.where(edge < 0, mean < 0.1 * typical, mean > 0.9)
    return find_separation(problem.design, edge, problem.weight, suspects, problem.gaps)


def peel_levels(
    design: Design, edge: Vector, gaps: Gaps | None = None
) -> tuple[Mask, list[Vector]]:
    """Return the rows outside the levels that lie at one edge, and those levels' directions.

    The levels of any ``gaps`` are shrunk instead.
    """
    left, directions = np.ones(design.size, dtype=bool), list[Vector]()
    while edge.any() and left.any():
        direction, count = np.zeros(design.width), left.astype(np.float64)
        if design.intercept and abs(edge @ count) == count.sum():
            direction[0] = edge[left][0]
            return np.zeros_like(left), [*directions, direction]
        for run in design.coded:
            if run.values is None:
                net = np.bincount(run.codes, edge * count, run.width)
                pure = np.abs(net) == np.bincount(run.codes, count, run.width)
                direction[run.span] = np.sign(net) * pure
        if gaps is not None:
            direction[gaps.columns] = 0
        if not direction.any():
            break
        left &= design.times(direction) == 0
        directions.append(direction)
    return left, directions


def find_separation(
    design: Design, edge: Vector, weight: Vector, suspects: Mask, gaps: Gaps | None
) -> tuple[Mask, Vector] | None:
    """Return the separated rows among ``suspects``, and the direction with the widest margin.

    The margin is measured against the spread that the direction gives all rows, so it does not
    depend on units or coding. It gives ``gaps`` no effect. Returns None if no row is separated.
    """
    from scipy.optimize import nnls

    gram = cross_products(design, weight / weight.sum())[0]
    suspects = suspects & (edge != 0)
    held = np.zeros((0, design.width)) if gaps is None else gaps.prior(gram, 1.0).contrasts
    while suspects.any():
        others = cross_products(design, weight * ~suspects)[0] + weight.mean() * held.T @ held
        free = factorise(others, design.column_shift).null_space
        lengths = np.sqrt(np.square(free) @ np.diagonal(gram))
        free = free[lengths > 0] / lengths[lengths > 0, None]
        spreads, axes = np.linalg.eigh(free @ gram @ free.T)
        real = spreads > 1e-10
        free = (axes[:, real] / np.sqrt(spreads[real])).T @ free
        rows = np.flatnonzero(suspects)
        chosen = design.take(rows)
        margins = np.array([chosen.times(direction) * edge[rows] for direction in free])
        moved = np.linalg.norm(margins.reshape(len(free), len(rows)), axis=0) > 1e-7
        suspects[rows[~moved]] = False
        if not moved.any():
            return None
        # The shortest direction with every margin at least 1, by least-distance programming.
        system = np.vstack([margins[:, moved], np.ones(moved.sum())])
        goal = np.append(np.zeros(len(free)), 1.0)
        mixture, gap = nnls(system, goal, maxiter=30 * sum(system.shape))
        if gap > 1e-7:
            direction = system[:-1] @ mixture / gap**2 @ free
            factor = factorise(gram, design.column_shift)
            finite = design.level_weights(weight * ~suspects if not suspects.all() else weight)
            return suspects, centre_effects(direction, factor, design, finite)
        # These rows' margins cancel, so no direction separates them.
        suspects[rows[moved][mixture > 1e-9 * mixture.max()]] = False
    return None


def has_one_sided_fold(design: Design, edge: Vector, labels: Integers) -> Mask:
    """Return which folds hold all of some level's rows that are not at one edge."""
    holds_all = np.zeros(labels.max() + 1, dtype=bool)
    for codes, width in _indicators(design) if edge.any() else []:
        for side in (-1, 1):
            first, last = np.full(width, len(holds_all)), np.full(width, -1)
            np.minimum.at(first, codes[edge != side], labels[edge != side])
            np.maximum.at(last, codes[edge != side], labels[edge != side])
            holds_all[first[first == last]] = True
    return holds_all


def _indicators(design: Design) -> list[tuple[Integers, int]]:
    runs = [(run.codes, run.width) for run in design.coded if run.values is None]
    return [(np.zeros(design.size, dtype=np.uint8), 2), *runs]
