"""Coefficients and relativities, with their intervals and their values in each fold."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from outfold.base.arrays import Mask, Matrix, Vector
from outfold.base.errors import list_some
from outfold.base.reasons import Unavailable
from outfold.engine.fitted import AFTER_CHOICE, Coefficients, Fitted
from outfold.engine.outcome import OutOfFold
from outfold.inference.intervals import quantile
from outfold.inference.jackknife import fold_sizes, jackknife_se
from outfold.models.product import ProductLearner
from outfold.solvers.objective import RATIO_LINKS
from outfold.solvers.solution import Covariance
from outfold.study.running import has_jackknife, own_folds_serve
from outfold.study.scored import ScoredStudy
from outfold.summary.schema import CoefficientSummary, finite_list
from outfold.terms.encoder import TermName

_MOST_LISTED = 100_000  # Coefficients in all, which bounds the size of a result.
_MOST_RANDOM_LEVELS = 2_000  # A random term with more is left to the tables of effects.
_NEGLIGIBLE = 1e-12  # A standard error below this share of its estimate is only rounding.
_SOME_LACK_ONE = (
    "a coefficient has none if it is infinite, rests on one row or group, or belongs to a term "
    "that was built from the response, as band() is"
)


class CoefficientListing(NamedTuple):
    """A model's coefficients, and why any lacks its ``se`` or its ``jackknife`` error."""

    coefficients: list[CoefficientSummary]
    reasons: dict[str, str]


def coefficient_listings(
    scored: ScoredStudy, order: Sequence[int]
) -> dict[int, CoefficientListing]:
    """Return the coefficients of every model that has any, and why any lacks an interval."""
    listings, room = dict[int, CoefficientListing](), _MOST_LISTED
    sizes = cache(partial(fold_sizes, scored.study.folds, scored.study.rows))
    for index in order:
        if (fit := scored.final_fits.fit(index)) is None or (whole := fit.coefficients()) is None:
            continue
        if room <= 0:
            reason = f"only the first {_MOST_LISTED:,} coefficients of a study are listed"
            listings[index] = CoefficientListing([], {"se": reason, "jackknife": reason})
            continue
        listings[index], listed = _listing(scored, index, fit, whole, sizes)
        room -= listed
    return listings


def listing_without_folds(
    whole: Coefficients, covariances: Sequence[Covariance | Unavailable], level: float
) -> CoefficientListing:
    """Return the coefficients of a lone fit, with intervals from each part's covariance."""
    se, reach, why_none = _errors(covariances, whole, level)
    se, no_jackknife = _where_meaningful(se, whole), np.full(len(se), np.nan)
    lines = _lines(whole, np.empty((0, len(se))), no_jackknife, se, se * reach)
    return CoefficientListing(lines, {} if why_none is None else {"se": why_none})


def _where_meaningful(se: Vector, whole: Coefficients) -> Vector:
    """Return the standard errors, with NaN for a pinned column and for mere rounding."""
    return np.where(whole.pinned | ~(se > _NEGLIGIBLE * np.abs(whole.values)), np.nan, se)


def _listing(
    scored: ScoredStudy, index: int, fit: Fitted, whole: Coefficients, sizes: Callable[[], Matrix]
) -> tuple[CoefficientListing, int]:
    """Return one model's coefficients, and how many of its columns count against the limit.

    Intervals come from the fit's covariance or, failing that, from the jackknife over folds.
    """
    level = scored.study.options.level
    errors = _errors(scored.final_fits.covariances(index), whole, level)
    se, reach = errors.se, errors.reach
    if unlisted := _long_random_terms(whole):
        kept = np.array([term not in unlisted for term in whole.terms])
        whole, se, reach = _only(whole, kept), se[kept], reach[kept]
    by_fold = fold_estimates(whole, scored.outcomes[index])
    jackknife, folds = _jackknife(scored, index, whole, by_fold, sizes)
    if errors.why_none is not None and not np.isnan(jackknife).all():
        se, reach = jackknife, np.full(len(se), quantile(level, folds - 1))
    se = _where_meaningful(se, whole)
    estimated, reasons = ~whole.pinned & ~np.isnan(whole.values), {}
    if np.isnan(se[estimated]).any():
        reasons["se"] = errors.why_none or _SOME_LACK_ONE
    if np.isnan(jackknife[estimated]).any():
        reasons["jackknife"] = _why_no_jackknife(scored, index)
    if unlisted:
        labels = list_some(term.label for term in unlisted)
        reason = f"the levels of {labels} are too many to list: see effects"
        reasons["se"] = f"{reasons['se']}; {reason}" if "se" in reasons else reason
    lines = _lines(whole, by_fold, jackknife, se, se * reach)
    return CoefficientListing(lines, reasons), len(whole.names)


class _Errors(NamedTuple):
    """Each column's standard error, and how many of them its interval reaches out."""

    se: Vector
    reach: Vector
    why_none: str | None
    """Why some part of the model has no covariance, if one has none."""


def _errors(
    covariances: Sequence[Covariance | Unavailable], whole: Coefficients, level: float
) -> _Errors:
    se, reach = np.full((2, len(whole.names)), np.nan)
    ends, why_none = np.cumsum([0, *(whole.part_widths or [len(se)])]), None
    for (start, stop), covariance in zip(pairwise(ends), covariances, strict=True):
        if not isinstance(covariance, Unavailable):
            se[start:stop] = covariance.of_coefficients
            reach[start:stop] = quantile(level, covariance.df)
        elif stop > start:
            why_none = covariance.reason
    return _Errors(se, reach, why_none)


def _long_random_terms(whole: Coefficients) -> list[TermName]:
    """Return the random terms with too many levels to list."""
    widths = Counter(whole.terms)
    return [term for term in widths if widths[term] > _MOST_RANDOM_LEVELS and term.is_random]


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
        return "the final model uses some rows that are in no fold"
    if has_jackknife(study, index):
        return "in some fold, a coefficient is absent, is infinite or has another reference level"
    if isinstance(study.learners[index], ProductLearner):
        return "a product has only its parts' standard errors"
    if study.folds.exhaustive:
        return AFTER_CHOICE.reason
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
    return _where_meaningful(jackknife_se(whole.values, by_fold, counts), whole), counts.shape[1]


def fold_estimates(whole: Coefficients, outcome: OutOfFold) -> Matrix:
    """Return each split's coefficients, in shape (splits, columns); no rows if fits were not kept.

    A value is NaN where the split lacks the column, or codes it otherwise.
    """
    if len(outcome.fitted) < 2 and not outcome.failures:
        return np.empty((0, len(whole.names)))
    table = np.full((outcome.whole, len(whole.names)), np.nan)
    for split, fit in outcome.fitted.items():
        if split == outcome.whole or (of_split := fit.coefficients()) is None:
            continue
        values, pinned = of_split.values, of_split.pinned
        if of_split.names is not whole.names and of_split.names != whole.names:
            position = {name: column for column, name in enumerate(of_split.names)}
            matches = np.array([position.get(name, -1) for name in whole.names], dtype=np.intp)
            values, pinned = np.append(values, np.nan)[matches], np.append(pinned, False)[matches]
        table[split] = values
        if pinned.tobytes() != whole.pinned.tobytes():
            table[split, _recoded(whole, values, pinned)] = np.nan
    table[:, ~whole.stable] = np.nan
    return table


def _recoded(whole: Coefficients, values: Vector, pinned: Mask) -> Mask:
    """Return the columns that mean something else in a fold that pins other columns."""
    absent = np.isnan(values)
    lost = set(compress(whole.terms, whole.pinned & absent))
    moved = set(compress(whole.terms, (pinned != whole.pinned) & ~absent))
    if not moved <= lost:  # Columns are aliased otherwise, which can reach any of them.
        return np.ones(len(values), dtype=bool)
    # A reference level is missing. That moves the intercept and the terms that share a variable.
    # In a product, all of the part that lacks it is taken to move.
    variables = {variable for term in moved for variable in term.variables}
    parts = {term.part for term in moved}
    touched = {
        term
        for term in set(whole.terms)
        if not variables.isdisjoint(term.variables)
        or (term.part in parts and (term.is_intercept or term.part is not None))
    }
    return np.array([term in touched for term in whole.terms])


def _lines(
    whole: Coefficients, by_fold: Matrix, jackknife: Vector, se: Vector, half: Vector
) -> list[CoefficientSummary]:
    """Return a line for each column that was fitted. ``half`` is half its interval's width."""
    are_ratios, jackknife_errors = whole.link in RATIO_LINKS, finite_list(jackknife)
    limits = np.array([whole.values, whole.values - half, whole.values + half])
    with np.errstate(over="ignore"):
        exponentials = np.exp(limits) if are_ratios else np.full(limits.shape, np.nan)
    exponentials[:, ~whole.stable] = np.nan
    error, estimate, lower, upper, ratio, low, high = map(finite_list, (se, *limits, *exponentials))
    folds: list[Any] = finite_list(by_fold.T)
    pinned = whole.pinned.tolist()
    fitted = np.flatnonzero(~np.isnan(whole.values)).tolist()
    lines: list[CoefficientSummary] = [
        {
            "term": whole.names[column],
            "variable": whole.terms[column].label,
            "level": whole.levels[column],
            "reference": pinned[column],
            "estimate": estimate[column],
            "fold_estimates": folds[column],
            "jackknife_se": jackknife_errors[column],
            "se": error[column],
            "lower": lower[column],
            "upper": upper[column],
            "relativity": ratio[column],
            "relativity_lower": low[column],
            "relativity_upper": high[column],
        }
        for column in fitted
    ]
    for line, column in zip(lines, fitted, strict=True):
        if (term := whole.terms[column]).is_intercept:
            line["is_intercept"] = True
        elif term.short_label != term.label:
            line["short_name"] = term.short_label
    return lines
