"""The losses by which models are scored, and their sums over held-out rows. Lower is better."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import xlog1py, xlogy

from outfold.base.arrays import Integers, Mask, Matrix, Vector, column_totals, row_blocks
from outfold.base.errors import DataError, ModelError
from outfold.base.threads import map_threads
from outfold.data.dataset import Dataset
from outfold.data.row_names import describe_rows
from outfold.folds.folds import Folds
from outfold.metrics.checks import (
    require_classes,
    require_in_range,
    require_numbers,
    require_scorable,
)
from outfold.metrics.metric import ROUNDING, Forecast, Metric, Observed
from outfold.solvers.families import FAMILIES, Family

CLASS_LOSSES = ("log_loss", "brier", "error")
LOSSES = ("mse", "rmse", "mae", "mape", "pinball", "log_score", *CLASS_LOSSES, *FAMILIES)

_TRIAL_ROWS = 100  # Given to a user's function before any fit, to see the shape of its result.
_TIED = 1e-11  # Mean losses closer than this share of their size differ only by rounding.
_LARGEST_TO_SQUARE = 1e150  # The square of a much larger loss would overflow.


@dataclass(frozen=True)
class Loss(Metric):
    """A loss per row. Its weighted mean, passed through ``finish``, is the reported figure.

    ``family`` is set where the loss is its deviance, ``level`` where it is best at that quantile,
    and ``function`` where it is the user's own.
    """

    kind: str
    family: Family | None = None
    level: float | None = None
    function: Callable[[Vector, Vector], Any] | None = None
    label: str | None = None
    """The name of a function whose own is taken."""
    threshold: float | None = None

    @classmethod
    def of_family(cls, family: Family) -> "Loss":
        """Return the family's mean deviance: Poisson's, if theta is fitted in each fold."""
        if family.power == 0:
            return cls("mse", Family())
        return cls("deviance", family.provisional)

    @classmethod
    def named(cls, name: str, parameter: float | None = None) -> "Loss":
        """Return the loss with the given name."""
        if name in FAMILIES:
            return cls.of_family(Family(name, parameter))
        if name == "pinball":
            if parameter is None or not 0 < parameter < 1:
                raise ModelError("pinball needs a quantile between 0 and 1, as in pinball(0.9).")
            return cls(name, level=parameter)
        if parameter is not None:
            raise ModelError(f"The loss {name} takes no parameter. Write just {name}.")
        if name == "mae":
            return cls(name, level=0.5)
        return cls(name, Family() if name in ("mse", "rmse") else None)

    def __str__(self) -> str:
        if self.function is not None:
            return self.label or str(getattr(self.function, "__name__", "custom")).strip("<>")
        if self.kind == "deviance":
            return str(self.family)
        return f"pinball({self.quantile:.12g})" if self.kind == "pinball" else self.kind

    @property
    def title(self) -> str:
        """The loss in words."""
        if self.kind == "deviance":
            name = str(self.family).replace("_", " ").replace("gaussian", "Gaussian")
            return (
                f"mean {name.replace('poisson', 'Poisson').replace('tweedie', 'Tweedie')} deviance"
            )
        return {
            "mse": "mean squared error",
            "rmse": "root mean squared error",
            "mae": "mean absolute error",
            "mape": "mean absolute percentage error",
            "log_score": "log score",
            "log_loss": "log loss",
            "brier": "Brier score",
            "error": "share misclassified",
        }.get(self.kind, f"mean {self} loss")

    def finish(self, mean: Any) -> Any:
        """Return the reported figure for a mean loss. Pool first, then take any root."""
        return np.sqrt(mean) if self.kind == "rmse" else mean

    def __post_init__(self) -> None:
        if self.kind in ("function", "log_score"):
            object.__setattr__(self, "lowest", -np.inf)
        if self.kind == "error":
            object.__setattr__(self, "highest", 1.0)
        object.__setattr__(self, "needs_chances", self.kind != "error")
        object.__setattr__(self, "needs_density", self.kind == "log_score")

    @property
    def quantile(self) -> float | None:
        return self.level

    @property
    def is_users(self) -> bool:
        return self.function is not None

    def renamed(self, name: str) -> Metric:
        return replace(self, label=name)

    def deviance_share(self, family: Family) -> float | None:
        if self.family is None:
            return None
        has_same_power = family.power is not None and self.family.power == family.power
        return 1.0 if has_same_power or self.family == family else None

    def for_study(
        self, family: Family, data: Dataset, mean_response: Callable[[], float]
    ) -> Metric:
        if self.kind == "log_score" and data.classes:
            return ClassLogScore("log_loss")
        if not data.kind.predicts_one_number:
            if self.kind not in (*CLASS_LOSSES, "function"):
                require_numbers(self, data)
            return self
        if self.kind in CLASS_LOSSES:
            if not Family("binomial").allows(data.response).all():
                require_classes(self, family, data)
            require_scorable(self, Family("binomial"), data)
        elif self.family is not None and self.family == family:
            require_in_range(family, data)
        elif self.family is not None:
            require_scorable(self, self.family, data)
        if self.kind == "mape" and (zero := data.response == 0).any():
            raise DataError(
                f"mape divides by the response {data.roles.response!r}, which is zero in "
                f"{describe_rows(data.features.rows[zero])}. Use mae or the deviance."
            )
        if self.function is not None:  # A function of the wrong shape is refused before any fit.
            observed = data.response[:_TRIAL_ROWS]
            self.per_row(observed, np.full_like(observed, data.response.mean()))
        return self

    def sums(self, observed: Observed, forecast: Forecast) -> Matrix:
        return np.column_stack(
            [observed.totals(self.losses(observed.values, forecast)), observed.part_weights]
        )

    def pseudo_losses(self, observed: Observed, forecast: Forecast, pooled: Vector) -> Vector:
        return self.losses(observed.values, forecast)

    def losses(self, observed: Vector, forecast: Forecast) -> Vector:
        """Return each row's loss, using the classifier's decision or the density if needed."""
        if self.needs_density and forecast.log_density is not None:
            return -forecast.log_density
        if self.needs_density or self.lacks_input(forecast):
            return np.full(len(observed), np.nan)
        forecast = forecast.called_from(self.threshold)
        losses = self.per_row(observed, forecast.values)
        if self.kind != "error" or forecast.decided is None:
            return losses
        wrong = (
            np.abs(observed - forecast.decided)
            if forecast.values.ndim == 1
            else observed != forecast.decided
        )
        return np.where(np.isnan(forecast.decided), losses, wrong)

    def certain_rows(self, observed: Vector, forecast: Forecast) -> Mask:
        """Return the rows whose loss is infinite, or would have been at another outcome.

        Models can be compared fairly only without all of them. To leave out just the infinite
        losses would reward a model for being certain, by keeping only the bets that it won.
        """
        predicted = forecast.values
        with np.errstate(all="ignore"):
            certain = ~np.isfinite(self.losses(observed, forecast))
            if self.needs_density:
                return np.asarray(certain | (predicted == 0))
            for outcome in self._outcomes_to_try(predicted):
                certain |= np.isinf(self.per_row(np.full(len(predicted), outcome), predicted))
        return certain

    def _outcomes_to_try(self, predicted: Vector) -> list[float]:
        """Return a few outcomes. A prediction that rules out any outcome rules out one of them."""
        if self.function is not None or self.kind == "mape":
            return []
        if predicted.ndim == 2:
            return [float(label) for label in range(predicted.shape[1])]
        is_of_amounts = self.family is not None and self.family.name != "binomial"
        return [1.0] if is_of_amounts else [0.0, 1.0]

    def per_row(self, observed: Vector, predicted: Vector) -> Vector:
        """Return each row's loss. A matrix of predictions holds a probability for each class."""
        if self.function is not None:
            return self._of_function(self.function, observed, predicted)
        if self.family is not None:
            return self.family.deviance(observed, predicted)
        if self.kind == "mape":
            return np.abs(1 - predicted / observed)
        if self.quantile is not None:
            miss = observed - predicted
            if self.kind == "mae":
                return np.abs(miss)
            return np.maximum(self.quantile * miss, (self.quantile - 1) * miss)
        with np.errstate(all="ignore"):
            if predicted.ndim == 2:
                return self._of_classes(observed.astype(np.intp), predicted)
            return self._of_events(observed, predicted)

    def _of_events(self, share: Vector, chance: Vector) -> Vector:
        if self.kind == "brier":
            return share * (1 - chance) ** 2 + (1 - share) * chance**2
        if self.kind == "error":
            # A tie is a coin toss, so that neither rounding nor the labels' order decides it.
            return np.where(np.abs(chance - 0.5) < ROUNDING, 0.5, np.abs(share - (chance > 0.5)))
        losses = -xlogy(share, chance) - xlog1py(1 - share, -chance)
        return np.where((chance < 0) | (chance > 1), np.inf, losses + 0.0)

    def _of_classes(self, labels: Any, chances: Vector) -> Vector:
        given: Vector = chances[np.arange(len(labels)), labels]
        if self.kind == "brier":
            return np.asarray(np.square(chances).sum(axis=1) - 2 * given + 1)
        if self.kind == "error":
            top = chances.max(axis=1)
            return np.asarray(1 - (given == top) / (chances == top[:, None]).sum(axis=1))
        return 0.0 - np.log(given)

    def _of_function(
        self, function: Callable[[Vector, Vector], Any], observed: Vector, predicted: Vector
    ) -> Vector:
        try:
            with np.errstate(all="ignore"):
                losses = np.asarray(function(observed.copy(), predicted.copy()), dtype=np.float64)
        except Exception as error:
            raise ModelError(
                f"The loss function {self} raised {type(error).__name__}: {error}. It must take "
                "arrays (observed, predicted) and return a number for each row."
            ) from error
        if losses.shape != observed.shape:
            raise ModelError(
                f"The loss function {self} returned shape {losses.shape} for {len(observed):,} "
                "rows. It must return one loss per row, not their mean."
            )
        return np.where(np.isnan(losses) | np.isneginf(losses), np.inf, losses)


@dataclass(frozen=True)
class ClassLogScore(Loss):
    """The log score of classes, which is their log loss."""

    def __str__(self) -> str:
        return "log_score"


def held_out(data: Dataset, folds: Folds) -> Observed:
    """Return the outcome and weight of every entry, by split. ``folds`` are of these rows.

    In a bootstrap, a row's weight is shared among the resamples that leave it out.
    """
    if folds.exhaustive and folds.repeats == 1:
        return Observed.of(data, folds.partitions[0].labels, folds.count)
    rows, weight = folds.entry_rows, data.weight if data.weighted else None
    if folds.design.resamples:
        weight = data.weight / np.maximum(folds.times_held_out, 1)
    weights = None if weight is None else _gather(weight, rows)
    follow_up = data.target.follow_up and data.target.follow_up.take(rows)
    values = _gather(data.response, rows)
    return Observed(values, weights, folds.entry_splits, folds.count, follow_up=follow_up)


def _gather(values: Vector, rows: Integers) -> Vector:
    """Return ``values[rows]``, with the blocks shared among threads."""
    taken = np.empty(len(rows), values.dtype)
    map_threads(
        lambda block: values.take(rows[block], out=taken[block], mode="clip"),
        row_blocks(len(rows)),
        len(rows),
    )
    return taken


@dataclass(frozen=True, eq=False)
class Score:
    """A metric's mean over all entries and in each split, before ``Metric.finish``.

    A split in which the metric is undefined has no weight.
    """

    mean: float
    by_split: Vector
    weights: Vector
    repeats: int

    @classmethod
    def of(cls, metric: Metric, sums: Matrix, folds: Folds) -> "Score":
        """Return the score, given the metric's sums in each split."""
        with np.errstate(all="ignore"):
            return cls(
                float(metric.mean(column_totals(sums))),
                metric.mean(sums),
                sums[:, -1],
                folds.repeats,
            )

    @classmethod
    def infinite(cls, folds: Folds) -> "Score":
        """Return the score of a candidate that cannot be chosen."""
        return cls(np.inf, np.full(folds.count, np.inf), np.ones(folds.count), folds.repeats)

    @cached_property
    def fold_se(self) -> float | None:
        """The fold-to-fold standard error of ``cv.glmnet``. Repeats do not shrink it."""
        defined = ~np.isnan(self.by_split) & (self.weights > 0)
        count = np.count_nonzero(defined) / self.repeats
        if count < 2 or not self.mean < _LARGEST_TO_SQUARE:
            return None
        means, weights = self.by_split, self.weights
        if not defined.all():
            means, weights = np.where(defined, means, 0), np.where(defined, weights, 0)
        variance = 0.0
        by_repeat = means.reshape(self.repeats, -1), weights.reshape(self.repeats, -1)
        for mean, weight in zip(*by_repeat, strict=True):
            total = max(weight.sum(), 1e-300)
            variance += float(weight @ np.square(mean - weight @ mean / total) / total)
        return float(np.sqrt(variance / self.repeats / (count - 1)))


def lowest(means: Sequence[float] | Vector) -> int:
    """Return the position of the lowest mean. Of those equal to within rounding, the first wins."""
    values = np.asarray(means)
    return int(np.argmax(values <= values.min() + _TIED * abs(values.min())))


def simplest_within_one_se(scores: Sequence[Score]) -> int | None:
    """Return the first of the scores, simplest first, within one standard error of the lowest."""
    best = scores[lowest([score.mean for score in scores])]
    if best.fold_se is None:
        return None
    limit = best.mean + max(best.fold_se, _TIED * abs(best.mean))
    return next(index for index, score in enumerate(scores) if score.mean <= limit)
