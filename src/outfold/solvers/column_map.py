"""A fit's columns as combinations of the columns that the passes over the rows work on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from outfold.arrays import Integers, Matrix, Vector
from outfold.solvers.bordered import BorderedGram, Gram
from outfold.solvers.design import Design

_LARGE = 10_000


@dataclass(frozen=True, eq=False)
class ColumnMap:
    """X = Z @ M. ``offset`` has the fit's values for the shared rows' ``offset_runs``.

    ``design`` shows the layout of X, and need hold no rows. Its columns ``long``, if any, are
    the last of Z unchanged. ``matrix`` is the rest of M, or None for the identity.
    """

    design: Design
    matrix: Matrix | None = None
    long: slice | None = None
    offset: Vector | None = None

    @cached_property
    def _others(self) -> Integers | slice:
        return (
            slice(None) if self.long is None else np.delete(np.arange(self.design.width), self.long)
        )

    @cached_property
    def _blocks(self) -> list[tuple[slice, slice]]:
        """Runs of M's rows, each with the run of columns outside which it is zero."""
        assert self.matrix is not None
        filled = self.matrix != 0
        rows = np.flatnonzero(filled.any(axis=1))
        if self.matrix.size < _LARGE or not len(rows):
            return [(slice(None), slice(None))]
        first, stop = (
            filled[rows].argmax(axis=1),
            filled.shape[1] - filled[rows, ::-1].argmax(axis=1),
        )
        # A block of many rows ends where no earlier row reaches the columns of any later one.
        apart = np.maximum.accumulate(stop)[:-1] <= np.minimum.accumulate(first[::-1])[::-1][1:]
        edges = np.flatnonzero(apart) + 1
        edges = edges[np.diff(edges, prepend=0) > 16]
        return [
            (slice(rows[a], rows[b - 1] + 1), slice(first[a:b].min(), stop[a:b].max()))
            for a, b in pairwise([0, *edges.tolist(), len(rows)])
        ]

    def _times(self, left: Matrix) -> Matrix:
        """Return ``left @ matrix``, without multiplying by most of its zeros."""
        if self.matrix is None:
            return left
        product = np.zeros((*left.shape[:-1], self.matrix.shape[1]))
        for rows, columns in self._blocks:
            product[..., columns] = left[..., rows] @ self.matrix[rows, columns]
        return product

    def combination(self, coefficients: Matrix) -> Matrix:
        """Return ``M @ coefficients``."""
        mapped = coefficients[self._others]
        if self.matrix is not None:
            mapped = self.matrix @ mapped
        return mapped if self.long is None else np.concatenate([mapped, coefficients[self.long]])

    def lift(self, coefficients: Vector) -> Vector:
        """Return the coefficients of Z, and then any offsets, that give the same predictor."""
        lifted = self.combination(coefficients)
        return lifted if self.offset is None else np.concatenate([lifted, self.offset])

    def lower(self, gradient: Vector) -> Vector:
        """Return ``M.T @ gradient``."""
        return self._lowered(gradient, lambda matrix, values: values @ matrix)

    def reach(self, of_shared: Vector) -> Vector:
        """Return about the largest absolute value in each column, given that of Z's."""
        return self._lowered(
            of_shared, lambda matrix, values: (np.abs(matrix.T) * values).max(axis=1, initial=0)
        )

    def _lowered(self, values: Vector, through: Callable[[Matrix, Vector], Vector]) -> Vector:
        if self.long is None:
            return values if self.matrix is None else through(self.matrix, values)
        narrow, levels = np.split(values, [self.long.start - self.long.stop])
        narrow = narrow if self.matrix is None else through(self.matrix, narrow)
        return np.concatenate([narrow[: self.long.start], levels, narrow[self.long.start :]])

    def gram(self, table: Matrix) -> Gram:
        """Return ``M.T @ table @ M``, given cross-products of Z."""
        if self.long is None:
            return (
                self._times(self._times(table).swapaxes(-1, -2))
                if self.matrix is not None
                else table
            )
        count = table.shape[1] - 1
        mapped = self._times(table[:, :count])
        narrow = self._times(mapped[:count].T)
        return BorderedGram(narrow, mapped[count:], table[count:, count].copy(), self.long)

    def inverse_table(self, diagonal: Vector, rows: Matrix) -> Matrix:
        """Return ``M @ V @ M.T`` in the shape of Z's cross-products, from ``Cholesky.inverse``."""
        mapped = self.combination(rows.T)
        if self.long is None:
            return mapped @ mapped.T
        count = len(mapped) - (self.long.stop - self.long.start)
        table = np.zeros((len(mapped), count + 1))
        table[:, :count] = mapped @ mapped[:count].T
        table[count:, count] = diagonal[self.long] + np.square(mapped[count:]).sum(axis=1)
        return table
