"""A fixed normal prior on the effects of filled gaps, so that a few rows cannot settle them.

It never decides which columns can be estimated: a fit has the rank that it would have without it.
"""

from dataclasses import dataclass

import numpy as np

from outfold.arrays import Integers, Mask, Matrix, Vector
from outfold.solvers.bordered import BorderedGram, Gram, as_matrix
from outfold.solvers.cholesky import Cholesky


@dataclass(frozen=True, eq=False)
class Prior:
    """Adds ``strength * |contrasts @ b|^2 / 2`` to a half deviance. ``contrasts`` is (k, p)."""

    contrasts: Matrix
    strength: float

    def penalty(self, coefficients: Vector) -> float:
        """Return what is added to the half deviance."""
        return self.strength * float(np.square(self.contrasts @ coefficients).sum()) / 2

    def slope(self, coefficients: Vector) -> Vector:
        """Return the gradient of the penalty."""
        return np.asarray(self.strength * (self.contrasts @ coefficients) @ self.contrasts)

    def added_to(self, gram: Gram) -> Gram:
        """Return a Hessian plus that of the penalty."""
        if isinstance(gram, BorderedGram) and not self.contrasts[:, gram.long].any():
            narrow = self.contrasts[:, gram.others]
            added = gram.narrow + self.strength * narrow.T @ narrow
            return BorderedGram(added, gram.border, gram.levels, gram.long)
        return as_matrix(gram) + self.strength * self.contrasts.T @ self.contrasts

    def shrinkage(self, factor: Cholesky, optimum: Vector) -> Vector:
        """Return how the prior moves the ``optimum`` of a quadratic with this factored Hessian.

        This is Woodbury's identity, so the factor need not be made again.
        """
        pushes = factor.solve(self.contrasts.T) * self.strength
        inner = np.eye(len(self.contrasts)) + self.contrasts @ pushes
        return np.asarray(-pushes @ np.linalg.solve(inner, self.contrasts @ optimum))


@dataclass(frozen=True, eq=False)
class GapLevel:
    """The ``column`` of a factor's missing level, among the ``run`` of all the term's levels.

    Its ``peers`` are the columns that differ from it only by having that factor known.
    """

    column: int
    peers: Integers
    run: slice


@dataclass(frozen=True, eq=False)
class Gaps:
    """The columns, among ``width``, that are ``flags`` of filled numbers or missing ``levels``."""

    width: int
    flags: tuple[int, ...]
    levels: tuple[GapLevel, ...]
    strength: float = 1.0

    @property
    def columns(self) -> Mask:
        """Which columns are shrunk, and so have no infinite effect."""
        shrunk = np.zeros(self.width, dtype=bool)
        shrunk[[*self.flags, *(level.column for level in self.levels)]] = True
        return shrunk

    def prior(self, gram: Gram, weight: float) -> Prior:
        """Return the prior, given the training rows' X'WX and their total weight.

        A flag is drawn towards no effect. A level is drawn towards the weighted mean of its peers,
        so the choice of a reference level plays no part.
        """
        squares = gram.diagonal()
        contrasts = np.zeros((len(self.flags) + len(self.levels), self.width))
        contrasts[np.arange(len(self.flags)), list(self.flags)] = 1
        for contrast, level in zip(contrasts[len(self.flags) :], self.levels, strict=True):
            if squares[level.column] and (shares := squares[level.peers]).any():
                # This is 1 for a plain level. For a slope, it takes out the number's unit.
                size = np.sqrt(squares[level.run].sum() / weight)
                contrast[level.column], contrast[level.peers] = size, -size * shares / shares.sum()
        return Prior(contrasts, self.strength)
