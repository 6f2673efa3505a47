"""The interval methods by name, and their formulas as functions of a few sums.

The default intervals are this project's own, with constants chosen by simulation. In the formulas,
V is the variance of the mean held-out loss were its n units (rows or groups) independent, and t is
Student's multiplier at the level asked for.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import cbrt, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri, stdtrit

from outfold.base.arrays import Matrix, Vector
from outfold.base.errors import OutfoldError, shorten, suggest
from outfold.folds.design import FoldDesign
from outfold.inference.sums import Influences
from outfold.metrics.metric import Interval

_TITLES = {
    "hall": "inflated Hall",
    "plain_hall": "Hall",
    "wald": "Wald",
    "corrected_t": "corrected t",
    "fold_t": "t on the folds",
    "nested": "nested cross-validation",
    "nested_hall": "nested cross-validation with Hall's shape",
    "blocks": "t on blocks of time",
}
_NESTED_REPEATS = {"nested": 25, "nested_hall": 5}
"""The repeats by default. Each costs k (k + 1) / 2 fits of every model."""
_MOST_NESTED_REPEATS = 1_000
"""Bounds the work: with ten folds, 55,000 fits of every model."""


@dataclass(frozen=True)
class IntervalMethod:
    """A way to make the interval for one model's error. Only nested ones have ``repeats``."""

    name: str
    repeats: int = 0

    @property
    def title(self) -> str:
        """The method in words."""
        return _TITLES[self.name]


def choose_method(text: str | None, design: FoldDesign) -> IntervalMethod | None:
    """Return the named method, or the design's default; None if inference is switched off.

    >>> from outfold.folds.design import IN_TIME_ORDER, K_FOLDS
    >>> choose_method("nested(5)", K_FOLDS), choose_method(None, IN_TIME_ORDER).name
    (IntervalMethod(name='nested', repeats=5), 'blocks')
    """
    suited = design.intervals
    if text is None:
        return IntervalMethod(suited[0])
    typed = str(text).strip().lower().replace("-", "_")
    nested = re.fullmatch(r"(nested\w*)\(\s*(?:repeats\s*=\s*)?(\d{1,9})\s*\)", typed)
    name = nested[1] if nested else typed
    if name == "none":
        return None
    if name not in _TITLES:
        raise OutfoldError(
            f"There is no interval {shorten(str(text))!r}. {suggest(name, [*_TITLES, 'none'])}"
        )
    if name not in suited:
        raise OutfoldError(
            f"--interval {name} does not cover {design.title}. Leave it out, or choose from "
            f"{', '.join(suited)} and none."
        )
    repeats = int(nested[2]) if nested else _NESTED_REPEATS.get(name, 0)
    if nested and not 1 <= repeats <= _MOST_NESTED_REPEATS:
        raise OutfoldError(
            f"--interval {name} takes from 1 to {_MOST_NESTED_REPEATS:,} repeats, not {repeats:,}."
        )
    return IntervalMethod(name, repeats)


class StandardError(NamedTuple):
    """A standard error with its degrees of freedom, which give an interval at any level.

    ``units`` is given where ``df`` counts only those of the units that make up the variance.
    """

    se: float
    df: float
    units: int | None = None

    def half_width(self, level: float) -> float:
        """Return Student's margin or, where a few of many units make the variance, a count's.

        A sum over so few units is like a count of rare events, whose exact limit is far nearer:
        the multiplier is then (U - df) / sqrt(df), with U the upper Poisson limit of df events.
        It is never above t on ``df``, and the count never takes it below t on ``units - 1``.

        >>> [round(StandardError(1.0, 1, units).half_width(0.95), 2) for units in (None, 300)]
        [12.71, 4.57]
        """
        multiplier = quantile(level, self.df)
        if self.units is not None and self.units > 1:
            poisson_limit = float(gammaincinv(self.df + 1, (1 + level) / 2))
            as_count = (poisson_limit - self.df) / sqrt(self.df)
            multiplier = min(multiplier, max(as_count, quantile(level, self.units - 1)))
        return multiplier * self.se

    def interval(self, centre: float, level: float) -> Interval:
        """Return the symmetric interval about ``centre``."""
        half = self.half_width(level)
        return Interval(self.se, centre - half, centre + half)


class MeanSpread(NamedTuple):
    """The standard error of a mean over ``units`` independent units, and their skewness."""

    se: float
    skewness: float
    units: int

    @classmethod
    def of(cls, repeats: Sequence[Influences]) -> "MeanSpread":
        """Return the average spread. Repeats score the same units, so they do not shrink it.

        With S2 and S3 the sums of the influences' squares and cubes, se = sqrt(S2 n / (n - 1)) and
        skewness = sqrt(n) S3 / S2^1.5.
        """
        count, second, third, _ = np.mean([units.powers for units in repeats], axis=0).tolist()
        cubed = second * sqrt(second)
        skewness = third * sqrt(count) / cubed if cubed else 0.0
        return cls(sqrt(second * count / max(count - 1, 1)), skewness, int(count))


def quantile(level: float, df: float | None = None) -> float:
    """Return the multiplier of a two-sided interval: Student's, or without ``df`` the normal."""
    share = (1 + level) / 2
    return float(ndtri(share) if df is None else stdtrit(df, share))


def symmetric(centre: float, se: float, level: float, df: float | None = None) -> Interval:
    """Return the centre, plus and minus a multiple of the standard error."""
    half = quantile(level, df) * se
    return Interval(se, centre - half, centre + half)


def hall(
    centre: float, spread: MeanSpread, level: float, inflation: float = 1.0, df: float | None = None
) -> Interval:
    """Return Hall's skewness-corrected t interval, with the variance times ``inflation``.

    The limits are centre - se g(t) and centre - se g(-t). With b = skewness / (3 sqrt(n)),
    g(x) = (cbrt(1 + 3 b (x - b / 2)) - 1) / b undoes Hall's cubic.

    >>> from outfold.inference.sums import LossUnits
    >>> losses = np.array([0.1, 0.2, 0.3, 0.5, 0.8, 1, 1.2, 2, 3, 7])
    >>> units = LossUnits(None, np.arange(10), None)
    >>> spread = MeanSpread.of([Influences.of(losses, units, 1.61, 10)])
    >>> [round(value, 6) for value in hall(1.61, spread, 0.95, inflation=1.5)[1:]]
    [0.311757, 8.716609]
    """
    se, bend = spread.se * sqrt(inflation), spread.skewness / (3 * sqrt(spread.units))

    def shape(x: float) -> float:
        # This is (root - 1) / bend, in a form that holds as the bend goes to zero.
        root = cbrt(1 + 3 * bend * (x - bend / 2))
        return 3 * (x - bend / 2) / (root * root + root + 1)

    q = quantile(level, df or spread.units - 1)
    return Interval(se, centre - se * shape(q), centre - se * shape(-q))


def overfit_inflation(held_out_loss: float, train_loss: float) -> float:
    """Return the factor, from 1 to 2, by which overfitting is taken to inflate the variance.

    It is the held-out loss over the training loss, held within those bounds.
    """
    return min(max(held_out_loss / train_loss, 1.0), 2.0) if train_loss > 0 else 2.0


def fold_variance(means: Vector, repeats: int) -> tuple[float, float]:
    """Return the variance of the folds' means within a repeat, and how many folds have one."""
    table = means.reshape(repeats, -1)
    known = ~np.isnan(table)
    count = np.count_nonzero(known) / repeats
    with np.errstate(all="ignore"):
        centres = table.sum(axis=1, keepdims=True, where=known) / known.sum(axis=1, keepdims=True)
        deviations = (table - centres)[known]
        return float(deviations @ deviations / np.float64(repeats * (count - 1))), max(count, 1)


def fold_t(means: Vector, *, repeats: int = 1, overlap: float = 0.0) -> StandardError:
    """Return the standard error from the spread of the folds' means, averaged over repeats.

    For k means of variance s^2, se^2 = s^2 (1 / k + overlap), on k - 1 degrees of freedom. With
    ``overlap``, the ratio of held-out to training size, it is Nadeau and Bengio's corrected t.
    """
    variance, count = fold_variance(means, repeats)
    return StandardError(sqrt(variance * (1 / count + overlap)), count - 1)


def none_observed(units: int, level: float) -> float:
    """Return the exact upper limit for the rate of an event that none of the units showed.

    It is the p at which (1 - p)^n = (1 - level) / 2.

    >>> round(none_observed(100, 0.95), 4)
    0.0362
    """
    return float(1 - ((1 - level) / 2) ** (1 / units))


class Instability(NamedTuple):
    """How the folds' fits differ on the same rows, in units of the variance of a mean.

    ``disagreement`` is how much they do, ``covariance`` how that ties the folds together, and
    ``overall`` the variance of their losses on all rows.
    """

    disagreement: float
    covariance: float
    overall: float

    @classmethod
    def of(cls, tables: Matrix, shares: Matrix) -> "Instability":
        """Return the average over repeats.

        ``tables[r, k, j]`` is the loss on fold j of the fit that lacks fold k, over the total
        weight; ``shares[r, j]`` is fold j's share of that.

        From each table, the held-out losses' optimism and the effects of each fold and each fit
        are taken out, which leaves residuals R. For K folds, with c = K / (K - 2):

            disagreement = c * sum over all j and k of R[k, j]^2
            covariance   = c * sum over j != k of R[k, j] R[j, k]
            overall      = the variance over k of the sum over j of tables[k, j]

        >>> table = np.array([[[3, -2, 1, 4], [2, -1, 0, 5], [1, -2, 1, 3], [2, 0, -1, 5]]]) / 8
        >>> [round(value, 6) for value in Instability.of(table, np.full((1, 4), 0.25))]
        [0.188802, 0.085286, 0.035156]
        """
        count = tables.shape[1]
        trace = np.trace(tables, axis1=1, axis2=2)
        optimism = trace - (tables.sum(axis=(1, 2)) - trace) / (count - 1)
        residuals = tables - np.eye(count) * (optimism[:, None] * shares)[:, None]
        residuals -= residuals.mean(axis=1, keepdims=True)
        residuals -= shares[:, None] * residuals.sum(axis=2, keepdims=True)
        crossed = residuals * residuals.transpose(0, 2, 1) * (1 - np.eye(count))
        overall = float(tables.sum(axis=2).var(axis=1, ddof=1).mean())
        if count == 2:  # Two folds cannot show these, so they are taken at their worst.
            return cls(np.inf, 0.0, overall)
        scale = count / (count - 2) / len(tables)
        return cls(scale * float(np.square(residuals).sum()), scale * float(crossed.sum()), overall)


UNKNOWN_INSTABILITY = Instability(np.inf, 0.0, 0.0)


def on_units(se: float, units: Influences) -> StandardError:
    """Return a standard error with a degree of freedom for each unit that makes its variance."""
    return StandardError(se, units.freedom, units.count)


def by_table(
    repeats: Sequence[Influences], instability: Instability, df: float | None = None
) -> StandardError:
    """Return the standard error of a difference, or of a ranking metric.

        se^2 = V + min(disagreement, max(V, covariance)) + min(overall, V)

    So stable models get about the units' own variance, and unstable ones twice that.

    >>> from outfold.inference.sums import LossUnits
    >>> gaps, units = np.array([1.0, 2, -1, 0, 3, -2, 1, 4]), LossUnits(None, np.arange(8), None)
    >>> instability = Instability(0.188802, 0.085286, 0.035156)
    >>> round(by_table([Influences.of(gaps, units, 1.0, 8)], instability).half_width(0.95), 5)
    2.25808
    """
    variance = _variance(repeats)
    shared = min(instability.disagreement, max(variance, instability.covariance))
    se = sqrt(variance + shared + _bounded(instability.overall, variance))
    return StandardError(se, df) if df else on_units(se, repeats[0])


def _variance(repeats: Sequence[Influences]) -> float:
    return float(np.mean([units.variance for units in repeats]))


def _bounded(overall: float, variance: float) -> float:
    """Return the variance of the fits' losses on all rows, held to at most the units' variance.

    Those losses are mostly of training rows. Where tuning or early stopping varies the fits'
    complexity, they vary many times more than the error on new rows does.
    """
    return min(overall, variance)


def of_resamples(repeats: Sequence[Influences], overall: Vector) -> StandardError:
    """Return the bootstrap's standard error of a difference, or of a ranking metric.

    ``overall`` has each resample's fit's value on all rows, or NaN where that is unknown. With B
    the variance of those values, se^2 = V + 2 min(B, V).
    """
    variance, known = _variance(repeats), overall[np.isfinite(overall)]
    between = float(known.var(ddof=1)) if len(known) > 1 else np.inf
    se = sqrt(variance + 2 * _bounded(between, variance))
    return on_units(se, repeats[0])


def allowing_for(bias: float, interval: Interval) -> Interval:
    """Return the interval with one limit moved to allow for the centre's estimated ``bias``.

    It moves by at most a standard error: the estimate is far too high for models that overfit.

    >>> allowing_for(0.5, Interval(1.0, -2.0, 2.0)), allowing_for(-3, Interval(1.0, -2.0, 2.0))
    (Interval(se=1.0, lower=-2.5, upper=2.0), Interval(se=1.0, lower=-2.0, upper=3.0))
    """
    se, lower, upper = interval
    return Interval(se, lower - min(max(bias, 0), se), upper + min(max(-bias, 0), se))


def widened_for(bias: float, error: StandardError) -> StandardError:
    """Return a difference's standard error with the squared ``bias`` in its variance.

    The new variance is se^2 + min(bias^2, se^2): as in ``allowing_for``, at most a standard error
    of the bias counts.
    """
    return error._replace(se=math.hypot(error.se, min(abs(bias), error.se)))


def without_table(repeats: Sequence[Influences], fold_means: Vector) -> StandardError:
    """Return the standard error from the units' variance and the folds', if no table was kept.

    For k folds' means of variance s^2, se^2 = V + s^2 / (k - 1), on 2 k - 2 degrees of freedom.
    """
    variance = _variance(repeats)
    between, count = fold_variance(fold_means, len(repeats))
    if count < 2:
        return on_units(sqrt(variance), repeats[0])
    return StandardError(sqrt(variance + between / (count - 1)), 2 * count - 2)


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
    se = sqrt(inflation * variance + _bounded(instability, inflation * variance))
    lower = hall(centre, spread._replace(se=se), level, df=df).lower
    lower = max(lower, centre - _furthest_for_skew(level, df) * se) - bias
    largest = float(np.mean([units.largest.influence for units in repeats]))
    unseen = 2 * largest if grouped else min(_unseen_rows(first) * largest, 3 * se)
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
    expected = min(max(rows.count / 3, 15), 50)
    return min(max(expected / rows.freedom, 1), 5)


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
