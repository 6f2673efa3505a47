"""How well predictions order the rows. Tied predictions are pooled, so row order cannot help."""

import numpy as np

from outfold.arrays import Vector


def _concordance(predicted: Vector, first: Vector, second: Vector) -> float | None:
    """Return the chance that a unit of ``first`` is predicted above one of ``second``."""
    total = first.sum() * second.sum()
    if not total > 0:
        return None
    # Each row's position rides in the low bits of its prediction: a plain sort is several times
    # faster than argsort. Predictions that differ only there are ties, as rounding makes them.
    low_bits = (1 << max(len(predicted).bit_length(), 10)) - 1
    keys = np.clip(predicted, -1e300, 1e300).view(np.int64)
    keys &= ~low_bits
    keys |= np.arange(len(keys))
    ranked = keys.view(np.float64)
    ranked.sort()
    order = keys & low_bits
    below = np.zeros(len(order) + 1)
    np.cumsum(second.take(order), out=below[1:])
    first = first.take(order)
    some = np.flatnonzero(first > 0)
    values = ranked[some]
    margin = np.abs(values) * (low_bits * 2.0**-51) + 1e-300
    ends = below[ranked.searchsorted(values - margin)] + below[ranked.searchsorted(values + margin)]
    return float(first[some] @ ends / 2 / total)


def auc(observed: Vector, predicted: Vector, weight: Vector) -> float | None:
    """Return the area under the ROC curve, or None if only one class is present.

    >>> auc(np.array([0.0, 0.0, 1.0]), np.array([0.2, 0.2, 0.2]), np.ones(3))
    0.5
    """
    return _concordance(predicted, weight * observed, weight * (1 - observed))


def gini(observed: Vector, predicted: Vector, weight: Vector) -> float | None:
    """Return twice the area between the Lorenz curve and the diagonal; None with no response."""
    share = _concordance(predicted, weight * observed, weight)
    return None if share is None else 2 * share - 1
