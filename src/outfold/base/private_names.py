"""All that outfold takes from other libraries without their promise to keep it.

Each function says what happens if a release takes its name away, and each has a test that fails
when one does. No library is imported until it is needed. Subclasses that override private
methods must import their library, so they stand apart: ``learners/trees/hist_estimators.py`` for
scikit-learn's boosters, and ``solvers/kernels/disk_cache.py`` for Numba's cache.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any

SEARCH_CLASSES = ("BaseSearchCV", "GridSearchCV", "RandomizedSearchCV")
"""Other libraries' searches build on the first, which is private. The others are public."""


def validate_settings(estimator: Any) -> None:
    """Raise scikit-learn's own error for a bad setting. Failing that, its ``fit`` will."""
    if hasattr(estimator, "_parameter_constraints") and hasattr(estimator, "_validate_params"):
        estimator._validate_params()


def fit_requests(estimator: Any) -> Mapping[str, Any]:
    """Return the metadata that an estimator's own ``fit`` asks for, or declines.

    The public method is the second choice, since a RidgeCV's routing includes its scorer's, which
    includes its own, without end.
    """
    for method in ("_get_metadata_request", "get_metadata_routing"):
        if hasattr(estimator, method):
            of_fit = getattr(getattr(estimator, method)(), "fit", None)
            return dict(getattr(of_fit, "requests", {}))
    return {}


def declares_routing(kind: type) -> bool:
    """Return whether a class says for itself where metadata goes.

    The mixin of those that refuse routing is private. Were it renamed, they would raise
    scikit-learn's own error when given weights.
    """
    from sklearn.base import BaseEstimator

    method = getattr(kind, "get_metadata_routing", None)
    if method is None or method is BaseEstimator.get_metadata_routing:
        return False
    return not method.__qualname__.startswith("_RoutingNotSupportedMixin.")


def settings_outside_params(estimator: Any) -> tuple[Any, str]:
    """Return what ``set_output`` and ``set_fit_request`` did to an estimator; blank if unknown."""
    output = getattr(estimator, "_sklearn_output_config", None)
    return output, str(getattr(estimator, "_metadata_request", ""))


@dataclass(frozen=True)
class ScorerArguments:
    """What ``make_scorer`` was given. One that cannot be read has that function's defaults."""

    function: Callable[..., Any]
    keywords: Mapping[str, Any]
    response_methods: tuple[str, ...]
    greater_is_better: bool

    @classmethod
    def of(cls, scorer: Any) -> "ScorerArguments":
        """Return the arguments behind a scorer."""
        methods = getattr(scorer, "_response_method", "predict")
        return cls(
            getattr(scorer, "_score_func", scorer),
            getattr(scorer, "_kwargs", {}),
            (methods,) if isinstance(methods, str) else tuple(methods),
            getattr(scorer, "_sign", 1) > 0,
        )

    @property
    def is_for_regression(self) -> bool:
        """Whether the function is known as one of scikit-learn's metrics of numbers."""
        return getattr(self.function, "__module__", None) == "sklearn.metrics._regression"


def prune(tree: Any, ccp_alpha: float, fit: Callable[[Any], Any]) -> Any:
    """Return a pruned copy of a fitted decision tree. Failing that, ``fit`` grows it again."""
    pruned = copy.deepcopy(tree).set_params(ccp_alpha=ccp_alpha)
    if not hasattr(pruned, "_prune_tree"):
        return fit(pruned)
    pruned._prune_tree()
    return pruned


class Proxy:
    """Reports the class of ``wrapped`` as its own. ``type()`` still tells the two apart.

    Some estimators go by the class of a child, as SelectFromModel does for its default threshold.
    """

    wrapped: Any

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self.wrapped.__class__


def check_tables_entering_lightgbm(lightgbm: Any, check: Callable[[Any], None]) -> None:
    """Call ``check`` on every table that LightGBM is given, for the life of the process.

    LightGBM has no hook for this, so the two methods through which tables enter it are replaced.
    A method that is gone goes unchecked.
    """

    def check_first(owner: type, name: str, table_of: Callable[..., Any]) -> None:
        if (method := getattr(owner, name, None)) is None:
            return

        @wraps(method)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            check(table_of(*arguments, **keywords))
            return method(*arguments, **keywords)

        setattr(owner, name, checked)

    check_first(lightgbm.Dataset, "construct", lambda dataset: dataset.data)
    check_first(lightgbm.Booster, "predict", lambda _, data, *__, **___: data)
