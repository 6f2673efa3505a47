"""What may be added to a fit's half deviance, or asked of its coefficients."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from outfold.arrays import Integers, Matrix, Vector
from outfold.solvers.design import Design
from outfold.solvers.links import Link


@dataclass(frozen=True, eq=False)
class Quadratic:
    """``strength * sum(weights * b[columns]**2) / 2``, with the strength chosen by REML.

    Smooth terms are built on columns that make their roughness diagonal.
    """

    columns: Integers
    weights: Vector


@dataclass(frozen=True, eq=False)
class SignConstraint:
    """``matrix @ b[columns] >= 0``."""

    columns: Integers
    matrix: Matrix


@dataclass(frozen=True)
class Mix:
    """The elastic net: a mixture of L1 and ridge, on every column but the intercept."""

    l1_ratio: float = 1.0
    standardize: bool = True

    def scales(self, design: Design, total: float, sums: Vector, squares: Vector) -> Vector:
        """Return what each column is divided by, given its weighted sums; 0 if it is left out.

        Constants are left out. So is the first of only two levels: with a column each, a ridge
        would penalise them half as much as the same flag written as 0 and 1.
        """
        variance = squares / total - np.square(sums / total)
        variance[variance <= 1e-13 * squares / total] = 0
        for run in design.coded:
            if run.values is None and len(levels := np.flatnonzero(variance[run.span])) == 2:
                variance[run.start + levels[-1]] = 0  # The first level has the last column.
        return np.sqrt(variance) if self.standardize else np.sign(variance)


Penalty: TypeAlias = Quadratic | SignConstraint
"""What a term asks of its own block of columns."""


def on_link_scale(penalties: Iterable[Penalty], link: Link) -> list[Penalty]:
    """Return the penalties for a linear predictor, whose constraints were meant for the mean."""
    return [
        replace(penalty, matrix=-penalty.matrix)
        if link.is_decreasing and isinstance(penalty, SignConstraint)
        else penalty
        for penalty in penalties
    ]
