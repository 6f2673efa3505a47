"""From one partition's columns to its rows, with the roles and folds they would have in memory."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, uniform
from outfold.base.errors import DataError, SplitError, shorten
from outfold.cluster.source import Schema
from outfold.data.columns import Column, Factor, as_factor
from outfold.data.dataset import Dataset, Features, Roles
from outfold.data.prepare import Dropped, describe_rows, missing_ids, prepare_rows, read_column
from outfold.data.table import Table
from outfold.data.target import target_kind
from outfold.folds.bootstrap import Bootstrap
from outfold.folds.design import K_FOLDS
from outfold.folds.folds import FoldRule, Folds, Partition
from outfold.folds.rolling import Rolling
from outfold.folds.scheme import Scheme
from outfold.folds.shuffled import DEFAULT_SHARE, FoldColumn, Holdout, KFold, LeaveOneOut
from outfold.study.segments import By, with_segment_columns
from outfold.terms.evaluate import Evaluator
from outfold.terms.nodes import Node, columns_in

DAY = "(day)"
"""The marker that holds each row's calendar day."""
MOST_SPLITS = 1_000
"""Bounds the work: every batch of splits takes its own passes over all the partitions."""


@dataclass(frozen=True, eq=False)
class Loader:
    """How to load any partition. A row's ``group`` is a 64-bit key that is the same in all.

    With ``by_day``, the marker ``DAY`` holds the time's calendar day. ``gappy`` columns are
    missing somewhere, so they decide which rows are used even when no model reads them. The
    columns of ``by`` decide nothing.
    """

    schema: Schema
    roles: Roles
    predictors: tuple[str, ...]
    markers: tuple[str, ...] = ()
    where: Node | None = None
    by_day: bool = False
    classes: tuple[str, ...] = ()
    gappy: tuple[str, ...] = ()
    by: tuple[By, ...] = ()
    counts: tuple[str, ...] = ()
    """The markers that count claims."""
    unordered: frozenset[str] = frozenset()

    @property
    def columns(self) -> Schema:
        """The columns to read."""
        asked = () if self.where is None else columns_in(self.where)
        names = (*self.roles.columns().values(), *self.predictors, *self.markers, *asked)
        names += tuple(name for by in self.by for name in by.columns)
        return {name: self.schema[name] for name in names}

    def only(self, predictors: Iterable[str]) -> "Loader":
        """Return a loader of the same rows with fewer predictors."""
        return replace(self, predictors=tuple(dict.fromkeys((*predictors, *self.gappy))))

    def table(self, frame: pl.DataFrame) -> Table:
        """Return a partition's columns as a table."""
        return Table(frame, unordered=self.unordered)

    def load(self, frame: pl.DataFrame, first_row: int = 0) -> tuple[Dataset | None, Dropped]:
        """Return the usable rows, if there are any, and a count of the others."""
        selected = None if self.where is None else self._meeting(self.where, frame)
        if selected is not None and not len(selected):
            return None, Dropped()
        roles, markers = self.roles, self.markers
        if self.by_day and roles.time is not None:
            frame, markers = frame.hstack([frame[roles.time].dt.date().alias(DAY)]), (*markers, DAY)
        data, dropped = prepare_rows(
            self.table(frame),
            replace(roles, group=None),
            self.predictors,
            markers=markers,
            counts=self.counts,
            selected=selected,
            first_row=first_row,
            may_be_empty=True,
        )
        if not len(data):
            return None, dropped
        if roles.group is not None:
            rows = data.features.rows
            keys = _group_keys(frame[roles.group].gather(rows - first_row), rows)
            data = replace(data, roles=roles, group=keys)
        if self.by:
            data = with_segment_columns(
                data, self.by, self.table(frame), data.features.rows - first_row
            )
        return data, dropped

    def with_classes(self, data: Dataset) -> Dataset:
        """Return loaded rows with the classes of the whole table, in the study's order."""
        if not self.classes:
            return data
        if data.classes:
            response = Factor(data.response.astype(np.intp), data.classes)
        else:
            response = as_factor(data.response)
        codes = np.array([self.classes.index(label) for label in response.levels], dtype=np.float64)
        return data.with_response(codes[response.codes], target_kind(self.classes))

    def _meeting(self, where: Node, frame: pl.DataFrame) -> Integers:
        with np.errstate(all="ignore"):
            met = Evaluator(features_of(self.table(frame), columns_in(where))).numbers(where)
        if not np.isin(met[~np.isnan(met)], (0, 1)).all():
            raise DataError(
                f"--where {shorten(str(where))!r} is not a condition. Compare it with a value."
            )
        return np.flatnonzero(met == 1)


def features_of(table: Table, names: Collection[str]) -> Features:
    """Return the named columns of every row, missing values and all."""
    columns = {name: read_column(table, name) for name in names}
    return Features(columns, np.arange(table.frame.height))


def _group_keys(ids: pl.Series, rows: Integers) -> Integers:
    if (missing := missing_ids(ids.alias(""))).any():
        raise DataError(
            f"The group {ids.name!r} is missing in {describe_rows(rows[missing])}. Fill it in, or "
            "leave those rows out."
        )
    if ids.dtype.is_float():
        return np.asarray(ids.cast(pl.Float64).to_numpy() + 0.0).view(np.int64)
    if ids.dtype in (pl.Int64, pl.UInt64):
        return np.asarray(ids.to_numpy()).view(np.int64)
    from pandas.util import hash_array  # Unlike polars', it is the same in every release.

    keys: Integers = hash_array(ids.cast(pl.String).to_numpy(), categorize=False).view(np.int64)
    return keys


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


def is_shuffled(scheme: Scheme) -> bool:
    """Return whether the scheme draws its folds at random."""
    return isinstance(scheme, KFold) or (isinstance(scheme, Holdout) and scheme.column is None)


def require_by_partition(scheme: Scheme, roles: Roles) -> None:
    """Refuse folds that a row cannot work out from its own values."""
    own_column = "Put the folds in a column, and use column(NAME)"
    remedy = None
    if isinstance(scheme, LeaveOneOut | Bootstrap):
        remedy = "Use --folds 10: on so many rows it gives nearly the same answer"
    elif not isinstance(scheme, KFold | Holdout | Rolling | FoldColumn):
        remedy = own_column
    elif getattr(scheme, "stratify", None):
        remedy = "Leave out stratify: folds of so many rows are balanced anyway"
    elif isinstance(scheme, Rolling) and scheme.new_groups:
        remedy = "Mark the rows to score in a column, and use holdout(column=NAME)"
    elif is_shuffled(scheme) and roles.time and (roles.group or isinstance(scheme, Holdout)):
        remedy = f"{own_column}; or, with --time, use --folds rolling"
    if remedy:
        raise SplitError(f"The folds {scheme} cannot be made on partitioned data. {remedy}.")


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
    no_rows = tuple(replace(repeat, labels=np.empty(0, np.intp)) for repeat in folds.partitions)
    # One row to a fold holds only of the stand-in.
    design = K_FOLDS if folds.design.leaves_one_out else folds.design
    shape = replace(folds, partitions=no_rows, design=design, stratified=False)
    if is_shuffled(scheme):
        share = (scheme.share or DEFAULT_SHARE) if isinstance(scheme, Holdout) else None
        return replace(shape, rule=Hashed(folds.seed or 0, share))
    column = next(iter(scheme.fold_columns()), None)
    deciding = _deciding_column(stand_in, column)
    values, first = np.unique(
        deciding.labels() if isinstance(deciding, Factor) else deciding, return_index=True
    )
    return replace(
        shape, rule=LookedUp(folds.scheme, column, values, folds.partitions[0].labels[first])
    )
