"""Refusing folds that only a pass over all partitions can show to be wrong."""

from functools import partial

import numpy as np
import polars as pl

from outfold.arrays import Integers
from outfold.data.dataset import Dataset
from outfold.errors import SplitError, counted
from outfold.folds.folds import Folds
from outfold.partitioned.fold_rules import LookedUp
from outfold.partitioned.loader import DAY
from outfold.partitioned.rows import PartitionedRows
from outfold.partitioned.survey import first_of_each
from outfold.rows import KEY, Lines
from outfold.stats.units import block_starts


def require_sound_folds(rows: PartitionedRows, folds: Folds) -> None:
    """Refuse a fold with no rows, a group that a fold column splits, or blocks within days."""
    data = rows.sample
    if (
        DAY in data.markers
        and data.time is not None
        and block_starts(data, folds) is not None
        and len(np.unique(data.time)) > len(first_of_each(data.markers[DAY]))
    ):
        raise SplitError(
            f"On partitioned data, {folds.scheme} needs {data.roles.time!r} to hold whole days, or "
            "else several origins that score each row once. Cut it to dates, or change the step."
        )
    if not _sizes(data, folds).all() and not rows.reduce((), _sizes, folds).all():
        raise SplitError(
            f"With {folds.scheme}, a fold drew no rows: there are too few rows, groups or times "
            "to deal by a hash. Use fewer folds, or put the folds in a column and use column(NAME)."
        )
    column = folds.rule.column if isinstance(folds.rule, LookedUp) else None
    if column is None or data.group is None:
        return
    if split := int(rows.reduce_by_key((), partial(_folds_by_group, folds), _count_split_groups)):
        raise SplitError(
            f"Column {column!r} splits {counted(split, 'group')} of {data.roles.group!r} "
            "between folds. Give each group one fold, use --folds 10, or leave out --group."
        )


def _sizes(data: Dataset, folds: Folds) -> Integers:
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
