"""One candidate's figures in the result.

The bootstrap's estimates of error follow Hastie, Tibshirani and Friedman, section 7.11.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from outfold.data.dataset import Dataset
from outfold.learners.fixed import FixedLearner
from outfold.metrics.loss import Score
from outfold.metrics.metric import Forecast, Metric, Observed
from outfold.metrics.ratios import ActualOverExpected
from outfold.models.given import fits_nothing
from outfold.study.scored import ScoredStudy
from outfold.study.settle import default_ranking
from outfold.summary.choices import count_choices
from outfold.summary.criteria import criteria
from outfold.summary.estimates import Estimate
from outfold.summary.schema import (
    BootstrapSummary,
    MetricSummary,
    ModelSummary,
    finite,
    finite_list,
)
from outfold.summary.undefined_scores import (
    why_undefined,
)

_IN_RESAMPLE, _LEFT_OUT = 0.632, 0.368  # A row's chance of each, which tends to 1 - 1/e and 1/e.
_MOST_PAIRS = 2_000_000  # Bounds the work of scoring predictions against other rows' outcomes.
_MOST_RANKINGS = 200  # The same, for a metric that sorts all the rows at each pairing.
_LEAST_SHARE_OF_RESAMPLES = 0.9
"""The resamples in which a metric is undefined are the most overfitted, so few may be left out."""


def model_summary(
    scored: ScoredStudy,
    index: int,
    estimate: Estimate,
    metrics: Mapping[Metric, Mapping[int, Estimate]],
) -> ModelSummary:
    study, outcome = scored.study, scored.outcomes[index]
    candidate, loss, score = study.candidates[index], study.setting.loss, scored.scores.get(index)
    chosen = {split: dict(fit.choices) for split, fit in outcome.fits.items() if fit.choices}
    by_fold = [chosen.get(split, {}) for split in range(outcome.whole if chosen else 0)]
    by_split = np.zeros(0) if score is None else loss.finish(score.by_split)
    defined = by_split[~np.isnan(by_split)]
    information = criteria(scored, index)
    auc, gini = _auc_and_gini(scored, index)
    reasons = dict(estimate.reasons)
    if information.reason:
        reasons["aic"] = information.reason
    reasons |= _why_scores_are_null(scored, index, metrics)
    summary: ModelSummary = {
        "name": candidate.name,
        "parent": candidate.parent,
        "model": repr(candidate.variant.model),
        "kind": candidate.variant.model.word,
        "status": "failed" if score is None else "ok" if index in scored.ranked else "infinite",
        "method": outcome.method,
        "declined": outcome.declined,
        "refitted_folds": outcome.refitted,
        "approximation": outcome.approximation,
        "cv": estimate.value,
        "cv_fold_mean": finite(defined.mean()) if len(defined) else None,
        "fold_losses": finite_list(by_split),
        "fold_se": _fold_se(score, loss),
        "train": finite(loss.finish(outcome.fit_losses(loss)[0, -1])),
        "cv_adjusted": estimate.adjusted,
        "se": estimate.se,
        "lower": estimate.lower,
        "upper": estimate.upper,
        "diff": estimate.diff,
        "diff_se": estimate.diff_se,
        "diff_lower": estimate.diff_lower,
        "diff_upper": estimate.diff_upper,
        "verdict": estimate.verdict,
        "in_best_set": estimate.in_best_set,
        "aic": information.aic,
        "bic": information.bic,
        "parameters": information.parameters,
        "actual_over_expected": _actual_over_expected(scored, index),
        "auc": auc,
        "auc_lower": None,
        "auc_upper": None,
        "gini": gini,
        "gini_lower": None,
        "gini_upper": None,
        "metrics": [
            _metric(scored, index, metric, by_candidate.get(index, Estimate()))
            for metric, by_candidate in metrics.items()
        ],
        "bootstrap": bootstrap_estimates(scored, index),
        "coefficients": [],
        "reasons": reasons,
        "choices": by_fold,
        "final_choice": chosen.get(outcome.whole, {}),
        "choice_counts": count_choices(by_fold),
    }
    if fits_nothing(candidate.learner):
        summary["is_fixed"] = True
    if isinstance(candidate.learner, FixedLearner):  # It has no training rows here.
        summary["train"] = summary["cv_adjusted"] = None
    if index in study.in_sample:
        summary["in_sample"] = True
    return summary


def _fold_se(score: Score | None, loss: Metric) -> float | None:
    """Return the standard error from the spread of the folds, on the reported scale."""
    if score is None or score.fold_se is None:
        return None
    return finite(abs(loss.finish(score.mean + score.fold_se) - loss.finish(score.mean)))


def _auc_and_gini(scored: ScoredStudy, index: int) -> tuple[float | None, float | None]:
    """Return the AUC of a binomial model, and the Gini of any model that has one."""
    study = scored.study
    ranking = default_ranking(study.family, study.data)
    if ranking is None or (score := scored.measured(ranking).scores.get(index)) is None:
        return None, None
    auc = 1 - score.mean if study.family.name == "binomial" else None
    return auc, 1 - 2 * score.mean


def _why_scores_are_null(
    scored: ScoredStudy, index: int, metrics: Mapping[Metric, Mapping[int, Estimate]]
) -> dict[str, str]:
    """Return why a candidate lacks any metric, by its name, or its loss, under ``cv``."""
    reasons = {}
    if scored.outcomes[index].is_complete:
        for metric, by_candidate in metrics.items():
            if index not in by_candidate:
                reasons[str(metric)] = why_undefined(scored, index, metric)
            elif by_candidate[index].value is None:
                reasons[str(metric)] = (
                    "it is infinite, since an outcome occurred that the model predicted to be "
                    "impossible"
                )
    if index not in scored.scores:
        reasons["cv"] = why_undefined(scored, index, scored.study.setting.loss)
    return reasons


def _metric(scored: ScoredStudy, index: int, metric: Metric, estimate: Estimate) -> MetricSummary:
    summary = MetricSummary(
        name=str(metric),
        value=estimate.value,
        lower=estimate.lower,
        upper=estimate.upper,
        diff=estimate.diff,
        diff_lower=estimate.diff_lower,
        diff_upper=estimate.diff_upper,
        verdict=estimate.verdict,
    )
    study = scored.study
    if study.folds.design.resamples and not all(map(fits_nothing, study.learners)):
        summary["optimism_corrected"] = optimism_corrected(scored, index, metric)
    return summary


def _actual_over_expected(scored: ScoredStudy, index: int) -> float | None:
    """Return the held-out total over its prediction, for a response that is never negative."""
    if index not in scored.scores or not scored.is_never_negative:
        return None
    metric = ActualOverExpected.on(scored.study.data)
    sums = scored.measured(metric).sums[index].sum(axis=0)
    return finite(metric.mean(sums)) if sums[1] > 0 else None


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
    point_632 = _LEFT_OUT * apparent + _IN_RESAMPLE * left_out
    plus = point_632 + (bounded - apparent) * _LEFT_OUT * _IN_RESAMPLE * overfitting / (
        1 - _LEFT_OUT * overfitting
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
    count = min(size, max(_MOST_PAIRS // size, 2), _MOST_RANKINGS if loss.within_folds else size)
    sums: Any = 0.0
    for shift in np.arange(count) * size // count:
        partners = np.empty(size, dtype=np.intp)
        partners[order] = np.roll(order, shift + size // count // 2)
        sums += loss.sums(
            replace(Observed.of(data), weight=data.weight * data.weight[partners]),
            forecast.take(partners),
        )[0]
    return float(loss.mean(np.asarray(sums)))
