"""The paired differences of models from a reference, and their verdicts, from sums alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite, sqrt
from typing import NamedTuple

import numpy as np

from outfold.arrays import Vector
from outfold.stats.evidence import (
    TOO_LARGE,
    Evidence,
    Sampling,
    event_freedom,
    one_unit,
    overlap_of,
    trains_on_few,
    units_set_a_floor,
)
from outfold.stats.intervals import Interval, Spread, StandardError, fold_t
from outfold.stats.periods import over_blocks, pooled
from outfold.stats.rules import (
    UNKNOWN_INSTABILITY,
    by_table,
    of_holdout_difference,
    of_resamples,
    on_units,
    widened_for,
    without_table,
)
from outfold.stats.simultaneous import simultaneous_level
from outfold.stats.sums import Influences

_ROUNDING = 1e-9


class Difference(NamedTuple):
    """One mean loss minus another, in words too. ``interval`` is a reason where there is none."""

    value: float
    interval: Interval | str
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
    evidence: Mapping[int, Evidence],
    reference: Evidence,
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
            lambda rival, each: gaps[rival].at_level(each).verdict != "cannot tell",
            level,
            all_pairs=is_picked,
        )
    return {
        rival: gap.at_level(level) if isinstance(gap, _Gap) else gap
        for rival, gap in by_rival.items()
    }


def _gap(
    first: Evidence, second: Evidence, paired: Paired, sampling: Sampling
) -> _Gap | Difference:
    """Return two models' gap or, if it has no spread to judge it by, all that can be said."""
    value = first.splits.mean - second.splits.mean
    noise = max(_ROUNDING * max(abs(first.splits.mean), abs(second.splits.mean)), sampling.floor)
    gaps = first.splits.means - second.splits.means
    if abs(value) <= noise and np.abs(gaps[~np.isnan(gaps)]).max(initial=0) <= 10 * noise:
        return Difference(value, "the two models have the same error in every fold", "same")
    is_published = sampling.corrected_t or sampling.design == "splits" or not paired.units
    error = (_published if is_published else _default)(first, second, paired, sampling)
    if isinstance(error, str):
        return Difference(value, error, "cannot tell")
    if not isfinite(error.half_width(sampling.level)):
        return Difference(value, TOO_LARGE, "cannot tell")
    gap = _Gap(value, error)
    if error.se <= noise * 1e-3:
        reason = f"the difference is the same in every {sampling.unit}"
        return gap.at_level(sampling.level)._replace(interval=reason)
    return gap


def _block_gaps(first: Evidence, second: Evidence) -> Vector | None:
    if first.blocks is None or second.blocks is None:
        return None
    gaps = first.blocks.means - second.blocks.means
    return gaps if np.count_nonzero(~np.isnan(gaps)) > 1 else None


def _over_time(
    by_blocks: StandardError, by_units: StandardError | None, block_share: float, sampling: Sampling
) -> StandardError:
    if by_units is None:
        return by_blocks
    by_both = pooled(by_blocks, by_units, block_share)
    if units_set_a_floor(by_blocks.se, by_units.se, sampling):
        return max(by_both, by_units, key=lambda error: error.half_width(sampling.level))
    return by_both


def _default(
    first: Evidence, second: Evidence, paired: Paired, sampling: Sampling
) -> StandardError | str:
    units = paired.units
    if sampling.design in ("holdout", "ordered"):
        by_units = of_holdout_difference(units[0], paired.moves) if units[0].count > 1 else None
        if (gaps := _block_gaps(first, second)) is None:
            return by_units or one_unit(sampling)
        return _over_time(over_blocks(gaps), by_units, sampling.block_share, sampling)
    if not sampling.loss.ranks:  # These have no table. Refitting moves a slope, but hardly a total.
        if not sampling.loss.adds:
            return by_table(units, UNKNOWN_INSTABILITY)
        return on_units(Spread.of(units).se, units[0])
    error = _by_instability(first, second, units, sampling)
    if trains_on_few(first, sampling):
        return widened_for(first.bias - second.bias, error)
    return error


def _by_instability(
    first: Evidence, second: Evidence, units: Sequence[Influences], sampling: Sampling
) -> StandardError:
    df = event_freedom(first, sampling)
    if sampling.design == "bootstrap":
        with np.errstate(all="ignore"):
            overall = (first.overall_losses - second.overall_losses)[:-1]
        return of_resamples(units, overall)
    if first.coarse is not None and second.coarse is not None:
        return by_table(units, first.coarse.instability(second.coarse) or UNKNOWN_INSTABILITY, df)
    if (instability := first.instability(second)) is not None:
        return by_table(units, instability, df)
    return without_table(units, first.splits.means - second.splits.means)


def _published(
    first: Evidence, second: Evidence, paired: Paired, sampling: Sampling
) -> StandardError | str:
    """Return Nadeau and Bengio's corrected t, or the plain t where training sets do not overlap."""
    by_units, by_splits = None, None
    if paired.units and (spread := Spread.of(paired.units)).units > 1:
        # Where training sets overlap the variance is doubled, as the corrected t doubles it.
        overlapping = sampling.design not in ("holdout", "ordered")
        by_units = StandardError(spread.se * sqrt(1 + overlapping), spread.units - 1)
    if (gaps := _block_gaps(first, second)) is not None:
        return _over_time(fold_t(gaps), by_units, 1.0, sampling)
    if first.coarse is not None and second.coarse is not None:
        if not (isfinite(first.coarse.splits.mean) and isfinite(second.coarse.splits.mean)):
            return "a fit failed, or had an infinite loss, in the 10-fold run that gives its width"
        gaps = first.coarse.splits.means - second.coarse.splits.means
        # Ten folds can agree by luck, and leave-one-out's own difference does not share that luck.
        se = max(fold_t(gaps, overlap=1 / (len(gaps) - 1)).se, by_units.se if by_units else 0)
        return StandardError(se, len(gaps) - 1)
    if sampling.design in ("kfold", "loo", "splits"):
        gaps = first.splits.means - second.splits.means
        overlap = overlap_of(first.splits, sampling)
        by_splits = fold_t(gaps, repeats=sampling.repeats, overlap=overlap)
    largest_mean = max(abs(first.splits.mean), abs(second.splits.mean))
    if by_splits is not None and by_splits.se > 1e-12 * largest_mean:
        return by_splits
    return by_units or (
        "the difference is the same in every fold" if by_splits else one_unit(sampling)
    )
