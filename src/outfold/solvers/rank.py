"""Which columns a set of rows can estimate, and a triangular factor for them.

Columns are taken in order, each scaled to unit length, so the later of two aliased columns is
dropped whatever their units. A pivot is the share of a column that earlier ones leave unexplained.
"""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from outfold.arrays import Integers, Matrix, Vector
from outfold.solvers.bordered import BorderedGram, Gram, as_matrix
from outfold.solvers.cholesky import BorderedCholesky, Cholesky, cholesky
from outfold.solvers.design import Design

ALIASED_PIVOT = 1e-10  # Cross-products cannot tell a smaller pivot from rounding error.
SOUND_PIVOT = 1e-6  # Above this, cross-products keep about ten digits.
_ALIASED_LENGTH = 1e-7  # R's threshold, for residuals measured on the rows themselves.
CLEARLY_ALIASED = 1e-18  # So far below its square that no subset of the rows could differ.
WIDEST_SQUARE = 10_000  # The most columns whose cross-products are held whole.
_CHUNK = 128


def _scale_of(diagonal: Vector) -> Vector:
    return np.sqrt(np.where(diagonal > 0, diagonal, 1.0))


def _unit_scaled(gram: Matrix, columns: Integers, scale: Vector) -> Matrix:
    chosen = gram.copy() if len(columns) == len(gram) else gram.take(columns, 0).take(columns, 1)
    inverse = 1 / scale[columns]
    chosen *= inverse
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
    rest = _drop_aliased(gram.narrow - rooted.T @ rooted, wanted, _scale_of(gram.narrow.diagonal()))
    reference = None
    if rest.rank < len(wanted):
        if not (len(filled) and np.array_equal(np.append(0, rest.kept), wanted)):
            return None
        reference, filled = int(filled[-1]), filled[:-1]
    kept = np.sort(np.concatenate([gram.others[wanted], gram.long.start + filled]))
    scale = _scale_of(gram.diagonal())
    return BorderedCholesky(kept, rest.lower, scale, gram, rest, reciprocals, reference)


def _drop_aliased(gram: Matrix, live: Integers, scale: Vector) -> Cholesky:
    rest = _unit_scaled(gram, live, scale)
    if len(live) <= _CHUNK and (whole := cholesky(rest, ALIASED_PIVOT)) is not None:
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
        found = basis[: len(kept)]
        residual = column - (found @ column) @ found
        residual -= (found @ residual) @ found  # Twice is enough to stay orthogonal.
        if (length := np.linalg.norm(residual)) > _ALIASED_LENGTH:
            basis[len(kept)] = residual / length
            kept.append(j)
    lower = np.tril(upper[:, kept].T @ basis[: len(kept)].T)
    return Cholesky(live[kept], np.asfortranarray(lower), factor.scale, gram)
