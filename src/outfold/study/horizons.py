"""How far ahead folds forecast, and whether a forecaster would have each lag by then."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from outfold.base.arrays import Integers, Vector
from outfold.base.errors import ModelError, SplitError, counted, list_some
from outfold.data.dataset import Dataset
from outfold.folds.folds import Folds
from outfold.folds.rolling import Rolling
from outfold.folds.scheme import Scheme
from outfold.models.lags import Lag


def reach(data: Dataset, folds: Folds) -> int | None:
    """Return how many of the lags' periods ahead the folds forecast; None if they ignore time.

    A split with no origin of its own forecasts from the first period that it does not train on.
    """
    if (windows := folds.origins) is not None:
        return int((windows[:, 3] - windows[:, 1]).max())
    if folds.design.rotates_rows:
        return None
    time, periods, furthest = data.time, data.lag_periods, 0
    assert time is not None
    assert periods is not None
    for split in range(folds.count):
        is_later, scored = time > time[folds.train(split)].max(), folds.held_out(split)
        if not is_later[scored].all():
            return None
        furthest = max(furthest, int(periods[scored].max() - periods[is_later].min()) + 1)
    return furthest


def require_known(lag: Lag, ahead: int | None, scheme: Scheme) -> None:
    """Refuse a lag of an outcome that a forecaster, so far ``ahead``, would not yet have seen."""
    rolling = Rolling.nearest_to(scheme)
    shorter = rolling.reaching(lag.periods)
    if ahead is None:
        raise SplitError(
            f"With {lag.label}, these folds would train on held-out responses. Use --folds "
            f"'{shorter}'."
        )
    if lag.periods < ahead:
        too_long = "horizon"
        if shorter.gap < rolling.gap:
            too_long = "gap" if (rolling.horizon or 1) == 1 else "gap and horizon"
        raise ModelError(
            f"{lag.label} would not be known when the forecast is made: these folds forecast up to "
            f"{ahead:,} periods ahead (gap + horizon). Use {replace(lag, periods=ahead).label}, or "
            f"a shorter {too_long}, as in --folds '{shorter}'."
        )


def describe_short_lags(lags: Sequence[Lag], ahead: int | None) -> str | None:
    """Return a caution on any lags that the folds fill with values from after their origins."""
    if ahead is None or not (short := [lag for lag in lags if lag.periods < ahead]):
        return None
    shortest = min(short, key=lambda lag: lag.periods)
    return (
        f"These folds forecast up to {ahead:,} periods ahead, so the scores take later values of "
        f"{list_some(sorted({lag.column for lag in short}))} as known. With {shortest.label}, the "
        f"final model forecasts only {counted(shortest.periods, 'period')} ahead, unless new rows "
        f"bring those values. If they will not, use {replace(shortest, periods=ahead).label}."
    )


def longest_horizon(folds: Folds) -> int:
    """Return the most periods that one origin scores; 0 if the folds have no origins."""
    windows = folds.origins
    return 0 if windows is None else int((windows[:, 3] - windows[:, 2]).max())


def periods_ahead(periods: Vector | Integers, folds: Folds) -> int | None:
    """Return how far past its training rows any split scores; None if one does not look ahead."""
    if folds.design.rotates_rows:
        return None
    if (windows := folds.origins) is not None and folds.partitions[0].new_groups is None:
        latest = np.full(
            max(int(windows.max()), int(folds.partitions[0].labels.max()) + 1), -np.inf
        )
        np.maximum.at(latest, folds.partitions[0].labels, periods.astype(np.float64))
        latest = np.maximum.accumulate(latest)  # A period with no rows has the one before it.
        return int((latest[windows[:, 3] - 1] - latest[windows[:, 1] - 1]).max())
    furthest = 0
    for split in range(folds.count):
        last, scored = periods[folds.train(split)].max(), periods[folds.held_out(split)]
        if scored.min() <= last:
            return None
        furthest = max(furthest, int(scored.max() - last))
    return furthest
