"""One model's interval, and two models' difference, from sums alone. No row is needed here."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite, sqrt
from typing import NamedTuple

import numpy as np

from outfold.arrays import Vector
from outfold.stats.intervals import (
    Interval,
    Spread,
    enclosing,
    fold_t,
    hall,
    none_observed,
    overfit_inflation,
    symmetric,
)
from outfold.stats.loss import Loss
from outfold.stats.methods import Method
from outfold.stats.sums import PowerSums, SplitSums

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Sampling:
    """How the held-out losses arose, and which intervals are wanted.

    ``design`` is ``kfold``, ``loo``, ``holdout``, ``splits`` or ``ordered``. ``unit`` is ``row``,
    ``group`` or ``time``. For ``splits``, ``overlap`` is the ratio of held-out to training size.
    Mean losses up to ``floor`` are rounding error.
    """

    design: str
    method: Method
    loss: Loss
    level: float = 0.95
    repeats: int = 1
    unit: str = "row"
    overlap: float = 0.0
    floor: float = 0.0


@dataclass(frozen=True, eq=False)
class Evidence:
    """One model's losses, reduced to sums.

    ``units`` has an item for each repeat. ``train_losses`` and ``overall_losses`` are as in
    ``OutOfFold``. An ordered design has ``blocks`` of time, and leave-one-out has ``coarse``
    sums from a 10-fold run to compare by. ``bundles`` are resampled for the winner's optimism.
    ``signed`` says that some loss was negative.
    """

    splits: SplitSums
    units: tuple[PowerSums, ...]
    train_losses: Vector
    overall_losses: Vector
    blocks: SplitSums | None = None
    coarse: SplitSums | None = None
    bundles: SplitSums | None = None
    signed: bool = False

    @property
    def train_loss(self) -> float:
        """The fold models' mean training loss, or failing that the loss of the fit to all rows."""
        mean = float(self.train_losses[:-1].mean())
        return float(self.train_losses[-1]) if np.isnan(mean) else mean

    @property
    def adjusted(self) -> float:
        """Burman's estimate of the error at the full training size; NaN if a part is missing."""
        weights = self.splits.weights
        with np.errstate(all="ignore"):
            of_folds = weights @ self.overall_losses[:-1] / weights.sum()
            return float(self.splits.mean + self.train_losses[-1] - of_folds)


def error_interval(evidence: Evidence, sampling: Sampling) -> Interval | str:
    """Return the interval for the mean loss, before any root is taken, or why there is none."""
    mean, units, level = evidence.splits.mean, evidence.units[0].count, sampling.level
    if sampling.loss.kind == "error" and mean in (0.0, 1.0) and units > 1:
        bound = none_observed(units, level)
        return Interval(sqrt(bound * (1 - bound) / units), *sorted((mean, abs(mean - bound))))
    if abs(mean) <= sampling.floor and not evidence.signed:
        return "every held-out error is zero, to within rounding, so there is no spread to measure"
    found = _by_method(evidence, sampling)
    return found if isinstance(found, str) else usable(found, mean)


def usable(interval: Interval, mean: float) -> Interval | str:
    """Return the interval, or a reason if it is not finite or has no width."""
    if not all(map(isfinite, interval)):
        return "the losses are too large for their spread to be computed"
    if interval.se <= 1e-12 * abs(mean):
        return "the held-out losses do not vary, so there is no spread to measure"
    return interval


def _by_method(evidence: Evidence, sampling: Sampling) -> Interval | str:
    name, mean, level = sampling.method.name, evidence.splits.mean, sampling.level
    if name in ("corrected_t", "fold_t"):
        overlap = _overlap(evidence.splits, sampling) if name == "corrected_t" else 0.0
        return fold_t(mean, evidence.splits.means, level, repeats=sampling.repeats, overlap=overlap)
    spread, by_units = Spread.of(evidence.units), None
    if spread.units > 1 and name == "wald":
        by_units = symmetric(mean, spread.se, level)
    elif spread.units > 1 and name == "plain_hall":
        by_units = hall(mean, spread, level)
    elif spread.units > 1:
        inflation = 2.0 if evidence.signed else overfit_inflation(mean, evidence.train_loss)
        # A few large groups leave the spread less well known than the count of groups suggests.
        count = spread.units if sampling.unit == "row" else evidence.units[0].effective_count
        by_units = hall(mean, spread, level, inflation, max(count - 1, 1))
    if evidence.blocks is not None and len(evidence.blocks.weights) > 1:
        return _over_time(fold_t(mean, evidence.blocks.means, level), by_units, sampling)
    return by_units or _one_unit(sampling)


def _over_time(by_blocks: Interval, by_units: Interval | None, sampling: Sampling) -> Interval:
    """A group that recurs ties the blocks together, which their spread alone cannot show."""
    if by_units is None or (sampling.unit != "group" and by_blocks.se > 1e-9 * by_units.se):
        return by_blocks
    return enclosing(by_blocks, by_units)


def _overlap(splits: SplitSums, sampling: Sampling) -> float:
    return sampling.overlap or 1 / (len(splits.weights) // sampling.repeats - 1)


def _one_unit(sampling: Sampling) -> str:
    return f"only one {sampling.unit} is held out, so there is no spread to measure"


class Difference(NamedTuple):
    """One mean loss minus another, in words too. ``interval`` is a reason where there is none."""

    value: float
    interval: Interval | str
    verdict: str


def difference(
    own: Evidence, other: Evidence, sampling: Sampling, by_unit: Callable[[], PowerSums | None]
) -> Difference:
    """Return the paired difference of two models on the same folds.

    ``by_unit`` gives the sums of the units' differences in loss. It is called only where the
    splits cannot give the spread: for a holdout, leave-one-out, groups in time order, or ties.
    """
    value = own.splits.mean - other.splits.mean
    noise = max(_ROUNDING * max(abs(own.splits.mean), abs(other.splits.mean)), sampling.floor)
    if abs(value) <= noise and np.abs(own.splits.means - other.splits.means).max() <= 10 * noise:
        return Difference(value, "the two models have the same error in every fold", "same")
    found = _by_splits(value, own, other, sampling)
    if isinstance(found, str):
        return Difference(value, found, "cannot tell")
    tied = found is not None and found.se <= noise * 1e-3
    if found is None or tied or (sampling.design, sampling.unit) == ("ordered", "group"):
        paired = _by_units(value, by_unit(), sampling)
        found = paired if found is None or tied else _over_time(found, paired, sampling)
    elif own.coarse is not None and (paired := _by_units(value, by_unit(), sampling)):
        # Ten folds can agree by luck, and leave-one-out's own difference does not share that luck.
        df = len(own.coarse.weights) - 1
        found = symmetric(value, max(found.se, paired.se), sampling.level, df)
    if found is None:
        reason = "the difference is the same in every fold" if tied else _one_unit(sampling)
        return Difference(value, reason, "cannot tell")
    if not all(map(isfinite, found)):
        return Difference(value, usable(found, value), "cannot tell")
    verdict = "worse" if found.lower > 0 else "better" if found.upper < 0 else "cannot tell"
    if found.se <= noise * 1e-3:
        return Difference(value, f"the difference is the same in every {sampling.unit}", verdict)
    return Difference(value, found, verdict)


def _by_splits(
    value: float, own: Evidence, other: Evidence, sampling: Sampling
) -> Interval | str | None:
    level = sampling.level
    if own.blocks is not None and other.blocks is not None:
        gaps = own.blocks.means - other.blocks.means
        return fold_t(value, gaps, level) if len(gaps) > 1 else None
    if sampling.design == "holdout":
        return None
    if own.coarse is not None and other.coarse is not None:
        if not (isfinite(own.coarse.mean) and isfinite(other.coarse.mean)):
            return "a fit failed, or had an infinite loss, in the 10-fold run that gives its width"
        gaps = own.coarse.means - other.coarse.means
        return fold_t(value, gaps, level, overlap=1 / (len(gaps) - 1))
    gaps, overlap = own.splits.means - other.splits.means, _overlap(own.splits, sampling)
    return fold_t(value, gaps, level, repeats=sampling.repeats, overlap=overlap)


def _by_units(value: float, sums: PowerSums | None, sampling: Sampling) -> Interval | None:
    if sums is None or sums.count < 2:
        return None
    # Where training sets overlap the variance is doubled, as the corrected t doubles it.
    overlapping = sampling.design not in ("holdout", "ordered")
    se = Spread.of([sums]).se * sqrt(1 + overlapping)
    return symmetric(value, se, sampling.level, sums.count - 1)
