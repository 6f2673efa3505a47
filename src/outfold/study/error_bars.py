"""Each model's interval and its paired difference, entered in the result."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from outfold.engine.run import Engine
from outfold.errors import counted
from outfold.stats.evidence import (
    Difference,
    Evidence,
    Sampling,
    difference,
    error_interval,
    usable,
)
from outfold.stats.intervals import Interval, Spread, hall, symmetric
from outfold.stats.nested import NestedSums
from outfold.study.auxiliary import FOLDS, Auxiliary, run_nested
from outfold.study.schema import ModelSummary, Note, finite
from outfold.study.scored import Scored

Models = Mapping[int, ModelSummary]


def add_intervals(scored: Scored, sampling: Sampling, engine: Engine, models: Models) -> None:
    """Enter each ranked model's interval and its adjusted error."""
    nested = None
    if sampling.method.repeats:
        nested = run_nested(scored.study, engine, list(scored.evidence), sampling.method.repeats)
    for place, evidence in scored.evidence.items():
        if nested is None:
            found = error_interval(evidence, sampling)
        else:
            found = _nested_interval(nested.get(place), evidence, sampling)
        enter_interval(models[place], found, evidence, sampling)
        _enter_adjusted(models[place], evidence, sampling)


def _nested_interval(
    sums: NestedSums | None, evidence: Evidence, sampling: Sampling
) -> Interval | str:
    if abs(evidence.splits.mean) <= sampling.floor:
        return error_interval(evidence, sampling)
    if sums is None:
        return "a fit without a pair of folds failed, or had an infinite loss; use --interval hall"
    centre, se = sums.centre_and_se()
    if sampling.method.name == "nested":
        found = symmetric(centre, se, sampling.level)
    else:
        found = hall(centre, Spread.of(evidence.units)._replace(se=se), sampling.level)
    if found.upper <= 0 and not evidence.signed:
        return "the error rises so fast as folds are left out that its correction overshoots zero"
    return usable(found, centre)


def enter_interval(
    model: ModelSummary, found: Interval | str, evidence: Evidence, sampling: Sampling
) -> None:
    """Enter an interval for the mean loss, within the loss's range and on the reported scale."""
    if isinstance(found, str):
        model["reasons"]["interval"] = found
        return
    loss, (se, lower, upper) = sampling.loss, found
    lower = lower if evidence.signed else max(lower, 0.0)
    upper = min(upper, 1.0) if loss.kind == "error" else upper
    model["se"] = finite(se / (2 * model["cv"]) if loss.kind == "rmse" and model["cv"] else se)
    model["lower"], model["upper"] = finite(loss.finish(lower)), finite(loss.finish(upper))


def _enter_adjusted(model: ModelSummary, evidence: Evidence, sampling: Sampling) -> None:
    if sampling.design not in ("kfold", "loo"):
        model["reasons"]["cv_adjusted"] = "it needs folds that hold out every row once"
    elif (adjusted := finite(evidence.adjusted)) is None:
        model["reasons"]["cv_adjusted"] = "it needs each fold model's loss on all rows" + (
            ", and leave-one-out has almost no bias to correct" if sampling.design == "loo" else ""
        )
    else:
        adjusted = adjusted if evidence.signed else max(adjusted, 0.0)
        model["cv_adjusted"] = finite(sampling.loss.finish(adjusted))


def add_differences(
    scored: Scored, sampling: Sampling, auxiliary: Auxiliary, models: Models, baseline: int
) -> None:
    """Enter each ranked model's difference from the baseline, and whether it may be the best."""
    evidence = scored.evidence
    if len(evidence) > 1 and _folds_too_small(next(iter(evidence.values())), sampling):
        pairs = zip(evidence.items(), auxiliary.split_sums(list(evidence)), strict=True)
        evidence = {place: replace(own, coarse=coarse) for (place, own), coarse in pairs}
    best = next(iter(evidence))

    def compare(place: int, other: int) -> Difference:
        by_unit = partial(scored.unit_differences, place, other)
        return difference(evidence[place], evidence[other], sampling, by_unit)

    for place in evidence:
        model, from_best = models[place], None if place == best else compare(place, best)
        model["in_best_set"] = from_best is None or from_best.verdict != "worse"
        if place == baseline:
            model["diff"] = 0.0
            model["verdict"] = "best" if scored.study.options.baseline is None else "baseline"
        elif baseline in evidence:
            found = from_best if from_best and baseline == best else compare(place, baseline)
            _enter_difference(model, models[baseline], found, sampling)
        else:
            model["reasons"]["diff"] = "the baseline has no finite error"


def _folds_too_small(evidence: Evidence, sampling: Sampling) -> bool:
    """The corrected t is too narrow on single rows or groups."""
    count = len(evidence.splits.weights) // sampling.repeats
    exhaustive = sampling.design in ("kfold", "loo")
    return exhaustive and count > max(FOLDS, evidence.units[0].count / 2)


def _enter_difference(
    model: ModelSummary, baseline: ModelSummary, found: Difference, sampling: Sampling
) -> None:
    own, other = model["cv"] or 0.0, baseline["cv"] or 0.0
    model["diff"], model["verdict"] = finite(own - other), found.verdict
    if isinstance(found.interval, str):
        model["reasons"]["diff"] = found.interval
        return
    # A difference of roots is that of the squares, over the sum of the roots.
    scale = own + other if sampling.loss.kind == "rmse" else 1.0
    limits = (finite(value / scale) for value in found.interval)
    model["diff_se"], model["diff_lower"], model["diff_upper"] = limits


def dominance_notes(scored: Scored, sampling: Sampling, models: Models) -> list[Note]:
    """Return a note on the best model whose loss rests on a few rows or groups."""
    if sampling.loss.kind == "error":
        return []
    shares = {
        p: own.units[0].dominant_share for p, own in scored.evidence.items() if not own.signed
    }
    flagged = [
        (place, share)
        for place, share in shares.items()
        if share is not None and scored.evidence[place].splits.mean > sampling.floor
    ]
    if not flagged:
        return []
    place, share = flagged[0]
    name = scored.name_unit(scored.evidence[place].units[0].largest[2])
    others = f", and that of {counted(len(flagged) - 1, 'other model')}" if flagged[1:] else ""
    message = (
        f"A few {sampling.unit}s dominate its error{others}: {name} alone makes {share:.0%} of it. "
        "With tails this heavy any interval can be too narrow. Check the largest "
        f"{sampling.unit}s, or cap the response."
    )
    return [Note(code="dominated_loss", message=message, model=models[place]["name"])]
