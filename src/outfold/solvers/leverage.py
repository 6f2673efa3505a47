"""How a fit's linear predictor moves when a row or a group is left out, from that one fit.

The move is one Newton step from the fit to all rows: exact for least squares.
"""

from typing import NamedTuple

import numpy as np

from outfold.arrays import Integers, Matrix, Vector
from outfold.solvers.design import Design
from outfold.threads import map_threads


class LeftOut(NamedTuple):
    """Each row's move; and for each row or group left out, 1 minus its largest leverage and the
    rise in the deviance of all rows."""

    moves: Vector
    slack: Vector
    rise: Vector


def row_leverages(design: Design, whitening: Matrix) -> Vector:
    """Return ``x @ inverse(X'WX) @ x`` for each row: its leverage divided by its weight."""
    inverse = whitening.T @ whitening if design.is_compact else None

    def of_block(block: slice) -> Vector:
        packed = design.pack(block)
        if inverse is None or packed.codes is None:
            white = packed.times(whitening)
            return np.asarray(np.einsum("pn,pn->n", white, white))
        # A row touches few columns, so only those entries of the inverse matter.
        values = np.ones(packed.codes.shape)
        values[: len(packed.values)] = packed.values
        with_dense = inverse[packed.dense_at]
        twice = 2 * with_dense
        twice[:, packed.dense_at] = with_dense[:, packed.dense_at]
        total = np.einsum("pn,pn->n", packed.times(twice), packed.dense)
        for codes, value in zip(packed.codes, values, strict=True):
            total += value * (inverse[codes, packed.codes] * values).sum(axis=0)
        return np.asarray(total)

    blocks = design.blocks(most=4096)
    return np.concatenate(map_threads(of_block, blocks, design.size * design.row_cost))


def leave_rows_out(design: Design, whitening: Matrix, curvature: Vector, score: Vector) -> LeftOut:
    """Return each row's move when it is left out.

    For least squares, ``score`` is weight times residual, and the residual after the move is
    ``residual / (1 - leverage)``. The caller must refit rows whose leverage is close to 1.
    """
    spread = row_leverages(design, whitening)
    slack = 1 - curvature * spread
    with np.errstate(all="ignore"):
        push = score / slack
        return LeftOut(-spread * push, slack, spread * push * push)


def leave_groups_out(
    design: Design, whitening: Matrix, curvature: Vector, score: Vector, groups: Integers
) -> LeftOut:
    """Return each row's move when its group is left out."""
    sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
    starts, rank = np.cumsum(sizes) - sizes, len(whitening)
    moves, slack, rise = np.zeros(design.size), np.zeros(len(sizes)), np.zeros(len(sizes))

    def solve(members: Integers) -> None:
        size = sizes[members[0]]
        rows = order[starts[members, None] + np.arange(size)]
        white = design.pack(rows.ravel()).times(whitening).T.reshape(len(members), size, rank)
        rooted = white * np.sqrt(curvature[rows])[..., None]
        across = rooted.transpose(0, 2, 1)
        pushed = white.transpose(0, 2, 1) @ score[rows][..., None]
        # Work on the smaller of the group's hat matrix and its share of X'WX.
        hat = rooted @ across if size <= rank else across @ rooted
        shares, axes = np.linalg.eigh(hat)
        slack[members] = 1 - shares.max(axis=1, initial=0)
        inverse = axes / np.maximum(1 - shares, 1e-300)[:, None, :] @ axes.transpose(0, 2, 1)
        change = (
            pushed + across @ (inverse @ (rooted @ pushed)) if size <= rank else inverse @ pushed
        )
        moves[rows] = -(white @ change)[..., 0]
        rise[members] = np.square(change).sum(axis=(1, 2))

    batches = [
        batch
        for size in np.unique(sizes)
        for alike in [np.flatnonzero(sizes == size)]
        for batch in np.array_split(alike, min(len(alike), len(alike) * size * rank // 500_000 + 1))
    ]
    map_threads(solve, batches, design.size * rank)
    return LeftOut(moves, slack, rise)
