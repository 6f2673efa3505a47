"""Folds as rules that any partition can apply to its own rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from outfold.arrays import Integers, uniform
from outfold.data.columns import Column, Factor
from outfold.data.dataset import Dataset, Roles
from outfold.errors import SplitError
from outfold.folds.bootstrap import Bootstrap
from outfold.folds.folds import FoldRule, Folds, Partition
from outfold.folds.rolling import Rolling
from outfold.folds.scheme import Scheme
from outfold.folds.shuffled import FoldColumn, Holdout, KFold, LeaveOneOut
from outfold.partitioned.loader import DAY

MOST_SPLITS = 1_000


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
    """Folds that follow from a marker's value or, with no ``column``, from the time."""

    scheme: str
    column: str | None
    values: Any
    label_of: Integers

    def apply(self, partition: Partition, data: Dataset, repeat: int) -> Partition:
        deciding = _deciding_column(data, self.column)
        values = np.array(deciding.levels) if isinstance(deciding, Factor) else deciding
        at = np.minimum(np.searchsorted(self.values, values), len(self.values) - 1)
        found = self.values[at] == values
        if isinstance(deciding, Factor):
            at, found = at[deciding.codes], found[deciding.codes]
        if not found.all():
            raise SplitError(
                f"The inner folds {self.scheme} cannot be made on partitioned data. Leave "
                "them out, or give their number."
            )
        return replace(partition, labels=self.label_of[at])


def _deciding_column(data: Dataset, column: str | None) -> Column:
    if column is not None:
        return data.markers[column]
    assert data.time is not None
    return data.markers.get(DAY, data.time)


def is_shuffled(scheme: Scheme) -> bool:
    """Return whether the scheme draws its folds at random."""
    return isinstance(scheme, KFold) or (isinstance(scheme, Holdout) and scheme.column is None)


def require_by_partition(scheme: Scheme, roles: Roles) -> None:
    """Refuse folds that a row cannot work out from its own values."""
    own_column = "Put the folds in a column, and use column(NAME)"
    fault = None
    if isinstance(scheme, LeaveOneOut | Bootstrap):
        fault = "Use --folds 10: on so many rows it gives nearly the same answer"
    elif not isinstance(scheme, KFold | Holdout | Rolling | FoldColumn):
        fault = own_column
    elif getattr(scheme, "stratify", None):
        fault = "Leave out stratify: folds of so many rows are balanced anyway"
    elif isinstance(scheme, Rolling) and scheme.new_groups:
        fault = "Mark the rows to score in a column, and use holdout(column=NAME)"
    elif is_shuffled(scheme) and roles.time and (roles.group or isinstance(scheme, Holdout)):
        fault = f"{own_column}; or, with --time, use --folds rolling"
    if fault:
        raise SplitError(f"The folds {scheme} cannot be made on partitioned data. {fault}.")


def folds_by_rule(scheme: Scheme, seed: int, stand_in: Dataset) -> Folds:
    """Return folds of no rows, with their rule, given rows with every value the scheme reads."""
    if stand_in.group is not None:  # Partitions know a group by a hash.
        stand_in = replace(stand_in, group=np.unique(stand_in.group, return_inverse=True)[1])
    folds = scheme.realise(stand_in, seed)
    if folds.count > MOST_SPLITS:
        raise SplitError(
            f"{scheme} makes {folds.count:,} splits, and the limit on partitioned data is "
            f"{MOST_SPLITS:,}. Use fewer folds or repeats, or a longer step."
        )
    no_rows = tuple(replace(one, labels=np.empty(0, np.intp)) for one in folds.partitions)
    kind = "kfold" if folds.kind == "loo" else folds.kind
    shape = replace(folds, partitions=no_rows, kind=kind, stratified=False)
    if is_shuffled(scheme):
        return replace(
            shape,
            rule=Hashed(
                folds.seed or 0, (scheme.share or 0.3) if isinstance(scheme, Holdout) else None
            ),
        )
    column = next(iter(scheme.fold_columns()), None)
    deciding = _deciding_column(stand_in, column)
    values, first = np.unique(
        deciding.labels() if isinstance(deciding, Factor) else deciding, return_index=True
    )
    return replace(
        shape, rule=LookedUp(folds.scheme, column, values, folds.partitions[0].labels[first])
    )
