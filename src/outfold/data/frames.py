"""Frames and arrays from other libraries, in and out."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from outfold.base.errors import DataError, list_some
from outfold.base.threads import refuse_broken_fork
from outfold.data.columns import is_text, to_column
from outfold.data.files.reading import read_table
from outfold.data.names import unused_name
from outfold.data.stored_types import interpret
from outfold.data.table import Table, copy_of, take_ownership
from outfold.data.to_polars import (
    as_array,
    from_arrow,
    is_pandas,
    is_unordered_category,
    to_series,
    without_stray_text,
)
from outfold.options.reading import ReadOptions

FrameKind: TypeAlias = Literal["polars", "pandas", "pyarrow"]

# Larger tables share the caller's memory, and are fingerprinted instead.
_MOST_BYTES_COPIED = 64 * 2**20
# Editing a polars frame never reaches its memory: only editing an array that it was made from does.
_MOST_POLARS_BYTES_COPIED = 4 * 2**20


def frame_kind(data: object) -> FrameKind:
    """Return the kind of frame in which results go back to the owner of ``data``."""
    if is_pandas(data):
        return "pandas"
    return "pyarrow" if type(data).__module__.startswith("pyarrow") else "polars"


def export_frame(frame: pl.DataFrame, kind: FrameKind) -> Any:
    """Return ``frame`` as the given kind."""
    if kind == "pandas":
        import pandas

        return pandas.DataFrame({series.name: series.to_numpy() for series in frame})
    return frame.to_arrow() if kind == "pyarrow" else frame


def load_table(data: Any, options: ReadOptions | None = None) -> Table:
    """Return a path, frame, mapping of columns or matrix as a table that later edits cannot reach.

    A large table may still share the caller's memory; its ``require_unchanged`` detects edits.
    """
    if isinstance(data, Table):
        return data
    refuse_broken_fork()
    options = options or ReadOptions()
    if isinstance(data, str | PathLike):
        return read_table(Path(data), options)
    table = interpret(view_table(data), options)
    if _is_copied_by_loading(data):
        return table
    is_polars = isinstance(data, pl.DataFrame | pl.LazyFrame)
    limit = _MOST_POLARS_BYTES_COPIED if is_polars else _MOST_BYTES_COPIED
    holder = data.copy(deep=False) if is_pandas(data) else None
    frame, shared = take_ownership(table.frame, limit, holder)
    return replace(table, frame=frame, shared=shared)


def _is_copied_by_loading(data: object) -> bool:
    """Return whether the data is laid out by rows, so that taking its columns copies them."""
    if isinstance(data, np.ndarray):
        return data.ndim == 2 and len(data) > 1 and data.strides[0] != data.itemsize
    return isinstance(data, list)


def view_table(data: Any) -> Table:
    """Return a frame, mapping of columns or matrix in its stored types, sharing its memory."""
    if isinstance(data, Table):
        return data
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    if isinstance(data, pl.DataFrame):
        return Table(data)
    if is_pandas(data):
        return _from_columns((data.to_frame() if data.ndim == 1 else data).items())
    if hasattr(data, "__arrow_c_stream__"):
        _require_distinct(getattr(data, "column_names", ()))
        return from_arrow(data)
    if isinstance(data, list) and data and all(isinstance(row, dict) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        data = {name: [row.get(name) for row in data] for name in names}
    if isinstance(data, dict):
        return _from_columns(data.items())
    if isinstance(data, np.ndarray | list):
        return _from_array(as_array(data))
    raise DataError(
        f"Cannot read data of type {type(data).__name__}. Pass a path, a pandas, polars or Arrow "
        "table, or a dense NumPy array."
    )


def _from_columns(columns: Iterable[tuple[object, Any]]) -> Table:
    named = [(str(name), values) for name, values in columns]
    _require_distinct(name for name, _ in named)
    converted = [to_series(name, values) for name, values in named]
    if len(lengths := {len(series) for series in converted}) > 1:
        raise DataError(
            f"The columns have different lengths: {list_some(sorted(lengths))}. "
            "Give each one value per row."
        )
    unordered = frozenset(name for name, values in named if is_unordered_category(values))
    mixed = {}
    for (name, values), series in zip(named, converted, strict=True):
        if is_text(series) and (typed := without_stray_text(values)) is not None:
            mixed[name] = typed
    return Table(pl.DataFrame(converted), unordered=unordered, mixed=mixed)


def _from_array(array: Any) -> Table:
    if array.dtype.names:
        table = _from_columns((name, array[name]) for name in array.dtype.names)
    elif array.ndim in (1, 2):
        table = _from_columns((f"x{j}", column) for j, column in enumerate(np.atleast_2d(array.T)))
    else:
        raise DataError(f"The data has shape {array.shape}. Pass a matrix of rows by columns.")
    return replace(table, matrix_width=table.frame.width)


def _require_distinct(names: Iterable[str]) -> None:
    if repeated := sorted(name for name, count in Counter(names).items() if count > 1):
        raise DataError(f"Several columns are named {list_some(repeated)}. Rename them.")


def require_same_index(name: str, values: Any, source: Any) -> None:
    """Refuse a pandas Series whose rows are not those of ``source``, in the same order."""
    if is_pandas(values) and is_pandas(source) and not values.index.equals(source.index):
        raise DataError(
            f"The pandas Series given as {name} has a different index from the data, so its values "
            "might pair with the wrong rows. Reindex it to match, or pass .to_numpy()."
        )


def name_of(values: Any) -> str | None:
    """Return the name that a series, or a frame of one column, bears."""
    columns = getattr(values, "columns", ())
    name = next(iter(columns)) if len(columns) == 1 else getattr(values, "name", None)
    return None if name is None or name == "" else str(name)


def load_values(table: Table, source: Any, name: str, values: Any) -> Table:
    """Return values that pair with the table's rows by position, as a table of one column."""
    require_same_index(name, values, source)
    loaded = interpret(_from_columns([(name, values)]), ReadOptions())
    series = loaded.frame.to_series()
    if len(series) != table.frame.height:
        raise DataError(
            f"{name} has {len(series):,} values, but the data has {table.frame.height:,} rows. "
            "Give one value per row."
        )
    return replace(loaded, frame=copy_of(series).to_frame())


def attach(table: Table, source: Any, name: str, values: Any) -> tuple[Table, str]:
    """Return the table with one more column, paired by position, and that column's name.

    Values that are one of the table's own columns are not added again: the copy would be left
    among the predictors.
    """
    loaded = load_values(table, source, name, values)
    for known in (name_of(values), name):
        if known in table.frame.columns and same_values(table.column(known), loaded.column(name)):
            return table, known
    return add_column(table, loaded)


def add_column(table: Table, loaded: Table) -> tuple[Table, str]:
    """Return the table with the one column of ``loaded``, under a name that was not taken."""
    wanted = loaded.frame.columns[0]
    name = unused_name(wanted, table.frame.columns)
    faults = dict(table.faults)
    if wanted in loaded.faults:
        faults[name] = loaded.faults[wanted]
    frame = table.frame.hstack([loaded.column(wanted).alias(name)])
    return replace(table, frame=frame, faults=faults), name


def same_values(first: pl.Series, second: pl.Series) -> bool:
    """Return whether two columns hold the same values, in whatever types."""
    pair = (first, second)
    if all(series.dtype.is_numeric() or series.dtype == pl.Boolean for series in pair):
        if pl.Float32 in (first.dtype, second.dtype):
            first, second = (series.cast(pl.Float32) for series in pair)
        return np.array_equal(
            np.asarray(to_column(first)), np.asarray(to_column(second)), equal_nan=True
        )
    if any(series.dtype == pl.Object or series.dtype.is_nested() for series in pair):
        return False
    if any(map(is_text, pair)):
        comparable = all(is_text(series) or series.dtype.is_integer() for series in pair)
        return comparable and first.cast(pl.String).equals(second.cast(pl.String))
    return first.dtype == second.dtype and first.equals(second)
