"""A hash of what a table holds, by which the data of a saved run is recognised."""

import hashlib
import json
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from outfold.base.errors import DataError
from outfold.data.columns import EXACT_IN_A_FLOAT, Column, Factor, is_text, sorted_factor, to_column
from outfold.data.files.reading import user_path
from outfold.data.frames import load_table
from outfold.data.table import Table, replace_columns
from outfold.options.reading import ReadOptions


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


def load_recorded(
    source: Any, options: ReadOptions, sha256: str, file_sha256: str | None
) -> tuple[Table, bool]:
    """Return the table, and whether it is the one that a run recorded by these hashes."""
    table = load_table(source, options)
    if content_hash(table.frame) == sha256:
        return table, True
    # A frame that is saved as Parquet gains its index; Parquet in an early run had kept it.
    without_index = table.without(*table.index_columns)
    if table.index_columns and content_hash(without_index.frame) == sha256:
        return without_index, True
    if table.originals and content_hash(_as_stored(table)) == sha256:
        return table, True
    if not isinstance(source, str | PathLike):
        return table, False
    if table.faults and options.decimal is None and user_path(source).is_file():
        # Release 0.1.0 took 1.250 for a decimal even beside 850.
        with_point = load_table(source, replace(options, decimal="."))
        if content_hash(with_point.frame) == sha256:
            return with_point, True
    return table, file_sha256 is not None and file_sha256 == _file_hash(source)


def _as_stored(table: Table) -> pl.DataFrame:
    return replace_columns(table.frame, table.originals)


def _file_hash(source: str | PathLike[str]) -> str | None:
    if not (path := user_path(source)).is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
