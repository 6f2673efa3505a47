"""``--by``: the user's own segments of the held-out rows.

Their columns travel apart from the predictors, so a gap in one drops no row and changes no fit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil, inf
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Vector
from outfold.base.errors import DataError, ModelError, OutfoldError, shorten
from outfold.data.columns import (
    MISSING_LEVEL,
    Column,
    Factor,
    number_label,
    rank_values,
    time_label,
)
from outfold.data.dataset import Dataset, Features
from outfold.data.names import Names, quote_name
from outfold.data.prepare import read_column
from outfold.data.table import Convention, Table
from outfold.folds.folds import HORIZON, Folds
from outfold.inference.entries import Entries, EntrySums
from outfold.study.horizons import longest_horizon
from outfold.terms.conditions import COMPARISONS, require_known_levels
from outfold.terms.evaluate import Evaluator
from outfold.terms.functions import basis_of, check_expression
from outfold.terms.nodes import Brackets, Call, Chain, Name, Node, Prefix, columns_in
from outfold.terms.syntax import parse
from outfold.terms.typed_values import TypedValues

MOST_SEGMENTS, _MOST_BY = 1_000, 20  # They bound the tables of a report.
_ALWAYS_FEW = 100  # This many segments are allowed however few rows each holds.
_MOST_HORIZONS, _HORIZON_BANDS = 60, 12  # More horizons than the first are shown in bands.
_AHEAD = "(horizon)"  # The name under which a term reads each entry's horizon.
_MARKER = "(by) "  # Keeps a segment's column apart from a fold column of the same name.

Level: TypeAlias = tuple[tuple[tuple[float, str], ...], str]
"""A key that sorts a segment the same way in any partition, and its label."""

_MISSING: Level = (((inf, "\U0010ffff"),), MISSING_LEVEL)  # It sorts last.


@dataclass(frozen=True)
class By:
    """One way to divide the rows: by the values of some ``parts``, crossed.

    ``types`` has the type of each of the table's columns.
    """

    name: str
    parts: tuple[Node, ...]
    types: Mapping[str, pl.DataType] = field(default_factory=dict, compare=False)

    @property
    def columns(self) -> list[str]:
        """The table's columns that it reads."""
        names = (name for part in self.parts for name in columns_in(part))
        return [name for name in dict.fromkeys(names) if name != _AHEAD]

    @property
    def reads_horizon(self) -> bool:
        """Whether a row's segment depends on the split that scores it."""
        return any(_AHEAD in columns_in(part) for part in self.parts)

    def can_divide(self, data: Dataset) -> bool:
        """Return whether the rows come with the columns that it reads."""
        return all(_MARKER + name in data.markers for name in self.columns)

    def divide(self, data: Dataset, folds: Folds) -> tuple[Integers, list[Level]]:
        """Return each entry's position in a list of levels. ``folds`` are of these rows."""
        columns = {name: data.markers[_MARKER + name] for name in self.columns}
        features = Features(columns, data.features.rows)
        if self.reads_horizon:
            horizons = np.asarray(folds.entry_horizons, dtype=np.float64)
            features = features.take(folds.entry_rows).with_columns({_AHEAD: horizons})
        codes, levels = self._levels_of(self.parts[0], features, folds)
        for part in self.parts[1:]:
            part_codes, part_levels = self._levels_of(part, features, folds)
            count = len(part_levels)
            cells, codes = np.unique(codes * count + part_codes, return_inverse=True)
            self.require_few(len(cells))
            pairs = ((levels[cell // count], part_levels[cell % count]) for cell in cells)
            levels = [(outer[0] + inner[0], f"{outer[1]}:{inner[1]}") for outer, inner in pairs]
        return codes if self.reads_horizon else codes[folds.entry_rows], levels

    def _levels_of(
        self, part: Node, features: Features, folds: Folds
    ) -> tuple[Integers, list[Level]]:
        known, value = _value_where_known(part, features)
        if part == Name(_AHEAD) and (longest := longest_horizon(folds)) > _MOST_HORIZONS:
            return _horizon_bands(np.asarray(value), longest)
        distinct, positions = rank_values(value.codes if isinstance(value, Factor) else value)
        self.require_few(len(distinct))
        if isinstance(value, Factor):
            order = value.levels if _is_call_of(part, "cut") else value.order
            labels = [value.levels[int(code)] for code in distinct]
            keys = [order.index(label) if order else _as_number(label) for label in labels]
        else:
            keys = distinct.tolist()
            labels = [self._label(part, key) for key in keys]
        codes = np.full(len(features), len(labels))
        codes[known] = positions
        levels = [(((key, label),), label) for key, label in zip(keys, labels, strict=True)]
        return codes, [*levels, _MISSING]

    def _label(self, part: Node, value: float) -> str:
        kind = self.types.get(part.name, pl.Float64()) if isinstance(part, Name) else pl.Float64()
        if _is_condition(part) or kind == pl.Boolean:
            return "true" if value else "false"
        is_time = kind in (pl.Date, pl.Datetime, pl.Time)
        return time_label(value, kind) if is_time else number_label(value)

    def require_few(self, count: int, rows: float = inf) -> None:
        """Refuse more segments than the limit, or so many that most hold a single row."""
        if count > MOST_SEGMENTS:
            fault = f"more than {MOST_SEGMENTS:,} segments, which is the limit"
        elif count > max(_ALWAYS_FEW, rows / 2):
            fault = f"{count:,} segments of {rows:,} rows, too small to tell anything"
        else:
            return
        column = quote_name(next(iter(self.columns), HORIZON))
        raise DataError(
            f"--by {shorten(self.name)!r} makes {fault}. Use a coarser column or, for a number, "
            f"bands, as in --by 'cut({column}, [10, 20])'."
        )


def _value_where_known(part: Node, features: Features) -> tuple[Integers, Column]:
    """Return the rows at which an expression has a value, and that value."""
    has_value = np.ones(len(features), dtype=bool)
    for name in columns_in(part):
        column = features.columns[name]
        has_value &= column.codes >= 0 if isinstance(column, Factor) else ~np.isnan(column)
    known = np.flatnonzero(has_value)
    with np.errstate(all="ignore"):
        value = Evaluator(features if has_value.all() else features.take(known)).value(part)
    defined = value.codes >= 0 if isinstance(value, Factor) else np.isfinite(value)
    return known[defined], value[defined]


def _horizon_bands(horizons: Vector, longest: int) -> tuple[Integers, list[Level]]:
    width = ceil(longest / _HORIZON_BANDS)
    ends = [(start, min(start + width - 1, longest)) for start in range(1, longest + 1, width)]
    levels: list[Level] = [(((low, ""),), f"{low} to {high}") for low, high in ends]
    return (horizons.astype(np.intp) - 1) // width, levels


def _as_number(label: str) -> float:
    return float(label) if label.lstrip("-").replace(".", "", 1).isdecimal() else inf


def _is_call_of(node: Node, function: str) -> bool:
    return isinstance(node, Call) and node.function == function


def _is_condition(node: Node) -> bool:
    if isinstance(node, Brackets) or _is_call_of(node, "I"):
        return _is_condition(node.children[0])
    if isinstance(node, Chain):
        return node.operators[0] in (*COMPARISONS, "in", "&", "|")
    return isinstance(node, Prefix) and node.operator == "!"


def read_by(
    asked: Sequence[Any],
    schema: Mapping[str, pl.DataType],
    conventions: Mapping[str, Convention] | None = None,
) -> tuple[By, ...]:
    """Return what ``--by`` asks for, given the columns' types and any value labels."""
    if not all(isinstance(text, str) for text in asked):
        raise OutfoldError(
            "by takes the names of columns, or terms such as 'cut(age, [21, 25])'. Put the "
            "values in a column of the data, and give its name."
        )
    if len(asked) > _MOST_BY:
        raise OutfoldError(f"--by is given {len(asked):,} times, and the limit is {_MOST_BY}.")
    typed = TypedValues(Table(pl.DataFrame(schema=schema), conventions=conventions or {}))
    by_name = {}
    for text in asked:
        try:
            name, parts = _parts(text, Names(schema))
            parts = tuple(map(typed.settle, parts))
        except OutfoldError as error:
            raise type(error)(f"Cannot use --by {shorten(text)!r}. {error}") from None
        by_name[name] = By(name, parts, schema)
    return tuple(by_name.values())


def _parts(text: str, names: Names) -> tuple[str, tuple[Node, ...]]:
    def resolve(name: str) -> str:
        if name.casefold() == HORIZON and names.find(name) is None:
            return _AHEAD
        return names.resolve(name)

    if (column := names.find(text)) is not None:
        return column, (Name(column),)
    node = parse(text)
    crossed = node.parts if isinstance(node, Chain) and set(node.operators) == {":"} else (node,)
    for part in node.walk():
        if basis_of(part):
            raise ModelError(f"{shorten(str(part))} is learned from rows. Use cut() instead.")
    parts = tuple(check_expression(part, resolve) for part in crossed)
    if not all(map(columns_in, parts)):
        raise ModelError("It reads no column. Name one.")
    return HORIZON if parts == (Name(_AHEAD),) else text.strip(), parts


def with_segment_columns(data: Dataset, by: Sequence[By], table: Table, rows: Integers) -> Dataset:
    """Return the data with the columns that segments need. ``rows`` place it in the table."""
    names = dict.fromkeys(name for division in by for name in division.columns)
    columns = {_MARKER + name: read_column(table, name, rows) for name in names}
    return replace(data, markers={**data.markers, **columns})


def require_typed_levels(by: Sequence[By], table: Table) -> None:
    """Refuse a condition on a level that its column never holds."""
    for division in by:
        if (
            any(not isinstance(part, Name) for part in division.parts)
            and not division.reads_horizon
        ):
            columns = {name: read_column(table, name) for name in division.columns}
            for part in division.parts:
                require_known_levels(part, Features(columns, np.arange(table.frame.height)))


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A way to divide the rows, with the ``labels`` of all its segments, in order."""

    by: By
    labels: tuple[str, ...]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {label: position for position, label in enumerate(self.labels)}

    def codes(self, data: Dataset, folds: Folds) -> Integers:
        """Return each entry's segment. ``folds`` are of these rows."""
        codes, levels = self.by.divide(data, folds)
        return np.array([self._positions.get(label, -1) for _, label in levels])[codes]


def find_segments(asked: Sequence[By], reader: EntrySums) -> tuple[Segmentation, ...]:
    """Return the segments that hold a scored row. A horizon over 1 gets its own unasked."""
    by, longest = list(asked), longest_horizon(reader.folds)
    for division in by:
        if division.reads_horizon and not longest:
            raise OutfoldError(
                f"--by {shorten(division.name)!r} needs a column of that name or rolling origins. "
                "Add --time and --folds 'rolling(horizon=12)', or remove it."
            )
    if longest > 1 and not any(division.reads_horizon for division in by):
        is_taken = any(division.name == HORIZON for division in by)
        by.append(By("periods ahead" if is_taken else HORIZON, (Name(_AHEAD),)))
    segmentations = []
    for division, counts in zip(
        by, reader.reduce((), _count_levels, by) if by else (), strict=True
    ):
        labels = tuple(dict.fromkeys(label for _, label in sorted(counts)))
        division.require_few(len(labels), inf if division.reads_horizon else reader.rows.size)
        segmentations.append(Segmentation(division, labels))
    return tuple(segmentations)


def _count_levels(entries: Entries, by: Sequence[By]) -> list[dict[Level, int]]:
    counts = []
    for division in by:
        codes, levels = division.divide(entries.data, entries.folds)
        sizes = np.bincount(codes)
        counts.append({levels[code]: int(sizes[code]) for code in np.flatnonzero(sizes)})
    return counts


def first_in_segment(codes: Integers, rows: Integers) -> Integers:
    """Return one entry for each row in each segment, though several splits may score it there."""
    if np.bincount(rows).max(initial=0) <= 1:
        return np.arange(len(rows))
    cells = codes.astype(np.int64) * (int(rows.max()) + 1) + rows
    return np.flatnonzero(pl.Series(cells).is_first_distinct().to_numpy())
