"""Partial dependence, for the models that are no sum of terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from outfold.arrays import Matrix, Vector
from outfold.data.columns import Column, Factor, with_levels
from outfold.data.dataset import Dataset, Features
from outfold.data.prepare import missing_flag
from outfold.effects.additive import features_of
from outfold.effects.base import base_point
from outfold.effects.grids import Cells, Point
from outfold.effects.profiles import joined, profile_frame
from outfold.effects.survey import Request, Survey
from outfold.engine.fitted import Fitted
from outfold.terms.evaluate import UndefinedError

DEPENDENCE = "partial dependence"
MOST_PREDICTORS, MOST_POINTS, MOST_ROWS = 12, 24, 400
_MOST_SCREENED = 200


@dataclass(frozen=True, eq=False)
class Dependence:
    """A fit's mean prediction of a few rows, as one column is set to each of its values.

    It is measured from the base as a ratio under the ``log`` link, and otherwise as a difference.
    """

    fitted: Fitted
    columns: Sequence[str]
    survey: Survey
    link: str

    def frame(self) -> pl.DataFrame:
        """Return a line for each point of each of the predictors that matter most."""
        sample = self.survey.rows.sample
        drawn = np.random.default_rng(0).choice(len(sample), min(len(sample), MOST_ROWS), False)
        flags = [missing_flag(name) for name in self.columns if name in sample.features.incomplete]
        data = sample.select([*self.columns, *flags]).take(np.sort(drawn))
        shown = self._most_telling(data.features)
        grids = self.survey.cells([Request((name,), (), most_values=MOST_POINTS) for name in shown])
        base = base_point(grids, {})
        expected: Sequence[Vector | None] = [None] * len(grids)
        if len(data.classes) <= 2:
            expected = self.survey.expected([(self.fitted, grids)], self.columns)[0].in_cells
        frames = []
        for cells, totals in zip(grids, expected, strict=True):
            frames += self._profiles(data, cells.through(base), base, totals)
        return joined(frames)

    def _most_telling(self, rows: Features) -> list[str]:
        """Return the columns to show: of many, those whose shuffling moves predictions most."""
        columns = [name for name in self.columns if not self._is_an_id(name)][:_MOST_SCREENED]
        if len(columns) <= MOST_PREDICTORS:
            return columns
        usual = self.fitted.predict(rows).values
        shuffled = np.random.default_rng(0).permutation(len(rows))
        moves = [
            np.abs(predict_with(self.fitted, rows, name, rows.columns[name][shuffled]) - usual)
            for name in columns
        ]
        order = np.argsort([-move.mean() for move in moves], kind="stable")
        return [columns[at] for at in np.sort(order[:MOST_PREDICTORS])]

    def _is_an_id(self, name: str) -> bool:
        column = self.survey.rows.sample.features.columns[name]
        return isinstance(column, Factor) and len(column.levels) > max(len(column) / 2, MOST_POINTS)

    def _profiles(
        self, data: Dataset, cells: Cells, base: Point, predicted: Vector | None
    ) -> list[pl.DataFrame]:
        (axis,) = cells.axes
        kept = np.arange(len(cells))
        if axis.kind == "levels":
            kept = np.sort(np.lexsort((-cells.weight, ~cells.holding(base)))[:MOST_POINTS])
        some = f" ({len(kept)} heaviest of {len(cells):,})" if len(kept) < len(cells) else ""
        cells = Cells(cells.axes, cells.positions[kept], cells.weight[kept], cells.total[kept])
        means = np.vstack(
            [
                self._means(data.features, data.weight, axis.column, points).T
                for points in (cells.points()[axis.column], base[axis.column])
            ]
        )
        is_ratio = self.link == "log" and len(data.classes) <= 2 and not (means <= 0).any()
        term, frames = f"{axis.column}{some}, {DEPENDENCE}", []
        for at, by_point in enumerate(means.T):
            mean, at_base = by_point[:-1], by_point[-1]
            columns: dict[str, Any] = dict.fromkeys(("lower", "upper"), mean * np.nan)
            columns |= {"interval": None, "scale": "log" if is_ratio else "response"}
            columns |= {"relativity": mean / at_base} if is_ratio else {"effect": mean - at_base}
            if predicted is None:
                columns["class"] = data.classes[at]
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
        from sklearn.base import BaseEstimator, RegressorMixin
        from sklearn.inspection import partial_dependence

        fitted = self.fitted

        class ByPosition(RegressorMixin, BaseEstimator):  # type: ignore[misc]
            """Reads the one column of ``X`` as the point at which to predict each row."""

            def fit(self) -> None: ...

            def __sklearn_is_fitted__(self) -> bool:
                return True

            def predict(self, X: Matrix) -> Vector:
                return predict_with(fitted, rows, name, points[X[:, 0].astype(np.intp)])

        found = partial_dependence(
            ByPosition(),
            np.zeros((len(rows), 1)),
            [0],
            sample_weight=weight,
            custom_values={0: np.arange(len(points), dtype=np.float64)},
            method="brute",
        )
        return np.asarray(found["average"])


def predict_with(fitted: Fitted, rows: Features, name: str, values: Column) -> Vector:
    """Return the predictions of the rows with other values in one column; NaN if undefined."""
    changed = features_of({name: values}, rows.incomplete).columns
    if isinstance(values, Factor) and isinstance(usual := rows.columns[name], Factor):
        codes = with_levels(values, usual.levels).codes
        changed = {name: replace(usual, codes=codes.astype(usual.codes.dtype))}
    try:
        return fitted.predict(rows.with_columns(changed)).values
    except UndefinedError:
        return fitted.predict(rows).values * np.nan
