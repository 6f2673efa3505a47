"""Reading constants and named arguments out of a syntax tree."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from outfold.errors import ModelError, list_some, shorten, suggest
from outfold.formula.nodes import Brackets, Call, Listing, Name, Node, Number, Prefix, Text, Word

_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": float("inf")}


def constant(node: Node) -> Any:
    """Return the Python value that a node spells. A bare word or a call is text."""
    match node:
        case Number(value, text):
            return int(value) if text.removeprefix("-").isdecimal() and value < 1e18 else value
        case Name(word) | Word(word):
            return _WORDS.get(word.lower(), word)
        case Text(word):
            return word
        case Listing(parts):
            return [constant(part) for part in parts]
        case Brackets((part,)):
            return constant(part)
        case Prefix((part,), "-" | "+") if isinstance(number := constant(part), Real):
            return -number if node.operator == "-" else number
        case Call():
            return str(node)
    raise ModelError(f"{shorten(str(node))!r} must be a number, a word or a [list] here.")


def named_arguments(call: Call, names: Sequence[str], *, others: bool = False) -> dict[str, Node]:
    """Return a call's arguments by name; unnamed ones take the free ``names`` in order."""
    found: dict[str, Node] = {}
    free = [name for name in names if name not in call.keywords]
    for keyword, part in zip(call.keywords, call.parts, strict=True):
        if keyword and keyword not in names and not others:
            raise ModelError(
                f"{call.function}() has no option {keyword!r}. {suggest(keyword, names)}"
            )
        if not keyword and not free:
            takes = ", ".join(names) or "none"
            raise ModelError(
                f"{shorten(str(call))} has too many unnamed arguments. It takes {takes}."
            )
        if (name := keyword or free.pop(0)) in found:
            raise ModelError(f"{shorten(str(call))} sets {name!r} twice. Remove one.")
        found[name] = part
    return found


def whole_number(value: Any, what: str, least: int, most: float = float("inf")) -> int:
    """Return ``value``, which must be a whole number in the given range."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or not least <= int(value) <= most:
        span = f"of at least {least}" if most == float("inf") else f"from {least} to {most:,.0f}"
        raise _refusal(what, f"a whole number {span}", value)
    return int(value)


def real_number(value: Any, what: str, least: float, most: float = 1e300) -> float:
    """Return ``value``, which must be a number in the given range."""
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most:
        span = f"of at least {least:g}" if most == 1e300 else f"from {least:g} to {most:g}"
        raise _refusal(what, "a number" if least <= -1e300 else f"a number {span}", value)
    return float(value)


def _refusal(what: str, wanted: str, value: Any) -> ModelError:
    several = isinstance(value, list | tuple | range | np.ndarray)
    remedy = " To try several, write {1, 2, 3}, or Sweep(values) in Python." if several else ""
    return ModelError(f"{what} must be {wanted}, not {shorten(list_some([value]))}.{remedy}")


def one_of(value: Any, what: str, words: Sequence[str]) -> str:
    """Return ``value``, which must be one of ``words`` in any letter case."""
    if (word := str(value).strip().lower()) not in words:
        raise ModelError(f"{what} cannot be {shorten(str(value))!r}. {suggest(word, words)}")
    return word


def yes_or_no(value: Any, what: str) -> bool:
    """Return ``value``, which must be true or false."""
    if np.ndim(value) or value not in (True, False):
        raise _refusal(what, "true or false", value)
    return bool(value)
