"""Columns given as functions by title, for ``api.jackknife``."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from outfold.report.numbers import span as span
from outfold.report.table import Column, Shown, Table

Columns = Mapping[str, Callable[[Any], str]]


def column_table(items: Sequence[Any], columns: Columns, left: Sequence[str]) -> list[str]:
    """Return a table with a line for each item."""
    described = [Column(title, cell, is_text=title in left) for title, cell in columns.items()]
    return Table(items, described).cells(Shown.TERMINAL).lines()
