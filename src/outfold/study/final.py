"""A model fitted to all rows, ready to predict new ones."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from outfold.arrays import Mask, Vector
from outfold.data.columns import Column, Factor, level_label
from outfold.data.dataset import Features
from outfold.data.frames import FrameKind, export_frame, name_of, require_same_index
from outfold.data.new_rows import NewRows
from outfold.data.prepare import LARGEST_VALUE, describe_rows, fill_columns, missing_flag
from outfold.data.table import Convention
from outfold.data.training import TrainingColumn, describe_column
from outfold.engine.fitted import Choices, Fitted, Remark
from outfold.errors import DataError, ModelError, list_some
from outfold.estimators.stored import STAND_IN, StoredInputs, needs_storing
from outfold.forks import refuse_broken_fork
from outfold.options.reading import ReadOptions
from outfold.options.study import Options
from outfold.study.lags import Timeline
from outfold.study.model import Model
from outfold.study.notes import row_notes
from outfold.study.plan import Study, plan_study
from outfold.study.unusual_rows import unusual_row_notes
from outfold.terms.evaluate import UndefinedError
from outfold.terms.formula import Formula
from outfold.terms.nodes import Call, Name, Node, columns_in

_TAKE_LEVELS = ("factor", "credibility", "random")


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A model fitted to all rows. Apart from ``fitted`` and ``classes``, it holds plain values."""

    name: str
    fitted: Fitted
    inputs: Mapping[str, TrainingColumn]
    """What each column that the model reads held in training."""
    exposure: str | None
    classes: Any
    """The labels, in the order of the probabilities; empty for a numeric response."""
    kind: FrameKind
    matrix_width: int | None = None
    """The number of columns, if it was fitted to a matrix, whose columns have no names."""
    exposure_column: TrainingColumn | None = None
    """What the exposure held in training."""
    missing_values: tuple[str, ...] = ()
    """The further spellings of a missing cell that the study was given."""
    timeline: Timeline | None = None
    """The way to any lagged columns of new rows."""

    def __repr__(self) -> str:
        return f"<fitted model {self.name!r}>"

    @property
    def choices(self) -> Choices:
        """What the model selected, banded or tuned."""
        return self.fitted.choices()

    @property
    def coefficients(self) -> Any:
        """A frame of ``term`` and ``estimate`` on the link scale; None if the model has none."""
        if (found := self.fitted.coefficients()) is None:
            return None
        frame = pl.DataFrame(
            {"term": pl.Series(found.names, dtype=pl.String), "estimate": found.values}
        )
        return export_frame(frame.filter(~found.pinned & ~np.isnan(found.values)), self.kind)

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
        fill, or the model has no finite value there. Such rows raise a warning, as do unseen
        levels and values outside the training range.
        """
        refuse_broken_fork()
        require_same_index("exposure", exposure, data)
        if needs_storing(data) and self.inputs.keys() <= {STAND_IN}:
            return self._predict_stored(StoredInputs.of(data), exposure)
        rows = NewRows.load(data, ReadOptions(**reading))
        width = rows.table.matrix_width
        if width is not None and self.matrix_width not in (None, width):
            raise DataError(
                f"The model was fitted to {self.matrix_width} columns, and the matrix has "
                f"{width}. Pass the same columns, in the same order."
            )
        values, notes = self.predict_rows(rows, exposure)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return values

    def _predict_stored(self, stored: StoredInputs, exposure: Any) -> Vector:
        scale = self._read(NewRows.load(stored.stand_in(), ReadOptions()), exposure)[1]
        values = self.fitted.predict(stored.features()).values
        return values if scale is None else values * scale

    def predict_rows(self, rows: NewRows, exposure: Any = None) -> tuple[Vector, list[str]]:
        """Return the predictions, and notes on the rows that were unusual."""
        columns, scale, notes = self._read(rows, exposure)
        usable = self._find_usable(columns, scale, len(rows), notes)
        filled = [name for name, training in self.inputs.items() if training.filled]
        fill_columns(columns, filled)
        incomplete = frozenset(name for name in filled if self.inputs[name].kind != "text")
        # A rate does not depend on the exposure, which may be zero here.
        positive = None if scale is None else np.where(scale > 0, scale, 1)
        features = Features(columns, np.arange(len(rows)), positive, incomplete)
        with np.errstate(all="ignore"):
            values, usable, remarks = self._predict_defined(features, usable, notes)
            if scale is not None:
                values = values * scale
        notes += unusual_row_notes(self.inputs, columns, usable, remarks)
        is_finite = np.isfinite(values) if values.ndim == 1 else np.isfinite(values).all(axis=1)
        if len(overflowing := np.flatnonzero(usable & ~is_finite)):
            values[overflowing] = np.nan
            notes.append(
                "Rows for which the model gives no finite value have no prediction: "
                f"{describe_rows(overflowing)}."
            )
        return values, notes

    def require_columns(self, rows: NewRows) -> None:
        """Refuse rows that lack a column that the model reads."""
        names, needed = rows.names, list(self.inputs)
        if (timeline := self.timeline) is not None:
            needed = [name for name in needed if name not in {lag.label for lag in timeline.lags}]
            needed += filter(None, (timeline.roles.time, timeline.roles.group))
        if STAND_IN in self.inputs and names.find(STAND_IN) is None:
            raise DataError(
                f"The model {self.name!r} was fitted to a sparse matrix, or an array of over two "
                "dimensions. Pass new rows in that form."
            )
        if lacking := [name for name in needed if names.find(name) is None]:
            raise DataError(
                f"{rows.description} has no column {list_some(lacking)}, which the model "
                f"{self.name!r} needs. Add it: the columns are {list_some(names.columns, 12)}."
            )

    def _read(
        self, rows: NewRows, exposure: Any
    ) -> tuple[dict[str, Column], Vector | None, list[str]]:
        """Return the model's columns, each row's exposure, and notes on how they were read."""
        self.require_columns(rows)
        lagged = {} if self.timeline is None else self.timeline.lagged(rows.table)
        plain = replace(self, inputs={n: one for n, one in self.inputs.items() if n not in lagged})
        columns, scale, notes = plain._read_plain(rows, exposure)
        if lagged:
            lags = NewRows.load(pl.DataFrame(lagged), ReadOptions())
            columns |= lags.read({name: self.inputs[name] for name in lagged})[0]
        return columns, scale, notes

    def _read_plain(
        self, rows: NewRows, exposure: Any
    ) -> tuple[dict[str, Column], Vector | None, list[str]]:
        if self.exposure is None:
            if exposure is not None and not np.array_equal(exposure, 1):
                raise DataError(f"The model {self.name!r} was fitted without exposure. Remove it.")
            columns, notes = rows.read(self.inputs, self.missing_values)
            return columns, None, notes
        if exposure is None and rows.names.find(self.exposure) is None:
            raise DataError(
                f"Predictions are totals, which need the exposure column {self.exposure!r}. "
                "Add it, or pass exposure=1 for rates."
            )
        wanted, source = dict(self.inputs), self.exposure if exposure is None else exposure
        if isinstance(source, str):
            wanted.setdefault(source, self.exposure_column or TrainingColumn("number"))
        columns, notes = rows.read(wanted, self.missing_values)
        scale = _as_exposure(columns[source] if isinstance(source, str) else source, len(rows))
        return {name: columns[name] for name in self.inputs}, scale, notes

    def _find_usable(
        self, columns: Mapping[str, Column], scale: Vector | None, count: int, notes: list[str]
    ) -> Mask:
        """Return which rows have every value that the model needs, and note the others."""
        gaps, infinite = {}, {}
        if scale is not None:
            gaps[str(self.exposure)] = np.isnan(scale)
        for name, column in columns.items():
            if not isinstance(column, Factor):
                infinite[name] = np.abs(column) > LARGEST_VALUE
            if not self.inputs[name].filled:
                gaps[name] = column.codes < 0 if isinstance(column, Factor) else np.isnan(column)
        usable = np.ones(count, dtype=bool)
        for fault, by_column in (("lack", gaps), ("have an infinite", infinite)):
            if names := [name for name, rows in by_column.items() if rows.any()]:
                affected = np.logical_or.reduce([by_column[name] for name in names])
                usable &= ~affected
                which = describe_rows(np.flatnonzero(affected))
                notes.append(f"Rows that {fault} {list_some(names)} have no prediction: {which}.")
        return usable

    def _predict_defined(
        self, features: Features, usable: Mask, notes: list[str]
    ) -> tuple[Vector, Mask, Sequence[Remark]]:
        """Return predictions for the usable rows in which every term is defined, and those rows."""
        by_class = (len(self.classes),) if len(self.classes) > 2 else ()
        values, defined = np.full((len(features), *by_class), np.nan), usable.copy()
        while defined.any():
            try:
                prediction = self.fitted.predict(features.take(np.flatnonzero(defined)))
            except UndefinedError as error:
                defined[error.rows] = False
                notes.append(
                    f"Rows in which {error.label} is infinite or undefined have no prediction: "
                    f"{describe_rows(error.rows)}."
                )
            else:
                values[defined] = prediction.values
                return values, defined, prediction.remarks
        return values, defined, ()


def _as_exposure(given: Any, count: int) -> Vector:
    if isinstance(given, Factor) or np.size(given) not in (1, count):
        raise DataError(f"The exposure must be one number, or one for each of {count:,} rows.")
    scale = np.broadcast_to(np.asarray(given, dtype=np.float64).ravel(), count)
    if len(bad := np.flatnonzero((scale < 0) | np.isinf(scale))):
        raise DataError(
            f"The exposure is negative or infinite in {describe_rows(bad, scale[bad])}. Correct it."
        )
    return scale


def refit(study: Study, position: int) -> FittedModel:
    """Return one candidate of a study, fitted to all its rows."""
    candidate, data = study.candidates[position], study.data
    formulas = candidate.learner.formulas
    used = dict.fromkeys(name for formula in formulas for name in formula.columns)
    fitted = candidate.learner.fit(data.select(used), study.setting)
    exposure_column = None
    if data.features.exposure is not None:
        convention = study.table.conventions.get(str(data.roles.exposure), Convention())
        exposure_column = describe_column(data.features.exposure, convention)
    return FittedModel(
        candidate.name,
        fitted,
        _describe_inputs(study, used, formulas),
        data.roles.exposure,
        _labels(study),
        study.kind,
        study.table.matrix_width,
        exposure_column,
        study.options.reading.missing_value,
        study.timeline.remembering(study.table, used),
    )


def _describe_inputs(
    study: Study, used: Collection[str], formulas: Sequence[Formula]
) -> dict[str, TrainingColumn]:
    features = study.data.features
    as_levels, as_numbers = set[str](), set[str]()
    for variable in {variable for formula in formulas for variable in formula.variables}:
        if (name := _column_of_levels(variable)) is not None:
            as_levels.add(name)
        else:
            as_numbers.update(columns_in(variable))
    flags = {missing_flag(name) for name in features.incomplete}
    return {
        name: describe_column(
            features.columns[name],
            study.table.conventions.get(name, Convention()),
            dated=name in features.dates,
            filled=name in study.dropped.filled,
            as_levels=name in as_levels,
            extrapolates=name in as_numbers,
        )
        for name in used
        if name not in flags
    }


def _column_of_levels(variable: Node) -> str | None:
    """Return the column whose every value the variable takes for a level, if there is one."""
    match variable:
        case Call((Name(name), *_), function) if function in _TAKE_LEVELS:
            return name
        case Call((Call() as inner, *_), function) if function in (*_TAKE_LEVELS, "band"):
            return _column_of_levels(inner)
    return None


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
    name = name_of(y) or ""
    if set(names) <= {"0", "1"}:
        return pl.Series(name, values), {}
    return pl.Series(names).gather(codes).alias(name), dict(zip(names, distinct, strict=True))
