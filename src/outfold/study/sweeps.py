"""Expanding braces and ``Sweep`` values into candidates, and ordering them by complexity."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import isfinite, prod
from numbers import Real
from typing import Any

from outfold.errors import ModelError, shorten
from outfold.study.model import Model, Sweep
from outfold.terms.arguments import constant, named_arguments
from outfold.terms.functions import OPTIONS
from outfold.terms.nodes import Braces, Call, Node, Number, Prefix
from outfold.terms.syntax import check_sweep_size

_LARGER_IS_SIMPLER = {"penalty", "alpha", "k", "n_neighbors", "ccp_alpha", "min_share"}
_LARGER_IS_SIMPLER |= {"min_samples_leaf", "min_samples_split", "min_child_samples"}
_LARGER_IS_SIMPLER |= {"l2_regularization", "reg_alpha", "reg_lambda", "min_child_weight"}
_SMALLER_IS_SIMPLER = {"degree", "df", "bands", "keep", "size", "C", "learning_rate"}
_SMALLER_IS_SIMPLER |= {"max_depth", "max_leaf_nodes", "num_leaves", "max_iter", "n_estimators"}


@dataclass(frozen=True)
class Pick:
    """One value of one sweep, with its place from the simplest."""

    parameter: str
    value: Any
    text: str
    rank: int


@dataclass(frozen=True)
class Variant:
    """A model (or a part of one) with a value picked for each of its sweeps."""

    model: Any
    picks: tuple[Pick, ...] = ()

    @property
    def suffix(self) -> str:
        """What follows the model's name."""
        return f"[{', '.join(pick.text for pick in self.picks)}]" if self.picks else ""

    @property
    def complexity(self) -> int | None:
        """The place from the simplest. A grid of several sweeps has no one order."""
        return self.picks[0].rank if len(self.picks) == 1 else None

    @property
    def values(self) -> dict[str, Any]:
        """The value of each parameter."""
        values: dict[str, Any] = {}
        for place, pick in enumerate(self.picks, 1):
            name = f"{pick.parameter} {place}" if pick.parameter in values else pick.parameter
            plain = isinstance(pick.value, int | str | None)
            plain |= isinstance(pick.value, float) and isfinite(pick.value)
            values[name] = pick.value if plain else pick.text
        return values


def _picks(parameter: str, values: tuple[Any, ...], texts: tuple[str, ...]) -> list[Pick]:
    if len(set(texts)) < len(texts):
        raise ModelError(f"The sweep of {parameter} lists a value twice. Remove one.")
    name, order = parameter.rsplit("__")[-1], list(range(len(values)))
    sign = (name in _SMALLER_IS_SIMPLER) - (name in _LARGER_IS_SIMPLER)
    if sign and all(value is None or isinstance(value, Real) for value in values):
        # None, or LightGBM's -1, lifts a limit.
        unlimited = [value is None or (value == -1 and name == "max_depth") for value in values]
        order.sort(key=lambda at: float("inf") if unlimited[at] else sign * values[at])
    rank_of = {at: rank for rank, at in enumerate(order)}
    return [Pick(parameter, values[at], texts[at], rank_of[at]) for at in range(len(values))]


def _grid(axes: list[list[Variant]]) -> Iterator[tuple[list[Any], tuple[Pick, ...]]]:
    check_sweep_size(prod(map(len, axes)))
    for chosen in product(*axes):
        yield [own.model for own in chosen], tuple(pick for own in chosen for pick in own.picks)


def expand(value: Any, parameter: str = "value") -> list[Variant]:
    """Return every combination of the sweeps in a model, a formula or a setting."""
    if isinstance(value, set):
        value = Sweep(value)
    if isinstance(value, Sweep):
        picks = _picks(parameter, value.values, value.texts)
        return [Variant(pick.value, (pick,)) for pick in picks]
    if isinstance(value, Node):
        return _expand_formula(value, parameter)
    if not isinstance(value, Model):
        return [Variant(value)]
    parts = [[Variant(part)] if value.tunes else expand(part) for part in value.parts]
    settings = [expand(own, name) for name, own in value.settings.items()]
    variants = []
    for own, picked in _grid(parts + settings):
        chosen = dict(zip(value.settings, own[len(parts) :], strict=True))
        variants.append(Variant(value.replace(own[: len(parts)], **chosen), picked))
    return variants


def _value_of(node: Node) -> Any:
    match node:
        case Number() | Prefix((Number(),), "-" | "+"):
            return constant(node)
    return str(node)


def _expand_formula(node: Node, parameter: str) -> list[Variant]:
    if isinstance(node, Braces):
        if any(isinstance(own, Braces) for part in node.parts for own in part.walk()):
            raise ModelError(f"{shorten(str(node))} has braces inside braces. List each value.")
        values = tuple(map(_value_of, node.parts))
        picks = _picks(parameter, values, tuple(map(str, node.parts)))
        return [Variant(part, (pick,)) for part, pick in zip(node.parts, picks, strict=True)]
    if not any(isinstance(part, Braces) for part in node.walk()):
        return [Variant(node)]
    names = {}
    if isinstance(node, Call) and node.function in OPTIONS:
        named = named_arguments(node, ("x", *OPTIONS[node.function]))
        names = {id(part): name for name, part in named.items()}
    axes = [_expand_formula(part, names.get(id(part), "value")) for part in node.children]
    return [Variant(node.with_children(parts), picks) for parts, picks in _grid(axes)]
