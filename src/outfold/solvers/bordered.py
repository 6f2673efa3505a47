"""Cross-products in which one long factor's block is diagonal, so its levels cost little."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from outfold.arrays import Integers, Matrix, Vector
from outfold.stored import Stored


@dataclass(frozen=True, eq=False)
class BorderedGram(Stored):
    """A symmetric matrix whose columns ``long`` have no products with each other.

    With m other columns and L long ones, ``narrow`` is (m, m), ``border`` is (L, m) and
    ``levels`` is the long columns' diagonal, (L,). Column 0 is the intercept.
    """

    narrow: Matrix
    border: Matrix
    levels: Vector
    long: slice

    def __len__(self) -> int:
        return len(self.narrow) + len(self.levels)

    @cached_property
    def others(self) -> Integers:
        """The columns that are not long."""
        return np.delete(np.arange(len(self)), self.long)

    def join(self, of_others: Matrix, of_levels: Matrix) -> Matrix:
        """Return the two parts as one array, with a row for each column of the matrix."""
        start = self.long.start
        return np.concatenate([of_others[:start], of_levels, of_others[start:]])

    def diagonal(self) -> Vector:
        """Return the diagonal."""
        return self.join(self.narrow.diagonal(), self.levels)

    def __add__(self, other: "BorderedGram") -> "BorderedGram":
        parts = self.narrow + other.narrow, self.border + other.border, self.levels + other.levels
        return BorderedGram(*parts, self.long)

    def __mul__(self, scale: float) -> "BorderedGram":
        return BorderedGram(
            self.narrow * scale, self.border * scale, self.levels * scale, self.long
        )

    def __matmul__(self, right: Matrix) -> Matrix:
        others, levels = right[self.others], right[self.long]
        return self.join(
            self.narrow @ others + self.border.T @ levels,
            self.border @ others + (levels.T * self.levels).T,
        )


Gram: TypeAlias = Matrix | BorderedGram


def as_matrix(gram: Gram) -> Matrix:
    """Return the cross-products as a square matrix."""
    if not isinstance(gram, BorderedGram):
        return gram
    beside_others = gram.join(gram.narrow, gram.border)
    beside_levels = gram.join(gram.border.T, np.diag(gram.levels))
    return gram.join(beside_others.T, beside_levels.T)


def plus_diagonal(gram: Gram, added: Vector) -> Gram:
    """Return ``gram + diag(added)``."""
    if not isinstance(gram, BorderedGram):
        return gram + np.diag(added)
    narrow = gram.narrow + np.diag(added[gram.others])
    return BorderedGram(narrow, gram.border, gram.levels + added[gram.long], gram.long)


def columns_of_gram(gram: Gram, columns: Integers) -> Matrix:
    """Return ``gram[:, columns]``."""
    if not isinstance(gram, BorderedGram):
        return gram[:, columns]
    picks = np.zeros((len(gram), len(columns)))
    picks[columns, np.arange(len(columns))] = 1
    return gram @ picks
