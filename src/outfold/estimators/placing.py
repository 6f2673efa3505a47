"""Rewriting the settings that refer to columns, in every part of the user's estimator."""

from collections.abc import Iterator
from typing import Any

from outfold.estimators.column_settings import ColumnPlacer, is_column_setting
from outfold.estimators.parts import (
    children_of,
    held_values,
    is_a,
    is_estimator,
    is_familiar,
    is_frozen,
    is_search,
    library_of,
    parts_of,
    search_grids,
)

# Their children get only some of the columns.
_CHOOSE_COLUMNS = ("ColumnTransformer", "RFE", "SequentialFeatureSelector")


def has_column_settings(estimator: Any) -> bool:
    """Return whether any part of the estimator, or any grid, refers to particular columns."""
    return any(_own_settings(part) or _grid_settings(part) for part in parts_of(estimator))


def place_column_settings(estimator: Any, placer: ColumnPlacer) -> None:
    """Rewrite those settings in place, refusing any that would land on the wrong column."""
    # A part that is used twice must be rewritten once.
    readers = {id(part): (part, barrier) for part, barrier in _readers(estimator, None)}
    for part, barrier in readers.values():
        if placer.layout.is_table and not (is_familiar(part) or library_of(part)):
            continue  # It gets the user's own names, and may need them.
        for name, value in _own_settings(part).items():
            if (placed := _placed(placer, part, barrier, name, value)) is not value:
                part.set_params(**{name: placed})
        for grid, key in _grid_settings(part):
            path, _, name = key.rpartition("__")
            owner = _owner_of(part, grid, path)
            if id(owner) in readers:
                grid[key] = [_placed(placer, *readers[id(owner)], name, v) for v in grid[key]]


def _placed(placer: ColumnPlacer, part: Any, barrier: Any, name: str, value: Any) -> Any:
    if not is_column_setting(name, value):
        return value
    if barrier is None:
        return placer.place(name, value, next(filter(None, map(library_of, parts_of(part))), None))
    if not placer.layout.is_table:  # Otherwise the barrier gets what a plain loop would give it.
        placer.require_kept_positions(name, f"comes after {type(barrier).__name__}")
    return value


def _own_settings(part: Any) -> dict[str, Any]:
    if is_frozen(part) or not hasattr(part, "get_params") or not hasattr(part, "set_params"):
        return {}
    settings = part.get_params(deep=False)
    return {name: value for name, value in settings.items() if is_column_setting(name, value)}


def _grid_settings(part: Any) -> list[tuple[dict[str, Any], str]]:
    """Return each grid of a search with each of its keys that refers to columns."""
    return [
        (grid, key)
        for grid in (search_grids(part) if is_search(part) else ())
        for key, values in grid.items()
        if isinstance(values, list | tuple)
        and any(is_column_setting(key.rpartition("__")[2], value) for value in values)
    ]


def _owner_of(search: Any, grid: dict[str, Any], path: str) -> Any:
    """Return the part of a search's estimator that a grid's key sets."""
    if path in grid:
        return grid[path][0]
    return search.estimator.get_params(deep=True).get(path) if path else search.estimator


def _readers(part: Any, barrier: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each part whose columns come from ``X``, with any step that moved them on the way."""
    yield part, barrier
    if is_a(part, "Pipeline"):
        for step in (step for _, step in part.steps if is_estimator(step)):
            yield from _readers(step, barrier)
            if is_a(step, "ClassNamePrefixFeaturesOutMixin"):
                return  # Later settings count its components, which are its own.
            if barrier is None and not _keeps_columns(step):
                barrier = step
    elif is_search(part):
        yield from _readers(part.estimator, barrier)
        swapped_in = list(filter(is_estimator, held_values(search_grids(part))))
        if barrier is None:
            steps = [*swapped_in, *parts_of(part.estimator)[1:]]
            moving = (step for step in steps if hasattr(step, "transform"))
            barrier = next((step for step in moving if not _keeps_columns(step)), None)
        for step in swapped_in:
            yield from _readers(step, barrier)
    else:
        if barrier is None and is_a(part, *_CHOOSE_COLUMNS):
            barrier = part
        for child in children_of(part):
            if child is not getattr(part, "final_estimator", None):  # A stack's reads predictions.
                yield from _readers(child, barrier)


def _keeps_columns(step: Any) -> bool:
    if is_a(step, "Pipeline"):
        return all(_keeps_columns(inner) for _, inner in step.steps if is_estimator(inner))
    return is_a(step, "OneToOneFeatureMixin", "_BaseImputer")
