"""Effects: how the prediction moves along some columns, with all others at their base."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from outfold.arrays import Vector
from outfold.data.columns import Factor
from outfold.effects.additive import Additive, Summand
from outfold.effects.base import model_base
from outfold.effects.contrasts import Reading, Slice, against_base
from outfold.effects.evidence import Evidence
from outfold.effects.grids import Axis, Cells, Point
from outfold.effects.survey import Request
from outfold.solvers.links import Link

RATIO_LINKS = ("log", "logit")
_MOST_LINES = 6  # A second number with no more values gets a line for each, not a map.
_TEXT = ("term", "shape", "column", "level", "second_column", "by", "class", "interval", "scale")
_ORDER = (
    *("term", "column", "level", "by", "class", "relativity", "effect", "lower", "upper"),
    *("interval", "reference", "weight", "actual", "expected", "experience"),
    *("count_relativity", "size_relativity", "shape", "scale", "value", "above", "up_to"),
    *("second_column", "second_value"),
)
_ALWAYS = ("term", "column", "level", "lower", "upper", "interval", "reference", "weight", "value")


def effects_frame(model: Additive, evidence: Evidence) -> pl.DataFrame:
    """Return a line for each point of each profile, measured from the rating table's own base."""
    reading = Reading(model, evidence, model_base(model, evidence, {}))
    expected: Sequence[Vector | None] = evidence.expected or [None] * len(evidence.profiles)
    pairs = zip(evidence.profiles, expected, strict=True)
    frames = [_profile(reading, cells.through(reading.base), totals) for cells, totals in pairs]
    return joined(frames, "relativity" if model.link in RATIO_LINKS else "effect")


def joined(frames: Sequence[pl.DataFrame], measure: str = "effect") -> pl.DataFrame:
    """Return the lines of several profiles as one frame, without the columns that none fills."""
    kinds = {name: pl.String if name in _TEXT else pl.Float64 for name in (*_ALWAYS, measure)}
    empty = pl.DataFrame(schema=kinds | {"reference": pl.Boolean})
    frame = pl.concat([*frames] or [empty], how="diagonal")
    folds = [name for name in frame.columns if name.startswith("fold_")]
    others = [name for name in frame.columns if name not in (*_ORDER, *folds)]
    kept = [name for name in _ORDER if name in frame.columns]
    kept = [name for name in kept if name in _ALWAYS or frame[name].count() or not frame.height]
    return frame.select(*others, *kept, *folds)


def _profile(reading: Reading, cells: Cells, predicted: Vector | None) -> pl.DataFrame:
    model, points = reading.model, cells.points()
    summands = model.reading(cells.columns)
    slices_of = partial(_slices, cells.columns)
    contrast = reading.contrast(slices_of(model), points)
    values = contrast.with_limits(contrast.finite_values())
    folds = reading.in_folds(slices_of, points)
    spread = reading.spread(summands, contrast, values, lambda: folds)
    shown: Callable[[Vector], Vector] = _exp if model.link in RATIO_LINKS else np.asarray
    columns: dict[str, Any] = {
        "relativity" if model.link in RATIO_LINKS else "effect": shown(values),
        "lower": shown(spread.lower),
        "upper": shown(spread.upper),
        "interval": spread.kind,
        "scale": model.link,
        "actual": cells.actual,
    }
    if predicted is not None:
        with np.errstate(all="ignore"):
            columns["expected"] = predicted / cells.weight
            means = (np.array([cells.actual, columns["expected"]]) - model.added) / model.factor
            misfit = np.subtract(*on_link(model.link, means))
            columns["experience"] = shown(values + misfit)
    for part in model.parts:
        if part.name and len({one.name for one in model.parts}) == len(model.parts):
            share = shown(contrast.finite_values(part))
            columns[f"{part.name}_relativity"] = np.where(np.isfinite(values), share, np.nan)
    columns |= {f"fold_{at}": shown(one) for at, one in enumerate(folds, 1)}
    is_stepped = Request(cells.columns, summands).is_stepwise
    return profile_frame(_title(summands, cells), cells, reading.base, columns, is_stepped)


def _slices(columns: Sequence[str], model: Additive) -> list[Slice]:
    return against_base(model.reading(columns), columns)


def _exp(values: Vector) -> Vector:
    with np.errstate(over="ignore"):
        return np.exp(values)


def on_link(link: str, means: Vector) -> Vector:
    """Return the means on a profile's ``scale``."""
    if link == "log1p":
        return np.log1p(means)
    return Link({"root": "sqrt", "response": "identity"}.get(link, link)).predictor(means)


def _title(summands: Sequence[Summand], cells: Cells) -> str:
    within_grid = [one for one in summands if set(one.columns) <= set(cells.columns)]
    named = [one for one in within_grid if not one.is_flag] or within_grid
    named.sort(key=lambda one: len(one.columns))
    return " + ".join(dict.fromkeys(one.label for one in named))


def profile_frame(
    term: str,
    cells: Cells,
    base: Point,
    values: Mapping[str, Any],
    is_stepped: Callable[[str], bool],
) -> pl.DataFrame:
    """Return one profile's lines: where each point is, and then its ``values``."""
    indices = dict(zip(cells.axes, cells.indices, strict=True))
    numbers = [axis for axis in cells.axes if axis.kind != "levels"]
    numbers.sort(key=lambda axis: len(axis) <= _MOST_LINES)
    numbers = [axis for axis in numbers if len(axis) > 2 or len(cells.axes) == 1]
    first = numbers[0] if numbers else max(cells.axes, key=len)
    second = next((axis for axis in numbers[1:] if len(axis) > _MOST_LINES), None)
    others = [axis for axis in cells.axes if axis not in (first, second)]

    columns: dict[str, Any] = {"term": term, "column": first.column}
    columns["level"] = _labels(first, indices[first])
    columns["shape"] = _shape(first, second, is_stepped(first.column))
    columns["value"] = np.full(len(cells), np.nan)
    if not isinstance(first.points, Factor):
        columns["value"] = first.points[indices[first]]
    if first.edges is not None:
        columns["above"], columns["up_to"] = (end[indices[first]] for end in first.ends_in_range())
    if second is not None:
        columns["second_column"] = second.column
        columns["second_value"] = np.asarray(second.points)[indices[second]]
        columns["level"] = columns["level"] + ", " + _labels(second, indices[second])
    for axis in others:
        named = f"{axis.column} = " + _labels(axis, indices[axis])
        columns["by"] = columns["by"] + ", " + named if "by" in columns else named
    columns |= {"reference": cells.holding(base), "weight": cells.weight, **values}
    frame = pl.DataFrame({name: _series(name, one, len(cells)) for name, one in columns.items()})
    return frame[np.lexsort([indices[axis] for axis in (second, first, *others[::-1]) if axis])]


def _shape(first: Axis, second: Axis | None, is_stepped: bool) -> str:
    if second is not None:
        return "map"
    if first.kind == "levels" or len(first) - first.has_gap <= 2:
        is_declared = isinstance(first.points, Factor) and first.points.order is not None
        return "ordered levels" if is_declared else "levels"
    return ("steps" if is_stepped else "curve") + (" in time" if first.key_type.is_date else "")


def _labels(axis: Axis, index: np.ndarray) -> pl.Series:
    return pl.Series(axis.labels(), dtype=pl.String).gather(index)


def _series(name: str, value: Any, count: int) -> pl.Series:
    if value is None or isinstance(value, str):
        return pl.repeat(value, count, dtype=pl.String, eager=True).alias(name)
    return pl.Series(name, value, nan_to_null=True)
