"""Stata, SPSS and SAS files, through pyreadstat."""

import io
from collections.abc import Mapping
from typing import Any

import polars as pl

from outfold.data.files.formats import Statistical
from outfold.data.files.layout import clean_names
from outfold.data.files.limits import check_shape
from outfold.data.from_python import declared_levels
from outfold.data.table import ColumnNote, Table
from outfold.errors import DataError

_PROGRAMS = {"dta": "Stata", "sav": "SPSS", "por": "SPSS", "sas7bdat": "SAS", "xport": "SAS"}
_NOTES = {
    "labelled": "Read as ordered categories, by their value labels: {}.",
    "partly": "Read as their codes, since only some values have labels: {}. If a code means "
    "missing, name it with --missing-value.",
}


def read_statistical(data: bytes, kind: Statistical, encoding: str | None) -> Table:
    """Return the file's table. A column whose every value has a label holds those labels."""
    frame, metadata = _read(data, kind, encoding)
    if frame.is_empty():
        raise DataError("It has no rows of data.")
    names = clean_names(frame.columns)
    columns, noted = [], {key: list[str]() for key in _NOTES}
    for name, series in zip(names, frame, strict=True):
        labels = metadata.variable_value_labels.get(series.name)
        if metadata.readstat_variable_types.get(series.name) == "float" and series.dtype.is_float():
            series = series.cast(pl.Float32)  # As stored, so that 0.2 is read as 0.2.
        if labels:
            labelled = _as_labels(series.alias(""), labels)
            noted["partly" if labelled is None else "labelled"].append(name)
            series = series if labelled is None else labelled
        columns.append(series.alias(name))
    notes = [ColumnNote.of(_NOTES[key], names) for key, names in noted.items() if names]
    return Table(pl.DataFrame(columns), notes=tuple(notes))


def _read(data: bytes, kind: Statistical, encoding: str | None) -> tuple[pl.DataFrame, Any]:
    try:
        import pyreadstat
    except ImportError:
        raise DataError(
            f"It is in {_PROGRAMS[kind]} format, which needs pyreadstat. Install that with "
            "pip install 'outfold[readstat]', or save the table as CSV."
        ) from None
    read = getattr(pyreadstat, f"read_{kind}")
    keywords = {"output_format": "polars"} | (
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


def _as_labels(codes: pl.Series, labels: Mapping[Any, str]) -> pl.Series | None:
    """Return the labels in the order of their codes; None unless each code has one of its own."""
    is_text = codes.dtype == pl.String
    used = {code: label for code, label in labels.items() if isinstance(code, str) == is_text}
    held = [code for code in codes.drop_nulls().unique() if code != ""]
    if len({used[code] for code in held if code in used}) < len(held) or not held:
        return None
    ordered = sorted(used)
    old = pl.Series(ordered, strict=False).cast(codes.dtype)
    positions = codes.replace_strict(old, pl.Series(range(len(ordered))), default=None)
    return declared_levels([used[code] for code in ordered], positions)
