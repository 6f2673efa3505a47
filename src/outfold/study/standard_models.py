"""The study that names only a response: its four models, and the columns that they leave out.

The rule reads no value of the response, so choosing the columns before the folds leaks nothing.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Mask, Vector
from outfold.base.errors import DataError, ModelError, list_some
from outfold.data.column_hints import hint_of, mentions, names_a_code, names_row_numbers
from outfold.data.columns import Factor, is_date, is_text, to_factor
from outfold.data.names import Names, quote_name
from outfold.data.prepare import find_missing, read_column
from outfold.data.table import Table
from outfold.models.reading import read_models
from outfold.study.response import as_column_name, survival_in
from outfold.study.settle import select_rows, settle_roles, settle_scheme
from outfold.study.spec import StudySpec

_WORDS = {"linear": "ridge", "gam": "gam", "boost": "boost"}  # After the mean, from the simplest.
_MOST_LEVELS = 1_000  # Each is a column of the ridge, whose cost grows with their cube.
_MOST_CATEGORIES = 20  # A column that is named like an id, but has no more values, is a factor.
_FEWEST_SERIAL = 50  # Fewer whole numbers with hardly a gap may be ages or heights.
_WORDS_OF_TEXT = 4  # A name seldom has so many.


@dataclass(frozen=True)
class LeftOut:
    """Why a column is no predictor: a ``reason`` for programs, and any ``fault`` in reading it."""

    reason: str
    fault: str | None = None


@dataclass(frozen=True, eq=False)
class StandardModels:
    """The models' ``texts`` by name, from the simplest, and any ``options`` that they need."""

    texts: Mapping[str, str]
    options: Mapping[str, Any]
    left_out: Mapping[str, LeftOut]

    @classmethod
    def of(cls, spec: StudySpec, loaded: Table) -> Self:
        """Return the models for a spec that has none."""
        options, y = spec.options, as_column_name(spec.y)
        if y is None and options.response is None:
            raise ModelError(
                "There is no model to compare. Name the column to predict with --response, or give "
                "a model, as in -m 'y ~ x'."
            )
        on_all_columns = read_models("~ .", Names(loaded.frame.columns))
        table, roles = settle_roles(loaded, spec.data, y, on_all_columns, options)
        names = Names(table.frame.columns)
        scheme = settle_scheme(options, roles).resolve(names.resolve)
        survival = survival_in(spec.response, on_all_columns, names)
        reserved = {*roles.columns().values(), *scheme.fold_columns()}
        reserved.update(() if survival is None else survival.columns)
        rows = _rows_with_response(table, roles.response, select_rows(table, names, options.where))
        columns = [name for name in names.columns if name not in reserved]
        left_out = {name: why for name in columns if (why := _why_left_out(table, name, rows))}
        if not (kept := [name for name in columns if name not in left_out]):
            unused = f" ({list_some(left_out)} cannot serve)" if left_out else ""
            raise DataError(
                f"No column is left to predict {roles.response!r} from{unused}. Add a predictor, "
                "or write a model, as in -m '~ 1'."
            )
        terms = _spell_terms(table, kept, left_out, len(rows))
        left = f"{survival or quote_name(roles.response)} ~" if isinstance(y, str | None) else "~"
        texts = {name: f"{word}({left} {terms})" for name, word in _WORDS.items()}
        has_gaps = any(_gaps(table, name, rows) is not None for name in kept)
        needed = {"missing": "keep"} if has_gaps and options.missing is None else {}
        if (
            options.loss is None
            and survival is None
            and _has_a_lone_class(table, roles.response, rows)
        ):
            needed["loss"] = "brier"
        return cls({"mean": f"{left} 1", **texts}, needed, left_out)

    def fill(self, spec: StudySpec) -> StudySpec:
        """Return the spec with these models."""
        return replace(spec, models=dict(self.texts)).with_options(**self.options)


def _spell_terms(table: Table, kept: list[str], left_out: Iterable[str], rows: int) -> str:
    """Return the kept columns as a sum or, if that is shorter, as a dot less the others."""
    codes = {name: f"factor({quote_name(name)})" for name in kept if _are_codes(table, name, rows)}
    listed = " + ".join(codes.get(name) or quote_name(name) for name in kept)
    # A dot refuses text that, in the rows that the plan keeps, may come to look like an id.
    levels = (table.column(name).n_unique() for name in kept if is_text(table.column(name)))
    if max(levels, default=0) >= max(_MOST_CATEGORIES, rows / 4):
        return listed
    removed = (name for name in (*left_out, *codes) if name not in table.index_columns)
    dotted = " + ".join([" - ".join([".", *map(quote_name, removed)]), *codes.values()])
    return min(dotted, listed, key=len)


def _are_codes(table: Table, name: str, rows: int) -> bool:
    """Return whether a column of whole numbers only labels a few things, such as states."""
    series = table.column(name)
    if not (names_a_code(name) and series.dtype.is_numeric()):
        return False
    values = series.drop_nulls().drop_nans().unique().to_numpy()
    return 2 < len(values) <= min(rows / 2, _MOST_LEVELS) and bool((values % 1 == 0).all())


def _has_a_lone_class(table: Table, response: str, rows: Integers) -> bool:
    """Return whether a class has one row. No fit that is scored on it has then seen the class."""
    column = read_column(table, response, rows)
    return isinstance(column, Factor) and 1 in np.bincount(column.codes[column.codes >= 0])


def _gaps(table: Table, name: str, rows: Integers) -> Mask | None:
    return find_missing(name, read_column(table, name, rows), rows)


def _rows_with_response(table: Table, response: str, selected: Integers | None) -> Integers:
    """Return the selected rows that have a response; all, if none has, for the plan to refuse."""
    rows = np.arange(table.frame.height) if selected is None else selected
    gaps = _gaps(table, response, rows)
    return rows if gaps is None or gaps.all() else rows[~gaps]


def _why_left_out(table: Table, name: str, rows: Integers) -> LeftOut | None:
    """Return why the column cannot help to predict new rows; None if it may."""
    if name in table.index_columns:
        return LeftOut("id")
    try:
        column = read_column(table, name, rows)
        gaps = find_missing(name, column, rows)
    except DataError as error:
        return _why_unreadable(table, name, str(error))
    known = column if gaps is None else column[~gaps]
    values = np.unique(known.codes if isinstance(known, Factor) else known).astype(np.float64)
    if len(values) + (gaps is not None) < 2:  # One value and gaps are a flag.
        return LeftOut("constant" if len(values) else "empty")
    if isinstance(known, Factor):
        return _why_not_a_factor(name, known)
    is_id = not is_date(table.column(name)) and _are_ids(name, values, len(known))
    return LeftOut("id") if is_id else None


def _why_unreadable(table: Table, name: str, fault: str) -> LeftOut:
    """Return the fault, unless the column is plainly names or prose, and so not worth mending."""
    cells = table.frame.get_column(name).drop_nulls()
    are_words = is_text(cells) and 2 * cells.cast(pl.String).str.contains(r"\d").sum() < len(cells)
    why = _why_not_a_factor(name, to_factor(cells)) if are_words else None
    return why or LeftOut("unreadable", fault)


def _why_not_a_factor(name: str, factor: Factor) -> LeftOut | None:
    levels = factor.levels
    if len(levels) > max(len(factor) / 2, 2):  # Most rows would meet a level that is new.
        words = np.mean([len(level.split()) for level in levels])
        return LeftOut("text" if words >= _WORDS_OF_TEXT else "id")
    if len(levels) > _MOST_CATEGORIES and hint_of(name) in ("id", "entity"):
        return LeftOut("id")
    return LeftOut("many_levels") if len(levels) > _MOST_LEVELS else None


def _are_ids(name: str, values: Vector, rows: int) -> bool:
    """Return whether the sorted distinct ``values`` of so many rows only number things.

    >>> [_are_ids(name, np.arange(1.0, 31), 90) for name in ("patient", "age")]
    [True, False]
    """
    hint = hint_of(name)
    if hint == "time" or (values != values.round()).any():
        return False
    are_distinct, span = len(values) == rows, values[-1] - values[0] + 1
    are_serial = span <= 2 * len(values)
    counts_rows = values[0] in (0, 1) and span == len(values)
    is_named = hint == "id" or names_row_numbers(name)
    if are_distinct and (is_named or counts_rows or (are_serial and rows >= _FEWEST_SERIAL)):
        return True
    if hint not in ("id", "entity") or len(values) <= _MOST_CATEGORIES:
        return False
    # A column called loan or household may hold its size, and not its number.
    return bool(hint == "id" or are_distinct or are_serial or mentions(name, "id", "no", "num"))
