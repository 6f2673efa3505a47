"""One candidate's figures in the result."""

from collections.abc import Mapping

import numpy as np

from outfold.learners.fixed import FixedLearner
from outfold.metrics.loss import Score
from outfold.metrics.metric import Metric
from outfold.metrics.ratios import ActualOverExpected
from outfold.models.given import fits_nothing
from outfold.study.scored import ScoredStudy
from outfold.study.settle import default_ranking
from outfold.summary.bootstrap import bootstrap_estimates, optimism_corrected
from outfold.summary.choices import count_choices
from outfold.summary.criteria import criteria
from outfold.summary.estimates import Estimate
from outfold.summary.schema import (
    MetricSummary,
    ModelSummary,
    finite,
    finite_list,
)
from outfold.summary.undefined_scores import (
    why_undefined,
)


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
                    "it is infinite, since the model held some outcome impossible"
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
    actual, expected, _ = scored.measured(ActualOverExpected()).sums[index].sum(axis=0).tolist()
    return finite(actual / expected) if expected > 0 else None
