"""Notes on the new rows that are unlike any that a model was trained on."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from outfold.arrays import Integers, Mask
from outfold.data.columns import Column, Factor, date_label, number_label
from outfold.data.prepare import describe_rows
from outfold.data.training import TrainingColumn
from outfold.engine.fitted import Remark
from outfold.errors import counted, list_some

_COLUMNS_DESCRIBED = 6


def unusual_row_notes(
    inputs: Mapping[str, TrainingColumn],
    columns: Mapping[str, Column],
    scored: Mask,
    remarks: Sequence[Remark],
) -> list[str]:
    """Return notes on the ``scored`` rows with a new level, or a value beyond the training range.

    ``remarks`` are the model's own, and add what no one column shows.
    """
    unseen = {name: training.unseen(columns[name]) & scored for name, training in inputs.items()}
    outside = {name: training.outside(columns[name]) & scored for name, training in inputs.items()}
    notes = []
    for name in _described(unseen):
        rows = _describe(np.flatnonzero(unseen[name]), columns[name], inputs[name])
        notes.append(f"A new level of {name!r}, which no training row held, is in {rows}.")
    notes += _others(unseen, "New levels are also in")
    for name in _described(outside):
        rows = _describe(np.flatnonzero(outside[name]), columns[name], inputs[name])
        low, high = (_label(bound, inputs[name]) for bound in inputs[name].bounds or ())
        notes.append(f"{name!r} is outside its training range, {low} to {high}, in {rows}.")
    notes += _others(outside, "Values outside the training range are also in")
    for remark in remarks:
        explained = np.zeros(len(scored), dtype=bool)
        for name in unseen.keys() & set(remark.columns):
            explained |= unseen[name]
        if len(rows_left := remark.rows[~explained[remark.rows]]):
            notes += _remark_note(remark, rows_left)
    return notes


def _affected(found: Mapping[str, Mask]) -> list[str]:
    """Return the columns with any such rows, from the one with most."""
    counts = {name: int(rows.sum()) for name, rows in found.items()}
    return sorted((name for name in counts if counts[name]), key=lambda name: -counts[name])


def _described(found: Mapping[str, Mask]) -> list[str]:
    return _affected(found)[:_COLUMNS_DESCRIBED]


def _others(found: Mapping[str, Mask], opening: str) -> list[str]:
    if not (names := _affected(found)[_COLUMNS_DESCRIBED:]):
        return []
    rows = np.flatnonzero(np.logical_or.reduce([found[name] for name in names]))
    columns = f"{counted(len(names), 'more column')} ({list_some(names, 20)})"
    return [f"{opening} {columns}, in {describe_rows(rows)}."]


def _describe(rows: Integers, column: Column, training: TrainingColumn) -> str:
    """Return a count of rows, with the first few positions and values."""
    some = column[rows[:1000]]
    values: Iterable[object]
    if isinstance(some, Factor):
        values = some.labels()
    else:
        values = map(date_label, some.tolist()) if training.kind == "date" else some.tolist()
    return f"{describe_rows(rows).removesuffix(')')}; values {list_some(dict.fromkeys(values))})"


def _label(value: float, training: TrainingColumn) -> str:
    return date_label(value) if training.kind == "date" else number_label(float(f"{value:.10g}"))


def _remark_note(remark: Remark, rows: Integers) -> list[str]:
    if remark.code == "unseen_level":
        return [
            f"A new level of a term in {list_some(remark.columns)}, such as a band or combination "
            f"that no training row held, is in {describe_rows(rows)}."
        ]
    if remark.code == "not_estimable":
        return [
            f"Columns that were aliased in fitting differ in {describe_rows(rows)}; the later one "
            "was ignored."
        ]
    by = f" in {list_some(remark.columns)}" if remark.columns else ""
    return [
        f"The prediction is a certainty (exactly 0, or a chance of 1) in {describe_rows(rows)}, "
        f"since the training rows that are alike{by}, however few, all had one outcome. Do not "
        "rely on it: refit with a penalty, such as ridge(), or credibility() for a rare level."
    ]
