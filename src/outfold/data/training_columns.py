"""What a model's columns held in training, in plain values that outlive the rows."""

from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from outfold.base.arrays import Integers, Mask, edges_below
from outfold.base.serialization import Stored
from outfold.data.columns import (
    MISSING_LEVEL,
    Column,
    Factor,
    date_label,
    number_label,
    rank_values,
)
from outfold.data.table import Convention

Kind: TypeAlias = Literal["number", "date", "text"]


_BANDS = 10  # Deciles are the custom for a stability index.
_MOST_LEVELS = 15  # The commonest. With the others pooled, they fit along one panel.


@dataclass(frozen=True)
class Distribution(Stored):
    """How many rows fall in each band of a number, or hold each of the commonest ``levels``.

    A band holds its upper edge. The last two ``counts`` are of all other values, and of gaps.
    ``design_effect`` is how many of those rows are worth one independent row.
    """

    edges: tuple[float, ...]
    levels: tuple[str, ...]
    counts: tuple[int, ...] = ()
    design_effect: float = 1.0

    @classmethod
    def of(cls, column: Column, group: Integers | None = None) -> "Distribution":
        """Return a column's distribution, over bands or levels that suit it.

        >>> Distribution.of(np.array([0, 0, 1, np.nan]))
        Distribution(edges=(0.0,), levels=(), counts=(2, 1, 1), design_effect=1.0)
        """
        if isinstance(column, Factor):
            levels = tuple(level for level in column.levels if level != MISSING_LEVEL)
            by_level = np.array(cls((), levels).recounted(column).counts[:-2])
            commonest = np.sort(np.argsort(-by_level, kind="stable")[:_MOST_LEVELS])
            bins = cls((), tuple(levels[code] for code in commonest if by_level[code]))
        else:
            known = np.sort(column[~np.isnan(column)])  # Its quantiles are then quick to find.
            if len(cuts := np.unique(known)) > _BANDS:
                cuts = np.unique(np.quantile(known, np.arange(1, _BANDS) / _BANDS, method="lower"))
            bins = cls(tuple(cuts[cuts < known[-1:]].tolist()), ())
        return bins.recounted(column, group)

    def recounted(self, column: Column, group: Integers | None = None) -> "Distribution":
        """Return the distribution of any rows over the same bands or levels."""
        others = len(self.edges) + len(self.levels)
        if isinstance(column, Factor):
            bin_of = {level: code for code, level in enumerate(self.levels)}
            bin_of[MISSING_LEVEL] = others + 1
            of_level = [*(bin_of.get(level, others) for level in column.levels), others + 1]
            codes = np.array(of_level)[column.codes]
        else:
            bands = edges_below(np.array(self.edges), column)
            codes = np.where(np.isnan(column), others + 1, bands)
        counts = tuple(np.bincount(codes, minlength=others + 2).tolist())
        design_effect = 1.0 if group is None else _design_effect(codes, group)
        return replace(self, counts=counts, design_effect=design_effect)


def _design_effect(bands: Integers, group: Integers) -> float:
    """Return the factor by which groups raise the variance of the bands' shares, at least 1.

    It is Rao and Scott's first-order correction. If each group stays in one band, it is about the
    number of rows in a group.

    >>> _design_effect(np.array([0, 0, 1, 1, 0, 0, 1, 1]), np.array([0, 1, 0, 1, 2, 3, 2, 3]))
    1.0
    """
    sizes, shares = np.bincount(group), np.bincount(bands) / len(bands)
    held, groups = np.flatnonzero(shares), np.count_nonzero(sizes)
    if len(held) < 2 or groups < 2:  # Nothing shows how the groups differ, so each counts once.
        return float(sizes @ sizes / len(bands))
    spread = 0.0
    for band in held:
        excess = np.bincount(group[bands == band], minlength=len(sizes)) - sizes * shares[band]
        spread += excess @ excess / shares[band]
    return max(1.0, float(spread * groups / (groups - 1) / len(bands) / (len(held) - 1)))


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
        distribution: That of a predictor. Of very many rows, it is a sample's.
    """

    kind: Kind
    convention: Convention = field(default_factory=Convention)
    filled: bool = False
    levels: tuple[str, ...] = ()
    order: tuple[str, ...] | None = None
    bounds: tuple[float, float] | None = None
    values: tuple[float, ...] | None = None
    extrapolates: bool = False
    distribution: Distribution | None = None

    def label(self, value: float, digits: int = 10) -> str:
        """Return one of its numbers or dates as text."""
        if self.kind == "date":
            return date_label(value)
        return number_label(float(f"{value:.{digits}g}"))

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
