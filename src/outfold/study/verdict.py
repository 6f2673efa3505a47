"""The sentences that say what was estimated, and what to do."""

from collections.abc import Sequence

from outfold.errors import shorten
from outfold.stats.evidence import Sampling
from outfold.study.schema import ModelSummary, Summary, SweepSummary

_ERRATIC = "varies too much between folds for the test to confirm it"


def estimand(sampling: Sampling) -> str:
    """Return a sentence on what the cross-validated error estimates."""
    new = f"new {'groups' if sampling.unit == 'group' else 'rows'}"
    if sampling.design == "ordered":
        return (
            "The CV error estimates the error in later periods of a model trained on earlier ones, "
            "if the future changes no faster than the past did."
        )
    if sampling.design == "holdout":
        return (
            f"The CV error estimates the error on {new} of the model fitted to the training part. "
            "The fit to all rows is usually a little better."
        )
    return (
        f"The CV error estimates the error on {new}, averaged over training sets like this one. "
        "The interval is made to cover the error of the one model fitted to these rows as well."
    )


def closing_sentence(summary: Summary, baseline: str | None, level: float) -> str:
    """Return one sentence to act on. ``baseline`` is the model in use, if the user named one."""
    models = summary["models"]
    ranked = [model for model in models if model["cv"] is not None]
    if not ranked:
        return "No model has a finite error, so none can be recommended."
    if len(ranked) == 1:
        return _alone(ranked[0], level, has_rivals=len(models) > 1)
    base = next((model for model in ranked if model["name"] == baseline), None)
    return _among(ranked, summary["sweeps"]) if base is None else _against(base, ranked)


def doubting_sentences(summary: Summary, suspicion: str, remedy: str) -> str:
    """Return what replaces the closing sentence when a leak may explain the errors."""
    ranked = [model for model in summary["models"] if model["cv"] is not None]
    settle = f"To settle it, {remedy}."
    if len(ranked) == 1:
        return f"{summary['verdict']} But a leak may make that too low: {suspicion}. {settle}"
    return (
        f"Choose no model yet. {_names(ranked[:1])} has the lowest error, but a leak may explain "
        f"the ranking: {suspicion}. {settle}"
    )


def _alone(model: ModelSummary, level: float, *, has_rivals: bool) -> str:
    start = f"Expect {_names([model])} to have"
    if has_rivals:
        start = f"Only {_names([model])} has a finite error: expect"
    cv, lower, upper = model["cv"], model["lower"], model["upper"]
    if cv is None or lower is None or upper is None:
        return f"{start} an error of about {cv:.4g} on new data; how sure that is cannot be said."
    digits = next((d for d in range(3, 9) if f"{lower:.{d - 1}g}" != f"{upper:.{d - 1}g}"), 9)
    shown = [_significant(value, digits) for value in (cv, lower, upper)]
    return (
        f"{start} an error of about {shown[0]} on new data, and between {shown[1]} and {shown[2]} "
        f"with {100 * level:g}% confidence."
    )


def _significant(value: float, digits: int) -> str:
    """Return a number to so many digits, trailing zeros included.

    >>> _significant(2.1, 3), _significant(123456, 3), _significant(0, 3)
    ('2.10', '123,000', '0')
    """
    rounded = f"{value:.{digits - 1}e}"
    power = int(rounded.partition("e")[2])
    if not (value and -5 < power < 12):
        return f"{value:.{digits}g}"
    return f"{float(rounded):,.{max(digits - 1 - power, 0)}f}"


def _among(ranked: Sequence[ModelSummary], sweeps: Sequence[SweepSummary]) -> str:
    best, rivals = ranked[0], ranked[1:]
    close = [model for model in rivals if model["in_best_set"]]
    worse = [model for model in rivals if not model["in_best_set"]]
    erratic = [model for model in close if _is_far_behind(model, best)]
    if erratic and erratic == close:
        return (
            f"Use {_names([best])}: the error of {_names(erratic)} is far higher, though the gap "
            f"{_ERRATIC}."
        )
    if not close:
        others = "the next best, " if rivals[1:] else ""
        return (
            f"Use {_names([best])}: its error is {_gap(best, rivals[0])} below that of {others}"
            f"{_names(rivals[:1])}, and chance does not explain its lead."
        )
    rest = f"; {_names(worse)} {'are' if worse[1:] else 'is'} worse" if worse else ""
    if erratic:
        close = [model for model in close if model not in erratic]
        rest += f"; avoid {_names(erratic)}, whose error is far higher but erratic"
    if all(model["verdict"] == "same" for model in close):
        return (
            f"Use whichever is simplest of {_names([best, *close])}: they tie in every fold{rest}."
        )
    return (
        f"{_names([best])} has the lowest error, but this data cannot tell it from "
        f"{_names(close, 'or')}, so {_advice(best, close, sweeps)}{rest}."
    )


def _is_far_behind(model: ModelSummary, best: ModelSummary) -> bool:
    """One wild fold widens a difference as much as it raises it, so no t test can see it."""
    if best["lower"] is None or best["upper"] is None or best["lower"] < 0:
        return False
    return (model["cv"] or 0) > 2 * best["upper"]


def _advice(
    best: ModelSummary, close: Sequence[ModelSummary], sweeps: Sequence[SweepSummary]
) -> str:
    # A weak test leaves poor models in the best set, and those must not be recommended.
    near = [
        model
        for model in close
        if (model["diff"] or 0) <= (model["diff_se"] or 0)
        and (best["upper"] is None or (model["cv"] or 0) <= best["upper"])
    ]
    if _simplest([best, *close], sweeps) is best:
        return "simplicity decides, and that favours it too"
    simplest = _simplest([best, *near], sweeps) if near else best
    if simplest is None:
        return "let simplicity or cost decide"
    if simplest is best:
        return "it is the best bet, but not a sure one"
    return f"{_names([simplest])}, which is simpler and nearly as good, is a fair choice"


def _simplest(
    models: Sequence[ModelSummary], sweeps: Sequence[SweepSummary]
) -> ModelSummary | None:
    """Return the first in their sweep or the one with fewest parameters, if that can be told."""
    by_name = {model["name"]: model for model in models}
    for sweep in sweeps:
        if by_name.keys() <= set(sweep["models"]):
            return next(by_name[name] for name in sweep["models"] if name in by_name)
    counts = [model["parameters"] or 0 for model in models]
    return models[counts.index(min(counts))] if 0 < min(counts) < sorted(counts)[1] else None


def _against(base: ModelSummary, ranked: Sequence[ModelSummary]) -> str:
    best, name = ranked[0], _names([base])
    if better := next((model for model in ranked if model["verdict"] == "better"), None):
        close = [m for m in ranked if m["in_best_set"] and m is not better and m is not base]
        rest = f"; {_names(close)} may be as good" if close else ""
        return (
            f"Switch from {name} to {_names([better])}: its error is {_gap(better, base)} lower, "
            f"and chance does not explain the gain{rest}."
        )
    if best is base or best["verdict"] == "same":
        beaten = all(model["verdict"] == "worse" for model in ranked if model is not base)
        return f"Keep {name}: {'every other model is worse' if beaten else 'no model does better'}."
    if _is_far_behind(base, best):
        return (
            f"Switch from {name} to {_names([best])}: its error is far lower, though the gap "
            f"{_ERRATIC}."
        )
    return (
        f"Keep {name} for now: the error of {_names([best])} is {_gap(best, base)} lower, but "
        "chance could explain that."
    )


def _gap(low: ModelSummary, high: ModelSummary) -> str:
    small, large = low["cv"] or 0.0, high["cv"] or 0.0
    if small < 0 or large <= 0:
        return f"{large - small:.3g}"
    percent = 100 * (1 - small / large)
    return f"{percent:.0f}%" if percent >= 10 else f"{percent:.2g}%"


def _names(models: Sequence[ModelSummary], word: str = "and") -> str:
    names = [repr(shorten(model["name"], 40)) for model in models[:4]]
    if len(models) > 4:
        names[3] = f"{len(models) - 3:,} others"
    return f" {word} ".join(filter(None, (", ".join(names[:-1]), names[-1])))
