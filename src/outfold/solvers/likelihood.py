"""Log-likelihoods as R computes them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, gammaln, xlogy

from outfold.arrays import Vector, row_blocks
from outfold.solvers.families import Family
from outfold.stored import Stored
from outfold.threads import map_threads

_LARGE_SHAPE = 1e4  # From here Stirling's series is exact, and the plain formula's terms cancel.


@dataclass(frozen=True)
class Likelihood(Stored):
    """What AIC, BIC and likelihood-ratio tests need from one fit.

    ``log_likelihood`` is None, with a ``reason``, where it is not defined. ``parameters`` counts
    any dispersion or theta; ``rank`` does not. ``deviance`` and ``pearson`` are weighted sums.
    """

    log_likelihood: float | None
    reason: str | None
    rank: float
    parameters: float
    rows: int
    deviance: float
    pearson: float

    def criterion(self, by: str) -> float | None:
        """Return the AIC or the BIC."""
        if self.log_likelihood is None:
            return None
        cost = 2.0 if by == "aic" else float(np.log(self.rows))
        return cost * self.parameters - 2 * self.log_likelihood


def has_dispersion(family: Family) -> bool:
    """Return whether the family's scale is estimated."""
    return family.name in ("gaussian", "gamma", "inverse_gaussian", "tweedie")


def misfit(family: Family, deviance: Vector, rows: int, total: float) -> Vector:
    """Return -2 log-likelihood, up to a constant, from the deviance and the total weight.

    For Tweedie it is the extended quasi-likelihood.
    """
    if not has_dispersion(family):
        return deviance
    deviance = np.maximum(deviance, 1e-300)
    if family.name != "gamma":
        return (total if family.name == "inverse_gaussian" else rows) * np.log(deviance)
    shape = total / deviance
    exact = gammaln(shape) + shape - shape * np.log(shape)
    stirling = np.log(2 * np.pi / shape) / 2 + 1 / (12 * shape)
    return np.asarray(2 * total * (np.where(shape < _LARGE_SHAPE, exact, stirling) + 0.5))


def likelihood_sums(
    family: Family, y: Vector, mean: Vector, weight: Vector, exposure: Vector | None
) -> Vector:
    """Return sums that add across sets of rows, for ``likelihood_from``.

    The likelihood is of the totals, given rates and weights that include the exposure.
    """

    def of_block(rows: slice) -> Vector:
        held = None if exposure is None else exposure[rows]
        return _block_sums(family, y[rows], mean[rows], weight[rows], held)

    return np.asarray(np.sum(map_threads(of_block, row_blocks(len(y)), 4 * len(y)), axis=0))


def _block_sums(
    family: Family, y: Vector, mean: Vector, weight: Vector, exposure: Vector | None
) -> Vector:
    with np.errstate(all="ignore"):
        pearson = deviance = weight @ family.deviance(y, mean)
        if family.power != 0:
            squares = np.square(y - mean)
            pearson = weight @ np.divide(squares, family.variance(mean), squares, where=squares > 0)
        rest = _constant(family, y, weight, exposure)
    return np.array([len(y), weight.sum(), deviance, pearson, rest])


def least_squares_sums(weight: Vector, deviance: float) -> Vector:
    """Return ``likelihood_sums`` for the Gaussian family, which needs no residuals."""
    rest = _constant(Family(), weight, weight, None)
    return np.array([len(weight), weight.sum(), deviance, deviance, rest])


def likelihood_from(family: Family, sums: Vector, rank: float) -> Likelihood:
    """Return the likelihood of a fit with the given rank."""
    rows, total, deviance, pearson, rest = sums.tolist()
    with np.errstate(all="ignore"):
        value = rest - float(misfit(family, np.array(deviance), rows, total)) / 2
    if family.name in ("gaussian", "inverse_gaussian"):
        count = rows if family.name == "gaussian" else total
        value -= count * (np.log(2 * np.pi / count) + 1) / 2
    reason = None
    if family.name == "tweedie":
        reason = "the Tweedie density has no closed form"
    elif np.isnan(rest):
        reason = "the counts are not whole numbers"
    elif not np.isfinite(value) or (has_dispersion(family) and not deviance):
        reason = "the fit is exact or impossible"
    parameters = rank + has_dispersion(family)
    known = None if reason else float(value)
    return Likelihood(known, reason, rank, parameters, int(rows), deviance, pearson)


def _constant(family: Family, y: Vector, weight: Vector, exposure: Vector | None) -> float:
    """Return the part of the log-likelihood that no fit changes; NaN if counts are not whole."""
    if family.name in ("gaussian", "tweedie"):
        return 0.0 if (weight == 1).all() else float(np.log(weight).sum()) / 2
    if family.name in ("gamma", "inverse_gaussian"):
        return -float(weight @ np.log(y)) * (1 if family.name == "gamma" else 1.5)
    # The rest is the likelihood of a perfect fit, to which a count of zero adds nothing.
    some = np.flatnonzero(y > 0)
    y, weight = y[some], weight[some]
    units = np.ones(len(y)) if exposure is None else exposure[some]
    if family.name == "binomial" and exposure is None:
        units = weight  # As in R, the weights of a share count its trials.
    return float((weight / units) @ perfect_counts(family, y, units))


def perfect_counts(family: Family, y: Vector, units: Vector) -> Vector:
    """Return the log probability of each count ``y * units`` at mean ``y``; NaN if not whole."""
    perfect = np.zeros(len(y))
    some = np.flatnonzero((y > 0) & (y < 1) if family.name == "binomial" else y > 0)
    y, units = y[some], units[some]
    counts = y * units
    if family.power == 1:
        density = xlogy(counts, counts) - counts - gammaln(counts + 1)
    elif family.name == "binomial":
        ways = -np.log1p(units) - betaln(counts + 1, units - counts + 1)
        density = ways + xlogy(counts, y) + xlogy(units - counts, 1 - y)
    else:
        size = family.theta * units
        ways = -np.log(counts) - betaln(counts, size)
        density = ways - counts * np.log1p(size / counts) - size * np.log1p(counts / size)
    perfect[some] = np.where(np.abs(counts - np.round(counts)) > 1e-6, np.nan, density)
    return perfect
