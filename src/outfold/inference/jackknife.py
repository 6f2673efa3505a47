"""The delete-a-group jackknife of Busing, Meijer and van der Leeden, for folds of any sizes."""

from collections.abc import Sequence

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.data.dataset import Dataset
from outfold.engine.rows import Rows
from outfold.folds.folds import Folds
from outfold.inference.entries import Entries, EntrySums, UnitValues
from outfold.inference.sums import LossUnits

_TOO_EVEN = 0.05  # The usual level will do, since a false alarm only costs one more set of fits.


def jackknife_se(whole: Vector, without: Matrix, sizes: Matrix) -> Vector:
    """Return each parameter's standard error; NaN unless all its estimates are finite.

    ``without`` has a row of estimates for each split, and ``sizes`` a row for each repeat: the
    number of units in each fold. The variance is averaged over repeats.

    With h_k all the units over those of fold k, the pseudo-values are
    p_k = (h_k - 1) (whole - without_k), and se^2 is the mean of (p_k - sum(p / h))^2 / (h_k - 1).

    >>> y = np.array([1.0, 2.0, 4.0, 9.0])
    >>> means = np.array([[np.delete(y, i).mean()] for i in range(4)])
    >>> se = jackknife_se(np.array([y.mean()]), means, np.ones((1, 4)))
    >>> bool(np.isclose(se[0], y.std(ddof=1) / 2))
    True
    """
    ratio = (sizes.sum(axis=1, keepdims=True) / sizes)[..., None]
    with np.errstate(all="ignore"):
        # Pseudo-values, less the estimate from all rows.
        pseudo = (ratio - 1) * (whole - without.reshape(*sizes.shape, len(whole)))
        pseudo -= (pseudo / ratio).sum(axis=1, keepdims=True)
        se = np.sqrt((pseudo * pseudo / (ratio - 1)).sum(axis=(0, 1)) / sizes.size)
    return np.where(np.isfinite(se), se, np.nan)


def fold_sizes(folds: Folds, rows: Rows) -> Matrix:
    """Return the number of rows, or of groups, in each fold: shape (repeats, folds)."""
    if folds.rule is None and rows.sample.group is None:  # The labels of all rows are at hand.
        return np.array(
            [np.bincount(repeat.labels, minlength=repeat.count) for repeat in folds.partitions],
            dtype=np.float64,
        )
    (sizes,) = EntrySums(rows, folds).over_units(
        (), FoldSizes(folds.partitions[0].count), on_threads=False
    )
    return np.asarray(sizes)


class FoldSizes:
    """Counts the units in each fold of each repeat."""

    def __init__(self, count: int) -> None:
        self.count = count

    def values(self, entries: Entries) -> UnitValues:
        """Return ``UnitMeasure.values``: each row's fold."""
        units = entries.units(slice(None), np.ones(len(entries.data)))
        repeats = entries.folds.partitions
        return units, [lambda: [repeat.labels.astype(np.float64) for repeat in repeats]]

    def summarise(self, model: int, units: LossUnits, totals: Sequence[Vector]) -> Matrix:
        """Return the counts, (repeats, folds)."""
        assert units.weights is not None
        by_repeat = (np.round(total / units.weights).astype(np.intp) for total in totals)
        return np.array(
            [np.bincount(labels, minlength=self.count) for labels in by_repeat], dtype=np.float64
        )


def is_stratified(folds: Folds, data: Dataset) -> bool:
    """Return whether the folds were balanced on the response, which hides its variation.

    Folds made elsewhere are taken to be if their classes are more even than chance allows: a
    chi-squared statistic of one class's counts lies in the lowest 5% of its distribution.
    """
    if (
        folds.stratified
        or folds.seed is not None
        or folds.rule is not None  # Its rows are elsewhere, and cannot be counted here.
        or not data.classes
        or folds.design.leaves_one_out
    ):
        return folds.stratified
    from scipy.special import chdtr

    labels, event = folds.partitions[0].labels, data.response == data.response[0]
    sizes, share = np.bincount(labels), event.mean()
    squares = (np.square(np.bincount(labels, event) - share * sizes) / sizes).sum()
    return bool(chdtr(len(sizes) - 1, squares / (share * (1 - share))) < _TOO_EVEN)
