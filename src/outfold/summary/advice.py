"""The sentences that say which model to use.

Each piece of advice starts in lower case, since "Among the rest," may come before it.
"""

from collections.abc import Sequence

from outfold.summary.schema import ModelSummary, Summary, SweepSummary
from outfold.summary.wording import (
    Direction,
    model_names,
    quoted_in,
    significant,
)

_ERRATIC = "varies too much between folds for the test to confirm it"
_ALL_BUT_NOTHING = 0.1
"""The share of a lead that may outlast scaling, for the level to be called its whole cause."""
_PRICE_OF_SIMPLICITY = 1.25
"""Times the best error. A model that is further behind is a poor bet, however weak the test."""
_LEAST_SAVING = 0.5  # Of parameters. Effective counts that differ by less round to the same.


def advice_among(ranked: Sequence[ModelSummary], summary: Summary) -> str:
    """Return which model to use, when none is in use already."""
    best, rivals, words = ranked[0], ranked[1:], Direction.of(summary)
    name = model_names([best], summary)
    close = [model for model in rivals if model["in_best_set"]]
    worse = [model for model in rivals if not model["in_best_set"]]
    erratic = [model for model in close if _is_far_behind(model, best, words)]
    if erratic and erratic == close:
        return (
            f"use {name}: the {words.noun} of {model_names(erratic, summary)} is far "
            f"{words.worse}, though the gap {_ERRATIC}."
        )
    if not close:
        others = "the next best, " if rivals[1:] else ""
        return (
            f"use {name}: its {words.noun} is {lead_over(best, rivals[0]['cv'], words)} "
            f"{words.ahead_of} that of {others}{model_names(rivals[:1], summary)}, and chance does "
            f"not explain its lead.{_beyond_the_level(summary, best)}"
        )
    rest = f"; {model_names(worse, summary)} {'are' if worse[1:] else 'is'} worse" if worse else ""
    if erratic:
        close = [model for model in close if model not in erratic]
        avoided = model_names(erratic, summary)
        rest += f"; avoid {avoided}, whose {words.noun} is far {words.worse} but erratic"
    if all(model["verdict"] == "same" for model in close):
        tied = model_names([best, *close], summary)
        return f"use whichever is simplest of {tied}: they tie in every fold{rest}."
    return (
        f"{name} has the {words.best} {words.noun}, but this data cannot tell it from "
        f"{model_names(close, summary, 'or')}, so {_tie_break(best, close, summary)}{rest}."
    )


def advice_on_the_simplest(ranked: Sequence[ModelSummary], summary: Summary) -> str:
    """Return the simplest of the standard models that cannot be told from the best."""
    best, words = ranked[0], Direction.of(summary)
    order = list(summary["standard_models"]["models"])
    untold = [model for model in ranked if model["in_best_set"] or model is best]
    if untold == [best] and best["name"] != order[0]:
        return advice_among(ranked, summary)
    close = [model for model in untold if _is_within_limit(model, best, words)]
    # That any predictor helps has to be shown, whatever the gap.
    if all(model["name"] != order[0] for model in close):
        close = [model for model in close if _is_affordable(model, best, words)]
    simplest, *others = sorted(close, key=lambda model: order.index(model["name"]))
    name = model_names([simplest], summary)
    advice = f"use {name}: it has the {words.best} {words.noun}."
    if simplest["name"] == order[0]:
        advice = f"no model clearly beats {name}, so no predictor is shown to help."
    elif others:
        rivals = model_names(others, summary, "or")
        advice = f"use {name}: this data cannot tell it from {rivals}, and it is simpler."
    if simplest is not best and simplest["verdict"] != "same":
        advice += (
            f" The {words.noun} of {model_names([best], summary)} is "
            f"{lead_over(best, simplest['cv'], words)} {words.better}, but chance could "
            "explain that."
        )
    if behind := [model for model in untold if model not in close]:
        advice += (
            f" The {words.noun} of {model_names(behind, summary)} is far {words.worse}, though the "
            f"gap {_ERRATIC}."
        )
    is_open = simplest is not best or behind
    if is_open and any(note["code"] == "family" for note in summary["notes"]):
        advice += " Before you decide, try the family that the notes name: it may tell them apart."
    return advice


def _is_affordable(model: ModelSummary, best: ModelSummary, words: Direction) -> bool:
    """Return whether a model's error is not far above the best, if errors compare as ratios."""
    lowest, cv = best["cv"] or 0, model["cv"] or 0
    return words.higher_is_better or lowest <= 0 or cv <= _PRICE_OF_SIMPLICITY * lowest


def _is_within_limit(model: ModelSummary, best: ModelSummary, words: Direction) -> bool:
    """Return whether a model's error lies in the best one's interval.

    A weak test leaves poor models in the best set, and those must not be recommended.
    """
    limit = best["upper"] if words.sign > 0 else best["lower"]
    return model is best or limit is None or words.sign * (model["cv"] or 0) <= words.sign * limit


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
    words = Direction.of(summary)
    sweeps = [sweep for sweep in summary["sweeps"] if sweep["by_complexity"]]
    near = [
        model
        for model in close
        if words.sign * (model["diff"] or 0) <= (model["diff_se"] or 0)
        and _is_within_limit(model, best, words)
    ]
    if _simplest([best, *close], sweeps) is best:
        return f"simplicity decides, and {model_names([best], summary)} is the simplest"
    simplest = _simplest([best, *near], sweeps) if near else best
    if simplest is None:
        are_alike = _are_alike([best, *near], summary)
        return "any of them will do" if are_alike else "let simplicity or cost decide"
    if simplest is best:
        return "it is the best guess"
    return (
        f"{model_names([simplest], summary)}, which is simpler and nearly as good, is a fair choice"
    )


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


def advice_against(base: ModelSummary, ranked: Sequence[ModelSummary], summary: Summary) -> str:
    """Return whether to keep the model in use, or to switch."""
    best, name, words = ranked[0], model_names([base], summary), Direction.of(summary)
    ahead = [model for model in ranked if model["verdict"] == "better"]
    if "rebased" in summary:
        ahead = [model for model in ahead if model["name"] in summary["rebased"]["beaten_by"]]
    if better := next(iter(ahead), None):
        close = [
            rival
            for rival in ranked
            if rival["in_best_set"] and rival is not better and rival is not base
        ]
        rest = f"; {model_names(close, summary)} may be as good" if close else ""
        return (
            f"switch from {name} to {model_names([better], summary)}: its {words.noun} is "
            f"{lead_over(better, base['cv'], words)} {words.better}, and chance does not explain "
            f"the gain{rest}.{_beyond_the_level(summary, better)}"
        )
    if best is base or best["verdict"] == "same":
        beaten = all(model["verdict"] == "worse" for model in ranked if model is not base)
        return f"keep {name}: {'every other model is worse' if beaten else 'no model does better'}."
    if _is_far_behind(base, best, words):
        return (
            f"switch from {name} to {model_names([best], summary)}: its {words.noun} is far "
            f"{words.better}, though the gap {_ERRATIC}."
        )
    return (
        f"keep {name} for now: the {words.noun} of {model_names([best], summary)} is "
        f"{lead_over(best, base['cv'], words)} {words.better}, but chance could explain that."
    )


def rests_on_the_level(summary: Summary, base: ModelSummary | None) -> bool:
    """Return whether a lead over a given model would be claimed that scaling it takes away."""
    if (rebased := summary.get("rebased")) is None or rebased["beaten_by"]:
        return False
    given, best = _model_named(rebased["model"], summary), summary["models"][0]
    is_beaten = not given["in_best_set"] or _is_far_behind(given, best, Direction.of(summary))
    return is_beaten or (
        base is not None and any(model["verdict"] == "better" for model in summary["models"])
    )


def advice_on_the_level(summary: Summary, best: ModelSummary, *, is_baseline: bool) -> str:
    """Return that the lead over a given model goes once it is scaled to balance."""
    rebased, words = summary["rebased"], Direction.of(summary)
    given = _model_named(rebased["model"], summary)
    name, cv, ratio = (
        model_names([given], summary),
        best["cv"] or 0.0,
        given["actual_over_expected"],
    )
    share_left = (rebased["cv"] - cv) / ((given["cv"] or 0.0) - cv)
    source = "comes" if share_left < _ALL_BUT_NOTHING else "may come"
    imbalance = f" (actual over expected is {ratio:.2f})" if ratio else ""
    outcome = "it does as well"
    if share_left > 0:
        lead = lead_over(best, rebased["cv"], words)
        outcome = f"it is behind by only {lead}, which chance could explain"
    opening = f"the lead of {model_names([best], summary)} over {name}"
    if is_baseline:
        opening = f"keep {name} for now: the lead of {model_names([best], summary)}"
    return (
        f"{opening} {source} from the overall level alone{imbalance}. Once {name} is scaled to "
        f"match the actual total, {outcome}. To compare the models at the same level, write "
        f"{rebased['text']}."
    )


def _beyond_the_level(summary: Summary, model: ModelSummary) -> str:
    if (rebased := summary.get("rebased")) is None or model["name"] not in rebased["beaten_by"]:
        return ""
    gap = lead_over(model, rebased["cv"], Direction.of(summary))
    given = quoted_in([rebased["model"]], summary)
    return f" With {given} scaled to match the actual total, the lead is {gap}, and still clear."


def _model_named(name: str, summary: Summary) -> ModelSummary:
    return next(model for model in summary["models"] if model["name"] == name)


def lead_over(leader: ModelSummary, rival_cv: float | None, words: Direction) -> str:
    """Return a model's lead: a percentage of a positive error, or else a plain difference."""
    ahead, behind = leader["cv"] or 0.0, rival_cv or 0.0
    if words.higher_is_better:
        return f"{ahead - behind:.2g}" if ahead - behind < 10 else significant(ahead - behind, 3)
    if ahead < 0 or behind <= 0:
        return f"{behind - ahead:.3g}"
    percent = 100 * (1 - ahead / behind)
    return f"{percent:.0f}%" if percent >= 10 else f"{percent:.2g}%"
