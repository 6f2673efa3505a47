"""What Newton's method asks of the rows, for many fits at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from outfold.arrays import Counts, Matrix, Vector
from outfold.solvers.bordered import Gram
from outfold.solvers.column_map import ColumnMap
from outfold.solvers.dispersion import ScoreSums
from outfold.solvers.objective import Objective


@dataclass(frozen=True, eq=False)
class Lane:
    """One fit among those that share passes, at some ``coefficients`` of its own columns.

    ``train`` says how often it trains on each cell. Its training rows have a total ``weight`` and
    a response of typical ``size``, and ``reach`` is each column's largest absolute value.
    """

    train: Counts
    columns: ColumnMap
    objective: Objective
    weight: float
    size: float
    reach: Vector
    coefficients: Vector

    def at(self, coefficients: Vector) -> "Lane":
        """Return the fit at other coefficients."""
        parts = self.train, self.columns, self.objective, self.weight, self.size, self.reach
        return Lane(*parts, coefficients)

    @classmethod
    def of(
        cls,
        train: Counts,
        columns: ColumnMap,
        objective: Objective,
        weight: float,
        size: float,
        reach: Vector,
        coefficients: Vector,
    ) -> "Lane":
        """Return the fit, with ``reach`` relative to the linear predictor if that has units."""
        size, link = abs(size) or 1.0, objective.link
        reach = reach if link.unitless else reach / link.predictor(np.array(size))
        return cls(train, columns, objective, weight, size, reach, coefficients)

    def typical_curvature(self, move: float = 0.0) -> float:
        """Return the curvature of a row predicted at the mean response, or ``move`` above."""
        size = np.array([self.size])
        with np.errstate(all="ignore"):
            eta = self.objective.link.predictor(size) + move
            return float(self.objective.curvature(size, eta, expected=True)[0])

    def largest_move(self, step: Vector) -> float:
        """Return a bound on how far the step moves any row. A row has one level of each factor."""
        return float(np.maximum.reduceat(np.abs(step) * self.reach, self.columns.design.runs).sum())

    @property
    def resolution(self) -> float:
        """The ``largest_move`` that rounding the coefficients can make."""
        return 4 * float(np.spacing(self.largest_move(self.coefficients)))

    @property
    def magnitude(self) -> float:
        """The size of the terms that cancel in the deviance, and so of its rounding error."""
        if (power := self.objective.family.power) is None:
            return self.weight * max(self.size, 1)
        return float(self.weight * self.size ** (2 - power))

    @property
    def point(self) -> Vector:
        """The coefficients of the shared columns."""
        return self.columns.lift(self.coefficients)


class GlmSums(Protocol):
    """Sums over the rows, which add up across machines as well as across threads."""

    def scores(
        self, points: Matrix, train: Counts, objectives: Sequence[Objective]
    ) -> tuple[Matrix, Matrix]:
        """Return each fit's half deviance by cell, (fits, cells), and its score, (fits, q).

        If the cells are many, the half deviance is one total over the fit's training rows. It
        is right only up to a constant for an objective that is not the sums' own.
        """

    def hessians(self, lanes: Sequence[Lane], *, expected: bool) -> list[Gram]:
        """Return the Hessian of each fit's half deviance, in its own columns."""

    def near_hessians(self, lanes: Sequence[Lane], *, expected: bool) -> list[Gram]:
        """Return ``hessians``, but all at the last fit's predictions if one pass can then serve."""

    def curvature_drifts(
        self, lanes: Sequence[Lane], inverses: Sequence[tuple[Vector, Matrix]], *, expected: bool
    ) -> list[Vector]:
        """Return, for each fit, the gradient of ``trace(V @ hessian)`` in its coefficients.

        That is X'(w' * diag(X V X')), where w' is the derivative of a row's curvature.
        """


class SmoothSums(GlmSums, Protocol):
    """The further sums from which a smooth fit's dispersion is measured."""

    def score_sums(self, lanes: Sequence[Lane], ceilings: Sequence[float]) -> list[ScoreSums]:
        """Return each fit's sums of scores and curvatures, with no row counting past a ceiling."""
