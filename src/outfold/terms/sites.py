"""Columns that all folds share for a term whose own columns differ from fold to fold.

Each row lies at one site. If the inputs have few distinct values, a site is one of them, and a
fold's columns are a table by site. Otherwise a site is a stretch between the folds' knots, on
which every fold's columns are polynomials: they follow exactly from their values at a few nodes.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np

from outfold.arrays import Integers, Vector
from outfold.data.columns import Column, Factor
from outfold.data.dataset import Features
from outfold.solvers.design import Coded
from outfold.terms.evaluate import Evaluator
from outfold.terms.functions import basis_of, inputs_of
from outfold.terms.grid import Grid, combined, evaluator_at, input_column, inputs_behind, locate
from outfold.terms.nodes import Call, Node

_MOST_POINTS_OF_ONE, MOST_SHARED_COLUMNS = 600, 2_600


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

    def weights(self, x: Vector, pieces: Integers) -> list[Vector]:
        """Return each node's Lagrange weight in each row."""
        start, length = self._ends(pieces)
        share = np.divide(x - start, length, out=np.zeros(len(x)), where=length > 0)
        return [
            reduce(
                np.multiply,
                ((share - other) / (node - other) for other in self._nodes if other != node),
            )
            for node in self._nodes
        ]


@dataclass(frozen=True, eq=False)
class Sites:
    """The shared columns: a run over the sites for each combination of the pieces' nodes.

    Without ``axes``, the sites are the grid's points. With them, ``keys`` has the combinations of
    pieces, or of values, that hold rows.
    """

    grid: Grid
    axes: tuple[Column | Pieces, ...] = ()
    keys: Integers | None = None

    @classmethod
    def of(
        cls, grid: Grid, variables: Sequence[Node], learned: Sequence[Mapping[Node, Any]]
    ) -> "Sites":
        """Return the fewest sites that serve the variables as each fold has ``learned`` them."""
        numeric = [axis for axis in grid.axes if not isinstance(axis, Factor)]
        if len(grid) <= (_MOST_POINTS_OF_ONE if len(numeric) == 1 else MOST_SHARED_COLUMNS):
            return cls(grid)
        pairs = zip(grid.inputs, grid.axes, strict=True)
        axes = tuple(
            _pieces(node, axis, variables, learned, grid.incomplete) or axis for node, axis in pairs
        )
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
        pairs = zip(self.axes, columns, strict=True)
        codes = [
            axis.locate(x) if isinstance(axis, Pieces) else locate(axis, x) for axis, x in pairs
        ]
        return combined(codes, [*map(len, self.axes)]), codes

    def runs(self, features: Features, start: int) -> list[Coded]:
        """Return the shared columns of some rows, numbered from ``start``."""
        if self.keys is None:
            return [Coded(start, len(self) + 1, self.grid.codes(features))]
        columns: list[Any] = [input_column(node, features) for node in self.grid.inputs]
        keys, codes = self._locate(columns)
        sites = np.searchsorted(self.keys, keys).astype(np.min_scalar_type(len(self)))
        parts = zip(self.axes, columns, codes, strict=True)
        by_axis = [
            axis.weights(x, at) for axis, x, at in parts if isinstance(axis, Pieces) and axis.degree
        ]
        values = [reduce(np.multiply, chosen) if chosen else None for chosen in product(*by_axis)]
        return [
            Coded(start + at * (len(self) + 1), len(self) + 1, sites, one)
            for at, one in enumerate(values)
        ]

    def evaluator(self, learned: Mapping[Node, Any]) -> Evaluator:
        """Return an evaluator with a row for each site, in each run in turn."""
        if self.keys is None:
            return self.grid.evaluator(learned)
        positions = np.unravel_index(self.keys, [*map(len, self.axes)])
        count = prod(self._node_counts)
        nodes = np.unravel_index(np.arange(count), self._node_counts)
        points: dict[Node, Column] = {}
        for node, axis, at, of_run in zip(
            self.grid.inputs, self.axes, positions, nodes, strict=True
        ):
            if isinstance(axis, Pieces):
                points[node] = np.concatenate([axis.at_node(at, one) for one in of_run])
            else:
                points[node] = axis[np.tile(at, count)]
        return evaluator_at(points, self.grid.incomplete, learned)

    @cached_property
    def columns(self) -> Integers:
        """The shared column, counted from the first, of each of the evaluator's rows."""
        return np.arange(self.width).reshape(-1, len(self) + 1)[:, :-1].ravel()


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
    for variable in (one for one in variables if node in inputs_behind([one], incomplete)):
        if variable == node:
            degree += 1
            continue
        inputs = inputs_of(variable) if isinstance(variable, Call) and basis_of(variable) else ()
        if inputs.count(node) != 1:
            return None
        found = [fold[variable].pieces(inputs.index(node)) for fold in learned]
        if None in found:
            return None
        breaks += [one[0] for one in found]
        degree += max(one[1] for one in found)
    edges = np.unique(np.concatenate(breaks))
    return Pieces(edges[(edges >= known[0]) & (edges <= known[-1])], degree)
