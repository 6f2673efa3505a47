"""From one partition's columns to its rows, with the roles that they would have in memory."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from outfold.base.arrays import Integers
from outfold.base.errors import DataError, shorten
from outfold.cluster.column_types import Schema
from outfold.data.columns import Factor, as_factor
from outfold.data.dataset import Dataset, Features, Roles
from outfold.data.prepare import Dropped, missing_ids, prepare_rows, read_column
from outfold.data.row_names import describe_rows
from outfold.data.table import Table
from outfold.data.target import target_kind
from outfold.study.segments import By, with_segment_columns
from outfold.terms.evaluate import Evaluator
from outfold.terms.nodes import Node, columns_in

DAY = "(day)"
"""The marker that holds each row's calendar day."""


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
