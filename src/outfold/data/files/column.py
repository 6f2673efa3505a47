"""One column on its way to a type, and the means to say what is wrong with it."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from outfold.arrays import Mask
from outfold.data.files.grid import Grid
from outfold.data.names import stray_word_remedy, text_option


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

    def holding(self, texts: pl.Series) -> pl.Series:
        """Return which cells hold one of these texts."""
        return self.text.is_in(texts.implode()).fill_null(False)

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
        return text_option(self.name)

    @property
    def remedy(self) -> str:
        """What to do about a word among numbers or dates."""
        return stray_word_remedy(self.name)
