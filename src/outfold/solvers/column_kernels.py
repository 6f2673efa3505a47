"""Compiled passes over dense columns that lie apart in memory, as a data frame keeps them."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from outfold.arrays import Integers, Matrix, Vector
from outfold.solvers.compiled import kernel


def _doubles_at(typing: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(numba.types.float64)(address), build


doubles_at = intrinsic(_doubles_at)


@kernel
def _scatter(
    addresses: Integers, shift: Vector, order: Integers, targets: Integers, out: Matrix
) -> None:
    # Reading in order and writing to a few places keeps the prefetcher busy; gathering does not.
    size = out.shape[1]
    positions = np.empty(len(order), np.uint32)
    for position in range(len(order)):
        positions[order[position]] = position
    for j in range(len(addresses)):
        column, line, centre = (
            numba.carray(doubles_at(addresses[j]), size),
            out[targets[j]],
            shift[j],
        )
        if len(order):
            for row in range(size):
                line[positions[row]] = column[row] - centre
        else:
            for row in range(size):
                line[row] = column[row] - centre


@kernel
def _add_times(
    addresses: Integers, shift: Vector, slopes: Matrix, cells: Integers, out: Vector
) -> None:
    for j in range(len(addresses)):
        column, centre, by_cell = (
            numba.carray(doubles_at(addresses[j]), len(out)),
            shift[j],
            slopes[j],
        )
        if len(cells):
            for row in range(len(out)):
                out[row] += (column[row] - centre) * by_cell[np.uint64(cells[row])]
        elif by_cell[0] != 0:
            slope = by_cell[0]
            for row in range(len(out)):
                out[row] += (column[row] - centre) * slope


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
        """Fill rows ``places`` of ``out`` from ``start`` on, permuted by any ``order``."""
        order = np.empty(0, np.intp) if order is None else order
        _scatter(self.addresses(start, out.shape[1]), self._shift, order, targets, out)

    def add_times(self, start: int, slopes: Matrix, cells: Integers | int, out: Vector) -> None:
        """Add to ``out`` the shifted columns, from ``start`` on, times each row's cell's slopes."""
        cells = np.empty(0, np.intp) if isinstance(cells, int) else cells
        _add_times(self.addresses(start, len(out)), self._shift, slopes, cells, out)
