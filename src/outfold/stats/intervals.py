"""Interval formulas, as functions of a few sums."""

from collections.abc import Sequence
from math import cbrt, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from outfold.arrays import Vector
from outfold.stats.sums import PowerSums


class Interval(NamedTuple):
    """A standard error and the limits made from it."""

    se: float
    lower: float
    upper: float


class Spread(NamedTuple):
    """The standard error of a mean over ``units`` independent units, and their skewness."""

    se: float
    skewness: float
    units: int

    @classmethod
    def of(cls, repeats: Sequence[PowerSums]) -> "Spread":
        """Return the average spread. Repeats score the same units, so they do not shrink it."""
        second, third = (
            sum(own) / len(repeats) for own in zip(*(r.moments for r in repeats), strict=True)
        )
        units, cubed = repeats[0].count, second * sqrt(second)
        return cls(sqrt(second / max(units - 1, 1)), third / cubed if cubed else 0.0, units)


def quantile(level: float, df: float | None = None) -> float:
    """Return the multiplier of a two-sided interval: Student's, or without ``df`` the normal."""
    share = (1 + level) / 2
    return float(ndtri(share) if df is None else stdtrit(df, share))


def symmetric(centre: float, se: float, level: float, df: int | None = None) -> Interval:
    """Return the centre, plus and minus a multiple of the standard error."""
    half = quantile(level, df) * se
    return Interval(se, centre - half, centre + half)


def hall(
    centre: float, spread: Spread, level: float, inflation: float = 1.0, df: float | None = None
) -> Interval:
    """Return Hall's skewness-corrected t interval, with the variance times ``inflation``.

    >>> losses = np.array([0.1, 0.2, 0.3, 0.5, 0.8, 1, 1.2, 2, 3, 7])
    >>> spread = Spread.of([PowerSums.of(losses, None, 0.0)])
    >>> [round(value, 6) for value in hall(1.61, spread, 0.95, inflation=1.5)[1:]]
    [0.311757, 8.716609]
    """
    se, bend = spread.se * sqrt(inflation), spread.skewness / (3 * sqrt(spread.units))

    def shape(x: float) -> float:
        # This is (root - 1) / bend, in a form that holds as the bend goes to zero.
        root = cbrt(1 + 3 * bend * (x - bend / 2))
        return 3 * (x - bend / 2) / (root * root + root + 1)

    q = quantile(level, df or spread.units - 1)
    return Interval(se, centre - se * shape(q), centre - se * shape(-q))


def overfit_inflation(held_out_loss: float, train_loss: float) -> float:
    """Return the factor, from 1 to 2, by which overfitting is taken to inflate the variance."""
    return min(max(held_out_loss / train_loss, 1.0), 2.0) if train_loss > 0 else 2.0


def fold_t(
    centre: float, means: Vector, level: float, *, repeats: int = 1, overlap: float = 0.0
) -> Interval:
    """Return the t interval from the spread of the folds' means, averaged over repeats.

    With ``overlap``, the ratio of held-out to training size, it is Nadeau and Bengio's corrected t.
    """
    table = means.reshape(repeats, -1)
    count = table.shape[1]
    with np.errstate(all="ignore"):
        deviations = (table - table.sum(axis=1, keepdims=True) / count).ravel()
        variance = float(deviations @ deviations) / (repeats * (count - 1))
    return symmetric(centre, sqrt(variance * (1 / count + overlap)), level, count - 1)


def none_observed(units: int, level: float) -> float:
    """Return the exact upper limit for the rate of an event that none of the units showed.

    >>> round(none_observed(100, 0.95), 4)
    0.0362
    """
    return float(1 - ((1 - level) / 2) ** (1 / units))


def enclosing(first: Interval, second: Interval) -> Interval:
    """Return the narrowest interval that holds both."""
    return Interval(
        max(first.se, second.se), min(first.lower, second.lower), max(first.upper, second.upper)
    )
