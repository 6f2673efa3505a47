"""Keeping from LightGBM the inputs on which it ends the process, rather than raising an error."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from functools import cache, wraps
from typing import Any

import polars as pl

from outfold.errors import FitError, list_some
from outfold.estimators.column_settings import (
    CATEGORICAL_SETTINGS,
    MONOTONE_SETTINGS,
    is_column_setting,
    read_setting,
)
from outfold.estimators.libraries import text_columns

_METHOD = ("monotone_constraints_method", "monotone_constraining_method", "mc_method")


def make_constraints_safe(model: Any, X: Any) -> None:
    """Refuse a monotone category, and drop a method for constraints that the model lacks."""
    settings, names = model.get_params(), list(getattr(X, "columns", ()))
    signs = _listed(settings, MONOTONE_SETTINGS)
    if not signs:
        model.set_params(**dict.fromkeys(settings.keys() & _METHOD, "basic"))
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
        _check_tables_on_entry()


def _unreadable_columns(X: Any) -> list[str]:
    schema = X.schema if isinstance(X, pl.DataFrame) else {}
    return [
        name
        for name, dtype in schema.items()
        if not (dtype.is_float() or dtype.is_integer() or dtype == pl.Boolean)
    ]


@cache
def _check_tables_on_entry() -> None:
    """Put a check before the two methods through which every table enters LightGBM.

    No call that would have returned is changed, so the check stays for the life of the process.
    LightGBM is imported now, since the user's code may import it only when it runs.
    """
    if importlib.util.find_spec("lightgbm") is None:
        return
    try:
        import lightgbm
    except (ImportError, OSError):  # Then the user's code cannot load it either.
        return
    for owner, name, table_of in (
        (lightgbm.Dataset, "construct", lambda dataset: dataset.data),
        (lightgbm.Booster, "predict", lambda _, data, *__, **___: data),
    ):
        setattr(owner, name, _checked(getattr(owner, name), table_of))


def _checked(method: Callable[..., Any], table_of: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        if columns := _unreadable_columns(table_of(*arguments, **keywords)):
            raise FitError(
                f"LightGBM takes only numbers from a polars frame, and was given "
                f"{list_some(columns)}. Pass encode='ordinal' to of.Function or of.Estimator, or "
                "convert those columns to numbers first."
            )
        return method(*arguments, **keywords)

    return checked
