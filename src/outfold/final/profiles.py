"""Effects: how the prediction moves along some columns, from the terms or by partial dependence."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from outfold.base.arrays import Matrix, Vector
from outfold.data.columns import Column, Factor, with_levels
from outfold.data.dataset import Dataset, Features
from outfold.data.prepare import missing_flag
from outfold.engine.additive import Additive, Summand, features_of
from outfold.engine.fitted import Fitted
from outfold.final.contrasts import ModelAtBase, Slice, against_base, base_point, model_base
from outfold.final.effect_inputs import EffectInputs
from outfold.final.grids import Axis, GridCells, Point
from outfold.final.tallies import GridRequest, GridTallies
from outfold.solvers.objective import RATIO_LINKS, Link
from outfold.terms.evaluate import UndefinedError

_MOST_LINES = 6  # A second number with no more values gets a line for each, not a map.
ONLY_FOR_PLOTS = ("is_dependence", "by_levels")
"""Columns that the user never sees. ``by_levels`` is ``by`` without the columns' names."""
_TEXT = ("term", "shape", "column", "level", "second_column", "by", "class", "interval", "scale")
_ORDER = (
    *("term", "column", "level", "by", "class", "relativity", "effect", "lower", "upper"),
    *("interval", "reference", "weight", "actual", "expected", "experience"),
    *("count_relativity", "size_relativity", "shape", "scale", "value", "above", "up_to"),
    *("second_column", "second_value", *ONLY_FOR_PLOTS),
)
_ALWAYS = ("term", "column", "level", "lower", "upper", "interval", "reference", "weight", "value")

# Partial dependence makes a prediction for each predictor, point and row, so all three are bounded.
MOST_PREDICTORS, MOST_POINTS, MOST_ROWS = 12, 24, 400
_MOST_SCREENED = 200  # Each column that is screened costs one more prediction of those rows.
_FOLD = "fold_"


class Shape(StrEnum):
    """What a profile's points are. Its value is what the effects' column ``shape`` holds."""

    MAP = "map"
    LEVELS = "levels"
    ORDERED_LEVELS = "ordered levels"
    CURVE = "curve"
    CURVE_IN_TIME = "curve in time"
    STEPS = "steps"
    STEPS_IN_TIME = "steps in time"

    @property
    def is_levels(self) -> bool:
        """Whether there is nothing between its points."""
        return self in (Shape.LEVELS, Shape.ORDERED_LEVELS)

    @property
    def is_stepped(self) -> bool:
        """Whether it is flat between a few jumps."""
        return self in (Shape.STEPS, Shape.STEPS_IN_TIME)

    @property
    def is_in_time(self) -> bool:
        """Whether its points count days since 1970."""
        return self in (Shape.CURVE_IN_TIME, Shape.STEPS_IN_TIME)


def fold_columns(effects: pl.DataFrame) -> list[str]:
    """Return the names of the columns that hold each fold's effects."""
    return [name for name in effects.columns if name.startswith(_FOLD)]


def effects_frame(model: Additive, effect_inputs: EffectInputs) -> pl.DataFrame:
    """Return a line for each point of each profile, measured from the rating table's own base."""
    at_base = ModelAtBase(model, effect_inputs, model_base(model, effect_inputs, {}))
    expected: Sequence[Vector | None] = effect_inputs.expected or [None] * len(
        effect_inputs.profiles
    )
    pairs = zip(effect_inputs.profiles, expected, strict=True)
    frames = [_profile(at_base, cells.through(at_base.base), totals) for cells, totals in pairs]
    return joined(frames, "relativity" if model.link in RATIO_LINKS else "effect")


def joined(frames: Sequence[pl.DataFrame], measure: str = "effect") -> pl.DataFrame:
    """Return the lines of several profiles as one frame, without the columns that none fills."""
    kinds = {name: pl.String if name in _TEXT else pl.Float64 for name in (*_ALWAYS, measure)}
    empty = pl.DataFrame(schema=kinds | {"reference": pl.Boolean})
    frame = pl.concat([*frames] or [empty], how="diagonal")
    folds = fold_columns(frame)
    others = [name for name in frame.columns if name not in (*_ORDER, *folds)]
    kept = [name for name in _ORDER if name in frame.columns]
    kept = [name for name in kept if name in _ALWAYS or frame[name].count() or not frame.height]
    return frame.select(*others, *kept, *folds)


def _profile(at_base: ModelAtBase, cells: GridCells, predicted: Vector | None) -> pl.DataFrame:
    """Return one profile's lines. ``predicted`` is the weighted prediction in its cells."""
    model, points = at_base.model, cells.points()
    summands = model.shown_on(cells.columns)
    slices_of = partial(_slices, cells.columns)
    contrast = at_base.contrast(slices_of(model), points)
    values = contrast.with_limits(contrast.finite_values())
    folds = at_base.in_folds(slices_of, points)
    band = at_base.band(summands, contrast, values, lambda: folds)
    shown: Callable[[Vector], Vector] = _exp if model.link in RATIO_LINKS else np.asarray
    columns: dict[str, Any] = {
        "relativity" if model.link in RATIO_LINKS else "effect": shown(values),
        "lower": shown(band.lower),
        "upper": shown(band.upper),
        "interval": band.kind,
        "scale": model.link,
        "actual": cells.actual,
    }
    if predicted is not None:
        with np.errstate(all="ignore"):
            columns["expected"] = predicted / cells.weight
            means = (np.array([cells.actual, columns["expected"]]) - model.added) / model.factor
            misfit = np.subtract(*on_link(model.link, means))
            columns["experience"] = shown(values + misfit)
    names_differ = len({part.name for part in model.parts}) == len(model.parts)
    for part in model.parts:
        if part.name and names_differ:
            share = shown(contrast.finite_values(part))
            columns[f"{part.name}_relativity"] = np.where(np.isfinite(values), share, np.nan)
    columns |= {f"{_FOLD}{number}": shown(of_fold) for number, of_fold in enumerate(folds, 1)}
    is_stepped = GridRequest(cells.columns, summands).is_stepwise
    return profile_frame(_title(summands, cells), cells, at_base.base, columns, is_stepped)


def _slices(columns: Sequence[str], model: Additive) -> list[Slice]:
    return against_base(model.shown_on(columns), columns)


def _exp(values: Vector) -> Vector:
    with np.errstate(over="ignore"):
        return np.exp(values)


def on_link(link: str, means: Vector) -> Vector:
    """Return the means on a profile's ``scale``."""
    if link == "log1p":
        return np.log1p(means)
    return Link({"root": "sqrt", "response": "identity"}.get(link, link)).predictor(means)


def _title(summands: Sequence[Summand], cells: GridCells) -> str:
    """Return the text of the terms that a profile shows, from the narrowest."""
    within_grid = [summand for summand in summands if set(summand.columns) <= set(cells.columns)]
    named = [summand for summand in within_grid if not summand.is_flag] or within_grid
    named.sort(key=lambda summand: len(summand.columns))
    return " + ".join(dict.fromkeys(summand.label for summand in named))


def profile_frame(
    term: str,
    cells: GridCells,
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
    columns["shape"] = _shape(first, second, is_stepped(first.column)).value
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
        levels = _labels(axis, indices[axis])
        for name, text in (("by", f"{axis.column} = " + levels), ("by_levels", levels)):
            columns[name] = columns[name] + ", " + text if name in columns else text
    columns |= {"reference": cells.holding(base), "weight": cells.weight, **values}
    frame = pl.DataFrame(
        {name: _series(name, column, len(cells)) for name, column in columns.items()}
    )
    return frame[np.lexsort([indices[axis] for axis in (second, first, *others[::-1]) if axis])]


def _shape(first: Axis, second: Axis | None, is_stepped: bool) -> Shape:
    if second is not None:
        return Shape.MAP
    if first.kind == "levels" or len(first) - first.has_gap <= 2:
        is_declared = isinstance(first.points, Factor) and first.points.order is not None
        return Shape.ORDERED_LEVELS if is_declared else Shape.LEVELS
    if first.key_type.is_date:
        return Shape.STEPS_IN_TIME if is_stepped else Shape.CURVE_IN_TIME
    return Shape.STEPS if is_stepped else Shape.CURVE


def _labels(axis: Axis, index: np.ndarray) -> pl.Series:
    return pl.Series(axis.labels(), dtype=pl.String).gather(index)


def _series(name: str, value: Any, count: int) -> pl.Series:
    if value is None or isinstance(value, str):
        return pl.repeat(value, count, dtype=pl.String, eager=True).alias(name)
    return pl.Series(name, value, nan_to_null=True)


@dataclass(frozen=True, eq=False)
class PartialDependence:
    """A fit's mean prediction of a few rows, as one column is set to each of its values.

    It is measured from the base as a ratio under the ``log`` link, and otherwise as a difference.
    """

    fitted: Fitted
    columns: Sequence[str]
    tallies: GridTallies
    link: str

    def frame(self) -> pl.DataFrame:
        """Return a line for each point of each of the predictors that matter most."""
        sample = self.tallies.rows.sample
        drawn = np.random.default_rng(0).choice(len(sample), min(len(sample), MOST_ROWS), False)
        flags = [missing_flag(name) for name in self.columns if name in sample.features.incomplete]
        data = sample.select([*self.columns, *flags]).take(np.sort(drawn))
        shown = self._most_important(data.features)
        grids = self.tallies.cells(
            [GridRequest((name,), (), most_values=MOST_POINTS) for name in shown]
        )
        base = base_point(grids, {})
        expected: Sequence[Vector | None] = [None] * len(grids)
        if data.kind.predicts_one_number:
            expected = self.tallies.expected([(self.fitted, grids)], self.columns)[0].in_cells
        frames = []
        for cells, totals in zip(grids, expected, strict=True):
            frames += self._profiles(data, cells.through(base), base, totals)
        return joined(frames)

    def _most_important(self, rows: Features) -> list[str]:
        """Return the columns to show: of many, those whose shuffling moves predictions most."""
        columns = [name for name in self.columns if not self._is_an_id(name)][:_MOST_SCREENED]
        if len(columns) <= MOST_PREDICTORS:
            return columns
        unshuffled = self.fitted.predict(rows).values
        shuffled = np.random.default_rng(0).permutation(len(rows))
        moves = [
            np.abs(predict_with(self.fitted, rows, name, rows.columns[name][shuffled]) - unshuffled)
            for name in columns
        ]
        order = np.argsort([-move.mean() for move in moves], kind="stable")
        return [columns[position] for position in np.sort(order[:MOST_PREDICTORS])]

    def _is_an_id(self, name: str) -> bool:
        column = self.tallies.rows.sample.features.columns[name]
        return isinstance(column, Factor) and len(column.levels) > max(len(column) / 2, MOST_POINTS)

    def _profiles(
        self, data: Dataset, cells: GridCells, base: Point, predicted: Vector | None
    ) -> list[pl.DataFrame]:
        """Return one column's lines: one frame, or one for each of several classes."""
        (axis,) = cells.axes
        kept = np.arange(len(cells))
        if axis.kind == "levels":
            kept = np.sort(np.lexsort((-cells.weight, ~cells.holding(base)))[:MOST_POINTS])
        extent = f" ({len(kept)} heaviest of {len(cells):,})" if len(kept) < len(cells) else ""
        cells = GridCells(cells.axes, cells.positions[kept], cells.weight[kept], cells.total[kept])
        means = np.vstack(
            [
                self._means(data.features, data.weight, axis.column, points).T
                for points in (cells.points()[axis.column], base[axis.column])
            ]
        )
        is_ratio = self.link == "log" and data.kind.predicts_one_number and not (means <= 0).any()
        term, frames = f"{axis.column}{extent}, partial dependence", []
        for class_code, by_point in enumerate(means.T):
            mean, at_base = by_point[:-1], by_point[-1]
            columns: dict[str, Any] = dict.fromkeys(("lower", "upper"), mean * np.nan)
            columns["is_dependence"] = np.ones(len(mean), dtype=bool)
            columns |= {"interval": None, "scale": "log" if is_ratio else "response"}
            columns |= {"relativity": mean / at_base} if is_ratio else {"effect": mean - at_base}
            if predicted is None:
                columns["class"] = data.classes[class_code]
            else:
                with np.errstate(all="ignore"):
                    actual, expected = cells.actual, predicted[kept] / cells.weight
                    ratio, gap = mean / at_base * actual / expected, actual - expected
                experience = ratio if is_ratio else mean - at_base + gap
                columns |= {"actual": actual, "expected": expected, "experience": experience}
            frames.append(profile_frame(term, cells, base, columns, lambda _: False))
        return frames

    def _means(self, rows: Features, weight: Vector, name: str, points: Column) -> Matrix:
        """Return the mean prediction at each point: one row, or one for each class."""
        means = []
        for point in range(len(points)):
            values = predict_with(self.fitted, rows, name, points[np.full(len(rows), point)])
            means.append(np.average(values, axis=0, weights=weight))
        return np.reshape(means, (len(points), -1)).T


def predict_with(fitted: Fitted, rows: Features, name: str, values: Column) -> Vector:
    """Return the predictions of the rows with other values in one column; NaN if undefined."""
    changed = features_of({name: values}, rows.incomplete).columns
    if isinstance(values, Factor) and isinstance(original := rows.columns[name], Factor):
        codes = with_levels(values, original.levels).codes
        changed = {name: replace(original, codes=codes.astype(original.codes.dtype))}
    try:
        return fitted.predict(rows.with_columns(changed)).values
    except UndefinedError:
        return fitted.predict(rows).values * np.nan
