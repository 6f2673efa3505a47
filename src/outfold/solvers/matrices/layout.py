"""Rearranging a design for quicker passes, and mapping a fit's own columns onto the result.

The table of the shared columns' products costs their square, however few the rows are. A fit's own
columns are far fewer, so a few rows are mapped to them first, and BLAS then multiplies them.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.solvers.matrices.cholesky import BorderedGram, Gram
from outfold.solvers.matrices.design import COMPILED_FROM, Coded, Design, Packed

_RIDGE = 1e-8  # Of a diagonal, so that aliased columns can be solved for.
_LARGE = 10_000  # Entries of M. A smaller one is multiplied whole, zeros and all.
_LEAST_BLOCK = 32  # Rows of M. A smaller block costs less to multiply than to call for.

_MOST_COMBINATIONS = 256  # Of crossed levels, so that a code fits in a byte.
_WIDEST_TO_CROSS = 1_500  # Beyond this, mapping each Hessian back costs more than it saves.
# A factor is set apart as long from this many levels, and this many rows times levels.
_LONG_FROM, _LONG_FROM_CELLS = 150, 300_000

# Rough costs, with one product of two factors in one row as the unit.
_TABLE_ENTRY = 6  # It is cleared, added to its transpose, and mapped, in main memory.
_DENSE_PRODUCT = 1 / 20  # BLAS does many in each instruction.
_MAPPED_ENTRY = 4  # A spline's column is a sum of four shared ones.
_LEAST_THINNING = 1.5  # It about halves the products, which pays for the mapping.


@dataclass(frozen=True, eq=False)
class ColumnMap:
    """A fit's columns X, (n, p), as Z @ M, for the shared columns Z, (n, q), and M, (q, p).

    ``offset`` has the fit's values for the shared rows' ``offset_runs``.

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
    def row_spans(self) -> Integers:
        """For each row of M, the start and the stop of the columns outside which it is zero."""
        assert self.matrix is not None
        filled = self.matrix != 0
        stops = (filled.shape[1] - filled[:, ::-1].argmax(axis=1)) * filled.any(axis=1)
        return np.column_stack([filled.argmax(axis=1), stops])

    @cached_property
    def _blocks(self) -> list[tuple[slice, slice]]:
        """Runs of M's rows, each with the run of columns outside which it is zero."""
        assert self.matrix is not None
        if self.matrix.size < _LARGE or not len(rows := np.flatnonzero(self.row_spans[:, 1])):
            return [(slice(None), slice(None))]
        first, stop = self.row_spans[rows].T
        # A block may end where the next row has none of the last one's columns.
        apart = (stop[:-1] <= first[1:]) | (stop[1:] <= first[:-1])
        edges = [0]
        for edge in (np.flatnonzero(apart) + 1).tolist():
            if edge - edges[-1] >= _LEAST_BLOCK:
                edges.append(edge)
        return [
            (
                slice(rows[begin], rows[end - 1] + 1),
                slice(first[begin:end].min(), stop[begin:end].max()),
            )
            for begin, end in pairwise([*edges, len(rows)])
        ]

    def times(self, left: Matrix) -> Matrix:
        """Return ``left @ matrix``, without multiplying by most of its zeros."""
        if self.matrix is None:
            return left
        product = np.zeros((*left.shape[:-1], self.matrix.shape[1]))
        for rows, columns in self._blocks:
            product[..., columns] += left[..., rows] @ self.matrix[rows, columns]
        return product

    def _times_transpose(self, left: Matrix) -> Matrix:
        """Return ``left @ matrix.T``, likewise."""
        if self.matrix is None:
            return left
        product = np.zeros((*left.shape[:-1], len(self.matrix)))
        for rows, columns in self._blocks:
            product[..., rows] = left[..., columns] @ self.matrix[rows, columns].T
        return product

    def combination(self, coefficients: Matrix) -> Matrix:
        """Return ``M @ coefficients``."""
        mapped = self._times_transpose(coefficients[self._others].T).T
        return mapped if self.long is None else np.concatenate([mapped, coefficients[self.long]])

    def lift(self, coefficients: Vector) -> Vector:
        """Return the coefficients of Z, and then any offsets, that give the same predictor."""
        lifted = self.combination(coefficients)
        return lifted if self.offset is None else np.concatenate([lifted, self.offset])

    def nearest(self, point: Vector) -> Vector:
        """Return the coefficients whose ``lift`` is nearest to that of another fit."""
        long = 0 if self.long is None else self.long.stop - self.long.start
        if self.matrix is None:
            return self.lower(point[: self.design.width])
        gram = self.times(self.matrix.T)
        gram[np.diag_indices_from(gram)] = gram.diagonal() * (1 + _RIDGE) + (gram.diagonal() == 0)
        return self._lowered(
            point[: len(self.matrix) + long],
            lambda matrix, values: np.asarray(np.linalg.solve(gram, values @ matrix)),
        )

    def lower(self, gradient: Vector) -> Vector:
        """Return ``M.T @ gradient``."""
        return self._lowered(gradient, lambda _, values: self.times(values))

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
                self.times(self.times(table).swapaxes(-1, -2)) if self.matrix is not None else table
            )
        count = table.shape[1] - 1
        mapped = self.times(table[:, :count])
        narrow = self.times(mapped[:count].T)
        return BorderedGram(narrow, mapped[count:], table[count:, count].copy(), self.long)

    def inverse_table(self, inverse: Gram) -> Matrix:
        """Return ``M @ V @ M.T`` in the shape of Z's cross-products, given V in that of X's."""
        if not isinstance(inverse, BorderedGram):
            return self._times_transpose(self._times_transpose(inverse).T)
        narrow = self.inverse_table(inverse.narrow)
        table = np.zeros((len(narrow) + len(inverse.levels), len(narrow) + 1))
        table[: len(narrow), :-1] = narrow
        table[len(narrow) :, :-1] = self._times_transpose(inverse.border)
        table[len(narrow) :, -1] = inverse.levels
        return table


@dataclass(frozen=True)
class DesignLayout:
    """Runs of a design, by position: ``groups`` that become one run each, and the ``long`` one.

    A row then needs one lookup for a whole group. No row may be at a run's last, spare column.
    """

    groups: tuple[tuple[int, ...], ...] = ()
    long: int | None = None

    @classmethod
    def of(cls, design: Design, rows: int, may_be_long: Collection[int]) -> "DesignLayout":
        """Return the layout for so many rows. ``may_be_long`` has the first columns of runs."""
        widths = {index: run.width for index, run in enumerate(design.coded) if run.values is None}
        eligible = [index for index in widths if design.coded[index].start in may_be_long]
        long = max(eligible, key=widths.__getitem__, default=None) if design.intercept else None
        if long is not None and (
            widths[long] < _LONG_FROM or rows * widths[long] < _LONG_FROM_CELLS
        ):
            long = None
        narrow = design.width - (0 if long is None else widths.pop(long))
        groups: list[list[int]] = []
        if rows * design.width > COMPILED_FROM and narrow <= _WIDEST_TO_CROSS:
            for index in sorted(widths, key=widths.__getitem__):
                if (
                    groups
                    and prod(widths[member] - 1 for member in (*groups[-1], index))
                    <= _MOST_COMBINATIONS
                ):
                    groups[-1].append(index)
                else:
                    groups.append([index])
        return cls(tuple(tuple(group) for group in groups if len(group) > 1), long)

    def _units(self, design: Design) -> list[list[Coded] | int]:
        """Return, in their new order, each numeric column and each group of runs."""
        apart = {index for group in self.groups for index in group} | {self.long}
        alone = [(index,) for index in range(len(design.coded)) if index not in apart]
        by_start: dict[int, list[Coded] | int] = {
            index: index for index in design.numeric_columns.tolist()
        }
        for group in (*self.groups, *alone):
            by_start[design.coded[group[0]].start] = [design.coded[index] for index in group]
        return [by_start[start] for start in sorted(by_start)]

    def apply(self, design: Design) -> Design:
        """Return the rearranged design, Z."""
        if not self.groups and self.long is None:
            return design
        width, coded, moved = 0, list[Coded](), np.zeros(design.width, dtype=np.intp)
        for unit in [
            *self._units(design),
            *([] if self.long is None else [[design.coded[self.long]]]),
        ]:
            if isinstance(unit, int):
                moved[unit], width = width, width + 1
            else:
                coded.append(replace(_crossed(unit), start=width))
                width += coded[-1].width
        changes: dict[str, Any] = {"dense_at": moved[design.dense_at], "coded": tuple(coded)}
        return replace(design, width=width, ends_long=self.long is not None, **changes)

    def column_map(self, design: Design) -> ColumnMap:
        """Return the map from the columns of ``design`` onto the rearranged ones."""
        long = None if self.long is None else design.coded[self.long].span
        if not self.groups:
            return ColumnMap(design, None, long)
        narrow = np.delete(np.arange(design.width), long or slice(0))
        identity = np.zeros((design.width, len(narrow)))
        identity[narrow, np.arange(len(narrow))] = 1
        return ColumnMap(design, self.rearranged(design, identity), long)

    def rearranged(self, design: Design, matrix: Matrix) -> Matrix:
        """Return rows for Z's columns, bar any long ones, given rows for those of ``design``."""
        parts = []
        for unit in self._units(design):
            if isinstance(unit, int):
                parts.append(matrix[unit : unit + 1])
            elif len(unit) == 1:
                parts.append(matrix[unit[0].span])
            else:
                crossed = np.zeros((1, *matrix.shape[1:]))
                for run in unit:
                    sums = crossed[:, None] + matrix[run.span][:-1]
                    crossed = sums.reshape(-1, *matrix.shape[1:])
                parts.append(crossed)
        return np.concatenate(parts)


def _crossed(runs: Sequence[Coded]) -> Coded:
    if len(runs) == 1:
        return runs[0]
    codes = np.zeros(len(runs[0].codes), np.uint8)
    for run in runs:
        codes = codes * np.uint8((run.width - 1) % 256) + run.codes.astype(np.uint8, copy=False)
    return Coded(0, prod(run.width - 1 for run in runs), codes)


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
