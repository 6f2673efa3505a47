"""What a study with no model adds to its result: columns left out, likelier families and folds."""

import shlex

import numpy as np

from outfold.base.arrays import Integers
from outfold.base.errors import Note, list_some
from outfold.data.column_hints import hint_of
from outfold.data.columns import Column, Factor
from outfold.data.dataset import Dataset
from outfold.study.standard_models import StandardModels
from outfold.study.study import Study
from outfold.summary.schema import StandardModelsSummary

_REASONS = {
    "id": "ids, or labels that few rows share",
    "text": "free text",
    "constant": "the same value in every row",
    "empty": "no values",
    "many_levels": "too many levels; try credibility() for such a column",
}
_MOST_NAMED = 12  # Columns in one note. The JSON has them all.
_SKEWED = 1  # The skewness of a gamma distribution whose standard deviation is half its mean.
_LARGEST_COUNT = 100  # Whole numbers that are typically larger are more often money.
_LARGEST_TALLY = 1_000  # Up to this they may well be either, as a month's sales are.
_FEWEST_UNITS, _FEWEST_PERIODS = 5, 3  # With fewer, no folds could hold any out.
_SURE_CLASHES = 10
"""Pairs of rows that chance would give one unit and period. To see none has a chance of e^-10."""


def standard_models_summary(standard: StandardModels) -> StandardModelsSummary:
    """Return the models' texts, the options that they need, and why each column was left out."""
    left_out = {name: why.reason for name, why in standard.left_out.items()}
    return {"models": dict(standard.texts), "options": dict(standard.options), "left_out": left_out}


def with_standard_notes(others: list[Note], standard: StandardModels, study: Study) -> list[Note]:
    """Return notes on the columns that were left out and on likelier options, then the others.

    A raw table has many rare levels, which these models bear well, so those notes become details.
    """
    by_reason: dict[str, list[str]] = {}
    for name, why in standard.left_out.items():
        by_reason.setdefault(why.fault or f"{_REASONS[why.reason]}.", []).append(name)
    notes = [
        Note(code="left_out", message=f"Left out {list_some(names, _MOST_NAMED)}: {reason}")
        for reason, names in by_reason.items()
    ]
    if study.options.family is None and (families := likely_families(study.data)):
        flags = " or ".join(f"--family {family}" for family in families.values())
        message = (
            f"{study.data.roles.response!r} looks like {' or '.join(families)}, but was fitted by "
            f"least squares. To fit and judge it as such, add {flags}."
        )
        notes.append(Note(code="family", message=message))
    notes += _panel_notes(study)
    if "loss" in standard.options:
        sizes = np.bincount(study.data.response.astype(np.intp))
        lone = list_some(study.data.classes[code] for code in np.flatnonzero(sizes == 1))
        message = (
            f"Some classes have only one row ({lone}), so no model can learn them and be tested on "
            "them too. That would make every log loss infinite, so the loss is the Brier score."
        )
        notes.append(Note(code="lone_class", message=message))
    for note in others:
        notes.append({**note, "detail": True} if note["code"] == "unseen_level" else note)
    return notes


def likely_families(data: Dataset) -> dict[str, str]:
    """Return what a response may be, each with its family as typed; nothing for the Gaussian."""
    y = data.response
    if data.classes or y.min() == y.max():
        return {}
    are_whole = bool((y == y.round()).all())
    if are_whole and len(np.unique(y)) == 2:
        return {"two classes": "binomial"}
    if y.min() < 0 or y.max() <= 1:
        return {}
    skewness, has_zeros = np.mean(((y - y.mean()) / y.std()) ** 3), y.min() == 0
    count, typical = {"a count": "poisson"}, np.median(y[y > 0])
    if are_whole and typical <= _LARGEST_COUNT:
        return count if skewness > (0 if has_zeros else _SKEWED) else {}
    if skewness <= _SKEWED:
        return {}
    amount = (
        {"an amount that may be zero": "'tweedie(1.5)'"} if has_zeros else {"an amount": "gamma"}
    )
    return count | amount if are_whole and typical <= _LARGEST_TALLY else amount


def _panel_notes(study: Study) -> list[Note]:
    """Return a note if the rows follow units over time, and the user has chosen no way to split."""
    data, options = study.data, study.options
    if options.independent or any(
        role is not None for role in (options.folds, data.time, data.group)
    ):
        return []
    if (panel := _find_panel(data)) is None:
        return []
    unit, period = panel
    message = (
        f"The rows look like a panel, with at most one for each {unit!r} and {period!r}. Random "
        "folds show only how well a model fills its gaps. To judge forecasts, add --time "
        f"{shlex.quote(period)}; to judge predictions for a new {unit!r}, add --group "
        f"{shlex.quote(unit)}."
    )
    return [Note(code="panel", message=message)]


def _find_panel(data: Dataset) -> tuple[str, str] | None:
    """Return a column of labels and one of times that together tell the rows apart by design."""
    columns = data.features.columns
    times = [name for name in columns if hint_of(name) == "time"]
    labels = [
        name
        for name, column in columns.items()
        if name not in times
        and (isinstance(column, Factor) or hint_of(name) in ("factor", "entity", "id"))
    ]
    for period in times:
        periods = _codes(columns[period])
        sizes = np.bincount(periods)
        for unit in labels if len(sizes) >= _FEWEST_PERIODS else ():
            units = _codes(columns[unit])
            count = units.max() + 1
            clashes = sizes @ (sizes - 1) / 2 / count
            if count < max(_FEWEST_UNITS, sizes.max()) or clashes < _SURE_CLASHES:
                continue
            if len(np.unique(periods * count + units)) == len(data):
                return unit, period
    return None


def _codes(column: Column) -> Integers:
    return np.unique(column.codes if isinstance(column, Factor) else column, return_inverse=True)[1]
