"""Names for the kinds of array that pass between layers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Counts: TypeAlias = NDArray[Any]
"""How often something is taken: booleans, or whole numbers."""
RowIndex: TypeAlias = Integers | slice

_BLOCK = 65_536  # Rows. A vector of them is half a megabyte, which a processor's cache holds.
_GRID_CELLS = 16_384  # A table of them stays in the cache beside a block.
_MOST_EDGES_IN_A_CELL = 6  # Each costs a pass, and a binary search costs about eight.


def reuse_freed_memory() -> None:
    """Have the allocator keep the memory of working arrays, and not map it afresh for each.

    glibc hands back any more than twice the largest block yet freed. This one is never touched.
    """
    np.empty(16_000_000, np.uint8)


def row_blocks(size: int) -> list[slice]:
    """Return runs of rows whose working arrays stay in the processor's cache."""
    return [slice(start, min(start + _BLOCK, size)) for start in range(0, size, _BLOCK)]


def totals_by(codes: Integers, values: Vector | Mask, count: int = 0) -> Vector:
    """Return the sum of ``values`` at each code, for at least ``count`` codes."""
    if len(codes) > 2 * _BLOCK and 0 < count < _BLOCK // 64 and codes.max() < count:
        # This is quicker than bincount. Narrow codes are copied, so it takes a block at a time.
        blocks = row_blocks(len(codes))
        totals = np.zeros((len(blocks), count))
        for of_block, rows in zip(totals, blocks, strict=True):
            np.add.at(
                of_block,
                codes[rows].astype(np.intp, copy=False),
                np.ascontiguousarray(values[rows], np.float64),
            )
        return np.asarray(totals.sum(axis=0))
    return np.bincount(codes, values, count).astype(np.float64, copy=False)


def edges_below(edges: Vector, values: Vector) -> Integers:
    """Return ``np.searchsorted(edges, values)``, which is slow for many values in no order.

    An even grid is laid over the edges, and a value is compared only with those in its own cell.
    """
    if len(values) < _BLOCK or len(edges) < 2:
        return np.searchsorted(edges, values)
    with np.errstate(all="ignore"):
        scale = (_GRID_CELLS - 1) / (edges[-1] - edges[0])

        def cells_of(points: Vector) -> Integers:
            # NaN takes the last cell, which lies beyond every edge.
            places: Vector = np.fmin((points - edges[0]) * scale, _GRID_CELLS)
            return places.clip(0).astype(np.intp)

        in_cell = np.bincount(cells_of(edges), minlength=_GRID_CELLS + 1)
        if not 0 < scale < np.inf or (passes := in_cell.max()) > _MOST_EDGES_IN_A_CELL:
            return np.searchsorted(edges, values)
        before_cell, padded = np.cumsum(in_cell) - in_cell, np.append(edges, np.inf)
        counts = np.empty(len(values), np.intp)
        for rows in row_blocks(len(values)):
            counts[rows] = before_cell[cells_of(values[rows])]
            for _ in range(passes):
                counts[rows] += padded[counts[rows]] < values[rows]
    return counts


def uniform(keys: Integers, *seeds: int) -> Vector:
    """Return a number from 0 to 1 that depends only on the key and the seeds (by SplitMix64)."""
    bits = keys.astype(np.int64, copy=False).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits += np.random.SeedSequence(seeds).generate_state(1, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return np.asarray((bits >> np.uint64(11)) * 2.0**-53)


def column_totals(matrix: Matrix) -> Vector:
    """Return ``matrix.sum(axis=0)``, for which NumPy is slow when rows are many and short."""
    if len(matrix) < _BLOCK:
        return np.asarray(matrix.sum(axis=0))
    return np.array([column.sum() for column in matrix.T])
