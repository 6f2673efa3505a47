"""Fitted coefficients, and what they predict for rows unlike any they were fitted on."""

from dataclasses import dataclass

import numpy as np

from outfold.arrays import Mask, Matrix, Vector
from outfold.solvers.cholesky import Cholesky
from outfold.solvers.design import Design
from outfold.stored import Stored


@dataclass(frozen=True, eq=False)
class Solution(Stored):
    """One fit.

    ``coefficients`` predict. ``estimates`` fit equally well with zeros at the ``pinned`` columns,
    which is R's coding. The training rows leave the ``unknown`` directions undetermined, and had
    none of the ``unseen`` levels. Under separation, the optimum lies infinitely far along
    ``limits``; an earlier direction outruns a later one. ``omitted`` columns were not selected.
    """

    coefficients: Vector
    estimates: Vector
    rank: int | None = None
    pinned: Mask | None = None
    unseen: Mask | None = None
    unknown: Matrix | None = None
    limits: tuple[Vector, ...] = ()
    omitted: Mask | None = None

    def predictor(self, design: Design) -> Vector:
        """Return the linear predictor, which is infinite for separated rows."""
        eta = design.times(self.coefficients)
        for direction in reversed(self.limits):
            side = design.times(direction)
            eta = np.where(np.abs(side) > 1e-6, np.copysign(np.inf, side), eta)
        return eta

    def not_estimable(self, design: Design) -> Mask:
        """Return the rows whose prediction depends on which aliased column was dropped."""
        if self.unknown is None or not len(self.unknown):
            return np.zeros(design.size, dtype=bool)
        # A row moved by any of the directions is moved by a generic mixture of them.
        mixture = np.cos(np.arange(len(self.unknown)) + 0.5) @ self.unknown
        return np.abs(design.times(mixture)) > 1e-5


def fill_unseen(coefficients: Vector, design: Design, level_weights: Vector) -> Vector:
    """Return the coefficients with each unseen level at the weighted mean of its term's levels."""
    filled = coefficients.copy()
    for run in design.coded:
        effects, weights = filled[..., run.span], level_weights[run.span]
        if weights.any():
            effects[..., weights == 0] = (effects @ weights / weights.sum())[..., None]
    return filled


def centre_effects(
    coefficients: Vector, factor: Cholesky, design: Design, level_weights: Vector
) -> Vector:
    """Return the equally good coefficients whose later factor effects are smallest.

    Unlike a choice of reference level, this does not depend on the levels' names.
    """
    centred = coefficients.copy()
    for run in reversed(design.coded):
        dropped = factor.dropped
        in_run = (dropped >= run.start) & (dropped < run.span.stop) & (level_weights[dropped] > 0)
        if in_run.any():
            directions, root = factor.null_space[in_run], np.sqrt(level_weights[run.span])
            moves = (directions[:, run.span] * root).T
            centred -= np.linalg.lstsq(moves, centred[run.span] * root)[0] @ directions
    return fill_unseen(centred, design, level_weights)


def solution_from(
    coefficients: Vector, factor: Cholesky, design: Design, level_weights: Vector | None
) -> Solution:
    """Return the solution in R's coding, given any optimal ``coefficients``, shape (p,).

    Pass no ``level_weights`` when every row to be predicted is known to be estimable.
    """
    dropped = factor.dropped
    if coefficients[dropped].any():
        coefficients = coefficients - coefficients[dropped] @ factor.null_space
    pinned = np.zeros(design.width, dtype=bool)
    pinned[dropped] = True
    if level_weights is None or not len(dropped):
        return Solution(coefficients, coefficients, factor.rank, pinned)
    unseen = level_weights == 0
    aliased = ~unseen[dropped]
    typical = factor.scale[dropped] / np.sqrt(level_weights.max(initial=0) or 1.0)
    typical[factor.gram.diagonal()[dropped] == 0] = 1e-6
    return Solution(
        centre_effects(coefficients, factor, design, level_weights),
        coefficients,
        factor.rank,
        pinned & ~unseen,
        unseen,
        factor.null_space[aliased] / typical[aliased, None],
    )
