"""Fixed normal priors: on the effects of filled gaps, and on what an elastic net leaves alone.

The prior on gaps keeps a few rows from settling their effects. It never decides which columns can
be estimated: a fit has the rank that it would have without it.
"""

from dataclasses import dataclass, replace

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.solvers.cholesky import BorderedGram, Cholesky, Gram, as_matrix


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
class NetPrior:
    """What stays fixed along a net's path: it adds ``(ridge @ b^2 + |contrasts @ b|^2) / 2``.

    ``ridge``, (p,), is for the flags of gaps and for smooth and random terms. ``contrasts``,
    (k, p), is for missing levels. The coefficients may have a row for each of several classes.
    """

    ridge: Vector
    contrasts: Matrix

    @classmethod
    def flat(cls, width: int) -> "NetPrior":
        """Return the prior that adds nothing."""
        return cls(np.zeros(width), np.zeros((0, width)))

    @property
    def coupled(self) -> Mask:
        """The columns on which the prior may pull even while they are zero."""
        return np.asarray(self.contrasts.any(axis=0))

    @property
    def columns(self) -> Mask:
        """The columns on which the prior depends."""
        return np.asarray(self.coupled | (self.ridge > 0))

    def with_ridge(self, strengths: Vector) -> "NetPrior":
        """Return the prior plus ``strengths @ b^2 / 2``."""
        return replace(self, ridge=self.ridge + strengths)

    def slope(self, coefficients: Matrix) -> Matrix:
        """Return the gradient of the penalty."""
        pull = coefficients @ self.contrasts.T @ self.contrasts
        return np.asarray(self.ridge * coefficients + pull)

    def penalty(self, coefficients: Matrix) -> float:
        """Return what is added to the half deviance."""
        return float(np.vdot(coefficients, self.slope(coefficients))) / 2

    def hessian(self) -> Matrix:
        """Return the Hessian of the penalty."""
        return np.asarray(np.diag(self.ridge) + self.contrasts.T @ self.contrasts)

    def standardised(self, scales: Vector) -> "NetPrior":
        """Return the prior for columns that are divided by their ``scales``, where not zero."""
        divisors = np.where(scales > 0, scales, np.inf)
        return NetPrior(self.ridge / np.square(divisors), self.contrasts / divisors)

    def on(self, columns: Mask, *, after: int) -> "NetPrior":
        """Return the prior for so many new free columns, and ``after`` them some of its own."""
        contrasts = np.pad(self.contrasts[:, columns], ((0, 0), (after, 0)))
        return NetPrior(np.pad(self.ridge[columns], (after, 0)), contrasts)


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
        """Return the prior, given the training rows' X'WX and their total weight."""
        flags = np.equal.outer(self.flags, np.arange(self.width))
        return Prior(
            np.vstack([flags, self._level_contrasts(gram.diagonal(), weight)]), self.strength
        )

    def net_prior(self, squares: Vector, weight: float) -> NetPrior:
        """Return the same prior for an elastic net, given only the diagonal of X'WX."""
        ridge = np.where(np.isin(np.arange(self.width), self.flags), self.strength, 0.0)
        return NetPrior(ridge, self._level_contrasts(squares, weight) * np.sqrt(self.strength))

    def _level_contrasts(self, squares: Vector, weight: float) -> Matrix:
        """Return each level less the weighted mean of its peers, whichever is the reference."""
        contrasts = np.zeros((len(self.levels), self.width))
        for contrast, level in zip(contrasts, self.levels, strict=True):
            if squares[level.column] and (shares := squares[level.peers]).any():
                # This is 1 for a plain level. For a slope, it takes out the number's unit.
                size = np.sqrt(squares[level.run].sum() / weight)
                contrast[level.column], contrast[level.peers] = size, -size * shares / shares.sum()
        return contrasts
