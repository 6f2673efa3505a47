"""The default intervals. They are this project's own, with constants chosen by simulation."""

import math
from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.stats.intervals import (
    Interval,
    Spread,
    StandardError,
    fold_variance,
    hall,
    quantile,
)
from outfold.stats.sums import Influences


class Instability(NamedTuple):
    """How the folds' fits differ on the same rows, in units of the variance of a mean.

    ``disagreement`` is how much they do, ``covariance`` how that ties the folds together, and
    ``overall`` the variance of their losses on all rows.
    """

    disagreement: float
    covariance: float
    overall: float

    @classmethod
    def of(cls, tables: Matrix, shares: Matrix) -> "Instability":
        """Return the average over repeats.

        ``tables[r, k, j]`` is the loss on fold j of the fit that lacks fold k, over the total
        weight; ``shares[r, j]`` is fold j's share of that.

        >>> table = np.array([[[3, -2, 1, 4], [2, -1, 0, 5], [1, -2, 1, 3], [2, 0, -1, 5]]]) / 8
        >>> [round(value, 6) for value in Instability.of(table, np.full((1, 4), 0.25))]
        [0.188802, 0.085286, 0.035156]
        """
        count = tables.shape[1]
        trace = np.trace(tables, axis1=1, axis2=2)
        optimism = trace - (tables.sum(axis=(1, 2)) - trace) / (count - 1)
        left = tables - np.eye(count) * (optimism[:, None] * shares)[:, None]
        left -= left.mean(axis=1, keepdims=True)
        left -= shares[:, None] * left.sum(axis=2, keepdims=True)
        crossed = left * left.transpose(0, 2, 1) * (1 - np.eye(count))
        overall = float(tables.sum(axis=2).var(axis=1, ddof=1).mean())
        if count == 2:  # Two folds cannot show these, so they are taken at their worst.
            return cls(np.inf, 0.0, overall)
        scale = count / (count - 2) / len(tables)
        return cls(scale * float(np.square(left).sum()), scale * float(crossed.sum()), overall)


UNKNOWN_INSTABILITY = Instability(np.inf, 0.0, 0.0)


def on_units(se: float, units: Influences) -> StandardError:
    """Return a standard error with a degree of freedom for each unit that makes its variance."""
    return StandardError(se, units.freedom, units.count)


def by_table(
    repeats: Sequence[Influences], instability: Instability, df: float | None = None
) -> StandardError:
    """Return the standard error of a difference, or of a ranking metric.

    Stable models get about the units' own variance, and unstable ones twice that.

    >>> from outfold.stats.sums import LossUnits
    >>> gaps, units = np.array([1.0, 2, -1, 0, 3, -2, 1, 4]), LossUnits(None, np.arange(8), None)
    >>> instability = Instability(0.188802, 0.085286, 0.035156)
    >>> round(by_table([Influences.of(gaps, units, 1.0, 8)], instability).half_width(0.95), 5)
    2.25808
    """
    variance = _variance(repeats)
    shared = min(instability.disagreement, max(variance, instability.covariance))
    se = sqrt(variance + shared + _bounded(instability.overall, variance))
    return StandardError(se, df) if df else on_units(se, repeats[0])


def _variance(repeats: Sequence[Influences]) -> float:
    return float(np.mean([one.variance for one in repeats]))


def _bounded(overall: float, variance: float) -> float:
    """Return the variance of the fits' losses on all rows, held to at most the units' variance.

    Those losses are mostly of training rows. Where tuning or early stopping varies the fits'
    complexity, they vary many times more than the error on new rows does.
    """
    return min(overall, variance)


def of_resamples(repeats: Sequence[Influences], overall: Vector) -> StandardError:
    """Return the bootstrap's standard error of a difference, or of a ranking metric.

    ``overall`` has each resample's fit's value on all rows, or NaN where that is unknown.
    """
    variance, known = _variance(repeats), overall[np.isfinite(overall)]
    between = float(known.var(ddof=1)) if len(known) > 1 else np.inf
    se = sqrt(variance + 2 * _bounded(between, variance))
    return on_units(se, repeats[0])


def allowing_for(bias: float, interval: Interval) -> Interval:
    """Return the interval with one limit moved to allow for the centre's estimated ``bias``.

    It moves by at most a standard error: the estimate is far too high for models that overfit.

    >>> allowing_for(0.5, Interval(1.0, -2.0, 2.0)), allowing_for(-3, Interval(1.0, -2.0, 2.0))
    (Interval(se=1.0, lower=-2.5, upper=2.0), Interval(se=1.0, lower=-2.0, upper=3.0))
    """
    se, lower, upper = interval
    return Interval(se, lower - min(max(bias, 0), se), upper + min(max(-bias, 0), se))


def widened_for(bias: float, error: StandardError) -> StandardError:
    """Return a difference's standard error with the squared ``bias`` in its variance.

    As in ``allowing_for``, at most a standard error of it counts.
    """
    return error._replace(se=math.hypot(error.se, min(abs(bias), error.se)))


def without_table(repeats: Sequence[Influences], fold_means: Vector) -> StandardError:
    """Return the standard error from the units' variance and the folds', if no table was kept."""
    variance = _variance(repeats)
    between, count = fold_variance(fold_means, len(repeats))
    if count < 2:
        return on_units(sqrt(variance), repeats[0])
    return StandardError(sqrt(variance + between / (count - 1)), 2 * count - 2)


def of_one_error(
    centre: float,
    repeats: Sequence[Influences],
    level: float,
    *,
    inflation: float,
    instability: float,
    bias: float,
    grouped: bool,
) -> Interval:
    """Return the interval for one model's mean loss.

    The lower limit is Hall's, less the allowance for the ``bias`` from training on fewer rows. The
    upper one allows for large losses that the sample lacks. ``instability`` is the variance of the
    folds' fits' losses on all rows.
    """
    spread, first = Spread.of(repeats), repeats[0]
    variance = spread.se**2 * ((spread.units - 1) / spread.units if grouped else 1)
    # A few large groups leave the spread less well known than the count of groups suggests.
    df = max((first.effective_count if grouped else spread.units) - 1, 1)
    se = sqrt(inflation * variance + _bounded(instability, inflation * variance))
    lower = hall(centre, spread._replace(se=se), level, df=df).lower
    lower = max(lower, centre - _furthest_for_skew(level, df) * se) - bias
    largest = float(np.mean([one.largest[0] for one in repeats]))
    unseen = 2 * largest if grouped else min(_unseen_rows(first) * largest, 3 * se)
    return Interval(se, lower, centre + quantile(level, df) * se + unseen)


def _furthest_for_skew(level: float, df: float) -> float:
    """Return the most standard errors at which skewness can justify a limit.

    Hall's cubic has a flat stretch, and with few units its inverse lands there and runs away. The
    correction that it stands for is skewness * (2 z^2 + 1) / (6 sqrt(n)), and the skewness of n
    values is below sqrt(n).

    >>> round(_furthest_for_skew(0.95, 8), 2)
    3.75
    """
    return quantile(level, df) + (2 * quantile(level) ** 2 + 1) / 6


def _unseen_rows(rows: Influences) -> float:
    """Return how many more losses like the largest to allow for: more, the fewer make the variance.

    The variance of a small sample rests on few rows even if its tails are light.
    """
    expected = min(max(rows.count / 3, 15), 50)
    return min(max(expected / rows.freedom, 1), 5)


def of_holdout_difference(held: Influences, moves: Vector | None) -> StandardError:
    """Return the standard error of a difference on one split.

    ``moves`` has the weight of all rows, and the sum and sum of squares of how far each unit's
    difference moves when the held-out rows are fitted too.
    """
    variance = Spread.of([held]).se ** 2
    if moves is not None and np.isfinite(moves).all():
        weight, total, squares = moves.tolist()
        variance += 2 * squares / weight**2 + (total / weight) ** 2 / 4
    return StandardError(sqrt(variance), held.count - 1)
