"""Each model's value of a metric, its interval, and its difference from the baseline's."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from math import inf, sqrt
from typing import Any

from outfold.base.reasons import Unavailable
from outfold.inference.differences import Difference, differences
from outfold.inference.intervals import MeanSpread, hall, symmetric
from outfold.inference.model_error import LossSums, Sampling, error_interval, usable
from outfold.inference.nested_cv import NestedSums
from outfold.metrics.loss import Loss
from outfold.metrics.metric import Interval, Metric
from outfold.models.given import fits_nothing
from outfold.study.scored import MetricSums
from outfold.study.study import Study
from outfold.summary.schema import finite


@dataclass(frozen=True)
class Estimate:
    """One model's figures for one metric, on the reported scale and named as in ``--json``.

    ``reasons`` says why any is None. ``a | b`` has the figures of both.
    """

    value: float | None = None
    se: float | None = None
    lower: float | None = None
    upper: float | None = None
    adjusted: float | None = None
    diff: float | None = None
    diff_se: float | None = None
    diff_lower: float | None = None
    diff_upper: float | None = None
    verdict: str | None = None
    in_best_set: bool | None = None
    reasons: Mapping[str, str] = field(default_factory=dict)

    @property
    def margin(self) -> float:
        """Half the width of its interval; infinite if it has none."""
        return inf if self.lower is None or self.upper is None else (self.upper - self.lower) / 2

    def __or__(self, other: "Estimate") -> "Estimate":
        known: dict[str, Any] = {
            name: value for name, value in vars(other).items() if value is not None
        }
        known["reasons"] = {**self.reasons, **other.reasons}
        return replace(self, **known)


def estimates(
    measured: MetricSums, *, compared: bool = True
) -> tuple[dict[int, Estimate], dict[int, LossSums]]:
    """Return each candidate's estimate, and the evidence of those with a finite value."""
    scored, metric, sampling = measured.scored, measured.metric, measured.sampling
    by_candidate = {
        index: Estimate(finite(metric.finish(score.mean)))
        for index, score in measured.scores.items()
    }
    if sampling is None:
        return by_candidate, {}
    best, baseline = next(iter(scored.ranked), None), scored.baseline
    paired_with = best if measured.is_loss else baseline
    evidence = measured.evidence(paired_with if compared and len(by_candidate) > 1 else None)
    for index, sums in evidence.items():
        interval = error_interval(sums, sampling)
        if sampling.method.repeats and scored.nested is not None:
            interval = _nested_interval(scored.nested.get(index), sums, sampling)
        by_candidate[index] |= _with_interval(interval, sums, sampling) | _adjusted(sums, sampling)
    if not compared or not evidence:
        return by_candidate, evidence

    @cache
    def against(base: int, is_picked: bool) -> dict[int, Difference]:
        paired = measured.paired(base)
        return differences(evidence, evidence[base], paired, sampling, is_picked=is_picked)

    baseline_is_picked = scored.study.options.baseline is None
    for index in evidence:
        if measured.is_loss and best is not None:
            by_candidate[index] |= Estimate(
                in_best_set=index == best or against(best, True)[index].verdict != "worse"
            )
        if index == baseline:
            is_best = baseline_is_picked and measured.is_loss
            by_candidate[index] |= Estimate(diff=0.0, verdict="best" if is_best else "baseline")
        elif baseline is not None and baseline in evidence:
            gap = against(baseline, baseline_is_picked)[index]
            margins = by_candidate[index].margin + by_candidate[baseline].margin
            by_candidate[index] |= with_difference(
                gap, evidence[index], evidence[baseline], metric, margins
            )
        else:
            by_candidate[index] |= Estimate(reasons={"diff": "the baseline has no finite error"})
        by_candidate[index] = _allowing_for_sample(
            by_candidate[index], index, baseline, scored.study
        )
    return by_candidate, evidence


def _allowing_for_sample(
    estimate: Estimate, index: int, baseline: int | None, study: Study
) -> Estimate:
    """Return the estimate without any verdict that rests on a model's having seen the rows."""
    if index in study.flattered:
        is_compared = baseline in study.flattered
        verdict = estimate.verdict if is_compared else "in sample"
        return replace(estimate, in_best_set=False, verdict=verdict)
    is_unfair = baseline in study.flattered and not fits_nothing(study.learners[index])
    if is_unfair and estimate.verdict == "worse":
        return replace(estimate, verdict="cannot tell")
    return estimate


def _nested_interval(
    sums: NestedSums | None, evidence: LossSums, sampling: Sampling
) -> Interval | Unavailable:
    """Return the interval from nested cross-validation, centred on its corrected estimate."""
    if abs(evidence.splits.mean) <= sampling.floor:
        return error_interval(evidence, sampling)
    if sums is None:
        return Unavailable(
            "one of the inner fits of nested cross-validation failed, or had an infinite loss; "
            "use --interval hall"
        )
    centre, se = sums.centre_and_se()
    if sampling.method.name == "nested":
        interval = symmetric(centre, se, sampling.level)
    else:
        interval = hall(centre, MeanSpread.of(evidence.units)._replace(se=se), sampling.level)
    if interval.upper <= 0 and not evidence.signed:
        return Unavailable(
            "the correction for the smaller training sets is larger than the error itself"
        )
    return usable(interval, centre)


def _slope(metric: Metric, first: float, second: float) -> float:
    """Return how much the reported figure moves with the mean, between two means."""
    if isinstance(metric, Loss) and metric.kind == "rmse":
        return 1 / (sqrt(first) + sqrt(second)) if first + second > 0 else 1.0
    return float(metric.finish(1.0) - metric.finish(0.0))


def _with_interval(
    interval: Interval | Unavailable, evidence: LossSums, sampling: Sampling
) -> Estimate:
    """Return an interval for the mean, within the metric's range and on the reported scale."""
    if isinstance(interval, Unavailable):
        return Estimate(reasons={"interval": interval.reason})
    metric, mean = sampling.loss, evidence.splits.mean
    limits = (
        interval.lower if evidence.signed else max(interval.lower, 0.0),
        min(interval.upper, metric.highest),
    )
    lower, upper = sorted(float(metric.finish(limit)) for limit in limits)
    return Estimate(
        se=finite(interval.se * abs(_slope(metric, mean, mean))),
        lower=finite(lower),
        upper=finite(upper),
    )


def _adjusted(evidence: LossSums, sampling: Sampling) -> Estimate:
    """Return the error corrected for the folds' training on fewer rows than the final fit."""
    if not sampling.design.exhaustive:
        return Estimate(reasons={"cv_adjusted": "it needs folds that hold out every row once"})
    if (adjusted := finite(evidence.adjusted)) is None:
        reason = "it needs each fold model's loss on all rows"
        if sampling.design.leaves_one_out:
            reason += ", and leave-one-out has almost no bias to correct"
        return Estimate(reasons={"cv_adjusted": reason})
    return Estimate(
        adjusted=finite(sampling.loss.finish(adjusted if evidence.signed else max(adjusted, 0.0)))
    )


def with_difference(
    difference: Difference, evidence: LossSums, base: LossSums, metric: Metric, margins: float
) -> Estimate:
    """Return a difference from the baseline, with its interval, on the reported scale.

    ``margins`` is the sum of the half-widths of the two models' own intervals.
    """
    mean, base_mean = evidence.splits.mean, base.splits.mean
    verdict = difference.verdict
    if not metric.ranks and verdict in ("better", "worse"):
        miss, base_miss = mean - metric.ideal, base_mean - metric.ideal
        verdict = "better" if abs(miss) < abs(base_miss) else "worse"
        # The nearer is known only if their midpoint is clearly not the ideal.
        if not abs(miss + base_miss) > margins:
            verdict = "cannot tell"
    estimate = Estimate(
        diff=finite(metric.finish(mean) - metric.finish(base_mean)), verdict=verdict
    )
    if isinstance(difference.interval, Unavailable):
        return replace(estimate, reasons={"diff": difference.interval.reason})
    slope = _slope(metric, mean, base_mean)
    lower, upper = sorted((difference.interval.lower * slope, difference.interval.upper * slope))
    return replace(
        estimate,
        diff_se=finite(difference.interval.se * abs(slope)),
        diff_lower=finite(lower),
        diff_upper=finite(upper),
    )
