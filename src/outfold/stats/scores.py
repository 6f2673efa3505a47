"""A model's losses on its held-out rows: pooled, and by fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from outfold.arrays import Integers, Vector, totals_by
from outfold.data.dataset import Dataset
from outfold.folds.folds import Folds
from outfold.stats.loss import Loss


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The response and weight of every entry: what all models' predictions are scored against."""

    data: Dataset
    folds: Folds
    loss: Loss
    compiled: bool = False
    """Whether so many losses are to be summed that kernels repay their loading."""

    def by_entry(self, values: Vector) -> Vector:
        """Return a value for each entry, given one for each row."""
        return values if self._one_pass else values[self.folds.entry_rows]

    @property
    def _one_pass(self) -> bool:
        return self.folds.exhaustive and self.folds.repeats == 1

    @property
    def _splits(self) -> Integers:
        """Each entry's split, as narrow as the folds keep it."""
        return self.folds.partitions[0].labels if self._one_pass else self.folds.entry_splits

    @cached_property
    def observed(self) -> Vector:
        """Each entry's response (a rate, under exposure)."""
        return self.by_entry(self.data.response)

    @cached_property
    def weight(self) -> Vector:
        """Each entry's weight."""
        return self.by_entry(self.data.weight)

    @cached_property
    def split_weights(self) -> Vector:
        """Each split's held-out weight."""
        return totals_by(self._splits, self.weight, self.folds.count)

    @cached_property
    def entries_by_split(self) -> list[Integers]:
        """Each split's entries. Meant for folds that are few."""
        splits = self._splits.astype(np.min_scalar_type(self.folds.count))
        ends = np.cumsum(np.bincount(splits))
        return np.split(np.argsort(splits, kind="stable"), ends[:-1])

    def losses(self, predicted: Vector) -> Vector:
        """Return each entry's loss."""
        return self.loss.per_row(self.observed, predicted)

    def score(self, losses: Vector) -> "Score":
        """Return the means of the entries' losses."""
        with np.errstate(over="ignore"):
            totals = self._split_totals(losses)
            mean = float(totals.sum() / self.split_weights.sum())
        return Score(mean, totals / self.split_weights, self)

    def _split_totals(self, losses: Vector) -> Vector:
        if self.compiled:
            from outfold.stats.sum_kernels import split_totals

            weight = self.weight if self.data.weighted else np.empty(0)
            return split_totals(self._splits, losses, weight, self.folds.count)
        weighted = self.weight * losses if self.data.weighted else losses
        return totals_by(self._splits, weighted, self.folds.count)


@dataclass(frozen=True, eq=False)
class Score:
    """The weighted mean loss over all entries and in each split, before any root is taken."""

    mean: float
    by_split: Vector
    held_out: HeldOut

    @cached_property
    def fold_se(self) -> float | None:
        """The fold-to-fold standard error of ``cv.glmnet``. Repeats do not shrink it."""
        repeats = self.held_out.folds.repeats
        means = self.by_split.reshape(repeats, -1)
        if means.shape[1] < 2 or not self.mean < 1e150:
            return None
        shares = self.held_out.split_weights.reshape(repeats, -1)
        shares = shares / shares.sum(axis=1, keepdims=True)
        spread = np.square(means - (shares * means).sum(axis=1, keepdims=True))
        return float(np.sqrt((shares * spread).sum() / repeats / (means.shape[1] - 1)))


def lowest(means: Sequence[float] | Vector) -> int:
    """Return the position of the lowest mean. Of those equal to within rounding, the first wins."""
    values = np.asarray(means)
    return int(np.argmax(values <= values.min() + 1e-11 * abs(values.min())))


def simplest_within_one_se(scores: Sequence[Score]) -> int | None:
    """Return the first of the scores, simplest first, within one standard error of the lowest."""
    best = scores[lowest([score.mean for score in scores])]
    if best.fold_se is None:
        return None
    limit = best.mean + max(best.fold_se, 1e-11 * abs(best.mean))
    return next(place for place, score in enumerate(scores) if score.mean <= limit)
