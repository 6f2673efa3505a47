"""Which columns a set of rows can estimate, and a triangular factor for them.

Columns are taken in order, each scaled to unit length, so the later of two aliased columns is
dropped whatever their units. A pivot is the share of a column that earlier ones leave unexplained.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from outfold.arrays import Integers, Matrix, Vector
from outfold.solvers.design import Design

ALIASED_PIVOT = 1e-10  # Cross-products cannot tell a smaller pivot from rounding error.
SOUND_PIVOT = 1e-6  # Above this, cross-products keep about ten digits.
_ALIASED_LENGTH = 1e-7  # R's threshold, for residuals measured on the rows themselves.
_CHUNK = 128


@dataclass(frozen=True, eq=False)
class Triangle:
    """``lower @ lower.T`` is the cross-product of the ``kept`` columns, divided by ``scale``."""

    kept: Integers
    lower: Matrix
    scale: Vector
    gram: Matrix

    @property
    def rank(self) -> int:
        """The number of columns kept."""
        return len(self.kept)

    @property
    def smallest_pivot(self) -> float:
        """The least unexplained share of any kept column."""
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
        """Return the matrix whose rows are coefficients of orthonormal combinations of columns."""
        rows = np.zeros((self.rank, len(self.scale)))
        if self.rank:
            rows[:, self.kept] = lapack.dtrtri(self.lower, lower=1)[0] / self.scale[self.kept]
        return rows

    @cached_property
    def null_space(self) -> Matrix:
        """For each dropped column, a change of coefficients that moves no fitted value."""
        null = np.zeros((len(self.dropped), len(self.scale)))
        if len(self.dropped):
            null -= self.solve(self.gram[:, self.dropped]).T
            null[np.abs(null) * self.scale < 1e-10 * self.scale[self.dropped, None]] = 0
            null[np.arange(len(null)), self.dropped] = 1
        return null


def cholesky(matrix: Matrix, smallest: float) -> Matrix | None:
    """Return the lower Cholesky factor, or None if a pivot is below ``smallest``."""
    if not len(matrix):
        return matrix
    lower, failed = lapack.dpotrf(matrix.T, lower=1)  # Symmetric, and so already in LAPACK's order.
    return None if failed or not lower.diagonal().min() ** 2 > smallest else np.asarray(lower)


def _unit_scaled(gram: Matrix, columns: Integers) -> tuple[Matrix, Vector]:
    diagonal = gram.diagonal()
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    chosen = gram.copy() if len(columns) == len(gram) else gram.take(columns, 0).take(columns, 1)
    chosen *= (inverse := 1 / scale[columns])
    chosen *= inverse[:, None]
    return chosen, scale


def factorise_columns(gram: Matrix, kept: Integers, smallest: float) -> Triangle | None:
    """Return the factor of the given columns, or None if a pivot is below ``smallest``."""
    scaled, scale = _unit_scaled(gram, kept)
    lower = cholesky(scaled, smallest) if gram.diagonal()[kept].min(initial=1) > 0 else None
    return None if lower is None else Triangle(kept, lower, scale, gram)


def live_columns(gram: Matrix, shift: Vector) -> Integers:
    """Return the columns that differ from their shift by more than rounding error."""
    floor = gram[0, 0] * (1e-14 * shift) ** 2 if len(gram) else 0
    return np.flatnonzero(gram.diagonal() > floor)


def factorise(gram: Matrix, shift: Vector) -> Triangle:
    """Return the factor of the columns that the cross-products show to be estimable."""
    live = live_columns(gram, shift)
    rest, scale = _unit_scaled(gram, live)
    if len(live) <= _CHUNK and (whole := cholesky(rest, ALIASED_PIVOT)) is not None:
        return Triangle(live, whole, scale, gram)
    lower = np.zeros(rest.shape)
    for start in range(0, len(live), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        # With more columns than rows, most chunks hold nothing new.
        if (1 - np.square(lower[chunk, :start]).sum(axis=1) > ALIASED_PIVOT).any():
            panel = rest[start:, chunk] - lower[start:, :start] @ lower[chunk, :start].T
            lower[start:, chunk] = _factorise_panel(panel)
    kept = lower.diagonal() > 0
    return Triangle(live[kept], np.asfortranarray(lower[kept][:, kept]), scale, gram)


def _factorise_panel(panel: Matrix) -> Matrix:
    width = panel.shape[1]
    if (top := cholesky(panel[:width], ALIASED_PIVOT)) is not None:
        return np.vstack([top, panel[width:] @ lapack.dtrtri(top, lower=1)[0].T])
    lower = np.zeros(panel.shape)
    for j in range(width):
        column = panel[j:, j] - lower[j:, :j] @ lower[j, :j]
        if column[0] > ALIASED_PIVOT:
            lower[j:, j] = column / np.sqrt(column[0])
    return lower


def is_sound(triangle: Triangle, design: Design, weight: Vector) -> bool:
    """Return whether the factor is accurate, and its dropped columns truly aliased."""
    if triangle.smallest_pivot < SOUND_PIVOT:
        return False
    counts = np.zeros(design.width, dtype=bool)
    counts[:1] = design.intercept
    for run in design.coded:
        counts[run.span] = run.values is None
    # Indicator columns are aliased exactly or not at all.
    doubtful = np.isin(triangle.dropped, live_columns(triangle.gram, design.column_shift))
    if (
        not doubtful.any()
        or not (doubtful := doubtful & triangle.null_space[:, ~counts].any(axis=1)).any()
    ):
        return True
    # If any of the others leaves a residual, so does a generic mixture of them.
    mixture = np.cos(np.arange(len(doubtful)) + 0.5) * doubtful / triangle.scale[triangle.dropped]
    themselves = np.zeros(design.width)
    themselves[triangle.dropped] = mixture
    residual, whole = (
        weight @ design.times(own) ** 2 for own in (mixture @ triangle.null_space, themselves)
    )
    return bool(residual <= _ALIASED_LENGTH**2 * whole / doubtful.sum())


def factorise_rows(design: Design, weight: Vector, gram: Matrix) -> Triangle:
    """Return the factor from the cross-products if that is sound, and otherwise by QR."""
    triangle = factorise(gram, design.column_shift)
    if is_sound(triangle, design, weight):
        return triangle
    live = live_columns(gram, design.column_shift)
    upper: Any = np.empty((0, len(live)))
    for block in design.blocks(design.width):
        rows = design.expand(block)[live].T * np.sqrt(weight[block])[:, None]
        upper = np.linalg.qr(np.vstack([upper, rows / triangle.scale[live]]), mode="r")
    basis, kept = np.empty((len(live), len(upper))), list[int]()
    for j, column in enumerate(upper.T):
        found = basis[: len(kept)]
        residual = column - (found @ column) @ found
        residual -= (found @ residual) @ found  # Twice is enough to stay orthogonal.
        if (length := np.linalg.norm(residual)) > _ALIASED_LENGTH:
            basis[len(kept)] = residual / length
            kept.append(j)
    lower = np.tril(upper[:, kept].T @ basis[: len(kept)].T)
    return Triangle(live[kept], np.asfortranarray(lower), triangle.scale, gram)
