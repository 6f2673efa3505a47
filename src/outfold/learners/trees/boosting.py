"""``boost``, and what it shares with ``lightgbm``: early stopping and constraints by name."""

import copy
from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix
from outfold.base.errors import ModelError, list_some
from outfold.data.columns import Factor, level_label
from outfold.data.dataset import Dataset
from outfold.engine.learner import Setting
from outfold.learners.external.column_settings import ColumnPlacer, is_column_setting, read_setting
from outfold.learners.external.inner_splits import stopping_slice, usual_share
from outfold.learners.external.inputs import MOST_CODES, MatrixInputs
from outfold.learners.external.learner import FitInputs, Trained
from outfold.learners.trees.family_learner import FamilyLearner, as_trained, configure
from outfold.learners.trees.units import ResponseKind, ResponseUnits
from outfold.metrics.checks import require_one_number
from outfold.terms.evaluate import Evaluator

USUAL_ROUNDS = 100
"""The default of both libraries, for when nothing else says how many."""
# From here on, rows are reordered for speed, and the watched ones not refitted.
_MANY_ROWS = 10_000
_SAMPLE_ROWS = 1_000  # Rough quartiles are enough to order the rows by.

# What each loss allows of the response, and the powers of its unit in the loss and the curvature.
_LOSSES: dict[str, tuple[ResponseKind, int, int]] = {
    "squared_error": ("real", 2, 0),
    "absolute_error": ("real", 1, 0),
    "quantile": ("real", 1, 0),
    "poisson": ("positive", 1, 1),
    "gamma": ("positive", 0, 0),
}
_UNITLESS: tuple[ResponseKind, int, int] = ("unitless", 0, 0)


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
        """Return the size for so many training rows. The smallest leaf grows with them."""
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
        training: FitInputs,
        inputs: Any,
        units: ResponseUnits,
        size: TreeSize | None,
        lengths: Sequence[int],
        watched: FitInputs | None = None,
    ) -> list[Trained]:
        """Return a fit for each number of rounds in ``lengths``, which rise.

        Given ``watched`` rows, there is one length, and as many of its rounds are kept as do best
        on them. The rows are in ``units``, and a fit predicts in the response's own. Its
        ``on_training`` has the values of ``training``, and then of ``watched``.
        """

    @property
    def nested_option(self) -> str | None:
        return "rounds" if self.stopping is None else None

    def batch_key(self) -> Hashable | None:
        return (key := super().batch_key()) and (key, frozenset(self.directions.items()))

    def check(self, data: Dataset, setting: Setting) -> None:
        super().check(data, setting)
        if self.directions:
            require_one_number("A monotone term", data, "Remove increasing and decreasing.")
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

    def matrix_of(self, training: FitInputs) -> Matrix:
        """Return the columns on which the trees split."""
        return np.asarray(training.X)

    def _standardised(self, training: FitInputs) -> tuple[ResponseUnits, FitInputs, Integers]:
        """Return the standard units, the rows in them, and the order in which to fit the rows."""
        units = ResponseUnits.of(training, self.response_kind)
        order: Integers = np.arange(len(training))
        # The user's own seed stands for particular draws of rows, by their position.
        if len(training) >= _MANY_ROWS and not self.options.keys() & {"seed", "random_state"}:
            order = _alike_together(self.matrix_of(training))
        return units, units.standardise(training), order

    def train_nested(
        self, candidates: Sequence[Self], training: FitInputs, inputs: Any
    ) -> list[Trained]:
        units, training, order = self._standardised(training)
        wanted = [candidate.rounds or USUAL_ROUNDS for candidate in candidates]
        lengths = sorted(set(wanted))
        fits = self.boost(training.take(order), inputs, units, None, lengths)
        return [
            replace(_in_row_order(fits[lengths.index(rounds)], order), rounds=None)
            for rounds in wanted
        ]

    def train(self, training: FitInputs, inputs: Any) -> Trained:
        if self.stopping is None:
            return self.train_nested([self], training, inputs)[0]
        units, training, order = self._standardised(training)
        size = TreeSize.for_rows(len(training)) if self.rounds is None else None

        def on_all_rows(rounds: int) -> Trained:
            (trained,) = self.boost(training.take(order), inputs, units, size, [rounds])
            return _in_row_order(trained, order)

        most_rounds = self.rounds or self.stopping.most_rounds
        if (watched := self._watched_rows(training, self.stopping)) is None:
            return on_all_rows(min(most_rounds, USUAL_ROUNDS))
        fitted_rows, watched_rows = order[~watched[order]], order[watched[order]]
        fitting, watching = training.take(fitted_rows), training.take(watched_rows)
        (stopped,) = self.boost(fitting, inputs, units, size, [most_rounds], watching)
        # The latest rows matter most to a forecast, and on a small table every row does.
        if training.rows.time is not None or len(training) < _MANY_ROWS:
            return on_all_rows(stopped.rounds or 1)
        return _in_row_order(stopped, np.concatenate([fitted_rows, watched_rows]))

    @staticmethod
    def _watched_rows(training: FitInputs, stopping: Stopping) -> Mask | None:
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
        sample = np.sort(column[:: len(column) // _SAMPLE_ROWS])
        edges = np.unique(sample[np.arange(1, 4) * len(sample) // 4])
        cells *= len(edges) + 1
        if cells > 2**16:  # NumPy sorts keys of 16 bits in linear time.
            break
        key *= len(edges) + 1
        for edge in edges:
            key += column > edge
    return np.argsort(key, kind="stable")


def _in_row_order(trained: Trained, rows: Integers) -> Trained:
    """Return the fit with its training values, which are those of ``rows``, in their own order."""
    if trained.on_training is None:
        return trained
    values = np.empty_like(trained.on_training)
    values[rows] = trained.on_training
    return replace(trained, on_training=values)


@dataclass(frozen=True, eq=False)
class BoostLearner(BoosterLearner):
    """``options`` are the settings of ``HistGradientBoostingRegressor`` or its classifier."""

    @property
    def title(self) -> str:
        return "boost()"

    @property
    def response_kind(self) -> ResponseKind:
        return self._loss_units()[0]

    def _loss_units(self) -> tuple[ResponseKind, int, int]:
        from outfold.learners.trees.hist_estimators import internals_are_known

        if not internals_are_known():  # No public name changes the unit of fitted trees.
            return _UNITLESS
        return _LOSSES.get(str(self._estimator(None, 0).loss), _UNITLESS)

    def check(self, data: Dataset, setting: Setting) -> None:
        from outfold.learners.trees.hist_estimators import openmp_runtimes

        super().check(data, setting)
        openmp_runtimes()  # The search for them must not race with imports in other threads.
        self._estimator(None, setting.seed)
        if isinstance(weights := self.options.get("class_weight"), Mapping):
            _by_position(weights, data.classes)

    def learn_inputs(self, train: Dataset, setting: Setting) -> MatrixInputs:
        most_codes = self.options.get("max_bins", MOST_CODES)
        inputs = MatrixInputs.learn(
            self.formula, train, most_codes=most_codes, keeps_gaps=self.keeps_gaps
        )
        if "interaction_cst" not in self.column_options(inputs):
            return inputs
        # scikit-learn moves the categories to the front, and forgets to move these constraints.
        return inputs.with_first(self._categorical_columns(inputs))

    def _categorical_columns(self, inputs: MatrixInputs) -> list[int]:
        """Return the columns of factors, and of the numbers that the user calls categories."""
        name, declared = "categorical_features", None
        if is_column_setting(name, self.options.get(name)):
            placer = ColumnPlacer(self.title, self.written_terms, inputs.layout)
            declared = placer.picks(name, read_setting(name, self.options[name]))
        return sorted({*inputs.code_columns, *(declared or ())})

    def _estimator(self, size: TreeSize | None, seed: int) -> Any:
        from outfold.learners.trees.hist_estimators import new_booster

        settings: dict[str, Any] = {"tol": 0.0}
        if not self.classifies:
            power = self.family.power
            loss = "gamma" if (power or 0) >= 2 else "poisson"
            settings["loss"] = "squared_error" if power == 0 else loss
        if size is not None:
            settings |= {"learning_rate": size.learning_rate, "min_samples_leaf": size.rows_in_leaf}
            if "max_depth" not in self.options:
                settings["max_leaf_nodes"] = size.leaves
        settings |= self.options
        if settings.get("random_state") is None:
            settings["random_state"] = seed
        return configure(new_booster(classifies=self.classifies), self.title, settings)

    def boost(
        self,
        training: FitInputs,
        inputs: MatrixInputs,
        units: ResponseUnits,
        size: TreeSize | None,
        lengths: Sequence[int],
        watched: FitInputs | None = None,
    ) -> list[Trained]:
        from outfold.learners.trees.hist_estimators import internals_are_known, one_openmp_thread

        estimator, rounds = self._estimator(size, training.setting.seed), lengths[-1]
        given, (_, loss_power, curvature_power) = estimator.get_params(), self._loss_units()
        powers = {"l2_regularization": (1, curvature_power), "tol": (0, loss_power)}
        estimator.set_params(**units.convert(given, powers))
        # Stopping is always on, since only then does the estimator show its training margins.
        estimator.set_params(max_iter=rounds, early_stopping=True, validation_fraction=None)
        estimator.set_params(**self.column_options(inputs))
        estimator.set_params(categorical_features=self._categorical_columns(inputs) or None)
        if self.directions:
            estimator.set_params(monotonic_cst=self.monotone_signs(inputs))
        if isinstance(weights := given.get("class_weight"), Mapping):
            estimator.set_params(class_weight=_by_position(weights, training.rows.classes))
        fitting, watching = self._as_fitted(training), {}
        if watched is None:
            estimator.set_params(scoring="loss", n_iter_no_change=rounds + 1)
            estimator.margin_rounds = lengths
        elif self.stopping is not None:
            estimator.set_params(n_iter_no_change=self.stopping.patience)
            rows = self._as_fitted(watched)
            watching = {"X_val": rows.X, "y_val": rows.y, "sample_weight_val": rows.weight}
        if self.classifies and np.ptp(fitting.y) == 0:
            return [as_trained(estimator, fitting, classifies=True)] * len(lengths)
        X = _without_empty_columns(fitting.X)
        with one_openmp_thread():
            estimator.fit(X, fitting.y, fitting.weight, **watching)
        if watching:
            lengths = [int(np.argmax(estimator.validation_score_[1:])) + 1]
        knows_means = not self.classifies or _has_every_class(training)
        means, fits = {}, []
        if internals_are_known():
            means = estimator.take_means()
            if units.kind != "unitless":
                estimator.rescale_margins(*units.of_margins())
        for length in lengths:
            shorter = copy.copy(estimator).set_params(max_iter=length, early_stopping=False)
            if internals_are_known():
                shorter.keep_rounds(length)
            elif watching or length < rounds:  # The public way to drop rounds is to fit again.
                with one_openmp_thread():
                    shorter.fit(X, fitting.y, fitting.weight)
            shorter.set_params(**{name: given[name] for name in powers})
            trained = as_trained(shorter, fitting, classifies=self.classifies)
            on_training = units.restore(means[length]) if knows_means and length in means else None
            fits.append(replace(trained, rounds=length, on_training=on_training))
        return fits

    def _as_fitted(self, training: FitInputs) -> FitInputs:
        if not self.classifies:
            return training
        training = training.as_class_rows()
        return replace(training, y=training.y.astype(np.intp))


def _by_position(class_weight: Mapping[Any, float], classes: Sequence[str]) -> dict[int, float]:
    """Return the weight of each class by its position, which is all that the booster sees."""
    classes = classes or ("0", "1")
    weights = {level_label(label): weight for label, weight in class_weight.items()}
    if unknown := [label for label in weights if label not in classes]:
        raise ModelError(
            f"class_weight names {list_some(unknown)}, and the classes are {list_some(classes)}. "
            "Name those."
        )
    return {position: weights.get(label, 1) for position, label in enumerate(classes)}


def _has_every_class(training: FitInputs) -> bool:
    return len(np.unique(training.y)) == len(training.rows.classes)


def _without_empty_columns(X: Any) -> Any:
    """Return ``X`` with zeros in any column that is missing throughout, which cannot be binned."""
    suspects = np.flatnonzero(np.isnan(X[0]))
    empty = [column for column in suspects if np.isnan(X[:, column]).all()]
    if empty:
        X = X.copy()
        X[:, empty] = 0
    return X
