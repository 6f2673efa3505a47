"""The distinct values of a term's inputs. A fold learns from how often it trains on each."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from outfold.arrays import Integers, RowIndex, Vector
from outfold.data.columns import Column, Factor, as_factor, rank_values
from outfold.data.dataset import Features
from outfold.errors import ModelError, list_some
from outfold.terms.evaluate import Evaluator
from outfold.terms.functions import basis_of, inputs_of
from outfold.terms.nodes import Call, Name, Node, columns_in

_FEW_POINTS = 64


def is_fixed(node: Node, incomplete: Collection[str]) -> bool:
    """Return whether an expression has the same values whichever rows are trained on."""
    learns = any(basis_of(part) for part in node.walk())
    return not learns and not any(name in incomplete for name in columns_in(node))


def inputs_behind(variables: Iterable[Node], incomplete: Collection[str]) -> tuple[Node, ...]:
    """Return the largest parts of the variables that are fixed, or else their bare columns."""
    inputs: dict[Node, None] = {}
    for variable in variables:
        for part in (
            inputs_of(variable)
            if isinstance(variable, Call) and basis_of(variable)
            else (variable,)
        ):
            inputs |= dict.fromkeys(
                [part] if is_fixed(part, incomplete) else map(Name, columns_in(part))
            )
    return tuple(inputs)


def input_column(node: Node, features: Features) -> Column:
    """Return an input's values. A bare column keeps its gaps, which each fold fills for itself."""
    return (
        features.columns[node.name] if isinstance(node, Name) else Evaluator(features).column(node)
    )


def evaluator_at(
    points: Mapping[Node, Column],
    incomplete: frozenset[str],
    learned: Mapping[Node, Any],
    counts: Vector | None = None,
) -> Evaluator:
    """Return an evaluator on rows of which only some inputs' values are known."""
    bare = {node.name: column for node, column in points.items() if isinstance(node, Name)}
    given = {node: column for node, column in points.items() if not isinstance(node, Name)}
    rows = np.arange(len(next(iter(points.values()))))
    return Evaluator(Features(bare, rows, incomplete=incomplete), dict(learned), counts, given)


def locate(axis: Column, column: Column) -> Integers:
    """Return each row's position among an input's distinct values, all of which it must show."""
    if not isinstance(column, Factor):
        return np.searchsorted(np.asarray(axis), column)
    levels = as_factor(axis).levels
    if column.levels == levels:
        return column.codes
    position = {level: code for code, level in enumerate(levels)}
    return np.array([position.get(level, 0) for level in column.levels])[column.codes]


def combined(codes: Sequence[Integers], sizes: Sequence[int]) -> Integers:
    """Return one number for each row's combination of codes."""
    keys = codes[0]
    for column, size in zip(codes[1:], sizes[1:], strict=True):
        keys = keys.astype(np.int64) * size + column
    return keys


@dataclass(frozen=True, eq=False)
class Grid:
    """The combinations of the ``inputs`` that some rows hold.

    ``axes`` has each input's distinct values, and ``keys`` the ``combined`` positions on them.
    """

    inputs: tuple[Node, ...]
    axes: tuple[Column, ...]
    keys: Integers
    incomplete: frozenset[str]

    @classmethod
    def of(cls, inputs: tuple[Node, ...], features: Features) -> "Grid":
        """Return the grid of these rows."""
        if (Grid, inputs) not in features.memo:
            axes, codes = list[Column](), []
            for column in (input_column(node, features) for node in inputs):
                if isinstance(column, Factor):
                    axes.append(Factor(np.arange(len(column.levels)), column.levels))
                    codes.append(column.codes)
                else:
                    values, positions = rank_values(column)
                    axes.append(values)
                    codes.append(positions)
            if prod(map(len, axes)) > 2**53:
                raise ModelError(
                    f"{list_some(map(str, inputs))} have too many values to cross. Cross fewer."
                )
            keys, points = rank_values(combined(codes, [*map(len, axes)]))
            grid = cls(inputs, tuple(axes), keys.astype(np.int64), features.incomplete)
            features.memo[Grid, inputs] = grid, points.astype(np.min_scalar_type(len(keys)))
        return features.memo[Grid, inputs][0]  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return len(self.keys)

    def codes(self, features: Features) -> Integers:
        """Return each row's point. The rows must be among those that the grid was made from."""
        known: tuple[Grid, Integers] | None = features.memo.get((Grid, self.inputs))
        if known is not None and known[0] is self:
            return known[1]
        positions = [
            locate(axis, input_column(node, features))
            for node, axis in zip(self.inputs, self.axes, strict=True)
        ]
        return np.searchsorted(self.keys, combined(positions, [*map(len, self.axes)]))

    @cached_property
    def points(self) -> dict[Node, Column]:
        """Each input's value at each point."""
        positions = np.unravel_index(self.keys, [*map(len, self.axes)])
        return {
            node: axis[at] for node, axis, at in zip(self.inputs, self.axes, positions, strict=True)
        }

    def few_points(self) -> RowIndex:
        """Return some points, among which is every combination of the factors' levels."""
        factors = [column for column in self.points.values() if isinstance(column, Factor)]
        if len(self) <= 100 * _FEW_POINTS:
            return slice(None)
        some = np.arange(0, len(self), len(self) // _FEW_POINTS)
        if not factors:
            return some
        keys = combined([one.codes for one in factors], [len(one.levels) for one in factors])
        return np.union1d(some, np.unique(keys, return_index=True)[1])

    def evaluator(
        self, learned: Mapping[Node, Any], at: RowIndex = slice(None), counts: Vector | None = None
    ) -> Evaluator:
        """Return an evaluator whose rows are the points, or some of them."""
        points = {node: column[at] for node, column in self.points.items()}
        return evaluator_at(points, self.incomplete, learned, counts)

    def learn(
        self, variables: Iterable[Node], counts: Vector, known: Mapping[Node, Any] | None = None
    ) -> dict[Node, Any]:
        """Return the bases and medians of training rows that hold each point so many times."""
        evaluator = self.evaluator(known or {}, counts=counts)
        for variable in variables:
            evaluator.learn(variable)
        return evaluator.learned
