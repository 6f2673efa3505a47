"""The values of ``--interval``, standard errors, and the textbook intervals made from them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import cbrt, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri, stdtrit

from outfold.base.arrays import Vector
from outfold.base.errors import OutfoldError, shorten, suggest
from outfold.folds.design import FoldDesign
from outfold.inference.sums import Influences
from outfold.metrics.metric import Interval

_TITLES = {
    "hall": "Hall's skew-corrected t, widened for variation between fits",
    "plain_hall": "Hall",
    "wald": "Wald",
    "corrected_t": "corrected t",
    "fold_t": "t on the folds",
    "nested": "nested cross-validation",
    "nested_hall": "nested cross-validation with Hall's shape",
    "blocks": "t on blocks of time",
}


_NESTED_REPEATS = {"nested": 25, "nested_hall": 5}
"""The repeats by default. Each costs k (k + 1) / 2 fits of every model."""


_MOST_NESTED_REPEATS = 1_000
"""Bounds the work: with ten folds, 55,000 fits of every model."""


@dataclass(frozen=True)
class IntervalMethod:
    """A way to make the interval for one model's error. Only nested ones have ``repeats``."""

    name: str
    repeats: int = 0

    @property
    def title(self) -> str:
        """The method in words."""
        return _TITLES[self.name]


def choose_method(text: str | None, design: FoldDesign) -> IntervalMethod | None:
    """Return the named method, or the design's default; None if inference is switched off.

    >>> from outfold.folds.design import IN_TIME_ORDER, K_FOLDS
    >>> choose_method("nested(5)", K_FOLDS), choose_method(None, IN_TIME_ORDER).name
    (IntervalMethod(name='nested', repeats=5), 'blocks')
    """
    suited = design.intervals
    if text is None:
        return IntervalMethod(suited[0])
    typed = str(text).strip().lower().replace("-", "_")
    nested = re.fullmatch(r"(nested\w*)\(\s*(?:repeats\s*=\s*)?(\d{1,9})\s*\)", typed)
    name = nested[1] if nested else typed
    if name == "none":
        return None
    if name not in _TITLES:
        raise OutfoldError(
            f"There is no interval {shorten(str(text))!r}. {suggest(name, [*_TITLES, 'none'])}"
        )
    if name not in suited:
        raise OutfoldError(
            f"--interval {name} does not cover {design.title}. Leave it out, or choose from "
            f"{', '.join(suited)} and none."
        )
    repeats = int(nested[2]) if nested else _NESTED_REPEATS.get(name, 0)
    if nested and not 1 <= repeats <= _MOST_NESTED_REPEATS:
        raise OutfoldError(
            f"--interval {name} takes from 1 to {_MOST_NESTED_REPEATS:,} repeats, not {repeats:,}."
        )
    return IntervalMethod(name, repeats)


class StandardError(NamedTuple):
    """A standard error with its degrees of freedom, which give an interval at any level.

    ``units`` is given where ``df`` counts only those of the units that make up the variance.
    """

    se: float
    df: float
    units: int | None = None

    def half_width(self, level: float) -> float:
        """Return Student's margin or, where a few of many units make the variance, a count's.

        A sum over so few units is like a count of rare events, whose exact limit is far nearer:
        the multiplier is then (U - df) / sqrt(df), with U the upper Poisson limit of df events.
        It is never above t on ``df``, and the count never takes it below t on ``units - 1``.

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


class MeanSpread(NamedTuple):
    """The standard error of a mean over ``units`` independent units, and their skewness."""

    se: float
    skewness: float
    units: int

    @classmethod
    def of(cls, repeats: Sequence[Influences]) -> "MeanSpread":
        """Return the average spread. Repeats score the same units, so they do not shrink it.

        With S2 and S3 the sums of the influences' squares and cubes, se = sqrt(S2 n / (n - 1)) and
        skewness = sqrt(n) S3 / S2^1.5.
        """
        count, second, third, _ = np.mean([units.powers for units in repeats], axis=0).tolist()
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
    centre: float, spread: MeanSpread, level: float, inflation: float = 1.0, df: float | None = None
) -> Interval:
    """Return Hall's skewness-corrected t interval, with the variance times ``inflation``.

    The limits are centre - se g(t) and centre - se g(-t). With b = skewness / (3 sqrt(n)),
    g(x) = (cbrt(1 + 3 b (x - b / 2)) - 1) / b undoes Hall's cubic.

    >>> from outfold.inference.sums import LossUnits
    >>> losses = np.array([0.1, 0.2, 0.3, 0.5, 0.8, 1, 1.2, 2, 3, 7])
    >>> units = LossUnits(None, np.arange(10), None)
    >>> spread = MeanSpread.of([Influences.of(losses, units, 1.61, 10)])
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

    For k means of variance s^2, se^2 = s^2 (1 / k + overlap), on k - 1 degrees of freedom. With
    ``overlap``, the ratio of held-out to training size, it is Nadeau and Bengio's corrected t.
    """
    variance, count = fold_variance(means, repeats)
    return StandardError(sqrt(variance * (1 / count + overlap)), count - 1)


def none_observed(units: float, level: float) -> float:
    """Return the exact upper limit for the rate of an event that none of the units showed.

    It is the p at which (1 - p)^n = (1 - level) / 2.

    >>> round(none_observed(100, 0.95), 4)
    0.0362
    """
    return float(1 - ((1 - level) / 2) ** (1 / units))


def on_units(se: float, units: Influences) -> StandardError:
    """Return a standard error with a degree of freedom for each unit that makes its variance."""
    return StandardError(se, units.freedom, units.count)
