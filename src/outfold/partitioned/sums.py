"""The sums by cell that the solvers need, each from one pass over the partitions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from outfold.arrays import Mask, Matrix, Vector, totals_by
from outfold.data.dataset import Dataset
from outfold.partitioned.fold_rules import FoldRule
from outfold.partitioned.passes import Rows, add
from outfold.solvers.cells import Cells, cross_products
from outfold.solvers.design import Design
from outfold.solvers.glm import Problem
from outfold.solvers.least_squares import CellMoments
from outfold.solvers.objective import Objective
from outfold.terms.encoder import Encoder


@dataclass(frozen=True, eq=False)
class Recipe:
    """How any partition makes a GLM's arrays, and the cells of the ``wanted`` splits."""

    encoder: Encoder
    objective: Objective
    rule: FoldRule
    wanted: Mask

    def problem(self, data: Dataset) -> Problem:
        """Return the arrays of these rows."""
        encoded = self.encoder.encode(data.features)
        y = np.log(data.response) if self.encoder.formula.log_response else data.response
        return Problem(encoded.design, y, data.weight, encoded.offset, self.objective)

    def cells(self, data: Dataset) -> Cells:
        """Return the cells of these rows. The wanted splits make up one batch."""
        return next(self.rule.folds(data).batches(self.wanted)).cells


class Census(NamedTuple):
    """Sums by cell that no fit changes. ``products`` are of the columns and then the target.

    ``levels`` has, at each level, the weight, and the rows that resist an infinitely low
    predictor and an infinitely high one. For other columns it has those of all rows.
    """

    products: Matrix
    levels: Matrix
    totals: Matrix
    reach: Vector


def take_census(data: Dataset, recipe: Recipe, shift: float) -> tuple[Any, ...]:
    """Return one partition's ``Census``, as a plain tuple."""
    problem, cells = recipe.problem(data), recipe.cells(data)
    design, weight, pull = problem.design, problem.weight, problem.objective.pull(problem.y)
    levels = [_by_level(design, cells, own) for own in (weight, pull != -1, pull != 1)]
    totals = (np.ones(len(weight)), weight, weight * problem.y)
    return (
        cross_products(design.with_column(problem.target, shift), weight, cells),
        np.array(levels),
        np.array([totals_by(cells.labels, own, cells.count) for own in totals]),
        design.reach(),
    )


def _by_level(design: Design, cells: Cells, values: Vector | Mask) -> Matrix:
    sums = np.repeat(totals_by(cells.labels, values, cells.count)[:, None], design.width, axis=1)
    for run in design.coded:
        keys = cells.labels.astype(np.intp) * run.width + run.codes
        sums[:, run.span] = totals_by(keys, values, cells.count * run.width).reshape(-1, run.width)
    return sums


def merge_censuses(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the census of both sets of rows."""
    return *add(first[:-1], second[:-1]), np.maximum(first[-1], second[-1])


def slopes(data: Dataset, recipe: Recipe, coefficients: Matrix, train: Mask) -> tuple[Matrix, ...]:
    """Return one partition's ``GlmSums.slopes``."""
    with np.errstate(all="ignore"):
        return recipe.problem(data).rows(recipe.cells(data)).slopes(coefficients, train)


def hessians(
    data: Dataset, recipe: Recipe, coefficients: Vector, cells: Mask | None, expected: bool
) -> Matrix:
    """Return one partition's ``GlmSums.hessians``."""
    with np.errstate(all="ignore"):
        rows = recipe.problem(data).rows(recipe.cells(data))
        return rows.hessians(coefficients, cells, expected=expected)


def squares(data: Dataset, recipe: Recipe, directions: Matrix) -> Matrix:
    """Return, by cell, the weighted sum of squares of each combination of the columns."""
    design, cells = recipe.problem(data).design, recipe.cells(data)
    values = (data.weight * design.times(direction) ** 2 for direction in directions)
    return np.array([totals_by(cells.labels, own, cells.count) for own in values])


def exponential_residuals(data: Dataset, recipe: Recipe, coefficients: Matrix) -> Matrix:
    """Return, by cell, each fit's weighted sum of exp(residual)."""
    problem, cells = recipe.problem(data), recipe.cells(data)
    with np.errstate(over="ignore"):
        values = (np.exp(problem.target - problem.design.times(own)) for own in coefficients)
        return np.array([totals_by(cells.labels, data.weight * v, cells.count) for v in values])


class PartitionSums:
    """``GlmSums`` for one batch of splits, over all partitions.

    ``few`` is the problem on a few rows, which gives the layout of the design and its shifts.
    """

    def __init__(self, rows: Rows, recipe: Recipe, few: Problem, shift: float) -> None:
        self._rows, self.recipe, self.few, self._shift = rows, recipe, few, shift
        self.objective, self.runs = recipe.objective, few.design.runs
        self.census = Census(*self.total(take_census, shift, merge=merge_censuses))
        self.cell_rows, self.cell_weight, self.cell_response = self.census.totals
        self.reach = self.census.reach

    def total(self, function: Callable[..., Any], *arguments: Any, merge: Any = add) -> Any:
        """Return the sum of ``function(data, recipe, *arguments)`` over the partitions."""
        columns = self.recipe.encoder.formula.columns
        return self._rows.saved_total(columns, function, self.recipe, *arguments, merge=merge)

    def slopes(self, coefficients: Matrix, train: Mask) -> tuple[Matrix, Matrix]:
        """Return each fit's half deviance by cell, and its score on the cells it trains on."""
        halves, scores = self.total(slopes, coefficients, train)
        return halves, scores

    def hessians(self, coefficients: Vector, cells: Mask | None, *, expected: bool) -> Matrix:
        """Return the Hessian of each cell or, if ``cells`` are given, a stack of just their sum."""
        return np.array(self.total(hessians, coefficients, cells, expected))

    @cached_property
    def moments(self) -> CellMoments:
        """The cross-products of the columns and the target."""
        return CellMoments(self.census.products, self._shift)

    @property
    def grams(self) -> Matrix:
        """The cross-products of the columns."""
        return self.census.products[:, :-1, :-1]

    def level_weights(self, cells: Mask) -> Vector:
        """Return ``Design.level_weights`` of the rows in the marked cells."""
        return np.asarray(cells @ self.census.levels[0])

    def one_sided(self, cells: Mask) -> Mask:
        """Return the columns whose rows in the marked cells all pull the same way."""
        weight, *resisting = cells @ self.census.levels
        return np.asarray((weight > 0) & (np.minimum(*resisting) == 0))

    def cold_start(self, cells: Mask) -> Vector:
        """Return coefficients that predict about the mean response of the marked cells."""
        mean = cells @ self.cell_response / (cells @ self.cell_weight)
        return replace(self.few, y=np.full(len(self.few.y), mean)).cold_start()
