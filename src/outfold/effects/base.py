"""The base levels, against which every other is measured."""

from collections.abc import Collection, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from numbers import Real
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from outfold.arrays import Vector
from outfold.data.columns import MISSING_LEVEL, Column, Factor, level_label, to_column
from outfold.data.names import Names
from outfold.data.new_rows import respellings
from outfold.data.prepare import LARGEST_VALUE
from outfold.effects.additive import Additive
from outfold.effects.evidence import Evidence
from outfold.effects.grids import Axis, Cells, Point
from outfold.errors import DataError, list_some, shorten, suggest


def base_point(grids: Iterable[Cells], chosen: Point, *, separated: bool = False) -> Point:
    """Return the ``chosen`` values, and for each other column that of its heaviest cell.

    If some levels are ``separated``, one with no events, or only events, is passed over.
    """
    base = dict(chosen)
    for cells in sorted(grids, key=lambda cells: (len(cells.axes), cells.axes[0].kind == "steps")):
        if base.keys() >= set(cells.columns):
            continue
        points, is_held = cells.points(), cells.weight > 0
        has_numbers = np.ones(len(cells), dtype=bool)
        for column in points.values():
            has_numbers &= isinstance(column, Factor) or ~np.isnan(column)
        is_finite = ~np.isin(cells.actual, (0, 1) if separated else ())
        # Rounding lets equal weights tie, in whatever order they were summed.
        shares = np.round(cells.weight / cells.weight.max(), 10)
        order = np.lexsort(
            (
                _from_the_middle(cells),
                -shares,
                ~cells.holding(base),
                ~has_numbers,
                ~is_finite,
                ~is_held,
            )
        )
        base = {name: column[order[:1]] for name, column in points.items()} | base
    return base


def _from_the_middle(cells: Cells) -> Vector:
    """Return how far each cell's numbers rank from those of the typical row."""
    distance = np.zeros(len(cells))
    for axis, index in zip(cells.axes, cells.indices, strict=True):
        if axis.kind != "levels":
            distance += np.abs(index - np.average(index, weights=cells.weight)) / len(axis)
    return distance.round(9)


def model_base(model: Additive, evidence: Evidence, chosen: Point) -> Point:
    """Return ``base_point`` of a model's tables. Within a step, it is the heaviest value."""
    separated = any(part.fit.solution.limits for part in model.parts)
    base = dict(base_point(evidence.tables.values(), chosen, separated=separated))
    axes: dict[str, list[Axis]] = {}
    for axis in (axis for cells in evidence.tables.values() for axis in cells.axes):
        axes.setdefault(axis.column, []).append(axis)
    for cells in evidence.profiles:
        for name, values in cells.points().items():
            if name in chosen or any(axis.kind != "steps" for axis in axes[name]):
                continue
            inside = np.all(
                [axis.locate(values) == axis.locate(base[name]) for axis in axes[name]], 0
            )
            if (weight := np.round(cells.weight * inside / cells.weight.max(), 10)).any():
                base[name] = values[np.array([weight.argmax()])]
    return base


def read_base(given: Any, grids: Iterable[Cells], inputs: Collection[str]) -> Point:
    """Return the base levels that the user gave. ``inputs`` are all the model's columns."""
    if not isinstance(given, Mapping):
        raise DataError(
            f"base must give a value for each column, as in base={{'age': 40}}, not "
            f"{shorten(repr(given))}."
        )
    axes = [axis for cells in grids for axis in cells.axes]
    base, names = dict[str, Column](), Names(inputs)
    for typed, value in given.items():
        if (name := names.find(str(typed))) is None:
            remedy = suggest(str(typed), inputs) if inputs else "It has none."
            raise DataError(
                f"The base names {shorten(str(typed))!r}, which is not among the model's columns. "
                f"{remedy}"
            )
        if name in base:
            raise DataError(f"The base gives {name!r} twice. Remove one.")
        for axis in (axis for axis in axes if axis.column == name):
            base[name] = _base_value(axis, value)
    return base


def _base_value(axis: Axis, value: Any) -> Column:
    if isinstance(value, np.generic):
        value = value.astype("datetime64[us]").item() if value.dtype.kind == "M" else value.item()
    if isinstance(axis.points, Factor):
        return axis.points[np.array([_level_position(axis, axis.points, value)])]
    number = np.array([_number(axis, value)])
    if np.isnan(number[0]) and axis.has_gap:
        return number
    assert axis.bounds is not None
    low, high = axis.bound_labels()
    if axis.kind == "levels" and axis.locate(number)[0] < 0:
        nearest = np.sort(axis.points[np.argsort(np.abs(axis.points - number))[:2]])
        fault = (
            f"no training row held it. The nearest are {', '.join(axis.key_type.labels(nearest))}"
        )
    elif not abs(number[0]) <= LARGEST_VALUE:
        fault = f"the training rows held {low} to {high}. Choose a finite value"
    else:
        return number
    raise DataError(f"The base of {axis.column!r} cannot be {shorten(str(value))}: {fault}.")


def _level_position(axis: Axis, points: Factor, value: Any) -> int:
    levels, label = points.labels(), MISSING_LEVEL if value is None else level_label(value)
    if label not in levels:
        label = respellings([label], levels).get(label, label)
    if label in levels:
        return levels.index(label)
    remedy = suggest(label, levels) if len(levels) < 5_000 else f"Some are {list_some(levels)}."
    raise DataError(
        f"The base of {axis.column!r} cannot be {shorten(label)!r}, which no training row held. "
        f"{remedy}"
    )


def _number(axis: Axis, value: Any) -> float:
    if value is None or value == MISSING_LEVEL:
        return np.nan
    is_date, parsed = axis.key_type.is_date, value
    try:
        if isinstance(value, str) and is_date:
            parsed = _read_date(value.strip(), axis.key_type.zone)
        elif isinstance(value, str) and axis.key_type.name == "Time" and ":" in value:
            parsed = time.fromisoformat(value.strip())
        elif isinstance(value, str):
            parsed = float({"true": "1", "false": "0"}.get(value.strip().lower(), value))
        if isinstance(parsed, date if is_date else Real | time | timedelta):
            return float(np.asarray(to_column(pl.Series([parsed])))[0])
    except (ValueError, OverflowError, pl.exceptions.PolarsError):
        pass
    wanted = "a date, as in 2024-12-31" if is_date else "a plain number, as in 40 or 0.5"
    raise DataError(f"The base of {axis.column!r} must be {wanted}, not {shorten(repr(value))}.")


def _read_date(text: str, zone: str | None) -> date:
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=ZoneInfo(zone)) if zone and moment.tzinfo is None else moment
