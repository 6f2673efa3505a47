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
        return self.on(data)

    @staticmethod
    def on(data: Dataset) -> "ActualOverExpected":
        """Return the ratio that suits these rows."""
        return ActualOverExpectedRisk() if data.is_censored else ActualOverExpected()

    def parts(self, observed: Vector, forecast: Forecast) -> Sequence[Vector]:
        return observed, forecast.means

    def combine(self, means: Any) -> Any:
        return means[..., 0] / means[..., 1]


@dataclass(frozen=True)
class ActualOverExpectedRisk(ActualOverExpected):
    """The Kaplan-Meier risk by the horizon over the mean prediction, censored rows included."""

    def _weighted_parts(self, observed: Observed, forecast: Forecast) -> Matrix:
        assert observed.follow_up is not None
        prior, weight = observed.follow_up.weight, observed.weighted(np.ones(len(observed.values)))
        return np.array([weight * observed.values, prior * forecast.means, prior, weight])

    def sums(self, observed: Observed, forecast: Forecast) -> Matrix:
        return np.column_stack([*map(observed.sums, self._weighted_parts(observed, forecast))])

    def combine(self, means: Any) -> Any:
        return means[..., 0] / (means[..., 1] / means[..., 2])

    def weighted_losses(self, observed: Observed, forecast: Forecast, pooled: Vector) -> Vector:
        return np.asarray(self._tangent(pooled) @ self._weighted_parts(observed, forecast))

    def pseudo_losses(self, observed: Observed, forecast: Forecast, pooled: Vector) -> Vector:
        return observed.per_weight(self.weighted_losses(observed, forecast, pooled))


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


_CONFUSION_TITLES = {"f1": "F1 score", "mcc": "Matthews correlation"}


@dataclass(frozen=True)
class OfConfusion(OfMeans):
    """A metric of the table of actual against called classes.

    ``f1``, ``sensitivity``, ``specificity`` and ``precision`` are of the event or, with several
    classes, averaged over them. ``balanced_accuracy`` always averages, and ``mcc`` is of the whole.
    """

    name: str = "f1"
    threshold: float | None = None
    higher_is_better, needs_chances = True, False

    def __post_init__(self) -> None:
        object.__setattr__(self, "highest", 2.0 if self.name == "mcc" else 1.0)

    def __str__(self) -> str:
        return self.name

    @property
    def title(self) -> str:
        return _CONFUSION_TITLES.get(self.name, self.name.replace("_", " "))

    def for_study(
        self, family: Family, data: Dataset, mean_response: Callable[[], float]
    ) -> Metric:
        require_classes(self, family, data)
        return self

    def why_undefined(self, observed: Observed, forecast: Forecast) -> str:
        if self.name == "precision" and not self.lacks_input(forecast):
            return "it never predicts the event; lower --threshold, or wrap it in threshold()"
        return super().why_undefined(observed, forecast)

    def parts(self, observed: Vector, forecast: Forecast) -> Sequence[Vector]:
        """Return each class's hits; then whether each is the actual class; then the called one."""
        votes = decisions(forecast.called_from(self.threshold))
        actual, called = [1 - observed, observed], [1 - votes, votes]
        if votes.ndim == 2:
            actual, called = [1.0 * (observed == k) for k in range(votes.shape[1])], [*votes.T]
        return [*map(np.multiply, actual, called), *actual, *called]

    def combine(self, means: Any) -> Any:
        hits, actual, called = np.split(means, 3, axis=-1)
        if self.name == "mcc":
            return 1 - _correlation(hits, actual, called)
        right, bases = self._right_and_bases(hits, actual, called)
        is_defined = bases.real > 0
        ratios = right / np.where(is_defined, bases, 1)
        if hits.shape[-1] == 2 and self.name != "balanced_accuracy":
            return np.where(is_defined, 1 - ratios, np.nan)[..., 1]
        # A class that occurs and is never called has a precision of 0.
        return 1 - ratios.sum(axis=-1) / (is_defined | (actual.real > 0)).sum(axis=-1)

    def _right_and_bases(self, hits: Any, actual: Any, called: Any) -> tuple[Any, Any]:
        """Return the numerator and the denominator of each class's ratio."""
        others = actual.sum(axis=-1, keepdims=True) - actual
        return {
            "f1": (hits, (actual + called) / 2),
            "precision": (hits, called),
            "specificity": (others - called + hits, others),
        }.get(self.name, (hits, actual))

    def base_share(self, sums: Vector) -> float:
        """Return the share of the weight that it is a proportion of; of several, the least."""
        bases = self._right_and_bases(*np.split(sums[:-1] / sums[-1], 3))[1]
        is_of_event = len(bases) == 2 and self.name not in ("balanced_accuracy", "mcc")
        return float(bases[1] if is_of_event else bases.min())


def _correlation(hits: Any, actual: Any, called: Any) -> Any:
    """Return Matthews's correlation from each class's shares; 0 if one class is always called."""

    def variance(shares: Any) -> Any:
        return (shares * (shares.sum(axis=-1, keepdims=True) - shares)).sum(axis=-1)

    covariance = hits.sum(axis=-1) * actual.sum(axis=-1) - (actual * called).sum(axis=-1)
    product = variance(actual) * variance(called)
    is_flat = product.real == 0
    return np.where(is_flat, 0, covariance / np.sqrt(np.where(is_flat, 1, product)))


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
