"""Interval formulas, as functions of a few sums."""

from collections.abc import Sequence
from math import cbrt, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri, stdtrit

from outfold.arrays import Vector
from outfold.stats.sums import Influences


class Interval(NamedTuple):
    """A standard error and the limits made from it."""

    se: float
    lower: float
    upper: float


class StandardError(NamedTuple):
    """A standard error with its degrees of freedom, which give an interval at any level.

    ``units`` is given where ``df`` counts only those of the units that make up the variance.
    """

    se: float
    df: float
    units: int | None = None

    def half_width(self, level: float) -> float:
        """Return Student's margin or, where a few of many units make the variance, a count's.

        A sum over so few units is like a count of rare events, whose exact limit is far nearer.

        >>> [round(StandardError(1.0, 1, units).half_width(0.95), 2) for units in (None, 300)]
        [12.71, 4.57]
        """
        multiplier = quantile(level, self.df)
        if self.units is not None and self.units > 1:
            poisson_limit = float(gammaincinv(self.df + 1, (1 + level) / 2))
            as_count = (poisson_limit - self.df) / sqrt(self.df)
            multiplier = min(multiplier, max(as_count, quantile(level, self.units - 1)))
        return multiplier * self.se

    def interval(self, centre: float, level: float) -> Interval:
        """Return the symmetric interval about ``centre``."""
        half = self.half_width(level)
        return Interval(self.se, centre - half, centre + half)


class Spread(NamedTuple):
    """The standard error of a mean over ``units`` independent units, and their skewness."""

    se: float
    skewness: float
    units: int

    @classmethod
    def of(cls, repeats: Sequence[Influences]) -> "Spread":
        """Return the average spread. Repeats score the same units, so they do not shrink it."""
        count, second, third, _ = np.mean([one.powers for one in repeats], axis=0).tolist()
        cubed = second * sqrt(second)
        skewness = third * sqrt(count) / cubed if cubed else 0.0
        return cls(sqrt(second * count / max(count - 1, 1)), skewness, int(count))


def quantile(level: float, df: float | None = None) -> float:
    """Return the multiplier of a two-sided interval: Student's, or without ``df`` the normal."""
    share = (1 + level) / 2
    return float(ndtri(share) if df is None else stdtrit(df, share))


def symmetric(centre: float, se: float, level: float, df: float | None = None) -> Interval:
    """Return the centre, plus and minus a multiple of the standard error."""
    half = quantile(level, df) * se
    return Interval(se, centre - half, centre + half)


def hall(
    centre: float, spread: Spread, level: float, inflation: float = 1.0, df: float | None = None
) -> Interval:
    """Return Hall's skewness-corrected t interval, with the variance times ``inflation``.

    >>> from outfold.stats.sums import LossUnits
    >>> losses = np.array([0.1, 0.2, 0.3, 0.5, 0.8, 1, 1.2, 2, 3, 7])
    >>> spread = Spread.of([Influences.of(losses, LossUnits(None, np.arange(10), None), 1.61, 10)])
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


def fold_variance(means: Vector, repeats: int) -> tuple[float, float]:
    """Return the variance of the folds' means within a repeat, and how many folds have one."""
    table = means.reshape(repeats, -1)
    known = ~np.isnan(table)
    count = np.count_nonzero(known) / repeats
    with np.errstate(all="ignore"):
        centres = table.sum(axis=1, keepdims=True, where=known) / known.sum(axis=1, keepdims=True)
        deviations = (table - centres)[known]
        return float(deviations @ deviations / np.float64(repeats * (count - 1))), max(count, 1)


def fold_t(means: Vector, *, repeats: int = 1, overlap: float = 0.0) -> StandardError:
    """Return the standard error from the spread of the folds' means, averaged over repeats.

    With ``overlap``, the ratio of held-out to training size, it is Nadeau and Bengio's corrected t.
    """
    variance, count = fold_variance(means, repeats)
    return StandardError(sqrt(variance * (1 / count + overlap)), count - 1)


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
