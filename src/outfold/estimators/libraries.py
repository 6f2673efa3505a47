"""What LightGBM, XGBoost, CatBoost and scikit-learn's booster each need in order to be fitted."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from outfold.estimators.parts import is_a, is_classifier, library_of, names_parameter

_STOPPING_SETTINGS = {
    "lightgbm": (
        "early_stopping_round",
        "early_stopping_rounds",
        "early_stopping",
        "n_iter_no_change",
    ),
    "xgboost": ("early_stopping_rounds",),
    "catboost": ("early_stopping_rounds", "od_wait", "od_type", "od_pval", "use_best_model"),
}
_AUTOMATIC_STOPPING_ROWS = 10_000


def is_booster(part: Any) -> bool:
    """Return whether the part is from LightGBM, XGBoost or CatBoost."""
    return library_of(part) in _STOPPING_SETTINGS


def needs_stopping_rows(part: Any) -> bool:
    """Return whether the part asks for early stopping, and must be given the rows to stop on."""
    if not is_booster(part):
        return False
    settings = part.get_params()
    if any(settings.get(name) for name in _STOPPING_SETTINGS[str(library_of(part))]):
        return True
    return any(is_a(callback, "EarlyStopping") for callback in settings.get("callbacks") or ())


def accepts_stopping_rows(part: Any, rows: int) -> bool:
    """Return whether the part would stop early on random rows, unless it is given others."""
    if not is_a(part, "BaseHistGradientBoosting") or part.validation_fraction is None:
        return False
    if part.early_stopping == "auto":
        return rows > _AUTOMATIC_STOPPING_ROWS
    return bool(part.early_stopping)


def stops_on_random_rows(part: Any) -> bool:
    """Return whether the part stops early on random rows of its own, and accepts no others."""
    if is_a(part, "BaseGradientBoosting"):
        return part.n_iter_no_change is not None
    return is_a(part, "BaseSGD", "BaseMultilayerPerceptron") and bool(part.early_stopping)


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
    others = [at for at in positions if at not in declared and names[at] not in declared]
    if others:
        catboost.set_params(cat_features=(*settings.get("cat_features", ()), *others))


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
