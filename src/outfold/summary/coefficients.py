"""Coefficients and relativities, with their intervals and their values in each fold."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from outfold.base.arrays import Mask, Matrix, Vector
from outfold.base.errors import list_some
from outfold.engine.fitted import AFTER_CHOICE, Coefficients, Fitted
from outfold.engine.outcome import OutOfFold
from outfold.inference.intervals import quantile
from outfold.inference.measures import fold_sizes, jackknife_se
from outfold.models.additive import part_covariances
from outfold.models.product import ProductLearner
from outfold.solvers.solution import Covariance
from outfold.study.running import has_jackknife, own_folds_serve
from outfold.study.scored import ScoredStudy
from outfold.summary.schema import CoefficientSummary, finite_list

_MOST_LISTED, _MOST_RANDOM_LEVELS = 100_000, 2_000
_SOME_LACK_ONE = "some are learned from the response, infinite, or rest on one row or group"


class CoefficientListing(NamedTuple):
    """A model's coefficients, and why any lacks its ``se`` or its ``jackknife`` error."""

    coefficients: list[CoefficientSummary]
    reasons: dict[str, str]


def coefficient_listings(
    scored: ScoredStudy, order: Sequence[int]
) -> dict[int, CoefficientListing]:
    """Return the coefficients of every model that has any, and why any lacks an interval."""
    listings, room = dict[int, CoefficientListing](), _MOST_LISTED
    sizes, level = (
        cache(partial(fold_sizes, scored.study.folds, scored.study.rows)),
        scored.study.options.level,
    )
    for index in order:
        if (fit := scored.final_fits.fit(index)) is None or (whole := fit.coefficients()) is None:
            continue
        if room <= 0:
            reason = f"only the first {_MOST_LISTED:,} coefficients of a study are listed"
            listings[index] = CoefficientListing([], {"se": reason, "jackknife": reason})
            continue
        errors = _errors(_covariances(scored, index, fit, whole), whole, level)
        kept = np.ones(len(whole.terms), dtype=bool)
        if unlisted := _long_random_terms(whole):
            kept = np.array([term not in unlisted for term in whole.terms])
            whole = _only(whole, kept)
        room -= len(whole.names)
        by_fold = fold_estimates(whole, scored.outcomes[index])
        jackknife, folds = _jackknife(scored, index, whole, by_fold, sizes)
        se, reach = errors.se[kept], errors.reach[kept]
        if errors.why_none is not None and not np.isnan(jackknife).all():
            se, reach = jackknife, np.full(len(se), quantile(level, folds - 1))
        se = np.where(whole.pinned | ~(se > 1e-12 * np.abs(whole.values)), np.nan, se)
        estimated, reasons = ~whole.pinned & ~np.isnan(whole.values), {}
        if np.isnan(se[estimated]).any():
            reasons["se"] = errors.why_none or _SOME_LACK_ONE
        if np.isnan(jackknife[estimated]).any():
            reasons["jackknife"] = _why_no_jackknife(scored, index)
        if unlisted:
            reason = f"the levels of {list_some(unlisted)} are too many to list: see effects"
            reasons["se"] = "; ".join(filter(None, (reasons.get("se"), reason)))
        listings[index] = CoefficientListing(
            _listing(whole, by_fold, jackknife, se, se * reach), reasons
        )
    return listings


class _Errors(NamedTuple):
    """Each column's standard error, and how many of them its interval reaches out."""

    se: Vector
    reach: Vector
    why_none: str | None
    """Why some part of the model has no covariance, if one has none."""


def _covariances(
    scored: ScoredStudy, index: int, fit: Fitted, whole: Coefficients
) -> Sequence[Covariance | str]:
    """Return the covariance of each part of a product, or the one of any other model."""
    if whole.part_widths:
        return part_covariances(fit, scored.final_fits.study_of(index).rows)
    return [scored.covariance(index)]


def _errors(covariances: Sequence[Covariance | str], whole: Coefficients, level: float) -> _Errors:
    se, reach = np.full((2, len(whole.names)), np.nan)
    ends, why_none = np.cumsum([0, *(whole.part_widths or [len(se)])]), None
    for (start, stop), covariance in zip(pairwise(ends), covariances, strict=True):
        if not isinstance(covariance, str):
            se[start:stop] = covariance.of_coefficients
            reach[start:stop] = quantile(level, covariance.df)
        elif stop > start:
            why_none = covariance
    return _Errors(se, reach, why_none)


def _long_random_terms(whole: Coefficients) -> list[str]:
    counts = Counter(whole.terms)
    return [term for term in counts if counts[term] > _MOST_RANDOM_LEVELS and "random(" in term]


def _only(whole: Coefficients, kept: Mask) -> Coefficients:
    return Coefficients(
        tuple(compress(whole.names, kept)),
        tuple(compress(whole.terms, kept)),
        tuple(compress(whole.levels, kept)),
        whole.values[kept],
        whole.pinned[kept],
        whole.stable[kept],
        whole.link,
    )


def _why_no_jackknife(scored: ScoredStudy, index: int) -> str:
    study = scored.study
    if study.folds.exhaustive and scored.final_fits.has_other_rows(index):
        return "the folds lack some rows of the final fit"
    if has_jackknife(study, index):
        return "some columns are absent, infinite or coded otherwise in a fold"
    if isinstance(study.learners[index], ProductLearner):
        return "a product has only its parts' standard errors"
    if study.folds.exhaustive:
        return AFTER_CHOICE
    return "the jackknife needs folds that hold out every row once"


def _jackknife(
    scored: ScoredStudy,
    index: int,
    whole: Coefficients,
    by_fold: Matrix,
    sizes: Callable[[], Matrix],
) -> tuple[Vector, int]:
    """Return the standard errors from leaving out each fold, NaN where it fails; and the folds."""
    study, coarse = scored.study, scored.coarse
    if not has_jackknife(study, index) or scored.final_fits.has_other_rows(index):
        return np.full(len(whole.names), np.nan), 2
    if own_folds_serve(study, scored.outcomes[index]):
        counts = sizes()
    elif coarse is not None and index in coarse.outcomes:
        by_fold = fold_estimates(whole, coarse.outcomes[index])
        counts = fold_sizes(coarse.folds, study.rows)
    else:
        return np.full(len(whole.names), np.nan), 2
    se = jackknife_se(whole.values, by_fold, counts)
    se[whole.pinned | (se <= 1e-12 * np.abs(whole.values))] = np.nan
    return se, counts.shape[1]


def fold_estimates(whole: Coefficients, outcome: OutOfFold) -> Matrix:
    """Return a row for each split, with NaN where it has no like estimate; none if none is kept."""
    if len(outcome.fitted) < 2 and not outcome.failures:
        return np.empty((0, len(whole.names)))
    table = np.full((outcome.whole, len(whole.names)), np.nan)
    for split, fit in outcome.fitted.items():
        if split == outcome.whole or (found := fit.coefficients()) is None:
            continue
        values, pinned = found.values, found.pinned
        if found.names is not whole.names and found.names != whole.names:
            position = {name: at for at, name in enumerate(found.names)}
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


def _listing(
    whole: Coefficients, by_fold: Matrix, jackknife: Vector, se: Vector, half: Vector
) -> list[CoefficientSummary]:
    ratios, by_folds = whole.link in ("log", "logit"), finite_list(jackknife)
    limits = np.array([whole.values, whole.values - half, whole.values + half])
    with np.errstate(over="ignore"):
        exponentials = np.exp(limits) if ratios else np.full(limits.shape, np.nan)
    exponentials[:, ~whole.stable] = np.nan
    error, estimate, lower, upper, ratio, low, high = map(finite_list, (se, *limits, *exponentials))
    folds: list[Any] = finite_list(by_fold.T)
    pinned = whole.pinned.tolist()
    return [
        {
            "term": whole.names[at],
            "variable": whole.terms[at],
            "level": whole.levels[at],
            "reference": pinned[at],
            "estimate": estimate[at],
            "fold_estimates": folds[at],
            "jackknife_se": by_folds[at],
            "se": error[at],
            "lower": lower[at],
            "upper": upper[at],
            "relativity": ratio[at],
            "relativity_lower": low[at],
            "relativity_upper": high[at],
        }
        for at in np.flatnonzero(~np.isnan(whole.values)).tolist()
    ]
