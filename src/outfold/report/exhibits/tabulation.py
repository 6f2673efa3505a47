"""How an exhibit gets its table from held-out rows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from outfold.arrays import Integers, totals_by
from outfold.folds.folds import Folds
from outfold.report.exhibits.piece import Piece
from outfold.solvers.families import Family
from outfold.stats.loss import Loss
from outfold.study.schema import Summary

MOST_SPLITS = 2_000
_FEWEST_ROWS, _MOST_CLASSES = 20, 6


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
    dates: frozenset[str] = frozenset()
    error_bars: bool = True
    resampled: bool = False
    family: Family = field(default_factory=Family)
    has_events: bool = False

    @classmethod
    def of(cls, folds: Folds, loss: Loss, columns: Mapping[str, Sequence[str]]) -> "Outline":
        """Return the outline of folds that are in memory."""
        outline = cls(
            loss, columns, folds.count, fold_names=folds.names, resampled=folds.kind == "bootstrap"
        )
        if folds.exhaustive or folds.count > MOST_SPLITS:
            return outline
        first = folds.partitions[0]
        if folds.kind == "rolling" and len(folds.partitions) == 1 and first.windows is not None:
            spans = np.append(0, np.cumsum(np.bincount(first.labels)))[first.windows]
            return replace(outline, train_rows=spans[:, 1] - spans[:, 0], spans=spans)
        sizes = [len(folds.train(split)) for split in range(folds.count)]
        return replace(outline, train_rows=np.array(sizes))


@dataclass(frozen=True, eq=False)
class Scope:
    """What is to be tabulated: a study, and a few ``models`` whose predictions are all finite."""

    summary: Summary
    outline: Outline
    models: tuple[str, ...]
    classes: tuple[str, ...]

    @property
    def repeats(self) -> int:
        """How often the folds were drawn. Tables give the counts and weights of one repeat."""
        return self.summary["folds"]["repeats"]

    @property
    def varying(self) -> list[str]:
        """The models with predictors. The others' predictions differ only by fold."""
        return [name for name in self.models if self.outline.columns[name]]

    def can_bin(self, sample: Piece) -> bool:
        """Return whether there is a model to show, and enough rows to sort into bins."""
        return bool(self.models) and round(sample.counts.sum()) // self.repeats >= _FEWEST_ROWS

    def commonest_classes(self, sample: Piece) -> list[int]:
        """Return the few of several classes that get a panel each, in their own order."""
        weights = totals_by(sample.observed.astype(np.intp), sample.weight, len(self.classes))
        return sorted(np.argsort(-weights, kind="stable")[:_MOST_CLASSES].tolist())

    def can_bin_numbers(self, sample: Piece) -> bool:
        """Return ``can_bin``, unless there are more than two classes."""
        return self.can_bin(sample) and len(self.classes) <= 2


class Tabulator(ABC):
    """Makes some lines of an exhibit's table. It may be sent to other processes."""

    @abstractmethod
    def sum(self, piece: Piece) -> Any:
        """Return sums that add across pieces with ``+``, and do not grow with the rows."""

    @abstractmethod
    def finish(self, sums: Any) -> pl.DataFrame | None:
        """Return the lines, from the sums of all rows; None if there is nothing to show."""
