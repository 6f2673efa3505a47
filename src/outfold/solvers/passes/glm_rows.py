"""The passes over the rows that Newton's method needs, for many fits at once."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import prod
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from outfold.base.arrays import Counts, Integers, Matrix, Vector, totals_by
from outfold.base.threads import long_blocks, map_threads, share_out
from outfold.solvers.dispersion import ScoreSums, score_parts
from outfold.solvers.matrices.cells import (
    FEW_CELLS,
    Cells,
    combine,
    complete_half,
    cross_products,
    work_for_matrices,
)
from outfold.solvers.matrices.cholesky import Gram, as_matrix
from outfold.solvers.matrices.design import Computed, Packed
from outfold.solvers.matrices.layout import ColumnMap, is_mapped_first, own_columns, own_shape
from outfold.solvers.newton import Lane
from outfold.solvers.objective import Objective
from outfold.solvers.problem import Problem

if TYPE_CHECKING:
    from outfold.solvers.passes.compiled_hessians import LaneTables, Weigh
    from outfold.solvers.passes.compiled_scores import CompiledScores


Result = TypeVar("Result")

# Rows times fits. Their scores would take NumPy longer than the kernel takes to load.
_COMPILED_FROM_ROWS = 10_000_000
_MOST_ENTRIES_BY_CELL = 4_000_000  # In all cells' cross-products: 32 MB for each thread.
_COMPUTED_ROWS = 16_384  # Worked out at once: 2 MB for four cubic splines.


class GlmRows:
    """``GlmSums`` for rows in memory. A large design is read where it lies, and never copied.

    ``fits`` says how many the whole job will make of these rows.
    """

    def __init__(self, problem: Problem, labels: Integers, cell_count: int, fits: int = 1) -> None:
        self.problem, self.labels, self._cell_count = problem, labels, cell_count
        design = problem.design
        self._blocks, self._work = design.blocks(most=32_000), design.size * design.row_cost
        self.is_long_job = design.is_large or design.size * fits > _COMPILED_FROM_ROWS
        self._kept: dict[int, Packed] = {}

    @cached_property
    def cell_totals(self) -> Matrix:
        """Each cell's weight, weighted response and ``Objective.constant``, as three rows."""
        problem = self.problem

        def add_up(blocks: Iterator[slice]) -> Matrix:
            totals = np.zeros((3, self._cell_count))
            for block in blocks:
                labels = self.labels[block].astype(np.intp)
                y = problem.y[block]
                weight = problem.weight[block]
                parts = weight, weight * y, weight * problem.objective.constant(y)
                totals += [totals_by(labels, part, self._cell_count) for part in parts]
            return totals

        return np.asarray(sum(share_out(add_up, self._blocks, self._work)))

    def _packed(self, block: slice) -> Packed:
        if (packed := self._kept.get(block.start)) is None:
            packed = self.problem.design.pack(block)
            if not self.problem.design.is_large:
                self._kept[block.start] = packed
        return packed

    @cached_property
    def _compiled(self) -> "CompiledScores":
        from outfold.solvers.passes.compiled_scores import CompiledScores

        problem = self.problem
        return CompiledScores(problem.full_design, problem.y, problem.weight, problem.offset)

    def _add_compiled_scores(
        self, blocks: Iterator[slice], points: Matrix, cells: Cells, objectives: Sequence[Objective]
    ) -> tuple[Matrix, Matrix]:
        """Return the kernel's sums. It needs whole columns, so computed ones go by block."""
        if not any(isinstance(run.values, Computed) for run in self.problem.design.coded):
            return self._compiled.add_up(blocks, points, cells, objectives)

        def of_block(block: slice) -> tuple[Matrix, Matrix]:
            rows = GlmRows(self.problem.take(block), self.labels[block], self._cell_count)
            whole = iter([slice(0, len(rows.labels))])
            return rows._compiled.add_up(whole, points, Cells(rows.labels, cells.train), objectives)

        short = (
            slice(start, min(start + _COMPUTED_ROWS, block.stop))
            for block in blocks
            for start in range(block.start, block.stop, _COMPUTED_ROWS)
        )
        halves, scores = zip(*map(of_block, short), strict=True)
        return np.sum(halves, axis=0), np.sum(scores, axis=0)

    @cached_property
    def _lane_tables(self) -> "LaneTables":
        from outfold.solvers.passes.compiled_hessians import LaneTables

        return LaneTables(self.problem, self.labels)

    @cached_property
    def _rare(self) -> "GlmRows | None":
        """The rows that the lanes' tables leave out, if any."""
        if not len(rows := np.flatnonzero(self._lane_tables.is_rare)):
            return None
        return GlmRows(self.problem.take(rows), self.labels[rows], self._cell_count)

    def _shares_tables(self, fits: int) -> bool:
        return self.problem.design.is_compact and self._lane_tables.serves(fits)

    def scores(
        self, points: Matrix, train: Counts, objectives: Sequence[Objective]
    ) -> tuple[Matrix, Matrix]:
        """Return ``GlmSums.scores``."""
        first, cells = objectives[0], Cells(self.labels, train)
        has_kernel = (
            first.link.name == "logit" or (first.log_power or 0) >= 1 or first.log_theta is not None
        )
        is_compiled = has_kernel and self.is_long_job
        add_up = self._add_compiled_scores if is_compiled else self._add_scores
        shares = share_out(
            lambda blocks: add_up(blocks, points, cells, objectives),
            long_blocks(len(self.labels)) if is_compiled else self._blocks,
            self._work * len(points),
        )
        with np.errstate(invalid="ignore", over="ignore"):
            halves, scores = (sum(parts[1:], parts[0]) for parts in zip(*shares, strict=True))
            scores = scores[:, : self.problem.design.width]
            if self._cell_count > FEW_CELLS:
                nonzero, constants = self._nonzero_constants
                return halves + [[constants @ times.take(nonzero)] for times in train], scores
            return halves + self.cell_totals[2], scores

    @cached_property
    def _nonzero_constants(self) -> tuple[Integers, Vector]:
        """The cells whose constant is not zero, as it is for a count of zero; and the constants."""
        nonzero = np.flatnonzero(self.cell_totals[2])
        return nonzero, self.cell_totals[2, nonzero]

    def _add_scores(
        self, blocks: Iterator[slice], points: Matrix, cells: Cells, objectives: Sequence[Objective]
    ) -> tuple[Matrix, Matrix]:
        problem, few = self.problem, cells.count <= FEW_CELLS
        halves = np.zeros((len(points), cells.count if few else 1))
        scores = np.zeros((len(points), problem.design.width))
        for block in blocks:
            packed, y, labels = self._packed(block), problem.y[block], cells.labels[block]
            eta = problem.predictors(points, block, packed)
            if all(objective is objectives[0] for objective in objectives):
                terms, residuals = objectives[0].terms(y, eta)
            else:
                pairs = [
                    objective.terms(y, line)
                    for objective, line in zip(objectives, eta, strict=True)
                ]
                terms, residuals = np.array(pairs).transpose(1, 0, 2)
            weights = cells.train.take(labels, axis=1) * problem.weight[block]
            # A row that a fit leaves out may be impossible under it.
            scores += packed.project(np.where(weights > 0, residuals * weights, 0))
            if few:
                keys = labels + np.arange(0, halves.size, cells.count)[:, None]
                by_key = np.bincount(
                    keys.ravel(), (terms * problem.weight[block]).ravel(), halves.size
                )
                halves += by_key.reshape(halves.shape)
            else:
                halves[:, 0] += np.where(weights > 0, terms * weights, 0).sum(axis=1)
        return halves, scores

    def training_blocks(
        self, lane: Lane, blocks: Iterable[slice] | None = None
    ) -> Iterator[tuple[slice, Packed, Vector, Vector]]:
        """Yield each block with its columns, and the fit's linear predictor and weights."""
        point = lane.point[None]
        for block in self._blocks if blocks is None else blocks:
            packed, weight = self._packed(block), self.problem.weight[block]
            eta = self.problem.predictors(point, block, packed)[0]
            yield block, packed, eta, weight * lane.train.take(self.labels[block])

    def with_baseline(self, eta: Vector, train: Counts) -> Vector:
        """Return ``Problem.with_baseline`` for a fit that trains so often on each cell."""
        return eta

    def for_each(self, function: Callable[[int], Result], count: int) -> list[Result]:
        """Return ``function`` of each of so many fits, which take a pass each."""
        return map_threads(function, range(count), count * self._work)

    def weighted_gram(
        self, lane: Lane, weigh: Callable[[slice, Packed, Vector, Vector], Vector]
    ) -> Gram:
        """Return ``X.T @ diag(w) @ X``, where ``weigh`` gives w from ``training_blocks``' items."""
        design, columns = self.problem.design, lane.columns
        mapped_first = is_mapped_first(design, columns)
        shape = own_shape(columns) if mapped_first else design.table_shape

        def add_up(blocks: Iterator[slice]) -> Matrix:
            half = np.zeros(shape)
            for block, packed, eta, weight in self.training_blocks(lane, blocks):
                weights = np.where(weight > 0, weigh(block, packed, eta, weight), 0)
                if mapped_first:
                    packed = own_columns(packed, columns)
                packed.add_half_gram(weights, half)
            return half

        halves = share_out(add_up, self._blocks, work_for_matrices(self._work, shape))
        with np.errstate(invalid="ignore", over="ignore"):
            table = complete_half(sum(halves[1:], halves[0]))
            return (replace(columns, matrix=None) if mapped_first else columns).gram(table)

    def hessians(self, lanes: Sequence[Lane], *, expected: bool) -> list[Gram]:
        """Return ``GlmSums.hessians``."""
        return self.weighted_grams(lanes, partial(Objective.curvature, expected=expected))

    def weighted_grams(self, lanes: Sequence[Lane], weigh: "Weigh") -> list[Gram]:
        """Return each fit's cross-products, with its rows' weights multiplied by ``weigh``."""
        if not self._shares_tables(len(lanes)):
            return self._grams_in_turn(lanes, weigh)
        grams = self._lane_tables.grams(lanes, weigh)
        if self._rare is None:
            return grams
        return [*map(operator.add, grams, self._rare._grams_in_turn(lanes, weigh))]

    def _grams_in_turn(self, lanes: Sequence[Lane], weigh: "Weigh") -> list[Gram]:
        def of_lane(fit: int) -> Gram:
            objective, y = lanes[fit].objective, self.problem.y
            return self.weighted_gram(
                lanes[fit], lambda block, _, eta, weight: weight * weigh(objective, y[block], eta)
            )

        return self.for_each(of_lane, len(lanes))

    def sums_by_cell(self, fits: int) -> bool:
        """Return whether cross-products by cell are the quickest way to those of so many fits."""
        entries = self._cell_count * prod(self.problem.design.table_shape)
        return fits > 1 and self._cell_count <= FEW_CELLS and entries <= _MOST_ENTRIES_BY_CELL

    def near_hessians(self, lanes: Sequence[Lane], *, expected: bool) -> list[Gram]:
        """Return ``GlmSums.near_hessians``."""
        if not self.sums_by_cell(len(lanes)):
            return self.hessians(lanes, expected=expected)
        problem, last, weight = self.problem, lanes[-1], np.empty(len(self.labels))

        def weigh(blocks: Iterator[slice]) -> None:
            for block, _, eta, _ in self.training_blocks(last, blocks):
                curvature = last.objective.curvature(problem.y[block], eta, expected=expected)
                np.multiply(problem.weight[block], curvature, out=weight[block])

        share_out(weigh, self._blocks, self._work)
        return self._from_cells(lanes, weight)

    def grams(self, lanes: Sequence[Lane]) -> list[Gram]:
        """Return each fit's ``X.T @ diag(weight) @ X``."""
        if self.sums_by_cell(len(lanes)):
            return self._from_cells(lanes, self.problem.weight)
        if self._shares_tables(len(lanes)):
            return self.weighted_grams(lanes, lambda _, y, eta: np.ones_like(eta))
        return self.for_each(
            lambda fit: self.weighted_gram(lanes[fit], lambda *block: block[-1]), len(lanes)
        )

    def _from_cells(self, lanes: Sequence[Lane], weight: Vector) -> list[Gram]:
        cells = Cells(self.labels, np.array([lane.train for lane in lanes]))
        with np.errstate(invalid="ignore", over="ignore"):
            tables, columns = cross_products(self.problem.design, weight, cells), lanes[0].columns
            if columns.long is None and all(lane.columns is columns for lane in lanes):
                mapped = as_matrix(columns.gram(tables))
                return [combine(mapped, lane.train) for lane in lanes]
            return map_threads(
                lambda lane: lane.columns.gram(combine(tables, lane.train)),
                lanes,
                tables.size * len(lanes),
            )

    def curvature_drifts(
        self, lanes: Sequence[Lane], inverses: Sequence[Gram], *, expected: bool
    ) -> list[Vector]:
        """Return ``GlmSums.curvature_drifts``."""
        change = partial(Objective.curvature_derivative, expected=expected)
        if not self._shares_tables(len(lanes)):
            return self._drifts_in_turn(lanes, inverses, change)
        drifts = self._lane_tables.drifts(lanes, inverses, change)
        if self._rare is None:
            return drifts
        return [*map(operator.add, drifts, self._rare._drifts_in_turn(lanes, inverses, change))]

    def _drifts_in_turn(
        self, lanes: Sequence[Lane], inverses: Sequence[Gram], weigh: "Weigh"
    ) -> list[Vector]:
        def of_lane(fit: int) -> Vector:
            lane, drift = lanes[fit], np.zeros(self.problem.design.width)
            leverages = self.leverages(lane.columns, inverses[fit])
            for block, packed, eta, weight in self.training_blocks(lane):
                change = weigh(lane.objective, self.problem.y[block], eta)
                drift += packed.project(
                    np.where(weight > 0, weight * change * leverages(packed), 0)[None]
                )[0]
            return lane.columns.lower(drift)

        return self.for_each(of_lane, len(lanes))

    def leverages(self, columns: ColumnMap, inverse: Gram) -> Callable[[Packed], Vector]:
        """Return the function that gives ``x @ V @ x`` for a block, given V."""
        if not is_mapped_first(self.problem.design, columns):
            return partial(Packed.quadratic_forms, table=columns.inverse_table(inverse))
        table = replace(columns, matrix=None).inverse_table(inverse)
        return lambda packed: own_columns(packed, columns).quadratic_forms(table)

    def score_sums(self, lanes: Sequence[Lane], ceilings: Sequence[float]) -> Matrix:
        """Return a row of ``ScoreSums`` for each fit."""
        if self._shares_tables(len(lanes)):
            sums = self._lane_tables.score_sums(lanes, ceilings)
            if np.isfinite(sums).all():
                return sums

        def of_lane(fit: int) -> Vector:
            lane, totals = lanes[fit], np.zeros(len(ScoreSums._fields))
            for block, _, eta, weight in self.training_blocks(lane):
                # A row that the fit leaves out may be impossible under it.
                derivatives = lane.objective.score_and_information(self.problem.y[block], eta)
                score, curvature = np.where(weight > 0, self.problem.weight[block] * derivatives, 0)
                times = lane.train.take(self.labels[block]).astype(np.float64)
                parts = score_parts(score, curvature, ceilings[fit])
                totals += [times.sum(), *(times @ part for part in parts)]
            return totals

        return np.array(self.for_each(of_lane, len(lanes)))
