"""Paired differences between models and their verdicts, allowing for how many were compared.

Many differences are judged at once, so that chance alone seldom decides any of them.
This is the step-down test of Romano and Wolf (2005). Seeded normal vectors, with the covariance of
the candidates' losses, show how large the largest standardised difference is by chance. Similar
models are highly correlated, so a sweep costs little power.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import comb, hypot, isfinite, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from outfold.base.arrays import Matrix, Vector
from outfold.base.reasons import Unavailable
from outfold.base.threads import map_threads
from outfold.inference.instability import UNKNOWN_INSTABILITY, by_table, of_resamples, without_table
from outfold.inference.intervals import MeanSpread, StandardError, fold_t, on_units
from outfold.inference.model_error import (
    NO_SPREAD,
    TOO_LARGE,
    LossSums,
    Sampling,
    event_freedom,
    one_unit,
    overlap_of,
    trains_on_few,
    units_set_a_floor,
)
from outfold.inference.sums import SKETCH_SIZE, Influences, SplitSums
from outfold.inference.time_order import over_blocks, pooled
from outfold.metrics.metric import Interval

_ROUNDING = 1e-9
"""Two mean losses that differ by less than this share of the larger are the same."""
_FOLD_ROUNDING = 10  # One fold's mean may be several times the pooled one, and so may its rounding.
_SPREAD_ROUNDING = NO_SPREAD / _ROUNDING  # So a difference lacks spread where one error would.
_SAME_ERRORS = Unavailable("the two models have the same error in every fold")

_DRAWS = 2_000  # A 95% point from these is within about 0.04 of the true one.
_MOST_IN_PAIRS = 128
"""The most rivals drawn for all pairs, which are then about 8,000."""
_MOST_AGAINST_ONE = 2_000
"""The most rivals drawn against a baseline: a matrix of 32 MB."""
_RELATIVE_ROUNDING = 1e-6
"""Two rivals this close, relative to their gap to the reference, are one model fitted two ways."""

_RESAMPLES = 300
"""The draws behind the winner's optimism, whose noise is then 1 / sqrt(300) of one draw's."""


class Difference(NamedTuple):
    """One mean loss minus another, with its interval and its verdict in words."""

    value: float
    interval: Interval | Unavailable
    verdict: str


class Paired(NamedTuple):
    """The influences of two models' difference in each repeat, and a holdout's ``moves``.

    Among three or more models, the difference has a ``sketch`` too.
    """

    units: tuple[Influences, ...]
    moves: Vector | None = None
    sketch: Vector | None = None


@dataclass(frozen=True)
class _Gap:
    """A difference with its standard error, which can be judged at any level."""

    value: float
    error: StandardError

    def at_level(self, level: float) -> Difference:
        interval = self.error.interval(self.value, level)
        verdict = "cannot tell"
        if interval.lower > 0:
            verdict = "worse"
        elif interval.upper < 0:
            verdict = "better"
        return Difference(self.value, interval, verdict)


def differences(
    evidence: Mapping[int, LossSums],
    reference: LossSums,
    paired: Mapping[int, Paired],
    sampling: Sampling,
    *,
    is_picked: bool,
) -> dict[int, Difference]:
    """Return the difference of each rival in ``paired`` from the reference, all judged at once.

    ``is_picked`` says that the reference is the one that did best, and not the user's baseline.
    """
    by_rival = {
        rival: _gap(evidence[rival], reference, sums, sampling) for rival, sums in paired.items()
    }
    gaps = {rival: gap for rival, gap in by_rival.items() if isinstance(gap, _Gap)}
    level = sampling.level
    # To check a winner that beats every rival needs no correction (Hung and Fithian, 2019).
    if not (is_picked and all(gap.at_level(level).verdict == "worse" for gap in gaps.values())):
        level = simultaneous_level(
            {rival: paired[rival].sketch for rival in gaps},
            lambda rival, rival_level: gaps[rival].at_level(rival_level).verdict != "cannot tell",
            level,
            all_pairs=is_picked,
        )
    return {
        rival: gap.at_level(level) if isinstance(gap, _Gap) else gap
        for rival, gap in by_rival.items()
    }


def _gap(
    first: LossSums, second: LossSums, paired: Paired, sampling: Sampling
) -> _Gap | Difference:
    """Return two models' gap or, if it has no spread to judge it by, all that can be said."""
    value = first.splits.mean - second.splits.mean
    noise = max(_ROUNDING * max(abs(first.splits.mean), abs(second.splits.mean)), sampling.floor)
    gaps = first.splits.means - second.splits.means
    if (
        abs(value) <= noise
        and np.abs(gaps[~np.isnan(gaps)]).max(initial=0) <= _FOLD_ROUNDING * noise
    ):
        return Difference(value, _SAME_ERRORS, "same")
    is_published = sampling.corrected_t or sampling.design.overlaps_freely or not paired.units
    rule = _published_error if is_published else _default_error
    error = rule(first, second, paired, sampling)
    if isinstance(error, Unavailable):
        return Difference(value, error, "cannot tell")
    if not isfinite(error.half_width(sampling.level)):
        return Difference(value, TOO_LARGE, "cannot tell")
    gap = _Gap(value, error)
    if error.se <= _SPREAD_ROUNDING * noise:
        reason = Unavailable(f"the difference is the same in every {sampling.unit}")
        return gap.at_level(sampling.level)._replace(interval=reason)
    return gap


def _block_gaps(first: LossSums, second: LossSums) -> Vector | None:
    """Return the difference in each block of time; None unless two or more blocks have one."""
    if first.blocks is None or second.blocks is None:
        return None
    gaps = first.blocks.means - second.blocks.means
    return gaps if np.count_nonzero(~np.isnan(gaps)) > 1 else None


def _over_time(
    by_blocks: StandardError, by_units: StandardError | None, block_share: float, sampling: Sampling
) -> StandardError:
    """Return the standard error in time order: the blocks', pooled with the units'."""
    if by_units is None:
        return by_blocks
    by_both = pooled(by_blocks, by_units, block_share)
    if units_set_a_floor(by_blocks.se, by_units.se, sampling):
        return max(by_both, by_units, key=lambda error: error.half_width(sampling.level))
    return by_both


def _default_error(
    first: LossSums, second: LossSums, paired: Paired, sampling: Sampling
) -> StandardError | Unavailable:
    """Return a difference's standard error by this project's rule for the design and metric."""
    units = paired.units
    if sampling.design.sets_rows_aside:
        by_units = of_holdout_difference(units[0], paired.moves) if units[0].count > 1 else None
        if (gaps := _block_gaps(first, second)) is None:
            return by_units or one_unit(sampling)
        return _over_time(over_blocks(gaps), by_units, sampling.block_share, sampling)
    if not sampling.loss.ranks:  # These have no table. Refitting moves a slope, but hardly a total.
        if sampling.loss.needs_spread:
            return by_table(units, UNKNOWN_INSTABILITY)
        return on_units(MeanSpread.of(units).se, units[0])
    error = _by_instability(first, second, units, sampling)
    if trains_on_few(first, sampling):
        return widened_for(first.bias - second.bias, error)
    return error


def _by_instability(
    first: LossSums, second: LossSums, units: Sequence[Influences], sampling: Sampling
) -> StandardError:
    """Return the units' standard error, widened by the best measure of how the fits differ."""
    df = event_freedom(first, sampling)
    if sampling.design.resamples:
        with np.errstate(all="ignore"):
            overall = (first.overall_losses - second.overall_losses)[:-1]
        return of_resamples(units, overall)
    if first.coarse is not None and second.coarse is not None:
        return by_table(units, first.coarse.instability(second.coarse) or UNKNOWN_INSTABILITY, df)
    if (instability := first.instability(second)) is not None:
        return by_table(units, instability, df)
    return without_table(units, first.splits.means - second.splits.means)


def _published_error(
    first: LossSums, second: LossSums, paired: Paired, sampling: Sampling
) -> StandardError | Unavailable:
    """Return Nadeau and Bengio's corrected t, or the plain t where training sets do not overlap."""
    by_units, by_splits = None, None
    if paired.units and (spread := MeanSpread.of(paired.units)).units > 1:
        # Where training sets overlap the variance is doubled, as the corrected t doubles it.
        overlapping = not sampling.design.sets_rows_aside
        by_units = StandardError(spread.se * sqrt(1 + overlapping), spread.units - 1)
    if (gaps := _block_gaps(first, second)) is not None:
        return _over_time(fold_t(gaps), by_units, 1.0, sampling)
    if first.coarse is not None and second.coarse is not None:
        if not (isfinite(first.coarse.splits.mean) and isfinite(second.coarse.splits.mean)):
            return Unavailable(
                "a fit failed, or had an infinite loss, in the extra 10-fold run that this "
                "interval needs"
            )
        gaps = first.coarse.splits.means - second.coarse.splits.means
        # Ten folds can agree by luck, and leave-one-out's own difference does not share that luck.
        se = max(fold_t(gaps, overlap=1 / (len(gaps) - 1)).se, by_units.se if by_units else 0)
        return StandardError(se, len(gaps) - 1)
    if sampling.design.exhaustive or sampling.design.overlaps_freely:
        gaps = first.splits.means - second.splits.means
        overlap = overlap_of(first.splits, sampling)
        by_splits = fold_t(gaps, repeats=sampling.repeats, overlap=overlap)
    largest_mean = max(abs(first.splits.mean), abs(second.splits.mean))
    if by_splits is not None and by_splits.se > NO_SPREAD * largest_mean:
        return by_splits
    if by_units is not None:
        return by_units
    if by_splits is not None:
        return Unavailable("the difference is the same in every fold")
    return one_unit(sampling)


def simultaneous_level(
    sketches: Mapping[int, Vector | None],
    is_decided: Callable[[int, float], bool],
    level: float,
    *,
    all_pairs: bool,
) -> float:
    """Return the level for each rival's interval at which all the verdicts hold at ``level``.

    Args:
        sketches: For each rival, the ``LossUnits.sketch`` of its difference from the reference.
        is_decided: Whether a rival's interval, at a level, excludes zero.
        level: The chance that no rival is wrongly decided.
        all_pairs: Whether the data picked the reference, so that any pair might have been compared.
    """
    remaining = list(sketches)
    while True:
        rival_level = level
        if len(remaining) > 1:
            rival_level = 1 - _miss_for_each(
                [sketches[rival] for rival in remaining], 1 - level, all_pairs
            )
        undecided = [rival for rival in remaining if not is_decided(rival, rival_level)]
        if len(undecided) in (0, len(remaining)):
            return rival_level
        remaining = undecided


def _miss_for_each(sketches: Sequence[Vector | None], miss: float, all_pairs: bool) -> float:
    """Return how often each interval may miss, if any at all is to miss with the chance ``miss``.

    It lies between ``miss`` and Bonferroni's share of it, which serves if a sketch is lacking.
    """

    def pairs(rivals: int) -> int:
        return comb(rivals + 1, 2) if all_pairs else rivals

    bonferroni = miss / pairs(len(sketches))
    known = [sketch for sketch in sketches if sketch is not None and np.isfinite(sketch).all()]
    if len(known) < len(sketches):
        return bonferroni
    drawn = _spread_evenly(np.array(known), _MOST_IN_PAIRS if all_pairs else _MOST_AGAINST_ONE)
    critical = np.quantile(_largest_by_chance(drawn, all_pairs), 1 - miss)
    # Pairs that were not drawn are allowed for as Bonferroni would.
    rival_miss = 2 * float(ndtr(-critical)) * pairs(len(drawn)) / pairs(len(known))
    return min(max(rival_miss, bonferroni), miss)


def _spread_evenly(sketches: Matrix, most: int) -> Matrix:
    """Return at most so many, from the nearest to the reference to the farthest."""
    order = np.argsort(np.linalg.norm(sketches, axis=1))
    return sketches[order[np.linspace(0, len(order) - 1, min(len(order), most)).astype(np.intp)]]


def _largest_by_chance(sketches: Matrix, all_pairs: bool) -> Vector:
    """Return the largest standardised difference in each draw."""
    models = np.vstack([np.zeros(SKETCH_SIZE), sketches])  # The reference comes first.
    sizes, firsts = np.linalg.norm(models, axis=1), range(len(sketches) if all_pairs else 1)
    errors = np.array([np.linalg.norm(models - models[first], axis=1) for first in firsts])
    scales = 1 / np.where(errors > _RELATIVE_ROUNDING * sizes, errors, np.inf)

    def of_draws(draws: Matrix) -> Vector:
        losses, largest = models @ draws, np.zeros(draws.shape[1])
        for first in firsts:
            standardised = losses[first + 1 :] - losses[first]
            standardised *= scales[first, first + 1 :, None]
            np.maximum(largest, np.abs(standardised, out=standardised).max(axis=0), out=largest)
        return largest

    return np.concatenate(
        map_threads(of_draws, np.hsplit(_normal_draws(), 4), errors.size * _DRAWS)
    )


@cache
def _normal_draws() -> Matrix:
    """Return the same draws in every study, so that fixed folds give verdicts free of any seed."""
    return np.random.default_rng(0).standard_normal((SKETCH_SIZE, _DRAWS))


def optimism(bundles: Sequence[SplitSums], seed: int) -> float | None:
    """Return the amount to add to the first candidate's mean loss, which must be the lowest.

    This is the bootstrap bias correction of Tsamardinos et al.: pick a winner on the drawn units,
    and score it on the others. Each score is taken less the first candidate's on the same units,
    which leaves the expectation as it is and removes most of the resampling noise.
    """
    weights, totals = bundles[0].weights, np.array([bundle.totals for bundle in bundles])
    if (count := len(weights)) < 2:
        return None
    draws = np.random.default_rng(seed).integers(count, size=(_RESAMPLES, count))
    draws += count * np.arange(_RESAMPLES)[:, None]
    drawn = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
    gaps, undrawn = totals - totals[0], drawn == 0
    winners = (drawn.astype(np.float64) @ gaps.T).argmin(axis=1)
    return max(float((gaps[winners] * undrawn).sum() / (undrawn @ weights).sum()), 0.0)


def widened_for(bias: float, error: StandardError) -> StandardError:
    """Return a difference's standard error with the squared ``bias`` in its variance.

    The new variance is se^2 + min(bias^2, se^2): as for one model, at most a standard error
    of the bias counts.
    """
    return error._replace(se=hypot(error.se, min(abs(bias), error.se)))


def of_holdout_difference(held: Influences, moves: Vector | None) -> StandardError:
    """Return the standard error of a difference on one split.

    ``moves`` has the weight of all rows, and the sum and sum of squares of how far each unit's
    difference moves when the held-out rows are fitted too. Calling those W, S1 and S2,
    se^2 = V + 2 S2 / W^2 + (S1 / W)^2 / 4.
    """
    variance = MeanSpread.of([held]).se ** 2
    if moves is not None and np.isfinite(moves).all():
        weight, total, squares = moves.tolist()
        variance += 2 * squares / weight**2 + (total / weight) ** 2 / 4
    return StandardError(sqrt(variance), held.count - 1)
