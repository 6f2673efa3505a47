"""The shape of an audit, as ``--json`` prints it, and what is said of each kind of leak."""

from dataclasses import dataclass
from typing import Any, TypedDict

from outfold.base.errors import Note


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


def call_through_audit(purpose: str) -> str:
    """Return a fix's ``python`` where its arguments cannot be typed, so the audit supplies them."""
    return f"outfold.cross_validate(**audit.arguments({purpose!r}))"


def uses_audit_result(fix: Fix) -> bool:
    """Return whether a fix's ``python`` needs the result of ``outfold.audit``."""
    return fix["python"] == call_through_audit(fix["purpose"])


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


@dataclass(frozen=True)
class LeakKind:
    """The words for one kind of leak.

    Attributes:
        harm: When it matters, for an audit's finding.
        advice: What to do, for a note of ``compare``, with ``{column}`` or ``{lag}`` to fill in.
        suspicion: What was seen, for a verdict that it puts in doubt; also with ``{column}``.
        headings: Those of the error with the leak, and without it.
        in_a_predictor: Whether it lies in a column that models read, and not in the folds.
    """

    title: str
    harm: str = ""
    advice: str = ""
    suspicion: str = ""
    headings: tuple[str, str] = ("leaky", "honest")
    in_a_predictor: bool = False


LEAKS = {
    "response_proxy": LeakKind(
        "Outcome as a predictor",
        harm="It is a leak unless its value is known when the prediction is made.",
        advice="Leave it out, unless its value is known when the prediction is made.",
        suspicion="{column} looks like a result of the response",
        headings=("with it", "without it"),
        in_a_predictor=True,
    ),
    "response_encoded": LeakKind(
        "Predictor made from the response",
        harm="Each held-out row's own response went into its predictor.",
        advice="Use credibility(), which is learned in each fold.",
        suspicion="{column} seems to be computed from the response",
        headings=("with it", "corrected"),
        in_a_predictor=True,
    ),
    "recent_response": LeakKind(
        "Response too recent to be known",
        harm="The forecaster would not have it yet, so these forecasts use more recent data than "
        "real ones could.",
        advice="The forecaster would not have it yet: use {lag} instead, or a shorter horizon.",
        suspicion="{column} holds responses that the forecaster would not have yet",
        headings=("with it", "corrected"),
        in_a_predictor=True,
    ),
    "duplicate_rows": LeakKind(
        "Duplicate rows",
        harm="A model is scored on records it was trained on. Remove the copies, or keep them in "
        "one fold.",
        advice="Remove the copies.",
        suspicion="copies of a row lie on both sides of the folds",
        headings=("present folds", "copies together"),
    ),
    "repeated_groups": LeakKind(
        "Repeated groups",
        harm="That is a leak when predicting new customers or subjects, and fair when predicting "
        "renewals of known ones.",
        advice="That is fine for predicting known customers or subjects; for new ones, use --group "
        "{column}.",
        suspicion="rows of one {column} lie on both sides of the folds",
        headings=("present folds", "whole groups"),
    ),
    "time_order": LeakKind(
        "Time order",
        harm="That is a leak when predicting the future, but not when predicting other rows of the "
        "same periods.",
        advice="To measure a forecast, use --time {column}.",
        suspicion="the folds train on later values of {column} than they score",
        headings=("present folds", "rolling"),
    ),
    "estimator_leak": LeakKind("Leaky estimator"),
}
