"""The passes over the rows that Newton's method needs, for many fits at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from outfold.arrays import Mask, Matrix, Vector
from outfold.solvers.cells import Cells, complete_halves
from outfold.solvers.design import Design, Packed
from outfold.solvers.objective import Objective
from outfold.solvers.threads import map_threads, share_out

_PIECE_ROWS = 8192


class GlmSums(Protocol):
    """Sums over rows, by cell. They add up across machines as well as across threads."""

    objective: Objective
    cell_weight: Vector
    """Each cell's total weight."""
    cell_response: Vector
    """Each cell's weighted total response."""
    reach: Vector
    """The largest absolute value in each column."""

    def slopes(self, coefficients: Matrix, train: Mask) -> tuple[Matrix, Matrix]:
        """Return each fit's half deviance by cell, and its score on the cells it trains on."""

    def hessians(self, coefficients: Vector, cells: Mask | None, *, expected: bool) -> Matrix:
        """Return the Hessian of each cell or, if ``cells`` are given, a stack of just their sum."""


@dataclass(frozen=True, eq=False)
class _Piece:
    cell: int
    columns: Packed
    y: Vector
    weight: Vector
    offset: Vector | None

    def predictor(self, coefficients: Matrix) -> Matrix:
        eta = self.columns.times(coefficients)
        if self.offset is not None:
            eta += self.offset
        return eta


class GlmRows:
    """``GlmSums`` for rows in memory, packed once by cell."""

    def __init__(
        self,
        design: Design,
        y: Vector,
        weight: Vector,
        offset: Vector | None,
        objective: Objective,
        cells: Cells,
    ) -> None:
        self.objective, self._width = objective, design.width
        self._work = design.size * design.row_cost

        def pack(block: slice) -> list[_Piece]:
            return [
                _Piece(
                    cell, packed, y[rows], weight[rows], None if offset is None else offset[rows]
                )
                for cell, rows, packed in cells.pieces(design, block)
            ]

        blocks = design.blocks(most=_PIECE_ROWS * min(cells.count, 8))
        self._pieces = [piece for some in map_threads(pack, blocks, self._work) for piece in some]
        totals = np.zeros((cells.count, 3))
        for piece in self._pieces:
            w = piece.weight
            totals[piece.cell] += w.sum(), w @ piece.y, w @ objective.constant(piece.y)
        self.cell_weight, self.cell_response, self._constant = totals.T
        self.reach = np.ones(design.width)
        for column, place, shift in zip(design.dense, design.dense_at, design.shift, strict=True):
            self.reach[place] = max(column.max() - shift, shift - column.min())
        for run in design.coded:
            self.reach[run.span] = 1 if run.values is None else np.abs(run.values).max()

    def slopes(self, coefficients: Matrix, train: Mask) -> tuple[Matrix, Matrix]:
        """Return each fit's half deviance by cell, and its score on the cells it trains on."""

        def add_up(pieces: Iterator[_Piece]) -> tuple[Matrix, Matrix]:
            halves, score = np.zeros(train.shape), np.zeros(coefficients.shape)
            for piece in pieces:
                terms, scores = self.objective.terms(piece.y, piece.predictor(coefficients))
                halves[:, piece.cell] += terms @ piece.weight
                scores *= piece.weight
                fits = train[:, piece.cell]
                score[fits] += piece.columns.project(scores)[fits]
            return halves, score

        shares = share_out(add_up, self._pieces, self._work * len(coefficients))
        with np.errstate(invalid="ignore", over="ignore"):
            halves, score = (np.sum(parts, axis=0) for parts in zip(*shares, strict=True))
            return halves + self._constant, score

    def hessians(self, coefficients: Vector, cells: Mask | None, *, expected: bool) -> Matrix:
        """Return the Hessian of each cell or, if ``cells`` are given, a stack of just their sum."""

        def add_up(pieces: Iterator[_Piece]) -> Matrix:
            count = len(self.cell_weight) if cells is None else 1
            halves = np.zeros((count, self._width, self._width))
            for piece in pieces:
                eta = piece.predictor(coefficients[None])[0]
                weight = piece.weight * self.objective.curvature(piece.y, eta, expected=expected)
                piece.columns.add_half_gram(weight, halves[piece.cell if cells is None else 0])
            return halves

        pieces = [piece for piece in self._pieces if cells is None or cells[piece.cell]]
        with np.errstate(invalid="ignore", over="ignore"):
            return complete_halves(share_out(add_up, pieces, self._work))
