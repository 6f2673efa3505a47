"""GLMs with smooth and random terms, and how the dispersion of each fit is found.

The dispersion depends only on the family, the rate and its total weight, so a rate with a weight is
a count with an exposure.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.base.errors import FitError
from outfold.base.reasons import Failed, NoFit
from outfold.data.dataset import Dataset
from outfold.engine.learner import Setting, SplitResult, Splits
from outfold.engine.rows import MemoryRows
from outfold.folds.folds import Batch
from outfold.learners.linear.batch import CONSTANT, LinearBatch, in_order
from outfold.learners.linear.fit import LinearFit, learn_problem
from outfold.learners.linear.gaps import with_gaps
from outfold.learners.linear.maximum_likelihood import improve_thetas
from outfold.learners.linear.separation import one_sided_fits
from outfold.learners.linear.spans import complete_spans, solutions_at
from outfold.solvers.dispersion import Dispersion, Known, MeasuredDispersion, Profiled
from outfold.solvers.families import has_dispersion
from outfold.solvers.glm import find_limits
from outfold.solvers.newton import Lane, deviances_by_cell
from outfold.solvers.objective import Objective
from outfold.solvers.penalty import Penalty, on_link_scale
from outfold.solvers.smoothing import SETTLED, SmoothFit, fit_smooths
from outfold.terms.formula import Formula
from outfold.terms.nodes import Call, Name, Node

_EXACT = 1e-12  # A fit that leaves this share of the dispersion about the mean is exact.

_NEARLY_WHOLE = 1e-3  # A rate that was rounded when it was saved still gives a whole count.
_MOST_DIVISIONS = 4  # Each takes the least remainder of all rows, so counts need only one or two.
_MOST_EVENTS = 1e7  # In the least total. With more, rounding could pass for a common divisor.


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
        raise FitError(CONSTANT)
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


def starting_dispersions(
    batch: LinearBatch, positions: Sequence[int], lanes: Sequence[Lane]
) -> list[Dispersion]:
    """Return how each fit's dispersion is to be found. Its lane predicts the mean response."""
    splits, family = batch.splits.take(positions), batch.objective.family
    rows, weights, squared_weights, shares = splits.totals((), _weights_and_shares).T.tolist()
    if batch.objective.is_least_squares:
        return [*map(Profiled, rows)]
    if family.name == "binomial" and not any(shares):
        return [*map(_of_single_outcomes, weights, squared_weights)]
    events = [0.0] * len(lanes) if has_dispersion(family) else event_sizes(splits)
    dispersions = list[Dispersion]()
    for index, scores in enumerate(batch.sums.score_sums(lanes, [np.inf] * len(lanes))):
        event = events[index]
        about_mean = scores.dispersion(event=event) or 1.0
        if family.name == "binomial" and not shares[index]:
            dispersions.append(_of_single_outcomes(weights[index], squared_weights[index]))
        elif event and _has_level_per_row(batch, positions[index], rows[index]):
            # That term stands for the overdispersion, which cannot be measured beside it.
            dispersions.append(Known(event))
        else:
            # A few events are easily fitted too closely, so counts never vary less than by chance.
            least = max(event, _EXACT * about_mean)
            dispersions.append(
                MeasuredDispersion(least, max(about_mean, least), scores.curvature, scores.rows)
            )
    return dispersions


def _of_single_outcomes(weight: float, squared_weights: float) -> Known:
    """Return the dispersion of zeros and ones, whose variance follows from their mean."""
    return Known(squared_weights / weight)


def _weights_and_shares(data: Dataset) -> list[Vector]:
    is_share = (data.response > 0) & (data.response < 1)
    return [np.ones(len(data)), data.weight, np.square(data.weight), is_share * 1.0]


def _has_level_per_row(batch: LinearBatch, position: int, rows: float) -> bool:
    """Return whether a random term has a level for each training row."""
    encoder = batch.designs[position].encoder
    return any(
        np.count_nonzero(batch.level_weights([position])[0][span][: term.slots]) >= rows
        for term, span in zip(encoder.terms, encoder.spans, strict=True)
        if term.is_random and term.slots > rows
    )


def event_sizes(splits: Splits) -> list[float]:
    """Return each training set's size of one event; 0 if its totals are not plainly counts.

    A total is a response times its weight, and the size is their greatest common divisor, by
    Euclid's method on all rows at once.
    """
    least = _least_remainders(splits, np.inf)
    candidates, sizes = least.copy(), np.zeros(len(splits))
    for _ in range(_MOST_DIVISIONS):
        is_open = (sizes == 0) & (candidates < np.inf) & (candidates * _MOST_EVENTS >= least)
        for size in np.unique(candidates[is_open]).tolist():
            fits = is_open & (candidates == size)
            remainders = _least_remainders(splits, size)
            sizes[fits & np.isinf(remainders)] = size
            candidates[fits], is_open[fits] = remainders[fits], False
    return [*map(float, sizes)]


def _least_remainders(splits: Splits, size: float) -> Vector:
    """Return the least that a training total misses a multiple by; infinite if none does."""
    return np.asarray(splits.rows.reduce((), _of_chunk, splits.batch, size, merge=np.minimum))


def _of_chunk(data: Dataset, batch: Batch, size: float) -> Vector:
    cells, rows = batch.cells(data), np.flatnonzero(data.response)
    remainders, labels = data.response[rows] * data.weight[rows], cells.labels[rows]
    if size < np.inf:
        remainders = np.abs(remainders - size * np.round(remainders / size))
        remainders[remainders <= _NEARLY_WHOLE * size] = np.inf
    least = np.full(cells.count, np.inf)
    np.minimum.at(least, labels, remainders)
    return np.asarray(np.where(batch.train > 0, least, np.inf).min(axis=1))
