"""Sums over cells: sets of rows that every fit in a batch either trains on or leaves out whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from outfold.base.arrays import Counts, Integers, Matrix, RowIndex, Vector, totals_by
from outfold.base.threads import share_out
from outfold.solvers.matrices.design import Design, Packed

FEW_CELLS = 64  # Up to this many, sums are kept for each cell; beyond it, for each fit.


@dataclass(frozen=True, eq=False)
class Cells:
    """Each row's cell, and how often each fit (a row of ``train``) trains on each cell.

    That is once or never, except in a bootstrap, whose cells are single rows or groups.
    """

    labels: Integers
    train: Counts

    @classmethod
    def whole(cls, size: int) -> "Cells":
        """Return one fit on all rows."""
        return cls(np.zeros(size, dtype=np.uint8), np.ones((1, 1), dtype=bool))

    @property
    def count(self) -> int:
        """The number of cells."""
        return int(self.train.shape[1])

    def totals(self, values: Vector) -> Vector:
        """Return each fit's total of ``values`` over its training rows."""
        by_cell = totals_by(self.labels, values, self.count)
        return np.array([by_cell @ times for times in self.train])

    def level_totals(
        self, codes: Integers, width: int, values: Vector | None, rows: RowIndex = slice(None)
    ) -> Matrix:
        """Return each fit's training total at each code; without ``values``, a count of rows.

        Give ``rows`` to count only those.
        """
        labels, codes = self.labels[rows], codes[rows]
        values = None if values is None else values[rows]
        if self.count * width > max(len(codes), 100_000):
            weights = (
                times[labels] if values is None else times[labels] * values for times in self.train
            )
            return np.array([totals_by(codes, weight, width) for weight in weights])
        keys = labels.astype(np.intp) * width + codes
        by_cell = np.bincount(keys, values, self.count * width).reshape(self.count, width)
        return np.asarray(self.train @ by_cell.astype(np.float64))

    @cached_property
    def _small_labels(self) -> Integers:
        return self.labels.astype(np.min_scalar_type(self.count), copy=False)

    def pieces(self, design: Design, block: slice) -> Iterator[tuple[int, Integers, Packed]]:
        """Yield the cell, the rows and their packed columns, for each cell in a block of rows."""
        if self.count == 1:
            yield 0, np.arange(block.start, block.stop), design.pack(block)
            return
        labels = self._small_labels[block]
        order = np.argsort(labels, kind="stable")
        packed, rows, start = design.pack(block, order), order + block.start, 0
        for cell, stop in enumerate(np.cumsum(np.bincount(labels)).tolist()):
            if stop > start:
                yield cell, rows[start:stop], packed.part(slice(start, stop))
            start = stop


def combine(by_cell: Matrix, times: Counts) -> Matrix:
    """Return the sum of the cells' matrices, each taken so many ``times``.

    Subtracting the others from the total would lose digits when they hold an outlier.
    """
    taken = np.repeat(np.arange(len(times)), times)
    if by_cell.size < 20_000:
        return np.asarray(by_cell[taken].sum(axis=0))
    total = np.zeros(by_cell.shape[1:])
    for cell in taken.tolist():
        total += by_cell[cell]
    return total


def work_for_matrices(work: float, shape: tuple[int, ...]) -> float:
    """Return ``work`` for ``share_out``; none if each thread's matrices would be too large."""
    return work if prod(shape) <= 4_000_000 else 0


def complete_half(half: Matrix) -> Matrix:
    """Turn the sums of ``add_half_gram``, in place, into the cross-products."""
    narrow = half.shape[1] - (len(half) > half.shape[1])
    half[:narrow, :narrow] += half[:narrow, :narrow].T.copy()
    half[narrow:, narrow:] *= 2
    return half


def complete_halves(halves: list[Matrix]) -> Matrix:
    """Return the cross-products by cell, from each thread's ``add_half_gram`` sums."""
    total = halves[0]
    for half in halves[1:]:
        total += half
    for matrix in total:
        complete_half(matrix)
    return total


def cross_products(design: Design, weight: Vector, cells: Cells | None = None) -> Matrix:
    """Return ``X.T @ diag(weight) @ X`` for each cell, from one pass over the rows."""
    by = cells or Cells.whole(design.size)
    unweighted, shape = bool((weight == 1).all()), (by.count, *design.table_shape)

    def add_up(blocks: Iterator[slice]) -> Matrix:
        halves = np.zeros(shape)
        for block in blocks:
            for cell, rows, packed in by.pieces(design, block):
                packed.add_half_gram(None if unweighted else weight[rows], halves[cell])
        return halves

    work = work_for_matrices(design.size * design.row_cost, shape)
    return complete_halves(share_out(add_up, design.blocks(), work))


def project(design: Design, scores: Matrix) -> Matrix:
    """Return ``scores @ X``."""

    def add_up(blocks: Iterator[slice]) -> Matrix:
        total = np.zeros((len(scores), design.width))
        for block in blocks:
            total += design.pack(block).project(scores[:, block])
        return total

    return np.asarray(sum(share_out(add_up, design.blocks(), design.size * design.row_cost)))
