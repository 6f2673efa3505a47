"""Any scikit-learn-compatible estimator, given what a careful hand-written loop would give it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from outfold.data.dataset import Dataset
from outfold.engine.setting import Setting
from outfold.errors import ModelError
from outfold.estimators import refusals
from outfold.estimators.adapter import Fold, fit_adapted
from outfold.estimators.classes import Classifier
from outfold.estimators.column_settings import ColumnPlacer
from outfold.estimators.defaults import fill_defaults
from outfold.estimators.external import Cautions, ExternalLearner, Trained, Training
from outfold.estimators.feed import Feed, layout_of
from outfold.estimators.inputs import Inputs
from outfold.estimators.lightgbm_guards import guard_users_code
from outfold.estimators.parts import (
    exact_copy,
    is_a,
    is_classifier,
    is_familiar,
    library_of,
    will_offer,
)
from outfold.estimators.parts import parts_of as parts_of
from outfold.estimators.placing import has_column_settings, place_column_settings
from outfold.estimators.stored import is_sparse
from outfold.solvers.families import Family
from outfold.stats.checks import require_in_range

# Their predict is the likeliest label, and asking for it would double the cost of predicting.
_PICK_THE_LIKELIEST = (
    "ForestClassifier",
    "HistGradientBoostingClassifier",
    "KNeighborsClassifier",
    "LGBMClassifier",
    "XGBClassifier",
)


@dataclass(frozen=True, eq=False)
class EstimatorLearner(ExternalLearner):
    """A copy of ``estimator`` is fitted in each fold.

    ``labels`` has the response's own value for each class. With ``keeps_a_fit``, a part of the
    estimator was fitted beforehand.
    """

    estimator: Any
    feed: Feed
    labels: Mapping[str, Any]
    keeps_a_fit: bool = False

    @property
    def title(self) -> str:
        return type(_last_step(self.estimator)).__name__

    def unweighted_part(self) -> str | None:
        return refusals.find_unweighted_model(self.estimator)

    def cautions(self, data: Dataset) -> Cautions:
        return refusals.find_cautions(self.estimator, data)

    def check(self, data: Dataset, setting: Setting) -> None:
        refusals.require_valid_settings(self.estimator)
        refusals.require_suited_response(self.estimator, self.title, data)
        super().check(data, setting)
        self._require_suited_loss(data, setting)
        refusals.require_sound_splits(self.estimator, data)
        columns = self.feed.check(self.formula, data, keeps_gaps=self.keeps_gaps)
        if self.feed.stored is None:
            refusals.require_suited_columns(self.estimator, columns, data)
        elif is_sparse(self.feed.stored.matrix):
            refusals.require_sparse_support(self.estimator)
        if has_column_settings(self.estimator):
            self._place_column_settings(
                exact_copy(self.estimator), self.learn_inputs(data, setting)
            )

    def _place_column_settings(self, estimator: Any, inputs: Inputs) -> None:
        if (layout := layout_of(inputs)) is not None:
            place_column_settings(estimator, ColumnPlacer(self.title, self.written_terms, layout))

    def _require_suited_loss(self, data: Dataset, setting: Setting) -> None:
        if not is_classifier(self.estimator):
            if len(data.classes) > 2:
                raise ModelError(
                    f"{self.title} predicts numbers, not {len(data.classes)} classes. "
                    "Use a classifier."
                )
            return
        if not data.classes:
            require_in_range(Family("binomial"), data)
        if will_offer(self.estimator, "predict_proba"):
            return
        has_scores = will_offer(self.estimator, "decision_function")
        if setting.loss.needs_chances or (setting.loss.needs_ordering and not has_scores):
            remedy = "Use loss='error'"
            if has_scores:
                remedy = "Use loss='auc' or loss='error', or wrap it in CalibratedClassifierCV"
            raise ModelError(
                f"{self.title} gives no probabilities, which the {setting.loss.title} needs. "
                f"{remedy}."
            )

    def learn_inputs(self, train: Dataset, setting: Setting) -> Inputs:
        return self.feed.learn(self.formula, train, keeps_gaps=self.keeps_gaps)

    def train(self, training: Training, inputs: Inputs) -> Trained:
        estimator = exact_copy(self.estimator)
        parts, classifies = parts_of(estimator), is_classifier(estimator)
        fill_defaults(estimator, training.setting.seed, has_classes=classifies)
        self._place_column_settings(estimator, inputs)
        if not all(map(is_familiar, parts)) or any(
            is_a(part, "FunctionTransformer") for part in parts
        ):
            guard_users_code(training.X)
        # The user's own code may read the rows as a series.
        if not all(map(is_familiar, parts)) and not self.feed.needs.pairwise:
            training = training.in_time_order()
        if not classifies:
            fitted, rounds = _fit(estimator, training, training.y)
            return Trained(fitted, partial(_predict, fitted), rounds=rounds)

        training = training.as_class_rows()
        codes = training.y.astype(np.intp)
        labels = self._labels(training.rows.classes)
        if "xgboost" in map(library_of, parts) or not _are_labels(labels):
            labels = _as_ranks(labels, codes)
        rounds = None
        if codes.min() < codes.max():
            estimator, rounds = _fit(estimator, training, labels[codes])
        last = _last_step(estimator)
        is_known = is_familiar(last) and is_a(last, *_PICK_THE_LIKELIEST)
        classifier = Classifier.of(estimator, labels, training.y, picks_likeliest=is_known)
        return Trained(
            estimator, classifier.probabilities, classifier.decide, rounds, scores=classifier.scores
        )

    def _labels(self, classes: tuple[str, ...]) -> Any:
        """Return the response's own value for each class."""
        labels = [self.labels.get(name, name) for name in classes] or [0, 1]
        return np.array(labels, dtype=object if isinstance(labels[0], str) else None)


def _fit(estimator: Any, training: Training, y: Any) -> tuple[Any, int | None]:
    fold = Fold(training.rows, training.setting)
    return fit_adapted(estimator, training.X, y, training.weight, fold)


def _predict(estimator: Any, X: Any) -> Any:
    return estimator.predict(X)


def _last_step(estimator: Any) -> Any:
    while is_a(estimator, "Pipeline"):
        estimator = estimator.steps[-1][1]
    return estimator


def _are_labels(labels: Any) -> bool:
    """Return whether scikit-learn would take the values for labels."""
    if labels.dtype.kind == "O":
        return all(isinstance(label, str) for label in labels)
    return labels.dtype.kind != "f" or bool((labels == labels.round()).all())


def _as_ranks(labels: Any, codes: Any) -> Any:
    """Return 0, 1, 2 and so on for the labels in training, in order; then for the others."""
    is_absent = np.bincount(codes, minlength=len(labels)) == 0
    order = np.argsort(labels, kind="stable")
    order = order[np.argsort(is_absent[order], kind="stable")]
    return np.argsort(order)
