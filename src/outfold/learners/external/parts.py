"""The estimators inside an estimator: walking and copying them, and asking what each takes."""

import copy
import dis
import inspect
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from outfold.base.errors import ModelError, shorten
from outfold.base.private_names import SEARCH_CLASSES, declares_routing, fit_requests

LIBRARIES = ("lightgbm", "xgboost", "catboost", "glum")
"""Those besides scikit-learn whose estimators get special care."""
STACKS = ("StackingClassifier", "StackingRegressor")
BAGGERS = ("BaggingClassifier", "BaggingRegressor", "IsolationForest")
WEIGHT = "sample_weight"
# These draw or reweight rows themselves, or fit their children to something else than y.
_KEEP_THEIR_METADATA = (*BAGGERS, "RANSACRegressor", "IterativeImputer")


def is_estimator(value: Any) -> bool:
    """Return whether the value is an object that can be fitted."""
    if isinstance(value, type) or not hasattr(value, "__dict__"):
        return False
    return any(callable(getattr(value, name, None)) for name in ("fit", "fit_transform"))


def is_a(part: Any, *class_names: str) -> bool:
    """Return whether the part's class, or a base of it, has one of the names."""
    return any(base.__name__ in class_names for base in part.__class__.__mro__)


def package_of(kind: type) -> str:
    """Return the package that defines a class."""
    return kind.__module__.partition(".")[0]


def library_of(part: Any) -> str | None:
    """Return which of ``LIBRARIES`` the part comes from or builds on, if any."""
    packages = map(package_of, part.__class__.__mro__)
    return next((package for package in packages if package in LIBRARIES), None)


def is_familiar(part: Any) -> bool:
    """Return whether the part's own class is from a library whose ways are known here."""
    return package_of(part.__class__) in ("sklearn", "outfold", *LIBRARIES)


def is_frozen(part: Any) -> bool:
    """Return whether fitting the part leaves it as it is."""
    return is_a(part, "FrozenEstimator")


def is_search(part: Any) -> bool:
    """Return whether the part tries settings of another estimator."""
    return is_a(part, *SEARCH_CLASSES)


def tags_of(part: Any) -> Any:
    """Return the part's scikit-learn tags; None if it has none."""
    try:
        return part.__sklearn_tags__()
    except AttributeError:  # Also from a mixin without BaseEstimator, or a step without tags.
        return None


def is_classifier(estimator: Any) -> bool:
    """Return whether the estimator predicts classes."""
    if (tags := tags_of(estimator)) is not None and tags.estimator_type is not None:
        return bool(tags.estimator_type == "classifier")
    return hasattr(estimator, "predict_proba") or is_a(estimator, "ClassifierMixin")


def is_predictor(part: Any) -> bool:
    """Return whether the part is a model of the response, rather than only a transformer."""
    if (tags := tags_of(part)) is not None and tags.estimator_type is not None:
        return tags.estimator_type in ("regressor", "classifier")
    return hasattr(part, "predict")


def will_offer(estimator: Any, method: str) -> bool:
    """Return whether the estimator has the method once fitted. Stacking hides its until then."""
    if hasattr(estimator, method):
        return True
    if is_a(estimator, "Pipeline"):
        return will_offer(estimator.steps[-1][1], method)
    if is_search(estimator):
        return bool(estimator.refit) and will_offer(estimator.estimator, method)
    stacks = getattr(estimator, "final_estimator", False) is None
    return stacks and hasattr(type(estimator), method)


@cache
def _parameters(kind: type, method: str) -> frozenset[str]:
    function = getattr(kind, method, None)
    return frozenset(inspect.signature(function).parameters if callable(function) else ())


def names_parameter(part: Any, method: str, name: str) -> bool:
    """Return whether the part's method lists a parameter by name."""
    return name in _parameters(part.__class__, method)


def fits_with_weights(part: Any) -> bool:
    """Return whether the part's own ``fit`` takes weights, by name or among any keywords."""
    if names_parameter(part, "fit", WEIGHT):
        return True
    if is_a(part, "TransformedTargetRegressor"):
        return part.regressor is None  # It then hands them to a LinearRegression.
    return not is_familiar(part) and _reads_keywords(getattr(part.__class__, "fit", None))


def _reads_keywords(method: Any) -> bool:
    """Return whether a method has ``**keywords`` and uses them, rather than swallowing them."""
    if not inspect.isfunction(method := inspect.unwrap(method)):
        return False
    name = inspect.getfullargspec(method).varkw
    loads = [step.argval for step in dis.get_instructions(method) if "LOAD" in step.opname]
    return name is not None and name in held_values(loads)


def held_values(value: Any) -> Iterator[Any]:
    """Yield a value or, if it is a list, tuple or dict, everything inside it."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from held_values(item)
    else:
        yield value


def children_of(part: Any) -> list[Any]:
    """Return the estimators directly inside a part, those in a search's grid included.

    A frozen estimator and outfold's own models have none: their insides are not ours to change.
    """
    if not is_estimator(part) or is_frozen(part) or package_of(part.__class__) == "outfold":
        return []
    return [value for value in held_values(vars(part)) if is_estimator(value)]


def parts_of(estimator: Any) -> list[Any]:
    """Return the estimator and every estimator inside it, each once."""
    by_id, waiting = dict[int, Any](), [estimator]
    while waiting:
        part = waiting.pop()
        if id(part) not in by_id:
            by_id[id(part)] = part
            waiting += reversed(children_of(part))
    return list(by_id.values())


def replace_children(part: Any, change: Callable[[Any], Any]) -> None:
    """Put ``change`` of each estimator directly inside the part in that estimator's place."""
    for name, value in list(vars(part).items()):
        vars(part)[name] = _with_estimators_changed(value, change)


def _with_estimators_changed(value: Any, change: Callable[[Any], Any]) -> Any:
    if is_estimator(value):
        return change(value)
    if not any(map(is_estimator, held_values(value))):
        return value
    if isinstance(value, dict):
        changed = copy.copy(value)
        changed.update({key: _with_estimators_changed(item, change) for key, item in value.items()})
        return changed
    items = [_with_estimators_changed(item, change) for item in value]
    return items if isinstance(value, list) else tuple(items)


def search_grids(search: Any) -> list[dict[str, Any]]:
    """Return the grids of a search: the values to try, by setting."""
    grids = getattr(search, "param_grid", None) or getattr(search, "param_distributions", {})
    return [grids] if isinstance(grids, dict) else list(grids)


def unfitted_copy(estimator: Any) -> Any:
    """Return scikit-learn's clone, also where CatBoost's lists of settings prevent one."""
    from sklearn.base import clone

    try:
        return clone(estimator, safe=False)
    except (RuntimeError, TypeError, AttributeError) as error:
        if library_of(estimator) == "catboost":
            return type(estimator)(**copy.deepcopy(estimator.get_params()))
        if "catboost" not in map(library_of, parts_of(estimator)):
            raise ModelError(
                f"{type(estimator).__name__} cannot be copied for each fold "
                f"({shorten(' '.join(str(error).split()), 200)}). Let its __init__ only store its "
                "arguments, and give it none that holds a generator, a lock or an open file."
            ) from None
    clone_by_parts = copy.copy(estimator)
    replace_children(clone_by_parts, unfitted_copy)
    return clone_by_parts


def exact_copy(estimator: Any) -> Any:
    """Return a copy that shares nothing, or a clone if it holds a lock or an open file."""
    try:
        return copy.deepcopy(estimator)
    except TypeError:
        return unfitted_copy(estimator)


def routes_to_children(part: Any) -> bool:
    """Return whether metadata routing takes what the part is given to the estimators inside it."""
    if not children_of(part) or is_a(part, *_KEEP_THEIR_METADATA):
        return False
    return declares_routing(part.__class__)


def wants_weights(part: Any) -> bool:
    """Return whether a part that is fitted on its own gets the weights.

    A model of the response does and a transformer does not, unless ``set_fit_request`` says so.
    """
    if is_frozen(part) or not fits_with_weights(part):
        return False
    asked = fit_requests(part).get(WEIGHT)
    return is_predictor(part) if asked is None else asked is not False


def splits_rows(part: Any) -> bool:
    """Return whether the part cross-validates inside its fit."""
    if "cv" not in vars(part) or isinstance(part.cv, str):
        return False
    return not is_frozen(getattr(part, "estimator", None)) and not takes_groups_itself(part)


def takes_groups_itself(part: Any) -> bool:
    """Return whether the part is given the groups, and answers for its own splits."""
    return not is_familiar(part) and names_parameter(part, "fit", "groups")


def cross_fits(part: Any) -> bool:
    """Return whether the part needs inner folds that hold out every row once."""
    if is_a(part, "CalibratedClassifierCV"):
        return part.ensemble is False
    return is_a(part, *STACKS, "TargetEncoder")
