"""A scikit-learn scorer as a metric, applied to predictions that have already been made."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite
from typing import Any

import numpy as np

from outfold.arrays import Vector
from outfold.data.dataset import Dataset
from outfold.errors import ModelError, shorten
from outfold.solvers.families import Family
from outfold.stats.metric import Forecast, Metric
from outfold.stats.ranking import WithinFolds
from outfold.stats.ratios import decisions
from outfold.warned import caught_warnings

_BUNDLES = 20


class _Replay:
    """Stands in for a fitted estimator. Its X is positions in the forecast."""

    def __init__(self, forecast: Forecast, labels: Any) -> None:
        self._forecast, self._labels = forecast, labels
        if len(labels):
            self.classes_ = np.sort(labels)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags("classifier" if len(self._labels) else "regressor", TargetTags(required=True))

    def predict(self, X: Any) -> Any:
        forecast = self._forecast.take(np.ravel(X))
        if not len(self._labels):
            return forecast.values
        votes = decisions(forecast)
        return self._labels[
            votes.argmax(axis=1) if votes.ndim == 2 else (votes > 0.5).astype(np.intp)
        ]

    def predict_proba(self, X: Any) -> Any:
        chances = self._forecast.values[np.ravel(X)]
        chances = np.column_stack([1 - chances, chances]) if chances.ndim == 1 else chances
        return chances[:, np.argsort(self._labels)]


def is_scorer(value: object) -> bool:
    """Return whether the value is what ``make_scorer`` or ``get_scorer`` gives."""
    return callable(value) and hasattr(value, "_score_func")


@dataclass(frozen=True)
class Scorer(WithinFolds):
    """``scorer(estimator, X, y)``, higher when better. It sees the classes as ``labels``."""

    scorer: Any
    labels: tuple[Any, ...] = ()
    weighted: bool = False

    lowest, highest = -np.inf, np.inf

    def __str__(self) -> str:
        name = getattr(self.scorer._score_func, "__name__", "scorer").strip("<>")
        return f"neg_{name}" if self.scorer._sign < 0 else str(name)

    @property
    def title(self) -> str:
        return str(self)

    @property
    def is_users(self) -> bool:
        return True

    def for_study(
        self, family: Family, data: Dataset, mean_response: Callable[[], float]
    ) -> Metric:
        # Labels that are neither numbers nor named by the scorer are best given as 0 and 1.
        named = isinstance(self.scorer._kwargs.get("pos_label"), str) or len(data.classes) > 2
        whole = all(label.lstrip("-").isdecimal() for label in data.classes)
        labels = tuple(map(int, data.classes)) if whole else data.classes if named else (0, 1)
        metric, count = Scorer(self.scorer, labels, data.weighted), len(data.classes)
        some = np.unique(
            np.append(
                np.arange(min(len(data), 200)),
                np.unique(data.response, return_index=True)[1][:1_000],
            )
        )
        flat = (
            np.full((len(some), count), 1 / count)
            if count > 2
            else np.full(len(some), data.response.mean())
        )
        try:
            metric._call(data.response[some], Forecast(flat), data.weight[some])
        except (ValueError, TypeError, AttributeError) as error:
            raise ModelError(
                f"The scorer {self} does not suit this study ({shorten(str(error), 200)}). Use "
                "another, or one of the named metrics."
            ) from None
        return metric

    def _call(self, y: Vector, forecast: Forecast, weight: Vector) -> float:
        import sklearn

        labels, weights = np.array(self.labels), {"sample_weight": weight} if self.weighted else {}
        outcome = labels[y.astype(np.intp)] if len(labels) else y
        with sklearn.config_context(enable_metadata_routing=False), caught_warnings():
            return float(
                self.scorer(
                    _Replay(forecast, labels), np.arange(len(y))[:, None], outcome, **weights
                )
            )

    def score(self, y: Vector, forecast: Forecast, weight: Vector) -> float | None:
        try:
            score = self._call(y, forecast, weight)
        except ValueError:  # As when a fold lacks a class.
            return None
        return score if isfinite(score) else None

    def influences(
        self, y: Vector, forecast: Forecast, weight: Vector
    ) -> tuple[float, Vector] | None:
        """Return the score, with influences from leaving out each of a few runs of rows."""
        if (score := self.score(y, forecast, weight)) is None:
            return None
        count = min(_BUNDLES, len(y))
        bundles, influence = np.arange(len(y)) * count // len(y), np.zeros(len(y))
        kept = (np.flatnonzero(bundles != bundle) for bundle in range(count))
        without = np.array(
            [self.score(y[rows], forecast.take(rows), weight[rows]) for rows in kept],
            dtype=np.float64,
        )
        if (known := ~np.isnan(without)).any():
            moves = np.where(known, without[known].mean() - without, 0)
            influence[np.searchsorted(bundles, np.arange(count))] = moves * np.sqrt(1 - 1 / count)
        return score, influence
