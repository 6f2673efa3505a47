"""What every fold scheme offers, and how rows, groups or times are dealt into folds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Matrix, RowIndex, Vector, totals_by
from outfold.base.errors import SplitError, counted
from outfold.data.calendar import read_times
from outfold.data.columns import Column, Factor, compact_codes, is_text
from outfold.data.dataset import Dataset, Roles
from outfold.data.frames import attach, load_table
from outfold.data.names import Names
from outfold.data.prepare import prepare_rows
from outfold.data.row_names import describe_rows
from outfold.data.table import Table
from outfold.folds.design import FoldDesign
from outfold.folds.folds import Folds

Inputs: TypeAlias = Callable[[Integers], tuple[Any, Any, Any]]
"""Gives ``X``, ``y`` and ``groups`` at some rows of the input, as the user passed them."""

_PLACED_ONE_BY_ONE = 2_000
"""How many of the largest units are placed with care, which takes a Python step for each."""
_MOST_BALANCED_LEVELS = 50
"""Bounds the table of shares, which has a column for each level that is balanced."""


def with_time_zone(data: Dataset, table: Table) -> Dataset:
    """Return the rows with the zone of their time column, by which calendar periods are cut."""
    if data.roles.time is None or not data.dated:
        return data
    times = table.column(data.roles.time)
    if is_text(times):
        times = read_times(times.gather(data.features.rows).unique().cast(pl.String).to_list())
    return replace(data, time_zone=getattr(times.dtype, "time_zone", None))


class Scheme(ABC):
    """A way to split rows. It is also a scikit-learn splitter."""

    design: ClassVar[FoldDesign | None] = None
    """The design of the folds that it makes; None if that depends on the user's own splits."""
    needs_time = False
    labels_by_row = False
    """Whether a row can work out its fold from its own values, as on partitions it must."""

    @abstractmethod
    def realise(self, data: Dataset, seed: int) -> Folds:
        """Return the folds for these rows."""

    def checked_folds(self, data: Dataset, seed: int) -> Folds:
        """Return the folds for these rows, refusing any that split a group."""
        folds = self.realise(data, seed)
        columns = self.fold_columns()
        _require_whole_groups(data, folds, f"Column {columns[0]!r}" if columns else str(self))
        return folds

    def repeated(self, repeats: int) -> "Scheme":
        """Return the scheme run so many times."""
        raise SplitError(f"--repeats reshuffles k folds, and cannot apply to {self}. Remove it.")

    def as_inner(self, usual: "Scheme") -> "Scheme":
        """Return the scheme as a wrapper's own folds, given the study's ``usual`` inner ones."""
        return self

    def with_count(self, count: int | None, data: Dataset) -> "Scheme":
        """Return the inner scheme with so many folds or, if None, as many as the rows allow."""
        return self

    def seeing(self, inputs: Inputs | None) -> Self:
        """Return the scheme with the way to the user's own arguments, if it needs them."""
        return self

    def check_positions(self, rows: int) -> None:  # noqa: B027
        """Refuse listed splits that were made for a table with another number of rows."""

    @property
    def splits_any_rows(self) -> bool:
        """Whether it is a rule, rather than a list made for one table."""
        return True

    @property
    def drawn_share(self) -> float | None:
        """The share of the rows that it holds out, if it draws just one split."""
        return None

    @property
    def is_drawn(self) -> bool:
        """Whether the scheme deals out the rows itself, and so keeps any named group whole."""
        return False

    def least_entries(self, rows: int) -> int:
        """Return how many held-out rows, over all splits, there are sure to be."""
        return 0

    def resolve(self, column_of: Callable[[str], str]) -> Self:
        """Return the scheme with the columns it names spelt as in the table."""
        return self

    def markers(self) -> tuple[str, ...]:
        """Return the columns that the scheme reads."""
        return ()

    def fold_columns(self) -> tuple[str, ...]:
        """Return the columns that assign folds, which ``.`` leaves out."""
        return self.markers()

    def inner(self, data: Dataset, count: int) -> "Scheme | None":
        """Return the scheme for tuning inside these folds, if the usual one will not do."""
        return None

    def latest_window(self, data: Dataset) -> Callable[[Dataset], Dataset] | None:
        """Return the step to the rows that a sliding window holds at the end; None for all."""
        return None

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[Integers, Integers]]:
        """Yield training and held-out rows. ``Rolling`` takes ``groups`` as the times."""
        folds = self._realise_for(X, y, groups)
        for split in range(folds.count):
            yield folds.train(split), folds.held_out(split)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits."""
        if X is None:
            raise SplitError(f"The number of splits of {self} depends on the data. Pass X.")
        return self._realise_for(X, y, groups).count

    def get_metadata_routing(self) -> Any:
        """Ask scikit-learn for ``groups``, when its metadata routing is on."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.split.add_request(param="groups", alias=True)
        return request

    def _realise_for(self, X: Any, y: Any, groups: Any) -> Folds:
        size = X.shape[0] if hasattr(X, "shape") else len(X)
        table = load_table(X if self.markers() else {"row": np.arange(size)})
        y = None if np.ndim(y) > 1 and np.shape(y)[1] > 1 else y  # Several responses: no strata.
        table, response = attach(table, None, "y", np.zeros(size) if y is None else y)
        roles = Roles(response)
        if groups is not None or self.needs_time:
            table, name = attach(
                table, None, "groups", np.arange(size) if groups is None else groups
            )
            roles = replace(roles, time=name) if self.needs_time else replace(roles, group=name)
        scheme = self.resolve(Names(table.frame.columns).resolve)
        as_classes = y is not None and table.column(response).n_unique() == 2
        data, dropped = prepare_rows(
            table, roles, (), markers=scheme.markers(), as_classes=as_classes
        )
        if dropped.total:
            raise SplitError(f"y is missing in {dropped.total:,} rows. Remove them first.")
        return scheme.checked_folds(with_time_zone(data, table), 0)


def _is_forecast(data: Dataset, folds: Folds) -> bool:
    """Return whether only later rows are scored. Then groups may lie on both sides, as in use."""
    if folds.design.is_single_split and data.time is not None:
        return bool(data.time[folds.train(0)].max() < data.time[folds.held_out(0)].min())
    return folds.design.follows_time


def _require_whole_groups(data: Dataset, folds: Folds, source: str) -> None:
    """Refuse folds that train on some of a group's rows and score others."""
    if data.group is None or _is_forecast(data, folds):
        return
    for rows, labels in _sides(folds):
        groups = data.group[rows]
        label_of_group = np.zeros(groups.max() + 1, dtype=labels.dtype)
        label_of_group[groups] = labels
        if (is_split := label_of_group[groups] != labels).any():
            raise SplitError(
                f"{source} splits {counted(len(np.unique(groups[is_split])), 'group')} of "
                f"{data.roles.group!r} between folds, as in "
                f"{describe_rows(data.features.rows[rows][is_split])}. Give each group one fold, "
                "give --folds a number, or leave out --group."
            )


def _sides(folds: Folds) -> Iterator[tuple[RowIndex, Integers]]:
    """Yield rows with labels that must agree within each group."""
    for partition in folds.partitions:
        if partition.windows is None:
            yield slice(None), partition.labels
            continue
        for fold in range(partition.count):
            held_out = partition.held_out(fold)
            used = np.union1d(partition.train(fold), held_out)
            yield used, np.isin(used, held_out).astype(np.int8)


@dataclass(frozen=True, eq=False)
class SamplingUnits:
    """The sets of rows that folds never split. ``codes`` is None when each row stands alone.

    ``noun`` and ``source`` serve messages, as in "column 'site' has only 3 groups".
    """

    codes: Integers | None
    count: int
    noun: str
    source: str

    @classmethod
    def of(cls, data: Dataset) -> "SamplingUnits":
        """Return the groups, the times, what those two tie together, or else the rows."""
        group, time = data.roles.group, data.roles.time
        groups = None if data.group is None else compact_codes(Factor(data.group, ()))
        times = None if data.time is None else compact_codes(data.time)
        if groups is not None and times is not None:
            codes = _linked(groups, times)
            noun, source = "separate set", f"keeping both {group!r} and {time!r} whole leaves"
        elif groups is not None:
            codes, noun, source = groups, "group", f"column {group!r} has"
        elif times is not None:
            codes, noun, source = times, "distinct time", f"column {time!r} has"
        else:
            return cls(None, len(data), "row", "the data has")
        return cls(codes, int(codes.max()) + 1, noun, source)

    def spread(self, by_unit: Integers) -> Integers:
        """Return each row's value."""
        return by_unit if self.codes is None else by_unit[self.codes]


def _linked(groups: Integers, times: Integers) -> Integers:
    """Return each row's connected set, where rows that share a group or a time are joined."""
    from scipy.sparse import coo_array, csgraph

    first = int(groups.max()) + 1
    size = first + int(times.max()) + 1
    links = coo_array((np.ones(len(groups)), (groups, times + first)), shape=(size, size))
    return np.asarray(csgraph.connected_components(links, directed=False)[1][groups])


def assign_folds(
    units: SamplingUnits, k: int, strata: Sequence[Column], rng: np.random.Generator
) -> Integers:
    """Return a fold for each unit, such that no fold is empty."""
    folds = np.empty(units.count, dtype=np.int32)
    if not strata:
        folds[:] = np.arange(units.count) % k
        rng.shuffle(folds)
    elif units.codes is None:
        order = stratified_order(units, strata, rng)
        in_turn = all(isinstance(column, Factor) for column in strata)
        folds[order] = np.arange(units.count) % k if in_turn else _deal(units.count, k, rng)
    else:
        folds[:] = _balance(_shares(units, strata), k, rng)
    return folds


def stratified_order(
    units: SamplingUnits, strata: Sequence[Column], rng: np.random.Generator
) -> Integers:
    """Return the units sorted by their strata, with ties in random order."""
    shuffled = rng.permutation(units.count)
    if not strata:
        return shuffled
    keys = [column.codes if isinstance(column, Factor) else column for column in strata]
    if units.codes is not None:
        keys = [np.bincount(units.codes, key) / np.bincount(units.codes) for key in keys]
    return shuffled[np.lexsort([key[shuffled] for key in reversed(keys)])]


def _deal(count: int, k: int, rng: np.random.Generator) -> Integers:
    """Give each run of k its folds in a new order, so that no fold always gets the largest."""
    return rng.permuted(np.tile(np.arange(k), (count // k + 1, 1)), axis=1).ravel()[:count]


def _shares(units: SamplingUnits, strata: Sequence[Column]) -> Matrix:
    """Return each unit's share of the rows, of each common level and of each numeric total."""
    codes = np.arange(units.count) if units.codes is None else units.codes
    totals: list[Vector] = [np.bincount(codes).astype(np.float64)]
    for column in strata:
        if isinstance(column, Factor):
            common = np.argsort(-np.bincount(column.codes))[:_MOST_BALANCED_LEVELS]
            totals += [totals_by(codes, column.codes == level) for level in common]
        else:
            totals.append(totals_by(codes, column - min(column.min(), 0)))
    return np.column_stack([total / total.sum() for total in totals if total.any()])


def _balance(shares: Matrix, k: int, rng: np.random.Generator) -> Integers:
    """Deal the many small units, then place each large one where it evens the folds most."""
    count = len(shares)
    # The noise makes repeats differ even when no two units are the same size.
    order = np.argsort(-np.linalg.norm(shares, axis=1) * rng.lognormal(0, 0.25, count))
    large, small = order[:_PLACED_ONE_BY_ONE], order[_PLACED_ONE_BY_ONE:]
    if count <= 2 * max(_PLACED_ONE_BY_ONE, k):
        large, small = order, order[:0]
    folds, loads = np.empty(count, dtype=np.intp), np.zeros((k, shares.shape[1]))
    folds[small] = _deal(len(small), k, rng)
    np.add.at(loads, folds[small], shares[small])
    for unit in large:
        folds[unit] = np.argmin(loads @ shares[unit])
        loads[folds[unit]] += shares[unit]
    return folds
