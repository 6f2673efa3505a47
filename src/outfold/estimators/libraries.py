"""What LightGBM and CatBoost need in order to take a table's text."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from outfold.estimators.parts import library_of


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
