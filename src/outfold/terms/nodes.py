"""The syntax tree of formulas, models, folds and conditions. It is data, never code."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

from outfold.data.names import quote_name
from outfold.stored import Stored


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


def columns_in(node: Node) -> list[str]:
    """Return the columns that an expression reads, once its words have been resolved."""
    return [part.name for part in node.walk() if isinstance(part, Name)]
