"""The passes over the rows for Cox's model, which let it use every driver of a GLM.

The partial likelihood leaves the intercept free. So one more term, D * (m - log(D / W))^2 / 2, pins
it, for the events' total weight D and mean predictor m, and the total weight W. That term is zero
at the optimum, so it moves no other coefficient, nor their covariance, nor REML's choice.

With r, H, v and S as in ``risk_sets``, and a the mean of the columns x over an event's set,

    information = sum over the rows of r * H * x x' - sum over the events of v * a a'
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from outfold.base.arrays import Counts, Integers, Matrix, Vector
from outfold.base.threads import map_threads
from outfold.solvers.matrices.cholesky import Gram, as_matrix
from outfold.solvers.matrices.layout import own_columns
from outfold.solvers.newton import Lane
from outfold.solvers.objective import Objective
from outfold.solvers.passes.glm_rows import GlmRows
from outfold.solvers.problem import Problem
from outfold.solvers.risk_sets import Hazards, RiskSets

# A predictor may put the events in perfect order. So slight a ridge on each row's predictor stops
# its log hazard ratio near 20, about where R gives up, and moves others in their tenth digit.
_RIDGE = 1e-10
_FITS_AT_ONCE = (
    6  # Each holds a predictor of all rows. Ten folds then make a share for two threads.
)
_PART_CELLS = 100_000  # Rows times columns: 0.8 MB, to stay in cache.
_MOST_KEPT_SETS = 16  # Each takes the room of about six columns.


def rows_for(problem: Problem, labels: Integers, cell_count: int, fits: int = 1) -> GlmRows:
    """Return the passes that suit the problem's objective."""
    return (CoxRows if problem.objective.is_cox else GlmRows)(problem, labels, cell_count, fits)


class _Part(NamedTuple):
    """A run of rows with its own ``sets``: their ``columns`` x, and their events' ``means`` a."""

    rows: slice
    events: slice
    sets: RiskSets
    columns: Matrix
    means: Matrix


class CoxRows(GlmRows):
    """``SmoothSums`` for rows that are all in memory. Every fit shares one sort by time."""

    def __init__(self, problem: Problem, labels: Integers, cell_count: int, fits: int = 1) -> None:
        super().__init__(problem, labels, cell_count, fits)
        self._all, self._sets = problem.risk_sets, dict[bytes, RiskSets]()

    def risk_sets(self, train: Counts) -> RiskSets:
        """Return the sets among the rows of a fit that trains so often on each cell."""
        if (sets := self._sets.get(key := train.tobytes())) is None:
            sets = self._all.with_copies(train.take(self.labels))
            if len(self._sets) < _MOST_KEPT_SETS:
                self._sets[key] = sets
        return sets

    def with_baseline(self, eta: Vector, train: Counts) -> Vector:
        return self.risk_sets(train).with_baseline(eta)

    def _predictors(self, points: Matrix) -> Matrix:
        eta = np.empty((len(points), len(self.labels)))
        for block in self._blocks:
            eta[:, block] = self.problem.predictors(points, block, self._packed(block))
        return eta

    def _project(self, by_row: Matrix) -> Matrix:
        parts = (self._packed(block).project(by_row[:, block]) for block in self._blocks)
        return np.asarray(sum(parts))

    def scores(
        self, points: Matrix, train: Counts, objectives: Sequence[Objective]
    ) -> tuple[Matrix, Matrix]:
        """Return ``GlmSums.scores``. The loss is one total, since no row has its own."""
        halves = np.empty((len(points), 1))

        def of_fits(first: int) -> Matrix:
            by_row = self._predictors(points[first : first + _FITS_AT_ONCE])
            for fit, line in enumerate(by_row, first):
                sets = self.risk_sets(train[fit])
                halves[fit], scores = _loss_and_scores(sets, line[sets.rows])
                line[:] = sets.in_table(scores)
            return self._project(by_row)

        firsts = range(0, len(points), _FITS_AT_ONCE)
        return halves, np.vstack(map_threads(of_fits, firsts, self._work * len(points)))

    def _hazards(self, lane: Lane) -> tuple[RiskSets, Hazards]:
        sets = self.risk_sets(lane.train)
        eta = self._predictors(lane.point[None])[0, sets.rows]
        return sets, sets.hazards(eta - eta.max())

    def _parts(self, lane: Lane, sets: RiskSets, hazards: Hazards) -> Iterator[_Part]:
        """Yield the rows from the latest, in the fit's own columns."""
        design, width = self.problem.design, lane.columns.design.width
        later = np.zeros((width, 1))
        for rows, events, part in sets.parts(max(_PART_CELLS // width, 256)):
            if lane.columns.matrix is None:
                columns = design.expand(part.rows)
            else:
                columns = own_columns(design.pack(part.rows), lane.columns).dense
            weighted = columns * hazards.risks[rows]
            means = (part.at_risk(weighted) + later) / hazards.totals[events]
            later += weighted.sum(axis=1, keepdims=True)
            yield _Part(rows, events, part, columns, means)

    def _parts_with_means_met(
        self, lane: Lane, sets: RiskSets, hazards: Hazards
    ) -> Iterator[tuple[_Part, Matrix]]:
        """Yield each part, with its rows' totals of v * a / S over the events that they met."""
        steps = sets.tie_weight / hazards.totals
        earlier = self._lowered(lane, sets, hazards.risks * sets.met(steps / hazards.totals))
        for part in self._parts(lane, sets, hazards):
            by_event = part.means * steps[part.events]
            earlier = earlier - by_event.sum(axis=1)
            yield part, part.sets.met(by_event) + earlier[:, None]

    def _lowered(self, lane: Lane, sets: RiskSets, by_row: Vector) -> Vector:
        """Return ``by_row @ X`` in the fit's own columns."""
        return lane.columns.lower(self._project(sets.in_table(by_row)[None])[0])

    def hessians(self, lanes: Sequence[Lane], *, expected: bool) -> list[Gram]:
        """Return ``GlmSums.hessians``."""
        return self.for_each(lambda fit: self._hessian(lanes[fit]), len(lanes))

    def _hessian(self, lane: Lane) -> Gram:
        sets, hazards = self._hazards(lane)
        curvatures = sets.in_table(hazards.risks * hazards.met + _ridge(sets) * sets.weight)
        hessian = as_matrix(self.weighted_gram(lane, lambda block, *_: curvatures[block]))
        of_events = np.zeros(len(hessian))
        for part in self._parts(lane, sets, hazards):
            rooted = part.means * np.sqrt(part.sets.tie_weight)
            hessian -= rooted @ rooted.T
            of_events += part.columns[:, part.sets.events] @ part.sets.event_weight
        return np.asarray(hessian + np.outer(of_events, of_events / sets.event_weight.sum()))

    def near_hessians(self, lanes: Sequence[Lane], *, expected: bool) -> list[Gram]:
        """Return Poisson Hessians at the last fit's predictions and baseline, which are larger."""
        if not self.sums_by_cell(len(lanes)):
            return self.hessians(lanes, expected=expected)
        eta = self._predictors(lanes[-1].point[None])[0, self._all.rows]
        hazards = self._all.hazards(eta - eta.max())
        curvatures = hazards.risks * hazards.met
        # A column that varies only among such rows is flat in that fit. If they lent it their
        # curvature, it would seem to have converged at its start, which knows the held-out rows.
        curvatures[self._outside_some_fit(lanes)] = 0
        curvatures += _ridge(self._all) * self._all.weight
        return self._from_cells(lanes, self._all.in_table(curvatures))

    def _outside_some_fit(self, lanes: Sequence[Lane]) -> Integers:
        """Return where the sorted rows were censored before the first event of one of the fits."""
        rows, events = self._all.rows, self._all.events
        earliest = np.full(self._cell_count, -1)
        np.maximum.at(earliest, self.labels[rows[events]], events)
        first_event = min(earliest[lane.train > 0].max() for lane in lanes)
        earlier = np.arange(first_event + 1, len(rows))
        return np.asarray(earlier[self.problem.y[rows[earlier]] == 0])

    def curvature_drifts(
        self, lanes: Sequence[Lane], inverses: Sequence[Gram], *, expected: bool
    ) -> list[Vector]:
        """Return ``SmoothSums.curvature_drifts``."""
        return self.for_each(lambda fit: self._drift(lanes[fit], inverses[fit]), len(lanes))

    def _drift(self, lane: Lane, inverse: Gram) -> Vector:
        """A row moves each set that it is in by its (x - a)'V(x - a), less the set's mean of it."""
        (sets, hazards), inverse = self._hazards(lane), as_matrix(inverse)
        of_rows, crossed = np.empty((2, len(sets.rows)))
        of_means = np.empty(len(sets.events))
        for part, means_met in self._parts_with_means_met(lane, sets, hazards):
            mapped = inverse @ part.columns
            of_rows[part.rows] = np.einsum("pn,pn->n", mapped, part.columns)
            crossed[part.rows] = np.einsum("pn,pn->n", mapped, means_met)
            of_means[part.events] = np.einsum("pn,pn->n", inverse @ part.means, part.means)
        of_sets = sets.at_risk(hazards.risks * of_rows) / hazards.totals - 2 * of_means
        centres = sets.met(of_sets * sets.tie_weight / hazards.totals)
        changes = hazards.risks * (of_rows * hazards.met - 2 * crossed - centres)
        return self._lowered(lane, sets, changes)

    def score_residuals(self, lane: Lane) -> Iterator[tuple[Integers, Matrix]]:
        """Yield some rows, with each one's weighted share in the score of each column."""
        sets, hazards = self._hazards(lane)
        for part, means_met in self._parts_with_means_met(lane, sets, hazards):
            own, events = part.sets, part.sets.events
            residuals = hazards.risks[part.rows] * (
                means_met - hazards.met[part.rows] * part.columns
            )
            residuals[:, events] += own.event_weight * (
                part.columns[:, events] - own.tie_means(part.means)
            )
            yield own.rows, residuals


def _ridge(sets: RiskSets) -> float:
    return float(_RIDGE * sets.event_weight.sum() / sets.weight.sum())


def _loss_and_scores(sets: RiskSets, eta: Vector) -> tuple[float, Vector]:
    """Return the half deviance, with the ridge and the term that pins the intercept; and scores."""
    events, ridge = sets.event_weight.sum(), _ridge(sets)
    eta -= np.log(events / sets.weight.sum())
    level = sets.event_weight @ eta[sets.events] / events
    hazards, pulls = sets.hazards(eta), ridge * sets.weight * eta
    scores = -pulls - hazards.risks * hazards.met
    scores[sets.events] += sets.event_weight * (1 - level)
    return hazards.loss + (events * level**2 + pulls @ eta) / 2, scores
