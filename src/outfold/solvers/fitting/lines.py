"""A GLM of an intercept and at most one slope, as calibration fits many times over.

Predictions are usually close to calibrated, so a few plain Newton steps from there reach the fit.
Where they do not, ``fit_glm`` decides.
"""

import numpy as np

from outfold.base.arrays import Vector
from outfold.solvers.fitting.glm import fit_glm
from outfold.solvers.matrices.design import Design
from outfold.solvers.objective import Objective
from outfold.solvers.problem import Problem

_MOST_STEPS = 7  # Enough from a start that is off by 1. Separated rows would take steps for ever.
_LAST_STEP = 1e-6  # On the link's scale. The error that it leaves is about its square.


def fit_line(
    x: Vector, y: Vector, weight: Vector, objective: Objective, slope: float | None
) -> tuple[float, float] | None:
    """Return the intercept and slope of ``y`` on ``x``, or None if the best fit is infinite.

    ``x`` has predictions on the link's scale. A ``slope`` that is given is held fixed.
    """
    centre = float(x.mean())
    x = x - centre
    start = np.array([centre, 1.0] if slope is None else [centre * slope])
    offset = None if slope is None else slope * x
    design = Design.of_columns(x[None][: slope is None], intercept=True)
    problem = Problem(design, y, weight, offset, objective)
    if (coefficients := _newton(problem, x, start)) is None:
        if (solution := fit_glm(problem)).limits:
            return None
        coefficients = solution.coefficients
    slope = float(coefficients[1]) if slope is None else slope
    return float(coefficients[0]) - slope * centre, slope


@np.errstate(all="ignore")
def _newton(problem: Problem, x: Vector, start: Vector) -> Vector | None:
    """Return the coefficients where full steps come to rest, or None if they do not."""
    objective, coefficients = problem.objective, start
    if not (objective.link.unitless and objective.has_positive_curvature):
        return None
    columns = np.array([np.ones(len(x)), x][: len(start)])
    weighted, reach = columns * problem.weight, np.abs(columns).max(axis=1)
    for _ in range(_MOST_STEPS):
        eta = problem.with_offset(coefficients @ columns)
        score, curvature = objective.score_and_curvature(problem.y, eta)
        try:
            step = np.linalg.solve((weighted * curvature) @ columns.T, weighted @ score)
        except np.linalg.LinAlgError:
            return None
        coefficients = coefficients + step
        if np.abs(step) @ reach < _LAST_STEP:
            return coefficients
    return None
