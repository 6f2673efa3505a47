"""A date or period along which the response drifts, while the folds ignore it."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from outfold.auditing.leaks.regression import NO_RESIDUAL, paired_correlation, regressors, residuals
from outfold.auditing.leaks.sample import (
    MISSING,
    LeakSign,
    Sample,
    Search,
    Strength,
    neighbours,
    rank_scores,
)
from outfold.base.arrays import Integers, Matrix, Vector
from outfold.data.calendar import period_starts
from outfold.data.column_hints import hint_of, mentions
from outfold.data.columns import is_date, to_factor
from outfold.metrics.metric import Forecast
from outfold.metrics.ranking import Concordance

_BLOCKS = 8  # Stretches of time whose residuals are compared.
_SLOPES = 4  # How many of the strongest predictors are tested for an effect that moves.
_CLEAR_P, _FAINT_P = 1e-5, 0.01  # A clear sign is shown unasked, so it must seldom be chance.
_CLEAR_SHARE = 0.02  # Of the residuals. Large data make even a harmless drift significant.
_NEAR_ZERO = 0.1  # Of the longest time. Calendar numbers start far higher.
_UNEVEN_STEPS = 5  # Weekends and holidays leave smaller gaps in a count of days.
_TIED_AUC = 0.62  # Drift seldom tells the classes apart so well, and censoring nearly always does.
_SAME_SPAN = 0.99  # The correlation of two spans that differ only by rounding.
_FEWEST_TIMES = 3  # Two values are a flag, and show no drift.
_LARGE_NUMBER = 1000  # Numbers with fractions can only be timestamps, which start above this.
_FIRST_YEAR, _LAST_YEAR = 1900, 2100  # Other whole numbers are not taken for years.


class _Clock(NamedTuple):
    """A column of the sample that may date the rows, and its values as times."""

    column: int
    times: Vector
    is_certain: bool


def time_order(search: Search, leaky: Collection[str]) -> list[LeakSign]:
    """Return the sign of the time with the strongest drift. ``leaky`` columns explain nothing."""
    if search.folds.design.follows_time:
        return []
    ranked_signs = []
    for index, times, certain in _candidates(search.sample)[: search.budget.candidates]:
        name = search.names[index]
        if name in leaky or _holds_out_the_latest(search.sample, times):
            continue
        p_value, share = _drift(search.sample, times, {name, *leaky})
        if p_value < _FAINT_P:
            clear = certain and p_value < _CLEAR_P and share >= _CLEAR_SHARE
            strength: Strength = "clear" if clear else "faint"
            evidence = (
                f"The response changes over {name!r} more than the other predictors explain, and "
                "the folds use later rows to predict earlier ones."
            )
            if _may_be_follow_up(search, name):
                evidence += " If it is a duration, such as a time of follow-up, ignore this."
            ranked_signs.append(
                (not clear, p_value, index, LeakSign("time_order", (name,), evidence, strength))
            )
    return [min(ranked_signs)[-1]] if ranked_signs else []


def _may_be_follow_up(search: Search, name: str) -> bool:
    """Return whether a column of plain numbers is named as a time until an event might be."""
    is_number = search.table.frame.schema[name].is_numeric() and name != search.data.roles.time
    return is_number and search.data.kind.event is not None and mentions(name, "time")


def is_time(sample: Sample, index: int) -> bool:
    """Return whether a column is declared, typed or named as a time."""
    name, search = sample.names[index], sample.search
    if name == search.data.roles.time:
        return True
    hint = hint_of(name)
    return hint == "time" or (hint != "attribute" and is_date(search.table.frame[name]))


def _candidates(sample: Sample) -> list[_Clock]:
    """Return the columns that surely date the rows or else those that may, the finest first."""
    roles, clocks = sample.search.data.roles, []
    # Dates count days since 1970, so only they and whole numbers need a closer look.
    is_large = np.abs(sample.values[:, 0]) > _LARGE_NUMBER
    possible = (sample.distinct >= _FEWEST_TIMES) & (sample.whole | is_large)
    for index, name in enumerate(sample.names):
        if name == roles.time:
            return [_Clock(index, sample.values[index], is_certain=True)]
        wanted = roles.time is None and (possible[index] or hint_of(name) == "time")
        if (
            wanted
            and name not in (roles.weight, roles.exposure)
            and (dated := _times(sample, index))
            and not _ends_follow_up(sample, index)
        ):
            clocks.append(_Clock(index, *dated))
    sure = [clock for clock in clocks if clock.is_certain]
    return sorted(sure or clocks, key=lambda clock: -sample.distinct[clock.column])


def _times(sample: Sample, index: int) -> tuple[Vector, bool] | None:
    """Return a column as times, and whether it surely holds them; None if it cannot."""
    search, name, values = sample.search, sample.names[index], sample.values[index]
    hint, series = hint_of(name), search.table.frame.get_column(name)
    if hint == "attribute" or sample.distinct[index] < _FEWEST_TIMES:
        return None
    if is_date(series):
        return values, True
    if hint != "time" and not (hint == "none" and search.budget.thorough):
        return None
    if sample.text[index]:
        starts = period_starts(to_factor(series[search.data.features.rows[sample.rows]]))
        return None if starts is None else (np.nan_to_num(starts, nan=MISSING), True)
    known = values[values != MISSING]
    years = _are_calendar_numbers(known)
    if hint != "time":
        return (values, False) if years and sample.whole[index] else None
    if _is_cycle(name, known.max()):
        return values, False
    if not years and _is_follow_up(sample, values):
        return None
    # A time or a day that a formula names, or a number with fractions, may be a duration.
    duration = mentions(name, "time", "day") and search.is_used_as_number(name)
    return values, years or bool(sample.whole[index] and not duration)


def _is_follow_up(sample: Sample, values: Vector) -> bool:
    """Return whether the numbers are plainly a time until the outcome, or until last seen.

    Such times start near zero, are scattered where a count of periods has every step, and are far
    shorter for one of two classes. Folds in their order would train on the early events alone.
    """
    data, is_known = sample.search.data, values != MISSING
    times, outcomes = values[is_known], data.response[sample.rows][is_known]
    if data.kind.event is None or np.ptp(outcomes) == 0:
        return False
    starts_near_zero = 0 <= times.min() <= _NEAR_ZERO * times.max()
    steps = np.diff(np.unique(times))
    is_scattered = steps.max() > _UNEVEN_STEPS * steps.min()
    auc = Concordance().score(outcomes, Forecast(times), np.ones(len(times))) or 0.5
    return bool(starts_near_zero and is_scattered and max(auc, 1 - auc) >= _TIED_AUC)


def _ends_follow_up(sample: Sample, index: int) -> bool:
    """Return whether a date is another column plus the time of follow-up, in any unit."""
    if (follow_up := sample.search.data.target.follow_up) is None:
        return False
    end, time = sample.values[index], follow_up.time[sample.rows]
    for start in sample.values:
        is_known = (start != MISSING) & (end != MISSING)
        spans = (end - start)[is_known]
        is_later = len(spans) > len(time) / 2 and spans.min() >= 0
        if is_later and np.corrcoef(spans, time[is_known])[0, 1] > _SAME_SPAN:
            return True
    return False


def _are_calendar_numbers(values: Vector) -> bool:
    """Return whether whole numbers all read as years, as yyyymm, or as yyyymmdd.

    >>> [_are_calendar_numbers(np.array(run)) for run in ([2020, 2021], [202012], [202013])]
    [True, True, False]
    """
    for least, largest in ((19000101, 31), (190001, 12)):
        if values.min() >= least:
            values, part = np.divmod(values, 100)
            if part.min() < 1 or part.max() > largest:
                return False
    return bool(values.min() >= _FIRST_YEAR and values.max() <= _LAST_YEAR)


def _is_cycle(name: str, largest: float) -> bool:
    """Return whether the numbers look like a place in the year or month, which comes round."""
    lengths = {"quarter": (4,), "month": (12,), "week": (52, 53), "day": (6, 7, 31, 365, 366)}
    return any(mentions(name, word) and largest in last for word, last in lengths.items())


def _holds_out_the_latest(sample: Sample, times: Vector) -> bool:
    """Return whether the folds already score only rows that come after the training rows."""
    folds = sample.search.folds
    if folds.design.rotates_rows:
        return False
    labels = folds.partitions[0].labels[sample.rows]
    trained, scored = times[labels == 0], times[labels == 1]
    return bool(trained.max(initial=MISSING) <= scored.min(initial=-MISSING))


def _drift(sample: Sample, times: Vector, without: Collection[str]) -> tuple[float, float]:
    """Return the p-value of the clearest drift, and the share of the residuals it explains.

    The level may move, a predictor's effect may, or rows close in time may be alike.
    """
    design = regressors(sample, without)
    unexplained = residuals(sample.targets, design)
    if np.square(unexplained).mean() < NO_RESIDUAL:
        return 1.0, 0.0
    first, second, equal = neighbours(times)
    order = np.append(first, second[-1])
    starts = np.append(0, np.flatnonzero(~equal) + 1)
    wanted = np.arange(_BLOCKS) * len(order) // _BLOCKS
    edges = np.unique(starts[np.searchsorted(starts, wanted, side="right") - 1])
    lines = np.vstack([unexplained, *(unexplained * line for line in design[:_SLOPES])])[:, order]
    tests = _between_blocks(lines, edges) if len(edges) > 1 else []
    trend = rank_scores(times[None])
    for line in unexplained:  # A steady trend is the commonest drift, and needs the fewest rows.
        correlation, z = paired_correlation(line[None] / max(line.std(), 1e-12), trend)
        tests.append((float(chdtrc(1, z**2)), correlation**2))
    if (groups := sample.search.data.group) is not None:
        apart = groups[sample.rows[first]] != groups[sample.rows[second]]
        first, second = first[apart], second[apart]
    if len(first):
        correlation, z = paired_correlation(unexplained[:, first], unexplained[:, second])
        tests.append((float(chdtrc(1, max(z, 0) ** 2)), correlation))
    p_value, share = min(tests, default=(1.0, 0.0))
    return p_value * len(tests), share


def _between_blocks(lines: Matrix, edges: Integers) -> list[tuple[float, float]]:
    """Return each line's chi-squared p-value for equal block means, and the share explained.

    ``lines`` has shape (lines, rows in time order), and ``edges`` holds each block's first row.
    """
    lines = lines - lines.mean(axis=1, keepdims=True)
    count, freedom = lines.shape[1], len(edges) - 1
    sums, squares = (np.add.reduceat(terms, edges, axis=1) for terms in (lines, np.square(lines)))
    # A block's own spread, where larger, keeps a few extreme rows from passing as drift.
    pooled = squares.sum(axis=1, keepdims=True) * np.diff(edges, append=count) / count
    statistics = (np.square(sums) / np.maximum(np.maximum(squares, pooled), 1e-12)).sum(axis=1)
    return list(zip(chdtrc(freedom, statistics), (statistics - freedom) / count, strict=True))


def dating_column(search: Search) -> str | None:
    """Return the column that surely dates the rows, if one does."""
    if not search.names:
        return None
    clocks = _candidates(search.sample)
    return next((search.names[clock.column] for clock in clocks if clock.is_certain), None)
