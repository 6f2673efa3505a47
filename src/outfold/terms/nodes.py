"""The syntax tree of formulas, models, folds and conditions, and reading arguments out of it.

The tree is data, never code.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

from outfold.base.errors import ModelError, shorten, suggest
from outfold.base.serialization import Stored
from outfold.data.names import quote_name
from outfold.data.value_labels import ValueLabels

_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": float("inf")}


@dataclass(frozen=True)
class Node(Stored):
    """Any part of an expression."""

    @property
    def children(self) -> tuple["Node", ...]:
        """The parts directly below this one."""
        return ()

    def walk(self) -> Iterator["Node"]:
        """Yield this node and all below it, from left to right."""
        stack: list[Node] = [self]
        while stack:
            yield (node := stack.pop())
            stack.extend(reversed(node.children))

    def rewrite(self, change: Callable[["Node"], "Node | None"]) -> "Node":
        """Return the tree with each node replaced by ``change`` of it, unless that is None."""
        return change(self) or self.with_children([c.rewrite(change) for c in self.children])

    def with_children(self, children: list["Node"]) -> Self:
        """Return the node with other parts below it."""
        return self

    @property
    def label(self) -> str:
        """The text by which results name this node."""
        return str(self)


@dataclass(frozen=True)
class Number(Node):
    """A number, with its spelling."""

    value: float
    text: str = field(compare=False)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Text(Node):
    """Quoted text."""

    value: str

    def __str__(self) -> str:
        return f'"{self.value}"' if "'" in self.value else f"'{self.value}'"


@dataclass(frozen=True)
class Word(Text):
    """Text typed without quotes where no column can be meant, as in ``monotone=true``."""

    def __str__(self) -> str:
        return quote_name(self.value)


@dataclass(frozen=True)
class Name(Node):
    """A column, an earlier model or a bare word."""

    name: str

    def __str__(self) -> str:
        return quote_name(self.name)

    @property
    def label(self) -> str:
        return self.name


@dataclass(frozen=True)
class Dot(Node):
    """All other columns."""

    def __str__(self) -> str:
        return "."


@dataclass(frozen=True)
class Branch(Node):
    """A node with parts."""

    parts: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.parts

    def with_children(self, children: list[Node]) -> Self:
        return replace(self, parts=tuple(children))


@dataclass(frozen=True)
class Chain(Branch):
    """Parts joined by operators of one precedence. It is flat, so a long sum is not deep."""

    operators: tuple[str, ...]

    def __str__(self) -> str:
        joints = (op if op in ":^" else f" {op} " for op in self.operators)
        rest = (f"{joint}{part}" for joint, part in zip(joints, self.parts[1:], strict=True))
        return f"{self.parts[0]}{''.join(rest)}"


@dataclass(frozen=True)
class Prefix(Branch):
    """A sign, a negation, or a formula with no left side."""

    operator: str

    def __str__(self) -> str:
        return f"{self.operator}{self.parts[0]}"


@dataclass(frozen=True)
class Brackets(Branch):
    """An expression in round brackets."""

    def __str__(self) -> str:
        return f"({self.parts[0]})"


@dataclass(frozen=True)
class Listing(Branch):
    """Values in square brackets."""

    def __str__(self) -> str:
        return f"[{', '.join(map(str, self.parts))}]"


@dataclass(frozen=True)
class Braces(Branch):
    """The values of a sweep."""

    def __str__(self) -> str:
        return f"{{{', '.join(map(str, self.parts))}}}"


@dataclass(frozen=True)
class Call(Branch):
    """A function with its arguments. ``keywords`` has each one's name, or is empty there."""

    function: str
    keywords: tuple[str, ...]

    @classmethod
    def of(cls, function: str, *parts: Node) -> "Call":
        """Return a call with unnamed arguments."""
        return cls(parts, function, ("",) * len(parts))

    def __str__(self) -> str:
        pairs = zip(self.keywords, self.parts, strict=True)
        return f"{self.function}({', '.join(f'{k}={v}' if k else str(v) for k, v in pairs)})"


@dataclass(frozen=True)
class Moment(Number):
    """A typed date, as days since 1970 in UTC; or a typed time of day, as a share of the day."""


@dataclass(frozen=True)
class Codes(Branch):
    """The numbers behind the value ``labels`` of one column, which is its only part."""

    labels: ValueLabels

    def __str__(self) -> str:
        return str(self.parts[0])

    @property
    def label(self) -> str:
        return self.parts[0].label


@dataclass(frozen=True)
class Multiplier(Branch):
    """The ``z`` of ``s(x, by=z)`` when it is a number, which multiplies the curve."""

    def __str__(self) -> str:
        return str(self.parts[0])


def columns_in(node: Node) -> list[str]:
    """Return the columns that an expression reads, once its words have been resolved."""
    return [part.name for part in node.walk() if isinstance(part, Name)]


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
    arguments: dict[str, Node] = {}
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
        if (name := keyword or free.pop(0)) in arguments:
            raise ModelError(f"{shorten(str(call))} sets {name!r} twice. Remove one.")
        arguments[name] = part
    return arguments


def read_options(call: Call, names: Sequence[str], skip: Collection[str] = ()) -> dict[str, Any]:
    """Return the constant options of a term function, whose first argument is its column."""
    named = named_arguments(call, ("x", *names))
    return {
        name: constant(node) for name, node in named.items() if name != "x" and name not in skip
    }
