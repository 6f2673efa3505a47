"""Expanding braces and ``Sweep`` values into candidates, and ordering them by complexity."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from math import isfinite, prod
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from outfold.base.errors import ModelError, shorten
from outfold.models.model import Model, Sweep, is_distribution, spell
from outfold.terms.functions import OPTIONS
from outfold.terms.nodes import Braces, Call, Node, Number, Prefix, constant, named_arguments
from outfold.terms.syntax import check_sweep_size

# The settings that order a sweep by complexity, which the one-standard-error rule needs.
_LARGER_IS_SIMPLER = {"penalty", "alpha", "k", "n_neighbors", "ccp_alpha", "min_share"}
_LARGER_IS_SIMPLER |= {"min_samples_leaf", "min_samples_split", "min_child_samples"}
_LARGER_IS_SIMPLER |= {"l2_regularization", "reg_alpha", "reg_lambda", "min_child_weight"}
_LARGER_IS_SIMPLER |= {"min_data_in_leaf", "lambda_l1", "lambda_l2"}
_SMALLER_IS_SIMPLER = {"degree", "df", "bands", "keep", "size", "at", "C", "learning_rate"}
_SMALLER_IS_SIMPLER |= {"max_depth", "max_leaf_nodes", "num_leaves", "max_iter", "n_estimators"}
_SIGN_OF_COMPLEXITY = dict.fromkeys(_SMALLER_IS_SIMPLER, 1) | dict.fromkeys(_LARGER_IS_SIMPLER, -1)
_NO_SIMPLER = {"family", "link", "power", "tweedie_variance_power", "l1_ratio", "quantile"}
_NO_SIMPLER |= {"loss", "objective", "random_state", "seed"}
_FREEDOM = "k of a smooth"  # Unlike the k of knn() or credibility(), it adds complexity.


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
        return f"[{self.text}]" if self.picks else ""

    @property
    def text(self) -> str:
        """The picked values, as they were typed."""
        return ", ".join(pick.text for pick in self.picks)

    @property
    def complexity(self) -> int | None:
        """The place from the simplest. A grid of several sweeps has no one order."""
        return self.picks[0].rank if len(self.picks) == 1 else None

    @property
    def values(self) -> dict[str, Any]:
        """The value of each parameter."""
        values: dict[str, Any] = {}
        for number, pick in enumerate(self.picks, 1):
            name = f"{pick.parameter} {number}" if pick.parameter in values else pick.parameter
            plain = isinstance(pick.value, int | str | None)
            plain |= isinstance(pick.value, float) and isfinite(pick.value)
            values[name] = pick.value if plain else pick.text
        return values


def orders_by_complexity(parameter: str) -> bool:
    """Return whether some values of a parameter are simpler than others. No Tweedie power is."""
    return parameter.rsplit("__")[-1] not in _NO_SIMPLER


def _picks(parameter: str, values: tuple[Any, ...], texts: tuple[str, ...]) -> list[Pick]:
    if len(set(texts)) < len(texts):
        raise ModelError(f"The sweep of {parameter} lists a value twice. Remove one.")
    name, order = parameter.rsplit("__")[-1], list(range(len(values)))
    if parameter == _FREEDOM:
        name, parameter = "df", "k"
    sign = _SIGN_OF_COMPLEXITY.get(name, 0)
    if sign and all(value is None or isinstance(value, Real) for value in values):
        # None, or LightGBM's -1, lifts a limit.
        unlimited = [value is None or (value == -1 and name == "max_depth") for value in values]
        order.sort(key=lambda index: float("inf") if unlimited[index] else sign * values[index])
    rank_of = {index: rank for rank, index in enumerate(order)}
    return [
        Pick(parameter, values[index], texts[index], rank_of[index]) for index in range(len(values))
    ]


Axis: TypeAlias = Callable[[str, Any], list[Pick]]
"""Gives the values to take of one parameter's sweep or distribution."""


def _every_value(parameter: str, values: Any) -> list[Pick]:
    if is_distribution(values):
        raise ModelError(
            f"{parameter} is the distribution {spell(values)}, which has no list of values. "
            "Draw from it with Tune(model, trials=40)."
        )
    return _picks(parameter, values.values, values.texts)


def expand(value: Any) -> list[Variant]:
    """Return every combination of the sweeps in a model, a formula or a setting."""
    return _expand(value, "value", _every_value)


def sample(model: Model, trials: int, seed: int) -> list[Variant]:
    """Return ``trials`` distinct combinations at random, or all of them if there are no more."""
    rng, axes, drawn = np.random.default_rng(seed), list[list[Pick]](), set[int]()

    def note_axis(parameter: str, values: Any) -> list[Pick]:
        if is_distribution(values):
            drawn.add(len(axes))
            axes.append(_draw(parameter, values, trials, rng))
        else:
            axes.append(_every_value(parameter, values))
        return axes[-1][:1]

    _expand(model, "value", note_axis)
    sizes = [len(picks) for index, picks in enumerate(axes) if index not in drawn]
    if not drawn and prod(sizes) <= trials:
        return expand(model)
    variants: dict[str, Variant] = {}
    for trial, cell in enumerate(_random_cells(sizes, trials, seed, distinct=not drawn)):
        listed = iter(cell)
        picks = [axis[trial if index in drawn else next(listed)] for index, axis in enumerate(axes)]
        variant = _with_picks(model, iter(picks))
        variants.setdefault(variant.suffix, variant)
    return list(variants.values())


def _draw(parameter: str, distribution: Any, trials: int, rng: np.random.Generator) -> list[Pick]:
    """Return a value for each trial, rounded so that its label is exact."""
    values = [np.asarray(distribution.rvs(random_state=rng)).item() for _ in range(trials)]
    values = [float(f"{value:.4g}") if isinstance(value, float) else value for value in values]
    distinct = Sweep(list(dict.fromkeys(values)))
    pick_of = {pick.value: pick for pick in _every_value(parameter, distinct)}
    return [pick_of[value] for value in values]


def _random_cells(sizes: list[int], count: int, seed: int, *, distinct: bool) -> list[list[int]]:
    """Return cells of a grid, which may be far too large to list."""
    rng, cells, taken = random.Random(seed), list[list[int]](), set[tuple[int, ...]]()
    while len(cells) < count:
        cell = [rng.randrange(size) for size in sizes]
        if not (distinct and tuple(cell) in taken):
            taken.add(tuple(cell))
            cells.append(cell)
    return sorted(cells)


def _with_picks(model: Model, picks: Iterator[Pick]) -> Variant:
    return _expand(model, "value", lambda *_: [next(picks)])[0]


def _grid(axes: list[list[Variant]]) -> Iterator[tuple[list[Any], tuple[Pick, ...]]]:
    check_sweep_size(prod(map(len, axes)))
    for cell in product(*axes):
        picks = tuple(pick for variant in cell for pick in variant.picks)
        yield [variant.model for variant in cell], picks


def _expand(value: Any, parameter: str, axis: Axis) -> list[Variant]:
    if isinstance(value, set):
        value = Sweep(value)
    if isinstance(value, Sweep) or is_distribution(value):
        return [Variant(pick.value, (pick,)) for pick in axis(parameter, value)]
    if isinstance(value, Node):
        return _expand_formula(value, parameter, axis)
    if not isinstance(value, Model):
        return [Variant(value)]
    parts = [
        [Variant(part)] if value.tunes else _expand(part, "value", axis) for part in value.parts
    ]
    settings = [_expand(setting, name, axis) for name, setting in value.settings.items()]
    variants = []
    for cell, picks in _grid(parts + settings):
        chosen = dict(zip(value.settings, cell[len(parts) :], strict=True))
        variants.append(Variant(value.replace(cell[: len(parts)], **chosen), picks))
    return variants


def _value_of(node: Node) -> Any:
    match node:
        case Number() | Prefix((Number(),), "-" | "+"):
            return constant(node)
    return str(node)


def _expand_formula(node: Node, parameter: str, axis: Axis) -> list[Variant]:
    if isinstance(node, Braces):
        if any(isinstance(inner, Braces) for part in node.parts for inner in part.walk()):
            raise ModelError(f"{shorten(str(node))} has braces inside braces. List each value.")
        part_of = {str(part): part for part in node.parts}
        sweep = Sweep(*map(_value_of, node.parts), texts=[*map(str, node.parts)])
        return [Variant(part_of[pick.text], (pick,)) for pick in axis(parameter, sweep)]
    if not any(isinstance(part, Braces) for part in node.walk()):
        return [Variant(node)]
    names = {}
    if isinstance(node, Call) and node.function in OPTIONS:
        named = named_arguments(node, ("x", *OPTIONS[node.function]))
        names = {id(part): name for name, part in named.items()}
        if node.function == "s" and "k" in named:
            names[id(named["k"])] = _FREEDOM
    axes = [_expand_formula(part, names.get(id(part), "value"), axis) for part in node.children]
    return [Variant(node.with_children(parts), picks) for parts, picks in _grid(axes)]
