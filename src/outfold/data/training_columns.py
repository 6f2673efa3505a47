"""What a model's columns held in training, in plain values that outlive the rows."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from outfold.base.arrays import Mask
from outfold.base.serialization import Stored
from outfold.data.columns import Column, Factor, rank_values
from outfold.data.table import Convention

Kind: TypeAlias = Literal["number", "date", "text"]


@dataclass(frozen=True)
class TrainingColumn(Stored):
    """One column of the training rows.

    Attributes:
        convention: How it was written.
        filled: Whether rows that lacked it were kept.
        levels: The levels of text that some row held, from the first.
        order: Every declared level of ordered categories, from the least.
        bounds: The least and greatest number. Dates count days since 1970.
        values: Each distinct number, if the model takes them for levels.
        extrapolates: Whether the model learned anything that holds only within the bounds.
    """

    kind: Kind
    convention: Convention = field(default_factory=Convention)
    filled: bool = False
    levels: tuple[str, ...] = ()
    order: tuple[str, ...] | None = None
    bounds: tuple[float, float] | None = None
    values: tuple[float, ...] | None = None
    extrapolates: bool = False

    def unseen(self, column: Column) -> Mask:
        """Return which rows hold a level that no training row held."""
        if isinstance(column, Factor):
            seen = set(self.levels)
            return np.array([*(level not in seen for level in column.levels), False])[column.codes]
        if self.values is None:
            return np.zeros(len(column), dtype=bool)
        return np.asarray(~np.isin(column, self.values) & ~np.isnan(column))

    def outside(self, column: Column) -> Mask:
        """Return for which rows the model must extrapolate."""
        if isinstance(column, Factor) or self.bounds is None or not self.extrapolates:
            return np.zeros(len(column), dtype=bool)
        return (column < self.bounds[0]) | (column > self.bounds[1])


def describe_column(
    column: Column,
    convention: Convention,
    *,
    dated: bool = False,
    filled: bool = False,
    as_levels: bool = False,
    extrapolates: bool = False,
) -> TrainingColumn:
    """Return what a column of the training rows holds.

    A column with no rows stands for partitioned data: its levels are known, but not its numbers.
    """
    if isinstance(column, Factor):
        levels = column.levels
        if len(column):
            held = np.zeros(len(levels) + 1, dtype=bool)
            held[column.codes] = True
            levels = tuple(levels[code] for code in np.flatnonzero(held[:-1]))
        return TrainingColumn("text", convention, filled, levels=levels, order=column.order)
    gaps = np.isnan(column)
    known = column[~gaps] if gaps.any() else column
    return TrainingColumn(
        "date" if dated else "number",
        convention,
        filled,
        bounds=(float(known.min()), float(known.max())) if len(known) else None,
        values=tuple(rank_values(known)[0].tolist()) if as_levels and len(known) else None,
        extrapolates=extrapolates,
    )
