"""Cholesky factors of cross-products, on the columns that can be estimated."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from outfold.arrays import Integers, Matrix, Vector
from outfold.solvers.bordered import BorderedGram, Gram, columns_of_gram


@dataclass(frozen=True, eq=False)
class Cholesky:
    """``lower @ lower.T`` is ``gram`` at the ``kept`` columns, each divided by its ``scale``."""

    kept: Integers
    lower: Matrix
    scale: Vector
    gram: Gram

    @property
    def rank(self) -> int:
        """The number of columns kept."""
        return len(self.kept)

    @property
    def smallest_pivot(self) -> float:
        """The least share of any kept column that the others before it leave unexplained."""
        return float(self.lower.diagonal().min(initial=1.0) ** 2)

    @cached_property
    def dropped(self) -> Integers:
        """The columns that are aliased or empty."""
        dropped = np.ones(len(self.scale), dtype=bool)
        dropped[self.kept] = False
        return np.flatnonzero(dropped)

    def solve(self, right: Vector) -> Vector:
        """Return a solution of ``gram @ x = right`` that is zero at dropped columns."""
        solution = np.zeros(right.shape)
        if self.rank:
            scale = self.scale[self.kept]
            scaled = lapack.dpotrs(self.lower, (right[self.kept].T / scale).T, lower=1)[0]
            solution[self.kept] = (scaled.T / scale).T
        return solution

    def whitening(self) -> Matrix:
        """Return F, (rank, p), whose rows give orthonormal combinations of the columns."""
        rows = np.zeros((self.rank, len(self.scale)))
        if self.rank:
            rows[:, self.kept] = lapack.dtrtri(self.lower, lower=1)[0] / self.scale[self.kept]
        return rows

    def inverse(self) -> tuple[Vector, Matrix]:
        """Return e, (p,), and F, (m, p), such that ``diag(e) + F.T @ F`` inverts ``gram``."""
        return np.zeros(len(self.scale)), self.whitening()

    def log_determinant(self) -> float:
        """Return the log of the determinant of the kept columns."""
        return 2 * float(np.log(self.lower.diagonal() * self.scale[self.kept]).sum())

    @cached_property
    def null_space(self) -> Matrix:
        """For each dropped column, a change of coefficients that moves no fitted value."""
        null = np.zeros((len(self.dropped), len(self.scale)))
        if len(self.dropped):
            null -= self.solve(columns_of_gram(self.gram, self.dropped)).T
            null[np.abs(null) * self.scale < 1e-10 * self.scale[self.dropped, None]] = 0
            null[np.arange(len(null)), self.dropped] = 1
        return null


@dataclass(frozen=True, eq=False)
class BorderedCholesky(Cholesky):
    """The factor of a ``BorderedGram`` [[A, C'], [C, D]], with the long columns taken first.

    ``rest`` factors the Schur complement A - C' D^-1 C, and ``reciprocals`` is D^-1, with zeros
    at empty levels. Levels without a penalty add up to the intercept, so ``rest`` drops that;
    solutions are then recoded to keep it, and to drop the ``reference`` level.
    """

    gram: BorderedGram
    rest: Cholesky
    reciprocals: Vector
    reference: int | None

    def solve(self, right: Vector) -> Vector:
        gram = self.gram
        level_means = (right[gram.long].T * self.reciprocals).T
        others = self.rest.solve(right[gram.others] - gram.border.T @ level_means)
        levels = level_means - ((gram.border @ others).T * self.reciprocals).T
        if self.reference is not None:
            others[0] = levels[self.reference]
            levels[self.reciprocals > 0] -= others[0]
        return gram.join(others, levels)

    def whitening(self) -> Matrix:
        diagonal, rows = self.inverse()
        return np.vstack([np.diag(np.sqrt(diagonal))[diagonal > 0], rows])

    def inverse(self) -> tuple[Vector, Matrix]:
        gram, white = self.gram, self.rest.whitening()
        at_levels = -(gram.border @ white.T) * self.reciprocals[:, None]
        return gram.join(np.zeros(len(gram.narrow)), self.reciprocals), gram.join(
            white.T, at_levels
        ).T

    def log_determinant(self) -> float:
        filled = self.reciprocals[self.reciprocals > 0]
        return self.rest.log_determinant() - float(np.log(filled).sum())


def cholesky(matrix: Matrix, smallest: float) -> Matrix | None:
    """Return the lower Cholesky factor, or None if a pivot is below ``smallest``."""
    if not len(matrix):
        return matrix
    lower, failed = lapack.dpotrf(matrix.T, lower=1)  # Symmetric, and so already in LAPACK's order.
    return None if failed or not lower.diagonal().min() ** 2 > smallest else np.asarray(lower)
