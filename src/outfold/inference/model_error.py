"""One model's losses and its interval, from sums alone. No row is needed here.

The default interval is this project's own, with constants chosen by simulation. In its formulas, V
is the variance of the mean loss were its n units independent, and t is Student's multiplier.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite, sqrt

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.base.reasons import Unavailable
from outfold.folds.design import FoldDesign
from outfold.inference.instability import (
    Instability,
    bounded_by_units,
    by_table,
    of_resamples,
    without_table,
)
from outfold.inference.intervals import (
    IntervalMethod,
    MeanSpread,
    StandardError,
    fold_t,
    fold_variance,
    hall,
    none_observed,
    on_units,
    quantile,
    symmetric,
)
from outfold.inference.sums import Influences, SplitSums
from outfold.inference.time_order import in_logarithm, over_blocks, pooled, pooled_limits
from outfold.metrics.calibration import CalibrationSlope, for_final_model
from outfold.metrics.loss import Loss
from outfold.metrics.metric import ROUNDING, Interval, Metric, enclosing
from outfold.metrics.ranking import Concordance

TOO_LARGE = Unavailable("the losses are too large for their spread to be computed")
NO_SPREAD = 1e-12
"""A standard error below this share of its mean is rounding error."""
_MOST_FOLDS_TRAINED_ON_FEW = 3  # With three folds, each fit lacks a third of the rows.
_MOST_INFLATION = 2.0  # Overlapping training sets about double the variance in the corrected t.
_USUAL_ROWS_IN_VARIANCE = 15, 50
"""Bounds on how many rows a variance should rest on. For normal losses it is a third of them."""
_MOST_UNSEEN_ROWS, _MOST_UNSEEN_SES = 5, 3  # So that one wild loss cannot set the whole width.


@dataclass(frozen=True)
class Sampling:
    """How the held-out losses arose, and which intervals are wanted.

    ``unit`` is ``row``, ``group`` or ``time``. For overlapping splits, ``overlap`` is the ratio of
    held-out to training size. Mean losses up to ``floor`` are rounding error.
    """

    design: FoldDesign
    method: IntervalMethod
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
    block_share: float = 1.0
    """In time order, the weight of the blocks' variance beside that of the units."""


@dataclass(frozen=True, eq=False)
class LossSums:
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
    coarse: "LossSums | None" = None
    bundles: SplitSums | None = None
    signed: bool = False

    def instability(self, base: "LossSums | None" = None) -> Instability | None:
        """Return the instability of this model, or of its difference from ``base``, if known."""
        tables = [self.table] if base is None else [self.table, base.table]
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
        """Burman's estimate of the error at the full training size; NaN if a part is missing.

        It is CV + L - sum_k(w_k L_k) / sum_k(w_k). L and L_k are the losses on all rows of the fit
        to all rows and of fold k's fit, and w_k is fold k's weight.
        """
        weights = self.splits.weights
        with np.errstate(all="ignore"):
            of_folds = weights @ self.overall_losses[:-1] / weights.sum()
            return float(self.splits.mean + self.train_losses[-1] - of_folds)

    @property
    def bias(self) -> float:
        """How far the mean is above Burman's estimate; 0 if that is unknown."""
        bias = self.splits.mean - self.adjusted
        return bias if isfinite(bias) else 0.0


def error_interval(evidence: LossSums, sampling: Sampling) -> Interval | Unavailable:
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
        return Unavailable(
            "every held-out error is zero, to within rounding, so there is no spread to measure"
        )
    interval = _by_method(evidence, sampling)
    return interval if isinstance(interval, Unavailable) else usable(interval, mean)


def usable(interval: Interval, mean: float) -> Interval | Unavailable:
    """Return the interval, or a reason if it is not finite or has no width."""
    if not all(map(isfinite, interval)):
        return TOO_LARGE
    if interval.se <= NO_SPREAD * abs(mean):
        return Unavailable("the held-out losses do not vary, so there is no spread to measure")
    return interval


def _by_method(evidence: LossSums, sampling: Sampling) -> Interval | Unavailable:
    """Return the interval from the spread of the folds, of the units, or of blocks of time."""
    name, mean, level = sampling.method.name, evidence.splits.mean, sampling.level
    by_folds = name in ("corrected_t", "fold_t")
    if by_folds or not evidence.units:  # Without units, only the folds' own values are known.
        if not by_folds and len(evidence.splits.weights) < 2:
            return Unavailable("on partitions it needs several folds")
        overlap = 0.0 if name == "fold_t" else overlap_of(evidence.splits, sampling)
        error = fold_t(evidence.splits.means, repeats=sampling.repeats, overlap=overlap)
        return error.interval(mean, level)
    by_units = _from_units(evidence, sampling) if evidence.units[0].count > 1 else None
    if evidence.blocks is not None and np.count_nonzero(evidence.blocks.weights) > 1:
        return _over_time(evidence, over_blocks(evidence.blocks.means), by_units, sampling)
    return by_units or one_unit(sampling)


def _from_units(evidence: LossSums, sampling: Sampling) -> Interval:
    """Return the interval from the variance of the rows' or groups' influences."""
    name = sampling.method.name
    mean = evidence.splits.mean
    level = sampling.level
    spread = MeanSpread.of(evidence.units)
    if name == "wald":
        return symmetric(mean, spread.se, level)
    if name == "plain_hall":
        return hall(mean, spread, level)
    if not sampling.loss.ranks:
        interval = on_units(spread.se, evidence.units[0]).interval(mean, level)
        if isinstance(sampling.loss, CalibrationSlope):
            return for_final_model(interval, mean, evidence.adjusted)
        return interval
    if sampling.loss.within_folds:
        return _of_ranking(evidence, sampling)
    instability, bias, overall = 0.0, 0.0, evidence.overall_losses[:-1]
    if sampling.design.rotates_rows and np.isfinite(overall).all():
        instability = fold_variance(overall, sampling.repeats)[0]
        # All of the training-size bias counts where it is large, and otherwise half.
        bias = max(evidence.bias, 0.0) * (1 if trains_on_few(evidence, sampling) else 0.5)
    return of_one_error(
        mean,
        evidence.units,
        level,
        inflation=_MOST_INFLATION
        if evidence.signed
        else overfit_inflation(mean, evidence.train_loss),
        instability=instability,
        bias=bias,
        grouped=sampling.unit != "row",
    )


def _of_ranking(evidence: LossSums, sampling: Sampling) -> Interval:
    """Return the interval for one model's metric, of those that are computed within folds."""
    mean, units, level = evidence.splits.mean, evidence.units, sampling.level
    # Folds of one row are ranked only if nothing was fitted, so the rows are all that varies.
    has_single_rows = sampling.design.leaves_one_out and sampling.unit == "row"
    if sampling.design.resamples:
        error = of_resamples(units, evidence.overall_losses[:-1])
    elif not sampling.design.exhaustive or has_single_rows:
        return on_units(sqrt(units[0].variance), units[0]).interval(mean, level)
    elif instability := evidence.instability():
        error = by_table(units, instability, event_freedom(evidence, sampling))
    else:
        error = without_table(units, evidence.splits.means)
    # Small folds flatter average precision, though not a concordance.
    flattered = evidence.bias < 0 and not isinstance(sampling.loss, Concordance)
    if flattered or trains_on_few(evidence, sampling):
        return allowing_for(evidence.bias, error.interval(mean, level))
    return error.interval(mean, level)


def event_freedom(evidence: LossSums, sampling: Sampling) -> float | None:
    """Return the degrees of freedom of a concordance of independent rows: events less folds."""
    if not (isinstance(sampling.loss, Concordance) and sampling.events and sampling.unit == "row"):
        return None
    return max(sampling.events - np.count_nonzero(evidence.splits.weights) / sampling.repeats, 1)


def trains_on_few(evidence: LossSums, sampling: Sampling) -> bool:
    """Return whether each fit lacks so many rows that its error overstates the final model's."""
    if sampling.design.exhaustive:
        return len(evidence.splits.weights) <= _MOST_FOLDS_TRAINED_ON_FEW * sampling.repeats
    return sampling.design.resamples


def _over_time(
    evidence: LossSums, of_blocks: StandardError, by_units: Interval | None, sampling: Sampling
) -> Interval:
    """Return the interval in time order: that of the blocks, pooled with that of the units."""
    mean, share = evidence.splits.mean, sampling.block_share
    if by_units is not None:
        of_units = StandardError(by_units.se, evidence.units[0].count - 1)
        of_blocks = of_blocks._replace(df=pooled(of_blocks, of_units, share).df)
    by_blocks = of_blocks.interval(mean, sampling.level)
    if not (evidence.signed or sampling.loss.higher_is_better):
        by_blocks = in_logarithm(mean, by_blocks)
    if by_units is None:
        return by_blocks
    by_both = pooled_limits(mean, by_blocks, by_units, share)
    if units_set_a_floor(by_blocks.se, by_units.se, sampling):
        return enclosing(by_both, by_units)
    return by_both


def units_set_a_floor(block_se: float, unit_se: float, sampling: Sampling) -> bool:
    """Return whether an interval in time order must be as wide as that of its units alone.

    It must if the blocks are equal by luck, or if groups recur: those tie the blocks together,
    which their spread cannot show.
    """
    return sampling.unit == "group" or not block_se > ROUNDING * unit_se


def overlap_of(splits: SplitSums, sampling: Sampling) -> float:
    """Return the ratio of held-out to training size."""
    return sampling.overlap or 1 / (len(splits.weights) // sampling.repeats - 1)


def one_unit(sampling: Sampling) -> Unavailable:
    """Return why a single unit gives no interval."""
    return Unavailable(f"only one {sampling.unit} is held out, so there is no spread to measure")


def overfit_inflation(held_out_loss: float, train_loss: float) -> float:
    """Return the factor, from 1 to 2, by which overfitting is taken to inflate the variance.

    It is the held-out loss over the training loss, held within those bounds.
    """
    ratio = held_out_loss / train_loss if train_loss > 0 else _MOST_INFLATION
    return min(max(ratio, 1.0), _MOST_INFLATION)


def allowing_for(bias: float, interval: Interval) -> Interval:
    """Return the interval with one limit moved to allow for the centre's estimated ``bias``.

    It moves by at most a standard error: the estimate is far too high for models that overfit.

    >>> allowing_for(0.5, Interval(1.0, -2.0, 2.0)), allowing_for(-3, Interval(1.0, -2.0, 2.0))
    (Interval(se=1.0, lower=-2.5, upper=2.0), Interval(se=1.0, lower=-2.0, upper=3.0))
    """
    se, lower, upper = interval
    return Interval(se, lower - min(max(bias, 0), se), upper + min(max(-bias, 0), se))


def of_one_error(
    centre: float,
    repeats: Sequence[Influences],
    level: float,
    *,
    inflation: float,
    instability: float,
    bias: float,
    grouped: bool,
) -> Interval:
    """Return the interval for one model's mean loss.

        se^2  = inflation V + min(instability, inflation V)
        lower = Hall's lower limit - bias
        upper = centre + t se + unseen

    ``instability`` is the variance of the folds' fits' losses on all rows, and ``bias`` the
    allowance for training on fewer rows. ``unseen`` allows for large losses that the sample lacks.
    For groups it is twice the largest influence. For rows it is 1 to 5 times that, and at most
    three standard errors.
    """
    spread, first = MeanSpread.of(repeats), repeats[0]
    variance = spread.se**2 * ((spread.units - 1) / spread.units if grouped else 1)
    # A few large groups leave the spread less well known than the count of groups suggests.
    df = max((first.effective_count if grouped else spread.units) - 1, 1)
    se = sqrt(inflation * variance + bounded_by_units(instability, inflation * variance))
    lower = hall(centre, spread._replace(se=se), level, df=df).lower
    lower = max(lower, centre - _furthest_for_skew(level, df) * se) - bias
    largest = float(np.mean([units.largest.influence for units in repeats]))
    unseen = 2 * largest if grouped else min(_unseen_rows(first) * largest, _MOST_UNSEEN_SES * se)
    return Interval(se, lower, centre + quantile(level, df) * se + unseen)


def _furthest_for_skew(level: float, df: float) -> float:
    """Return the most standard errors at which skewness can justify a limit.

    Hall's cubic has a flat stretch, and with few units its inverse lands there and runs away. The
    correction that it stands for is skewness * (2 z^2 + 1) / (6 sqrt(n)), and the skewness of n
    values is below sqrt(n).

    >>> round(_furthest_for_skew(0.95, 8), 2)
    3.75
    """
    return quantile(level, df) + (2 * quantile(level) ** 2 + 1) / 6


def _unseen_rows(rows: Influences) -> float:
    """Return how many more losses like the largest to allow for: more, the fewer make the variance.

    It is m / freedom, held from 1 to 5, where m is the number of rows on which a variance should
    rest. That is n / 3, held from 15 to 50, since the variance of a small sample rests on few rows
    even if its tails are light.
    """
    expected = float(np.clip(rows.count / 3, *_USUAL_ROWS_IN_VARIANCE))
    return min(max(expected / rows.freedom, 1), _MOST_UNSEEN_ROWS)
