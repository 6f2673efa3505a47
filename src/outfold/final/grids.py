"""The points at which terms are shown, in the data's own types, with the training rows at each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Mask, Vector, edges_below
from outfold.base.serialization import Stored
from outfold.data.columns import (
    MICROSECONDS_PER_DAY,
    MISSING_LEVEL,
    Column,
    Factor,
    date_label,
    number_label,
)
from outfold.terms.grid import combined

Kind: TypeAlias = Literal["levels", "values", "steps", "bands"]
Point: TypeAlias = Mapping[str, Column]
"""One value of each column."""

_WHOLE = ("Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32", "UInt64")
_TYPES: dict[str, Any] = {
    name: getattr(pl, name)
    for name in (*_WHOLE, "Float32", "Float64", "Boolean", "Date", "Datetime", "Duration", "Time")
} | {"String": pl.String, "Categorical": pl.Categorical, "Enum": pl.Enum}


@dataclass(frozen=True)
class KeyType(Stored):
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


@dataclass(frozen=True, eq=False)
class Axis(Stored):
    """The ``points`` of one column, in their natural order. One for missing values comes last.

    They are its ``levels``, which may be numbers, or its distinct ``values``. Or else each stands
    for the values up to one of the ``edges``: ``steps`` within which a term does not change, or
    ``bands`` within which it changes little. ``bounds`` are the training rows' least and greatest.
    """

    column: str
    kind: Kind
    points: Column
    key_type: KeyType
    edges: Vector | None = None
    bounds: tuple[float, float] | None = None
    is_whole: bool = False

    def __len__(self) -> int:
        return len(self.points)

    @property
    def has_gap(self) -> bool:
        """Whether its last point stands for the rows that lack a number."""
        return not isinstance(self.points, Factor) and bool(np.isnan(self.points[-1]))

    def locate(self, column: Column) -> Integers:
        """Return the point of each value, or -1 if there is none."""
        if isinstance(self.points, Factor):
            assert isinstance(column, Factor)
            position = {level: index for index, level in enumerate(self.points.labels())}
            point_of_level = [position.get(level, -1) for level in (*column.levels, MISSING_LEVEL)]
            return np.array(point_of_level)[column.codes]
        values = np.asarray(column)
        gap = len(self) - 1 if self.has_gap else -1
        if self.edges is not None:
            return np.where(np.isnan(values), gap, edges_below(self.edges, values))
        numbers = self.points[: len(self) - self.has_gap]
        nearest = np.minimum(edges_below(numbers, values), len(self) - 1)
        return np.where(
            self.points[nearest] == values, nearest, np.where(np.isnan(values), gap, -1)
        )

    def through(self, value: Column) -> "Axis":
        """Return the axis with this one value standing for its band."""
        if self.edges is None:
            return self
        points = np.array(self.points)
        points[self.locate(value)] = np.asarray(value)
        return replace(self, points=points)

    def ends(self) -> tuple[Vector, Vector]:
        """Return what each band lies above and goes up to; NaN where it is open, or is no band."""
        assert self.edges is not None
        blank = np.full(1 + self.has_gap, np.nan)
        return np.concatenate([[np.nan], self.edges, blank[1:]]), np.append(self.edges, blank)

    def ends_in_range(self) -> tuple[Vector, Vector]:
        """Return ``ends``, with the outer bands cut at the training rows' bounds."""
        assert self.bounds is not None
        above, up_to = self.ends()
        low, high = self.bounds
        count = len(self) - self.has_gap
        above[0], up_to[count - 1] = low, high
        return np.clip(above, low, high), np.clip(up_to, low, high)

    def labels(self) -> list[str]:
        """Return each point in words."""
        if isinstance(self.points, Factor):
            return self.points.labels()
        if self.edges is None:
            return self.key_type.labels(self.points)
        edges = self.key_type.labels(self.edges)
        inner = (f"over {low} up to {high}" for low, high in pairwise(edges))
        bands = [f"up to {edges[0]}", *inner, f"over {edges[-1]}"] if edges else ["any"]
        return bands + [MISSING_LEVEL] * self.has_gap

    def bound_labels(self, digits: int = 15) -> list[str]:
        """Return the least and the greatest number in training, in words."""
        return self.key_type.labels(np.array(self.bounds), digits)

    def key_columns(self) -> dict[str, pl.Series]:
        """Return the columns by which a rating engine finds each point."""
        if self.edges is None:
            return {self.column: self.key_type.series(self.points)}
        above, up_to = self.ends()
        keys = {}
        if self.has_gap:
            keys[f"{self.column}_missing"] = pl.Series(np.isnan(np.asarray(self.points)))
        ends = self.key_type.edges(np.append(above, up_to))
        count = len(self)
        return {f"{self.column}_above": ends[:count], f"{self.column}_up_to": ends[count:], **keys}


@dataclass(frozen=True, eq=False)
class GridCells:
    """Some combinations of the points of the ``axes``, as ``positions`` in their product.

    ``weight`` is that of the training rows in each, and ``total`` their weighted response.
    """

    axes: tuple[Axis, ...]
    positions: Integers
    weight: Vector
    total: Vector

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the axes."""
        return tuple(axis.column for axis in self.axes)

    @cached_property
    def indices(self) -> tuple[Integers, ...]:
        """Each cell's point on each axis."""
        return np.unravel_index(self.positions, [len(axis) for axis in self.axes])

    @property
    def actual(self) -> Vector:
        """Each cell's mean response; NaN where it has no rows."""
        with np.errstate(all="ignore"):
            return self.total / self.weight

    def points(self) -> dict[str, Column]:
        """Return each column's value in each cell."""
        pairs = zip(self.axes, self.indices, strict=True)
        return {axis.column: axis.points[index] for axis, index in pairs}

    def through(self, base: Point) -> "GridCells":
        """Return the cells with each base value standing for its band."""
        return replace(self, axes=tuple(axis.through(base[axis.column]) for axis in self.axes))

    def holding(self, point: Point) -> Mask:
        """Return which cells agree with the point, in those of their columns that it has."""
        agrees = np.ones(len(self), dtype=bool)
        for axis, index in zip(self.axes, self.indices, strict=True):
            if axis.column in point:
                agrees &= index == axis.locate(point[axis.column])[0]
        return agrees


def positions_in(axes: tuple[Axis, ...], columns: Mapping[str, Column]) -> Integers:
    """Return each row's position in the product of the axes, which must hold its values."""
    return combined([axis.locate(columns[axis.column]) for axis in axes], [*map(len, axes)])


def cell_count(axes: tuple[Axis, ...]) -> int:
    """Return the number of combinations of the axes' points."""
    return prod(map(len, axes))


def repeated(point: Point, names: tuple[str, ...], count: int) -> Point:
    """Return some of a point's columns, so many times over."""
    first = np.zeros(count, dtype=np.intp)
    return {name: point[name][first] for name in names}
