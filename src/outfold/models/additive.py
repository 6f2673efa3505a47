"""A fitted model as a sum of terms, whatever wraps it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.base.reasons import Unavailable
from outfold.data.columns import Column
from outfold.data.dataset import Features
from outfold.data.prepare import fill_columns, missing_flag
from outfold.engine.fitted import AFTER_CHOICE, Fitted, Scaled
from outfold.engine.rows import Rows
from outfold.learners.fixed import FixedFit
from outfold.learners.linear.fit import LinearFit
from outfold.learners.linear.multinomial import MultinomialFit
from outfold.learners.selection.calibration import CalibratedFit, IsotonicFit
from outfold.learners.selection.inner_folds import Chosen
from outfold.learners.selection.learned_terms import LearnedFit
from outfold.models.cap import CappedFit
from outfold.models.given import GivenFit
from outfold.models.product import Claims, ProductFit
from outfold.models.stack import StackedFit
from outfold.models.threshold import ThresholdFit
from outfold.solvers.objective import Link
from outfold.solvers.solution import Covariance
from outfold.terms.encoder import LearnedColumns
from outfold.terms.evaluate import Evaluator
from outfold.terms.lookup import Lookup
from outfold.terms.nodes import Call, Name, Node, columns_in
from outfold.terms.term import Term, TermColumns, crossed

IS_GIVEN = "it is a column of predictions made elsewhere"
NOT_LINEAR = "it is not a sum of terms that can be read off, as outfold's linear models are"

_NEGLIGIBLE_SHARE = 1e-9  # Less of a direction than this, in idle terms, is rounding error.
_ON_BOUNDARY = 1e-6  # A row this near a separating plane is on it, and has a finite prediction.


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    """One linear predictor, after the columns that were ``learned`` from the response.

    It counts ``multiplier`` times in the whole. ``name`` says which part of a product it is.
    """

    fit: LinearFit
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
        solution = self.part.fit.solution
        return not any(
            vector[self.span].any() for vector in (solution.coefficients, *solution.limits)
        )

    @cached_property
    def state(self) -> dict[Node, Any]:
        """The bases and medians that it learned."""
        known = self.part.fit.encoder.for_offsets
        state = dict(self.term.learned if isinstance(self.term, Term) else known)
        for columns in self.part.learned:
            state |= columns.learned
        return state

    def at(self, rows: Features) -> TermColumns:
        """Return its columns on some rows. An offset has one, whose coefficient is 1."""
        rows = self.part.with_learned(rows, self.variables)
        if isinstance(self.term, Term):
            return self.term.columns(Evaluator(rows))
        evaluator = Evaluator(rows, dict(self.part.fit.encoder.for_offsets))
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
        return self.moves(columns, self.part.fit.solution.coefficients) * self.part.multiplier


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
            solution = part.fit.solution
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
        encoder, flagged = part.fit.encoder, {missing_flag(name): name for name in self.filled}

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
            solution, intercept = part.fit.solution, part.fit.encoder.formula.intercept
            fixed = -part.fit.encoder.shift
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
            return replace(self, constant=self.constant + _log(factor))
        if self.link != "identity":
            return replace(self, factor=self.factor * factor, added=self.added * factor)
        return self.mapped(0.0, factor)

    def mapped(self, shift: float, slope: float) -> "Additive":
        """Return the model with ``shift + slope * sum`` inside its inverse link."""
        parts = tuple(replace(part, multiplier=part.multiplier * slope) for part in self.parts)
        count = self.count_constant if slope == 1 else None  # A power of a count is no count.
        constant = shift + self.constant * slope
        return replace(self, parts=parts, constant=constant, count_constant=count)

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


def _log(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf


def as_additive(fitted: Fitted, filled: frozenset[str]) -> Additive | str:
    """Return the fit as a sum of terms, or why it is none."""
    match fitted:
        case LinearFit():
            return replace(_of_linear(fitted), filled=filled)
        case ProductFit():
            return _of_product(fitted, filled)
        case GivenFit():
            return IS_GIVEN
        case FixedFit() if fitted.is_respelt or fitted.class_order:
            return "its columns or classes are spelt differently here than in its training data"
        case FixedFit():
            return as_additive(fitted.fitted, filled)
        case MultinomialFit():
            return "it gives a chance for each of several classes, not one rate"
        case StackedFit():
            return "it is a weighted mean of several models"
        case IsotonicFit():
            return "its isotonic correction bends the sum of its terms, as method=slope would not"
        case Chosen() | ThresholdFit() | LearnedFit() | Scaled() | CalibratedFit():
            inner = as_additive(fitted.fitted, filled)
            if isinstance(inner, str) or isinstance(fitted, Chosen | ThresholdFit):
                return inner
            if isinstance(fitted, CalibratedFit):
                if fitted.line.limits is not None:
                    return "it is calibrated on another scale than that on which its terms add"
                return inner.mapped(fitted.line.intercept.item(), fitted.line.slope)
            if isinstance(fitted, Scaled):
                return inner.scaled(fitted.factor)
            parts = (replace(part, learned=(fitted.columns, *part.learned)) for part in inner.parts)
            return replace(inner, parts=tuple(parts))
    return NOT_LINEAR


def _of_linear(fit: LinearFit) -> Additive:
    if (smearing := fit.smearing) is None:
        return Additive((LinearPredictor(fit),), fit.objective.link.name)
    if smearing.scale.function == "log":
        multiplier = math.log(smearing.scale.base)
        return Additive(
            (LinearPredictor(fit, multiplier=multiplier),), "log", smearing.shift * multiplier
        )
    link = "root" if smearing.scale.function == "sqrt" else smearing.scale.function
    return Additive((LinearPredictor(fit),), link, smearing.shift, added=smearing.added)


def _of_product(fit: ProductFit, filled: frozenset[str]) -> Additive | str:
    parts, constants = list[LinearPredictor](), {}
    for name, stage in (("count", fit.count), ("size", fit.size)):
        additive = as_additive(stage, filled)
        if isinstance(additive, str):
            return f"its model of the {name} is not a sum of terms"
        if additive.link != "log":
            return f"its model of the {name} has no log link, so the two models do not multiply out"
        parts += [replace(part, name=name) for part in additive.parts]
        constants[name] = additive.constant
    constant = _log(fit.paid_share) + constants["count"] + constants["size"]
    return Additive(tuple(parts), "log", constant, filled=filled, count_constant=constants["count"])


def part_covariances(fitted: Fitted, train: Rows) -> list[Covariance | Unavailable]:
    """Return the covariance of each part of a fit, or why it has none."""
    match fitted:
        case ProductFit():
            claims = Claims(fitted.claims)
            return [
                *part_covariances(fitted.count, train.derive(claims.frequency)),
                *part_covariances(fitted.size, train.derive(claims.severity)),
            ]
        case CappedFit():
            return part_covariances(fitted.fitted, train.derive(fitted.capping))
        case Chosen() | CalibratedFit() | FixedFit():
            coefficients = fitted.coefficients()
            widths = () if coefficients is None else coefficients.part_widths
            return [AFTER_CHOICE] * max(len(widths), 1)
    return [fitted.covariance(train)]
