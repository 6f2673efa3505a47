"""Buhlmann-Straub credibility, from what a model leaves unexplained at each level of a column."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector, totals_by
from outfold.base.serialization import Stored
from outfold.data.columns import Column, as_factor, rank_values
from outfold.options.checks import real_number
from outfold.solvers.objective import Link, Objective
from outfold.terms.bases import Basis
from outfold.terms.nodes import Call, read_options

_HEAVY_TAILS = 9.0  # The kurtosis of the exponential distribution.
_LEAST_AGREEMENT = 2.0  # Standard errors above chance, for levels to differ despite heavy tails.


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
                    np.where(usable, part, 0) for part in (values, information, expected)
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
        weights, totals, squares = (
            totals_by(codes, part, count) for part in (weight, total, np.square(total))
        )
        return cls(weights, totals, squares, np.array(moments), by_level)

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


def credibility_constant(sums: LevelSums) -> float:
    """Return the variance within levels over that between them; infinite if levels are alike."""
    weights, within, levels = sums.weight, sums.within_variance, np.count_nonzero(sums.weight)
    if within is None or levels < 2 or _rests_on_outliers(sums, within):
        return np.inf
    total = weights.sum()
    spread = weights @ np.square(sums.means - sums.total.sum() / total) - (levels - 1) * within
    between = spread / (total - weights @ weights / total)
    return max(float(within / between), 1e-9 * total / levels) if between > 0 else np.inf


def _rests_on_outliers(sums: LevelSums, within: float) -> bool:
    """Return whether tails are heavy, and observations of one level agree no more than by chance.

    One large claim raises the spread between levels by itself. It cannot raise the products of
    different observations at a level, whose mean is zero unless levels truly differ.
    """
    count, squares, fourth_powers = sums.moments[0]
    levels = np.count_nonzero(sums.weight)
    if count * fourth_powers <= _HEAVY_TAILS * squares**2 or count <= levels:
        return False
    agreement = (np.square(sums.total) - sums.squares) / np.where(sums.weight > 0, sums.weight, 1)
    return bool(
        agreement.sum() < _LEAST_AGREEMENT * within * np.sqrt(2 * min(levels, count - levels))
    )


def shrunk_means(sums: LevelSums, constant: float) -> Vector:
    """Return each level's mean residual times its credibility, weight / (weight + constant)."""
    return sums.total / (sums.weight + constant)


def _blended_effects(sums: LevelSums, constant: float, link: Link) -> Vector:
    """Return the step from each level's expected mean to its blend with the actual one.

    A working residual would overshoot: for a rare event, ten times the risk reads as 9 logits.
    """
    credibility = np.minimum(sums.weight / (sums.weight + constant), 1 - 1e-9)
    with np.errstate(all="ignore"):
        actual, expected = sums.outcomes[1:] / sums.outcomes[0]
        blend = expected + credibility * (actual - expected)
        effects = link.predictor(blend) - link.predictor(expected)
    return np.where(np.isfinite(effects), effects, 0)


def _given_constant(call: Call) -> float | None:
    given = read_options(call, Credibility.options).get("k")
    return None if given is None else real_number(given, f"k in {call}", 1e-12)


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
    def stand_in(cls, experience: Experience) -> "ResponseBasis | None":
        """Return what serves among the other terms until this one has been learned, if anything."""
        return None

    @classmethod
    def levels(cls, experience: Experience) -> tuple[Integers, int]:
        """Return the level at which each point's residuals are summed, and the number of levels."""
        factor = as_factor(experience.points)
        return factor.codes, len(factor.levels)

    @classmethod
    @abstractmethod
    def from_residuals(
        cls, call: Call, experience: Experience, sums: LevelSums, link: Link
    ) -> "ResponseBasis":
        """Return the term that the residuals' sums call for."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return what was chosen, in values that JSON can hold."""


@dataclass(frozen=True, eq=False)
class Credibility(ResponseBasis):
    """Each level's adjustment on the link scale. An unseen level gets none."""

    adjustments: Mapping[str, float]
    constant: float

    options, takes_levels, is_offset = ("k",), True, True

    @classmethod
    def check(cls, call: Call, column: Column) -> None:
        _given_constant(call)

    @classmethod
    def from_residuals(
        cls, call: Call, experience: Experience, sums: LevelSums, link: Link
    ) -> "Credibility":
        constant = _given_constant(call) or credibility_constant(sums)
        if link.name in ("identity", "log"):
            shrunk = shrunk_means(sums, constant)
            effects = np.log1p(np.maximum(shrunk, 1e-9 - 1)) if link.name == "log" else shrunk
        else:
            effects = _blended_effects(sums, constant, link)
        return cls(
            dict(zip(as_factor(experience.points).levels, effects.tolist(), strict=True)), constant
        )

    def __call__(self, *inputs: Column) -> Vector:
        factor = as_factor(inputs[0])
        return np.array([self.adjustments.get(level, 0.0) for level in factor.levels])[factor.codes]

    def describe(self) -> dict[str, Any]:
        """Return the constant, which is null when no level is adjusted."""
        return {"k": self.constant if np.isfinite(self.constant) else None}


def _moments(weight: Vector, squares: Vector) -> list[float]:
    """Return the count of observations, and the sums of ``squares`` and of their squares."""
    return [int(np.count_nonzero(weight)), squares.sum(), np.einsum("i,i", squares, squares)]
