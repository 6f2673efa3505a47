"""GLMs with smooth and random terms, for a batch of training sets or for one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from outfold.arrays import Matrix
from outfold.data.dataset import Dataset
from outfold.engine.setting import Setting
from outfold.engine.splits import SplitFit, Splits
from outfold.errors import FitError
from outfold.linear.batch import CONSTANT, LinearBatch, in_order
from outfold.linear.dispersion import starting_dispersions
from outfold.linear.fit import LinearFit, learn_problem
from outfold.linear.gaps import with_gaps
from outfold.linear.plain import improve_thetas
from outfold.rows import MemoryRows
from outfold.solvers.glm import find_limits
from outfold.solvers.glm_sums import Lane
from outfold.solvers.newton import deviances_by_cell
from outfold.solvers.objective import Objective
from outfold.solvers.penalty import on_link_scale
from outfold.solvers.smoothing import SmoothFit, fit_smooths
from outfold.terms.formula import Formula
from outfold.terms.nodes import Call, Name, Node


def fit_smooth(batch: LinearBatch) -> list[SplitFit | str]:
    """Return each split's fit, with its strengths chosen by REML; or why it has none."""
    reasons = batch.one_sided()
    if not (positions := [at for at in range(len(batch.splits)) if at not in reasons]):
        return in_order(len(batch.splits), {}, reasons)
    sums, objective, lanes = batch.sums, batch.objective, batch.lanes(positions)
    hessians = [
        gram * lane.typical_curvature() for lane, gram in zip(lanes, sums.grams(lanes), strict=True)
    ]
    penalties = [
        on_link_scale(batch.designs[at].encoder.penalties(), objective.link) for at in positions
    ]

    def settle_objectives(lanes: Sequence[Lane]) -> list[tuple[Lane, bool]]:
        return (
            improve_thetas(sums, lanes)
            if objective.family.fits_theta
            else [(lane, True) for lane in lanes]
        )

    priors, dispersions = batch.priors(positions), starting_dispersions(batch, positions, lanes)
    found = fit_smooths(sums, lanes, hessians, penalties, priors, dispersions, settle_objectives)
    reasons |= {at: one for at, one in zip(positions, found, strict=True) if isinstance(one, str)}
    ends = {at: one for at, one in zip(positions, found, strict=True) if isinstance(one, SmoothFit)}
    spans = batch.complete_spans({at: end.factor for at, end in ends.items()})
    solutions = batch.solutions(
        {at: (end.descent.lane.coefficients, spans[at]) for at, end in ends.items()}
    )
    fits, deviances = {}, dict[int, Matrix | None]()
    for at, end in ends.items():
        fit = LinearFit(batch.designs[at].encoder, solutions[at], end.descent.lane.objective)
        fits[at] = [
            replace(
                fit,
                fitted_theta=objective.family.fits_theta,
                strengths=end.strengths,
                freedom=end.freedom,
            )
        ]
        deviances[at] = deviances_by_cell([end.descent])
    return in_order(len(batch.splits), batch.finish(fits, deviances), reasons)


def _flags_inside_bases(formula: Formula, train: Dataset) -> dict[Node, Node]:
    """Return the column behind each ``s(x)`` or ``scale(x)`` that has only two values.

    Such a term is just a line, and only as a line can it be fitted as a limit.
    """
    flags = dict[Node, Node]()
    for variable in formula.variables:
        match variable:
            case Call((Name(name) as column,), "s" | "scale"):
                if len(np.unique(np.asarray(train.features.columns[name]))) == 2:
                    flags[variable] = column
    return flags


def fit_smooth_alone(
    formula: Formula, objective: Objective, train: Dataset, setting: Setting
) -> LinearFit:
    """Return the fit to all these rows. Rows that the plain terms separate are fitted as limits."""
    levels = formula.with_terms(
        term
        for term in formula.terms
        if set(term).isdisjoint((*formula.penalised, *formula.from_rows))
    )
    encoder, problem = learn_problem(levels, objective, train)
    left, limits = find_limits(with_gaps(problem, encoder, train))
    if not left.any():
        raise FitError(CONSTANT)
    (found,) = fit_smooth(
        LinearBatch(formula, objective, Splits.of_all(MemoryRows(train), setting, ~left))
    )
    if isinstance(found, str):
        if flags := _flags_inside_bases(formula, train):
            lines = formula.with_terms(dict.fromkeys(formula.substitute(flags).terms))
            return fit_smooth_alone(lines, objective, train, setting)
        raise FitError(
            found
            if found[0].isupper()
            else f"It cannot be fitted, since {found}. Merge that level."
        )
    fit = found.fits[0]
    assert isinstance(fit, LinearFit)
    if not limits:
        return fit
    spans = {
        term.variables: span
        for term, span in zip(fit.encoder.terms, fit.encoder.spans, strict=True)
    }
    columns = np.concatenate(
        [
            np.arange(int(formula.intercept)),
            *(np.arange(spans[term].start, spans[term].stop) for term in levels.terms),
        ]
    )
    directions = np.zeros((len(limits), len(fit.solution.estimates)))
    unseen = np.array(fit.solution.unseen)
    directions[:, columns] = limits
    directions[:, 0] += directions[:, columns] @ (fit.encoder.shift[columns] - encoder.shift)
    unseen[columns] = problem.design.level_weights(problem.weight) == 0
    return replace(
        fit, solution=replace(fit.solution, limits=tuple(directions), unseen=unseen), deviance=None
    )
