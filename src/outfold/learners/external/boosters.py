"""What the user's LightGBM, XGBoost and CatBoost need: early stopping, text, and safe inputs.

On some inputs LightGBM ends the process rather than raising an error, so those never reach it.
"""

import sys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from outfold.base.errors import FitError, list_some
from outfold.base.private_names import check_tables_entering_lightgbm
from outfold.data.dataset import Dataset
from outfold.learners.external.column_settings import (
    CATEGORICAL_SETTINGS,
    MONOTONE_SETTINGS,
    is_column_setting,
    read_setting,
)
from outfold.learners.external.parts import (
    is_a,
    is_classifier,
    library_of,
    names_parameter,
    unfitted_copy,
)

# LightGBM's spellings of a setting. The first that is given wins.
_PATIENCE = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")
_BOOSTING = ("boosting", "boost", "boosting_type")
_CATBOOST_STOPPING = ("early_stopping_rounds", "od_wait", "od_type", "od_pval", "use_best_model")
_ROUNDS = (
    *("n_estimators", "iterations", "num_iterations", "num_iteration", "n_iter", "max_iter"),
    *("num_tree", "num_trees", "num_round", "num_rounds", "nrounds", "num_boost_round"),
)
SETTINGS = frozenset(
    (*_PATIENCE, *_BOOSTING, *_CATBOOST_STOPPING, "callbacks", "validation_fraction")
)
"""The settings that decide whether an estimator stops early."""
_AUTOMATIC_STOPPING_ROWS = 10_000  # Above these, scikit-learn's histogram booster stops unasked.
_HISTOGRAM_BOOSTERS = ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor")
_TRAINED_IN_EPOCHS = (
    *("SGDClassifier", "SGDRegressor", "Perceptron", "MLPClassifier", "MLPRegressor"),
    *("PassiveAggressiveClassifier", "PassiveAggressiveRegressor"),
)

_MONOTONE_METHOD = ("monotone_constraints_method", "monotone_constraining_method", "mc_method")


def needs_stopping_rows(part: Any) -> bool:
    """Return whether the part stops early, and must be given the rows to stop on."""
    library = library_of(part)
    if not is_booster(part):
        return False
    settings = {name: value for name, value in part.get_params().items() if value is not None}
    if library == "lightgbm":
        patience = next((settings[name] for name in _PATIENCE if name in settings), 0)
        return bool(patience > 0) and not _is_dart(part)
    if library == "xgboost":
        callbacks = settings.get("callbacks", ())
        has_callback = any(is_a(callback, "EarlyStopping") for callback in callbacks)
        return has_callback or bool(settings.get("early_stopping_rounds"))
    if any(settings.get(name) for name in ("early_stopping_rounds", "od_pval", "use_best_model")):
        return True
    # CatBoost's other detector is off until it has an od_pval.
    return bool(settings.get("od_type", "Iter" if "od_wait" in settings else None) == "Iter")


def drop_idle_patience(part: Any) -> None:
    """Turn off early stopping in LightGBM's dart, which would demand rows and never use them."""
    if library_of(part) == "lightgbm" and _is_dart(part):
        part.set_params(**dict.fromkeys(part.get_params().keys() & _PATIENCE, 0))


def _is_dart(lightgbm: Any) -> bool:
    """Dart goes back to change its earlier trees, so it has no best round to return to."""
    return "dart" in map(lightgbm.get_params().get, _BOOSTING)


def accepts_stopping_rows(part: Any, rows: Dataset) -> bool:
    """Return whether the part would stop early on random rows, and is to be given others.

    Under time, a histogram booster that was not asked to stop is left as in a plain loop.
    """
    if not is_a(part, *_HISTOGRAM_BOOSTERS) or part.validation_fraction is None:
        return False
    if part.early_stopping == "auto":
        return len(rows) > _AUTOMATIC_STOPPING_ROWS and rows.time is None
    return bool(part.early_stopping)


def stops_on_random_rows(part: Any) -> bool:
    """Return whether the part stops early on random rows of its own, and accepts no others."""
    if is_a(part, "GradientBoostingClassifier", "GradientBoostingRegressor"):
        return part.n_iter_no_change is not None
    return is_a(part, *_TRAINED_IN_EPOCHS) and bool(part.early_stopping)


def with_fixed_rounds(stopped: Any) -> Any:
    """Return an unfitted copy of a booster that stopped early, which takes as many rounds."""
    rounds, settings = rounds_kept(stopped), stopped.get_params()
    match library_of(stopped):
        case "lightgbm":
            changes: dict[str, Any] = dict.fromkeys(settings.keys() & _ROUNDS, rounds)
            changes |= dict.fromkeys(settings.keys() & _PATIENCE, 0)
        case "xgboost":
            callbacks = [
                callback
                for callback in settings["callbacks"] or ()
                if not is_a(callback, "EarlyStopping")
            ]
            changes = {"n_estimators": rounds, "early_stopping_rounds": None}
            changes["callbacks"] = callbacks or None
        case "catboost":
            # Its default learning rate depends on the rounds.
            replaced = (*_CATBOOST_STOPPING, *_ROUNDS, "learning_rate", "eta")
            kept = {name: value for name, value in settings.items() if name not in replaced}
            return type(stopped)(**kept, iterations=rounds, learning_rate=stopped.learning_rate_)
        case _:
            changes = {"max_iter": rounds, "early_stopping": False}
    return unfitted_copy(stopped).set_params(**changes)


def stopping_arguments(part: Any, X: Any, y: Any, weight: Any, fitted_y: Any) -> dict[str, Any]:
    """Return the keywords of ``fit`` that give a booster the rows to stop on."""
    weights = None if weight is None else [weight]
    match library_of(part):
        case "lightgbm" if names_parameter(part, "fit", "eval_X"):
            # This release encodes a classifier's labels in y, but not in eval_y.
            if is_classifier(part) and sys.modules["lightgbm"].__version__.startswith("4.7.0"):
                y = np.searchsorted(np.unique(fitted_y), y)
            return {"eval_X": (X,), "eval_y": (y,), "eval_sample_weight": weights}
        case "lightgbm":
            return {"eval_set": [(X, y)], "eval_sample_weight": weights}
        case "xgboost":
            return {"eval_set": [(X, y)], "sample_weight_eval_set": weights, "verbose": False}
        case "catboost":
            from catboost import Pool  # type: ignore[import-untyped, import-not-found, unused-ignore]

            kinds = {
                name: part.get_params().get(name) for name in ("cat_features", "text_features")
            }
            listed = {name: list(columns) for name, columns in kinds.items() if columns}
            return {"eval_set": Pool(X, y, weight=weight, **listed)}
    return {"X_val": X, "y_val": y, "sample_weight_val": weight}


def rounds_kept(part: Any) -> int:
    """Return how many rounds a booster that stopped early predicts with."""
    match library_of(part):
        case "lightgbm":
            return int(part.best_iteration_ or part.n_iter_)
        case "xgboost":
            return int(part.best_iteration) + 1
        case "catboost":
            return int(part.tree_count_)
    return int(part.n_iter_)


def is_booster(part: Any) -> bool:
    """Return whether the part is from LightGBM, XGBoost or CatBoost."""
    return library_of(part) in ("lightgbm", "xgboost", "catboost")


def _is_text(dtype: Any) -> bool:
    if isinstance(dtype, pl.DataType):
        return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)
    return bool(dtype.kind in "OU")


def text_columns(X: Any) -> list[Any]:
    """Return the names of a frame's columns of text or categories."""
    if not hasattr(X, "columns"):
        return []
    return [name for name, dtype in zip(X.columns, X.dtypes, strict=True) if _is_text(dtype)]


def declare_categories(catboost: Any, X: Any) -> None:
    """Add the columns of text that a CatBoost model was not told of to its ``cat_features``."""
    settings, names = catboost.get_params(), list(getattr(X, "columns", ()))
    declared = [
        column
        for kind in ("cat_features", "text_features", "embedding_features")
        for column in (() if settings.get(kind) is None else settings[kind])
    ]
    positions = [names.index(name) for name in text_columns(X)]
    undeclared = [
        position
        for position in positions
        if position not in declared and names[position] not in declared
    ]
    if undeclared:
        catboost.set_params(cat_features=(*settings.get("cat_features", ()), *undeclared))


def polars_levels(X: Any) -> dict[str, list[str]]:
    """Return the levels of each column of text or categories, if ``X`` is a polars frame."""
    levels = {}
    for name in text_columns(X) if isinstance(X, pl.DataFrame) else ():
        column = X.get_column(name)
        known = column.dtype.categories if isinstance(column.dtype, pl.Enum) else None
        if known is None:
            known = column.cast(pl.String).drop_nulls().unique().sort()
        levels[name] = known.to_list()
    return levels


def with_codes(X: Any, levels: Mapping[str, list[str]]) -> Any:
    """Return a polars frame as numbers, since LightGBM ends the process on any other type."""
    if not isinstance(X, pl.DataFrame):
        return X
    columns = []
    for column in X:
        if column.name in levels:
            known = pl.Enum(levels[column.name])
            column = column.cast(pl.String).cast(known, strict=False).to_physical()
        if not (column.dtype.is_float() or column.dtype.is_integer()):
            column = column.cast(pl.Float64)
        columns.append(column)
    return pl.DataFrame(columns)


def make_constraints_safe(model: Any, X: Any) -> None:
    """Refuse a monotone category, and drop a method for constraints that the model lacks."""
    settings, names = model.get_params(), list(getattr(X, "columns", ()))
    signs = _listed(settings, MONOTONE_SETTINGS)
    if not signs:
        model.set_params(**dict.fromkeys(settings.keys() & _MONOTONE_METHOD, "basic"))
    # A table's own categories overrule those that the settings list.
    categories = list(map(names.index, text_columns(X))) or _listed(settings, CATEGORICAL_SETTINGS)
    for position, sign in enumerate(signs):
        if sign and position in categories:
            column = names[position] if names else position
            raise FitError(
                f"monotone_constraints would keep the column {column!r} monotone, which holds "
                "categories. Give it 0, or code its levels as numbers in their order."
            )


def _listed(settings: Mapping[str, Any], spellings: Sequence[str]) -> list[Any]:
    """Return the items of a setting that has several spellings."""
    given = [name for name in spellings if is_column_setting(name, settings.get(name))]
    return list(read_setting(given[0], settings[given[0]])) if given else []


def guard_users_code(X: Any) -> None:
    """Make LightGBM raise an error if the user's own code hands it this table's text or dates."""
    if _unreadable_columns(X):
        _guard_lightgbm()


def _unreadable_columns(X: Any) -> list[str]:
    schema = X.schema if isinstance(X, pl.DataFrame) else {}
    return [
        name
        for name, dtype in schema.items()
        if not (dtype.is_float() or dtype.is_integer() or dtype == pl.Boolean)
    ]


@cache
def _guard_lightgbm() -> None:
    """Have LightGBM check its tables from now on. No call that would have returned is changed."""
    try:
        import lightgbm  # Now, since the user's code may import it only when it runs.
    except (ImportError, OSError):  # Then the user's code cannot load it either.
        return
    check_tables_entering_lightgbm(lightgbm, _require_readable)


def _require_readable(table: Any) -> None:
    if columns := _unreadable_columns(table):
        raise FitError(
            f"LightGBM takes only numbers from a polars frame, and was given "
            f"{list_some(columns)}. Pass encode='ordinal' to of.Function or of.Estimator, or "
            "convert those columns to numbers first."
        )
