"""One model's interval, and two models' difference, from sums alone. No row is needed here."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite, sqrt
from typing import NamedTuple

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.stats.intervals import (
    Interval,
    Spread,
    enclosing,
    fold_t,
    fold_variance,
    hall,
    none_observed,
    overfit_inflation,
    symmetric,
)
from outfold.stats.loss import Loss
from outfold.stats.methods import Method
from outfold.stats.metric import Metric
from outfold.stats.ranking import Concordance
from outfold.stats.rules import (
    UNKNOWN_INSTABILITY,
    Instability,
    allowing_for,
    by_table,
    of_holdout_difference,
    of_one_error,
    of_resamples,
    over_blocks,
    widened_for,
    without_table,
)
from outfold.stats.sums import Influences, SplitSums

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Sampling:
    """How the held-out losses arose, and which intervals are wanted.

    ``design`` is ``kfold``, ``loo``, ``holdout``, ``splits``, ``bootstrap`` or ``ordered``.
    ``unit`` is ``row``, ``group`` or ``time``. For ``splits``, ``overlap`` is the ratio of held-out
    to training size. Mean losses up to ``floor`` are rounding error.
    """

    design: str
    method: Method
    loss: Metric
    level: float = 0.95
    repeats: int = 1
    unit: str = "row"
    overlap: float = 0.0
    floor: float = 0.0
    corrected_t: bool = False
    """Whether differences get the published test instead of the default."""
    events: int = 0
    """The number of rows with a positive response, or of the rarer class; 0 if not counted."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """One model's losses, reduced to sums.

    ``units`` has an item for each repeat; none if the metric's influences cannot be had.
    ``train_losses`` and ``overall_losses`` are each fit's, ending with the fit to all rows, and
    ``table`` has each fold's fit's total on each fold. An ordered design has ``blocks`` of time,
    and folds too many for a table have a ``coarse`` 10-fold run. ``bundles`` are resampled for the
    winner's optimism. ``signed`` says that losses may be negative.
    """

    splits: SplitSums
    units: tuple[Influences, ...]
    train_losses: Vector
    overall_losses: Vector
    table: Matrix | None = None
    blocks: SplitSums | None = None
    coarse: "Evidence | None" = None
    bundles: SplitSums | None = None
    signed: bool = False

    def instability(self, other: "Evidence | None" = None) -> Instability | None:
        """Return the instability of this model, or of its difference from another, if known."""
        tables = [one.table for one in (self, other) if one is not None]
        known = [table for table in tables if table is not None and np.isfinite(table).all()]
        if len(known) < len(tables):
            return None
        count = known[0].shape[1]
        weights = self.splits.weights.reshape(-1, count)
        totals = weights.sum(axis=1, keepdims=True)
        gaps = (known[0] - sum(known[1:])).reshape(-1, count, count) / totals[:, None]
        with np.errstate(all="ignore"):
            return Instability.of(gaps, weights / totals) if totals.all() else None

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

    @property
    def bias(self) -> float:
        """How far the mean is above Burman's estimate; 0 if that is unknown."""
        bias = self.splits.mean - self.adjusted
        return bias if isfinite(bias) else 0.0


def error_interval(evidence: Evidence, sampling: Sampling) -> Interval | str:
    """Return the interval for the mean loss, before any root is taken, or why there is none."""
    mean, level = evidence.splits.mean, sampling.level
    units = evidence.units[0].count if evidence.units else 0
    if (
        isinstance(sampling.loss, Loss)
        and sampling.loss.kind == "error"
        and mean in (0.0, 1.0)
        and units > 1
    ):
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
    if not evidence.units:  # Only the folds' own values are known.
        if len(evidence.splits.weights) < 2:
            return "on partitions it needs several folds"
        return fold_t(
            mean,
            evidence.splits.means,
            level,
            repeats=sampling.repeats,
            overlap=_overlap(evidence.splits, sampling),
        )
    by_units = _from_units(evidence, sampling) if evidence.units[0].count > 1 else None
    if evidence.blocks is not None and np.count_nonzero(evidence.blocks.weights) > 1:
        relative = not (evidence.signed or sampling.loss.higher_is_better)
        return _over_time(
            over_blocks(mean, evidence.blocks.means, level, relative=relative), by_units, sampling
        )
    return by_units or _one_unit(sampling)


def _from_units(evidence: Evidence, sampling: Sampling) -> Interval:
    name = sampling.method.name
    mean = evidence.splits.mean
    level = sampling.level
    spread = Spread.of(evidence.units)
    if name == "wald":
        return symmetric(mean, spread.se, level)
    if name == "plain_hall":
        return hall(mean, spread, level)
    if not sampling.loss.ranks:
        return symmetric(mean, spread.se, level, evidence.units[0].freedom)
    if sampling.loss.within_folds:
        return _of_ranking(evidence, sampling)
    instability, bias, overall = 0.0, 0.0, evidence.overall_losses[:-1]
    if sampling.design in ("kfold", "loo", "bootstrap") and np.isfinite(overall).all():
        instability = fold_variance(overall, sampling.repeats)[0]
        bias = max(evidence.bias, 0.0) * (1 if _trains_on_few(evidence, sampling) else 0.5)
    return of_one_error(
        mean,
        evidence.units,
        level,
        inflation=2.0 if evidence.signed else overfit_inflation(mean, evidence.train_loss),
        instability=instability,
        bias=bias,
        grouped=sampling.unit != "row",
    )


def _of_ranking(evidence: Evidence, sampling: Sampling) -> Interval:
    """Return the interval for one model's metric, of those that are computed within folds."""
    mean, units, level = evidence.splits.mean, evidence.units, sampling.level
    if sampling.design == "bootstrap":
        found = of_resamples(mean, units, evidence.overall_losses[:-1], level)
    elif sampling.design not in ("kfold", "loo"):
        return symmetric(mean, sqrt(units[0].variance), level, units[0].freedom)
    elif instability := evidence.instability():
        found = by_table(mean, units, instability, level, _event_freedom(evidence, sampling))
    else:
        found = without_table(mean, units, evidence.splits.means, level)
    # Small folds flatter average precision, though not a concordance.
    flattered = evidence.bias < 0 and not isinstance(sampling.loss, Concordance)
    if flattered or _trains_on_few(evidence, sampling):
        return allowing_for(evidence.bias, found)
    return found


def _event_freedom(evidence: Evidence, sampling: Sampling) -> float | None:
    """Return the degrees of freedom of a concordance of independent rows: events less folds."""
    if not (isinstance(sampling.loss, Concordance) and sampling.events and sampling.unit == "row"):
        return None
    return max(sampling.events - np.count_nonzero(evidence.splits.weights) / sampling.repeats, 1)


def _trains_on_few(evidence: Evidence, sampling: Sampling) -> bool:
    """Return whether each fit lacks so many rows that its error overstates the final model's."""
    if sampling.design in ("kfold", "loo"):
        return len(evidence.splits.weights) <= 3 * sampling.repeats
    return sampling.design == "bootstrap"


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


class Paired(NamedTuple):
    """The influences of two models' difference in each repeat, and a holdout's ``moves``."""

    units: tuple[Influences, ...]
    moves: Vector | None = None


def difference(first: Evidence, second: Evidence, paired: Paired, sampling: Sampling) -> Difference:
    """Return the paired difference of two models on the same folds."""
    value = first.splits.mean - second.splits.mean
    noise = max(_ROUNDING * max(abs(first.splits.mean), abs(second.splits.mean)), sampling.floor)
    gaps = first.splits.means - second.splits.means
    if abs(value) <= noise and np.abs(gaps[~np.isnan(gaps)]).max(initial=0) <= 10 * noise:
        return Difference(value, "the two models have the same error in every fold", "same")
    rule = (
        _published
        if sampling.corrected_t or sampling.design == "splits" or not paired.units
        else _default
    )
    found = rule(value, first, second, paired, sampling)
    if isinstance(found, str):
        return Difference(value, found, "cannot tell")
    if not all(map(isfinite, found)):
        return Difference(value, usable(found, value), "cannot tell")
    verdict = "worse" if found.lower > 0 else "better" if found.upper < 0 else "cannot tell"
    if found.se <= noise * 1e-3:
        return Difference(value, f"the difference is the same in every {sampling.unit}", verdict)
    return Difference(value, found, verdict)


def _block_gaps(first: Evidence, second: Evidence) -> Vector | None:
    if first.blocks is None or second.blocks is None:
        return None
    gaps = first.blocks.means - second.blocks.means
    return gaps if np.count_nonzero(~np.isnan(gaps)) > 1 else None


def _default(
    value: float, first: Evidence, second: Evidence, paired: Paired, sampling: Sampling
) -> Interval | str:
    level, units = sampling.level, paired.units
    if sampling.design in ("holdout", "ordered"):
        by_units = (
            of_holdout_difference(value, units[0], paired.moves, level)
            if units[0].count > 1
            else None
        )
        if (gaps := _block_gaps(first, second)) is None:
            return by_units or _one_unit(sampling)
        return _over_time(over_blocks(value, gaps, level, relative=False), by_units, sampling)
    if not sampling.loss.ranks:  # These have no table. Refitting moves a slope, but hardly a total.
        if not sampling.loss.adds:
            return by_table(value, units, UNKNOWN_INSTABILITY, level)
        return symmetric(value, Spread.of(units).se, level, units[0].freedom)
    found = _by_instability(value, first, second, units, sampling)
    if _trains_on_few(first, sampling):
        return widened_for(first.bias - second.bias, found)
    return found


def _by_instability(
    value: float, first: Evidence, second: Evidence, units: Sequence[Influences], sampling: Sampling
) -> Interval:
    level, df = sampling.level, _event_freedom(first, sampling)
    if sampling.design == "bootstrap":
        with np.errstate(all="ignore"):
            overall = (first.overall_losses - second.overall_losses)[:-1]
        return of_resamples(value, units, overall, level)
    if first.coarse is not None and second.coarse is not None:
        instability = first.coarse.instability(second.coarse) or UNKNOWN_INSTABILITY
        return by_table(value, units, instability, level, df)
    if (known := first.instability(second)) is not None:
        return by_table(value, units, known, level, df)
    return without_table(value, units, first.splits.means - second.splits.means, level)


def _published(
    value: float, first: Evidence, second: Evidence, paired: Paired, sampling: Sampling
) -> Interval | str:
    """Return Nadeau and Bengio's corrected t, or the plain t where training sets do not overlap."""
    level, by_units, by_splits = sampling.level, None, None
    if paired.units and (spread := Spread.of(paired.units)).units > 1:
        # Where training sets overlap the variance is doubled, as the corrected t doubles it.
        overlapping = sampling.design not in ("holdout", "ordered")
        by_units = symmetric(value, spread.se * sqrt(1 + overlapping), level, spread.units - 1)
    if (gaps := _block_gaps(first, second)) is not None:
        return _over_time(fold_t(value, gaps, level), by_units, sampling)
    if first.coarse is not None and second.coarse is not None:
        if not (isfinite(first.coarse.splits.mean) and isfinite(second.coarse.splits.mean)):
            return "a fit failed, or had an infinite loss, in the 10-fold run that gives its width"
        gaps = first.coarse.splits.means - second.coarse.splits.means
        # Ten folds can agree by luck, and leave-one-out's own difference does not share that luck.
        se = max(
            fold_t(value, gaps, level, overlap=1 / (len(gaps) - 1)).se,
            by_units.se if by_units else 0,
        )
        return symmetric(value, se, level, len(gaps) - 1)
    if sampling.design in ("kfold", "loo", "splits"):
        gaps, overlap = first.splits.means - second.splits.means, _overlap(first.splits, sampling)
        by_splits = fold_t(value, gaps, level, repeats=sampling.repeats, overlap=overlap)
    if by_splits is not None and by_splits.se > 1e-12 * max(
        abs(first.splits.mean), abs(second.splits.mean)
    ):
        return by_splits
    return by_units or (
        "the difference is the same in every fold" if by_splits else _one_unit(sampling)
    )
