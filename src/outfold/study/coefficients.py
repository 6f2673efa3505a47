"""Coefficients and relativities, with jackknife intervals from the fold fits."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from outfold.arrays import Mask, Matrix, Vector
from outfold.engine.learner import Coefficients, Learner
from outfold.engine.outcome import OutOfFold
from outfold.models.glm import GlmLearner
from outfold.solvers.objective import Objective
from outfold.stats.evidence import Sampling
from outfold.stats.intervals import quantile
from outfold.stats.jackknife import fold_sizes, jackknife_se
from outfold.study.auxiliary import Auxiliary
from outfold.study.error_bars import Models
from outfold.study.schema import CoefficientSummary, finite_list
from outfold.study.scored import Scored

NOT_SMOOTH = "the jackknife does not hold after selection, tuning or shrinkage"
_MOST_LISTED = 100_000
_MOST_CELLS_FOR_A_SECOND_RUN = 10_000_000


@contextmanager
def _no_collection() -> Iterator[None]:
    """Pause the garbage collector, which would walk a long path's many small lists in vain."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_no_collection()
def add_coefficients(
    scored: Scored, sampling: Sampling, auxiliary: Auxiliary, models: Models
) -> None:
    """Enter the coefficients of every model that has any, best first."""
    wholes, room = dict[int, Coefficients](), _MOST_LISTED
    for place, model in models.items():
        outcome = scored.outcomes[place]
        if (whole := outcome.coefficients.get(outcome.whole)) is not None and room > 0:
            wholes[place], room = whole, room - len(whole.names)
        elif whole is not None:
            model["reasons"]["jackknife"] = (
                f"only the first {_MOST_LISTED:,} coefficients of a study are listed"
            )
    obstacles = {place: _obstacle(scored, sampling, auxiliary, place) for place in wholes}
    rerun = [p for p in wholes if obstacles[p] is None and not _own_folds_serve(scored, p)]
    second = dict(zip(rerun, auxiliary.run(rerun), strict=True))
    for place, whole in wholes.items():
        by_fold, reason = fold_estimates(whole, scored.outcomes[place]), obstacles[place]
        se, df = np.full(len(whole.names), np.nan), 1
        if reason is None:
            without, sizes = by_fold, None if place in second else scored.jackknife_sizes
            if sizes is None:
                without = fold_estimates(whole, second[place])
                sizes = fold_sizes(auxiliary.folds, scored.study.data)
            se, df = jackknife_se(whole.values, without, sizes), sizes.shape[1] - 1
            se[whole.pinned | (se <= 1e-12 * np.abs(whole.values))] = np.nan
            reason = _gaps(whole, se)
        if reason is not None:
            models[place]["reasons"]["jackknife"] = reason
        ratios = _has_relativities(scored.study.candidates[place].learner)
        half = se * quantile(sampling.level, df)
        models[place]["coefficients"] = _listing(whole, by_fold, se, half, ratios=ratios)


def _obstacle(scored: Scored, sampling: Sampling, auxiliary: Auxiliary, place: int) -> str | None:
    outcome = scored.outcomes[place]
    if not isinstance(scored.study.candidates[place].learner, GlmLearner):
        return NOT_SMOOTH
    if sampling.design not in ("kfold", "loo"):
        return "the jackknife needs folds that hold out every row once"
    cells = scored.rows * len(outcome.coefficients[outcome.whole].names)
    one_fit = outcome.method == "leverage" and place not in auxiliary.outcomes
    if one_fit and cells > _MOST_CELLS_FOR_A_SECOND_RUN:
        return "on so many rows it would double the time of leave-one-out; use --folds 10"
    return None


def _own_folds_serve(scored: Scored, place: int) -> bool:
    outcome = scored.outcomes[place]
    complete = len(outcome.coefficients) + len(outcome.failures) > outcome.whole
    return complete and scored.jackknife_sizes is not None


def _gaps(whole: Coefficients, se: Vector) -> str | None:
    if not (missing := np.isnan(se) & ~whole.pinned).any():
        return None
    if not whole.stable[missing].any():
        return "a spline, polynomial or scaled term has other columns in each fold"
    return "some coefficients do not vary, or are infinite, absent or coded otherwise in a fold"


def fold_estimates(whole: Coefficients, outcome: OutOfFold) -> Matrix:
    """Return a row for each split, with NaN where it has no like estimate; none if none is kept."""
    if len(outcome.coefficients) < 2 and not outcome.failures:
        return np.empty((0, len(whole.names)))
    table = np.full((outcome.whole, len(whole.names)), np.nan)
    for split, own in outcome.coefficients.items():
        if split == outcome.whole:
            continue
        values, pinned = own.values, own.pinned
        if own.names is not whole.names and own.names != whole.names:
            position = {name: at for at, name in enumerate(own.names)}
            at = np.array([position.get(name, -1) for name in whole.names], dtype=np.intp)
            values, pinned = np.append(values, np.nan)[at], np.append(pinned, False)[at]
        table[split] = values
        if pinned.tobytes() != whole.pinned.tobytes():
            table[split, _recoded(whole, values, pinned)] = np.nan
    table[:, ~whole.stable] = np.nan
    return table


def _recoded(whole: Coefficients, values: Vector, pinned: Mask) -> Mask:
    """Return the columns that mean something else in a fold that pins other columns."""
    absent = np.isnan(values)
    lost = {whole.terms[at] for at in np.flatnonzero(whole.pinned & absent)}
    moved = {whole.terms[at] for at in np.flatnonzero((pinned != whole.pinned) & ~absent)}
    if not moved <= lost:  # Columns are aliased otherwise, which can reach any of them.
        return np.ones(len(values), dtype=bool)
    # A reference level is missing. That moves the intercept and the terms that share a variable.
    touched = {part for term in moved for part in (*term.split(":"), "(Intercept)")}
    return np.array([not touched.isdisjoint(term.split(":")) for term in whole.terms])


def _objectives(part: object) -> set[Objective]:
    if isinstance(own := getattr(part, "objective", None), Objective):
        return {own}
    inner = part if isinstance(part, tuple) else ()
    if isinstance(part, Learner) and is_dataclass(part):
        inner = tuple(getattr(part, field.name) for field in fields(part))
    return {found for own in inner for found in _objectives(own)}


def _has_relativities(learner: Learner) -> bool:
    """Return whether the exponential of a coefficient is a ratio of means, or of odds."""
    if all(formula.log_response for formula in learner.formulas):
        return True
    links = {objective.link.name for objective in _objectives(learner)}
    return bool(links) and links <= {"log", "logit"}


def _listing(
    whole: Coefficients, by_fold: Matrix, se: Vector, half: Vector, *, ratios: bool
) -> list[CoefficientSummary]:
    limits = np.array([whole.values, whole.values - half, whole.values + half])
    with np.errstate(over="ignore"):
        exponentials = np.exp(limits) if ratios else np.full(limits.shape, np.nan)
    exponentials[:, ~whole.stable] = np.nan
    error, estimate, lower, upper, ratio, low, high = map(finite_list, (se, *limits, *exponentials))
    # Most of a sparse path is zeros, which need no number of their own.
    zeros, nonzero = [0.0] * len(by_fold), (by_fold != 0).any(axis=0)
    listed = iter(finite_list(by_fold.T[nonzero]))
    folds: list[Any] = [next(listed) if own else zeros.copy() for own in nonzero.tolist()]
    pinned = whole.pinned.tolist()
    return [
        {
            "term": whole.names[at],
            "variable": whole.terms[at],
            "level": whole.levels[at],
            "reference": pinned[at],
            "estimate": estimate[at],
            "fold_estimates": folds[at],
            "jackknife_se": error[at],
            "lower": lower[at],
            "upper": upper[at],
            "relativity": ratio[at],
            "relativity_lower": low[at],
            "relativity_upper": high[at],
        }
        for at in np.flatnonzero(~np.isnan(whole.values)).tolist()
    ]
