"""What ``by=`` means in a smooth term: a curve for each level, or a coefficient that varies."""

from collections.abc import Sequence

import polars as pl

from outfold.terms.functions import column_options
from outfold.terms.nodes import Brackets, Call, Chain, Name, Node, Prefix
from outfold.terms.typed_nodes import Multiplier

_ARITHMETIC = ("+", "-", "*", "/", "^")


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
