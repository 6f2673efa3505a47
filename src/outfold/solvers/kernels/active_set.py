"""A compiled active-set method for a quadratic with an elastic-net penalty.

It solves exactly on the nonzero coefficients, with a Cholesky factor that is updated as columns
enter and leave. Unlike coordinate descent, it does not slow down when columns are correlated.
"""

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.solvers.kernels.compiling import kernel


@kernel
def _forward(lower: Matrix, count: int, right: Vector) -> None:
    for i in range(count):
        total = 0.0
        for j in range(i):
            total += lower[i, j] * right[j]
        right[i] = (right[i] - total) / lower[i, i]


@kernel
def _append(gram: Matrix, ridge: float, order: Integers, lower: Matrix, count: int) -> None:
    column, row = order[count], lower[count]
    for i in range(count):
        row[i] = gram[column, order[i]]
    _forward(lower, count, row)
    pivot = gram[column, column] + ridge
    for i in range(count):
        pivot -= row[i] * row[i]
    # An aliased column gets a tiny pivot, so the next step swaps it for one of its aliases.
    row[count] = np.sqrt(max(pivot, 1e-12 * gram[column, column], 1e-300))


@kernel
def _remove(order: Integers, lower: Matrix, count: int, leaving: int) -> None:
    for i in range(leaving, count - 1):
        order[i] = order[i + 1]
        for j in range(i + 2):
            lower[i, j] = lower[i + 1, j]
    for j in range(leaving, count - 1):
        length = np.sqrt(lower[j, j] ** 2 + lower[j, j + 1] ** 2)
        cosine, sine = lower[j, j] / length, lower[j, j + 1] / length
        for i in range(j, count - 1):
            left, right = lower[i, j], lower[i, j + 1]
            lower[i, j], lower[i, j + 1] = (
                cosine * left + sine * right,
                cosine * right - sine * left,
            )


@kernel
def _slope(gram: Matrix, cross: Vector, beta: Vector, slope: Vector) -> None:
    for j in range(len(beta)):
        slope[j] = cross[j]
    for i in range(len(beta)):
        if beta[i] != 0:
            for j in range(len(beta)):
                slope[j] -= gram[i, j] * beta[i]


@kernel
def minimise(
    gram: Matrix,
    cross: Vector,
    lasso: float,
    ridge: float,
    beta: Vector,
    order: Integers,
    lower: Matrix,
    count: int,
) -> int:
    """Move ``beta`` to the minimum of ``b'Gb/2 - c'b + lasso*|b| + ridge*b'b/2``.

    ``lower`` factors the first ``count`` columns of ``order``, which are the nonzero ones; pass
    -1 to have both rebuilt. Returns the new count, or -1 if no minimum was reached.
    """
    size = len(beta)
    signs, slope, step = np.zeros(size), np.zeros(size), np.zeros(size)
    barred, rebuild, tolerance = np.zeros(size), count < 0, 1e-9 * lasso
    count = max(count, 0)
    for j in range(size):
        tolerance = max(tolerance, 1e-13 * abs(cross[j]))
        signs[j] = np.sign(beta[j])
        if rebuild and beta[j] != 0:
            order[count] = j
            _append(gram, ridge, order, lower, count)
            count += 1
    _slope(gram, cross, beta, slope)
    for _ in range(50 * size + 100):
        for i in range(count):
            step[i] = slope[order[i]] - ridge * beta[order[i]] - lasso * signs[order[i]]
        _forward(lower, count, step)
        share, leaving = 1.0, -1
        for i in range(count - 1, -1, -1):
            step[i] /= lower[i, i]
            for j in range(i):
                step[j] -= lower[i, j] * step[i]
            if step[i] * signs[order[i]] < 0 and -beta[order[i]] / step[i] <= share:
                share, leaving = -beta[order[i]] / step[i], i
        for i in range(count):
            beta[order[i]] += share * step[i]
        if leaving >= 0:
            column = order[leaving]
            beta[column], signs[column], barred[column] = (
                0.0,
                0.0,
                share == 0 and leaving == count - 1,
            )
            _remove(order, lower, count, leaving)
            count -= 1
        _slope(gram, cross, beta, slope)
        if leaving >= 0:
            continue
        entering, worst = -1, lasso
        for j in range(size):  # Of columns tied to within rounding, the first enters.
            if signs[j] == 0 and barred[j] == 0 and abs(slope[j]) > worst + tolerance:
                entering, worst = j, abs(slope[j])
        if entering < 0:
            return count
        order[count], signs[entering] = entering, np.sign(slope[entering])
        _append(gram, ridge, order, lower, count)
        count += 1
    return -1
