"""The families' densities."""

import numpy as np
from scipy.special import gammaln

from outfold.arrays import Vector
from outfold.solvers.families import Family
from outfold.solvers.likelihood import has_dispersion, perfect_counts

_SERIES = np.arange(-32, 33)


def _tweedie_series(claims: Vector, shape: float) -> Vector:
    """Return log(sum(z^j / (j! Gamma(j * shape)))) over j >= 1.

    Here z = claims * (claims * shape)^shape, so the terms peak near j = claims. Where they are
    many, every few of them give the sum to ten digits.
    """
    stride = np.maximum(np.floor(np.sqrt(claims / (1 + shape)) / 2.5), 1)[:, None]
    counts = np.maximum(np.round(claims)[:, None], 33 * stride) + stride * _SERIES
    log_z = np.log(claims) + shape * np.log(claims * shape)
    logs = counts * log_z[:, None] - gammaln(counts + 1) - gammaln(counts * shape)
    top = logs.max(axis=1, keepdims=True)
    return np.asarray(np.log(np.exp(logs - top).sum(axis=1) * stride[:, 0]) + top[:, 0])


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
                series = _tweedie_series(claims, shape)
                perfect[block] = series - claims * (1 + shape) - np.log(y[block] * units[block])
        elif power == 2:
            perfect = precision * (np.log(precision) - 1) - gammaln(precision) - np.log(y * units)
        else:
            perfect = -np.log(2 * np.pi * dispersion * units * y**power) / 2
        return np.asarray(perfect - misfit / dispersion)
