"""Compiled sums of losses, for long sweeps. They need no working arrays, and free the GIL."""

import numpy as np

from outfold.arrays import Integers, Matrix, Vector
from outfold.solvers.compiled import kernel


@kernel
def split_totals(splits: Integers, losses: Vector, weights: Vector, count: int) -> Vector:
    """Return each split's weighted loss. Empty ``weights`` are all 1."""
    totals = np.zeros((4, count))  # Four running sums, so that no addition waits for the last.
    for row in range(len(losses)):
        weight = weights[row] if len(weights) else 1.0
        totals[row & 3, np.uint64(splits[row])] += weight * losses[row]
    summed: Vector = totals.sum(axis=0)
    return summed


@kernel
def add_powers(totals: Vector, weights: Vector, centre: float, out: Matrix) -> tuple[float, int]:
    """Fill in ``PowerSums.powers``; return the sum of fourth powers and the top unit's place."""
    w1 = w2 = w3 = a1 = a1w1 = a1w2 = a2 = a2w1 = a3 = a4 = 0.0
    for row in range(len(totals)):
        w = weights[row] if len(weights) else 1.0
        a = totals[row] - centre * w
        w1, w2, w3 = w1 + w, w2 + w * w, w3 + w * w * w
        a1, a1w1, a1w2 = a1 + a, a1w1 + a * w, a1w2 + a * w * w
        a2, a2w1, a3, a4 = a2 + a * a, a2w1 + a * a * w, a3 + a * a * a, a4 + a * a * a * a
    out[0, 0], out[0, 1], out[0, 2], out[0, 3] = len(totals), w1, w2, w3
    out[1, 0], out[1, 1], out[1, 2] = a1, a1w1, a1w2
    out[2, 0], out[2, 1], out[3, 0] = a2, a2w1, a3
    top, largest = 0, -np.inf
    for row in range(len(totals)):
        a = totals[row] - centre * (weights[row] if len(weights) else 1.0)
        if a > largest:
            top, largest = row, a
    return a4, top
