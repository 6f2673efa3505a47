"""Finding the rows whose best fit lies at infinity, and the direction in which it lies."""

import numpy as np

from outfold.arrays import Integers, Mask, Rows, Vector
from outfold.solvers.cells import Cells, cross_products
from outfold.solvers.design import Design
from outfold.solvers.rank import factorise
from outfold.solvers.solution import centre_effects


def peel_levels(design: Design, pull: Vector) -> tuple[Mask, list[Vector]]:
    """Return the rows left once levels that pull only one way are gone, and their directions."""
    left, directions = np.ones(design.size, dtype=bool), list[Vector]()
    if design.is_large and not has_one_sided_level(design, pull, Cells.whole(design.size))[0]:
        return left, directions
    while pull.any() and left.any():
        direction, count = np.zeros(design.width), left.astype(np.float64)
        if design.intercept and abs(pull @ count) == count.sum():
            direction[0] = pull[left][0]
            return np.zeros_like(left), [*directions, direction]
        for run in design.coded:
            if run.values is None:
                net = np.bincount(run.codes, pull * count, run.width)
                pure = np.abs(net) == np.bincount(run.codes, count, run.width)
                direction[run.span] = np.sign(net) * pure
        if not direction.any():
            break
        left &= design.times(direction) == 0
        directions.append(direction)
    return left, directions


def find_separation(
    design: Design, pull: Vector, weight: Vector, suspects: Mask
) -> tuple[Mask, Vector] | None:
    """Return the separated rows among ``suspects``, and the direction with the widest margin.

    The margin is measured against the spread that the direction gives all rows, so it does not
    depend on units or coding. Returns None if no row is separated.
    """
    from scipy.optimize import nnls

    gram = cross_products(design, weight / weight.sum())[0]
    suspects = suspects & (pull != 0)
    while suspects.any():
        others = cross_products(design, weight * ~suspects)[0]
        free = factorise(others, design.column_shift).null_space
        lengths = np.sqrt(np.square(free) @ np.diagonal(gram))
        free = free[lengths > 0] / lengths[lengths > 0, None]
        spreads, axes = np.linalg.eigh(free @ gram @ free.T)
        real = spreads > 1e-10
        free = (axes[:, real] / np.sqrt(spreads[real])).T @ free
        rows = np.flatnonzero(suspects)
        chosen = design.take(rows)
        margins = np.array([chosen.times(direction) * pull[rows] for direction in free])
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
            triangle = factorise(gram, design.column_shift)
            finite = design.level_weights(weight * ~suspects if not suspects.all() else weight)
            return suspects, centre_effects(direction, triangle, design, finite)
        # These rows' margins cancel, so no direction separates them.
        suspects[rows[moved][mixture > 1e-9 * mixture.max()]] = False
    return None


def has_one_sided_level(design: Design, pull: Vector, cells: Cells) -> Mask:
    """Return which fits train on a level, or on rows, that all pull the same way."""

    def trained_on(codes: Integers, width: int, rows: Rows) -> Mask:
        keys = cells.labels[rows].astype(np.intp) * width + codes[rows]
        counts = np.bincount(keys, minlength=cells.count * width).reshape(cells.count, width)
        return np.asarray(cells.train @ (counts > 0))

    found = np.zeros(len(cells.train), dtype=bool)
    for side in (-1, 1):
        if (resisting := pull != side).all():
            continue
        others = np.flatnonzero(resisting)
        for codes, width in _indicators(design):
            # A few rows usually show every level, bar the empty slot that ends a factor.
            if not trained_on(codes, width, others[:: len(others) // 40_000 + 1])[:, :-1].all():
                lacking = trained_on(codes, width, slice(None)) & ~trained_on(codes, width, others)
                found |= lacking.any(axis=1)
    return found


def has_one_sided_fold(design: Design, pull: Vector, labels: Integers) -> Mask:
    """Return which folds hold all of some level's rows that do not pull one way."""
    found = np.zeros(labels.max() + 1, dtype=bool)
    for codes, width in _indicators(design) if pull.any() else []:
        for side in (-1, 1):
            first, last = np.full(width, len(found)), np.full(width, -1)
            np.minimum.at(first, codes[pull != side], labels[pull != side])
            np.maximum.at(last, codes[pull != side], labels[pull != side])
            found[first[first == last]] = True
    return found


def _indicators(design: Design) -> list[tuple[Integers, int]]:
    runs = [(run.codes, run.width) for run in design.coded if run.values is None]
    return [(np.zeros(design.size, dtype=np.uint8), 2), *runs]
