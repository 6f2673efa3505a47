"""Metrics of how well predictions order the rows.

Each fold's fit has a level of its own, which is low just where the fold's outcomes are high. So
predictions are compared within a fold, unless the metric's ``common_scale`` says otherwise. Tied
predictions are pooled, so the order of the rows cannot help.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from outfold.base.arrays import Integers, Matrix, RowIndex, Vector
from outfold.base.threads import map_threads
from outfold.data.dataset import Dataset
from outfold.metrics.checks import require_classes, require_not_negative
from outfold.metrics.metric import Forecast, Metric, Observed
from outfold.solvers.families import Family

MOST_RANKED_FOLDS = 2_000  # Folds are scored one by one, so this bounds the calls.
# Folds that would lift a useless model's average precision by more than this share are pooled.
# Below it, the mean over folds is kept, since that is what other libraries report.
_MOST_INFLATION = 0.2


@dataclass(frozen=True)
class WithinFolds(Metric):
    """A score of each fold, averaged by the folds' weights over those whose outcomes allow one.

    Its sums are a total loss, the weight behind that, the total pseudo-loss, and the fold's weight.
    """

    higher_is_better, adds, within_folds, highest = True, False, True, 1.0

    @abstractmethod
    def score(self, y: Vector, forecast: Forecast, weight: Vector) -> float | None:
        """Return one fold's score, where higher is better.

        It is None if these outcomes give no model a score, and NaN if the forecast is at fault.
        """

    @abstractmethod
    def influences(
        self, y: Vector, forecast: Forecast, weight: Vector
    ) -> tuple[float, Vector] | None:
        """Return the score, and each row's share of its error: the squares add to its variance."""

    @property
    def fewest_rows(self) -> int:
        """The fewest rows in a fold that has a score."""
        return 1 if self.scores_single_rows else 2

    def outcomes(self, observed: Observed) -> Observed:
        """Return the rows with the values that ``score`` and ``influences`` take as ``y``."""
        return observed

    def _for_each_fold(
        self,
        function: Callable[[Vector, Forecast, Vector], Any],
        observed: Observed,
        forecast: Forecast,
    ) -> list[Any]:
        """Return ``function(y, forecast, weight)`` of each fold; None for one that is too small."""

        def of_fold(fold: tuple[RowIndex, Vector, Vector]) -> Any:
            rows, y, weight = fold
            return None if len(y) < self.fewest_rows else function(y, forecast.take(rows), weight)

        work = 0 if self.is_users else 10 * len(observed.values)
        return map_threads(of_fold, self.outcomes(observed).parts, work)

    def sums(self, observed: Observed, forecast: Forecast) -> Matrix:
        if observed.count > MOST_RANKED_FOLDS and not self.scores_single_rows:
            return np.zeros((observed.count, 4))
        scores = self._for_each_fold(self.score, observed, forecast)
        weights = observed.part_weights * [score is not None for score in scores]
        losses = weights * [0.0 if score is None else 1 - score for score in scores]
        return np.column_stack([losses, weights, losses, weights])

    def mean(self, sums: Matrix) -> Any:
        with np.errstate(all="ignore"):
            return sums[..., 0] / sums[..., 1]

    def linearised(self, sums: Matrix, pooled: Vector) -> Matrix:
        return sums[..., -2]

    def pseudo_losses(self, observed: Observed, forecast: Forecast, pooled: Vector) -> Vector:
        return observed.per_weight(self.weighted_losses(observed, forecast, pooled))

    def weighted_losses(self, observed: Observed, forecast: Forecast, pooled: Vector) -> Vector:
        losses = observed.weighted(np.full(len(observed.values), self.mean(pooled)))
        inflation = observed.part_weights.sum() / pooled[-1]  # Undefined folds tell nothing.
        by_fold = self._for_each_fold(self.influences, observed, forecast)
        for (rows, _, weight), scored in zip(observed.parts, by_fold, strict=True):
            if scored is not None:
                score, influence = scored
                losses[rows] = (1 - score) * weight - influence * (inflation * weight.sum())
        return losses


@dataclass(frozen=True)
class Ranking(WithinFolds):
    """The mean, over the events, of a credit that depends only on the order of the rows.

    Where the folds have a common scale, all rows are ranked together, and a fold's own value is the
    mean credit of its events.
    """

    needs_chances, needs_ordering = False, True

    def common_scale(self, observed: Observed, forecast: Forecast) -> Vector | None:
        """Return values by which rows of different folds are compared; None if they are not."""
        return forecast.common_scale

    @abstractmethod
    def by_row(
        self, y: Vector, ordering: Vector, weight: Vector
    ) -> tuple[Vector, Vector, Vector] | None:
        """Return each row's share of the events, that share times its credit, and its influence."""

    def score(self, y: Vector, forecast: Forecast, weight: Vector) -> float | None:
        scored = self.influences(y, forecast, weight)
        return None if scored is None else scored[0]

    def influences(
        self, y: Vector, forecast: Forecast, weight: Vector
    ) -> tuple[float, Vector] | None:
        if (by_row := self.by_row(y, forecast.ordering, weight)) is None:
            return None
        _, credits, influence = by_row
        return float(credits.sum()), influence

    def _across_folds(self, observed: Observed, forecast: Forecast) -> Matrix | None:
        """Return each row's part of the first three sums, if the folds are pooled."""
        if (scale := self.common_scale(observed, forecast)) is None:
            return None
        weight = observed.weighted(np.ones(len(scale)))
        if (by_row := self.by_row(self.outcomes(observed).values, scale, weight)) is None:
            return None
        shares, credits, influence = np.array(by_row) * weight.sum()
        return np.array([shares - credits, shares, (1 - by_row[1].sum()) * weight - influence])

    def sums(self, observed: Observed, forecast: Forecast) -> Matrix:
        if self.lacks_input(forecast):
            return np.full((observed.count, 4), np.nan)
        if (by_row := self._across_folds(observed, forecast)) is None:
            return super().sums(observed, forecast)
        return np.column_stack([*map(observed.sums, by_row), observed.part_weights])

    def weighted_losses(self, observed: Observed, forecast: Forecast, pooled: Vector) -> Vector:
        if (by_row := self._across_folds(observed, forecast)) is None:
            return super().weighted_losses(observed, forecast, pooled)
        return np.asarray(by_row[2])


@dataclass(frozen=True)
class ClassRanking(Ranking):
    """A ranking of events against other rows. Several classes average each against the rest."""

    @abstractmethod
    def credits(self, y: Vector, ordering: Vector, weight: Vector) -> tuple[Vector, Vector] | None:
        """Return each row's credit as an event, and its influence; None if there is no score."""

    def by_row(
        self, y: Vector, ordering: Vector, weight: Vector
    ) -> tuple[Vector, Vector, Vector] | None:
        against_rest = [(y, ordering)]
        if ordering.ndim == 2:
            against_rest = [(1.0 * (y == label), ranks) for label, ranks in enumerate(ordering.T)]
        by_class = []
        for events, ranks in against_rest:
            if (credited := self.credits(events, ranks, weight)) is not None:
                shares = weight * events / (weight @ events)
                credits, influence = credited
                by_class.append([shares, shares * credits, influence])
        if not by_class:
            return None
        shares, credits, influence = np.mean(by_class, axis=0) if by_class[1:] else by_class[0]
        return shares, credits, influence


def percentiles(ordering: Vector, weight: Vector) -> Vector:
    """Return the share of the weight below each row, with half of its ties; by class, if several.

    >>> percentiles(np.array([7.0, 2.0, 7.0, 9.0]), np.ones(4)).tolist()
    [0.5, 0.125, 0.5, 0.875]
    """
    if ordering.ndim == 2:
        return np.column_stack([percentiles(ranks, weight) for ranks in ordering.T])
    ties = _ties(ordering)
    tied = _by_run(weight, *ties)
    reached = np.cumsum(tied)
    return _by_row((reached - tied / 2) / reached[-1], *ties)


def tied_ranks(ordering: Vector) -> Integers:
    """Return each row's rank from 0, which rows share if they differ only by rounding."""
    order, starts = _ties(ordering)
    return _by_row(np.arange(len(starts), dtype=np.float64), order, starts).astype(np.intp)


def _ties(predicted: Vector) -> tuple[Integers, Integers]:
    """Return the rows from the lowest prediction up, and where each run of ties starts."""
    # Each row's position rides in the low bits of its prediction: a plain sort is several times
    # faster than argsort. Predictions that differ only there are ties, as rounding makes them.
    low_bits = (1 << max(len(predicted).bit_length(), 10)) - 1
    keys = np.clip(predicted, -1e300, 1e300).view(np.int64)
    keys &= ~low_bits
    keys |= np.arange(len(keys))
    ranked = keys.view(np.float64)
    ranked.sort()
    apart = ranked[1:] - ranked[:-1] > np.abs(ranked[1:]) * (low_bits * 2.0**-51) + 1e-300
    return keys & low_bits, np.flatnonzero(np.append(True, apart))


def _by_run(values: Vector, order: Integers, starts: Integers) -> Vector:
    """Return the total of the rows' values in each run of ties."""
    ordered = values.take(order)
    return ordered if len(starts) == len(order) else np.add.reduceat(ordered, starts)


def _paired(first: Vector, second: Vector) -> Any:
    """Return two vectors as one of complex numbers, which NumPy moves and adds in the same time."""
    pairs = np.empty(len(first), np.complex128)
    pairs.real, pairs.imag = first, second
    return pairs


def _running_totals(
    first: Vector, second: Vector, order: Integers, starts: Integers
) -> tuple[Vector, Vector]:
    """Return the totals of two vectors below each run of ties, and last their whole totals."""
    totals = np.zeros(len(order) + 1, np.complex128)
    np.cumsum(_paired(first, second).take(order), out=totals[1:])
    totals = totals.take(np.append(starts, len(order)))
    return totals.real, totals.imag


def _by_row(values: Vector, order: Integers, starts: Integers) -> Vector:
    """Return, for each row, the value of its run of ties."""
    spread = np.empty(len(order), values.dtype)
    spread[order] = np.repeat(values, np.diff(starts, append=len(order)))
    return spread


def few_events_factor(y: Vector) -> float:
    """Return the root of n / (n - 1) for n events, which unbiases a variance among them."""
    events = np.count_nonzero(y)
    return float(np.sqrt(events / (events - 1) if events > 1 else 2))


@dataclass(frozen=True)
class Concordance(ClassRanking):
    """The chance that a unit of response is predicted above a non-event or, for amounts, any row.

    That is the AUC, and twice it less 1 is the Gini.
    """

    name: str = "auc"
    of_events: bool = True

    def __str__(self) -> str:
        return self.name

    @property
    def title(self) -> str:
        return "AUC" if self.name == "auc" else "Gini"

    def for_study(
        self, family: Family, data: Dataset, mean_response: Callable[[], float]
    ) -> Metric:
        if self.name == "auc":
            require_classes(self, family, data)
        elif not data.classes:
            require_not_negative(self, data)
        return replace(self, of_events=self.name == "auc" or family.name == "binomial")

    def finish(self, mean: Any) -> Any:
        return 1 - mean if self.name == "auc" else 1 - 2 * mean

    def sides(self, y: Vector, weight: Vector) -> tuple[Vector, Vector]:
        """Return each row's weight as the higher of a pair, and as the lower."""
        as_higher = weight * y
        return as_higher, weight - as_higher if self.of_events else weight

    def score(self, y: Vector, forecast: Forecast, weight: Vector) -> float | None:
        """Return the concordance.

        >>> Concordance().score(np.array([0.0, 0.0, 1.0]), Forecast(np.full(3, 0.2)), np.ones(3))
        0.5
        """
        if forecast.ordering.ndim == 2:
            return super().score(y, forecast, weight)
        ties = _ties(forecast.ordering)  # This is reported unasked, so it skips the influences.
        higher, lower = _running_totals(*self.sides(y, weight), *ties)
        total = higher[-1] * lower[-1]
        return float(np.diff(higher) @ (lower[1:] + lower[:-1]) / 2 / total) if total > 0 else None

    def credits(self, y: Vector, ordering: Vector, weight: Vector) -> tuple[Vector, Vector] | None:
        as_higher, as_lower = self.sides(y, weight)
        if not as_higher.sum() * as_lower.sum() > 0:
            return None
        as_higher, as_lower = as_higher / as_higher.sum(), as_lower / as_lower.sum()
        ties = _ties(ordering)
        higher, lower = _running_totals(as_higher, as_lower, *ties)
        below, above = (lower[1:] + lower[:-1]) / 2, 1 - (higher[1:] + higher[:-1]) / 2
        auc, both = float(np.diff(higher) @ below), _by_row(_paired(below, above), *ties)
        influence = as_higher * (both.real - auc) + as_lower * (both.imag - auc)
        return both.real, influence * few_events_factor(y)


@dataclass(frozen=True)
class AveragePrecision(ClassRanking):
    """The mean, over the events, of the precision at each one's prediction."""

    def __str__(self) -> str:
        return "average_precision"

    @property
    def title(self) -> str:
        return "average precision"

    def for_study(
        self, family: Family, data: Dataset, mean_response: Callable[[], float]
    ) -> Metric:
        require_classes(self, family, data)
        return self

    def common_scale(self, observed: Observed, forecast: Forecast) -> Vector | None:
        """Return the predictions as they are, if the folds hold too few events each.

        The folds' own levels then cost far less than scoring each fold alone would add.
        """
        if forecast.common_scale is not None:
            return forecast.common_scale
        if observed.count == 1 or not _is_inflated(observed, forecast):
            return None
        if observed.is_flat_within_parts(forecast.ordering):  # Those levels are all that it has.
            return np.zeros(forecast.ordering.shape)
        return forecast.ordering

    def credits(self, y: Vector, ordering: Vector, weight: Vector) -> tuple[Vector, Vector] | None:
        if not 0 < (total := float(weight @ y)) < weight.sum():
            return None
        ties = _ties(-ordering)
        events, flagged = _by_run(weight * y, *ties), np.cumsum(_by_run(weight, *ties))
        flagged[flagged == 0] = np.inf  # The highest predictions may be of censored rows.
        precision = np.cumsum(events) / flagged
        average = float(events @ precision) / total
        # A row also moves the precision of every event that is predicted no higher.
        as_hit = np.cumsum((events / flagged)[::-1])[::-1]
        as_flagged = np.cumsum((precision * events / flagged)[::-1])[::-1]
        influence = y * _by_row(precision - average + as_hit, *ties) - _by_row(as_flagged, *ties)
        return _by_row(precision, *ties), weight * influence / total * few_events_factor(y)


def _is_inflated(observed: Observed, forecast: Forecast) -> bool:
    """Return whether the folds are so small that their own average precisions run too high.

    Each event counts itself as a hit. Among n rows in random order with a share p of events, that
    lifts the average precision from p by about (1 - p) log(n) / n.
    """
    y, fold_rows = observed.values, len(observed.values) / observed.count
    if forecast.values.ndim == 2:
        event_share = 1 / forecast.values.shape[1]
    else:
        event_share = np.count_nonzero(y) / max(len(y), 1)
    lift = (1 - event_share) * np.log1p(fold_rows)
    return bool(lift > _MOST_INFLATION * event_share * fold_rows)
