"""The leak checks of ``compare``: its notes, and whether a leak could explain its ranking."""

import shlex
from collections.abc import Sequence

import numpy as np

from outfold.auditing.leaks.detectors import find_signs
from outfold.auditing.leaks.sample import QUICK, LeakSign, Search
from outfold.auditing.schema import LEAKS
from outfold.base.errors import Note, shorten
from outfold.data.columns import Factor
from outfold.data.dataset import Dataset
from outfold.engine.learner import columns_of
from outfold.options.study import option_words
from outfold.study.scored import ScoredStudy
from outfold.study.study import Study
from outfold.summary.schema import ModelSummary, Summary, SuspectedLeak
from outfold.summary.verdict import doubting_sentences

_FEWEST_GROUPS = 20  # With fewer, the verdict names an audit and not --group.
_ROWS_COUNTED = 10_000  # Bounds the cost of these checks, which every comparison makes.
_CLOCK_CORRELATION = 0.9
"""A date has more than this with its year, from three years on."""


def with_leak_notes(summary: Summary, scored: ScoredStudy) -> Summary:
    """Return the summary with a note on each sign of a leak, and no advice that rests on one."""
    signs, notes = _quick_signs(scored.study), summary["notes"]
    on_models = next((index for index, note in enumerate(notes) if "model" in note), len(notes))
    noted: Summary = {
        **summary,
        "notes": [*notes[:on_models], *_notes(signs, scored.study), *notes[on_models:]],
    }
    return withhold_advice(noted, scored, signs)


def leak_notes(study: Study) -> list[Note]:
    """Return a note for each sign of a leak that can be seen without extra fits."""
    return _notes(_quick_signs(study), study)


def _quick_signs(study: Study) -> list[LeakSign]:
    signs = find_signs(Search(study, QUICK))
    return [sign for sign in signs if sign.strength in ("clear", "definite")]


def _notes(signs: Sequence[LeakSign], study: Study) -> list[Note]:
    # Under a declared time, another note already says that the folds ignore it.
    return [_note(sign) for sign in signs if sign.code != "time_order" or study.data.time is None]


def _note(sign: LeakSign) -> Note:
    lag = "an older value" if sign.known_lag is None else sign.known_lag.label
    advice = LEAKS[sign.code].advice.format(column=shlex.quote(sign.columns[0]), lag=lag)
    message = (
        f"{sign.evidence} {advice} To measure how much this affects the errors, run outfold audit."
    )
    return Note(code=sign.code, message=message)


def withhold_advice(summary: Summary, scored: ScoredStudy, signs: Sequence[LeakSign]) -> Summary:
    """Return the summary, with a verdict that recommends nothing if a sign could explain it."""
    if summary["verdict"] is None or summary["best"] is None:
        return summary
    sign = next((sign for sign in signs if _could_mislead(sign, summary, scored)), None)
    if sign is None:
        return summary
    kind, suspected = LEAKS[sign.code], _suspected(sign, scored.study)
    suspicion = kind.suspicion.format(column=repr(shorten(sign.columns[0])))
    remedy = "run outfold audit with the same arguments"
    if suspected["options"]:
        remedy = f"run it again with {shlex.join(option_words(suspected['options']))}"
    if not kind.in_a_predictor:
        remedy += "; or, if the rows are independent, add --independent"
    doubted: Summary = {**summary, "verdict": doubting_sentences(summary, suspicion, remedy)}
    doubted["suspected_leak"] = suspected
    if "validation" in summary:
        doubted["validation"] = {**summary["validation"], "advice": None}
    return doubted


def _could_mislead(sign: LeakSign, summary: Summary, scored: ScoredStudy) -> bool:
    """Return whether a leak of this kind could have put the leading models where they are."""
    ranked = [model for model in summary["models"] if model["cv"] is not None]
    best, study = ranked[0], scored.study
    suspects = {sign.columns[0], *(_other_clocks(study.data) if sign.code == "time_order" else ())}

    def reads_it(model: ModelSummary) -> bool:
        learner = study.candidates[study.place_of(model["name"])].learner
        lags = study.extra_columns.lags
        read = {lags[name].column if name in lags else name for name in columns_of([learner])}
        return not read.isdisjoint(suspects)

    if LEAKS[sign.code].in_a_predictor:
        return any(reads_it(model) for model in ranked if model is best or model["in_best_set"])
    if study.options.independent:
        return False
    if sign.code == "time_order":
        # Only a model that reads the time can gain by it. Among linear models that all do, none
        # is likely to gain much more than the others.
        fit = scored.whole_fit(study.place_of(best["name"]))
        is_linear = fit is not None and fit.coefficients() is not None
        return reads_it(best) and not (is_linear and all(map(reads_it, ranked)))
    if sign.code == "repeated_groups":
        # Folds in time order meet known groups only as often as a forecast would.
        return study.data.time is None or not study.folds.design.sets_rows_aside
    return True


def _other_clocks(data: Dataset) -> list[str]:
    """Return the predictors that move with a declared time, as a date does with its year."""
    if data.time is None:
        return []
    rows = slice(None, None, len(data) // _ROWS_COUNTED + 1)
    with np.errstate(all="ignore"):  # A constant has no correlation.
        return [
            name
            for name, column in data.features.columns.items()
            if not isinstance(column, Factor)
            and abs(np.corrcoef(column[rows], data.time[rows])[0, 1]) > _CLOCK_CORRELATION
        ]


def _suspected(sign: LeakSign, study: Study) -> SuspectedLeak:
    """Return the sign with the one option that settles it, if that is sure to run; or an audit."""
    column = sign.columns[0]
    if sign.code == "repeated_groups" and _can_group_by(column, study):
        command, options = "compare", {"group": column}
    elif sign.code == "time_order" and _can_roll(study):
        command, options = "compare", {"folds": "rolling"}
    else:
        command, options = "audit", {}
    return SuspectedLeak(
        code=sign.code, columns=list(sign.columns), command=command, options=options
    )


def _can_roll(study: Study) -> bool:
    """Return whether the study is sure to run on rolling folds."""
    options = study.options
    return study.data.time is not None and options.repeats is None and options.interval is None


def _can_group_by(column: str, study: Study) -> bool:
    """Return whether the study is sure to run with this column as its group."""
    scheme, data = study.scheme, study.data
    if not scheme.is_drawn or data.group is not None:
        return False
    labels = study.table.frame[column]
    if labels.has_nulls():
        return False
    design = study.folds.design
    has_set_count = design.exhaustive and not design.leaves_one_out
    folds = study.folds.count // study.folds.repeats if has_set_count else 0
    groups = labels.gather(data.features.rows[:_ROWS_COUNTED]).n_unique()
    return groups >= max(folds, _FEWEST_GROUPS)
