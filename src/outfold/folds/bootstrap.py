"""The bootstrap: train on rows or groups drawn with replacement, and score those left out."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from outfold.base.arrays import Counts, Integers, Mask
from outfold.base.errors import SplitError, counted
from outfold.base.threads import map_threads
from outfold.data.dataset import Dataset
from outfold.folds.design import RESAMPLES
from outfold.folds.folds import Folds, Partition
from outfold.folds.scheme import SamplingUnits, Scheme
from outfold.folds.shuffled import require_count

MOST_RESAMPLES = 10_000
"""Bounds the table of draws, which takes a byte for each resample and unit."""


@dataclass(frozen=True, eq=False)
class Resamples(Partition):
    """Each row's unit, and the ``times`` that each resample drew each unit."""

    times: Integers = field(kw_only=True)
    of_rows: bool = field(kw_only=True)
    """Whether the units are the rows, in order."""

    def times_trained(self, fold: int) -> Counts:
        times: Counts = self.times[fold]
        return times if self.of_rows else times.take(self.labels)

    def take(self, rows: Integers) -> Self:
        return replace(super().take(rows), of_rows=False)

    def train(self, fold: int) -> Integers:
        return np.repeat(np.arange(len(self.labels)), self.times_trained(fold))

    def held_out(self, fold: int) -> Integers:
        return np.flatnonzero(self.times_trained(fold) == 0)

    def cells(self, folds: Integers) -> tuple[Integers, Integers, Mask]:
        return self.labels, self.times[folds], self.times[folds] == 0


@dataclass(frozen=True)
class Bootstrap(Scheme):
    """So many resamples of the rows or, where there are groups, of the groups."""

    resamples: int = 200
    seed: int | None = None

    design = RESAMPLES

    def __post_init__(self) -> None:
        require_count(self.resamples, "The number of resamples", 2, MOST_RESAMPLES)
        require_count(self.seed or 0, "seed", 0)

    def __str__(self) -> str:
        return f"bootstrap({self.resamples}{'' if self.seed is None else f', seed={self.seed}'})"

    @property
    def is_drawn(self) -> bool:
        return True

    def least_entries(self, rows: int) -> int:
        return rows * self.resamples // 3  # A resample leaves out about 1 / e of the rows.

    def realise(self, data: Dataset, seed: int) -> Folds:
        units, seed = SamplingUnits.of(data), seed if self.seed is None else self.seed
        if units.count < 3:
            raise SplitError(
                f"Cannot resample: {units.source} only {counted(units.count, units.noun)}. Use "
                "more data."
            )

        def draw(resample: int) -> Integers:
            rng = np.random.default_rng([seed, resample])
            while True:
                drawn = rng.integers(0, units.count, units.count)
                times = np.bincount(drawn, minlength=units.count)
                if not times.all():  # A resample that leaves nothing out has nothing to score.
                    return times.astype(np.uint8)

        times = np.array(map_threads(draw, range(self.resamples), self.resamples * units.count))
        labels = units.spread(np.arange(units.count))
        of_rows = np.array_equal(labels, np.arange(len(labels)))
        partition = Resamples(labels, self.resamples, times=times, of_rows=of_rows)
        return Folds((partition,), RESAMPLES, str(self), seed)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.resamples
