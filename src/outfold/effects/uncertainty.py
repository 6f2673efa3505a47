"""A fit's covariance in the small form that a saved run keeps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.solvers.covariance import Covariance
from outfold.stats.intervals import quantile

_WIDEST_IN_DOUBLE_PRECISION = 200
_MOST_CELLS = 4_000_000


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """``root @ root.T`` is the covariance, and an interval reaches ``reach`` standard errors out.

    One row or group determines the directions in ``alone`` by itself, so that nothing shows how
    they vary. ``usual`` is each coefficient's variance if the family's is true, to judge them by.
    """

    root: np.ndarray
    alone: np.ndarray
    usual: Vector
    reach: float

    @classmethod
    def of(cls, covariance: Covariance, level: float) -> "Uncertainty":
        """Return the uncertainty for intervals at a level."""
        usual, reach = covariance.inverse.diagonal().copy(), quantile(level, covariance.df)
        return cls(_root(covariance.matrix), _root(covariance.alone), usual, reach)

    def half_widths(self, contrasts: Any) -> Vector:
        """Return that of the interval of each row of a sparse matrix times the coefficients."""
        step, found = _MOST_CELLS // max(len(self.root), 1), []
        for start in range(0, contrasts.shape[0], step):
            some = contrasts[start : start + step]
            variance, alone = (np.square(some @ root).sum(1) for root in (self.root, self.alone))
            is_alone = alone > 1e-9 * (some.power(2) @ self.usual)
            found.append(np.where(is_alone, np.nan, self.reach * np.sqrt(variance)))
        return np.concatenate(found)


def _root(covariance: Matrix) -> np.ndarray:
    """Return a Cholesky factor with a column for each dimension in which anything varies."""
    from scipy.linalg.lapack import dpstrf

    scale = np.sqrt(np.maximum(covariance.diagonal(), 0))
    if not scale.any():
        return np.zeros((len(scale), 0))
    unit = np.where(scale > 0, scale, 1)
    factor, order, rank, _ = dpstrf(covariance / unit / unit[:, None], lower=True)
    root = np.zeros((len(scale), rank))
    root[order - 1] = np.tril(factor)[:, :rank]
    root *= scale[:, None]
    return root if len(root) <= _WIDEST_IN_DOUBLE_PRECISION else root.astype(np.float32)
