"""A fit's columns on many rows, with each basis made only once for each value of its inputs.

Ages and postcodes repeat, so a term's columns are a small table with a code for each row. A basis
of values that do not repeat has many full columns, so its rows come a block at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.data.columns import Factor
from outfold.data.dataset import Features
from outfold.solvers.matrices.design import Coded, Design
from outfold.solvers.matrices.layout import ColumnMap, DesignLayout
from outfold.terms.encoder import Encoder
from outfold.terms.evaluate import UndefinedError
from outfold.terms.grid import InputGrid, input_column, inputs_behind
from outfold.terms.term import Term, crossed

_MOST_CELLS = 500_000  # Rows times a basis's columns, in one block: 4 MB.
_SAMPLED_ROWS = 2_000  # Looked at, to see whether values repeat. Fewer rows are not worth a table.
_MOST_DISTINCT = 0.75  # Of the sample. Values that repeat less are thousands in all.
_LEAST_ROWS_PER_POINT = 4  # With fewer, finding the points costs about what they save.


@dataclass(frozen=True, eq=False)
class TermAtPoints:
    """A term's columns ``span`` at each point, as ``values``, (points, width); and each row's."""

    span: slice
    values: Matrix
    codes: Integers


@dataclass(frozen=True, eq=False)
class CompactRows:
    """The columns X of some rows: those of the ``tables``, and the rest in ``plain``.

    ``plain`` is as wide as X, and is zero in the tables' columns.
    """

    encoder: Encoder
    features: Features
    plain: Design
    offset: Vector | None
    tables: tuple[TermAtPoints, ...]

    @property
    def size(self) -> int:
        """The number of rows."""
        return self.plain.size

    def times(self, coefficients: Vector) -> Vector:
        """Return ``X @ coefficients``."""
        eta = self.plain.times(coefficients)
        for table in self.tables:
            eta += (table.values @ coefficients[table.span]).take(table.codes)
        return eta

    def laid_out(self) -> tuple[Design, ColumnMap]:
        """Return a design Z for quick passes, in which each table is a factor, and X as its map."""
        plain = self.plain
        if not self.tables:
            layout = DesignLayout.of(plain, plain.size, ())
            return layout.apply(plain), layout.column_map(plain)
        widths = [len(table.values) + 1 for table in self.tables]  # Each has a spare column.
        *starts, width = accumulate(widths, initial=plain.width)
        runs = [*map(Coded, starts, widths, (table.codes for table in self.tables))]
        design, matrix = (
            replace(plain, width=width, coded=(*plain.coded, *runs)),
            np.eye(width, plain.width),
        )
        for run, table in zip(runs, self.tables, strict=True):
            matrix[table.span], matrix[run.span][:-1, table.span] = 0, table.values
        layout = DesignLayout.of(design, design.size, ())
        one_row = self.encoder.encode(self.features.take(slice(1))).design
        if layout.groups:
            matrix = layout.rearranged(design, matrix)
        return layout.apply(design), ColumnMap(one_row, matrix)


def compact_blocks(
    encoder: Encoder, rows: Features, most_points: float = np.inf
) -> Iterator[tuple[slice, CompactRows]]:
    """Yield each block of the rows, with its columns. No table has over ``most_points``."""
    unmade = [
        term for term in encoder.terms if rows.memo.get(term.variables, (None,))[0] is not term
    ]
    tables = {
        term: table
        for term, span in zip(encoder.terms, encoder.spans, strict=True)
        if term in unmade and (table := _table(term, span, encoder.shift[span], rows, most_points))
    }
    widest = max((term.width // term.slots for term in unmade if term not in tables), default=1)
    length = max(len(rows) if widest == 1 else _MOST_CELLS // widest, 1)
    for start in range(0, max(len(rows), 1), length):
        block = slice(start, start + length)
        features = rows if length >= len(rows) else rows.take(block)
        encoded = encoder.encode(features, without=tables)
        of_block = tuple(replace(table, codes=table.codes[block]) for table in tables.values())
        yield block, CompactRows(encoder, features, encoded.design, encoded.offset, of_block)


def _table(
    term: Term, span: slice, shift: Vector, rows: Features, most_points: float
) -> TermAtPoints | None:
    """Return the table of a term of several numeric columns, if its inputs repeat often enough."""
    if term.levels or term.width == 1 or len(rows) < _SAMPLED_ROWS:
        return None
    inputs = inputs_behind(crossed(term.variables), rows.incomplete)
    try:
        if (InputGrid, inputs) not in rows.memo:
            sample = rows.take(slice(None, None, len(rows) // _SAMPLED_ROWS))
            for column in (input_column(node, sample) for node in inputs):
                if isinstance(column, Factor) or len(np.unique(column)) > _MOST_DISTINCT * len(
                    sample
                ):
                    return None
        grid = InputGrid.of(inputs, rows)
        if len(grid) > min(most_points, len(rows) / _LEAST_ROWS_PER_POINT):
            return None
        products = term.columns(grid.evaluator({})).products
    except UndefinedError:  # The rows themselves will raise it again, with their own numbers.
        return None
    return TermAtPoints(span, np.array(products).T - shift, grid.codes(rows))
