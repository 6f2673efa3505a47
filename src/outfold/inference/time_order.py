"""Intervals for folds in time order, from blocks of time and from the rows within the periods.

They claim only the periods that were scored. In a long series, neighbouring times err together,
which only the spread of blocks of time can show. In a few periods of many rows each, that spread is
hardly known, and the rows or groups tell far more. So the two variances are averaged, with weights
that move smoothly from the one case to the other.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import fdtrc

from outfold.base.arrays import Integers, Vector, uniform
from outfold.data.columns import rank_values
from outfold.inference.entries import Entries, time_of
from outfold.inference.intervals import StandardError, fold_t
from outfold.inference.sums import MOST_BLOCKS, Influences, SplitSums
from outfold.metrics.metric import Interval

MOSTLY_BLOCKS = 0.5
"""The ``block_share`` from which an interval is said to rest on the blocks, and not the rows."""
_MOST_CORRELATION = 0.6  # Ten blocks estimate it roughly. This lets it double a width at most.
_ADDED_CORRELATION = 0.1  # The lag-one correlation of k values is too low by about 1 / k.
_MOST_LOG_MARGIN = 30  # Beyond it, the upper limit would be over e^30 times the centre.
_MOST_TIMES = 100_000  # Enough to cut ten even blocks, and few enough to send between workers.


@dataclass(frozen=True, eq=False)
class ScoredTimes:
    """The distinct ``times`` that are scored, in order, with one of the input's ``rows`` for each.

    ``size`` counts the scored rows, and ``recur`` says that some are scored from several origins.
    Those of separate rows add. Of very many times, a sample is kept that no partitioning alters.
    """

    times: Vector
    rows: Integers
    size: int
    recur: bool

    @classmethod
    def of(cls, entries: Entries) -> "ScoredTimes":
        """Return the times of some rows' entries."""
        scored = np.flatnonzero(entries.folds.times_held_out)
        times, rows = time_of(entries.data)[scored], entries.data.features.rows[scored]
        return cls(*_distinct(times, rows), len(scored), entries.folds.entry_count > len(scored))

    def __add__(self, other: "ScoredTimes") -> "ScoredTimes":
        times, rows = np.append(self.times, other.times), np.append(self.rows, other.rows)
        return ScoredTimes(
            *_distinct(times, rows), self.size + other.size, self.recur or other.recur
        )

    @property
    def block_share(self) -> float:
        """The weight of the blocks' variance: 1 with a row in each period, and 0 with one period.

        For p periods of m rows each, it is (p - 1) / (p + m - 2). That grows with the periods more
        slowly than the variance falls, so that more of them narrow the interval.
        """
        periods = len(self.times)
        other_periods, other_rows = periods - 1, self.size / periods - 1
        return other_periods / (other_periods + other_rows) if other_periods else 0.0

    @cached_property
    def blocks(self) -> list[range]:
        """The positions in ``times`` of at most ``MOST_BLOCKS`` even runs of them."""
        periods = len(self.times)
        count = min(periods, MOST_BLOCKS)
        starts = [math.ceil(block * periods / count) for block in range(count + 1)]
        return [range(starts[block], starts[block + 1]) for block in range(count)]

    @property
    def block_starts(self) -> Vector:
        """The first time of each block."""
        return self.times[[block[0] for block in self.blocks]]

    def are_blocked_by(self, origins: int) -> bool:
        """Return whether so many origins can serve as the blocks, which saves a pass."""
        return not self.recur and origins >= len(self.blocks)


def _distinct(times: Vector, rows: Integers) -> tuple[Vector, Integers]:
    distinct, codes = rank_values(times)
    examples = np.empty(len(distinct), rows.dtype)
    examples[codes] = rows
    if len(distinct) <= _MOST_TIMES:
        return distinct, examples
    draws = uniform((distinct + 0.0).view(np.int64), 0)
    kept = np.sort(np.argpartition(draws, _MOST_TIMES)[:_MOST_TIMES])
    return distinct[kept], examples[kept]


def over_blocks(means: Vector) -> StandardError:
    """Return the standard error from the means of blocks, widened for their autocorrelation.

    For k means of variance s^2 and lag-one correlation r, se^2 = (s^2 / k) (1 + r) / (1 - r).
    """
    means = means[~np.isnan(means)]
    plain, deviations = fold_t(means), means - means.mean()
    with np.errstate(all="ignore"):
        lagged = np.nan_to_num(deviations[1:] @ deviations[:-1] / (deviations @ deviations))
    correlation = min(max(lagged + _ADDED_CORRELATION, 0), _MOST_CORRELATION)
    return plain._replace(se=plain.se * math.sqrt((1 + correlation) / (1 - correlation)))


def pooled(by_blocks: StandardError, by_units: StandardError, block_share: float) -> StandardError:
    """Return the weighted mean of two variances, with Satterthwaite's degrees of freedom.

    se^2 = share se_blocks^2 + (1 - share) se_units^2. If p is the first term's part of that,
    1 / df = p^2 / df_blocks + (1 - p)^2 / df_units.

    >>> two_years, rows = StandardError(1.0, 1), StandardError(1.0, 999)
    >>> [round(pooled(two_years, rows, share).df) for share in (1, 0.1, 0.002)]
    [1, 92, 999]
    """
    of_blocks = math.sqrt(block_share) * by_blocks.se
    se = math.hypot(of_blocks, math.sqrt(1 - block_share) * by_units.se)
    if not 0 < se < math.inf:
        return StandardError(se, by_blocks.df)
    part = (of_blocks / se) ** 2
    return StandardError(se, 1 / (part**2 / by_blocks.df + (1 - part) ** 2 / by_units.df))


def pooled_limits(
    centre: float, by_blocks: Interval, by_units: Interval, block_share: float
) -> Interval:
    """Return one error's interval: each side is pooled as a standard error is, to keep its skew."""

    def pool(of_blocks: float, of_units: float) -> float:
        return math.hypot(math.sqrt(block_share) * of_blocks, math.sqrt(1 - block_share) * of_units)

    return Interval(
        pool(by_blocks.se, by_units.se),
        centre - pool(centre - by_blocks.lower, centre - by_units.lower),
        centre + pool(by_blocks.upper - centre, by_units.upper - centre),
    )


def in_logarithm(centre: float, interval: Interval) -> Interval:
    """Return a symmetric interval for an error as one that is symmetric in its logarithm.

    For a margin h, the limits are centre exp(-h / centre) and centre exp(h / centre).
    """
    half = interval.upper - centre
    if not (centre > 0 and half < _MOST_LOG_MARGIN * centre):
        return interval
    factor = math.exp(half / centre)
    return Interval(interval.se, centre / factor, centre * factor)


def block_statistics(gaps: SplitSums, units: Influences) -> tuple[Vector, float]:
    """Return each block's difference in standard errors, and the p-value that all are equal.

    The test is Cochran's. ``units`` give the variance of the difference over all the blocks, and a
    block's is taken to be larger in proportion as its weight is smaller.
    """
    with np.errstate(all="ignore"):
        errors = np.sqrt(units.variance * gaps.weights.sum() / gaps.weights)
        spread = np.nansum(np.square((gaps.means - gaps.mean) / errors))
        df = np.count_nonzero(gaps.weights) - 1
        return gaps.means / errors, float(fdtrc(df, units.count - 1, spread / df))
