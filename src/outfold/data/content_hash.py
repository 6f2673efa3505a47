"""A hash of what a table holds, whatever kind of file or frame it came from."""

import hashlib
import json

import numpy as np
import polars as pl

from outfold.data.columns import EXACT_IN_A_FLOAT, Column, Factor, is_text, sorted_factor, to_column
from outfold.errors import DataError


def content_hash(frame: pl.DataFrame) -> str:
    """Return the SHA-256 of every column's name and values, in row order.

    Saved runs store it, so its definition is part of their format.

    >>> content_hash(pl.DataFrame({"x": [1, 2]})) == content_hash(pl.DataFrame({"x": [1.0, 2.0]}))
    True
    """
    digest = hashlib.sha256()
    for name in sorted(frame.columns):
        column = _hashed_values(frame.get_column(name).alias(""))
        if isinstance(column, Factor):
            levels, values = column.levels, column.codes.astype("<i4")
        else:
            levels, values = (), np.where(np.isnan(column), np.nan, column + 0.0).astype("<f8")
        digest.update(json.dumps([name, len(values), levels]).encode())
        digest.update(values.data)
    return digest.hexdigest()


def _hashed_values(series: pl.Series) -> Column:
    """Return values as stored: text in sorted order, blanks and all, and floats bit for bit."""
    is_long = (
        series.dtype.is_integer() and (series.cast(pl.Float64).abs() >= EXACT_IN_A_FLOAT).any()
    )
    if is_long or is_text(series) or series.dtype == pl.Time:
        return sorted_factor(series.cast(pl.String) if is_long else series)
    try:
        return to_column(series.cast(pl.Float64) if series.dtype.is_float() else series)
    except DataError:  # No model can read it, so its values cannot matter.
        return np.empty(0)
