"""Schemes that pay no heed to order: k-fold, leave-one-out, holdout and the user's own column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self, TypeAlias

import numpy as np

from outfold.base.arrays import Mask
from outfold.base.errors import DataError, SplitError, counted, list_some, shorten
from outfold.data.columns import Column, as_factor, compact_codes, number_label
from outfold.data.dataset import Dataset
from outfold.data.names import quote_name
from outfold.folds.design import K_FOLDS, LEAVE_ONE_OUT, SINGLE_HOLDOUT
from outfold.folds.folds import Folds, Partition
from outfold.folds.scheme import SamplingUnits, Scheme, assign_folds, stratified_order

Stratify: TypeAlias = bool | str | Sequence[str] | None

MOST_REPEATS = 1_000
"""Bounds memory: each repeat keeps a label, and a prediction of each model, for every row."""
DEFAULT_SHARE = 0.3
"""The share of the rows that a plain ``holdout`` scores."""


class _Role(str):
    """A role to balance, where the table has no column of that name."""


_RESPONSE = _Role("response")


def require_count(value: Any, what: str, least: int, most: float = np.inf) -> None:
    """Refuse a setting that is not a whole number in the given range."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        span = f"of at least {least}" if most == np.inf else f"from {least} to {most:,}"
        raise SplitError(f"{what} must be a whole number {span}, not {shorten(repr(value))}.")


def _stratify_names(stratify: Stratify) -> tuple[str, ...]:
    if stratify is None or isinstance(stratify, bool):
        return (_RESPONSE,) if stratify else ()
    names = stratify if isinstance(stratify, list | tuple) else (stratify,)
    return tuple(name if isinstance(name, str) else str(name) for name in names)


def _resolve_stratum(name: str, column_of: Callable[[str], str]) -> str:
    try:
        return _RESPONSE if name == _RESPONSE else column_of(name)
    except DataError:
        if name not in ("exposure", "weight"):
            raise
        return _Role(name)


def _stratum(name: str, data: Dataset) -> Column:
    """Return the values to balance for a column's name or a role's."""
    if name in (_RESPONSE, data.roles.response):
        return data.target.strata
    if name in data.markers:
        return data.markers[name]
    if name not in data.roles.columns():
        raise SplitError(f"stratify={name} needs --{name}. Declare that column first.")
    exposure = data.features.exposure
    return exposure if name == "exposure" and exposure is not None else data.prior_weight


def _strata(stratify: Stratify, data: Dataset) -> tuple[list[Column], bool]:
    """Return the columns to balance, and whether the response is among them."""
    names = _stratify_names(data.kind.is_stratified if stratify is None else stratify)
    on_response = any(name in (_RESPONSE, data.roles.response) for name in names)
    return [_stratum(name, data) for name in names], on_response


def _too_few(units: SamplingUnits, k: int) -> SplitError:
    remedy = f"Use --folds {units.count} or fewer" if units.count >= 2 else "Use more data"
    if units.noun in ("separate set", "distinct time"):
        remedy = "Use --folds rolling, or leave out --time"
    elif units.noun == "group":
        remedy += ", or group by a finer column"
    whole = "" if units.codes is None else ", and none is ever split"
    return SplitError(
        f"Cannot make {k} folds: {units.source} only {counted(units.count, units.noun)}{whole}. "
        f"{remedy}."
    )


class _Stratifiable(Scheme):
    stratify: Stratify
    seed: int | None

    labels_by_row = True

    def _shared_options(self) -> str:
        """Return the text of ``stratify`` and ``seed``, each after a comma."""
        names = [quote_name(name) for name in _stratify_names(self.stratify)]
        strata = f"[{', '.join(names)}]" if len(names) > 1 else "".join(names) or "false"
        seed = "" if self.seed is None else f", seed={self.seed}"
        return seed if self.stratify is None else f", stratify={strata}{seed}"

    def resolve(self, column_of: Callable[[str], str]) -> Self:
        if self.stratify is None or isinstance(self.stratify, bool):
            return self
        strata = tuple(_resolve_stratum(name, column_of) for name in _stratify_names(self.stratify))
        return replace(self, stratify=strata)  # type: ignore[type-var]

    def markers(self) -> tuple[str, ...]:
        return tuple(name for name in _stratify_names(self.stratify) if not isinstance(name, _Role))

    def fold_columns(self) -> tuple[str, ...]:
        return ()

    def inner(self, data: Dataset, count: int) -> Scheme | None:
        return KFold(count, stratify=self.stratify) if data.time is None else None


@dataclass(frozen=True)
class KFold(_Stratifiable):
    """Exactly ``k`` shuffled folds.

    ``stratify`` names the columns to balance (or ``"response"``, ``"exposure"``); by default it is
    the response if that is a class. ``seed`` overrides the study's.
    """

    k: int = 10
    repeats: int = 1
    stratify: Stratify = None
    seed: int | None = None

    design = K_FOLDS

    def __post_init__(self) -> None:
        require_count(self.k, "The number of folds", 2)
        require_count(self.repeats, "repeats", 1, MOST_REPEATS)
        require_count(self.seed or 0, "seed", 0)

    def __str__(self) -> str:
        repeats = f", repeats={self.repeats}" if self.repeats > 1 else ""
        return f"kfold({self.k}{repeats}{self._shared_options()})"

    @property
    def is_drawn(self) -> bool:
        return True

    def least_entries(self, rows: int) -> int:
        return rows * self.repeats

    def repeated(self, repeats: int) -> Scheme:
        if self.repeats not in (1, repeats):
            return super().repeated(repeats)
        return replace(self, repeats=repeats)

    def as_inner(self, usual: Scheme) -> Scheme:
        if self.stratify is None and isinstance(usual, KFold):
            return replace(self, stratify=usual.stratify)
        return self

    def with_count(self, count: int | None, data: Dataset) -> Scheme:
        return replace(self, k=count or max(min(self.k, SamplingUnits.of(data).count), 2))

    def realise(self, data: Dataset, seed: int) -> Folds:
        units, seed = SamplingUnits.of(data), seed if self.seed is None else self.seed
        if units.count < self.k:
            raise _too_few(units, self.k)
        strata, on_response = _strata(self.stratify, data)
        rngs = (np.random.default_rng([seed, repeat]) for repeat in range(self.repeats))
        labels = (units.spread(assign_folds(units, self.k, strata, rng)) for rng in rngs)
        partitions = tuple(Partition(of_repeat, self.k) for of_repeat in labels)
        return Folds(partitions, K_FOLDS, str(self), seed, on_response)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.k * self.repeats


@dataclass(frozen=True)
class LeaveOneOut(Scheme):
    """Leave out one row at a time or, where there are groups, one group."""

    design = LEAVE_ONE_OUT

    def __str__(self) -> str:
        return "loo"

    @property
    def is_drawn(self) -> bool:
        return True

    def realise(self, data: Dataset, seed: int) -> Folds:
        if (units := SamplingUnits.of(data)).count < 2:
            raise _too_few(units, 2)
        partition = Partition(units.spread(np.arange(units.count)), units.count)
        return Folds((partition,), LEAVE_ONE_OUT, str(self))


def single_split(held_out: Mask) -> Partition:
    """Return the partition that holds out the marked rows and trains on the others."""
    return Partition(held_out.astype(np.int8), 1, np.array([[0, 1, 1, 2]]))


def _latest(data: Dataset, share: float) -> Mask:
    """Return the rows of the latest times, which hold as nearly as possible the given share."""
    times = SamplingUnits.of(replace(data, group=None))
    if times.codes is None or times.count < 2:
        raise _too_few(times, 2)
    earlier = np.cumsum(np.bincount(times.codes))[:-1] / len(data)
    return np.asarray(times.codes > np.abs(earlier - (1 - share)).argmin())


@dataclass(frozen=True)
class Holdout(_Stratifiable):
    """One split: a ``share`` of the rows (the latest, under a time) or those true in ``column``."""

    share: float | None = None
    column: str | None = None
    stratify: Stratify = None
    seed: int | None = None

    design = SINGLE_HOLDOUT

    def __post_init__(self) -> None:
        require_count(self.seed or 0, "seed", 0)
        if self.share is not None and self.column is not None:
            raise SplitError("holdout takes a share or a column, not both. Remove one.")
        if self.share is not None and not (isinstance(self.share, Real) and 0 < self.share < 1):
            raise SplitError(
                f"The share to hold out must lie between 0 and 1, not {self.share!r}. "
                "Write holdout(0.3), or holdout(column=NAME)."
            )

    def __str__(self) -> str:
        if self.column:
            return f"holdout(column={quote_name(self.column)})"
        return f"holdout({number_label(self.share or DEFAULT_SHARE)}{self._shared_options()})"

    @property
    def is_drawn(self) -> bool:
        return not self.column

    @property
    def drawn_share(self) -> float | None:
        return None if self.column else self.share or DEFAULT_SHARE

    def resolve(self, column_of: Callable[[str], str]) -> Self:
        return replace(super().resolve(column_of), column=self.column and column_of(self.column))

    def markers(self) -> tuple[str, ...]:
        return (*super().markers(), *self.fold_columns())

    def fold_columns(self) -> tuple[str, ...]:
        return () if self.column is None else (self.column,)

    def realise(self, data: Dataset, seed: int) -> Folds:
        if self.column is not None:
            held = _as_truth(self.column, data.markers[self.column])
            return Folds((single_split(held),), SINGLE_HOLDOUT, str(self))
        share = self.share or DEFAULT_SHARE
        if data.time is not None:
            return Folds((single_split(_latest(data, share)),), SINGLE_HOLDOUT, str(self))
        units, seed = SamplingUnits.of(data), seed if self.seed is None else self.seed
        if units.count < 2:
            raise _too_few(units, 2)
        rng, (strata, on_response) = np.random.default_rng(seed), _strata(self.stratify, data)
        size = min(max(round(share * units.count), 1), units.count - 1)
        evenly = ((np.arange(size) + rng.random()) * units.count / size).astype(np.intp)
        chosen = np.zeros(units.count, dtype=np.int8)
        chosen[stratified_order(units, strata, rng)[evenly]] = 1
        partition = single_split(units.spread(chosen) > 0)
        return Folds((partition,), SINGLE_HOLDOUT, str(self), seed, on_response)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return 1


@dataclass(frozen=True)
class FoldColumn(Scheme):
    """The user's own assignment: each distinct value of ``column`` is a fold."""

    column: str

    labels_by_row = True

    def __str__(self) -> str:
        return f"column({quote_name(str(self.column))})"

    def resolve(self, column_of: Callable[[str], str]) -> Self:
        return replace(self, column=column_of(str(self.column)))

    def markers(self) -> tuple[str, ...]:
        return (self.column,)

    def realise(self, data: Dataset, seed: int) -> Folds:
        factor = as_factor(data.markers[self.column])
        names = tuple(factor.levels[code] for code in np.flatnonzero(np.bincount(factor.codes)))
        labels = factor.codes if names == factor.levels else compact_codes(factor)
        if len(names) < 2:
            raise SplitError(
                f"Column {self.column!r} holds only {names[0]!r}, so nothing is left to train on. "
                "Give it a value for each fold."
            )
        design = LEAVE_ONE_OUT if len(names) == len(data) else K_FOLDS
        return Folds((Partition(labels, len(names)),), design, str(self), names=names)


def _as_truth(name: str, column: Column) -> Mask:
    """Return the rows that a holdout column marks for scoring."""
    factor = as_factor(column)
    words = [level.lower() for level in factor.levels]
    true, false = ("1", "true", "t", "yes", "y", "test"), ("0", "false", "f", "no", "n", "train")
    if unknown := [word for word in words if word not in (*true, *false)]:
        raise SplitError(
            f"The holdout column {name!r} must be true or false, but holds {list_some(unknown)}. "
            f"Recode it, or use column({quote_name(name)}) to make each value a fold."
        )
    held: Mask = np.isin(words, true)[factor.codes]
    if held.all() or not held.any():
        raise SplitError(
            f"The holdout column {name!r} is the same in every row. Mark some of each."
        )
    return held
