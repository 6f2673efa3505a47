"""The entries of V, the inverse of a factored Hessian, that REML needs.

Those are the entries at which the Hessian has its own. So for a ``BorderedGram`` [[A, C'], [C, D]]
the products of one long column with another are never made. With E = D^-1 C, V is

    [[N, B'], [B, D^-1 + E N E']],  where N = (A - C'E)^-1 and B = -E N
"""

import numpy as np
from scipy.linalg import lapack

from outfold.base.arrays import Matrix, Vector
from outfold.solvers.matrices.cholesky import BorderedCholesky, BorderedGram, Cholesky, Gram


class Inverse:
    """The inverse of the matrix behind a ``factor``, with zeros at its dropped columns."""

    def __init__(self, factor: Cholesky) -> None:
        self.factor = factor
        self._entries: Gram | None = None

    @property  # Before Python 3.12, ``cached_property`` would make threads take turns.
    def entries(self) -> Gram:
        """V, in the shape of the factored matrix."""
        if self._entries is None:
            factor = self.factor
            self._entries = (
                _bordered_inverse(factor)
                if isinstance(factor, BorderedCholesky)
                else _whole_inverse(factor)
            )
        return self._entries

    def shaped_like(self, gram: Gram) -> Gram:
        """Return V in the shape of some cross-products, which may be bordered though V is not."""
        entries = self.entries
        if isinstance(entries, BorderedGram) or not isinstance(gram, BorderedGram):
            return entries
        beside = entries[:, gram.others]
        levels = entries.diagonal()[gram.long]
        return BorderedGram(beside[gram.others], beside[gram.long], levels, gram.long)

    def trace_with(self, gram: Gram) -> float:
        """Return ``trace(V @ gram)``."""
        entries = self.shaped_like(gram)
        if not (isinstance(entries, BorderedGram) and isinstance(gram, BorderedGram)):
            return float(np.vdot(np.asarray(entries), np.asarray(gram)))
        among_others = np.vdot(entries.narrow, gram.narrow)
        across = np.vdot(entries.border, gram.border)
        return float(among_others + 2 * across + entries.levels @ gram.levels)

    def paired_traces(self, diagonals: Matrix) -> Matrix:
        """Return ``trace(V @ diag(a) @ V @ diag(b))`` for each two rows of ``diagonals``."""
        entries, factor = self.entries, self.factor
        if not isinstance(entries, BorderedGram):
            return np.asarray(diagonals @ np.square(entries) @ diagonals.T)
        assert isinstance(factor, BorderedCholesky)
        others, levels = diagonals[:, entries.others], diagonals[:, entries.long]
        traces: Matrix = others @ np.square(entries.narrow) @ others.T
        on_levels = np.flatnonzero(levels.any(axis=1))
        levels, reciprocals = levels[on_levels], factor.reciprocals
        across = levels @ np.square(entries.border) @ others.T
        traces[on_levels] += across
        traces[:, on_levels] += across.T
        among_levels = (levels * reciprocals * (2 * entries.levels - reciprocals)) @ levels.T
        # The trace of (E N E' S)^2 is that of (B'S E)^2, which is only as wide as A.
        cycles = [(entries.border.T * (row * reciprocals)) @ factor.gram.border for row in levels]
        for first, second in np.ndindex(among_levels.shape):
            among_levels[first, second] += np.einsum("ij,ji", cycles[first], cycles[second])
        traces[np.ix_(on_levels, on_levels)] += among_levels
        return traces


def _bordered_inverse(factor: BorderedCholesky) -> BorderedGram:
    narrow, gram = _whole_inverse(factor.rest), factor.gram
    border = gram.border @ narrow
    border *= -factor.reciprocals[:, None]
    levels = factor.reciprocals * (1 - np.vecdot(border, gram.border))
    return BorderedGram(narrow, border, levels, gram.long)


def _whole_inverse(factor: Cholesky) -> Matrix:
    width, kept = len(factor.scale), factor.kept
    if not len(kept):
        return np.zeros((width, width))
    half = lapack.dpotri(factor.lower, lower=1)[0].T
    half.flat[:: len(half) + 1] /= 2
    reciprocals: Vector = 1 / factor.scale[kept]
    half *= reciprocals
    half *= reciprocals[:, None]
    if len(kept) == width:
        return np.asarray(half + half.T)
    inverse = np.zeros((width, width))
    inverse[np.ix_(kept, kept)] = half + half.T
    return inverse
