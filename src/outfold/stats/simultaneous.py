"""Judging many differences at once, so that chance alone seldom decides any of them.

This is the step-down test of Romano and Wolf (2005). Seeded normal vectors, with the covariance of
the candidates' losses, show how large the largest standardised difference is by chance. Similar
models are highly correlated, so a sweep costs little power.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from math import comb

import numpy as np
from scipy.special import ndtr

from outfold.arrays import Matrix, Vector
from outfold.stats.sums import SKETCH_SIZE

_DRAWS = 2_000  # A 95% point from these is within about 0.04 of the true one.
_MOST_IN_PAIRS = 128
"""The most rivals drawn for all pairs, which are then about 8,000."""
_MOST_AGAINST_ONE = 2_000
"""The most rivals drawn against a baseline: a matrix of 32 MB."""
_ROUNDING = 1e-6
"""Two rivals this close, relative to their gap to the reference, are one model fitted two ways."""


def simultaneous_level(
    sketches: Mapping[int, Vector | None],
    is_decided: Callable[[int, float], bool],
    level: float,
    *,
    all_pairs: bool,
) -> float:
    """Return the level for each rival's interval at which all the verdicts hold at ``level``.

    Args:
        sketches: For each rival, the ``LossUnits.sketch`` of its difference from the reference.
        is_decided: Whether a rival's interval, at a level, excludes zero.
        level: The chance that no rival is wrongly decided.
        all_pairs: Whether the data picked the reference, so that any pair might have been compared.
    """
    remaining = list(sketches)
    while True:
        each = level
        if len(remaining) > 1:
            each = 1 - _miss_for_each(
                [sketches[rival] for rival in remaining], 1 - level, all_pairs
            )
        undecided = [rival for rival in remaining if not is_decided(rival, each)]
        if len(undecided) in (0, len(remaining)):
            return each
        remaining = undecided


def _miss_for_each(sketches: Sequence[Vector | None], miss: float, all_pairs: bool) -> float:
    """Return how often each interval may miss, if any at all is to miss with the chance ``miss``.

    It lies between ``miss`` and Bonferroni's share of it, which serves if a sketch is lacking.
    """

    def pairs(rivals: int) -> int:
        return comb(rivals + 1, 2) if all_pairs else rivals

    bonferroni = miss / pairs(len(sketches))
    known = [sketch for sketch in sketches if sketch is not None and np.isfinite(sketch).all()]
    if len(known) < len(sketches):
        return bonferroni
    drawn = _spread_evenly(np.array(known), _MOST_IN_PAIRS if all_pairs else _MOST_AGAINST_ONE)
    critical = np.quantile(_largest_by_chance(drawn, all_pairs), 1 - miss)
    # Pairs that were not drawn are allowed for as Bonferroni would.
    each = 2 * float(ndtr(-critical)) * pairs(len(drawn)) / pairs(len(known))
    return min(max(each, bonferroni), miss)


def _spread_evenly(sketches: Matrix, most: int) -> Matrix:
    """Return at most so many, from the nearest to the reference to the farthest."""
    order = np.argsort(np.linalg.norm(sketches, axis=1))
    return sketches[order[np.linspace(0, len(order) - 1, min(len(order), most)).astype(np.intp)]]


def _largest_by_chance(sketches: Matrix, all_pairs: bool) -> Vector:
    """Return the largest standardised difference in each draw."""
    models = np.vstack([np.zeros(SKETCH_SIZE), sketches])  # The reference comes first.
    losses, sizes = models @ _normal_draws(), np.linalg.norm(models, axis=1)
    largest = np.zeros(_DRAWS)
    for first in range(len(sketches) if all_pairs else 1):
        later = slice(first + 1, None)
        errors = np.linalg.norm(models[later] - models[first], axis=1)
        errors[errors <= _ROUNDING * sizes[later]] = np.inf
        standardised = losses[later] - losses[first]
        standardised *= 1 / errors[:, None]
        np.maximum(largest, np.abs(standardised, out=standardised).max(axis=0), out=largest)
    return largest


@cache
def _normal_draws() -> Matrix:
    """Return the same draws in every study, so that fixed folds give verdicts free of any seed."""
    return np.random.default_rng(0).standard_normal((SKETCH_SIZE, _DRAWS))
