"""What cross-validation leaves behind for one model. Everything later only reads this."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from outfold.arrays import Mask, Vector
from outfold.data.dataset import Dataset
from outfold.engine.learner import Choices, Coefficients, Remark
from outfold.folds.folds import Folds
from outfold.solvers.likelihood import Likelihood

MOST_KEPT_FITS = 200


@dataclass(frozen=True, eq=False)
class FoldFit:
    """One model on one split. Losses are weighted means, before any root is taken."""

    predicted: Vector | None = None
    train_loss: float = np.nan
    overall_loss: float = np.nan
    remarks: tuple[Remark, ...] = ()
    warnings: tuple[str, ...] = ()
    failure: str | None = None
    choices: Choices = field(default_factory=dict)
    coefficients: Coefficients | None = None
    likelihood: Likelihood | None = None
    seconds: float = 0.0


@dataclass(eq=False)
class OutOfFold:
    """One model's held-out predictions, an entry each, and what is known of each split.

    Arrays and mappings by split end with the fit to all rows. ``train_losses`` are on the split's
    training rows and, for exhaustive folds, ``overall_losses`` on all rows; NaN is not computed.
    Coefficients of the folds are kept only when there are at most ``MOST_KEPT_FITS``.
    """

    predicted: Vector
    pending: Mask
    train_losses: Vector
    overall_losses: Vector
    method: str = "refit"
    declined: list[str] = field(default_factory=list)
    refitted: int = 0
    approximation: dict[str, float] | None = None
    likelihood: Likelihood | None = None
    remarks: list[Remark] = field(default_factory=list)
    warnings: dict[int, tuple[str, ...]] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)
    choices: dict[int, Choices] = field(default_factory=dict)
    coefficients: dict[int, Coefficients] = field(default_factory=dict)

    @classmethod
    def empty(cls, data: Dataset, folds: Folds, *, with_whole: bool) -> "OutOfFold":
        """Return an outcome with every split still to be fitted."""
        classes = (len(data.classes),) if len(data.classes) > 2 else ()
        pending = np.ones(folds.count + 1, dtype=bool)
        pending[-1] = with_whole
        unknown = np.full(len(pending), np.nan)
        predicted = np.full((folds.entry_count, *classes), np.nan)
        return cls(predicted, pending, unknown, unknown.copy())

    @property
    def whole(self) -> int:
        """The split number of the fit to all rows."""
        return len(self.pending) - 1

    def keeps_coefficients(self, split: int) -> bool:
        """Return whether the split's coefficients are worth their memory."""
        return split == self.whole or self.whole <= MOST_KEPT_FITS

    def record(self, folds: Folds, split: int, fit: FoldFit) -> None:
        """Store one split's fit."""
        self.pending[split] = False
        if fit.predicted is not None:
            self.predicted[folds.entries(split, folds.held_out(split))[0]] = fit.predicted
        self.train_losses[split], self.overall_losses[split] = fit.train_loss, fit.overall_loss
        self.remarks += fit.remarks
        self.likelihood = fit.likelihood or self.likelihood
        if fit.warnings:
            self.warnings[split] = fit.warnings
        if fit.failure is not None:
            self.failures[split] = fit.failure
        if fit.choices:
            self.choices[split] = fit.choices
        if fit.coefficients is not None and self.keeps_coefficients(split):
            self.coefficients[split] = fit.coefficients

    def record_refit(self, folds: Folds, split: int, fit: FoldFit) -> None:
        """Store one split's fit, and count it as a plain refit."""
        self.record(folds, split, fit)
        self.refitted += split != self.whole

    def put_in_order(self) -> None:
        """Remove any trace of the order in which the splits were finished."""
        self.remarks.sort(key=lambda own: (own.code, own.columns, own.rows[:1].tolist()))
        self.warnings, self.failures = _by_split(self.warnings), _by_split(self.failures)
        self.choices, self.coefficients = _by_split(self.choices), _by_split(self.coefficients)


def _by_split(values: dict[int, Any]) -> dict[int, Any]:
    return {split: values[split] for split in sorted(values)}
