"""The passes over the rows that Newton's method needs, for many fits at once."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from outfold.arrays import Integers, Mask, Matrix, Vector, totals_by
from outfold.solvers.cells import Cells, complete_halves, work_for_matrices
from outfold.solvers.design import Design, Packed
from outfold.solvers.merging import merge_small_factors
from outfold.solvers.objective import Objective
from outfold.threads import share_out

if TYPE_CHECKING:
    from outfold.solvers.glm_kernels import CompiledSlopes


class GlmSums(Protocol):
    """Sums over rows, by cell. They add up across machines as well as across threads."""

    objective: Objective
    cell_weight: Vector
    """Each cell's total weight."""
    cell_response: Vector
    """Each cell's weighted total response."""
    reach: Vector
    """The largest absolute value in each column."""
    runs: Integers
    """``Design.runs``."""

    def slopes(self, coefficients: Matrix, train: Mask) -> tuple[Matrix, Matrix]:
        """Return each fit's half deviance by cell, and its score on the cells it trains on."""

    def hessians(self, coefficients: Vector, cells: Mask | None, *, expected: bool) -> Matrix:
        """Return the Hessian of each cell or, if ``cells`` are given, a stack of just their sum."""


class _Piece(NamedTuple):
    cell: int
    columns: Packed
    y: Vector
    weight: Vector
    offset: Vector | float

    def predictor(self, coefficients: Matrix) -> Matrix:
        eta = self.columns.times(coefficients)
        eta += self.offset
        return eta


class GlmRows:
    """``GlmSums`` for rows in memory. A large design is read where it lies, and never copied."""

    def __init__(
        self,
        design: Design,
        y: Vector,
        weight: Vector,
        offset: Vector | None,
        objective: Objective,
        cells: Cells,
    ) -> None:
        self.objective, self.runs, self.reach = objective, design.runs, design.reach()
        self._is_large, self._work = design.is_large, design.size * design.row_cost
        self._design, self._mapping = merge_small_factors(design)
        self._y, self._weight, self._offset, self._cells = y, weight, offset, cells
        self._blocks = self._design.blocks(most=32_000)
        self._kept: dict[int, list[_Piece]] = {}
        totals = np.sum(share_out(self._totals, self._blocks, self._work), axis=0)
        self.cell_weight, self.cell_response, self._constant = totals

    def _totals(self, blocks: Iterator[slice]) -> Matrix:
        totals = np.zeros((3, self._cells.count))
        for block in blocks:
            labels, y, w = (
                self._cells.labels[block].astype(np.intp),
                self._y[block],
                self._weight[block],
            )
            parts = w, w * y, w * self.objective.constant(y)
            totals += [totals_by(labels, part, self._cells.count) for part in parts]
        return totals

    def _piece(self, cell: int, rows: Integers | slice, columns: Packed) -> _Piece:
        offset = 0.0 if self._offset is None else self._offset[rows]
        return _Piece(cell, columns, self._y[rows], self._weight[rows], offset)

    def _pieces(self, blocks: Iterator[slice], cells: Mask | None = None) -> Iterator[_Piece]:
        """Yield the blocks' rows by cell, of all cells or of those marked."""
        for block in blocks:
            if (pieces := self._kept.get(block.start)) is None:
                pieces = [self._piece(*own) for own in self._cells.pieces(self._design, block)]
                if not self._is_large:
                    self._kept[block.start] = pieces
            yield from (piece for piece in pieces if cells is None or cells[piece.cell])

    @cached_property
    def _compiled(self) -> "CompiledSlopes | None":
        logit, power = self.objective.link.name == "logit", self.objective.log_power
        if not self._is_large or not (logit or (power or 0) >= 1):
            return None
        from outfold.solvers.glm_kernels import CompiledSlopes

        return CompiledSlopes(self._design, self._y, self._weight, self._offset, self._cells, power)

    def slopes(self, coefficients: Matrix, train: Mask) -> tuple[Matrix, Matrix]:
        """Return each fit's half deviance by cell, and its score on the cells it trains on."""
        mapping, compiled = self._mapping, self._compiled
        mapped = coefficients if mapping is None else coefficients @ mapping.T

        def add_up(blocks: Iterator[slice]) -> tuple[Matrix, Matrix]:
            if compiled is not None:
                return compiled.add_up(blocks, mapped, train)
            halves, scores = np.zeros(train.shape), np.zeros(mapped.shape)
            for piece in self._pieces(blocks):
                terms, own = self.objective.terms(piece.y, piece.predictor(mapped))
                halves[:, piece.cell] += terms @ piece.weight
                own *= piece.weight
                np.add(scores, piece.columns.project(own), scores, where=train[:, [piece.cell]])
            return halves, scores

        shares = share_out(add_up, self._blocks, self._work * len(coefficients))
        with np.errstate(invalid="ignore", over="ignore"):
            halves, scores = (sum(parts[1:], parts[0]) for parts in zip(*shares, strict=True))
            return halves + self._constant, scores if mapping is None else scores @ mapping

    def hessians(self, coefficients: Vector, cells: Mask | None, *, expected: bool) -> Matrix:
        """Return the Hessian of each cell or, if ``cells`` are given, a stack of just their sum."""
        mapping, design = self._mapping, self._design
        mapped = coefficients if mapping is None else mapping @ coefficients
        shape = (self._cells.count if cells is None else 1, design.width, design.width)
        unsorted = self._is_large and cells is not None and cells.all()

        def add_up(blocks: Iterator[slice]) -> Matrix:
            halves = np.zeros(shape)
            whole_blocks = (self._piece(0, block, design.pack(block)) for block in blocks)
            for piece in whole_blocks if unsorted else self._pieces(blocks, cells):
                eta = piece.predictor(mapped[None])[0]
                weight = piece.weight * self.objective.curvature(piece.y, eta, expected=expected)
                piece.columns.add_half_gram(weight, halves[piece.cell if cells is None else 0])
            return halves

        with np.errstate(invalid="ignore", over="ignore"):
            shares = share_out(add_up, self._blocks, work_for_matrices(self._work, shape))
            if mapping is not None:
                shares = [mapping.T @ sum(shares[1:], shares[0]) @ mapping]
            return complete_halves(shares)
