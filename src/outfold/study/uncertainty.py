"""Everything in a result that says how sure it is."""

from outfold.engine.run import Engine
from outfold.errors import OutfoldError, counted
from outfold.stats.evidence import Evidence, Sampling
from outfold.stats.methods import choose_method
from outfold.stats.units import design_of
from outfold.stats.winner import optimism
from outfold.study.auxiliary import Auxiliary, nested_fold_count
from outfold.study.coefficients import add_coefficients
from outfold.study.criteria import add_criteria, disagreements, nested_tests
from outfold.study.error_bars import Models, add_differences, add_intervals, dominance_notes
from outfold.study.plan import Study
from outfold.study.schema import IntervalSummary, Note, Summary, WinnerSummary
from outfold.study.scored import MANY_CANDIDATES, Scored
from outfold.study.verdict import closing_sentence, estimand

_MISSING = {
    "interval": "There is no interval for the error",
    "diff": "There is no interval for the difference",
    "cv_adjusted": "There is no adjusted CV error",
    "aic": "There is no AIC or BIC",
    "jackknife": "Coefficients lack an interval",
}


def check_inference(study: Study) -> None:
    """Refuse, before any fit, an interval that is unknown or does not cover the design."""
    if study.options.interval is None:
        return
    method = choose_method(study.options.interval, design_of(study.folds, study.data))
    if method is not None and method.repeats and nested_fold_count(study) < 3:
        raise OutfoldError(
            f"--interval {method.name} leaves out pairs of folds, so it needs at least 3 folds, "
            "with two rows or groups in each. Use more folds, or --interval hall."
        )


def add_uncertainty(summary: Summary, models: Models, scored: Scored, engine: Engine) -> None:
    """Complete a summary, whose ``models`` are given by their places in the study."""
    if (sampling := scored.sampling) is None:
        return
    study, notes, auxiliary = scored.study, summary["notes"], Auxiliary(scored.study, engine)
    chosen = study.options.baseline
    if scored.evidence:
        best, evidence = next(iter(scored.evidence.items()))
        baseline = best if chosen is None else study.place_of(chosen)
        add_intervals(scored, sampling, engine, models)
        add_differences(scored, sampling, auxiliary, models, baseline)
        summary["baseline"] = models[baseline]["name"]
        summary["interval"] = _describe(evidence, sampling)
        summary["winner"] = _winner(scored, sampling, models[best]["name"])
        notes += dominance_notes(scored, sampling, models)
        notes += _few_splits(evidence, sampling, compared=len(scored.evidence) > 1)
    add_criteria(scored, models)
    add_coefficients(scored, sampling, auxiliary, models)
    summary["tests"], on_tests = nested_tests(scored, models)
    summary["verdict"] = closing_sentence(summary, chosen, sampling.level)
    notes += disagreements(scored, models, summary["tests"], sampling.level)
    notes += on_tests + _reason_notes(models)


def _block_count(evidence: Evidence) -> int:
    return 0 if evidence.blocks is None else len(evidence.blocks.weights)


def _describe(evidence: Evidence, sampling: Sampling) -> IntervalSummary:
    method, unit, units = sampling.method.name, sampling.unit, evidence.units[0].count
    title, paired = sampling.method.title, "corrected t"
    if _block_count(evidence) > 1:
        paired, unit, units = title, "block", _block_count(evidence)
    elif sampling.design == "ordered":
        method, title, paired = "hall", "inflated Hall", "paired t"
    elif sampling.design == "holdout":
        paired = "paired t"
    return IntervalSummary(
        method=method,
        title=title,
        paired_title=paired,
        level=sampling.level,
        unit=unit,
        units=units,
        estimand=estimand(sampling),
    )


def _winner(scored: Scored, sampling: Sampling, name: str) -> WinnerSummary | None:
    bundles = [own.bundles for own in scored.evidence.values() if own.bundles is not None]
    if len(bundles) < MANY_CANDIDATES:
        return None
    if (extra := optimism(bundles, scored.study.options.seed)) is None:
        return None
    mean = next(iter(scored.ranked.values())).mean
    cv, corrected = (float(sampling.loss.finish(own)) for own in (mean, mean + extra))
    return WinnerSummary(
        name=name, candidates=len(bundles), cv=cv, cv_corrected=corrected, optimism=corrected - cv
    )


def _few_splits(evidence: Evidence, sampling: Sampling, *, compared: bool) -> list[Note]:
    """Return a note if an interval rests on so few numbers that it says little."""
    blocks, folds = _block_count(evidence), len(evidence.splits.weights) // sampling.repeats
    by_folds = compared or sampling.method.name in ("corrected_t", "fold_t")
    if blocks == 1:
        message = (
            f"Only one period is scored, so the intervals come from its {sampling.unit}s and leave "
            "out change between periods. To measure that, score several."
        )
    elif 1 < blocks < 4:
        message = (
            f"The intervals rest on only {counted(blocks, 'block')} of time, so they are very wide."
            " Score more periods, with a lower min_train or a finer time."
        )
    elif not blocks and by_folds and 1 < folds < 4:
        remedy = "Use --folds 10." if evidence.units[0].count >= 10 else "Use more data."
        message = f"Intervals from the spread of only {folds} folds are very wide. {remedy}"
    else:
        return []
    return [Note(code="few_splits", message=message)]


def _reason_notes(models: Models) -> list[Note]:
    """Return a note for each distinct reason why a value is null."""
    names: dict[tuple[str, str], list[str]] = {}
    for model in models.values():
        for cause in model["reasons"].items():
            names.setdefault(cause, []).append(model["name"])
    notes = []
    for (key, reason), own in names.items():
        others = f", here and for {counted(len(own) - 1, 'other model')}" if own[1:] else ""
        note = Note(code=f"no_{key}", message=f"{_MISSING[key]}{others}: {reason}.", model=own[0])
        if key not in ("interval", "diff"):
            note["detail"] = True
        notes.append(note)
    return notes
