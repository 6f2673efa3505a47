"""The functions that a formula may use, and checking an expression against them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from outfold.errors import ModelError, shorten, suggest
from outfold.terms.arguments import constant, named_arguments
from outfold.terms.nodes import (
    Braces,
    Call,
    Chain,
    Dot,
    Listing,
    Name,
    Node,
    Number,
    Prefix,
    Word,
)

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
}
# The options of each function, after the column itself.
OPTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys([*ELEMENTWISE, "I", "factor", "scale"], ()),
    "log": ("base",),
    "poly": ("degree", "raw"),
    "ns": ("df", "knots"),
    "bs": ("df", "knots", "degree"),
    "cut": ("breaks",),
    "band": ("bands", "min_share", "monotone"),
    "credibility": ("k",),
}
VARIADIC = ("pmin", "pmax")
FROM_RESPONSE = ("band", "credibility")
FROM_ROWS = ("poly", "ns", "bs", "scale")


def options_of(call: Call) -> dict[str, Any]:
    """Return the options of a checked call, whose first part is the column."""
    named = named_arguments(call, ("x", *OPTIONS[call.function]))
    return {name: constant(node) for name, node in named.items() if name != "x"}


def check_expression(node: Node, column_of: Callable[[str], str], *, top: bool = False) -> Node:
    """Return the expression with its columns resolved, refusing anything not on the list.

    Only at the ``top`` of a formula's term may a function learn from the response.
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
                raise ModelError(f"{shorten(str(part))} is not arithmetic. Multiply with *.")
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
    function = {"C": "factor", "as.factor": "factor"}.get(call.function, call.function)
    if function in VARIADIC and len(call.parts) >= 2:
        return Call.of(function, *(check_expression(part, column_of) for part in call.parts))
    if function in ("log10", "log2"):
        raise ModelError(f"Formulas have no function {function!r}. Write log(x, {function[3:]}).")
    if function == "offset" or (function in FROM_RESPONSE and not top):
        raise ModelError(f"{shorten(str(call))} must be a term of its own, added with +.")
    if function not in (*OPTIONS, *VARIADIC):
        known = [*OPTIONS, *VARIADIC, "offset"]
        raise ModelError(
            f"Formulas have no function {shorten(function)!r}. {suggest(function, known)} "
            "For anything else, compute a column first."
        )
    if function in VARIADIC or not call.parts or call.keywords[0] not in ("", "x"):
        raise ModelError(f"{shorten(str(call))} lacks a column, or the values to compare it with.")
    options = map(_with_words, call.parts[1:])
    call = Call((check_expression(call.parts[0], column_of), *options), function, call.keywords)
    options_of(call)
    return call
