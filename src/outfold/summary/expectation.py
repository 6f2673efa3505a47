"""The sentences that say what error to expect of a model on new data."""

from outfold.summary.schema import ModelSummary, Summary
from outfold.summary.wording import Direction, describe_period, model_names, significant

_OVERFITTED = 0.5
"""Training over out-of-bag error, below which the .632+ estimate is nearer the truth."""


def lone_expectation(model: ModelSummary, summary: Summary, level: float) -> str:
    """Return what to expect of the only model that has a finite error."""
    words, name, period = (
        Direction.of(summary),
        model_names([model], summary),
        describe_period(summary),
    )
    start = f"{name} had" if period else f"expect {name} to have"
    if len(summary["models"]) > 1:
        start = f"only {name} has a finite {words.noun}: {'it had' if period else 'expect'}"
    start += f" {words.with_article} of about"
    where = f"in the period scored, {period}" if period else "on new data"
    caveat = " Later periods may differ by more." if period else ""
    cv, lower, upper = model["cv"], model["lower"], model["upper"]
    if (corrected := _corrected(model, words)) is not None:
        cv, caveat = corrected[0], f" {corrected[1]}"
    if cv is None or lower is None or upper is None:
        return f"{start} {cv:.4g} {where}; no interval is available."
    digits = _digits_to_tell_apart(lower, upper)
    shown = [significant(value, digits) for value in (cv, lower, upper)]
    return (
        f"{start} {shown[0]} {where}, and between {shown[1]} and {shown[2]} with "
        f"{100 * level:g}% confidence.{caveat}"
    )


def corrected_expectation(model: ModelSummary, summary: Summary) -> str:
    """Return what to expect of a model, if the bootstrap has a better figure than the table's."""
    words = Direction.of(summary)
    if (corrected := _corrected(model, words)) is None:
        return ""
    value, how = corrected
    return (
        f" Expect {model_names([model], summary)} to have {words.with_article} of about "
        f"{significant(value, 3)} on new data. {how}"
    )


def _corrected(model: ModelSummary, words: Direction) -> tuple[float, str] | None:
    """Return the bootstrap's estimate for the final fit, and a sentence on how it was made.

    A model that reproduces its training rows hides most of its optimism from the resamples: one
    neighbour's corrected error is a third of the truth. The .632+ rule is made for that case.
    """
    estimates, cv, train = model["bootstrap"], model["cv"], model["train"]
    if estimates is None or (corrected := estimates["optimism_corrected"]) is None:
        return None
    if (plus := estimates["point_632_plus"]) is not None and cv is not None and train is not None:
        if words.higher_is_better:  # What is lost is the distance from 1.
            cv, train = 1 - cv, 1 - train
        if 0 <= train < _OVERFITTED * cv:
            return plus, (
                "That is the .632+ estimate: the usual correction for optimism gives "
                f"{significant(corrected, 3)}, but flatters a model that overfits this much."
            )
    return corrected, "That estimate is corrected for optimism."


def _digits_to_tell_apart(lower: float, upper: float) -> int:
    """Return one more significant digit than two limits need to differ, from three to nine."""
    for digits in range(2, 8):
        if f"{lower:.{digits}g}" != f"{upper:.{digits}g}":
            return digits + 1
    return 9
