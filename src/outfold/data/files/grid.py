"""A file's cells as text, with the place where the user sees each one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Mask
from outfold.base.errors import shorten

SPACES = " \t\n\r\x00\x1a\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"

_QUOTED_CELLS, _QUOTED_CHARACTERS = 20, 40  # These bound how much of a row a message quotes.
_LONG_COLUMN = 100_000  # Rows from which columns are stacked without being copied together.


@dataclass(frozen=True)
class TextGrid:
    """Rows of trimmed text, null where a cell is empty.

    Attributes:
        kind: Where the cells come from.
        cells: The text, with a String column for each column of the file.
        lines: The line or sheet row on which each row starts, from 1; in a frame, its position.
        positions: Each column's position in the file, from 0.
        separator: A text file's separator.
        fields: How many cells each row of a text file spells out.
        stored: Which cells of a workbook hold a number, as opposed to text that looks like one.
        names: The columns' names, once known. ``cells`` does not bear them, since polars takes
            some names for patterns.
    """

    kind: Literal["text", "workbook", "frame"]
    cells: pl.DataFrame
    lines: Integers
    positions: Integers
    separator: str | None = None
    fields: Integers | None = None
    stored: Mask | None = None
    names: tuple[str, ...] = ()

    @property
    def favours_points(self) -> bool:
        """Whether ``1.234`` is a decimal unless something shows otherwise."""
        return self.kind == "frame" or self.separator in (",", " ")

    def rows(self, kept: slice | Mask) -> Self:
        """Return the grid with only some rows."""
        if not isinstance(kept, slice) and kept.all():
            return self
        return replace(
            self,
            cells=self.cells[kept] if isinstance(kept, slice) else self.cells.filter(kept),
            lines=self.lines[kept],
            fields=None if self.fields is None else self.fields[kept],
            stored=None if self.stored is None else self.stored[kept],
        )

    def columns(self, kept: Sequence[int], names: Sequence[str] = ()) -> Self:
        """Return the grid with only the columns at these indices, under these names."""
        kept = list(kept)
        return replace(
            self,
            cells=self.cells if len(kept) == self.cells.width else self.cells[:, kept],
            names=tuple(names),
            positions=self.positions[kept],
            stored=None if self.stored is None else self.stored[:, kept],
        )

    def filled(self) -> Mask:
        """Return which cells are not empty, as a rows by columns array."""
        filled = np.ones(self.cells.shape, dtype=bool, order="F")
        for index, column in enumerate(self.cells):
            if column.null_count():
                filled[:, index] = column.is_not_null().to_numpy()
        return filled

    def line(self, row: int) -> str:
        """Return a row's place, such as ``line 7``."""
        return f"{'line' if self.kind == 'text' else 'row'} {self.lines[row]}"

    def quote_row(self, row: int) -> str:
        """Return a row's place and how it starts."""
        text = ", ".join(cell for cell in self.cells.row(row)[:_QUOTED_CELLS] if cell)
        return f"{self.line(row)} ({shorten(text, _QUOTED_CHARACTERS)!r})"

    def quote_cell(self, row: int, column: int) -> str:
        """Return a cell's text and place, such as ``'abc' in cell C7``."""
        text = repr(shorten(self.cells.item(row, column), _QUOTED_CHARACTERS))
        if self.kind == "frame":
            return f"{text} in {self.line(row)} (counting from 0)"
        if self.kind == "text":
            return f"{text} on {self.line(row)}"
        return f"{text} in cell {column_letters(int(self.positions[column]))}{self.lines[row]}"


def grid_of_columns(columns: Mapping[str, pl.Series]) -> TextGrid:
    """Return columns of text that come from no file as a grid."""
    cells = pl.DataFrame({str(index): text for index, text in enumerate(columns.values())})
    rows, positions = np.arange(cells.height), np.arange(cells.width)
    return TextGrid("frame", trim(cells), rows, positions, names=tuple(columns))


def stack(cells: pl.DataFrame) -> pl.Series:
    """Return the columns end to end: one long column costs the same for tall and wide tables."""
    return pl.concat(cells.get_columns(), rechunk=cells.height < _LONG_COLUMN)


def trim(cells: pl.DataFrame) -> pl.DataFrame:
    """Return the cells without surrounding spaces, and null where nothing else is left."""
    long = stack(cells)
    trimmed = (
        long.to_frame().lazy().select(pl.first().str.strip_chars(SPACES)).collect().to_series()
    )
    trimmed, height = trimmed.set(trimmed == "", None), cells.height
    if trimmed.equals(long):
        return cells
    return pl.DataFrame({str(i): trimmed.slice(i * height, height) for i in range(cells.width)})


def column_letters(position: int) -> str:
    """Return a spreadsheet's name for the column at ``position``.

    >>> column_letters(0), column_letters(27)
    ('A', 'AB')
    """
    before, last = divmod(position, 26)
    return (column_letters(before - 1) if before else "") + chr(ord("A") + last)
