"""The sums that the solvers need, each from one pass over the rows, wherever those are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from outfold.base.arrays import Counts, Matrix, RowIndex, Vector
from outfold.base.threads import map_threads
from outfold.data.dataset import Dataset
from outfold.engine.rows import Merge, Rows, add
from outfold.folds.folds import Batch
from outfold.learners.linear.merged_rows import MergedRows, merged_if_quicker
from outfold.learners.linear.shared_design import SharedDesign, resisting_rows
from outfold.solvers.dispersion import ScoreSums
from outfold.solvers.matrices.cells import FEW_CELLS, Cells, cross_products
from outfold.solvers.matrices.cholesky import CLEARLY_ALIASED, Gram
from outfold.solvers.newton import Lane
from outfold.solvers.objective import Objective
from outfold.solvers.passes.cox_rows import rows_for
from outfold.solvers.passes.glm_rows import GlmRows

# A rough Hessian comes from about so many rows, if they hold so many at every level.
_SAMPLED_ROWS, _SAMPLED_PER_LEVEL = 20_000, 30
_NO_MOVE = 1e-3 * CLEARLY_ALIASED  # A bound so small will do for the squares of a thousand chunks.


class Chunk:
    """Some rows in the shared columns. Each method returns sums that add across chunks."""

    def __init__(
        self, data: Dataset, shared: SharedDesign, objective: Objective, batch: Batch
    ) -> None:
        encoded, self.data, self.cells = shared.encode(data.features), data, batch.cells(data)
        self.plain, self.problem = encoded.design, shared.problem(data, objective, encoded)
        rows = rows_for(self.problem, self.cells.labels, self.cells.count, batch.folds.count)
        self.rows = merged_if_quicker(rows, self.cells.count)
        self._fixed_width = len(shared.fixed.term_of)

    def of_rows(self, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Return what a method of ``GlmRows`` does."""
        return getattr(self.rows, method)(*arguments, **keywords)

    @cached_property
    def _sample(self) -> GlmRows:
        """Evenly spaced rows, weighted to stand for all.

        If they would miss a rare level or a column's long tail, it is all the rows.
        """
        stride = self.plain.size // _SAMPLED_ROWS
        counts = (
            np.bincount(run.codes[::stride], minlength=run.width)[:-1]
            for run in self.plain.coded
            if run.start < self._fixed_width  # A rare site borrows from its neighbours.
        )
        if stride < 5 or isinstance(self.rows, MergedRows):
            return self.rows
        if any((count < _SAMPLED_PER_LEVEL).any() for count in counts):
            return self.rows
        sample = self.problem.take(rows := np.arange(0, self.plain.size, stride))
        if (2 * sample.design.reach() < self._reach).any():
            return self.rows
        return rows_for(
            replace(sample, weight=sample.weight * stride),
            self.cells.labels[rows],
            self.cells.count,
        )

    @cached_property
    def _reach(self) -> Vector:
        return self.problem.design.reach()

    def of_sample(self, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Return about what ``of_rows`` does, from a sample of the rows if they are many."""
        return getattr(self._sample, method)(*arguments, **keywords)

    def totals_and_reach(self) -> tuple[Matrix, Vector]:
        """Return each cell's weight and weighted response, and each column's largest size."""
        return self.rows.cell_totals[:2], self._reach

    def level_totals(self, train: Counts, what: str, every: int) -> tuple[Matrix, Vector]:
        """Return each fit's total at each level, and over all its rows.

        That is of the ``weight``, or of one in ``every`` rows off the ``low`` or ``high`` edge.
        """
        cells, values, size = Cells(self.cells.labels, train), None, self.plain.size
        rows: RowIndex = slice(None)
        if what == "weight":
            values = self.problem.weight
        else:
            sampled = slice(None, None, every)
            rows = resisting_rows(self.problem.objective, self.problem.y[sampled], what)
            rows = sampled if isinstance(rows, slice) else rows * every
        totals = np.zeros((len(train), self.plain.width))
        distinct = {id(run.codes): run for run in self.plain.coded}
        by_run = map_threads(
            lambda run: cells.level_totals(run.codes, run.width, values, rows),
            list(distinct.values()),
            len(distinct) * size // every,
        )
        by_codes = dict(zip(distinct, by_run, strict=True))
        for run in self.plain.coded:
            totals[:, run.span] = by_codes[id(run.codes)]
        if by_codes:
            return totals, next(iter(by_codes.values())).sum(axis=1)
        return totals, cells.level_totals(np.zeros(size, np.uint8), 1, values, rows)[:, 0]

    def moments(self, train: Counts, shift: float) -> Matrix:
        """Return the cross-products of columns and target: by cell or, with many cells, by fit."""
        design = self.problem.design.with_column(self.problem.target, shift)
        weight = self.problem.weight
        if self.cells.count <= FEW_CELLS:
            return cross_products(design, weight, self.cells)
        return np.array(
            [cross_products(design, weight * times[self.cells.labels])[0] for times in train]
        )

    def squares(self, directions: Matrix, train: Counts) -> Matrix:
        """Return each direction's weighted squared moves: on its training rows, and on all."""
        total = self.problem.weight.sum()

        def of_fit(fit: int) -> list[float]:
            if (bound := total * self.problem.design.bound(directions[fit]) ** 2) < _NO_MOVE:
                return [bound, bound]
            squares = self.problem.weight * np.square(self.problem.design.times(directions[fit]))
            overall = squares.sum()
            return [
                overall and np.einsum("i,i", squares, train[fit].take(self.cells.labels)),
                overall,
            ]

        return np.array(self.rows.for_each(of_fit, len(directions)))

    def predictor(self, point: Vector) -> Vector:
        """Return the linear predictor at some coefficients of the shared columns."""
        return self.problem.with_offset(self.problem.full_design.times(point))

    def training_weight(self, train: Counts) -> Vector:
        """Return each row's weight in one fit."""
        return np.asarray(self.problem.weight * train.take(self.cells.labels))

    def for_fits(
        self,
        function: Callable[..., Any],
        points: Sequence[Vector],
        train: Counts,
        arguments: Sequence[Any],
    ) -> list[Any]:
        """Return ``function(chunk, linear predictor, train, argument)`` for each fit."""

        def of_fit(fit: int) -> Any:
            return function(self, self.predictor(points[fit]), train[fit], arguments[fit])

        return map_threads(of_fit, range(len(points)), 10 * len(points) * self.plain.size)


@dataclass(frozen=True, eq=False)
class Recipe:
    """How any rows become a ``Chunk``. The last is kept, so rows in memory are laid out once."""

    shared: SharedDesign
    objective: Objective
    batch: Batch
    _last: list[Chunk] = field(default_factory=list, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe, (self.shared, self.objective, self.batch)

    def chunk(self, data: Dataset) -> Chunk:
        """Return the rows as a chunk."""
        if not self._last or self._last[0].data is not data:
            self._last[:] = [Chunk(data, self.shared, self.objective, self.batch)]
        return self._last[0]


def _on_chunk(data: Dataset, recipe: Recipe, method: str, arguments: tuple[Any, ...]) -> Any:
    with np.errstate(all="ignore"):
        return getattr(recipe.chunk(data), method)(*arguments)


def _merge_extents(
    first: tuple[Matrix, Vector], second: tuple[Matrix, Vector]
) -> tuple[Matrix, Vector]:
    return first[0] + second[0], np.maximum(first[1], second[1])


class RowSums:
    """``SmoothSums``, and the other sums of a ``Chunk``, over all the rows."""

    def __init__(self, rows: Rows, recipe: Recipe) -> None:
        self.rows, self.recipe, self._columns = rows, recipe, recipe.shared.columns

    def total(
        self,
        method: Callable[..., Any],
        *arguments: Any,
        merge: Merge = add,
        columns: Sequence[str] = (),
    ) -> Any:
        """Return the sum of a method of ``Chunk`` over all chunks, which also hold ``columns``."""
        return self.rows.reduce(
            (*self._columns, *columns),
            _on_chunk,
            self.recipe,
            method.__name__,
            arguments,
            merge=merge,
        )

    @cached_property
    def totals_and_reach(self) -> tuple[Matrix, Vector]:
        """``Chunk.totals_and_reach`` of all rows."""
        totals, reach = self.total(Chunk.totals_and_reach, merge=_merge_extents)
        return totals, reach

    def _of_rows(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        return self.total(Chunk.of_rows, method, arguments, keywords)

    def scores(
        self, points: Matrix, train: Counts, objectives: Sequence[Objective]
    ) -> tuple[Matrix, Matrix]:
        """Return ``GlmSums.scores``."""
        halves, scores = self._of_rows("scores", points, train, objectives)
        return halves, scores

    def hessians(self, lanes: Sequence[Lane], *, expected: bool) -> list[Gram]:
        """Return ``GlmSums.hessians``."""
        return list(self._of_rows("hessians", lanes, expected=expected))

    def near_hessians(self, lanes: Sequence[Lane], *, expected: bool) -> list[Gram]:
        """Return ``GlmSums.near_hessians``."""
        return list(self._of_rows("near_hessians", lanes, expected=expected))

    def grams(self, lanes: Sequence[Lane]) -> list[Gram]:
        """Return each fit's X'WX."""
        return list(self._of_rows("grams", lanes))

    def score_sums(self, lanes: Sequence[Lane], ceilings: Sequence[float]) -> list[ScoreSums]:
        """Return ``SmoothSums.score_sums``."""
        by_fit = self._of_rows("score_sums", lanes, ceilings)
        return [ScoreSums(*totals) for totals in by_fit.tolist()]

    def curvature_drifts(
        self, lanes: Sequence[Lane], inverses: Sequence[Gram], *, expected: bool
    ) -> list[Vector]:
        """Return ``GlmSums.curvature_drifts``."""
        return list(self._of_rows("curvature_drifts", lanes, inverses, expected=expected))

    def for_lanes(
        self, function: Callable[..., Any], lanes: Sequence[Lane], arguments: Sequence[Any]
    ) -> list[Any]:
        """Return ``Chunk.for_fits`` of fits at their lanes' coefficients."""
        points, train = [lane.point for lane in lanes], np.array([lane.train for lane in lanes])
        return list(self.total(Chunk.for_fits, function, points, train, arguments))


class RoughSums(RowSums):
    """Exact scores, with Hessians from a sample of the rows: enough to get near an optimum."""

    def _of_rows(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        route = Chunk.of_rows if method == "scores" else Chunk.of_sample
        return self.total(route, method, arguments, keywords)
