"""Weighted least squares, from cross-products."""

from dataclasses import dataclass

import numpy as np

from outfold.arrays import Mask, Matrix, Vector
from outfold.solvers.cells import Cells, combine, cross_products, project
from outfold.solvers.design import Design
from outfold.solvers.rank import Triangle, factorise_rows
from outfold.solvers.solution import Solution, settle


def typical_value(values: Vector) -> float:
    """Return a central value that no outlier moves, from a few rows."""
    sample = np.sort(values[:: len(values) // 64 + 1])
    return float(sample[len(sample) // 2]) if len(sample) else 0.0


@dataclass(frozen=True, eq=False)
class Moments:
    """The cross-products of the columns and then ``target - shift``, for one set of rows."""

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

    def solve(self, triangle: Triangle) -> Vector:
        """Return the least-squares coefficients."""
        return self.unshift(triangle.solve(self.cross))

    def squared_errors(self, coefficients: Matrix) -> Vector:
        """Return each fit's sum of squared residuals; NaN where rounding would spoil it."""
        residual = np.empty((len(coefficients), len(self.matrix)))
        residual[:, :-1], residual[:, -1] = coefficients, -1
        residual[:, 0] -= self.shift
        errors = np.vecdot(residual @ self.matrix, residual)
        magnitude = np.square(residual) @ self.matrix.diagonal()
        return np.where(errors > 1e-6 * magnitude, errors, np.nan)


@dataclass(frozen=True, eq=False)
class CellMoments:
    """``Moments`` for each cell."""

    matrices: Matrix
    shift: float

    @classmethod
    def of(cls, design: Design, target: Vector, weight: Vector, cells: Cells) -> "CellMoments":
        """Return the moments from one pass over the rows."""
        shift = typical_value(target) if design.intercept else 0.0
        return cls(cross_products(design.with_column(target, shift), weight, cells), shift)

    def over(self, cells: Mask) -> Moments:
        """Return the moments of the rows in the marked cells."""
        return Moments(combine(self.matrices, cells), self.shift)


def moments_of(design: Design, target: Vector, weight: Vector) -> Moments:
    """Return the moments of all rows."""
    by_cell = CellMoments.of(design, target, weight, Cells.whole(design.size))
    return Moments(by_cell.matrices[0], by_cell.shift)


def fit_least_squares(design: Design, target: Vector, weight: Vector) -> Solution:
    """Return the weighted least-squares fit."""
    moments = moments_of(design, target, weight)
    triangle = factorise_rows(design, weight, moments.gram)
    coefficients = moments.solve(triangle)
    # Correcting from the residuals recovers the digits that the normal equations lose.
    for _ in range(3 if triangle.smallest_pivot < 1e-3 else 0):
        residual = weight * (target - design.times(coefficients))
        coefficients += triangle.solve(project(design, residual[None])[0])
    return settle(coefficients, triangle, design, design.level_weights(weight))
