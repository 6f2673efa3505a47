"""A model's losses on its held-out rows: pooled, and by fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from outfold.arrays import Integers, Matrix, Vector, column_totals, row_blocks
from outfold.data.dataset import Dataset
from outfold.folds.folds import Folds
from outfold.stats.metric import Metric, Observed
from outfold.threads import map_threads


def held_out(data: Dataset, folds: Folds) -> Observed:
    """Return the outcome and weight of every entry, by split. ``folds`` are of these rows.

    In a bootstrap, a row's weight is shared among the resamples that leave it out.
    """
    if folds.exhaustive and folds.repeats == 1:
        return Observed.of(data, folds.partitions[0].labels, folds.count)
    rows, weight = folds.entry_rows, data.weight if data.weighted else None
    if folds.kind == "bootstrap":
        weight = data.weight / np.maximum(folds.times_held_out, 1)
    weights = None if weight is None else _gather(weight, rows)
    return Observed(_gather(data.response, rows), weights, folds.entry_splits, folds.count)


def _gather(values: Vector, rows: Integers) -> Vector:
    """Return ``values[rows]``, with the blocks shared among threads."""
    taken = np.empty(len(rows), values.dtype)
    map_threads(
        lambda at: values.take(rows[at], out=taken[at], mode="clip"),
        row_blocks(len(rows)),
        len(rows),
    )
    return taken


@dataclass(frozen=True, eq=False)
class Score:
    """A metric's mean over all entries and in each split, before ``Metric.finish``.

    A split in which the metric is undefined has no weight.
    """

    mean: float
    by_split: Vector
    weights: Vector
    repeats: int

    @classmethod
    def of(cls, metric: Metric, sums: Matrix, folds: Folds) -> "Score":
        """Return the score, given the metric's sums in each split."""
        with np.errstate(all="ignore"):
            return cls(
                float(metric.mean(column_totals(sums))),
                metric.mean(sums),
                sums[:, -1],
                folds.repeats,
            )

    @classmethod
    def infinite(cls, folds: Folds) -> "Score":
        """Return the score of a candidate that cannot be chosen."""
        return cls(np.inf, np.full(folds.count, np.inf), np.ones(folds.count), folds.repeats)

    @cached_property
    def fold_se(self) -> float | None:
        """The fold-to-fold standard error of ``cv.glmnet``. Repeats do not shrink it."""
        defined = ~np.isnan(self.by_split) & (self.weights > 0)
        count = np.count_nonzero(defined) / self.repeats
        if count < 2 or not self.mean < 1e150:
            return None
        means, weights = self.by_split, self.weights
        if not defined.all():
            means, weights = np.where(defined, means, 0), np.where(defined, weights, 0)
        variance = 0.0
        by_repeat = means.reshape(self.repeats, -1), weights.reshape(self.repeats, -1)
        for mean, weight in zip(*by_repeat, strict=True):
            total = max(weight.sum(), 1e-300)
            variance += float(weight @ np.square(mean - weight @ mean / total) / total)
        return float(np.sqrt(variance / self.repeats / (count - 1)))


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
    return next(index for index, score in enumerate(scores) if score.mean <= limit)
