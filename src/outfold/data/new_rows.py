"""Reading a file of new rows by the levels that a model was trained on.

A few new rows cannot show what the training file did: that ``1.10`` is a code, or ``NA`` a region.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import polars as pl

from outfold.data.files.labels import is_missing_marker, level_key
from outfold.data.files.reading import table_reader
from outfold.data.files.spelling import ERROR_PATTERN
from outfold.data.names import Names
from outfold.data.table import Table
from outfold.errors import shorten
from outfold.options.reading import ReadOptions

_WHOLE_NUMBER = re.compile(r"0*([0-9]+)(?:\.0)?")


class NewFile:
    """A file to score. ``table`` is what it holds, judged by itself."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self._options, self._read = path, options, table_reader(path)
        self.table = self._read(options)

    def with_levels(self, levels: Mapping[str, Collection[str]]) -> tuple[Table, list[str]]:
        """Return the table with its factors in these levels, and notes on any respelt ones."""
        names = Names(self.table.frame.columns)
        known = {names.resolve(name): own for name, own in levels.items()}
        table = self._as_written(known)
        faults = {name: fault for name, fault in table.faults.items() if name not in known}
        columns, notes = [], []
        for name, own in known.items():
            text = table.column(name)
            unknown = set(text.drop_nulls().unique()).difference(own)
            if name in self.table.faults and any(re.match(ERROR_PATTERN, v) for v in unknown):
                faults[name] = self.table.faults[name]
            missing = dict.fromkeys(filter(is_missing_marker, unknown))
            respelt = _respellings(unknown.difference(missing), own)
            columns.append(text.replace(missing | respelt).alias(name))
            if respelt:
                cell, level = (repr(shorten(each)) for each in min(respelt.items()))
                notes.append(f"Levels of {name!r} were spelt as in training: {cell} as {level}.")
        return replace(table, frame=table.frame.with_columns(columns), faults=faults), notes

    def _as_written(self, names: Collection[str]) -> Table:
        columns = map(self.table.column, names)
        if all(column.dtype == pl.String and not column.has_nulls() for column in columns):
            return self.table
        return self._read(replace(self._options, text=(*self._options.text, *names)))


def _key(level: str) -> str:
    # A spreadsheet drops the zeros of 007, and pandas writes 7.0 in a column with gaps.
    whole = _WHOLE_NUMBER.fullmatch(level)
    return whole[1] if whole else level_key(level)


def _respellings(unknown: Collection[str], levels: Collection[str]) -> dict[str, str]:
    """Return the level that each unknown value spells in another way."""
    by_key = {_key(level): level for level in levels}
    if len(by_key) < len(levels):  # Training told such spellings apart.
        return {}
    return {text: by_key[key] for text in unknown if (key := _key(text)) in by_key}
