"""Why an estimator cannot work on a study, found before any fit; and what to warn of if it can."""

import copy
import inspect
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

from outfold.base.errors import ModelError, list_some, shorten
from outfold.base.private_names import validate_settings
from outfold.data.columns import Factor
from outfold.data.dataset import Dataset
from outfold.learners.external import boosters
from outfold.learners.external.inner_splits import asks_for_groups, scorer_takes_weights
from outfold.learners.external.input_choice import receivers
from outfold.learners.external.learner import Cautions
from outfold.learners.external.parts import (
    STACKS,
    children_of,
    cross_fits,
    exact_copy,
    fits_with_weights,
    held_values,
    is_a,
    is_estimator,
    is_familiar,
    is_frozen,
    is_predictor,
    is_search,
    library_of,
    package_of,
    parts_of,
    routes_to_children,
    search_grids,
    splits_rows,
    tags_of,
    takes_groups_itself,
)

_SPLITTING_SETTINGS = boosters.SETTINGS | {"cv", "ensemble"}
_MULTI_OUTPUT = (
    "MultiOutputClassifier",
    "MultiOutputRegressor",
    "ClassifierChain",
    "RegressorChain",
)
_UNIVARIATE_SELECTORS = (
    *("SelectKBest", "SelectPercentile", "GenericUnivariateSelect"),
    *("SelectFpr", "SelectFdr", "SelectFwe"),
)


def _name(part: Any) -> str:
    return type(part).__name__


def find_unweighted_model(part: Any) -> str | None:
    """Return the name of a part that makes the predictions and cannot take weights, if any."""
    if is_frozen(part):
        return None
    if not routes_to_children(part):
        return None if fits_with_weights(part) else _name(part)
    if is_a(part, "Pipeline"):
        return find_unweighted_model(part.steps[-1][1])
    models = [child for child in children_of(part) if is_predictor(child)]
    return next(filter(None, map(find_unweighted_model, models)), None)


def require_valid_settings(estimator: Any) -> None:
    """Refuse a setting that scikit-learn would, and a grid that names no setting."""
    for part in parts_of(estimator):
        if is_search(part):
            _require_known_grid(part)
    for part in _outside_searches(estimator):
        if package_of(type(part)) == "sklearn":
            try:
                validate_settings(part)
            except (ValueError, TypeError) as error:
                raise ModelError(f"{str(error).rstrip('.')}. Correct it.") from None


def _outside_searches(part: Any) -> Iterator[Any]:
    """Yield the parts whose settings are final: a search may replace those inside it."""
    if not is_frozen(part):
        yield part
    for child in () if is_search(part) else children_of(part):
        yield from _outside_searches(child)


def _require_known_grid(search: Any) -> None:
    if any(boosters.is_booster(part) for part in parts_of(search)):
        return  # They take settings that they do not list.
    known = search.estimator.get_params(deep=True)
    for grid in search_grids(search):
        steps = [
            name for name, values in grid.items() if any(map(is_estimator, held_values(values)))
        ]
        for name in grid:
            if name not in known and not name.startswith(tuple(f"{step}__" for step in steps)):
                near = [setting for setting in known if setting.endswith(f"__{name}")] or list(
                    known
                )
                raise ModelError(
                    f"The grid of {_name(search)} names {shorten(name)!r}, which is no setting of "
                    f"its {_name(search.estimator)}. Use one such as {list_some(near)}."
                )


def require_suited_response(estimator: Any, title: str, data: Dataset) -> None:
    """Refuse an estimator whose tags rule out the response."""
    if (tags := tags_of(estimator)) is None:
        return
    if tags.estimator_type not in ("regressor", "classifier", None):
        kind = tags.estimator_type.replace("_", " ")
        raise ModelError(
            f"{title} is a scikit-learn {kind}, which does not predict a response. "
            "Use a regressor or a classifier."
        )
    if not tags.target_tags.single_output or is_a(estimator, *_MULTI_OUTPUT):
        raise ModelError(
            f"{title} predicts several responses at once, and a study has one. "
            "Use the estimator for a single response."
        )
    if (
        not data.kind.predicts_one_number
        and tags.classifier_tags
        and not tags.classifier_tags.multi_class
    ):
        raise ModelError(
            f"{title} tells two classes apart, and {data.roles.response!r} has "
            f"{len(data.classes)}. Wrap it in OneVsRestClassifier, or use another classifier."
        )
    if tags.target_tags.positive_only and not data.classes and data.response.min() < 0:
        raise ModelError(
            f"{title} needs a response that is not negative, and {data.roles.response!r} goes "
            f"down to {data.totals.min():.6g}. Use another estimator."
        )


def require_suited_columns(estimator: Any, columns: Collection[str], data: Dataset) -> None:
    """Refuse an estimator whose first step needs other columns than those it would receive."""
    for part in receivers(estimator):
        if is_a(part, "ColumnTransformer"):
            picked = held_values([selection for _, _, selection in part.transformers])
            if absent := [name for name in picked if isinstance(name, str) and name not in columns]:
                raise ModelError(
                    f"{_name(part)} picks {list_some(absent)}, and its X would hold "
                    f"{list_some(columns, 12)}. Name those columns in the formula: '.' leaves out "
                    "the columns that have a role."
                )
        tags = tags_of(part)
        if is_familiar(part) and tags and tags.input_tags.positive_only:
            _require_no_negatives(part, columns, data)


def _require_no_negatives(part: Any, columns: Collection[str], data: Dataset) -> None:
    for name in columns:
        column = data.features.columns.get(name)
        if column is not None and not isinstance(column, Factor) and np.any(column < 0):
            raise ModelError(
                f"{_name(part)} takes no negative values, and {name!r} has some. "
                "Put MinMaxScaler before it in a pipeline, or leave that column out."
            )


def require_sparse_support(estimator: Any) -> None:
    """Refuse an estimator whose first step is known to need a dense matrix."""
    for part in receivers(estimator):
        tags = tags_of(part)
        if is_familiar(part) and tags and not tags.input_tags.sparse:
            raise ModelError(f"{_name(part)} takes no sparse matrix. Pass X.toarray().")


def require_sound_splits(part: Any, data: Dataset, *, hidden_by: Any = None) -> None:
    """Refuse an inner split that needs groups the study lacks, or cannot follow groups or time.

    ``hidden_by`` is a part above this one that passes no metadata down.
    """
    if is_frozen(part):
        return
    if splits_rows(part) and data.group is None and _needs_groups(part.cv):
        raise ModelError(
            f"{_name(part.cv)} in {_name(part)} needs groups, and the study has none. "
            "Name them with group=."
        )
    if data.group is not None or data.time is not None:
        _require_following(part, data, hidden_by)
    if takes_groups_itself(part) and data.time is None:
        return
    if hidden_by is None and not routes_to_children(part):
        hidden_by = part
    for child in _ways_of_splitting(part) if is_search(part) else children_of(part):
        require_sound_splits(child, data, hidden_by=hidden_by)


def _ways_of_splitting(search: Any) -> Iterator[Any]:
    """Yield a search's estimator with each choice in its grids that bears on splitting rows."""
    from sklearn.model_selection import ParameterGrid

    for grid in search_grids(search):
        choices = {}
        for key, values in grid.items():
            listed = [values.rvs(random_state=0)] if hasattr(values, "rvs") else list(values)
            is_step = any(is_estimator(value) for value in held_values(listed))
            if is_step or key.rpartition("__")[2] in _SPLITTING_SETTINGS:
                choices[key] = listed
        for settings in ParameterGrid(choices):
            yield exact_copy(search.estimator).set_params(**exact_copy(settings))


def _needs_groups(cv: Any) -> bool:
    return package_of(type(cv)) == "sklearn" and asks_for_groups(cv)


def _require_following(part: Any, data: Dataset, hidden_by: Any) -> None:
    role = data.roles.time or data.roles.group or "the groups"
    if boosters.stops_on_random_rows(part):
        raise ModelError(
            f"{_name(part)} would stop early on rows drawn at random, ignoring {role!r}. Turn off "
            "its early stopping and choose the iterations with of.Tune, or use boost()."
        )
    stops = boosters.needs_stopping_rows(part) or boosters.accepts_stopping_rows(part, data)
    if hidden_by is not None and (stops or splits_rows(part)):
        raise ModelError(
            f"{_name(part)} would split its rows ignoring {role!r}, which cannot reach it inside "
            f"{_name(hidden_by)}. Give it fixed settings, and choose them with of.Tune."
        )
    is_model = splits_rows(part) and not is_a(part, "TargetEncoder")
    if data.time is not None and is_model and cross_fits(part):
        stacks = is_a(part, *STACKS)
        remedy = "Use a voting ensemble, or of.Choose" if stacks else "Set ensemble=True"
        raise ModelError(
            f"{_name(part)} holds out every row in turn, so it would train on later values of "
            f"{role!r} than it predicts. {remedy}."
        )


def find_cautions(estimator: Any, data: Dataset) -> Cautions:
    """Return a note on each step that learns from the response without the weights or the time."""
    cautions = []
    for part in parts_of(estimator):
        if is_frozen(part):
            continue
        if data.weighted and (step := _unweighted_step(part)):
            remedy = (
                "Use credibility()" if is_a(part, "TargetEncoder") else "of.Screen weights them"
            )
            message = f"{step} takes no weights, so every row counts alike in it. {remedy}."
            cautions.append(("unweighted_step", message))
        if data.weighted and not all(map(scorer_takes_weights, _scorers(part))):
            message = (
                f"A scorer of {_name(part)} takes no weights, so every row counts alike in its "
                "choice. Give the scorer a sample_weight, or use of.Tune."
            )
            cautions.append(("unweighted_step", message))
        if data.time is not None and is_a(part, "TargetEncoder"):
            message = (
                f"TargetEncoder encodes each training row from others at any {data.roles.time!r}, "
                "later ones too. The error is honest, since held-out rows play no part."
            )
            cautions.append(("inner_split", message))
    return list(dict.fromkeys(cautions))


def _unweighted_step(part: Any) -> str | None:
    if is_a(part, "TargetEncoder", *_UNIVARIATE_SELECTORS):
        return _name(part)
    if hasattr(part, "get_support") and children_of(part):
        return find_unweighted_model(part)
    return None


def _scorers(part: Any) -> list[Any]:
    if not routes_to_children(part):
        return []
    scoring = vars(part).get("scoring")
    listed = list(scoring) if isinstance(scoring, set) else scoring
    return [scorer for scorer in held_values(listed) if scorer is not None]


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
