"""An ``X`` that no table can hold: a sparse matrix, or an array of more than two dimensions.

The study's table gets one constant column in its stead, and rows are taken from it by position.
"""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from outfold.data.dataset import Features
from outfold.engine.fitted import Remark
from outfold.errors import DataError

STAND_IN = "(matrix)"


def is_sparse(data: Any) -> bool:
    """Return whether the data is one of SciPy's sparse matrices or arrays."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(data))


def needs_storing(data: Any) -> bool:
    """Return whether the data is an ``X`` that no table can hold."""
    return is_sparse(data) or (isinstance(data, np.ndarray) and data.ndim > 2)


@dataclass(frozen=True, eq=False)
class StoredInputs:
    """The study's own copy of ``X``."""

    matrix: Any

    @classmethod
    def of(cls, data: Any) -> "StoredInputs":
        """Return a copy of the data from which rows can be taken quickly."""
        return cls(data.tocsr(copy=True) if is_sparse(data) else data.copy())

    def stand_in(self) -> pl.DataFrame:
        """Return the table that stands for the matrix."""
        return pl.DataFrame({STAND_IN: np.zeros(self.matrix.shape[0])})

    def features(self) -> Features:
        """Return all rows, such that a model fitted to another matrix predicts these."""
        count = self.matrix.shape[0]
        features = Features({STAND_IN: np.zeros(count)}, np.arange(count))
        features.memo[StoredInputs] = self
        return features

    def make(self, rows: Features) -> tuple[Any, tuple[Remark, ...]]:
        matrix = rows.memo.get(StoredInputs, self).matrix
        if matrix.shape[1:] != self.matrix.shape[1:]:
            raise DataError(
                f"The model was fitted to an X of shape {self.matrix.shape}, and this one has "
                f"shape {matrix.shape}. Pass the same columns, in the same order."
            )
        return matrix[rows.rows], ()
