"""GLMs with smooth and random terms, whose strengths REML chooses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from outfold.base.arrays import Matrix
from outfold.base.errors import FitError
from outfold.base.reasons import Failed, NoFit
from outfold.data.dataset import Dataset
from outfold.engine.learner import Setting, SplitResult, Splits
from outfold.engine.rows import MemoryRows
from outfold.learners.linear.batch import LinearBatch, in_order
from outfold.learners.linear.dispersions import starting_dispersions
from outfold.learners.linear.fit import LinearFit, learn_problem
from outfold.learners.linear.gaps import with_gaps
from outfold.learners.linear.maximum_likelihood import improve_thetas
from outfold.learners.linear.separation import one_sided_fits
from outfold.learners.linear.spans import complete_spans, solutions_at
from outfold.solvers.fitting.glm import NEVER_VARIES, find_limits
from outfold.solvers.fitting.smoothing import SETTLED, SmoothFit, fit_smooths
from outfold.solvers.newton import Lane, deviances_by_cell
from outfold.solvers.objective import Objective
from outfold.solvers.penalty import Penalty, on_link_scale
from outfold.terms.formula import Formula
from outfold.terms.nodes import Call, Name, Node


def fit_smooth(batch: LinearBatch) -> list[SplitResult]:
    """Return each split's fit, with its strengths chosen by REML; or why it has none."""
    reasons = one_sided_fits(batch)
    positions = [position for position in range(len(batch.splits)) if position not in reasons]
    if not positions:
        return in_order(len(batch.splits), {}, reasons)
    penalties = [batch.designs[position].encoder.penalties() for position in positions]
    ends = dict[int, SmoothFit]()
    for position, end in zip(positions, fit_by_reml(batch, positions, penalties), strict=True):
        if isinstance(end, Failed):
            reasons[position] = end
        else:
            ends[position] = end
    spans = complete_spans(batch, {position: end.factor for position, end in ends.items()})
    solutions = solutions_at(
        batch,
        {
            position: (end.descent.lane.coefficients, spans[position])
            for position, end in ends.items()
        },
    )
    fits, deviances = {}, dict[int, Matrix | None]()
    for position, end in ends.items():
        fit = LinearFit(
            batch.designs[position].encoder, solutions[position], end.descent.lane.objective
        )
        fits[position] = [
            replace(
                fit,
                fitted_theta=not batch.objective.family.is_fixed,
                strengths=end.strengths,
                freedom=end.freedom,
            )
        ]
        deviances[position] = deviances_by_cell([end.descent])
    return in_order(len(batch.splits), batch.finish(fits, deviances), reasons)


def fit_by_reml(
    batch: LinearBatch,
    positions: Sequence[int],
    penalties: Sequence[Sequence[Penalty]],
    tolerance: float = SETTLED,
) -> list[SmoothFit | Failed]:
    """Return each fit under its own ``penalties``, at the strengths that REML chooses."""
    sums, objective, lanes = batch.sums, batch.objective, batch.lanes(positions)
    hessians = [
        gram * lane.typical_curvature() for lane, gram in zip(lanes, sums.grams(lanes), strict=True)
    ]
    penalties = [on_link_scale(of_fit, objective.link) for of_fit in penalties]

    def settle_objectives(lanes: Sequence[Lane]) -> list[tuple[Lane, bool]]:
        if objective.family.is_fixed:
            return [(lane, True) for lane in lanes]
        return improve_thetas(sums, lanes)

    priors, dispersions = batch.priors(positions), starting_dispersions(batch, positions, lanes)
    return fit_smooths(
        sums, lanes, hessians, penalties, priors, dispersions, settle_objectives, tolerance
    )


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
        raise FitError(NEVER_VARIES)
    (result,) = fit_smooth(
        LinearBatch(formula, objective, Splits.of_all(MemoryRows(train), setting, ~left))
    )
    if isinstance(result, NoFit):
        if flags := _flags_inside_bases(formula, train):
            lines = formula.with_terms(dict.fromkeys(formula.substitute(flags).terms))
            return fit_smooth_alone(lines, objective, train, setting)
        if isinstance(result, Failed):
            raise FitError(result.reason)
        raise FitError(f"It cannot be fitted, since {result.reason}. Merge that level.")
    fit = result.fits[0]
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
