"""One formula and its filled gaps on a batch of training sets, where every linear route starts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from outfold.base.arrays import Counts, Matrix, Vector
from outfold.base.errors import FitError
from outfold.base.reasons import Declined, NoFit
from outfold.base.threads import caught_warnings, map_threads
from outfold.engine.learner import SplitFit, SplitResult, Splits
from outfold.learners.linear.cox import modelled_rows, with_baseline_in
from outfold.learners.linear.fit import LinearFit, SharedPoint, shared_points, spread_sums
from outfold.learners.linear.gaps import find_gaps, gap_strength, reads_gaps, response_moments
from outfold.learners.linear.shared_design import share_design
from outfold.learners.linear.sums import Chunk, Recipe, RowSums
from outfold.solvers.fitting.elastic_net import NARROW
from outfold.solvers.least_squares import Moments, typical_value
from outfold.solvers.matrices.cells import FEW_CELLS, combine
from outfold.solvers.matrices.cholesky import Gram
from outfold.solvers.newton import Lane
from outfold.solvers.objective import Objective
from outfold.solvers.penalty import Gaps, Prior
from outfold.terms.encoder import Encoded, Encoder
from outfold.terms.formula import Formula
from outfold.terms.left_side import Scale, Smearing

POORLY_CONDITIONED = Declined("its columns are nearly collinear, which calls for QR")
NOT_FINITE = Declined("the optimum may not be finite")
NO_EVENTS = Declined("the training rows have no events, or only events")
TOO_WIDE = Declined("there are more columns than rows")
_MOST_MATRIX_BYTES = 6e9  # For all folds' matrices. Beyond it, they are fitted one at a time.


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
        self.splits = splits = modelled_rows(objective, splits)
        eliminate = eliminate and objective.family.is_sum_over_rows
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
    def gap_columns(self) -> dict[Encoder, Gaps | None]:
        """The columns that stand for gaps, if any, under each of the fits' encoders."""
        encoders = {design.encoder for design in self.designs}
        return {encoder: find_gaps(encoder, self.splits.rows.catalogue) for encoder in encoders}

    def gaps(self, positions: Sequence[int]) -> list[Gaps | None]:
        """Return each fit's columns that stand for gaps, if it has any, with their strength."""
        by_fit = [self.gap_columns[self.designs[position].encoder] for position in positions]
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

    def finish(
        self, fits: Mapping[int, Sequence[LinearFit]], deviances: Mapping[int, Matrix | None]
    ) -> dict[int, SplitFit]:
        """Return the fits with their smearing and dispersion, and with the losses that are known.

        ``deviances`` has each candidate's in each cell.
        """
        if self.objective.is_cox:
            return self._with_baselines(fits)
        setting, results = self.splits.setting, {}
        share = (
            None
            if self.formula.scale or not self.objective.family.is_fixed
            else setting.loss.deviance_share(self.objective.family)
        )
        if fits and next(iter(fits.values()))[0].needs_spread(setting):
            fits = self._with_spreads(fits)
        self._leave_points(fits)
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

    def _leave_points(self, fits: Mapping[int, Sequence[LinearFit]]) -> None:
        """Let fits whose columns differ predict these rows from the shared ones."""
        rows = self.splits.rows
        if not (rows.keeps_predictions and (self.shared.moving or self.shared.offsets)):
            return
        problem = self.sums.recipe.chunk(rows.sample).problem
        encoded, points = (
            Encoded(problem.full_design, problem.offset),
            shared_points(rows.sample.features),
        )
        for position, candidates in fits.items():
            design = self.designs[position]
            for fit in (fit for fit in candidates if fit.encoder is design.encoder):
                points[fit.solution] = SharedPoint(
                    encoded, design.columns.lift(fit.solution.coefficients)
                )

    def _with_baselines(self, fits: Mapping[int, Sequence[LinearFit]]) -> dict[int, SplitFit]:
        def of_split(position: int) -> SplitFit:
            columns, candidates = self.designs[position].columns, fits[position]
            points = [columns.lift(fit.solution.estimates) for fit in candidates]
            train = self.train[[position] * len(points)]
            with caught_warnings() as caught:
                done = self.sums.total(Chunk.for_fits, with_baseline_in, points, train, candidates)
            if not self.splits.is_whole(position):
                done = [replace(fit, baseline=None) for fit in done]
            return SplitFit(done, self.method, warnings=tuple(caught))

        work = 10 * len(fits) * self.splits.rows.size
        return dict(zip(fits, map_threads(of_split, list(fits), work), strict=True))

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


def in_order(
    count: int, fits: Mapping[int, SplitFit], reasons: Mapping[int, NoFit]
) -> list[SplitResult]:
    """Return each split's fit, or else its reason."""
    return [fits.get(position) or reasons[position] for position in range(count)]
