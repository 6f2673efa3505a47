"""The negative binomial's theta, by Newton's method on its log at given means."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import digamma

from outfold.base.arrays import Vector
from outfold.base.errors import FitError
from outfold.solvers.problem import Problem
from outfold.solvers.solution import Solution

_RANGE = 1e6  # Theta stays within this factor of the mean response.
_LEAST_MEAN = 1e-12  # It keeps that range above zero when there are no events.
_SETTLED = 1e-7  # A relative change of theta, to match the coefficients' tolerance.
_NEARLY_POISSON = 100  # Times the mean. Such a theta adds only 1% to the variance.
MOST_ROUNDS = 100  # Of improving theta and the coefficients in turn, before giving up.
UNSETTLED = "theta did not converge. Give it, as in negative_binomial(2), or use poisson."


def theta_sums(
    y: Vector, mean: Vector, weight: Vector, exposure: Vector | None, theta: float
) -> Vector:
    """Return sums over rows for ``next_theta``. ``theta`` is infinite before the first step."""
    units = 1.0 if exposure is None else exposure
    excess = weight @ (np.square(y - mean) - y / units)
    if np.isinf(theta):
        return np.array([excess, weight @ np.square(mean), 0.0])
    nonzero, total = np.flatnonzero(y), mean + theta
    scale = 1.0 if exposure is None else exposure[nonzero]
    above, below = scale * (y[nonzero] + theta), scale * theta
    first = weight[nonzero] @ (digamma(above) - digamma(below))
    first += weight @ ((mean - y) / total - np.log1p(mean / theta))
    second = weight[nonzero] @ (scale * (_trigamma(above) - _trigamma(below)))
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
    mean = max(mean, _LEAST_MEAN)
    if excess <= 0:
        following = np.inf
    elif np.isinf(theta):
        following = first / excess
    else:
        bend = first + theta * second
        following = theta * np.exp(np.clip(-first / bend, -1, 1) if bend < 0 else np.sign(first))
    following = float(np.clip(following, mean / _RANGE, mean * _RANGE))
    # Far above the mean, theta hardly moves the fit, and rounding hides its optimum.
    tolerance = _SETTLED * max((following / mean / _NEARLY_POISSON) ** 2, 1)
    return following, theta < np.inf and abs(following / theta - 1) < tolerance


def fit_theta(
    problem: Problem, exposure: Vector | None, solve: Callable[[Problem], Solution]
) -> Problem:
    """Return the problem with theta settled, by improving it and the coefficients in turn.

    A problem whose family is fixed comes back as it is.
    """
    if problem.objective.family.is_fixed:
        return problem
    theta, typical = np.inf, float(problem.weight @ problem.y / problem.weight.sum())
    for _ in range(MOST_ROUNDS):
        sums = theta_sums(problem.y, problem.mean(solve(problem)), problem.weight, exposure, theta)
        theta, settled = next_theta(sums, theta, typical)
        problem = replace(problem, objective=problem.objective.with_theta(theta))
        if settled:
            return problem
    raise FitError(UNSETTLED)
