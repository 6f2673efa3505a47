"""Any scikit-learn-compatible estimator, and plain Python functions."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from outfold.data.dataset import Dataset
from outfold.data.frames import level_label
from outfold.engine.learner import Setting
from outfold.errors import FitError, ModelError
from outfold.estimators.external import (
    ExternalLearner,
    Predictor,
    Probabilities,
    Training,
    as_class_rows,
)
from outfold.models.checks import require_in_range
from outfold.solvers.families import Family


def is_classifier(estimator: Any) -> bool:
    """Return whether the estimator predicts classes."""
    if hasattr(estimator, "__sklearn_tags__"):
        return bool(estimator.__sklearn_tags__().estimator_type == "classifier")
    return hasattr(estimator, "predict_proba")


def will_offer(estimator: Any, method: str) -> bool:
    """Return whether the estimator has the method once fitted. Stacking hides its until then."""
    stacks = getattr(estimator, "final_estimator", False) is None
    return hasattr(estimator, method) or (stacks and hasattr(type(estimator), method))


def parts_of(estimator: Any) -> list[Any]:
    """Return the estimator and every estimator inside it."""
    inside = estimator.get_params(deep=True).values() if hasattr(estimator, "get_params") else ()
    return [estimator, *(part for part in inside if hasattr(part, "fit"))]


def weight_keyword(estimator: Any) -> str | None:
    """Return the keyword of ``fit`` that carries weights to the final estimator, if any does."""
    parameters = inspect.signature(estimator.fit).parameters
    if hasattr(estimator, "steps"):
        name, last = estimator.steps[-1]
        return (inner := weight_keyword(last)) and f"{name}__{inner}"
    if "sample_weight" in parameters:
        return "sample_weight"
    passes_on = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    if not (passes_on and type(estimator).__module__.startswith("sklearn")):
        return None
    for name in ("estimator", "regressor"):
        if (wrapped := getattr(estimator, name, None)) is not None:
            return weight_keyword(wrapped)
    members = [member for _, member in getattr(estimator, "estimators", ()) if member != "drop"]
    return "sample_weight" if set(map(weight_keyword, members)) == {"sample_weight"} else None


def fit_estimator(estimator: Any, training: Training) -> Predictor:
    """Fit a fresh estimator in place, with a seed and weights, and return its predictor."""
    import sklearn

    settings = estimator.get_params(deep=True) if hasattr(estimator, "set_params") else {}
    unseeded = [k for k, v in settings.items() if k.endswith("random_state") and v is None]
    changes: dict[str, Any] = dict.fromkeys(unseeded, training.seed)
    y: Any = training.y
    predictor: Predictor | None = None
    if is_classifier(estimator):
        training = as_class_rows(training)
        seen, y = np.unique(training.y.astype(np.intp), return_inverse=True)
        predictor = Probabilities(estimator, seen, max(len(training.classes), 2))
        if len(seen) == 1:
            return predictor
        if training.classes:
            changes |= _recoded_class_weights(settings, [training.classes[c] for c in seen])
    if changes:
        estimator.set_params(**changes)
    keyword = None if training.weight is None else weight_keyword(estimator)
    # Routing would reject step__sample_weight, and demand a request from every step.
    with sklearn.config_context(enable_metadata_routing=False):
        estimator.fit(training.X, y, **({keyword: training.weight} if keyword else {}))
    return predictor or estimator.predict


def _recoded_class_weights(settings: dict[str, Any], labels: list[str]) -> dict[str, Any]:
    changes = {}
    for key, weights in settings.items():
        if key.endswith("class_weight") and isinstance(weights, dict):
            by_label = {level_label(int(k) if k is bool(k) else k): w for k, w in weights.items()}
            changes[key] = {code: by_label.get(label, 1.0) for code, label in enumerate(labels)}
    return changes


@dataclass(frozen=True, eq=False)
class EstimatorLearner(ExternalLearner):
    """A fresh clone of ``estimator`` is fitted in each fold."""

    estimator: Any

    @property
    def title(self) -> str:
        last = self.estimator.steps[-1][1] if hasattr(self.estimator, "steps") else self.estimator
        return type(last).__name__

    def takes_weights(self) -> bool:
        return weight_keyword(self.estimator) is not None

    def check(self, data: Dataset, setting: Setting) -> None:
        super().check(data, setting)
        if not is_classifier(self.estimator):
            if len(data.classes) > 2:
                raise ModelError(
                    f"{self.title} predicts numbers, not {len(data.classes)} classes. "
                    "Use a classifier."
                )
            return
        if not data.classes:
            require_in_range(Family("binomial"), data)
        if not will_offer(self.estimator, "predict_proba") and setting.loss.kind != "error":
            raise ModelError(
                f"{self.title} gives no probabilities, which the {setting.loss.title} needs. "
                "Use loss='error', or wrap it in CalibratedClassifierCV."
            )

    def train(self, training: Training) -> tuple[Any, Predictor]:
        from sklearn.base import clone

        estimator = clone(self.estimator, safe=False)
        return estimator, fit_estimator(estimator, training)


@dataclass(frozen=True, eq=False)
class FunctionLearner(ExternalLearner):
    """``function(X, y)`` or ``function(X, y, weight)`` returns a function of new ``X``."""

    function: Callable[..., Any]

    @property
    def title(self) -> str:
        return f"The function {getattr(self.function, '__name__', '')}"

    def _weight_parameter(self) -> inspect.Parameter | None:
        extra = list(inspect.signature(self.function).parameters.values())[2:]
        named = [p for p in extra if p.name in ("w", "weight", "weights", "sample_weight")]
        return named[0] if named else None

    def takes_weights(self) -> bool:
        return self._weight_parameter() is not None

    def check(self, data: Dataset, setting: Setting) -> None:
        try:
            weight = self._weight_parameter()
            inspect.signature(self.function).bind(0, 0, **({weight.name: 0} if weight else {}))
        except (TypeError, ValueError):
            raise ModelError(
                f"{self.title} has other arguments. Write it as fit(X, y) or fit(X, y, weight)."
            ) from None
        super().check(data, setting)

    def train(self, training: Training) -> tuple[Any, Predictor]:
        weights = {}
        if (parameter := self._weight_parameter()) is not None:
            weights[parameter.name] = (
                np.ones(len(training.y)) if training.weight is None else training.weight
            )
        fitted = self.function(training.X, training.y, **weights)
        if training.classes and hasattr(fitted, "classes_"):  # It may have seen only some.
            seen = np.asarray(fitted.classes_).astype(np.intp)
            return fitted, Probabilities(fitted, seen, len(training.classes))
        for name in ("predict_proba", "predict", "__call__"):
            if hasattr(fitted, name):
                return fitted, getattr(fitted, name)
        raise FitError(
            f"{self.title} returned {type(fitted).__name__}. It must return a function of new X, "
            "or an object with predict."
        )
