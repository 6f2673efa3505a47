"""What a fast route is asked for, and what it returns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from outfold.arrays import Mask, Matrix, Vector
from outfold.data.dataset import Dataset
from outfold.engine.fitted import Fitted
from outfold.engine.setting import Setting
from outfold.folds.folds import Batch, ByPosition, Folds, OneCell, Partition
from outfold.rows import Rows
from outfold.terms.learned import LearnedColumns

ONE_FIT = "one fit"


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """The step from any rows to those that a split trains on."""

    folds: Folds
    split: int

    def __call__(self, data: Dataset) -> Dataset:
        return self.folds.training(data, self.split)


@dataclass(frozen=True, eq=False)
class Splits:
    """A batch of training sets, each known by its position. Wrappers hand it on, changed.

    ``learned`` has, for each, any columns that it has learned from its own response.
    """

    rows: Rows
    batch: Batch
    setting: Setting
    learned: tuple[LearnedColumns, ...] = ()
    for_scores: bool = False
    """Whether the fits serve only to score the candidates inside a training set."""

    @classmethod
    def of_all(cls, rows: Rows, setting: Setting, left_out: Mask | None = None) -> "Splits":
        """Return the one fit to all these rows or, in memory, to all but some."""
        if left_out is not None and left_out.any():
            folds = Folds((Partition(left_out.astype(np.uint8), 2),), "kfold", ONE_FIT)
            return cls(rows, next(folds.batches(np.array([False, True, False]))), setting)
        folds = Folds(
            (Partition(np.zeros(0, dtype=np.uint8), 1),), "kfold", ONE_FIT, rule=OneCell()
        )
        return cls(rows, folds.whole_batch(), setting)

    def __len__(self) -> int:
        return len(self.batch.splits)

    def is_whole(self, position: int) -> bool:
        """Return whether a fit trains on every row."""
        return not self.batch.held[position].any() or self.batch.folds.scheme == ONE_FIT

    def take(self, positions: Sequence[int]) -> "Splits":
        """Return some of the training sets."""
        learned = tuple(self.learned[at] for at in positions) if self.learned else ()
        return replace(self, batch=self.batch.take(positions), learned=learned)

    def derive(self, step: Callable[[Dataset], Dataset]) -> "Splits":
        """Return the same splits of the rows that ``step`` makes: a subset, or another target."""
        folds = self.batch.folds
        if folds.rule is None:
            folds = replace(folds, rule=ByPosition(self.rows.sample.features.rows))
        return replace(self, rows=self.rows.derive(step), batch=replace(self.batch, folds=folds))

    def training(self, position: int) -> tuple[Rows, Setting]:
        """Return one fit's training rows and setting, as refitting would have them."""
        folds, split = self.batch.folds, int(self.batch.splits[position])
        rows = self.rows if split == folds.count else self.rows.derive(TrainingRows(folds, split))
        rows = rows.derive(self.learned[position]) if self.learned else rows
        return rows, self.setting.for_split(folds, split)

    def totals(
        self, columns: Iterable[str], values: Callable[[Dataset], Sequence[Vector]]
    ) -> Matrix:
        """Return the totals of the rows' ``values`` over each training set: (fits, values)."""
        return np.asarray(self.rows.reduce(columns, _totals, self.batch, values))


def _totals(data: Dataset, batch: Batch, values: Callable[[Dataset], Sequence[Vector]]) -> Matrix:
    return np.column_stack([*map(batch.cells(data).totals, values(data))])


@dataclass(frozen=True, eq=False)
class SplitFit:
    """The candidates' fits to one training set, by the route called ``method``.

    ``losses`` has each one's total of the study's loss in each cell, if the route came by it.
    """

    fits: Sequence[Fitted]
    method: str
    losses: Matrix | None = None
    warnings: tuple[str, ...] = ()
    declined: str | None = None
    """Why a wrapper had to refit it after all."""

    def repeated(self, count: int) -> "SplitFit":
        """Return one fit as that of so many identical candidates."""
        losses = None if self.losses is None else self.losses.repeat(count, axis=0)
        return replace(self, fits=[*self.fits] * count, losses=losses)

    def only(self, candidate: int) -> "SplitFit":
        """Return one candidate's fit."""
        losses = None if self.losses is None else self.losses[candidate : candidate + 1]
        return replace(self, fits=[self.fits[candidate]], losses=losses)

    def wrapped(self, wrap: Callable[[Fitted], Fitted], *, same_predictions: bool) -> "SplitFit":
        """Return the fits inside a wrapper."""
        return replace(
            self, fits=[*map(wrap, self.fits)], losses=self.losses if same_predictions else None
        )


@dataclass(frozen=True, eq=False)
class LeftOut:
    """One candidate's prediction of each row without its fold, for the folds that are ``safe``.

    The losses are each fold's fit's, on its training rows and on all rows, where those are known.
    """

    predicted: Vector
    safe: Mask
    method: str
    why_not_safe: str | None = None
    whole: SplitFit | None = None
    train_losses: Vector | None = None
    overall_losses: Vector | None = None
    approximation: dict[str, float] | None = None


def needs_rows(reason: str) -> str:
    """Return why a fit failed on partitions, given why its fast route declined it."""
    if reason[0].isupper():
        return reason
    return (
        f"On partitioned data it cannot be fitted, since {reason}. Run it in memory on a sample, "
        "or simplify it: merge rare levels, round a column, drop a near copy, or use ridge()."
    )


def rows_and_prior_weight(data: Dataset) -> list[Vector]:
    """Return the values whose totals give the mean prior weight, for ``Splits.totals``."""
    return [np.ones(len(data)), data.prior_weight]
