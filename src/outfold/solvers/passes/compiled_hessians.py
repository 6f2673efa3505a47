"""The Hessians of many fits, and REML's other sums, from compiled passes over rows of factors.

Each fit has a lane of the kernels' vectors, and the products lie in a ``Triangle``: that of column
a with an earlier unit's column b at ``starts[a] + ranks[b]``. ``codes`` has each row's column in
each unit, (units, rows), and ``values`` the entries of the first few units; the others' are 1.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from outfold.base.arrays import Counts, Integers, Mask, Matrix, Vector
from outfold.base.threads import map_threads, share_out
from outfold.solvers.dispersion import ScoreSums, score_parts
from outfold.solvers.kernels.compiling import kernel
from outfold.solvers.kernels.lanes import MOST_LANES, aligned, by_lane, lane_width, load, store
from outfold.solvers.matrices.cholesky import Gram
from outfold.solvers.matrices.design import Design
from outfold.solvers.newton import Lane
from outfold.solvers.objective import Objective
from outfold.solvers.passes.triangle import Triangle
from outfold.solvers.problem import Problem

_BLOCK = 4_096  # Rows that are weighed, for all lanes, before a kernel adds them up.
_TILE = 128  # Entries that are transposed together: 12 kB, which stays in the nearest cache.
_MOST_NUMERIC = 8  # With more numeric columns, BLAS is quicker, a fit at a time.
# In entries: a table that always counts as small, and the most that one may hold.
_SMALL_TABLE, _LARGEST_TABLE = 350_000, 3_000_000
_MOST_RARE = 0.5  # Of the rows. Each that is left out of the table is multiplied for every fit.
Weigh: TypeAlias = Callable[[Objective, Vector, Vector], Vector]
"""A row's weight per unit of prior weight, from the objective, its response and its predictor."""

Units: TypeAlias = tuple[Integers, Matrix]
Places: TypeAlias = tuple[Integers, Integers, Integers]


class LaneTables:
    """Cross-products with a lane for each fit, without the zeros between one factor's levels."""

    def __init__(self, problem: Problem, labels: Integers) -> None:
        self.problem, self.labels, design = problem, labels, problem.design
        self._triangle = Triangle(design, np.ones(design.width, dtype=bool))
        self.is_rare = np.zeros(design.size, dtype=bool)
        """The rows that ``grams`` and ``drifts`` leave out."""
        if self._triangle.size > _SMALL_TABLE:
            is_common, is_rare = _common_sites(design)
            if is_rare.mean() <= _MOST_RARE:
                self._triangle, self.is_rare = Triangle(design, is_common), is_rare
        self._size, self._places = self._triangle.size, self._triangle.places
        self._kept: dict[int, Units] = {}
        self._blocks = [
            slice(row, min(row + _BLOCK, design.size)) for row in range(0, design.size, _BLOCK)
        ]

    def serves(self, fits: int) -> bool:
        """Return whether this is quicker than a pass for each of so many fits, and small enough."""
        design = self.problem.design
        is_small = self._size <= min(max(_SMALL_TABLE, 4 * design.size), _LARGEST_TABLE)
        return fits > 2 and design.is_compact and len(design.dense) <= _MOST_NUMERIC and is_small

    def _units(self, block: slice) -> Units:
        """Return a block's units. Those of factors alone are small, and are kept."""
        if block.start in self._kept:
            return self._kept[block.start]
        packed = self.problem.design.pack(block)
        assert packed.codes is not None
        numeric = np.repeat(packed.dense_at[:, None], packed.codes.shape[1], 1)
        codes = np.vstack([numeric, packed.codes], dtype=packed.codes.dtype, casting="unsafe")
        units = codes, np.vstack([packed.dense, packed.values])
        if len(units[1]) <= 1:
            self._kept[block.start] = units
        return units

    def _predictors(
        self, lanes: Sequence[Lane], blocks: Iterator[slice]
    ) -> Iterator[tuple[slice, Any, Matrix]]:
        """Yield each block with its units, and each fit's linear predictor: (rows, lanes)."""
        problem, width = self.problem, lane_width(len(lanes))
        points, room = by_lane([lane.point for lane in lanes], width), aligned(_BLOCK, width)
        for block in blocks:
            units, eta = self._units(block), room[: block.stop - block.start]
            eta[:] = 0 if problem.offset is None else problem.offset[block, None]
            for run in problem.offset_runs:
                effects = points[run.span].take(run.codes[block], axis=0)
                eta += effects if run.values is None else effects * run.values[block][:, None]
            add_predictors((0,) * width, units, points, eta)
            yield block, units, eta

    def _weighted_blocks(
        self, lanes: Sequence[Lane], weigh: Weigh, blocks: Iterator[slice]
    ) -> Iterator[tuple[Any, Matrix]]:
        """Yield each block's units, and each fit's weight on its rows: (rows, lanes)."""
        width = lane_width(len(lanes))
        trains = by_lane([lane.train for lane in lanes], width, counts=True)
        for block, units, eta in self._predictors(lanes, blocks):
            (weights,) = _in_each_lane(
                lambda *row: (weigh(*row),), lanes, self.problem.y[block], eta
            )
            by_row = self.problem.weight[block] * ~self.is_rare[block]
            labels = self.labels[block].astype(np.uint32)
            weigh_training((0,) * width, weights, by_row, trains, labels, eta)
            yield units, eta

    def score_sums(self, lanes: Sequence[Lane], ceilings: Sequence[float]) -> Matrix:
        """Return a row of ``ScoreSums`` for each fit. Any impossible row spoils it, even unused."""
        if len(lanes) > MOST_LANES:
            parts = slice(MOST_LANES), slice(MOST_LANES, None)
            return np.vstack([self.score_sums(lanes[part], ceilings[part]) for part in parts])
        problem, width = self.problem, lane_width(len(lanes))
        trains = by_lane([lane.train for lane in lanes], width, counts=True)
        fits = trains, np.pad([ceilings], ((0, 0), (0, width - len(lanes))), constant_values=np.inf)

        def add_up(blocks: Iterator[slice]) -> Matrix:
            totals = aligned(len(ScoreSums._fields), width)
            for block, _, eta in self._predictors(lanes, blocks):
                pair = _in_each_lane(Objective.score_and_information, lanes, problem.y[block], eta)
                rows = problem.weight[block].copy(), self.labels[block].astype(np.uint32)
                add_score_parts((0,) * width, (pair[0], pair[1]), rows, fits, totals)
            return totals

        work = problem.design.size * problem.design.row_cost * width
        totals: Matrix = np.sum(share_out(add_up, self._blocks, work), axis=0)
        return totals.T[: len(lanes)]

    def grams(self, lanes: Sequence[Lane], weigh: Weigh) -> list[Gram]:
        """Return each fit's ``X.T @ diag(w) @ X``, in its own columns."""
        if len(lanes) > MOST_LANES:
            return [*self.grams(lanes[:MOST_LANES], weigh), *self.grams(lanes[MOST_LANES:], weigh)]
        design, width = self.problem.design, lane_width(len(lanes))

        def add_up(blocks: Iterator[slice]) -> Matrix:
            table = aligned(self._size, width)
            for units, weights in self._weighted_blocks(lanes, weigh, blocks):
                add_products((0,) * width, units, self._places, weights, table)
            return table

        tables = share_out(
            add_up,
            self._blocks,
            design.size * design.row_cost * width,
            most=2 + 4 * _SMALL_TABLE // self._size,
        )
        by_fit = np.zeros((len(lanes), self._size))
        for table in tables:
            add_transposed(table, by_fit)
        return map_threads(
            lambda fit: self._triangle.gram(by_fit[fit], lanes[fit].columns),
            range(len(lanes)),
            by_fit.size,
        )

    def drifts(self, lanes: Sequence[Lane], inverses: Sequence[Gram], weigh: Weigh) -> list[Vector]:
        """Return each fit's ``X.T @ (w * diag(X V X'))``, given its V."""
        if len(lanes) > MOST_LANES:
            parts = slice(MOST_LANES), slice(MOST_LANES, None)
            return [
                drift for part in parts for drift in self.drifts(lanes[part], inverses[part], weigh)
            ]
        design, width = self.problem.design, lane_width(len(lanes))
        by_fit, table = np.empty((len(lanes), self._size)), aligned(self._size, width)
        map_threads(
            lambda fit: self._triangle.fill(by_fit[fit], inverses[fit], lanes[fit].columns),
            range(len(lanes)),
            by_fit.size,
        )
        set_lanes(by_fit, table)

        def add_up(blocks: Iterator[slice]) -> Matrix:
            total, room = aligned(design.width, width), aligned(_BLOCK, width)
            for units, weights in self._weighted_blocks(lanes, weigh, blocks):
                forms = room[: len(weights)]
                forms[:] = 0
                add_quadratic_forms((0,) * width, units, self._places, table, forms)
                add_projection((0,) * width, units, np.multiply(forms, weights, forms), total)
            return total

        total: Any = sum(share_out(add_up, self._blocks, design.size * design.row_cost * width))
        return [lane.columns.lower(total[:, fit]) for fit, lane in enumerate(lanes)]


def _common_sites(design: Design) -> tuple[Mask, Mask]:
    """Return which columns are common, and which rows lie at any other.

    The folds' knots nearly coincide, so most of the pieces between them are slivers with few rows.
    """
    is_common, is_rare = np.ones(design.width, dtype=bool), np.zeros(design.size, dtype=bool)
    for run in design.coded:
        if run.values is not None:
            is_common[run.span] = (
                np.bincount(run.codes, minlength=run.width) * run.width >= design.size
            )
            is_rare |= ~is_common[run.span][run.codes]
    return is_common, is_rare


def _in_each_lane(
    function: Callable[[Objective, Vector, Vector], Sequence[Vector]],
    lanes: Sequence[Lane],
    y: Vector,
    eta: Matrix,
) -> Sequence[Matrix]:
    """Return the arrays that ``function(objective, y, eta)`` does, with a lane for each fit."""
    if all(lane.objective is lanes[0].objective for lane in lanes):
        return function(lanes[0].objective, y[:, None], eta)
    by_fit = [function(lane.objective, y, line) for lane, line in zip(lanes, eta.T, strict=False)]
    return [by_lane(lines, eta.shape[1]) for lines in zip(*by_fit, strict=True)]


_score_parts = kernel(score_parts)


@kernel
def add_score_parts(
    like: Any,
    derivatives: tuple[Matrix, Matrix],
    rows: tuple[Vector, Integers],
    fits: tuple[Counts, Matrix],
    totals: Matrix,
) -> None:
    """Add to ``totals``, (sums, lanes), given the rows' weights and cells."""
    (scores, curvatures), (weights, labels), (trains, ceilings) = derivatives, rows, fits
    ceiling = load(ceilings, 0, like)
    for row in range(len(labels)):
        times, weight = load(trains, labels[row], like), weights[row]
        score, curvature = load(scores, row, like) * weight, load(curvatures, row, like) * weight
        store(totals, 0, load(totals, 0, like) + times)
        for part, value in enumerate(_score_parts(score, curvature, ceiling)):
            store(totals, part + 1, load(totals, part + 1, like) + times * value)


@kernel
def add_transposed(table: Matrix, by_fit: Matrix) -> None:
    """Add each lane of ``table`` to a row of ``by_fit``. NumPy would read it once for each."""
    for start in range(0, len(table), _TILE):
        for fit in range(len(by_fit)):
            for entry in range(start, min(start + _TILE, len(table))):
                by_fit[fit, entry] += table[entry, fit]


@kernel
def set_lanes(by_fit: Matrix, table: Matrix) -> None:
    """Set each lane of ``table`` to a row of ``by_fit``."""
    for start in range(0, len(table), _TILE):
        for fit in range(len(by_fit)):
            for entry in range(start, min(start + _TILE, len(table))):
                table[entry, fit] = by_fit[fit, entry]


@kernel
def add_predictors(like: Any, units: Units, coefficients: Matrix, eta: Matrix) -> None:
    """Add ``X @ coefficients`` to ``eta``, (rows, lanes)."""
    codes, values = units
    for row in range(codes.shape[1]):
        total = load(eta, row, like)
        for unit in range(len(values)):
            total = total + load(coefficients, codes[unit, row], like) * values[unit, row]
        for plain in range(np.uint64(len(values)), np.uint64(len(codes))):
            total = total + load(coefficients, codes[plain, row], like)
        store(eta, row, total)


@kernel
def weigh_training(
    like: Any, by_lane: Matrix, by_row: Vector, trains: Counts, labels: Integers, out: Matrix
) -> None:
    """Set ``out`` to the product of the weights, and to zero where a fit leaves the row out."""
    for row in range(len(labels)):
        store(out, row, load(by_lane, row, like) * load(trains, labels[row], like) * by_row[row])
    flat = out.reshape(-1)
    for slot in range(len(flat)):  # A row that a fit leaves out may be impossible under it.
        flat[slot] = flat[slot] if flat[slot] == flat[slot] else 0.0


@kernel
def add_products(like: Any, units: Units, places: Places, weights: Matrix, table: Matrix) -> None:
    """Add the weighted products of each unit with itself and with the earlier ones."""
    (codes, values), (starts, ranks, earlier_columns) = units, places
    for unit in range(len(codes)):
        valued = min(unit, len(values))
        for row in range(codes.shape[1]):
            column, weight = codes[unit, row], load(weights, row, like)
            value = values[unit, row] if unit < len(values) else 1.0
            start, weight = starts[column], weight * value
            for earlier in range(valued):
                slot = start + ranks[codes[earlier, row]]
                store(table, slot, load(table, slot, like) + weight * values[earlier, row])
            for plain in range(np.uint64(valued), np.uint64(unit)):
                slot = start + ranks[codes[plain, row]]
                store(table, slot, load(table, slot, like) + weight)
            square = start + earlier_columns[unit]
            store(table, square, load(table, square, like) + weight * value)


@kernel
def add_quadratic_forms(
    like: Any, units: Units, places: Places, table: Matrix, out: Matrix
) -> None:
    """Add each row's ``x @ V @ x`` to ``out``. The table has V, doubled off its diagonal."""
    (codes, values), (starts, ranks, earlier_columns) = units, places
    for unit in range(len(codes)):
        valued = min(unit, len(values))
        for row in range(codes.shape[1]):
            column = codes[unit, row]
            value = values[unit, row] if unit < len(values) else 1.0
            start = starts[column]
            total = load(table, start + earlier_columns[unit], like) * value
            for earlier in range(valued):
                entry = load(table, start + ranks[codes[earlier, row]], like)
                total = total + entry * values[earlier, row]
            for plain in range(np.uint64(valued), np.uint64(unit)):
                total = total + load(table, start + ranks[codes[plain, row]], like)
            store(out, row, load(out, row, like) + total * value)


@kernel
def add_projection(like: Any, units: Units, weights: Matrix, out: Matrix) -> None:
    """Add ``X.T @ weights`` to ``out``, (columns, lanes)."""
    codes, values = units
    for row in range(codes.shape[1]):
        weight = load(weights, row, like)
        for unit in range(len(codes)):
            column, value = codes[unit, row], values[unit, row] if unit < len(values) else 1.0
            store(out, column, load(out, column, like) + weight * value)
