"""Stata, SPSS and SAS files, through pyreadstat."""

import io
from collections.abc import Mapping
from math import isfinite
from typing import Any

import polars as pl

from outfold.data.files.display_formats import Program, read_formatted
from outfold.data.files.formats import Statistical
from outfold.data.files.layout import clean_names
from outfold.data.files.limits import check_shape
from outfold.data.table import ColumnFault, Convention, Table
from outfold.data.value_labels import ValueLabels
from outfold.errors import DataError

_PROGRAMS: dict[Statistical, Program] = {
    "dta": "Stata",
    "sav": "SPSS",
    "por": "SPSS",
    "sas7bdat": "SAS",
    "xport": "SAS",
}


def read_statistical(data: bytes, kind: Statistical, encoding: str | None) -> Table:
    """Return the file's table. Labelled columns hold their codes, and conventions their labels."""
    frame, metadata = _read(data, kind, encoding)
    if frame.is_empty():
        raise DataError("It has no rows of data.")
    columns, faults, conventions = [], {}, {}
    for name, stored in zip(clean_names(frame.columns), frame, strict=True):
        try:
            series = _as_declared(stored, metadata, _PROGRAMS[kind])
        except ColumnFault as fault:
            series, faults[name] = stored, f"Column {name!r} {fault}"
        if labels := _usable_labels(series, metadata.variable_value_labels.get(stored.name, {})):
            conventions[name] = Convention(labels=labels)
        columns.append(series.alias(name))
    return Table(pl.DataFrame(columns), faults, conventions=conventions)


def _read(data: bytes, kind: Statistical, encoding: str | None) -> tuple[pl.DataFrame, Any]:
    try:
        import pyreadstat
    except ImportError:
        raise DataError(
            f"It is in {_PROGRAMS[kind]} format, which needs pyreadstat. Install that with "
            "pip install 'outfold[readstat]', or save the table as CSV."
        ) from None
    read = getattr(pyreadstat, f"read_{kind}")
    keywords = {"output_format": "polars", "disable_datetime_conversion": True} | (
        {"encoding": encoding} if encoding and kind != "por" else {}
    )
    try:
        header = read(io.BytesIO(data), metadataonly=True, **keywords)[1]
        check_shape(header.number_rows or 0, header.number_columns)
        frame, metadata = read(io.BytesIO(data), **keywords)
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        UnicodeError,
        OverflowError,
    ) as error:
        raise DataError(
            f"It is in {_PROGRAMS[kind]} format, and is damaged or in another encoding ({error}). "
            "Copy it again, or give --encoding."
        ) from None
    return frame, metadata


def _as_declared(stored: pl.Series, metadata: Any, program: Program) -> pl.Series:
    """Return a column in the type that its display format and its storage declare."""
    if not stored.dtype.is_numeric():
        return stored
    display = metadata.original_variable_types.get(stored.name) or ""
    if (times := read_formatted(stored, display, program)) is not None:
        return times
    if metadata.readstat_variable_types.get(stored.name) == "float" and stored.dtype.is_float():
        return stored.cast(pl.Float32)  # As stored, so that 0.2 is read as 0.2.
    return stored


def _usable_labels(codes: pl.Series, labels: Mapping[Any, str]) -> ValueLabels:
    """Return the labels of the column's values. Stata's missing codes, such as .a, are none."""
    if codes.dtype == pl.String:
        return tuple(sorted(pair for pair in labels.items() if isinstance(pair[0], str)))
    if not codes.dtype.is_numeric():
        return ()
    numbers = ((float(code), label) for code, label in labels.items() if not isinstance(code, str))
    return tuple(sorted(pair for pair in numbers if isfinite(pair[0])))
