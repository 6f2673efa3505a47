"""Standard errors that allow for how much the folds' fits differ from each other.

These rules are this project's own, with constants chosen by simulation. V is the variance of the
mean held-out loss were its units (rows or groups) independent.
"""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.inference.intervals import StandardError, fold_variance, on_units
from outfold.inference.sums import Influences


class Instability(NamedTuple):
    """How the folds' fits differ on the same rows, in units of the variance of a mean.

    ``disagreement`` is how much they do, ``covariance`` how that ties the folds together, and
    ``overall`` the variance of their losses on all rows.
    """

    disagreement: float
    covariance: float
    overall: float

    @classmethod
    def of(cls, tables: Matrix, shares: Matrix) -> "Instability":
        """Return the average over repeats.

        ``tables[r, k, j]`` is the loss on fold j of the fit that lacks fold k, over the total
        weight; ``shares[r, j]`` is fold j's share of that.

        From each table, the held-out losses' optimism and the effects of each fold and each fit
        are taken out, which leaves residuals R. For K folds, with c = K / (K - 2):

            disagreement = c * sum over all j and k of R[k, j]^2
            covariance   = c * sum over j != k of R[k, j] R[j, k]
            overall      = the variance over k of the sum over j of tables[k, j]

        >>> table = np.array([[[3, -2, 1, 4], [2, -1, 0, 5], [1, -2, 1, 3], [2, 0, -1, 5]]]) / 8
        >>> [round(value, 6) for value in Instability.of(table, np.full((1, 4), 0.25))]
        [0.188802, 0.085286, 0.035156]
        """
        count = tables.shape[1]
        trace = np.trace(tables, axis1=1, axis2=2)
        optimism = trace - (tables.sum(axis=(1, 2)) - trace) / (count - 1)
        residuals = tables - np.eye(count) * (optimism[:, None] * shares)[:, None]
        residuals -= residuals.mean(axis=1, keepdims=True)
        residuals -= shares[:, None] * residuals.sum(axis=2, keepdims=True)
        crossed = residuals * residuals.transpose(0, 2, 1) * (1 - np.eye(count))
        overall = float(tables.sum(axis=2).var(axis=1, ddof=1).mean())
        if count == 2:  # Two folds cannot show these, so they are taken at their worst.
            return cls(np.inf, 0.0, overall)
        scale = count / (count - 2) / len(tables)
        return cls(scale * float(np.square(residuals).sum()), scale * float(crossed.sum()), overall)


UNKNOWN_INSTABILITY = Instability(np.inf, 0.0, 0.0)


def by_table(
    repeats: Sequence[Influences], instability: Instability, df: float | None = None
) -> StandardError:
    """Return the standard error of a difference, or of a ranking metric.

        se^2 = V + min(disagreement, max(V, covariance)) + min(overall, V)

    So stable models get about the units' own variance, and unstable ones twice that.

    >>> from outfold.inference.sums import LossUnits
    >>> gaps, units = np.array([1.0, 2, -1, 0, 3, -2, 1, 4]), LossUnits(None, np.arange(8), None)
    >>> instability = Instability(0.188802, 0.085286, 0.035156)
    >>> round(by_table([Influences.of(gaps, units, 1.0, 8)], instability).half_width(0.95), 5)
    2.25808
    """
    variance = _variance(repeats)
    shared = min(instability.disagreement, max(variance, instability.covariance))
    se = sqrt(variance + shared + bounded_by_units(instability.overall, variance))
    return StandardError(se, df) if df else on_units(se, repeats[0])


def _variance(repeats: Sequence[Influences]) -> float:
    return float(np.mean([units.variance for units in repeats]))


def bounded_by_units(overall: float, variance: float) -> float:
    """Return the variance of the fits' losses on all rows, held to at most the units' variance.

    Those losses are mostly of training rows. Where tuning or early stopping varies the fits'
    complexity, they vary many times more than the error on new rows does.
    """
    return min(overall, variance)


def of_resamples(repeats: Sequence[Influences], overall: Vector) -> StandardError:
    """Return the bootstrap's standard error of a difference, or of a ranking metric.

    ``overall`` has each resample's fit's value on all rows, or NaN where that is unknown. With B
    the variance of those values, se^2 = V + 2 min(B, V).
    """
    variance, known = _variance(repeats), overall[np.isfinite(overall)]
    between = float(known.var(ddof=1)) if len(known) > 1 else np.inf
    se = sqrt(variance + 2 * bounded_by_units(between, variance))
    return on_units(se, repeats[0])


def without_table(repeats: Sequence[Influences], fold_means: Vector) -> StandardError:
    """Return the standard error from the units' variance and the folds', if no table was kept.

    For k folds' means of variance s^2, se^2 = V + s^2 / (k - 1), on 2 k - 2 degrees of freedom.
    """
    variance = _variance(repeats)
    between, count = fold_variance(fold_means, len(repeats))
    if count < 2:
        return on_units(sqrt(variance), repeats[0])
    return StandardError(sqrt(variance + between / (count - 1)), 2 * count - 2)
