"""How well predictions order the rows. Tied predictions are pooled, so row order cannot help."""

import numpy as np

from outfold.arrays import Vector


def _concordance(predicted: Vector, first: Vector, second: Vector) -> float | None:
    """Return the chance that a unit of ``first`` is predicted above one of ``second``."""
    if not (first.sum() > 0 and second.sum() > 0):
        return None
    order = np.argsort(predicted)
    ranked, first, second = predicted[order], first[order], second[order]
    # Equal rows can differ in the last bits, depending on where in a block they were computed.
    distinct = ranked[1:] - ranked[:-1] > 1e-12 * np.abs(ranked[1:])
    ends = np.append(np.flatnonzero(distinct), len(ranked) - 1)
    below_first, below_second = np.cumsum(first)[ends], np.cumsum(second)[ends]
    middle = below_second - np.diff(below_second, prepend=0) / 2
    return float(np.diff(below_first, prepend=0) @ middle / below_first[-1] / below_second[-1])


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
