"""Columns of pandas, NumPy, Arrow and plain Python as polars columns, with nothing lost."""

import json
import re
import sys
from collections.abc import Hashable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from importlib.util import find_spec
from numbers import Number
from typing import Any

import numpy as np
import polars as pl

from outfold.base.errors import DataError, list_some
from outfold.data.columns import MISSING_MARKERS, level_label
from outfold.data.dates import accepting_offsets, in_zone_of, name_zone, names_an_offset
from outfold.data.stored_types import FEW_WORDS, may_be_numbers
from outfold.data.table import Table, replace_columns

_UNNAMED_INDEX = re.compile(r"__null_dask_index__|__index_level_\d+__")


def is_pandas(data: object) -> bool:
    """Return whether the data is a pandas frame or series."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.DataFrame | pandas.Series)


def is_unordered_category(values: Any) -> bool:
    """Return whether the values are pandas categories with no level greater than another."""
    return getattr(getattr(values, "dtype", None), "ordered", None) is False


def to_series(name: str, values: Any) -> pl.Series:
    """Return one column. It is named last, as polars reads a name like ``^a.*$`` as a pattern."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if is_pandas(values) and values.ndim == 2 and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if hasattr(values, "factorize"):  # A pandas series, index or array.
        return _from_pandas(sys.modules["pandas"].Series(values, copy=False)).alias(name)
    if hasattr(values, "to_pylist") and hasattr(values, "type"):  # A pyarrow array.
        if getattr(values.type, "ordered", False):
            return with_declared_levels(values).alias(name)
        if str(values.type).startswith(("int64", "uint64", "timestamp")):
            values = values.to_pylist()  # NumPy would lose a zone, or digits beside a gap.
    array = as_array(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise DataError(f"{name} has shape {array.shape}. Give one value per row.")
    return _from_vector(array).alias(name)


def as_array(values: Any) -> Any:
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


def declared_levels(categories: list[Any], codes: pl.Series) -> pl.Series:
    """Return the categories at the codes, as an Enum that keeps their order."""
    labels = [level_label(category) for category in categories]
    return pl.Series(labels, dtype=pl.Enum(list(dict.fromkeys(labels)))).gather(codes)


def with_declared_levels(column: Any) -> pl.Series:
    """Return a pyarrow column of categories as an Enum."""
    import pyarrow

    column = pyarrow.chunked_array(column)
    if pyarrow.types.is_dictionary(column.type):
        whole = column.unify_dictionaries().combine_chunks()
        values = whole.dictionary
        if isinstance(values.type, pyarrow.ExtensionType) and find_spec("pandas"):
            return declared_levels(values.to_pandas().tolist(), pl.Series(whole.indices))
        return declared_levels(values.to_pylist(), pl.Series(whole.indices))
    # Parquet keeps the categories only of text. Others are sorted, as pandas does by default.
    series = pl.Series(column).alias("")
    return declared_levels(series.drop_nulls().unique().sort().to_list(), series.rank("dense") - 1)


def without_stray_text(values: Any) -> pl.Series | None:
    """Return Python numbers, dates or truth values with null for the text among them.

    It is None unless there is such text, and it is too rare, or too like ``n/a``, to be levels.
    """
    if not isinstance(values, list | tuple) and getattr(values, "dtype", None) != np.dtype(object):
        return None
    cells = as_array(values).ravel().tolist()
    kinds = set(map(type, cells))
    if str not in kinds or not any(issubclass(kind, Number | date) for kind in kinds):
        return None
    words = [cell.strip().lower() for cell in cells if isinstance(cell, str)]
    unknown = [word for word in words if word and word not in MISSING_MARKERS]
    if len(set(unknown)) > FEW_WORDS or any(re.search("[0-9]", word) for word in set(unknown)):
        return None
    typed = _from_objects([None if isinstance(cell, str) else cell for cell in cells])
    return typed if typed.count() > len(unknown) and typed.dtype != pl.String else None


def _from_pandas(series: Any) -> pl.Series:
    kind = series.dtype
    if isinstance(kind, np.dtype) and kind.kind in "biufmM":
        return _from_vector(series.to_numpy())
    if str(kind).startswith("period"):
        return _from_vector(series.dt.start_time.to_numpy())
    if str(kind) == "category":
        codes = pl.Series(series.cat.codes.to_numpy()).replace(-1, None)
        return declared_levels(kind.categories.tolist(), codes)
    if getattr(getattr(kind, "pyarrow_dtype", None), "ordered", False):
        return with_declared_levels(series.array.__arrow_array__())
    try:  # Going through the distinct values converts each one once.
        codes, distinct = series.factorize()
    except (TypeError, NotImplementedError):  # Lists, say. Only a study that uses them is refused.
        return pl.Series([None] * len(series), dtype=pl.Object)
    values = _from_objects(distinct.tolist())
    if getattr(kind, "numpy_dtype", None) == np.float32:
        values = values.cast(pl.Float32)
    if values.dtype == pl.String and not may_be_numbers(values):
        values = values.cast(pl.Categorical(pl.Categories.random()))
    return values.gather(pl.Series(codes).replace(-1, None))


def _from_vector(array: Any) -> pl.Series:
    if array.dtype.kind == "O":
        return _from_objects(array.tolist())
    if array.dtype.kind in "mM":
        array = array.astype(f"{array.dtype.kind}8[us]")
    elif array.dtype.kind == "S":
        array = array.astype(str)
    return pl.Series(array.astype(np.float64) if array.dtype == np.longdouble else array)


def _from_objects(values: list[Any]) -> pl.Series:
    """Return Python values in the one type that holds them all, or else as text."""
    pandas = sys.modules.get("pandas")
    if not all(isinstance(value, Hashable) for value in values):
        return pl.Series([None] * len(values), dtype=pl.Object)
    values = [None if (pandas and cell is pandas.NA) or cell != cell else cell for cell in values]
    present = [value for value in values if value is not None]
    if present and all(isinstance(value, np.float32) for value in present):
        return pl.Series(values, dtype=pl.Float32)
    values = [
        cell.item() if isinstance(cell, np.number | np.bool_ | np.str_) else cell for cell in values
    ]
    if present and all(isinstance(value, datetime) and value.tzinfo for value in present):
        return _from_zoned_times(values)
    if any(isinstance(value, Decimal) for value in present):
        values = _without_decimals(values)
    series = pl.Series(values, strict=False)
    lost = series.null_count() > len(values) - len(present)
    if lost or series.dtype == pl.Object or series.dtype.is_nested():  # Intervals, UUIDs, tuples.
        return pl.Series(
            [None if cell is None else level_label(cell) for cell in values], dtype=pl.String
        )
    return series


def _without_decimals(values: list[Any]) -> list[Any]:
    """Return Decimals as floats, which hold any size and precision; whole ones stay exact."""
    numbers = [value for value in values if isinstance(value, Decimal | float)]
    are_whole = all(-1e38 < value < 1e38 and value == int(value) for value in numbers)
    plain = int if are_whole else float
    return [plain(value) if isinstance(value, Decimal) else value for value in values]


def _from_zoned_times(values: list[Any]) -> pl.Series:
    """Return times in their zone. polars would move those with a fixed offset to UTC."""
    utc = pl.Series(
        [time and time.astimezone(UTC) for time in values], dtype=pl.Datetime("us", "UTC")
    )
    names = {getattr(time.tzinfo, "key", None) for time in values if time is not None}
    if len(names) == 1 and (name := names.pop()):
        return utc.dt.convert_time_zone(name)
    minutes = pl.Series([time and time.utcoffset() // timedelta(minutes=1) for time in values])
    if not minutes.abs().max():
        return utc
    return in_zone_of(utc.dt.replace_time_zone(None), minutes)


@dataclass(frozen=True)
class PandasMarks:
    """What pandas notes about a frame that it stores.

    ``categories`` says, for each categorical column, whether it is ordered.
    """

    index: frozenset[str]
    categories: Mapping[str, bool]

    @classmethod
    def read(cls, note: str | bytes | None) -> "PandasMarks":
        """Return the marks in the ``pandas`` entry of a schema's metadata, if it has one."""
        try:
            marks = json.loads(note or "")
            index = [name for name in marks["index_columns"] if isinstance(name, str)]
            categories = {
                column["field_name"]: column["metadata"]["ordered"]
                for column in marks["columns"]
                if column["pandas_type"] == "categorical"
            }
        except (ValueError, KeyError, TypeError):
            return cls(frozenset(), {})
        return cls(frozenset(index), categories)


def from_arrow(data: Any) -> Table:
    """Return an Arrow table, or any other stream of Arrow batches, as a table."""
    is_pyarrow = type(data).__module__.startswith("pyarrow")
    if is_pyarrow and hasattr(data, "read_all"):
        data = data.read_all()
    has_offsets = not is_pyarrow or names_an_offset(str(data.schema))
    with accepting_offsets() if has_offsets else nullcontext():
        frame = pl.DataFrame(data)
    metadata = (data.schema.metadata if is_pyarrow else None) or {}
    marks = PandasMarks.read(metadata.get(b"pandas"))
    dictionaries = {}
    if is_pyarrow:
        dictionaries = {name: data[name] for name in may_declare_levels(frame.schema, marks)}
    return restore(frame, marks, dictionaries)


def may_declare_levels(schema: Mapping[str, pl.DataType], marks: PandasMarks) -> list[str]:
    """Return the columns of which Arrow may know more than polars does."""
    return [
        name
        for name, kind in schema.items()
        if isinstance(kind, pl.Categorical) or (name in marks.categories and kind != pl.Enum)
    ]


def restore(frame: pl.DataFrame, marks: PandasMarks, arrow_columns: Mapping[str, Any]) -> Table:
    """Return the table that was stored. ``arrow_columns`` are those that may declare levels."""
    zoned = {series.name: name_zone(series) for series in frame if series.dtype == pl.Datetime}
    table = Table(replace_columns(frame, zoned) if zoned else frame)
    changed, unordered = {}, set()
    for series in frame:
        if isinstance(series.dtype, pl.BaseExtension):
            changed[series.name] = _from_pandas_periods(series)
    for name, column in arrow_columns.items():
        is_ordered = getattr(column.type, "ordered", False) or marks.categories.get(name, False)
        if is_ordered or name in marks.categories:
            changed[name] = with_declared_levels(column)
            if not is_ordered:
                unordered.add(name)
    table = table.with_columns(changed).without(*_unnamed_index(frame.columns))
    index = marks.index.intersection(table.frame.columns)
    return replace(table, index_columns=index, unordered=frozenset(unordered))


def _unnamed_index(names: Iterable[str]) -> list[str]:
    """Return the columns in which pandas and Dask store an index that has no name."""
    return [name for name in names if _UNNAMED_INDEX.fullmatch(name)]


def _from_pandas_periods(series: pl.Series) -> pl.Series:
    """Return pandas' periods as their first moments, and any other column as it is."""
    kind = series.dtype
    is_period = isinstance(kind, pl.BaseExtension) and kind.ext_name() == "pandas.period"
    if not is_period or find_spec("pandas") is None:
        return series
    import pandas

    frequency = json.loads(kind.ext_metadata())["freq"]  # type: ignore[attr-defined]
    ordinals = series.ext.storage().fill_null(pandas.NaT.value).to_numpy()
    return to_series(series.name, pandas.PeriodIndex.from_ordinals(ordinals, freq=frequency))
