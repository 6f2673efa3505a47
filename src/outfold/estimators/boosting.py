"""What boost and lightgbm share: early stopping, its defaults, and constraints by name."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from outfold.arrays import Integers, Mask, Matrix
from outfold.data.columns import Factor
from outfold.data.dataset import Dataset
from outfold.engine.setting import Setting
from outfold.errors import ModelError
from outfold.estimators.builtin import FamilyLearner
from outfold.estimators.external import Trained, Training
from outfold.estimators.inputs import MatrixInputs
from outfold.estimators.splits import stopping_slice, usual_share
from outfold.estimators.units import ResponseKind, Units
from outfold.terms.evaluate import Evaluator

USUAL_ROUNDS = 100
_LARGE = 10_000


@dataclass(frozen=True)
class Stopping:
    """Stop when ``patience`` rounds bring no gain on a ``share`` of the training rows."""

    most_rounds: int = 2_000
    patience: int = 30
    share: float | None = None


@dataclass(frozen=True)
class TreeSize:
    """The trees of a booster that chooses its own rounds: small, since most signals are weak."""

    leaves: int
    rows_in_leaf: int
    learning_rate: float

    @classmethod
    def for_rows(cls, rows: int) -> "TreeSize":
        """Return the size for so many training rows."""
        return cls(6, int(np.clip(rows // 300, min(20, max(rows // 10, 1)), 500)), 0.1)


@dataclass(frozen=True, eq=False)
class BoosterLearner(FamilyLearner):
    """Gradient boosting, for ``rounds`` or until ``stopping`` ends it.

    With no ``rounds``, the defaults are those of ``TreeSize``, and otherwise the library's.
    ``directions`` has 1 for each term that must increase, and -1 for each that must decrease.
    """

    rounds: int | None
    stopping: Stopping | None
    directions: Mapping[str, int]

    @property
    def fits_on_threads(self) -> bool:
        return True

    @property
    @abstractmethod
    def response_kind(self) -> ResponseKind:
        """The changes of the response's unit that the booster's loss allows."""

    @abstractmethod
    def boost(
        self,
        training: Training,
        inputs: Any,
        units: Units,
        size: TreeSize | None,
        rounds: int,
        watched: Training | None = None,
    ) -> Trained:
        """Return the fit of ``rounds``, or of as many of those as do best on the ``watched`` rows.

        The rows are in ``units``, and the fit predicts in the response's own. Its ``on_training``
        has the values of ``training``, and then of ``watched``.
        """

    def check(self, data: Dataset, setting: Setting) -> None:
        super().check(data, setting)
        if self.directions and len(data.classes) > 2:
            raise ModelError(
                f"{self.title} cannot keep a term monotone for {len(data.classes)} classes. "
                "Remove increasing and decreasing."
            )
        evaluator = Evaluator(data.features)
        for variable in self.formula.variables:
            if variable.label in self.directions:
                value = evaluator.variable(variable)
                if isinstance(value, Factor) or value.ndim > 1:
                    raise ModelError(
                        f"{self.title} cannot keep {variable.label!r} monotone, since it is not "
                        "one column of numbers. Use the number itself, or code the levels in order."
                    )

    def monotone_signs(self, inputs: MatrixInputs) -> list[int]:
        """Return the direction of each column of ``X``."""
        labels = self.formula.labels
        return [self.directions.get(labels[term], 0) for term in inputs.term_of_column] or [0]

    def matrix_of(self, training: Training) -> Matrix:
        """Return the columns on which the trees split."""
        return np.asarray(training.X)

    def train(self, training: Training, inputs: Any) -> Trained:
        units = Units.of(training, self.response_kind)
        training = units.standardise(training)
        size = TreeSize.for_rows(len(training)) if self.rounds is None else None
        order: Integers = np.arange(len(training))
        # The user's own seed stands for particular draws of rows, by their position.
        if len(training) >= _LARGE and not self.options.keys() & {"seed", "random_state"}:
            order = _alike_together(self.matrix_of(training))

        def on_all_rows(rounds: int) -> Trained:
            return _in_order(self.boost(training.take(order), inputs, units, size, rounds), order)

        if self.stopping is None:
            return replace(on_all_rows(self.rounds or 0), rounds=None)
        most_rounds = self.rounds or self.stopping.most_rounds
        if (watched := self._watched_rows(training, self.stopping)) is None:
            return on_all_rows(min(most_rounds, USUAL_ROUNDS))
        fitted_rows, watched_rows = order[~watched[order]], order[watched[order]]
        fitting, watching = training.take(fitted_rows), training.take(watched_rows)
        stopped = self.boost(fitting, inputs, units, size, most_rounds, watching)
        # The latest rows matter most to a forecast, and on a small table every row does.
        if training.rows.time is not None or len(training) < _LARGE:
            return on_all_rows(stopped.rounds or 1)
        return _in_order(stopped, np.concatenate([fitted_rows, watched_rows]))

    @staticmethod
    def _watched_rows(training: Training, stopping: Stopping) -> Mask | None:
        rows, seed = training.rows, training.setting.seed
        share = stopping.share or usual_share(len(training))
        if share >= 1:  # scikit-learn reads that as a number of rows.
            share = min(share / len(training), 0.5)
        as_classes = bool(rows.classes)
        return stopping_slice(training.y, rows.group, rows.time, share, seed, as_classes=as_classes)


def _alike_together(matrix: Matrix) -> Integers:
    """Return an order of the rows by the quartiles of their first columns.

    The trees are the same in any order. In this one, neighbouring rows mostly fall on the same side
    of a split, so the processor predicts the branch and finds a leaf's rows in its cache.
    """
    key, cells = np.zeros(len(matrix), dtype=np.uint16), 1
    for column in matrix.T:
        some = np.sort(column[:: len(column) // 1_000])
        edges = np.unique(some[np.arange(1, 4) * len(some) // 4])
        cells *= len(edges) + 1
        if cells > 2**16:
            break
        key *= len(edges) + 1
        for edge in edges:
            key += column > edge
    return np.argsort(key, kind="stable")


def _in_order(trained: Trained, rows: Integers) -> Trained:
    """Return the fit with its training values, which are those of ``rows``, in their own order."""
    if trained.on_training is None:
        return trained
    values = np.empty_like(trained.on_training)
    values[rows] = trained.on_training
    return replace(trained, on_training=values)
