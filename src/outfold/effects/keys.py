"""A column's values in the type that the data had them in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from outfold.arrays import Vector
from outfold.data.columns import (
    MICROSECONDS_PER_DAY,
    MISSING_LEVEL,
    Column,
    Factor,
    date_label,
    number_label,
)

_WHOLE = ("Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32", "UInt64")
_TYPES: dict[str, Any] = {
    name: getattr(pl, name)
    for name in (*_WHOLE, "Float32", "Float64", "Boolean", "Date", "Datetime", "Duration", "Time")
} | {"String": pl.String, "Categorical": pl.Categorical, "Enum": pl.Enum}


@dataclass(frozen=True)
class KeyType:
    """A column's type by polars' ``name`` for it, with any time ``unit`` and ``zone``."""

    name: str = "Float64"
    unit: str | None = None
    zone: str | None = None

    def __post_init__(self) -> None:
        if self.name not in _TYPES:
            raise ValueError(f"There is no type {self.name!r}.")

    @classmethod
    def of(cls, kind: pl.DataType) -> "KeyType":
        """Return the type, or else the nearest that can be stored."""
        name = type(kind).__name__
        if name not in _TYPES:
            return cls("Float64" if kind.is_numeric() else "String")
        return cls(name, getattr(kind, "time_unit", None), getattr(kind, "time_zone", None))

    @property
    def is_date(self) -> bool:
        """Whether its numbers count days since 1970."""
        return self.name in ("Date", "Datetime")

    def holding(self, value: float) -> "KeyType":
        """Return this type, or a wider one if it cannot hold the value.

        >>> [KeyType("Int8").holding(value).name for value in (3, 3.5, 200)]
        ['Int8', 'Float64', 'Int64']
        """
        if np.isnan(value):
            return self
        if self.name == "Time" and not 0 <= value < 1:
            return KeyType()
        if self.name == "Date" and value % 1:
            return KeyType("Datetime", "us")
        if self.name not in (*_WHOLE, "Boolean"):
            return self
        for name in (self.name, "Int64"):
            if pl.Series([float(value)]).cast(_TYPES[name], strict=False).item() == value:
                return KeyType(name)
        return KeyType()

    def series(self, column: Column) -> pl.Series:
        """Return the values in this type, with null where they are missing."""
        if not isinstance(column, Factor):
            return self._numbers(column)
        levels = [None if level == MISSING_LEVEL else level for level in column.levels]
        labels = pl.Series(levels, dtype=pl.String)
        if self.name == "Enum":
            labels = labels.cast(pl.Enum(column.order or labels.drop_nulls()))
        elif self.name in ("Categorical", "Int64", "Float64"):  # Categories may be numbers.
            labels = labels.cast(_TYPES[self.name])
        return labels.gather(column.codes.astype(np.int64))

    def edges(self, edges: Vector) -> pl.Series:
        """Return the ends of bands, in this type if it can hold them."""
        known = edges[~np.isnan(edges)]
        if self.name in (*_WHOLE, "Boolean"):
            return KeyType("Int64" if (known % 1 == 0).all() else "Float64").series(edges)
        return self.series(np.floor(edges) if self.name == "Date" else edges)

    def _numbers(self, values: Vector) -> pl.Series:
        if self.name == "Date":
            return pl.Series(values, nan_to_null=True).cast(pl.Int32).cast(pl.Date)
        if self.name == "Time":  # Its numbers are shares of a day, and polars counts nanoseconds.
            ticks = pl.Series(1_000 * np.round(values * MICROSECONDS_PER_DAY), nan_to_null=True)
            return ticks.cast(pl.Int64).cast(pl.Time)
        if self.name not in ("Datetime", "Duration"):
            kind = pl.Float64 if self.name in ("String", "Categorical", "Enum") else None
            return pl.Series(values, nan_to_null=True).cast(kind or _TYPES[self.name])
        ticks = pl.Series(np.round(values * MICROSECONDS_PER_DAY), nan_to_null=True).cast(pl.Int64)
        zone = (self.zone,) if self.name == "Datetime" else ()
        return ticks.cast(_TYPES[self.name]("us", *zone)).cast(_TYPES[self.name](self.unit, *zone))

    def labels(self, values: Vector, digits: int = 15) -> list[str]:
        """Return some of its numbers as text."""
        return [self._label(value, digits) for value in values.tolist()]

    def _label(self, value: float, digits: int) -> str:
        if np.isnan(value):
            return MISSING_LEVEL
        if self.name == "Time" and 0 <= value < 1:
            return str(self._numbers(np.array([value])).item())
        if self.name == "Boolean" and value in (0, 1):
            return "true" if value else "false"
        return date_label(value) if self.is_date else number_label(float(f"{value:.{digits}g}"))
