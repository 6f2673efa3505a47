"""Compiled passes that give many fits' Hessians at once, with a lane for each fit.

A row touches one column of each *unit*: a numeric column, or a factor. ``codes`` has those columns,
(units, rows), and ``values`` their entries for the first few units; the others' entries are 1.
The products of column a with an earlier unit's column b lie at ``starts[a] + ranks[b]`` of a
table, and its square comes just after them.
"""

from typing import Any, TypeAlias

import numpy as np

from outfold.arrays import Counts, Integers, Matrix, Vector
from outfold.solvers.compiled import kernel
from outfold.solvers.lanes import load, store

Units: TypeAlias = tuple[Integers, Matrix]
Places: TypeAlias = tuple[Integers, Integers]


@kernel
def add_predictors(like: Any, units: Units, coefficients: Matrix, eta: Matrix) -> None:
    """Add ``X @ coefficients`` to ``eta``, (rows, lanes)."""
    codes, values = units
    for row in range(codes.shape[1]):
        total = load(eta, row, like)
        for unit in range(len(values)):
            total = total + load(coefficients, codes[unit, row], like) * values[unit, row]
        for plain in range(np.uint64(len(values)), np.uint64(len(codes))):
            total = total + load(coefficients, codes[plain, row], like)
        store(eta, row, total)


@kernel
def weigh_training(
    like: Any, by_lane: Matrix, by_row: Vector, trains: Counts, labels: Integers, out: Matrix
) -> None:
    """Set ``out`` to the product of the weights, and to zero where a fit leaves the row out."""
    for row in range(len(labels)):
        store(out, row, load(by_lane, row, like) * load(trains, labels[row], like) * by_row[row])
    flat = out.reshape(-1)
    for at in range(len(flat)):  # A row that a fit leaves out may be impossible under it.
        flat[at] = flat[at] if flat[at] == flat[at] else 0.0


@kernel
def add_products(like: Any, units: Units, places: Places, weights: Matrix, table: Matrix) -> None:
    """Add the weighted products of each unit with itself and with the earlier ones."""
    (codes, values), (starts, ranks) = units, places
    for unit in range(len(codes)):
        valued = min(unit, len(values))
        for row in range(codes.shape[1]):
            column, weight = codes[unit, row], load(weights, row, like)
            value = values[unit, row] if unit < len(values) else 1.0
            start, weight = starts[column], weight * value
            for other in range(valued):
                at = start + ranks[codes[other, row]]
                store(table, at, load(table, at, like) + weight * values[other, row])
            for plain in range(np.uint64(valued), np.uint64(unit)):
                at = start + ranks[codes[plain, row]]
                store(table, at, load(table, at, like) + weight)
            square = starts[column + 1] - 1
            store(table, square, load(table, square, like) + weight * value)


@kernel
def add_quadratic_forms(
    like: Any, units: Units, places: Places, table: Matrix, out: Matrix
) -> None:
    """Add each row's ``x @ V @ x`` to ``out``. The table has V, doubled off its diagonal."""
    (codes, values), (starts, ranks) = units, places
    for unit in range(len(codes)):
        valued = min(unit, len(values))
        for row in range(codes.shape[1]):
            column = codes[unit, row]
            value = values[unit, row] if unit < len(values) else 1.0
            start, total = starts[column], load(table, starts[column + 1] - 1, like) * value
            for other in range(valued):
                entry = load(table, start + ranks[codes[other, row]], like)
                total = total + entry * values[other, row]
            for plain in range(np.uint64(valued), np.uint64(unit)):
                total = total + load(table, start + ranks[codes[plain, row]], like)
            store(out, row, load(out, row, like) + total * value)


@kernel
def add_projection(like: Any, units: Units, weights: Matrix, out: Matrix) -> None:
    """Add ``X.T @ weights`` to ``out``, (columns, lanes)."""
    codes, values = units
    for row in range(codes.shape[1]):
        weight = load(weights, row, like)
        for unit in range(len(codes)):
            column, value = codes[unit, row], values[unit, row] if unit < len(values) else 1.0
            store(out, column, load(out, column, like) + weight * value)
