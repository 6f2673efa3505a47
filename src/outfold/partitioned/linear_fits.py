"""GLMs and elastic-net paths for a batch of splits, from sums alone.

In memory, a doubtful fold is refitted from its rows. Here it fails, with the reason.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from outfold.arrays import Mask, Matrix, Vector
from outfold.errors import FitError, list_some
from outfold.models.linear import LinearFit
from outfold.models.net import NetLearner, falling, path_choices, path_solutions
from outfold.partitioned.sums import PartitionSums, exponential_residuals, squares
from outfold.solvers.cells import combine
from outfold.solvers.glm import COLD_PATIENCE, not_converged
from outfold.solvers.net import Mix, glm_paths, least_squares_path
from outfold.solvers.net_rows import grid_from
from outfold.solvers.newton import PlainStepper, descend
from outfold.solvers.rank import SOUND_PIVOT, Triangle, factorise, live_columns
from outfold.solvers.solution import Solution, settle

Fits: TypeAlias = list[LinearFit] | str
"""One split's fit of each model, or why it has none."""

_ALIASED_SQUARE = 1e-14  # R's threshold on the residual of an aliased column, squared.
_NEAR_ENOUGH = 0.3
_COLLINEAR = (
    "Its columns are so nearly collinear that sums over partitions lose their digits. Use poly() "
    "for powers, remove a near copy of a column, or use ridge()."
)
_CONSTANT = "The response never varies in the training rows. Use fewer folds or more data."


def fit_glms(sums: PartitionSums, train: Mask) -> list[Fits]:
    """Return the unpenalised fit to each row of ``train``."""
    design = sums.few.design
    triangles = [factorise(combine(sums.grams, cells), design.column_shift) for cells in train]
    faults = [
        _separation(sums, cells) or (None if sound else _COLLINEAR)
        for cells, sound in zip(train, _soundness(sums, train, triangles), strict=True)
    ]
    safe = [at for at, fault in enumerate(faults) if fault is None]
    if sums.objective.is_least_squares:
        optima = {at: sums.moments.over(train[at]).solve(triangles[at]) for at in safe}
    else:
        found = _descend(sums, train[safe], [triangles[at] for at in safe]) if safe else []
        optima = {at: own for at, own in zip(safe, found, strict=True) if own is not None}
    solutions: list[list[Solution] | str] = [
        [settle(optima[at], triangles[at], design, sums.level_weights(train[at]))]
        if at in optima
        else fault or str(not_converged(sums.objective))
        for at, fault in enumerate(faults)
    ]
    return _as_fits(sums, train, solutions)


def _separation(sums: PartitionSums, cells: Mask) -> str | None:
    one_sided, layout = sums.one_sided(cells), sums.recipe.encoder.layout
    if not one_sided.any():
        return None
    if (cells @ sums.census.levels[0] > 0)[~one_sided].sum() == 0:
        return _CONSTANT
    indicators = np.zeros(len(one_sided), dtype=bool)
    for run in sums.few.design.coded:
        indicators[run.span] = run.values is None
    names = np.array(layout.names)[(one_sided & indicators)[layout.named]].tolist()
    if not names:
        return None  # A slope may still be finite; if not, it does not converge.
    return (
        f"Its training rows have no events, or only events, for {list_some(names)}, so the fit is "
        "a limit, which partitioned data does not allow. Merge those levels, or use ridge()."
    )


def _soundness(sums: PartitionSums, train: Mask, triangles: Sequence[Triangle]) -> list[bool]:
    """Return whether each factor is accurate, and the columns that it drops truly aliased."""
    design, sound = sums.few.design, [own.smallest_pivot >= SOUND_PIVOT for own in triangles]
    numeric = np.zeros(design.width, dtype=bool)  # Indicators are aliased exactly or not at all.
    numeric[design.dense_at] = True
    for run in design.coded:
        numeric[run.span] = run.values is not None
    doubts = [
        (at, triangle.gram[column, column], direction)
        for at, triangle in enumerate(triangles)
        for live in [set(live_columns(triangle.gram, design.column_shift).tolist())]
        for column, direction in zip(triangle.dropped.tolist(), triangle.null_space, strict=True)
        if sound[at] and column in live and direction[numeric].any()
    ]
    if doubts:
        left = sums.total(squares, np.array([direction for _, _, direction in doubts]))
        for (at, size, _), by_cell in zip(doubts, left, strict=True):
            sound[at] &= bool(by_cell[train[at]].sum() <= _ALIASED_SQUARE * size)
    return sound


def _descend(
    sums: PartitionSums, train: Mask, triangles: Sequence[Triangle]
) -> list[Vector | None]:
    """Return each fit's optimum, or None where there is no finite one."""
    objective, steppers = sums.objective, [PlainStepper(own) for own in triangles]
    if objective.is_convex:
        starts = np.tile(_near_the_largest(sums, train, triangles), (len(train), 1))
        by_cell = sums.hessians(starts[0], None, expected=not objective.has_positive_curvature)
        firsts = [combine(by_cell, cells) for cells in train]
    else:  # There may be several optima, and a warm start could choose among them.
        starts = np.array([sums.cold_start(cells) for cells in train])
        firsts = [sums.hessians(*own, expected=True)[0] for own in zip(starts, train, strict=True)]
    usable = [stepper.renew(first) for stepper, first in zip(steppers, firsts, strict=True)]
    patience = 0.4 if objective.is_convex else COLD_PATIENCE
    end = descend(sums, train, starts, steppers, patience=patience, passes=40)
    return [
        own if converged and ready else None
        for own, converged, ready in zip(end.coefficients, end.converged, usable, strict=True)
    ]


def _near_the_largest(sums: PartitionSums, train: Mask, triangles: Sequence[Triangle]) -> Vector:
    """Return a start for all the fits. They converge fully, so it leaves no trace in them."""
    at = int(np.argmax(train @ sums.cell_weight))
    start, stepper = sums.cold_start(train[at]), PlainStepper(triangles[at])
    stepper.renew(sums.hessians(start, train[at], expected=True)[0])
    near = descend(
        sums, train[[at]], start[None], [stepper], patience=0.5, passes=40, near=_NEAR_ENOUGH
    )
    return near.coefficients[0] if near.converged[0] else start


def fit_nets(sums: PartitionSums, train: Mask, kin: Sequence[NetLearner]) -> list[Fits]:
    """Return the fits, to each row of ``train``, of models that differ only in their penalty."""
    mix, design, (penalties, places) = kin[0].mix, sums.few.design, falling(kin)
    paths: list[Matrix | str] = [_CONSTANT] * len(train)
    if sums.objective.is_least_squares:
        paths = [least_squares_path(sums.moments.over(cells), mix, penalties) for cells in train]
    elif varied := [at for at, cells in enumerate(train) if not sums.one_sided(cells)[0]]:
        starts = np.array([sums.cold_start(train[at]) for at in varied])
        descents = glm_paths(sums, sums.grams, train[varied], starts, mix, penalties)
        for fit, at in enumerate(varied):
            converged = all(descent.converged[fit] for descent in descents)
            path = np.array([descent.coefficients[fit] for descent in descents])
            paths[at] = path if converged else str(not_converged(sums.objective))
    solutions = [
        path if isinstance(path, str) else path_solutions(path[places], design, weights)
        for path, weights in zip(paths, map(sums.level_weights, train), strict=True)
    ]
    fits = _as_fits(sums, train, solutions)
    for at, (own, found) in enumerate(zip(fits, paths, strict=True)):
        if not (isinstance(own, str) or isinstance(found, str)):
            pairs = zip(own, path_choices(sums.recipe.encoder, mix, found[places]), strict=True)
            fits[at] = [replace(one, maximised=False, chosen=chosen) for one, chosen in pairs]
    return fits


def penalty_grid(sums: PartitionSums, cells: Mask, mix: Mix) -> list[float]:
    """Return the grid that the rows in the marked cells would give in memory."""
    if sums.one_sided(cells)[0]:
        raise FitError(_CONSTANT)
    gram, start = combine(sums.grams, cells), sums.cold_start(cells)
    total, train, intercept = gram[0, 0], cells[None], np.zeros(1, dtype=np.intp)
    first = sums.hessians(start, cells, expected=True)[0]
    stepper = PlainStepper(
        Triangle(intercept, np.ones((1, 1)), np.sqrt(first[0, [0] * len(gram)]), first)
    )
    point = descend(sums, train, start[None], [stepper], patience=COLD_PATIENCE, passes=40)
    if mix.l1_ratio:
        scales = mix.scales(total, gram[0], np.diagonal(gram))
        scores = np.abs(sums.slopes(point.coefficients, train)[1][0]) / total
        unit = (scores / np.where(scales > 0, scales, np.inf)).max()
    else:
        unit = sums.hessians(point.coefficients[0], cells, expected=True)[0, 0, 0] / total
        if not mix.standardize:
            spreads = Mix().scales(total, gram[0], np.diagonal(gram))
            # In memory, a fold has no column for a level that it lacks.
            absent = (sums.level_weights(cells) == 0) & sums.recipe.encoder.layout.named
            unit *= np.square(spreads[~absent]).mean()
    return grid_from(float(unit), mix, len(gram) / (cells @ sums.cell_rows))


def _as_fits(
    sums: PartitionSums, train: Mask, solutions: Sequence[list[Solution] | str]
) -> list[Fits]:
    encoder, shift = sums.recipe.encoder, sums.few.design.column_shift
    fits: list[Fits] = [
        own if isinstance(own, str) else [LinearFit(encoder, s, sums.objective, shift) for s in own]
        for own in solutions
    ]
    fitted = [(own, cells) for own, cells in zip(fits, train, strict=True) if isinstance(own, list)]
    if encoder.formula.log_response and fitted:
        points = np.array([fit.solution.coefficients for own, _ in fitted for fit in own])
        by_cell = iter(sums.total(exponential_residuals, points))
        for own, cells in fitted:
            weight = cells @ sums.cell_weight
            own[:] = [replace(fit, smearing=next(by_cell)[cells].sum() / weight) for fit in own]
    return fits
