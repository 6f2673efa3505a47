"""Learning a formula's columns from training rows, and replaying that on other rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from outfold.arrays import Integers, Mask, Vector
from outfold.data.columns import Factor
from outfold.data.dataset import Features
from outfold.data.prepare import LARGEST_VALUE
from outfold.errors import DataError, ModelError, list_some
from outfold.solvers.design import Coded, Design
from outfold.solvers.least_squares import typical_value
from outfold.terms.evaluate import Evaluator, Value
from outfold.terms.formula import Formula, Term, is_condition, term_label
from outfold.terms.nodes import Name, Node, columns_in

INTERCEPT = "(Intercept)"
MOST_COLUMNS = 200_000
_MOST_COMBINATIONS = 20_000_000
_MOST_PRODUCTS = 2_000


@dataclass(frozen=True, eq=False)
class _Levels:
    """The combinations of levels seen in training, each with a slot. The last slot is for others.

    Combinations with a first level come last, so that dropping aliased columns gives R's coding.
    """

    levels: tuple[tuple[str, ...], ...]
    seen: Integers
    slot_of: Integers

    @classmethod
    def learn(cls, factors: Sequence[Factor], label: str) -> "_Levels":
        shape = [len(factor.levels) for factor in factors]
        if prod(shape) > _MOST_COMBINATIONS:
            raise ModelError(
                f"{label} has {prod(shape):,} combinations of levels, and the limit is "
                f"{_MOST_COMBINATIONS:,}. Cross fewer factors, or band them first."
            )
        present = np.zeros(prod(shape), dtype=bool)
        present[_keys([factor.codes for factor in factors], shape)] = True
        seen = np.flatnonzero(present)
        firsts = sum(codes == codes.min() for codes in np.unravel_index(seen, shape))
        seen = seen[np.argsort(firsts, kind="stable")]
        slot_of = np.full(len(present) + 1, len(seen), dtype=np.min_scalar_type(len(seen)))
        slot_of[seen] = np.arange(len(seen))
        return cls(tuple(factor.levels for factor in factors), seen, slot_of)

    def slots(self, factors: Sequence[Factor]) -> Integers:
        codes, new = [], np.zeros(1, dtype=bool)
        for factor, levels in zip(factors, self.levels, strict=True):
            if factor.levels == levels:
                codes.append(factor.codes)
                continue
            position = {level: code for code, level in enumerate(levels)}
            codes.append(np.array([position.get(own, -1) for own in factor.levels])[factor.codes])
            new = new | (codes[-1] < 0)
        keys = _keys(codes, [len(levels) for levels in self.levels])
        return self.slot_of.take(np.where(new, -1, keys) if new.any() else keys)

    def labels(self) -> list[tuple[str, ...]]:
        codes = np.unravel_index(self.seen, [len(levels) for levels in self.levels])
        named = ([own[c] for c in column] for own, column in zip(self.levels, codes, strict=True))
        return list(zip(*named, strict=True))


def _keys(codes: Sequence[Integers], shape: Sequence[int]) -> Integers:
    keys = codes[0]
    for column, size in zip(codes[1:], shape[1:], strict=True):
        keys = keys.astype(np.int64) * size + column
    return keys


class _Columns(NamedTuple):
    """One term on some rows: its slots if it has a factor, times each of its numeric products."""

    slots: Integers | None
    products: list[Vector | None]


@dataclass(frozen=True, eq=False)
class _TermCoding:
    term: Term
    learned: dict[Node, Any]
    levels: _Levels | None
    widths: tuple[int | None, ...]  # For each variable: None for a factor, 0 for one column.
    shifts: tuple[float, ...]

    def columns(self, values: Sequence[Value]) -> _Columns:
        for variable, value, width in zip(self.term, values, self.widths, strict=True):
            if isinstance(value, Factor) != (width is None):
                raise DataError(
                    f"{variable.label!r} held {'text' if width is None else 'numbers'} when the "
                    "model was fitted, and does not now. Correct the column."
                )
        factors = [value for value in values if isinstance(value, Factor)]
        return _Columns(
            self.levels.slots(factors) if self.levels else None, _products(self.term, values)
        )

    def names(self) -> list[tuple[str, str | None]]:
        """Return each column's name and level; the slot for unseen levels has no name."""
        names: list[tuple[str, str | None]] = []
        for numbers in product(*(range(1, (width or 1) + 1) for width in self.widths)):
            for cell in self.levels.labels() if self.levels else [()]:
                levels = iter(cell)
                tags = [
                    f"[{next(levels)}]" if width is None else f"[{number}]" if width else ""
                    for width, number in zip(self.widths, numbers, strict=True)
                ]
                name = ":".join(v.label + tag for v, tag in zip(self.term, tags, strict=True))
                names.append((name, ":".join(cell) if cell else None))
            names += [("", None)] if self.levels else []
        return names


def _products(term: Term, values: Sequence[Value]) -> list[Vector | None]:
    numeric = [[v] if v.ndim == 1 else list(v) for v in values if not isinstance(v, Factor)]
    if len(numeric) < 2:
        return [*numeric[0]] if numeric else [None]
    with np.errstate(over="ignore", invalid="ignore"):
        products = [reduce(np.multiply, parts) for parts in product(*numeric)]
    if not all(np.abs(own).max(initial=0) <= LARGEST_VALUE for own in products):
        raise DataError(f"{term_label(term)} exceeds {LARGEST_VALUE:g}. Rescale its columns.")
    return [*products]


def _values(term: Term, evaluator: Evaluator) -> list[Value]:
    values = [evaluator.variable(variable) for variable in term]
    for i, variable in enumerate(term if len(term) > 1 else ()):
        if is_condition(variable):  # As in R, a condition interacts as a factor.
            values[i] = Factor(np.asarray(values[i]).astype(np.int32), ("false", "true"))
    return values


def _learn_term(
    term: Term, features: Features, given: Mapping[Node, Any]
) -> tuple[_TermCoding, _Columns]:
    if not given and (known := features.memo.get(term)) is not None:
        return known  # type: ignore[no-any-return]
    evaluator = Evaluator(features, dict(given))
    values = _values(term, evaluator)
    factors = [value for value in values if isinstance(value, Factor)]
    widths = tuple(None if isinstance(v, Factor) else len(v) * (v.ndim - 1) for v in values)
    if (count := prod(width or 1 for width in widths)) > min(_MOST_PRODUCTS, 2e9 / len(features)):
        raise ModelError(
            f"{term_label(term)} has {count:,} numeric columns, and the limit for a term is "
            f"{_MOST_PRODUCTS:,}, or 16 GB. Use fewer degrees of freedom."
        )
    levels = _Levels.learn(factors, term_label(term)) if factors else None
    columns = _Columns(levels.slots(factors) if levels else None, _products(term, values))
    shifts = () if levels else tuple(typical_value(p) for p in columns.products if p is not None)
    features.memo[term] = _TermCoding(term, evaluator.learned, levels, widths, shifts), columns
    return features.memo[term]  # type: ignore[no-any-return]


class Layout(NamedTuple):
    """Which design columns are ``named`` (all but the slots for unseen levels), and how.

    ``stable`` columns have a coefficient that means the same whichever rows are trained on.
    """

    named: Mask
    names: tuple[str, ...]
    terms: tuple[str, ...]
    levels: tuple[str | None, ...]
    stable: Mask


@dataclass(frozen=True, eq=False)
class Encoded:
    """A formula's columns on some rows."""

    design: Design
    offset: Vector | None


@dataclass(frozen=True, eq=False)
class Encoder:
    """A formula with what it learned from the training rows: levels, knots and medians."""

    formula: Formula
    _codings: tuple[_TermCoding, ...]
    _offset_state: dict[Node, Any]

    @classmethod
    def learn(
        cls, formula: Formula, train: Features, known: Mapping[Node, Any] | None = None
    ) -> tuple["Encoder", Encoded]:
        """Return the encoder, and the training rows' columns. ``known`` bases are not relearned."""
        learned = [_learn_term(term, train, known or {}) for term in formula.terms]
        encoder = cls(formula, tuple(coding for coding, _ in learned), dict(known or {}))
        return encoder, encoder._assemble([columns for _, columns in learned], train)

    def encode(self, rows: Features) -> Encoded:
        """Return the columns of any rows."""
        if (last := rows.memo.get(Encoded)) is not None and last[0] is self:
            return last[1]  # type: ignore[no-any-return]  # The fits of a path share an encoder.

        def columns(coding: _TermCoding) -> _Columns:
            known = rows.memo.get(coding.term)
            if known is not None and known[0] is coding:
                return known[1]  # type: ignore[no-any-return]
            return coding.columns(_values(coding.term, Evaluator(rows, dict(coding.learned))))

        encoded = self._assemble([columns(coding) for coding in self._codings], rows)
        rows.memo[Encoded] = self, encoded
        return encoded

    @cached_property
    def term_of(self) -> Integers:
        """For each column, the position of its term; -1 for the intercept."""
        widths = [
            prod(w or 1 for w in c.widths) * (len(c.levels.seen) + 1 if c.levels else 1)
            for c in self._codings
        ]
        return np.repeat(np.arange(-1, len(widths)), [self.formula.intercept, *widths])

    @cached_property
    def layout(self) -> Layout:
        """The names of the columns."""
        formula = self.formula
        labels: list[tuple[str, str | None]] = [(INTERCEPT, None)] * formula.intercept
        labels += [label for coding in self._codings for label in coding.names()]
        named = np.array([bool(name) for name, _ in labels], dtype=bool)
        term_of, terms = self.term_of[named], [*formula.labels, INTERCEPT]
        moving = set(formula.from_rows)
        bases = [set(term) for term in formula.terms if moving.intersection(term)]
        stable = [
            not any(basis.issuperset(term) for basis in bases) for term in (*formula.terms, ())
        ]
        return Layout(
            named,
            tuple(name for name, _ in labels if name),
            tuple(terms[term] for term in term_of),
            tuple(level for name, level in labels if name),
            np.array(stable)[term_of],
        )

    def columns_behind(self, column: int) -> tuple[str, ...]:
        """Return the data's columns from which a design column is made."""
        term = self.formula.terms[self.term_of[column]] if self.term_of[column] >= 0 else ()
        return tuple(dict.fromkeys(name for variable in term for name in columns_in(variable)))

    def _assemble(self, terms: Sequence[_Columns], rows: Features) -> Encoded:
        intercept = self.formula.intercept
        width, dense, places, shifts, coded = int(intercept), [], [], list[float](), []
        for coding, (slots, products) in zip(self._codings, terms, strict=True):
            shifts += coding.shifts
            for values in products:
                if slots is not None and coding.levels is not None:
                    coded.append(Coded(width, len(coding.levels.seen) + 1, slots, values))
                    width += coded[-1].width
                elif values is not None:
                    dense.append(values)
                    places.append(width)
                    width += 1
        shift = np.array(shifts, dtype=np.float64) * intercept
        at = np.array(places, dtype=np.intp)
        design = Design(len(rows), width, intercept, tuple(dense), at, shift, tuple(coded))
        evaluator = Evaluator(rows, self._offset_state)
        offsets = [evaluator.finite_numbers(offset) for offset in self.formula.offsets]
        return Encoded(design, reduce(np.add, offsets) if offsets else None)


def check_width(formula: Formula, features: Features, limit: int = MOST_COLUMNS) -> None:
    """Refuse an id taken in by ``.``, or more columns than ``limit``, before any are made."""
    for name in formula.dotted.intersection(formula.columns):
        column = features.columns[name]
        if isinstance(column, Factor) and len(column.levels) > min(
            max(len(column) / 2, 20), 10_000
        ):
            raise DataError(
                f"'.' takes in {name!r}, which looks like an id: it has {len(column.levels):,} "
                f"levels in {len(column):,} rows ({list_some(column.levels, 3)}). "
                f"Write '. - {Name(name)}', or make it the --group."
            )
    encoder, encoded = Encoder.learn(formula, features)
    if encoded.design.width > limit:
        widest = np.bincount(encoder.term_of + 1)[1:]
        term = term_label(formula.terms[int(widest.argmax())])
        remedy = f"{term} alone has {widest.max() - 1:,}: use credibility() or band() for it."
        raise ModelError(
            f"The formula has {encoded.design.width:,} columns, and the limit for this model is "
            f"{limit:,}. {remedy if widest.max() > _MOST_PRODUCTS else 'Use lasso() or screen().'}"
        )
