"""Distribution families: their deviance, variance and range, and their likelihoods as in R."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import betaln, gammaln, xlog1py, xlogy

from outfold.base.arrays import Mask, Vector, row_blocks
from outfold.base.errors import ModelError, suggest
from outfold.base.serialization import Stored
from outfold.base.threads import map_threads

_POWERS = {"gaussian": 0.0, "poisson": 1.0, "gamma": 2.0, "inverse_gaussian": 3.0}
FAMILIES = (*_POWERS, "binomial", "tweedie", "negative_binomial")

_LARGE_SHAPE = 1e4  # From here Stirling's series is exact, and the plain formula's terms cancel.

_SERIES = np.arange(-32, 33)  # The terms of Tweedie's series that are summed, about its peak.


@dataclass(frozen=True)
class Family(Stored):
    """A family, by name. ``parameter`` is Tweedie's power or the negative binomial's theta."""

    name: str = "gaussian"
    parameter: float | None = None

    is_sum_over_rows: ClassVar[bool] = True
    """Whether each row has a loss of its own. Only then can one row be left out by a formula, rows
    be merged, or a factor's levels be solved for one by one."""

    def __post_init__(self) -> None:
        if self.name not in FAMILIES:
            raise ModelError(f"There is no family {self.name!r}. {suggest(self.name, FAMILIES)}")
        if self.parameter is None:
            return
        if self.name not in ("tweedie", "negative_binomial"):
            raise ModelError(f"The {self.name} family takes no parameter. Write just {self.name}.")
        if self.name == "tweedie" and not (self.parameter == 0 or 1 <= self.parameter <= 10):
            raise ModelError(
                f"The Tweedie power must be 0, or from 1 to 10, not {self.parameter:g}. "
                "For claim costs with zeros, use a power between 1 and 2."
            )
        if self.name == "negative_binomial" and not 0 < self.parameter < np.inf:
            raise ModelError(f"theta must be positive, not {self.parameter:g}. Omit it to fit it.")

    def __str__(self) -> str:
        if self.name == "tweedie":
            return f"tweedie({self.power:g})"
        return self.name if self.parameter is None else f"{self.name}({self.parameter:g})"

    @property
    def power(self) -> float | None:
        """The power of the mean in the variance, for the families that have one."""
        if self.name == "tweedie":
            return 1.5 if self.parameter is None else self.parameter
        if not self.is_fixed:
            return 1.0  # Until theta is known, the family is its Poisson limit.
        return _POWERS.get(self.name)

    @property
    def is_fixed(self) -> bool:
        """Whether no parameter is left to fit, so that the deviances of different fits compare."""
        return self.name != "negative_binomial" or self.parameter is not None

    @property
    def provisional(self) -> "Family":
        """The fixed family that serves before any fit: for an unknown theta, its Poisson limit."""
        return self if self.is_fixed else Family("poisson")

    @property
    def has_single_outcomes(self) -> bool:
        """Whether a response of 0 or 1 is one event or none, which cannot be overdispersed."""
        return self.name == "binomial"

    def sample_size(self, rows: float, events: float) -> float:
        """Return what BIC counts, given the rows and how many have a response other than 0."""
        return rows

    def residual_variance(self, response: Vector) -> float | None:
        """Return that of the working residuals about the mean, unless it is best measured."""
        return None

    @property
    def theta(self) -> float:
        """The negative binomial's theta."""
        return self.parameter or np.inf

    @property
    def default_link(self) -> str:
        """The name of the link used when none is given."""
        return {"gaussian": "identity", "binomial": "logit"}.get(self.name, "log")

    @property
    def response_range(self) -> str:
        """The responses that the family allows, in words."""
        if self.name == "binomial":
            return "from 0 to 1"
        return "above zero" if (self.power or 0) >= 2 else "zero or more"

    def allows(self, response: Vector) -> Mask:
        """Return which responses lie in the family's range."""
        if self.power == 0:
            return np.isfinite(response)
        if self.name == "binomial":
            return (response >= 0) & (response <= 1)
        return response > 0 if (self.power or 0) >= 2 else response >= 0

    def variance(self, mean: Vector) -> Vector:
        """Return the variance function."""
        if (power := self.power) is not None:
            return mean if power == 1 else mean**power
        return mean * (1 - mean if self.name == "binomial" else 1 + mean / self.theta)

    def variance_slope(self, mean: Vector) -> Vector:
        """Return the derivative of the variance function."""
        if (power := self.power) is not None:
            return power * mean ** (power - 1) if power else np.zeros_like(mean)
        return 1 - 2 * mean if self.name == "binomial" else 1 + 2 * mean / self.theta

    def deviance(self, y: Vector, mean: Vector) -> Vector:
        """Return each row's deviance: infinite where the mean is impossible or out of range.

        >>> Family("poisson").deviance(np.array([0.0, 0.0, 1.0]), np.array([0.0, 1.0, 0.0]))
        array([ 0.,  2., inf])
        """
        with np.errstate(all="ignore"):
            if self.power == 0:
                residual = y - mean
                return np.square(residual, out=residual)
            deviance = self._half_deviance(y, mean)
            np.maximum(deviance, 0, out=deviance)
            deviance *= 2
            highest = 1 if self.name == "binomial" else np.finfo(float).max
            if mean.size and not (mean.min() > 0 and mean.max() < highest):
                deviance[(mean < 0) | (mean > highest) | np.isnan(deviance)] = np.inf
                deviance[y == mean] = 0
            return deviance

    def _half_deviance(self, y: Vector, mean: Vector) -> Vector:
        """Return half the deviance, in forms that keep their digits when ``y`` is near ``mean``."""
        half: Vector
        match self.power:
            case 1:
                half, positive = mean - y, np.flatnonzero(y > 0)  # Most counts are zero.
                half[..., positive] += y[positive] * _log_ratio(y[positive], mean[..., positive])
            case 2:
                half = (y - mean) / mean - _log_ratio(y, mean)
            case 3:
                half = 0.5 * (y - mean) ** 2 / (y * mean * mean)
            case None if self.name == "binomial":
                half = xlogy(y, y) + xlog1py(1 - y, -y) - xlogy(y, mean) - xlog1py(1 - y, -mean)
            case None:
                size, positive = self.theta, np.flatnonzero(y > 0)
                half = -size * _log_ratio(y + size, mean + size, y - mean)
                y, mean = y[positive], mean[..., positive]
                odds = _log_ratio(y * (mean + size), mean * (y + size), size * (y - mean))
                half[..., positive] += y * odds
            case p:
                half, positive = mean ** (2 - p) / (2 - p), np.flatnonzero(y > 0)
                y, mean = y[positive], mean[..., positive]
                bend = np.expm1((2 - p) * _log_ratio(y, mean)) - (2 - p) * (y - mean) / mean
                half[..., positive] *= bend / (1 - p)
        return half


@dataclass(frozen=True)
class ProportionalHazards(Family):
    """Cox's model. Given its baseline hazard, each row's event is a Poisson count."""

    name: str = "poisson"

    is_sum_over_rows = False  # Each event is compared with all the rows at risk.

    def __str__(self) -> str:
        return "cox"

    @property
    def has_single_outcomes(self) -> bool:
        return True

    def sample_size(self, rows: float, events: float) -> float:
        return max(events, 1)

    def residual_variance(self, response: Vector) -> float:
        """An early event has a huge residual, which would spoil a measured variance."""
        return float(1 / response.mean())


def _log_ratio(top: Vector, bottom: Vector, difference: Vector | None = None) -> Vector:
    """Return ``log(top / bottom)``, from their ``difference``, which a ratio near 1 would lose."""
    difference = top - bottom if difference is None else difference
    return np.asarray(
        np.copysign(np.log1p(np.abs(difference) / np.minimum(top, bottom)), difference)
    )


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


def weight_sums(weight: Vector) -> Vector:
    """Return the Gaussian ``likelihood_sums`` of a perfect fit, which need no residuals."""
    rest = _constant(Family(), weight, weight, None)
    return np.array([len(weight), weight.sum(), 0.0, 0.0, rest])


def with_squared_error(sums: Vector, squared_error: float) -> Vector:
    """Return the Gaussian ``likelihood_sums``, given ``weight_sums`` and the weighted error."""
    rows, total, _, _, rest = sums
    return np.array([rows, total, squared_error, squared_error, rest])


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
    positive = np.flatnonzero(y > 0)
    y, weight = y[positive], weight[positive]
    units = np.ones(len(y)) if exposure is None else exposure[positive]
    if family.name == "binomial" and exposure is None:
        units = weight  # As in R, the weights of a share count its trials.
    return float((weight / units) @ perfect_counts(family, y, units))


def perfect_counts(family: Family, y: Vector, units: Vector) -> Vector:
    """Return the log probability of each count ``y * units`` at mean ``y``; NaN if not whole."""
    perfect = np.zeros(len(y))
    uncertain = np.flatnonzero((y > 0) & (y < 1) if family.name == "binomial" else y > 0)
    y, units = y[uncertain], units[uncertain]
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
    perfect[uncertain] = np.where(np.abs(counts - np.round(counts)) > 1e-6, np.nan, density)
    return perfect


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
            perfect, positive = np.zeros(len(y)), np.flatnonzero(y > 0)
            shape = (2 - power) / (power - 1)
            for block in np.array_split(positive, len(positive) // 4_096 + 1):
                claims = precision[block] * y[block] ** (2 - power) / (2 - power)
                series = _tweedie_series(claims, shape)
                perfect[block] = series - claims * (1 + shape) - np.log(y[block] * units[block])
        elif power == 2:
            perfect = precision * (np.log(precision) - 1) - gammaln(precision) - np.log(y * units)
        else:
            perfect = -np.log(2 * np.pi * dispersion * units * y**power) / 2
        return np.asarray(perfect - misfit / dispersion)
