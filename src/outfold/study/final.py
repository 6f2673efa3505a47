"""A model fitted to all rows, ready to predict new ones."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from outfold.arrays import Integers, Mask, Vector
from outfold.data.columns import Column, Factor, as_factor
from outfold.data.dataset import Features
from outfold.data.files import ReadOptions
from outfold.data.frames import FrameKind, export_frame, load_table
from outfold.data.names import Names
from outfold.data.prepare import (
    describe_rows,
    fill_columns,
    find_missing,
    missing_flag,
    read_column,
)
from outfold.data.table import Table
from outfold.engine.learner import Choices, Fitted, Prediction, Remark
from outfold.errors import DataError, ModelError, counted, list_some
from outfold.study.model import Model
from outfold.study.options import Options
from outfold.study.plan import Study, plan_study


@dataclass(frozen=True, eq=False)
class FittedModel:
    """``inputs`` says of each column that the model reads whether it held text."""

    name: str
    fitted: Fitted
    inputs: Mapping[str, bool]
    filled: tuple[str, ...]
    exposure: str | None
    classes: Any
    """The labels, in the order of the probabilities; empty for a numeric response."""
    kind: FrameKind

    def __repr__(self) -> str:
        return f"<fitted model {self.name!r}>"

    @property
    def choices(self) -> Choices:
        """What the model selected, banded or tuned."""
        return self.fitted.choices()

    @property
    def coefficients(self) -> Any:
        """A frame of ``term`` and ``estimate`` on the link scale; None if the model has none."""
        if (own := self.fitted.coefficients()) is None:
            return None
        frame = pl.DataFrame(
            {"term": own.names, "estimate": own.values}, {"term": pl.String, "estimate": pl.Float64}
        )
        return export_frame(frame.filter(~own.pinned & ~np.isnan(own.values)), self.kind)

    @property
    def estimator(self) -> Any:
        """The other library's fitted object, if there is one."""
        fitted = self.fitted
        while hasattr(fitted, "fitted"):
            fitted = fitted.fitted
        return getattr(fitted, "estimator", None)

    def predict(self, data: Any, exposure: Any = None) -> Vector:
        """Return a prediction for every row: totals under exposure, probabilities for classes.

        ``exposure`` replaces the exposure column; pass 1 for rates. A row that lacks a value the
        model cannot fill gets NaN. Such rows, and unseen levels, raise a warning.
        """
        values, notes = self.predict_table(load_table(data, self.reading()), exposure)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return values

    def reading(self) -> ReadOptions:
        """Return how to read a new file so that levels such as ``01`` stay text."""
        return ReadOptions(text=tuple(name for name, is_text in self.inputs.items() if is_text))

    def predict_table(self, table: Table, exposure: Any = None) -> tuple[Vector, list[str]]:
        """Return the predictions, and notes on the rows that were unusual."""
        names, rows = Names(table.frame.columns), np.arange(table.frame.height)
        columns = {name: self._column(table, names, name) for name in self.inputs}
        scale = self._exposure(table, names, exposure, rows)
        usable: Mask = np.ones(len(rows), dtype=bool) if scale is None else ~np.isnan(scale)
        lacking = [] if usable.all() else [str(self.exposure)]
        for name, column in columns.items():
            if name not in self.filled and (gap := find_missing(name, column, rows)) is not None:
                usable &= ~gap
                lacking.append(name)
        fill_columns(columns, self.filled)
        incomplete = frozenset(name for name in self.filled if not self.inputs[name])
        # A rate does not depend on the exposure, which may be zero here.
        features = Features(
            columns, rows, None if scale is None else np.where(scale > 0, scale, 1), incomplete
        )
        prediction = (
            self.fitted.predict(features.take(rows[usable]))
            if usable.any()
            else Prediction(np.empty(0))
        )
        values = np.full((len(rows), *prediction.values.shape[1:]), np.nan)
        values[usable] = prediction.values
        notes = [_describe(remark) for remark in prediction.remarks if remark.code != "separation"]
        if lacking:
            notes.append(
                f"{describe_rows(rows[~usable])} lack {list_some(lacking)}, so have no prediction."
            )
        return values if scale is None else values * scale, notes

    def _column(self, table: Table, names: Names, name: str) -> Column:
        column = read_column(table, names.resolve(name))
        if isinstance(column, Factor) and not self.inputs[name]:
            raise DataError(
                f"Column {name!r} held numbers when the model was fitted, and now holds text "
                f"({list_some(column.levels)}). Correct it."
            )
        if isinstance(column, Factor) or not self.inputs[name]:
            return column
        factor = as_factor(np.nan_to_num(column))
        return Factor(np.where(np.isnan(column), -1, factor.codes), factor.levels)

    def _exposure(self, table: Table, names: Names, given: Any, rows: Integers) -> Vector | None:
        if self.exposure is None:
            return None
        if given is None and names.find(self.exposure) is None:
            raise DataError(
                f"Predictions are totals, which need the exposure column {self.exposure!r}. "
                "Add it, or pass exposure=1 for rates."
            )
        if given is None or isinstance(given, str):
            given = read_column(table, names.resolve(given or self.exposure))
        if isinstance(given, Factor) or np.size(given) not in (1, len(rows)):
            raise DataError(
                f"The exposure must be one number, or one for each of {len(rows):,} rows."
            )
        scale = np.broadcast_to(np.asarray(given, dtype=np.float64).ravel(), len(rows))
        if (bad := (scale < 0) | np.isinf(scale)).any():
            raise DataError(
                f"The exposure is negative or infinite in {describe_rows(rows[bad], scale[bad])}. "
                "Correct it."
            )
        return scale


def _describe(remark: Remark) -> str:
    rows = counted(len(remark.rows), "row")
    if remark.code == "unseen_level":
        return f"{rows} had a new level of {list_some(remark.columns)}, and got its mean effect."
    return f"{rows} differed in columns that were aliased in fitting; the later one was ignored."


def refit(study: Study, place: int) -> FittedModel:
    """Return one candidate of a study, fitted to all its rows."""
    candidate, data = study.candidates[place], study.data
    flags = {missing_flag(name) for name in data.features.incomplete}
    used = [name for formula in candidate.learner.formulas for name in formula.columns]
    fitted = candidate.learner.fit(data.select(dict.fromkeys(used)), study.setting)
    inputs = {
        name: isinstance(data.features.columns[name], Factor) for name in used if name not in flags
    }
    filled = tuple(name for name in study.dropped.filled if name in inputs)
    return FittedModel(
        candidate.name, fitted, inputs, filled, data.roles.exposure, _labels(study), study.kind
    )


def _labels(study: Study) -> Any:
    """Return the classes in the response's own type."""
    kind, labels = (
        study.table.frame.schema[study.data.roles.response],
        pl.Series(study.data.classes, dtype=pl.String),
    )
    if kind.is_numeric() or kind == pl.Boolean:
        return labels.cast(pl.Float64).cast(kind).to_numpy()
    return labels.to_numpy()


def fit_model(model: Model, data: Any, y: Any, keywords: Mapping[str, Any]) -> FittedModel:
    """Return one model fitted to all rows of the data."""
    study = plan_study({"model": model}, data, y, Options.of(keywords))
    if len(study.candidates) > 1:
        raise ModelError("A sweep is several models. Wrap it in Tune to fit one.")
    return refit(study, 0)
