"""What cross-validation leaves behind for one model: of a fit, of a batch, and of all folds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from outfold.base.arrays import Integers, Matrix, RowIndex, Vector
from outfold.base.reasons import NoFit
from outfold.base.serialization import Stored
from outfold.engine.choices import Choices
from outfold.engine.fitted import Fitted, Remark
from outfold.folds.folds import Folds
from outfold.metrics.metric import Forecast, Metric
from outfold.solvers.families import Likelihood

MOST_KEPT_FITS = 200  # With more splits, in memory, only the fit to all rows is kept.
REFIT = "refit"


@dataclass(frozen=True, eq=False)
class FitRecord(Stored):
    """One model on one split.

    ``sums`` has, by metric, a row for its training rows, one for all rows, and perhaps one for each
    fold of its repeat. ``held`` has the loss's on its held-out rows, if no predictions are kept.
    The ``fit`` itself is kept if it is data.
    """

    sums: Mapping[str, Matrix] = field(default_factory=dict)
    held: Vector | None = None
    remarks: tuple[Remark, ...] = ()
    warnings: tuple[str, ...] = ()
    failure: str | None = None
    choices: Choices = field(default_factory=dict)
    fit: Fitted | None = None
    likelihood: Likelihood | None = None
    on_all_rows: Forecast | None = None


@dataclass(frozen=True, eq=False)
class WorkRecord(Stored):
    """One model's work on some ``splits``, by one ``method``: the unit that is saved for resuming.

    ``predictions`` pairs entries with their forecast. ``fits`` may lack splits that were never
    fitted one by one; ``losses`` then has each split's training and overall loss. ``declined`` has
    the reasons, for the user, why a fast route left splits to be refitted.
    """

    method: str
    splits: Integers
    predictions: Sequence[tuple[RowIndex, Forecast]] = ()
    fits: Mapping[int, FitRecord] = field(default_factory=dict)
    declined: tuple[str, ...] = ()
    losses: Matrix | None = None
    approximation: dict[str, float] | None = None
    seconds: float = 0.0
    refitted: tuple[int, ...] = ()
    """The splits that were refitted although the method is another."""

    @property
    def is_left_out(self) -> bool:
        """Whether its folds were predicted by leave-one-out, from one fit to all rows."""
        return self.losses is not None and len(self.splits) > 0

    @classmethod
    def of_declined(cls, reasons: Iterable[NoFit] = ()) -> "WorkRecord":
        """Return the record of a route that fitted nothing."""
        return cls(REFIT, np.arange(0), declined=distinct_reasons(reasons))

    @classmethod
    def failed(cls, split: int, cause: str) -> "WorkRecord":
        """Return the record of a fit that could not be made."""
        return cls(REFIT, np.array([split]), fits={split: FitRecord(failure=cause)})


def distinct_reasons(no_fits: Iterable[NoFit]) -> tuple[str, ...]:
    """Return each reason once, in order."""
    return tuple(dict.fromkeys(no_fit.reason for no_fit in no_fits))


class OutOfFold:
    """One model's held-out predictions, and what is known of each split.

    An *entry* is one row in one split that holds it out, and each has a prediction.
    Arrays and mappings by split end with the fit to all rows, which is split number ``whole``.
    """

    def __init__(self, folds: Folds, *, with_whole: bool) -> None:
        self.folds, self.whole = folds, folds.count
        self.pending = np.append(np.ones(folds.count, dtype=bool), with_whole)
        self._left_out_losses: list[tuple[Integers, Matrix]] = []
        self.method, self.refitted = REFIT, 0
        self.declined: list[str] = []
        self.approximation: dict[str, float] | None = None
        self._fits: dict[int, FitRecord] = {}
        self._predictions: list[tuple[RowIndex, Forecast]] = []

    def add(self, record: WorkRecord) -> None:
        """Take in finished work."""
        new_folds = int(
            np.count_nonzero(self.pending[record.splits] & (record.splits != self.whole))
        )
        self.refitted += sum(
            bool(self.pending[split]) for split in record.refitted if split != self.whole
        )
        if record.method == REFIT:
            self.refitted += new_folds
        elif new_folds and self.method == REFIT:
            self.method = record.method
        self.pending[record.splits] = False
        self.declined = list(dict.fromkeys((*self.declined, *record.declined)))
        self.approximation = record.approximation or self.approximation
        self._predictions += record.predictions
        self._fits.update(record.fits)
        if record.losses is not None:
            self._left_out_losses.append((record.splits, record.losses))

    @cached_property
    def fits(self) -> dict[int, FitRecord]:
        """What is known of each split that was fitted by itself, in order."""
        return dict(sorted(self._fits.items()))

    @cached_property
    def failures(self) -> dict[int, str]:
        """Why each failed split did."""
        return {split: fit.failure for split, fit in self.fits.items() if fit.failure is not None}

    @property
    def is_complete(self) -> bool:
        """Whether every fold was fitted. The fit to all rows may still have failed."""
        return not self.failures.keys() - {self.whole}

    @cached_property
    def fitted(self) -> dict[int, Fitted]:
        """The fits that were kept."""
        return {split: record.fit for split, record in self.fits.items() if record.fit is not None}

    @cached_property
    def forecast(self) -> Forecast:
        """Each entry's prediction, if the rows are in memory; NaN where a fold failed."""
        forecast = Forecast.joined(self.folds.entry_count, self._predictions)
        self._predictions = [(slice(None), forecast)]
        return forecast

    @property
    def predicted(self) -> Vector:
        """The forecast's values."""
        return self.forecast.values

    def fit_losses(self, metric: Metric, *, is_loss: bool = True) -> Matrix:
        """Return each fit's mean on its training rows and on all: (2, splits), NaN if unknown."""
        losses, name = np.full((2, self.whole + 1), np.nan), str(metric)
        if is_loss:
            for splits, known in self._left_out_losses:
                losses[:, slice(None) if len(splits) > self.whole else splits] = known
        if known_sums := {
            split: fit.sums[name][:2] for split, fit in self.fits.items() if name in fit.sums
        }:
            losses[:, list(known_sums)] = metric.mean(np.array(list(known_sums.values()))).T
        return losses

    def table(self, metric: Metric) -> Matrix | None:
        """Return each fold's fit's sums on each fold of its repeat: (splits, folds, sums)."""
        name = str(metric)
        by_split = (
            fit.sums.get(name, ()) for split, fit in self.fits.items() if split != self.whole
        )
        tables = [sums[2:] for sums in by_split if len(sums) > 2]
        return np.array(tables) if len(tables) == self.whole else None
