"""A linear fit's covariance from leaving out each row or group in one Newton step (HC3, CR3).

It needs no folds, so it does not depend on the seed, and it does not trust the family's variance.
With smooth or random terms it also has their penalty's share, as a posterior covariance would.

With H the Hessian, S that penalty and d_i, (p,), the step on leaving out row or group i, it is

    sum(d_i d_i') + dispersion * (H + S)^-1 S (H + S)^-1
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import starmap
from math import fsum

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.base.reasons import Unavailable
from outfold.data.columns import Factor, compact_codes
from outfold.data.dataset import Dataset
from outfold.engine.rows import Rows, add
from outfold.solvers.leverage import NO_SLACK, GroupSteps, over_groups
from outfold.solvers.matrices.cholesky import as_matrix, factorise
from outfold.solvers.matrices.design import Packed
from outfold.solvers.newton import Lane
from outfold.solvers.objective import Objective
from outfold.solvers.passes.glm_rows import GlmRows
from outfold.solvers.problem import Problem
from outfold.solvers.solution import Covariance, Solution
from outfold.terms.compact import compact_blocks
from outfold.terms.encoder import Encoder

WIDEST_COVARIANCE = 1_500  # Columns. Each of its square matrices then takes 18 MB.
_MOST_POINTS = 1_000  # Of one term's table. The products of two such take 8 MB.


@dataclass(frozen=True, eq=False)
class Sandwich:
    """The passes over the rows for one fit."""

    encoder: Encoder
    solution: Solution
    objective: Objective

    def _blocks(self, data: Dataset) -> Iterator[tuple[GlmRows, Lane]]:
        """Yield the rows, laid out, with the fit on them: in blocks, if a basis is wide."""
        scale = self.encoder.formula.scale
        y = data.response if scale is None else scale.forward(data.response)
        for rows, block in compact_blocks(self.encoder, data.features, _MOST_POINTS):
            (design, columns), weight = block.laid_out(), data.weight[rows]
            if self.solution.limits:  # Separated rows tell nothing about the other coefficients.
                weight = weight * np.isfinite(self.solution.predictor(block))
            problem = Problem(design, y[rows], weight, block.offset, self.objective)
            lane = Lane.at_rest(columns, self.objective, self.solution.coefficients)
            yield GlmRows(problem, np.zeros(design.size, np.uint8), 1), lane

    def _derivatives(self, y: Vector, eta: Vector, weight: Vector) -> tuple[Vector, Vector]:
        """Return each row's weighted curvature and score."""
        with np.errstate(all="ignore"):
            score, curvature = self.objective.score_and_curvature(y, eta)
            curvature, score = weight * curvature, weight * score
        if self.solution.limits:
            curvature[weight == 0] = score[weight == 0] = 0
        return curvature, score

    def bread(self, data: Dataset) -> tuple[Matrix, Vector]:
        """Return the Hessian, and the rows' total squared score and curvature."""
        hessian, totals = reduce(add, starmap(self._bread_of, self._blocks(data)))
        return hessian, totals

    def _bread_of(self, rows: GlmRows, lane: Lane) -> tuple[Matrix, Vector]:
        by_block = []

        def weigh(block: slice, _: Packed, eta: Vector, weight: Vector) -> Vector:
            curvature, score = self._derivatives(rows.problem.y[block], eta, weight)
            by_block.append((score @ score, curvature.sum()))
            return curvature

        hessian = as_matrix(rows.weighted_gram(lane, weigh))
        # An exact sum does not depend on the order in which the threads ended.
        return hessian, np.array([*map(fsum, zip(*by_block, strict=True))])

    def of_rows(self, data: Dataset, inverse: Matrix) -> Matrix:
        """Return the sums of the rows' squared pulls, and of the directions that one determines.

        A row's step is the ``inverse`` of the Hessian times its pull.
        """
        return np.asarray(sum(self._pulls_of(*block, inverse) for block in self._blocks(data)))

    def _pulls_of(self, rows: GlmRows, lane: Lane, inverse: Matrix) -> Matrix:
        leverages = rows.leverages(lane.columns, inverse)
        lone_curvatures = np.zeros(rows.problem.design.size)
        has_lone_rows = False

        def weigh(block: slice, packed: Packed, eta: Vector, weight: Vector) -> Vector:
            nonlocal has_lone_rows
            curvature, score = self._derivatives(rows.problem.y[block], eta, weight)
            slack = 1 - curvature * leverages(packed)
            if (is_alone := slack < NO_SLACK).any():
                has_lone_rows, slack[is_alone] = True, np.inf
                lone_curvatures[block] = curvature * is_alone
            return np.square(score / slack)

        pulls = as_matrix(rows.weighted_gram(lane, weigh))
        if not has_lone_rows:
            return np.array([pulls, np.zeros_like(pulls)])
        return np.array([pulls, rows.weighted_gram(lane, lambda block, *_: lone_curvatures[block])])

    def of_groups(self, data: Dataset, whitening: Matrix, groups: Integers) -> Matrix:
        """Return what ``of_rows`` does, for whole groups and in orthonormal columns."""
        curvature, score = np.hstack(
            [
                self._derivatives(rows.problem.y[block], eta, weight)
                for rows, lane in self._blocks(data)
                for block, _, eta, weight in rows.training_blocks(lane)
            ]
        )
        features = data.features.select(self.encoder.formula.columns)

        def squares(steps: GroupSteps) -> Matrix:
            return np.array([steps.changes.T @ steps.changes, steps.alone.T @ steps.alone])

        return np.asarray(
            sum(
                over_groups(
                    squares,
                    lambda rows: self.encoder.encode(features.take(rows)).design,
                    whitening,
                    curvature,
                    score,
                    groups,
                )
            )
        )


def hessian_to_keep(gram: Matrix) -> Matrix | None:
    """Return the X'WX of a least-squares fit to all rows, if its covariance could use it."""
    return gram if len(gram) <= WIDEST_COVARIANCE else None


def covariance_of(
    sandwich: Sandwich, strengths: Vector | None, hessian: Matrix | None, rows: Rows
) -> Covariance | Unavailable:
    """Return the covariance of a fit to all the rows, or why there is none.

    A fit with no penalty may give its ``hessian``, which saves a pass.
    """
    encoder, group = sandwich.encoder, rows.sample.group
    width, columns = len(encoder.term_of), encoder.formula.columns
    if width > WIDEST_COVARIANCE:
        return Unavailable(f"it has over {WIDEST_COVARIANCE:,} columns")
    if rows.groups_span_chunks:
        return Unavailable("its groups lie across partitions")
    squares = curvature = 0.0
    if hessian is None:
        hessian, (squares, curvature) = rows.reduce(columns, _bread, sandwich)
    factor = factorise(
        hessian if strengths is None else hessian + np.diag(strengths), encoder.shift
    )
    whitening = factor.whitening()
    inverse = whitening.T @ whitening
    if group is None:
        sums, count = rows.reduce(columns, _of_rows, sandwich, inverse)
        to_steps, df = inverse, count - factor.rank
    else:
        codes = compact_codes(Factor(group, ()))
        sums = sandwich.of_groups(rows.sample, whitening, codes)
        to_steps, df = whitening, int(codes.max())
    matrix, alone = (
        to_steps.T @ part @ to_steps if part.any() else np.zeros((width, width)) for part in sums
    )
    if strengths is not None:
        matrix += (inverse * strengths) @ inverse * (squares / (curvature or 1.0))
    covariance = Covariance(matrix, alone, inverse, max(float(df), 1.0), np.zeros(0))
    errors = covariance.standard_errors()
    if encoder.formula.intercept:  # It is reported for the columns without their shifts.
        errors[:1] = covariance.standard_errors(np.eye(1, width) - encoder.shift)
    return replace(covariance, of_coefficients=errors[encoder.layout.named])


def _bread(data: Dataset, sandwich: Sandwich) -> tuple[Matrix, Vector]:
    return sandwich.bread(data)


def _of_rows(data: Dataset, sandwich: Sandwich, inverse: Matrix) -> tuple[Matrix, int]:
    return sandwich.of_rows(data, inverse), len(data)
