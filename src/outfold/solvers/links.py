"""Link functions: between the mean and the linear predictor."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from outfold.arrays import Vector
from outfold.errors import ModelError, suggest
from outfold.stored import Stored

LINKS = ("identity", "log", "logit", "probit", "cloglog", "inverse", "sqrt")
PROBABILITY_LINKS = ("logit", "probit", "cloglog")


@dataclass(frozen=True)
class Link(Stored):
    """A link, by name."""

    name: str

    def __post_init__(self) -> None:
        if self.name not in LINKS:
            raise ModelError(f"There is no link {self.name!r}. {suggest(self.name, LINKS)}")

    @property
    def unitless(self) -> bool:
        """Whether steps in the linear predictor mean the same in any unit of the response."""
        return self.name == "log" or self.name in PROBABILITY_LINKS

    @property
    def is_decreasing(self) -> bool:
        """Whether the mean falls as the linear predictor rises."""
        return self.name == "inverse"

    def predictor(self, mean: Vector) -> Vector:
        """Return the linear predictor that gives ``mean``."""
        match self.name:
            case "identity":
                return mean
            case "log":
                return np.log(mean)
            case "logit":
                return np.asarray(special.logit(mean))
            case "probit":
                return np.asarray(special.ndtri(mean))
            case "cloglog":
                return np.log(-np.log1p(-mean))
            case "inverse":
                return 1 / mean
        return np.sqrt(mean)

    def mean(self, eta: Vector) -> Vector:
        """Return the mean at the linear predictor ``eta``, which may be infinite."""
        with np.errstate(over="ignore", divide="ignore"):
            match self.name:
                case "identity":
                    return eta
                case "log":
                    return np.exp(eta)
                case "logit":
                    return np.asarray(special.expit(eta))
                case "probit":
                    return np.asarray(special.ndtr(eta))
                case "cloglog":
                    return -np.expm1(-np.exp(eta))
                case "inverse":
                    return 1 / eta
            return eta * eta

    def derivatives(self, eta: Vector, mean: Vector) -> tuple[Vector, Vector]:
        """Return the mean's first two derivatives, for links other than the probability links."""
        match self.name:
            case "identity":
                return np.ones_like(eta), np.zeros_like(eta)
            case "log":
                return mean, mean
            case "inverse":
                return -mean * mean, 2 * mean**3
        return 2 * eta, np.full_like(eta, 2.0)

    def tails(self, eta: Vector) -> tuple[Vector, Vector, Vector, Vector]:
        """Return log p, log(1 - p), p'/p and p'/(1 - p), accurate far into both tails."""
        if self.name == "logit":
            small = np.exp(-np.abs(eta))
            log_large, large = -np.log1p(small), 1 / (1 + small)
            positive, small = eta >= 0, small * large
            return (
                log_large + np.minimum(eta, 0),
                log_large - np.maximum(eta, 0),
                np.where(positive, small, large),
                np.where(positive, large, small),
            )
        if self.name == "probit":
            log_p, log_q = special.log_ndtr(eta), special.log_ndtr(-eta)
            log_density = -0.5 * (eta * eta + np.log(2 * np.pi))
            return log_p, log_q, np.exp(log_density - log_p), np.exp(log_density - log_q)
        rate = np.exp(np.clip(eta, -700, 600))
        return np.log(-np.expm1(-rate)), -rate, rate / np.expm1(np.minimum(rate, 1e4)), rate

    def tail_curvatures(self, eta: Vector, up: Vector, down: Vector) -> tuple[Vector, Vector]:
        """Return minus the second derivatives of log p and log(1 - p), given their slopes."""
        if self.name == "logit":
            return up * down, up * down
        if self.name == "probit":
            return up * (up + eta), down * (down - eta)
        return up * (up + down - 1), down
