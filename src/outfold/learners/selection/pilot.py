"""The residuals of a pilot GLM in every training set, summed at the levels of one column."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from outfold.base.arrays import Counts, Integers, Vector
from outfold.base.errors import FitError
from outfold.base.reasons import NoFit
from outfold.data.dataset import Dataset
from outfold.engine.learner import SplitFit, Splits, needs_rows, rows_and_prior_weight
from outfold.engine.rows import KEY, Lines
from outfold.learners.linear.batch import LinearBatch
from outfold.learners.linear.fit import LinearFit, modelled_response
from outfold.learners.linear.glm import GlmLearner
from outfold.learners.linear.maximum_likelihood import fit_plain
from outfold.learners.linear.separation import separated_fits
from outfold.learners.linear.shared_design import TooWideError
from outfold.learners.linear.smooth import fit_smooth
from outfold.learners.linear.sums import Chunk, Recipe, RowSums
from outfold.solvers.objective import Objective
from outfold.terms.credibility import LevelSums, Residuals
from outfold.terms.encoder import Encoder
from outfold.terms.formula import Formula
from outfold.terms.grid import InputGrid
from outfold.terms.nodes import columns_in

_WIDEST_PILOT = 3_000  # Columns. It bounds the cost of a fit that serves only for its residuals.


@dataclass(frozen=True, eq=False)
class PointLevels:
    """For one fit, the level of each of a grid's points. ``outcomes`` asks for those sums too."""

    grid: InputGrid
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
        self._estimates: dict[int, Vector] = {}
        self._without_separated_rows: list[tuple[Pilot, list[int]]] = []
        with suppress(TooWideError):
            self._fit_together()

    def _fit_together(self) -> None:
        splits, batch = self.splits, LinearBatch(self.formula, self.objective, self.splits)
        fewest_rows = splits.totals((), rows_and_prior_weight)[:, 0].min()
        if any(_is_too_wide(design.encoder, fewest_rows) for design in batch.designs):
            if splits.rows.can_refit:  # Each split then judges by its own rows and levels.
                return
            batch = LinearBatch(self.formula.with_terms(()), self.objective, splits)
        self._batch = batch
        results = (fit_smooth if batch.formula.penalised else fit_plain)(batch)
        if not splits.rows.can_refit:
            for step, positions in separated_fits(batch, results):
                pilot = Pilot(batch.formula, self.objective, splits.take(positions).derive(step))
                self._without_separated_rows.append((pilot, positions))
        served = {
            position for _, positions in self._without_separated_rows for position in positions
        }
        for position, result in enumerate(results):
            if isinstance(result, SplitFit) and isinstance(fit := result.fits[0], LinearFit):
                self._estimates[position] = batch.designs[position].columns.lift(
                    fit.solution.estimates
                )
            elif isinstance(result, NoFit) and not splits.rows.can_refit and position not in served:
                raise FitError(needs_rows(result))

    def _sums_alone(self, position: int, levels: PointLevels) -> LevelSums:
        rows, setting = self.splits.training(position)
        train, formula = rows.sample, self.formula
        if _is_too_wide(rows.encoder(formula), len(train)):
            formula = formula.with_terms(())
        fit = GlmLearner(formula, self.objective).fit_linear(train, setting)
        eta = fit.training_predictor(train)
        return levels.sums(train, modelled_response(formula, train), eta, train.weight)

    def level_sums(self, levels: Sequence[PointLevels]) -> list[LevelSums]:
        """Return each split's sums of its training residuals."""
        by_split, fitted = dict[int, LevelSums](), list(self._estimates)
        if fitted and self._batch is not None:
            points, train = list(self._estimates.values()), self._batch.train[fitted]
            of_fitted = [levels[position] for position in fitted]
            sums = _shared_sums(self._batch.sums, points, train, of_fitted)
            by_split |= zip(fitted, sums, strict=True)
        for pilot, positions in self._without_separated_rows:  # Separated rows leave no residual.
            sums = pilot.level_sums([levels[position] for position in positions])
            by_split |= zip(positions, sums, strict=True)
        return [
            by_split.get(position) or self._sums_alone(position, of_split)
            for position, of_split in enumerate(levels)
        ]


def _is_too_wide(encoder: Encoder, rows: float) -> bool:
    return not encoder.formula.penalised and len(encoder.term_of) > min(rows / 2, _WIDEST_PILOT)


def _of_chunk(chunk: Chunk, eta: Vector, train: Counts, levels: PointLevels) -> LevelSums:
    eta = chunk.rows.with_baseline(eta, train)
    return levels.sums(chunk.data, chunk.problem.y, eta, chunk.training_weight(train))


def _shared_sums(
    sums: RowSums, points: Sequence[Vector], train: Counts, levels: Sequence[PointLevels]
) -> list[LevelSums]:
    """Return the sums of the fits with coefficients ``points``, from one pass over the rows."""
    rows, grid = sums.rows, levels[0].grid
    columns = (
        *sums.recipe.shared.columns,
        *(name for node in grid.inputs for name in columns_in(node)),
    )
    if not rows.groups_span_chunks:
        return list(sums.total(Chunk.for_fits, _of_chunk, points, train, levels, columns=columns))
    # A group's rows count as one, and may lie in any partitions.
    return list(
        rows.reduce_by_key(
            columns, partial(_lines, sums.recipe, grid, points), partial(_of_groups, train, levels)
        )
    )


def _lines(recipe: Recipe, grid: InputGrid, points: Sequence[Vector], data: Dataset) -> Lines:
    chunk = recipe.chunk(data)
    lines = {
        KEY: data.group,
        "point": grid.codes(data.features),
        "cell": chunk.cells.labels,
        "y": chunk.problem.y,
        "weight": data.weight,
    }
    return lines | {f"eta {fit}": chunk.predictor(point) for fit, point in enumerate(points)}


def _of_groups(train: Counts, levels: Sequence[PointLevels], lines: Lines) -> list[LevelSums]:
    group = np.unique(lines[KEY], return_inverse=True)[1]
    return [
        of_fit.of_lines(
            of_fit.of_point[lines["point"]],
            lines["y"],
            lines[f"eta {fit}"],
            lines["weight"] * train[fit][lines["cell"]],
            group,
        )
        for fit, of_fit in enumerate(levels)
    ]
