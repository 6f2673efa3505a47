"""A linear fit's covariance from leaving out each row or group in one Newton step (HC3, CR3).

It needs no folds, so it does not depend on the seed, and it does not trust the family's variance.
With smooth or random terms it also has their penalty's share, as a posterior covariance would.

With H the Hessian, S that penalty and d_i, (p,), the step on leaving out row or group i, it is

    sum(d_i d_i') + dispersion * (H + S)^-1 S (H + S)^-1
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.base.reasons import Unavailable
from outfold.data.columns import Factor, compact_codes
from outfold.data.dataset import Dataset
from outfold.engine.rows import Rows, add
from outfold.solvers.cells import cross_products
from outfold.solvers.cholesky import factorise
from outfold.solvers.design import Design
from outfold.solvers.leverage import NO_SLACK, GroupSteps, over_groups, row_leverages
from outfold.solvers.objective import Objective
from outfold.solvers.solution import Covariance, Solution
from outfold.terms.encoder import Encoder

WIDEST_COVARIANCE = 1_500  # Columns. Each of its square matrices then takes 18 MB.
_MOST_CELLS = 2_000_000  # Rows times a basis's columns, in one block: 16 MB.


@dataclass(frozen=True, eq=False)
class Sandwich:
    """The passes over the rows for one fit."""

    encoder: Encoder
    solution: Solution
    objective: Objective

    def _blocks(self, data: Dataset) -> Iterator[tuple[Design, Vector, Vector]]:
        """Yield the design, curvature and score of the rows: in blocks, if a basis is wide."""
        widest = max((term.width // term.slots for term in self.encoder.terms), default=1)
        length = len(data) if widest == 1 else _MOST_CELLS // widest
        y = (
            data.response
            if self.encoder.formula.scale is None
            else self.encoder.formula.scale.forward(data.response)
        )
        for start in range(0, len(data), length):
            rows = slice(start, start + length)
            encoded = self.encoder.encode(
                data.features if length >= len(data) else data.features.take(rows)
            )
            eta = self.solution.predictor(encoded.design) + (
                0 if encoded.offset is None else encoded.offset
            )
            weight, eta = data.weight[rows] * np.isfinite(eta), np.where(np.isfinite(eta), eta, 1)
            with np.errstate(all="ignore"):
                curvature = self.objective.curvature(
                    y[rows], eta, expected=not self.objective.has_positive_curvature
                )
                yield (
                    encoded.design,
                    weight * curvature,
                    weight * self.objective.terms(y[rows], eta)[1],
                )

    def bread(self, data: Dataset) -> tuple[Matrix, Vector]:
        """Return the Hessian; and the rows' count, squared scores and curvature."""
        parts = (
            (
                cross_products(design, curvature)[0],
                np.array([design.size, score @ score, curvature.sum()]),
            )
            for design, curvature, score in self._blocks(data)
        )
        hessian, totals = reduce(add, parts)
        return hessian, totals

    def of_rows(self, data: Dataset, whitening: Matrix) -> Matrix:
        """Return the sums of the rows' squared steps, and of the directions that one determines."""
        sums = np.zeros((2, whitening.shape[1], whitening.shape[1]))
        for design, curvature, score in self._blocks(data):
            slack = 1 - curvature * row_leverages(design, whitening)
            alone = np.flatnonzero(slack < NO_SLACK)
            slack[alone] = np.inf
            sums[0] += cross_products(design, np.square(score / slack))[0]
            sums[1] += cross_products(design.take(alone), curvature[alone])[0] if len(alone) else 0
        return np.asarray(whitening @ sums @ whitening.T)

    def of_groups(self, data: Dataset, whitening: Matrix, groups: Integers) -> Matrix:
        """Return what ``of_rows`` does, for whole groups."""
        curvature, score = (
            np.concatenate(part)
            for part in zip(*(block[1:] for block in self._blocks(data)), strict=True)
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


def covariance_of(
    sandwich: Sandwich, strengths: Vector | None, rows: Rows
) -> Covariance | Unavailable:
    """Return the covariance of a fit to all the rows, or why there is none."""
    encoder, group = sandwich.encoder, rows.sample.group
    width, columns = len(encoder.term_of), encoder.formula.columns
    if width > WIDEST_COVARIANCE:
        return Unavailable(f"it has over {WIDEST_COVARIANCE:,} columns")
    if rows.groups_span_chunks:
        return Unavailable("its groups lie across partitions")
    hessian, (count, squares, curvature) = rows.reduce(columns, _bread, sandwich)
    strengths = np.zeros(width) if strengths is None else strengths
    factor = factorise(hessian + np.diag(strengths), encoder.shift)
    whitening, df = factor.whitening(), count - factor.rank
    if group is None:
        steps, alone = rows.reduce(columns, _of_rows, sandwich, whitening)
    else:
        codes = compact_codes(Factor(group, ()))
        (steps, alone), df = sandwich.of_groups(rows.sample, whitening, codes), int(codes.max())
    inverse = whitening.T @ whitening
    prior = (inverse * strengths) @ inverse * (squares / (curvature or 1.0))
    covariance = Covariance(
        whitening.T @ steps @ whitening + prior,
        whitening.T @ alone @ whitening,
        inverse,
        max(float(df), 1.0),
        np.zeros(0),
    )
    contrasts = np.eye(width)
    contrasts[: encoder.formula.intercept] -= encoder.shift
    return replace(
        covariance, of_coefficients=covariance.standard_errors(contrasts[encoder.layout.named])
    )


def _bread(data: Dataset, sandwich: Sandwich) -> tuple[Matrix, Vector]:
    return sandwich.bread(data)


def _of_rows(data: Dataset, sandwich: Sandwich, whitening: Matrix) -> Matrix:
    return sandwich.of_rows(data, whitening)
