"""The distinct values of a term's inputs, and the columns that all folds share on them.

A spline's columns differ from fold to fold, since each fold places its own knots. Yet all folds can
share one pass over the rows, because each row lies at one *site*. If the inputs have few distinct
values, a site is one of them, and a fold's columns are a table by site. Otherwise a site is a
stretch between the folds' knots, on which every fold's columns are polynomials: they follow exactly
from their values at a few nodes.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from math import prod
from typing import Any

import numpy as np

from outfold.base.arrays import Integers, RowIndex, Vector
from outfold.base.errors import ModelError, list_some
from outfold.data.columns import Column, Factor, as_factor, rank_values
from outfold.data.dataset import Features
from outfold.solvers.matrices.design import Coded, Computed
from outfold.terms.evaluate import Evaluator
from outfold.terms.functions import basis_of, inputs_of
from outfold.terms.nodes import Call, Name, Node, columns_in

_FEW_POINTS = 64  # How many points of a large grid are evaluated, just to count a term's columns.
_MOST_POINTS_OF_ONE = 600  # Beyond so many values of one number, pieces between knots are tried.
_MOST_KEPT_ROWS = 250_000  # A cubic's weights then take 8 MB. Longer columns are not kept.
_FEWEST_FOR_PIECES = 16  # Points. No more than this are about as few as any bands of them.
MOST_SHARED_COLUMNS = 2_600  # Bounds the table of their cross-products, which grows as the square.


def is_fixed(node: Node, incomplete: Collection[str]) -> bool:
    """Return whether an expression has the same values whichever rows are trained on."""
    learns = any(basis_of(part) for part in node.walk())
    return not learns and not any(name in incomplete for name in columns_in(node))


def _basis_inputs(variable: Node) -> tuple[Node, ...]:
    """Return the expressions of which a basis is a function; nothing for any other variable."""
    return inputs_of(variable) if isinstance(variable, Call) and basis_of(variable) else ()


def inputs_behind(variables: Iterable[Node], incomplete: Collection[str]) -> tuple[Node, ...]:
    """Return the largest parts of the variables that are fixed, or else their bare columns."""
    inputs: dict[Node, None] = {}
    for variable in variables:
        for part in _basis_inputs(variable) or (variable,):
            inputs |= dict.fromkeys(
                [part] if is_fixed(part, incomplete) else map(Name, columns_in(part))
            )
    return tuple(inputs)


def input_column(node: Node, features: Features) -> Column:
    """Return an input's values. A bare column keeps its gaps, which each fold fills for itself."""
    if isinstance(node, Name):
        return features.columns[node.name]
    return Evaluator(features).column(node)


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
class InputGrid:
    """The combinations of the ``inputs`` that some rows hold.

    ``axes`` has each input's distinct values, and ``keys`` the ``combined`` positions on them. One
    number's values are all held, so it has no keys.
    """

    inputs: tuple[Node, ...]
    axes: tuple[Column, ...]
    keys: Integers | None
    incomplete: frozenset[str]

    @classmethod
    def of(cls, inputs: tuple[Node, ...], features: Features) -> "InputGrid":
        """Return the grid of these rows."""
        if (InputGrid, inputs) not in features.memo:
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
            keys, points = None, codes[0]
            if len(axes) > 1 or isinstance(axes[0], Factor):
                present, points = rank_values(combined(codes, [*map(len, axes)]))
                keys = present.astype(np.int64)
            grid = cls(inputs, tuple(axes), keys, features.incomplete)
            features.memo[InputGrid, inputs] = grid, points.astype(np.min_scalar_type(len(grid)))
        return features.memo[InputGrid, inputs][0]  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return len(self.axes[0] if self.keys is None else self.keys)

    def release(self, features: Features) -> None:
        """Let the rows forget this grid if it is large, once no more is to be tallied on it."""
        if len(self) > _MOST_KEPT_ROWS:
            features.memo.pop((InputGrid, self.inputs), None)

    @property
    def is_small(self) -> bool:
        """Whether every point can have a shared column of its own."""
        numbers = sum(not isinstance(axis, Factor) for axis in self.axes)
        return len(self) <= (_MOST_POINTS_OF_ONE if numbers == 1 else MOST_SHARED_COLUMNS)

    def codes(self, features: Features) -> Integers:
        """Return each row's point. The rows must be among those that the grid was made from."""
        known: tuple[InputGrid, Integers] | None = features.memo.get((InputGrid, self.inputs))
        if known is not None and known[0] is self:
            return known[1]
        positions = [
            locate(axis, input_column(node, features))
            for node, axis in zip(self.inputs, self.axes, strict=True)
        ]
        if self.keys is None:
            return positions[0]
        return np.searchsorted(self.keys, combined(positions, [*map(len, self.axes)]))

    @cached_property
    def points(self) -> dict[Node, Column]:
        """Each input's value at each point."""
        if self.keys is None:
            return {self.inputs[0]: self.axes[0]}
        positions = np.unravel_index(self.keys, [*map(len, self.axes)])
        return {
            node: axis[codes]
            for node, axis, codes in zip(self.inputs, self.axes, positions, strict=True)
        }

    def few_points(self) -> RowIndex:
        """Return some points, among which is every combination of the factors' levels."""
        factors = [column for column in self.points.values() if isinstance(column, Factor)]
        if len(self) <= 100 * _FEW_POINTS:
            return slice(None)
        spaced = np.arange(0, len(self), len(self) // _FEW_POINTS)
        if not factors:
            return spaced
        keys = combined(
            [factor.codes for factor in factors], [len(factor.levels) for factor in factors]
        )
        return np.union1d(spaced, np.unique(keys, return_index=True)[1])

    def evaluator(
        self,
        learned: Mapping[Node, Any],
        chosen: RowIndex = slice(None),
        counts: Vector | None = None,
    ) -> Evaluator:
        """Return an evaluator whose rows are the points, or some of them."""
        points = {node: column[chosen] for node, column in self.points.items()}
        return evaluator_at(points, self.incomplete, learned, counts)

    def learn(
        self, variables: Iterable[Node], counts: Vector, known: Mapping[Node, Any] | None = None
    ) -> dict[Node, Any]:
        """Return the bases and medians of training rows that hold each point so many times."""
        evaluator = self.evaluator(known or {}, counts=counts)
        for variable in variables:
            evaluator.learn(variable)
        return evaluator.learned


@dataclass(frozen=True, eq=False)
class Pieces:
    """An input cut at ``edges``. Each piece includes its upper edge, and one more holds gaps."""

    edges: Vector
    degree: int

    def __len__(self) -> int:
        return len(self.edges) + 1

    @cached_property
    def _nodes(self) -> Vector:
        """Chebyshev's points, from 0 to 1."""
        angles = (np.arange(self.degree + 1) + 0.5) * np.pi / (self.degree + 1)
        return np.asarray((1 - np.cos(angles)) / 2)

    def _ends(self, pieces: Integers) -> tuple[Vector, Vector]:
        """Return each piece's start and length. The first is just the least value."""
        starts = np.concatenate([self.edges[:1], self.edges[:-1], [np.nan]])
        return starts[pieces], np.append(np.diff(self.edges, prepend=self.edges[0]), 0)[pieces]

    def locate(self, x: Vector) -> Integers:
        """Return each row's piece."""
        return np.searchsorted(self.edges, x)

    def at_node(self, pieces: Integers, node: int) -> Vector:
        """Return the input's value at one node of each piece."""
        start, length = self._ends(pieces)
        if not self.degree:  # A step's upper edge is sure to lie on it.
            return np.append(self.edges, np.nan)[pieces]
        return np.asarray(start + length * self._nodes[node])

    def shares(self, x: Vector, pieces: Integers) -> Vector:
        """Return how far along its piece each row lies, from 0 to 1."""
        start, length = self._ends(np.arange(len(self)))
        shares = x - start[pieces]
        shares /= np.where(length > 0, length, np.inf)[pieces]
        return np.nan_to_num(shares, copy=False)

    def weight(self, node: int, shares: Vector) -> Vector:
        """Return one node's Lagrange weight in each row, given ``shares``."""
        first, *others = other_nodes = np.delete(self._nodes, node)
        weight = shares - first
        for other in others:
            weight *= shares - other
        weight *= 1 / np.prod(self._nodes[node] - other_nodes)
        return np.asarray(weight)


@dataclass(frozen=True, eq=False)
class Sites:
    """The shared columns: a run over the sites for each combination of the pieces' nodes.

    Without ``axes``, the sites are the grid's points. With them, ``keys`` has the combinations of
    pieces, or of values, that hold rows.
    """

    grid: InputGrid
    axes: tuple[Column | Pieces, ...] = ()
    keys: Integers | None = None

    @classmethod
    def of(
        cls, grid: InputGrid, variables: Sequence[Node], learned: Sequence[Mapping[Node, Any]]
    ) -> "Sites":
        """Return the fewest sites that serve the variables as each fold has ``learned`` them."""
        if len(grid) <= _FEWEST_FOR_PIECES:
            return cls(grid)
        pairs = zip(grid.inputs, grid.axes, strict=True)
        axes = tuple(
            _pieces(node, axis, variables, learned, grid.incomplete) or axis for node, axis in pairs
        )
        degrees = [axis.degree for axis in axes if isinstance(axis, Pieces)]
        if grid.is_small and (any(degrees) or not degrees):  # Only steps are then worth pieces.
            return cls(grid)
        keys = np.unique(cls(grid, axes)._locate(list(grid.points.values()))[0])
        return min(cls(grid), cls(grid, axes, keys), key=lambda sites: sites.width)

    def __len__(self) -> int:
        return len(self.grid if self.keys is None else self.keys)

    @property
    def _node_counts(self) -> list[int]:
        return [axis.degree + 1 if isinstance(axis, Pieces) else 1 for axis in self.axes]

    @property
    def width(self) -> int:
        """The number of shared columns. Each run ends with a spare one."""
        return (len(self) + 1) * prod(self._node_counts)

    def _locate(self, columns: Sequence[Any]) -> tuple[Integers, list[Integers]]:
        """Return each row's combination of pieces or values, and its position on each axis."""
        pairs = zip(self.axes, columns, strict=True)
        codes = [
            axis.locate(x) if isinstance(axis, Pieces) else locate(axis, x) for axis, x in pairs
        ]
        return combined(codes, [*map(len, self.axes)]), codes

    def runs(self, features: Features, start: int) -> list[Coded]:
        """Return the shared columns of some rows, numbered from ``start``."""
        if self.keys is None:
            return [Coded(start, len(self) + 1, self.grid.codes(features))]
        if self.grid.is_small:
            of_point = np.searchsorted(self.keys, self._locate([*self.grid.points.values()])[0])
            sites = of_point.astype(np.min_scalar_type(len(self))).take(self.grid.codes(features))
            return [Coded(start, len(self) + 1, sites)]
        columns: list[Any] = [input_column(node, features) for node in self.grid.inputs]
        keys, codes = self._locate(columns)
        sites = np.searchsorted(self.keys, keys).astype(np.min_scalar_type(len(self)))
        curved = [
            (axis, axis.shares(x, pieces))
            for axis, x, pieces in zip(self.axes, columns, codes, strict=True)
            if isinstance(axis, Pieces) and axis.degree
        ]
        if not curved:
            return [Coded(start, len(self) + 1, sites)]
        axes, shares = zip(*curved, strict=True)
        runs = []
        for run, nodes in enumerate(np.ndindex(*(axis.degree + 1 for axis in axes))):
            weights = Computed(partial(_node_weight, axes, nodes), shares)
            values = weights if len(sites) > _MOST_KEPT_ROWS else weights[:]
            runs.append(Coded(start + run * (len(self) + 1), len(self) + 1, sites, values))
        return runs

    def evaluator(self, learned: Mapping[Node, Any]) -> Evaluator:
        """Return an evaluator with a row for each site, in each run in turn."""
        if self.keys is None:
            return self.grid.evaluator(learned)
        positions = np.unravel_index(self.keys, [*map(len, self.axes)])
        count = prod(self._node_counts)
        nodes = np.unravel_index(np.arange(count), self._node_counts)
        points: dict[Node, Column] = {}
        for node, axis, codes, node_by_run in zip(
            self.grid.inputs, self.axes, positions, nodes, strict=True
        ):
            if isinstance(axis, Pieces):
                points[node] = np.concatenate(
                    [axis.at_node(codes, run_node) for run_node in node_by_run]
                )
            else:
                points[node] = axis[np.tile(codes, count)]
        return evaluator_at(points, self.grid.incomplete, learned)

    @cached_property
    def columns(self) -> Integers:
        """The shared column, counted from the first, of each of the evaluator's rows."""
        return np.arange(self.width).reshape(-1, len(self) + 1)[:, :-1].ravel()


def _node_weight(axes: Sequence[Pieces], nodes: Sequence[int], *shares: Vector) -> Vector:
    """Return the weight of one node on each axis, in rows at these shares of their pieces."""
    return reduce(np.multiply, map(Pieces.weight, axes, nodes, shares))


def _pieces(
    node: Node,
    axis: Column,
    variables: Sequence[Node],
    learned: Sequence[Mapping[Node, Any]],
    incomplete: Collection[str],
) -> Pieces | None:
    """Return the pieces on which all the variables are polynomials in an input, if any."""
    if isinstance(axis, Factor):
        return None
    known = axis[~np.isnan(axis)]
    breaks, degree = [known[[0, -1]]], 0
    for variable in variables:
        if node not in inputs_behind([variable], incomplete):
            continue
        if variable == node:
            degree += 1
            continue
        inputs = _basis_inputs(variable)
        if inputs.count(node) != 1:
            return None
        by_fold = [fold[variable].pieces(inputs.index(node)) for fold in learned]
        if None in by_fold:
            return None
        breaks += [fold_breaks for fold_breaks, _ in by_fold]
        degree += max(fold_degree for _, fold_degree in by_fold)
    edges = np.unique(np.concatenate(breaks))
    return Pieces(edges[(edges >= known[0]) & (edges <= known[-1])], degree)
