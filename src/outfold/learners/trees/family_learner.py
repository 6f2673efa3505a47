"""What outfold's trees, forests, boosters and nearest neighbours share: a family, and options.

A sweep is often one fit: the longest booster holds the shorter ones, the largest forest the smaller
ones, a tree its prunings, and the largest ``k`` every smaller one.
"""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from outfold.base.arrays import Vector
from outfold.base.errors import ModelError, suggest
from outfold.base.private_names import validate_settings
from outfold.data.dataset import Dataset
from outfold.engine.learner import Setting
from outfold.learners.external.column_settings import ColumnPlacer, is_column_setting
from outfold.learners.external.learner import (
    Classifier,
    ExternalFit,
    ExternalLearner,
    FitInputs,
    Trained,
)
from outfold.metrics.checks import require_modelled
from outfold.solvers.families import Family
from outfold.terms.encoder import check_width


@dataclass(frozen=True, eq=False)
class FamilyLearner(ExternalLearner):
    """One of outfold's own models that another library fits. ``options`` go to that library."""

    family: Family
    options: Mapping[str, Any]

    @property
    def classifies(self) -> bool:
        """Whether the model gives probabilities."""
        return self.family.name == "binomial"

    @property
    def nested_option(self) -> str | None:
        """The option in which candidates may differ, and still be held by one fit."""
        return None

    def batch_key(self) -> Hashable | None:
        if self.nested_option is None:
            return None
        # The candidates of a sweep share their lists and arrays, which have no hash.
        others = frozenset(
            (name, repr(value) if isinstance(value, str | float | int) else id(value))
            for name, value in self.options.items()
            if name != self.nested_option
        )
        columns = self.formula, self.written_terms, self.keeps_gaps
        return self.title, columns, self.family, self.nested_option, others

    @abstractmethod
    def train_nested(
        self, candidates: Sequence[Self], training: FitInputs, inputs: Any
    ) -> Sequence[Trained]:
        """Return what ``train`` gives for each candidate. They share this one's batch key."""

    def fit_together(
        self, candidates: Sequence[Self], train: Dataset, setting: Setting
    ) -> list[ExternalFit]:
        if len(candidates) == 1 or setting.method == "refit":
            return [candidate.fit(train, setting) for candidate in candidates]
        inputs, training = self.prepare(train, setting)
        nested = self.train_nested(candidates, training, inputs)
        return [self.finish(trained, inputs, train, setting) for trained in nested]

    def training_weight(self, train: Dataset) -> Vector:
        # Penalties and leaf sizes go by absolute weight; the prior weight's scale must not matter.
        return np.asarray(train.weight / train.prior_weight.mean())

    def check(self, data: Dataset, setting: Setting) -> None:
        super().check(data, setting)
        check_width(self.formula, data.features)
        require_modelled(self.formula, self.family, data)
        if any(is_column_setting(name, value) for name, value in self.options.items()):
            self.column_options(self.learn_inputs(data, setting))

    def column_options(self, inputs: Any) -> dict[str, Any]:
        """Return the options that refer to terms, as positions in the matrix of ``inputs``."""
        return ColumnPlacer(self.title, self.written_terms, inputs.layout).place_all(self.options)


def configure(estimator: Any, title: str, settings: Mapping[str, Any]) -> Any:
    """Return a scikit-learn estimator with the settings, refusing any that it would."""
    known = estimator.get_params()
    if unknown := [name for name in settings if name not in known]:
        name = unknown[0]
        raise ModelError(f"{title} has no option {name!r}. {suggest(name, known)}")
    try:
        validate_settings(estimator.set_params(**settings))
    except ValueError as error:
        raise ModelError(f"{title}: {error}") from None
    return estimator


def as_trained(estimator: Any, training: FitInputs, *, classifies: bool) -> Trained:
    """Return a scikit-learn estimator that was fitted to the response or its classes' positions."""
    if not classifies:
        return Trained(estimator, estimator.predict)
    labels = np.arange(max(len(training.rows.classes), 2))
    seen = np.array([0.0, 1.0]) if training.has_shares else training.y
    return Trained(estimator, Classifier.of(estimator, labels, seen).probabilities)
