"""Making a block of rows in one fit's own columns, where that is quicker than sharing a table.

The table of the shared columns' products costs their square, however few the rows are. A fit's own
columns are far fewer, so a few rows are mapped to them first, and BLAS then multiplies them.
"""

import numpy as np

from outfold.solvers.design import Design, Packed
from outfold.solvers.layout import ColumnMap

# Rough costs, with one product of two factors in one row as the unit.
_TABLE_ENTRY = 6  # It is cleared, added to its transpose, and mapped, in main memory.
_DENSE_PRODUCT = 1 / 20  # BLAS does many in each instruction.
_MAPPED_ENTRY = 4  # A spline's column is a sum of four shared ones.
_LEAST_THINNING = 1.5  # It about halves the products, which pays for the mapping.


def is_mapped_first(shared: Design, columns: ColumnMap) -> bool:
    """Return whether the rows of ``shared`` are quicker multiplied in a fit's own columns."""
    if columns.matrix is None:
        return False
    count, width = columns.matrix.shape
    if not shared.is_compact:  # The shared columns are dense too, so mapping must thin them.
        return bool(count > _LEAST_THINNING * width)
    in_table = shared.size * shared.row_cost**2 / 2 + _TABLE_ENTRY * count * shared.width
    return bool(shared.size * width * (_DENSE_PRODUCT * width / 2 + _MAPPED_ENTRY) < in_table)


def own_shape(columns: ColumnMap) -> tuple[int, int]:
    """Return the shape of the cross-products of ``own_columns``."""
    assert columns.matrix is not None
    return columns.design.width, columns.matrix.shape[1] + (columns.long is not None)


def own_columns(packed: Packed, columns: ColumnMap) -> Packed:
    """Return shared rows in a fit's own columns. Any long factor stays as codes, and comes last."""
    assert columns.matrix is not None
    (count, narrow), width = columns.matrix.shape, columns.design.width
    if packed.codes is None:
        return Packed(width, columns.times(packed.dense.T).T)
    from outfold.solvers.kernels.own_rows import add_mapped

    rows = packed.dense.T @ columns.matrix[packed.dense_at]
    codes = packed.codes if columns.long is None else packed.codes[:-1]
    add_mapped(codes, packed.values, np.ascontiguousarray(columns.matrix), columns.row_spans, rows)
    if columns.long is None:
        return Packed(width, rows.T)
    levels = (packed.codes[-1:].astype(np.intp) + narrow - count).astype(np.uint32)
    return Packed(width, np.ascontiguousarray(rows.T), np.arange(narrow), levels)
