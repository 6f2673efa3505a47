"""A model fitted to all rows, ready to predict new ones."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Unpack, cast

import numpy as np
import polars as pl

from outfold.base.arrays import Mask, Vector
from outfold.base.errors import DataError, ModelError, OutfoldError, counted, list_some, shorten
from outfold.base.threads import refuse_broken_fork
from outfold.data.columns import Column, Factor
from outfold.data.dataset import Features
from outfold.data.frames import FrameKind, export_frame, require_same_index
from outfold.data.new_rows import NewRows
from outfold.data.prepare import LARGEST_VALUE, describe_rows, fill_columns
from outfold.data.target import target_kind
from outfold.data.training_columns import TrainingColumn
from outfold.display.blocks import Block, blocks_html, blocks_text, frame_block
from outfold.display.numbers import short_text
from outfold.engine.choices import Choices
from outfold.engine.fitted import Coefficients, Fitted, Remark
from outfold.final.effect_inputs import MOST_TERMS_KEPT, EffectInputs
from outfold.final.profiles import effects_frame
from outfold.final.rating_table import RatingTable, no_rating_table, rating_table
from outfold.final.training_rows import TrainingSet, unusual_exposure_notes, unusual_row_notes
from outfold.learners.external.inputs import STAND_IN, StoredInputs, needs_storing
from outfold.models.additive import IS_GIVEN, Additive, as_additive
from outfold.models.lags import NewLags, Timeline
from outfold.options.keywords import ReadingKeywords
from outfold.options.signatures import takes_reading_keywords
from outfold.options.study import ReadOptions
from outfold.terms.evaluate import UndefinedError

_MOST_COEFFICIENTS_SHOWN = 24  # Keeps a printed model to about one screen.


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """A model fitted to all ``rows``. ``text`` is the model as it could be typed."""

    name: str
    text: str
    rows: int
    fitted: Fitted
    choices: Choices
    """What the model selected, banded or tuned."""
    inputs: Mapping[str, TrainingColumn]
    """What each column that the model reads held in training."""
    exposure: str | None
    classes: Any
    """The labels, in the order of the probabilities; empty for a numeric response."""
    kind: FrameKind = "polars"
    matrix_width: int | None = None
    """The number of columns, if it was fitted to a matrix, whose columns have no names."""
    exposure_column: TrainingColumn | None = None
    """What the exposure held in training."""
    missing_values: tuple[str, ...] = ()
    """The further spellings of a missing cell that the study was given."""
    timeline: Timeline | None = None
    """The way to any lagged columns of new rows."""
    evidence: EffectInputs | None = None
    """What its effects and rating table need, if that has been gathered."""
    training: TrainingSet | None = None
    """The rows from which to gather it, while they are at hand."""
    exposure_median: float | None = None
    """The median exposure in training."""

    def __repr__(self) -> str:
        return blocks_text(self._blocks())

    def _repr_html_(self) -> str:
        return blocks_html(self._blocks())

    def _blocks(self) -> Iterator[Block]:
        per = "" if self.exposure is None else f", per unit of {self.exposure}"
        text = "" if self.text == self.name else f"{shorten(self.text, 2_000)}. "
        about = f"{text}Fitted to {counted(self.rows, 'row')}{per}."
        yield Block(f"Fitted model {self.name}", about, items=self.choice_lines())
        if (coefficients := self.fitted.coefficients()) is not None:
            listed = _coefficient_frame(coefficients, coefficients.stable)
            if listed.height:
                title = f"Coefficients ({coefficients.link} link)"
                yield frame_block(title, listed, _MOST_COEFFICIENTS_SHOWN, measures=1)
        table = "" if isinstance(self.additive, str) else " and .rating_table()"
        if self.additive != IS_GIVEN:
            yield Block("", f"For each predictor on its own scale, see .effects{table}.")

    def choice_lines(self) -> list[str]:
        """Return the first ``choices``, each in a few words."""
        shown = list(self.choices.items())[:_MOST_COEFFICIENTS_SHOWN]
        return [f"{key}: {shorten(_in_brief(choice), 200)}" for key, choice in shown]

    def __getstate__(self) -> dict[str, Any]:
        """Return the state without any training row, but with the totals that effects need."""
        state = {field.name: getattr(self, field.name) for field in fields(self)} | {
            "training": None
        }
        if "effects_frame" in vars(self):
            state["effects_frame"] = self.effects_frame
        if isinstance(self.additive, Additive) and len(self.additive.active) <= MOST_TERMS_KEPT:
            with suppress(OutfoldError):
                state["evidence"] = self.gathered
        return state

    @cached_property
    def additive(self) -> Additive | str:
        """The fit as a sum of terms, or why it is none."""
        return as_additive(self.fitted, self._filled_numbers)

    @property
    def _filled_numbers(self) -> frozenset[str]:
        inputs = self.inputs.items()
        return frozenset(name for name, column in inputs if column.filled and column.kind != "text")

    @cached_property
    def gathered(self) -> EffectInputs:
        """What the effects of a sum of terms need: kept, or else gathered from the rows."""
        assert isinstance(self.additive, Additive)
        return self.evidence or self._training().effect_inputs(self.fitted, self.additive)

    def _training(self) -> TrainingSet:
        if self.training is None:
            raise ModelError(
                f"The training rows of {self.name!r} are needed for this, and a saved or pickled "
                f"model can do without them only if it is a sum of up to {MOST_TERMS_KEPT} terms. "
                "See the run's exhibit 'effects', or run the study in memory and call result.refit."
            )
        return self.training

    @cached_property
    def effects_frame(self) -> pl.DataFrame:
        """``effects``, as a polars frame."""
        if isinstance(self.additive, Additive):
            return effects_frame(self.additive, self.gathered)
        why = None
        if self.additive == IS_GIVEN:
            why = IS_GIVEN
        elif STAND_IN in self.inputs:
            why = "it was fitted to a matrix whose columns have no names"
        elif self.fitted.needs_time_order and self._training().has_time:
            why = "it forecasts from rows in time order, so they cannot be varied one by one"
        if why is not None:
            raise ModelError(f"The model {self.name!r} has no effects: {why}.")
        return self._training().dependence(self.fitted, list(self.inputs))

    @property
    def effects(self) -> Any:
        """A frame of how the prediction moves along each column, with the others at their base.

        It has intervals, exposure, the actual experience and each fold's fit. For a model that is
        no sum of terms, it is the partial dependence on the predictors that matter most.
        """
        return export_frame(self.effects_frame, self.kind)

    def rating_table(self, base: Mapping[str, Any] | None = None) -> RatingTable:
        """Return the model as a base rate and a table for each term.

        ``base`` gives some columns' base levels. Those of the others are their heaviest.

        Raises:
            OutfoldError: If the model is no sum of terms, as a booster is not.
        """
        if isinstance(model := self.additive, str):
            raise ModelError(no_rating_table(self.name, model))
        return rating_table(
            self.name, model, self.gathered, base, list(self.inputs), self.exposure, self.kind
        )

    @property
    def coefficients(self) -> Any:
        """A frame of ``term`` and ``estimate`` on the link scale; None if the model has none."""
        if (coefficients := self.fitted.coefficients()) is None:
            return None
        return export_frame(_coefficient_frame(coefficients, np.True_), self.kind)

    @property
    def estimator(self) -> Any:
        """The other library's fitted object, if there is one."""
        fitted = self.fitted
        while hasattr(fitted, "fitted"):
            fitted = fitted.fitted
        return getattr(fitted, "estimator", None)

    @takes_reading_keywords
    def predict(
        self, data: Any, exposure: Any = None, **reading: Unpack[ReadingKeywords]
    ) -> Vector:
        """Return a prediction for every row: totals under exposure, probabilities for classes.

        ``exposure`` replaces the exposure column; pass 1 for rates. A ``given`` total is first
        divided by that column. The other keywords say how to read a file, as ``sheet`` does. A row
        gets NaN if it lacks a value that the model cannot fill, or the model has no finite value
        there. Such rows raise a warning, as do unseen levels, values outside the training range,
        and an exposure that seems to be in other units.
        """
        refuse_broken_fork()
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
                "Add it, or pass exposure=1 for rates."
            )
        wanted, source = dict(self.inputs), self.exposure if exposure is None else exposure
        if isinstance(source, str):
            wanted.setdefault(source, self.exposure_column or TrainingColumn("number"))
        columns, notes = rows.read(wanted, self.missing_values)
        scale = _as_exposure(columns[source] if isinstance(source, str) else source, len(rows))
        asks_for_rates = np.array_equal(source, 1)
        bounds = None if self.exposure_column is None else self.exposure_column.bounds
        if bounds is not None and not asks_for_rates:
            notes += unusual_exposure_notes(self.exposure, scale, bounds, self.exposure_median)
        return {name: columns[name] for name in self.inputs}, scale, notes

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
        shape = target_kind(self.classes).prediction_shape
        values, defined = np.full((len(features), *shape), np.nan), usable.copy()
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
    """Return one exposure for each of ``count`` rows, refusing a negative or infinite one."""
    if isinstance(given, Factor) or np.size(given) not in (1, count):
        raise DataError(f"The exposure must be one number, or one for each of {count:,} rows.")
    scale = np.broadcast_to(np.asarray(given, dtype=np.float64).ravel(), count)
    if len(bad := np.flatnonzero((scale < 0) | np.isinf(scale))):
        raise DataError(
            f"The exposure is negative or infinite in {describe_rows(bad, scale[bad])}. Correct it."
        )
    return scale


def _coefficient_frame(coefficients: Coefficients, wanted: Mask | np.bool_) -> pl.DataFrame:
    """Return the ``wanted`` terms with their estimates, less any that were not estimated."""
    terms = pl.Series(coefficients.names, dtype=pl.String)
    frame = pl.DataFrame({"term": terms, "estimate": coefficients.values})
    return frame.filter(wanted & ~coefficients.pinned & ~np.isnan(coefficients.values))


def _in_brief(choice: Any) -> str:
    if isinstance(choice, Mapping):
        return "; ".join(f"{key} {_in_brief(value)}" for key, value in choice.items())
    if isinstance(choice, list):
        return f"[{', '.join(map(_in_brief, choice[:50]))}]"
    return short_text(choice, missing="none")
