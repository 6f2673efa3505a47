"""A compiled branch-and-bound search for the best least-squares subset of each size."""

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.solvers.kernels.compiling import kernel

_BOUNDED_UP_TO = 40  # With more terms, a bound costs more than it saves.


@kernel
def _nested_errors(
    moments: Matrix, starts: Integers, terms: Integers, count: int, lower: Matrix, errors: Vector
) -> None:
    """Set ``errors[k]`` to the squared error of the last column on the first k terms."""
    target, rank = len(moments) - 1, 0
    columns, explained = np.zeros(len(lower), np.intp), np.zeros(len(lower))
    errors[0] = moments[target, target]
    for depth in range(count):
        errors[depth + 1] = errors[depth]
        for column in range(starts[terms[depth]], starts[terms[depth] + 1]):
            pivot, cross = moments[column, column], moments[column, target]
            for i in range(rank):
                entry = moments[column, columns[i]]
                for j in range(i):
                    entry -= lower[rank, j] * lower[i, j]
                lower[rank, i] = entry / lower[i, i]
                pivot -= lower[rank, i] ** 2
                cross -= lower[rank, i] * explained[i]
            if pivot > 1e-10:
                lower[rank, rank] = np.sqrt(pivot)
                columns[rank], explained[rank] = column, cross / lower[rank, rank]
                errors[depth + 1] -= explained[rank] ** 2
                rank += 1


@kernel
def search(moments: Matrix, starts: Integers, needs: Mask, order: Integers, best: Mask) -> None:
    """Mark in row k of ``best`` the k terms with the least squared error.

    Term t has columns ``starts[t]`` to ``starts[t + 1]`` of the unit-scaled ``moments``, and may
    enter only with the terms marked in ``needs[t]``. ``order`` lists the strongest terms first.
    """
    total, largest = len(order), len(best) - 1
    lists, errors = np.zeros((total + 1, total), np.intp), np.zeros(total + 1)
    least, lower = np.zeros(largest + 1) + np.inf, np.zeros((len(moments), len(moments)))
    # At each depth: how many leading terms stay, the next to drop, and the error with all of them.
    fixed, following, bound = (
        np.zeros(total + 1, np.intp),
        np.zeros(total + 1, np.intp),
        np.zeros(total + 1),
    )
    for i in range(total):
        lists[0, i] = order[i]
    depth, fresh, hierarchy = 0, True, needs.any()
    while depth >= 0:
        terms, count = lists[depth], total - depth
        if fresh:
            fitted = count if count <= _BOUNDED_UP_TO else min(count, largest)
            _nested_errors(moments, starts, terms, fitted, lower, errors)
            bound[depth] = errors[count] if fitted == count else 0.0
            following[depth], fresh = min(count - 2, largest - 1), False
            for size in range(fixed[depth] + 1, min(count, largest) + 1):
                if errors[size] < least[size] - 1e-13 and not (
                    hierarchy and _lacks(needs, terms, size)
                ):
                    least[size] = errors[size]
                    for i in range(total):
                        best[size, i] = False
                    for i in range(size):
                        best[size, terms[i]] = True
        drop = following[depth]
        if drop < fixed[depth]:
            depth -= 1
            continue
        following[depth] -= 1
        for size in range(drop + 1, min(count - 1, largest) + 1):
            fresh = fresh or bound[depth] < least[size]
        if fresh:
            for i in range(count - 1):
                lists[depth + 1, i] = terms[i + (i >= drop)]
            depth += 1
            fixed[depth] = drop


@kernel
def _lacks(needs: Mask, terms: Integers, size: int) -> bool:
    missing = 0
    for i in range(size):
        for j in range(len(needs)):
            missing += needs[terms[i], j]
        for j in range(size):
            missing -= needs[terms[i], terms[j]]
    return missing > 0
