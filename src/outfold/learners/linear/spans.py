"""What each training set of a batch can estimate, and its solution in R's coding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from outfold.base.arrays import Vector
from outfold.learners.linear.batch import LinearBatch
from outfold.learners.linear.sums import Chunk
from outfold.solvers.matrices.cholesky import (
    CLEARLY_ALIASED,
    SOUND_PIVOT,
    Cholesky,
    Gram,
    drops_numbers,
    factorise,
    factorise_columns,
    null_direction,
)
from outfold.solvers.solution import Solution, solution_from
from outfold.terms.encoder import Encoder


@dataclass(frozen=True, eq=False)
class Span:
    """What one fit's training rows can estimate. If ``complete``, that serves every row."""

    factor: Cholesky
    complete: bool


def find_spans(
    batch: LinearBatch, positions: Sequence[int], grams: Sequence[Gram]
) -> list[Span | None]:
    """Return what each fit can estimate, given its cross-products; None if in doubt."""
    gram_of, last = dict(zip(positions, grams, strict=True)), positions[-1]
    spans = _checked_spans(batch, {last: gram_of[last]})
    if (lead := spans[last]) is not None and lead.complete:
        # Its dropped columns are aliased in every row, so most folds drop just those too.
        for position in (
            position
            for position in positions[:-1]
            if batch.designs[position] is batch.designs[last]
        ):
            if factor := factorise_columns(gram_of[position], lead.factor.kept, SOUND_PIVOT):
                spans[position] = Span(factor, complete=True)
    spans |= _checked_spans(
        batch, {position: gram for position, gram in gram_of.items() if position not in spans}
    )
    return [spans[position] for position in positions]


def _checked_spans(batch: LinearBatch, grams: Mapping[int, Gram]) -> dict[int, Span | None]:
    factors = {
        position: factorise(gram, batch.designs[position].few.design.column_shift)
        for position, gram in grams.items()
    }
    factors = {
        position: factor
        for position, factor in factors.items()
        if factor.smallest_pivot >= SOUND_PIVOT
    }
    spans: dict[int, Span | None] = dict.fromkeys(grams)
    for position, (trained, overall) in _null_squares(batch, factors).items():
        if trained <= CLEARLY_ALIASED or not drops_numbers(
            factors[position], batch.designs[position].few.design
        ):
            spans[position] = Span(factors[position], overall <= CLEARLY_ALIASED)
    return spans


def complete_spans(batch: LinearBatch, factors: Mapping[int, Cholesky]) -> dict[int, Span]:
    """Return the spans of factors that are taken to be sound."""
    return {
        position: Span(factors[position], overall <= CLEARLY_ALIASED)
        for position, (_, overall) in _null_squares(batch, factors).items()
    }


def _null_squares(batch: LinearBatch, factors: Mapping[int, Cholesky]) -> dict[int, list[float]]:
    """Return how far each fit's dropped columns are from aliased: in its rows, and in all."""
    squares = {position: [0.0, 0.0] for position in factors}
    if dropping := [position for position, factor in factors.items() if len(factor.dropped)]:
        directions = np.array(
            [
                batch.designs[position].columns.combination(null_direction(factors[position]))
                for position in dropping
            ]
        )
        by_fit = batch.sums.total(Chunk.squares, directions, batch.train[dropping])
        squares |= zip(dropping, by_fit.tolist(), strict=True)
    return squares


def solutions_at(
    batch: LinearBatch, optima: Mapping[int, tuple[Vector, Span]]
) -> dict[int, Solution]:
    """Return the solution of each optimum. The fit to all rows must serve any new row."""
    open_ended = [
        position
        for position, (_, span) in optima.items()
        if len(span.factor.dropped) and (not span.complete or batch.splits.is_whole(position))
    ]
    weights = dict(zip(open_ended, batch.level_weights(open_ended), strict=True))
    for position in open_ended:
        weights[position] = with_random_levels_seen(
            weights[position], batch.designs[position].encoder
        )
    return {
        position: solution_from(
            point, span.factor, batch.designs[position].few.design, weights.get(position)
        )
        for position, (point, span) in optima.items()
    }


def with_random_levels_seen(level_weights: Vector, encoder: Encoder) -> Vector:
    """Return the weights with none zero in a random term, where an unseen level's 0 must stay."""
    return np.where(encoder.random_columns, np.maximum(level_weights, 1e-300), level_weights)
