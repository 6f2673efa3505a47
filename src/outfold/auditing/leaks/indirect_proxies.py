"""Proxies that show only beside the other predictors: noisy copies, and parts of a sum or ratio."""

from collections.abc import Collection

import numpy as np

from outfold.auditing.leaks.proxies import at_valleys, proxy_sign
from outfold.auditing.leaks.regression import (
    left_out_fit,
    normal_scores,
    regressors,
    residuals,
    standardised,
)
from outfold.auditing.leaks.sample import MISSING, LeakSign, Sample, Search, codes_of
from outfold.base.arrays import Matrix, RowIndex, Vector
from outfold.base.errors import list_some
from outfold.data.column_hints import hint_of, names_an_outcome

_MOST_PARTS = 200  # Bounds the regression that looks for an exact sum or product.
_MOST_SUBCLASSES = 19  # From 20 levels, a factor may name people, each of whom has one outcome.
_LEAST_CORRELATION = 0.85  # With the response, for a column to be examined as a noisy copy.
# The correlation from which such a column is a faint sign if it is named like an outcome, and that
# from which the user is asked about it whatever its name.
_NAMED_CORRELATION, _ASKED_CORRELATION = 0.9, 0.95
_FEWEST_TELLING = 20  # Unusual rows, distinct responses or spare rows. Fewer could match by chance.
_COUNTS_GIVEN_BACK = 0.95  # The share of the counts that a blurred copy must round to.
_LEAST_WEIGHT = 1e-3  # A standardised column with less weight is no part of a sum.
_LEFT_BY_PARTS, _LEFT_BY_ONE = 1e-6, 1e-14  # The share of variance that an exact sum may leave.
# In standard errors: how strongly the other predictors must bear on the response, alone and given
# the column; and how weakly on the column, given the response.
_EXPLAINED_Z, _BEYOND_Z, _BACKWARDS_Z = 6, 4, 2.5
_BACKWARDS_SLACK = 0.01  # A correlation that the rough regression may leave, however many the rows.
_BACKWARDS_SHARE = 1 / 3  # The most that this last relation may be of the one before.
_UNRELATED, _RELATED = 2, 4  # Chi-squared for each degree of freedom, which chance puts near 1.
_BANDS = (0.1, 0.3, 0.5, 0.7, 0.9)  # The quantiles that cut values for a test of independence.


def indirect_proxies(search: Search, leaky: Collection[str]) -> list[LeakSign]:
    """Return signs among the predictors that are not yet known to be ``leaky``.

    A quick search seeks only the exact relations, which are cheap to find.
    """
    sample = search.sample
    indices = [
        index
        for index, name in enumerate(search.predictors)
        if name not in leaky and not sample.text[index] and sample.distinct[index] > 2
    ]
    if search.data.classes:
        return _separators(sample, indices) + _subclasses(sample, leaky)
    if (signs := _identity(sample, indices[:_MOST_PARTS])) or not search.budget.thorough:
        return signs
    return _blurred_counts(sample, indices) or _noisy_copies(sample, indices, leaky)


def _blurred_counts(sample: Sample, indices: list[int]) -> list[LeakSign]:
    """Find numbers that give each count back when rounded. Chance hides a count from its causes."""
    counts, signs = sample.totals, []
    unusual = counts != np.median(counts)
    if (counts != np.rint(counts)).any() or unusual.sum() < _FEWEST_TELLING or counts.std() == 0:
        return []
    for index in indices:
        values = sample.values[index]
        slope = np.cov(values, counts, bias=True)[0, 1] / counts.var()
        right = np.rint((values - values.mean()) / slope + counts.mean()) == counts
        if min(right.mean(), right[unusual].mean()) >= _COUNTS_GIVEN_BACK:
            evidence = (
                f"equals {sample.search.data.roles.response!r} once it is scaled and rounded."
            )
            signs.append(proxy_sign(sample, index, evidence, "clear"))
    return signs


def _classes_to_part(sample: Sample) -> int:
    """Return the number of classes; 0 if so few rows lack the commonest that chance might do."""
    sizes = np.bincount(sample.response.astype(np.intp))
    return int(np.count_nonzero(sizes)) if len(sample) - sizes.max() >= _FEWEST_TELLING else 0


def _separators(sample: Sample, indices: list[int]) -> list[LeakSign]:
    """Find numbers from which the classes were cut: they part them without an exception.

    The sign is faint if there is a gap at the cut, as between the sizes of two species.
    """
    if not (classes := _classes_to_part(sample)):
        return []
    values, signs = sample.values[indices], []
    order = np.argsort(values, axis=1, kind="stable")
    values, outcomes = np.take_along_axis(values, order, axis=1), sample.response[order]
    cuts = (outcomes[:, 1:] != outcomes[:, :-1]) & (values[:, :-1] > MISSING)
    evidence = (
        f"separates the classes of {sample.search.data.roles.response!r} without one exception, "
        "as if the classes were defined by its value."
    )
    for line in np.flatnonzero(cuts.sum(axis=1) == classes - 1).tolist():
        known = values[line] > MISSING
        sizes = np.unique(outcomes[line, known], return_counts=True)[1]
        if len(sizes) == classes and sizes.sum() - sizes.max() >= _FEWEST_TELLING:
            has_gap = at_valleys(values[line, known], np.flatnonzero(cuts[line, known[:-1]]))
            signs.append(
                proxy_sign(sample, indices[line], evidence, "faint" if has_gap else "clear")
            )
    return signs


def _subclasses(sample: Sample, leaky: Collection[str]) -> list[LeakSign]:
    """Find factors whose levels only divide the classes further, as towns do their regions."""
    search, signs = sample.search, []
    if not (classes := _classes_to_part(sample)):
        return []
    chance_to_differ = 1 - np.square(np.bincount(sample.response.astype(int)) / len(sample)).sum()
    for index, name in enumerate(search.predictors):
        levels = sample.distinct[index]
        hint = hint_of(name)
        is_id = hint in ("entity", "id") or (levels > _MOST_SUBCLASSES and hint != "factor")
        if not sample.text[index] or is_id or name in leaky or levels <= classes:
            continue
        cells = len(np.unique(sample.values[index] + 1j * sample.response))
        if cells == levels and (len(sample) - levels) * chance_to_differ >= _FEWEST_TELLING:
            evidence = f"gives {search.data.roles.response!r} away: each level has just one class."
            signs.append(proxy_sign(sample, index, evidence, "clear"))
    return signs


def _identity(sample: Sample, indices: list[int]) -> list[LeakSign]:
    """Find an exact sum or product of the columns with no gaps, or in the rows with none."""
    known = sample.values[indices] > MISSING
    whole = [index for index, line in zip(indices, known, strict=True) if line.all()]
    signs = _exact_parts(sample, whole, slice(None))
    if signs or whole == indices:
        return signs
    return _exact_parts(sample, indices, np.flatnonzero(known.all(axis=0)))


def _exact_parts(sample: Sample, indices: list[int], complete: RowIndex) -> list[LeakSign]:
    """Find predictors of which the response is an exact sum or product, as with a loss ratio."""
    values, totals = sample.values[indices][:, complete], sample.totals[complete]
    rows = totals > 0
    positive = np.flatnonzero((values[:, rows] > 0).all(axis=1))
    forms = (
        ("sum", indices, values, totals),
        (
            "product",
            [indices[part] for part in positive],
            np.log(values[positive][:, rows]),
            np.log(totals[rows]),
        ),
    )
    for word, candidates, lines, target in forms:
        spare_rows = len(target) - 2 * len(candidates)
        if not candidates or min(len(np.unique(target)), spare_rows) < _FEWEST_TELLING:
            continue
        design, scaled_target = standardised(lines), standardised(target[None])[0]
        weights = np.linalg.lstsq(design.T, scaled_target)[0]
        parts = np.flatnonzero(np.abs(weights) > _LEAST_WEIGHT)
        # One column alone may be a precise measurement's honest cause.
        tolerance = _LEFT_BY_PARTS if len(parts) > 1 else _LEFT_BY_ONE
        if np.square(scaled_target - weights @ design).mean() < tolerance and len(parts):
            culprit = candidates[parts[np.abs(design[parts] @ scaled_target).argmax()]]
            names = list_some(sample.names[candidates[part]] for part in parts)
            evidence = (
                f"gives {sample.search.data.roles.response!r} away: the response is an exact "
                f"{word} of terms in {names}."
            )
            return [proxy_sign(sample, culprit, evidence, "clear")]
    return []


def _noisy_copies(sample: Sample, indices: list[int], leaky: Collection[str]) -> list[LeakSign]:
    """Find near copies of the response, where something shows that it is the copy's cause."""
    signs, name = [], sample.search.data.roles.response
    response = _on_both_scales(sample.totals)
    for index in indices:
        if sample.values[index].min() == MISSING:
            continue
        # A copy was made on some scale: that of the ranks or of the values, whichever is closer.
        column = _on_both_scales(sample.values[index])
        correlations = np.abs((column * response).mean(axis=1))
        scale = int(correlations.argmax())
        if correlations[scale] < _LEAST_CORRELATION:
            continue
        is_named = names_an_outcome(sample.names[index], name)
        if _is_screened(sample, column[scale], response, scale, {sample.names[index], *leaky}):
            reason = "once the response is known, the other predictors say nothing more about it"
        elif _noise_follows(column[1], response[1]):
            reason = (
                "the noise is unrelated to the response but related to this column, as in a noisy "
                "copy"
            )
        elif correlations[scale] >= _NAMED_CORRELATION and is_named:
            reason = "it is also named like an outcome"
        else:
            if correlations[scale] >= _ASKED_CORRELATION:
                evidence = f"has a correlation of {correlations[scale]:.3f} with {name!r}."
                signs.append(proxy_sign(sample, index, evidence, "undecided"))
            continue
        evidence = f"behaves like {name!r} plus noise (correlation {correlations[scale]:.3f}):"
        signs.append(proxy_sign(sample, index, f"{evidence} {reason}.", "faint"))
    return signs


def _on_both_scales(values: Vector) -> Matrix:
    """Return a line of normal scores and a line of the values, each standardised."""
    return standardised(np.array([normal_scores(values), values]))


def _is_screened(
    sample: Sample, column: Vector, response: Matrix, scale: int, without: Collection[str]
) -> bool:
    """Return whether the other predictors bear on a column only through the response.

    Given the response, a cause stays related to the other causes, and a copy does not.
    """
    others = standardised(left_out_fit(sample.targets[0], regressors(sample, without))[None])[0]
    y, noise = response[scale], 1 / np.sqrt(len(sample))
    explained, column_correlation = (others * y).mean(), (column * y).mean()
    beyond, backwards = (
        _partial_correlation(y, others, column[None]),
        abs(_partial_correlation(column, others, response)),
    )
    return bool(
        explained > _EXPLAINED_Z * noise
        and 1 - column_correlation**2 < (1 - explained**2) / 2
        and beyond > _BEYOND_Z * noise
        and backwards < min(_BACKWARDS_SHARE * beyond, _BACKWARDS_Z * noise + _BACKWARDS_SLACK)
    )


def _noise_follows(column: Vector, response: Vector) -> bool:
    """Return whether the column is the response plus noise, and not the other way round.

    Noise is independent of what it was added to and, unless that is normal, of nothing else.
    """
    slope = (column * response).mean()
    forwards = _dependence(column - slope * response, response)
    return forwards < _UNRELATED and _dependence(response - slope * column, column) > _RELATED


def _dependence(first: Vector, second: Vector) -> float:
    """Return chi-squared per degree of freedom, between the two in bands: 1 if unrelated."""
    a, b = (
        codes_of(np.searchsorted(np.quantile(values, _BANDS), values)) for values in (first, second)
    )
    counts = np.zeros((a.max() + 1, b.max() + 1))
    np.add.at(counts, (a, b), 1)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(a)
    return float((np.square(counts - expected) / expected).sum() / (a.max() * b.max()))


def _partial_correlation(first: Vector, second: Vector, given: Matrix) -> float:
    a, b = residuals(np.array([first, second]), given)
    return float(a @ b / max(np.sqrt((a @ a) * (b @ b)), 1e-12))
