"""Each metric on a whole population, computed without outfold."""

import numpy as np
from scipy.special import expit, logit, xlogy
from sklearn.metrics import average_precision_score


def concordance(predicted, higher, lower):
    """Return the chance that a unit of ``higher`` is predicted above one of ``lower``."""
    rank = np.unique(predicted.round(12), return_inverse=True)[1]
    higher, lower = (np.bincount(rank, side) / side.sum() for side in (higher, lower))
    return higher @ (np.cumsum(lower) - lower / 2)


def calibration_slope(y, predicted):
    design, fit = np.column_stack([np.ones(len(y)), logit(predicted)]), np.zeros(2)
    for _ in range(8):
        chance = expit(design @ fit)
        fit += np.linalg.solve(design.T * (chance * (1 - chance)) @ design, (y - chance) @ design)
    return fit[1]


LOSSES = {
    "mse": lambda y, p: np.square(y - p),
    "mae": lambda y, p: np.abs(y - p),
    "brier": lambda y, p: np.square(y - p),
    "accuracy": lambda y, p: y == (p > 0.5),
    "binomial": lambda y, p: -2 * (xlogy(y, p) + xlogy(1 - y, 1 - p)),
    "poisson": lambda y, p: 2 * (xlogy(y, y / p) - y + p),
    "gamma": lambda y, p: 2 * (y / p - 1 - np.log(y / p)),
    "tweedie": lambda y, p: 4 * np.square(np.sqrt(y) - np.sqrt(p)) / np.sqrt(p),
}
OTHERS = {
    "auc": lambda y, p, w: concordance(p, w * y, w * (1 - y)),
    "gini": lambda y, p, w: 2 * concordance(p, w * y, w) - 1,
    "average_precision": lambda y, p, w: average_precision_score(y, p),
    "f1": lambda y, p, w: 2 * y @ (p > 0.5) / (y.sum() + (p > 0.5).sum()),
    "r2": lambda y, p, w: 1 - np.square(y - p).mean() / y.var(),
    "actual_over_expected": lambda y, p, w: (w @ y) / (w @ p),
    "calibration_slope": lambda y, p, w: calibration_slope(y, p),
}


def true_value(metric, y, predicted, exposure):
    """Return the metric of the predicted totals. Rates are weighted by their exposure."""
    y, predicted = y / exposure, predicted / exposure
    if metric in LOSSES:
        return float(np.average(LOSSES[metric](y, predicted), weights=exposure))
    return float(OTHERS[metric](y, predicted, exposure))
