"""Compiled products with dense columns that lie apart in memory, and with factors' codes.

A factor is held as a column number per row. ``values`` has a row for each of the first few factors:
those that multiply a number.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.solvers.kernels.compiling import kernel


def _doubles_at(typing: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(numba.types.float64)(address), build


doubles_at = intrinsic(_doubles_at)


@kernel
def four_columns(addresses: Integers, first: int, start: int, size: int) -> Any:
    """Return some rows of four columns in a row. The last stands in for any beyond it."""
    last = len(addresses) - 1
    return (
        numba.carray(doubles_at(addresses[first] + 8 * start), size),
        numba.carray(doubles_at(addresses[min(first + 1, last)] + 8 * start), size),
        numba.carray(doubles_at(addresses[min(first + 2, last)] + 8 * start), size),
        numba.carray(doubles_at(addresses[min(first + 3, last)] + 8 * start), size),
    )


@kernel
def _scatter(
    addresses: Integers, shift: Vector, order: Integers, targets: Integers, out: Matrix
) -> None:
    size, last = out.shape[1], len(addresses) - 1
    if not len(order):
        for j in range(len(addresses)):
            column, line, centre = (
                numba.carray(doubles_at(addresses[j]), size),
                out[targets[j]],
                shift[j],
            )
            for row in range(size):
                line[row] = column[row] - centre
        return
    # Reading in order and writing to a few places keeps the prefetcher busy; gathering does not.
    positions = np.empty(size, np.uint32)
    for position in range(size):
        positions[order[position]] = position
    for j in range(0, len(addresses), 4):
        a, b, c, d = four_columns(addresses, j, 0, size)
        k, m, n = min(j + 1, last), min(j + 2, last), min(j + 3, last)
        to_a, to_b, to_c, to_d = out[targets[j]], out[targets[k]], out[targets[m]], out[targets[n]]
        at_a, at_b, at_c, at_d = shift[j], shift[k], shift[m], shift[n]
        for row in range(size):
            position = positions[row]
            to_a[position], to_b[position] = a[row] - at_a, b[row] - at_b
            to_c[position], to_d[position] = c[row] - at_c, d[row] - at_d


@kernel
def _add_times(
    addresses: Integers, shift: Vector, slopes: Matrix, cells: Integers, out: Vector
) -> None:
    for j in range(0, len(addresses), 4):
        a, b, c, d = four_columns(addresses, j, 0, len(out))
        of_a, of_b, of_c, of_d = slopes[j], slopes[j + 1], slopes[j + 2], slopes[j + 3]
        at_a, at_b, at_c, at_d = shift[j], shift[j + 1], shift[j + 2], shift[j + 3]
        for row in range(len(out)):
            cell = np.uint64(cells[row] if len(cells) else 0)
            out[row] += (
                (a[row] - at_a) * of_a[cell]
                + (b[row] - at_b) * of_b[cell]
                + (c[row] - at_c) * of_c[cell]
                + (d[row] - at_d) * of_d[cell]
            )


class ColumnReader:
    """Hands any number of columns to one compiled kernel by address, keeping them alive."""

    def __init__(self, columns: Sequence[Vector], shift: Vector) -> None:
        self._columns = [np.require(column, np.float64, ["C", "A"]) for column in columns]
        self._addresses = np.array([column.ctypes.data for column in self._columns], np.intp)
        self._shift = shift

    def __reduce__(self) -> tuple[Any, ...]:
        return ColumnReader, (self._columns, self._shift)  # Addresses hold only in this process.

    def addresses(self, start: int, size: int) -> Integers:
        """Return where each column holds the given rows."""
        if self._columns and not 0 <= start <= start + size <= len(self._columns[0]):
            raise IndexError("The rows lie outside the columns.")
        return self._addresses + 8 * start

    def write(self, start: int, order: Integers | None, targets: Integers, out: Matrix) -> None:
        """Fill rows ``targets`` of ``out`` from ``start`` on, permuted by any ``order``."""
        order = np.empty(0, np.intp) if order is None else order
        _scatter(self.addresses(start, out.shape[1]), self._shift, order, targets, out)

    def add_times(self, start: int, slopes: Matrix, cells: Integers | int, out: Vector) -> None:
        """Add to ``out`` the shifted columns, from ``start`` on, times each row's cell's slopes."""
        cells = np.empty(0, np.intp) if isinstance(cells, int) else cells
        used = np.flatnonzero(slopes.any(axis=1))
        padded = np.zeros((len(used) + 3, slopes.shape[1]))  # The kernel takes four at a time.
        padded[: len(used)] = slopes[used]
        shift = np.append(self._shift[used], np.zeros(3))
        _add_times(self.addresses(start, len(out))[used], shift, padded, cells, out)


@kernel
def add_times(codes: Integers, values: Matrix, coefficients: Matrix, out: Matrix) -> None:
    """Add ``coefficients @ X.T`` to ``out``."""
    for fit in range(len(coefficients)):
        beta, eta = coefficients[fit], out[fit]
        for factor in range(len(codes)):
            column = codes[factor]
            if factor < len(values):
                for row in range(len(column)):
                    eta[row] += beta[column[row]] * values[factor, row]
            else:
                for row in range(len(column)):
                    eta[row] += beta[column[row]]


@kernel
def add_projection(codes: Integers, values: Matrix, scores: Matrix, out: Matrix) -> None:
    """Add ``scores @ X`` to ``out``."""
    for row in range(codes.shape[1]):
        for factor in range(len(codes)):
            value = values[factor, row] if factor < len(values) else 1.0
            column = codes[factor, row]
            for fit in range(len(scores)):
                out[fit, column] += value * scores[fit, row]


@kernel
def add_factor_products(
    codes: Integers,
    values: Matrix,
    weighted: Matrix,
    dense_at: Integers,
    weight: Vector,
    out: Matrix,
) -> None:
    """Add each factor's products with the ``weighted`` dense columns and the earlier factors.

    Its products with itself are halved, so ``out`` plus its transpose gains the cross-products.
    A long factor comes last, and its diagonal goes to the last column of ``out``.
    """
    last = np.uint64(out.shape[1] - 1)
    for first in range(len(codes)):
        for row in range(codes.shape[1]):
            value = values[first, row] if first < len(values) else 1.0
            column = codes[first, row]
            for j in range(len(weighted)):
                out[column, np.uint64(dense_at[j])] += value * weighted[j, row]
            weighted_value = value * weight[row]
            out[column, min(np.uint64(column), last)] += 0.5 * value * weighted_value
            for second in range(first):
                second_value = values[second, row] if second < len(values) else 1.0
                out[column, codes[second, row]] += weighted_value * second_value


@kernel
def add_quadratic_forms(
    codes: Integers, values: Matrix, dense: Matrix, dense_at: Integers, table: Matrix, out: Vector
) -> None:
    """Add to each row's ``x @ V @ x`` the products that involve a factor."""
    last = np.uint64(table.shape[1] - 1)
    for first in range(len(codes)):
        for row in range(codes.shape[1]):
            value = values[first, row] if first < len(values) else 1.0
            column = codes[first, row]
            crossed = 0.5 * value * table[column, min(np.uint64(column), last)]
            for j in range(len(dense)):
                crossed += table[column, np.uint64(dense_at[j])] * dense[j, row]
            for second in range(first):
                second_value = values[second, row] if second < len(values) else 1.0
                crossed += second_value * table[column, codes[second, row]]
            out[row] += 2 * value * crossed
