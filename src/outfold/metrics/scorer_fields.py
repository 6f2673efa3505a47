"""What a scikit-learn scorer is made of. Only this module reads a scorer's private fields.

scikit-learn has no public way to ask a scorer for its function, sign, settings or methods.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


def is_scorer(value: object) -> bool:
    """Return whether the value is what ``make_scorer`` or ``get_scorer`` gives."""
    return callable(value) and hasattr(value, "_score_func")


@dataclass(frozen=True)
class ScorerFields:
    """The arguments of the ``make_scorer`` call that gave a scorer.

    The scorer hands ``function`` the output of the first of the ``response_methods`` that an
    estimator has, along with the ``keywords``.
    """

    function: Callable[..., Any]
    greater_is_better: bool
    response_methods: tuple[str, ...]
    keywords: Mapping[str, Any]

    @classmethod
    def of(cls, scorer: Any) -> "ScorerFields":
        """Return the fields of a value for which ``is_scorer`` holds."""
        return cls(
            function=scorer._score_func,
            greater_is_better=scorer._sign > 0,
            response_methods=tuple(np.ravel(scorer._response_method).tolist()),
            keywords=scorer._kwargs,
        )

    @property
    def is_for_regression(self) -> bool:
        """Whether the function is one of scikit-learn's own regression metrics."""
        from sklearn.metrics import mean_squared_error

        return getattr(self.function, "__module__", None) == mean_squared_error.__module__

    def changed_settings(self) -> dict[str, Any]:
        """Return the keywords that are single values, and differ from the function's defaults."""
        parameters = inspect.signature(self.function).parameters
        return {
            key: value
            for key, value in self.keywords.items()
            if np.isscalar(value) and not (key in parameters and parameters[key].default == value)
        }
