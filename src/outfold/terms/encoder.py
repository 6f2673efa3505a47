"""Learning a formula's columns from training rows, and replaying that on other rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from outfold.base.arrays import Integers, Mask, Vector
from outfold.base.errors import DataError, ModelError, list_some
from outfold.base.serialization import Stored
from outfold.data.columns import Factor
from outfold.data.dataset import Dataset, Features
from outfold.solvers.matrices.design import Coded, Design
from outfold.solvers.penalty import Penalty
from outfold.terms.bases import Basis
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import Crossing, Formula, term_label
from outfold.terms.functions import is_random
from outfold.terms.grid import InputGrid, inputs_behind
from outfold.terms.nodes import Call, Name, Node, columns_in
from outfold.terms.term import MOST_PRODUCTS, Term, TermColumns, crossed

INTERCEPT = "(Intercept)"
MOST_COLUMNS = 200_000  # Bounds the memory of any design. A model may set a lower limit.
MOST_RANDOM_LEVELS = 1_000_000  # One random term costs little for each level, so it may have more.


@dataclass(frozen=True, eq=False)
class TermName:
    """The term behind a coefficient: its ``variables``, and in a product its ``part``.

    The intercept has no variables. All the columns of a term share one of these, so they compare
    by identity.
    """

    variables: Crossing
    part: str | None = None

    @cached_property
    def label(self) -> str:
        """The text by which results name the term."""
        label = INTERCEPT if self.is_intercept else term_label(self.variables)
        return label if self.part is None else f"{self.part}: {label}"

    @cached_property
    def short_label(self) -> str:
        """The label without the call that makes it a factor, which its levels already show."""
        match self.variables:
            case (Call(parts=(inner, *_), function=function),) if function == "factor" or (
                function in ("band", "cut") and isinstance(inner, Name)
            ):
                return replace(self, variables=(inner,)).label
        return self.label

    @cached_property
    def columns(self) -> frozenset[str]:
        """The data's columns that it reads."""
        return frozenset(name for variable in self.variables for name in columns_in(variable))

    @property
    def is_intercept(self) -> bool:
        """Whether it is the constant term."""
        return not self.variables

    @property
    def is_interaction(self) -> bool:
        """Whether it crosses variables, as a smooth with a ``by`` does too."""
        return len(crossed(self.variables)) > 1

    @property
    def is_random(self) -> bool:
        """Whether its levels are shrunk to zero."""
        return any(map(is_random, self.variables))


class ColumnNames(NamedTuple):
    """Which design columns are ``named`` (all but the slots for unseen levels), and how.

    ``stable`` columns have a coefficient that means the same whichever rows are trained on.
    """

    named: Mask
    names: tuple[str, ...]
    terms: tuple[TermName, ...]
    levels: tuple[str | None, ...]
    stable: Mask


@dataclass(frozen=True, eq=False)
class Encoded:
    """A formula's columns on some rows."""

    design: Design
    offset: Vector | None


@dataclass(frozen=True, eq=False)
class Encoder(Stored):
    """A formula with what it learned from the training rows: levels, knots and medians."""

    formula: Formula
    terms: tuple[Term, ...]
    for_offsets: dict[Node, Any]

    @classmethod
    def learn(
        cls, formula: Formula, train: Features, known: Mapping[Node, Any] | None = None
    ) -> tuple["Encoder", Encoded]:
        """Return the encoder, and the training rows' columns. ``known`` bases are not relearned."""
        for variables in formula.terms:
            if known or variables not in train.memo:
                train.memo[variables] = Term.learn(variables, Evaluator(train, dict(known or {})))
        terms = tuple(train.memo[variables][0] for variables in formula.terms)
        encoder = cls(formula, terms, dict(known or {}))
        return encoder, encoder.encode(train)

    def encode(self, rows: Features, *, without: Collection[Term] = ()) -> Encoded:
        """Return the columns of any rows. Those of the numeric terms ``without`` are left zero."""
        if not without and (last := rows.memo.get(Encoded)) is not None and last[0] is self:
            return last[1]  # type: ignore[no-any-return]  # The fits of a path share an encoder.

        def columns(term: Term) -> TermColumns | None:
            if term in without:
                return None
            known: tuple[Term, TermColumns] | None = rows.memo.get(term.variables)
            return known[1] if known and known[0] is term else term.columns(Evaluator(rows))

        encoded = self._assemble([columns(term) for term in self.terms], rows)
        if not without:
            rows.memo[Encoded] = self, encoded
        return encoded

    @cached_property
    def spans(self) -> list[slice]:
        """Each term's columns."""
        ends = accumulate((term.width for term in self.terms), initial=int(self.formula.intercept))
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def shift(self) -> Vector:
        """What is taken off each column, to keep the cross-products accurate."""
        shift = np.zeros(len(self.term_of))
        for term, span in zip(self.terms, self.spans, strict=True):
            if term.shifts and self.formula.intercept:
                shift[span] = term.shifts
        return shift

    @cached_property
    def term_of(self) -> Integers:
        """For each column, the position of its term; -1 for the intercept."""
        widths = [term.width for term in self.terms]
        return np.repeat(np.arange(-1, len(widths)), [self.formula.intercept, *widths])

    def penalties(self) -> list[Penalty]:
        """Return the penalties of the smooth and random terms."""
        return [
            replace(penalty, columns=penalty.columns + span.start)
            for term, span in zip(self.terms, self.spans, strict=True)
            for penalty in term.penalties()
        ]

    @cached_property
    def random_columns(self) -> Mask:
        """The columns of the random terms."""
        is_random = [bool(self.formula.penalised) and term.is_random for term in self.terms]
        return np.array([*is_random, False])[self.term_of]

    @cached_property
    def layout(self) -> ColumnNames:
        """The names of the columns."""
        formula = self.formula
        labels: list[tuple[str, str | None]] = [(INTERCEPT, None)] * formula.intercept
        labels += [label for term in self.terms for label in term.names()]
        named = np.array([bool(name) for name, _ in labels], dtype=bool)
        term_of, terms = self.term_of[named], [*map(TermName, formula.terms), TermName(())]
        moving = set(formula.from_rows)
        bases = [set(term) for term in formula.terms if moving.intersection(term)]
        stable = [
            not any(basis.issuperset(term) for basis in bases) for term in (*formula.terms, ())
        ]
        return ColumnNames(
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

    def _assemble(self, terms: Sequence[TermColumns | None], rows: Features) -> Encoded:
        """Return the terms' columns as one design, with the sum of the offsets."""
        intercept = self.formula.intercept
        width, dense, dense_columns, shifts, coded = int(intercept), [], [], list[float](), []
        for term, columns in zip(self.terms, terms, strict=True):
            if columns is None:
                width += term.width
                continue
            slots, products = columns
            shifts += term.shifts
            for values in products:
                if slots is not None:
                    coded.append(Coded(width, term.slots, slots, values))
                    width += coded[-1].width
                elif values is not None:
                    dense.append(values)
                    dense_columns.append(width)
                    width += 1
        shift = np.array(shifts, dtype=np.float64) * intercept
        positions = np.array(dense_columns, dtype=np.intp)
        design = Design(len(rows), width, intercept, tuple(dense), positions, shift, tuple(coded))
        evaluator = Evaluator(rows, self.for_offsets)
        offsets = [evaluator.finite_numbers(offset) for offset in self.formula.offsets]
        return Encoded(design, reduce(np.add, offsets) if offsets else None)


def check_width(formula: Formula, features: Features, limit: int = MOST_COLUMNS) -> None:
    """Refuse an id taken in by ``.``, or more columns than ``limit``, before any are made."""
    for name in formula.dotted.intersection(formula.columns):
        column = features.columns[name]
        if isinstance(column, Factor) and len(column.levels) > min(
            max(len(column) / 2, 20), 10_000
        ):
            held = np.count_nonzero(np.bincount(column.codes))
            raise DataError(
                f"'.' takes in {name!r}, which looks like an id: it has {held:,} "
                f"levels in {len(column):,} rows ({list_some(column.levels, 3)}). "
                f"Write '. - {Name(name)}', or make it the --group."
            )
    widths = term_widths(formula, features)
    random_widths = [
        width
        for width, term in zip(widths, formula.terms, strict=True)
        if is_random(term[0]) and len(term) == 1
    ]
    widest_random = max(random_widths, default=0)
    if widest_random > MOST_RANDOM_LEVELS + 1:
        raise ModelError(
            f"{formula.labels[widths.index(widest_random)]} has {widest_random - 1:,} levels, and "
            f"the limit is {MOST_RANDOM_LEVELS:,}. Use credibility() for it."
        )
    # The largest random term is eliminated, so it costs little.
    if random_widths and formula.intercept:
        widths[widths.index(widest_random)] = 0
    if (total := sum(widths) + formula.intercept) > limit:
        widest = max(widths)
        remedy = (
            f"{formula.labels[widths.index(widest)]} alone has {widest - 1:,}: merge its "
            "levels or, for a number or two classes, use credibility() or band() for it."
        )
        raise ModelError(
            f"The formula has {total:,} columns, and the limit for this model is "
            f"{limit:,}. {remedy if widest > MOST_PRODUCTS else 'Use lasso() or screen().'}"
        )
    Encoder.learn(formula.with_terms(()), features)  # Its offsets must be defined too.


def term_widths(formula: Formula, features: Features) -> list[int]:
    """Return each term's number of columns, without making those that differ by fold."""
    changing = set(formula.changing_variables())
    return [_term_width(variables, changing, features) for variables in formula.terms]


def _term_width(variables: Crossing, changing: set[Node], features: Features) -> int:
    if changing.isdisjoint(variables) or not any(map(columns_in, variables)):
        if variables not in features.memo:
            features.memo[variables] = Term.learn(variables, Evaluator(features))
        return int(features.memo[variables][0].width)
    # Each fold makes its own columns for such a term, so a few rows are enough to count them.
    grid = InputGrid.of(inputs_behind(crossed(variables), features.incomplete), features)
    learned = grid.learn(crossed(variables), np.bincount(grid.codes(features)).astype(np.float64))
    return Term.learn(variables, grid.evaluator(learned, grid.few_points()))[0].width


@dataclass(frozen=True, eq=False)
class LearnedColumns(Stored):
    """``learned`` has the basis of each of the ``calls``, and any median that their inputs need.

    Each call gives a column that is named by its text.
    """

    calls: tuple[Call, ...] = ()
    learned: dict[Node, Any] = field(default_factory=dict)

    def with_basis(self, call: Call, basis: Basis) -> "LearnedColumns":
        """Return the columns with one added or replaced."""
        return LearnedColumns(
            tuple(dict.fromkeys((*self.calls, call))), {**self.learned, call: basis}
        )

    def source(self, variable: Node) -> Node:
        """Return the call behind a variable that names one of these columns, or else itself."""
        return next((call for call in self.calls if Name(call.label) == variable), variable)

    def apply(self, rows: Features) -> Features:
        """Return the rows with the columns added."""
        if not self.calls:
            return rows
        evaluator = Evaluator(rows, dict(self.learned))
        return rows.with_columns({call.label: evaluator.column(call) for call in self.calls})

    def __call__(self, data: Dataset) -> Dataset:
        return replace(data, features=self.apply(data.features))
