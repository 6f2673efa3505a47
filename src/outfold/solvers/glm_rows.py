"""The passes over the rows that Newton's method needs, for many fits at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from outfold.arrays import Integers, Mask, Matrix, Vector
from outfold.solvers.cells import Cells, complete_halves
from outfold.solvers.design import Design, Packed
from outfold.solvers.merging import merge_small_factors
from outfold.solvers.objective import Objective
from outfold.threads import map_threads, share_out

_PIECE_ROWS = 12_000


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

    @cached_property
    def arrays(self) -> tuple[Any, ...]:
        """The piece as the compiled pass takes it."""
        own, offset = self.columns, np.empty(0) if self.offset is None else self.offset
        columns: tuple[Any, ...]
        if own.codes is None:
            columns = own.dense, np.arange(own.width), np.empty((0, 0), np.uint32), own.values
        else:
            columns = own.dense, own.dense_at, own.codes, own.values
        return *columns, self.y, self.weight, offset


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
        self.objective, self.runs, self.reach = objective, design.runs, design.reach()
        exponential = objective.link.name == "logit" or (objective.log_power or 0) >= 1
        self._compiled = design.is_large and exponential
        design, self._mapping = merge_small_factors(design)
        self._width, self._work = design.width, design.size * design.row_cost

        def pack(block: slice) -> tuple[list[_Piece], Matrix]:
            pieces, totals = [], np.zeros((cells.count, 3))
            for cell, rows, packed in cells.pieces(design, block, kept=True):
                own, w = y.take(rows), weight.take(rows)
                pieces.append(
                    _Piece(cell, packed, own, w, None if offset is None else offset[rows])
                )
                totals[cell] = w.sum(), w @ own, w @ objective.constant(own)
            return pieces, totals

        # Blocks are longer than usual, so that each cell's piece outweighs the cost of a call.
        blocks = design.blocks(max(design.row_cost // 8, 1), _PIECE_ROWS * min(cells.count, 8))
        packed = map_threads(pack, blocks, self._work)
        self._pieces = [piece for pieces, _ in packed for piece in pieces]
        totals = np.sum([own for _, own in packed], axis=0)
        self.cell_weight, self.cell_response, self._constant = totals.T

    def slopes(self, coefficients: Matrix, train: Mask) -> tuple[Matrix, Matrix]:
        """Return each fit's half deviance by cell, and its score on the cells it trains on."""
        mapping = self._mapping
        mapped = coefficients if mapping is None else coefficients @ mapping.T
        add_up = partial(self._compiled_slopes if self._compiled else self._slopes, mapped)
        shares = share_out(add_up, self._pieces, self._work * len(coefficients))
        with np.errstate(invalid="ignore", over="ignore"):
            halves, by_cell = (sum(parts[1:], parts[0]) for parts in zip(*shares, strict=True))
            scores = by_cell.sum(axis=0, where=train.T[..., None])
            return halves.T + self._constant, scores if mapping is None else scores @ mapping

    def _slopes(self, coefficients: Matrix, pieces: Iterator[_Piece]) -> tuple[Matrix, Matrix]:
        cells = len(self.cell_weight)
        halves, scores = (
            np.zeros((cells, len(coefficients))),
            np.zeros((cells, *coefficients.shape)),
        )
        for piece in pieces:
            terms, own = self.objective.terms(piece.y, piece.predictor(coefficients))
            halves[piece.cell] += terms @ piece.weight
            own *= piece.weight
            scores[piece.cell] += piece.columns.project(own)
        return halves, scores

    def _compiled_slopes(
        self, coefficients: Matrix, pieces: Iterator[_Piece]
    ) -> tuple[Matrix, Matrix]:
        from outfold.solvers.glm_kernels import LOGIT, add_slopes

        fits, cells = len(coefficients), len(self.cell_weight)
        lanes = min(-(-fits // 4) * 4, 12)  # Each width is compiled once.
        groups, like, power = -(-fits // lanes), (0,) * lanes, self.objective.log_power or LOGIT
        padded = np.zeros((groups * lanes, self._width))
        padded[:fits] = coefficients
        by_lane = padded.reshape(groups, lanes, -1).transpose(0, 2, 1).copy()
        halves, scores = np.zeros((cells, groups, lanes)), np.zeros((cells, *by_lane.shape))
        for piece in pieces:
            for group, own in enumerate(by_lane):
                sums = power, own, halves[piece.cell, group], scores[piece.cell, group]
                add_slopes(like, *piece.arrays + sums)
        by_fit = scores.transpose(0, 1, 3, 2).reshape(cells, groups * lanes, -1)
        return halves.reshape(cells, -1)[:, :fits], by_fit[:, :fits]

    def hessians(self, coefficients: Vector, cells: Mask | None, *, expected: bool) -> Matrix:
        """Return the Hessian of each cell or, if ``cells`` are given, a stack of just their sum."""
        mapping = self._mapping
        mapped = coefficients if mapping is None else mapping @ coefficients

        def add_up(pieces: Iterator[_Piece]) -> Matrix:
            count = len(self.cell_weight) if cells is None else 1
            halves = np.zeros((count, self._width, self._width))
            for piece in pieces:
                eta = piece.predictor(mapped[None])[0]
                weight = piece.weight * self.objective.curvature(piece.y, eta, expected=expected)
                piece.columns.add_half_gram(weight, halves[piece.cell if cells is None else 0])
            return halves

        pieces = [piece for piece in self._pieces if cells is None or cells[piece.cell]]
        with np.errstate(invalid="ignore", over="ignore"):
            shares = share_out(add_up, pieces, self._work)
            if mapping is not None:
                shares = [mapping.T @ sum(shares[1:], shares[0]) @ mapping]
            return complete_halves(shares)
