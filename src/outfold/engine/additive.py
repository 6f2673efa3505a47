"""A fitted model as a sum of terms, whatever wraps it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.data.columns import Column
from outfold.data.dataset import Features
from outfold.data.prepare import fill_columns, missing_flag
from outfold.solvers.objective import Link
from outfold.solvers.solution import Solution
from outfold.terms.encoder import Encoder, LearnedColumns
from outfold.terms.evaluate import Evaluator
from outfold.terms.lookup import Lookup
from outfold.terms.nodes import Call, Name, Node, columns_in
from outfold.terms.term import Term, TermColumns, crossed

_NEGLIGIBLE_SHARE = 1e-9  # Less of a direction than this, in idle terms, is rounding error.
_ON_BOUNDARY = 1e-6  # A row this near a separating plane is on it, and has a finite prediction.


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    """One linear predictor, after the columns that were ``learned`` from the response.

    It counts ``multiplier`` times in the whole. ``name`` says which part of a product it is.
    """

    encoder: Encoder
    solution: Solution
    learned: tuple[LearnedColumns, ...] = ()
    multiplier: float = 1.0
    name: str = ""

    def source(self, variable: Node) -> Node:
        """Return a variable as it was typed."""
        for columns in self.learned:
            variable = columns.source(variable)
        return variable

    def with_learned(self, rows: Features, calls: Sequence[Node] | None = None) -> Features:
        """Return the rows with the learned columns, or only those of some ``calls``."""
        for columns in self.learned:
            wanted = tuple(call for call in columns.calls if calls is None or call in calls)
            rows = replace(columns, calls=wanted).apply(rows)
        return rows


@dataclass(frozen=True, eq=False)
class Summand:
    """A term of one ``part``, with the ``span`` of its coefficients; or an offset.

    ``variables`` are as they were typed, and ``columns`` are those of the data that they read.
    """

    part: LinearPredictor
    term: Term | Node
    span: slice
    label: str
    variables: tuple[Node, ...]
    columns: tuple[str, ...]

    @property
    def is_learned(self) -> bool:
        """Whether its own columns were learned from the response."""
        return self.stands_alone or any(
            call in self.variables for columns in self.part.learned for call in columns.calls
        )

    @property
    def stands_alone(self) -> bool:
        """Whether it can be read without narrower terms, since it holds none of their effect."""
        return isinstance(self.term, Lookup)

    @property
    def is_flag(self) -> bool:
        """Whether it only marks the rows in which a column was filled."""
        return self.variables == tuple(Name(missing_flag(name)) for name in self.columns[:1])

    @cached_property
    def is_idle(self) -> bool:
        """Whether selection, a penalty or aliasing has left it with no effect."""
        if not isinstance(self.term, Term) or self.is_learned:
            return False
        solution = self.part.solution
        return not any(
            vector[self.span].any() for vector in (solution.coefficients, *solution.limits)
        )

    @cached_property
    def state(self) -> dict[Node, Any]:
        """The bases and medians that it learned."""
        known = self.part.encoder.for_offsets
        state = dict(self.term.learned if isinstance(self.term, Term) else known)
        for columns in self.part.learned:
            state |= columns.learned
        return state

    def at(self, rows: Features) -> TermColumns:
        """Return its columns on some rows. An offset has one, whose coefficient is 1."""
        rows = self.part.with_learned(rows, self.variables)
        if isinstance(self.term, Term):
            return self.term.columns(Evaluator(rows))
        evaluator = Evaluator(rows, dict(self.part.encoder.for_offsets))
        return TermColumns(None, [evaluator.finite_numbers(self.term)])

    def moves(self, columns: TermColumns, coefficients: Vector) -> Vector:
        """Return its columns times its share of some coefficients. An offset has no share."""
        if not isinstance(self.term, Term):
            return np.zeros(1)
        by_product = coefficients[self.span].reshape(-1, self.term.slots)
        slots = 0 if columns.slots is None else columns.slots
        pairs = zip(by_product, columns.products, strict=True)
        return np.asarray(
            sum(effects[slots] * (1 if product is None else product) for effects, product in pairs)
        )

    def values(self, columns: TermColumns) -> Vector:
        """Return what its columns add to the whole."""
        if not isinstance(self.term, Term):
            return np.asarray(columns.products[0], dtype=np.float64) * self.part.multiplier
        return self.moves(columns, self.part.solution.coefficients) * self.part.multiplier


@dataclass(frozen=True, eq=False)
class Additive:
    """A model that predicts ``factor * inverse link(constant + its parts) + added``.

    ``link`` may also be ``log1p``, or ``root`` for a square root that stops at zero. ``filled``
    names the numeric columns whose gaps it fills.
    """

    parts: tuple[LinearPredictor, ...]
    link: str
    constant: float = 0.0
    factor: float = 1.0
    added: float = 0.0
    filled: frozenset[str] = frozenset()
    count_constant: float | None = None
    """The share of the ``constant`` that belongs to the count, if this is a count times a size."""

    @cached_property
    def summands(self) -> list[Summand]:
        """Every term and offset."""
        return [summand for part in self.parts for summand in self._summands_of(part)]

    @cached_property
    def active(self) -> list[Summand]:
        """The summands that read a column, and have an effect."""
        return [summand for summand in self.summands if summand.columns and not summand.is_idle]

    @cached_property
    def by_column(self) -> dict[str, list[Summand]]:
        """The active summands that read each column."""
        readers: dict[str, list[Summand]] = {}
        for summand in self.active:
            for column in summand.columns:
                readers.setdefault(column, []).append(summand)
        return readers

    @cached_property
    def undetermined(self) -> dict[LinearPredictor, Matrix]:
        """Each part's directions that the training rows leave open, once idle terms are dropped."""
        directions = {}
        for part in self.parts:
            solution = part.solution
            is_idle = np.zeros(len(solution.coefficients), dtype=bool)
            for summand in self.summands:
                if summand.part is part and summand.is_idle:
                    is_idle[summand.span] = True
            unknown = np.empty((0, len(is_idle))) if solution.unknown is None else solution.unknown
            sizes = np.abs(unknown).reshape(-1, len(is_idle))
            directions[part] = unknown[sizes @ is_idle <= _NEGLIGIBLE_SHARE * sizes.sum(axis=1)]
        return directions

    def reading(self, columns: Sequence[str]) -> list[Summand]:
        """Return the active summands that read any of the columns."""
        return list(
            dict.fromkeys(summand for name in columns for summand in self.by_column.get(name, ()))
        )

    def shown_on(self, columns: Sequence[str]) -> list[Summand]:
        """Return the summands in a profile of the columns. One that stands alone has its own."""
        readers = self.reading(columns)
        alike = [summand for summand in readers if set(summand.columns) == set(columns)]
        if len(columns) > 1 and all(summand.stands_alone for summand in alike or readers):
            return alike
        return [
            summand
            for summand in readers
            if not summand.stands_alone or set(summand.columns) <= set(columns)
        ]

    def _summands_of(self, part: LinearPredictor) -> Iterator[Summand]:
        encoder, flagged = part.encoder, {missing_flag(name): name for name in self.filled}

        def summand(term: Term | Node, span: slice, label: str, nodes: Sequence[Node]) -> Summand:
            variables = tuple(map(part.source, nodes))
            names = (flagged.get(name, name) for node in variables for name in columns_in(node))
            return Summand(part, term, span, label, variables, tuple(dict.fromkeys(names)))

        for term, span in zip(encoder.terms, encoder.spans, strict=True):
            yield summand(term, span, term.label, crossed(term.variables))
        for offset in encoder.formula.offsets:
            is_typed = part.source(offset) is offset and not isinstance(offset, Lookup)
            label = Call.of("offset", offset).label if is_typed else offset.label
            yield summand(offset, slice(0), label, [offset])

    def rows(self, columns: Mapping[str, Column]) -> Features:
        """Return some columns of the data as the model reads them."""
        return features_of(columns, self.filled)

    def predictor_at(self, point: Mapping[str, Column]) -> float:
        """Return the sum inside the inverse link for one row, which needs no idle term's column."""
        total = self.constant
        for part in self.parts:
            solution, intercept = part.solution, part.encoder.formula.intercept
            fixed = -part.encoder.shift
            fixed[:intercept] = 1
            total += part.multiplier * float(fixed @ solution.coefficients)
            sides = [float(fixed @ direction) for direction in solution.limits]
            for summand in self.summands:
                if summand.part is not part or summand.is_idle:
                    continue
                columns = summand.at(self.rows({name: point[name] for name in summand.columns}))
                total += summand.values(columns).item()
                for limit, direction in enumerate(solution.limits):
                    sides[limit] += summand.moves(columns, direction).item()
            total += next(
                (math.copysign(math.inf, side) for side in sides if abs(side) > _ON_BOUNDARY), 0
            )
        return total

    def scaled(self, factor: float) -> "Additive":
        """Return the model with its predictions multiplied."""
        if self.link == "log":
            return replace(
                self, constant=self.constant + (math.log(factor) if factor > 0 else -math.inf)
            )
        if self.link != "identity":
            return replace(self, factor=self.factor * factor, added=self.added * factor)
        return self.mapped(0.0, factor)

    def mapped(self, shift: float, slope: float) -> "Additive":
        """Return the model with ``shift + slope * sum`` inside its inverse link."""
        parts = tuple(replace(part, multiplier=part.multiplier * slope) for part in self.parts)
        count = self.count_constant if slope == 1 else None  # A power of a count is no count.
        constant = shift + self.constant * slope
        return replace(self, parts=parts, constant=constant, count_constant=count)

    def after(self, learned: LearnedColumns) -> "Additive":
        """Return the model that first makes the ``learned`` columns, and then reads them."""
        parts = tuple(replace(part, learned=(learned, *part.learned)) for part in self.parts)
        return replace(self, parts=parts)

    @property
    def is_plain(self) -> bool:
        """Whether it predicts the inverse link of its sum, and nothing more."""
        return self.factor == 1 and not self.added


def inverse_link(link: str, totals: Vector) -> Vector:
    """Return the means for sums on the scale of an ``Additive``'s link."""
    if link in ("log1p", "root"):
        return np.expm1(totals) if link == "log1p" else np.maximum(totals, 0) ** 2
    return Link(link).mean(totals)


def features_of(columns: Mapping[str, Column], filled: frozenset[str]) -> Features:
    """Return the columns as rows, with a flag for each numeric column that is ``filled``."""
    completed = dict(columns)
    fill_columns(completed, filled.intersection(columns))
    count = len(next(iter(columns.values()), [0]))
    return Features(completed, np.arange(count), incomplete=filled)
