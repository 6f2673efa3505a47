"""A finished model on new rows: which predictors have shifted, and what to do with the model."""

from collections.abc import Sequence
from math import hypot, inf, sqrt

import numpy as np
from scipy.special import chdtrc

from outfold.base.arrays import Matrix
from outfold.base.errors import shorten
from outfold.data.columns import MISSING_LEVEL
from outfold.data.dataset import Dataset
from outfold.data.training_columns import Distribution, TrainingColumn
from outfold.learners.fixed import (
    MOSTLY_NEW_LEVELS,
    PARTLY_IN_SAMPLE,
    UNUSUAL_EXPOSURE,
    FixedFit,
    FixedLearner,
)
from outfold.metrics.catalogue import METRICS
from outfold.study.spec import RECALIBRATED, REFITTED, SAVED, Promise
from outfold.study.study import Study
from outfold.summary.advice import lead_over
from outfold.summary.follow_up import UNUSUAL_FOLLOW_UP
from outfold.summary.schema import Figure, ModelSummary, PredictorShift, Summary, Validation
from outfold.summary.wording import Direction, capitalised, in_words, significant

MODERATE_SHIFT, LARGE_SHIFT = 0.1, 0.25
"""The customary limits of the population stability index."""
_REPORTED = {
    "auc": "the AUC",
    "actual_over_expected": "actual over expected",
    "calibration_intercept": "the calibration intercept",
    "calibration_slope": "the calibration slope",
}
"""The metrics that a validation reports unasked, in words."""
_IDEALS = {name: METRICS[name].ideal for name in _REPORTED if not METRICS[name].ranks}
_STRICTER = 1.3  # Widens a 95% interval to 99%, since the slope and the error are tested too.
_WIDEST = {"actual_over_expected": 0.5, "calibration_slope": 1.0}
"""Wider intervals could hide prices that are a quarter off, or effects of half their size."""
_LARGE_GAIN = 0.1  # Of the error. Nobody would knowingly keep a model that gives away so much.
_DOUBTS = {
    UNUSUAL_EXPOSURE: "the exposure may be in other units",
    UNUSUAL_FOLLOW_UP: "the time may be in other units",
    MOSTLY_NEW_LEVELS: "most rows have a level that it never saw",
    PARTLY_IN_SAMPLE: "it seems to have been fitted to some of these rows",
}
"""The cautions that put the new rows themselves in question, in words."""
_MOST_PREDICTORS = 200  # Those that moved most. It bounds the size of a result.
_MOST_NAMED = 3  # Shifted predictors in the verdict, which is a few lines long.


def shifts(study: Study) -> list[PredictorShift]:
    """Return how each predictor of a finished model has moved since its training, the most first.

    The model is the baseline if that is one, and otherwise the first.
    """
    finished = {
        candidate.name: candidate.learner
        for candidate in study.candidates
        if isinstance(candidate.learner, FixedLearner)
    }
    if not finished:
        return []
    model = min(finished, key=lambda name: name != study.options.baseline)
    learner, fit = finished[model], finished[model].finished
    counts = study.rows.reduce(learner.inputs, _counts, fit)
    alpha = (1 - study.options.level) / max(len(counts), 1)
    lines = [_shift(model, name, fit.inputs[name], counts[name], alpha) for name in counts]
    return sorted(lines, key=lambda line: -line["psi"])[:_MOST_PREDICTORS]


def _counts(data: Dataset, fit: FixedFit) -> dict[str, Matrix]:
    """Return each predictor's ``_rows_by_band`` over the bands of its training rows."""
    columns = fit.as_trained(data.features).columns
    return {
        name: _rows_by_band(training.distribution.recounted(columns[name], data.group))
        for name, training in fit.inputs.items()
        if training.distribution is not None
    }


def _rows_by_band(distribution: Distribution) -> Matrix:
    """Return the count of rows in each band, above the independent rows that they are worth."""
    return np.outer([1, 1 / distribution.design_effect], distribution.counts)


def _stability_index(counts: Matrix) -> float:
    """Return the sum of (now - then) * log(now / then), from counts of shape (2, bands)."""
    # Half a row keeps an empty band finite.
    then, now = np.where(counts > 0, counts, 0.5) / counts.sum(axis=1, keepdims=True)
    return float((now - then) @ np.log(now / then))


def _shift(
    model: str, name: str, training: TrainingColumn, counts: Matrix, alpha: float
) -> PredictorShift:
    """Return a predictor's shares then and now, and its stability index.

    For n and m independent rows, the index over 1/n + 1/m is chi-squared if nothing has changed.
    A shift is named only if its p-value is under ``alpha``, since a few hundred rows often pass the
    customary limits by chance.
    """
    assert training.distribution is not None
    both = np.stack([_rows_by_band(training.distribution), counts], axis=1)
    held = np.flatnonzero(both[0].sum(axis=0))
    rows, independent = both[:, :, held]
    psi, (then, now) = _stability_index(rows), rows / rows.sum(axis=1, keepdims=True)
    statistic = _stability_index(independent) / (1 / independent.sum(axis=1)).sum()
    is_sure = len(held) > 1 and chdtrc(len(held) - 1, statistic) < alpha
    size = "large" if psi >= LARGE_SHIFT else "moderate"
    bands = _band_names(training.distribution, training)
    return {
        "model": model,
        "predictor": name,
        "psi": psi,
        "shift": size if is_sure and psi >= MODERATE_SHIFT else "none",
        "bands": [bands[band] for band in held],
        "then": then.tolist(),
        "now": now.tolist(),
    }


def _band_names(distribution: Distribution, training: TrainingColumn) -> list[str]:
    if training.kind == "text":
        return [*distribution.levels, "(all others)", MISSING_LEVEL]
    for digits in range(3, 18):  # As few as keep the edges apart.
        edges = [training.label(edge, digits) for edge in distribution.edges]
        if len(set(edges)) == len(edges):
            break
    last = f"over {edges[-1]}" if edges else "any"
    return [*(f"up to {edge}" for edge in edges), last, MISSING_LEVEL]


def validation(promise: Promise, summary: Summary) -> Validation:
    """Return the promised error beside the one found, and what to do."""
    models = {model["name"]: model for model in summary["models"]}
    saved = models[SAVED]
    promised = {
        name: Figure(value=value, lower=lower, upper=upper)
        for name, (value, lower, upper) in promise.figures.items()
    }
    return {
        "model": promise.model,
        "promised": promised.get(summary["loss"]),
        "found": Figure(value=saved["cv"], lower=saved["lower"], upper=saved["upper"]),
        "advice": _advice(models, summary, promise.rows),
        "promised_metrics": {
            metric["name"]: figure
            for metric in saved["metrics"]
            if (figure := promised.get(metric["name"])) and figure["value"] is not None
        },
    }


def _advice(models: dict[str, ModelSummary], summary: Summary, old_rows: int) -> str | None:
    """Return the least change that does as well as any, as far as these rows can show."""
    if summary["interval"] is None or models[SAVED]["status"] == "failed":
        return None
    if models[SAVED]["cv"] is None:
        return "recalibrate" if summary["best"] == RECALIBRATED else "refit"
    gains = [name for name, model in models.items() if model["verdict"] == "better"]
    # The error gains only the square of a miscalibration, so a test of the error is slow to see it.
    ranks = list(models)
    is_ahead = RECALIBRATED in ranks[: ranks.index(SAVED)]
    is_off = _is_miscalibrated(models[SAVED], summary["rows"] / old_rows)
    if is_off and is_ahead and models[RECALIBRATED]["verdict"] != "same":
        gains.append(RECALIBRATED)
    if RECALIBRATED in gains and (REFITTED not in gains or models[RECALIBRATED]["in_best_set"]):
        return "recalibrate"
    return "refit" if gains else "keep"


def _is_miscalibrated(model: ModelSummary, new_per_old: float) -> bool:
    """Return whether its level or slope is further from the ideal than chance explains.

    Chance acted on the training rows too. ``new_per_old`` is the ratio of the numbers of rows.
    """
    widening = _STRICTER * sqrt(1 + new_per_old)
    for metric in model["metrics"]:
        value, lower, upper = metric["value"], metric["lower"], metric["upper"]
        if metric["name"] not in _IDEALS or value is None or lower is None or upper is None:
            continue
        miss = value - _IDEALS[metric["name"]]
        if abs(miss) > widening * (value - lower if miss > 0 else upper - value):
            return True
    return False


def _has_too_few_rows(models: dict[str, ModelSummary], words: Direction) -> bool:
    """Return whether the intervals leave room for a large miscalibration, or a large gain."""
    for metric in models[SAVED]["metrics"]:
        lower, upper, widest = metric["lower"], metric["upper"], _WIDEST.get(metric["name"], inf)
        if lower is not None and upper is not None and upper - lower > widest:
            return True
    ends = (model[end] for model in models.values() for end in ("diff_lower", "diff_upper"))
    largest_gain = max((-words.sign * end for end in ends if end is not None), default=0)
    return largest_gain > _LARGE_GAIN * abs(models[SAVED]["cv"] or inf)


def validation_doubts(summary: Summary) -> str:
    """Return a sentence on any sign that the new rows are not what they should be."""
    codes = {note["code"] for note in summary["notes"] if note.get("model") == SAVED}
    doubts = [words for code, words in _DOUBTS.items() if code in codes]
    return f"First check the rows, as the notes explain: {in_words(doubts)}." if doubts else ""


def validation_advice(summary: Summary) -> str:
    """Return a sentence on whether to keep, recalibrate or refit the model."""
    check, words = summary["validation"], Direction.of(summary)
    models = {model["name"]: model for model in summary["models"]}
    name, saved, best = repr(shorten(check["model"], 40)), models[SAVED], summary["models"][0]

    def gain(rival: str) -> str:
        lead = lead_over(models[rival], saved["cv"], words)
        return f"makes its {words.noun} {lead} {words.better}"

    if check["advice"] is None:
        return f"These rows cannot judge {name}, as the notes explain."
    if saved["cv"] is None:
        return f"{capitalised(check['advice'])} {name}: it has no finite {words.noun} here."
    if check["advice"] == "recalibrate":
        rest = ", and refitting does no better than that" if REFITTED in models else ""
        if best["name"] == REFITTED:
            rest = ", and chance could explain what refitting adds"
        is_sure = models[RECALIBRATED]["verdict"] == "better"
        why = "" if is_sure else "chance does not explain its miscalibration; "
        return f"Recalibrate {name}: {why}a new level and slope {gain(RECALIBRATED)}{rest}."
    if check["advice"] == "refit":
        rest = ", and recalibrating is not enough" if RECALIBRATED in models else ""
        return f"Refit {name}: that {gain(REFITTED)}{rest}."
    if _has_too_few_rows(models, words):
        return f"Keep {name} for now: these rows are too few to tell whether a change would help."
    if best is saved or best["verdict"] == "same":
        return f"Keep {name}: no change does better on these rows."
    change = "refitting" if best["name"] == REFITTED else "recalibrating"
    return f"Keep {name} for now: {change} {gain(best['name'])}, but chance could explain that."


def validation_findings(summary: Summary) -> list[str]:
    """Return sentences on the promised error and the one found, calibration, and any shift."""
    if (check := summary.get("validation")) is None:
        return []
    saved = next(model for model in summary["models"] if model["name"] == SAVED)
    errors = _against_the_promise(check, Direction.of(summary))
    return [errors, _metrics_sentence(saved, check), _shift_sentence(summary.get("shift", ()))]


def _metrics_sentence(saved: ModelSummary, check: Validation) -> str:
    measured = {
        metric["name"]: metric for metric in saved["metrics"] if metric["value"] is not None
    }
    promised, figures = check.get("promised_metrics", {}), []
    for name in (name for name in _REPORTED if name in measured):
        then = f" against a promised {_with_limits(promised[name], 3)}" if name in promised else ""
        figures.append(f"{_REPORTED[name]} is {_with_limits(measured[name], 3)}{then}")
    return f"{capitalised(in_words(figures))}." if figures else ""


def _against_the_promise(check: Validation, words: Direction) -> str:
    achieved, promised = check["found"], check["promised"]
    if achieved["value"] is None:
        return ""
    here = f"As saved, its {words.noun} here is {_with_limits(achieved)}"
    if promised is None or promised["value"] is None:
        return f"{here}; the saved run has no figure to compare with."
    sentence = f"{here}, and its run promised {_with_limits(promised)}"
    gap = achieved["value"] - promised["value"]
    # Each figure's margin on the side that faces the other. The two are independent.
    near, far = (
        (achieved["lower"], promised["upper"])
        if gap > 0
        else (achieved["upper"], promised["lower"])
    )
    if near is None or far is None:
        return f"{sentence}."
    if abs(gap) <= hypot(near - achieved["value"], far - promised["value"]):
        return f"{sentence}: chance could explain the gap."
    return f"{sentence}: it does {'worse' if words.sign * gap > 0 else 'better'} than that."


def _with_limits(figure: Figure, digits: int = 4) -> str:
    value, lower, upper = (
        None if number is None else significant(number, digits)
        for number in (figure["value"], figure["lower"], figure["upper"])
    )
    return f"{value} ({lower} to {upper})" if lower and upper else str(value)


def _shift_sentence(lines: Sequence[PredictorShift]) -> str:
    if not (shifted := [line for line in lines if line["shift"] != "none"]):
        return "No predictor has clearly shifted." if lines else ""
    named = [
        f"{shorten(line['predictor'])!r} ({line['psi']:.2f})" for line in shifted[:_MOST_NAMED]
    ]
    if more := len(shifted[_MOST_NAMED:]):
        named.append(f"{more:,} more")
    return f"By the stability index, {in_words(named)} {'have' if named[1:] else 'has'} shifted."
