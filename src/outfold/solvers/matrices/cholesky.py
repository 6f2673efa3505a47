"""Cross-products, their Cholesky factors, and which columns a set of rows can estimate.

Columns are taken in order, each scaled to unit length, so the later of two aliased columns is
dropped whatever their units. A pivot is the share of a column that earlier ones leave unexplained.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import lapack

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.base.serialization import Stored
from outfold.solvers.matrices.design import Design

ALIASED_PIVOT = 1e-10  # Cross-products cannot tell a smaller pivot from rounding error.
SOUND_PIVOT = 1e-6  # Above this, cross-products keep about ten digits.
_ALIASED_LENGTH = 1e-7  # R's threshold, for residuals measured on the rows themselves.
CLEARLY_ALIASED = 1e-18  # So far below its square that no subset of the rows could differ.
WIDEST_SQUARE = 10_000  # The most columns whose cross-products are held whole.
_CHUNK = 128  # Columns that LAPACK takes at once. Only a chunk with an alias goes one by one.


@dataclass(frozen=True, eq=False)
class BorderedGram(Stored):
    """A symmetric matrix whose columns ``long`` have no products with each other.

    With m other columns and L long ones, ``narrow`` is (m, m), ``border`` is (L, m) and
    ``levels`` is the long columns' diagonal, (L,). Column 0 is the intercept.
    """

    narrow: Matrix
    border: Matrix
    levels: Vector
    long: slice

    def __len__(self) -> int:
        return len(self.narrow) + len(self.levels)

    @cached_property
    def others(self) -> Integers:
        """The columns that are not long."""
        return np.delete(np.arange(len(self)), self.long)

    def join(self, of_others: Matrix, of_levels: Matrix) -> Matrix:
        """Return the two parts as one array, with a row for each column of the matrix."""
        start = self.long.start
        return np.concatenate([of_others[:start], of_levels, of_others[start:]])

    def diagonal(self) -> Vector:
        """Return the diagonal."""
        return self.join(self.narrow.diagonal(), self.levels)

    def __add__(self, other: "BorderedGram") -> "BorderedGram":
        parts = self.narrow + other.narrow, self.border + other.border, self.levels + other.levels
        return BorderedGram(*parts, self.long)

    def __mul__(self, scale: float) -> "BorderedGram":
        return BorderedGram(
            self.narrow * scale, self.border * scale, self.levels * scale, self.long
        )

    def __matmul__(self, right: Matrix) -> Matrix:
        others, levels = right[self.others], right[self.long]
        return self.join(
            self.narrow @ others + self.border.T @ levels,
            self.border @ others + (levels.T * self.levels).T,
        )


Gram: TypeAlias = Matrix | BorderedGram


def as_matrix(gram: Gram) -> Matrix:
    """Return the cross-products as a square matrix."""
    if not isinstance(gram, BorderedGram):
        return gram
    beside_others = gram.join(gram.narrow, gram.border)
    beside_levels = gram.join(gram.border.T, np.diag(gram.levels))
    return gram.join(beside_others.T, beside_levels.T)


def plus_diagonal(gram: Gram, added: Vector) -> Gram:
    """Return ``gram + diag(added)``."""
    if isinstance(gram, BorderedGram):
        narrow = as_matrix(plus_diagonal(gram.narrow, added[gram.others]))
        return BorderedGram(narrow, gram.border, gram.levels + added[gram.long], gram.long)
    total = gram.copy()
    total.flat[:: len(total) + 1] += added
    return total


def columns_of_gram(gram: Gram, columns: Integers) -> Matrix:
    """Return ``gram[:, columns]``."""
    if not isinstance(gram, BorderedGram):
        return gram[:, columns]
    picks = np.zeros((len(gram), len(columns)))
    picks[columns, np.arange(len(columns))] = 1
    return gram @ picks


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

    def on_kept_columns(self, coefficients: Vector) -> Vector:
        """Return the coefficients that fit the same values, with zero for each dropped column."""
        if not (of_dropped := coefficients[self.dropped]).any():
            return coefficients
        return np.asarray(coefficients - of_dropped @ self.null_space)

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
        gram, white = self.gram, self.rest.whitening()
        diagonal = gram.join(np.zeros(len(gram.narrow)), self.reciprocals)
        at_levels = -(gram.border @ white.T) * self.reciprocals[:, None]
        return np.vstack(
            [np.diag(np.sqrt(diagonal))[diagonal > 0], gram.join(white.T, at_levels).T]
        )

    def log_determinant(self) -> float:
        filled = self.reciprocals[self.reciprocals > 0]
        return self.rest.log_determinant() - float(np.log(filled).sum())


def cholesky(matrix: Matrix, smallest: float) -> Matrix | None:
    """Return the lower Cholesky factor, or None if a pivot is below ``smallest``."""
    if not len(matrix):
        return matrix
    lower, failed = lapack.dpotrf(matrix.T, lower=1)  # Symmetric, and so already in LAPACK's order.
    return None if failed or not lower.diagonal().min() ** 2 > smallest else np.asarray(lower)


def _scale_of(diagonal: Vector) -> Vector:
    return np.sqrt(np.where(diagonal > 0, diagonal, 1.0))


def _unit_scaled(gram: Matrix, columns: Integers, scale: Vector) -> Matrix:
    inverse = 1 / scale[columns]
    chosen = (
        gram if len(columns) == len(gram) else gram.take(columns, 0).take(columns, 1)
    ) * inverse
    chosen *= inverse[:, None]
    return chosen


def factorise_columns(gram: Gram, kept: Integers, smallest: float) -> Cholesky | None:
    """Return the factor of the given columns, or None if a pivot is below ``smallest``."""
    diagonal = gram.diagonal()
    if not diagonal[kept].min(initial=1) > 0:
        return None
    if isinstance(gram, BorderedGram):
        factor = _eliminate_levels(gram, np.flatnonzero(np.isin(gram.others, kept)))
        if factor is not None and np.array_equal(factor.kept, kept):
            return factor if factor.smallest_pivot > smallest else None
        if len(gram) > WIDEST_SQUARE:
            return None
        gram = as_matrix(gram)
    scale = _scale_of(diagonal)
    lower = cholesky(_unit_scaled(gram, kept, scale), smallest)
    return None if lower is None else Cholesky(kept, lower, scale, gram)


def live_columns(gram: Gram, shift: Vector) -> Integers:
    """Return the columns that differ from their shift by more than rounding error."""
    diagonal = gram.diagonal()
    floor = diagonal[0] * (1e-14 * shift) ** 2 if len(gram) else 0
    return np.flatnonzero(diagonal > floor)


def factorise(gram: Gram, shift: Vector) -> Cholesky:
    """Return the factor of the columns that the cross-products show to be estimable."""
    if isinstance(gram, BorderedGram):
        if factor := _eliminate_levels(gram, factorise(gram.narrow, shift[gram.others]).kept):
            return factor
        gram = as_matrix(gram)
    return _drop_aliased(gram, live_columns(gram, shift), _scale_of(gram.diagonal()))


def _eliminate_levels(gram: BorderedGram, wanted: Integers) -> BorderedCholesky | None:
    """Return the factor of the long columns and the ``wanted`` others.

    Returns None if the long factor aliases any of those but the intercept: the order of the
    columns must then decide which are dropped.
    """
    filled = np.flatnonzero(gram.levels > 0)
    reciprocals = np.zeros(len(gram.levels))
    reciprocals[filled] = 1 / gram.levels[filled]
    rooted = gram.border * np.sqrt(reciprocals)[:, None]
    schur, narrow_scale = gram.narrow - rooted.T @ rooted, _scale_of(gram.narrow.diagonal())
    rest = _drop_aliased(schur, wanted, narrow_scale, likely_whole=True)
    reference = None
    if rest.rank < len(wanted):
        if not (len(filled) and np.array_equal(np.append(0, rest.kept), wanted)):
            return None
        reference, filled = int(filled[-1]), filled[:-1]
    kept = np.sort(np.concatenate([gram.others[wanted], gram.long.start + filled]))
    scale = _scale_of(gram.diagonal())
    return BorderedCholesky(kept, rest.lower, scale, gram, rest, reciprocals, reference)


def _drop_aliased(
    gram: Matrix, live: Integers, scale: Vector, *, likely_whole: bool = False
) -> Cholesky:
    rest = _unit_scaled(gram, live, scale)
    if (likely_whole or len(live) <= _CHUNK) and (
        whole := cholesky(rest, ALIASED_PIVOT)
    ) is not None:
        return Cholesky(live, whole, scale, gram)
    lower = np.zeros(rest.shape)
    for start in range(0, len(live), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        # With more columns than rows, most chunks hold nothing new.
        if (
            rest.diagonal()[chunk] - np.square(lower[chunk, :start]).sum(axis=1) > ALIASED_PIVOT
        ).any():
            panel = rest[start:, chunk] - lower[start:, :start] @ lower[chunk, :start].T
            lower[start:, chunk] = _factorise_panel(panel)
    kept = lower.diagonal() > 0
    return Cholesky(live[kept], np.asfortranarray(lower[kept][:, kept]), scale, gram)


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


def null_direction(factor: Cholesky) -> Vector:
    """Return coefficients that move no row in which the dropped columns are truly aliased.

    If any of them leaves a residual, so does this generic mixture. Each enters at about unit
    length, so the rows' weighted squared moves should total under ``CLEARLY_ALIASED``.
    """
    mixture = (1.5 + np.cos(np.arange(len(factor.dropped)))) / factor.scale[factor.dropped]
    return np.asarray(mixture @ factor.null_space)


def drops_numbers(factor: Cholesky, design: Design) -> bool:
    """Return whether numbers are aliased. Indicators are aliased exactly or not at all."""
    is_numeric = np.ones(design.width, dtype=bool)
    is_numeric[:1] = not design.intercept
    for run in design.coded:
        is_numeric[run.span] = run.values is not None
    is_live = np.zeros(design.width, dtype=bool)
    is_live[live_columns(factor.gram, design.column_shift)] = True
    aliased = is_live[factor.dropped]
    return bool(aliased.any() and factor.null_space[aliased][:, is_numeric].any())


def is_sound(factor: Cholesky, design: Design, weight: Vector) -> bool:
    """Return whether the factor is accurate, and its dropped columns truly aliased."""
    if factor.smallest_pivot < SOUND_PIVOT:
        return False
    if not drops_numbers(factor, design):
        return True
    return bool(weight @ design.times(null_direction(factor)) ** 2 <= CLEARLY_ALIASED)


def factorise_rows(design: Design, weight: Vector, gram: Gram) -> Cholesky:
    """Return the factor from the cross-products if that is sound, and otherwise by QR."""
    factor = factorise(gram, design.column_shift)
    if is_sound(factor, design, weight):
        return factor
    live = live_columns(gram, design.column_shift)
    upper: Any = np.empty((0, len(live)))
    for block in design.blocks(design.width):
        rows = design.expand(block)[live].T * np.sqrt(weight[block])[:, None]
        upper = np.linalg.qr(np.vstack([upper, rows / factor.scale[live]]), mode="r")
    basis, kept = np.empty((len(live), len(upper))), list[int]()
    for j, column in enumerate(upper.T):
        earlier = basis[: len(kept)]
        residual = column - (earlier @ column) @ earlier
        residual -= (earlier @ residual) @ earlier  # Twice is enough to stay orthogonal.
        if (length := np.linalg.norm(residual)) > _ALIASED_LENGTH:
            basis[len(kept)] = residual / length
            kept.append(j)
    lower = np.tril(upper[:, kept].T @ basis[: len(kept)].T)
    return Cholesky(live[kept], np.asfortranarray(lower), factor.scale, gram)
