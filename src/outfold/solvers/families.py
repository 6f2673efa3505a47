"""Distribution families: their deviance, variance and range."""

from dataclasses import dataclass

import numpy as np
from scipy.special import xlog1py, xlogy

from outfold.arrays import Mask, Vector
from outfold.errors import ModelError, suggest
from outfold.stored import Stored

_POWERS = {"gaussian": 0.0, "poisson": 1.0, "gamma": 2.0, "inverse_gaussian": 3.0}
FAMILIES = (*_POWERS, "binomial", "tweedie", "negative_binomial")


@dataclass(frozen=True)
class Family(Stored):
    """A family, by name. ``parameter`` is Tweedie's power or the negative binomial's theta."""

    name: str = "gaussian"
    parameter: float | None = None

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
        if self.fits_theta:
            return 1.0  # Until theta is known, the family is its Poisson limit.
        return _POWERS.get(self.name)

    @property
    def fits_theta(self) -> bool:
        """Whether this is the negative binomial with theta still to be fitted."""
        return self.name == "negative_binomial" and self.parameter is None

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
                half, some = mean - y, np.flatnonzero(y > 0)  # Most counts are zero.
                half[..., some] += y[some] * _log_ratio(y[some], mean[..., some])
            case 2:
                half = (y - mean) / mean - _log_ratio(y, mean)
            case 3:
                half = 0.5 * (y - mean) ** 2 / (y * mean * mean)
            case None if self.name == "binomial":
                half = xlogy(y, y) + xlog1py(1 - y, -y) - xlogy(y, mean) - xlog1py(1 - y, -mean)
            case None:
                size, some = self.theta, np.flatnonzero(y > 0)
                half = -size * _log_ratio(y + size, mean + size, y - mean)
                y, mean = y[some], mean[..., some]
                odds = _log_ratio(y * (mean + size), mean * (y + size), size * (y - mean))
                half[..., some] += y * odds
            case p:
                half, some = mean ** (2 - p) / (2 - p), np.flatnonzero(y > 0)
                y, mean = y[some], mean[..., some]
                bend = np.expm1((2 - p) * _log_ratio(y, mean)) - (2 - p) * (y - mean) / mean
                half[..., some] *= bend / (1 - p)
        return half


def _log_ratio(top: Vector, bottom: Vector, difference: Vector | None = None) -> Vector:
    """Return ``log(top / bottom)``, from their ``difference``, which a ratio near 1 would lose."""
    difference = top - bottom if difference is None else difference
    return np.asarray(
        np.copysign(np.log1p(np.abs(difference) / np.minimum(top, bottom)), difference)
    )
