"""Weighted least squares, from cross-products.

For a design X, (n, p), and weights W, the coefficients b, (p,), solve X'WX b = X'W target.
"""

from dataclasses import dataclass

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.solvers.matrices.cells import cross_products, project
from outfold.solvers.matrices.cholesky import Cholesky, factorise_rows
from outfold.solvers.matrices.design import Design
from outfold.solvers.matrices.layout import ColumnMap
from outfold.solvers.penalty import Gaps
from outfold.solvers.solution import Solution, solution_from


def typical_value(values: Vector) -> float:
    """Return a central value that no outlier moves, from a few rows."""
    sample = np.sort(values[:: len(values) // 64 + 1])
    return float(sample[len(sample) // 2]) if len(sample) else 0.0


@dataclass(frozen=True, eq=False)
class Moments:
    """The cross-products of the columns and then ``target - shift``: (p + 1, p + 1)."""

    matrix: Matrix
    shift: float

    @property
    def gram(self) -> Matrix:
        """X'WX."""
        return self.matrix[:-1, :-1]

    @property
    def cross(self) -> Vector:
        """X'W(target - shift)."""
        return self.matrix[:-1, -1]

    def unshift(self, coefficients: Vector) -> Vector:
        """Turn coefficients for the shifted target, in place, into those for the target."""
        coefficients[..., :1] += self.shift
        return coefficients

    def solve(self, factor: Cholesky) -> Vector:
        """Return the least-squares coefficients."""
        return self.unshift(factor.solve(self.cross))

    def through(self, columns: ColumnMap) -> "Moments":
        """Return the moments of a fit's own columns, given those of the shared ones."""
        if columns.matrix is None:
            return self
        mapping = np.zeros((len(self.matrix), columns.design.width + 1))
        mapping[:-1, :-1], mapping[-1, -1] = columns.matrix, 1
        return Moments(mapping.T @ self.matrix @ mapping, self.shift)

    def squared_errors(self, coefficients: Matrix) -> Matrix:
        """Return each fit's sum of squared residuals; NaN where rounding would spoil it.

        The moments may be a stack, such as one for each cell: the result is then (cells, fits).
        """
        residual = np.empty((len(coefficients), self.matrix.shape[-1]))
        residual[:, :-1], residual[:, -1] = coefficients, -1
        residual[:, 0] -= self.shift
        errors = np.vecdot(residual @ self.matrix, residual)
        squares = np.diagonal(self.matrix, axis1=-2, axis2=-1)
        # Predictions near a large shift are themselves rounded, which these sums cannot know.
        rounding = 1e-6 * squares @ np.square(residual).T + 1e-12 * self.shift**2 * squares[..., :1]
        return np.where(errors > rounding, errors, np.nan)


def moments_of(design: Design, target: Vector, weight: Vector) -> Moments:
    """Return the moments of all rows."""
    shift = typical_value(target) if design.intercept else 0.0
    return Moments(cross_products(design.with_column(target, shift), weight)[0], shift)


def fit_least_squares(
    design: Design, target: Vector, weight: Vector, gaps: Gaps | None = None
) -> Solution:
    """Return the weighted least-squares fit, with the effects of any ``gaps`` shrunk."""
    moments = moments_of(design, target, weight)
    factor = factorise_rows(design, weight, moments.gram)
    coefficients = moments.solve(factor)
    # Correcting from the residuals recovers the digits that the normal equations lose.
    for _ in range(3 if factor.smallest_pivot < 1e-3 else 0):
        residual = weight * (target - design.times(coefficients))
        coefficients += factor.solve(project(design, residual[None])[0])
    if gaps is not None:
        coefficients += gaps.prior(moments.gram, weight.sum()).shrinkage(factor, coefficients)
    return solution_from(coefficients, factor, design, design.level_weights(weight))
