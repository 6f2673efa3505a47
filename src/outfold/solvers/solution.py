"""Fitted coefficients, their covariance, and what one fit or many predict."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.base.serialization import Stored
from outfold.base.threads import map_threads
from outfold.solvers.matrices.cells import Cells
from outfold.solvers.matrices.cholesky import Cholesky
from outfold.solvers.matrices.design import Design, Packed

_COST_OF_A_COPY = 8  # Copying a column takes about as long as multiplying it by this many fits.


class Columns(Protocol):
    """Some rows of a model matrix X, however they are held."""

    @property
    def size(self) -> int:
        """The number of rows."""

    def times(self, coefficients: Vector) -> Vector:
        """Return ``X @ coefficients``."""


@dataclass(frozen=True, eq=False)
class Solution(Stored):
    """One fit.

    ``coefficients`` predict. ``estimates`` fit equally well with zeros at the ``pinned`` columns,
    which is R's coding. The training rows leave the ``unknown`` directions undetermined, and had
    none of the ``unseen`` levels. Under separation, the optimum lies infinitely far along
    ``limits``; an earlier direction outruns a later one. ``omitted`` columns were not selected.
    """

    coefficients: Vector
    estimates: Vector
    rank: int | None = None
    pinned: Mask | None = None
    unseen: Mask | None = None
    unknown: Matrix | None = None
    limits: tuple[Vector, ...] = ()
    omitted: Mask | None = None

    def predictor(self, design: Columns) -> Vector:
        """Return the linear predictor, which is infinite for separated rows."""
        eta = design.times(self.coefficients)
        for direction in reversed(self.limits):
            side = design.times(direction)
            eta = np.where(np.abs(side) > 1e-6, np.copysign(np.inf, side), eta)
        return eta

    def not_estimable(self, design: Columns) -> Mask:
        """Return the rows whose prediction depends on which aliased column was dropped."""
        if self.unknown is None or not len(self.unknown):
            return np.zeros(design.size, dtype=bool)
        # A row moved by any of the directions is moved by a generic mixture of them.
        mixture = np.cos(np.arange(len(self.unknown)) + 0.5) @ self.unknown
        return np.abs(design.times(mixture)) > 1e-5


def fill_unseen(coefficients: Vector, design: Design, level_weights: Vector) -> Vector:
    """Return the coefficients with each unseen level at the weighted mean of its term's levels."""
    filled = coefficients.copy()
    for run in design.coded:
        effects, weights = filled[..., run.span], level_weights[run.span]
        if weights.any():
            effects[..., weights == 0] = (effects @ weights / weights.sum())[..., None]
    return filled


def centre_effects(
    coefficients: Vector, factor: Cholesky, design: Design, level_weights: Vector
) -> Vector:
    """Return the equally good coefficients whose later factor effects are smallest.

    Unlike a choice of reference level, this does not depend on the levels' names.
    """
    centred = coefficients.copy()
    for run in reversed(design.coded):
        dropped = factor.dropped
        in_run = (dropped >= run.start) & (dropped < run.span.stop) & (level_weights[dropped] > 0)
        if in_run.any():
            directions, root = factor.null_space[in_run], np.sqrt(level_weights[run.span])
            moves = (directions[:, run.span] * root).T
            centred -= np.linalg.lstsq(moves, centred[run.span] * root)[0] @ directions
    return fill_unseen(centred, design, level_weights)


def solution_from(
    coefficients: Vector, factor: Cholesky, design: Design, level_weights: Vector | None
) -> Solution:
    """Return the solution in R's coding, given any optimal ``coefficients``, shape (p,).

    Pass no ``level_weights`` when every row to be predicted is known to be estimable.
    """
    dropped, coefficients = factor.dropped, factor.on_kept_columns(coefficients)
    pinned = np.zeros(design.width, dtype=bool)
    pinned[dropped] = True
    if level_weights is None or not len(dropped):
        return Solution(coefficients, coefficients, factor.rank, pinned)
    unseen = level_weights == 0
    aliased = ~unseen[dropped]
    typical = factor.scale[dropped] / np.sqrt(level_weights.max(initial=0) or 1.0)
    typical[factor.gram.diagonal()[dropped] == 0] = 1e-6
    return Solution(
        centre_effects(coefficients, factor, design, level_weights),
        coefficients,
        factor.rank,
        pinned & ~unseen,
        unseen,
        factor.null_space[aliased] / typical[aliased, None],
    )


@dataclass(frozen=True, eq=False)
class Covariance(Stored):
    """The covariance ``matrix`` of a design's coefficients, with ``df`` degrees of freedom.

    ``alone`` is like it, for the directions that one row or group determines by itself, so that
    nothing shows how they vary. ``of_coefficients`` has the standard error of each listed one.
    """

    matrix: Matrix
    alone: Matrix
    inverse: Matrix
    df: float
    of_coefficients: Vector

    def standard_errors(self, contrasts: Matrix | None = None) -> Vector:
        """Return the standard error of each coefficient, or each row of ``contrasts``; or NaN."""
        variance, alone, usual = (
            matrix.diagonal() if contrasts is None else np.vecdot(contrasts @ matrix, contrasts)
            for matrix in (self.matrix, self.alone, self.inverse)
        )
        return np.where(alone > 1e-9 * usual, np.nan, np.sqrt(np.maximum(variance, 0)))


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
