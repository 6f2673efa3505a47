"""The Hessians of many fits from one pass over rows that are mostly factors."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import repeat
from math import prod
from typing import Any, TypeAlias

import numpy as np

from outfold.arrays import Integers, Mask, Matrix, Vector
from outfold.solvers import pair_kernels
from outfold.solvers.bordered import Gram
from outfold.solvers.cells import complete_half
from outfold.solvers.glm_sums import Lane
from outfold.solvers.lanes import MOST_LANES, aligned, by_lane, lane_width
from outfold.solvers.objective import Objective
from outfold.solvers.problem import Problem
from outfold.threads import map_threads, share_out

_BLOCK = 4_096
_MOST_NUMERIC = 8  # With more numeric columns, BLAS is quicker, a fit at a time.
_SMALL_TABLE, _LARGEST_TABLE = 350_000, 3_000_000
Weigh: TypeAlias = Callable[[Objective, Vector, Vector], Vector]
"""A row's weight per unit of prior weight, from the objective, its response and its predictor."""


class LaneTables:
    """Cross-products with a lane for each fit, without the zeros between one factor's levels."""

    def __init__(self, problem: Problem, labels: Integers) -> None:
        self.problem, self.labels, design = problem, labels, problem.design
        runs = sorted(design.coded, key=lambda run: run.values is None)
        units = [
            *design.numeric_columns[:, None],
            *(np.arange(r.span.start, r.span.stop) for r in runs),
        ]
        sizes = [len(unit) for unit in units]
        self._order = np.concatenate(units)
        self._lengths = np.zeros(design.width, dtype=np.intp)
        self._lengths[self._order] = np.repeat(np.cumsum(sizes) - sizes, sizes) + 1
        self._places = np.append(0, np.cumsum(self._lengths)), np.argsort(self._order)
        self._size = int(self._lengths.sum())
        self._blocks = [
            slice(at, min(at + _BLOCK, design.size)) for at in range(0, design.size, _BLOCK)
        ]

    def serves(self, fits: int) -> bool:
        """Return whether this is quicker than a pass for each of so many fits, and small enough."""
        design = self.problem.design
        is_small = self._size <= min(max(_SMALL_TABLE, 4 * design.size), _LARGEST_TABLE)
        return fits > 2 and design.is_compact and len(design.dense) <= _MOST_NUMERIC and is_small

    @cached_property
    def _entries(self) -> tuple[Integers, Integers, Mask]:
        """Each entry's row and column in the design's cross-products, and which are squares."""
        rows = np.repeat(np.arange(len(self._lengths)), self._lengths)
        within = np.arange(self._size) - self._places[0][rows]
        squares = within == self._lengths[rows] - 1
        last = self.problem.design.table_shape[1] - 1
        return rows, np.where(squares, np.minimum(rows, last), self._order[within]), squares

    def _weighted_blocks(
        self, lanes: Sequence[Lane], weigh: Weigh, blocks: Iterator[slice]
    ) -> Iterator[tuple[Any, Matrix]]:
        """Yield each block's units, and each fit's weight on its rows: (rows, lanes)."""
        problem, width = self.problem, lane_width(len(lanes))
        points = by_lane([lane.point for lane in lanes], width)
        trains = by_lane([lane.train for lane in lanes], width, counts=True)
        objectives, room = [lane.objective for lane in lanes], aligned(_BLOCK, width)
        for block in blocks:
            packed, eta = problem.design.pack(block), room[: block.stop - block.start]
            assert packed.codes is not None
            numeric = np.repeat(packed.dense_at.astype(packed.codes.dtype)[:, None], len(eta), 1)
            units = np.vstack([numeric, packed.codes]), np.vstack([packed.dense, packed.values])
            eta[:] = 0 if problem.offset is None else problem.offset[block, None]
            for run in problem.offset_runs:
                effects = points[run.span].take(run.codes[block], axis=0)
                eta += effects if run.values is None else effects * run.values[block, None]
            pair_kernels.add_predictors((0,) * width, units, points, eta)
            if all(objective is objectives[0] for objective in objectives):
                weights = weigh(objectives[0], problem.y[block, None], eta)
            else:
                weights = by_lane([*map(weigh, objectives, repeat(problem.y[block]), eta.T)], width)
            pair_kernels.weigh_training(
                (0,) * width,
                weights,
                problem.weight[block].copy(),
                trains,
                self.labels[block].astype(np.uint32),
                eta,
            )
            yield units, eta

    def grams(self, lanes: Sequence[Lane], weigh: Weigh) -> list[Gram]:
        """Return each fit's ``X.T @ diag(w) @ X``, in its own columns."""
        if len(lanes) > MOST_LANES:
            return [*self.grams(lanes[:MOST_LANES], weigh), *self.grams(lanes[MOST_LANES:], weigh)]
        design, width = self.problem.design, lane_width(len(lanes))

        def add_up(blocks: Iterator[slice]) -> Matrix:
            table = aligned(self._size, width)
            for units, weights in self._weighted_blocks(lanes, weigh, blocks):
                pair_kernels.add_products((0,) * width, units, self._places, weights, table)
            return table

        tables = share_out(
            add_up,
            self._blocks,
            design.size * design.row_cost * width,
            most=2 + 4 * _SMALL_TABLE // self._size,
        )
        for other in tables[1:]:
            tables[0] += other
        (rows, columns, squares), table = self._entries, tables[0]
        table[squares] /= 2

        def of_lane(at: int) -> Gram:
            half = np.zeros(design.table_shape)
            half[rows, columns] = table[:, at]
            return lanes[at].columns.gram(complete_half(half))

        return map_threads(of_lane, range(len(lanes)), 10 * len(lanes) * prod(design.table_shape))

    def drifts(
        self, lanes: Sequence[Lane], inverses: Sequence[tuple[Vector, Matrix]], weigh: Weigh
    ) -> list[Vector]:
        """Return each fit's ``X.T @ (w * diag(X V X'))``, given its V as ``Cholesky.inverse``."""
        if len(lanes) > MOST_LANES:
            parts = slice(MOST_LANES), slice(MOST_LANES, None)
            return [one for at in parts for one in self.drifts(lanes[at], inverses[at], weigh)]
        design, width = self.problem.design, lane_width(len(lanes))
        rows, columns, squares = self._entries

        def of_lane(at: int) -> Vector:
            return lanes[at].columns.inverse_table(*inverses[at])[rows, columns] * (2 - squares)

        work = 10 * len(lanes) * prod(design.table_shape)
        table = by_lane(map_threads(of_lane, range(len(lanes)), work), width)

        def add_up(blocks: Iterator[slice]) -> Matrix:
            total, room = aligned(design.width, width), aligned(_BLOCK, width)
            for units, weights in self._weighted_blocks(lanes, weigh, blocks):
                forms = room[: len(weights)]
                forms[:] = 0
                pair_kernels.add_quadratic_forms((0,) * width, units, self._places, table, forms)
                pair_kernels.add_projection(
                    (0,) * width, units, np.multiply(forms, weights, forms), total
                )
            return total

        total: Any = sum(share_out(add_up, self._blocks, design.size * design.row_cost * width))
        return [lane.columns.lower(total[:, at]) for at, lane in enumerate(lanes)]
