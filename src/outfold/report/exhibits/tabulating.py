"""How an exhibit gets its table: by sums over pieces of the held-out rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Vector, totals_by
from outfold.data.columns import Column
from outfold.data.dataset import Dataset
from outfold.data.target import TargetKind
from outfold.folds.folds import Folds
from outfold.metrics.loss import Loss
from outfold.solvers.families import Family
from outfold.summary.schema import Summary

_LARGEST_SCORE = 1e30
"""A class that a fit never saw has an infinite score, which no bin could hold."""

MOST_SPLITS = 2_000  # Bounds the tables that have a line, or a set of bins, for each split.
_FEWEST_ROWS = 20  # With fewer held-out rows, nothing is sorted into bins.
_MOST_CLASSES = 6  # Each takes a panel.


@dataclass(frozen=True, eq=False)
class Outline:
    """What exhibits must know of a study, besides its summary and its rows.

    Attributes:
        columns: The predictors that each candidate reads.
        splits: The number of splits, over all repeats.
        train_rows: Each split's training rows; None if it trains on all that it does not hold out.
        spans: For rolling folds, where each split's training and held-out periods start and stop,
            counted in rows from the earliest.
        fold_names: The user's label or the period of each fold, if it has one.
        fold_starts: The first period of each fold, if the folds roll.
        dates: The columns that count days since 1970.
        error_bars: False if a group can lie in several pieces, which would make them too narrow.
        family: That whose link scale the calibration slope is measured on.
        has_events: Whether the response is classes, or a share of events.
    """

    loss: Loss
    columns: Mapping[str, Sequence[str]]
    splits: int
    train_rows: Integers | None = None
    spans: Integers | None = None
    fold_names: Sequence[str] | None = None
    fold_starts: Sequence[str] | None = None
    dates: frozenset[str] = frozenset()
    error_bars: bool = True
    resampled: bool = False
    family: Family = field(default_factory=Family)
    has_events: bool = False

    @classmethod
    def of(cls, folds: Folds, loss: Loss, columns: Mapping[str, Sequence[str]]) -> "Outline":
        """Return the outline of folds that are in memory."""
        outline = cls(
            loss, columns, folds.count, fold_names=folds.names, resampled=folds.design.resamples
        )
        if folds.spans is not None:
            outline = replace(outline, fold_starts=[first for first, _ in folds.spans])
        if folds.exhaustive or folds.count > MOST_SPLITS:
            return outline
        first = folds.partitions[0]
        if folds.design.follows_time and len(folds.partitions) == 1 and first.windows is not None:
            spans = np.append(0, np.cumsum(np.bincount(first.labels)))[first.windows]
            return replace(outline, train_rows=spans[:, 1] - spans[:, 0], spans=spans)
        sizes = [len(folds.train(split)) for split in range(folds.count)]
        return replace(outline, train_rows=np.array(sizes))


@dataclass(frozen=True, eq=False)
class HeldOutRows:
    """An entry is one held-out row of one split, and a row's entries are all in one piece.

    ``rows`` gives each entry's position in ``data``. ``predicted`` holds, for at least the featured
    models, a mean for each entry (a rate, under exposure) or a row of probabilities. If the rows
    were ``resampled``, a row's weight is shared among its entries. ``scores`` has the decision
    function of each classifier without probabilities, and each given score. ``decided`` has the
    class that is called by each model with a rule or a threshold of its own.
    """

    data: Dataset
    rows: Integers
    splits: Integers
    predicted: Mapping[str, Vector]
    resampled: bool = False
    scores: Mapping[str, Vector] = field(default_factory=dict)
    decided: Mapping[str, Vector] = field(default_factory=dict)

    @cached_property
    def observed(self) -> Vector:
        """Each entry's response."""
        return self.data.response[self.rows]

    @cached_property
    def weight(self) -> Vector:
        """Each entry's weight, which includes its exposure."""
        weight = self.data.weight[self.rows]
        return weight * self.counts if self.resampled else weight

    @cached_property
    def counts(self) -> Vector:
        """How much of a row each entry counts as."""
        if self.resampled:
            return np.asarray(1 / np.bincount(self.rows)[self.rows])
        return np.ones(len(self.rows))

    @cached_property
    def units(self) -> Integers | None:
        """Each entry's group or row, if several entries can share one."""
        if self.data.group is not None:
            return self.data.group[self.rows]
        return self.rows if np.bincount(self.rows).max(initial=0) > 1 else None

    @cached_property
    def by_split(self) -> dict[int, Integers]:
        """The entries of each split that has any. Meant for splits that are few."""
        sizes = np.bincount(self.splits)
        order = np.argsort(self.splits.astype(np.min_scalar_type(len(sizes))), kind="stable")
        parts = np.split(order, np.cumsum(sizes)[:-1])
        return {split: entries for split, entries in enumerate(parts) if len(entries)}

    def column(self, name: str) -> Column:
        """Return each entry's value of a predictor, the exposure or the time."""
        data = self.data
        roles = {data.roles.exposure: data.features.exposure, data.roles.time: data.time}
        values = roles.get(name)
        return (data.features.columns[name] if values is None else values)[self.rows]

    def ordering(self, model: str) -> Vector:
        """Return what a model sorts the entries by: its scores if it has any, made finite."""
        scores = self.scores.get(model)
        if scores is None or np.isnan(scores).any():
            return self.predicted[model]
        return np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)

    def with_means(self, models: Iterable[str]) -> list[str]:
        """Return those of the models that predict a mean or probabilities, and not only scores."""
        return [name for name in models if name not in self.scores]

    def of_class(self, label: int) -> "HeldOutRows":
        """Return the piece with one class of several as the event."""
        data = self.data.with_response((self.data.response == label).astype(np.float64))
        chances = {name: predicted[:, label] for name, predicted in self.predicted.items()}
        return replace(self, data=data, predicted=chances)


@dataclass(frozen=True, eq=False)
class Scope:
    """What is to be tabulated: a study, and a few ``models`` whose predictions are all finite."""

    summary: Summary
    outline: Outline
    models: tuple[str, ...]
    kind: TargetKind

    @property
    def repeats(self) -> int:
        """How often the folds were drawn. Tables give the counts and weights of one repeat."""
        return self.summary["folds"]["repeats"]

    @property
    def varying(self) -> list[str]:
        """The models with predictors. The others' predictions differ only by fold."""
        return [name for name in self.models if self.outline.columns[name]]

    def can_bin(self, sample: HeldOutRows) -> bool:
        """Return whether there is a model to show, and enough rows to sort into bins."""
        return bool(self.models) and round(sample.counts.sum()) // self.repeats >= _FEWEST_ROWS

    def events(self, sample: HeldOutRows) -> Sequence[int | None]:
        """Return what gets a panel each: the commonest of several classes, or else just None."""
        if self.kind.predicts_one_number:
            return [None]
        weights = totals_by(sample.observed.astype(np.intp), sample.weight, len(self.kind.classes))
        return sorted(np.argsort(-weights, kind="stable")[:_MOST_CLASSES].tolist())

    def can_bin_numbers(self, sample: HeldOutRows) -> bool:
        """Return ``can_bin``, unless there are more than two classes."""
        return self.can_bin(sample) and self.kind.predicts_one_number


class Tabulator(ABC):
    """Makes some lines of an exhibit's table. It may be sent to other processes."""

    @abstractmethod
    def sum(self, piece: HeldOutRows) -> Any:
        """Return sums that add across pieces with ``+``, and do not grow with the rows."""

    @abstractmethod
    def finish(self, sums: Any) -> pl.DataFrame | None:
        """Return the lines, from the sums of all rows; None if there is nothing to show."""
