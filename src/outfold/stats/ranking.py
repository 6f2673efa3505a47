"""Metrics of how well predictions order the rows. They are computed within folds, and averaged.

Tied predictions are pooled, so the order of the rows cannot help.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from outfold.arrays import Integers, Matrix, RowIndex, Vector
from outfold.data.dataset import Dataset
from outfold.solvers.families import Family
from outfold.stats.checks import require_classes, require_in_range
from outfold.stats.metric import Forecast, Metric, Observed
from outfold.threads import map_threads

MOST_RANKED_FOLDS = 2_000


@dataclass(frozen=True)
class WithinFolds(Metric):
    """A score of each fold, averaged by the folds' weights over those in which it is defined."""

    higher_is_better, adds, within_folds, highest = True, False, True, 1.0

    @abstractmethod
    def score(self, y: Vector, forecast: Forecast, weight: Vector) -> float | None:
        """Return one fold's score, where higher is better; None if it is undefined."""

    @abstractmethod
    def influences(
        self, y: Vector, forecast: Forecast, weight: Vector
    ) -> tuple[float, Vector] | None:
        """Return the score, and each row's share of its error: the squares add to its variance."""

    def _each(
        self,
        function: Callable[[Vector, Forecast, Vector], Any],
        observed: Observed,
        forecast: Forecast,
    ) -> list[Any]:
        def of_part(part: tuple[RowIndex, Vector, Vector]) -> Any:
            return function(part[1], forecast.take(part[0]), part[2]) if len(part[1]) > 1 else None

        return map_threads(of_part, observed.parts, 10 * len(observed.values) * (not self.is_users))

    def sums(self, observed: Observed, forecast: Forecast) -> Matrix:
        if observed.count > MOST_RANKED_FOLDS:
            return np.zeros((observed.count, 2))
        scores = np.array(self._each(self.score, observed, forecast), dtype=np.float64)
        weights = observed.part_weights * ~np.isnan(scores)
        return np.column_stack([np.nan_to_num(1 - scores) * weights, weights])

    def pseudo_losses(self, observed: Observed, forecast: Forecast, pooled: Vector) -> Vector:
        losses = np.full(len(observed.values), self.mean(pooled))
        inflation = observed.part_weights.sum() / pooled[-1]  # Undefined folds tell nothing.
        for (rows, _, weight), found in zip(
            observed.parts, self._each(self.influences, observed, forecast), strict=True
        ):
            if found is not None:
                losses[rows] = 1 - found[0] - found[1] * (inflation * weight.sum()) / weight
        return losses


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
    ordered = values.take(order)
    return ordered if len(starts) == len(order) else np.add.reduceat(ordered, starts)


def _by_row(values: Vector, order: Integers, starts: Integers) -> Vector:
    spread = np.empty(len(order))
    spread[order] = np.repeat(values, np.diff(starts, append=len(order)))
    return spread


def _few_events_factor(y: Vector) -> float:
    events = np.count_nonzero(y)
    return float(np.sqrt(events / (events - 1) if events > 1 else 2))


@dataclass(frozen=True)
class Concordance(WithinFolds):
    """The chance that a unit of response is predicted above a non-event or, for amounts, any row.

    That is the AUC, and twice it less 1 is the Gini. Several classes average one against the rest.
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
            require_in_range(Family("poisson"), data)
        return replace(self, of_events=self.name == "auc" or family.name == "binomial")

    def finish(self, mean: Any) -> Any:
        return 1 - mean if self.name == "auc" else 1 - 2 * mean

    def sides(self, y: Vector, weight: Vector) -> tuple[Vector, Vector]:
        """Return each row's weight as the higher of a pair, and as the lower."""
        first = weight * y
        return first, weight - first if self.of_events else weight

    def score(self, y: Vector, forecast: Forecast, weight: Vector) -> float | None:
        """Return the concordance.

        >>> Concordance().score(np.array([0.0, 0.0, 1.0]), Forecast(np.full(3, 0.2)), np.ones(3))
        0.5
        """
        if forecast.values.ndim == 2:
            return (found := self.influences(y, forecast, weight)) and found[0]
        ties = _ties(forecast.values)
        first, second = (_by_run(side, *ties) for side in self.sides(y, weight))
        below = np.cumsum(second)
        total = first.sum() * below[-1]
        return float((first @ below - first @ second / 2) / total) if total > 0 else None

    def influences(
        self, y: Vector, forecast: Forecast, weight: Vector
    ) -> tuple[float, Vector] | None:
        if forecast.values.ndim == 2:
            return _over_classes(self, y, forecast, weight)
        first, second = self.sides(y, weight)
        if not first.sum() * second.sum() > 0:
            return None
        first, second, ties = first / first.sum(), second / second.sum(), _ties(forecast.values)
        higher, lower = _by_run(first, *ties), _by_run(second, *ties)
        below, above = np.cumsum(lower) - lower / 2, 1 - np.cumsum(higher) + higher / 2
        share = float(higher @ below)
        influence = first * _by_row(below - share, *ties) + second * _by_row(above - share, *ties)
        return share, influence * _few_events_factor(y)


def _over_classes(
    metric: WithinFolds, y: Vector, forecast: Forecast, weight: Vector
) -> tuple[float, Vector] | None:
    """Return the mean, over the classes present, of each one against the rest."""
    each = (
        metric.influences(1.0 * (y == label), Forecast(chances.copy()), weight)
        for label, chances in enumerate(forecast.values.T)
    )
    if not (found := [one for one in each if one is not None]):
        return None
    return float(np.mean([one[0] for one in found])), np.mean([one[1] for one in found], axis=0)


@dataclass(frozen=True)
class AveragePrecision(WithinFolds):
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

    def score(self, y: Vector, forecast: Forecast, weight: Vector) -> float | None:
        return (found := self.influences(y, forecast, weight)) and found[0]

    def influences(
        self, y: Vector, forecast: Forecast, weight: Vector
    ) -> tuple[float, Vector] | None:
        if forecast.values.ndim == 2:
            return _over_classes(self, y, forecast, weight)
        if not 0 < (total := float(weight @ y)) < weight.sum():
            return None
        ties = _ties(-forecast.values)
        events, flagged = _by_run(weight * y, *ties), np.cumsum(_by_run(weight, *ties))
        precision = np.cumsum(events) / flagged
        average = float(events @ precision) / total
        # A row also moves the precision of every event that is predicted no higher.
        reach, drag = (np.cumsum((part * events / flagged)[::-1])[::-1] for part in (1, precision))
        influence = y * _by_row(precision - average + reach, *ties) - _by_row(drag, *ties)
        return average, weight * influence / total * _few_events_factor(y)
