"""One grammar for formulas, models, folds and conditions, with R's precedence."""

from functools import cache, lru_cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from outfold.base.errors import ModelError, shorten
from outfold.terms.nodes import (
    Braces,
    Brackets,
    Call,
    Chain,
    Dot,
    Listing,
    Name,
    Node,
    Number,
    Prefix,
    Text,
)

LONGEST_TEXT = 200_000  # In characters. It bounds the time to parse.
DEEPEST_NESTING = 60  # Trees are read by recursion, which must stay within Python's limit.
LARGEST_SWEEP = 2_000  # Each candidate is fitted in every fold, and its predictions are kept.

_GRAMMAR = r"""
?start: formula
?formula: either | either TILDE either -> chain | TILDE either -> prefix
?either: both | both (OR both)+ -> chain
?both: negation | negation (AND negation)+ -> chain
?negation: comparison | NOT negation -> prefix
?comparison: sum | sum (COMPARE | IN) sum -> chain
?sum: product | product (SIGN product)+ -> chain
?product: cross | cross (TIMES cross)+ -> chain
?cross: signed | signed (COLON signed)+ -> chain
?signed: power | SIGN signed -> prefix
?power: atom | atom POWER signed -> chain
?atom: NUMBER -> number
    | STRING -> text
    | (NAME | QUOTED) -> name
    | "." -> dot
    | NAME "(" (argument ("," argument)*)? ")" -> call
    | "(" formula ")" -> brackets
    | "[" (formula ("," formula)*)? "]" -> listing
    | "{" entry ("," entry)* "}" -> braces
argument: formula | NAME "=" formula
entry: formula | formula ".." formula
TILDE: "~"
OR: /\|\|?|or\b/
AND: /&&?|and\b/
NOT: /!(?!=)/
IN: /%in%|in\b/
COMPARE: /[<>=!]=|[<>]/
SIGN: /[-+]/
POWER: /\^|\*\*/
TIMES: /\*(?!\*)|\//
COLON: ":"
NUMBER: /(\d+(\.(?!\.)\d*)?|\.\d+)([eE][-+]?\d+)?/
NAME: /[^\W\d][\w.]*/
QUOTED: /`[^`]+`/
STRING: /"[^"]*"|'[^']*'/
%ignore /\s+/
"""
_SPELLINGS = {"**": "^", "||": "|", "or": "|", "&&": "&", "and": "&", "%in%": "in"}
_REMEDIES = {
    "=": "Write == to compare, and ~ after a formula's response.",
    "~": "A formula has one ~.",
    **dict.fromkeys("<>", "Join two comparisons with &, as in x > 0 & x < 1."),
}


@v_args(inline=True)
class _Builder(Transformer[Token, Node]):
    """Makes the node for each rule of the grammar, by the method of the same name."""

    def number(self, token: str) -> Node:
        return Number(float(token), str(token))

    def text(self, token: str) -> Node:
        return Text(token[1:-1])

    def name(self, token: str) -> Node:
        return Name(str(token).strip("`"))

    def dot(self) -> Node:
        return Dot()

    def chain(self, *items: Any) -> Node:
        return Chain(items[::2], tuple(_SPELLINGS.get(op, str(op)) for op in items[1::2]))

    def prefix(self, operator: str, part: Node) -> Node:
        return Prefix((part,), str(operator))

    def brackets(self, part: Node) -> Node:
        return Brackets((part,))

    def listing(self, *parts: Node) -> Node:
        return Listing(parts)

    def argument(self, *items: Any) -> tuple[str, Node]:
        return (str(items[0]) if len(items) == 2 else ""), items[-1]

    def call(self, function: str, *arguments: tuple[str, Node]) -> Node:
        parts = tuple(part for _, part in arguments)
        if function == "c":
            return Listing(parts)
        return Call(parts, str(function), tuple(keyword for keyword, _ in arguments))

    def entry(self, first: Node, last: Node | None = None) -> list[Node]:
        if last is None:
            return [first]
        start, stop = _range_end(first), _range_end(last)
        check_sweep_size(abs(stop - start) + 1)
        step = 1 if stop >= start else -1
        return [Number(value, str(value)) for value in range(start, stop + step, step)]

    def braces(self, *entries: list[Node]) -> Node:
        check_sweep_size(sum(map(len, entries)))
        return Braces(tuple(part for entry in entries for part in entry))


def _range_end(node: Node) -> int:
    match node:
        case Number(value, text) | Prefix((Number(value, text),), "-") if text.isdecimal():
            if value < 1e15:
                return -int(value) if isinstance(node, Prefix) else int(value)
    raise ModelError("A range needs two whole numbers of up to 15 digits, as in {1..10}.")


def check_sweep_size(count: float) -> None:
    """Refuse a sweep with more candidates than the limit."""
    if not count <= LARGEST_SWEEP:
        raise ModelError(
            f"The sweep has {count:,.0f} candidates, and the limit is {LARGEST_SWEEP:,}. List a "
            "coarser grid, as in {1, 3, 10, 30}, then refine it around the best value."
        )


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", transformer=_Builder())


@lru_cache(maxsize=256)
def parse(text: str) -> Node:
    """Return the syntax tree of ``text``.

    >>> print(parse("y~a*b+I(x**2)"))
    y ~ a * b + I(x^2)
    """
    if not text.strip():
        raise ModelError("A model or an option is empty. Fill it in, or leave it out.")
    if len(text) > LONGEST_TEXT:
        raise ModelError(
            f"The text {shorten(text)!r} has {len(text):,} characters, and the limit is "
            f"{LONGEST_TEXT:,}. Write '.' for all other columns."
        )
    try:
        tree: Any = _parser().parse(text)
    except UnexpectedInput as error:
        raise ModelError(_describe_fault(text, error)) from None
    level: list[Node] = [tree]
    for _ in range(DEEPEST_NESTING):
        if not (level := [child for node in level for child in node.children]):
            return tree  # type: ignore[no-any-return]
    raise ModelError(
        f"The text {shorten(text)!r} is nested more than {DEEPEST_NESTING} deep. "
        "Simplify it, or compute the expression as a column first."
    )


def _describe_fault(text: str, error: UnexpectedInput) -> str:
    if getattr(getattr(error, "token", None), "type", "") == "$END":
        return (
            f"Cannot read {shorten(text, 120)!r}: it ends too soon. Look for a missing term or an "
            "unclosed bracket."
        )
    position = error.pos_in_stream or 0
    remedy = "Put names with spaces or symbols in `backticks`; Python code is not evaluated."
    if text[:position].split()[-1:] == ["not"]:
        remedy = "Write ! to negate, as in !(x > 0)."
    remedy = _REMEDIES.get(text[position : position + 1], remedy)
    return (
        f"Cannot read {shorten(text[max(position - 70, 0) :], 120)!r}: "
        f"unexpected {shorten(text[position:], 15)!r} at character {position + 1}. {remedy}"
    )
