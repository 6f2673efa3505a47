"""tree, forest and knn: scikit-learn's estimators, set up for the family."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.data.dataset import Dataset
from outfold.engine.setting import Setting
from outfold.errors import ModelError, suggest
from outfold.estimators import trees
from outfold.estimators.classes import Classifier
from outfold.estimators.column_settings import ColumnPlacer, is_column_setting
from outfold.estimators.external import ExternalLearner, Trained, Training
from outfold.estimators.inputs import Inputs, MatrixInputs
from outfold.estimators.units import ColumnUnits
from outfold.options.checks import yes_or_no
from outfold.solvers.families import Family
from outfold.stats.checks import require_modelled
from outfold.terms.encoder import check_width

Kind: TypeAlias = Literal["tree", "forest", "knn"]

_SIZE_OPTIONS = {
    "max_depth",
    "max_leaf_nodes",
    "min_samples_leaf",
    "min_samples_split",
    "ccp_alpha",
}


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
        if len(data.classes) <= 2:
            require_modelled(self.formula, self.family, data)
        if any(is_column_setting(name, value) for name, value in self.options.items()):
            self.column_options(self.learn_inputs(data, setting))

    def column_options(self, inputs: Any) -> dict[str, Any]:
        """Return the options that refer to terms, as positions in the matrix of ``inputs``."""
        return ColumnPlacer(self.title, self.written_terms, inputs.layout).place_all(self.options)


def configure(estimator: Any, title: str, settings: Mapping[str, Any]) -> Any:
    """Return a scikit-learn estimator with the settings, refusing any that it would."""
    known = estimator.get_params()
    for name in settings.keys() - known.keys():
        raise ModelError(f"{title} has no option {name!r}. {suggest(name, known)}")
    try:
        estimator.set_params(**settings)._validate_params()
    except ValueError as error:
        raise ModelError(f"{title}: {error}") from None
    return estimator


def as_trained(estimator: Any, training: Training, *, classifies: bool) -> Trained:
    """Return a scikit-learn estimator that was fitted to the response or its classes' positions."""
    if not classifies:
        return Trained(estimator, estimator.predict)
    labels = np.arange(max(len(training.rows.classes), 2))
    seen = np.array([0.0, 1.0]) if training.has_shares else training.y
    return Trained(estimator, Classifier.of(estimator, labels, seen).probabilities)


@dataclass(frozen=True, eq=False)
class BuiltinLearner(FamilyLearner):
    """A tree, a random forest or nearest neighbours."""

    kind: Kind

    @property
    def title(self) -> str:
        return f"{self.kind}()"

    @property
    def fits_on_threads(self) -> bool:
        return self.kind != "knn" and self.options.get("n_jobs") in (None, 1)

    def unweighted_part(self) -> str | None:
        return self.title if self.kind == "knn" else None

    def check(self, data: Dataset, setting: Setting) -> None:
        super().check(data, setting)
        self._estimator(len(data), setting.seed, classifies=self.classifies)

    def learn_inputs(self, train: Dataset, setting: Setting) -> Inputs:
        return MatrixInputs.learn(self.formula, train, keeps_gaps=self.keeps_gaps, flags_once=True)

    def _estimator(self, rows: int, seed: int, *, classifies: bool) -> Any:
        from sklearn import ensemble, neighbors, tree

        role = "Classifier" if classifies else "Regressor"
        options = dict(self.options)
        if self.kind == "knn":
            yes_or_no(options.pop("scale", True), "scale")
            return configure(getattr(neighbors, f"KNeighbors{role}")(), self.title, options)
        criterion = "squared_error" if self.family.power == 0 else "poisson"
        defaults: dict[str, Any] = {"criterion": "log_loss" if classifies else criterion}
        if not _SIZE_OPTIONS.intersection(options):
            defaults["min_samples_leaf"] = min(20 if self.kind == "tree" else 5, max(rows // 10, 1))
        if options.get("random_state") is None:
            options["random_state"] = seed
        if self.kind == "tree":
            estimator = getattr(tree, f"DecisionTree{role}")()
        else:
            estimator = getattr(ensemble, f"RandomForest{role}")(n_jobs=1)
        return configure(estimator, self.title, defaults | options)

    def train(self, training: Training, inputs: Inputs) -> Trained:
        from sklearn.pipeline import make_pipeline

        # Neighbours take no weights, so they cannot have a share as two rows. They average it.
        classifies = self.classifies and not (self.kind == "knn" and training.has_shares)
        estimator = self._estimator(len(training), training.setting.seed, classifies=classifies)
        estimator.set_params(**self.column_options(inputs))
        scalers = self._scalers(training.X)
        for scaler in scalers:
            training = replace(training, X=scaler.fit_transform(training.X))
        if self.kind == "knn":
            estimator.fit(training.X, training.y.astype(np.intp) if classifies else training.y)
        else:
            never_zero = self.family.power != 0
            trees.grow(estimator, training, classifies=classifies, never_zero=never_zero)
        whole = make_pipeline(*scalers, estimator) if scalers else estimator
        return as_trained(whole, training, classifies=classifies)

    def _scalers(self, X: Matrix) -> list[Any]:
        """Return the steps that put the columns in the units that the estimator needs."""
        from sklearn.preprocessing import FunctionTransformer, StandardScaler

        units, scalers = ColumnUnits.of(X), list[Any]()
        standardises = self.kind == "knn" and self.options.get("scale", True)
        if not units.suit_single_precision():
            if self.kind == "knn" and not standardises:  # One scale keeps the same neighbours.
                units = replace(units, scales=np.full_like(units.scales, units.scales.max()))
            scalers.append(FunctionTransformer(units))
        if standardises:
            scalers.append(StandardScaler())
        return [scaler.set_output(transform="default") for scaler in scalers]
