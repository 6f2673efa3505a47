"""From a grid of text to typed columns, and which of them hold dates or times of day."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from outfold.base.errors import list_some
from outfold.data import dates
from outfold.data.calendar import are_fiscal_years
from outfold.data.columns import blank_out, to_column
from outfold.data.dates import DateReadings, as_times, order_of, since_midnight
from outfold.data.files import spelling as mark
from outfold.data.files import text_columns
from outfold.data.files.grid import TextGrid
from outfold.data.files.text_columns import TextColumn, read_labels
from outfold.data.table import ColumnFault, Convention, Table
from outfold.data.training_columns import TrainingColumn
from outfold.options.reading import ReadOptions

_VALUES = mark.NUMBER | mark.DATE | mark.TRUTH | mark.WORD
_NOT_DATE = _VALUES & ~mark.DATE
_UNKNOWN = Convention()
_NOTES = {
    "ids": "Read as text, to keep leading zeros or long runs of digits: {}.",
    "percent": "Percentages were read as fractions, 5% as 0.05, in {}.",
    "serial": "Read as numbers, though they may be dates that lost their format: {}.",
    "level": "'NA' was kept as a level, since it stands among region codes, in {}.",
    "missing": "Text such as 'NA' was read as missing in {}; --text keeps it as a level.",
}
_CELLS_SAMPLED = 20  # The first cells rule out most readings, with no pass over the rest.
_FEW_TIMES = 12  # So few times beside words, such as 09:00, 12:00 and evening, name slots.
_BAD_DATES = 0.1  # The share of cells that may miss the user's pattern in a column meant for it.
_FIRST_YEAR = 1900  # A spreadsheet shows any number up to 366 as a date of this year.
_MONTHS = 12  # A day up to this could have been read as the month.


def convert(
    grid: TextGrid,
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
        TextColumn(grid, index, text, spellings.marks[index], spellings.values[index], seen[index])
        for index, text in enumerate(grid.cells)
    ]
    reader = _ColumnConverter(
        [column for column in columns if column.name not in as_text], options, training or {}
    )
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


def _without_missing_words(
    grid: TextGrid, words: Sequence[str], as_text: Collection[str]
) -> TextGrid:
    columns = [
        text if name in as_text else blank_out(text, words).alias(text.name)
        for name, text in zip(grid.names, grid.cells, strict=True)
    ]
    return replace(grid, cells=pl.DataFrame(columns))


def _check_errors(column: TextColumn, as_text: bool) -> None:
    """Refuse a formula with no result and, unless the column stays text, an error cell."""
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


class _ColumnConverter:
    """Reads one column at a time, knowing what the others show about the file's habits."""

    def __init__(
        self,
        columns: list[TextColumn],
        options: ReadOptions,
        training: Mapping[str, TrainingColumn],
    ) -> None:
        self._options, self._training = options, training
        dated = [column for column in columns if self._holds_dates(column)]
        self._dates = {column.index: read_both_ways(column) for column in dated}
        numeric = [
            column
            for column in columns
            if column.index not in self._dates and text_columns.holds_numbers(column)
        ]
        self._numeric = {column.index for column in numeric}
        # A column that is written as it was in training says nothing new about the others.
        self._decimals: set[str] = set()
        for column in numeric:
            self._decimals |= text_columns.decimal_marks(column) - {self._trained(column).decimal}
        self._orders: set[str] = set()
        for column in dated:
            if len(orders := self._dates[column.index].orders) == 1:
                self._orders |= orders - {self._trained(column).date_order}
        self.noted: dict[str, list[str]] = {kind: [] for kind in _NOTES}
        self.conventions: dict[str, Convention] = {}

    def _trained(self, column: TextColumn) -> Convention:
        training = self._training.get(column.name)
        return _UNKNOWN if training is None else training.convention

    def _held(self, column: TextColumn) -> str | None:
        """Return the kind of value that the column held in training, if that is known."""
        training = self._training.get(column.name)
        return None if training is None else training.kind

    def _holds_dates(self, column: TextColumn) -> bool:
        if self._held(column) == "date":
            return bool(column.seen & mark.DATE)
        return holds_dates(column)

    def read(self, column: TextColumn) -> pl.Series:
        """Return a column as the first that fits of truth values, dates, times, numbers, text."""
        name, trained = column.name, self._trained(column)
        if not column.seen & _VALUES:
            return pl.Series(column.values, nan_to_null=True)
        if column.seen & _VALUES == mark.TRUTH:
            truths = column.text.str.to_lowercase() == "true"
            return truths.set(pl.Series(column.having(mark.MISSING)), None)
        pattern = self._options.date_format or trained.date_format
        held_numbers = self._held(column) == "number"
        if pattern and not held_numbers and (told := read_as_told(column, pattern)) is not None:
            self.conventions[name] = Convention(date_order=order_of(pattern), date_format=pattern)
            return told
        if (readings := self._dates.get(column.index)) is not None:
            series, self.conventions[name] = read_dates(
                column, readings, self._options.date_format, self._orders, trained
            )
            return series
        if (times := read_clock_times(column, held_numbers=held_numbers)) is not None:
            return times
        if column.index in self._numeric:
            if held_numbers or not text_columns.holds_ids(column):
                return self._read_numbers(column)
            self.noted["ids"].append(name)
        return self._read_labels(column)

    def _read_numbers(self, column: TextColumn) -> pl.Series:
        series, convention = text_columns.read_numbers(
            column, self._options.decimal, self._decimals, self._trained(column)
        )
        self.conventions[column.name] = convention
        if convention.percent:
            self.noted["percent"].append(column.name)
        if text_columns.may_be_dates(column):
            self.noted["serial"].append(column.name)
        return series

    def _read_labels(self, column: TextColumn) -> pl.Series:
        labels = read_labels(column)
        if column.seen & mark.MISSING:
            if (labels == "NA").any():
                self.noted["level"].append(column.name)
            if labels.null_count() > column.text.null_count():
                self.noted["missing"].append(column.name)
        return labels


def holds_dates(column: TextColumn) -> bool:
    """Return whether a column is one of dates, perhaps with bad cells."""
    if not column.seen & mark.DATE:
        return False
    cells = column.text.filter(column.having(mark.DATE))
    if are_fiscal_years(cells.head(_CELLS_SAMPLED)) and are_fiscal_years(cells.unique()):
        return False
    if not column.seen & _NOT_DATE:
        return True
    return column.count(mark.DATE) >= column.count(_NOT_DATE) or (
        column.distinct(mark.DATE) > 2 * column.distinct(_NOT_DATE)
    )


def read_as_told(column: TextColumn, pattern: str) -> pl.Series | None:
    """Return the column read with the user's pattern, or None if it is not written that way."""
    filled = column.having(_VALUES)
    if not filled.any() or (column.seen & mark.FRACTION and "." not in pattern):
        return None
    sample = column.text.filter(filled).head(_CELLS_SAMPLED)
    if dates.read_with_pattern(sample, pattern).null_count() * 2 > len(sample):
        return None
    times = dates.read_with_pattern(column.text.set(pl.Series(~filled), None), pattern)
    failed = times.is_null().to_numpy() & filled
    if not failed.any():
        return times
    if holds_dates(column) or failed.sum() > max(1, _BAD_DATES * filled.sum()):
        return None
    raise ColumnFault(f"has {column.quote_all(failed)}, which is not a date like {pattern!r}.")


def read_both_ways(column: TextColumn) -> DateReadings:
    """Return the readings of the column's distinct date-like cells."""
    texts = column.text.filter(column.having(mark.DATE)).unique()
    return dates.read_both_ways(texts, lambda quoted: column.quote(column.holding(quoted)))


def read_dates(
    column: TextColumn,
    readings: DateReadings,
    pattern: str | None,
    in_file: set[str],
    trained: Convention,
) -> tuple[pl.Series, Convention]:
    """Return a column as Date, or as Datetime if it has times of day; and how it was written.

    Args:
        pattern: The user's date format, which gives the order of day and month.
        in_file: The orders that the file's columns of dates show beyond doubt.
        trained: How the column was written in the rows that a model was trained on.
    """
    if column.seen & _NOT_DATE:
        raise ColumnFault(
            f"holds dates, but {column.quote_all(column.having(_NOT_DATE))} is not one. "
            f"{column.remedy}"
        )
    likely = in_file | ({trained.date_order} if trained.date_order else set())
    order = dates.order_of(pattern) or readings.choose_order(likely)
    if len(unread := readings.texts(pl.col(order).is_null())):
        raise ColumnFault(
            f"has {column.quote_all(column.holding(unread))}, which cannot be read as a date. "
            f"Correct it, give --date-format, or pass {column.as_text}."
        )
    if pattern is None and trained.date_format is None:
        readings.require_clear_years(order, year_is_last=trained.date_order is not None)
    if column.grid.kind == "workbook":
        _check_workbook_dates(column, readings, order)
    known = pl.DataFrame({"text": readings.cells["text"], "time": readings.times(order)})
    rows = column.text.to_frame("text").join(known, on="text", how="left", maintain_order="left")
    shown = readings.depends_on_order and (pattern or len(likely) == 1 or len(readings.orders) == 1)
    return rows["time"], Convention(date_order=order if shown else None)


def _check_workbook_dates(column: TextColumn, readings: DateReadings, order: str) -> None:
    """Refuse what a spreadsheet stores as a date though it is another, or none."""
    time = pl.col(order)
    if readings.cells.select((time.dt.year() <= _FIRST_YEAR).all()).item():
        raise ColumnFault(
            f"holds small numbers formatted as dates, such as "
            f"{column.quote(column.having(mark.DATE))}. Format the column as numbers."
        )
    is_typed = pl.col("date").str.contains(dates.YEAR_LAST)
    typed, stored = readings.texts(is_typed), readings.cells.filter(~is_typed)
    if len(typed) and len(stored) and (stored[order].dt.day() <= _MONTHS).all():
        raise ColumnFault(
            f"mixes text, such as {readings.quote(typed)}, with stored dates, such as "
            f"{readings.quote(stored['text'])}, whose day and month the spreadsheet may have "
            "swapped. Import the dates into it again, in their own order."
        )


def read_clock_times(column: TextColumn, *, held_numbers: bool) -> pl.Series | None:
    """Return a column as times of day, or as days if any is longer; None if it holds no times.

    ``held_numbers`` says that the column was no text when a model was trained.
    """
    if not column.seen & mark.WORD:
        return None
    filled = column.having(_VALUES)
    cells = column.text.filter(filled)
    sample = cells.head(_CELLS_SAMPLED)
    if not sample.str.contains(":", literal=True).any():
        return None
    microseconds = since_midnight(column.text)
    unread = microseconds.is_null().to_numpy() & filled
    if 2 * unread.sum() >= len(cells):
        return None
    are_ratios = cells.str.contains("^1:[0-9]+$").all()  # Titres, such as 1:20 and 1:40.
    if not held_numbers and (are_ratios or (unread.any() and cells.n_unique() <= _FEW_TIMES)):
        return None
    if unread.any():
        raise ColumnFault(
            f"holds times of day, but {column.quote_all(unread)} is not one. {column.remedy}"
        )
    times = as_times(microseconds)
    if times.dtype == pl.Time:
        return times
    _require_one_form(column)
    return pl.Series(np.asarray(to_column(times)), nan_to_null=True)


def _require_one_form(column: TextColumn) -> None:
    """Refuse ``59:10`` beside ``1:02:03``, since the first may count minutes."""
    colons = column.text.str.count_matches(":", literal=True).fill_null(0)
    if (colons == 1).any() and (colons == 2).any():
        raise ColumnFault(
            f"mixes {column.quote(colons == 2)} with {column.quote(colons == 1)}, which may be "
            f"hours or minutes. Write them all as 0:59:10, or pass {column.as_text}."
        )
