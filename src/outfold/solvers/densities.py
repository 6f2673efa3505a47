"""The families' densities, and what they say about the dispersion."""

import numpy as np
from scipy.special import digamma, gammaln

from outfold.arrays import Integers, Vector
from outfold.solvers.families import Family
from outfold.solvers.likelihood import has_dispersion, perfect_counts

_SERIES = np.arange(-32, 33)
_BIN, PRECISION_BINS = 0.05, 4_001
_NEARLY_NORMAL = 1e4


def _tweedie_series(claims: Vector, shape: float) -> tuple[Vector, Vector]:
    """Return log(sum(z^j / (j! Gamma(j * shape)))) over j >= 1, and the mean j under those terms.

    Here z = claims * (claims * shape)^shape, so the terms peak near j = claims. Where they are
    many, every few of them give the sum to ten digits.
    """
    stride = np.maximum(np.floor(np.sqrt(claims / (1 + shape)) / 2.5), 1)[:, None]
    counts = np.maximum(np.round(claims)[:, None], 33 * stride) + stride * _SERIES
    log_z = np.log(claims) + shape * np.log(claims * shape)
    logs = counts * log_z[:, None] - gammaln(counts + 1) - gammaln(counts * shape)
    top = logs.max(axis=1, keepdims=True)
    terms = np.exp(logs - top)
    total = terms.sum(axis=1)
    return np.log(total * stride[:, 0]) + top[:, 0], (terms * counts).sum(axis=1) / total


def has_density(family: Family) -> bool:
    """Return whether ``log_density`` covers the family."""
    return family.power is None or family.power <= 2 or family.power == 3


def log_density(
    family: Family, y: Vector, mean: Vector, units: Vector, dispersion: float
) -> Vector:
    """Return the log density, or probability, of each total ``y * units`` at the rate ``mean``.

    The total is a sum over so many independent ``units`` of exposure.
    """
    with np.errstate(all="ignore"):
        misfit = family.deviance(y, mean) * units / 2
        if not has_dispersion(family):
            return perfect_counts(family, y, units) - misfit
        power, precision = family.power or 0, units / dispersion
        if 1 < power < 2:
            perfect, some = np.zeros(len(y)), np.flatnonzero(y > 0)
            shape = (2 - power) / (power - 1)
            for block in np.array_split(some, len(some) // 4_096 + 1):
                claims = precision[block] * y[block] ** (2 - power) / (2 - power)
                series = _tweedie_series(claims, shape)[0]
                perfect[block] = series - claims * (1 + shape) - np.log(y[block] * units[block])
        elif power == 2:
            perfect = precision * (np.log(precision) - 1) - gammaln(precision) - np.log(y * units)
        else:
            perfect = -np.log(2 * np.pi * dispersion * units * y**power) / 2
        return np.asarray(perfect - misfit / dispersion)


def precision_bins(family: Family, y: Vector, weight: Vector) -> list[tuple[Integers, Vector]]:
    """Return each row's two nearest bins of log(weight * y^(2 - power)), with its share in each.

    A gamma or Tweedie row tells of the dispersion only through that number.
    """
    with np.errstate(divide="ignore"):
        position = np.log(weight * y ** (2 - (family.power or 2))) / _BIN + PRECISION_BINS // 2
    position = np.clip(position, 0, PRECISION_BINS - 1.5)
    below = position.astype(np.intp)
    return [(below, (1 - (position - below)) * (y > 0)), (below + 1, (position - below) * (y > 0))]


def effective_rows(family: Family, binned: Vector, dispersion: float) -> float:
    """Return -2 d(saturated log-likelihood) / d(log dispersion): for the Gaussian, the rows.

    ``binned`` has the training rows' totals of ``precision_bins``.
    """
    used, power = np.flatnonzero(binned), family.power or 2
    precision = np.minimum(np.exp((used - PRECISION_BINS // 2) * _BIN) / dispersion, _NEARLY_NORMAL)
    if power == 2:
        return float(binned[used] @ (2 * precision * (np.log(precision) - digamma(precision))))
    claims, shape = precision / (2 - power), (2 - power) / (power - 1)
    return float(binned[used] @ (2 * (1 + shape) * (_tweedie_series(claims, shape)[1] - claims)))
