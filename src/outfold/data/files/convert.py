"""From a grid of text to typed columns."""

import numpy as np
import polars as pl

from outfold.data.files import dates, numbers
from outfold.data.files import spelling as mark
from outfold.data.files.column import Column, ColumnFault
from outfold.data.files.grid import Grid
from outfold.data.files.labels import read_labels
from outfold.data.table import Table
from outfold.errors import list_some
from outfold.options.reading import ReadOptions

_VALUES = mark.NUMBER | mark.DATE | mark.TRUTH | mark.WORD
_NOTES = {
    "ids": "Read as text, to keep leading zeros or long runs of digits: {}.",
    "percent": "Percentages were read as fractions, 5% as 0.05, in {}.",
    "serial": "Read as numbers, though they may be dates that lost their format: {}.",
    "level": "'NA' was kept as a level, since it stands among region codes, in {}.",
    "missing": "Text such as 'NA' was read as missing in {}; --text keeps it as a level.",
}


def convert(grid: Grid, options: ReadOptions, as_text: set[str]) -> Table:
    """Give each column its type. One that cannot be read safely stays text and gets a fault."""
    spellings = mark.spell(grid)
    seen = np.bitwise_or.reduce(spellings.marks, axis=1).tolist()
    columns = [
        Column(grid, index, text, spellings.marks[index], spellings.values[index], seen[index])
        for index, text in enumerate(grid.cells)
    ]
    reader = _Reader([column for column in columns if column.name not in as_text], options)
    typed, faults = [], {}
    for column in columns:
        name, series = column.name, column.text
        try:
            _check_errors(column, name in as_text)
            if name not in as_text:
                series = reader.read(column)
        except ColumnFault as fault:
            faults[name] = f"Column {name!r} {fault}"
        typed.append(series.alias(name))
    notes = [_NOTES[kind].format(list_some(names)) for kind, names in reader.noted.items() if names]
    return Table(pl.DataFrame(typed), faults, tuple(notes))


def _check_errors(column: Column, as_text: bool) -> None:
    if not column.seen & mark.ERROR:
        return
    if (formulas := column.text.eq_missing(mark.UNCALCULATED)).any():
        place = column.quote_all(formulas).removeprefix(repr(mark.UNCALCULATED))
        raise ColumnFault(
            f"has a formula with no saved result{place}. Open the workbook in a spreadsheet "
            "program, recalculate it and save it."
        )
    if not as_text:
        raise ColumnFault(
            f"has the spreadsheet error {column.quote_all(column.having(mark.ERROR))}. "
            "Correct it, or empty the cell if the value is missing."
        )


class _Reader:
    """Reads one column at a time, knowing what the others show about the file's habits."""

    def __init__(self, columns: list[Column], options: ReadOptions) -> None:
        self._options = options
        self._dates = {c.index: dates.read_both_ways(c) for c in columns if dates.holds_dates(c)}
        numeric = [c for c in columns if c.index not in self._dates and numbers.holds_numbers(c)]
        self._numeric = {column.index for column in numeric}
        self._decimals = numbers.decimal_marks(numeric)
        orders = [readings.orders for readings in self._dates.values()]
        self._orders = {min(possible) for possible in orders if len(possible) == 1}
        self.noted: dict[str, list[str]] = {kind: [] for kind in _NOTES}

    def read(self, column: Column) -> pl.Series:
        name, pattern = column.name, self._options.date_format
        if not column.seen & _VALUES:
            return pl.Series(column.values, nan_to_null=True)
        if column.seen & _VALUES == mark.TRUTH:
            truths = column.text.str.to_lowercase() == "true"
            return truths.set(pl.Series(column.having(mark.MISSING)), None)
        if pattern and (told := dates.read_as_told(column, pattern)) is not None:
            return told
        if column.index in self._dates:
            return dates.read_dates(self._dates[column.index], pattern, self._orders)
        if column.index in self._numeric:
            if not numbers.holds_ids(column):
                series = numbers.read_numbers(column, self._options.decimal, self._decimals)
                self._note("percent", name, bool(column.seen & mark.PERCENT))
                self._note("serial", name, numbers.may_be_dates(column))
                return series
            self._note("ids", name, True)
        labels = read_labels(column)
        if column.seen & mark.MISSING:
            self._note("level", name, bool((labels == "NA").any()))
            self._note("missing", name, labels.null_count() > column.text.null_count())
        return labels

    def _note(self, kind: str, name: str, applies: bool) -> None:
        if applies:
            self.noted[kind].append(name)
