"""How each smooth fit's dispersion is to be found, given its family and its training rows.

Only the rate and its total weight are read, so a rate with a weight is a count with an exposure.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from outfold.arrays import Vector
from outfold.data.dataset import Dataset
from outfold.engine.splits import Splits
from outfold.folds.folds import Batch
from outfold.linear.batch import LinearBatch
from outfold.solvers.dispersion import Dispersion, Known, Measured, Profiled
from outfold.solvers.glm_sums import Lane
from outfold.solvers.likelihood import has_dispersion

_EXACT = 1e-12  # A fit that leaves this share of the dispersion about the mean is exact.
_NEARLY_WHOLE = 1e-3  # A rate that was rounded when it was saved still gives a whole count.


def starting_dispersions(
    batch: LinearBatch, positions: Sequence[int], lanes: Sequence[Lane]
) -> list[Dispersion]:
    """Return how each fit's dispersion is to be found. Its lane predicts the mean response."""
    splits, family = batch.splits.take(positions), batch.objective.family
    rows, weights, squared_weights, shares = splits.totals((), _weights_and_shares).T.tolist()
    if batch.objective.is_least_squares:
        return [*map(Profiled, rows)]
    if family.name == "binomial" and not any(shares):
        return [*map(_of_single_outcomes, weights, squared_weights)]
    units = [0.0] * len(lanes) if has_dispersion(family) else _count_units(splits)
    dispersions = list[Dispersion]()
    for index, scores in enumerate(batch.sums.score_sums(lanes)):
        unit = units[index]
        about_mean = scores.dispersion(event=unit) or 1.0
        if family.name == "binomial" and not shares[index]:
            dispersions.append(_of_single_outcomes(weights[index], squared_weights[index]))
        elif not has_dispersion(family) and _has_level_per_row(
            batch, positions[index], rows[index]
        ):
            # That term stands for the overdispersion, which cannot be measured beside it.
            unit = unit or (1.0 if _are_multiples(splits, 1.0)[index] else about_mean)
            dispersions.append(Known(unit))
        else:
            least = max(unit, _EXACT * about_mean)
            dispersions.append(Measured(least, max(about_mean, least)))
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


def _count_units(splits: Splits) -> list[float]:
    """Return the size of one event in each training set; 0 if its totals are not plainly counts.

    That is the least total, if all are multiples of it. Counts are never taken to vary less than
    their family says, since a few events are easily fitted too closely.
    """
    least = splits.rows.reduce((), _least_totals, splits.batch, merge=np.minimum).tolist()
    divides = {unit: _are_multiples(splits, unit) for unit in set(least) - {np.inf}}
    return [
        unit if unit in divides and divides[unit][index] else 0.0
        for index, unit in enumerate(least)
    ]


def _least_totals(data: Dataset, batch: Batch) -> Vector:
    cells, positive = batch.cells(data), data.response > 0
    least = np.full(cells.count, np.inf)
    np.minimum.at(least, cells.labels[positive], data.response[positive] * data.weight[positive])
    return np.asarray(np.where(batch.train > 0, least, np.inf).min(axis=1))


def _are_multiples(splits: Splits, unit: float) -> list[bool]:
    return [not strays for strays in splits.totals((), partial(_strays, unit))[:, 0]]


def _strays(unit: float, data: Dataset) -> list[Vector]:
    counts = data.response * data.weight / unit
    return [(np.abs(counts - np.round(counts)) > _NEARLY_WHOLE) * 1.0]
