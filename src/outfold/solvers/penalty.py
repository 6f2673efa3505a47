"""Penalties that are added to a fit's half deviance, and constraints on its coefficients.

A ``Penalty`` acts on a block of columns, and no two kinds of strength share a column: REML chooses
that of each ``Quadratic``, while that of the ``Net`` is given or tuned. Other columns are free.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.solvers.design import Design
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
