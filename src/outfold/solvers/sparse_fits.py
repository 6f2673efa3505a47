"""Predictions from many fits at once, without multiplying by the zeros of a sparse path."""

import numpy as np

from outfold.arrays import Integers, Matrix
from outfold.solvers.cells import Cells
from outfold.solvers.design import Design, Packed
from outfold.threads import map_threads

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


def predictors_by_label(design: Design, coefficients: Matrix, labels: Integers | None) -> Matrix:
    """Return, for each candidate c, row i of X times ``coefficients[labels[i], c]``."""
    count = coefficients.shape[1]
    if count == 1:
        return design.times_by_cell(coefficients[:, 0], labels)[None]
    fits, eta = [*map(SparseFits, coefficients)], np.empty((count, design.size))

    def fill(block: slice) -> None:
        if labels is None:
            eta[:, block] = fits[0].times(design.pack(block))
            return
        cells = Cells(labels, np.ones((1, len(coefficients)), dtype=bool))
        pieces = [
            (rows, fits[cell].times(packed)) for cell, rows, packed in cells.pieces(design, block)
        ]
        back = np.empty(block.stop - block.start, dtype=np.intp)
        back[np.concatenate([rows for rows, _ in pieces]) - block.start] = np.arange(len(back))
        for line, by_cell in zip(eta, np.hstack([values for _, values in pieces]), strict=True):
            by_cell.take(back, out=line[block], mode="clip")

    # With many candidates, long blocks keep each write worth its call.
    blocks = design.blocks(max(design.row_cost // min(count, 4), count))
    map_threads(fill, blocks, design.size * (design.row_cost + count))
    return eta
