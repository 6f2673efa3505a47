"""Splits and scorers inside a user's estimator, made to respect groups, time and weights."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from outfold.base.arrays import Integers, Mask, Vector
from outfold.base.errors import FitError, SplitError
from outfold.data.columns import compact_codes, rank_values
from outfold.data.dataset import Dataset
from outfold.engine.learner import Setting
from outfold.learners.external.parts import WEIGHT, is_familiar

RowSplits: TypeAlias = list[tuple[Integers, Integers]]
"""The positions of each split's training and held-out rows."""

_USUAL_SPLITS = 5  # scikit-learn's own default.
_FEW_ROWS = 2_000  # A tenth of fewer would be under 200 rows to stop on.
_CUT_LATITUDE = 3  # To keep groups whole, the watched share may be off by this factor.


class ListedSplits(list[tuple[Integers, Integers]]):
    """Splits that serve as ``cv`` both where a list is expected and where a splitter is."""

    def split(self, *_: Any, **__: Any) -> Iterator[tuple[Integers, Integers]]:
        """Yield each split's training and held-out rows."""
        return iter(self)

    def get_n_splits(self, *_: Any, **__: Any) -> int:
        """Return the number of splits."""
        return len(self)


def usual_share(rows: int) -> float:
    """Return the share of the training rows on which a booster decides when to stop."""
    return 0.2 if rows < _FEW_ROWS else 0.1


def stopping_slice(
    y: Vector,
    group: Integers | None,
    time: Vector | None,
    share: float,
    seed: int,
    *,
    as_classes: bool,
) -> Mask | None:
    """Return about ``share`` of the rows to watch while the others are fitted; None if too few.

    They are the latest rows or, with no times to tell apart, whole groups spread evenly over the
    range of the response. The others keep every class.
    """
    if time is not None and time.min() < time.max():
        watched = _latest(time, group, share)
    else:
        units = np.arange(len(y)) if group is None else rank_values(group)[1]
        watched = _spread_evenly(y, units, share, seed)
    if as_classes:
        watched &= np.isin(y, y[~watched])
    if not watched.any() or np.count_nonzero(~watched) < 2 or np.ptp(y[~watched]) == 0:
        return None
    return watched


def _latest(time: Vector, group: Integers | None, share: float) -> Mask:
    """Cut between two times, where no group is parted if such a cut is near enough."""
    times = compact_codes(time)
    later_shares = 1 - np.cumsum(np.bincount(times))[:-1] / len(times)
    distance = np.abs(np.log(later_shares / share))
    if group is not None:
        groups = rank_values(group)[1]
        last_of_group = np.zeros(groups.max() + 1, dtype=np.intp)
        np.maximum.at(last_of_group, groups, times)
        reach = np.zeros(times.max() + 1, dtype=np.intp)
        np.maximum.at(reach, times, last_of_group[groups])
        is_clean = np.maximum.accumulate(reach)[:-1] <= np.arange(len(distance))
        if (usable := is_clean & (distance < np.log(_CUT_LATITUDE))).any():
            distance = np.where(usable, distance, np.inf)
    return np.asarray(times > distance.argmin())


def _spread_evenly(y: Vector, units: Integers, share: float, seed: int) -> Mask:
    """Return the rows of a systematic sample of the units, in the order of their mean response."""
    means = np.bincount(units, y) / np.bincount(units)
    count = len(means)
    size = min(max(round(share * count), 1), count - 1)
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(count)
    ordered = shuffled[np.argsort(means[shuffled], kind="stable")]
    chosen = np.zeros(count, dtype=bool)
    if size:
        chosen[ordered[((np.arange(size) + rng.random()) * count / size).astype(np.intp)]] = True
    return chosen[units]


def asks_for_groups(splitter: Any) -> bool:
    """Return whether a splitter declares that it reads ``groups``."""
    from sklearn.utils.metadata_routing import get_routing_for_object

    return bool(get_routing_for_object(splitter).consumes("split", ["groups"]))


def follow_roles(
    cv: Any, X: Any, y: Any, rows: Dataset, setting: Setting, *, stratified: bool
) -> RowSplits:
    """Return the splits that an estimator's ``cv`` setting stands for under groups or time.

    A splitter is tried on the rows, then on the distinct times or groups. If it heeds them in
    neither way, only its number of splits is kept.
    """
    if not isinstance(cv, Integral | None):
        if (splits := _if_sound(_split_rows(cv, X, y, rows), rows)) is not None:
            return splits
        is_by_position = hasattr(cv, "split") and "Stratified" not in type(cv).__name__
        if is_by_position and not asks_for_groups(cv):
            try:
                if (splits := _if_sound(_split_units(cv, rows), rows)) is not None:
                    return splits
            except ValueError:  # There are too few times or groups for it.
                pass
    count = int(cv) if isinstance(cv, Integral) else getattr(cv, "n_splits", _USUAL_SPLITS)
    if rows.time is not None:
        return _rolling(rows, setting, count)
    return _by_group(y, np.asarray(rows.group), count, stratified)


def _split_rows(cv: Any, X: Any, y: Any, rows: Dataset) -> Iterable[tuple[Any, Any]]:
    if not hasattr(cv, "split"):
        return list(cv)
    if getattr(cv, "needs_time", False):
        return cv.split(X, y, rows.time)  # type: ignore[no-any-return]
    reads_groups = asks_for_groups(cv) or not is_familiar(cv)
    return cv.split(X, y, rows.group if reads_groups else None)  # type: ignore[no-any-return]


def _split_units(cv: Any, rows: Dataset) -> Iterable[tuple[Integers, Integers]]:
    units = rank_values(np.asarray(rows.group if rows.time is None else rows.time))[1]
    distinct = np.arange(units.max() + 1)
    for train, held_out in cv.split(distinct[:, None], distinct):
        yield np.flatnonzero(np.isin(units, train)), np.flatnonzero(np.isin(units, held_out))


def _if_sound(pairs: Iterable[tuple[Any, Any]], rows: Dataset) -> RowSplits | None:
    """Return the splits if each trains on the past or, with no time, keeps groups whole."""
    splits, positions = [], np.arange(len(rows))
    for train, held_out in pairs:
        try:
            train, held_out = positions[train], positions[held_out]
        except IndexError:  # They were listed for another table.
            return None
        if rows.time is not None:
            is_sound = rows.time[train].max() < rows.time[held_out].min()
        else:
            groups = np.asarray(rows.group)
            is_sound = not np.isin(groups[held_out], groups[train]).any()
        if not is_sound:
            return None
        splits.append((train, held_out))
    return splits


def _rolling(rows: Dataset, setting: Setting, count: int) -> RowSplits:
    scheme = setting.inner.inner(rows, count) or setting.inner
    try:
        folds = scheme.realise(rows, setting.seed)
    except SplitError:
        raise FitError(
            "Its inner splits cannot be made: they follow time, and its training rows span too few "
            "periods. Start later with rolling(min_train=...), lower its gap=, or give "
            "--time a finer column, such as months in place of years."
        ) from None
    return [(folds.train(split), folds.held_out(split)) for split in range(folds.count)]


def _by_group(y: Any, group: Integers, count: int, stratified: bool) -> RowSplits:
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    count = min(count, len(np.unique(group)))
    if count < 2:
        raise FitError(
            "Its inner splits cannot be made: they keep groups whole, and its training rows are "
            "all in one group. Use more folds, or group by a finer column."
        )
    splitter = StratifiedGroupKFold(count) if stratified else GroupKFold(count)
    return [pair for pair in splitter.split(group, y, group) if len(pair[1])]


def scorer_takes_weights(scorer: Any) -> bool:
    """Return whether a scorer, or the name of one, can be given weights."""
    from sklearn.metrics import get_scorer

    scorer = get_scorer(scorer)
    if hasattr(scorer, "set_score_request"):
        return WEIGHT in scorer.get_metadata_routing().score.requests
    return WEIGHT in inspect.signature(scorer).parameters


def weighted_scoring(scoring: Any) -> Any:
    """Return a ``scoring`` setting whose scorers ask for the weights, where they can take them."""
    from sklearn import config_context
    from sklearn.metrics import get_scorer

    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        return {name: weighted_scoring(scorer) for name, scorer in scoring.items()}
    if scoring is None or not scorer_takes_weights(scoring):
        return scoring
    scorer = get_scorer(scoring)
    if not hasattr(scorer, "set_score_request"):
        return _WeightedScorer(scorer)
    requests = scorer.get_metadata_routing().score.requests
    asked = {name: alias for name, alias in requests.items() if alias is not None}
    with config_context(enable_metadata_routing=True):
        return scorer.set_score_request(**asked | {WEIGHT: asked.get(WEIGHT) is not False})


@dataclass(frozen=True)
class _WeightedScorer:
    """A plain function ``(estimator, X, y, sample_weight)``, which routing would pass by."""

    function: Callable[..., Any]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param=WEIGHT, alias=True)
        return request
