"""The sentences that say what was estimated, and what to do.

Each piece of advice starts in lower case, since "Among the rest," may come before it.
"""

from collections.abc import Sequence
from decimal import Decimal

from outfold.data.prepare import describe_some_rows
from outfold.inference.model_error import Sampling
from outfold.summary.schema import ModelSummary, Summary, SweepSummary
from outfold.summary.wording import Direction, capitalised, quoted

_ERRATIC = "varies too much between folds for the test to confirm it"
_ALL_BUT_NOTHING = 0.1
"""The share of a lead that may outlast scaling, for the level to be called its whole cause."""
_MANY_DROPPED = 0.1
"""The share of rows whose loss could change the advice, and so is said beside it."""
_OVERFITTED = 0.5
"""Training over out-of-bag error, below which the .632+ estimate is nearer the truth."""
_LEAST_SAVING = 0.5  # Of parameters. Effective counts that differ by less round to the same.


def estimand(sampling: Sampling) -> str:
    """Return a sentence on what the cross-validated error estimates."""
    new = f"new {'groups' if sampling.unit == 'group' else 'rows'}"
    noun = Direction.of_metric(sampling.loss).noun
    if sampling.design.follows_time:
        return (
            f"The CV {noun} and its interval describe the periods that were scored, each forecast "
            "by a model trained on earlier ones. No interval covers later periods."
        )
    if sampling.design.is_single_split:
        return (
            f"The CV {noun} estimates the {noun} on {new} of the model fitted to the training "
            "part. The fit to all rows is usually a little better."
        )
    return (
        f"The CV {noun} estimates the {noun} on {new}, averaged over training sets like this one. "
        f"The interval is made to cover the {noun} of the one model fitted to these rows as well."
    )


def closing_sentence(summary: Summary, baseline: str | None, level: float) -> str:
    """Return what to act on. ``baseline`` is the model in use, if the user named one."""
    models, words = summary["models"], Direction.of(summary)
    ranked = [model for model in models if model["cv"] is not None]
    base = next((model for model in ranked if model["name"] == baseline), None)
    limit = _period_limit(summary) if ranked else ""
    if not ranked:
        advice = f"no model has a finite {words.noun}, so none can be recommended."
    elif len(ranked) == 1:
        advice, limit = _alone(ranked[0], summary, level), ""
    elif _rests_on_the_level(summary, base):
        advice = _level_alone(summary, ranked[0], is_baseline=base is not None)
    else:
        advice = _among(ranked, summary) if base is None else _against(base, ranked, summary)
        advice += _expectation(ranked[0], summary)
    if (opening := infinite_sentence(summary)) and len(ranked) > 1:
        advice = f"among the rest, {advice}"
    return _paragraph(opening, capitalised(advice), limit, _dropped_rows(summary))


def doubting_sentences(summary: Summary, suspicion: str, remedy: str) -> str:
    """Return what replaces the closing sentence when a leak may explain the errors."""
    ranked = [model for model in summary["models"] if model["cv"] is not None]
    settle, words = f"To settle it, {remedy}.", Direction.of(summary)
    if len(ranked) == 1:
        flattered = "high" if words.higher_is_better else "low"
        return (
            f"{summary['verdict']} But a leak may make that too {flattered}: {suspicion}. {settle}"
        )
    doubt = (
        f"Choose no model yet. {_names(ranked[:1], summary)} has the {words.best} {words.noun}, "
        f"but a leak may explain the ranking: {suspicion}. {settle}"
    )
    on_the_level = ""
    if (rebased := summary.get("rebased")) is not None and not rebased["beaten_by"]:
        on_the_level = (
            f"Its lead over {_quoted([rebased['model']], summary)} may also come from the level "
            f"alone: write {rebased['text']}."
        )
    return _paragraph(infinite_sentence(summary), doubt, on_the_level, _dropped_rows(summary))


def _paragraph(*sentences: str) -> str:
    return " ".join(sentence for sentence in sentences if sentence)


def infinite_sentence(summary: Summary) -> str:
    """Return which rows made which models' loss infinite, and whether that upset the ranking."""
    if (impossible := summary.get("impossible_rows")) is None:
        return ""
    words, names, best = Direction.of(summary), impossible["models"], impossible["best_elsewhere"]
    rows = describe_some_rows(impossible["rows"], impossible["few"])
    sentence = (
        f"The {words.noun} of {_quoted(names, summary)} is infinite because of {rows}, whose "
        f"outcome {'they' if names[1:] else 'it'} held impossible."
    )
    if best in names and len(summary["models"]) > 1:
        sentence += (
            f" On the other rows {_quoted([best], summary) if names[1:] else 'it'} has the "
            f"{words.best} {words.noun}, so mend it as the notes say before you choose."
        )
    return sentence


def describe_period(summary: Summary) -> str | None:
    """Return the period that folds in time order scored."""
    if (period := summary.get("scored_period")) is None:
        return None
    return " to ".join(dict.fromkeys((period["first"], period["last"])))


def _period_limit(summary: Summary) -> str:
    if (period := describe_period(summary)) is None:
        return ""
    if any(note["code"] == "periods_disagree" for note in summary["notes"]):
        return (
            f"That holds for the whole period scored, {period}, but its parts disagree, so later "
            "ones may well differ."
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
                f"{_significant(corrected, 3)}, but flatters a model that overfits this much."
            )
    return corrected, "That estimate is corrected for optimism."


def _expectation(model: ModelSummary, summary: Summary) -> str:
    """Return what to expect of a model, if the bootstrap has a better figure than the table's."""
    words = Direction.of(summary)
    if (corrected := _corrected(model, words)) is None:
        return ""
    value, how = corrected
    return (
        f" Expect {_names([model], summary)} to have {words.with_article} of about "
        f"{_significant(value, 3)} on new data. {how}"
    )


def _alone(model: ModelSummary, summary: Summary, level: float) -> str:
    """Return what to expect of the only model that has a finite error."""
    words, name, period = Direction.of(summary), _names([model], summary), describe_period(summary)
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
        return f"{start} {cv:.4g} {where}; how sure that is cannot be said."
    digits = _digits_to_tell_apart(lower, upper)
    shown = [_significant(value, digits) for value in (cv, lower, upper)]
    return (
        f"{start} {shown[0]} {where}, and between {shown[1]} and {shown[2]} with "
        f"{100 * level:g}% confidence.{caveat}"
    )


def _digits_to_tell_apart(lower: float, upper: float) -> int:
    """Return one more significant digit than two limits need to differ, from three to nine."""
    for digits in range(2, 8):
        if f"{lower:.{digits}g}" != f"{upper:.{digits}g}":
            return digits + 1
    return 9


def _significant(value: float, digits: int) -> str:
    """Return a number to so many digits, trailing zeros included.

    >>> _significant(2.1, 3), _significant(123456, 3), _significant(0, 3)
    ('2.10', '123,000', '0')
    """
    rounded = Decimal(f"{value:.{digits - 1}e}")
    power = rounded.adjusted()
    if not (value and -5 < power < 12):
        return f"{value:.{digits}g}"
    return f"{float(rounded):,.{max(digits - 1 - power, 0)}f}"


def _among(ranked: Sequence[ModelSummary], summary: Summary) -> str:
    """Return which model to use, when none is in use already."""
    best, rivals, words = ranked[0], ranked[1:], Direction.of(summary)
    name = _names([best], summary)
    close = [model for model in rivals if model["in_best_set"]]
    worse = [model for model in rivals if not model["in_best_set"]]
    erratic = [model for model in close if _is_far_behind(model, best, words)]
    if erratic and erratic == close:
        return (
            f"use {name}: the {words.noun} of {_names(erratic, summary)} is far {words.worse}, "
            f"though the gap {_ERRATIC}."
        )
    if not close:
        others = "the next best, " if rivals[1:] else ""
        return (
            f"use {name}: its {words.noun} is {_gap(best, rivals[0]['cv'], words)} "
            f"{words.ahead_of} that of {others}{_names(rivals[:1], summary)}, and chance does "
            f"not explain its lead.{_beyond_the_level(summary, best)}"
        )
    rest = f"; {_names(worse, summary)} {'are' if worse[1:] else 'is'} worse" if worse else ""
    if erratic:
        close = [model for model in close if model not in erratic]
        avoided = _names(erratic, summary)
        rest += f"; avoid {avoided}, whose {words.noun} is far {words.worse} but erratic"
    if all(model["verdict"] == "same" for model in close):
        tied = _names([best, *close], summary)
        return f"use whichever is simplest of {tied}: they tie in every fold{rest}."
    return (
        f"{name} has the {words.best} {words.noun}, but this data cannot tell it from "
        f"{_names(close, summary, 'or')}, so {_tie_break(best, close, summary)}{rest}."
    )


def _is_far_behind(model: ModelSummary, best: ModelSummary, words: Direction) -> bool:
    """Return whether a model's error is over twice the best one's upper limit.

    One wild fold widens a difference as much as it raises it, so no t test can see that.
    """
    lower, upper, cv = best["lower"], best["upper"], model["cv"] or 0
    if lower is None or upper is None:
        return False
    if words.higher_is_better:  # What is lost is the distance from 1.
        return upper <= 1 and 1 - cv > 2 * (1 - lower)
    return lower >= 0 and cv > 2 * upper


def _tie_break(best: ModelSummary, close: Sequence[ModelSummary], summary: Summary) -> str:
    """Return a clause on how to choose between the best model and those as good."""
    sign = Direction.of(summary).sign
    sweeps = [sweep for sweep in summary["sweeps"] if sweep["by_complexity"]]
    limit = best["upper"] if sign > 0 else best["lower"]
    # A weak test leaves poor models in the best set, and those must not be recommended.
    near = [
        model
        for model in close
        if sign * (model["diff"] or 0) <= (model["diff_se"] or 0)
        and (limit is None or sign * (model["cv"] or 0) <= sign * limit)
    ]
    if _simplest([best, *close], sweeps) is best:
        return f"simplicity decides, and {_names([best], summary)} is the simplest"
    simplest = _simplest([best, *near], sweeps) if near else best
    if simplest is None:
        are_alike = _are_alike([best, *near], summary)
        return "any of them will do" if are_alike else "let simplicity or cost decide"
    if simplest is best:
        return "it is the best bet, but not a sure one"
    return f"{_names([simplest], summary)}, which is simpler and nearly as good, is a fair choice"


def _are_alike(models: Sequence[ModelSummary], summary: Summary) -> bool:
    """Return whether the models differ only in a setting of which no value is simpler."""
    names = {model["name"] for model in models}
    return any(
        names <= set(sweep["models"]) for sweep in summary["sweeps"] if not sweep["by_complexity"]
    )


def _simplest(
    models: Sequence[ModelSummary], sweeps: Sequence[SweepSummary]
) -> ModelSummary | None:
    """Return the first in their sweep or the one with fewest parameters, if that can be told."""
    by_name = {model["name"]: model for model in models}
    for sweep in sweeps:
        if by_name.keys() <= set(sweep["models"]):
            return next(by_name[name] for name in sweep["models"] if name in by_name)
    counts = [model["parameters"] or 0 for model in models]
    if not min(counts):
        return None
    fewest = [
        model
        for model, count in zip(models, counts, strict=True)
        if count < min(counts) + _LEAST_SAVING
        and not any(_adds_terms_to(rival, model) for rival in models)
    ]
    return fewest[0] if len(fewest) == 1 else None


def _adds_terms_to(smaller: ModelSummary, model: ModelSummary) -> bool:
    """Return whether a model is another plus some terms, which is no simpler even if they idle."""
    terms = {line["variable"] for line in model["coefficients"]}
    fewer_terms = {line["variable"] for line in smaller["coefficients"]}
    return bool(fewer_terms) and fewer_terms < terms


def _against(base: ModelSummary, ranked: Sequence[ModelSummary], summary: Summary) -> str:
    """Return whether to keep the model in use, or to switch."""
    best, name, words = ranked[0], _names([base], summary), Direction.of(summary)
    ahead = [model for model in ranked if model["verdict"] == "better"]
    if "rebased" in summary:
        ahead = [model for model in ahead if model["name"] in summary["rebased"]["beaten_by"]]
    if better := next(iter(ahead), None):
        close = [
            rival
            for rival in ranked
            if rival["in_best_set"] and rival is not better and rival is not base
        ]
        rest = f"; {_names(close, summary)} may be as good" if close else ""
        return (
            f"switch from {name} to {_names([better], summary)}: its {words.noun} is "
            f"{_gap(better, base['cv'], words)} {words.better}, and chance does not explain the "
            f"gain{rest}.{_beyond_the_level(summary, better)}"
        )
    if best is base or best["verdict"] == "same":
        beaten = all(model["verdict"] == "worse" for model in ranked if model is not base)
        return f"keep {name}: {'every other model is worse' if beaten else 'no model does better'}."
    if _is_far_behind(base, best, words):
        return (
            f"switch from {name} to {_names([best], summary)}: its {words.noun} is far "
            f"{words.better}, though the gap {_ERRATIC}."
        )
    return (
        f"keep {name} for now: the {words.noun} of {_names([best], summary)} is "
        f"{_gap(best, base['cv'], words)} {words.better}, but chance could explain that."
    )


def _rests_on_the_level(summary: Summary, base: ModelSummary | None) -> bool:
    """Return whether a lead over a given model would be claimed that scaling it takes away."""
    if (rebased := summary.get("rebased")) is None or rebased["beaten_by"]:
        return False
    given, best = _model_named(rebased["model"], summary), summary["models"][0]
    is_beaten = not given["in_best_set"] or _is_far_behind(given, best, Direction.of(summary))
    return is_beaten or (
        base is not None and any(model["verdict"] == "better" for model in summary["models"])
    )


def _level_alone(summary: Summary, best: ModelSummary, *, is_baseline: bool) -> str:
    """Return that the lead over a given model goes once it is scaled to balance."""
    rebased, words = summary["rebased"], Direction.of(summary)
    given = _model_named(rebased["model"], summary)
    name, cv, ratio = _names([given], summary), best["cv"] or 0.0, given["actual_over_expected"]
    share_left = (rebased["cv"] - cv) / ((given["cv"] or 0.0) - cv)
    source = "comes" if share_left < _ALL_BUT_NOTHING else "may come"
    imbalance = f" (actual over expected is {ratio:.2f})" if ratio else ""
    outcome = "it does as well"
    if share_left > 0:
        outcome = (
            f"it is behind by only {_gap(best, rebased['cv'], words)}, which chance could explain"
        )
    opening = f"the lead of {_names([best], summary)} over {name}"
    if is_baseline:
        opening = f"keep {name} for now: the lead of {_names([best], summary)}"
    return (
        f"{opening} {source} from the level alone{imbalance}. Once {name} is scaled to balance, "
        f"{outcome}. To compare the shapes, write {rebased['text']}."
    )


def _beyond_the_level(summary: Summary, model: ModelSummary) -> str:
    if (rebased := summary.get("rebased")) is None or model["name"] not in rebased["beaten_by"]:
        return ""
    gap = _gap(model, rebased["cv"], Direction.of(summary))
    given = _quoted([rebased["model"]], summary)
    return f" With {given} scaled to balance the lead is {gap}, and still clear."


def _model_named(name: str, summary: Summary) -> ModelSummary:
    return next(model for model in summary["models"] if model["name"] == name)


def _gap(leader: ModelSummary, rival_cv: float | None, words: Direction) -> str:
    """Return a model's lead: a percentage of a positive error, or else a plain difference."""
    ahead, behind = leader["cv"] or 0.0, rival_cv or 0.0
    if words.higher_is_better:
        return f"{ahead - behind:.2g}" if ahead - behind < 10 else _significant(ahead - behind, 3)
    if ahead < 0 or behind <= 0:
        return f"{behind - ahead:.3g}"
    percent = 100 * (1 - ahead / behind)
    return f"{percent:.0f}%" if percent >= 10 else f"{percent:.2g}%"


def _names(models: Sequence[ModelSummary], summary: Summary, conjunction: str = "and") -> str:
    return _quoted([model["name"] for model in models], summary, conjunction)


def _quoted(names: Sequence[str], summary: Summary, conjunction: str = "and") -> str:
    return quoted(names, [model["name"] for model in summary["models"]], conjunction)
