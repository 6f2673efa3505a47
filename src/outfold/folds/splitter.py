"""Folds from a scikit-learn splitter, or from a list of (train, held out) positions."""

import copy
import inspect
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from outfold.arrays import Integers
from outfold.data.dataset import Dataset
from outfold.errors import SplitError, shorten
from outfold.folds.folds import Folds, Kind, Partition
from outfold.folds.scheme import Scheme
from outfold.folds.shuffled import LeaveOneOut, require_whole_groups

_MOST_LABELS = 2_000_000_000
_TRAIN, _HELD_OUT, _UNUSED = 0, 1, 2


@dataclass(frozen=True, eq=False)
class Splitter(Scheme):
    """Splits made elsewhere. Listed positions count rows of the input."""

    source: Any

    def __str__(self) -> str:
        if not hasattr(self.source, "split"):
            return "given splits"
        return shorten(" ".join(repr(self.source).split()), 80)

    def realise(self, data: Dataset, seed: int) -> Folds:
        name = type(self.source).__name__
        if name == ("LeaveOneOut" if data.group is None else "LeaveOneGroupOut"):
            return LeaveOneOut().realise(data, seed)
        splits = []
        for labels in self._label(data, seed):
            splits.append(labels)
            if len(splits) * len(data) > _MOST_LABELS or len(splits) > 100_000:
                raise SplitError(f"{self} makes too many splits. Use fewer, or folds='loo'.")
        if not splits:
            raise SplitError(f"{self} made no splits. A generator can be used only once.")
        kind: Kind = "kfold"
        if (partitions := _as_repeats(splits)) is None:
            window = np.array([[_TRAIN, _HELD_OUT, _HELD_OUT, _UNUSED]])
            partitions = [Partition(labels, 1, window) for labels in splits]
            kind = "rolling" if _moves_forward(splits, data) else "splits"
            kind = "holdout" if len(splits) == 1 else kind
        for partition in partitions if kind != "rolling" else ():
            used = np.flatnonzero((partition.labels != _UNUSED) | (kind == "kfold"))
            require_whole_groups(data.select(()).take(used), partition.labels[used], str(self))
        return Folds(tuple(partitions), kind, str(self), stratified="Stratified" in name)

    def _label(self, data: Dataset, seed: int) -> Iterator[Integers]:
        try:
            for train, held_out in self._pairs(data, seed):
                labels = np.full(len(data), _UNUSED, dtype=np.int8)
                labels[train], labels[held_out] = _TRAIN, _HELD_OUT
                counts = np.bincount(labels, minlength=2)
                if not counts[:2].all() or (counts[0], counts[1]) != (len(train), len(held_out)):
                    raise SplitError("a split is empty, repeats rows, or trains on held-out rows")
                yield labels
        except (ValueError, IndexError, TypeError) as error:
            raise SplitError(f"Cannot use {self}: {error}. Correct it, or use folds=10.") from None

    def _pairs(self, data: Dataset, seed: int) -> Iterable[tuple[Integers, Integers]]:
        rows, source = data.features.rows, copy.copy(self.source)
        if not hasattr(source, "split") or hasattr(source, "test_fold"):
            pairs = source.split() if hasattr(source, "split") else source
            return ((_positions(a, rows), _positions(b, rows)) for a, b in pairs)
        if getattr(source, "random_state", 0) is None and getattr(source, "shuffle", True):
            source.random_state = seed
        # A splitter for time series goes by position, so it is shown the rows in time order.
        order = np.arange(len(data))
        if data.time is not None and "Time" in type(source).__name__:
            order = np.argsort(data.time, kind="stable")
        arguments = [
            order[:, None],
            data.totals[order],
            None if data.group is None else data.group[order],
        ]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            pairs = source.split(*arguments[: len(inspect.signature(source.split).parameters)])
        return ((order[train], order[held_out]) for train, held_out in pairs)


def _positions(listed: Any, rows: Integers) -> Integers:
    listed = np.asarray(listed)
    listed = np.flatnonzero(listed) if listed.dtype == bool else listed
    return np.asarray(np.searchsorted(rows, listed[np.isin(listed, rows)]))


def _as_repeats(splits: list[Integers]) -> list[Partition] | None:
    partitions, labels, fold = [], np.full(len(splits[0]), -1, dtype=np.int32), 0
    for split in splits:
        held_out = split == _HELD_OUT
        if (split == _UNUSED).any() or (labels[held_out] >= 0).any():
            return None
        labels[held_out], fold = fold, fold + 1
        if labels.min() >= 0:
            partitions.append(Partition(labels, fold))
            labels, fold = np.full_like(labels, -1), 0
    return partitions if fold == 0 and len({p.count for p in partitions}) == 1 else None


def _moves_forward(splits: list[Integers], data: Dataset) -> bool:
    time = np.arange(len(data)) if data.time is None else data.time
    return all(time[s == _TRAIN].max() <= time[s == _HELD_OUT].min() for s in splits)
