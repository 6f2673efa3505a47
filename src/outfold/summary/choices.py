"""What the folds chose and how often, and the inner errors behind a tuned penalty."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from outfold.data.columns import number_label
from outfold.engine.choices import PRODUCT_PARTS, Choice, Choices, each_choice
from outfold.engine.fitted import Fitted, Wrapped
from outfold.learners.selection.inner_folds import Chosen, PenaltyCurve
from outfold.metrics.loss import lowest
from outfold.metrics.metric import Metric
from outfold.study.scored import ScoredStudy
from outfold.summary.schema import PenaltyPoint, finite

_MOST_CURVES = 20  # Bounds the result's size: a curve has a point for each penalty.
_MOST_DISTINCT = 3  # So few different values are listed as they are, however few the folds.
_PATH_SETTINGS = ("penalty", "rounds")  # An estimator's own names may put words before these.
_ROUNDING = 1e-11  # Errors that differ by less than this share are tied.


def rebasing_factors(choices: Choices) -> list[float]:
    """Return the factors by which a fit scaled given columns. A product may have two."""
    rebasings = (choice for choice in each_choice(choices) if choice.is_rebasing)
    return [choice.value for choice in rebasings if choice.part in (None, *PRODUCT_PARTS)]


def _countable(choice: Choice) -> list[object]:
    """Return the values in a choice that other folds may choose too."""
    if choice.is_selection or choice.is_pair_selection or choice.is_band_cuts:
        return list(choice.value)
    if choice.is_band_count or (choice.term is None and not choice.is_estimate):
        return [choice.value]
    return []


def choice_label(value: object) -> str:
    """Return the text under which ``choice_counts`` counts a value."""
    return number_label(value) if isinstance(value, float) else str(value)


def _range_label(value: object) -> str:
    """Return the step of the series 1, 2, 5, 10 that holds a number.

    >>> _range_label(0.00043)
    '0.0002 to 0.0005'
    """
    if isinstance(value, int | float):
        leading, power = f"{value:.15e}".split("e")
        for low, high in pairwise((1, 2, 5, 10)):
            if low <= float(leading) < high:
                return f"{float(f'{low}e{power}'):g} to {float(f'{high}e{power}'):g}"
    return choice_label(value)


def count_choices(by_fold: Iterable[Choices]) -> dict[str, dict[str, int]]:
    """Return, for each thing chosen, how many folds chose each value, the commonest first.

    >>> count_choices([{"terms": ["a", "b"]}, {"terms": ["b"]}])
    {'terms': {'b': 2, 'a': 1}}
    >>> count_choices([{"pairs": ["a:b", "a:c"]}, {"pairs": ["a:b"]}, {"pairs": []}])
    {'pairs': {'a:b': 2, 'a:c': 1}}
    """
    chosen: dict[str, list[object]] = {}
    on_own_grids = set()  # Each fold has a grid of penalties and a stopping point of its own.
    for choices in by_fold:
        for choice in each_choice(choices):
            chosen.setdefault(choice.label, []).extend(_countable(choice))
            if choice.name.endswith(_PATH_SETTINGS):
                on_own_grids.add(choice.label)
    counts = {}
    for label, values in chosen.items():
        counter = Counter(map(choice_label, values))
        seldom_recur = len(counter) > max(len(values) / 2, _MOST_DISTINCT)
        if label in on_own_grids and seldom_recur:
            counter = Counter(map(_range_label, values))
        if counter:
            counts[label] = dict(counter.most_common())
    return counts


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
    margin = np.maximum(ses[best], _ROUNDING * abs(means[best]))
    within_one_se = np.flatnonzero(means <= means[best] + margin)
    with np.errstate(all="ignore"):
        cv, fold_se = loss.finish(means), np.abs(loss.finish(means + ses) - loss.finish(means))
    return [
        PenaltyPoint(
            model=model,
            penalty=penalty,
            cv=finite(cv[step]),
            fold_se=finite(fold_se[step]),
            best=step == best,
            one_se=step in within_one_se[:1],
        )
        for step, penalty in enumerate(curve.penalties.tolist())
    ]
