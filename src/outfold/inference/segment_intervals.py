"""The interval for one model's metric in one segment, which may have few events or none.

It is the narrowest that holds the interval from the segment's rows, those from any clusters of
them, and the values that a few more of each outcome would give.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite, sqrt

import numpy as np

from outfold.base.arrays import Matrix
from outfold.inference.intervals import MeanSpread, none_observed, on_units, quantile
from outfold.inference.model_error import NO_SPREAD, of_one_error
from outfold.inference.sums import Influences
from outfold.metrics.loss import Loss
from outfold.metrics.metric import Metric
from outfold.metrics.ratios import OfConfusion

_FEWEST_PER_SPLIT, _FEWEST_EVENTS = 3, 10
"""With fewer events, in each fold or in all, the spread of a score is too poorly known."""
_FEWEST_FOR_SLOPE = 3  # A line can pass through fewer events, which then show no spread about it.


@dataclass(frozen=True, eq=False)
class SegmentEvidence:
    """One model's sums of one metric in one segment.

    Attributes:
        sums: The metric's sums, and below them those had every row shown another outcome.
        rows: The influences of single rows.
        clusters: Those of groups, and of blocks of time.
        rarest: The number of rows with the rarest outcome, which ``rarest_per_split`` averages.
        inflation: The factor on the variance that allows for overfitting.
    """

    sums: Matrix
    rows: Influences
    clusters: Sequence[Influences]
    rarest: float
    rarest_per_split: float
    inflation: float

    @property
    def effective_rows(self) -> float:
        """Kish's count: that of equal rows whose mean would vary as much."""
        return float(1 / self.rows.weights[0])


def segment_limits(
    metric: Metric, evidence: SegmentEvidence, level: float
) -> tuple[float, float] | None:
    """Return limits for the metric's mean; None if the segment cannot show how that varies."""
    mean, rows = float(metric.mean(evidence.sums[0])), evidence.rows
    counts = [units.count for units in (rows, *evidence.clusters)]
    if min(counts) < 2 or not isfinite(mean + rows.variance):
        return None
    if metric.needs_spread and evidence.rarest < _FEWEST_FOR_SLOPE:
        return None
    limits = [*_limits(metric, mean, evidence, rows, level)]
    for units in evidence.clusters:
        limits += _limits(metric, mean, evidence, units, level)
    if len(evidence.sums) > 1:
        limits += _with_unseen_outcomes(metric, evidence, level)
    elif not (evidence.rarest or isfinite(metric.highest)):
        return None  # The amounts are all zero, so nothing shows how large the others would be.
    lower, upper = max(min(limits), metric.lowest), min(max(limits), metric.highest)
    return (lower, upper) if upper - lower > NO_SPREAD * abs(mean) else None


def _limits(
    metric: Metric, mean: float, evidence: SegmentEvidence, units: Influences, level: float
) -> tuple[float, float]:
    """Return the limits if these units are independent."""
    se, are_clusters = MeanSpread.of([units]).se, units is not evidence.rows
    if isfinite(metric.highest):
        share, fewest = mean / metric.highest, _fewest_trials(metric, evidence)
        spread = evidence.inflation * (se / metric.highest) ** 2
        is_known = spread > NO_SPREAD**2 and NO_SPREAD < share < 1 - NO_SPREAD
        trials = share * (1 - share) / spread if is_known else min(fewest, units.count)
        has_thin_folds = metric.within_folds and evidence.rarest_per_split < _FEWEST_PER_SPLIT
        if has_thin_folds or evidence.rarest < _FEWEST_EVENTS:
            trials = min(trials, fewest)
        df = max(units.effective_count - 1, 1) if are_clusters else None
        lower, upper = wilson(share, trials, quantile(level, df))
        return lower * metric.highest, upper * metric.highest
    if not se > 0:
        return mean, mean
    if not metric.ranks or metric.within_folds:
        return on_units(se, units).interval(mean, level)[1:]
    inflation = evidence.inflation
    return of_one_error(
        mean, [units], level, inflation=inflation, instability=0, bias=0, grouped=are_clusters
    )[1:]


def _fewest_trials(metric: Metric, evidence: SegmentEvidence) -> float:
    """Return the trials of a proportion that would vary as much as the metric can.

    For sensitivity they are the events. So they are for an AUC, whose variance is at most
    AUC (1 - AUC) over the count of the rarer class.
    """
    if isinstance(metric, Loss):
        return evidence.effective_rows
    if isinstance(metric, OfConfusion):
        return evidence.effective_rows * metric.base_share(evidence.sums[0])
    return evidence.effective_rows * evidence.rarest / evidence.rows.count


def wilson(share: float, trials: float, multiplier: float) -> tuple[float, float]:
    """Return Wilson's limits for a proportion. With no trials, they are 0 and 1.

    >>> [round(limit, 4) for limit in wilson(1.0, 5, 1.959964)]
    [0.5655, 1.0]
    """
    share, added = min(max(share, 0.0), 1.0), multiplier**2
    centre = (trials * share + added / 2) / (trials + added)
    half = multiplier * sqrt(trials * share * (1 - share) + added / 4) / (trials + added)
    return min(centre - half, share), max(centre + half, share)


def _with_unseen_outcomes(metric: Metric, evidence: SegmentEvidence, level: float) -> list[float]:
    """Return the metric's means had a few rows, anywhere in the segment, shown another outcome.

    They are as many as a count of zero cannot rule out: 3.7, at 95%.
    """
    share = none_observed(evidence.effective_rows, level)
    observed, others = evidence.sums[0], evidence.sums[1:]
    with np.errstate(all="ignore"):
        means = metric.mean((1 - share) * observed + share * others)
    return [float(mean) for mean in means if not np.isnan(mean)]
