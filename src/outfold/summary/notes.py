"""What the user should know about the rows and the fits, in plain words with a remedy."""

import shlex
from collections import defaultdict
from dataclasses import replace
from itertools import groupby
from typing import TypeAlias

import numpy as np

from outfold.base.arrays import Vector
from outfold.base.errors import Note, counted, list_some
from outfold.data.column_hints import says_no_event
from outfold.data.names import Names
from outfold.data.prepare import missing_flag
from outfold.data.row_names import describe_rows
from outfold.data.table import ColumnNote
from outfold.engine.fitted import Coefficients, Remark
from outfold.engine.learner import Learner, within
from outfold.engine.outcome import OutOfFold
from outfold.folds.folds import Folds
from outfold.learners.external.learner import ExternalLearner
from outfold.study.scored import ScoredStudy
from outfold.study.study import Study
from outfold.summary.schema import Summary, SweepSummary
from outfold.summary.separation import describe_levels, separation_notes
from outfold.summary.undefined_scores import infinite_notes
from outfold.summary.wording import Direction
from outfold.terms.formula import is_call
from outfold.terms.nodes import Name, columns_in
from outfold.terms.syntax import parse

Messages: TypeAlias = list[tuple[str, str]]
"""The code and the message of each of some notes."""

_MOST_WARNINGS = 5  # Different warnings quoted for one model. The rest are counted.
_MOST_COLUMNS = 8  # Columns named in one note, likewise.
_SHRINKING = (
    "A linear model shrinks the effect of being missing towards zero, especially if few values are."
)


def study_notes(study: Study) -> list[Note]:
    """Return notes on how the rows were read, kept and split."""
    data, messages = study.data, row_notes(study)
    if data.kind.event is not None and study.options.event is None:
        (non_event, event), name, survival = (
            data.classes,
            data.roles.response,
            study.context.survival,
        )
        message = f"The event in {name!r} is {event!r}, rather than {non_event!r}."
        if survival is not None and survival.event == Name(name) and says_no_event(name):
            remedy = f"If {event!r} marks a censored row, add --event {shlex.quote(non_event)}."
            messages.append(("event", f"{message} {remedy}"))
        elif data.classes != ("0", "1"):
            messages.append(("event", message))
    if data.time is not None and _trains_on_the_future(study.folds.on(data), data.time):
        message = f"These folds use later rows, by {data.roles.time!r}, to predict earlier ones."
        messages.append(("time_ignored", f"{message} To measure a forecast, use --folds rolling."))
    return [Note(code=code, message=message) for code, message in messages]


def _trains_on_the_future(folds: Folds, time: Vector) -> bool:
    if folds.design.rotates_rows or folds.design.follows_time:
        return folds.design.rotates_rows
    return any(
        time[folds.train(split)].max() > time[folds.held_out(split)].min()
        for split in range(folds.count)
    )


def row_notes(study: Study) -> Messages:
    """Return the code and message of each note on the rows that were left out or filled."""
    data, dropped, options = study.data, study.dropped, study.options
    messages = [("file", note) for note in _file_notes(study)]
    if options.where is not None:
        met, total = study.rows.size + dropped.total, study.input_rows
        messages.append(("where", f"{met:,} of {counted(total, 'row')} meet {options.where}."))
    if dropped.missing:
        causes = _by_column(dropped.missing_by_column)
        message = f"{counted(dropped.missing, 'row')} dropped for all models: missing {causes}."
        if study.rows.in_memory and options.missing in (None, "drop") and _can_fill(study):
            message += " To keep rows that lack only predictors, use --missing fill."
        messages.append(("rows_dropped", message))
    for role, count in (("exposure", dropped.zero_exposure), ("weight", dropped.zero_weight)):
        if count:
            column = data.roles.columns()[role]
            message = f"{counted(count, 'row')} dropped, for zero {role} in {column!r}."
            messages.append((f"zero_{role}", message))
    if dropped.filled:
        how = _filling(study)
        columns = _by_column(dropped.filled)
        message = f"Missing values in {columns} were replaced by {how}. {_SHRINKING}"
        if options.missing == "keep":
            message = f"Rows that lack {columns} were kept."
            if not all(learner.handles_gaps for learner in study.learners):
                message += (
                    f" For models that cannot use missing values, those were replaced by {how}. "
                    f"{_SHRINKING}"
                )
        messages.append(("filled", message))
    return messages


def _can_fill(study: Study) -> bool:
    """Return whether ``--missing fill`` would keep any row. It fills no offset or given column."""
    formulas = [formula for learner in study.learners for formula in learner.formulas]
    offsets = {
        name for formula in formulas for offset in formula.offsets for name in columns_in(offset)
    }
    unfilled = {*study.data.roles.outcomes, *study.extra_columns.lags, *offsets}
    return bool(study.dropped.missing_by_column.keys() - unfilled)


def _filling(study: Study) -> str:
    """Return what took the place of the missing predictors."""
    numbers, factors = "the training median, with a column that flags them", "a level of their own"
    formulas = {formula for learner in study.learners for formula in learner.formulas}
    read_as_numbers = {
        name
        for formula in formulas
        for variable in formula.variables
        if not (is_call(variable, ("factor",)) and isinstance(variable.children[0], Name))
        for name in columns_in(variable)
    }
    filled_numbers = study.data.features.incomplete & read_as_numbers
    are_numbers = [name in filled_numbers for name in study.dropped.filled]
    if all(are_numbers):
        return numbers
    return f"{numbers} (numbers), or {factors} (factors)" if any(are_numbers) else factors


def _file_notes(study: Study) -> list[str]:
    """Return the notes on how the table was read, without the columns that nothing uses."""
    data, notes = study.data, study.table.notes
    if not any(isinstance(note, ColumnNote) for note in notes):
        return list(notes)
    used = {*data.features.columns, *data.roles.columns().values(), *data.markers}
    used |= {lag.column for lag in study.extra_columns.lags.values()}
    used |= {name for segmentation in study.by for name in segmentation.columns}
    if study.options.where is not None:
        names = Names(study.table.frame.columns)
        used |= {names.find(name) or name for name in columns_in(parse(str(study.options.where)))}
    kept = (note.about(used) if isinstance(note, ColumnNote) else note for note in notes)
    return [note for note in kept if note]


def _by_column(counts: dict[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    named, others = ranked[:_MOST_COLUMNS], ranked[_MOST_COLUMNS:]
    more = f" and {len(others):,} more" if others else ""
    return ", ".join(f"{name!r} ({count:,})" for name, count in named) + more


def row_and_fit_notes(scored: ScoredStudy) -> list[Note]:
    """Return the notes on the rows, on each model's fits, and on infinite losses."""
    notes = study_notes(scored.study) + scored.study.source_notes()
    for index, outcome in enumerate(scored.outcomes):
        notes += fit_notes(scored.study, index, outcome) + separation_notes(scored, index)
    return notes + infinite_notes(scored)


def fit_notes(study: Study, index: int, outcome: OutOfFold) -> list[Note]:
    """Return notes on one candidate's fits."""
    candidate = study.candidates[index]
    messages = candidate.learner.cautions(study.data) + _troubles(study.folds, outcome)
    messages += _remarks(study, outcome, candidate.learner) + _aliased(study, outcome)
    if tally := outcome.approximation:
        message = (
            f"{tally['approximated']:,.0f} folds were approximated by one Newton step, and "
            f"{tally['exact']:,.0f} fitted exactly. In {tally['checked']:.0f} folds done both "
            f"ways, predictions differed by at most {tally['largest_relative_error']:.1e} of "
            "their size."
        )
        messages.append(("approximate", message))
    return [Note(code=code, message=text, model=candidate.name) for code, text in messages]


def _aliased(study: Study, outcome: OutOfFold) -> Messages:
    """Return a note on the columns that the fit to all rows dropped, but for reference levels."""
    fit = outcome.fitted.get(outcome.whole)
    if fit is None or (coefficients := fit.coefficients()) is None:
        return []
    # The user wrote no flag of a gap, and loses nothing if other columns already mark those rows.
    flags = {missing_flag(name) for name in study.data.features.incomplete}
    columns = [
        column
        for column in _aliased_columns(coefficients)
        if coefficients.names[column] not in flags
    ]
    if not columns:
        return []
    names = [coefficients.names[column] for column in columns]
    were, them = ("were", "them") if names[1:] else ("was", "it")
    if np.isinf(coefficients.values).any():
        cause = (
            f"some rows are separated (predicted perfectly), and the rest cannot estimate {them}."
        )
    elif any(coefficients.levels[column] is None for column in columns):
        cause = (
            f"earlier columns already give {them} to seven digits. If the small remainder matters, "
            "as with a start and an end time, use their difference as a term."
        )
    else:
        cause = (
            f"earlier columns already give {them} exactly, as when one factor is nested in another."
        )
    return [("aliased", f"{list_some(names)} {were} dropped, since {cause}")]


def _aliased_columns(coefficients: Coefficients) -> list[int]:
    """Return the positions of the pinned columns that are no reference level."""
    if not coefficients.pinned.any():
        return []
    aliased = []
    # With several classes a term comes once for each, and has its own reference each time.
    for term, run in groupby(range(len(coefficients.terms)), key=coefficients.terms.__getitem__):
        pinned = [column for column in run if coefficients.pinned[column]]
        if pinned and coefficients.levels[pinned[0]] is None:
            aliased += pinned
        elif not term.is_interaction:
            # A factor loses a level to the intercept, and an interaction several to its margins.
            aliased += pinned[:-1]
    return aliased


def _troubles(folds: Folds, outcome: OutOfFold) -> Messages:
    """Return the failures and warnings of a model's fits."""
    messages = []
    if outcome.failures:
        first, more = min(outcome.failures), len(outcome.failures) - 1
        where = folds.describe(first) + (f" and {counted(more, 'other fit')}" if more else "")
        effect = "It has no training error" if first == outcome.whole else "It is not ranked"
        messages.append(("fit_failed", f"{effect}: {where} failed. {outcome.failures[first]}"))
    splits_by_warning: dict[str, list[int]] = {}
    for split, fit in outcome.fits.items():
        for text in fit.warnings:
            splits_by_warning.setdefault(text, []).append(split)
    for text, splits in list(splits_by_warning.items())[:_MOST_WARNINGS]:
        where = folds.describe(splits[0]) if len(splits) == 1 else f"{len(splits):,} fits"
        messages.append(("fit_warning", f"In {where}: {text}"))
    if (unlisted := len(splits_by_warning) - _MOST_WARNINGS) > 0:
        messages.append(("fit_warning", f"Its fits gave {counted(unlisted, 'other warning')}."))
    return messages


def _merged_remarks(outcome: OutOfFold, code: str) -> list[Remark]:
    """Return the remarks of one kind over all splits, merged into one for each set of columns."""
    by_columns: dict[tuple[str, ...], list[Remark]] = defaultdict(list)
    for fit in outcome.fits.values():
        for remark in fit.remarks:
            if remark.code == code:
                by_columns[remark.columns].append(remark)
    merged = []
    for columns in sorted(by_columns):
        alike = by_columns[columns]
        values = tuple(sorted({value for remark in alike for value in remark.values}, key=str))
        rows = np.unique(np.concatenate([remark.rows for remark in alike]))
        merged.append(replace(alike[0], rows=rows, values=values))
    return merged


def _remarks(study: Study, outcome: OutOfFold, learner: Learner) -> Messages:
    """Return what the fits remarked of held-out rows that training did not prepare them for."""
    messages = []
    # Neither function takes several classes.
    for_rare = "credibility() or band()" if study.data.kind.predicts_one_number else "merging them"
    is_external = any(isinstance(part, ExternalLearner) for part in within(learner))
    effect = "the estimator's default for a new level" if is_external else "the term's mean effect"
    for remark in _merged_remarks(outcome, "unseen_level"):
        message = (
            f"{counted(len(remark.rows), 'held-out row')} had a level absent from training "
            f"({describe_levels(remark.columns, remark.values)}), and got {effect}. "
            f"For rare levels, consider {for_rare}."
        )
        messages.append(("unseen_level", message))
    for remark in _merged_remarks(outcome, "not_estimable"):
        rows = describe_rows(remark.rows, index=study.index)
        message = (
            "A term was constant or exactly collinear (aliased) in the training rows, but not in "
            f"held-out {rows}. It was ignored there. If two terms say the same, remove one."
        )
        messages.append(("not_estimable", message))
    for code in ("outside_table", "not_in_table"):
        remarks = _merged_remarks(outcome, code)
        messages += [(code, describe_tariff_remark(remark)) for remark in remarks]
    return messages


def describe_tariff_remark(remark: Remark) -> str:
    """Return what a tariff did with the rows that have no line of their own."""
    rows, held = describe_rows(remark.rows), describe_levels(remark.columns, remark.values)
    if remark.code == "outside_table":
        return f"The tariff's nearest line was used for {rows} outside its range: {held}."
    return (
        f"The tariff's line for an unseen level was used for {rows}, with a level that it does not "
        f"list: {held}."
    )


def edge_note(sweep: SweepSummary, summary: Summary) -> list[Note]:
    """Return a note if the sweep's best candidate is at one of its ends."""
    best, models, words = sweep["best"], sweep["models"], Direction.of(summary)
    if best is None or len(models) < 2 or best not in (models[0], models[-1]):
        return []
    message = f"The {words.best} {words.noun} is at the edge of the sweep"
    if sweep["by_complexity"]:
        is_first = best == models[0]
        end, beyond = ("simplest", "simpler") if is_first else ("most complex", "more complex")
        message += f", at its {end} candidate. A {beyond} one"
    else:
        message += ". A value beyond it"
    message += ", if there is any, may do better: extend the sweep."
    note = Note(code="sweep_edge", message=message, model=best)
    if not sweep["by_complexity"]:  # Its values may have no order at all, as links do not.
        note["detail"] = True
    return [note]
