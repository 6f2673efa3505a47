"""How much the lowest of many errors owes to having been picked."""

from collections.abc import Sequence

import numpy as np

from outfold.stats.sums import SplitSums

_RESAMPLES = 300


def optimism(bundles: Sequence[SplitSums], seed: int) -> float | None:
    """Return the amount to add to the first candidate's mean loss, which must be the lowest.

    This is the bootstrap bias correction of Tsamardinos et al.: pick a winner on the drawn units,
    and score it on the others. Each score is taken less the first candidate's on the same units,
    which leaves the expectation as it is and removes most of the resampling noise.
    """
    weights, totals = bundles[0].weights, np.array([bundle.totals for bundle in bundles])
    if (count := len(weights)) < 2:
        return None
    draws = np.random.default_rng(seed).integers(count, size=(_RESAMPLES, count))
    draws += count * np.arange(_RESAMPLES)[:, None]
    drawn = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
    gaps, undrawn = totals - totals[0], drawn == 0
    winners = (drawn.astype(np.float64) @ gaps.T).argmin(axis=1)
    return max(float((gaps[winners] * undrawn).sum() / (undrawn @ weights).sum()), 0.0)
