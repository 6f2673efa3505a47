"""One column on its way to a type, and the means to say what is wrong with it."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from outfold.arrays import Mask
from outfold.data.files.grid import Grid


class ColumnFault(Exception):
    """A column cannot be read safely. The message follows the column's name."""


@dataclass(frozen=True)
class Column:
    """A column's text, with the marks and numeric value of each cell.

    ``seen`` is the union of the cells' marks.
    """

    grid: Grid
    index: int
    text: pl.Series
    marks: NDArray[np.uint32]
    values: NDArray[np.float64]
    seen: int

    @property
    def name(self) -> str:
        return self.grid.names[self.index]

    def having(self, marks: int) -> Mask:
        """Return which cells have any of these marks."""
        return np.asarray(self.marks & marks, dtype=bool)

    def count(self, marks: int) -> int:
        """Return how many cells have any of these marks."""
        return int(np.count_nonzero(self.marks & marks)) if self.seen & marks else 0

    def distinct(self, marks: int) -> int:
        """Return how many different cells have any of these marks."""
        return self.text.filter(self.having(marks)).n_unique()

    def quote(self, cells: Mask | pl.Series) -> str:
        """Return the text and place of the first of these cells."""
        return self.grid.quote_cell(int(np.argmax(np.asarray(cells))), self.index)

    def quote_all(self, cells: Mask | pl.Series) -> str:
        """Return the text and place of the first of these cells, and how many follow."""
        others = int(cells.sum()) - 1
        return self.quote(cells) + (f" (and {others:,} more)" if others else "")

    @property
    def as_text(self) -> str:
        """The option that keeps this column as text."""
        return f"--text {self.name if self.name.isidentifier() else repr(self.name)}"
