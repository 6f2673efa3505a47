"""Recognising counts of events behind a rate and its weight, whatever their units."""

import numpy as np

from outfold.arrays import Vector
from outfold.data.dataset import Dataset
from outfold.engine.splits import Splits
from outfold.folds.folds import Batch

_NEARLY_WHOLE = 1e-3  # A rate that was rounded when it was saved still gives a whole count.
_MOST_DIVISIONS = 4  # Each takes the least remainder of all rows, so counts need only one or two.
_MOST_EVENTS = 1e7  # In the least total. With more, rounding could pass for a common divisor.


def event_sizes(splits: Splits) -> list[float]:
    """Return each training set's size of one event; 0 if its totals are not plainly counts.

    A total is a response times its weight, and the size is their greatest common divisor, by
    Euclid's method on all rows at once.
    """
    least = _least_remainders(splits, np.inf)
    candidates, sizes = least.copy(), np.zeros(len(splits))
    for _ in range(_MOST_DIVISIONS):
        is_open = (sizes == 0) & (candidates < np.inf) & (candidates * _MOST_EVENTS >= least)
        for size in np.unique(candidates[is_open]).tolist():
            fits = is_open & (candidates == size)
            remainders = _least_remainders(splits, size)
            sizes[fits & np.isinf(remainders)] = size
            candidates[fits], is_open[fits] = remainders[fits], False
    return [*map(float, sizes)]


def _least_remainders(splits: Splits, size: float) -> Vector:
    """Return the least that a training total misses a multiple by; infinite if none does."""
    return np.asarray(splits.rows.reduce((), _of_chunk, splits.batch, size, merge=np.minimum))


def _of_chunk(data: Dataset, batch: Batch, size: float) -> Vector:
    cells, rows = batch.cells(data), np.flatnonzero(data.response)
    remainders, labels = data.response[rows] * data.weight[rows], cells.labels[rows]
    if size < np.inf:
        remainders = np.abs(remainders - size * np.round(remainders / size))
        remainders[remainders <= _NEARLY_WHOLE * size] = np.inf
    least = np.full(cells.count, np.inf)
    np.minimum.at(least, labels, remainders)
    return np.asarray(np.where(batch.train > 0, least, np.inf).min(axis=1))
