"""What the user should know about the rows and the fits, in plain words with a remedy."""

from collections.abc import Sequence

import numpy as np

from outfold.arrays import Integers
from outfold.data.columns import Factor
from outfold.data.dataset import Dataset
from outfold.data.prepare import describe_rows
from outfold.engine.outcome import OutOfFold
from outfold.errors import counted, list_some, shorten
from outfold.inference.scores import HeldOut, Score
from outfold.models.estimator import EstimatorLearner, parts_of
from outfold.models.given import GivenLearner
from outfold.study.plan import Study
from outfold.study.schema import Note, SweepSummary


def study_notes(study: Study) -> list[Note]:
    """Return notes on how the rows were read, kept and split."""
    data, dropped, options = study.data, study.dropped, study.options
    messages = [("file", note) for note in study.table.notes]
    if options.where is not None:
        met, total = len(data) + dropped.total, study.table.frame.height
        messages.append(("where", f"{met:,} of {counted(total, 'row')} meet {options.where}."))
    if dropped.missing:
        fillable = options.missing != "fill" and set(dropped.missing_by_column) != {
            data.roles.response
        }
        remedy = " To keep rows that lack only predictors, use --missing fill." if fillable else ""
        causes = _by_column(dropped.missing_by_column)
        message = f"{counted(dropped.missing, 'row')} dropped for all models: missing {causes}."
        messages.append(("rows_dropped", message + remedy))
    for role, count in (("exposure", dropped.zero_exposure), ("weight", dropped.zero_weight)):
        if count:
            column = data.roles.columns()[role]
            messages.append(
                (f"zero_{role}", f"{counted(count, 'row')} dropped, for zero {role} in {column!r}.")
            )
    if dropped.filled:
        how = "the training median and a flag, or a level of their own"
        messages.append(("filled", f"Missing values in {_by_column(dropped.filled)} got {how}."))
    if len(data.classes) == 2 and data.classes != ("0", "1"):
        other, event = data.classes
        messages.append(
            ("event", f"The event in {data.roles.response!r} is {event!r}, rather than {other!r}.")
        )
    if data.time is not None and study.folds.exhaustive:
        message = f"These folds train on later values of {data.roles.time!r} than they score."
        messages.append(("time_ignored", f"{message} To measure a forecast, use --folds rolling."))
    return [Note(code=code, message=message) for code, message in messages]


def _by_column(counts: dict[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    more = f" and {len(ranked) - 8:,} more" if len(ranked) > 8 else ""
    return ", ".join(f"{name!r} ({count:,})" for name, count in ranked[:8]) + more


def fit_notes(study: Study, place: int, outcome: OutOfFold) -> list[Note]:
    """Return notes on one candidate's fits."""
    folds, learner, messages = study.folds, study.candidates[place].learner, []
    if isinstance(learner, GivenLearner):
        message = "These predictions were not cross-validated: if they were fitted to these rows"
        messages.append(("not_cross_validated", f"{message}, their error is too low."))
    if isinstance(learner, EstimatorLearner) and (
        role := study.data.roles.group or study.data.roles.time
    ):
        for part in parts_of(learner.estimator):
            if hasattr(part, "cv") or getattr(part, "early_stopping", False) is True:
                message = (
                    f"{type(part).__name__} splits its training rows without regard to {role!r}."
                )
                messages.append(
                    (
                        "inner_split",
                        f"{message} The error is honest, but of.Tune would tune it better.",
                    )
                )
    if outcome.failures:
        first = min(outcome.failures)
        others = (
            f" and {counted(len(outcome.failures) - 1, 'other fit')}"
            if len(outcome.failures) > 1
            else ""
        )
        effect = "It has no training error" if first == outcome.whole else "It is not ranked"
        messages.append(
            (
                "fit_failed",
                f"{effect}: {folds.describe(first)}{others} failed. {outcome.failures[first]}",
            )
        )
    splits_by_warning: dict[str, list[int]] = {}
    for split in sorted(outcome.warnings):
        for text in outcome.warnings[split]:
            splits_by_warning.setdefault(text, []).append(split)
    for text, splits in list(splits_by_warning.items())[:5]:
        where = folds.describe(splits[0]) if len(splits) == 1 else f"{len(splits):,} fits"
        messages.append(("fit_warning", f"In {where}: {text}"))
    messages += _remarks(study.data, outcome)
    if own := outcome.approximation:
        message = (
            f"{own['approximated']:,.0f} folds were approximated by one Newton step, and "
            f"{own['exact']:,.0f} fitted exactly. In {own['checked']:.0f} folds done both ways, "
            f"predictions differed by at most {own['largest_relative_error']:.1e} of their size."
        )
        messages.append(("approximate", message))
    return [
        Note(code=code, message=text, model=study.candidates[place].name) for code, text in messages
    ]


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


def _remarks(data: Dataset, outcome: OutOfFold) -> list[tuple[str, str]]:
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
    notes, data, others = [], study.data, np.ones(len(study.folds.entry_rows), dtype=bool)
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
        cause = (
            f"Training rows had no events, or only events, for {'; '.join(causes)}. "
            if causes
            else ""
        )
        remedy = (
            "Use credibility(), band() or a penalty."
            if causes
            else "Use a model whose predictions stay in range."
        )
        message = (
            f"Its loss is infinite, so it ranks last: the outcome of {describe_rows(rows)} was "
            f"impossible under its prediction. {cause}{remedy}"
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
            f"{name} {mean:.6g}" for name, mean in sorted(means.items(), key=lambda item: item[1])
        )
        notes.append(
            Note(
                code="other_rows",
                message=f"Losses on the other {counted(int(others.sum()), 'row')}: {listed}.",
            )
        )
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
