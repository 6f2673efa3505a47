"""One formula and its filled gaps on a batch of training sets, where every linear route starts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from outfold.base.arrays import Counts, Mask, Matrix, Vector
from outfold.base.errors import FitError
from outfold.base.reasons import Declined, NoFit
from outfold.data.columns import MISSING_LEVEL, Factor
from outfold.data.dataset import Dataset, Features
from outfold.data.prepare import missing_flag
from outfold.engine.learner import SplitFit, SplitResult, Splits
from outfold.learners.linear.fit import LinearFit, spread_sums
from outfold.learners.linear.shared_design import share_design
from outfold.learners.linear.sums import Chunk, Recipe, RowSums
from outfold.solvers.cells import FEW_CELLS, combine
from outfold.solvers.cholesky import (
    CLEARLY_ALIASED,
    SOUND_PIVOT,
    Cholesky,
    Gram,
    drops_numbers,
    factorise,
    factorise_columns,
    null_direction,
)
from outfold.solvers.design import Design
from outfold.solvers.elastic_net import NARROW
from outfold.solvers.least_squares import Moments, typical_value
from outfold.solvers.newton import Lane
from outfold.solvers.objective import Objective
from outfold.solvers.penalty import GapLevel, Gaps, Net, Prior
from outfold.solvers.problem import Problem
from outfold.solvers.solution import Solution, solution_from
from outfold.terms.encoder import Encoder
from outfold.terms.formula import Formula
from outfold.terms.nodes import Name
from outfold.terms.response_scale import Scale, Smearing
from outfold.terms.term import Term

POORLY_CONDITIONED = Declined("its columns are nearly collinear, which calls for QR")
NOT_FINITE = Declined("the optimum may not be finite")
NO_EVENTS = Declined("the training rows have no events, or only events")
TOO_WIDE = Declined("there are more columns than rows")
CONSTANT = "The response never varies in the training rows. Use fewer folds or more data."
_MOST_MATRIX_BYTES = 6e9  # For all folds' matrices. Beyond it, they are fitted one at a time.
_SAMPLE_ROWS = 40_000  # The rows that are tried first in the search for a one-sided level.


@dataclass(frozen=True, eq=False)
class Span:
    """What one fit's training rows can estimate. If ``complete``, that serves every row."""

    factor: Cholesky
    complete: bool


class LinearBatch:
    """The shared columns, each fit's own ``designs``, and the ``sums`` over the rows.

    Fits are known by their position in ``splits``.
    """

    def __init__(
        self,
        formula: Formula,
        objective: Objective,
        splits: Splits,
        *,
        net: bool = False,
        eliminate: bool = True,
    ) -> None:
        self.formula = formula
        self.objective = objective
        self.splits = splits
        self.train = splits.batch.train
        # Like a net, the prior on a missing level's slopes sees how their columns are mixed.
        crosses_gaps = any(term[1:] for term in formula.terms) and reads_gaps(
            formula, splits.rows.catalogue
        )
        self.shared, self.designs = share_design(
            formula, objective, splits, net=net or crosses_gaps, eliminate=eliminate
        )
        self.sums = RowSums(splits.rows, Recipe(self.shared, objective, splits.batch))
        self.method = "gram" if objective.is_least_squares else "newton"
        self._level_weights: dict[int, Vector] = {}

    def obstacle(self) -> Declined | None:
        """Return why so many columns cannot share the passes, if they cannot."""
        columns = self.designs[0].columns
        narrow = columns.design.width - (
            0 if columns.long is None else columns.long.stop - columns.long.start
        )
        if narrow > max(self.splits.rows.size, NARROW) and not self.formula.penalised:
            return TOO_WIDE
        if (
            32 * len(self.splits) * narrow * columns.design.width > _MOST_MATRIX_BYTES
            and len(self.splits) > 1
        ):
            return Declined("a matrix for each fold would take too much memory")
        return None

    @property
    def has_moments(self) -> bool:
        """Whether the fits follow from cross-products alone, with no further pass."""
        return (
            self.objective.is_least_squares
            and self.shared.layout.long is None
            and not self.shared.offsets
        )

    @cached_property
    def _moments(self) -> Moments:
        few = self.designs[0].few
        shift = typical_value(few.target) if few.design.intercept else 0.0
        return Moments(self.sums.total(Chunk.moments, self.train, shift), shift)

    def moments(self, position: int) -> Moments:
        """Return one fit's cross-products of its own columns and the target."""
        stack, by_cell = self._moments.matrix, self.train.shape[1] <= FEW_CELLS
        matrix = combine(stack, self.train[position]) if by_cell else stack[position]
        return Moments(matrix, self._moments.shift).through(self.designs[position].columns)

    def squared_errors(self, position: int, coefficients: Matrix) -> Matrix | None:
        """Return the deviance of each row of ``coefficients`` in each cell, if that is accurate."""
        if self.train.shape[1] > FEW_CELLS:
            return None
        return self._moments.squared_errors(
            self.designs[position].columns.combination(coefficients.T).T
        ).T

    def lanes(self, positions: Sequence[int]) -> list[Lane]:
        """Return the fits, each at a start that predicts about its own mean response."""
        totals, reach = self.sums.totals_and_reach
        lanes, reaches = [], dict[int, Vector]()
        for position in positions:
            design, train = self.designs[position], self.train[position]
            weight, response = (totals @ train).tolist()
            if not weight:
                raise FitError("A fold has no rows to train on. Use fewer folds.")
            size = mean = response / weight
            if self.objective.is_least_squares:
                size = float(np.abs(design.few.target - design.few.target.mean()).mean())
            if id(design) not in reaches:
                reaches[id(design)] = design.columns.reach(reach)
            start = design.few.level_start(mean)
            lanes.append(
                Lane.of(
                    train, design.columns, self.objective, weight, size, reaches[id(design)], start
                )
            )
        return lanes

    def level_weights(self, positions: Sequence[int]) -> list[Vector]:
        """Return each fit's training weight at each of its levels; for other columns, its total."""
        if new := [position for position in positions if position not in self._level_weights]:
            shared, totals = self.sums.total(Chunk.level_totals, self.train[new], "weight", 1)
            for position, by_level, total in zip(new, shared, totals, strict=True):
                self._level_weights[position] = self.designs[position].level_totals(by_level, total)
        return [self._level_weights[position] for position in positions]

    @cached_property
    def _gaps(self) -> dict[Encoder, Gaps | None]:
        encoders = {design.encoder for design in self.designs}
        return {encoder: find_gaps(encoder, self.splits.rows.catalogue) for encoder in encoders}

    def gaps(self, positions: Sequence[int]) -> list[Gaps | None]:
        """Return each fit's columns that stand for gaps, if it has any, with their strength."""
        by_fit = [self._gaps[self.designs[position].encoder] for position in positions]
        if not any(by_fit):
            return by_fit
        moments = self.splits.take(positions).totals((), response_moments)
        return [
            gaps and replace(gaps, strength=gap_strength(self.objective, totals))
            for gaps, totals in zip(by_fit, moments, strict=True)
        ]

    def priors(self, positions: Sequence[int]) -> list[Prior | None]:
        """Return each fit's prior on the effects of gaps, if it has any."""
        if not any(by_fit := self.gaps(positions)):
            return [None] * len(positions)
        lanes = self.lanes(positions)
        grams: Sequence[Gram] = (
            [self.moments(position).gram for position in positions]
            if self.has_moments
            else self.sums.grams(lanes)
        )
        return [
            None if gaps is None else gaps.prior(gram, lane.weight)
            for gaps, gram, lane in zip(by_fit, grams, lanes, strict=True)
        ]

    def one_sided(self, net_of: Callable[[Encoder], Net] | None = None) -> dict[int, NoFit]:
        """Return, with a reason, the fits whose rows or one of whose free levels lie at one edge.

        ``net_of`` gives any elastic net on a fit's columns, whose levels are not free.
        """
        reasons, fits = dict[int, NoFit](), range(len(self.train))
        if not self.objective.link.unitless:
            return reasons
        encoders = {design.encoder: design.few.design for design in self.designs}
        free_levels = {
            encoder: self._free_levels(encoder, design, net_of)
            for encoder, design in encoders.items()
        }
        for edge in ("low", "high")[: 1 if self.objective.link.name == "log" else 2]:
            # A few rows usually show that no level does.
            for stride in dict.fromkeys((self.splits.rows.size // _SAMPLE_ROWS + 1, 1)):
                shared, totals = self.sums.total(Chunk.level_totals, self.train, edge, stride)
                lacking = [
                    free_levels[design.encoder] & (design.level_totals(by_level, total) == 0)
                    for design, by_level, total in zip(self.designs, shared, totals, strict=True)
                ]
                if not (
                    doubtful := [
                        position
                        for position in fits
                        if lacking[position].any() or not totals[position]
                    ]
                ):
                    break
            for position, weights in zip(doubtful, self.level_weights(doubtful), strict=True):
                encoder, columns = (
                    self.designs[position].encoder,
                    np.flatnonzero(weights * lacking[position]),
                )
                if not totals[position]:
                    reasons[position] = NO_EVENTS
                elif len(columns):
                    reasons[position] = one_sided_level(encoder, columns[0])
        return reasons

    def _free_levels(
        self, encoder: Encoder, design: Design, net_of: Callable[[Encoder], Net] | None
    ) -> Mask:
        """Return the columns of the levels that nothing shrinks."""
        is_free = np.zeros(design.width, dtype=bool)
        for run in design.coded:
            is_free[run.start : run.span.stop - 1] = run.values is None
        if net_of is not None:
            is_free[net_of(encoder).columns] = False
        if is_free.any() and (gaps := self._gaps[encoder]):
            is_free &= ~gaps.columns
        return np.asarray(is_free & ~encoder.random_columns)

    def spans(self, positions: Sequence[int], grams: Sequence[Gram]) -> list[Span | None]:
        """Return what each fit can estimate, given its cross-products; None if in doubt."""
        gram_of, last = dict(zip(positions, grams, strict=True)), positions[-1]
        spans = self._checked_spans({last: gram_of[last]})
        if (lead := spans[last]) is not None and lead.complete:
            # Its dropped columns are aliased in every row, so most folds drop just those too.
            for position in (
                position
                for position in positions[:-1]
                if self.designs[position] is self.designs[last]
            ):
                if factor := factorise_columns(gram_of[position], lead.factor.kept, SOUND_PIVOT):
                    spans[position] = Span(factor, complete=True)
        spans |= self._checked_spans(
            {position: gram for position, gram in gram_of.items() if position not in spans}
        )
        return [spans[position] for position in positions]

    def _checked_spans(self, grams: Mapping[int, Gram]) -> dict[int, Span | None]:
        factors = {
            position: factorise(gram, self.designs[position].few.design.column_shift)
            for position, gram in grams.items()
        }
        factors = {
            position: factor
            for position, factor in factors.items()
            if factor.smallest_pivot >= SOUND_PIVOT
        }
        spans: dict[int, Span | None] = dict.fromkeys(grams)
        for position, (trained, overall) in self._null_squares(factors).items():
            if trained <= CLEARLY_ALIASED or not drops_numbers(
                factors[position], self.designs[position].few.design
            ):
                spans[position] = Span(factors[position], overall <= CLEARLY_ALIASED)
        return spans

    def complete_spans(self, factors: Mapping[int, Cholesky]) -> dict[int, Span]:
        """Return the spans of factors that are taken to be sound."""
        return {
            position: Span(factors[position], overall <= CLEARLY_ALIASED)
            for position, (_, overall) in self._null_squares(factors).items()
        }

    def _null_squares(self, factors: Mapping[int, Cholesky]) -> dict[int, list[float]]:
        """Return how far each fit's dropped columns are from aliased: in its rows, and in all."""
        squares = {position: [0.0, 0.0] for position in factors}
        if dropping := [position for position, factor in factors.items() if len(factor.dropped)]:
            directions = np.array(
                [
                    self.designs[position].columns.combination(null_direction(factors[position]))
                    for position in dropping
                ]
            )
            by_fit = self.sums.total(Chunk.squares, directions, self.train[dropping])
            squares |= zip(dropping, by_fit.tolist(), strict=True)
        return squares

    def solutions(self, optima: Mapping[int, tuple[Vector, Span]]) -> dict[int, Solution]:
        """Return the solution of each optimum. The fit to all rows must serve any new row."""
        open_ended = [
            position
            for position, (_, span) in optima.items()
            if len(span.factor.dropped) and (not span.complete or self.splits.is_whole(position))
        ]
        weights = dict(zip(open_ended, self.level_weights(open_ended), strict=True))
        for position in open_ended:
            weights[position] = with_random_levels_seen(
                weights[position], self.designs[position].encoder
            )
        return {
            position: solution_from(
                point, span.factor, self.designs[position].few.design, weights.get(position)
            )
            for position, (point, span) in optima.items()
        }

    def finish(
        self, fits: Mapping[int, Sequence[LinearFit]], deviances: Mapping[int, Matrix | None]
    ) -> dict[int, SplitFit]:
        """Return the fits with their smearing and dispersion, and with the losses that are known.

        ``deviances`` has each candidate's in each cell.
        """
        setting, results = self.splits.setting, {}
        share = (
            None
            if self.formula.scale or not self.objective.family.is_fixed
            else setting.loss.deviance_share(self.objective.family)
        )
        if fits and next(iter(fits.values()))[0].needs_spread(setting):
            fits = self._with_spreads(fits)
        for position, candidates in fits.items():
            by_cell, whole = deviances.get(position), self.splits.is_whole(position)
            if by_cell is not None and not np.isfinite(by_cell).all():
                by_cell = None
            if by_cell is not None and whole and self.has_moments:
                candidates = [
                    replace(fit, deviance=float(deviance @ self.train[position]))
                    for fit, deviance in zip(candidates, by_cell, strict=True)
                ]
            # A level that a fold lacks is filled in afterwards, which changes its held-out loss.
            if share is None or by_cell is None or not (whole or candidates[0].knows_all_rows):
                results[position] = SplitFit(candidates, self.method)
            else:
                results[position] = SplitFit(candidates, self.method, by_cell * share)
        return results

    def _with_spreads(self, fits: Mapping[int, Sequence[LinearFit]]) -> dict[int, list[LinearFit]]:
        listed = [(position, fit) for position, candidates in fits.items() for fit in candidates]
        points = [
            self.designs[position].columns.lift(fit.solution.estimates) for position, fit in listed
        ]
        arguments = [(self.formula.scale, self.splits.setting.loss.quantile)] * len(listed)
        spreads = self.sums.total(
            Chunk.for_fits,
            _spread,
            points,
            self.train[[position for position, _ in listed]],
            arguments,
        )
        completed: dict[int, list[LinearFit]] = {position: [] for position in fits}
        for (position, fit), (sums, smearing) in zip(listed, spreads, strict=True):
            completed[position].append(fit.with_spread(sums, smearing))
        return completed


def _spread(
    chunk: Chunk, eta: Vector, train: Counts, how: tuple[Scale | None, float | None]
) -> tuple[Vector, Smearing | None]:
    """Return ``spread_sums``; and the smearing to a quantile, which needs all rows in one chunk."""
    scale, quantile = how
    problem = chunk.problem
    times = train[chunk.cells.labels]
    smearing = None
    if scale is not None and quantile is not None:
        rows = np.repeat(np.arange(len(eta)), times)
        smearing = Smearing.of(scale, (problem.y - eta)[rows], problem.weight[rows], quantile)
    return spread_sums(
        problem, eta, times.astype(np.float64), chunk.data.prior_weight, scale
    ), smearing


def one_sided_level(encoder: Encoder, column: int) -> Declined:
    """Return the reason that names the term of a level whose coefficient is infinite."""
    term = encoder.formula.labels[encoder.term_of[column]]
    return Declined(f"a level of {term} has no events, or only events, so its fit is a limit")


def with_random_levels_seen(level_weights: Vector, encoder: Encoder) -> Vector:
    """Return the weights with none zero in a random term, where an unseen level's 0 must stay."""
    return np.where(encoder.random_columns, np.maximum(level_weights, 1e-300), level_weights)


def in_order(
    count: int, fits: Mapping[int, SplitFit], reasons: Mapping[int, NoFit]
) -> list[SplitResult]:
    """Return each split's fit, or else its reason."""
    return [fits.get(position) or reasons[position] for position in range(count)]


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
