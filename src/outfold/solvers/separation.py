"""Finding the rows whose best fit lies at infinity, and the direction in which it lies."""

import numpy as np

from outfold.arrays import Integers, Mask, Vector
from outfold.solvers.cells import cross_products
from outfold.solvers.design import Design
from outfold.solvers.prior import Gaps
from outfold.solvers.rank import factorise
from outfold.solvers.solution import centre_effects


def peel_levels(
    design: Design, edge: Vector, gaps: Gaps | None = None
) -> tuple[Mask, list[Vector]]:
    """Return the rows outside the levels that lie at one edge, and those levels' directions.

    The levels of any ``gaps`` are shrunk instead.
    """
    left, directions = np.ones(design.size, dtype=bool), list[Vector]()
    while edge.any() and left.any():
        direction, count = np.zeros(design.width), left.astype(np.float64)
        if design.intercept and abs(edge @ count) == count.sum():
            direction[0] = edge[left][0]
            return np.zeros_like(left), [*directions, direction]
        for run in design.coded:
            if run.values is None:
                net = np.bincount(run.codes, edge * count, run.width)
                pure = np.abs(net) == np.bincount(run.codes, count, run.width)
                direction[run.span] = np.sign(net) * pure
        if gaps is not None:
            direction[gaps.columns] = 0
        if not direction.any():
            break
        left &= design.times(direction) == 0
        directions.append(direction)
    return left, directions


def find_separation(
    design: Design, edge: Vector, weight: Vector, suspects: Mask, gaps: Gaps | None
) -> tuple[Mask, Vector] | None:
    """Return the separated rows among ``suspects``, and the direction with the widest margin.

    The margin is measured against the spread that the direction gives all rows, so it does not
    depend on units or coding. It gives ``gaps`` no effect. Returns None if no row is separated.
    """
    from scipy.optimize import nnls

    gram = cross_products(design, weight / weight.sum())[0]
    suspects = suspects & (edge != 0)
    held = np.zeros((0, design.width)) if gaps is None else gaps.prior(gram, 1.0).contrasts
    while suspects.any():
        others = cross_products(design, weight * ~suspects)[0] + weight.mean() * held.T @ held
        free = factorise(others, design.column_shift).null_space
        lengths = np.sqrt(np.square(free) @ np.diagonal(gram))
        free = free[lengths > 0] / lengths[lengths > 0, None]
        spreads, axes = np.linalg.eigh(free @ gram @ free.T)
        real = spreads > 1e-10
        free = (axes[:, real] / np.sqrt(spreads[real])).T @ free
        rows = np.flatnonzero(suspects)
        chosen = design.take(rows)
        margins = np.array([chosen.times(direction) * edge[rows] for direction in free])
        moved = np.linalg.norm(margins.reshape(len(free), len(rows)), axis=0) > 1e-7
        suspects[rows[~moved]] = False
        if not moved.any():
            return None
        # The shortest direction with every margin at least 1, by least-distance programming.
        system = np.vstack([margins[:, moved], np.ones(moved.sum())])
        goal = np.append(np.zeros(len(free)), 1.0)
        mixture, gap = nnls(system, goal, maxiter=30 * sum(system.shape))
        if gap > 1e-7:
            direction = system[:-1] @ mixture / gap**2 @ free
            factor = factorise(gram, design.column_shift)
            finite = design.level_weights(weight * ~suspects if not suspects.all() else weight)
            return suspects, centre_effects(direction, factor, design, finite)
        # These rows' margins cancel, so no direction separates them.
        suspects[rows[moved][mixture > 1e-9 * mixture.max()]] = False
    return None


def has_one_sided_fold(design: Design, edge: Vector, labels: Integers) -> Mask:
    """Return which folds hold all of some level's rows that are not at one edge."""
    found = np.zeros(labels.max() + 1, dtype=bool)
    for codes, width in _indicators(design) if edge.any() else []:
        for side in (-1, 1):
            first, last = np.full(width, len(found)), np.full(width, -1)
            np.minimum.at(first, codes[edge != side], labels[edge != side])
            np.maximum.at(last, codes[edge != side], labels[edge != side])
            found[first[first == last]] = True
    return found


def _indicators(design: Design) -> list[tuple[Integers, int]]:
    runs = [(run.codes, run.width) for run in design.coded if run.values is None]
    return [(np.zeros(design.size, dtype=np.uint8), 2), *runs]
