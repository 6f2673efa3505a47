"""The compiled product of factors' codes with a matrix whose rows are mostly zeros."""

import numpy as np

from outfold.base.arrays import Integers, Matrix
from outfold.solvers.kernels.compiling import kernel


@kernel
def add_mapped(
    codes: Integers, values: Matrix, matrix: Matrix, spans: Integers, out: Matrix
) -> None:
    """Add ``Z @ matrix`` to ``out``. Its row i is zero outside ``spans[i, 0]:spans[i, 1]``."""
    for row in range(codes.shape[1]):
        for factor in range(len(codes)):
            value = values[factor, row] if factor < len(values) else 1.0
            code = codes[factor, row]
            for column in range(np.uint64(spans[code, 0]), np.uint64(spans[code, 1])):
                out[row, column] += value * matrix[code, column]
