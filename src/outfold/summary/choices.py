"""What the folds chose and how often, and the inner errors behind a tuned penalty."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from outfold.data.columns import number_label
from outfold.engine.fitted import Choices, Fitted, Wrapped
from outfold.learners.selection.inner_folds import Chosen, PenaltyCurve
from outfold.metrics.loss import lowest
from outfold.metrics.metric import Metric
from outfold.study.scored import ScoredStudy
from outfold.summary.schema import PenaltyPoint, finite

_REBASED_BY = "rebased by"
_ESTIMATES = ("theta", "excess loading", _REBASED_BY)  # They never recur exactly.

_MOST_CURVES = 20


def is_estimate(key: str) -> bool:
    """Return whether a choice is a figure that was estimated, rather than an option picked."""
    return key.rpartition(": ")[2] in _ESTIMATES or key.endswith(" edf")


def rebasing_factors(choices: Choices) -> list[float]:
    """Return the factors by which a fit scaled given columns. A product may have two."""
    return [factor for key, factor in choices.items() if key.rpartition(": ")[2] == _REBASED_BY]


def _label(value: object) -> str:
    return number_label(value) if isinstance(value, float) else str(value)


def _values(choices: Choices) -> Iterator[tuple[str, Iterable[str]]]:
    for key, value in choices.items():
        name = key.rpartition(": ")[2]  # The parts of a product have a prefix.
        if name == "terms":
            yield key, value
        elif isinstance(value, dict):
            if "bands" in value:
                yield f"{key} bands", [str(value["bands"])]
                yield f"{key} cuts", map(_label, value.get("cuts", ()))
        elif not is_estimate(key):
            yield key, [_label(value)]


def _range_of(number: str) -> str:
    """Return the step of the series 1, 2, 5, 10 that holds a number.

    >>> _range_of("0.00043")
    '0.0002 to 0.0005'
    """
    leading, power = f"{float(number):.15e}".split("e")
    for low, high in pairwise((1, 2, 5, 10)):
        if low <= float(leading) < high:
            return f"{float(f'{low}e{power}'):g} to {float(f'{high}e{power}'):g}"
    return number


def count_choices(by_fold: Iterable[Choices]) -> dict[str, dict[str, int]]:
    """Return, for each thing chosen, how many folds chose each value, the commonest first.

    >>> count_choices([{"terms": ["a", "b"]}, {"terms": ["b"]}])
    {'terms': {'b': 2, 'a': 1}}
    """
    counts: dict[str, Counter[str]] = {}
    for choices in by_fold:
        for key, values in _values(choices):
            counts.setdefault(key, Counter()).update(values)
    # Each fold has a grid of penalties and a stopping point of its own, so these seldom recur.
    for key, found in counts.items():
        if key.endswith(("penalty", "rounds")) and len(found) > max(found.total() / 2, 3):
            counts[key] = Counter(map(_range_of, found.elements()))
    return {key: dict(counter.most_common()) for key, counter in counts.items() if counter}


def penalty_curves(scored: ScoredStudy, order: list[int]) -> list[PenaltyPoint]:
    """Return the curves of the first few candidates that tune a penalty by the study's loss."""
    curves = {index: _curve_in(scored.whole_fit(index)) for index in order}
    known = [(index, curve) for index, curve in curves.items() if curve is not None]
    return [
        point
        for index, curve in known[:_MOST_CURVES]
        for point in _points(scored.study.candidates[index].name, curve, scored.study.setting.loss)
    ]


def _curve_in(fit: Fitted | None) -> PenaltyCurve | None:
    while isinstance(fit, Wrapped):
        if isinstance(fit, Chosen) and fit.curve is not None:
            return fit.curve
        fit = fit.fitted
    return None


def _points(model: str, curve: PenaltyCurve, loss: Metric) -> list[PenaltyPoint]:
    means, ses = curve.means, curve.fold_ses
    if not np.isfinite(means).any():
        return []
    best = lowest(means)
    within = np.flatnonzero(means <= means[best] + np.maximum(ses[best], 1e-11 * abs(means[best])))
    with np.errstate(all="ignore"):
        cv, reach = loss.finish(means), np.abs(loss.finish(means + ses) - loss.finish(means))
    return [
        PenaltyPoint(
            model=model,
            penalty=penalty,
            cv=finite(cv[at]),
            fold_se=finite(reach[at]),
            best=at == best,
            one_se=at in within[:1],
        )
        for at, penalty in enumerate(curve.penalties.tolist())
    ]
