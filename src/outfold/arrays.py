"""Names for the kinds of array that pass between layers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Rows: TypeAlias = Integers | slice


def totals_by(codes: Integers, values: Vector | Mask, count: int = 0) -> Vector:
    """Return the sum of ``values`` at each code, for at least ``count`` codes."""
    return np.bincount(codes, values, count).astype(np.float64, copy=False)
