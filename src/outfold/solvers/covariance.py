"""How far a fit's coefficients would move in another sample."""

from dataclasses import dataclass

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.stored import Stored


@dataclass(frozen=True, eq=False)
class Covariance(Stored):
    """The covariance ``matrix`` of a design's coefficients, with ``df`` degrees of freedom.

    ``alone`` is like it, for the directions that one row or group determines by itself, so that
    nothing shows how they vary. ``of_coefficients`` has the standard error of each listed one.
    """

    matrix: Matrix
    alone: Matrix
    inverse: Matrix
    df: float
    of_coefficients: Vector

    def standard_errors(self, contrasts: Matrix) -> Vector:
        """Return the standard error of each row of ``contrasts`` times the coefficients; or NaN."""
        variance, alone, usual = (
            np.vecdot(contrasts @ one, contrasts) for one in (self.matrix, self.alone, self.inverse)
        )
        return np.where(alone > 1e-9 * usual, np.nan, np.sqrt(np.maximum(variance, 0)))
