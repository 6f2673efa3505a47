"""Reading constants and named arguments out of a syntax tree."""

from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any

from outfold.errors import ModelError, shorten, suggest
from outfold.terms.nodes import Brackets, Call, Listing, Name, Node, Number, Prefix, Text, Word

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


def read_options(call: Call, names: Sequence[str], skip: Collection[str] = ()) -> dict[str, Any]:
    """Return the constant options of a term function, whose first argument is its column."""
    named = named_arguments(call, ("x", *names))
    return {
        name: constant(node) for name, node in named.items() if name != "x" and name not in skip
    }
