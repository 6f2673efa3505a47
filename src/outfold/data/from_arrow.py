"""What polars loses from Arrow and Parquet: offsets, declared levels, and pandas' own marks."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import polars as pl

from outfold.data.from_python import to_series, with_declared_levels
from outfold.data.table import Table, replace_columns
from outfold.data.zones import accepting_offsets, name_zone, names_an_offset

_UNNAMED_INDEX = re.compile(r"__null_dask_index__|__index_level_\d+__")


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
