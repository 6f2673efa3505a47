"""Compiled products of a few long columns with each other, for which BLAS is not tuned.

BLAS copies its operands before it multiplies them, which costs as much as the product when the
columns are few. These kernels read the columns where they lie, by address, four against four: the
sixteen sums then stay in the processor's registers.
"""

from typing import Any

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.solvers.kernels.compiling import kernel
from outfold.solvers.kernels.products import four_columns

_STAGE = 768  # Rows. Four columns of them take 24 kB, and so stay in the first-level cache.


@kernel
def _plus(sums: Any, scale: float, values: Any) -> Any:
    return (
        sums[0] + scale * values[0],
        sums[1] + scale * values[1],
        sums[2] + scale * values[2],
        sums[3] + scale * values[3],
    )


@kernel
def _dot(first: Any, second: Any) -> Any:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2] + first[3] * second[3]


@kernel
def _four(table: Matrix, row: int, column: int) -> Any:
    return (
        table[row, column],
        table[row, column + 1],
        table[row, column + 2],
        table[row, column + 3],
    )


@kernel
def _add_lower_products(addresses: Integers, weight: Vector, out: Matrix) -> None:
    weighted = np.empty((4, _STAGE))
    for start in range(0, len(weight), _STAGE):
        size = min(_STAGE, len(weight) - start)
        weights = weight[start : start + size]
        for i in range(0, len(addresses), 4):
            for offset, column in enumerate(four_columns(addresses, i, start, size)):
                for row in range(size):
                    weighted[offset, row] = column[row] * weights[row]
            for j in range(0, i + 1, 4):
                a, b, c, d = four_columns(addresses, j, start, size)
                first = second = third = fourth = (0.0, 0.0, 0.0, 0.0)
                for row in range(size):
                    values = a[row], b[row], c[row], d[row]
                    first = _plus(first, weighted[0, row], values)
                    second = _plus(second, weighted[1, row], values)
                    third = _plus(third, weighted[2, row], values)
                    fourth = _plus(fourth, weighted[3, row], values)
                for offset, sums in enumerate((first, second, third, fourth)):
                    for step in range(4):
                        out[i + offset, j + step] += sums[step] * (0.5 if i == j else 1.0)


@kernel
def _add_forms(addresses: Integers, table: Matrix, out: Vector) -> None:
    for start in range(0, len(out), _STAGE):
        size = min(_STAGE, len(out) - start)
        forms = out[start : start + size]
        for i in range(0, len(addresses), 4):
            e, f, g, h = four_columns(addresses, i, start, size)
            for j in range(0, i + 1, 4):
                a, b, c, d = four_columns(addresses, j, start, size)
                first, second = _four(table, i, j), _four(table, i + 1, j)
                third, fourth = _four(table, i + 2, j), _four(table, i + 3, j)
                times = 1.0 if i == j else 2.0
                for row in range(size):
                    x = a[row], b[row], c[row], d[row]
                    mixed = _dot(first, x), _dot(second, x), _dot(third, x), _dot(fourth, x)
                    forms[row] += times * _dot(mixed, (e[row], f[row], g[row], h[row]))


def half_gram(columns: Matrix, weight: Vector) -> Matrix:
    """Return a matrix that, plus its transpose, is ``columns @ diag(weight) @ columns.T``."""
    half = _square_of_fours(count := len(columns))
    _add_lower_products(_addresses(columns), np.require(weight, np.float64, ["C", "W"]), half)
    return half[:count, :count]


def quadratic_forms(columns: Matrix, symmetric: Matrix) -> Vector:
    """Return the diagonal of ``columns.T @ symmetric @ columns``."""
    table, forms = _square_of_fours(count := len(columns)), np.zeros(columns.shape[1])
    table[:count, :count] = symmetric
    _add_forms(_addresses(columns), table, forms)
    return forms


def _square_of_fours(count: int) -> Matrix:
    return np.zeros((count + -count % 4,) * 2)


def _addresses(columns: Matrix) -> Integers:
    """Return where each row of the matrix starts."""
    assert columns.dtype == np.float64
    assert columns.strides[1] == columns.itemsize or columns.shape[1] < 2 or not len(columns)
    return columns.ctypes.data + columns.strides[0] * np.arange(len(columns))
