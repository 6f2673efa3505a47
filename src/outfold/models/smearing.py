"""Bringing a model of log(y) back to the scale of y."""

import numpy as np

from outfold.arrays import Vector
from outfold.stats.loss import Loss


def smearing_factor(residuals: Vector, weight: Vector, loss: Loss) -> float:
    """Return the weighted mean of exp(residual), or its quantile if the loss asks for one."""
    if loss.quantile is None or len(residuals) < 2:
        return float(weight @ np.exp(residuals) / weight.sum())
    order = np.lexsort([weight, residuals])
    middles = np.cumsum(weight[order]) - weight[order] / 2
    places = (middles - middles[0]) / (middles[-1] - middles[0])  # R's default, if unweighted.
    return float(np.exp(np.interp(loss.quantile, places, residuals[order])))
