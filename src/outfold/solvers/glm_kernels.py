"""One compiled pass over the rows that gives every fit's deviance and score.

It covers the log link with a power variance, and the logit link. Coefficients and scores have a
row for each column of the design, and a lane for each fit.
"""

import math
from typing import Any

import numpy as np

from outfold.arrays import Integers, Matrix, Vector
from outfold.solvers.compiled import ordered_kernel
from outfold.solvers.lanes import from_exponent, load, store

LOGIT = -1.0  # In place of a power.
_STAGE = 64  # Rows go through each short loop together, so that their latencies overlap.
_ROUNDER = 1.5 * 2**52 + 1023  # Adding it leaves a whole number, biased, in the low bits.
_C = tuple(1 / math.factorial(power) for power in range(13))


@ordered_kernel
def exponentials(values: Vector, scale: float, out: Vector) -> None:
    """Set ``out`` to ``exp(scale * values)`` to within rounding, in a form that vectorises.

    It neither overflows nor underflows: beyond 708, the argument is clipped.
    """
    for i in range(len(values)):
        x = scale * values[i]
        x = -708.0 if x < -708 else x
        x = 708.0 if x > 708 else x
        rounded = x * (1 / math.log(2)) + _ROUNDER
        r = x - (rounded - _ROUNDER) * math.log(2)
        r2 = r * r
        r4 = r2 * r2
        low = (1 + r) + r2 * (_C[2] + r * _C[3])
        middle = (_C[4] + r * _C[5]) + r2 * (_C[6] + r * _C[7])
        high = (_C[8] + r * _C[9]) + r2 * (_C[10] + r * _C[11]) + r4 * _C[12]
        out[i] = (low + r4 * (middle + r4 * high)) * from_exponent(rounded)


@ordered_kernel
def _logistic(eta: Vector, softplus: Vector, event: Vector, other: Vector) -> None:
    for i in range(len(eta)):
        other[i] = abs(eta[i])
    exponentials(other, -1.0, event)
    for i in range(len(eta)):
        # log(1 + s) is twice the series of artanh at s / (2 + s), which is at most 1/3.
        z = event[i] / (2 + event[i])
        z2 = z * z
        even = odd = 0.0
        for power in range(29, 0, -4):
            even, odd = even * (z2 * z2) + 2 / power, odd * (z2 * z2) + 2 / (power + 2)
        softplus[i] = (eta[i] if eta[i] > 0 else 0.0) + z * (even + z2 * odd)
    for i in range(len(eta)):
        greater = 1 / (1 + event[i])
        lesser = event[i] * greater
        event[i], other[i] = (greater, lesser) if eta[i] > 0 else (lesser, greater)


@ordered_kernel
def add_slopes(
    like: Any,
    dense: Matrix,
    dense_at: Integers,
    codes: Integers,
    values: Matrix,
    y: Vector,
    weight: Vector,
    offset: Vector,
    power: float,
    coefficients: Matrix,
    half: Matrix,
    score: Matrix,
) -> None:
    """Add the weighted ``Objective.terms`` to ``half``, and their projection to ``score``."""
    buffers = np.zeros((4, _STAGE * len(like)))
    eta, first, second, third = buffers[0], buffers[1], buffers[2], buffers[3]
    total, zero = load(half, 0, like), load(eta, 0, like)
    plain = range(np.uint64(len(values)), np.uint64(len(codes)))
    for start in range(np.uint64(0), np.uint64(len(y)), np.uint64(_STAGE)):
        rows = range(start, min(start + np.uint64(_STAGE), np.uint64(len(y))))
        for row in rows:
            own = zero + (offset[row] if len(offset) else 0.0)
            for j in range(len(dense)):
                own = own + load(coefficients, dense_at[j], like) * dense[j, row]
            for j in range(len(values)):
                own = own + load(coefficients, codes[j, row], like) * values[j, row]
            for k in plain:
                own = own + load(coefficients, codes[k, row], like)
            store(eta, row - start, own)

        # Each branch leaves the weighted score in ``eta``.
        if power == 1:
            exponentials(eta, 1.0, first)
            for row in rows:
                mean = load(first, row - start, like)
                total = total + (mean - load(eta, row - start, like) * y[row]) * weight[row]
                store(eta, row - start, (y[row] - mean) * weight[row])
        elif power == LOGIT:
            _logistic(eta, first, second, third)
            for row in rows:
                term = load(first, row - start, like) - load(eta, row - start, like) * y[row]
                total = total + term * weight[row]
                up, down = load(third, row - start, like), load(second, row - start, like)
                store(eta, row - start, (up * y[row] - down * (1 - y[row])) * weight[row])
        else:
            exponentials(eta, 1 - power, first)
            exponentials(eta, 2 - power, second)
            for row in rows:
                observed = load(first, row - start, like) * y[row]
                expected = load(second, row - start, like)
                rest = load(eta, row - start, like) if power == 2 else expected * (1 / (2 - power))
                total = total + (observed * (1 / (power - 1)) + rest) * weight[row]
                store(eta, row - start, (observed - expected) * weight[row])

        for j in range(len(dense)):
            own = load(score, dense_at[j], like)
            for row in rows:
                own = own + load(eta, row - start, like) * dense[j, row]
            store(score, dense_at[j], own)
        for row in rows:
            slope = load(eta, row - start, like)
            for j in range(len(values)):
                column = codes[j, row]
                store(score, column, load(score, column, like) + slope * values[j, row])
            for k in plain:
                column = codes[k, row]
                store(score, column, load(score, column, like) + slope)
    store(half, 0, total)
