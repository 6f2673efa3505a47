"""boost: scikit-learn's histogram gradient boosting, set up for the family."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from outfold.data.dataset import Dataset
from outfold.engine.setting import Setting
from outfold.estimators.boosting import BoosterLearner, TreeSize
from outfold.estimators.builtin import as_trained, configure
from outfold.estimators.column_settings import ColumnPlacer, is_column_setting, read_setting
from outfold.estimators.external import Trained, Training
from outfold.estimators.inputs import MOST_CODES, MatrixInputs
from outfold.estimators.units import ResponseKind, Units

# What each loss allows of the response, and the powers of its unit in the loss and the curvature.
_LOSSES: dict[str, tuple[ResponseKind, int, int]] = {
    "squared_error": ("real", 2, 0),
    "absolute_error": ("real", 1, 0),
    "quantile": ("real", 1, 0),
    "poisson": ("positive", 1, 1),
    "gamma": ("positive", 0, 0),
}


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
        return _LOSSES.get(str(self._estimator(None, 0).loss), ("unitless", 0, 0))

    def check(self, data: Dataset, setting: Setting) -> None:
        from outfold.estimators.hist_estimators import openmp_runtimes

        super().check(data, setting)
        self._estimator(None, setting.seed)
        openmp_runtimes()  # The search for them must not race with imports in other threads.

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
        from outfold.estimators import hist_estimators

        settings: dict[str, Any] = {"tol": 0.0}
        if self.classifies:
            estimator: Any = hist_estimators.HistGradientBoostingClassifier()
        else:
            estimator, power = hist_estimators.HistGradientBoostingRegressor(), self.family.power
            loss = "gamma" if (power or 0) >= 2 else "poisson"
            settings["loss"] = "squared_error" if power == 0 else loss
        if size is not None:
            settings |= {"learning_rate": size.learning_rate, "min_samples_leaf": size.rows_in_leaf}
            if "max_depth" not in self.options:
                settings["max_leaf_nodes"] = size.leaves
        settings |= self.options
        if settings.get("random_state") is None:
            settings["random_state"] = seed
        return configure(estimator, self.title, settings)

    def boost(
        self,
        training: Training,
        inputs: MatrixInputs,
        units: Units,
        size: TreeSize | None,
        rounds: int,
        watched: Training | None = None,
    ) -> Trained:
        from outfold.estimators.hist_estimators import one_openmp_thread

        estimator = self._estimator(size, training.setting.seed)
        given, (_, loss_power, curvature_power) = estimator.get_params(), self._loss_units()
        powers = {"l2_regularization": (1, curvature_power), "tol": (0, loss_power)}
        estimator.set_params(**units.convert(given, powers))
        # Stopping is always on, since only then does the estimator show its training margins.
        estimator.set_params(max_iter=rounds, early_stopping=True, validation_fraction=None)
        estimator.set_params(**self.column_options(inputs))
        estimator.set_params(categorical_features=self._categorical_columns(inputs) or None)
        if self.directions:
            estimator.set_params(monotonic_cst=self.monotone_signs(inputs))
        fitting, watching = self._as_fitted(training), {}
        if watched is None:
            estimator.set_params(scoring="loss", n_iter_no_change=rounds + 1)
        elif self.stopping is not None:
            estimator.set_params(n_iter_no_change=self.stopping.patience)
            rows = self._as_fitted(watched)
            watching = {"X_val": rows.X, "y_val": rows.y, "sample_weight_val": rows.weight}
        if self.classifies and np.ptp(fitting.y) == 0:
            return as_trained(estimator, fitting, classifies=True)
        with one_openmp_thread():
            estimator.fit(_without_empty_columns(fitting.X), fitting.y, fitting.weight, **watching)
        if watching:
            rounds = int(np.argmax(estimator.validation_score_[1:])) + 1
            del estimator._predictors[rounds:]
        estimator.set_params(max_iter=rounds, early_stopping=False)
        estimator.set_params(**{name: given[name] for name in powers})
        _restore_unit(estimator, units)
        trained = replace(as_trained(estimator, fitting, classifies=self.classifies), rounds=rounds)
        margins, estimator.best_margins = estimator.best_margins, None
        if margins is None or (self.classifies and not _has_every_class(training)):
            return trained
        means = self._means(estimator, np.concatenate(margins))
        return replace(trained, on_training=units.restore(means))

    def _as_fitted(self, training: Training) -> Training:
        if not self.classifies:
            return training
        training = training.as_class_rows()
        return replace(training, y=training.y.astype(np.intp))

    def _means(self, estimator: Any, margins: Any) -> Any:
        if self.classifies:
            return estimator._loss.predict_proba(margins)
        return estimator._loss.link.inverse(margins.ravel())


def _restore_unit(estimator: Any, units: Units) -> None:
    """Make a booster that was fitted in standard units predict in the response's own."""
    if units.kind == "positive":
        estimator._baseline_prediction += np.log(units.scale)
    elif units.kind == "real":
        estimator._baseline_prediction = units.restore(estimator._baseline_prediction)
        for (tree,) in estimator._predictors:
            tree.nodes["value"] *= units.scale


def _has_every_class(training: Training) -> bool:
    return len(np.unique(training.y)) == len(training.rows.classes)


def _without_empty_columns(X: Any) -> Any:
    """Return ``X`` with zeros in any column that is missing throughout, which cannot be binned."""
    suspects = np.flatnonzero(np.isnan(X[0]))
    empty = [column for column in suspects if np.isnan(X[:, column]).all()]
    if empty:
        X = X.copy()
        X[:, empty] = 0
    return X
