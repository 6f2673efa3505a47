"""A hash of what a table holds, whatever kind of file or frame it came from."""

import hashlib
import json

import numpy as np
import polars as pl

from outfold.data.columns import Factor, to_column
from outfold.errors import DataError

_EXACT_IN_A_FLOAT = 2**53


def content_hash(frame: pl.DataFrame) -> str:
    """Return the SHA-256 of every column's name and values, in row order.

    Saved runs store it, so its definition is part of their format.

    >>> content_hash(pl.DataFrame({"x": [1, 2]})) == content_hash(pl.DataFrame({"x": [1.0, 2.0]}))
    True
    """
    digest = hashlib.sha256()
    for name in sorted(frame.columns):
        series = frame[name]
        if series.dtype.is_integer() and (series.cast(pl.Float64).abs() >= _EXACT_IN_A_FLOAT).any():
            series = series.cast(pl.String)
        try:
            column = to_column(series)
        except DataError:  # No model can read it, so its values cannot matter.
            column = np.empty(0)
        if isinstance(column, Factor):
            levels, values = column.levels, column.codes.astype("<i4")
        else:
            levels, values = (), np.where(np.isnan(column), np.nan, column + 0.0).astype("<f8")
        digest.update(json.dumps([name, len(values), levels]).encode())
        digest.update(values.data)
    return digest.hexdigest()
