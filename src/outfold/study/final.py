"""A model fitted to all rows, ready to predict new ones."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from outfold.arrays import Integers, Mask, Vector
from outfold.data.columns import Column, Factor, is_date
from outfold.data.dataset import Features
from outfold.data.frames import FrameKind, export_frame, level_label, load_table, require_same_index
from outfold.data.names import Names
from outfold.data.new_rows import NewFile
from outfold.data.prepare import (
    describe_rows,
    fill_columns,
    find_missing,
    missing_flag,
    read_column,
)
from outfold.data.table import Table
from outfold.engine.learner import Choices, Fitted, Remark
from outfold.errors import DataError, ModelError, counted, list_some
from outfold.options.reading import ReadOptions
from outfold.options.study import Options
from outfold.study.model import Model
from outfold.study.notes import row_notes
from outfold.study.plan import Study, plan_study
from outfold.terms.evaluate import UndefinedError, factor_with_gaps


@dataclass(frozen=True, eq=False)
class FittedModel:
    """``inputs`` are the columns that the model reads, and ``levels`` those of the text ones."""

    name: str
    fitted: Fitted
    inputs: tuple[str, ...]
    levels: Mapping[str, tuple[str, ...]]
    filled: tuple[str, ...]
    exposure: str | None
    classes: Any
    """The labels, in the order of the probabilities; empty for a numeric response."""
    kind: FrameKind
    matrix_width: int | None = None
    """The number of columns, if it was fitted to a matrix, whose columns have no names."""
    dates: frozenset[str] = frozenset()
    """The inputs that held dates."""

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
            {"term": pl.Series(own.names, dtype=pl.String), "estimate": own.values}
        )
        return export_frame(frame.filter(~own.pinned & ~np.isnan(own.values)), self.kind)

    @property
    def estimator(self) -> Any:
        """The other library's fitted object, if there is one."""
        fitted = self.fitted
        while hasattr(fitted, "fitted"):
            fitted = fitted.fitted
        return getattr(fitted, "estimator", None)

    def predict(self, data: Any, exposure: Any = None, **reading: Any) -> Vector:
        """Return a prediction for every row: totals under exposure, probabilities for classes.

        ``exposure`` replaces the exposure column; pass 1 for rates. ``reading`` takes the options
        for a file, such as ``sheet``. A row gets NaN if it lacks a value that the model cannot
        fill, or a term is undefined there. Such rows, and unseen levels, raise a warning.
        """
        require_same_index("exposure", exposure, data)
        if isinstance(data, str | PathLike):
            table, respelt = self.read_file(NewFile(Path(data), ReadOptions(**reading)))
        else:
            table, respelt = load_table(data), []
        width = table.frame.width
        if isinstance(data, np.ndarray | list) and self.matrix_width not in (None, width):
            raise DataError(
                f"The model was fitted to {self.matrix_width} columns, and the matrix has "
                f"{width}. Pass the same columns, in the same order."
            )
        values, notes = self.predict_table(table, exposure)
        for note in (*respelt, *notes):
            warnings.warn(note, stacklevel=2)
        return values

    def read_file(self, file: NewFile) -> tuple[Table, list[str]]:
        """Return a file's table with the model's own levels, and notes on any that were respelt."""
        names = Names(file.table.frame.columns)
        if lacking := [name for name in self.inputs if names.find(name) is None]:
            raise DataError(
                f"{str(file.path)!r} has no column {list_some(lacking)}, which the model "
                f"{self.name!r} needs. Add it: the file has {list_some(names.columns, 12)}."
            )
        return file.with_levels(self.levels)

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
        incomplete = frozenset(name for name in self.filled if name not in self.levels)
        # A rate does not depend on the exposure, which may be zero here.
        positive = None if scale is None else np.where(scale > 0, scale, 1)
        features = Features(columns, rows, positive, incomplete)
        unusable = []
        if lacking:
            which = describe_rows(rows[~usable])
            unusable.append(f"Rows that lack {list_some(lacking)} have no prediction: {which}.")
        remarks: tuple[Remark, ...] = ()
        by_class = (len(self.classes),) if len(self.classes) > 2 else ()
        values = np.full((len(rows), *by_class), np.nan)
        while usable.any():
            try:
                prediction = self.fitted.predict(features.take(rows[usable]))
            except UndefinedError as error:
                usable[error.rows] = False
                unusable.append(
                    f"Rows in which {error.label} is infinite or undefined have no prediction: "
                    f"{describe_rows(error.rows)}."
                )
            else:
                values[usable], remarks = prediction.values, prediction.remarks
                break
        notes = [_describe(remark) for remark in remarks if remark.code != "separation"]
        return values if scale is None else values * scale, notes + unusable

    def _column(self, table: Table, names: Names, name: str) -> Column:
        column = read_column(table, own := names.resolve(name))
        if name in self.levels:
            return factor_with_gaps(column)
        if not isinstance(column, Factor):
            was_date = name in self.dates
            if was_date != is_date(table.column(own)) and not np.isnan(column).all():
                raise DataError(
                    f"Column {name!r} held {'dates' if was_date else 'numbers'} when the model was "
                    "fitted, and does not now. Convert it."
                )
            return column
        if column.levels:
            raise DataError(
                f"Column {name!r} held numbers when the model was fitted, and now holds text "
                f"({list_some(column.levels)}). Correct it."
            )
        return np.full(len(column), np.nan)  # An empty column has no type.

    def _exposure(self, table: Table, names: Names, given: Any, rows: Integers) -> Vector | None:
        if self.exposure is None:
            if given is not None and not np.array_equal(given, 1):
                raise DataError(f"The model {self.name!r} was fitted without exposure. Remove it.")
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
    columns = data.features.columns
    inputs = tuple(name for name in dict.fromkeys(used) if name not in flags)
    levels = {name: own.levels for name in inputs if isinstance(own := columns[name], Factor)}
    filled = tuple(name for name in study.dropped.filled if name in inputs)
    from_matrix = study.context.style.kind == "numpy"
    return FittedModel(
        candidate.name,
        fitted,
        inputs,
        levels,
        filled,
        data.roles.exposure,
        _labels(study),
        study.kind,
        load_table(study.source[:1]).frame.width if from_matrix else None,
        data.features.dates.intersection(inputs),
    )


def _labels(study: Study) -> Any:
    """Return the classes in the response's own type."""
    kind = study.table.frame.schema[study.data.roles.response]
    labels = pl.Series(study.data.classes, dtype=pl.String)
    if kind.is_numeric() or kind == pl.Boolean:
        return labels.cast(pl.Float64).cast(kind).to_numpy()
    return labels.to_numpy()


def fit_model(model: Model, data: Any, y: Any, keywords: Mapping[str, Any]) -> FittedModel:
    """Return one model fitted to all rows of the data, warning of any rows left out."""
    options = Options.of(keywords)
    labels: dict[str, Any] = {}
    if str(options.family).lower() == "binomial" and options.exposure is None and np.ndim(y) == 1:
        y, labels = _as_labels(y, data)
    study = plan_study({"model": model}, data, y, options)
    if len(study.candidates) > 1:
        raise ModelError("A sweep is several models. Wrap it in Tune to fit one.")
    for code, message in row_notes(study):
        if code == "rows_dropped":
            warnings.warn(message, stacklevel=3)
    fitted = refit(study, 0)
    if not labels:
        return fitted
    return replace(fitted, classes=np.array([labels[name] for name in study.data.classes]))


def _as_labels(y: Any, data: Any) -> tuple[Any, dict[str, Any]]:
    """Return whole numbers as text, since to scikit-learn they are labels; and the way back."""
    require_same_index("y", y, data)
    values = np.asarray(y)
    if values.dtype.kind not in "biuf" or not (values == np.round(values * 1.0)).all():
        return y, {}
    distinct, codes = np.unique(values, return_inverse=True)
    names = [level_label(label * 1.0) for label in distinct.tolist()]
    name = own if isinstance(own := getattr(y, "name", None), str) else ""
    if set(names) <= {"0", "1"}:
        return pl.Series(name, values), {}
    return pl.Series(names).gather(codes).alias(name), dict(zip(names, distinct, strict=True))
