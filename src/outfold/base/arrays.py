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
