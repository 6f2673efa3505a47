"""Finding the parts of an estimator that would bring an earlier fit into every fold."""

import copy
import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

from outfold.estimators.parts import held_values, is_estimator, is_frozen, library_of, package_of


def find_kept_fit(clone: Any) -> str | None:
    """Return the name of a part of a cloned estimator that is frozen or still fitted, if any is."""
    return next(_kept_fits(clone, set(), was_reset=True), None)


def _kept_fits(part: Any, visited: set[int], *, was_reset: bool) -> Iterator[str]:
    """``was_reset`` says that cloning reached this part, rather than copying it whole."""
    if id(part) in visited or package_of(type(part)) == "outfold":
        return
    visited.add(id(part))
    name = type(part).__name__
    if is_frozen(part):
        yield f"a frozen {type(part.estimator).__name__}"
    if getattr(part, "prefit", False) is True or str(getattr(part, "cv", "")) == "prefit":
        yield f"a prefit {name}"
    was_reset = was_reset and _is_reset_by_cloning(part)
    if not was_reset and (_is_fitted(part) or _cannot_be_copied(part)):
        yield f"a fitted {name}"
    for value in held_values(vars(part)):
        if is_estimator(value):
            yield from _kept_fits(value, visited, was_reset=was_reset)
            continue
        for hidden in _behind(value):
            if is_estimator(hidden):
                yield from _kept_fits(hidden, visited, was_reset=False)
            elif callable(getattr(hidden, "predict", None)) and not isinstance(hidden, type):
                yield f"a fitted {type(hidden).__name__}"  # Such as a library's bare Booster.


def _behind(value: Any) -> list[Any]:
    """Return a value with the objects that it calls on, if it is a method or a partial."""
    if inspect.ismethod(value):
        return [value.__self__]
    if isinstance(value, partial):
        return [*_behind(value.func), *held_values([value.args, value.keywords])]
    return [value]


def _is_reset_by_cloning(part: Any) -> bool:
    clone = getattr(type(part), "__sklearn_clone__", None)
    is_usual = clone is None or clone.__qualname__.startswith("BaseEstimator.")
    return is_usual and hasattr(part, "get_params")


def _cannot_be_copied(part: Any) -> bool:
    return hasattr(type(part), "__deepcopy__") and copy.deepcopy(part) is part


def _is_fitted(part: Any) -> bool:
    """By scikit-learn's convention, what a fit learns has a name that ends in an underscore."""
    if library_of(part) == "catboost":
        return bool(part.is_fitted())
    if library_of(part) in ("lightgbm", "xgboost"):
        return bool(part.__sklearn_is_fitted__())
    settings = inspect.signature(type(part).__init__).parameters
    for name, value in vars(part).items():
        is_learned = name.endswith("_") and not name.startswith("__") and name not in settings
        is_empty = value is None or (isinstance(value, list | dict | int) and not value)
        if is_learned and not is_empty:
            return True
    return False
