"""The shape of an audit: what ``--json`` prints."""

from typing import Any, TypedDict

from outfold.study.schema import Note


class Cost(TypedDict):
    """One model's error with a leak and without it, on the ``rows`` that both runs score."""

    name: str
    leaky_cv: float | None
    honest_cv: float | None
    rows: int


class Fix(TypedDict):
    """A study that suits a purpose.

    ``command`` is None where the shell cannot spell it. ``keywords`` are the options that change,
    and ``models`` is None if no model does.
    """

    purpose: str
    command: str | None
    python: str
    keywords: dict[str, Any]
    models: dict[str, str] | None


class Finding(TypedDict):
    """A leak. A ``definite`` one is a leak whatever the model is for."""

    code: str
    columns: list[str]
    message: str
    definite: bool
    costs: list[Cost]
    fixes: list[Fix]


class Optimism(TypedDict):
    """A model's error with its ``steps`` done once on all rows, and done in each fold."""

    name: str
    leaky_cv: float | None
    honest_cv: float | None
    steps: list[str]


class Check(TypedDict):
    """A test of a user's own estimator. ``passed`` is None if it could not be made."""

    name: str
    code: str
    passed: bool | None
    message: str


class AuditSummary(TypedDict):
    """A whole audit. ``corrected`` fixes the findings together."""

    rows: int
    loss: str
    loss_title: str
    higher_is_better: bool
    scheme: str
    definite: bool
    findings: list[Finding]
    corrected: Fix | None
    optimism: list[Optimism]
    checks: list[Check]
    notes: list[Note]
    limits: list[str]
