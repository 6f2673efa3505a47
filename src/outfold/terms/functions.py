"""The functions that a formula may use, and what their ``by=`` and ``monotone=`` mean."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from outfold.base.errors import ModelError, shorten, suggest
from outfold.terms.band import Bands
from outfold.terms.bases import Basis, NaturalSpline, Polynomial, Spline, Standardiser
from outfold.terms.credibility import Credibility
from outfold.terms.nodes import (
    Braces,
    Brackets,
    Call,
    Chain,
    Dot,
    Listing,
    Multiplier,
    Name,
    Node,
    Number,
    Prefix,
    Word,
    columns_in,
    named_arguments,
    read_options,
)
from outfold.terms.smooths import RandomEffect, Smooth

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
}
BASES: dict[str, type[Basis]] = {
    "poly": Polynomial,
    "ns": NaturalSpline,
    "bs": Spline,
    "scale": Standardiser,
    "s": Smooth,
    "random": RandomEffect,
    "band": Bands,
    "credibility": Credibility,
}
# The options of each function, after the column itself.
OPTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys([*ELEMENTWISE, "I", "factor"], ()),
    "log": ("base",),
    "cut": ("breaks",),
    **{name: kind.options for name, kind in BASES.items()},
}
VARIADIC = ("pmin", "pmax")

_ARITHMETIC = ("+", "-", "*", "/", "^")

_IN_PLACE_OF_R = {
    "log10": "Write log({x}, 10).",
    "log2": "Write log({x}, 2).",
    "rcs": "Write ns({x}, 4), whose degrees of freedom are one fewer than the knots.",
    "pspline": "Write s({x}).",
    "frailty": "Write random({x}).",
    "cluster": "Remove it, and add --group {x}.",
    **dict.fromkeys(
        ("strata", "strat"),
        "All rows share one baseline hazard. For a hazard ratio in its place, write factor({x}).",
    ),
}
"""What to write for functions of R's that formulas lack."""


def basis_of(node: Node) -> type[Basis] | None:
    """Return the kind of basis that the node asks for, if it calls one."""
    return BASES.get(node.function) if isinstance(node, Call) else None


def makes_levels(node: Node) -> bool:
    """Return whether a variable takes each distinct value of its argument for a level."""
    if kind := basis_of(node):
        return kind.takes_levels
    return isinstance(node, Call) and node.function == "factor"


def is_random(node: Node) -> bool:
    """Return whether a variable has an effect for each level, shrunk to zero."""
    kind = basis_of(node)
    return kind is not None and kind.penalised and kind.takes_levels


def is_smooth(node: Node) -> bool:
    """Return whether a variable is a penalised curve or surface."""
    kind = basis_of(node)
    return kind is not None and kind.penalised and not kind.takes_levels


def options_of(call: Call) -> dict[str, Any]:
    """Return the options of a checked call, whose first part is the column."""
    return read_options(call, OPTIONS[call.function], getattr(basis_of(call), "column_options", ()))


def column_options(call: Call) -> dict[str, Node]:
    """Return those of a call's options that are columns."""
    if not (kind := basis_of(call)) or not kind.column_options:
        return {}
    named = named_arguments(call, ("x", *kind.options))
    return {name: named[name] for name in kind.column_options if name in named}


def inputs_of(call: Call) -> tuple[Node, ...]:
    """Return the expressions of which a basis is a function."""
    if BASES[call.function].takes_levels:
        return (Call.of("factor", call.parts[0]),)
    return call.parts[0], *(node for name, node in column_options(call).items() if name != "by")


def level_parts(node: Node) -> tuple[Node, ...]:
    """Return the expressions whose levels ``a:b`` combines; or else the node alone."""
    return node.parts if isinstance(node, Chain) and node.operators[0] == ":" else (node,)


def check_expression(node: Node, column_of: Callable[[str], str], *, top: bool = False) -> Node:
    """Return the expression with its columns resolved, refusing anything not on the list.

    Only at the ``top`` of a formula's term may a function learn from the response, or be
    penalised.
    """

    def checked(part: Node) -> Node | None:
        match part:
            case Name(word) if word.lower() in ("true", "false") and part is not node:
                return Number(float(word.lower() == "true"), word)
            case Name(word):
                return Name(column_of(word))
            case Call():
                return _check_call(part, column_of, top and part is node)
            case Chain(_, operators) if {"~", ":"} & set(operators):
                raise ModelError(
                    f"{shorten(str(part))} is not arithmetic. A product of numbers is written "
                    "a * b, and a combination of levels factor(a:b)."
                )
            case Dot() | Braces() | Prefix(_, "~"):
                raise ModelError(f"{shorten(str(part))} cannot be used in {shorten(str(node))}.")
            case Listing():
                return _with_words(part)
        return None

    return node.rewrite(checked)


def _with_words(node: Node) -> Node:
    """Return the node with its bare words as text, so that every remaining name is a column."""
    return node.rewrite(lambda part: Word(part.name) if isinstance(part, Name) else None)


def _check_call(call: Call, column_of: Callable[[str], str], top: bool) -> Call:
    """Return ``check_expression`` of a call, with R's other names for ``factor`` replaced."""
    function = {"C": "factor", "as.factor": "factor"}.get(call.function, call.function)
    if function in VARIADIC and len(call.parts) >= 2:
        return Call.of(function, *(check_expression(part, column_of) for part in call.parts))
    if remedy := _IN_PLACE_OF_R.get(function):
        argument = shorten(str(call.parts[0])) if call.parts else "x"
        raise ModelError(f"Formulas have no function {function!r}. {remedy.format(x=argument)}")
    if function == "lag":
        raise ModelError(f"{shorten(str(call))} can be used only in a model's formula.")
    kind = BASES.get(function)
    if function == "offset" or (kind and (kind.from_response or kind.penalised) and not top):
        raise ModelError(f"{shorten(str(call))} must be a term of its own, added with +.")
    if function not in (*OPTIONS, *VARIADIC):
        known = [*OPTIONS, *VARIADIC, "lag", "offset"]
        raise ModelError(
            f"Formulas have no function {shorten(function)!r}. {suggest(function, known)} "
            "For anything else, compute a column first."
        )
    if function in VARIADIC or not call.parts or call.keywords[0] not in ("", "x"):
        raise ModelError(f"{shorten(str(call))} lacks a column, or the values to compare it with.")
    columns = [call.parts[0], *column_options(call).values()]
    if kind and any(isinstance(part, Number) for part in columns[1:]):
        raise ModelError(
            f"{shorten(str(call))} has a number in place of a column. Name it, as in k=5."
        )
    takes_levels = function == "factor" or makes_levels(call)
    with_levels = call.parts[0] if takes_levels else column_options(call).get("by")

    def checked(part: Node) -> Node:
        if part is with_levels and level_parts(part)[1:]:
            return part.with_children([check_expression(side, column_of) for side in part.children])
        is_column = any(part is column for column in columns)
        return check_expression(part, column_of) if is_column else _with_words(part)

    call = Call(tuple(map(checked, call.parts)), function, call.keywords)
    options_of(call)
    return call


def by_variable(node: Node) -> Node | None:
    """Return the factor or the number with which a smooth is crossed, if it has a ``by``."""
    by = column_options(node).get("by") if isinstance(node, Call) else None
    if isinstance(by, Multiplier):
        return by.parts[0]
    return None if by is None else Call.of("factor", by)


def with_multiplier(node: Node, frame: pl.DataFrame) -> Node:
    """Return a checked variable with its ``by`` marked, if that is a number in the ``frame``."""
    by = column_options(node).get("by") if isinstance(node, Call) else None
    if by is None or _has_levels(by, frame):
        return node
    return node.with_children([Multiplier((by,)) if part is by else part for part in node.children])


def _has_levels(node: Node, frame: pl.DataFrame) -> bool:
    """Return whether an expression is text, bands or a flag, however the flag is coded."""
    match node:
        case Call(_, "factor" | "cut"):
            return True
        case Brackets((part,)) | Call((part,), "I"):
            return _has_levels(part, frame)
        case Chain(_, (operator, *_)) | Prefix(_, operator):
            return operator not in _ARITHMETIC
        case Name(name) if name in frame.schema:
            column = frame.get_column(name).alias("")
            if not (column.dtype.is_numeric() or column.dtype.is_temporal()):
                return True
            return column.drop_nulls().to_physical().drop_nans().n_unique() == 2
    return False


def with_main_effects(terms: Sequence[tuple[Node, ...]]) -> list[tuple[Node, ...]]:
    """Return the terms, after a main effect for each ``by``: a curve has no constant of its own."""
    added: dict[tuple[Node, ...], None] = {}
    for by in filter(None, (by_variable(variable) for term in terms for variable in term)):
        spellings = [by, Call.of("s", by)]
        if isinstance(by, Call) and by.function == "factor":
            spellings = [by, by.parts[0], Call.of("random", by.parts[0])]
        if not any((spelling,) in terms for spelling in spellings):
            added[(by,)] = None
    return [*added, *terms]


def with_monotone_kept(terms: Sequence[tuple[Node, ...]]) -> list[tuple[Node, ...]]:
    """Return the terms without any line that a monotone curve includes, and refuse other rivals.

    In ``x + s(x, monotone=increasing)`` the line would be free to fall.
    """
    kept = list(terms)
    for term in terms:
        for curve in (part for part in term if isinstance(part, Call) and direction_of(part)):
            argument = curve.parts[0]
            # With a number as ``by``, what is monotone is the coefficient of that number.
            multipliers = [part for part in curve.parts if isinstance(part, Multiplier)]
            columns = {name for part in (argument, *multipliers) for name in columns_in(part)}
            if is_smooth(curve) and len(term) == 1 and not multipliers:
                kept = [rival for rival in kept if rival != (argument,)]
            for rival in kept:
                if rival != term and _can_turn(rival, curve, columns):
                    spelt = ":".join(map(str, rival))
                    raise ModelError(
                        f"{spelt} could undo the direction that {curve} asks for. Remove that "
                        "term, or remove monotone."
                    )
    return kept


def direction_of(variable: Node) -> str | None:
    """Return what a variable's ``monotone`` is set to, if it is on."""
    if not (isinstance(variable, Call) and basis_of(variable)):
        return None
    word = str(options_of(variable).get("monotone", False)).lower()
    return None if word == "false" else word


def _can_turn(term: tuple[Node, ...], curve: Node, columns: set[str]) -> bool:
    """Return whether a term reads all the ``columns``, other than as the curve itself does."""
    free = (
        variable
        for variable in term
        if not (isinstance(variable, Call) and variable.function == "offset")
        and (direction_of(variable), variable.children[:1])
        != (direction_of(curve), curve.children[:1])
    )
    return bool(columns) and columns <= {name for part in free for name in columns_in(part)}
