"""Each model's value of a metric and its interval, also when rebased or bootstrapped.

Rebasing shows whether a lead over a ``given`` model comes from its level, such as a premium's
loading. The bootstrap's estimates are from Hastie, Tibshirani and Friedman, section 7.11.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from math import sqrt
from typing import Any

import numpy as np

from outfold.base.errors import Note
from outfold.data.dataset import Dataset
from outfold.data.names import quote_name
from outfold.inference.differences import Difference, differences
from outfold.inference.intervals import MeanSpread, hall, symmetric
from outfold.inference.model_error import LossSums, Sampling, error_interval, usable
from outfold.inference.nested_cv import NestedSums
from outfold.metrics.loss import Loss
from outfold.metrics.metric import Forecast, Interval, Metric, Observed
from outfold.models.given import GivenLearner, fits_nothing
from outfold.study.running import run_beside_rivals
from outfold.study.scored import MetricSums, ScoredStudy
from outfold.summary.schema import BootstrapSummary, ModelSummary, Rebased, Summary, finite
from outfold.summary.wording import Direction

_MOST_RIVALS = 12
_LEAST_SHARE = 0.25
"""How much of the best model's lead scaling must remove, for the level to be worth a word."""

_PAIRS = 2_000_000
_LEAST_SHARE_OF_RESAMPLES = 0.9
"""The resamples in which a metric is undefined are the most overfitted, so few may be left out."""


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
    measured: MetricSums, *, compared: bool = True
) -> tuple[dict[int, Estimate], dict[int, LossSums]]:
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
    sums: NestedSums | None, evidence: LossSums, sampling: Sampling
) -> Interval | str:
    if abs(evidence.splits.mean) <= sampling.floor:
        return error_interval(evidence, sampling)
    if sums is None:
        return "a fit without a pair of folds failed, or had an infinite loss; use --interval hall"
    centre, se = sums.centre_and_se()
    if sampling.method.name == "nested":
        found = symmetric(centre, se, sampling.level)
    else:
        found = hall(centre, MeanSpread.of(evidence.units)._replace(se=se), sampling.level)
    if found.upper <= 0 and not evidence.signed:
        return "the error rises so fast as folds are left out that its correction overshoots zero"
    return usable(found, centre)


def _slope(metric: Metric, first: float, second: float) -> float:
    """Return how much the reported figure moves with the mean, between two means."""
    if isinstance(metric, Loss) and metric.kind == "rmse":
        return 1 / (sqrt(first) + sqrt(second)) if first + second > 0 else 1.0
    return float(metric.finish(1.0) - metric.finish(0.0))


def with_interval(found: Interval | str, evidence: LossSums, sampling: Sampling) -> Estimate:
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


def _adjusted(evidence: LossSums, sampling: Sampling) -> Estimate:
    if not sampling.design.exhaustive:
        return Estimate(reasons={"cv_adjusted": "it needs folds that hold out every row once"})
    if (adjusted := finite(evidence.adjusted)) is None:
        more = (
            ", and leave-one-out has almost no bias to correct"
            if sampling.design.leaves_one_out
            else ""
        )
        return Estimate(
            reasons={"cv_adjusted": f"it needs each fold model's loss on all rows{more}"}
        )
    return Estimate(
        adjusted=finite(sampling.loss.finish(adjusted if evidence.signed else max(adjusted, 0.0)))
    )


def _with_difference(
    found: Difference, evidence: LossSums, base: LossSums, metric: Metric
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


def rebased(scored: ScoredStudy, summary: Summary) -> Rebased | None:
    """Return how a given model that is behind would fare in balance, if that changes the picture.

    It is the baseline or, without one, the best of the given models that are behind.
    """
    study, models = scored.study, [one for one in summary["models"] if one["cv"] is not None]
    given = next((one for one in models[1:] if _is_at_issue(one, scored)), None)
    if given is None or study.data.classes:
        return None
    rivals = [one["name"] for one in models[: models.index(given)][:_MOST_RIVALS]]
    learner = study.learners[study.place_of(given["name"])]
    assert isinstance(learner, GivenLearner)
    balanced = run_beside_rivals(scored, given["name"], replace(learner, rebase=True), rivals)
    found = estimates(balanced.measured(study.setting.loss))[0]
    if 0 not in found or (cv := found[0].value) is None:
        return None
    sign, before = Direction.of(summary).sign, given["cv"] or 0.0
    lead, gain = sign * (before - (models[0]["cv"] or 0.0)), sign * (before - cv)
    beaten_by = [name for at, name in enumerate(rivals, 1) if found[at].verdict == "better"]
    if not gain > _LEAST_SHARE * lead:
        return None
    rate = "" if learner.rate is None else f", rate={str(learner.rate).lower()}"
    text = f"given({quote_name(learner.column)}{rate}, rebase=true)"
    return Rebased(model=given["name"], text=text, cv=cv, beaten_by=beaten_by)


def _is_at_issue(model: ModelSummary, scored: ScoredStudy) -> bool:
    study = scored.study
    learner = study.learners[study.place_of(model["name"])]
    is_unscaled = isinstance(learner, GivenLearner) and not learner.rebase
    return is_unscaled and study.options.baseline in (None, model["name"])


def level_notes(summary: Summary) -> list[Note]:
    """Return a note if the level explains only part of a lead. All of it is for the verdict."""
    if (found := summary.get("rebased")) is None or not found["beaten_by"]:
        return []
    message = (
        "Its predictions are out of balance with the outcomes, so the table overstates the other "
        f"models' lead. To compare the shapes alone, write {found['text']}."
    )
    return [Note(code="level", message=message, model=found["model"])]


def bootstrap_estimates(scored: ScoredStudy, index: int) -> BootstrapSummary | None:
    """Return the .632, .632+ and optimism-corrected estimates; None under other folds.

    Predictions that were given have none: nothing was fitted, so nothing can be corrected.
    """
    study, outcome, score = scored.study, scored.outcomes[index], scored.ranked.get(index)
    if (
        not study.folds.design.resamples
        or score is None
        or fits_nothing(study.learners[index])
        or (whole := outcome.fits[outcome.whole].on_all_rows) is None
    ):
        return None
    loss, left_out = study.setting.loss, score.mean
    apparent = float(outcome.fit_losses(loss)[0, -1])
    chance = _no_information(loss, study.data, whole)
    # Efron and Tibshirani (1997) keep the relative overfitting between 0 and 1.
    bounded = min(left_out, chance)
    overfitting = (bounded - apparent) / (chance - apparent) if bounded > apparent else 0.0
    point_632 = 0.368 * apparent + 0.632 * left_out
    plus = point_632 + (bounded - apparent) * 0.368 * 0.632 * overfitting / (
        1 - 0.368 * overfitting
    )
    return BootstrapSummary(
        point_632=_reported(loss, point_632),
        point_632_plus=_reported(loss, plus),
        optimism_corrected=optimism_corrected(scored, index, loss),
    )


def optimism_corrected(scored: ScoredStudy, index: int, metric: Metric) -> float | None:
    """Return the final fit's value on its own rows, less the resamples' mean optimism.

    A resample's optimism is how much better its fit does on the resample than on all the rows
    (Harrell, Lee and Mark, 1996). Returns None under other folds.
    """
    if not scored.study.folds.design.resamples or index not in scored.measured(metric).scores:
        return None
    train, overall = scored.outcomes[index].fit_losses(metric, is_loss=False)
    if fits_nothing(scored.study.learners[index]):
        return _reported(metric, float(train[-1]))
    with np.errstate(all="ignore"):
        optimism = (overall - train)[:-1]
        if (is_known := ~np.isnan(optimism)).mean() < _LEAST_SHARE_OF_RESAMPLES:
            return None
        return _reported(metric, float(train[-1] + optimism[is_known].mean()))


def _reported(metric: Metric, mean: float) -> float | None:
    """Return the figure for a mean, which a correction may have pushed out of its range."""
    if not np.isfinite(mean):
        return None
    return finite(metric.finish(min(max(mean, metric.lowest), metric.highest)))


def _no_information(loss: Metric, data: Dataset, forecast: Forecast) -> float:
    """Return the loss if outcomes and predictions were unrelated: over all pairs, or many."""
    size = len(data)
    if loss.needs_density:
        return np.inf
    order = np.random.default_rng(0).permutation(size)
    count = min(size, max(_PAIRS // size, 2), 200 if loss.within_folds else size)
    sums: Any = 0.0
    for shift in np.arange(count) * size // count:
        partners = np.empty(size, dtype=np.intp)
        partners[order] = np.roll(order, shift + size // count // 2)
        sums += loss.sums(
            Observed(data.response, data.weight * data.weight[partners]), forecast.take(partners)
        )[0]
    return float(loss.mean(np.asarray(sums)))
