"""From one partition's columns to its rows, with the types and roles that they have in memory."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import polars as pl

from outfold.base.arrays import Integers
from outfold.base.errors import DataError, list_some, shorten
from outfold.data.columns import EXACT_IN_A_FLOAT, Factor, as_factor, is_text, widen
from outfold.data.dataset import Dataset, Features, Roles
from outfold.data.prepare import Dropped, missing_ids, prepare_rows, read_column
from outfold.data.row_names import describe_rows
from outfold.data.stored_types import are_numbers, may_be_numbers, text_to_numbers, would_merge
from outfold.data.table import ColumnFault, Table
from outfold.data.target import target_kind
from outfold.study.segments import By, with_segment_columns
from outfold.terms.evaluate import Evaluator
from outfold.terms.nodes import Node, columns_in

Schema: TypeAlias = Mapping[str, pl.DataType]
_ROWS_SEARCHED = 250_000
"""Bounds the doubtful cells of a column that are read to settle its type."""
_VALUES_KEPT = 2_000
"""Bounds those that a worker sends back."""
_PLAIN_NUMBER = r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?$"
DAY = "(day)"
"""The marker that holds each row's calendar day."""


@dataclass(frozen=True, eq=False)
class StoredTypes:
    """A partition's types, with some values of each column whose type may not be what it means."""

    schema: Schema
    samples: Mapping[str, pl.Series]
    unordered: frozenset[str] = frozenset()


def plain_types(schema: Schema, as_text: Collection[str] = ()) -> Schema:
    """Return the types without the differences that change no value."""

    def plain(name: str, kind: pl.DataType) -> pl.DataType:
        if isinstance(kind, pl.Categorical) or name in as_text:
            return pl.String()
        return pl.Int64() if kind.is_integer() and kind not in (pl.UInt64, pl.Int128) else kind

    return {name: plain(name, kind) for name, kind in schema.items()}


def sample_doubtful(rows: pl.LazyFrame, whole_numbers: Collection[str]) -> dict[str, pl.Series]:
    """Return telling values of text that may be numbers, and of long ``whole_numbers``."""
    samples, cell = {}, pl.col("cell")
    for head in rows.select(pl.selectors.string()).head(_VALUES_KEPT).collect():
        if may_be_numbers(head):
            odd = _distinct(rows, head.name, ~cell.str.contains(_PLAIN_NUMBER)).head(_VALUES_KEPT)
            samples[head.name] = pl.concat([head.alias("cell"), odd]).unique()
    for name in whole_numbers:
        long = _distinct(rows, name, cell.cast(pl.Float64).abs() >= EXACT_IN_A_FLOAT).sort()
        merging = long.filter(long.cast(pl.Float64).is_duplicated())
        if len(long):
            samples[name] = (merging if len(merging) else long).head(_VALUES_KEPT)
    return samples


def _distinct(rows: pl.LazyFrame, name: str, condition: pl.Expr) -> pl.Series:
    cells = rows.select(cell=pl.selectors.by_name(name)).filter(condition).head(_ROWS_SEARCHED)
    return cells.collect().to_series().unique()


def common_schema(partitions: Mapping[str, StoredTypes]) -> Schema:
    """Return the type of each column, given those of each named partition."""
    first, *_ = partitions
    columns = partitions[first].schema.keys()
    for name, stored in partitions.items():
        if odd := sorted(stored.schema.keys() ^ columns):
            raise DataError(
                f"The partitions have different columns: only one of {first} and {name} has "
                f"{list_some(odd)}. Write them all with the same columns."
            )
    return {column: _common_type(column, partitions) for column in columns}


def _common_type(column: str, partitions: Mapping[str, StoredTypes]) -> pl.DataType:
    """Return the type that the column would have if all the partitions were one table."""
    typed = {
        name: stored for name, stored in partitions.items() if stored.schema[column] != pl.Null
    }
    kinds = {name: stored.schema[column] for name, stored in typed.items()}
    if not kinds:
        return pl.Null()
    samples = {
        name: stored.samples[column] for name, stored in typed.items() if column in stored.samples
    }
    texts = [sample for sample in samples.values() if sample.dtype == pl.String]
    all_may_be_numbers = all(kind.is_numeric() or name in samples for name, kind in kinds.items())
    if texts and all_may_be_numbers and are_numbers(pl.concat(texts).unique()):
        return pl.Float64()

    if is_unordered(column, typed.values()) and all(
        kind in (pl.Enum, pl.String) for kind in kinds.values()
    ):
        return _merged_levels(kinds.values())
    if len(set(kinds.values())) > 1:
        # A writer that sees one partition at a time types it by the values that it happens to hold.
        if not samples and all(kind.is_numeric() for kind in kinds.values()):
            return pl.Float64()
        zones = {getattr(kind, "time_zone", None) for kind in kinds.values()}
        if len(zones) == 1 and all(kind in (pl.Date, pl.Datetime) for kind in kinds.values()):
            return pl.Datetime("us", zones.pop())

    widest = max(kinds, key=lambda name: len(getattr(kinds[name], "categories", ())))
    for name, kind in kinds.items():
        if not _fits(kind, kinds[widest]):
            raise DataError(
                f"The partitions have different types: column {column!r} holds {kinds[widest]} in "
                f"{widest} and {kind} in {name}. Write them all with the same types."
            )
    if samples and not texts and would_merge(pl.concat(samples.values())):
        return pl.String()
    return kinds[widest]


def is_unordered(column: str, partitions: Iterable[StoredTypes]) -> bool:
    """Return whether some partitions declare a column's levels, and none says that they rise."""
    declaring = [stored for stored in partitions if stored.schema[column] == pl.Enum]
    return bool(declaring) and all(column in stored.unordered for stored in declaring)


def _merged_levels(kinds: Collection[pl.DataType]) -> pl.DataType:
    """Return the type of unordered categories, of which each partition may declare only some."""
    declared = [kind.categories for kind in kinds if isinstance(kind, pl.Enum)]
    if len(declared) < len(kinds):  # The others may hold any level.
        return pl.String()
    levels = pl.concat(sorted(declared, key=len, reverse=True)).unique(maintain_order=True)
    numbers = [categories.cast(pl.Float64, strict=False) for categories in declared]
    if all(not values.has_nulls() and values.is_sorted() for values in numbers):
        return pl.Enum(levels.gather(levels.cast(pl.Float64).arg_sort()))
    if all(categories.is_sorted() for categories in declared):
        return pl.String()
    return pl.Enum(levels)


def _fits(kind: pl.DataType, widest: pl.DataType) -> bool:
    """Return whether the types are the same, but for declared levels that one of them lacks."""
    if not isinstance(widest, pl.Enum):
        return kind == widest
    if not isinstance(kind, pl.Enum):
        return kind == pl.String
    declared = set(kind.categories)
    return [level for level in widest.categories if level in declared] == list(kind.categories)


def conform(series: pl.Series, kind: pl.DataType) -> pl.Series:
    """Return a partition's column in the type of all partitions."""
    name = series.name
    if is_text(series) and kind == pl.Float64:
        try:
            return text_to_numbers(series).alias(name)
        except ColumnFault as fault:
            raise DataError(f"Column {name!r} {fault} Correct it.") from None
    if series.dtype == pl.Float32 and kind == pl.Float64:
        return pl.Series(name, widen(series.alias("")), nan_to_null=True)
    if not isinstance(kind, pl.Enum) or series.dtype == kind:
        return series.cast(kind)
    levels = series.cast(pl.String).cast(kind, strict=False)
    if levels.null_count() > series.null_count():
        raise DataError(
            f"Column {name!r} has a fixed list of categories in one partition, and values outside "
            "that list in another. Write all the partitions with the same types."
        )
    return levels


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
