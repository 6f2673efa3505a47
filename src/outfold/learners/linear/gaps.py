"""The columns that stand for missing values, and the prior that shrinks their effects."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from outfold.base.arrays import Vector
from outfold.data.columns import MISSING_LEVEL, Factor
from outfold.data.dataset import Dataset, Features
from outfold.data.prepare import missing_flag
from outfold.solvers.objective import Objective
from outfold.solvers.penalty import GapLevel, Gaps
from outfold.solvers.problem import Problem
from outfold.terms.encoder import Encoder
from outfold.terms.formula import Formula
from outfold.terms.nodes import Name
from outfold.terms.term import Term


def reads_gaps(formula: Formula, features: Features) -> bool:
    """Return whether the formula reads a filled number, a flag or a factor with a missing level."""
    filled = {*features.incomplete, *map(missing_flag, features.incomplete)}
    columns = (features.columns.get(name) for name in formula.columns)
    return not filled.isdisjoint(formula.columns) or any(
        isinstance(column, Factor) and MISSING_LEVEL in column.levels for column in columns
    )


def find_gaps(encoder: Encoder, features: Features) -> Gaps | None:
    """Return the columns that stand for gaps, if any. A random term shrinks its own."""
    names = {(Name(missing_flag(name)),) for name in features.incomplete}
    flags, levels = list[int](), list[GapLevel]()
    for term, span in zip(encoder.terms, encoder.spans, strict=True):
        if term.variables in names:
            flags.append(span.start)
        elif term.levels and not term.is_random:
            levels += _missing_levels(term, span)
    return Gaps(len(encoder.term_of), tuple(flags), tuple(levels)) if flags or levels else None


def _missing_levels(term: Term, span: slice) -> Iterator[GapLevel]:
    assert term.levels is not None
    by_factor = term.levels.levels
    for factor in (index for index, names in enumerate(by_factor) if MISSING_LEVEL in names):
        codes = np.array(np.unravel_index(term.levels.seen, [*map(len, by_factor)]))
        is_gap = codes[factor] == by_factor[factor].index(MISSING_LEVEL)
        others = np.delete(codes, factor, axis=0)
        for slot in np.flatnonzero(is_gap).tolist():
            peers = np.flatnonzero(~is_gap & (others == others[:, [slot]]).all(axis=0))
            for start in range(span.start, span.stop, term.slots):
                yield GapLevel(start + slot, start + peers, slice(start, start + term.slots))


def response_moments(data: Dataset) -> list[Vector]:
    """Return the values whose totals ``gap_strength`` needs."""
    weight, total = data.weight, data.weight * data.response
    return [np.ones(len(data)), weight, total, weight * weight, weight * total, total * total]


def gap_strength(objective: Objective, totals: Vector) -> float:
    """Return the prior's strength, given the training rows' totals of ``response_moments``.

    It is as much as one average row tells. One row of rare events tells almost nothing, so under
    a log or probability link, the prior also has a standard deviation of at most 1 on that scale.
    """
    rows, weight, total, squared_weights, products, squared_totals = totals
    mean = np.array([total / weight])
    with np.errstate(all="ignore"):
        curvature = objective.curvature(mean, objective.link.predictor(mean), expected=True)
        strength = curvature * weight / rows
        if objective.link.unitless:  # A variance of 1 is worth as much as the dispersion.
            squares = squared_totals - 2 * mean * products + mean * mean * squared_weights
            strength += np.maximum(squares, 0) / (objective.family.variance(mean) * weight)
    return float(np.nan_to_num(strength[0]))


def with_gaps(problem: Problem, encoder: Encoder, train: Dataset) -> Problem:
    """Return the problem of these training rows, with the effects of any gaps to be shrunk."""
    if (gaps := find_gaps(encoder, train.features)) is None:
        return problem
    strength = gap_strength(problem.objective, np.sum(response_moments(train), axis=1))
    return replace(problem, gaps=replace(gaps, strength=strength))
