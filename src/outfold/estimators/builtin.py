"""tree, forest, boost and knn: scikit-learn's estimators, set up for the family."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from outfold.arrays import Matrix
from outfold.data.dataset import Dataset
from outfold.engine.learner import Setting
from outfold.errors import ModelError, suggest
from outfold.estimators.estimator import fit_estimator
from outfold.estimators.external import ExternalLearner, Predictor, Training, as_class_rows
from outfold.models.checks import require_modelled
from outfold.options.checks import yes_or_no
from outfold.solvers.families import Family

Kind: TypeAlias = Literal["tree", "forest", "boost", "knn"]

_SIZE_OPTIONS = {
    "max_depth",
    "max_leaf_nodes",
    "min_samples_leaf",
    "min_samples_split",
    "ccp_alpha",
}


@dataclass(frozen=True, eq=False)
class BuiltinLearner(ExternalLearner):
    """``options`` go to the scikit-learn estimator."""

    kind: Kind
    family: Family
    options: Mapping[str, Any]

    @property
    def title(self) -> str:
        return f"{self.kind}()"

    def takes_weights(self) -> bool:
        return self.kind != "knn"

    def check(self, data: Dataset, setting: Setting) -> None:
        super().check(data, setting)
        if len(data.classes) <= 2:
            require_modelled(self.formula, self.family, data)
        estimator = self._estimator(len(data))
        try:
            estimator._validate_params()
        except ValueError as error:
            raise ModelError(f"{self.title}: {error}") from None
        stops_early = self.kind == "boost" and estimator.early_stopping is not False
        if stops_early and (ignored := data.roles.group or data.roles.time):
            raise ModelError(
                f"Early stopping would split rows at random, ignoring {ignored!r}. "
                "Use tune(boost(..., max_iter={30, 100, 300})) instead."
            )

    def _estimator(self, rows: int) -> Any:
        from sklearn import ensemble, neighbors, tree

        classifies, power = self.family.name == "binomial", self.family.power
        loss = "log_loss" if classifies else "squared_error" if power == 0 else "poisson"
        role = "Classifier" if classifies else "Regressor"
        defaults: dict[str, Any] = {"criterion": loss}
        if self.kind == "boost":
            estimator = getattr(ensemble, f"HistGradientBoosting{role}")()
            defaults = {"loss": "gamma" if (power or 0) >= 2 else loss, "early_stopping": False}
        elif self.kind == "knn":
            estimator, defaults = getattr(neighbors, f"KNeighbors{role}")(), {}
        elif self.kind == "tree":
            estimator = getattr(tree, f"DecisionTree{role}")()
        else:
            estimator = getattr(ensemble, f"RandomForest{role}")()
        if self.kind in ("tree", "forest") and not _SIZE_OPTIONS.intersection(self.options):
            defaults["min_samples_leaf"] = min(20 if self.kind == "tree" else 5, max(rows // 10, 1))
        options = dict(self.options)
        if self.kind == "knn":
            yes_or_no(options.pop("scale", True), "scale")
        for name in options.keys() - (known := estimator.get_params()).keys():
            raise ModelError(f"{self.title} has no option {name!r}. {suggest(name, known)}")
        return estimator.set_params(**defaults | options)

    def train(self, training: Training) -> tuple[Any, Predictor]:
        estimator = self._estimator(len(training.y))
        if self.kind == "boost" and training.code_columns:
            estimator.set_params(categorical_features=training.code_columns)
        grows_trees, whole = self.kind in ("tree", "forest"), estimator
        by_distance = self.kind == "knn" and self.options.get("scale", True)
        if by_distance or (grows_trees and _needs_double_precision(training.X)):
            from sklearn.pipeline import make_pipeline
            from sklearn.preprocessing import StandardScaler

            whole = make_pipeline(StandardScaler(), estimator)
        predictor = fit_estimator(whole, training)
        if grows_trees and self.family.power != 0:
            rows = as_class_rows(training) if self.family.name == "binomial" else training
            for one in getattr(estimator, "estimators_", [estimator]):
                if hasattr(one, "tree_"):
                    _soften_empty_leaves(one.tree_, rows)
        return whole, predictor


def _needs_double_precision(X: Matrix) -> bool:
    """Return whether a column would be lost on trees, which split in single precision."""
    spread, size = np.ptp(X, axis=0), np.abs(X).max(axis=0)
    return bool(((spread > 0) & (spread < 1e-3 * np.maximum(size, 1)) | (size > 1e30)).any())


def _soften_empty_leaves(tree: Any, training: Training) -> None:
    """Add one average row to each leaf that predicts zero, where one event would cost infinity."""
    values = tree.value[:, 0, :]
    overall = values[0].copy()
    empty = (values <= 1e-12 * overall).any(axis=1)
    row = 1.0 if training.weight is None else float(np.mean(training.weight))
    own = tree.weighted_n_node_samples[empty, None]
    values[empty] = (values[empty] * own + overall * row) / (own + row)
