"""What a model leaves unexplained at each level of a column, as sums that add across rows."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from outfold.arrays import Integers, Matrix, Vector, totals_by
from outfold.data.columns import Column, as_factor, rank_values
from outfold.solvers.links import Link
from outfold.solvers.objective import Objective
from outfold.stored import Stored
from outfold.terms.basis import Basis
from outfold.terms.nodes import Call


@dataclass(frozen=True, eq=False)
class Residuals:
    """Working residuals and their weights, which are zero off the training rows.

    Under a log link, their weighted mean over some rows is actual over expected, less 1.
    ``prior`` is the rows' own weight, ``actual`` their response and ``expected`` its fitted mean.
    """

    values: Vector
    weight: Vector
    prior: Vector
    actual: Vector
    expected: Vector

    @classmethod
    def of(cls, objective: Objective, y: Vector, eta: Vector, weight: Vector) -> "Residuals":
        """Return the residuals of a linear predictor. Rows fitted at a limit get no weight."""
        with np.errstate(all="ignore"):
            expected = objective.link.mean(eta)
            if (power := objective.log_power) is not None:
                information, values = expected ** (2 - power), y / expected - 1
            else:
                information = objective.curvature(y, eta, expected=True)
                values = objective.terms(y, eta)[1] / information
            if not np.isfinite(values @ information + eta.sum()):
                usable = np.isfinite(eta) & np.isfinite(values)
                values, information, expected = (
                    np.where(usable, one, 0) for one in (values, information, expected)
                )
                weight = weight * usable
        return cls(values, information * weight, weight, y, expected)


@dataclass(frozen=True, eq=False)
class LevelSums(Stored):
    """Sums over observations, each with a weight w and a residual r. A group's rows count as one.

    ``weight``, ``total`` and ``squares`` are those of w, w r and (w r)^2 at each level.
    ``moments`` has the count of observations and the sums of w r^2 and of its square; and then
    the same of single rows. ``outcomes`` has each level's prior weight, actual and expected.
    """

    weight: Vector
    total: Vector
    squares: Vector
    moments: Matrix
    outcomes: Matrix

    @classmethod
    def of(
        cls,
        residuals: Residuals,
        codes: Integers,
        count: int,
        group: Integers | None,
        *,
        outcomes: bool,
    ) -> "LevelSums":
        """Return the sums of rows among which each group is whole."""
        weight = residuals.weight
        total = residuals.weight * residuals.values
        by_level = np.zeros((3, 0))
        if outcomes:
            parts = (1, residuals.actual, residuals.expected)
            by_level = np.array([totals_by(codes, residuals.prior * part, count) for part in parts])
        moments = [_moments(weight, total * residuals.values)] * 2
        if group is not None:
            keys, cells = rank_values(group.astype(np.int64) * count + codes)
            weight = totals_by(cells, weight)
            total = totals_by(cells, total)
            codes = (keys % count).astype(np.intp)
            moments[0] = _moments(weight, np.square(total) / np.where(weight > 0, weight, 1))
        sums = (totals_by(codes, part, count) for part in (weight, total, np.square(total)))
        return cls(next(sums), next(sums), next(sums), np.array(moments), by_level)

    def __add__(self, other: "LevelSums") -> "LevelSums":
        return LevelSums(*(part + getattr(other, name) for name, part in vars(self).items()))

    def scaled(self, factor: float) -> "LevelSums":
        """Return the sums that weights so many times larger would give."""
        moments = self.moments * [1, factor, factor**2]
        return LevelSums(
            self.weight * factor,
            self.total * factor,
            self.squares * factor**2,
            moments,
            self.outcomes,
        )

    @property
    def means(self) -> Vector:
        """Each level's mean residual."""
        return self.total / np.where(self.weight > 0, self.weight, 1)

    @property
    def within_variance(self) -> float | None:
        """The variance per unit of weight within levels; None if no level is observed twice."""
        for count, squares, _ in self.moments:
            if (freedom := count - np.count_nonzero(self.weight)) > 0:
                return max(float(squares - self.total @ self.means), 0.0) / float(freedom)
        return None


def _moments(weight: Vector, squares: Vector) -> list[float]:
    return [int(np.count_nonzero(weight)), squares.sum(), np.einsum("i,i", squares, squares)]


@dataclass(frozen=True, eq=False)
class Experience:
    """What one fold's training rows hold at each of a term's distinct ``points``.

    ``exposure`` is their weight. ``resisting`` counts, in two rows, those that are not best fitted
    by a predictor of minus infinity, and those that are not by one of plus infinity.
    """

    points: Column
    exposure: Vector
    resisting: Matrix
    dated: bool


class ResponseBasis(Basis):
    """A term that is learned from the residuals of the model's other terms."""

    from_response = True
    is_offset: ClassVar[bool] = False
    """Whether a linear model takes it as it is, with no coefficient."""

    @classmethod
    def check(cls, call: Call, column: Column) -> None:
        """Refuse options that are wrong, or that do not suit the column."""

    @classmethod
    def stand_in(cls, seen: Experience) -> "ResponseBasis | None":
        """Return what serves among the other terms until this one has been learned, if anything."""
        return None

    @classmethod
    def levels(cls, seen: Experience) -> tuple[Integers, int]:
        """Return the level at which each point's residuals are summed, and the number of levels."""
        factor = as_factor(seen.points)
        return factor.codes, len(factor.levels)

    @classmethod
    @abstractmethod
    def from_residuals(
        cls, call: Call, seen: Experience, sums: LevelSums, link: Link
    ) -> "ResponseBasis":
        """Return the term that the residuals' sums call for."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return what was chosen, in values that JSON can hold."""
