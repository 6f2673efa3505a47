"""Single-precision numbers as the decimals that they stand for.

The nearest float32 to 0.2 is 0.20000000298. Widened bit for bit, it fails ``x <= 0.2``.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from outfold.arrays import Vector, row_blocks

_EXACT_POWERS = 22  # A double holds ten to this power exactly.


def _decimal_scales() -> Vector:
    """Return, by binary exponent, the largest power of ten that leaves floats at most 1 apart.

    It is NaN where that power, or the next, is no exact double of at least 1.
    """
    spacing = 2.0 ** (np.arange(256) - 150.0)
    powers = np.floor(-np.log10(spacing)).astype(int).tolist()
    scales = np.array(
        [10**power if 0 <= power < _EXACT_POWERS else np.nan for power in powers], float
    )
    scales[0] = 1.0  # Zero.
    return scales


_SCALES = _decimal_scales()


def widen(series: pl.Series) -> Vector:
    """Return each value as the double of its shortest decimal spelling, NaN where missing.

    >>> widen(pl.Series([0.2, 1234.56, 1e12, None], dtype=pl.Float32)).tolist()
    [0.2, 1234.56, 1000000000000.0, nan]
    """
    narrow = series.to_numpy()
    if series.dtype != pl.Float32:
        distinct, codes = np.unique(narrow.astype(np.float16), return_inverse=True)
        return np.asarray(distinct.astype(str).astype(np.float64)[codes])
    wide = np.empty(len(narrow))
    for block in row_blocks(len(narrow)):
        wide[block] = _widen_by_rounding(narrow[block])
    is_lost = (np.isnan(wide) & ~np.isnan(narrow)) | ((wide == 0) & (narrow != 0))
    if len(extreme := np.flatnonzero(is_lost)):
        wide[extreme] = pl.Series(narrow[extreme]).cast(pl.String).cast(pl.Float64).to_numpy()
    return wide


def _widen_by_rounding(narrow: NDArray[np.float32]) -> Vector:
    """Return what a trip through text gives, ten times faster; NaN or 0 for extreme values.

    On the coarse grid of decimals, at most one stands for each float. On the next, one always does.
    """
    scale = _SCALES.take((narrow.view(np.uint32) >> 23) & 0xFF)
    scaled = narrow * scale
    coarse = np.rint(scaled) / scale
    fine = np.rint(scaled * 10) / (scale * 10)
    return np.where(coarse.astype(np.float32) == narrow, coarse, fine)
