"""A study's columns, turned back into the polars or pandas types that the user gave."""

from typing import Any

import numpy as np
import polars as pl

from outfold.base.arrays import Vector
from outfold.data.columns import (
    MICROSECONDS_PER_DAY,
    Column,
    Factor,
    level_label,
)


def _microseconds(days: Vector, unit: str) -> Any:
    """Return days as NumPy's timestamps (``unit`` M) or durations (m). NaN becomes NaT."""
    return np.round(days * MICROSECONDS_PER_DAY).astype(f"{unit}8[us]")


def is_whole(values: Vector) -> bool:
    """Return whether every number that is not missing is whole."""
    return not (np.abs(values - np.round(values)) > 0).any()


def labels_of(factor: Factor, missing: Any) -> Any:
    """Return an array of each row's level, with ``missing`` in the gaps."""
    return np.array([*factor.levels, missing], dtype=object)[factor.codes]


def polars_column(column: Column, dtype: Any, *, categorical: bool) -> pl.Series:
    """Return a column in the polars type ``dtype``, if it has one. Gaps are null.

    With ``categorical``, text becomes categories.
    """
    if isinstance(column, Factor):
        return _polars_factor(column, dtype, categorical)
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        instants = pl.Series(_microseconds(column, "M")).dt.replace_time_zone("UTC")
        return instants.dt.convert_time_zone(dtype.time_zone).cast(dtype)
    if isinstance(dtype, pl.Date | pl.Datetime):
        return pl.Series(_microseconds(column, "M")).cast(dtype)
    if isinstance(dtype, pl.Duration):
        return pl.Series(_microseconds(column, "m")).cast(dtype)
    series = pl.Series(column, nan_to_null=True)
    if dtype is None or dtype == pl.Float64:
        return series
    is_counted = dtype.is_integer() or dtype == pl.Boolean
    if dtype.is_float() or (is_counted and is_whole(column)):
        converted = series.cast(dtype, strict=False)
        if converted.null_count() == series.null_count():
            return converted
    return series


def _polars_factor(factor: Factor, dtype: Any, categorical: bool) -> pl.Series:
    series = pl.Series([*factor.levels, None], dtype=pl.String).gather(factor.codes)
    if isinstance(dtype, pl.Enum):
        return series.cast(pl.Enum(list(dict.fromkeys([*dtype.categories, *factor.levels]))))
    if categorical or isinstance(dtype, pl.Categorical):
        return series.cast(pl.Enum(factor.levels))
    return series


def pandas_column(column: Column, dtype: Any, *, categorical: bool, dated: bool) -> Any:
    """Return a column in the pandas type ``dtype``, if it has one.

    With ``categorical``, text becomes categories. ``dated`` numbers are days since 1970.
    """
    import pandas

    if isinstance(column, Factor):
        return _pandas_factor(column, dtype, categorical)
    if dtype is None:
        return pandas.Series(column)
    if dated:
        return _pandas_dates(column, dtype)
    if dtype.kind == "m":
        return pandas.Series(_microseconds(column, "m")).astype(dtype)
    series = pandas.Series(column)
    if dtype.kind == "f":
        return series.astype(dtype)
    takes_gaps = not isinstance(dtype, np.dtype)
    if dtype.kind in "biu" and is_whole(column) and (takes_gaps or not series.hasnans):
        converted = series.astype(dtype)
        if converted.astype(np.float64).equals(series):
            return converted
    return series


def _pandas_dates(days: Vector, dtype: Any) -> Any:
    import pandas

    times = pandas.Series(_microseconds(days, "M"))
    if isinstance(dtype, pandas.PeriodDtype):
        return times.dt.to_period(dtype.freq)
    if getattr(dtype, "tz", None) is not None:
        return times.dt.tz_localize("UTC").dt.tz_convert(dtype.tz).astype(dtype)
    if dtype.kind == "M":
        return times.astype(dtype)
    return times.dt.date if is_whole(days) else times


def _pandas_factor(factor: Factor, dtype: Any, categorical: bool) -> Any:
    import pandas

    if not categorical and not isinstance(dtype, pandas.CategoricalDtype):
        is_text = dtype is not None and pandas.api.types.is_string_dtype(dtype)
        return pandas.Series(labels_of(factor, np.nan), dtype=dtype if is_text else object)
    categories = {level_label(level): level for level in getattr(dtype, "categories", ())}
    for level in factor.levels:
        categories.setdefault(level, level)
    code_of = {level: code for code, level in enumerate(categories)}
    codes = np.array([*(code_of[level] for level in factor.levels), -1])[factor.codes]
    is_ordered = getattr(dtype, "ordered", False)
    return pandas.Categorical.from_codes(codes, list(categories.values()), is_ordered)
