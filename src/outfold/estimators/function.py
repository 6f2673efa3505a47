"""A plain Python function as a model."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from outfold.data.dataset import Dataset
from outfold.engine.setting import Setting
from outfold.errors import FitError, ModelError
from outfold.estimators.classes import Classifier
from outfold.estimators.external import ExternalLearner, Trained, Training
from outfold.estimators.feed import Feed
from outfold.estimators.inputs import Inputs
from outfold.estimators.lightgbm_guards import guard_users_code

_ROLE_OF_PARAMETER = {
    **dict.fromkeys(("w", "weight", "weights", "sample_weight"), "weight"),
    **dict.fromkeys(("group", "groups"), "group"),
    "time": "time",
}


def role_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the parameter after ``X`` and ``y`` that takes each role, where one does."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[2:]
    except (TypeError, ValueError):
        return {}
    found = dict[str, inspect.Parameter]()
    for parameter in parameters:
        if parameter.name in _ROLE_OF_PARAMETER:
            found.setdefault(_ROLE_OF_PARAMETER[parameter.name], parameter)
    return found


@dataclass(frozen=True, eq=False)
class FunctionLearner(ExternalLearner):
    """``function(X, y)`` returns a function of new ``X``. It may also take weight, group and time.

    ``role_values`` has the input's own values, for every row, of the roles that it takes.
    """

    function: Callable[..., Any]
    feed: Feed
    role_values: Mapping[str, Any]

    @property
    def title(self) -> str:
        return f"The function {getattr(self.function, '__name__', '')}"

    def unweighted_part(self) -> str | None:
        return None if "weight" in role_parameters(self.function) else self.title

    def check(self, data: Dataset, setting: Setting) -> None:
        names = [parameter.name for parameter in role_parameters(self.function).values()]
        try:
            inspect.signature(self.function).bind(0, 0, **dict.fromkeys(names))
        except (TypeError, ValueError):
            raise ModelError(
                f"{self.title} has other arguments. Write it as fit(X, y), with any of weight, "
                "group and time after those."
            ) from None
        super().check(data, setting)
        self.feed.check(self.formula, data, keeps_gaps=self.keeps_gaps)

    def learn_inputs(self, train: Dataset, setting: Setting) -> Inputs:
        return self.feed.learn(self.formula, train, keeps_gaps=self.keeps_gaps)

    def train(self, training: Training, inputs: Inputs) -> Trained:
        training = training.in_time_order()
        classes, codes = training.rows.classes, training.y.copy()
        guard_users_code(training.X)
        fitted = self.function(training.X, training.y, **self._roles(training))
        if classes and hasattr(fitted, "classes_"):
            classifier = Classifier.of(fitted, np.arange(len(classes)), codes)
            decide = classifier.decide if hasattr(fitted, "predict") else None
            return Trained(
                fitted,
                classifier.probabilities,
                decide,
                in_time_order=True,
                scores=classifier.scores,
            )
        for name in ("predict_proba", "predict", "__call__"):
            if hasattr(fitted, name):
                return Trained(fitted, getattr(fitted, name), in_time_order=True)
        raise FitError(
            f"{self.title} returned {type(fitted).__name__}. It must return a function of new X, "
            "or an object with predict."
        )

    def _roles(self, training: Training) -> dict[str, Any]:
        rows = training.rows
        weight = np.ones(len(training)) if training.weight is None else training.weight
        values = {"weight": weight, "group": rows.group, "time": rows.time}
        for role, by_input_row in self.role_values.items():
            values[role] = by_input_row[rows.features.rows]
        return {
            parameter.name: values[role]
            for role, parameter in role_parameters(self.function).items()
            if values[role] is not None or parameter.default is parameter.empty
        }
