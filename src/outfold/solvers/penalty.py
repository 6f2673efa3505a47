"""Penalties that are added to a fit's half deviance, and constraints on its coefficients.

A ``Penalty`` acts on a block of columns, and no two kinds of strength share a column: REML chooses
that of each ``Quadratic``, while that of the ``Net`` is given or tuned. Other columns are free.

A prior is a normal penalty of fixed strength. That on gaps keeps a few rows from settling their
effects. It never decides which columns can be estimated: a fit has the rank it would have without.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.solvers.matrices.cholesky import BorderedGram, Cholesky, Gram, as_matrix
from outfold.solvers.matrices.design import Design
from outfold.solvers.objective import Link

_CONSTANT = 1e-13  # A variance under this share of the mean square is only rounding error.


@dataclass(frozen=True, eq=False)
class Penalty:
    """What is asked of the coefficients ``b[columns]``."""

    columns: Integers


@dataclass(frozen=True, eq=False)
class Quadratic(Penalty):
    """``strength * sum(weights * b[columns]**2) / 2``, with the strength chosen by REML.

    Smooth terms are built on columns that make their roughness diagonal.
    """

    weights: Vector

    def balancing_strength(self, curvatures: Vector) -> float:
        """Return the strength at which it weighs about as much as its columns' ``curvatures``.

        Levels without rows play no part, since only a fit that shares its columns has them.
        """
        typical = curvatures.sum() / max(np.count_nonzero(curvatures), 1)
        return float(typical / np.exp(np.log(self.weights).mean()))


@dataclass(frozen=True, eq=False)
class MixedUnitsRidge(Quadratic):
    """A ridge on columns that may each have their own unit, so that none may dominate a mean."""

    def balancing_strength(self, curvatures: Vector) -> float:
        return float(np.exp(np.log(curvatures / self.weights).mean()))


@dataclass(frozen=True, eq=False)
class SignConstraint(Penalty):
    """``matrix @ b[columns] >= 0``."""

    matrix: Matrix


@dataclass(frozen=True)
class Mix:
    """The shape of an elastic net: the lasso's share, and whether columns count in their sd."""

    l1_ratio: float = 1.0
    standardize: bool = True


@dataclass(frozen=True, eq=False)
class Net(Penalty):
    """``strength * total weight * (l1_ratio * sum(|u|) + (1 - l1_ratio) / 2 * sum(u**2))``.

    Here ``u = b * scales``. Column 0 is the intercept, which is never among the ``columns``.
    """

    mix: Mix

    @classmethod
    def on_all(cls, width: int, mix: Mix) -> "Net":
        """Return the net on every column but the intercept."""
        return cls(np.arange(1, width), mix)

    def outside(self, width: int) -> Mask:
        """Return which columns, besides the intercept, the net leaves alone."""
        is_outside = np.arange(width) > 0
        is_outside[self.columns] = False
        return is_outside

    def standardised(self) -> "Net":
        """Return the net on the same columns, with each scale a standard deviation."""
        return replace(self, mix=replace(self.mix, standardize=True))

    def scales(self, design: Design, sums: Vector, squares: Vector) -> Vector:
        """Return each column's scale, given row 0 and the diagonal of X'WX; 0 if it has no part.

        Constants have none. Nor has the first of only two levels: with a column each, a ridge
        would penalise them half as much as the same flag written as 0 and 1.
        """
        variances = self._variances(sums, squares)
        for pair in _pairs_of_levels(design, variances):
            variances[pair[-1]] = 0  # The first level has the last column.
        return np.sqrt(variances) if self.mix.standardize else np.sign(variances)

    def as_ridge(self, design: Design, sums: Vector, squares: Vector) -> list[Quadratic]:
        """Return ``sum(u**2)`` as a penalty for REML to weigh; nothing if no column varies."""
        variances = self._variances(sums, squares)
        weights = variances if self.mix.standardize else np.sign(variances)
        for pair in _pairs_of_levels(design, variances):
            weights[pair] *= 2  # Each takes half of their difference, which then costs as a flag.
        columns = np.flatnonzero(weights)
        return [MixedUnitsRidge(columns, weights[columns])] if len(columns) else []

    def _variances(self, sums: Vector, squares: Vector) -> Vector:
        """Return the variance of each of the net's columns, and 0 for the others."""
        mean_squares, means = squares[self.columns] / sums[0], sums[self.columns] / sums[0]
        of_net = mean_squares - np.square(means)
        variances = np.zeros(len(sums))
        variances[self.columns] = np.where(of_net > _CONSTANT * mean_squares, of_net, 0)
        return variances


def _pairs_of_levels(design: Design, variances: Vector) -> list[Integers]:
    """Return the two columns of each factor that has only two levels in the training rows."""
    factors = (run for run in design.coded if run.values is None)
    present = (run.start + np.flatnonzero(variances[run.span]) for run in factors)
    return [levels for levels in present if len(levels) == 2]


def on_link_scale(penalties: Iterable[Penalty], link: Link) -> list[Penalty]:
    """Return the penalties for a linear predictor, whose constraints were meant for the mean."""
    return [
        replace(penalty, matrix=-penalty.matrix)
        if link.is_decreasing and isinstance(penalty, SignConstraint)
        else penalty
        for penalty in penalties
    ]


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
