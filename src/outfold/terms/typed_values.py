"""Reading an expression by the types of its columns, once and before any row is evaluated.

To a model, dates and times are plain numbers, and labelled codes are levels. So it is here that a
typed date gets its column's clock, and that labels give way to their codes in arithmetic.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from outfold.base.errors import DataError, shorten
from outfold.data.columns import MICROSECONDS_PER_DAY, is_date, is_text, to_column
from outfold.data.dates import since_midnight
from outfold.data.table import Table
from outfold.data.value_labels import ValueLabels, numbered
from outfold.terms.conditions import COMPARISONS
from outfold.terms.formula import Formula
from outfold.terms.functions import VARIADIC, basis_of, makes_levels
from outfold.terms.nodes import (
    Brackets,
    Call,
    Chain,
    Codes,
    Listing,
    Moment,
    Name,
    Node,
    Number,
    Prefix,
    Text,
    columns_in,
)


@dataclass(frozen=True)
class _Type:
    """What an expression holds. ``shifted`` dates had numbers added, and may now be either."""

    kind: Literal["number", "text", "date", "shifted", "time", "duration"]
    zone: str | None = None
    labels: ValueLabels = ()


_NUMBER = _Type("number")


@dataclass(frozen=True)
class TypedValues:
    """Settles checked expressions on a table. ``sources`` has the column behind each lag."""

    table: Table
    sources: Mapping[str, str] = field(default_factory=dict)

    def formula(self, formula: Formula) -> Formula:
        """Return the formula with its variables and offsets settled."""
        variables = {node: self.settle(node) for node in formula.variables if node.children}
        if variables:
            formula = formula.substitute(variables)
        return replace(formula, offsets=tuple(map(self.numbers, formula.offsets)))

    def numbers(self, node: Node) -> Node:
        """Return ``settle`` of an expression that must give numbers, as a condition must."""
        if isinstance(node, Brackets):
            return node.with_children([self.numbers(node.parts[0])])
        if isinstance(node, Name):
            held = self._type(node)
            has_codes = held.kind == "text" and numbered(held.labels)
            return Codes((node,), held.labels) if has_codes else node
        return self.settle(node)

    def settle(self, node: Node) -> Node:
        """Return the expression with its ``Moment`` and ``Codes`` parts. It prints as before.

        Raises:
            DataError: If it sets dates or times of day against plain numbers.
        """
        match node:
            case Chain((left, right), (sign,)) if sign in (*COMPARISONS, "in"):
                if columns_in(left) or sign == "in":
                    return node.with_children([*self._comparison(left, right)])
                return node.with_children([*reversed(self._comparison(right, left))])
            case Chain(parts) | Prefix(parts):
                return node.with_children(self._operands(parts))
            case Call():
                return self._call(node)
        return node.with_children([self.settle(part) for part in node.children])

    def _call(self, call: Call) -> Call:
        if call.function in VARIADIC:
            return call.with_children(self._operands(call.parts))
        kind = basis_of(call)
        takes_levels = makes_levels(call) or (kind is not None and kind.from_response)
        parts = []
        for keyword, part in zip(call.keywords, call.parts, strict=True):
            if call.function == "cut" and not columns_in(part):
                parts.append(self._against(call.parts[0], part))
            elif not (takes_levels or keyword == "by"):
                parts.append(self.numbers(part))
            elif isinstance(part, Chain) and set(part.operators) <= {":", "/"}:
                parts.append(part)  # Crossed or nested levels.
            else:
                parts.append(self.settle(part))
        return call.with_children(parts)

    def _operands(self, parts: Sequence[Node]) -> list[Node]:
        """Return the parts of some arithmetic, where a date may be typed beside another."""
        dated = next((part for part in parts if self._type(part).kind in ("date", "time")), None)
        return [
            self._against(dated, part) if dated and isinstance(part, Text) else self.numbers(part)
            for part in parts
        ]

    def _comparison(self, subject: Node, compared: Node) -> tuple[Node, Node]:
        """Return both sides. ``compared`` is typed values, unless it reads columns."""
        held = self._type(subject)
        if columns_in(compared):
            kinds = {held.kind, self._type(compared).kind}
            if kinds == {"date", "number"}:
                raise DataError(
                    f"{subject.label!r} and {compared.label!r} cannot be compared: one holds "
                    "dates, and the other plain numbers. Store both as dates."
                )
            settle = self.settle if kinds == {"text"} else self.numbers
            return settle(subject), settle(compared)
        if held.kind != "text":
            return self.settle(subject), self._against(subject, compared)
        typed = compared.parts if isinstance(compared, Listing) else (compared,)
        labels = numbered(held.labels)
        means_codes = not any(isinstance(value, Text) or str(value) in labels for value in typed)
        return self.numbers(subject) if means_codes else self.settle(subject), compared

    def _against(self, subject: Node, typed: Node) -> Node:
        """Return a typed value, or a list of them, on the scale of what it is set against."""
        if isinstance(typed, Listing):
            return typed.with_children([self._against(subject, part) for part in typed.parts])
        held = self._type(subject)
        if str(typed).lstrip("+-").lower() == "inf":  # The open end of a band.
            return typed
        text = typed.value.strip() if isinstance(typed, Text) else ""
        if text in numbered(held.labels):
            return Number(numbered(held.labels)[text], str(typed))
        days = _days_since_1970(text, held.zone)
        if held.kind in ("date", "shifted") and days is not None:
            return Moment(days, str(typed))
        if held.kind in ("time", "duration") and (share := _share_of_day(text)) is not None:
            return Moment(share, str(typed))
        if held.kind == "date":
            raise _mismatch(subject, "dates", typed, "Write a date in quotes, as '2024-12-31'.")
        if held.kind == "time" and not (isinstance(typed, Number) and 0 <= typed.value < 1):
            raise _mismatch(subject, "times of day", typed, "Write a time in quotes, as '09:30'.")
        if days is not None and "-" in text:
            remedy = (
                "Store the column as dates, or compare it with a number. In one file or frame, "
                "--date-format '%Y%m%d' reads numbers such as 20241231 as dates."
            )
            raise _mismatch(subject, "plain numbers", typed, remedy)
        return typed

    def _type(self, node: Node) -> _Type:
        match node:
            case Name(name):
                return self._column_type(self.sources.get(name, name))
            case Brackets((part,)) | Prefix((part,), "+"):
                return self._type(part)
            case Call((part,), "I"):
                held = self._type(part)
                return _NUMBER if numbered(held.labels) else held
            case Call(parts, function) if function in VARIADIC:
                dated = (held for held in map(self._type, parts) if held.kind == "date")
                return next(dated, _NUMBER)
            case Call(_, "factor" | "cut"):
                return _Type("text")
            case Chain(parts, ("+" | "-", *_) as signs):
                return self._sum_type(parts, ("+", *signs))
        return _NUMBER

    def _sum_type(self, parts: Sequence[Node], signs: Sequence[str]) -> _Type:
        """Return the type of a sum. Dates that cancel, as in ``end - start``, leave a duration."""
        types = [self._type(part) for part in parts]
        dated = [
            (held, sign)
            for held, sign in zip(types, signs, strict=True)
            if held.kind in ("date", "shifted")
        ]
        if sum(1 if sign == "+" else -1 for _, sign in dated) == 1:
            return _Type("shifted", dated[0][0].zone)
        is_elapsed = dated or any(held.kind in ("time", "duration") for held in types)
        return _Type("duration") if is_elapsed else _NUMBER

    def _column_type(self, name: str) -> _Type:
        series = self.table.frame.get_column(name, default=None)
        if series is None:  # The horizon of --by.
            return _NUMBER
        convention = self.table.convention(name)
        if is_date(series):
            return _Type("date", convention.zone)
        if series.dtype in (pl.Time, pl.Duration):
            return _Type("time" if series.dtype == pl.Time else "duration")
        is_number = not is_text(series) and series.dtype != pl.Null
        return _Type("number" if is_number else "text", labels=convention.labels)


def _mismatch(subject: Node, held: str, typed: Node, remedy: str) -> DataError:
    return DataError(
        f"{subject.label!r} holds {held}, so it cannot be compared with {shorten(str(typed))}. "
        f"{remedy}"
    )


def _days_since_1970(text: str, zone: str | None) -> float | None:
    """Return an ISO date or month, on the zone's clock unless it has an offset; else None.

    >>> _days_since_1970("1970-01", None), _days_since_1970("1970-01-02", "Etc/GMT-6")
    (0.0, 0.75)
    """
    try:
        moment = datetime.fromisoformat(f"{text}-01" if len(text) == len("2024-12") else text)
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=ZoneInfo(zone) if zone else UTC)
        return float(np.asarray(to_column(pl.Series([moment.astimezone(UTC)])))[0])
    except (ValueError, OverflowError):
        return None


def _share_of_day(text: str) -> float | None:
    microseconds: int | None = since_midnight(pl.Series([text]))[0]
    return None if microseconds is None else microseconds / MICROSECONDS_PER_DAY
