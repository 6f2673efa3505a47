"""tree, forest and knn: scikit-learn's estimators, set up for the family."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.data.dataset import Dataset
from outfold.engine.setting import Setting
from outfold.errors import ModelError, suggest
from outfold.estimators.classes import Classifier
from outfold.estimators.external import ExternalLearner, Trained, Training
from outfold.estimators.inputs import Inputs, MatrixInputs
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
    return Trained(estimator, Classifier.of(estimator, labels, training.y).probabilities)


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
        self._estimator(len(data), setting.seed)

    def learn_inputs(self, train: Dataset, setting: Setting) -> Inputs:
        return MatrixInputs.learn(self.formula, train, keeps_gaps=self.keeps_gaps)

    def _estimator(self, rows: int, seed: int) -> Any:
        from sklearn import ensemble, neighbors, tree

        role = "Classifier" if self.classifies else "Regressor"
        options = dict(self.options)
        if self.kind == "knn":
            yes_or_no(options.pop("scale", True), "scale")
            return configure(getattr(neighbors, f"KNeighbors{role}")(), self.title, options)
        criterion = "squared_error" if self.family.power == 0 else "poisson"
        defaults: dict[str, Any] = {"criterion": "log_loss" if self.classifies else criterion}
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
        from sklearn.preprocessing import StandardScaler

        estimator = self._estimator(len(training), training.setting.seed)
        if self.classifies:
            training = training.as_class_rows()
        if self.kind == "knn":
            scales = self.options.get("scale", True)
        else:
            scales = _needs_double_precision(training.X)
        X, whole = training.X, estimator
        if scales:
            scaler = StandardScaler().set_output(transform="default")
            X, whole = scaler.fit_transform(X), make_pipeline(scaler, estimator)
        y = training.y.astype(np.intp) if self.classifies else training.y
        weights = {} if training.weight is None else {"sample_weight": training.weight}
        estimator.fit(X, y, **weights)
        if self.kind != "knn" and self.family.power != 0:
            for tree in getattr(estimator, "estimators_", [estimator]):
                _soften_empty_leaves(tree.tree_, training)
        return as_trained(whole, training, classifies=self.classifies)


def _needs_double_precision(X: Matrix) -> bool:
    """Return whether a column would be lost on trees, which split in single precision."""
    lowest, highest = np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)
    spread, size = highest - lowest, np.maximum(np.abs(lowest), np.abs(highest))
    return bool(((spread > 0) & (spread < 1e-3 * np.maximum(size, 1)) | (size > 1e30)).any())


def _soften_empty_leaves(tree: Any, training: Training) -> None:
    """Add one average row to each leaf that predicts zero, where one event would cost infinity."""
    values = tree.value[:, 0, :]
    overall = values[0].copy()
    empty = (values <= 1e-12 * overall).any(axis=1)
    row_weight = 1.0 if training.weight is None else float(np.mean(training.weight))
    leaf_weight = tree.weighted_n_node_samples[empty, None]
    values[empty] = (values[empty] * leaf_weight + overall * row_weight) / (
        leaf_weight + row_weight
    )
