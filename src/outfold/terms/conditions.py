"""Setting a column against typed values: comparisons, and the breaks of ``cut``."""

import operator
from collections.abc import Callable
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.data.columns import Column, Factor, date_label, number_label
from outfold.data.dataset import Features
from outfold.errors import DataError, shorten, suggest
from outfold.options.checks import number_list
from outfold.terms.functions import options_of
from outfold.terms.nodes import Call, Chain, Listing, Name, Node, Number, Text


class Values(Protocol):
    """What evaluates the two sides of a comparison."""

    features: Features

    def value(self, node: Node) -> Column | Matrix:
        """Return the value of an expression."""

    def numbers(self, node: Node) -> Vector:
        """Return the value of an expression that must be one column of numbers."""


_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def cut(x: Vector, edges: Vector, *, dated: bool = False) -> Factor:
    """Return the band of each value. Bands include their upper edge; the outer ones are open."""
    edges = np.unique(edges[np.isfinite(edges)])
    ends = ["-inf", *map(date_label if dated else number_label, edges.tolist()), "inf"]
    labels = tuple(f"({low}, {high}]" for low, high in pairwise(ends))
    return Factor(np.searchsorted(edges, x), labels)


def cut_at_breaks(values: Values, call: Call, x: Vector) -> Factor:
    """Return the bands that a call of ``cut`` asks for. ``x`` is its column."""
    breaks = options_of(call).get("breaks")
    if dated := isinstance(breaks, list) and all(map(_is_date_text, breaks)):
        breaks = [_as_number(text, call.parts[0]) for text in breaks]
    return cut(x, np.array(number_list(breaks, f"the breaks of {call}")), dated=dated)


def compare(values: Values, left: Node, sign: str, right: Node) -> Vector:
    """Return 1 where the comparison holds, 0 where it does not, and NaN where it is unknown."""
    if isinstance(left, Text | Number):
        left, sign, right = right, _MIRRORED.get(sign, sign), left
    holds, value = COMPARISONS[sign], values.value(left)
    if isinstance(value, Factor):
        # Text sorts "10" before "5", so only equality with a number is safe.
        if isinstance(right, Text) or (isinstance(right, Number) and sign in ("==", "!=")):
            level = _level(right, value.levels)
            outcomes = [float(holds(own, level)) for own in value.levels]
            return np.array([*outcomes, np.nan])[value.codes]
        if isinstance(other := values.value(right), Factor):
            outcomes = holds(np.array(value.labels()), np.array(other.labels()))
            return np.where((value.codes < 0) | (other.codes < 0), np.nan, outcomes)
    first = values.numbers(left)
    second = _as_number(right.value, left) if isinstance(right, Text) else values.numbers(right)
    return np.where(np.isnan(first) | np.isnan(second), np.nan, holds(first, second))


def require_known_levels(node: Node, features: Features) -> None:
    """Refuse a comparison with a level that its column never holds: it is nearly always a typo."""
    for part in node.walk():
        match part:
            case Chain((Name(name), other), ("==" | "!=" | "in",)) | Chain(
                (other, Name(name)), ("==" | "!=",)
            ) if levels := getattr(features.columns[name], "levels", ()):
                for value in other.parts if isinstance(other, Listing) else (other,):
                    if isinstance(value, Text | Number) and _level(value, levels) not in levels:
                        typed = _level(value, levels)
                        raise DataError(
                            f"Column {name!r} never holds {shorten(typed)!r}. "
                            f"{suggest(typed, levels[:5000])}"
                        )


def _level(value: Text | Number, levels: tuple[str, ...]) -> str:
    """Return the level that a value means. ``01`` and ``true`` may be spelt as the levels are."""
    if isinstance(value, Text):
        return value.value
    spellings = (value.text, value.text.lower(), value.text.title(), number_label(value.value))
    return next((own for own in spellings if own in levels), value.text)


def _is_date_text(value: object) -> bool:
    return isinstance(value, str) and value[4:5] == "-"


def _as_number(text: str, compared_with: Node) -> float:
    try:
        if text.lower() in ("true", "false"):
            return float(text.lower() == "true")
        if not _is_date_text(text):
            return float(text)
        return float(np.datetime64(text, "us").astype(np.int64)) / 86_400e6
    except ValueError:
        raise DataError(
            f"{compared_with.label!r} holds numbers or dates, so it cannot be compared with "
            f"{shorten(text)!r}. Write a number, or a date as '2024-12-31'."
        ) from None
