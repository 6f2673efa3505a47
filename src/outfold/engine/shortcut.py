"""Faster routes to the answer that refitting defines."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from outfold.arrays import Mask
from outfold.data.dataset import Dataset
from outfold.engine.learner import Setting
from outfold.engine.outcome import OutOfFold
from outfold.folds.folds import Folds


@dataclass(frozen=True, eq=False)
class Job:
    """The models that share a shortcut, each with the outcome to fill in.

    Without ``detail``, only held-out predictions are needed. ``advance`` is told how many splits
    were just finished. Splits outside ``only``, if it is given, are left alone.
    """

    learners: Sequence[Any]
    outcomes: Sequence[OutOfFold]
    data: Dataset
    folds: Folds
    setting: Setting
    detail: bool
    advance: Callable[[int], None]
    only: Mask | None = None

    @property
    def pending(self) -> Mask:
        """The splits still to be fitted."""
        pending = np.asarray(np.any([outcome.pending for outcome in self.outcomes], axis=0))
        return pending if self.only is None else pending & self.only


class Shortcut(ABC):
    """A frozen dataclass: models that offer equal shortcuts are handed over together."""

    name: str

    def suits(self, folds: Folds, setting: Setting) -> bool:
        """Return whether the shortcut is meant for such folds at all."""
        return True

    @abstractmethod
    def run(self, job: Job) -> str | None:
        """Fill in the splits that are safe, and return why any others are left."""
