"""Folds from a scikit-learn splitter, or from a list of (train, held out) positions."""

import copy
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from outfold.base.arrays import Integers
from outfold.base.errors import SplitError, shorten
from outfold.data.columns import compact_codes
from outfold.data.dataset import Dataset
from outfold.folds.design import (
    IN_TIME_ORDER,
    K_FOLDS,
    OVERLAPPING_SPLITS,
    SINGLE_HOLDOUT,
    FoldDesign,
)
from outfold.folds.folds import Folds, Partition
from outfold.folds.rolling import Since
from outfold.folds.scheme import Inputs, Scheme
from outfold.folds.shuffled import LeaveOneOut

_MOST_LABELS = 2_000_000_000
"""Bounds memory: each split takes a byte for every row."""
_MOST_SPLITS = 100_000
"""Ends a generator that would never stop."""
_TRAIN, _HELD_OUT, _UNUSED = 0, 1, 2


@dataclass(frozen=True, eq=False)
class Splitter(Scheme):
    """Splits made elsewhere. Listed positions count rows of the input."""

    source: Any
    inputs: Inputs | None = None

    def __str__(self) -> str:
        if not hasattr(self.source, "split"):
            return "given splits"
        return shorten(" ".join(repr(self.source).split()), 80)

    @property
    def splits_any_rows(self) -> bool:
        return hasattr(self.source, "split") and not hasattr(self.source, "test_fold")

    def seeing(self, inputs: Inputs | None) -> Self:
        """Return the splitter with the way to its arguments.

        scikit-learn's own only count the rows of ``X``. Without the data they are cheap to send to
        a worker, and their fits can be resumed.
        """
        is_sklearns = type(self.source).__module__.startswith("sklearn.")
        return self if is_sklearns else replace(self, inputs=inputs)

    def check_positions(self, rows: int) -> None:
        if self.splits_any_rows:
            return
        if hasattr(self.source, "test_fold"):
            fits = len(self.source.test_fold) == rows
        elif not all(hasattr(pair, "__len__") and len(pair) == 2 for pair in self.source):
            raise SplitError(
                "A list of folds must hold (train, held out) pairs of positions. For a label per "
                "row, put the labels in a column and use folds='column(NAME)'."
            )
        else:
            fits = all(
                _lies_within(np.asarray(side), rows) for pair in self.source for side in pair
            )
        if not fits:
            raise SplitError(
                f"The splits do not match the data's {rows:,} rows. Give positions from 0 to "
                f"{rows - 1:,}, or one value for each row."
            )

    def latest_window(self, data: Dataset) -> Since | None:
        window = getattr(self.source, "max_train_size", None)  # As ``TimeSeriesSplit`` names it.
        return Since.last(window, data) if window else None

    def realise(self, data: Dataset, seed: int) -> Folds:
        name = type(self.source).__name__
        if name == ("LeaveOneOut" if data.group is None else "LeaveOneGroupOut"):
            return LeaveOneOut().realise(data, seed)
        splits = []
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            for labels in self._label(data, seed):
                splits.append(labels)
                if len(splits) * len(data) > _MOST_LABELS or len(splits) > _MOST_SPLITS:
                    raise SplitError(f"{self} makes too many splits. Use fewer, or folds='loo'.")
        if not splits:
            raise SplitError(f"{self} made no splits. A generator can be used only once.")
        design = K_FOLDS
        if (partitions := _as_repeats(splits)) is None:
            window = np.array([[_TRAIN, _HELD_OUT, _HELD_OUT, _UNUSED]])
            partitions = [Partition(labels, 1, window) for labels in splits]
            design = _design_of_splits(splits, data)
        return Folds(tuple(partitions), design, str(self), stratified="Stratified" in name)

    def _label(self, data: Dataset, seed: int) -> Iterator[Integers]:
        """Yield for each split whether each row is trained on, held out or unused."""
        try:
            for train, held_out in self._pairs(data, seed):
                labels = np.full(len(data), _UNUSED, dtype=np.int8)
                labels[train], labels[held_out] = _TRAIN, _HELD_OUT
                counts = np.bincount(labels, minlength=2)
                if not counts[:2].all() or (counts[0], counts[1]) != (len(train), len(held_out)):
                    raise SplitError("a split is empty, repeats rows, or trains on held-out rows")
                yield labels
        except (ValueError, IndexError, TypeError) as error:
            cause = str(error).rstrip(".")
            remedy = "Name the column with group=" if "'groups'" in cause else "Use folds=10"
            raise SplitError(f"Cannot use {self}: {cause}. {remedy}, or correct it.") from None

    def _pairs(self, data: Dataset, seed: int) -> Iterable[tuple[Integers, Integers]]:
        """Return each split's training and held-out rows, as positions in ``data``."""
        rows, source = data.features.rows, copy.copy(self.source)
        if not self.splits_any_rows:
            pairs = source.split() if hasattr(source, "split") else source
            return ((_positions(train, rows), _positions(held, rows)) for train, held in pairs)
        if getattr(source, "random_state", 0) is None and getattr(source, "shuffle", True):
            source.random_state = seed
        if data.time is not None and type(source).__name__ == "TimeSeriesSplit":
            # It goes by position, so it is shown the distinct times in order.
            times = compact_codes(data.time)
            pairs = source.split(np.arange(times.max() + 1))
            return ((_rows_at(times, train), _rows_at(times, held)) for train, held in pairs)
        if self.inputs is None:
            X, y, groups = np.arange(len(data))[:, None], data.totals, data.group
        else:
            X, y, groups = self.inputs(rows)
        # The copies of a resampled row form a group, though the study has none.
        arguments = [X, y, data.group if groups is None else groups]
        return source.split(*arguments[: _argument_count(source.split)])  # type: ignore[no-any-return]


def _argument_count(split: Callable[..., Any]) -> int:
    """Return how many of ``X``, ``y`` and ``groups`` a ``split`` method takes by position."""
    kinds = [parameter.kind for parameter in inspect.signature(split).parameters.values()]
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        return 3
    return sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)


def _rows_at(times: Integers, wanted: Integers) -> Integers:
    return np.flatnonzero(np.isin(times, wanted))


def _lies_within(listed: Any, rows: int) -> bool:
    if listed.dtype == bool:
        return bool(listed.shape == (rows,))
    return not listed.size or (
        listed.dtype.kind in "iu" and 0 <= listed.min() <= listed.max() < rows
    )


def _positions(listed: Any, rows: Integers) -> Integers:
    """Return where the listed rows of the input lie among ``rows``, less any that were dropped."""
    listed = np.asarray(listed)
    listed = np.flatnonzero(listed) if listed.dtype == bool else listed
    return np.asarray(np.searchsorted(rows, listed[np.isin(listed, rows)]))


def _as_repeats(splits: list[Integers]) -> list[Partition] | None:
    """Return the splits as whole repeats of k folds; None if they are not that."""
    partitions, labels, fold = [], np.full(len(splits[0]), -1, dtype=np.int32), 0
    for split in splits:
        held_out = split == _HELD_OUT
        if (split == _UNUSED).any() or (labels[held_out] >= 0).any():
            return None
        labels[held_out], fold = fold, fold + 1
        if labels.min() >= 0:
            partitions.append(Partition(labels, fold))
            labels, fold = np.full_like(labels, -1), 0
    return partitions if fold == 0 and len({repeat.count for repeat in partitions}) == 1 else None


def _design_of_splits(splits: list[Integers], data: Dataset) -> FoldDesign:
    """Return the design of splits that are not repeats of k folds."""
    if len(splits) == 1:
        return SINGLE_HOLDOUT
    time = np.arange(len(data)) if data.time is None else data.time
    if all(time[labels == _TRAIN].max() <= time[labels == _HELD_OUT].min() for labels in splits):
        return IN_TIME_ORDER
    return OVERLAPPING_SPLITS
