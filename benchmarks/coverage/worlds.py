"""Simulated data, each with the exact risk of any linear predictor."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln, xlogy


def columns(x, **others):
    return {f"x{j}": own for j, own in enumerate(x.T)} | others


@dataclass(frozen=True)
class Linear:
    """Standard normal predictors and noise of variance 1. The last slope is sqrt(signal / rows).

    With ``groups``, half the variance of each predictor and of the noise is shared in a group.
    ``serial`` is the noise's autocorrelation, and ``tails`` its Student degrees of freedom.
    """

    rows: int
    predictors: int
    signal: float | None = None
    tails: int | None = None
    groups: int | None = None
    unequal: bool = False
    serial: float = 0.0

    @cached_property
    def truth(self):
        last = 1.0 if self.signal is None else np.sqrt(self.signal / self.rows)
        return np.array([0.0, *np.ones(self.predictors - 1), last])

    def draw(self, rng):
        values, roles = rng.normal(size=(self.rows, self.predictors + 1)), {}
        if self.tails:
            values[:, -1] = rng.standard_t(self.tails, self.rows) * np.sqrt(1 - 2 / self.tails)
        if self.groups:
            group = np.arange(self.rows) % self.groups
            if self.unequal:
                shares = rng.lognormal(0, 1, self.groups)
                group[self.groups :] = rng.choice(
                    self.groups, self.rows - self.groups, p=shares / shares.sum()
                )
            shared = rng.normal(size=(self.groups, self.predictors + 1))
            values, roles = (values + shared[group]) / np.sqrt(2), {"group": group}
        x, noise = values[:, :-1], values[:, -1]
        if self.serial:
            for at in range(1, self.rows):
                noise[at] = self.serial * noise[at - 1] + np.sqrt(1 - self.serial**2) * noise[at]
            roles = {"time": np.arange(self.rows)}
        return columns(x, y=x @ self.truth[1:] + noise), roles

    def risk(self, coefficients):
        return 1 + np.square(coefficients - self.truth).sum(axis=-1)


@dataclass(frozen=True)
class Claims:
    """Poisson counts with a mean rate of 0.1, and exposure uniform from 0.05 to 1."""

    rows: int
    predictors: int = 5

    @cached_property
    def truth(self):
        slopes = np.array([0.3, 0.3, 0.3, *np.zeros(self.predictors - 4), 0.1])
        return np.append(np.log(0.1) - slopes @ slopes / 2, slopes)

    def draw(self, rng):
        x, years = rng.normal(size=(self.rows, self.predictors)), rng.uniform(0.05, 1, self.rows)
        y = rng.poisson(years * np.exp(self.truth[0] + x @ self.truth[1:]))
        return columns(x, y=y), {"exposure": years, "family": "poisson"}

    @cached_property
    def least_risk(self):
        """The true model's deviance per unit of exposure, by quadrature."""
        normal, chance = np.polynomial.hermite_e.hermegauss(40)
        uniform, share = np.polynomial.legendre.leggauss(60)
        rate = np.exp(self.truth[0] + np.linalg.norm(self.truth[1:]) * normal)
        mean, y = np.outer(rate, 0.525 + 0.475 * uniform), np.arange(120)[:, None, None]
        deviance = 2 * (xlogy(y, y / mean) - y + mean)
        expected = (np.exp(xlogy(y, mean) - mean - gammaln(y + 1)) * deviance).sum(axis=0)
        return chance @ expected @ share / chance.sum() / share.sum() / 0.525

    def risk(self, coefficients):
        fitted = np.exp(coefficients[..., 0] + np.square(coefficients[..., 1:]).sum(axis=-1) / 2)
        log_ratio = (self.truth - coefficients) @ np.append(1, self.truth[1:])
        return self.least_risk + 2 * (0.1 * (log_ratio - 1) + fitted)


@dataclass(frozen=True)
class Events:
    """A logistic response with an intercept of -1, and slopes of 0.3."""

    rows: int
    predictors: int = 3

    @cached_property
    def truth(self):
        return np.append(-1.0, np.full(self.predictors, 0.3))

    def draw(self, rng):
        x = rng.normal(size=(self.rows, self.predictors))
        y = rng.logistic(size=self.rows) < self.truth[0] + x @ self.truth[1:]
        return columns(x, y=y.astype(int)), {"family": "binomial"}
