"""From a grid of text to typed columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from outfold.data.dates import order_of
from outfold.data.files import dates, numbers
from outfold.data.files import spelling as mark
from outfold.data.files.clock_times import read_clock_times
from outfold.data.files.column import Column
from outfold.data.files.grid import Grid
from outfold.data.files.labels import read_labels
from outfold.data.missing import blank_out
from outfold.data.table import ColumnFault, Convention, Table
from outfold.data.training import TrainingColumn
from outfold.errors import list_some
from outfold.options.reading import ReadOptions

_VALUES = mark.NUMBER | mark.DATE | mark.TRUTH | mark.WORD
_UNKNOWN = Convention()
_NOTES = {
    "ids": "Read as text, to keep leading zeros or long runs of digits: {}.",
    "percent": "Percentages were read as fractions, 5% as 0.05, in {}.",
    "serial": "Read as numbers, though they may be dates that lost their format: {}.",
    "level": "'NA' was kept as a level, since it stands among region codes, in {}.",
    "missing": "Text such as 'NA' was read as missing in {}; --text keeps it as a level.",
}


def convert(
    grid: Grid,
    options: ReadOptions,
    as_text: Collection[str] = (),
    training: Mapping[str, TrainingColumn] | None = None,
) -> Table:
    """Give each column its type. One that cannot be read safely stays text and gets a fault.

    ``training`` says what some columns held when a model was trained, which settles what their
    own cells leave open.
    """
    if options.missing_value:
        grid = _without_missing_words(grid, options.missing_value, as_text)
    spellings = mark.spell(grid)
    seen = np.bitwise_or.reduce(spellings.marks, axis=1).tolist()
    columns = [
        Column(grid, index, text, spellings.marks[index], spellings.values[index], seen[index])
        for index, text in enumerate(grid.cells)
    ]
    reader = _Reader([one for one in columns if one.name not in as_text], options, training or {})
    typed, faults = [], {}
    for column in columns:
        name, series = column.name, column.text
        try:
            _check_errors(column, name in as_text)
            if name not in as_text:
                series = blank_out(reader.read(column), options.missing_value)
        except ColumnFault as fault:
            faults[name] = f"Column {name!r} {fault}"
        typed.append(series.alias(name))
    notes = [_NOTES[kind].format(list_some(names)) for kind, names in reader.noted.items() if names]
    # Runs saved when times of day were read as text know their data by that text.
    as_written = {
        column.name: column.text
        for column, series in zip(columns, typed, strict=True)
        if series.dtype == pl.Time
    }
    return Table(
        pl.DataFrame(typed), faults, tuple(notes), reader.conventions, originals=as_written
    )


def _without_missing_words(grid: Grid, words: Sequence[str], as_text: Collection[str]) -> Grid:
    columns = [
        text if name in as_text else blank_out(text, words).alias(text.name)
        for name, text in zip(grid.names, grid.cells, strict=True)
    ]
    return replace(grid, cells=pl.DataFrame(columns))


def _check_errors(column: Column, as_text: bool) -> None:
    if not column.seen & mark.ERROR:
        return
    if (formulas := column.text.eq_missing(mark.UNCALCULATED)).any():
        where = column.quote_all(formulas).removeprefix(repr(mark.UNCALCULATED))
        raise ColumnFault(
            f"has a formula with no saved result{where}. Open the workbook in a spreadsheet "
            "program, recalculate it and save it."
        )
    if not as_text:
        raise ColumnFault(
            f"has the spreadsheet error {column.quote_all(column.having(mark.ERROR))}. "
            "Correct it, or empty the cell if the value is missing."
        )


class _Reader:
    """Reads one column at a time, knowing what the others show about the file's habits."""

    def __init__(
        self, columns: list[Column], options: ReadOptions, training: Mapping[str, TrainingColumn]
    ) -> None:
        self._options, self._training = options, training
        dated = [column for column in columns if self._holds_dates(column)]
        self._dates = {column.index: dates.read_both_ways(column) for column in dated}
        numeric = [c for c in columns if c.index not in self._dates and numbers.holds_numbers(c)]
        self._numeric = {column.index for column in numeric}
        # A column that is written as it was in training says nothing new about the others.
        self._decimals: set[str] = set()
        for column in numeric:
            self._decimals |= numbers.decimal_marks(column) - {self._trained(column).decimal}
        self._orders: set[str] = set()
        for column in dated:
            if len(orders := self._dates[column.index].orders) == 1:
                self._orders |= orders - {self._trained(column).date_order}
        self.noted: dict[str, list[str]] = {kind: [] for kind in _NOTES}
        self.conventions: dict[str, Convention] = {}

    def _trained(self, column: Column) -> Convention:
        training = self._training.get(column.name)
        return _UNKNOWN if training is None else training.convention

    def _held(self, column: Column) -> str | None:
        """Return the kind of value that the column held in training, if that is known."""
        training = self._training.get(column.name)
        return None if training is None else training.kind

    def _holds_dates(self, column: Column) -> bool:
        if self._held(column) == "date":
            return bool(column.seen & mark.DATE)
        return dates.holds_dates(column)

    def read(self, column: Column) -> pl.Series:
        name, trained = column.name, self._trained(column)
        if not column.seen & _VALUES:
            return pl.Series(column.values, nan_to_null=True)
        if column.seen & _VALUES == mark.TRUTH:
            truths = column.text.str.to_lowercase() == "true"
            return truths.set(pl.Series(column.having(mark.MISSING)), None)
        pattern = self._options.date_format or trained.date_format
        held_numbers = self._held(column) == "number"
        if (
            pattern
            and not held_numbers
            and (told := dates.read_as_told(column, pattern)) is not None
        ):
            self.conventions[name] = Convention(date_order=order_of(pattern), date_format=pattern)
            return told
        if (readings := self._dates.get(column.index)) is not None:
            series, self.conventions[name] = dates.read_dates(
                column, readings, self._options.date_format, self._orders, trained
            )
            return series
        if (times := read_clock_times(column, held_numbers=held_numbers)) is not None:
            return times
        if column.index in self._numeric:
            if held_numbers or not numbers.holds_ids(column):
                return self._read_numbers(column)
            self._note("ids", name, True)
        return self._read_labels(column)

    def _read_numbers(self, column: Column) -> pl.Series:
        series, convention = numbers.read_numbers(
            column, self._options.decimal, self._decimals, self._trained(column)
        )
        self.conventions[column.name] = convention
        self._note("percent", column.name, convention.percent)
        self._note("serial", column.name, numbers.may_be_dates(column))
        return series

    def _read_labels(self, column: Column) -> pl.Series:
        labels = read_labels(column)
        if column.seen & mark.MISSING:
            self._note("level", column.name, bool((labels == "NA").any()))
            self._note("missing", column.name, labels.null_count() > column.text.null_count())
        return labels

    def _note(self, kind: str, name: str, applies: bool) -> None:
        if applies:
            self.noted[kind].append(name)
