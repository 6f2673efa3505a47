"""A term that is read off a table by one column or two, as each effect that ``gam`` finds is."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import TypeAlias

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.base.errors import DataError
from outfold.base.serialization import Stored, stored_as
from outfold.data.columns import Column, Factor
from outfold.terms.nodes import Branch

Keys: TypeAlias = Vector | tuple[str, ...]
"""A table's lines along one column: rising numbers, or levels."""


@stored_as("effect_table", keys="keys", effects="effects", stepped="is_stepped")
@dataclass(frozen=True, eq=False)
class EffectTable(Stored):
    """The ``effects`` at each combination of ``keys``.

    Between numbers they follow a straight line, and beyond them they stay level. But if the table
    ``is_stepped``, each number is the top of a step, and the last is infinite. Each axis has one
    more line than keys, for a missing number or an unseen level.

    >>> table = EffectTable((np.array([0.0, 2.0]),), np.array([1.0, 3.0, -1.0]))
    >>> table.at([np.array([1.0, 9.0, np.nan])]).tolist()
    [2.0, 3.0, -1.0]
    """

    keys: tuple[Keys, ...]
    effects: Matrix
    is_stepped: bool = False

    def __post_init__(self) -> None:
        if self.effects.shape != tuple(len(keys) + 1 for keys in self.keys):
            raise ValueError("A table's effects do not match its keys.")

    def at(self, columns: Sequence[Column]) -> Vector:
        """Return each row's effect."""
        total = np.zeros(len(columns[0]))
        for corner in product(*map(self._lines, self.keys, columns)):
            lines, shares = zip(*corner, strict=True)
            total += self.effects[lines] * prod(shares)
        return total

    def _lines(self, keys: Keys, column: Column) -> list[tuple[Integers, Vector | float]]:
        """Return the lines that each row's effect is mixed from, and their shares."""
        if isinstance(column, Factor):
            line_of: dict[object, int] = {level: line for line, level in enumerate(keys)}
            lines = np.array([line_of.get(level, len(keys)) for level in (*column.levels, None)])
            return [(lines[column.codes], 1.0)]
        if self.is_stepped:
            return [(np.searchsorted(np.asarray(keys), column), 1.0)]  # NaN sorts after infinity.
        position: Vector = np.interp(column, np.asarray(keys), np.arange(len(keys)))
        position[np.isnan(column)] = len(keys)
        below = position.astype(np.intp)
        share: Vector = position % 1
        return [(below, 1 - share), (below + (share > 0), share)]


@dataclass(frozen=True)
class Lookup(Branch):
    """The effect in a ``table`` of the columns that its parts name. It cannot be typed."""

    table: EffectTable

    def __str__(self) -> str:
        return ":".join(map(str, self.parts))

    @property
    def label(self) -> str:
        return ":".join(part.label for part in self.parts)

    def steps(self, column: str) -> Vector | None:
        """Return the greatest value before each step in a number, if it changes only there."""
        keys = self.table.keys[[part.label for part in self.parts].index(column)]
        return keys[:-1] if self.table.is_stepped and not isinstance(keys, tuple) else None

    def values(self, columns: Sequence[Column]) -> Vector:
        """Return each row's effect, given the columns with their gaps."""
        for part, keys, column in zip(self.parts, self.table.keys, columns, strict=True):
            if isinstance(column, Factor) != isinstance(keys, tuple):
                raise DataError(
                    f"{part.label!r} held {'text' if isinstance(keys, tuple) else 'numbers'} when "
                    "the model was fitted, and does not now. Correct the column."
                )
        return self.table.at(columns)
