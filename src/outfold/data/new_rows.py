"""Rows to predict, read as the training rows were.

A few new rows cannot show what the training file did: that ``25.000`` is in thousands, ``1.10`` a
code, or ``NA`` a region.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from outfold.base.arrays import Vector
from outfold.base.errors import DataError, list_some, shorten
from outfold.data.columns import (
    Column,
    Factor,
    blank_out,
    is_date,
    is_text,
    to_column,
    to_factor,
    with_levels,
)
from outfold.data.dates import on_clock_of, shows_zone
from outfold.data.files.convert import convert
from outfold.data.files.grid import TextGrid, grid_of_columns
from outfold.data.files.reading import read_contents
from outfold.data.files.spelling import ERROR_PATTERN, STORED_DATE
from outfold.data.files.text_columns import is_missing_marker, level_key
from outfold.data.frames import view_table
from outfold.data.names import Names
from outfold.data.table import Convention, Table
from outfold.data.training_columns import TrainingColumn
from outfold.data.value_labels import (
    ValueLabels,
    as_levels,
    code_text,
    code_texts,
    names_as_trained,
    without_missing_codes,
)
from outfold.options.reading import ReadOptions

_WHOLE_NUMBER = re.compile(r"0*([0-9]+)(?:\.0)?")


@dataclass(frozen=True)
class NewRows:
    """A file or frame to score.

    Attributes:
        table: What it holds, judged by itself.
        grid: Its cells as written, if it is a text file or a workbook.
        notes: What was skipped or assumed in finding the table.
    """

    description: str
    table: Table
    grid: TextGrid | None
    notes: tuple[str, ...]
    options: ReadOptions

    @classmethod
    def load(cls, data: Any, options: ReadOptions) -> "NewRows":
        """Return the rows of a path, or of any data that a study takes."""
        if not isinstance(data, str | PathLike):
            return cls("The data", view_table(data), None, (), options)
        contents = read_contents(Path(data), options)
        return cls(repr(str(data)), contents.table, contents.grid, contents.notes, options)

    def __len__(self) -> int:
        return self.table.frame.height

    @property
    def names(self) -> Names:
        """The names of the columns."""
        return Names(self.table.frame.columns)

    def as_written(self) -> pl.DataFrame:
        """Return every column, as text wherever its type would change how a cell is written."""
        if (grid := self.grid) is None:
            levels = {
                name: as_levels(self.table.column(name), convention.labels)
                for name, convention in self.table.conventions.items()
                if convention.labels
            }
            labelled = {name: series for name, series in levels.items() if series is not None}
            return self.table.with_columns(labelled).frame
        columns = []
        for index, (typed, text) in enumerate(zip(self.table.frame, grid.cells, strict=True)):
            is_exact = typed.alias("").cast(pl.String).equals(text)
            if grid.stored is not None and not is_exact:
                is_stored = grid.stored[:, index] | text.is_null().to_numpy()
                if is_date(typed):
                    is_stored |= text.str.contains(STORED_DATE).fill_null(False).to_numpy()
                is_exact = bool(is_stored.all()) and typed.null_count() == text.null_count()
            columns.append(typed if is_exact else text.alias(typed.name))
        return pl.DataFrame(columns)

    def read(
        self, wanted: Mapping[str, TrainingColumn], missing_values: Sequence[str] = ()
    ) -> tuple[dict[str, Column], list[str]]:
        """Return columns as they were read in training, and notes on any that differ from that."""
        options = replace(
            self.options, missing_value=(*missing_values, *self.options.missing_value)
        )
        names = self.names
        column_of = {name: names.resolve(name) for name in wanted}
        measures = {
            column_of[name]: training
            for name, training in wanted.items()
            if training.kind != "text"
        }
        parsed = self._parse(measures, options)
        notes = list(parsed.notes)
        columns: dict[str, Column] = {}
        for name, training in wanted.items():
            if training.kind == "text":
                columns[name] = self._levels(column_of[name], training, options, notes)
            elif column_of[name] in parsed.frame:
                columns[name] = self._measures(parsed, column_of[name], training)
                convention = parsed.conventions.get(column_of[name], Convention())
                _require_same_unit(name, np.asarray(columns[name]), convention, training)
                notes += _changed_marks(name, convention, training.convention)
            else:
                stored = self._stored(column_of[name], training, options)
                columns[name] = self._measures(stored, column_of[name], training)
        return columns, notes

    def _stored(self, name: str, training: TrainingColumn, options: ReadOptions) -> Table:
        """Return a column that arrived with a type, without its missing values."""
        labels = self.table.convention(name).labels or training.convention.labels
        series = without_missing_codes(self.table.column(name), labels, options.missing_value)
        return Table(series.to_frame(name), self.table.faults)

    def _measures(self, table: Table, name: str, training: TrainingColumn) -> Vector:
        """Return ``_numbers`` of a column, with any dates that show no zone on training's clock."""
        series, zone = table.column(name), training.convention.zone
        if zone and is_date(series) and not self._shows_zone(name):
            table = table.with_columns({name: on_clock_of(series, zone)})
        return _numbers(table, name, training)

    def _shows_zone(self, name: str) -> bool:
        written = self._written(name)
        if is_text(written):
            return shows_zone(written.cast(pl.String))
        return getattr(written.dtype, "time_zone", None) is not None

    def _written(self, name: str) -> pl.Series:
        """Return a column's cells as text or, if the source has types, in its own."""
        if self.grid is None:
            return self.table.frame.get_column(name)
        return self.grid.cells.to_series(self.grid.names.index(name))

    def _parse(self, wanted: Mapping[str, TrainingColumn], options: ReadOptions) -> Table:
        """Return those of the columns of numbers and dates that arrived as text."""
        if self.grid is None:
            texts = {}
            for name, training in wanted.items():
                series = self.table.column(name)
                pattern = options.date_format or training.convention.date_format
                is_coded_date = training.kind == "date" and pattern and series.dtype.is_integer()
                if is_text(series) or is_coded_date:
                    texts[name] = series.cast(pl.String)
            grid = grid_of_columns(texts) if texts and len(self) else None
        else:
            indices = [index for index, name in enumerate(self.grid.names) if name in wanted]
            names = [self.grid.names[index] for index in indices]
            grid = self.grid.columns(indices, names) if names else None
        if grid is None:
            return Table(pl.DataFrame())
        completed = {
            name: _completed(training, self.table.conventions.get(name, Convention()))
            for name, training in wanted.items()
        }
        return convert(_with_codes(grid, wanted), options, training=completed)

    def _levels(
        self, name: str, training: TrainingColumn, options: ReadOptions, notes: list[str]
    ) -> Factor:
        """Return a column with the levels of training first, in their order."""
        text = _as_labels(self._written(name))
        written, trained = self.table.convention(name).labels, training.convention.labels
        if written or trained:
            text = _labelled(text, written, training, options.missing_value)
        factor, known = to_factor(text), set(training.levels)
        unknown = pl.Series(
            [level for level in factor.levels if level not in known], dtype=pl.String
        )
        kept = blank_out(unknown, options.missing_value).drop_nulls().to_list()
        if self.grid is not None:
            kept = [level for level in kept if not is_missing_marker(level)]
            if name in self.table.faults and any(re.match(ERROR_PATTERN, level) for level in kept):
                raise DataError(self.table.faults[name])
        if respelt := respellings(kept, training.levels):
            cell, level = (repr(shorten(spelling)) for spelling in min(respelt.items()))
            notes.append(f"Levels of {name!r} were spelt as in training: {cell} as {level}.")
        labels = tuple(respelt.get(level, level) for level in factor.levels)
        levels = (*training.levels, *(level for level in kept if level not in respelt))
        return with_levels(Factor(factor.codes, labels, training.order), levels)


def _labelled(
    text: pl.Series, written: ValueLabels, training: TrainingColumn, missing_values: Sequence[str]
) -> pl.Series:
    """Return a column with the labels of training in place of its codes."""
    trained = training.convention.labels
    codes = without_missing_codes(
        text.alias("").cast(pl.String), written or trained, missing_values
    )
    distinct = codes.drop_nulls().unique().to_list()
    return codes.replace(names_as_trained(distinct, written, trained, set(training.levels)))


def _with_codes(grid: TextGrid, wanted: Mapping[str, TrainingColumn]) -> TextGrid:
    """Return the grid with codes in place of the labels of columns that were read as codes."""
    columns = []
    for name, cells in zip(grid.names, grid.cells, strict=True):
        code_of = {label: code_text(code) for code, label in wanted[name].convention.labels}
        spelt = set(code_of.values())
        words = {label: code for label, code in code_of.items() if label not in spelt}
        columns.append(cells.replace(words) if words else cells)
    return replace(grid, cells=pl.DataFrame(columns))


def _completed(training: TrainingColumn, shown: Convention) -> TrainingColumn:
    """Return the column, with what the new file shows where training showed nothing."""
    trained = training.convention
    convention = replace(
        trained,
        decimal=trained.decimal or shown.decimal,
        date_order=trained.date_order or shown.date_order,
    )
    return replace(training, convention=convention)


def _numbers(table: Table, name: str, training: TrainingColumn) -> Vector:
    """Return a column that held numbers or dates in training, refusing any other kind."""
    if name in table.faults:
        raise DataError(table.faults[name])
    series = table.frame.get_column(name)
    column, held = to_column(series), f"{training.kind}s"
    if isinstance(column, Factor):
        if not column.levels:  # An empty column has no type.
            return np.full(len(column), np.nan)
        raise DataError(
            f"Column {name!r} held {held} when the model was fitted, and now holds text "
            f"({list_some(column.levels)}). Correct it."
        )
    if is_date(series) != (training.kind == "date") and not np.isnan(column).all():
        raise DataError(
            f"Column {name!r} held {held} when the model was fitted, and does not now. Convert it."
        )
    return column


def _require_same_unit(
    name: str, values: Vector, written: Convention, training: TrainingColumn
) -> None:
    """Refuse another currency, and numbers that seem to have lost or gained a per cent sign."""
    trained = training.convention
    if (
        trained.currency
        and written.currency
        and not _same_currency(trained.currency, written.currency)
    ):
        raise DataError(
            f"Column {name!r} was in {trained.currency} when the model was fitted, and is now in "
            f"{written.currency}. Convert it."
        )
    values = values[np.isfinite(values) & (values != 0)]
    if trained.percent == written.percent or training.bounds is None or not len(values):
        return
    # The two readings are a hundredfold apart, so the training rows tell which one is meant.
    sizes, largest = np.abs(values), max(map(abs, training.bounds))
    if trained.percent and sizes.max() > 2 * largest:
        raise DataError(
            f"Column {name!r} held percentages such as {100 * largest:.10g}% when the model was "
            f"fitted, and now has {sizes.max():.10g} with no sign. Write percentages as before."
        )
    if written.percent and largest > 2 and sizes.max() * 10 < largest:
        raise DataError(
            f"Column {name!r} held plain numbers such as {largest:.10g} when the model was fitted, "
            f"and now has percentages such as {100 * sizes.max():.10g}%. Write them as before."
        )


def _same_currency(first: str, second: str) -> bool:
    """Return whether two signs or codes may mean one currency, as $ and USD do."""
    signs = {"EUR": "€", "GBP": "£", "USD": "US$"}
    first, second = signs.get(first, first), signs.get(second, second)
    return first.endswith(second) or second.endswith(first)


def _changed_marks(name: str, written: Convention, trained: Convention) -> list[str]:
    """Return notes on a decimal mark, or an order of day and month, unlike that of training."""
    notes = []
    if trained.decimal and written.decimal and written.decimal != trained.decimal:
        notes.append(
            f"{name!r} was read with the decimal mark {written.decimal!r}, unlike in training."
        )
    if trained.date_order and written.date_order and written.date_order != trained.date_order:
        notes.append(f"{name!r} was read with the {written.date_order} first, unlike in training.")
    return notes


def _as_labels(series: pl.Series) -> pl.Series:
    """Return a column of any type as the text by which its values are known as levels."""
    if is_text(series):
        return series
    if series.dtype.is_float() or series.dtype.is_decimal():
        return code_texts(series)
    to_column(series)  # It refuses a type that no model can use.
    return series.cast(pl.String)


def spelling_key(level: str) -> str:
    """Return what the spellings of one level have in common, in any program's output."""
    # A spreadsheet drops the zeros of 007, and pandas writes 7.0 in a column with gaps.
    whole = _WHOLE_NUMBER.fullmatch(level)
    return whole[1] if whole else level_key(level)


def respellings(unknown: Collection[str], levels: Collection[str]) -> dict[str, str]:
    """Return the level that each unknown value spells in another way."""
    if not unknown:
        return {}
    by_key = {spelling_key(level): level for level in levels}
    if len(by_key) < len(levels):  # Training told such spellings apart.
        return {}
    return {text: by_key[key] for text in unknown if (key := spelling_key(text)) in by_key}
