"""Stata, SPSS and SAS files, with the dates and times that their display formats declare.

These files hold dates and times as numbers whose display format says what they count.
pyreadstat reports each format. It converts only a few spellings of them, and wraps durations at
midnight, so they are converted here by family.
"""

import io
import re
from collections.abc import Callable, Mapping
from datetime import date
from functools import partial
from math import isfinite
from typing import Any, Literal, TypeAlias

import polars as pl

from outfold.base.errors import DataError
from outfold.data.dates import as_times
from outfold.data.files.formats import Statistical, check_shape
from outfold.data.files.layout import clean_names
from outfold.data.table import ColumnFault, Convention, Table
from outfold.data.value_labels import ValueLabels

Program: TypeAlias = Literal["Stata", "SAS", "SPSS"]
_Reader: TypeAlias = Callable[[pl.Series], pl.Series]

_SECONDS_PER_DAY = 86_400
_UNIX_ORIGIN = date(1970, 1, 1)
_ORIGIN = date(1960, 1, 1)  # Of Stata and SAS.
_SPSS_ORIGIN = date(1582, 10, 14)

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


def _from_counts(counts: pl.Series, origin: date, per_day: int) -> pl.Series:
    """Return the timestamps of counts from an origin."""
    since_1970 = counts - (_UNIX_ORIGIN - origin).days * per_day
    first, last = ((end - _UNIX_ORIGIN).days * per_day for end in (date.min, date.max))
    if len(beyond := counts.filter(~since_1970.is_between(first, last))):
        raise ColumnFault(
            f"is formatted as dates or times, but its number {beyond[0]:.15g} is none. Correct "
            "the value or the format."
        )
    microseconds = since_1970 * (_SECONDS_PER_DAY * 1e6 / per_day)
    return microseconds.round().cast(pl.Int64).cast(pl.Datetime("us"))


def _dates(origin: date, per_day: int) -> _Reader:
    return lambda counts: _from_counts(counts, origin, per_day).dt.date()


def _timestamps(origin: date, per_day: int) -> _Reader:
    return partial(_from_counts, origin=origin, per_day=per_day)


def _clock_part(per_day: int) -> _Reader:
    return lambda counts: _from_counts(counts, _ORIGIN, per_day).dt.time()


def _elapsed(seconds: pl.Series) -> pl.Series:
    return as_times(_from_counts(seconds, _UNIX_ORIGIN, _SECONDS_PER_DAY).dt.epoch("us"))


def _periods(per_year: int, unit: str, length: int) -> _Reader:
    """Return a reader of periods since 1960, each so many of polars' ``unit`` long."""

    def first_days(counts: pl.Series) -> pl.Series:
        _from_counts(counts * (366 / per_year), _ORIGIN, 1)  # Refuses any beyond the calendar.
        whole = pl.lit(counts.floor().cast(pl.Int64))
        year = pl.date(_ORIGIN.year + whole // per_year, 1, 1)
        into_year = (whole % per_year * length).cast(pl.String) + unit
        return pl.select(year.dt.offset_by(into_year)).to_series()

    return first_days


_STATA_PER_DAY = 1000 * _SECONDS_PER_DAY
# The first pattern that fits holds. Those of SAS and SPSS are followed by a width.
_READERS: dict[Program, dict[str, _Reader]] = {
    "Stata": {
        r"%-?t[cC](?:[Hh]{2}|MM|mm|SS|ss|\.s+|[aApP]\.?[mM]\.?|[:._ ])+": _clock_part(
            _STATA_PER_DAY
        ),
        "%-?t[cC].*": _timestamps(_ORIGIN, _STATA_PER_DAY),
        "%-?t?d.*": _dates(_ORIGIN, 1),
        "%-?tw.*": _periods(52, "d", 7),  # Stata's weeks start afresh each 1 January.
        "%-?tm.*": _periods(12, "mo", 1),
        "%-?tq.*": _periods(4, "mo", 3),
        "%-?th.*": _periods(2, "mo", 6),
    },
    "SAS": {
        "DATETIME|DATEAMPM|MDYAMPM|DT(?:DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM[A-Z]*|EURDFDT"
        "|(?:[BE]|IS)8601(?:D[NTXZ]|LX)": _timestamps(_ORIGIN, _SECONDS_PER_DAY),
        "TOD|TIMEAMPM": _clock_part(_SECONDS_PER_DAY),
        "TIME|HHMM|HOUR|MMSS|NLTIM(?:E|AP)|(?:[BE]|IS)8601(?:T[MXZ]|LZ)": _elapsed,
        "DATE|DAY|DOWNAME|JUL(?:DAY|IAN)|MON(?:NAME|TH|YY)|QTRR?|YEAR|YYMON|MINGUO|NENGO"
        "|(?:DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(?:WEEK|WORD)DAT[EX]|WEEKDAY"
        "|(?:YY)?WEEK[UVW]|NLDATE[A-Z]*|EURDF[A-Z]+|(?:[BE]|IS)8601DA": _dates(_ORIGIN, 1),
    },
    "SPSS": {
        "DATETIME|YMDHMS": _timestamps(_SPSS_ORIGIN, _SECONDS_PER_DAY),
        "[DM]?TIME": _elapsed,
        "[AEJS]?DATE|MOYR|QYR|WKYR": _dates(_SPSS_ORIGIN, _SECONDS_PER_DAY),
    },
}


def read_formatted(numbers: pl.Series, display: str, program: Program) -> pl.Series | None:
    """Return the dates or times that numbers stand for; None if their format shows neither.

    >>> read_formatted(pl.Series([721]), "%tmMon_CCYY", "Stata").to_list()
    [datetime.date(2020, 2, 1)]
    """
    name = display if program == "Stata" else display.upper().rstrip("0123456789.")
    for pattern, read in _READERS[program].items():
        if re.fullmatch(pattern, name):
            return read(numbers.alias("").cast(pl.Float64).fill_nan(None))
    return None
