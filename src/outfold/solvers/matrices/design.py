"""The compact design: dense numeric columns, plus one integer code per row for each factor."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix, RowIndex, Vector
from outfold.base.threads import map_threads

if TYPE_CHECKING:
    from outfold.solvers.kernels.products import ColumnReader

# Below this many cells, dummy columns and BLAS finish before the compiler has loaded.
COMPILED_FROM = 2_000_000
BLOCK_CELLS = 600_000  # Numbers in a block of rows: about 5 MB, to stay in cache.
_WIDEST_COMPILED = 256  # Dense columns. A kernel's rows of more would not stay in a 1 MB cache.
_NO_COLUMNS, _NO_VALUES = np.empty(0, dtype=np.intp), np.empty((0, 0))


@dataclass(frozen=True, eq=False)
class Computed:
    """A column too long to keep: ``function`` of some ``inputs``, worked out for any rows."""

    function: Callable[..., Vector]
    inputs: tuple[Vector, ...]

    def __getitem__(self, rows: RowIndex) -> Vector:
        return self.function(*(column[rows] for column in self.inputs))

    def __array__(self, dtype: None = None, copy: bool | None = None) -> Vector:
        return self[:]


@dataclass(frozen=True, eq=False)
class Coded:
    """A run of columns of which each row touches one, with a 1 or with its entry in ``values``."""

    start: int
    width: int
    codes: Integers
    values: Vector | Computed | None = None

    @property
    def span(self) -> slice:
        """The columns of the run."""
        return slice(self.start, self.start + self.width)

    def take(self, rows: RowIndex) -> "Coded":
        """Return the given rows."""
        values = None if self.values is None else self.values[rows]
        return replace(self, codes=self.codes[rows], values=values)


@dataclass(frozen=True, eq=False)
class Design:
    """A model matrix that is never expanded whole. Column 0 is the intercept, if there is one.

    ``dense[j] - shift[j]`` is column ``dense_at[j]``: shifting keeps cross-products accurate.
    If ``ends_long``, the last columns are one factor with so many levels that its block of the
    cross-products is kept as a diagonal.
    """

    size: int
    width: int
    intercept: bool
    dense: tuple[Vector, ...]
    dense_at: Integers
    shift: Vector
    coded: tuple[Coded, ...] = ()
    ends_long: bool = False

    @classmethod
    def of_columns(cls, columns: Matrix, *, intercept: bool) -> "Design":
        """Return the design whose columns are the rows of ``columns``."""
        count, size = columns.shape
        dense_at = np.arange(count) + intercept
        return cls(size, count + intercept, intercept, tuple(columns), dense_at, np.zeros(count))

    @property
    def is_large(self) -> bool:
        """Whether compiled kernels repay their loading over many passes."""
        return self.size * self.width > COMPILED_FROM

    @property
    def is_compact(self) -> bool:
        """Whether factors stay as codes when rows are packed."""
        return self.ends_long or (bool(self.coded) and self.is_large)

    @property
    def table_shape(self) -> tuple[int, int]:
        """The shape of the cross-products. A long factor's diagonal is their last column."""
        return self.width, self.coded[-1].start + 1 if self.ends_long else self.width

    @cached_property
    def _stacked(self) -> Matrix | None:
        """The shifted dense columns as one matrix, if a call for each costs more than a copy."""
        if len(self.dense) < 8 or self.size > 2_000:
            return None
        return np.array(self.dense) - self.shift[:, None]

    @cached_property
    def _reader(self) -> "ColumnReader | None":
        if not self.is_compiled:
            return None
        from outfold.solvers.kernels.products import ColumnReader

        return ColumnReader(self.dense, self.shift)

    @property
    def is_compiled(self) -> bool:
        """Whether kernels read its rows."""
        return self.is_compact or self.size * len(self.dense) > 5 * COMPILED_FROM

    @property
    def row_cost(self) -> int:
        """How many numbers a packed row holds."""
        return 1 + len(self.dense) + len(self.coded) if self.is_compact else max(self.width, 1)

    @cached_property
    def column_shift(self) -> Vector:
        """The shift of every column."""
        shift = np.zeros(self.width)
        shift[self.dense_at] = self.shift
        return shift

    @cached_property
    def numeric_columns(self) -> Integers:
        """The intercept and the dense columns."""
        return np.append(np.zeros(int(self.intercept), np.intp), self.dense_at)

    @cached_property
    def runs(self) -> Integers:
        """The first column of each factor, and every other column."""
        starts = np.array([run.start for run in self.coded], dtype=np.intp)
        return np.sort(np.append(self.numeric_columns, starts))

    def reach(self) -> Vector:
        """Return the largest absolute value in each column."""
        reach = np.ones(self.width)
        for column, index, shift in zip(self.dense, self.dense_at, self.shift, strict=True):
            reach[index] = max(column.max() - shift, shift - column.min())
        for run in self.coded:
            reach[run.span] = 1 if run.values is None else np.abs(run.values).max()
        return reach

    def bound(self, coefficients: Vector) -> float:
        """Return a bound on the size of ``X @ coefficients``; infinite if that reads a number."""
        if coefficients[self.dense_at].any():
            return np.inf
        lowest = highest = float(coefficients[0]) if self.intercept else 0.0
        for run in self.coded:
            effects = coefficients[run.span][: int(run.codes.max(initial=0)) + 1]
            if run.values is not None and effects.any():
                return np.inf
            lowest, highest = lowest + effects.min(), highest + effects.max()
        return max(-lowest, highest)

    def take(self, rows: RowIndex) -> "Design":
        """Return the given rows."""
        coded = tuple(run.take(rows) for run in self.coded)
        return replace(
            self, size=self._count(rows), dense=tuple(c[rows] for c in self.dense), coded=coded
        )

    def with_column(self, values: Vector, shift: float = 0.0) -> "Design":
        """Return the design with one more dense column at the end."""
        return replace(
            self,
            width=self.width + 1,
            dense=(*self.dense, values),
            dense_at=np.append(self.dense_at, self.width),
            shift=np.append(self.shift, shift),
        )

    def blocks(self, row_cost: int | None = None, most: int = 65_536) -> list[slice]:
        """Return runs of rows that are small enough to stay in the processor's cache."""
        fitting = BLOCK_CELLS // (row_cost or self.row_cost)
        # Wide rows get more room, or each cell's share of a block would be too short for BLAS.
        count = -(-self.size // min(max(fitting, min(3 * fitting, 8_192), 256), most))
        length = -(-self.size // (count + count % 2 if count > 1 else 1)) or 1  # Even for threads.
        return [
            slice(start, min(start + length, self.size)) for start in range(0, self.size, length)
        ]

    def times(self, coefficients: Vector) -> Vector:
        """Return ``X @ coefficients``."""
        return self.times_by_cell(coefficients[None], None)

    def times_by_cell(self, coefficients: Matrix, labels: Integers | None) -> Vector:
        """Return each row of X times the row of ``coefficients`` that its label names."""
        eta = np.empty(self.size)
        dense_part = np.ascontiguousarray(coefficients[:, self.dense_at].T)
        stacked = self._stacked
        reader = self._reader if stacked is None else None
        used = np.flatnonzero(dense_part.any(axis=1)).tolist() if stacked is None else []

        def fill(rows: slice) -> None:
            total, cells = eta[rows], 0 if labels is None else labels[rows].astype(np.intp)
            total[:] = coefficients[cells, 0] if self.intercept else 0
            if stacked is not None:
                total += (dense_part.T @ stacked)[cells, np.arange(self.size)]
            if reader is not None:
                reader.add_times(rows.start, dense_part, cells, total)
            for j in used if reader is None else ():
                total += (self.dense[j][rows] - self.shift[j]) * dense_part[j][cells]
            for run in self.coded:
                entries = run.codes[rows] if labels is None else cells * run.width + run.codes[rows]
                effect = coefficients[:, run.span].take(entries)
                total += effect if run.values is None else effect * run.values[rows]

        map_threads(
            fill,
            self.blocks(1, 32_768) if stacked is None else [slice(0, self.size)],
            self.size * (len(used) + len(self.coded)),
        )
        return eta

    def level_weights(self, weight: Vector) -> Vector:
        """Return the weight of the rows at each level; for other columns, the total weight."""
        totals = np.full(self.width, weight.sum())
        for run in self.coded:
            totals[run.span] = np.bincount(run.codes, weight, run.width)
        return totals

    def rows_at(self, levels: Mask) -> Iterator[tuple[Coded, Mask]]:
        """Yield each factor that has rows at the marked columns, with those rows."""
        for run in self.coded:
            if levels[run.span].any() and (rows := levels[run.span][run.codes]).any():
                yield run, rows

    def expand(self, rows: RowIndex = slice(None), order: Integers | None = None) -> Matrix:
        """Return ``X[rows][order].T`` with a dummy column for every level."""
        size = self._count(rows)
        matrix = np.zeros((self.width, size)) if self.coded else np.empty((self.width, size))
        self._write_dense(matrix, self.dense_at, rows, order)
        for run in self.coded:
            values = 1.0 if run.values is None else _pick(run.values, rows, order)
            columns = run.start + _pick(run.codes, rows, order).astype(np.intp)
            matrix[columns, np.arange(size)] = values
        return matrix

    def pack(self, rows: RowIndex, order: Integers | None = None) -> "Packed":
        """Return the given rows, permuted by any ``order``, laid out for fast products."""
        size = self._count(rows)
        if not self.is_compact:
            return Packed(self.width, self.expand(rows, order), is_compiled=self.is_compiled)
        dense = np.empty((len(self.dense) + self.intercept, size))
        self._write_dense(dense, np.arange(len(self.dense)) + self.intercept, rows, order)
        values = [_pick(run.values, rows, order) for run in self.coded if run.values is not None]
        stacked = np.array(values, dtype=np.float64).reshape(len(values), size)
        codes = self.pack_codes(rows, order)
        return Packed(self.width, dense, self.numeric_columns, codes, stacked, is_compiled=True)

    def pack_codes(self, rows: RowIndex, order: Integers | None = None) -> Integers:
        """Return each factor's column for each row. The factors with values come first."""
        runs, size = sorted(self.coded, key=lambda run: run.values is None), self._count(rows)
        codes = np.empty((len(runs), size), dtype=np.uint16 if self.width < 2**16 else np.uint32)
        for line, run in zip(codes, runs, strict=True):
            line[:] = _pick(run.codes, rows, order)
            line += run.start
        return codes

    def _count(self, rows: RowIndex) -> int:
        return len(range(self.size)[rows]) if isinstance(rows, slice) else len(rows)

    def _write_dense(
        self, out: Matrix, columns: Integers, rows: RowIndex, order: Integers | None
    ) -> None:
        if self.intercept:
            out[0] = 1
        if self._stacked is not None:
            out[columns] = (
                self._stacked[:, rows] if order is None else self._stacked[:, rows][:, order]
            )
        elif isinstance(rows, slice) and self._reader is not None:
            self._reader.write(rows.start or 0, order, columns, out)
        else:
            for column, index, shift in zip(self.dense, columns, self.shift, strict=True):
                np.subtract(_pick(column, rows, order), shift, out=out[index])


def _pick(column: Vector | Integers | Computed, rows: RowIndex, order: Integers | None) -> Any:
    return column[rows] if order is None else column[rows].take(order)


@dataclass(frozen=True, eq=False)
class Packed:
    """A block of a design's rows, transposed. Without ``codes``, ``dense`` is all of it."""

    width: int
    dense: Matrix
    dense_at: Integers = field(default_factory=lambda: _NO_COLUMNS)
    codes: Integers | None = None
    values: Matrix = field(default_factory=lambda: _NO_VALUES)
    is_compiled: bool = False
    """Whether its design uses kernels anyway."""

    def part(self, rows: slice) -> "Packed":
        """Return a run of the rows."""
        if self.codes is None:
            return replace(self, dense=self.dense[:, rows])
        codes, values = self.codes[:, rows].copy(), self.values[:, rows].copy()
        return replace(self, dense=self.dense[:, rows], codes=codes, values=values)

    def times(self, coefficients: Matrix) -> Matrix:
        """Return ``coefficients @ X.T``: a linear predictor for each row of ``coefficients``."""
        if self.codes is None:
            return coefficients @ self.dense
        from outfold.solvers.kernels.products import add_times

        eta = coefficients[:, self.dense_at] @ self.dense
        add_times(self.codes, self.values, np.ascontiguousarray(coefficients), eta)
        return eta

    def project(self, scores: Matrix) -> Matrix:
        """Return ``scores @ X``."""
        if self.codes is None:
            return scores @ self.dense.T
        from outfold.solvers.kernels.products import add_projection

        out = np.zeros((len(scores), self.width))
        out[:, self.dense_at] = scores @ self.dense.T
        add_projection(self.codes, self.values, np.ascontiguousarray(scores), out)
        return out

    def quadratic_forms(self, table: Matrix) -> Vector:
        """Return ``x @ V @ x`` for each row, given V in the shape of the cross-products."""
        if self.codes is None:
            return self._dense_forms(table)
        from outfold.solvers.kernels.products import add_quadratic_forms

        forms = self._dense_forms(table[self.dense_at[:, None], self.dense_at])
        add_quadratic_forms(self.codes, self.values, self.dense, self.dense_at, table, forms)
        return forms

    def add_half_gram(self, weight: Vector | None, out: Matrix) -> None:
        """Add to ``out`` a matrix that, plus its transpose, is ``X.T @ diag(weight) @ X``."""
        if self.codes is None:
            out += self._dense_half(weight)
            return
        from outfold.solvers.kernels.products import add_factor_products

        weight = np.ones(self.dense.shape[1]) if weight is None else np.ascontiguousarray(weight)
        out[self.dense_at[:, None], self.dense_at] += self._dense_half(weight)
        add_factor_products(
            self.codes, self.values, self.dense * weight, self.dense_at, weight, out
        )

    @property
    def _has_dense_kernels(self) -> bool:
        return self.is_compiled and len(self.dense) <= _WIDEST_COMPILED

    def _dense_forms(self, symmetric: Matrix) -> Vector:
        if not self._has_dense_kernels:
            return np.asarray(np.einsum("pn,pn->n", symmetric @ self.dense, self.dense))
        from outfold.solvers.kernels.dense import quadratic_forms

        return quadratic_forms(self.dense, symmetric)

    def _dense_half(self, weight: Vector | None) -> Matrix:
        if self._has_dense_kernels:
            from outfold.solvers.kernels.dense import half_gram

            return half_gram(self.dense, np.ones(self.dense.shape[1]) if weight is None else weight)
        if weight is None or weight.min() >= 0:  # A symmetric product is twice as fast.
            rooted = self.dense if weight is None else self.dense * np.sqrt(weight)
            return 0.5 * (rooted @ rooted.T)
        return 0.5 * ((self.dense * weight) @ self.dense.T)
