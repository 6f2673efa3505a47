"""The dispersion under which REML chooses smoothness, outside least squares.

REML weighs how far a term's rows pull on it against how far noise alone would. So the dispersion
is measured on those pulls, the rows' scores s, against their curvatures c and leverages h:

    sum(s^2) / sum(c (1 - h))

Where the family's variance is right, that estimates what Pearson's statistic does. Unlike that, it
is not inflated by one claim on a tiny exposure, and it holds when large rows are overdispersed.
The deviance would not do: on claim amounts it is several times too small.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.solvers.bordered import Gram

_SLOW = 0.3  # A gap that keeps more than this share of itself in a round is worth hurrying.
_MOST_HURRY = 2.0  # Times the last step. Further ahead, two rounds are a poor guide.
_CAUTION = 2.0  # In standard errors. It keeps shuffled postcodes flat on claim amounts.
_MOST_CAUTION = 1 / 3  # As a share. Much more would flatten real effects of a few large rows.


@dataclass(frozen=True)
class Profiled:
    """A dispersion that REML estimates with the strengths, from the deviance of so many rows."""

    rows: float


@dataclass(frozen=True)
class Measured:
    """A dispersion that is measured on each round's fit, and is never under ``least``."""

    least: float
    start: float


@dataclass(frozen=True)
class Known:
    """A dispersion that the family settles."""

    value: float


Dispersion: TypeAlias = Profiled | Measured | Known


class ScoreSums(NamedTuple):
    """Sums over one fit's training rows of 1, s^2, s^4, c and c^2."""

    rows: float
    squares: float
    fourth_powers: float
    curvature: float
    squared_curvature: float

    def dispersion(self, fitted_curvature: float = 0.0, event: float = 0.0) -> float:
        """Return the dispersion, given the sum of c h and, for counts, the size of one ``event``.

        If a few large claims make up the squares, a level could fit them and so hide the noise.
        The result is therefore raised by the doubt that tails heavier than the family's cause.

        >>> ScoreSums(100, 200, 1_200, 100, 100).dispersion()  # The tails of a normal score.
        2.0
        """
        normal = 3 * self.squared_curvature * (self.squares / self.curvature) ** 2
        doubt = np.sqrt(max(self.fourth_powers - normal - event**2 * self.squares, 0))
        # As in least squares, half a row is left however many are fitted.
        left = max(self.curvature - fitted_curvature, self.curvature / self.rows / 2)
        return float((self.squares + min(_CAUTION * doubt, _MOST_CAUTION * self.squares)) / left)


class DispersionSearch:
    """Seeks the dispersion under which REML's fit measures that same dispersion."""

    def __init__(self, dispersion: Measured) -> None:
        self.least, self.value = dispersion.least, dispersion.start
        self._last_gap = self._last_step = 0.0

    def move_towards(self, scores: ScoreSums, fitted_curvature: float) -> None:
        """Go to the measured value or, where that converges slowly, along the secant."""
        measured = scores.dispersion(fitted_curvature, self.least)
        step = gap = float(np.log(max(measured, self.least) / self.value))
        if self._last_gap and abs(kept := gap / self._last_gap) > _SLOW:
            ahead = min(kept / (1 - kept), _MOST_HURRY) if kept < 1 else _MOST_HURRY
            if kept < 0 or abs(ahead * self._last_step) > abs(gap):
                step = ahead * self._last_step
        value = max(self.value * float(np.exp(step)), self.least)
        self._last_gap, self._last_step = gap, float(np.log(value / self.value))
        self.value = value


def trace_of_product(inverse: tuple[Vector, Matrix], gram: Gram) -> float:
    """Return ``trace(V @ gram)``, given V as ``Cholesky.inverse``."""
    diagonal, rows = inverse
    return float(diagonal @ gram.diagonal() + np.vdot(rows.T, gram @ rows.T))
