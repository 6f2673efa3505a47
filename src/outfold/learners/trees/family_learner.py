"""What outfold's trees, forests, boosters and nearest neighbours share: a family, and options."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from outfold.base.arrays import Vector
from outfold.base.errors import ModelError, suggest
from outfold.base.private_names import validate_settings
from outfold.data.dataset import Dataset
from outfold.engine.learner import Setting
from outfold.learners.external.column_settings import ColumnPlacer, is_column_setting
from outfold.learners.external.learner import Classifier, ExternalLearner, FitInputs, Trained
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

    def training_weight(self, train: Dataset) -> Vector:
        # Penalties and leaf sizes go by absolute weight; the prior weight's scale must not matter.
        return np.asarray(train.weight / train.prior_weight.mean())

    def check(self, data: Dataset, setting: Setting) -> None:
        super().check(data, setting)
        check_width(self.formula, data.features)
        if data.kind.predicts_one_number:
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
