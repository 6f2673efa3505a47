"""Realised folds, stored as labels and ranges so that leave-one-out takes O(n) memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from outfold.base.arrays import Counts, Integers, Mask, RowIndex
from outfold.base.threads import map_threads
from outfold.data.dataset import Dataset
from outfold.folds.design import ONE_FIT, FoldDesign
from outfold.solvers.matrices.cells import Cells

BATCH = 32
"""The most splits that share one pass over the rows, each with sums of its own."""
HORIZON = "horizon"
"""The name that stands for ``Folds.entry_horizons``, as in ``--by horizon``."""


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

    def times_trained(self, fold: int) -> Counts:
        """Return how often the fold trains on each row."""
        times = np.zeros(len(self.labels), dtype=np.uint8)
        times[self.train(fold)] = 1
        return times

    def held_out(self, fold: int) -> Integers:
        """Return the fold's held-out rows."""
        if self.windows is None:
            return np.flatnonzero(self.labels == fold)
        rows = self._between(*self.windows[fold, 2:])
        if self.new_groups is None:
            return rows
        return rows[~np.isin(self.new_groups[rows], self.new_groups[self.train(fold)])]

    def take(self, rows: Integers) -> Self:
        """Return the partition of some of the rows."""
        groups = None if self.new_groups is None else self.new_groups[rows]
        return replace(self, labels=self.labels[rows], new_groups=groups)

    def _between(self, start: int, stop: int) -> Integers:
        return np.flatnonzero((self.labels >= start) & (self.labels < stop))

    def cells(self, folds: Integers) -> tuple[Integers, Counts, Mask]:
        """Return each row's cell, and the cells that each of ``folds`` trains on and holds out.

        A cell is a set of rows that these folds all treat alike. The shapes are (rows,), and twice
        (folds, cells). If all the partition's folds fit in one batch, each is a cell.
        """
        if self.windows is None and self.count <= BATCH:
            held = np.eye(self.count, dtype=bool)[folds]
            return self.labels, ~held, held
        if self.windows is None:
            cell_of = np.full(self.count, len(folds), dtype=np.uint8)
            cell_of[folds] = np.arange(len(folds))
            held = np.eye(len(folds), len(folds) + (len(folds) < self.count), dtype=bool)
            return cell_of[self.labels], ~held, held
        windows = self.windows[folds]
        edges = np.union1d(windows, [0])
        train, held = ((windows[:, [i]] <= edges) & (edges < windows[:, [i + 1]]) for i in (0, 2))
        return np.searchsorted(edges, self.labels, side="right") - 1, train, held


class FoldRule(ABC):
    """How any rows find their own labels, for folds that are not tied to one table."""

    @abstractmethod
    def apply(self, partition: Partition, data: Dataset, repeat: int) -> Partition:
        """Return the partition of these rows. Some folds may hold none of them."""


@dataclass(frozen=True, eq=False)
class OneCell(FoldRule):
    """The same label for every row."""

    def apply(self, partition: Partition, data: Dataset, repeat: int) -> Partition:
        return replace(partition, labels=np.zeros(len(data), dtype=np.uint8))


@dataclass(frozen=True, eq=False)
class ByPosition(FoldRule):
    """The labels of a table whose rows had these positions in the input."""

    rows: Integers

    def apply(self, partition: Partition, data: Dataset, repeat: int) -> Partition:
        if len(data) == len(self.rows):
            return partition
        return partition.take(np.searchsorted(self.rows, data.features.rows))


@dataclass(frozen=True, eq=False)
class Folds:
    """All the splits of a study, numbered through its partitions.

    Split number ``count`` stands for the fit to all rows. An *entry* is one held-out row of one
    split; out-of-fold predictions have a value per entry.
    """

    partitions: tuple[Partition, ...]
    design: FoldDesign
    scheme: str
    seed: int | None = None
    stratified: bool = False
    """Whether the response was used to make the folds."""
    names: tuple[str, ...] | None = None
    """The user's label or the period of each fold, where there is one."""
    spans: tuple[tuple[str, str], ...] | None = None
    """Under rolling origins, the first and last period that each split scores."""
    rule: FoldRule | None = None

    def on(self, data: Dataset) -> "Folds":
        """Return the folds of some of the rows, such as one partition of a large table."""
        if self.rule is None:
            return self
        partitions = (
            self.rule.apply(partition, data, repeat)
            for repeat, partition in enumerate(self.partitions)
        )
        return replace(self, partitions=tuple(partitions), rule=None)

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
        return len(self.partitions) if self.exhaustive else 1

    @property
    def exhaustive(self) -> bool:
        """Whether each repeat holds out every row once, and trains on all the others."""
        return self.design.exhaustive

    @property
    def origins(self) -> Integers | None:
        """Each split's ``Partition.windows``, if the labels count periods. A splitter's do not."""
        is_by_period = self.design.follows_time and self.names is not None
        return self.partitions[0].windows if is_by_period else None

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

    def locate(self, split: int) -> tuple[int, int]:
        """Return the split's partition, and its fold there."""
        partition = int(np.searchsorted(self._first_splits, split, side="right")) - 1
        return partition, split - int(self._first_splits[partition])

    def train(self, split: int) -> Integers:
        """Return the split's training rows."""
        partition, fold = self.locate(split)
        return self.partitions[partition].train(fold)

    def held_out(self, split: int) -> Integers:
        """Return the split's held-out rows, in order."""
        partition, fold = self.locate(split)
        return self.partitions[partition].held_out(fold)

    def times_trained(self, split: int) -> Counts:
        """Return how often the split trains on each row."""
        partition, fold = self.locate(split)
        return self.partitions[partition].times_trained(fold)

    def training(self, data: Dataset, split: int) -> Dataset:
        """Return the rows that a split trains on. Copies of a resampled row form a group."""
        if split == self.count:
            return data
        rows = self.on(data).train(split)
        train = data.take(rows).as_training()
        if self.design.resamples and data.group is None:
            return replace(train, group=rows)
        return train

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
        return self._entries[0]

    @cached_property
    def _entries(self) -> tuple[Integers, Integers]:
        """Each entry's row, and each split's first entry."""
        work = self.count * len(self.partitions[0].labels)
        rows = map_threads(self.held_out, range(self.count), work)
        return np.concatenate(rows), np.cumsum([0, *map(len, rows)])

    @cached_property
    def times_held_out(self) -> Integers:
        """How many splits hold out each row."""
        return np.bincount(self.entry_rows, minlength=len(self.partitions[0].labels))

    @cached_property
    def entry_splits(self) -> Integers:
        """Each entry's split."""
        if self.exhaustive and self.repeats == 1:
            return self.partitions[0].labels.astype(np.intp, copy=False)
        if self.exhaustive:
            pairs = zip(self.partitions, self._first_splits, strict=False)
            return np.concatenate([partition.labels + first for partition, first in pairs])
        splits = np.arange(self.count, dtype=np.int16 if self.count < 2**15 else np.intp)
        return np.repeat(splits, np.diff(self._entries[1]))

    @property
    def entry_horizons(self) -> Integers | None:
        """Under rolling origins, each entry's period among those that its split scores, from 1."""
        if (windows := self.origins) is None:
            return None
        first_scored = windows[self.entry_splits, 2]
        return np.asarray(self.partitions[0].labels[self.entry_rows] - first_scored + 1)

    def entries(self, split: int) -> tuple[Integers, RowIndex]:
        """Return the split's held-out rows, and their entries."""
        if not self.exhaustive:
            entries = slice(*self._entries[1][split : split + 2].tolist())
            return self.entry_rows[entries], entries
        rows = self.held_out(split)
        return rows, rows + self.locate(split)[0] * len(self.partitions[0].labels)

    def whole_batch(self) -> "Batch":
        """Return the batch of just the fit to all rows."""
        return next(self.batches(np.arange(self.count + 1) == self.count))

    def batches(self, wanted: Mask) -> Iterator["Batch"]:
        """Yield the wanted splits in batches. The fit to all rows, if wanted, ends the first."""
        whole = bool(wanted[self.count])
        for index, (partition, first) in enumerate(
            zip(self.partitions, self._first_splits, strict=False)
        ):
            folds = np.flatnonzero(wanted[first : first + partition.count])
            for start in range(0, max(len(folds), whole), BATCH):
                among = folds[start : start + BATCH]
                _, train, held = partition.take(among[:0]).cells(among)
                splits = among + first
                if whole:
                    train = np.vstack([train, np.ones((1, train.shape[1]), dtype=train.dtype)])
                    held = np.vstack([held, np.zeros((1, train.shape[1]), dtype=bool)])
                    splits, whole = np.append(splits, self.count), False
                yield Batch(self, index, among, splits, train, held)


@dataclass(frozen=True, eq=False)
class Batch:
    """Splits that can share passes over the rows: those of one ``partition``, or all rows.

    The rows fall into the cells that the folds ``among`` need. For each split, ``train`` says how
    often it trains on each cell, and ``held`` whether it holds that cell out.
    """

    folds: Folds
    partition: int
    among: Integers
    splits: Integers
    train: Counts
    held: Mask

    @classmethod
    def of_one_fit(cls, left_out: Mask | None = None) -> "Batch":
        """Return the fit to all rows or, in memory, to all but some. It holds out nothing."""
        if left_out is None or not left_out.any():
            no_labels = Partition(np.zeros(0, dtype=np.uint8), 1)
            return Folds((no_labels,), ONE_FIT, ONE_FIT.title, rule=OneCell()).whole_batch()
        trains_on_label_0 = np.array([[0, 1, 1, 1]])
        partition = Partition(left_out.astype(np.uint8), 1, trains_on_label_0)
        return next(Folds((partition,), ONE_FIT, ONE_FIT.title).batches(np.array([True, False])))

    def cells(self, data: Dataset) -> Cells:
        """Return the cells of some of the rows."""
        partition, rule = self.folds.partitions[self.partition], self.folds.rule
        if rule is not None:
            partition = rule.apply(partition, data, self.partition)
        return Cells(partition.cells(self.among)[0], self.train)

    def take(self, positions: Sequence[int]) -> "Batch":
        """Return some of the splits, on the same cells."""
        kept = list(positions)
        return replace(self, splits=self.splits[kept], train=self.train[kept], held=self.held[kept])
