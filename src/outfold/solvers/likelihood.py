"""Log-likelihoods as R computes them, and the negative binomial's theta."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaln, digamma, gammaln, xlogy

from outfold.arrays import Vector
from outfold.errors import FitError
from outfold.solvers.families import Family
from outfold.solvers.glm import Problem
from outfold.solvers.solution import Solution

_THETA_RANGE = (1e-6, 1e6)


@dataclass(frozen=True)
class Likelihood:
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
    return np.asarray(2 * total * (gammaln(shape) + shape - shape * np.log(shape)))


def likelihood_of(
    family: Family, y: Vector, mean: Vector, weight: Vector, exposure: Vector | None, rank: float
) -> Likelihood:
    """Return the likelihood of the totals, given rates and weights that include the exposure."""
    with np.errstate(all="ignore"):
        deviance = float(weight @ family.deviance(y, mean))
        pearson = deviance
        if family.power != 0:
            squares = np.square(y - mean)
            pearson = float(weight @ np.where(squares > 0, squares / family.variance(mean)[0], 0))
        value = _log_likelihood(family, y, mean, weight, exposure, deviance)
    parameters = rank + has_dispersion(family)
    if isinstance(value, str) or not np.isfinite(value):
        reason = value if isinstance(value, str) else "the fit is exact or impossible"
        return Likelihood(None, reason, rank, parameters, len(y), deviance, pearson)
    return Likelihood(float(value), None, rank, parameters, len(y), deviance, pearson)


def _is_whole(values: Vector) -> bool:
    return bool(np.abs(values - np.round(values)).max() < 1e-6)


def _log_likelihood(
    family: Family,
    y: Vector,
    mean: Vector,
    weight: Vector,
    exposure: Vector | None,
    deviance: float,
) -> float | str:
    size, total = len(y), weight.sum()
    if family.name == "tweedie":
        return "the Tweedie density has no closed form"
    if family.name == "gaussian":
        return float(np.log(weight).sum() - size * (np.log(2 * np.pi * deviance / size) + 1)) / 2
    if family.name == "gamma":
        shape = total / deviance
        scaled = y * shape / mean
        return float(weight @ (shape * np.log(scaled) - scaled - np.log(y) - gammaln(shape)))
    if family.name == "inverse_gaussian":
        spread = total * (np.log(2 * np.pi * deviance / total) + 1)
        return -float(spread + 3 * weight @ np.log(y)) / 2
    if family.name == "binomial":
        trials = weight if exposure is None else exposure
        events, whole = np.round(trials * y), np.round(trials)
        ways = -np.log1p(whole) - betaln(events + 1, whole - events + 1) if whole.max() > 1 else 0
        density = ways + xlogy(events, mean) + xlogy(whole - events, 1 - mean)
        return float((weight / trials) @ density)
    some = np.flatnonzero(y)  # Most counts are zero, and their terms are simple.
    scale = np.ones(size) if exposure is None else exposure
    counts, prior = y[some] * scale[some], weight[some] / scale[some]
    if len(some) and not _is_whole(counts):
        return "the counts are not whole numbers"
    if family.name == "poisson":
        return float(prior @ (xlogy(counts, counts) - counts - gammaln(counts + 1))) - deviance / 2
    theta = family.theta
    ways = -np.log(counts) - betaln(counts, theta * scale[some])
    of_counts = prior @ (ways + counts * np.log(mean[some] / (mean[some] + theta)))
    return float(of_counts - theta * weight @ np.log1p(mean / theta))


def best_theta(y: Vector, mean: Vector, weight: Vector, exposure: Vector | None) -> float:
    """Return the theta, per unit of exposure, that makes the counts most likely."""
    from scipy.optimize import brentq

    some = np.flatnonzero(y)
    scale = 1.0 if exposure is None else exposure[some]

    def slope(log_theta: float) -> float:
        theta = np.exp(log_theta)
        of_counts = digamma(scale * (y[some] + theta)) - digamma(scale * theta)
        of_all = (mean - y) / (mean + theta) - np.log1p(mean / theta)
        return float(weight[some] @ of_counts + weight @ of_all)

    typical = np.log(max(weight @ y / weight.sum(), 1e-12))
    low, high = np.log(_THETA_RANGE) + typical
    # Counts no more spread than Poisson's have no finite theta.
    if weight @ (np.square(y - mean) - y / (1 if exposure is None else exposure)) <= 0:
        return float(np.exp(high))
    if slope(high) >= 0 or slope(low) <= 0:
        return float(np.exp(high if slope(low) > 0 else low))
    return float(np.exp(brentq(slope, low, high, xtol=1e-11)))


def fit_theta(
    problem: Problem, exposure: Vector | None, solve: Callable[[Problem], Solution]
) -> Problem:
    """Return the problem with theta settled, by improving it and the coefficients in turn."""
    mean = problem.mean(solve(problem))
    for _ in range(100):
        family = Family("negative_binomial", best_theta(problem.y, mean, problem.weight, exposure))
        problem = replace(problem, objective=replace(problem.objective, family=family))
        previous, mean = mean, problem.mean(solve(problem))
        if np.allclose(mean, previous, rtol=1e-7, atol=0):
            return problem
    raise FitError("theta did not converge. Give it, as in negative_binomial(2), or use poisson.")
