"""The bootstrap: train on rows or groups drawn with replacement, and score those left out."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from outfold.arrays import Integers, Mask
from outfold.data.dataset import Dataset
from outfold.errors import SplitError, counted
from outfold.folds.assign import Units
from outfold.folds.folds import Folds, Partition
from outfold.folds.scheme import Scheme
from outfold.folds.shuffled import require_count
from outfold.threads import map_threads

MOST_RESAMPLES = 10_000


@dataclass(frozen=True, eq=False)
class Resamples(Partition):
    """Each row's unit, and the ``times`` that each resample drew each unit."""

    times: Integers = field(kw_only=True)

    def train(self, fold: int) -> Integers:
        return np.repeat(np.arange(len(self.labels)), self.times[fold][self.labels])

    def held_out(self, fold: int) -> Integers:
        return np.flatnonzero(self.times[fold][self.labels] == 0)

    def cells(self, folds: Integers) -> tuple[Integers, Integers, Mask]:
        return self.labels, self.times[folds], self.times[folds] == 0


@dataclass(frozen=True)
class Bootstrap(Scheme):
    """So many resamples of the rows or, where there are groups, of the groups."""

    resamples: int = 200
    seed: int | None = None

    def __post_init__(self) -> None:
        require_count(self.resamples, "The number of resamples", 2, MOST_RESAMPLES)
        require_count(self.seed or 0, "seed", 0)

    def __str__(self) -> str:
        return f"bootstrap({self.resamples}{'' if self.seed is None else f', seed={self.seed}'})"

    def least_entries(self, rows: int) -> int:
        return rows * self.resamples // 3

    def realise(self, data: Dataset, seed: int) -> Folds:
        units, seed = Units.of(data), seed if self.seed is None else self.seed
        if units.count < 3:
            raise SplitError(
                f"Cannot resample: {units.source} only {counted(units.count, units.noun)}. Use "
                "more data."
            )

        def draw(resample: int) -> Integers:
            rng = np.random.default_rng([seed, resample])
            while (
                times := np.bincount(
                    rng.integers(0, units.count, units.count), minlength=units.count
                )
            ).all():
                pass  # A resample that leaves nothing out has nothing to score.
            return times.astype(np.uint8)

        times = np.array(map_threads(draw, range(self.resamples), self.resamples * units.count))
        partition = Resamples(units.spread(np.arange(units.count)), self.resamples, times=times)
        return Folds((partition,), "bootstrap", str(self), seed)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.resamples
