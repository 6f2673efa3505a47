"""The shape of a result: what ``--json`` prints. Every value is one that strict JSON can hold."""

from math import isfinite
from typing import Any, NotRequired, TypedDict

import numpy as np

from outfold.arrays import Vector


class Note(TypedDict):
    """Something the user should know, with its remedy."""

    code: str
    message: str
    model: NotRequired[str]


class FoldsSummary(TypedDict):
    """``count`` is the number of folds in each repeat."""

    scheme: str
    count: int
    repeats: int
    seed: int | None


class ModelSummary(TypedDict, total=False):
    """One candidate. ``status`` is ``ok``, ``infinite`` or ``failed``."""

    name: str
    model: str
    status: str
    method: str
    declined: list[str]
    refitted_folds: int
    approximation: dict[str, float] | None
    cv: float | None
    cv_fold_mean: float | None
    fold_losses: list[float | None]
    fold_se: float | None
    train: float | None
    actual_over_expected: float | None
    auc: float | None
    gini: float | None
    choices: list[dict[str, Any]]
    final_choice: dict[str, Any]
    choice_counts: dict[str, dict[str, int]]


class SweepSummary(TypedDict):
    """An ordered sequence of candidates, simplest first."""

    name: str
    parameter: str | None
    models: list[str]
    values: list[str]
    best: str | None
    one_se: str | None


class Summary(TypedDict, total=False):
    """A whole result. ``models`` is ordered best first."""

    rows: int
    rows_dropped: int
    roles: dict[str, str]
    family: str
    loss: str
    loss_title: str
    folds: FoldsSummary
    best: str | None
    one_se: str | None
    models: list[ModelSummary]
    sweeps: list[SweepSummary]
    notes: list[Note]


def finite(value: float | None) -> float | None:
    """Return a plain float, or None for a value that JSON cannot hold."""
    return float(value) if value is not None and isfinite(value) else None


def finite_list(values: Vector) -> list[float | None]:
    """Return ``finite`` of each value."""
    known = np.isfinite(values)
    listed: list[float | None] = (values if known.all() else np.where(known, values, None)).tolist()  # type: ignore[call-overload]
    return listed
