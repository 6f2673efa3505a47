"""Link functions, and a GLM's half deviance as a function of the linear predictor."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.special import xlogy

from outfold.base.arrays import Vector
from outfold.base.errors import ModelError, suggest
from outfold.base.serialization import Stored
from outfold.solvers.families import Family, ProportionalHazards

LINKS = ("identity", "log", "logit", "probit", "cloglog", "inverse", "sqrt")
PROBABILITY_LINKS = ("logit", "probit", "cloglog")
RATIO_LINKS = ("log", "logit", "cloglog")
"""Under these, the exponential of an effect is a ratio: of means, of odds or of hazards."""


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


@dataclass(frozen=True)
class Objective(Stored):
    """A family with a link. Callers silence floating-point warnings: bad steps give infinity."""

    family: Family
    link: Link

    def __post_init__(self) -> None:
        if self.link.name in PROBABILITY_LINKS and self.family.name != "binomial":
            raise ModelError(
                f"The {self.link.name} link gives probabilities, so it does not suit the "
                f"{self.family} family. Use the binomial family, or the log link."
            )

    @property
    def is_least_squares(self) -> bool:
        """Whether the objective is the squared residual."""
        return self.family.power == 0 and self.link.name == "identity"

    @property
    def is_cox(self) -> bool:
        """Whether it is Cox's. Its terms by row hold only at a predictor ``with_baseline``."""
        return isinstance(self.family, ProportionalHazards)

    @property
    def is_canonical(self) -> bool:
        """Whether the curvature does not depend on the response."""
        if self.family.name == "binomial":
            return self.link.name == "logit"
        return (self.family.power, self.link.name) in ((0, "identity"), (1, "log"), (2, "inverse"))

    @property
    def is_convex(self) -> bool:
        """Whether a local optimum is sure to be the global one."""
        power, link = self.family.power, self.link.name
        if power is None:
            return link != "inverse" if self.family.name == "binomial" else link == "log"
        return {
            "log": 1 <= power <= 2,
            "identity": power <= 1,
            "sqrt": 1 <= power <= 1.5,
            "inverse": 2 <= power <= 3,
        }[link]

    @property
    def has_positive_curvature(self) -> bool:
        """Whether every row's loss is defined and strictly convex for any linear predictor."""
        if self.link.name in PROBABILITY_LINKS:
            return True
        return self.link.name == "log" and self.is_convex and self.family.name != "binomial"

    @property
    def is_linear_in_response(self) -> bool:
        """Whether ``terms`` are, so that rows with one predictor count only through their mean."""
        under_log = self.log_power is not None or self.log_theta is not None
        return (under_log or self.link.name in PROBABILITY_LINKS) and self.family.is_sum_over_rows

    @property
    def log_power(self) -> float | None:
        """The variance power, if the link is the log: then the terms are plain exponentials."""
        return self.family.power if self.link.name == "log" else None

    @property
    def log_theta(self) -> float | None:
        """The log of the negative binomial's theta, if it is known and the link is the log."""
        known = self.family.name == "negative_binomial" and self.family.is_fixed
        return float(np.log(self.family.theta)) if known and self.link.name == "log" else None

    def with_theta(self, theta: float) -> "Objective":
        """Return the negative binomial with this link."""
        return Objective(Family("negative_binomial", theta), self.link)

    def edge(self, y: Vector) -> Vector:
        """Return -1 or 1 for rows best fitted by an infinite predictor of that sign, else 0."""
        if not self.link.unitless:
            return np.zeros_like(y)
        edge = np.where(y <= 0, -1.0, 0.0)
        return edge if self.link.name == "log" else edge + (y >= 1)

    def constant(self, y: Vector) -> Vector:
        """Return the part of the half deviance that ``terms`` leaves out."""
        if self.link.name in PROBABILITY_LINKS:
            return np.asarray(xlogy(y, y) + xlogy(1 - y, 1 - y))
        if self.log_theta is not None:
            ratio = y / self.family.theta
            return np.asarray(xlogy(y, ratio) - (y + self.family.theta) * np.log1p(ratio))
        match self.log_power:
            case None:
                return np.zeros_like(y)
            case 1:
                return y * np.log(y, out=np.zeros_like(y), where=y > 0) - y
            case 2:
                return -np.log(y) - 1
            case power:
                return y ** (2 - power) / ((1 - power) * (2 - power))

    def terms(self, y: Vector, eta: Vector) -> tuple[Vector, Vector]:
        """Return the half deviance, up to ``constant``, and minus its slope (the score)."""
        if self.link.name in PROBABILITY_LINKS:
            log_p, log_q, up, down = self.link.tails(eta)
            return -(y * log_p + (1 - y) * log_q), y * up - (1 - y) * down
        if (power := self.log_power) is not None:
            observed, expected = self._exponentials(y, eta, power)
            first = -y * eta if power == 1 else observed / (power - 1)
            second = eta if power == 2 else expected / (2 - power)
            return first + second, observed - expected
        if self.log_theta is not None:  # As y events and theta failures, at these log odds.
            log_p, log_q, failure, event = Link("logit").tails(eta - self.log_theta)
            return -y * log_p - self.family.theta * log_q, y * failure - self.family.theta * event
        mean = self.link.mean(eta)
        half = 0.5 * self.family.deviance(y, mean)
        if self.link.name == "sqrt":
            half[eta <= 0] = np.inf
        slope = self.link.derivatives(eta, mean)[0]
        return half, (y - mean) * slope / self.family.variance(mean)

    def curvature(self, y: Vector, eta: Vector, *, expected: bool = False) -> Vector:
        """Return the half deviance's second derivative, or its (never negative) expectation."""
        if self.link.name in PROBABILITY_LINKS:
            _, _, up, down = self.link.tails(eta)
            if expected:
                return up * down
            of_events, of_others = self.link.tail_curvatures(eta, up, down)
            return y * of_events + (1 - y) * of_others
        if (power := self.log_power) is not None:
            observed, fisher = self._exponentials(y, eta, power)
            return (
                fisher if expected or power == 1 else (power - 1) * observed + (2 - power) * fisher
            )
        mean = self.link.mean(eta)
        slope, bend = self.link.derivatives(eta, mean)
        variance, variance_slope = self.family.variance(mean), self.family.variance_slope(mean)
        fisher = slope * slope / variance
        if expected:
            return fisher
        return fisher - (y - mean) * (bend - fisher * variance_slope) / variance

    def score_and_information(self, y: Vector, eta: Vector) -> tuple[Vector, Vector]:
        """Return the score and the expected curvature, without the cost of the deviance."""
        if self.is_least_squares:
            return y - eta, np.ones_like(eta)
        if (power := self.log_power) is not None:
            observed, expected = self._exponentials(y, eta, power)
            return observed - expected, expected
        if self.link.name in PROBABILITY_LINKS:
            _, _, up, down = self.link.tails(eta)
            return y * up - (1 - y) * down, up * down
        return self.terms(y, eta)[1], self.curvature(y, eta, expected=True)

    def score_and_curvature(self, y: Vector, eta: Vector) -> tuple[Vector, Vector]:
        """Return the score and the curvature: as expected, where it might be negative."""
        if self.is_canonical or not self.has_positive_curvature:
            return self.score_and_information(y, eta)
        return self.terms(y, eta)[1], self.curvature(y, eta)

    def curvature_derivative(self, y: Vector, eta: Vector, *, expected: bool = False) -> Vector:
        """Return the derivative of ``curvature`` in the linear predictor."""
        if self.log_power == 1:
            return np.exp(eta)
        step = 1e-4 if self.link.unitless else 1e-4 * np.abs(eta) + 1e-300
        above, below = (self.curvature(y, eta + move, expected=expected) for move in (step, -step))
        return (above - below) / (2 * step)

    @staticmethod
    def _exponentials(y: Vector, eta: Vector, power: float) -> tuple[Vector, Vector]:
        if power == 1:
            return y, np.exp(eta)
        observed = y * np.exp((1 - power) * eta)
        return observed, np.ones_like(eta) if power == 2 else np.exp((2 - power) * eta)


COX = Objective(ProportionalHazards(), Link("log"))
