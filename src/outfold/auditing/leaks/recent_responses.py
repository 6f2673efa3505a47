"""A predictor made from responses too recent for the forecaster to have seen them.

Any series that moves slowly is correlated with its recent past, and so is an honest lag of it. So
correlation never counts: the column must follow the recent responses all but exactly, and many
times more closely than it follows any that are known in time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from outfold.auditing.leaks.sample import LeakSign, Search
from outfold.base.arrays import Integers, Matrix, Vector, totals_by
from outfold.base.errors import counted
from outfold.data.calendar import calendar_periods
from outfold.data.columns import Column, Factor, rank_values
from outfold.data.prepare import read_time
from outfold.folds.rolling import Rolling
from outfold.models.lags import Lag
from outfold.study.horizons import periods_ahead
from outfold.study.study import Study

_MOST_LAGS = 400  # Bounds the recent lags that are tried, above a year of days.
_MIXED_LAGS = (30, 20, 12, 8, 6, 4)  # A mixture takes the most lags that the rows allow.
_FEWEST_PAIRS = 15  # Rows that have both the column and a lag, for a match to count.
_FEWEST_MOVES = 8  # Values that differ from the commonest, likewise.
_CLOSER = 20
"""How many times more closely than any known response the column must follow a recent one."""
_ROUNDING = 1e-9  # A smaller share of a column's spread counts as none.
_SPIKE = 10  # A value so many times the usual range from the rest is left out of mixtures.
_USUAL_RANGE = (0.1, 0.9)  # Its quantiles.
_PAIRED_SHARE = 1 / 5  # A lag is tried if at least this share of the rows have it.
_SUSPECT_CORRELATION = 0.9  # Only a column that follows a recent lag so closely is examined.
_ROWS_PER_LAG = 3  # A mixture needs so many, so that it cannot fit just any column.


class _Budget(NamedTuple):
    """The most rows of history, rows tested, ways to tell series apart, and known lags."""

    history: int
    rows: int
    series: int
    known_lags: int


_QUICK, _THOROUGH = _Budget(20_000, 200, 2, 60), _Budget(200_000, 1_000, 10, 400)


def recent_responses(search: Search) -> list[LeakSign]:
    """Return a sign for each predictor that holds an outcome of too few periods earlier."""
    study, folds = search.study, search.folds
    if study.data.time is None or not folds.design.sets_rows_aside:
        return []
    return _signs(search)


def _signs(search: Search) -> list[LeakSign]:
    study, folds = search.study, search.folds
    budget = _THOROUGH if search.budget.thorough else _QUICK
    signs: dict[str, LeakSign] = {}
    for periods, as_lags_count in _periods(study):
        if (ahead := periods_ahead(periods, folds)) is None or ahead < 2:
            continue
        for series, within in _series(search, periods, budget):
            history = _History.of(series, periods, ahead, budget)
            columns = _predictors(search, history.rows)
            for outcome, values in _outcomes(study):
                for name, back in history.matches(values, columns):
                    sign = _sign(study, name, Lag(outcome, ahead), back, within)
                    if not as_lags_count:
                        sign = replace(sign, strength="clear", known_lag=None, periods_back=None)
                    signs.setdefault(sign.columns[0], sign)
    return list(signs.values())


def _periods(study: Study) -> Iterator[tuple[Integers, bool]]:
    """Yield each row's period, and whether ``lag()`` and the folds count in those periods.

    Distinct times include those that only dropped rows hold. They also serve where they are finer
    than the folds' calendar, as the months of a year are.
    """
    data, every = study.data, Rolling.nearest_to(study.scheme).every
    assert data.time is not None
    distinct, times = rank_values(data.time)
    if every is not None:
        periods = calendar_periods(distinct, data.time_zone, every)
        yield (periods - periods[0])[times], True
        if np.diff(periods).all():
            return
    if study.dropped.total:
        every_time = read_time(study.table, str(data.roles.time))[0]
        times = np.searchsorted(rank_values(every_time[~np.isnan(every_time)])[0], distinct)[times]
    yield times, every is None


def _series(search: Search, periods: Integers, budget: _Budget) -> Iterator[tuple[Integers, str]]:
    """Yield each way to tell the rows' series apart: by the group, or by a column that does."""
    data = search.data
    group = np.zeros(len(data), dtype=np.intp) if data.group is None else data.group
    yield group, f" in the same {data.roles.group!r}" if data.roles.group else ""
    busiest = np.flatnonzero(periods == np.bincount(periods).argmax())[: budget.history]
    if len(np.unique(group[busiest])) == len(busiest):
        return
    sample, tried = search.sample, 0
    for name, is_label in zip(sample.names, sample.whole, strict=True):
        if not is_label or name in data.roles.columns().values() or tried == budget.series:
            continue
        pairs = np.nan_to_num(search.read([name], busiest)[0][0]) + 1j * group[busiest]
        if len(np.unique(pairs)) == len(busiest):
            tried += 1
            labels = search.table.column(name).gather(data.features.rows).hash().to_numpy()
            yield (
                np.unique(labels + group.astype(np.uint64), return_inverse=True)[1],
                f" in the same {name!r}",
            )


def _predictors(search: Search, rows: Integers) -> dict[str, Vector]:
    """Return the models' columns at some rows, with labels as numbers where they can be classes."""
    study, columns = search.study, {}
    checked = {study.data.roles.response, *study.extra_columns.outcomes}
    for name, column in list(study.data.features.columns.items())[: search.budget.columns]:
        if name in study.extra_columns.lags and study.extra_columns.lags[name].column in checked:
            continue
        if (values := _as_numbers(column[rows], study.data.classes)) is not None:
            columns[name] = values
    return columns


def _as_numbers(column: Column, classes: tuple[str, ...]) -> Vector | None:
    if not isinstance(column, Factor):
        return column
    if not set(classes) & set(column.levels):
        return None
    positions = [classes.index(level) if level in classes else np.nan for level in column.levels]
    return np.asarray(np.array([*positions, np.nan])[column.codes])


def _outcomes(study: Study) -> Iterator[tuple[str, Vector]]:
    """Yield each outcome that a column could be a lag of, with its name."""
    data = study.data
    yield data.roles.response, data.totals
    if data.features.exposure is not None:
        yield data.roles.response, data.response
    for name in sorted(study.extra_columns.outcomes):
        if not isinstance(values := data.markers[name], Factor):
            yield name, values


@dataclass(frozen=True, eq=False)
class _History:
    """Some ``rows``, and the way to their series' outcomes at each of some ``lags``.

    The ``kept`` rows fall in ``cells``, one for each series and period. ``earlier`` has shape
    (lags, rows), and holds a cell, or -1 where that period has none.
    """

    ahead: int
    lags: Integers
    rows: Integers
    kept: Integers
    cells: Integers
    earlier: Integers

    @classmethod
    def of(cls, series: Integers, periods: Integers, ahead: int, budget: _Budget) -> "_History":
        span = int(periods.max()) + 1
        keys = series.astype(np.int64) * span + periods
        kept = np.arange(len(keys))
        if len(keys) > budget.history:  # Whole series, or the latest periods of one.
            step = len(keys) // budget.history + 1
            kept = np.flatnonzero(keys >= np.quantile(keys[::step], 1 - 1 / step, method="lower"))
        distinct, cells = np.unique(keys[kept], return_inverse=True)
        rows = np.random.default_rng(0).permutation(kept)[: budget.rows]
        lags = np.union1d(np.arange(min(ahead, _MOST_LAGS)), ahead + np.arange(budget.known_lags))
        lags = lags[lags < span]
        wanted = keys[rows] - lags[:, None]
        nearest = np.searchsorted(distinct, wanted)
        is_there = (distinct[nearest] == wanted) & (periods[rows] >= lags[:, None])
        enough = is_there.sum(axis=1) >= max(_FEWEST_PAIRS, int(_PAIRED_SHARE * len(rows)))
        return cls(ahead, lags[enough], rows, kept, cells, np.where(is_there, nearest, -1)[enough])

    @cached_property
    def recent(self) -> Integers:
        """Which of the lags are too short to be known."""
        return np.flatnonzero((self.lags > 0) & (self.lags < self.ahead))

    def matches(
        self, outcome: Vector, columns: dict[str, Vector]
    ) -> Iterator[tuple[str, int | None]]:
        """Yield each column that leaks, with its lag; None if it mixes several."""
        if not (len(self.recent) and columns):
            return
        means = totals_by(self.cells, outcome[self.kept]) / np.bincount(self.cells)
        past = np.append(means, np.nan)[self.earlier]
        scales: list[Callable[[Matrix], Matrix]] = [np.asarray]
        if means.min() >= 0:
            scales += [np.log1p, np.sqrt, *([np.log] if means.min() > 0 else [])]
        values = np.array(list(columns.values()))
        alike = np.max(
            [_correlations(values, scale(past[self.recent])) for scale in scales], axis=0
        )
        mixed = self._mixtures(past, values)
        for name, column, correlations, is_mixed in zip(columns, values, alike, mixed, strict=True):
            suspected = scales if correlations.max() > _SUSPECT_CORRELATION else []
            back = next(
                filter(None, (self._copied_lag(scale(past), column) for scale in suspected)), None
            )
            if back is not None or is_mixed:
                yield name, back

    def _copied_lag(self, past: Matrix, column: Vector) -> int | None:
        """Return the recent lag of which the column is all but a copy, if there is one."""
        misfits = _misfits(past, column)
        closest = self.recent[misfits[self.recent].argmin()]
        known = np.delete(misfits, self.recent).min(initial=1.0)
        seen = past[closest, ~np.isnan(past[closest] + column)]
        # A flag for the period after each spike follows the spikes, and nothing else.
        is_fine = len(np.unique(column)) >= min(len(np.unique(seen)), _FEWEST_MOVES)
        is_copy = _CLOSER * misfits[closest] + _ROUNDING < known
        return int(self.lags[closest]) if is_copy and is_fine and _moves(seen) else None

    def _mixtures(self, past: Matrix, values: Matrix) -> list[bool]:
        """Return which columns are sums of lags that need a recent one, as a moving average is."""
        known = np.flatnonzero(self.lags >= self.ahead)
        low, high = np.nanquantile(past[0], _USUAL_RANGE)
        if high > low:  # Each lag would otherwise fit the one row in which it holds a spike.
            past = np.where(np.abs(past - low) > _SPIKE * (high - low), np.nan, past)
        for count in _MIXED_LAGS:  # No fewer known lags than recent ones, so that the test is fair.
            recent, earlier = past[self.recent[:count]], past[known[:count]]
            rows = ~np.isnan(np.vstack([recent, earlier])).any(axis=0)
            fewest_rows = _ROWS_PER_LAG * (len(recent) + count) + _FEWEST_PAIRS
            if len(earlier) == count and rows.sum() >= fewest_rows:
                break
        else:
            return [False] * len(values)
        values = values[:, rows]
        values = np.where(np.isnan(values).any(axis=1, keepdims=True), 0.0, values)
        with_recent, without = (
            _unexplained(values, np.vstack([first, earlier])[:, rows])
            for first in (recent, past[:1])
        )
        is_fine = np.array([len(np.unique(column)) >= _FEWEST_MOVES for column in values])
        is_telling = (is_fine | (with_recent < _ROUNDING)) & [*map(_moves, values)]
        return list((_CLOSER * with_recent + _ROUNDING < without) & is_telling)


def _moves(values: Vector) -> bool:
    """Return whether enough values differ from the commonest for a match to mean anything."""
    commonest = np.unique(values, return_counts=True)[1].max(initial=0)
    return bool(len(values) - commonest >= _FEWEST_MOVES)


def _centred(lines: Matrix) -> Matrix:
    """Return each line less its mean, with zero where it is unknown."""
    known = ~np.isnan(lines)
    filled = np.where(known, lines, 0.0)
    means = filled.sum(axis=-1, keepdims=True) / known.sum(axis=-1, keepdims=True)
    return np.where(known, filled - means, 0.0)


def _correlations(columns: Matrix, past: Matrix) -> Matrix:
    """Return the size of each column's correlation with each lag, where both are known."""
    x, y, has_x, has_y = _centred(columns), _centred(past), ~np.isnan(columns), ~np.isnan(past)
    pairs, sum_x, sum_y = (1.0 * has_x) @ has_y.T, x @ has_y.T, has_x @ y.T
    spread_x, spread_y = (x * x) @ has_y.T - sum_x**2 / pairs, has_x @ (y * y).T - sum_y**2 / pairs
    return np.nan_to_num(np.abs(x @ y.T - sum_x * sum_y / pairs) / np.sqrt(spread_x * spread_y))


def _misfits(past: Matrix, column: Vector) -> Vector:
    """Return the share of the column's spread that a line in each lag leaves.

    Sizes are summed, not squares, so that one spike in both series proves nothing.
    """
    unknown = np.isnan(past + column)
    x, y = (_centred(np.where(unknown, np.nan, series)) for series in (past, column))
    slopes = np.nan_to_num((x * y).sum(axis=1) / (x * x).sum(axis=1))
    shares = np.abs(y - slopes[:, None] * x).sum(axis=1) / np.abs(y).sum(axis=1)
    return np.where(np.isnan(shares) | ((~unknown).sum(axis=1) < _FEWEST_PAIRS), 1.0, shares)


def _unexplained(columns: Matrix, lags: Matrix) -> Vector:
    """Return the share of each column's spread that least squares on some lags leaves."""
    x, y = _centred(lags).T, _centred(columns).T
    residuals = y - x @ np.linalg.lstsq(x, y)[0]
    return np.asarray(np.abs(residuals).sum(axis=0) / np.abs(y).sum(axis=0))


def _sign(study: Study, name: str, known: Lag, back: int | None, within: str) -> LeakSign:
    outcome, ahead = known.column, known.periods
    what = f"is made from the latest values of {outcome!r}{within}"
    if back is not None:
        what = f"follows from {outcome!r} of {counted(back, 'period')} earlier{within}"
    evidence = f"{name!r} {what}, but these folds forecast up to {ahead:,} periods ahead."
    scheme, lag = Rolling.nearest_to(study.scheme), study.extra_columns.lags.get(name)
    # Without a stated horizon, the user may mean to forecast one period at a time.
    is_stated = (scheme.horizon or 1) + scheme.gap > 1
    return LeakSign(
        "recent_response",
        (name if lag is None else lag.column,),
        evidence,
        "definite" if is_stated else "clear",
        known_lag=known,
        periods_back=back or 1,
    )
