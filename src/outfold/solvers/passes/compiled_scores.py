"""One compiled pass over the rows that gives every fit's deviance and score.

It covers the logit link, and the log link with a power or negative binomial variance. Coefficients
and scores have a row for each column of the design, and a lane for each fit.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numba
import numpy as np

from outfold.base.arrays import Counts, Integers, Matrix, Vector
from outfold.solvers.kernels.compiling import ordered_kernel
from outfold.solvers.kernels.lanes import aligned, by_lane, from_exponent, lane_width, load, store
from outfold.solvers.kernels.products import ColumnReader, doubles_at
from outfold.solvers.matrices.cells import FEW_CELLS, Cells
from outfold.solvers.matrices.design import Design
from outfold.solvers.objective import Objective

LOGIT, NEGATIVE_BINOMIAL = -1.0, -2.0  # In place of a power.
_STAGE = 128  # Rows go through each short loop together, so that their latencies overlap.
_ROUNDER = 1.5 * 2**52 + 1023  # Adding it leaves a whole number, biased, in the low bits.
_C = tuple(1 / math.factorial(power) for power in range(13))  # The exponential's Taylor series.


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
def _logistic(eta: Vector, softplus: Vector, event: Vector, failure: Vector) -> None:
    for i in range(len(eta)):
        failure[i] = abs(eta[i])
    exponentials(failure, -1.0, event)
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
        event[i], failure[i] = (greater, lesser) if eta[i] > 0 else (lesser, greater)


@ordered_kernel
def _add_scores(
    like: Any,
    columns: tuple[Integers, Vector, Integers, Integers, Integers],
    rows: tuple[Vector, Vector, Vector, Integers],
    block: tuple[int, int],
    power: float,
    fits: tuple[Matrix, Matrix, Counts, Matrix, Matrix],
    buffers: Matrix,
    by_cell: bool,
) -> None:
    """Add the weighted ``Objective.terms`` to ``half``, and training scores to ``score``.

    ``labels`` has the cell of each row in the block. ``half`` is ``by_cell``, or else one row
    for the training rows. ``thetas`` has two rows: theta and its log. The first factors have
    values, which lie at the addresses ``valued``.
    """
    addresses, shift, dense_at, codes, valued = columns
    y, weight, offset, labels = rows
    coefficients, thetas, trains, half, score = fits
    size = _STAGE * len(like)
    eta, first, second, third = (
        buffers[0, :size],
        buffers[1, :size],
        buffers[2, :size],
        buffers[3, :size],
    )
    theta, base = load(thetas, 0, like), 0.0 - load(thetas, 1, like)
    intercept = len(dense_at) - len(addresses)
    # Numeric columns go four at a time, which keeps four sums in flight.
    dense = np.zeros((-(-len(addresses) // 4) * 4, _STAGE))
    values = np.empty((len(valued), _STAGE))
    slopes, totals = buffers[4], buffers[5]
    totals[:] = 0
    plain = range(np.uint64(len(valued)), np.uint64(len(codes)))
    for j in range(len(addresses)):
        store(slopes, j, load(coefficients, dense_at[j + intercept], like))
    if intercept:
        base = base + load(coefficients, 0, like)
    residuals = trained = theta * 0.0
    for start in range(np.uint64(block[0]), np.uint64(block[1]), np.uint64(_STAGE)):
        stage = range(np.uint64(0), min(np.uint64(_STAGE), np.uint64(block[1]) - start))
        for j in range(len(addresses)):
            column, centre = numba.carray(doubles_at(addresses[j]), len(y)), shift[j]
            for i in stage:
                dense[j, i] = column[start + i] - centre
        for j in range(len(valued)):
            column = numba.carray(doubles_at(valued[j]), len(y))
            for i in stage:
                values[j, i] = column[start + i]
        for i in stage:
            linear = base + (offset[start + i] if len(offset) else 0.0)
            for j in range(len(values)):
                linear = linear + load(coefficients, codes[j, start + i], like) * values[j, i]
            for k in plain:
                linear = linear + load(coefficients, codes[k, start + i], like)
            store(eta, i, linear)
        for j in range(0, len(dense), 4):
            xa, xb, xc, xd = dense[j], dense[j + 1], dense[j + 2], dense[j + 3]
            a, b = load(slopes, j, like), load(slopes, j + 1, like)
            c, d = load(slopes, j + 2, like), load(slopes, j + 3, like)
            for i in stage:
                store(eta, i, load(eta, i, like) + a * xa[i] + b * xb[i] + c * xc[i] + d * xd[i])

        if power < 0:
            _logistic(eta, first, second, third)
        elif power == 1:
            exponentials(eta, 1.0, first)
        else:
            exponentials(eta, 1 - power, first)
            exponentials(eta, 2 - power, second)
        for i in stage:
            linear, leading, observed = load(eta, i, like), load(first, i, like), y[start + i]
            if power == 1:
                term, residual = leading - linear * observed, observed - leading
            elif power == LOGIT:
                term = leading - linear * observed
                residual = load(third, i, like) * observed - load(second, i, like) * (1 - observed)
            elif power == NEGATIVE_BINOMIAL:
                term = leading * (theta + observed) - linear * observed
                residual = load(third, i, like) * observed - load(second, i, like) * theta
            else:
                expected = load(second, i, like)
                rest = linear if power == 2 else expected * (1 / (2 - power))
                term, residual = (
                    leading * (observed / (power - 1)) + rest,
                    leading * observed - expected,
                )
            cell, w = labels[start + i - np.uint64(block[0])], weight[start + i]
            training_weight = load(trains, cell, like) * w
            if by_cell:
                store(half, cell, load(half, cell, like) + term * w)
            else:
                trained = trained + term * training_weight
            residual = residual * training_weight
            residuals = residuals + residual
            store(eta, i, residual)
            for j in range(len(values)):
                entry = codes[j, start + i]
                store(score, entry, load(score, entry, like) + residual * values[j, i])
            for k in plain:
                entry = codes[k, start + i]
                store(score, entry, load(score, entry, like) + residual)

        for j in range(0, len(dense), 4):
            xa, xb, xc, xd = dense[j], dense[j + 1], dense[j + 2], dense[j + 3]
            a, b = load(totals, j, like), load(totals, j + 1, like)
            c, d = load(totals, j + 2, like), load(totals, j + 3, like)
            for i in stage:
                residual = load(eta, i, like)
                a, b = a + residual * xa[i], b + residual * xb[i]
                c, d = c + residual * xc[i], d + residual * xd[i]
            store(totals, j, a)
            store(totals, j + 1, b)
            store(totals, j + 2, c)
            store(totals, j + 3, d)
    store(half, 0, load(half, 0, like) + trained)
    if intercept:
        store(score, 0, load(score, 0, like) + residuals)
    for j in range(len(addresses)):
        entry = dense_at[j + intercept]
        store(score, entry, load(score, entry, like) + load(totals, j, like))


class CompiledScores:
    """The rows as the kernel takes them."""

    def __init__(self, design: Design, y: Vector, weight: Vector, offset: Vector | None) -> None:
        self._reader = ColumnReader(design.dense, design.shift)
        addresses = self._reader.addresses(0, design.size)
        valued = [run.values[:] for run in design.coded if run.values is not None]
        self._values = ColumnReader(valued, np.zeros(len(valued)))
        self._columns = (
            addresses,
            design.shift,
            design.numeric_columns,
            design.pack_codes(slice(None)),
            self._values.addresses(0, design.size),
        )
        # One kind of array for each argument means one compilation.
        self._rows = [
            _read_only(array) for array in (y, weight, np.empty(0) if offset is None else offset)
        ]

    def add_up(
        self, blocks: Iterator[slice], points: Matrix, cells: Cells, objectives: Sequence[Objective]
    ) -> tuple[Matrix, Matrix]:
        """Return each fit's terms by cell, and its score on its training rows.

        If the cells are many, each fit's terms are one total over its training rows.
        """
        count, is_binomial = len(points), objectives[0].log_theta is None
        power = objectives[0].log_power or (LOGIT if is_binomial else NEGATIVE_BINOMIAL)
        logs = np.array([objective.log_theta or 0.0 for objective in objectives])
        thetas, lanes = np.column_stack([np.exp(logs), logs]), lane_width(count)
        by_cell = cells.count <= FEW_CELLS
        halves = aligned(-(-count // lanes), cells.count if by_cell else 1, lanes)
        scores = aligned(len(halves), points.shape[1], lanes)
        buffers = aligned(6, max(_STAGE, len(self._columns[2]) + 4) * lanes)
        groups = [slice(start, start + lanes) for start in range(0, count, lanes)]
        settings = [
            (by_lane(points[group], lanes), by_lane(thetas[group], lanes)) for group in groups
        ]
        trains: list[Counts] = []
        for block in blocks:
            labels = cells.labels[block]
            first, last = (
                (0, cells.count - 1) if by_cell else (int(labels.min()), int(labels.max()))
            )
            if not (trains and by_cell):
                counts = cells.train[:, first : last + 1]
                trains = [by_lane(counts[group], lanes, counts=True) for group in groups]
            rows: Any = *self._rows, (labels - first if first else labels).astype(np.uint32)
            for setting, train, half, score in zip(settings, trains, halves, scores, strict=True):
                fits = (*setting, train, half, score)
                span = block.start, block.stop
                _add_scores((0,) * lanes, self._columns, rows, span, power, fits, buffers, by_cell)
        return np.hstack(list(halves)).T[:count], np.hstack(list(scores)).T[:count]


def _read_only(values: Vector) -> Vector:
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view
