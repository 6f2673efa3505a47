"""A formula as its response, terms and offsets, expanded by R's rules."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import polars as pl

from outfold.base.errors import ModelError, list_some, shorten
from outfold.base.serialization import Stored
from outfold.options.checks import whole_number
from outfold.terms.bases import Basis
from outfold.terms.conditions import COMPARISONS
from outfold.terms.functions import (
    basis_of,
    check_expression,
    with_main_effects,
    with_monotone_kept,
    with_multiplier,
)
from outfold.terms.left_side import Scale, Survival
from outfold.terms.nodes import (
    Brackets,
    Call,
    Chain,
    Dot,
    Name,
    Node,
    Number,
    Prefix,
    columns_in,
    constant,
)

Crossing: TypeAlias = tuple[Node, ...]
"""A term as it was typed: the variables that it multiplies together."""

# These bound the time and memory that a short text, such as (.)^5, can ask for.
MOST_TERMS = 100_000
_MOST_INTERACTIONS = 20_000


def term_label(term: Crossing) -> str:
    """Return the name of a term."""
    return ":".join(variable.label for variable in term)


def is_call(node: Node, functions: Sequence[str]) -> bool:
    """Return whether the node calls one of the functions."""
    return isinstance(node, Call) and node.function in functions


def is_condition(node: Node) -> bool:
    """Return whether the node is true or false."""
    node = node.children[0] if is_call(node, ("I",)) else node
    return isinstance(node, Chain) and node.operators[0] in (*COMPARISONS, "in", "&", "|")


@dataclass(frozen=True)
class Formula(Stored):
    """A formula whose names are all columns of the data."""

    response: str
    terms: tuple[Crossing, ...]
    intercept: bool = True
    offsets: tuple[Node, ...] = ()
    scale: Scale | None = None
    dotted: frozenset[str] = field(default=frozenset(), compare=False)

    def __str__(self) -> str:
        parts = [":".join(map(str, term)) for term in self.terms]
        parts += [f"offset({offset})" for offset in self.offsets]
        left = Name(self.response) if self.scale is None else self.scale.spell(self.response)
        return f"{left} ~ {' + '.join(parts if self.intercept else ['0', *parts]) or '1'}"

    def __hash__(self) -> int:
        return hash((self.response, len(self.terms), self.terms[:3]))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The name of each term."""
        return tuple(map(term_label, self.terms))

    @cached_property
    def variables(self) -> tuple[Node, ...]:
        """The distinct expressions of which the terms are made."""
        return tuple(dict.fromkeys(variable for term in self.terms for variable in term))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The predictor columns that the formula reads."""
        nodes = (*self.variables, *self.offsets)
        return tuple(dict.fromkeys(name for node in nodes for name in columns_in(node)))

    @cached_property
    def from_response(self) -> tuple[Call, ...]:
        """The variables that are learned from the response."""
        return self._calls(lambda kind: kind.from_response)

    @cached_property
    def penalised(self) -> tuple[Call, ...]:
        """The smooth and random variables."""
        return self._calls(lambda kind: kind.penalised)

    def _calls(self, wanted: Callable[[type[Basis]], bool]) -> tuple[Call, ...]:
        calls = (variable for variable in self.variables if isinstance(variable, Call))
        return tuple(call for call in calls if (kind := basis_of(call)) and wanted(kind))

    @cached_property
    def from_rows(self) -> tuple[Node, ...]:
        """The variables and offsets whose columns depend on which rows are trained on."""
        return tuple(node for node in (*self.variables, *self.offsets) if bases_in(node))

    def changing_variables(self, *, penalised: bool = False) -> list[Node]:
        """Return the variables and offsets that give each fold another model.

        ``poly`` and ``scale`` only mix their columns with those of the term's margin, which
        matters only to a penalty.
        """
        present = {frozenset(term) for term in self.terms} if self.from_rows else set()
        present |= {frozenset()} if self.intercept else set()

        def only_mixes(variable: Node) -> bool:
            margins = {frozenset(term) - {variable} for term in self.terms if variable in term}
            kind = basis_of(variable)
            alone = kind is not None and kind.keeps_span and bases_in(variable) == 1
            crosses_penalty = any(
                variable in term and set(term) & set(self.penalised) for term in self.terms
            )
            return (
                alone
                and variable not in self.offsets
                and margins <= present
                and not crosses_penalty
            )

        return [variable for variable in self.from_rows if penalised or not only_mixes(variable)]

    def with_terms(self, terms: Iterable[Crossing]) -> "Formula":
        """Return the formula with only the given terms."""
        return replace(self, terms=tuple(terms))

    def substitute(self, variables: Mapping[Node, Node]) -> "Formula":
        """Return the formula with some variables replaced."""
        return self.with_terms(tuple(variables.get(v, v) for v in term) for term in self.terms)


def bases_in(node: Node) -> int:
    """Return how many parts of an expression are placed on the training rows."""
    kinds = filter(None, map(basis_of, node.walk()))
    return sum(kind.from_rows and not kind.from_response for kind in kinds)


def split_formula(node: Node) -> tuple[Node | None, Node]:
    """Return the left side of a formula, if it has one, and the right."""
    match node:
        case Chain((left, right), ("~",)):
            return left, right
        case Prefix((right,), "~"):
            return None, right
    return None, node


def read_response(left: Node) -> tuple[str, Scale | None]:
    """Return the response's name, and any scale on which it is modelled."""
    if (survival := Survival.of(left)) is not None:
        return survival.event_columns[0], None
    match left:
        case Name(name):
            return name, None
        case Call((Name(name), *rest), function) if scale := Scale.named(function, rest):
            return name, scale
        case Call((Name(name),), "factor" | "as.factor" | "C"):
            raise ModelError(
                f"The response must be a column, not {shorten(str(left))}. To read its codes as "
                f"classes, write just its name, and use --text {shlex.quote(name)}."
            )
    raise ModelError(
        "The response must be a column, its log, log10, log1p or sqrt, or surv(time, event), not "
        f"{shorten(str(left))}. Compute it as a column first; for a rate, use --exposure."
    )


def build_formula(
    right: Node,
    response: str,
    scale: Scale | None,
    column_of: Callable[[str], str],
    dot: Sequence[str],
    frame: pl.DataFrame,
) -> Formula:
    """Return the formula with the given right side, on the columns of a ``frame``.

    ``.`` stands for the ``dot`` columns.
    """
    expansion = _Expansion(column_of, dot)
    terms = expansion.expand(right)
    variables = [with_multiplier(variable, frame) for variable in expansion.variables]
    if not expansion.intercept:  # As in R, a condition's false rows then get an effect too.
        variables = [Call.of("factor", node) if is_condition(node) else node for node in variables]
    ordered = [tuple(variables[i] for i in sorted(term)) for term in sorted(terms, key=len)]
    for term in ordered:
        if len(term) > 1 and any(is_call(v, ("offset", "credibility")) for v in term):
            raise ModelError(f"{term_label(term)} is not valid: an offset cannot interact. Use +.")
        if sum(kind.penalised for kind in filter(None, map(basis_of, term))) > 1:
            raise ModelError(
                f"{term_label(term)} crosses two penalised terms. Write s(x, z) or s(x, by=f)."
            )
    ordered = with_monotone_kept(with_main_effects(ordered))
    formula = Formula(
        response,
        tuple(term for term in ordered if not is_call(term[0], ("offset",))),
        expansion.intercept,
        tuple(term[0].children[0] for term in ordered if is_call(term[0], ("offset",))),
        scale or None,
        frozenset(dot if expansion.saw_dot else ()) - expansion.named,
    )
    if response in formula.columns:
        raise ModelError(
            f"The response {response!r} is also a predictor. Remove it from the right."
        )
    return formula


_Terms: TypeAlias = dict[frozenset[int], None]  # An ordered set of sets of variables.


class _Expansion:
    """Expands a right side into terms, each a set of positions among the ``variables`` met."""

    def __init__(self, column_of: Callable[[str], str], dot: Sequence[str]) -> None:
        self.column_of, self.dot = column_of, dot
        self.variables: dict[Node, int] = {}
        self.named: set[str] = set()
        self.intercept, self.saw_dot, self.work = True, False, 0

    def expand(self, node: Node) -> _Terms:
        match node:
            case Dot():
                self.saw_dot = True
                self._spend(len(self.dot), 10 * MOST_TERMS)
                return self._checked({self._term(Name(column)): None for column in self.dot})
            case Number(value):
                if value not in (0, 1):
                    raise ModelError(
                        f"{node} is not a term. For arithmetic, use I(), as in I(2*x)."
                    )
                self.intercept = value == 1
                return {}
            case Brackets((part,)):
                return self.expand(part)
            case Prefix((part,), "-" | "+"):
                return self._sum((part,), (node.operator,))
            case Chain(parts, ("+" | "-", *_)):
                return self._sum(parts, ("+", *node.operators))
            case Chain(parts, ("*" | ":" | "/" | "^", *_)):
                return self._product(node)
            case Call((Chain(_, ("+" | "*" | "/" | ":", *_)), *_)) if _takes_levels(node):
                return self._for_each_grouping(node)
            case Call((part,), "offset"):
                return {self._term(Call.of("offset", check_expression(part, self.column_of))): None}
        _refuse_ambiguous(node)
        variable = check_expression(node, self.column_of, top=True)
        if isinstance(variable, Name):
            self.named.add(variable.name)
        return {self._term(variable): None}

    def _for_each_grouping(self, call: Call) -> _Terms:
        """Return ``random(a / b)`` as ``random(a)`` and ``random(a:b)``, by a formula's rules."""
        inside, terms = _Expansion(self.column_of, ()), dict[frozenset[int], None]()
        for term in sorted(inside.expand(call.parts[0]), key=len):
            parts = tuple(part for part, position in inside.variables.items() if position in term)
            grouping = Chain(parts, (":",) * (len(parts) - 1)) if parts[1:] else parts[0]
            variable = call.with_children([grouping, *call.parts[1:]])
            terms[self._term(check_expression(variable, self.column_of, top=True))] = None
        return terms

    def _term(self, variable: Node) -> frozenset[int]:
        return frozenset([self.variables.setdefault(variable, len(self.variables))])

    def _sum(self, parts: Sequence[Node], signs: Sequence[str]) -> _Terms:
        terms: _Terms = {}
        for part, sign in zip(parts, signs, strict=True):
            expanded = self.expand(part)
            if sign == "+":
                terms.update(expanded)
            elif isinstance(part, Number):
                self.intercept = not self.intercept
            # "." leaves out the role columns, so removing one of them is no mistake.
            elif not (expanded.keys() & terms.keys() or (self.saw_dot and _only_columns(part))):
                variables = list(self.variables)
                labels = (term_label(tuple(variables[i] for i in sorted(term))) for term in terms)
                raise ModelError(
                    f"Cannot remove {shorten(str(part))}: it is not among the terms before it "
                    f"({list_some(labels, 12)}). To subtract numbers, use I()."
                )
            else:
                for term in expanded:
                    terms.pop(term, None)
        return self._checked(terms)

    def _product(self, chain: Chain) -> _Terms:
        if any(
            isinstance(part, Number)
            for part in chain.parts[: -1 if "^" in chain.operators else None]
        ):
            raise ModelError(
                f"{shorten(str(chain))} is not a term. For arithmetic, use I({chain})."
            )
        terms = self.expand(chain.parts[0])
        for operator, part in zip(chain.operators, chain.parts[1:], strict=True):
            if operator == "^":
                terms = self._power(terms, chain)
            elif operator == "/":
                within = {frozenset[int]().union(*terms): None}
                terms = terms | self._cross(within, self.expand(part))
            else:
                others = self.expand(part)
                crossed = self._cross(terms, others)
                terms = crossed if operator == ":" else terms | others | crossed
        return terms

    def _power(self, terms: _Terms, chain: Chain) -> _Terms:
        if len(terms) == 1:
            raise ModelError(f"In a formula, {chain} is just {chain.parts[0]}. Write I({chain}).")
        crossed = terms
        for _ in range(whole_number(constant(chain.parts[1]), f"The power in {chain}", 1, 20) - 1):
            crossed = crossed | self._cross(crossed, terms)
        return crossed

    def _cross(self, left: _Terms, right: _Terms) -> _Terms:
        self._spend(len(left) * len(right), 20 * _MOST_INTERACTIONS)
        return self._checked({a | b: None for a in left for b in right}, _MOST_INTERACTIONS)

    def _spend(self, amount: int, limit: int) -> None:
        """Count work about to be done, and refuse a formula that asks for too much in all."""
        self.work += amount
        if self.work > limit:
            raise _too_many(_MOST_INTERACTIONS)

    @staticmethod
    def _checked(terms: _Terms, limit: int = MOST_TERMS) -> _Terms:
        if len(terms) > limit:
            raise _too_many(limit)
        return terms


def _takes_levels(node: Node) -> bool:
    """Return whether the node calls a basis of levels, as ``random`` and ``credibility`` are."""
    kind = basis_of(node)
    return kind is not None and kind.takes_levels


def _only_columns(node: Node) -> bool:
    return not any(isinstance(part, Call) for part in node.walk())


def _refuse_ambiguous(variable: Node) -> None:
    """Refuse a condition that has swallowed other terms, and lme4's ``(1 | group)``."""
    if not isinstance(variable, Chain | Prefix):
        return
    shown = shorten(str(variable))
    if isinstance(variable, Chain) and variable.operators[0] == "|":
        is_lme4 = any(isinstance(part, Number) for part in _summands(variable.parts[0]))
        as_condition = "" if is_lme4 else f"; for a condition, write I({shown})"
        raise ModelError(
            f"({shown}) is not a term. For random effects, use "
            f"{shorten(_as_random_terms(variable), 200)}{as_condition}."
        )
    for part in variable.children:
        if isinstance(part, Chain) and part.operators[0] in "+-*/":
            raise ModelError(
                f"{shown} reads as one condition on arithmetic. Put the condition in I(), "
                "as in a + I(x > 0)."
            )
        if isinstance(part, Chain):
            _refuse_ambiguous(part)


def _summands(node: Node) -> tuple[Node, ...]:
    return node.parts if isinstance(node, Chain) and set(node.operators) == {"+"} else (node,)


def _as_random_terms(bar: Chain) -> str:
    """Return how lme4's ``(1 + x | group)`` is written here, where the effects are uncorrelated."""
    parts, intercepts = _summands(bar.parts[0]), f"random({bar.parts[-1]})"
    slopes = [f"{intercepts}:{part}" for part in parts if not isinstance(part, Number)]
    has_intercept = Number(0, "0") not in parts or not slopes
    return " + ".join([intercepts] * has_intercept + slopes)


def _too_many(limit: int) -> ModelError:
    return ModelError(
        f"The formula expands to more than {limit:,} terms, which is the limit. "
        "Cross fewer variables, or let boost() find the interactions."
    )
