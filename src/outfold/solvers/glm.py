"""Fitting one GLM from a cold start: the answer that every shortcut must equal."""

from dataclasses import dataclass, replace

import numpy as np

from outfold.arrays import Integers, Mask, Vector
from outfold.errors import FitError
from outfold.solvers.cells import Cells, cross_products
from outfold.solvers.design import Design
from outfold.solvers.glm_rows import GlmRows
from outfold.solvers.least_squares import fit_least_squares
from outfold.solvers.newton import PlainStepper, descend
from outfold.solvers.objective import Objective
from outfold.solvers.rank import SOUND_PIVOT, Triangle, factorise, factorise_rows
from outfold.solvers.separation import find_separation, peel_levels
from outfold.solvers.solution import Solution, settle

COLD_PATIENCE = 0.03
_MOST_SUSPECT_CELLS = 5_000_000


@dataclass(frozen=True, eq=False)
class Problem:
    """The arrays of one GLM."""

    design: Design
    y: Vector
    weight: Vector
    offset: Vector | None
    objective: Objective

    @property
    def target(self) -> Vector:
        """The response less the offset, which is what least squares fits."""
        return self.y if self.offset is None else self.y - self.offset

    def take(self, rows: Integers) -> "Problem":
        """Return the given rows."""
        offset = None if self.offset is None else self.offset[rows]
        design = self.design.take(rows)
        return Problem(design, self.y[rows], self.weight[rows], offset, self.objective)

    def with_offset(self, eta: Vector, rows: Integers | slice = slice(None)) -> Vector:
        """Return a linear predictor for the given rows, plus their offset."""
        return eta if self.offset is None else eta + self.offset[rows]

    def mean(self, solution: Solution) -> Vector:
        """Return the fitted means."""
        return self.objective.link.mean(self.with_offset(solution.predictor(self.design)))

    def rows(self, cells: Cells | None = None) -> GlmRows:
        """Return the rows packed for Newton's method."""
        cells = cells or Cells.whole(self.design.size)
        return GlmRows(self.design, self.y, self.weight, self.offset, self.objective, cells)

    def cold_start(self, weight: Vector | None = None) -> Vector:
        """Return coefficients that predict about the mean response for every row."""
        weight = self.weight if weight is None else weight
        link, total = self.objective.link, weight.sum()
        with np.errstate(all="ignore"):
            level = link.predictor(np.array([weight @ self.y / total]))[0]
            if self.offset is not None and link.name == "log":
                top = self.offset.max()
                level -= top + np.log(weight @ np.exp(self.offset - top) / total)
            elif self.offset is not None:
                level -= weight @ self.offset / total
        level = level if np.isfinite(level) else 0.0
        if self.design.intercept:
            return np.append(level, np.zeros(self.design.width - 1))
        return fit_least_squares(self.design, np.full(len(weight), level), weight).estimates


def fit_glm(problem: Problem) -> Solution:
    """Return the fit, which is a limit if some rows are separated."""
    design, objective = problem.design, problem.objective
    if objective.is_least_squares:
        return fit_least_squares(design, problem.target, problem.weight)
    left, limits = peel_levels(design, objective.pull(problem.y))
    rest = problem.take(np.flatnonzero(left)) if limits else problem
    coefficients, triangle, converged = _descend_cold(rest, passes=40)
    if not converged:
        if found := _separation(rest, coefficients):
            rest, limits = rest.take(np.flatnonzero(~found[0])), [*limits, found[1]]
        coefficients, triangle, converged = _descend_cold(rest, passes=400)
    if not converged:
        raise not_converged(objective)
    solution = settle(coefficients, triangle, design, rest.design.level_weights(rest.weight))
    if not limits:
        return solution
    rank = factorise(cross_products(design, problem.weight)[0], design.column_shift).rank
    unseen = design.level_weights(problem.weight) == 0
    return replace(solution, limits=tuple(limits), unseen=unseen, rank=rank)


def not_converged(objective: Objective) -> FitError:
    """Return the error for a fit that found no optimum."""
    usual = objective.family.default_link
    if objective.link.name == usual:
        return FitError("The fit did not converge. Use fewer terms, or a penalty.")
    return FitError(
        f"The fit did not converge: with the {objective.link.name} link, the best fit may lie on "
        f"the edge of the family's range. Use the {usual} link, or fewer terms."
    )


def _descend_cold(problem: Problem, passes: int) -> tuple[Vector, Triangle, bool]:
    design, everything = problem.design, np.ones((1, 1), dtype=bool)
    gram = (
        cross_products(design, problem.weight)[0] if design.size else np.zeros((design.width,) * 2)
    )
    triangle = factorise_rows(design, problem.weight, gram)
    if not triangle.rank:
        return np.zeros(design.width), triangle, True
    start, basis, kept = problem.cold_start(), None, triangle
    if triangle.smallest_pivot < SOUND_PIVOT:  # Work on orthonormal columns instead.
        basis = triangle.whitening()
        columns = np.array([design.times(row) for row in basis])
        start = columns @ (problem.weight * design.times(start))
        problem = replace(problem, design=Design.of_columns(columns, intercept=False))
        kept = factorise(np.eye(len(basis)), np.zeros(len(basis)))
    rows, stepper = problem.rows(), PlainStepper(kept)
    if basis is None and design.intercept and problem.offset is None:
        # Every row starts with the same prediction, and so with the same curvature.
        with np.errstate(all="ignore"):
            hessian = gram * problem.objective.curvature(problem.y[:1], start[:1], expected=True)
    else:
        hessian = rows.hessians(start, everything[0], expected=True)[0]
    if not stepper.renew(hessian):
        return start if basis is None else start @ basis, triangle, False
    end = descend(rows, everything, start[None], [stepper], patience=COLD_PATIENCE, passes=passes)
    coefficients = end.coefficients[0] if basis is None else end.coefficients[0] @ basis
    return coefficients, triangle, bool(end.converged[0])


def _separation(problem: Problem, coefficients: Vector) -> tuple[Mask, Vector] | None:
    pull = problem.objective.pull(problem.y)
    suspects = pull != 0
    if suspects.sum() * problem.design.width > _MOST_SUSPECT_CELLS:
        # Separated rows are by now fitted closely, unless they lie almost on the boundary.
        mean = problem.mean(Solution(coefficients, coefficients))
        typical = problem.weight @ np.abs(problem.y) / problem.weight.sum()
        suspects &= np.where(pull < 0, mean < 0.1 * typical, mean > 0.9)
    return find_separation(problem.design, pull, problem.weight, suspects)
