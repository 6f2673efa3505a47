"""The arrays of one GLM."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from outfold.base.arrays import Integers, Matrix, RowIndex, Vector
from outfold.solvers.least_squares import fit_least_squares
from outfold.solvers.matrices.design import Coded, Design, Packed
from outfold.solvers.objective import Objective
from outfold.solvers.penalty import Gaps
from outfold.solvers.risk_sets import RiskSets
from outfold.solvers.solution import Solution


@dataclass(frozen=True, eq=False)
class Problem:
    """A design, with a response, prior weights, any offset, and a family and link.

    ``offset_runs`` are further offsets whose value at each code differs from fit to fit. They
    are numbered on from the design's columns. The effects of any ``gaps`` are shrunk.
    """

    design: Design
    y: Vector
    weight: Vector
    offset: Vector | None
    objective: Objective
    offset_runs: tuple[Coded, ...] = ()
    gaps: Gaps | None = None
    time: Vector | None = None
    """When each row's follow-up ended, for Cox's model."""

    @property
    def target(self) -> Vector:
        """The response less the offset, which is what least squares fits."""
        return self.y if self.offset is None else self.y - self.offset

    @cached_property
    def full_design(self) -> Design:
        """The design with the ``offset_runs`` as further columns."""
        if not self.offset_runs:
            return self.design
        coded = (*self.design.coded, *self.offset_runs)
        return replace(self.design, width=coded[-1].span.stop, coded=coded)

    def take(self, rows: RowIndex) -> "Problem":
        """Return the given rows."""
        offset = None if self.offset is None else self.offset[rows]
        design, runs = self.design.take(rows), tuple(run.take(rows) for run in self.offset_runs)
        y, weight = self.y[rows], self.weight[rows]
        time = None if self.time is None else self.time[rows]
        return Problem(design, y, weight, offset, self.objective, runs, self.gaps, time)

    @cached_property
    def risk_sets(self) -> RiskSets:
        """Who is at risk at each event of Cox's model."""
        assert self.time is not None
        return RiskSets.of(self.time, self.y, self.weight)

    def with_baseline(self, eta: Vector) -> Vector:
        """Return a predictor that has its offset, plus the log baseline hazard of Cox's model."""
        if not self.objective.is_cox:
            return eta
        return np.apply_along_axis(self.risk_sets.with_baseline, -1, eta)

    def with_offset(self, eta: Vector, rows: Integers | slice = slice(None)) -> Vector:
        """Return a linear predictor for the given rows, plus their offset."""
        return eta if self.offset is None else eta + self.offset[rows]

    def predictors(self, points: Matrix, rows: slice, packed: Packed) -> Matrix:
        """Return the linear predictor of a block of rows, for each row of ``points``."""
        eta = self.with_offset(packed.times(points[:, : self.design.width]), rows)
        for run in self.offset_runs:
            eta += points[:, run.span].take(run.codes[rows], axis=1) * (
                1 if run.values is None else run.values[rows]
            )
        return eta

    def mean(self, solution: Solution) -> Vector:
        """Return the fitted means."""
        return self.objective.link.mean(self.with_offset(solution.predictor(self.design)))

    def level_start(self, mean: float) -> Vector:
        """Return coefficients that predict about ``mean``, on average over these rows."""
        link, total = self.objective.link, self.weight.sum()
        with np.errstate(all="ignore"):
            level = link.predictor(np.array([mean]))[0]
            if self.offset is not None and link.name == "log":
                top = self.offset.max()
                level -= top + np.log(self.weight @ np.exp(self.offset - top) / total)
            elif self.offset is not None:
                level -= self.weight @ self.offset / total
        level = level if np.isfinite(level) else 0.0
        if self.design.intercept:
            return np.append(level, np.zeros(self.design.width - 1))
        return fit_least_squares(self.design, np.full(len(self.y), level), self.weight).estimates
