"""Dealing rows, groups or times into folds: at random, or balanced on some columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from outfold.arrays import Integers, Matrix, Vector, totals_by
from outfold.data.columns import Column, Factor, compact_codes
from outfold.data.dataset import Dataset

_PLACED_ONE_BY_ONE = 2_000


@dataclass(frozen=True, eq=False)
class Units:
    """The sets of rows that folds never split. ``codes`` is None when each row stands alone."""

    codes: Integers | None
    count: int
    noun: str
    source: str

    @classmethod
    def of(cls, data: Dataset) -> "Units":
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
    from scipy.sparse import coo_array, csgraph

    first = int(groups.max()) + 1
    size = first + int(times.max()) + 1
    links = coo_array((np.ones(len(groups)), (groups, times + first)), shape=(size, size))
    return np.asarray(csgraph.connected_components(links, directed=False)[1][groups])


def assign_folds(
    units: Units, k: int, strata: Sequence[Column], rng: np.random.Generator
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


def stratified_order(units: Units, strata: Sequence[Column], rng: np.random.Generator) -> Integers:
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


def _shares(units: Units, strata: Sequence[Column]) -> Matrix:
    """Return each unit's share of the rows, of each common level and of each numeric total."""
    codes = np.arange(units.count) if units.codes is None else units.codes
    totals: list[Vector] = [np.bincount(codes).astype(np.float64)]
    for column in strata:
        if isinstance(column, Factor):
            common = np.argsort(-np.bincount(column.codes))[:50]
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
