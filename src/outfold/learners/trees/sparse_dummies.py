"""Dummies as a sparse matrix, so that a tree's memory does not grow with a factor's levels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.learners.external.inputs import MatrixInputs
from outfold.learners.external.learner import FitInputs
from outfold.learners.trees.units import LARGEST_SINGLE


@dataclass(frozen=True, eq=False)
class SparseDummies:
    """Turns each column of a matrix into so many ``widths``: a dummy for each code, or numbers.

    A sparse matrix cannot hold gaps. So a number with gaps in training becomes two, with its gaps
    below and above all values, and a split may send them either way. Other gaps take the ``fills``.
    """

    is_coded: Mask
    widths: Integers
    fills: Vector

    @classmethod
    def of(cls, training: FitInputs, inputs: MatrixInputs) -> "SparseDummies":
        """Return the dummies of the training rows, whose factors ``inputs`` has coded."""
        X = training.X
        is_coded = np.isin(range(X.shape[1]), inputs.code_columns)
        widths, fills = 1 + np.isnan(X).any(axis=0), np.median(X, axis=0)
        for column in inputs.code_columns:
            widths[column] = np.nanmax(X[:, column], initial=0) + 1
            # An unseen level has each dummy's mean, which a tree reads as 1 only above a half.
            is_majority = np.average(X[:, column] == 0, weights=training.weight) > 0.5
            fills[column] = 0 if is_majority else np.nan
        return cls(is_coded, widths, fills)

    def __call__(self, X: Matrix) -> Any:
        blocks = []
        for column, is_coded, width, fill in zip(
            X.T, self.is_coded, self.widths, self.fills, strict=True
        ):
            gaps = np.isnan(column)
            if is_coded:
                codes = np.where(gaps, fill, column)
                rows = np.flatnonzero(codes < width).astype(np.int32)
                cells = np.ones(len(rows)), (rows, codes[rows].astype(np.int32))
                blocks.append(sparse.csc_array(cells, shape=(len(X), width)))
            else:
                fills = [fill] if width == 1 else [-LARGEST_SINGLE, LARGEST_SINGLE]
                blocks.append(sparse.csc_array(np.where(gaps[:, None], fills, column[:, None])))
        return sparse.hstack(blocks, format="csc", dtype=np.float32)
