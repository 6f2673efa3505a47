"""Frames and arrays from other libraries, in and out."""

import sys
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from outfold.data.columns import number_label
from outfold.data.files import read_table
from outfold.data.table import Table
from outfold.errors import DataError, list_some
from outfold.options.reading import ReadOptions

FrameKind: TypeAlias = Literal["polars", "pandas", "pyarrow"]


def frame_kind(data: object) -> FrameKind:
    """Return the kind of frame in which results go back to the owner of ``data``."""
    if _is_pandas(data):
        return "pandas"
    return "pyarrow" if type(data).__module__.startswith("pyarrow") else "polars"


def export_frame(frame: pl.DataFrame, kind: FrameKind) -> Any:
    """Return ``frame`` as the given kind."""
    if kind == "pandas":
        import pandas

        return pandas.DataFrame({series.name: series.to_numpy() for series in frame})
    return frame.to_arrow() if kind == "pyarrow" else frame


def load_table(data: Any, options: ReadOptions | None = None) -> Table:
    """Return a path, frame, mapping of columns or matrix as a table."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | PathLike):
        return read_table(Path(data), options or ReadOptions())
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    if isinstance(data, pl.DataFrame):
        return Table(data)
    if _is_pandas(data):
        return Table(_from_pandas(data.to_frame() if data.ndim == 1 else data))
    if hasattr(data, "__arrow_c_stream__"):
        _require_distinct(getattr(data, "column_names", ()))
        return Table(pl.DataFrame(data))
    if isinstance(data, list) and data and all(isinstance(row, dict) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        data = {name: [row.get(name) for row in data] for name in names}
    if isinstance(data, dict):
        columns = [_to_series(str(name), values) for name, values in data.items()]
        if len(lengths := {len(series) for series in columns}) > 1:
            raise DataError(
                f"The columns have different lengths: {list_some(sorted(lengths))}. "
                "Give each one value per row."
            )
        return Table(pl.DataFrame(columns))
    if isinstance(data, np.ndarray | list):
        return Table(_from_array(_as_array(data)))
    raise DataError(
        f"Cannot read data of type {type(data).__name__}. Pass a path, a pandas, polars or Arrow "
        "table, or a dense NumPy array."
    )


def level_label(value: Any) -> str:
    """Return the text by which a Python value is known as a level or a class."""
    return number_label(float(value)) if isinstance(value, float | np.floating) else str(value)


def require_same_index(name: str, values: Any, source: Any) -> None:
    """Refuse a pandas Series whose rows are not those of ``source``, in the same order."""
    if _is_pandas(values) and _is_pandas(source) and not values.index.equals(source.index):
        raise DataError(
            f"The pandas Series given as {name} has a different index from the data, so its values "
            "might pair with the wrong rows. Reindex it to match, or pass .to_numpy()."
        )


def attach(table: Table, source: Any, name: str, values: Any) -> tuple[Table, str]:
    """Return the table with one more column, paired by position, and that column's name.

    Values that are one of the table's own columns are not added again: the copy would be left
    among the predictors.
    """
    require_same_index(name, values, source)
    series = _to_series(name, values)
    for own in (getattr(values, "name", None), name):
        known = isinstance(own, str) and own in table.frame.columns
        if known and _same_values(table.column(str(own)), series.alias("")):
            return table, str(own)
    while name in table.frame.columns:
        name += "_"
    if len(series) != table.frame.height:
        raise DataError(
            f"{name} has {len(series):,} values, but the data has {table.frame.height:,} rows. "
            "Give one value per row."
        )
    return replace(table, frame=table.frame.hstack([series.alias(name)])), name


def _same_values(first: pl.Series, second: pl.Series) -> bool:
    if first.dtype.is_numeric() and second.dtype.is_numeric():
        return first.cast(pl.Float64).equals(second.cast(pl.Float64))
    if any(own.dtype == pl.Object or own.dtype.is_nested() for own in (first, second)):
        return False
    if any(isinstance(own.dtype, pl.Categorical | pl.Enum) for own in (first, second)):
        return first.cast(pl.String).equals(second.cast(pl.String))
    return first.equals(second)


def _is_pandas(data: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.DataFrame | pandas.Series)


def _from_array(array: Any) -> pl.DataFrame:
    if array.dtype.names:
        return pl.DataFrame([_to_series(name, array[name]) for name in array.dtype.names])
    if array.ndim not in (1, 2):
        raise DataError(f"The data has shape {array.shape}. Pass a matrix of rows by columns.")
    columns = np.atleast_2d(array.T)
    return pl.DataFrame([_to_series(f"x{j}", column) for j, column in enumerate(columns)])


def _require_distinct(names: Iterable[str]) -> None:
    if repeated := sorted(name for name, count in Counter(names).items() if count > 1):
        raise DataError(f"Several columns are named {list_some(repeated)}. Rename them.")


def _from_pandas(frame: Any) -> pl.DataFrame:
    _require_distinct(map(str, frame.columns))
    return pl.DataFrame([_to_series(str(name), series) for name, series in frame.items()])


def _from_pandas_series(series: Any) -> pl.Series:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufmM":
        return _from_vector(series.to_numpy())
    if str(series.dtype).startswith("period"):
        return _from_vector(series.dt.start_time.to_numpy())
    try:  # Going through the distinct values needs no pyarrow, and converts each value once.
        codes, distinct = series.factorize()
    except (TypeError, NotImplementedError):  # Lists, say. Only a study that uses them is refused.
        return pl.Series([None] * len(series), dtype=pl.Object)
    if str(series.dtype) == "category":
        values = pl.Series([level_label(level) for level in distinct.tolist()], dtype=pl.String)
    else:
        values = _from_objects(distinct.tolist())
    if values.dtype == pl.String:
        values = values.cast(pl.Categorical(pl.Categories.random()))
    return values.gather(pl.Series(codes).replace(-1, None))


def _from_objects(values: list[Any]) -> pl.Series:
    pandas = sys.modules.get("pandas")
    if not all(isinstance(value, Hashable) for value in values):
        return pl.Series([None] * len(values), dtype=pl.Object)
    values = [None if (pandas and v is pandas.NA) or v != v else v for v in values]
    values = [v.item() if isinstance(v, np.number | np.bool_ | np.str_) else v for v in values]
    series = pl.Series(values, strict=False)
    lost = series.null_count() > sum(value is None for value in values)
    if lost or series.dtype == pl.Object or series.dtype.is_nested():  # Intervals, UUIDs, tuples.
        return pl.Series([None if v is None else level_label(v) for v in values], dtype=pl.String)
    return series


def _from_vector(array: Any) -> pl.Series:
    if array.dtype.kind == "O":
        return _from_objects(array.tolist())
    if array.dtype.kind in "mM":
        array = array.astype(f"{array.dtype.kind}8[us]")
    elif array.dtype.kind == "S":
        array = array.astype(str)
    return pl.Series(array.astype(np.float64) if array.dtype == np.longdouble else array)


def _as_array(values: Any) -> Any:
    """Return an array in which numbers stay numbers beside text, and masked cells are missing."""
    if isinstance(values, np.ma.MaskedArray):
        return np.asarray(values.tolist(), dtype=object)
    if not isinstance(values, list | tuple):
        return np.asarray(values)
    if len(widths := {len(row) for row in values if isinstance(row, list | tuple)}) > 1:
        raise DataError(
            f"The rows have different lengths: {list_some(sorted(widths))}. "
            "Give each one value per column."
        )
    return np.asarray(values, dtype=object)


def _to_series(name: str, values: Any) -> pl.Series:
    """Return one column. It is named last, as polars reads a name like ``^a.*$`` as a pattern."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if _is_pandas(values) and values.ndim == 1:
        return _from_pandas_series(values).alias(name)
    array = _as_array(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise DataError(f"{name} has shape {array.shape}. Give one value per row.")
    return _from_vector(array).alias(name)
