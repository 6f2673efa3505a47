"""Columns computed from the response before loading: a level's mean, smoothed or left-one-out.

Even a level's true effect misses the mean of its rows by sampling error. A column that misses by
far less has seen those rows, unless the design cancels that error, as matching and panels do. So
the column must also give what varies among the means, all but exactly.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, expit

from outfold.auditing.leaks.sample import (
    MISSING,
    LeakSign,
    Sample,
    Search,
    codes_of,
    neighbours,
    rank_scores,
)
from outfold.base.arrays import Integers, Matrix, Vector, totals_by

# Levels with several rows, and those whose responses vary, that a test needs.
_FEWEST_LEVELS, _FEWEST_VARYING = 4, 3
_P_VALUE = 1e-6  # Strict, since many columns, scales and curves are tried.
_ALL_BUT_EXACT = 0.9999  # The correlation at which a column is taken to be the means themselves.
_MOST_PAIRS, _MOST_SOURCES = 5_000, 100  # These bound the work for one column.
# The most of the sampling error that may remain. Where all levels have the same size, as in an
# experiment or a panel, the design itself cancels some of it.
_REMAINING, _REMAINING_IF_EXACT = 0.4, 0.01
# The most of the means' variation that an exact encoding leaves, through rounding or a link. A
# smooth trend in a panel, such as growth with age, leaves more.
_UNEXPLAINED_IF_EXACT = 1e-4
# Means that vary by less than this share of their sampling error were fixed by design.
_LEAST_VARIATION = 0.1
_LARGEST_LOG = 25  # A mean of more than e to this power, 72 billion, is unlikely.
# Levels are balanced if their sizes vary by less than this share, which allows for dropouts.
_UNEVENNESS = 0.25
# The least rank correlation of a column with the leave-one-out mean. Heavy smoothing lowers it.
_FOLLOWS, _FOLLOWS_IF_EXACT = 0.3, 0.6
# Of the pairs in a level whose responses differ, the net share in which the column moves the other
# way: the least, and that of an exact leave-one-out mean. Between levels it must stay far lower.
_OPPOSED, _OPPOSED_IF_EXACT, _OPPOSED_BETWEEN = 0.9, 0.99, 0.3
_FEWEST_PAIRS = 30  # Fewer such pairs could agree by chance.
_LEVELS_PER_SAMPLE = 20  # The whole levels that a sample must have room for.
_ROWS_PER_LEVEL = 4  # A sample needs so many rows for each of the fewest levels.
# For each candidate that the budget allows: the columns examined, and the sources tried for each.
_COLUMNS_EXAMINED, _SOURCES_TRIED = 2, 3
_SOURCES_KEPT = 2  # The coarsest are the likeliest.
# On the response's scale, a column's centre is off by less than the first of these, and its spread
# is less than the second, both in standard deviations of the response.
_OFF_CENTRE, _WIDEST_SPREAD = 1 / 4, 2
_ROUNDING = 1e-18  # A sum of squares below this share of the values' own is only rounding.
_RANK_TOLERANCE = 1e-9  # A direction below this share of the largest adds nothing to a basis.
_LINE, _SMOOTHED, _LINKED = 2, 4, 9  # The terms of three ever freer curves through the means.


class Miss(NamedTuple):
    """How far a column is from its levels' means, as two shares of squared error."""

    of_sampling_error: float = np.inf
    of_variation: float = np.inf

    @property
    def is_exact(self) -> bool:
        """Whether the column reproduces the means."""
        return (
            self.of_sampling_error < _REMAINING_IF_EXACT
            and self.of_variation < _UNEXPLAINED_IF_EXACT
        )


def response_encodings(search: Search, leaky: Collection[str]) -> list[LeakSign]:
    """Return a sign for each predictor that holds its own rows' mean response."""
    sample, signs = search.sample, []
    for index in _candidates(sample, leaky)[: _COLUMNS_EXAMINED * search.budget.candidates]:
        name, level_size = sample.names[index], sample.match_chance(index) * len(search.data)
        if sample.complete or _LEVELS_PER_SAMPLE * level_size <= search.size:
            whole_levels, column = search.sample_by(name), index
        else:  # Too few whole levels would fit, so trade columns for rows.
            sources = [sample.names[source] for source in _sources(sample, index)]
            whole_levels, column = search.sample_by(name, sources), 0
        if whole_levels and (sign := _level_means(whole_levels, column)):
            signs.append(sign)
    if search.budget.thorough:
        signs += _left_out_means(sample, {*leaky, *(sign.columns[0] for sign in signs)})
    return signs


def _candidates(sample: Sample, leaky: Collection[str]) -> list[int]:
    """Return the numeric predictors with repeated values, those nearest the response first."""
    search = sample.search
    tied = (sample.distinct >= _FEWEST_LEVELS) & (sample.distinct <= len(sample) - _FEWEST_LEVELS)
    tied &= ~sample.text if search.budget.thorough else ~sample.whole
    indices = [
        predictor
        for predictor in np.flatnonzero(tied[: len(search.predictors)]).tolist()
        if sample.names[predictor] not in leaky
    ]
    if indices and not search.budget.thorough:
        indices = [index for index in indices if _on_the_response_scale(sample, index)]
    if not indices:
        return []
    strength = np.abs(rank_scores(sample.values[indices]) @ sample.targets.T).max(axis=1)
    return [indices[rank] for rank in np.argsort(-strength)]


def _on_the_response_scale(sample: Sample, index: int) -> bool:
    """Return whether a column has the centre of the response, and no wider a spread."""
    centre, spread = sample.values[index].mean(), sample.values[index].std()
    return any(
        abs(centre - averaged @ weight / weight.sum()) < _OFF_CENTRE * averaged.std()
        and spread < _WIDEST_SPREAD * averaged.std()
        for averaged, weight in _averaged(sample)
    )


def _averaged(sample: Sample) -> Iterator[tuple[Vector, Vector]]:
    """Yield the values that someone may have averaged, with their weights."""
    data, ones = sample.search.data, np.ones(len(sample))
    weight = data.weight[sample.rows]
    for event in sample.events:
        yield event.astype(np.float64), ones
    if sample.events:
        return
    yield sample.response, weight
    if data.weighted:
        yield sample.totals, ones
    if not sample.search.budget.thorough:
        return
    if data.features.exposure is not None:
        yield sample.response, ones
    if not data.classes and sample.totals.min() > 0:
        yield np.log(sample.totals), ones
    elif not data.classes and sample.totals.min() == 0:
        yield np.log1p(sample.totals), ones
        yield np.sign(sample.totals), ones


def _level_means(sample: Sample, index: int) -> LeakSign | None:
    """Return a sign if a column is the mean response of its own levels, or of another's."""
    values = sample.values[index]
    if len(sample) < _ROWS_PER_LEVEL * _FEWEST_LEVELS:
        return None
    if _is_of_the_calendar(sample, values):
        return None
    # Levels with equal means merge, so the column they came from is better, if it is there.
    for source in (*_sources(sample, index), index):
        codes = codes_of(sample.values[source])
        miss = min(
            _miss(codes, form, *averaged)
            for form in _forms(sample, values)
            for averaged in _averaged(sample)
        )
        sizes = np.bincount(codes)
        is_balanced = sizes.std() < _UNEVENNESS * sizes.mean()
        is_exact = miss.is_exact and not _counts_steps(sample, index)
        if is_exact or (miss.of_sampling_error < _REMAINING and not is_balanced):
            return _sign(sample, index, source, "mean", exact=is_exact)
    return None


def _forms(sample: Sample, values: Vector) -> Iterator[Vector]:
    """Yield the column and, in a thorough search, what it may be the log or the log odds of."""
    yield values
    if sample.search.budget.thorough and np.abs(values).max() < _LARGEST_LOG:
        yield np.exp(values)
        if sample.search.data.classes:
            yield expit(values)


def _counts_steps(sample: Sample, index: int) -> bool:
    """Return whether a column runs in even steps, as years and doses do, and is no share."""
    values = sample.values[index]
    steps = np.diff(np.unique(values[values != MISSING]))
    is_even = np.allclose(steps, steps[0], atol=0)
    return is_even and bool(sample.whole[index] or not _on_the_response_scale(sample, index))


def _is_of_the_calendar(sample: Sample, values: Vector) -> bool:
    """Return whether the time fixes a column, which is not simply the mean at each of its values.

    Series that persist from period to period leave less sampling error than independent rows do,
    so a trend or a season would pass for an encoding.
    """
    if (time := sample.search.data.time) is None:
        return False
    first, second, equal = neighbours(time[sample.rows])
    if (values[first] != values[second])[equal].any():
        return False
    codes = codes_of(values)
    means = (
        (totals_by(codes, weight * response) / totals_by(codes, weight))[codes]
        for response, weight in _averaged(sample)
    )
    return not any(np.corrcoef(values, level_means)[0, 1] > _ALL_BUT_EXACT for level_means in means)


def _sources(sample: Sample, index: int) -> list[int]:
    """Return the coarsest columns of labels that fix this one's value."""
    distinct = sample.distinct
    suited = (
        sample.whole & (distinct >= distinct[index]) & (distinct <= len(sample) - _FEWEST_LEVELS)
    )
    suited[index] = False
    indices = np.flatnonzero(suited)
    ranked = indices[np.argsort(distinct[indices], kind="stable")].tolist()
    return [
        source
        for source in ranked[: _SOURCES_TRIED * sample.search.budget.candidates]
        if _determines(sample, source, index)
    ][:_SOURCES_KEPT]


def _determines(sample: Sample, source: int, index: int) -> bool:
    """Return whether rows that agree in the source column always agree in this one."""
    first, second, equal = neighbours(sample.values[source, :_MOST_PAIRS])
    return bool(
        equal.any() and (sample.values[index, first] == sample.values[index, second])[equal].all()
    )


def _miss(codes: Integers, values: Vector, response: Vector, weight: Vector) -> Miss:
    """Return how far the column is from its levels' means; infinitely far if chance would do."""
    sizes, weights = np.bincount(codes), totals_by(codes, weight)
    means = totals_by(codes, weight * response) / weights
    squares = totals_by(codes, weight * np.square(response - means[codes]))
    column = np.empty(len(sizes))
    column[codes] = values
    kept = (sizes > 1) & (np.abs(column) < -MISSING)
    # A level of equal responses shows no sampling error. A mostly-zero column has few others.
    varies = squares[kept] > _ROUNDING * (weights * np.square(means))[kept]
    if varies.sum() < _FEWEST_VARYING or kept.sum() < _FEWEST_LEVELS or np.ptp(column[kept]) == 0:
        return Miss()
    z, weights, means = column[kept], weights[kept], means[kept]
    z, spread = (z - z.mean()) / z.std(), squares[kept] / (sizes[kept] - 1)
    target, ones = means * np.sqrt(weights), np.ones(len(z))
    negligible = _ROUNDING * (target @ target)
    # Matching fixes a level's mean by its size, and the column gets no credit for that.
    variation = _left_over(target, _weighted_basis([ones, 1 / weights], weights))
    if variation <= negligible:
        return Miss()
    # Smoothing by m rows gives mean = z + m * (z - prior) / weight. The powers allow for a link.
    terms = [ones, z, z / weights, 1 / weights, z * z, z**3, z * z / weights, z**3 / weights, z**4]
    best, counts = Miss(), [_LINE, _SMOOTHED, *([_LINKED] if len(z) > 2 * _LINKED else [])]
    if variation < _LEAST_VARIATION * spread.sum():
        # The design holds most means fixed, and a curve could pass through the rest.
        counts = [_LINE]
    for count in counts:
        basis = _weighted_basis(terms[:count], weights)
        missed, spare = _left_over(target, basis), len(z) - basis.shape[1]
        expected = spread * (1 - np.square(basis).sum(axis=1))
        if spare < 2 or expected.sum() <= negligible:
            continue
        # A few wild levels carry most of the error, and count as few.
        freedom = min(expected.sum() ** 2 / (expected @ expected), spare)
        share = missed / min(expected.sum(), variation)
        if chdtr(freedom, freedom * share) < _P_VALUE:
            best = min(best, Miss(share, missed / variation))
    return best


def _weighted_basis(terms: list[Vector], weights: Vector) -> Matrix:
    """Return orthonormal columns that span the terms, each times the root of the weights."""
    basis, scales, _ = np.linalg.svd((np.array(terms) * np.sqrt(weights)).T, full_matrices=False)
    return basis[:, scales > _RANK_TOLERANCE * scales[0]]


def _left_over(target: Vector, basis: Matrix) -> float:
    """Return the residual sum of squares of a target on orthonormal columns."""
    return float(np.square(target - basis @ (basis.T @ target)).sum())


def _left_out_means(sample: Sample, known: Collection[str]) -> list[LeakSign]:
    """Find columns that, within a level, fall exactly as the row's own response rises."""
    count, signs = len(sample.search.predictors), dict[int, LeakSign]()
    labels = sample.whole & (sample.distinct > 1) & (sample.distinct < len(sample))
    fractions = [
        predictor
        for predictor in range(count)
        if not sample.whole[predictor] and sample.names[predictor] not in known
    ]
    if not fractions:
        return []
    weight = sample.search.data.weight[sample.rows]
    surplus = weight * (sample.response - np.average(sample.response, weights=weight))
    events = (event.astype(np.float64) for event in sample.events)
    responses = (*events, sample.response, sample.totals, surplus)
    for source in np.flatnonzero(labels)[:_MOST_SOURCES].tolist():
        first, second, equal = neighbours(sample.values[source])
        rows, mates = first[equal][:_MOST_PAIRS], second[equal][:_MOST_PAIRS]
        steps = np.sign(sample.values[:, rows][fractions] - sample.values[:, mates][fractions])
        for response in responses:
            moves = np.sign(response[rows] - response[mates])
            moved = np.count_nonzero(moves)
            if moved < _FEWEST_PAIRS:
                continue
            for fraction in np.flatnonzero(steps @ moves <= -_OPPOSED * moved):
                # A strong negative effect would hold between the levels too.
                index, column = fractions[fraction], sample.values[fractions[fraction]]
                between = np.sign(column[1:] - column[:-1]) @ np.sign(response[1:] - response[:-1])
                follows = _follows_others(sample.values[source], column, response)
                is_within = between > -_OPPOSED_BETWEEN * np.count_nonzero(np.diff(response))
                if is_within and follows > _FOLLOWS:
                    exact = (
                        bool(steps[fraction] @ moves <= -_OPPOSED_IF_EXACT * moved)
                        and follows > _FOLLOWS_IF_EXACT
                    )
                    sign = _sign(sample, index, source, "leave-one-out mean", exact=exact)
                    signs.setdefault(index, sign)
    return list(signs.values())


def _follows_others(levels: Vector, column: Vector, response: Vector) -> float:
    """Return the column's rank correlation with the mean response of its level's other rows."""
    codes = codes_of(levels)
    others = np.bincount(codes)[codes] - 1
    shared = others > 0
    means = (totals_by(codes, response)[codes] - response)[shared] / others[shared]
    ranks = rank_scores(np.array([column[shared], means]))
    return float(np.mean(ranks[0] * ranks[1]))


def _sign(sample: Sample, index: int, source: int, what: str, *, exact: bool) -> LeakSign:
    name, key = sample.names[index], None if source == index else sample.names[source]
    levels = "the rows that share its value" if key is None else f"each level of {key!r}"
    evidence = (
        f"{name!r} follows the {what} of {sample.search.data.roles.response!r} over {levels}, "
        "held-out rows included, so closely that it must have been computed from this data."
    )
    return LeakSign("response_encoded", (name,), evidence, "definite" if exact else "clear", key)
