"""What a study with no model adds to its result: the columns left out, and a likelier family."""

import numpy as np

from outfold.base.errors import Note, list_some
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


def standard_models_summary(standard: StandardModels) -> StandardModelsSummary:
    """Return the models' texts, the options that they need, and why each column was left out."""
    left_out = {name: why.reason for name, why in standard.left_out.items()}
    return {"models": dict(standard.texts), "options": dict(standard.options), "left_out": left_out}


def with_standard_notes(others: list[Note], standard: StandardModels, study: Study) -> list[Note]:
    """Return notes on the columns that were left out and on any likelier family, then the others.

    A raw table has many rare levels, which these models bear well, so those notes become details.
    """
    by_reason: dict[str, list[str]] = {}
    for name, why in standard.left_out.items():
        by_reason.setdefault(why.fault or f"{_REASONS[why.reason]}.", []).append(name)
    notes = [
        Note(code="left_out", message=f"Left out {list_some(names, _MOST_NAMED)}: {reason}")
        for reason, names in by_reason.items()
    ]
    if study.options.family is None and (guess := likely_family(study.data)) is not None:
        kind, family = guess
        message = (
            f"{study.data.roles.response!r} looks like {kind}, but was fitted by least squares. "
            f"To fit and judge it as such, add --family {family}."
        )
        notes.append(Note(code="family", message=message))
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


def likely_family(data: Dataset) -> tuple[str, str] | None:
    """Return what a response looks like and its family, as typed, unless that is the Gaussian."""
    y = data.response
    if data.classes or y.min() == y.max():
        return None
    are_whole = bool((y == y.round()).all())
    if are_whole and len(np.unique(y)) == 2:
        return "two classes", "binomial"
    if y.min() < 0 or y.max() <= 1:
        return None
    skewness, has_zeros = np.mean(((y - y.mean()) / y.std()) ** 3), y.min() == 0
    if are_whole and np.median(y[y > 0]) <= _LARGEST_COUNT:
        return ("a count", "poisson") if skewness > (0 if has_zeros else _SKEWED) else None
    if skewness <= _SKEWED:
        return None
    return ("an amount that may be zero", "'tweedie(1.5)'") if has_zeros else ("an amount", "gamma")
