"""The residuals of a pilot GLM in every training set, summed at the levels of one column."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from outfold.arrays import Counts, Integers, Vector
from outfold.data.dataset import Dataset
from outfold.engine.splits import SplitFit, Splits, needs_rows
from outfold.errors import FitError
from outfold.linear.batch import LinearBatch
from outfold.linear.fit import LinearFit, modelled_response
from outfold.linear.glm import GlmLearner
from outfold.linear.plain import fit_plain
from outfold.linear.shared_design import TooWideError
from outfold.linear.smooth import fit_smooth
from outfold.linear.sums import Chunk, Recipe, RowSums
from outfold.rows import KEY, Lines
from outfold.solvers.objective import Objective
from outfold.terms.formula import Formula
from outfold.terms.grid import Grid
from outfold.terms.nodes import columns_in
from outfold.terms.residuals import LevelSums, Residuals

_WIDEST_PILOT = 3_000


@dataclass(frozen=True, eq=False)
class PointLevels:
    """For one fit, the level of each of a grid's points. ``outcomes`` asks for those sums too."""

    grid: Grid
    of_point: Integers
    count: int
    objective: Objective
    outcomes: bool

    def sums(self, data: Dataset, y: Vector, eta: Vector, weight: Vector) -> LevelSums:
        """Return the sums of the residuals of rows among which each group is whole."""
        codes = self.of_point.take(self.grid.codes(data.features))
        return self.of_lines(codes, y, eta, weight, data.group)

    def of_lines(
        self, codes: Integers, y: Vector, eta: Vector, weight: Vector, group: Integers | None
    ) -> LevelSums:
        """Return the sums, given each row's level."""
        return LevelSums.of(
            Residuals.of(self.objective, y, eta, weight),
            codes,
            self.count,
            group,
            outcomes=self.outcomes,
        )


class Pilot:
    """A GLM of the other terms in each split; of the intercept alone, if they are too many."""

    def __init__(self, formula: Formula, objective: Objective, splits: Splits) -> None:
        self.splits = splits
        self.objective = objective
        self.formula = replace(formula, intercept=True)
        self._batch: LinearBatch | None = None
        self._points: dict[int, Vector] = {}
        with suppress(TooWideError):
            self._batch = batch = LinearBatch(self.formula, objective, splits)
            if (
                batch.designs[0].few.design.width > min(splits.rows.size / 2, _WIDEST_PILOT)
                and not formula.penalised
            ):
                self.formula = self.formula.with_terms(())
                self._batch = batch = LinearBatch(self.formula, objective, splits)
            for at, found in enumerate(
                (fit_smooth if self.formula.penalised else fit_plain)(batch)
            ):
                if isinstance(found, SplitFit) and isinstance(fit := found.fits[0], LinearFit):
                    self._points[at] = batch.designs[at].columns.lift(fit.solution.estimates)
                elif not splits.rows.in_memory:
                    raise FitError(needs_rows(str(found)))

    def level_sums(self, levels: Sequence[PointLevels]) -> list[LevelSums]:
        """Return each split's sums of its training residuals."""
        found, fitted = dict[int, LevelSums](), list(self._points)
        if fitted and self._batch is not None:
            points, train = list(self._points.values()), self._batch.train[fitted]
            found |= zip(
                fitted,
                _shared_sums(self._batch.sums, points, train, [levels[at] for at in fitted]),
                strict=True,
            )
        for at in set(range(len(self.splits))) - set(fitted):
            rows, setting = self.splits.training(at)
            train_rows = rows.sample
            eta = (
                GlmLearner(self.formula, self.objective)
                .fit_linear(train_rows, setting)
                .linear_predictor(train_rows.features)
            )
            found[at] = levels[at].sums(
                train_rows, modelled_response(self.formula, train_rows), eta, train_rows.weight
            )
        return [found[at] for at in range(len(self.splits))]


def _of_chunk(chunk: Chunk, eta: Vector, train: Counts, levels: PointLevels) -> LevelSums:
    return levels.sums(chunk.data, chunk.problem.y, eta, chunk.training_weight(train))


def _shared_sums(
    sums: RowSums, points: Sequence[Vector], train: Counts, levels: Sequence[PointLevels]
) -> list[LevelSums]:
    rows, grid = sums.rows, levels[0].grid
    columns = (
        *sums.recipe.shared.columns,
        *(name for node in grid.inputs for name in columns_in(node)),
    )
    if rows.in_memory or rows.sample.group is None:
        return list(sums.total(Chunk.for_fits, _of_chunk, points, train, levels, columns=columns))
    # A group's rows count as one, and may lie in any partitions.
    return list(
        rows.reduce_by_key(
            columns, partial(_lines, sums.recipe, grid, points), partial(_of_groups, train, levels)
        )
    )


def _lines(recipe: Recipe, grid: Grid, points: Sequence[Vector], data: Dataset) -> Lines:
    chunk = recipe.chunk(data)
    lines = {
        KEY: data.group,
        "point": grid.codes(data.features),
        "cell": chunk.cells.labels,
        "y": chunk.problem.y,
        "weight": data.weight,
    }
    return lines | {f"eta {at}": chunk.predictor(point) for at, point in enumerate(points)}


def _of_groups(train: Counts, levels: Sequence[PointLevels], lines: Lines) -> list[LevelSums]:
    group = np.unique(lines[KEY], return_inverse=True)[1]
    return [
        one.of_lines(
            one.of_point[lines["point"]],
            lines["y"],
            lines[f"eta {at}"],
            lines["weight"] * train[at][lines["cell"]],
            group,
        )
        for at, one in enumerate(levels)
    ]
