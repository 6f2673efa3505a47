"""Setting a column against typed values: comparisons, and the breaks of ``cut``."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import polars as pl

from outfold.base.arrays import Matrix, Vector
from outfold.base.errors import DataError, list_some, shorten, suggest
from outfold.data.calendar import NotTimes, read_times
from outfold.data.columns import (
    LONG_DIGITS,
    MICROSECONDS_PER_DAY,
    MISSING_LEVEL,
    Column,
    Factor,
    date_label,
    number_label,
    to_column,
)
from outfold.data.dataset import Features
from outfold.data.dates import on_clock_of, shows_zone
from outfold.data.table import ColumnFault
from outfold.options.checks import number_list
from outfold.terms.nodes import (
    Call,
    Chain,
    Listing,
    Moment,
    Name,
    Node,
    Number,
    Text,
    named_arguments,
    read_options,
)


class Values(Protocol):
    """What evaluates the two sides of a comparison."""

    features: Features

    def value(self, node: Node) -> Column | Matrix:
        """Return the value of an expression."""

    def numbers(self, node: Node) -> Vector:
        """Return the value of an expression that must be one column of numbers."""


_MOST_SUGGESTED = 5_000  # Bounds the search for the level nearest to a mistyped one.
_ISO_DATE = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}")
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
    return _bands(x, edges, map(date_label if dated else number_label, edges.tolist()))


def _bands(x: Vector, edges: Vector, names: Iterable[str]) -> Factor:
    ends = ["-inf", *names, "inf"]
    labels = tuple(f"({low}, {high}]" for low, high in pairwise(ends))
    return Factor(np.searchsorted(edges, x), labels)


def cut_at_breaks(values: Values, call: Call, x: Vector) -> Factor:
    """Return the bands that a call of ``cut`` asks for. ``x`` is its column."""
    listed = named_arguments(call, ("x", "breaks")).get("breaks", call)
    typed = {part.value: part.text for part in listed.walk() if isinstance(part, Moment)}
    breaks = read_options(call, ("breaks",)).get("breaks")
    if typed:  # Dates and times are named as typed, and so on their column's clock.
        edges = np.unique(number_list(breaks, f"the breaks of {call}"))
        edges = edges[np.isfinite(edges)]
        names = (typed.get(edge, number_label(edge)).strip("'") for edge in edges.tolist())
        return _bands(x, edges, names)
    # Models saved by earlier releases hold their dates as text.
    if dated := isinstance(breaks, list) and all(map(_is_date_text, breaks)):
        breaks = [_as_number(text, call.parts[0]) for text in breaks]
    return cut(x, np.array(number_list(breaks, f"the breaks of {call}")), dated=dated)


def compare(values: Values, left: Node, sign: str, right: Node) -> Vector:
    """Return 1 where the comparison holds, 0 where it does not, and NaN where it is unknown."""
    if isinstance(left, Text | Number):
        left, sign, right = right, _MIRRORED.get(sign, sign), left
    holds, value = COMPARISONS[sign], values.value(left)
    if isinstance(value, Factor):
        if isinstance(right, Text | Number):
            if (outcomes := _compare_levels(left.label, value, sign, right)) is not None:
                return np.append(outcomes, np.nan)[value.codes]
        elif isinstance(right_value := values.value(right), Factor):
            return _compare_factors(left.label, value, sign, right_value)
    first = values.numbers(left)
    second = _as_number(right.value, left) if isinstance(right, Text) else values.numbers(right)
    return np.where(np.isnan(first) | np.isnan(second), np.nan, holds(first, second))


def _compare_levels(name: str, factor: Factor, sign: str, typed: Text | Number) -> Vector | None:
    """Return the outcome for each level; None if levels cannot be set against this number."""
    holds, levels = COMPARISONS[sign], factor.levels
    level = _level(typed, factor.order or levels)
    if factor.order and level not in factor.order and level != MISSING_LEVEL:
        raise DataError(
            f"Column {name!r} never holds {shorten(level)!r}. "
            f"{suggest(level, factor.order[:_MOST_SUGGESTED])}"
        )
    if sign in ("==", "!="):
        return np.array([holds(label, level) for label in levels], dtype=np.float64)
    if isinstance(typed, Number) and factor.order is None:
        # Text sorts "10" before "5". Only numbers that a float could not hold are text by force.
        if not all(re.fullmatch("-?[0-9]+", label) for label in (*levels, typed.text)):
            return None
        if max(map(len, (*levels, typed.text))) < LONG_DIGITS:
            return None
        return np.array([holds(int(label), int(typed.text)) for label in levels], dtype=np.float64)
    ranks, others = _ranks(name, levels, (level,), factor.order)
    return _compare_ranks(ranks, sign, others)


def _compare_factors(name: str, first: Factor, sign: str, second: Factor) -> Vector:
    """Return ``compare`` of two columns of levels, row by row."""
    if sign in ("==", "!="):
        ranks, others = _alphabetical(first.levels, second.levels)
    elif first.order and second.order and first.order != second.order:
        raise DataError(f"{name!r} and the column beside it declare different orders. Use one.")
    else:
        order = second.order if first.order is None else first.order
        ranks, others = _ranks(name, first.levels, second.levels, order)
    by_row = np.append(ranks, np.nan)[first.codes], np.append(others, np.nan)[second.codes]
    return _compare_ranks(by_row[0], sign, by_row[1])


def _compare_ranks(first: Vector, sign: str, second: Vector) -> Vector:
    """Compare ranks, of which NaN is unknown, and minus infinity neither less nor greater."""
    outcomes = COMPARISONS[sign](first, second) & ~np.isinf(first) & ~np.isinf(second)
    return np.where(np.isnan(first) | np.isnan(second), np.nan, outcomes)


def _ranks(
    name: str, levels: tuple[str, ...], others: tuple[str, ...], order: tuple[str, ...] | None
) -> tuple[Vector, Vector]:
    """Return two sets of levels on one scale: the declared order, time, or else the alphabet."""
    if order == ():
        raise DataError(
            f"The order of the categories in {name!r} was not read, so they cannot be compared. "
            "Install pyarrow, or list the levels, as in x in ['a', 'b']."
        )
    if order is not None:
        rank_of: Mapping[str, float] | None = {level: rank for rank, level in enumerate(order)}
    else:
        rank_of = _times_of(name, levels, others)
    if rank_of is None:
        return _alphabetical(levels, others)
    known = {**rank_of, MISSING_LEVEL: -np.inf}
    first, second = ([known.get(level, np.nan) for level in labels] for labels in (levels, others))
    return np.array(first, dtype=np.float64), np.array(second, dtype=np.float64)


def _alphabetical(levels: tuple[str, ...], others: tuple[str, ...]) -> tuple[Vector, Vector]:
    labels = np.array([*levels, *others], dtype=object)
    ranks = np.unique(labels, return_inverse=True)[1].astype(np.float64)
    return ranks[: len(levels)], ranks[len(levels) :]


@lru_cache(maxsize=16)  # Every fold asks again.
def _times_of(
    name: str, levels: tuple[str, ...], others: tuple[str, ...]
) -> dict[str, float] | None:
    """Return when each level starts, if both sets are dates or periods."""
    if not all(re.search("[0-9]{2}", label) or label == MISSING_LEVEL for label in others):
        return None
    first, second = (
        [label for label in labels if label != MISSING_LEVEL] for labels in (levels, others)
    )
    zoned = shows_zone(pl.Series(first, dtype=pl.String))
    both = list(dict.fromkeys([*first, *second]))
    if not zoned and (together := _read_times(name, both)) is not None:
        return _days_by_label(both, together)
    times, other_times = _read_times(name, first), _read_times(name, second)
    if times is None and first and second and all(map(_ISO_DATE.match, second)):
        raise DataError(
            f"Column {name!r} holds text that is not all dates ({list_some(first)}), so it cannot "
            f"be compared with the date {shorten(second[0])!r}. Store it as dates."
        )
    if times is None or other_times is None:
        return None
    zone = getattr(times.dtype, "time_zone", None)
    if zone and not shows_zone(pl.Series(second, dtype=pl.String)):
        other_times = on_clock_of(other_times, zone)
    return _days_by_label(first, times) | _days_by_label(second, other_times)


def _read_times(name: str, labels: list[str]) -> pl.Series | None:
    try:
        return read_times(labels)
    except NotTimes:
        return None
    except ColumnFault as fault:
        raise DataError(f"Column {name!r} {fault}") from None


def _days_by_label(labels: list[str], times: pl.Series) -> dict[str, float]:
    return dict(zip(labels, np.asarray(to_column(times)).tolist(), strict=True))


def require_known_levels(node: Node, features: Features) -> None:
    """Refuse a comparison with a level that its column never holds: it is nearly always a typo."""
    for part in node.walk():
        match part:
            case Chain((Name(name), compared), ("==" | "!=" | "in",)) | Chain(
                (compared, Name(name)), ("==" | "!=",)
            ) if isinstance(column := features.columns[name], Factor) and column.levels:
                levels = (*column.levels, *(column.order or ()))
                for value in compared.parts if isinstance(compared, Listing) else (compared,):
                    if isinstance(value, Text | Number) and _level(value, levels) not in levels:
                        typed = _level(value, levels)
                        raise DataError(
                            f"Column {name!r} never holds {shorten(typed)!r}. "
                            f"{suggest(typed, levels[:_MOST_SUGGESTED])}"
                        )


def _level(value: Text | Number, levels: tuple[str, ...]) -> str:
    """Return the level that a value means. ``01`` and ``true`` may be spelt as the levels are."""
    if isinstance(value, Text):
        return value.value
    spellings = (value.text, value.text.lower(), value.text.title(), number_label(value.value))
    return next((spelling for spelling in spellings if spelling in levels), value.text)


def _is_date_text(value: object) -> bool:
    return isinstance(value, str) and value[4:5] == "-"


def _as_number(text: str, compared_with: Node) -> float:
    try:
        if text.lower() in ("true", "false"):
            return float(text.lower() == "true")
        if not _is_date_text(text):
            return float(text)
        return float(np.datetime64(text, "us").astype(np.int64)) / MICROSECONDS_PER_DAY
    except ValueError:
        raise DataError(
            f"{compared_with.label!r} holds numbers or dates, so it cannot be compared with "
            f"{shorten(text)!r}. Write a number, or a date as '2024-12-31'."
        ) from None
