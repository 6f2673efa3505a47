"""The delete-a-group jackknife of Busing, Meijer and van der Leeden, for folds of any sizes."""

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.data.dataset import Dataset
from outfold.folds.folds import Folds
from outfold.rows import MemoryRows
from outfold.stats.measures import FoldSizes
from outfold.stats.units import Reader


def jackknife_se(whole: Vector, without: Matrix, sizes: Matrix) -> Vector:
    """Return each parameter's standard error; NaN unless all its estimates are finite.

    ``without`` has a row of estimates for each split, and ``sizes`` a row for each repeat: the
    number of units in each fold. The variance is averaged over repeats.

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


def fold_sizes(folds: Folds, data: Dataset) -> Matrix:
    """Return the number of rows, or of groups, in each fold of each repeat."""
    if data.group is None:
        return np.array(
            [np.bincount(one.labels, minlength=one.count) for one in folds.partitions],
            dtype=np.float64,
        )
    (sizes,) = Reader(MemoryRows(data), folds).over_units(
        (), FoldSizes(folds.partitions[0].count), on_threads=False
    )
    return np.asarray(sizes)


def is_stratified(folds: Folds, data: Dataset) -> bool:
    """Return whether the folds were balanced on the response, which hides its variation.

    Folds made elsewhere are taken to be if their classes are more even than chance allows.
    """
    if folds.stratified or folds.seed is not None or not data.classes or folds.kind == "loo":
        return folds.stratified
    from scipy.special import chdtr

    labels, event = folds.partitions[0].labels, data.response == data.response[0]
    sizes, share = np.bincount(labels), event.mean()
    squares = (np.square(np.bincount(labels, event) - share * sizes) / sizes).sum()
    return bool(chdtr(len(sizes) - 1, squares / (share * (1 - share))) < 0.05)
