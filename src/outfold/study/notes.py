"""What the user should know about the rows and the fits, in plain words with a remedy."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from outfold.arrays import Integers, Vector
from outfold.data.columns import Factor
from outfold.data.dataset import Dataset
from outfold.data.prepare import describe_rows
from outfold.engine.learner import Learner
from outfold.engine.outcome import OutOfFold
from outfold.errors import counted, list_some, shorten
from outfold.estimators.estimator import EstimatorLearner, parts_of
from outfold.folds.folds import Folds
from outfold.models.given import GivenLearner
from outfold.stats.scores import HeldOut, Score
from outfold.study.plan import Study
from outfold.study.schema import Note, SweepSummary

Messages: TypeAlias = list[tuple[str, str]]

_MOST_WARNINGS = 5


def study_notes(study: Study) -> list[Note]:
    """Return notes on how the rows were read, kept and split."""
    data, messages = study.data, row_notes(study)
    if len(data.classes) == 2 and data.classes != ("0", "1"):
        other, event = data.classes
        message = f"The event in {data.roles.response!r} is {event!r}, rather than {other!r}."
        messages.append(("event", message))
    if data.time is not None and _trains_on_the_future(study.folds, data.time):
        message = f"These folds train on later values of {data.roles.time!r} than they score."
        messages.append(("time_ignored", f"{message} To measure a forecast, use --folds rolling."))
    return [Note(code=code, message=message) for code, message in messages]


def _trains_on_the_future(folds: Folds, time: Vector) -> bool:
    if folds.exhaustive or folds.kind == "rolling":
        return folds.exhaustive
    return any(
        time[folds.train(s)].max() > time[folds.held_out(s)].min() for s in range(folds.count)
    )


def row_notes(study: Study) -> Messages:
    """Return the code and message of each note on the rows that were left out or filled."""
    data, dropped, options = study.data, study.dropped, study.options
    messages = [("file", note) for note in study.table.notes]
    if options.where is not None:
        met, total = len(data) + dropped.total, study.table.frame.height
        messages.append(("where", f"{met:,} of {counted(total, 'row')} meet {options.where}."))
    if dropped.missing:
        causes = _by_column(dropped.missing_by_column)
        message = f"{counted(dropped.missing, 'row')} dropped for all models: missing {causes}."
        if options.missing != "fill" and dropped.missing_by_column.keys() - {data.roles.response}:
            message += " To keep rows that lack only predictors, use --missing fill."
        messages.append(("rows_dropped", message))
    for role, count in (("exposure", dropped.zero_exposure), ("weight", dropped.zero_weight)):
        if count:
            column = data.roles.columns()[role]
            message = f"{counted(count, 'row')} dropped, for zero {role} in {column!r}."
            messages.append((f"zero_{role}", message))
    if dropped.filled:
        how = "the training median and a flag, or a level of their own"
        messages.append(("filled", f"Missing values in {_by_column(dropped.filled)} got {how}."))
    return messages


def _by_column(counts: dict[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    more = f" and {len(ranked) - 8:,} more" if len(ranked) > 8 else ""
    return ", ".join(f"{name!r} ({count:,})" for name, count in ranked[:8]) + more


def fit_notes(study: Study, place: int, outcome: OutOfFold) -> list[Note]:
    """Return notes on one candidate's fits."""
    candidate = study.candidates[place]
    messages = _cautions(candidate.learner, study.data) + _troubles(study.folds, outcome)
    messages += _remarks(study.data, outcome)
    if own := outcome.approximation:
        message = (
            f"{own['approximated']:,.0f} folds were approximated by one Newton step, and "
            f"{own['exact']:,.0f} fitted exactly. In {own['checked']:.0f} folds done both ways, "
            f"predictions differed by at most {own['largest_relative_error']:.1e} of their size."
        )
        messages.append(("approximate", message))
    return [Note(code=code, message=text, model=candidate.name) for code, text in messages]


def _cautions(learner: Learner, data: Dataset) -> Messages:
    """Return what a model does that cross-validation cannot put right."""
    if isinstance(learner, GivenLearner):
        message = "These predictions were not cross-validated: if they were fitted to these rows"
        return [("not_cross_validated", f"{message}, their error is too low.")]
    while hasattr(learner, "model"):
        learner = learner.model
    if not isinstance(learner, EstimatorLearner):
        return []
    role, messages = data.roles.group or data.roles.time, []
    for part in parts_of(learner.estimator):
        stops = getattr(part, "early_stopping", False)
        splits = hasattr(part, "cv") or stops is True or (stops == "auto" and len(data) > 10_000)
        if data.weighted and type(part).__name__ == "TargetEncoder":
            message = "TargetEncoder takes no weights, so every row counts alike in its means."
            messages.append(("unweighted_step", f"{message} Use credibility() instead."))
        if role and splits:
            message = (
                f"{type(part).__name__} splits its training rows without regard to {role!r}. "
                "The error is honest, but of.Tune would tune it better."
            )
            messages.append(("inner_split", message))
    return messages


def _troubles(folds: Folds, outcome: OutOfFold) -> Messages:
    """Return the failures and warnings of a model's fits."""
    messages = []
    if outcome.failures:
        first, more = min(outcome.failures), len(outcome.failures) - 1
        where = folds.describe(first) + (f" and {counted(more, 'other fit')}" if more else "")
        effect = "It has no training error" if first == outcome.whole else "It is not ranked"
        messages.append(("fit_failed", f"{effect}: {where} failed. {outcome.failures[first]}"))
    splits_by_warning: dict[str, list[int]] = {}
    for split in sorted(outcome.warnings):
        for text in outcome.warnings[split]:
            splits_by_warning.setdefault(text, []).append(split)
    for text, splits in list(splits_by_warning.items())[:_MOST_WARNINGS]:
        where = folds.describe(splits[0]) if len(splits) == 1 else f"{len(splits):,} fits"
        messages.append(("fit_warning", f"In {where}: {text}"))
    if (unlisted := len(splits_by_warning) - _MOST_WARNINGS) > 0:
        messages.append(("fit_warning", f"Its fits gave {counted(unlisted, 'other warning')}."))
    return messages


def _grouped_rows(outcome: OutOfFold, code: str) -> dict[tuple[str, ...], Integers]:
    parts: dict[tuple[str, ...], list[Integers]] = {}
    for remark in outcome.remarks:
        if remark.code == code:
            parts.setdefault(remark.columns, []).append(remark.rows)
    return {columns: np.unique(np.concatenate(parts[columns])) for columns in sorted(parts)}


def _levels_at(data: Dataset, columns: tuple[str, ...], rows: Integers) -> str:
    """Return the columns, with their values in the given input rows."""
    at = np.searchsorted(data.features.rows, rows[:1_000])
    own = [data.features.columns[name][at] for name in columns if name in data.features.columns]
    values = [column.labels() if isinstance(column, Factor) else column.tolist() for column in own]
    distinct = dict.fromkeys(zip(*values, strict=True))
    shown = (cell[0] if len(cell) == 1 else ":".join(map(str, cell)) for cell in distinct)
    return f"{shorten(':'.join(columns))} = {list_some(shown)}"


def _remarks(data: Dataset, outcome: OutOfFold) -> Messages:
    messages = []
    for columns, rows in _grouped_rows(outcome, "unseen_level").items():
        message = (
            f"{counted(len(rows), 'held-out row')} had a level absent from training "
            f"({_levels_at(data, columns, rows)}), and got the term's mean effect. "
            "For rare levels, consider credibility() or band()."
        )
        messages.append(("unseen_level", message))
    for rows in _grouped_rows(outcome, "not_estimable").values():
        message = (
            f"Some columns were aliased in training but not in {describe_rows(rows)} held out, so "
            "the later column was ignored there. Remove one of the aliased terms."
        )
        messages.append(("not_estimable", message))
    for columns, rows in _grouped_rows(outcome, "separation").items():
        cause = _levels_at(data, columns, rows) if columns else "all rows"
        message = (
            f"Training rows had no events, or only events, for {cause}, so "
            f"{counted(len(rows), 'held-out row')} got the limit of 0 or 1. "
            "Use credibility(), band() or a penalty."
        )
        messages.append(("separation", message))
    return messages


def infinite_notes(
    study: Study, held_out: HeldOut, outcomes: Sequence[OutOfFold], scores: Sequence[Score | None]
) -> list[Note]:
    """Return a note for each infinite loss, and one that compares all models on the other rows."""
    notes, data, others = [], study.data, np.ones(study.folds.entry_count, dtype=bool)
    for candidate, outcome, score in zip(study.candidates, outcomes, scores, strict=True):
        if score is None or np.isfinite(score.mean):
            continue
        infinite = ~np.isfinite(held_out.losses(outcome.predicted))
        others &= ~infinite
        rows = np.unique(data.features.rows[study.folds.entry_rows[infinite]])
        causes = [
            _levels_at(data, columns, shared)
            for columns, own in _grouped_rows(outcome, "separation").items()
            if columns and len(shared := np.intersect1d(own, rows))
        ]
        advice = "Use a model whose predictions stay in range."
        if causes:
            advice = (
                f"Training rows had no events, or only events, for {'; '.join(causes)}. "
                "Use credibility(), band() or a penalty."
            )
        message = (
            f"Its loss is infinite, so it ranks last: the outcome of {describe_rows(rows)} was "
            f"impossible under its prediction. {advice}"
        )
        notes.append(Note(code="infinite_loss", message=message, model=candidate.name))
    if notes and others.any():
        observed, weight, loss = held_out.observed[others], held_out.weight[others], held_out.loss
        means = {
            candidate.name: loss.finish(loss.mean(observed, outcome.predicted[others], weight))
            for candidate, outcome, score in zip(study.candidates, outcomes, scores, strict=True)
            if score is not None
        }
        listed = ", ".join(
            f"{name} {means[name]:.6g}" for name in sorted(means, key=means.__getitem__)
        )
        message = f"Losses on the other {counted(int(others.sum()), 'row')}: {listed}."
        notes.append(Note(code="other_rows", message=message))
    return notes


def edge_note(sweep: SweepSummary) -> list[Note]:
    """Return a note if the sweep's minimum is at one of its ends."""
    best, models = sweep["best"], sweep["models"]
    if best is None or len(models) < 2 or best not in (models[0], models[-1]):
        return []
    end, beyond = ("simplest", "simpler") if best == models[0] else ("most complex", "more complex")
    message = (
        f"The lowest error is at the edge of the sweep, at its {end} candidate. "
        f"A {beyond} one, if there is any, may do better: extend the sweep."
    )
    return [Note(code="sweep_edge", message=message, model=best)]
