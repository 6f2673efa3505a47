"""Small factors crossed into one, so that a row needs one lookup where it needed several."""

from dataclasses import replace

import numpy as np

from outfold.arrays import Matrix
from outfold.solvers.design import Coded, Design

_MOST_COMBINATIONS = 256
_WIDEST = 400  # Beyond this, mapping each Hessian back costs more than the lookups saved.


def merge_small_factors(design: Design) -> tuple[Design, Matrix | None]:
    """Return a design Z with fewer factors, and the matrix M for which X = Z @ M, if it helps."""
    plain = [run for run in design.coded if run.values is None]
    if not design.is_compact or design.width > _WIDEST or len(plain) < len(design.coded):
        return design, None
    groups: list[list[tuple[Coded, int]]] = []
    for run, levels in sorted(((r, int(r.codes.max()) + 1) for r in plain), key=lambda own: own[1]):
        if not groups or np.prod([n for _, n in groups[-1]]) * levels > _MOST_COMBINATIONS:
            groups.append([])
        groups[-1].append((run, levels))
    if len(groups) == len(plain):
        return design, None
    parts, coded = [np.eye(design.width)[design.numeric_columns]], list[Coded]()
    for group in groups:
        codes, part = np.zeros(design.size, np.uint16), np.zeros((1, design.width))
        for run, levels in group:
            codes = codes * np.uint16(levels) + run.codes.astype(np.uint16)
            part = (part[:, None] + np.eye(levels, design.width, run.start)).reshape(
                -1, design.width
            )
        coded.append(Coded(sum(map(len, parts)), len(part), codes))
        parts.append(part)
    mapping, places = np.vstack(parts), np.arange(len(design.dense)) + design.intercept
    return replace(design, width=len(mapping), dense_at=places, coded=tuple(coded)), mapping
