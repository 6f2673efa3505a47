"""How each smooth fit's dispersion is to be found, given its family and its training rows.

Only the rate and its total weight are read, so a rate with a weight is a count with an exposure.
"""

from collections.abc import Sequence

import numpy as np

from outfold.arrays import Vector
from outfold.data.dataset import Dataset
from outfold.linear.batch import LinearBatch
from outfold.linear.counts import event_sizes
from outfold.solvers.dispersion import Dispersion, Known, Measured, Profiled
from outfold.solvers.glm_sums import Lane
from outfold.solvers.likelihood import has_dispersion

_EXACT = 1e-12  # A fit that leaves this share of the dispersion about the mean is exact.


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
    events = [0.0] * len(lanes) if has_dispersion(family) else event_sizes(splits)
    dispersions = list[Dispersion]()
    for index, scores in enumerate(batch.sums.score_sums(lanes, [np.inf] * len(lanes))):
        event = events[index]
        about_mean = scores.dispersion(event=event) or 1.0
        if family.name == "binomial" and not shares[index]:
            dispersions.append(_of_single_outcomes(weights[index], squared_weights[index]))
        elif event and _has_level_per_row(batch, positions[index], rows[index]):
            # That term stands for the overdispersion, which cannot be measured beside it.
            dispersions.append(Known(event))
        else:
            # A few events are easily fitted too closely, so counts never vary less than by chance.
            least = max(event, _EXACT * about_mean)
            dispersions.append(
                Measured(least, max(about_mean, least), scores.curvature, scores.rows)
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
