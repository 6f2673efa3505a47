"""The kinds of leak, and what is said of each."""

from dataclasses import dataclass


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
        harm="It leaks unless it is known before the response is.",
        advice="Leave it out, unless it is known before the response.",
        suspicion="{column} looks like a result of the response",
        headings=("with it", "without it"),
        in_a_predictor=True,
    ),
    "response_encoded": LeakKind(
        "Predictor made from the response",
        harm="Each held-out row helped to make its own predictor.",
        advice="Use credibility(), which is learned in each fold.",
        suspicion="{column} looks made from the response",
        headings=("with it", "corrected"),
        in_a_predictor=True,
    ),
    "recent_response": LeakKind(
        "Response too recent to be known",
        harm="The forecaster would not have it yet, so the later periods of each fold are really "
        "forecast from nearby.",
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
        advice="That is fair for renewals; for new customers, use --group {column}.",
        suspicion="rows of one {column} lie on both sides of the folds",
        headings=("present folds", "whole groups"),
    ),
    "time_order": LeakKind(
        "Time order",
        harm="That is a leak when predicting the future, and fair when filling in the same "
        "periods.",
        advice="To measure a forecast, use --time {column}.",
        suspicion="the folds train on later values of {column} than they score",
        headings=("present folds", "rolling"),
    ),
    "estimator_leak": LeakKind("Leaky estimator"),
}
