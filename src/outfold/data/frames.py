"""Frames and arrays from other libraries, in and out."""

import sys
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from outfold.data.files import ReadOptions, read_table
from outfold.data.table import Table
from outfold.errors import DataError, list_some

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
        return Table(pl.DataFrame(data))
    if isinstance(data, dict):
        columns = [_to_series(str(name), values) for name, values in data.items()]
        if len(lengths := {len(series) for series in columns}) > 1:
            raise DataError(
                f"The columns have different lengths: {list_some(sorted(lengths))}. "
                "Give each one value per row."
            )
        return Table(pl.DataFrame(columns))
    if isinstance(data, np.ndarray | list):
        return Table(_from_array(np.asarray(data)))
    raise DataError(
        f"Cannot read data of type {type(data).__name__}. Pass a path, a pandas, polars or Arrow "
        "table, or a dense NumPy array."
    )


def attach(table: Table, source: Any, name: str, values: Any) -> tuple[Table, str]:
    """Return the table with one more column, paired by position, and that column's name."""
    if _is_pandas(values) and _is_pandas(source) and not values.index.equals(source.index):
        raise DataError(
            f"The pandas Series given as {name} has a different index from the data, so its values "
            "might pair with the wrong rows. Reindex it to match, or pass .to_numpy()."
        )
    while name in table.frame.columns:
        name += "_"
    series = _to_series(name, values)
    if len(series) != table.frame.height:
        raise DataError(
            f"{name} has {len(series):,} values, but the data has {table.frame.height:,} rows. "
            "Give one value per row."
        )
    return replace(table, frame=table.frame.hstack([series])), name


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


def _from_pandas(frame: Any) -> pl.DataFrame:
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        repeated = {name for name in names if names.count(name) > 1}
        raise DataError(f"Several columns are named {list_some(sorted(repeated))}. Rename them.")
    return pl.DataFrame([_from_pandas_series(str(name), series) for name, series in frame.items()])


def _from_pandas_series(name: str, series: Any) -> pl.Series:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufmM":
        return _to_series(name, series.to_numpy())
    # Going through the distinct values needs no pyarrow, and converts each value once.
    codes, distinct = series.factorize()
    values = _from_objects(name, distinct.tolist())
    if values.dtype == pl.String or str(series.dtype) == "category":
        values = values.cast(pl.String).cast(pl.Categorical(pl.Categories.random()))
    return values.gather(pl.Series(codes).replace(-1, None))


def _from_objects(name: str, values: list[Any]) -> pl.Series:
    return pl.Series(name, [None if v != v else v for v in values], strict=False)


def _to_series(name: str, values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values.alias(name)
    if _is_pandas(values) and values.ndim == 1:
        return _from_pandas_series(name, values)
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise DataError(f"{name} has shape {array.shape}. Give one value per row.")
    if array.dtype.kind == "O":
        return _from_objects(name, array.tolist())
    if array.dtype.kind in "mM":
        array = array.astype(f"{array.dtype.kind}8[us]")
    return pl.Series(name, array)
