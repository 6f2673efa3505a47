"""Reading new rows as the training rows were read, and predicting them."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, Unpack, cast

import numpy as np
import polars as pl

from outfold.base.arrays import Mask, Vector
from outfold.base.errors import DataError, ModelError, list_some
from outfold.base.threads import refuse_broken_fork
from outfold.data.columns import Column, Factor
from outfold.data.dataset import Features
from outfold.data.frames import require_same_index
from outfold.data.new_rows import NewRows
from outfold.data.prepare import LARGEST_VALUE, fill_columns
from outfold.data.row_names import describe_rows
from outfold.data.target import target_kind
from outfold.data.training_columns import TrainingColumn
from outfold.engine.fitted import Fitted, Remark
from outfold.final.training_rows import unusual_exposure_notes, unusual_row_notes
from outfold.learners.external.inputs import STAND_IN, StoredInputs, needs_storing
from outfold.models.lags import NewLags, Timeline
from outfold.options.checks import real_number
from outfold.options.keywords import ReadingKeywords
from outfold.options.reading import ReadOptions
from outfold.options.signatures import takes_reading_keywords
from outfold.terms.evaluate import UndefinedError


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PredictingModel:
    """A fit, with what it needs to know of its training columns in order to read new rows."""

    name: str
    fitted: Fitted
    inputs: Mapping[str, TrainingColumn]
    """What each column that the model reads held in training."""
    exposure: str | None
    classes: Any
    """The labels, in the order of the probabilities; empty for a numeric response."""
    matrix_width: int | None = None
    """The number of columns, if it was fitted to a matrix, whose columns have no names."""
    exposure_column: TrainingColumn | None = None
    """What the exposure held in training."""
    missing_values: tuple[str, ...] = ()
    """The further spellings of a missing cell that the study was given."""
    timeline: Timeline | None = None
    """The way to any lagged columns of new rows."""
    exposure_median: float | None = None
    """The median exposure in training."""
    horizon: float | None = None
    """The time by which it predicts the risk, if the response is a time to an event."""

    @property
    def _filled_numbers(self) -> frozenset[str]:
        inputs = self.inputs.items()
        return frozenset(name for name, column in inputs if column.filled and column.kind != "text")

    def called_classes(self, chances: Vector, threshold: float) -> pl.Series:
        """Return the event's label where a chance reaches the threshold, and else the other's."""
        labels = pl.Series(self.classes.tolist() or [0, 1])
        return labels.gather((pl.Series(chances, nan_to_null=True) >= threshold).cast(pl.UInt8))

    @takes_reading_keywords
    def predict(
        self,
        data: Any,
        exposure: Any = None,
        *,
        at: float | None = None,
        **reading: Unpack[ReadingKeywords],
    ) -> Vector:
        """Return a prediction for every row: totals under exposure, probabilities for classes.

        ``exposure`` replaces the exposure column; pass 1 for rates. A ``given`` total is first
        divided by that column. The other keywords say how to read a file, as ``sheet`` does. A row
        gets NaN if it lacks a value that the model cannot fill, or the model has no finite value
        there. Such rows raise a warning, as do unseen levels, values outside the training range,
        and an exposure that seems to be in other units.

        Cox's model predicts the risk by the study's horizon, or by the time ``at``.
        """
        refuse_broken_fork()
        if at is not None:
            return self.at_horizon(at).predict(data, exposure, **reading)
        require_same_index("exposure", exposure, data)
        if needs_storing(data) and self.inputs.keys() <= {STAND_IN}:
            values, notes = self._predict_stored(StoredInputs.of(data), exposure)
        else:
            rows = NewRows.load(data, ReadOptions(**cast(Any, reading)))
            self._require_same_width(rows)
            values, notes = self.predict_rows(rows, exposure)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return values

    def at_horizon(self, time: float) -> Self:
        """Return the model that predicts the risk of the event by another time."""
        if self.horizon is None:
            raise ModelError(f"The model {self.name!r} is of no time to an event. Remove --at.")
        if real_number(time, "at", 0) == self.horizon:
            return self
        if (fitted := self.fitted.at_horizon(float(time))) is None:
            raise ModelError(
                f"The model {self.name!r} has no baseline hazard: it was fitted, calibrated or "
                f"stacked for the time {self.horizon:.12g} alone. Remove --at, or run its study "
                f"again with --at {time:.12g}."
            )
        return replace(self, fitted=fitted, horizon=float(time))

    def _require_same_width(self, rows: NewRows) -> None:
        width = rows.table.matrix_width
        if width is not None and self.matrix_width not in (None, width):
            raise DataError(
                f"The model was fitted to {self.matrix_width} columns, and the matrix has "
                f"{width}. Pass the same columns, in the same order."
            )

    def _predict_stored(self, stored: StoredInputs, exposure: Any) -> tuple[Vector, list[str]]:
        """Return ``predict_rows`` of a sparse matrix, or an array of over two dimensions."""
        stand_in = NewRows.load(stored.stand_in(), ReadOptions())
        self.require_columns(stand_in)
        _, scale, notes = self._read(stand_in, exposure, {})
        values = self.fitted.predict(stored.features()).values
        return values if scale is None else values * scale, notes

    def predict_rows(self, rows: NewRows, exposure: Any = None) -> tuple[Vector, list[str]]:
        """Return the predictions, and notes on the rows that were unusual."""
        self.require_columns(rows)
        lags = NewLags({}, {}, [])
        if self.timeline is not None:
            lags = self.timeline.lagged(rows, self.missing_values)
        columns, scale, notes = self._read(rows, exposure, lags.values)
        if exposure is None or not self._divides_by_exposure_of(rows, exposure):
            values, row_notes = self.predict_columns(columns, scale, len(rows), lags.unknown)
        else:
            covered = self._read(rows, None, lags.values)[1]
            assert covered is not None
            assert scale is not None
            # A total for no exposure implies no rate.
            covered = np.where(covered > 0, covered, np.nan)
            totals, row_notes = self.predict_columns(columns, covered, len(rows), lags.unknown)
            values = totals / covered * scale
        return values, list(dict.fromkeys(lags.notes + notes + row_notes))

    def _divides_by_exposure_of(self, rows: NewRows, exposure: Any) -> bool:
        """Return whether the model reads totals, and the rows say what exposure those are for."""
        if self.exposure is None or not self.fitted.reads_totals:
            return False
        has_column = rows.names.find(self.exposure) is not None
        if not has_column and np.array_equal(exposure, 1):
            raise DataError(
                f"The model {self.name!r} reads given totals, so its rates need the exposure "
                f"column {self.exposure!r}. Add it."
            )
        return has_column

    def predict_columns(
        self,
        columns: dict[str, Column],
        scale: Vector | None,
        count: int,
        unknown: Mapping[str, Mask] | None = None,
    ) -> tuple[Vector, list[str]]:
        """Return ``predict_rows`` of columns that have been read, and of any exposure.

        ``unknown`` gives, by column, the rows whose missing value no model may fill.
        """
        notes: list[str] = []
        usable = self._find_usable(columns, scale, count, unknown or {}, notes)
        fill_columns(columns, [name for name, training in self.inputs.items() if training.filled])
        # A rate does not depend on the exposure, which may be zero here.
        positive = None if scale is None else np.where(scale > 0, scale, 1)
        features = Features(columns, np.arange(count), positive, self._filled_numbers)
        with np.errstate(all="ignore"):
            values, usable, remarks = self._predict_defined(features, usable, notes)
            if scale is not None:
                values = values * scale
        read = self.fitted.columns_read(set(self.inputs))
        inputs = {name: training for name, training in self.inputs.items() if name in read}
        notes += unusual_row_notes(inputs, columns, usable, remarks)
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
        self, rows: NewRows, exposure: Any, lagged: Mapping[str, pl.Series]
    ) -> tuple[dict[str, Column], Vector | None, list[str]]:
        """Return the model's columns, each row's exposure, and notes on how they were read."""
        unlagged = {name: column for name, column in self.inputs.items() if name not in lagged}
        columns, scale, notes = replace(self, inputs=unlagged)._read_plain(rows, exposure)
        if lagged:
            lags = NewRows.load(pl.DataFrame(lagged), ReadOptions())
            columns |= lags.read({name: self.inputs[name] for name in lagged})[0]
        return columns, scale, notes

    def _read_plain(
        self, rows: NewRows, exposure: Any
    ) -> tuple[dict[str, Column], Vector | None, list[str]]:
        """Return ``_read`` of a model that has no lagged column."""
        if self.exposure is None:
            if exposure is not None and not np.array_equal(exposure, 1):
                raise DataError(f"The model {self.name!r} was fitted without exposure. Remove it.")
            columns, notes = rows.read(self.inputs, self.missing_values)
            return columns, None, notes
        if exposure is None and rows.names.find(self.exposure) is None:
            raise DataError(
                f"Predictions are totals, which need the exposure column {self.exposure!r}. "
                "Add it, or name another with --exposure. For rates, pass --exposure 1 (in Python, "
                "exposure=1)."
            )
        wanted, source = dict(self.inputs), self.exposure if exposure is None else exposure
        if isinstance(source, str):
            wanted.setdefault(source, self.exposure_column or TrainingColumn("number"))
        columns, notes = rows.read(wanted, self.missing_values)
        scale = _as_exposure(columns[source] if isinstance(source, str) else source, len(rows))
        if not np.array_equal(source, 1):  # That asks for rates.
            notes += self.exposure_notes(scale)
        return {name: columns[name] for name in self.inputs}, scale, notes

    def exposure_notes(self, exposure: Vector) -> list[str]:
        """Return a note if new rows' exposure seems to be in other units than in training."""
        if self.exposure_column is None or (bounds := self.exposure_column.bounds) is None:
            return []
        return unusual_exposure_notes(str(self.exposure), exposure, bounds, self.exposure_median)

    def _find_usable(
        self,
        columns: Mapping[str, Column],
        scale: Vector | None,
        count: int,
        unknown: Mapping[str, Mask],
        notes: list[str],
    ) -> Mask:
        """Return which rows have every value that the model needs, and note the others."""
        gaps, infinite = dict(unknown), {}
        if scale is not None:
            gaps[str(self.exposure)] = np.isnan(scale)
        needed = self.fitted.columns_read(set(columns), if_complete=True)
        for name, column in columns.items():
            if not isinstance(column, Factor):
                infinite[name] = np.abs(column) > LARGEST_VALUE
            if name in needed and not self.inputs[name].filled:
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
        shape = target_kind(self.classes).prediction_shape
        values, defined = np.full((len(features), *shape), np.nan), usable.copy()
        while defined.any():
            try:
                prediction = self.fitted.predict(features.take(np.flatnonzero(defined)))
            except UndefinedError as error:
                defined[error.rows] = False
                notes.append(
                    f"Rows in which {error.fault} have no prediction: {describe_rows(error.rows)}."
                )
            else:
                values[defined] = prediction.values
                return values, defined, prediction.remarks
        return values, defined, ()


def _as_exposure(given: Any, count: int) -> Vector:
    """Return one exposure for each of ``count`` rows, refusing a negative or infinite one."""
    if isinstance(given, Factor) or np.size(given) not in (1, count):
        raise DataError(f"The exposure must be one number, or one for each of {count:,} rows.")
    scale = np.broadcast_to(np.asarray(given, dtype=np.float64).ravel(), count)
    if len(bad := np.flatnonzero((scale < 0) | np.isinf(scale))):
        raise DataError(
            f"The exposure is negative or infinite in {describe_rows(bad, scale[bad])}. Correct it."
        )
    return scale
