"""Each model's value of a metric, with its interval and paired difference, on the usual scale."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from math import sqrt
from typing import Any

from outfold.stats.differences import Difference, differences
from outfold.stats.evidence import Evidence, Sampling, error_interval, usable
from outfold.stats.intervals import Interval, Spread, hall, symmetric
from outfold.stats.loss import Loss
from outfold.stats.metric import Metric
from outfold.stats.nested import NestedSums
from outfold.study.schema import finite
from outfold.study.scored import Measured


@dataclass(frozen=True)
class Estimate:
    """The fields have their meanings in ``--json``. ``reasons`` says why any is null."""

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

    def __or__(self, other: "Estimate") -> "Estimate":
        known: dict[str, Any] = {
            name: value for name, value in vars(other).items() if value is not None
        }
        known["reasons"] = {**self.reasons, **other.reasons}
        return replace(self, **known)


def estimates(
    measured: Measured, *, compared: bool = True
) -> tuple[dict[int, Estimate], dict[int, Evidence]]:
    """Return each candidate's estimate, and the evidence of those with a finite value."""
    scored, metric, sampling = measured.scored, measured.metric, measured.sampling
    found = {
        index: Estimate(finite(metric.finish(score.mean)))
        for index, score in measured.scores.items()
    }
    if sampling is None:
        return found, {}
    best, baseline = next(iter(scored.ranked), None), scored.baseline
    first = best if measured.is_loss else baseline
    evidence = measured.evidence(first if compared and len(found) > 1 else None)
    for index, one in evidence.items():
        interval = error_interval(one, sampling)
        if sampling.method.repeats and scored.nested is not None:
            interval = _nested_interval(scored.nested.get(index), one, sampling)
        found[index] |= with_interval(interval, one, sampling) | _adjusted(one, sampling)
    if not compared or not evidence:
        return found, evidence

    @cache
    def against(base: int, is_picked: bool) -> dict[int, Difference]:
        paired = measured.paired(base)
        return differences(evidence, evidence[base], paired, sampling, is_picked=is_picked)

    baseline_is_picked = scored.study.options.baseline is None
    for index in evidence:
        if measured.is_loss and best is not None:
            found[index] |= Estimate(
                in_best_set=index == best or against(best, True)[index].verdict != "worse"
            )
        if index == baseline:
            is_best = baseline_is_picked and measured.is_loss
            found[index] |= Estimate(diff=0.0, verdict="best" if is_best else "baseline")
        elif baseline is not None and baseline in evidence:
            gap = against(baseline, baseline_is_picked)[index]
            found[index] |= _with_difference(gap, evidence[index], evidence[baseline], metric)
        else:
            found[index] |= Estimate(reasons={"diff": "the baseline has no finite error"})
    return found, evidence


def _nested_interval(
    sums: NestedSums | None, evidence: Evidence, sampling: Sampling
) -> Interval | str:
    if abs(evidence.splits.mean) <= sampling.floor:
        return error_interval(evidence, sampling)
    if sums is None:
        return "a fit without a pair of folds failed, or had an infinite loss; use --interval hall"
    centre, se = sums.centre_and_se()
    if sampling.method.name == "nested":
        found = symmetric(centre, se, sampling.level)
    else:
        found = hall(centre, Spread.of(evidence.units)._replace(se=se), sampling.level)
    if found.upper <= 0 and not evidence.signed:
        return "the error rises so fast as folds are left out that its correction overshoots zero"
    return usable(found, centre)


def _slope(metric: Metric, first: float, second: float) -> float:
    """Return how much the reported figure moves with the mean, between two means."""
    if isinstance(metric, Loss) and metric.kind == "rmse":
        return 1 / (sqrt(first) + sqrt(second)) if first + second > 0 else 1.0
    return float(metric.finish(1.0) - metric.finish(0.0))


def with_interval(found: Interval | str, evidence: Evidence, sampling: Sampling) -> Estimate:
    """Return an interval for the mean, within the metric's range and on the reported scale."""
    if isinstance(found, str):
        return Estimate(reasons={"interval": found})
    metric, mean = sampling.loss, evidence.splits.mean
    limits = (
        found.lower if evidence.signed else max(found.lower, 0.0),
        min(found.upper, metric.highest),
    )
    lower, upper = sorted(float(metric.finish(limit)) for limit in limits)
    return Estimate(
        se=finite(found.se * abs(_slope(metric, mean, mean))),
        lower=finite(lower),
        upper=finite(upper),
    )


def _adjusted(evidence: Evidence, sampling: Sampling) -> Estimate:
    if sampling.design not in ("kfold", "loo"):
        return Estimate(reasons={"cv_adjusted": "it needs folds that hold out every row once"})
    if (adjusted := finite(evidence.adjusted)) is None:
        more = (
            ", and leave-one-out has almost no bias to correct" if sampling.design == "loo" else ""
        )
        return Estimate(
            reasons={"cv_adjusted": f"it needs each fold model's loss on all rows{more}"}
        )
    return Estimate(
        adjusted=finite(sampling.loss.finish(adjusted if evidence.signed else max(adjusted, 0.0)))
    )


def _with_difference(
    found: Difference, evidence: Evidence, base: Evidence, metric: Metric
) -> Estimate:
    mean, other = evidence.splits.mean, base.splits.mean
    verdict = found.verdict
    if not metric.ranks and verdict in ("better", "worse"):  # For these, nearer to 1 is better.
        verdict = "better" if abs(mean - 1) < abs(other - 1) else "worse"
        if (mean - 1) * (other - 1) < 0:
            verdict = "cannot tell"
    estimate = Estimate(diff=finite(metric.finish(mean) - metric.finish(other)), verdict=verdict)
    if isinstance(found.interval, str):
        return replace(estimate, reasons={"diff": found.interval})
    slope = _slope(metric, mean, other)
    lower, upper = sorted((found.interval.lower * slope, found.interval.upper * slope))
    return replace(
        estimate,
        diff_se=finite(found.interval.se * abs(slope)),
        diff_lower=finite(lower),
        diff_upper=finite(upper),
    )
