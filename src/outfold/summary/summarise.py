"""From a study's outcomes to the ranked result."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from outfold.base.arrays import Vector
from outfold.base.errors import FitError, Note
from outfold.base.threads import one_blas_thread
from outfold.data.dataset import Dataset
from outfold.folds.catalogue import word_of
from outfold.inference.differences import optimism
from outfold.inference.entries import Entries
from outfold.inference.model_error import LossSums
from outfold.metrics.loss import lowest, simplest_within_one_se
from outfold.metrics.metric import Metric
from outfold.models.sweeps import orders_by_complexity
from outfold.study.scored import MANY_CANDIDATES, ScoredStudy
from outfold.study.settle import default_ranking
from outfold.study.study import sequences
from outfold.summary.choices import penalty_curves
from outfold.summary.coefficients import CoefficientListing, coefficient_listings
from outfold.summary.criteria import disagreements, nested_tests
from outfold.summary.estimates import Estimate, estimates
from outfold.summary.follow_up import follow_up_notes, follow_up_summary
from outfold.summary.interval_notes import (
    describe_intervals,
    dominance_notes,
    few_splits,
    period_notes,
    reason_notes,
    scored_period,
)
from outfold.summary.models import model_summary
from outfold.summary.notes import edge_note, row_and_fit_notes
from outfold.summary.rebasing import level_notes, rebased
from outfold.summary.schema import (
    MetricInfo,
    ModelSummary,
    Summary,
    SweepSummary,
    WinnerSummary,
)
from outfold.summary.segments import segment_lines
from outfold.summary.standard_models import standard_models_summary, with_standard_notes
from outfold.summary.undefined_scores import (
    impossible_rows,
    metric_notes,
    tied_notes,
    unranked_notes,
    why_undefined,
)
from outfold.summary.validation import shifts, validation
from outfold.summary.verdict import closing_sentence
from outfold.summary.wording import Direction


@one_blas_thread()
def summarise(scored: ScoredStudy) -> Summary:
    """Return the result, but for what ``with_ranking_limits`` and ``with_coefficients`` add.

    The figures come first. The notes and the verdict are then worded from them.
    """
    _require_a_result(scored)
    study, folds, loss = scored.study, scored.study.folds, scored.study.setting.loss
    measured, names = scored.measured(loss), [candidate.name for candidate in study.candidates]
    order, sampling = _best_first(scored), measured.sampling
    of_loss, loss_sums = estimates(measured)
    evidence = {index: loss_sums[index] for index in order if index in loss_sums}
    metrics = {metric: estimates(scored.measured(metric))[0] for metric in study.setting.metrics}
    models = {
        index: model_summary(scored, index, of_loss.get(index, Estimate()), metrics)
        for index in order
    }
    sweeps = [_sweep(scored, name, indices) for name, indices in sequences(study).items()]
    best = next((names[index] for index in scored.ranked), None)
    leading, interval = next(iter(evidence.values()), None), None
    if leading and sampling:
        interval = describe_intervals(leading, sampling, len(evidence))
    tests, test_notes = nested_tests(scored, models) if sampling else ([], [])
    summary: Summary = {
        "rows": study.rows.size,
        "rows_dropped": study.dropped.total,
        "roles": study.data.roles.columns(),
        "family": str(study.family),
        "loss": str(loss),
        "loss_title": loss.title,
        "higher_is_better": loss.higher_is_better,
        "quantile": loss.quantile,
        "folds": {
            "scheme": folds.scheme,
            "kind": word_of(study.scheme),
            "count": folds.count // folds.repeats,
            "repeats": folds.repeats,
            "seed": folds.seed,
            "names": None if folds.names is None else list(folds.names),
        },
        "best": best,
        "one_se": next((sweep["one_se"] for sweep in sweeps if best in sweep["models"]), None),
        "baseline": names[scored.baseline] if evidence and scored.baseline is not None else None,
        "verdict": None,
        "interval": interval,
        "winner": _winner(scored, evidence),
        "models": list(models.values()),
        "sweeps": sweeps,
        "tests": tests,
        "notes": row_and_fit_notes(scored) + unranked_notes(scored),
    }
    _add_what_applies(summary, scored, order)
    summary["notes"] += [note for sweep in sweeps for note in edge_note(sweep, summary)]
    summary["notes"] += metric_notes(scored) + tied_notes(scored) + period_notes(scored)
    summary["notes"] += reason_notes(models.values(), [*map(str, metrics)])
    if sampling is None:
        return summary
    notes = dominance_notes(study, evidence, sampling)
    if leading:
        notes += few_splits(leading, sampling, compared=len(evidence) > 1)
    notes += disagreements(scored, models, tests, sampling.level) + test_notes
    notes += _missing_inference_notes(summary["models"])
    if (balanced := rebased(scored, summary)) is not None:
        summary["rebased"] = balanced
    verdict = closing_sentence(summary, study.options.baseline, sampling.level)
    return {**summary, "verdict": verdict, "notes": summary["notes"] + level_notes(summary) + notes}


def _best_first(scored: ScoredStudy) -> list[int]:
    """Return the candidates by rank, then those with an infinite loss, then those with none."""
    unranked = [
        index for index in range(len(scored.study.candidates)) if index not in scored.ranked
    ]
    return [*scored.ranked, *sorted(unranked, key=lambda index: index not in scored.scores)]


def _missing_inference_notes(models: Sequence[ModelSummary]) -> list[Note]:
    """Return why any interval or criterion is null. That a tie has no interval is a detail."""
    tied = [model for model in models if model["verdict"] == "same"]
    untied = [model for model in models if model["verdict"] != "same"]
    notes = reason_notes(models, ("interval", "cv_adjusted", "aic"))
    notes += reason_notes(untied, ("diff",))
    return notes + [{**note, "detail": True} for note in reason_notes(tied, ("diff",))]


def _add_what_applies(summary: Summary, scored: ScoredStudy, order: list[int]) -> None:
    """Add the keys that only some studies have."""
    study = scored.study
    if (standard := study.standard_models) is not None:
        summary["standard_models"] = standard_models_summary(standard)
        summary["notes"] = with_standard_notes(summary["notes"], standard, study)
    if (follow_up := follow_up_summary(study)) is not None:
        summary["follow_up"] = follow_up
        summary["notes"] += follow_up_notes(study)
    if not study.folds.exhaustive:
        count = scored.reader.reduce((), _rows_scored)
        if count < study.rows.size:
            summary["rows_scored"] = count
    if study.family.name == "binomial" and study.data.kind.predicts_one_number:
        events, fractions = study.rows.reduce((), _events).tolist()
        if not fractions:
            summary["events"] = round(events)
    for index, model in zip(order, summary["models"], strict=True):
        if (final_rows := scored.final_fits.row_count(index)) is not None:
            model["final_rows"] = final_rows
    summary["notes"] += scored.final_fits.notes()
    if (period := scored_period(scored)) is not None:
        summary["scored_period"] = period
    if study.setting.threshold is not None:
        summary["threshold"] = study.setting.threshold
    if study.setting.metrics:
        summary["metric_info"] = [*map(_metric_info, study.setting.metrics)]
    if (impossible := impossible_rows(scored)) is not None:
        summary["impossible_rows"] = impossible
    if curves := penalty_curves(scored, order):
        summary["penalty_curves"] = curves
    if shifted := shifts(study):
        summary["shift"] = shifted
    if (promise := study.spec.promise) is not None:
        summary["validation"] = validation(promise, summary)
        summary["notes"] += [Note(code="not_carried_over", message=note) for note in promise.notes]
    if study.by:
        summary["by"] = [segmentation.name for segmentation in study.by]
    if study.segmentations:
        summary["segments"] = segment_lines(scored, summary)


def _metric_info(metric: Metric) -> MetricInfo:
    better = Direction.of_metric(metric).better if metric.ranks else f"nearer to {metric.ideal:g}"
    return MetricInfo(name=str(metric), title=metric.title, better=better)


@one_blas_thread()
def with_ranking_limits(summary: Summary, scored: ScoredStudy) -> Summary:
    """Return the result with intervals for the AUC or Gini that is reported unasked."""
    study = scored.study
    if (metric := default_ranking(study.family, study.data)) is None:
        return summary
    by_candidate, models = estimates(scored.measured(metric), compared=False)[0], []
    by_name = {study.candidates[index].name: estimate for index, estimate in by_candidate.items()}
    for model in summary["models"]:
        estimate = by_name.get(model["name"], Estimate())
        limits = _ranking_limits(estimate, is_auc=model["auc"] is not None)
        models.append(cast(ModelSummary, {**model, **limits}))
    return {**summary, "models": models}


@one_blas_thread()
def with_coefficients(summary: Summary, scored: ScoredStudy) -> Summary:
    """Return the result with each linear model's coefficients, whose intervals take more passes."""
    study, models = scored.study, list[ModelSummary]()
    if scored.measured(study.setting.loss).sampling is None:
        return summary
    index_of = {candidate.name: index for index, candidate in enumerate(study.candidates)}
    listed = coefficient_listings(scored, [index_of[model["name"]] for model in summary["models"]])
    for model in summary["models"]:
        coefficients, missing = listed.get(index_of[model["name"]], CoefficientListing([], {}))
        models.append(
            {**model, "coefficients": coefficients, "reasons": model["reasons"] | missing}
        )
    notes = summary["notes"] + reason_notes(models, ("se", "jackknife"))
    return {**summary, "models": models, "notes": notes}


def _rows_scored(entries: Entries) -> int:
    return int(np.count_nonzero(entries.folds.times_held_out))


def _events(data: Dataset) -> Vector:
    """Return the number of events, and of rows that hold a share and not a count of them."""
    return np.array([data.totals.sum(), np.count_nonzero(data.totals % 1)])


def _ranking_limits(estimate: Estimate, *, is_auc: bool) -> dict[str, float | None]:
    if estimate.lower is None or estimate.upper is None:
        return {}
    if not is_auc:
        return {"gini_lower": estimate.lower, "gini_upper": estimate.upper}
    return {
        "auc_lower": estimate.lower,
        "auc_upper": estimate.upper,
        "gini_lower": 2 * estimate.lower - 1,
        "gini_upper": 2 * estimate.upper - 1,
    }


def _require_a_result(scored: ScoredStudy) -> None:
    """Refuse a study in which no model has a loss, with the first model's reason."""
    if scored.scores:
        return
    study, first = scored.study, scored.outcomes[0]
    if first.is_complete:
        loss = study.setting.loss
        raise FitError(
            f"No model has a {loss.title}: {why_undefined(scored, 0, loss)}. Use another --loss."
        )
    split, cause = next(iter(first.failures.items()))
    raise FitError(
        f"No model could be fitted. {study.candidates[0].name!r} failed in "
        f"{study.folds.describe(split)}: {cause}"
    )


def _winner(scored: ScoredStudy, evidence: Mapping[int, LossSums]) -> WinnerSummary | None:
    """Return the best error, corrected for its having been picked; None among few candidates."""
    fair = (sums for index, sums in evidence.items() if index not in scored.study.flattered)
    bundles = [sums.bundles for sums in fair if sums.bundles is not None]
    if (
        len(bundles) < MANY_CANDIDATES
        or (bias := optimism(bundles, scored.study.options.seed)) is None
    ):
        return None
    (index, score), finish = next(iter(scored.ranked.items())), scored.study.setting.loss.finish
    cv, corrected = (float(finish(mean)) for mean in (score.mean, score.mean + bias))
    return WinnerSummary(
        name=scored.study.candidates[index].name,
        candidates=len(bundles),
        cv=cv,
        cv_corrected=corrected,
        optimism=abs(corrected - cv),
    )


def _sweep(scored: ScoredStudy, name: str, indices: Sequence[int]) -> SweepSummary:
    candidates = [scored.study.candidates[index] for index in indices]
    swept = not scored.study.options.ordered
    parameter = candidates[0].variant.picks[0].parameter if swept else None
    by_complexity = parameter is None or orders_by_complexity(parameter)
    sweep: SweepSummary = {
        "name": name,
        "parameter": parameter,
        "by_complexity": by_complexity,
        "models": [candidate.name for candidate in candidates],
        "values": [
            candidate.variant.picks[0].text if swept else candidate.name for candidate in candidates
        ],
        "best": None,
        "one_se": None,
    }
    if ranked := [index for index in indices if index in scored.ranked]:
        names = [scored.study.candidates[index].name for index in ranked]
        scores = [scored.ranked[index] for index in ranked]
        sweep["best"] = names[lowest([score.mean for score in scores])]
        # The resamples' own standard error would shrink to nothing as more were drawn.
        has_rule = by_complexity and not scored.study.folds.design.resamples
        simplest = simplest_within_one_se(scores) if has_rule else None
        sweep["one_se"] = None if simplest is None else names[simplest]
    return sweep
