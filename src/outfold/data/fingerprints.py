"""Recognising data again: a hash of a whole table, and a sketch of the rows that a model saw."""

import base64
import hashlib
import json
import zlib
from collections.abc import Sequence
from dataclasses import replace
from math import sqrt
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Vector, uniform
from outfold.base.errors import DataError
from outfold.data.columns import EXACT_IN_A_FLOAT, Column, Factor, is_text, sorted_factor, to_column
from outfold.data.files.reading import user_path
from outfold.data.frames import load_table
from outfold.data.table import Table, replace_columns
from outfold.options.reading import ReadOptions

MOST_COLUMNS = 12
"""Of a model's predictors. So many tell rows apart, and more would only take longer."""
_SIZE = 96  # Distinct rows, which make under 1,000 characters: one cell of a spreadsheet.
_ODD = 0x2545F4914F6CDD1D  # Multiplying by an odd number wraps around, and loses no bits.
_FEWEST_MATCHES = 5  # Fewer may be coincidences, however distinct the training rows were.
_SURE = 4  # Standard errors. A false alarm would refuse honest rows, so it must be very rare.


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


def sketch_rows(columns: Sequence[Column], response: Vector) -> str:
    """Return a short text by which a model knows its training rows, in any order and any file.

    It lists the rows whose hashes are lowest, which is the same random sample of any table that
    holds them. Rows with the usual response are left out: a policy without a claim may look the
    same in two years, and still be a new observation.
    """
    keys = _keys(response)
    usual = int(np.partition(keys, len(keys) // 2)[len(keys) // 2])  # A majority has the middle.
    hashes, counts = _lowest(columns, keys, usual)
    numbers = np.concatenate([[len(keys), usual], hashes[:_SIZE], counts[:_SIZE]])
    return base64.b32encode(zlib.compress(numbers.astype("<u4").tobytes())).decode()


def share_seen(sketch: str, columns: Sequence[Column], response: Vector) -> float:
    """Return about what share of some rows are among the sketched ones; 0 unless that is sure.

    A fresh row is unlike every sketched one about as often as those were unlike each other (Good
    and Turing's estimate). The share is that of such rows which fail to turn up.

    >>> x, y = np.random.default_rng(0).normal(size=(2, 600))
    >>> sketch = sketch_rows([x[:400]], y[:400])
    >>> [share_seen(sketch, [x[rows]], y[rows]) for rows in (slice(200), slice(400, None))]
    [1.0, 0.0]
    """
    numbers = np.frombuffer(zlib.decompress(base64.b32decode(sketch)), "<u4").astype(np.int64)
    (rows, usual), (old, old_counts) = numbers[:2], numbers[2:].reshape(2, -1)
    new, counts = _lowest(columns, _keys(response), usual)
    if len(old) == _SIZE:
        new, counts = new[new <= old[-1]], counts[new <= old[-1]]
    if rows == len(response) and np.array_equal([old, old_counts], [new, counts]):
        return 1.0
    is_seen, singles = np.isin(new, old), np.count_nonzero(old_counts == 1)
    if not singles or is_seen.sum() < _FEWEST_MATCHES:
        return 0.0
    chance = singles / (old_counts.sum() + 1)
    expected = chance * counts.sum()
    share = 1 - counts[~is_seen].sum() / expected
    error = sqrt((1 - chance) * (1 / expected + 1 / singles))
    return float(share) if share > _SURE * error else 0.0


def _lowest(columns: Sequence[Column], response: Integers, usual: int) -> tuple[Integers, Integers]:
    """Return the distinct hashes of the rows with an unusual response, in order, with counts."""
    rows = np.flatnonzero(response != usual)
    combined = response[rows].astype(np.int64)
    for column in columns:
        combined *= _ODD
        combined += _keys(column[rows])
    return np.unique((uniform(combined) * 2**32).astype(np.uint32), return_counts=True)


def _keys(column: Column) -> Integers:
    """Return 32 bits for each value. A number keeps seven digits, which any kind of file holds."""
    if isinstance(column, Factor):
        of_level = [zlib.crc32(level.encode(errors="replace")) for level in column.levels]
        return np.array([*of_level, 0])[column.codes]
    with np.errstate(over="ignore"):
        rounded = column.astype(np.float32) + np.float32(0)  # Adding 0 takes the sign off -0.
    rounded[np.isnan(rounded)] = np.nan
    return rounded.view(np.uint32)
