"""The dispersion under which REML chooses the strengths of penalties.

REML weighs how far a term's rows pull on it against how far noise alone would. So the dispersion
is measured on those pulls, the rows' scores s, against their curvatures c:

    sum(u s^2) / sum(u c),  where u = 1 / (1 + c / ceiling)

Where the family's variance is right, that estimates what Pearson's statistic does. Unlike that, it
is not inflated by one claim on a tiny exposure, and it holds when large rows are overdispersed.
The deviance would not do: on claim amounts it is several times too small.

The ceiling is about the curvature at which a row outweighs the penalty. Larger rows are fitted
much the same under any strength, so their noise, or a curve's misfit to them, must not set it.
Where terms are shrunk flat or rows are many, the ceiling is high and all rows count in full.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from outfold.solvers.matrices.cholesky import Gram
from outfold.solvers.matrices.inverse import Inverse

_SLOW = 0.3  # A gap that keeps more than this share of itself in a round is worth hurrying.
_MOST_HURRY = 2.0  # Times the last step. Further ahead, two rounds are a poor guide.
_CAUTION = 2.0  # In standard errors. It keeps shuffled postcodes flat on claim amounts.
_MOST_CAUTION = 1 / 3  # As a share. Much more would flatten real effects of a few large rows.
_HALVING_LEVERAGE = 1 / 3  # A row with this leverage counts half. Chosen on held-out deviance.
_LOWEST_CEILING = 0.02  # Of the mean curvature. A wild value can make the mean variance huge.
# Fits start lightly penalised, where a level can fit one huge row and the ceiling would then hide
# that noise. So there is no ceiling until the gap is this small, or so many rounds have passed.
_PLAIN_GAP, _PLAIN_ROUNDS = 0.02, 6


@dataclass(frozen=True)
class Profiled:
    """A dispersion that REML estimates with the strengths, from the deviance of so many rows."""

    rows: float


@dataclass(frozen=True)
class MeasuredDispersion:
    """A dispersion that is measured on each round's fit, and is never under ``least``.

    Predicted at their mean, the ``rows`` have the dispersion ``start`` and a total ``curvature``.
    """

    least: float
    start: float
    curvature: float
    rows: float


@dataclass(frozen=True)
class Known:
    """A dispersion that the family settles."""

    value: float


Dispersion: TypeAlias = Profiled | MeasuredDispersion | Known


class ScoreSums(NamedTuple):
    """Sums over one fit's training rows of 1, u s^2, (u s^2)^2, (u s)^2, u c and (u c)^2."""

    rows: float
    squares: float
    fourth_powers: float
    squared_scores: float
    curvature: float
    squared_curvature: float

    def dispersion(self, freedom: float = 0.0, event: float = 0.0) -> float:
        """Return the dispersion, given the fit's degrees of ``freedom`` and a count's ``event``.

        If a few large claims make up the squares, a level could fit them and so hide the noise.
        The result is therefore raised by the doubt that tails heavier than the family's cause.

        >>> ScoreSums(100, 200, 1_200, 200, 100, 100).dispersion()  # The tails of a normal score.
        2.0
        """
        normal = 3 * self.squared_curvature * (self.squares / self.curvature) ** 2
        doubt = np.sqrt(max(self.fourth_powers - normal - event**2 * self.squared_scores, 0))
        # As in least squares, half a row is left however many are fitted.
        fitted_odds = freedom / max(self.rows - freedom, 0.5)
        # The odds of a row's leverage grow with its curvature, so uneven rows leave less.
        unevenness = self.rows * self.squared_curvature / self.curvature**2
        left = self.curvature / (1 + unevenness * fitted_odds)
        return float((self.squares + min(_CAUTION * doubt, _MOST_CAUTION * self.squares)) / left)


def score_parts(score: Any, curvature: Any, ceiling: Any) -> tuple[Any, Any, Any, Any, Any]:
    """Return what one row, or each of an array, adds to the ``ScoreSums`` after their count."""
    share = 1 / (1 + curvature / ceiling)
    square, counted = share * score * score, share * curvature
    return square, square * square, share * square, counted, counted * counted


class DispersionSearch:
    """Seeks the dispersion under which REML's fit measures that same dispersion."""

    def __init__(self, dispersion: MeasuredDispersion, hessian: Gram) -> None:
        """Start the search. ``hessian`` is that of the rows when all are predicted at the mean."""
        self.least, self.value = dispersion.least, dispersion.start
        self._at_mean, self._hessian = dispersion, hessian
        self._last_gap = self._last_step = 0.0
        self._plain_rounds_left = _PLAIN_ROUNDS
        self.has_ceiling = False
        """Whether the last value was measured under a ceiling, as the final one must be."""

    def ceiling(self, inverse: Inverse) -> float:
        """Return the ceiling for the next measure, given the inverse of the fit's Hessian."""
        if self._plain_rounds_left:
            return np.inf
        curvature, rows = self._at_mean.curvature, self._at_mean.rows
        # A row's leverage is its curvature times the variance of its linear predictor.
        mean_variance = inverse.trace_with(self._hessian) / curvature
        return max(_HALVING_LEVERAGE / mean_variance, _LOWEST_CEILING * curvature / rows)

    def move_towards(self, scores: ScoreSums, freedom: float) -> None:
        """Go to the measured value or, where that converges slowly, along the secant."""
        if not (self._plain_rounds_left or self.has_ceiling):
            self.has_ceiling, self._last_gap = True, 0.0  # Earlier gaps were to another target.
        measured = scores.dispersion(freedom, self.least)
        step = gap = float(np.log(max(measured, self.least) / self.value))
        if self._last_gap and abs(kept := gap / self._last_gap) > _SLOW:
            ahead = min(kept / (1 - kept), _MOST_HURRY) if kept < 1 else _MOST_HURRY
            if kept < 0 or abs(ahead * self._last_step) > abs(gap):
                step = ahead * self._last_step
        value = max(self.value * float(np.exp(step)), self.least)
        self._last_gap, self._last_step = gap, float(np.log(value / self.value))
        self.value = value
        if self._plain_rounds_left:
            self._plain_rounds_left = 0 if abs(gap) < _PLAIN_GAP else self._plain_rounds_left - 1
