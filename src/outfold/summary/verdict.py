"""The paragraph that closes a result: the advice, its limits, and the error to expect."""

from outfold.data.row_names import describe_some_rows
from outfold.summary.advice import (
    advice_against,
    advice_among,
    advice_on_the_level,
    advice_on_the_simplest,
    rests_on_the_level,
)
from outfold.summary.schema import ModelSummary, Summary
from outfold.summary.validation import validation_advice, validation_doubts, validation_findings
from outfold.summary.wording import (
    Direction,
    capitalised,
    describe_period,
    has_flattered,
    model_names,
    quoted_in,
    significant,
)

_MANY_DROPPED = 0.1
"""The share of rows whose loss could change the advice, and so is said beside it."""
_OVERFITTED = 0.5
"""Training over out-of-bag error, below which the .632+ estimate is nearer the truth."""


def closing_sentence(summary: Summary, baseline: str | None, level: float) -> str:
    """Return what to act on. ``baseline`` is the model in use, if the user named one."""
    models, words = summary["models"], Direction.of(summary)
    if "validation" in summary:
        limits = _period_limit(summary), _dropped_rows(summary)
        advice = validation_advice(summary), *validation_findings(summary)
        return _paragraph(infinite_sentence(summary), *advice, validation_doubts(summary), *limits)
    if not (seen := [model for model in models if model.get("in_sample")]):
        return _closing(summary, baseline, level)
    were = "were" if seen[1:] else "was"
    fact = f"{model_names(seen, summary)} {were} fitted to these rows"
    others = [model for model in models if model not in seen]
    if has_flattered(summary):
        scope = "among the rest, " if others[1:] else ""
        return _paragraph(
            f"{fact}, and so cannot be fairly compared with a cross-validated model.",
            _closing({**summary, "models": others}, baseline, level, scope),
        )
    caveat = f"{fact}, so expect a {words.worse} {words.noun} on new ones."
    if not models[1:]:
        return caveat
    return _paragraph(caveat, _closing(summary, baseline, level, "on these rows alone, "))


def _closing(summary: Summary, baseline: str | None, level: float, scope: str = "") -> str:
    models, words = summary["models"], Direction.of(summary)
    ranked = [model for model in models if model["cv"] is not None]
    base = next((model for model in ranked if model["name"] == baseline), None)
    limit = _period_limit(summary) if ranked else ""
    if not ranked:
        advice = f"no model has a finite {words.noun}, so none can be recommended."
    elif len(ranked) == 1:
        advice, limit = _lone_expectation(ranked[0], summary, level), ""
    elif rests_on_the_level(summary, base):
        advice = advice_on_the_level(summary, ranked[0], is_baseline=base is not None)
    elif base is None and "standard_models" in summary:
        advice = advice_on_the_simplest(ranked, summary)
    else:
        advice = (
            advice_among(ranked, summary) if base is None else advice_against(base, ranked, summary)
        )
        advice += _corrected_expectation(ranked[0], summary)
    if (opening := infinite_sentence(summary)) and len(ranked) > 1:
        advice = f"among the rest, {advice}"
    return _paragraph(opening, capitalised(scope + advice), limit, _dropped_rows(summary))


def doubting_sentences(summary: Summary, suspicion: str, remedy: str) -> str:
    """Return what replaces the closing sentence when a leak may explain the errors."""
    ranked = [model for model in summary["models"] if model["cv"] is not None]
    settle, words = f"To settle it, {remedy}.", Direction.of(summary)
    if len(ranked) == 1:
        flattered = "high" if words.higher_is_better else "low"
        return (
            f"{summary['verdict']} But a leak may make that too {flattered}: {suspicion}. {settle}"
        )
    among = " of those not fitted to these rows" if has_flattered(summary) else ""
    doubt = (
        f"Choose no model yet. {model_names(ranked[:1], summary)} has the {words.best} "
        f"{words.noun}{among}, but a leak may explain the ranking: {suspicion}. {settle}"
    )
    on_the_level = ""
    if (rebased := summary.get("rebased")) is not None and not rebased["beaten_by"]:
        on_the_level = (
            f"Its lead over {quoted_in([rebased['model']], summary)} may also come from the "
            f"overall level alone: write {rebased['text']}."
        )
    facts = *validation_findings(summary), _dropped_rows(summary)
    return _paragraph(infinite_sentence(summary), doubt, on_the_level, *facts)


def _paragraph(*sentences: str) -> str:
    return " ".join(sentence for sentence in sentences if sentence)


def infinite_sentence(summary: Summary) -> str:
    """Return which rows made which models' loss infinite, and whether that upset the ranking."""
    if (impossible := summary.get("impossible_rows")) is None:
        return ""
    words, names, best = Direction.of(summary), impossible["models"], impossible["best_elsewhere"]
    labels = [impossible["few_labels"]] if "few_labels" in impossible else []
    rows = describe_some_rows(impossible["rows"], impossible["few"], *labels)
    sentence = (
        f"The {words.noun} of {quoted_in(names, summary)} is infinite because of {rows}, whose "
        f"outcome {('they' if names[1:] else 'it')} predicted to be impossible."
    )
    if best in names and len(summary["models"]) > 1:
        sentence += (
            f" On the other rows {(quoted_in([best], summary) if names[1:] else 'it')} has the "
            f"{words.best} {words.noun}, so fix it as the notes describe before you choose."
        )
    return sentence


def _period_limit(summary: Summary) -> str:
    if (period := describe_period(summary)) is None:
        return ""
    if any(note["code"] == "periods_disagree" for note in summary["notes"]):
        return (
            f"That holds for the whole period scored, {period}, but its parts disagree on how "
            "the models compare, so later periods may well differ."
        )
    return f"That holds for the period scored, {period}; later ones may differ."


def _dropped_rows(summary: Summary) -> str:
    kept, dropped = summary["rows"], summary["rows_dropped"]
    total = kept + dropped
    if dropped < _MANY_DROPPED * total:
        return ""
    percent = min(round(100 * dropped / total), 99)
    return (
        f"This holds only for rows like those kept: {dropped:,} of {total:,} ({percent}%) were "
        "dropped, as the notes explain."
    )


def _lone_expectation(model: ModelSummary, summary: Summary, level: float) -> str:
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


def _corrected_expectation(model: ModelSummary, summary: Summary) -> str:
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
