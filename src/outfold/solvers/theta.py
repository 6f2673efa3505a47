"""The negative binomial's theta, per unit of exposure, by maximum likelihood."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import digamma

from outfold.arrays import Vector
from outfold.errors import FitError
from outfold.solvers.problem import Problem
from outfold.solvers.solution import Solution

_RANGE = 1e6  # Theta stays within this factor of the mean response.
MOST_ROUNDS = 100
UNSETTLED = "theta did not converge. Give it, as in negative_binomial(2), or use poisson."


def theta_sums(
    y: Vector, mean: Vector, weight: Vector, exposure: Vector | None, theta: float
) -> Vector:
    """Return sums over rows for ``next_theta``. ``theta`` is infinite before the first step."""
    units = 1.0 if exposure is None else exposure
    excess = weight @ (np.square(y - mean) - y / units)
    if np.isinf(theta):
        return np.array([excess, weight @ np.square(mean), 0.0])
    some, total = np.flatnonzero(y), mean + theta
    scale = 1.0 if exposure is None else exposure[some]
    above, below = scale * (y[some] + theta), scale * theta
    first = weight[some] @ (digamma(above) - digamma(below))
    first += weight @ ((mean - y) / total - np.log1p(mean / theta))
    second = weight[some] @ (scale * (_trigamma(above) - _trigamma(below)))
    second += weight @ (mean / (theta * total) - (mean - y) / np.square(total))
    return np.array([excess, first, second])


def _trigamma(x: Any) -> Any:
    """Return the trigamma function to five digits, which is enough to steer the steps."""
    far = 1 / (x + 3)
    series = far * (1 + far * (1 / 2 + far * (1 / 6 - far * far / 30)))
    return series + x**-2.0 + (x + 1) ** -2.0 + (x + 2) ** -2.0


def next_theta(sums: Vector, theta: float, mean: float) -> tuple[float, bool]:
    """Return theta after one Newton step on its log, and whether it has settled.

    The first step is to the moment estimate. Counts that are no more spread than Poisson's have
    no finite theta, and get the top of the range.
    """
    excess, first, second = sums.tolist()
    mean = max(mean, 1e-12)
    if excess <= 0:
        following = np.inf
    elif np.isinf(theta):
        following = first / excess
    else:
        bend = first + theta * second
        following = theta * np.exp(np.clip(-first / bend, -1, 1) if bend < 0 else np.sign(first))
    following = float(np.clip(following, mean / _RANGE, mean * _RANGE))
    # Far above the mean, theta hardly moves the fit, and rounding hides its optimum.
    return following, abs(following / theta - 1) < 1e-7 * max(
        (following / mean / 100) ** 2, 1
    ) and theta < np.inf


def fit_theta(
    problem: Problem, exposure: Vector | None, solve: Callable[[Problem], Solution]
) -> Problem:
    """Return the problem with theta settled, by improving it and the coefficients in turn."""
    theta, typical = np.inf, float(problem.weight @ problem.y / problem.weight.sum())
    for _ in range(MOST_ROUNDS):
        sums = theta_sums(problem.y, problem.mean(solve(problem)), problem.weight, exposure, theta)
        theta, settled = next_theta(sums, theta, typical)
        problem = replace(problem, objective=problem.objective.with_theta(theta))
        if settled:
            return problem
    raise FitError(UNSETTLED)
