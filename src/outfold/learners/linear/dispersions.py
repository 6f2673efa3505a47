"""How the dispersion of each smooth fit is found, and whether its responses are counts.

The dispersion depends only on the family, the rate and its total weight, so a rate with a weight is
a count with an exposure.
"""

from collections.abc import Sequence

import numpy as np

from outfold.base.arrays import Vector
from outfold.data.dataset import Dataset
from outfold.engine.learner import Splits
from outfold.folds.folds import Batch
from outfold.learners.linear.batch import LinearBatch
from outfold.solvers.dispersion import Dispersion, Known, MeasuredDispersion, Profiled
from outfold.solvers.families import has_dispersion
from outfold.solvers.newton import Lane

_EXACT = 1e-12  # A fit that leaves this share of the dispersion about the mean is exact.

_NEARLY_WHOLE = 1e-3  # A rate that was rounded when it was saved still gives a whole count.
_MOST_DIVISIONS = 4  # Each takes the least remainder of all rows, so counts need only one or two.
_MOST_EVENTS = 1e7  # In the least total. With more, rounding could pass for a common divisor.


def starting_dispersions(
    batch: LinearBatch, positions: Sequence[int], lanes: Sequence[Lane]
) -> list[Dispersion]:
    """Return how each fit's dispersion is to be found. Its lane predicts the mean response."""
    splits, family = batch.splits.take(positions), batch.objective.family
    rows, weights, squared_weights, shares = splits.totals((), _weights_and_shares).T.tolist()
    if batch.objective.is_least_squares:
        return [*map(Profiled, rows)]
    if family.has_single_outcomes and not any(shares):
        return [*map(_of_single_outcomes, weights, squared_weights)]
    events = [0.0] * len(lanes) if has_dispersion(family) else event_sizes(splits)
    dispersions = list[Dispersion]()
    for index, scores in enumerate(batch.sums.score_sums(lanes, [np.inf] * len(lanes))):
        event = events[index]
        about_mean = scores.dispersion(event=event) or 1.0
        if family.has_single_outcomes and not shares[index]:
            dispersions.append(_of_single_outcomes(weights[index], squared_weights[index]))
        elif event and _has_level_per_row(batch, positions[index], rows[index]):
            # That term stands for the overdispersion, which cannot be measured beside it.
            dispersions.append(Known(event))
        else:
            # A few events are easily fitted too closely, so counts never vary less than by chance.
            least = max(event, _EXACT * about_mean)
            dispersions.append(
                MeasuredDispersion(least, max(about_mean, least), scores.curvature, scores.rows)
            )
    return dispersions


def _of_single_outcomes(weight: float, squared_weights: float) -> Known:
    """Return the dispersion of zeros and ones, whose variance follows from their mean."""
    return Known(squared_weights / weight)


def _weights_and_shares(data: Dataset) -> list[Vector]:
    is_share = (data.response > 0) & (data.response < 1)
    return [np.ones(len(data)), data.weight, np.square(data.weight), is_share * 1.0]


def _has_level_per_row(batch: LinearBatch, position: int, rows: float) -> bool:
    """Return whether a random term has a level for each training row."""
    encoder = batch.designs[position].encoder
    return any(
        np.count_nonzero(batch.level_weights([position])[0][span][: term.slots]) >= rows
        for term, span in zip(encoder.terms, encoder.spans, strict=True)
        if term.is_random and term.slots > rows
    )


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
    return np.asarray(
        splits.rows.reduce((), _remainders_of_chunk, splits.batch, size, merge=np.minimum)
    )


def _remainders_of_chunk(data: Dataset, batch: Batch, size: float) -> Vector:
    cells, rows = batch.cells(data), np.flatnonzero(data.response)
    remainders, labels = data.response[rows] * data.weight[rows], cells.labels[rows]
    if size < np.inf:
        remainders = np.abs(remainders - size * np.round(remainders / size))
        remainders[remainders <= _NEARLY_WHOLE * size] = np.inf
    least = np.full(cells.count, np.inf)
    np.minimum.at(least, labels, remainders)
    return np.asarray(np.where(batch.train > 0, least, np.inf).min(axis=1))
