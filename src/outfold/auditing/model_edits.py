"""Edits to a study's models: taking a column out of every formula, or keeping it in."""

from collections.abc import Callable
from dataclasses import replace

from outfold.data.names import Names
from outfold.models.fixed import FixedModel
from outfold.models.given import Given
from outfold.models.model import Model
from outfold.models.product import Product
from outfold.study.study import Study
from outfold.terms.formula import split_formula
from outfold.terms.nodes import Brackets, Chain, Dot, Name, Node, Number, Prefix, columns_in
from outfold.terms.syntax import parse


def without_column(study: Study, column: str, instead: Node | None = None) -> dict[str, Model]:
    """Return the models without any term that reads the column, and with ``instead`` in its place.

    A model that is nothing but the column is left out.
    """
    names = Names(study.table.frame.columns)

    def reads(node: Node) -> bool:
        return any(names.find(name) == column for name in columns_in(node))

    def edit(right: Node) -> Node:
        dotted = _has_dot(right) and column in study.context.dot
        if not (dotted or reads(right)):
            return right
        pruned = _pruned(right, reads) or Number(1, "1")
        text = str(pruned)
        if dotted:
            text += f" - {Name(column)}"
        is_there = instead is None or str(instead) in map(str, (pruned, *pruned.children))
        return parse(text if is_there else f"{text} + {instead}")

    edited = {name: _edited(model, edit, reads) for name, model in study.models.items()}
    return {name: model for name, model in edited.items() if model is not None}


def keeping_column(study: Study, column: str) -> dict[str, Model]:
    """Return the models with the column named wherever ``.`` stood for it, as a role would end."""

    def edit(right: Node) -> Node:
        formula = study.context.formula(Prefix((right,), "~")) if _has_dot(right) else None
        kept = formula is not None and column in formula.dotted and column in formula.columns
        return parse(f"{right} + {Name(column)}") if kept else right

    edited = {name: _edited(model, edit, lambda _: False) for name, model in study.models.items()}
    return {name: model for name, model in edited.items() if model is not None}


def _has_dot(node: Node) -> bool:
    return any(isinstance(part, Dot) for part in node.walk())


def _edited(
    model: Model, edit: Callable[[Node], Node], reads: Callable[[Node], bool]
) -> Model | None:
    """Return a model with each formula's right side edited; None if nothing is left of it."""
    if isinstance(model, Given):
        return None if reads(model.lag or Name(str(model.column))) else model
    if isinstance(model, FixedModel):
        return None if any(reads(Name(name)) for name in model.finished.inputs) else model
    parts: list[Model | Node | None] = []
    for part in model.parts:
        if isinstance(part, Model):
            parts.append(_edited(part, edit, reads))
        else:
            left, right = split_formula(part)
            right = edit(right)
            parts.append(Prefix((right,), "~") if left is None else Chain((left, right), ("~",)))
    kept = [part for part in parts if part is not None]
    if isinstance(model, Product) and len(kept) < len(parts):
        return None
    return model.replace(kept) if kept else None


def _pruned(node: Node, reads: Callable[[Node], bool]) -> Node | None:
    """Return the right side of a formula without the terms that read a column."""
    if not reads(node):
        return node
    match node:
        case Brackets((part,)):
            inner = _pruned(part, reads)
            return inner and Brackets((inner,))
        case Chain((base, *rest), ("^", *_)):
            inner = _pruned(base, reads)
            crossed = inner and any(isinstance(factor, Chain | Dot) for factor in inner.walk())
            return replace(node, parts=(inner, *rest)) if inner and crossed else inner
        case Chain(parts, ("+" | "-", *_)):
            return _joined([_pruned(part, reads) for part in parts], ["+", *node.operators])
        case Chain(parts, operators) if set(operators) <= {"*", ":", "/"}:
            kept = [_pruned(part, reads) for part in parts]
            if set(operators) == {"*"}:
                return _joined(kept, ["*", *operators])
            if None not in kept:
                return _joined(kept, ["*", *operators])
            gone = kept.index(None)  # In a * b:c and a / c, what stands before survives.
            start = max(
                (position for position in range(gone) if operators[position] != ":"), default=-1
            )
            return _joined(kept[: start + 1], ["*", *operators[:start]]) if start >= 0 else None
    return None


def _joined(parts: list[Node | None], operators: list[str]) -> Node | None:
    """Return the parts that are left, each after its operator, with no leading subtraction."""
    kept = [(sign, part) for sign, part in zip(operators, parts, strict=True) if part is not None]
    while kept and kept[0][0] == "-" and not isinstance(kept[0][1], Number):
        kept.pop(0)
    if kept and kept[0][0] == "-":
        kept.insert(0, ("+", Number(1, "1")))
    if len(kept) <= 1:
        return kept[0][1] if kept else None
    return Chain(tuple(part for _, part in kept), tuple(sign for sign, _ in kept[1:]))
