"""Settings that name or count columns, such as monotone constraints, rewritten to match ``X``.

The user writes them for the formula's terms. The estimator's ``X`` may have a dummy for each level
of a factor, lack the terms that a search dropped, and have no names. So each setting is rewritten
as positions in that ``X``.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from outfold.base.errors import ModelError, list_some, shorten
from outfold.learners.external.inputs import InputLayout
from outfold.learners.external.parts import (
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

# A direction for each column.
MONOTONE_SETTINGS = ("monotonic_cst", "monotone_constraints", "monotone_constraint", "mc")
# A value for each column, with the value of a column that is not mentioned.
_PER_COLUMN: dict[str, Any] = {
    **dict.fromkeys(MONOTONE_SETTINGS, 0),
    **dict.fromkeys(("feature_weights", "feature_contri", "feature_contrib"), 1),
    **dict.fromkeys(("feature_penalty", "fc", "fp"), 1),
    **dict.fromkeys(("cegb_penalty_feature_lazy", "cegb_penalty_feature_coupled"), 0),
    **dict.fromkeys(("first_feature_use_penalties", "per_object_feature_penalties"), 0),
    "max_bin_by_feature": 255,  # LightGBM's default.
    "feature_types": "q",
}
# Sets of columns that may interact.
_GROUPS = ("interaction_cst", "interaction_constraints")
# A list of columns, or a mask.
CATEGORICAL_SETTINGS = (
    *("categorical_features", "categorical_feature", "categorical_column"),
    *("cat_features", "cat_feature", "cat_column"),
)
_PICKS = (*CATEGORICAL_SETTINGS, "text_features", "embedding_features", "ignored_features")
# These hold positions inside a file or a small language, and cannot be rewritten.
_OPAQUE = ("per_float_feature_quantization", "forcedsplits_filename", "forcedbins_filename")
_NAMES = frozenset((*_PER_COLUMN, *_GROUPS, *_PICKS, *_OPAQUE))
_WORDS_FOR_ALL_COLUMNS = ("from_dtype", "auto", "pairwise", "no_interactions")

# Their children get only some of the columns.
_CHOOSE_COLUMNS = ("ColumnTransformer", "RFE", "SequentialFeatureSelector")


def is_column_setting(name: str, value: Any) -> bool:
    """Return whether a setting refers to particular columns."""
    if name not in _NAMES or (isinstance(value, str) and value in _WORDS_FOR_ALL_COLUMNS):
        return False
    return isinstance(value, Collection) and len(value) > 0


def read_setting(name: str, value: Any) -> Any:
    """Return a setting as a list or a dict, which the boosters also accept as text."""
    if not isinstance(value, str):
        return value.tolist() if hasattr(value, "tolist") else value
    if name in _GROUPS:
        return [_items(group) for group in re.findall(r"[\[(]([^][()]*)[])]", value)]
    if name in _PICKS:
        return _items(value.removeprefix("name:").replace(":", ","))
    if ":" in value:
        return dict(_items(pair.replace(":", ",")) for pair in value.strip("()").split(","))
    return _items(value.strip().strip("()[]"))


@dataclass(frozen=True)
class ColumnPlacer:
    """Moves the settings of ``title`` from the ``written`` terms to the columns of ``layout``."""

    title: str
    written: tuple[str, ...]
    layout: InputLayout

    @property
    def keeps_positions(self) -> bool:
        """Whether each written term is one column, in its own place."""
        return self.layout.terms == self.written

    def place_all(self, settings: Mapping[str, Any], library: str | None = None) -> dict[str, Any]:
        """Return those of the settings that refer to columns, rewritten."""
        return {
            name: self.place(name, value, library)
            for name, value in settings.items()
            if is_column_setting(name, value)
        }

    def place(self, name: str, value: Any, library: str | None) -> Any:
        """Return a setting in positions of ``X``, in the form that the library reads."""
        if name in _GROUPS and not all(map(_is_group, read_setting(name, value))):
            raise ModelError(
                f"{name} of {self.title} is {shorten(repr(value))}, and must be a list of lists of "
                "terms. Write it as in [[0, 1], [2]]."
            )
        is_as_given = self.keeps_positions and not self.layout.coded_factors
        if is_as_given and not self._mentions_names(name, value):
            return value
        if name in _OPAQUE:
            self.require_kept_positions(name, "cannot be rewritten")
            return value
        content = read_setting(name, value)
        if name in _PER_COLUMN:
            pads = library == "xgboost" and name in MONOTONE_SETTINGS
            values = self._values(name, content, pads=pads)
            return list(values) if library == "catboost" else values
        if name in _PICKS:
            return self.picks(name, content)
        groups = [columns for group in content if (columns := self._columns(name, group))]
        return json.dumps(groups) if library == "xgboost" else groups

    def _mentions_names(self, name: str, value: Any) -> bool:
        """Return whether a setting refers to any column by its name."""
        if name in _OPAQUE:
            return False
        content = read_setting(name, value)
        if name in _PER_COLUMN and not isinstance(content, Mapping):
            return False
        columns = [column for group in content for column in group] if name in _GROUPS else content
        return any(isinstance(column, str) for column in columns)

    def require_kept_positions(self, name: str, obstacle: str) -> None:
        """Refuse a setting that cannot follow its columns, if they have moved."""
        if not self.keeps_positions:
            raise ModelError(
                f"{name} of {self.title} refers to columns by position, and {obstacle}. The terms "
                f"{list_some(self.written, 12)} do not reach it as one column each, so the "
                "positions would be wrong. Encode them with a ColumnTransformer at the start of a "
                f"pipeline, or remove {name}."
            )

    def _term(self, name: str, column: Any) -> str:
        if isinstance(column, str) and column in self.written:
            return column
        if isinstance(column, Integral) and 0 <= int(column) < len(self.written):
            return self.written[int(column)]
        raise ModelError(
            f"{name} of {self.title} refers to {shorten(repr(column))}, which is not a term of the "
            f"formula. Name one of {list_some(self.written, 12)}, or count them from 0."
        )

    def _columns(self, name: str, columns: Iterable[Any]) -> list[int]:
        terms = {self._term(name, column) for column in columns}
        return [position for position, term in enumerate(self.layout.terms) if term in terms]

    def picks(self, name: str, columns: Any) -> tuple[int, ...] | None:
        """Return the positions in ``X`` of the terms in a list or a mask; None if it has none."""
        if all(isinstance(column, bool | np.bool_) for column in columns):
            columns = [
                term for term, is_picked in self._by_term(name, columns).items() if is_picked
            ]
        positions, terms = self._columns(name, columns), self.layout.terms
        if name in CATEGORICAL_SETTINGS:  # Dummies have taken over the work of a category.
            positions = [position for position in positions if terms.count(terms[position]) == 1]
        return tuple(positions) or None

    def _values(self, name: str, values: Any, *, pads: bool) -> tuple[Any, ...]:
        layout = self.layout
        if isinstance(values, Mapping):
            by_term = {self._term(name, column): value for column, value in values.items()}
        elif len(self.written) < len(values) == len(layout.terms) and not layout.coded_factors:
            return tuple(values)  # There is a value for each column of a basis.
        else:
            by_term = self._by_term(name, values, pads=pads)
        for term, value in by_term.items():
            is_one_number = term not in layout.factors and layout.terms.count(term) <= 1
            if name in MONOTONE_SETTINGS and value and not is_one_number:
                raise ModelError(
                    f"{name} of {self.title} would keep {term!r} monotone, which is not one column "
                    "of numbers. Give it 0, or code its levels as numbers in their order."
                )
        if name == "feature_types":
            by_term |= {term: "q" for term in by_term if layout.terms.count(term) > 1}
        return tuple(by_term.get(term, _PER_COLUMN[name]) for term in layout.terms)

    def _by_term(self, name: str, values: Sequence[Any], *, pads: bool = False) -> dict[str, Any]:
        """Pair values with the terms. With ``pads``, the last terms may go without."""
        terms = self.written
        if len(values) > len(terms) or (len(values) < len(terms) and not pads):
            raise ModelError(
                f"{name} of {self.title} has {len(values)} values, and the formula has "
                f"{len(terms)} terms: {list_some(terms, 12)}. Give one for each, in that order."
            )
        return dict(zip(self.written, values, strict=False))


def _is_group(item: Any) -> bool:
    return isinstance(item, Collection) and not isinstance(item, str)


def _items(text: str) -> list[Any]:
    """Return the numbers or names between commas."""
    return [_number_or_name(item.strip(" '\"")) for item in text.split(",") if item.strip()]


def _number_or_name(text: str) -> Any:
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return text


def has_column_settings(estimator: Any) -> bool:
    """Return whether any part of the estimator, or any grid, refers to particular columns."""
    return any(_column_settings(part) or _grid_settings(part) for part in parts_of(estimator))


def place_column_settings(estimator: Any, placer: ColumnPlacer) -> None:
    """Rewrite those settings in place, refusing any that would land on the wrong column."""
    # A part that is used twice must be rewritten once.
    readers = {id(part): (part, barrier) for part, barrier in _readers(estimator, None)}
    for part, barrier in readers.values():
        if placer.layout.is_table and not (is_familiar(part) or library_of(part)):
            continue  # It gets the user's own names, and may need them.
        for name, value in _column_settings(part).items():
            if (placed := _placed(placer, part, barrier, name, value)) is not value:
                part.set_params(**{name: placed})
        for grid, key in _grid_settings(part):
            path, _, name = key.rpartition("__")
            owner = _owner_of(part, grid, path)
            if id(owner) in readers:
                grid[key] = [
                    _placed(placer, *readers[id(owner)], name, value) for value in grid[key]
                ]


def _placed(placer: ColumnPlacer, part: Any, barrier: Any, name: str, value: Any) -> Any:
    if not is_column_setting(name, value):
        return value
    if barrier is None:
        return placer.place(name, value, next(filter(None, map(library_of, parts_of(part))), None))
    if not placer.layout.is_table:  # Otherwise the barrier gets what a plain loop would give it.
        placer.require_kept_positions(name, f"comes after {type(barrier).__name__}")
    return value


def _column_settings(part: Any) -> dict[str, Any]:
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
    return is_a(step, "OneToOneFeatureMixin", "SimpleImputer", "KNNImputer", "IterativeImputer")
