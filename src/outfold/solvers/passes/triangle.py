"""A design's cross-products as a flat table, and each fit's own as a map of that table.

A row touches one column of each *unit*: a numeric column, or a factor. So two columns of one unit
have no product, and the table has a block for each unit, with a row for each of its columns: the
products with all the earlier units' columns, and then the square.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.solvers.matrices.cholesky import BorderedGram, Gram
from outfold.solvers.matrices.design import Design
from outfold.solvers.matrices.layout import ColumnMap


class _UnitMap(NamedTuple):
    """The part of a ``ColumnMap`` by which one unit gives some ``columns``; None if as it is."""

    columns: Integers | slice
    matrix: Matrix | None

    @classmethod
    def of(cls, rows: Matrix) -> "_UnitMap":
        """Return the map, given the unit's rows of M."""
        columns = np.flatnonzero(rows.any(axis=0))
        matrix = rows[:, columns]
        is_identity = len(columns) == len(rows) and np.array_equal(matrix, np.eye(len(rows)))
        is_run = len(columns) and columns[-1] - columns[0] == len(columns) - 1
        return cls(
            slice(columns[0], columns[-1] + 1) if is_run else columns,
            None if is_identity else matrix,
        )

    def lower(self, rows: Matrix) -> Matrix:
        """Return a row for each of the fit's columns, given one for each of the unit's."""
        return rows if self.matrix is None else self.matrix.T @ rows

    def lift(self, rows: Matrix) -> Matrix:
        """Return a row for each of the unit's columns, given one for each of the fit's."""
        return rows if self.matrix is None else self.matrix @ rows


class Triangle:
    """Where a table keeps a design's products, and how a fit's own follow from them."""

    def __init__(self, design: Design, is_held: Mask) -> None:
        """Lay out the held columns. Others share the first's places, so must weigh nothing."""
        runs = sorted(design.coded, key=lambda run: run.values is None)
        units = [
            *design.numeric_columns[:, None],
            *(run.start + np.flatnonzero(is_held[run.span]) for run in runs),
        ]
        starts, ranks = np.zeros((2, design.width), dtype=np.intp)
        self._ranks, self._blocks, self.size, earlier = list[slice](), list[slice](), 0, 0
        for unit in units:
            width = len(unit)
            starts[unit] = self.size + np.arange(width) * (earlier + 1)
            ranks[unit] = earlier + np.arange(width)
            self._ranks.append(slice(earlier, earlier + width))
            self._blocks.append(slice(self.size, self.size + width * (earlier + 1)))
            self.size, earlier = self._blocks[-1].stop, earlier + width
        self.places = starts, ranks, np.array([rank.start for rank in self._ranks])
        """Each column's start in the table and its rank, and the columns before each unit."""
        self._narrow = units[:-1] if design.ends_long else units
        self._narrow_width = design.table_shape[1] - design.ends_long
        self._maps = WeakKeyDictionary[ColumnMap, list[_UnitMap]]()

    def _unit_maps(self, columns: ColumnMap) -> list[_UnitMap]:
        if columns not in self._maps:
            self._maps[columns] = [
                _UnitMap(unit, None)
                if columns.matrix is None
                else _UnitMap.of(columns.matrix[unit])
                for unit in self._narrow
            ]
        return self._maps[columns]

    def _views(self, table: Vector) -> list[Matrix]:
        """Return each unit's block of one fit's table. Its last column has the squares."""
        pairs = zip(self._blocks, self._ranks, strict=True)
        return [table[block].reshape(-1, rank.start + 1) for block, rank in pairs]

    def gram(self, table: Vector, columns: ColumnMap) -> Gram:
        """Return the cross-products of a fit's own columns, given its table."""
        blocks, maps = self._views(table), self._unit_maps(columns)
        count = self._ranks[len(maps) - 1].stop
        width = self._narrow_width if columns.matrix is None else columns.matrix.shape[1]
        # With its transpose, ``half @ M`` makes the whole.
        half = np.zeros((width, count))
        for unit, rank, block in zip(maps, self._ranks, blocks, strict=False):
            squares = block[:, -1] / 2
            half[unit.columns, : rank.start] += unit.lower(block[:, :-1])
            half[unit.columns, rank] += (
                np.diag(squares) if unit.matrix is None else unit.matrix.T * squares
            )

        def times_map(left: Matrix) -> Matrix:
            product = np.zeros((len(left), width))
            for unit, rank in zip(maps, self._ranks, strict=False):
                product[:, unit.columns] += unit.lower(left[:, rank].T).T
            return product

        mapped = times_map(half)
        if columns.long is None:
            return mapped + mapped.T
        border, levels = times_map(blocks[-1]), blocks[-1][:, -1].copy()
        return BorderedGram(mapped + mapped.T, border, levels, columns.long)

    def fill(self, table: Vector, inverse: Gram, columns: ColumnMap) -> None:
        """Set a fit's table to ``M @ V @ M.T``, doubled off its diagonal, given V."""
        blocks, maps = self._views(table), self._unit_maps(columns)

        def lifted(rows: Matrix) -> Matrix:
            return np.concatenate([unit.lift(rows[unit.columns]) for unit in maps]).T

        if isinstance(inverse, BorderedGram):
            blocks[-1][:, :-1], blocks[-1][:, -1] = lifted(2 * inverse.border.T), inverse.levels
            inverse = inverse.narrow
        half = lifted(2 * inverse)
        for unit, rank, block in zip(maps, self._ranks, blocks, strict=False):
            block[:, :-1], within = (
                unit.lift(half[unit.columns, : rank.start]),
                half[unit.columns, rank],
            )
            doubled = within.diagonal() if unit.matrix is None else np.vecdot(unit.matrix, within.T)
            block[:, -1] = doubled / 2
