"""Metrics that are smooth functions of a few means over all held-out rows."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from outfold.base.arrays import Matrix, Vector, totals_by
from outfold.data.dataset import Dataset
from outfold.metrics.checks import require_classes, require_not_negative, require_numbers
from outfold.metrics.loss import Loss
from outfold.metrics.metric import ROUNDING, Forecast, Metric, Observed
from outfold.solvers.families import Family


@dataclass(frozen=True)
class OfMeans(Metric):
    """``combine`` of the weighted means of ``parts``."""

    @abstractmethod
    def parts(self, observed: Vector, forecast: Forecast) -> Sequence[Vector]:
        """Return each row's values."""

    @abstractmethod
    def combine(self, means: Any) -> Any:
        """Return the mean, from the parts' means along the last axis. They may be complex."""

    def sums(self, observed: Observed, forecast: Forecast) -> Matrix:
        totals = map(observed.totals, self.parts(observed.values, forecast))
        return np.column_stack([*totals, observed.part_weights])

    def mean(self, sums: Matrix) -> Any:
        with np.errstate(all="ignore"):
            return self.combine(sums[..., :-1] / sums[..., -1:])

    def _tangent(self, pooled: Vector) -> Vector:
        """Return the slope in each part, and then the constant.

        The slope of f at x is Im f(x + ih) / h for a tiny h, with no rounding from a difference.
        """
        means = pooled[:-1] / pooled[-1]
        with np.errstate(all="ignore"):
            slopes = self.combine(means + 1e-100j * np.eye(len(means))).imag * 1e100
        return np.append(slopes, self.mean(pooled) - slopes @ means)

    def linearised(self, sums: Matrix, pooled: Vector) -> Matrix:
        return np.asarray(sums @ self._tangent(pooled))

    def pseudo_losses(self, observed: Observed, forecast: Forecast, pooled: Vector) -> Vector:
        *slopes, constant = self._tangent(pooled)
        parts = self.parts(observed.values, forecast)
        return np.asarray(
            constant + sum(slope * part for slope, part in zip(slopes, parts, strict=True))
        )


@dataclass(frozen=True)
class Explained(OfMeans):
    """The share of the deviance about the held-out ``centre`` that the predictions remove."""

    family: Family | None = None
    centre: float = 0.0
    name: str = "deviance_explained"
    shares: tuple[float, ...] = ()

    higher_is_better = True

    def __str__(self) -> str:
        return self.name

    @property
    def title(self) -> str:
        return "R squared" if self.name == "r2" else "share of the deviance explained"

    def for_study(
        self, family: Family, data: Dataset, mean_response: Callable[[], float]
    ) -> Metric:
        if not data.kind.predicts_one_number and self.name != "r2":
            shares = totals_by(data.response.astype(np.intp), data.weight) / data.weight.sum()
            return replace(self, shares=tuple(shares.tolist()))
        require_numbers(self, data)
        return replace(
            self, family=self.family or Loss.of_family(family).family, centre=mean_response()
        )

    def parts(self, observed: Vector, forecast: Forecast) -> Sequence[Vector]:
        if self.family is None:
            of_shares = -np.log(np.array(self.shares)[observed.astype(np.intp)])
            return Loss("log_loss").per_row(observed, forecast.means), of_shares
        flat = np.full(len(observed), self.centre)
        return self.family.deviance(observed, forecast.means), self.family.deviance(observed, flat)

    def combine(self, means: Any) -> Any:
        return means[..., 0] / means[..., 1]


@dataclass(frozen=True)
class ActualOverExpected(OfMeans):
    """The held-out total over its prediction."""

    ranks = False

    def __str__(self) -> str:
        return "actual_over_expected"

    @property
    def title(self) -> str:
        return "actual over expected"

    def for_study(
        self, family: Family, data: Dataset, mean_response: Callable[[], float]
    ) -> Metric:
        require_numbers(self, data)
        require_not_negative(self, data)
        return self

    def parts(self, observed: Vector, forecast: Forecast) -> Sequence[Vector]:
        return observed, forecast.means

    def combine(self, means: Any) -> Any:
        return means[..., 0] / means[..., 1]


@dataclass(frozen=True)
class Accuracy(Loss):
    """One minus the share misclassified."""

    kind: str = "error"
    higher_is_better = True

    def __str__(self) -> str:
        return "accuracy"

    @property
    def title(self) -> str:
        return "accuracy"

    def finish(self, mean: Any) -> Any:
        return 1 - mean

    def for_study(
        self, family: Family, data: Dataset, mean_response: Callable[[], float]
    ) -> Metric:
        require_classes(self, family, data)
        return self


@dataclass(frozen=True)
class OfConfusion(OfMeans):
    """``f1``, of the event or else averaged over the classes, or ``balanced_accuracy``."""

    name: str = "f1"
    higher_is_better, needs_chances, highest = True, False, 1.0

    def __str__(self) -> str:
        return self.name

    @property
    def title(self) -> str:
        return "F1 score" if self.name == "f1" else "balanced accuracy"

    def for_study(
        self, family: Family, data: Dataset, mean_response: Callable[[], float]
    ) -> Metric:
        require_classes(self, family, data)
        return self

    def parts(self, observed: Vector, forecast: Forecast) -> Sequence[Vector]:
        """Return, for each class that counts, the hits; and then what they are measured against."""
        votes = decisions(forecast)
        if votes.ndim == 2:
            by_class = [(1.0 * (observed == label), vote) for label, vote in enumerate(votes.T)]
        elif self.name == "f1":
            by_class = [(observed, votes)]
        else:
            by_class = [(observed, votes), (1 - observed, 1 - votes)]
        hits = [actual * voted for actual, voted in by_class]
        if self.name == "f1":
            return [*hits, *((actual + voted) / 2 for actual, voted in by_class)]
        return [*hits, *(actual for actual, _ in by_class)]

    def combine(self, means: Any) -> Any:
        hits, bases = np.split(means, 2, axis=-1)
        present = bases.real > 0
        return 1 - (hits / np.where(present, bases, 1)).sum(axis=-1) / present.sum(axis=-1)


def decisions(forecast: Forecast) -> Vector:
    """Return each row's vote for the event, or for each class. Tied classes share it."""
    values, decided = forecast.values, forecast.decided
    if forecast.only_orders:
        return np.full(values.shape, np.nan)
    if values.ndim == 1:
        votes = np.where(np.abs(values - 0.5) < ROUNDING, 0.5, values > 0.5)
        return votes if decided is None else np.where(np.isnan(decided), votes, decided)
    top = values == values.max(axis=1, keepdims=True)
    if decided is not None:
        top = np.where(
            np.isnan(decided)[:, None], top, decided[:, None] == np.arange(values.shape[1])
        )
    return np.asarray(top / top.sum(axis=1, keepdims=True))
