"""Realised folds, stored as labels and ranges so that leave-one-out takes O(n) memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from outfold.arrays import Integers, Mask
from outfold.solvers.cells import Cells

Kind: TypeAlias = Literal["kfold", "loo", "holdout", "rolling", "splits"]

_BATCH = 32


@dataclass(frozen=True, eq=False)
class Partition:
    """A label for each row, and the folds made from those labels.

    Without ``windows``, fold k holds out label k and trains on the rest. With them, row k gives
    the start and stop of the labels trained on, then of those held out. With ``new_groups``
    (each row's group), a fold scores only the groups that it does not train on.
    """

    labels: Integers
    count: int
    windows: Integers | None = None
    new_groups: Integers | None = None

    def train(self, fold: int) -> Integers:
        """Return the fold's training rows."""
        if self.windows is None:
            return np.flatnonzero(self.labels != fold)
        return self._between(*self.windows[fold, :2])

    def held_out(self, fold: int) -> Integers:
        """Return the fold's held-out rows."""
        if self.windows is None:
            return np.flatnonzero(self.labels == fold)
        rows = self._between(*self.windows[fold, 2:])
        if self.new_groups is None:
            return rows
        return rows[~np.isin(self.new_groups[rows], self.new_groups[self.train(fold)])]

    def _between(self, start: int, stop: int) -> Integers:
        return np.flatnonzero((self.labels >= start) & (self.labels < stop))

    def cells(self, folds: Integers) -> tuple[Integers, Mask, Mask]:
        """Return the coarsest labels for some folds, and which each trains on and holds out."""
        if self.windows is None:
            cell_of = np.full(self.count, len(folds), dtype=np.uint8)
            cell_of[folds] = np.arange(len(folds))
            held = np.eye(len(folds), len(folds) + (len(folds) < self.count), dtype=bool)
            return cell_of[self.labels], ~held, held
        windows = self.windows[folds]
        edges = np.union1d(windows, [0])
        train, held = ((windows[:, [i]] <= edges) & (edges < windows[:, [i + 1]]) for i in (0, 2))
        return np.searchsorted(edges, self.labels, side="right") - 1, train, held


@dataclass(frozen=True, eq=False)
class Batch:
    """Splits that can share passes over the rows. ``held`` marks the cells each one holds out."""

    splits: Integers
    cells: Cells
    held: Mask


@dataclass(frozen=True, eq=False)
class Folds:
    """All the splits of a study, numbered through its partitions.

    Split number ``count`` stands for the fit to all rows. An *entry* is one held-out row of one
    split; out-of-fold predictions have a value per entry.
    """

    partitions: tuple[Partition, ...]
    kind: Kind
    scheme: str
    seed: int | None = None
    stratified: bool = False
    """Whether the response was used to make the folds."""
    names: tuple[str, ...] | None = None
    """The user's label or the period of each fold, where there is one."""

    @cached_property
    def _first_splits(self) -> Integers:
        return np.cumsum([0, *(partition.count for partition in self.partitions)])

    @property
    def count(self) -> int:
        """The number of splits, over all repeats."""
        return int(self._first_splits[-1])

    @property
    def repeats(self) -> int:
        """How many times the scheme was run."""
        return 1 if self.kind in ("splits", "rolling") else len(self.partitions)

    @property
    def exhaustive(self) -> bool:
        """Whether each repeat holds out every row once, and trains on all the others."""
        return self.kind in ("kfold", "loo")

    def repeat_and_fold(self, split: int) -> tuple[int, int]:
        """Return the split's repeat, and its fold within it, both from 0."""
        return divmod(split, self.count // self.repeats)

    def describe(self, split: int) -> str:
        """Return the split's name for a message."""
        if split == self.count:
            return "the fit to all rows"
        repeat, fold = self.repeat_and_fold(split)
        name = f"fold {self.names[fold] if self.names else fold + 1}"
        return f"{name} of repeat {repeat + 1}" if self.repeats > 1 else name

    def _locate(self, split: int) -> tuple[int, int]:
        which = int(np.searchsorted(self._first_splits, split, side="right")) - 1
        return which, split - int(self._first_splits[which])

    def train(self, split: int) -> Integers:
        """Return the split's training rows."""
        which, fold = self._locate(split)
        return self.partitions[which].train(fold)

    def held_out(self, split: int) -> Integers:
        """Return the split's held-out rows, in order."""
        which, fold = self._locate(split)
        return self.partitions[which].held_out(fold)

    def train_counts(self, codes: Integers, count: int) -> Integers:
        """Return, for each split, how many training rows have each of ``count`` codes."""
        if not self.exhaustive:
            trained = (codes[self.train(split)] for split in range(self.count))
            return np.array([np.bincount(own, minlength=count) for own in trained])
        keys = self.entry_splits * count + np.tile(codes, self.repeats)
        held_out = np.bincount(keys, minlength=self.count * count).reshape(-1, count)
        return np.bincount(codes, minlength=count) - held_out

    @property
    def entry_count(self) -> int:
        """The number of entries."""
        if self.exhaustive:
            return len(self.partitions[0].labels) * self.repeats
        return len(self.entry_rows)

    @cached_property
    def entry_rows(self) -> Integers:
        """Each entry's row. Exhaustive folds list every row in order, once for each repeat."""
        if self.exhaustive:
            rows = np.arange(len(self.partitions[0].labels))
            return rows if self.repeats == 1 else np.tile(rows, self.repeats)
        return np.concatenate([self.held_out(split) for split in range(self.count)])

    @cached_property
    def entry_splits(self) -> Integers:
        """Each entry's split."""
        if self.exhaustive and self.repeats == 1:
            return self.partitions[0].labels.astype(np.intp, copy=False)
        if self.exhaustive:
            pairs = zip(self.partitions, self._first_splits, strict=False)
            return np.concatenate([partition.labels + first for partition, first in pairs])
        return np.repeat(np.arange(self.count), [len(self.held_out(s)) for s in range(self.count)])

    def entries(self, split: int, rows: Integers) -> tuple[Integers, Mask | slice]:
        """Return the entries of those ``rows`` that the split holds out, and which rows those are.

        The rows must lie in cells that the split holds out.
        """
        if self.exhaustive:
            return rows + self._locate(split)[0] * len(self.partitions[0].labels), slice(None)
        start, stop = np.searchsorted(self.entry_splits, [split, split + 1])
        at = start + np.searchsorted(self.entry_rows[start : stop - 1], rows)
        scored = self.entry_rows[at] == rows
        return at[scored], scored

    def batches(self, wanted: Mask) -> Iterator[Batch]:
        """Yield the wanted splits in batches. The fit to all rows, if wanted, ends the first."""
        whole = bool(wanted[self.count])
        for partition, first in zip(self.partitions, self._first_splits, strict=False):
            folds = np.flatnonzero(wanted[first : first + partition.count])
            for at in range(0, max(len(folds), whole), _BATCH):
                labels, train, held = partition.cells(folds[at : at + _BATCH])
                splits = folds[at : at + _BATCH] + first
                if whole:
                    everything = np.ones((1, train.shape[1]), dtype=bool)
                    train, held = np.vstack([train, everything]), np.vstack([held, ~everything])
                    splits, whole = np.append(splits, self.count), False
                yield Batch(splits, Cells(labels, train), held)
