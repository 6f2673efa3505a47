"""Predictions from many fits at once, without multiplying by the zeros of a sparse path."""

import numpy as np

from outfold.arrays import Matrix
from outfold.solvers.design import Packed

_COST_OF_A_COPY = 8  # Copying a column takes about as long as multiplying it by this many fits.


class SparseFits:
    """A row of coefficients for each fit. Those at the sparser end use only their own columns."""

    def __init__(self, coefficients: Matrix) -> None:
        count, width = coefficients.shape
        self._all, self._ends = coefficients, None
        if count <= _COST_OF_A_COPY:
            return
        nonzero = coefficients != 0
        rising = nonzero[0].sum() <= nonzero[-1].sum()
        used = np.logical_or.accumulate(nonzero if rising else nonzero[::-1])
        sizes = used.sum(axis=1)
        saved = np.arange(1, count + 1) * (width - sizes) - _COST_OF_A_COPY * sizes
        if saved.max() > 0:
            few = int(saved.argmax()) + 1
            edge = few if rising else count - few
            self._ends = (slice(edge), slice(edge, None))[:: 1 if rising else -1]
            self._columns = np.flatnonzero(used[few - 1])
            self._sparse = coefficients[self._ends[0], self._columns]

    def times(self, rows: Packed) -> Matrix:
        """Return each fit's linear predictor."""
        if self._ends is None or rows.codes is not None:
            return rows.times(self._all)
        sparse, dense = self._ends
        eta = np.empty((len(self._all), rows.dense.shape[1]))
        np.matmul(self._sparse, rows.dense[self._columns], out=eta[sparse])
        np.matmul(self._all[dense], rows.dense, out=eta[dense])
        return eta
