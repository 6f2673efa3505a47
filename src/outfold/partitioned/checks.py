"""Refusing folds that only a pass over all partitions can show to be wrong."""

from functools import partial

import numpy as np
import polars as pl

from outfold.arrays import Integers
from outfold.data.dataset import Dataset
from outfold.errors import SplitError, counted
from outfold.folds.folds import Folds
from outfold.partitioned.fold_rules import LookedUp
from outfold.partitioned.rows import PartitionedRows
from outfold.rows import KEY, Lines


def require_sound_folds(rows: PartitionedRows, folds: Folds) -> None:
    """Refuse a fold with no rows, or a group that a fold column splits."""
    data = rows.sample
    if not _sizes(data, folds).all() and not rows.reduce((), _sizes, folds).all():
        raise SplitError(
            f"With {folds.scheme}, a fold drew no rows: there are too few rows, groups or times "
            "to deal by a hash. Use fewer folds, or put the folds in a column and use column(NAME)."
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


def _is_forecast(rows: PartitionedRows, folds: Folds) -> bool:
    """Return whether a holdout scores only later times. Then groups may lie on both sides."""
    if folds.kind != "holdout" or rows.sample.time is None:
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
