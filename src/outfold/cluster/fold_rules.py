"""Folds that each row works out from its own values, so that no process holds all the labels."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, uniform
from outfold.base.errors import SplitError, counted
from outfold.cluster.loading import DAY
from outfold.data.columns import Column, Factor
from outfold.data.dataset import Dataset, Roles
from outfold.engine.rows import KEY, Lines, Rows
from outfold.folds.design import K_FOLDS
from outfold.folds.folds import FoldRule, Folds, Partition
from outfold.folds.rolling import Rolling
from outfold.folds.scheme import Scheme

MOST_SPLITS = 1_000
"""Bounds the work: every batch of splits takes its own passes over all the partitions."""


def unit_keys(data: Dataset) -> Integers:
    """Return a key for each row's group or else its time, or else the row's position."""
    if data.group is not None:
        return data.group
    return data.features.rows if data.time is None else (data.time + 0.0).view(np.int64)


@dataclass(frozen=True, eq=False)
class Hashed(FoldRule):
    """Shuffled folds or, with a ``share``, a holdout."""

    seed: int
    share: float | None = None

    def apply(self, partition: Partition, data: Dataset, repeat: int) -> Partition:
        draws = uniform(unit_keys(data), self.seed, repeat)
        labels = draws * partition.count if self.share is None else draws < self.share
        return replace(partition, labels=labels.astype(np.int32))


@dataclass(frozen=True, eq=False)
class LookedUp(FoldRule):
    """Folds that follow from a marker's value or, with no ``column``, from the time.

    ``values`` are sorted, and ``label_of`` has the label of each.
    """

    scheme: str
    column: str | None
    values: Any
    label_of: Integers

    def apply(self, partition: Partition, data: Dataset, repeat: int) -> Partition:
        deciding = _deciding_column(data, self.column)
        values = np.array(deciding.levels) if isinstance(deciding, Factor) else deciding
        index = np.minimum(np.searchsorted(self.values, values), len(self.values) - 1)
        is_known = self.values[index] == values
        if isinstance(deciding, Factor):
            index, is_known = index[deciding.codes], is_known[deciding.codes]
        if not is_known.all():
            raise SplitError(
                f"The inner folds {self.scheme} cannot be made on partitioned data. Leave "
                "them out, or give their number."
            )
        return replace(partition, labels=self.label_of[index])


def _deciding_column(data: Dataset, column: str | None) -> Column:
    if column is not None:
        return data.markers[column]
    assert data.time is not None
    return data.markers.get(DAY, data.time)


def require_by_partition(scheme: Scheme, roles: Roles) -> None:
    """Refuse folds that a row cannot work out from its own values."""
    own_column = "Put the folds in a column, and use column(NAME)"
    design, remedy = scheme.design, None
    if design is not None and (design.leaves_one_out or design.resamples):
        remedy = "Use --folds 10: on so many rows it gives nearly the same answer"
    elif not scheme.labels_by_row:
        remedy = own_column
    elif getattr(scheme, "stratify", None):
        remedy = "Leave out stratify: folds of so many rows are balanced anyway"
    elif Rolling.nearest_to(scheme).new_groups:
        remedy = "Mark the rows to score in a column, and use holdout(column=NAME)"
    elif scheme.is_drawn and roles.time and (roles.group or scheme.drawn_share):
        remedy = f"{own_column}; or, with --time, use --folds rolling"
    if remedy:
        raise SplitError(f"The folds {scheme} cannot be made on partitioned data. {remedy}.")


def folds_by_rule(scheme: Scheme, seed: int, stand_in: Dataset) -> Folds:
    """Return folds of no rows, with their rule, given rows with every value the scheme reads."""
    if stand_in.group is not None:  # Partitions know a group by a hash.
        stand_in = replace(stand_in, group=np.unique(stand_in.group, return_inverse=True)[1])
    folds = scheme.checked_folds(stand_in, seed)
    if folds.count > MOST_SPLITS:
        raise SplitError(
            f"{scheme} makes {folds.count:,} splits, and the limit on partitioned data is "
            f"{MOST_SPLITS:,}. Use fewer folds or repeats, or a longer step."
        )
    no_rows = tuple(replace(repeat, labels=np.empty(0, np.intp)) for repeat in folds.partitions)
    # One row to a fold holds only of the stand-in.
    design = K_FOLDS if folds.design.leaves_one_out else folds.design
    shape = replace(folds, partitions=no_rows, design=design, stratified=False)
    if scheme.is_drawn:
        return replace(shape, rule=Hashed(folds.seed or 0, scheme.drawn_share))
    column = next(iter(scheme.fold_columns()), None)
    deciding = _deciding_column(stand_in, column)
    values, first = np.unique(
        deciding.labels() if isinstance(deciding, Factor) else deciding, return_index=True
    )
    return replace(
        shape, rule=LookedUp(folds.scheme, column, values, folds.partitions[0].labels[first])
    )


def require_sound_folds(rows: Rows, folds: Folds) -> None:
    """Refuse a fold with no rows, or a group that a fold column splits."""
    data = rows.sample
    if not _sizes(data, folds).all() and not rows.reduce((), _sizes, folds).all():
        raise SplitError(
            f"With {folds.scheme}, a fold drew no rows. On partitioned data, each row, group or "
            "time draws its fold at random, and there are too few to fill every fold. Use fewer "
            "folds, or put the folds in a column and use --folds 'column(NAME)'."
        )
    column = folds.rule.column if isinstance(folds.rule, LookedUp) else None
    if column is None or data.group is None or _is_forecast(rows, folds):
        return
    if split := int(rows.reduce_by_key((), partial(_folds_by_group, folds), _count_split_groups)):
        raise SplitError(
            f"Column {column!r} splits {counted(split, 'group')} of {data.roles.group!r} "
            "between folds. Give each group one fold, give --folds a number, or leave out "
            "--group."
        )


def _is_forecast(rows: Rows, folds: Folds) -> bool:
    """Return whether a holdout scores only later times. Then groups may lie on both sides."""
    if not folds.design.is_single_split or rows.sample.time is None:
        return False
    ends = np.array(rows.reduce((), _times_at_the_split, folds, merge=list.__add__))
    return bool(ends[:, 0].max() < ends[:, 1].min())


def _times_at_the_split(data: Dataset, folds: Folds) -> list[tuple[float, float]]:
    """Return the last time that is trained on, and the first that is held out."""
    assert data.time is not None
    here = folds.on(data)
    trained, held_out = data.time[here.train(0)], data.time[here.held_out(0)]
    return [(trained.max(initial=-np.inf), held_out.min(initial=np.inf))]


def _sizes(data: Dataset, folds: Folds) -> Integers:
    """Return each split's number of training and of held-out rows: shape (splits, 2)."""
    here = folds.on(data)
    return np.array(
        [[len(here.train(split)), len(here.held_out(split))] for split in range(folds.count)]
    )


def _folds_by_group(folds: Folds, data: Dataset) -> Lines:
    pairs = pl.DataFrame({KEY: data.group, "fold": folds.on(data).partitions[0].labels}).unique()
    return {series.name: series.to_numpy() for series in pairs}


def _count_split_groups(lines: Lines) -> int:
    counts = pl.DataFrame(dict(lines)).group_by(KEY).n_unique()
    return int((counts["fold"] > 1).sum())
