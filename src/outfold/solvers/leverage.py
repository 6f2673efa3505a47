"""How a fit's linear predictor moves when a row or a group is left out, from that one fit.

The move is one Newton step from the fit to all rows: exact for least squares. With H the
Hessian, (p, p), leaving out a row x with score s and curvature c moves its predictor by

    -s * v / (1 - c * v),  where v = x' H^-1 x

``whitening`` is F, (rank, p), with F'F = H^-1. ``curvature`` and ``score`` are (n,).
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.base.threads import map_threads
from outfold.solvers.matrices.design import Design

Result = TypeVar("Result")

_BATCH_CELLS = 500_000  # Rows times columns in one batch of groups: 4 MB.
NO_SLACK = 1e-8  # A row or group with less alone determines some coefficient.


class Moves(NamedTuple):
    """What leaving out each row or group does.

    ``moves`` has the change in each row's predictor. For each row or group, ``slack`` is 1 minus
    its largest leverage, and ``rise`` the rise in the deviance of all rows.
    """

    moves: Vector
    slack: Vector
    rise: Vector


def row_leverages(design: Design, whitening: Matrix) -> Vector:
    """Return ``x @ inverse(X'WX) @ x`` for each row: its leverage divided by its weight."""
    inverse = whitening.T @ whitening if design.is_compiled else None

    def of_block(block: slice) -> Vector:
        if inverse is not None:
            return design.pack(block).quadratic_forms(inverse)
        white = design.pack(block).times(whitening)
        return np.asarray(np.einsum("pn,pn->n", white, white))

    blocks = design.blocks()
    return np.concatenate(map_threads(of_block, blocks, design.size * design.row_cost))


def leave_rows_out(design: Design, whitening: Matrix, curvature: Vector, score: Vector) -> Moves:
    """Return each row's move when it is left out.

    For least squares, ``score`` is weight times residual, and the residual after the move is
    ``residual / (1 - leverage)``. The caller must refit rows whose leverage is close to 1.
    """
    spread = row_leverages(design, whitening)
    slack = 1 - curvature * spread
    with np.errstate(all="ignore"):
        push = score / slack
        return Moves(-spread * push, slack, spread * push * push)


class GroupSteps(NamedTuple):
    """Some groups of one size, each left out in one Newton step, in orthonormal columns.

    ``white`` is their rows' columns, (groups, size, rank), and ``changes`` the steps, (groups,
    rank). ``alone`` has a row for each direction that only one of the groups determines.
    """

    members: Integers
    rows: Integers
    white: Matrix
    changes: Matrix
    slack: Vector
    alone: Matrix


def over_groups(
    function: Callable[[GroupSteps], Result],
    columns: Callable[[Integers], Design],
    whitening: Matrix,
    curvature: Vector,
    score: Vector,
    groups: Integers,
) -> list[Result]:
    """Return ``function`` of each batch of groups' steps. ``columns`` gives any rows' design."""
    sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
    starts, rank = np.cumsum(sizes) - sizes, len(whitening)

    def solve(members: Integers) -> Result:
        size = sizes[members[0]]
        rows = order[starts[members, None] + np.arange(size)]
        white = (
            columns(rows.ravel())
            .pack(slice(None))
            .times(whitening)
            .T.reshape(len(members), size, rank)
        )
        rooted = white * np.sqrt(curvature[rows])[..., None]
        across = rooted.transpose(0, 2, 1)
        pushed = white.transpose(0, 2, 1) @ score[rows][..., None]
        # Work on the smaller of the group's hat matrix and its share of X'WX.
        shares, axes = np.linalg.eigh(rooted @ across if size <= rank else across @ rooted)
        is_alone = 1 - shares < NO_SLACK
        inverse = (
            axes * np.where(is_alone, 0, 1 / (1 - shares))[:, None, :] @ axes.transpose(0, 2, 1)
        )
        change = (
            pushed + across @ (inverse @ (rooted @ pushed)) if size <= rank else inverse @ pushed
        )
        alone = (
            (across @ axes if size <= rank else axes).transpose(0, 2, 1)[is_alone]
            if is_alone.any()
            else np.zeros((0, rank))
        )
        return function(
            GroupSteps(
                members, rows, white, change[..., 0], 1 - shares.max(axis=1, initial=0), alone
            )
        )

    batches = list[Integers]()
    for size in np.unique(sizes[sizes > 0]):
        alike = np.flatnonzero(sizes == size)
        pieces = len(alike) * size * rank // _BATCH_CELLS + 1
        batches += np.array_split(alike, min(len(alike), pieces))
    return map_threads(solve, batches, len(groups) * rank)


def leave_groups_out(
    design: Design, whitening: Matrix, curvature: Vector, score: Vector, groups: Integers
) -> Moves:
    """Return each row's move when its group is left out."""
    count = int(groups.max()) + 1
    left = Moves(np.zeros(design.size), np.zeros(count), np.zeros(count))

    def enter(steps: GroupSteps) -> None:
        left.moves[steps.rows] = -np.einsum("gnp,gp->gn", steps.white, steps.changes)
        left.slack[steps.members] = steps.slack
        left.rise[steps.members] = np.square(steps.changes).sum(axis=1)

    over_groups(enter, design.take, whitening, curvature, score, groups)
    return left
