"""Computing a checked expression on some rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.base.errors import DataError, FitError, ModelError, list_some, shorten
from outfold.data.columns import Column, Factor, as_factor, rank_values
from outfold.data.dataset import Features
from outfold.data.prepare import LARGEST_VALUE
from outfold.data.row_names import describe_rows
from outfold.data.value_labels import as_numbers
from outfold.options.checks import real_number
from outfold.terms.bases import Basis, Value, quantiles
from outfold.terms.conditions import COMPARISONS, compare, cut_at_breaks
from outfold.terms.functions import BASES, ELEMENTWISE, inputs_of, level_parts, options_of
from outfold.terms.lookup import Lookup
from outfold.terms.nodes import Brackets, Call, Chain, Codes, Listing, Name, Node, Number, Prefix


class UndefinedError(DataError):
    """A model has no value in these ``rows`` of the input. ``fault`` says why, as a clause."""

    fault: str
    rows: Integers


def _both(first: Vector, second: Vector) -> Vector:
    """Return the conjunction, which is false if either side is, though the other be unknown."""
    return np.where((first == 0) | (second == 0), 0.0, np.abs(np.sign(first) * np.sign(second)))


def _negation(condition: Vector) -> Vector:
    return np.asarray(1 - np.abs(np.sign(condition)))


def _either(first: Vector, second: Vector) -> Vector:
    return _negation(_both(_negation(first), _negation(second)))


_BINARY: dict[str, Callable[[Vector, Vector], Vector]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "&": _both,
    "|": _either,
}


def factor_with_gaps(column: Column) -> Factor:
    """Return the column with each distinct value as a level, and NaN as missing."""
    if isinstance(column, Factor):
        return column
    known = ~np.isnan(column)
    factor, codes = as_factor(column[known]), np.full(len(column), -1)
    codes[known] = factor.codes
    return Factor(codes, factor.levels)


def combine_levels(first: Factor, second: Factor) -> Factor:
    """Return a level for each combination that some row holds.

    >>> combine_levels(Factor(np.arange(2), ("a", "b")), Factor(np.arange(2), ("x", "y"))).levels
    ('a:x', 'b:y')
    """
    count = len(second.levels)
    keys, codes = rank_values(first.codes.astype(np.int64) * count + second.codes)
    pairs = (divmod(int(key), count) for key in keys)
    return Factor(
        codes, tuple(f"{first.levels[left]}:{second.levels[right]}" for left, right in pairs)
    )


def _with_colons_quoted(factor: Factor) -> Factor:
    """Return the factor with labels that stay distinct when they are joined by colons."""
    labels = (repr(level) if ":" in level else level for level in factor.levels)
    return Factor(factor.codes, tuple(labels))


@dataclass
class Evaluator:
    """Evaluates on ``features``. What is learned from rows is learned once, into ``learned``.

    The rows may be distinct points that stand for so many ``counts`` of training rows, and at
    which some expressions' values are ``given``.
    """

    features: Features
    learned: dict[Node, Any] = field(default_factory=dict)
    counts: Vector | None = None
    given: Mapping[Node, Column] = field(default_factory=dict)

    def variable(self, node: Node) -> Value:
        """Return the value of one variable of a formula, refusing any that is not finite."""
        if isinstance(node, Name):
            return self._column(node)
        with np.errstate(all="ignore"):
            value = self.value(node)
        if not isinstance(value, Factor):
            self._require_finite(node, value)
        return value

    def value(self, node: Node) -> Value:
        """Return the value of an expression. A condition is 1, 0, or NaN where it is unknown."""
        if self.given and node in self.given:
            return self.given[node]
        match node:
            case Name():
                return self._column(node)
            case Number(number):
                return np.full(len(self.features), number, dtype=np.float64)
            case Codes((part,), labels):
                return as_numbers(as_factor(self.column(part)), labels)
            case Lookup(parts):
                return node.values([self.features.columns[part.label] for part in parts])
            case Brackets((part,)) | Prefix((part,), "+"):
                return self.value(part)
            case Prefix((part,), sign):
                return _negation(self.numbers(part)) if sign == "!" else -self.numbers(part)
            case Chain(parts, operators):
                return self._chain(parts, operators)
            case Call():
                return self._call(node)
        raise ModelError(
            f"{shorten(str(node))} is not a column or a number. Use `backticks` for names."
        )

    def numbers(self, node: Node) -> Vector:
        """Return the value of an expression that must be one column of numbers."""
        value = self.value(node)
        if isinstance(value, Factor):
            raise DataError(
                f"{node.label!r} holds text ({list_some(value.levels)}) where numbers are needed. "
                "Use it as a term of its own, or compare it with a quoted level."
            )
        if value.ndim != 1:
            raise ModelError(f"{node} gives several columns, so it must be a term of its own.")
        return value

    def finite_numbers(self, node: Node) -> Vector:
        """Return the value of an expression that must be one column of finite numbers."""
        with np.errstate(all="ignore"):
            value = self.numbers(node)
        self._require_finite(node, value)
        return value

    def _column(self, node: Name) -> Column:
        """Return a column, with any gaps in numbers filled by the training rows' median."""
        column = self.features.columns[node.name]
        if isinstance(column, Factor) or node.name not in self.features.incomplete:
            return column
        missing = np.isnan(column)
        if node not in self.learned:
            (known,), counts = self._training([column], ~missing)
            # With nothing to go by, 1 is a constant that log and division accept.
            median = quantiles(np.asarray(known), counts, np.array([0.5]))[0] if len(known) else 1.0
            self.learned[node] = float(median)
        return np.where(missing, self.learned[node], column)

    def _training(
        self, columns: Sequence[Column], among: Mask | None = None
    ) -> tuple[list[Column], Vector | None]:
        """Return the columns at the training rows, and how many rows each stands for."""
        if self.counts is not None:
            among = self.counts > 0 if among is None else among & (self.counts > 0)
        if among is None:
            return list(columns), None
        counts = None if self.counts is None else self.counts[among]
        return [column[among] for column in columns], counts

    def _require_finite(self, node: Node, value: Matrix) -> None:
        if not (is_finite := np.abs(value) <= LARGEST_VALUE).all():
            undefined = ~np.atleast_2d(is_finite).all(axis=0)
            rows = self.features.rows[undefined]
            error = UndefinedError(
                f"{shorten(node.label)} is infinite or undefined in "
                f"{describe_rows(rows, np.atleast_2d(value)[0, undefined])}. Keep "
                "its argument in range, as log(pmax(x, 0.01)) does, or leave those rows out "
                "with a condition such as --where 'x > 0'."
            )
            error.fault, error.rows = f"{shorten(node.label)} is infinite or undefined", rows
            raise error

    def _chain(self, parts: tuple[Node, ...], operators: tuple[str, ...]) -> Vector:
        if operators[0] == "in":
            if not (isinstance(parts[1], Listing) and parts[1].parts):
                raise ModelError(f"{parts[0]} in {parts[1]} needs a list, as in ['a', 'b'].")
            matches = (compare(self, parts[0], "==", level) for level in parts[1].parts)
            return reduce(np.maximum, matches)
        if operators[0] in COMPARISONS:
            return compare(self, parts[0], operators[0], parts[1])
        total = self.numbers(parts[0])
        for sign, part in zip(operators, parts[1:], strict=True):
            total = _BINARY[sign](total, self.numbers(part))
        return total

    def _call(self, call: Call) -> Value:
        name, argument = call.function, call.parts[0]
        if name in ("pmin", "pmax"):
            return reduce(
                np.minimum if name == "pmin" else np.maximum, map(self.numbers, call.parts)
            )
        if name == "I":
            return self.value(argument)
        if name == "factor":
            return self._factor(argument)
        if name in BASES:
            inputs = self._basis_inputs(call)
            basis: Basis = self.learned[call]
            return basis(*inputs)
        x, options = self.numbers(argument), options_of(call)
        if name in ELEMENTWISE:
            return np.asarray(ELEMENTWISE[name](x))
        if name == "log":
            base = real_number(options.get("base", np.e), f"The base of {call}", 1e-300)
            return np.asarray(np.log(x) / np.log(base))
        self._require_finite(argument, x)
        return cut_at_breaks(self, call, x)

    def column(self, node: Node) -> Column:
        """Return an expression that must be a factor or one column of finite numbers."""
        value = self.variable(node)
        return value if isinstance(value, Factor) or value.ndim == 1 else self.numbers(node)

    def learn(self, node: Node) -> None:
        """Learn what an expression needs, without making the columns of an outermost basis."""
        if isinstance(node, Call) and node.function in BASES:
            self._basis_inputs(node)
        else:
            self.variable(node)

    def _basis_inputs(self, call: Call) -> list[Column]:
        """Return a basis's inputs, first learning the basis from them if it is not yet known."""
        kind, nodes = BASES[call.function], inputs_of(call)
        inputs = [self.column(node) for node in nodes]
        for node, column in zip(nodes, inputs, strict=True):
            if isinstance(column, Factor) and not (kind.takes_levels or kind.from_response):
                self.numbers(node)  # It refuses text.
        if call not in self.learned:
            try:
                self.learned[call] = kind.learn(call, *self._training(inputs))
            except FitError as error:
                named = " or ".join(repr(node.label) for node in nodes)
                raise FitError(f"In {call}, {named} {error}") from None
        return inputs

    def _factor(self, argument: Node) -> Factor:
        if len(parts := level_parts(argument)) > 1:
            return reduce(combine_levels, map(_with_colons_quoted, map(self._factor, parts)))
        if isinstance(argument, Name) and argument.name in self.features.incomplete:
            return factor_with_gaps(self.features.columns[argument.name]).with_missing_level()
        value = self.value(argument)
        return value if isinstance(value, Factor) else as_factor(self.finite_numbers(argument))
