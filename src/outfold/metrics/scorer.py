"""A scikit-learn scorer as a metric, applied to predictions that have already been made."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, starmap
from math import isfinite, isnan
from typing import Any

import numpy as np

from outfold.base.arrays import Integers, RowIndex, Vector
from outfold.base.errors import ModelError, shorten
from outfold.base.private_names import ScorerArguments
from outfold.base.reasons import Unavailable
from outfold.base.threads import caught_warnings
from outfold.data.dataset import Dataset
from outfold.metrics.catalogue import metric_named
from outfold.metrics.metric import ROUNDING, Forecast, Metric, Observed
from outfold.metrics.ranking import WithinFolds
from outfold.metrics.ratios import Explained, decisions
from outfold.solvers.families import Family

_BUNDLES = 20  # Runs of rows left out for the influences. Each costs a call of the scorer.
# A trial call, before any fit, takes the first rows and one row for each of the least outcomes.
_TRIAL_ROWS, _TRIAL_OUTCOMES = 200, 1_000
_LONGEST_FAULT = 200  # Characters quoted from a scorer's exception.
_PROBED_OUTCOMES = 4  # Their ten pairs tell a mean over rows from a median, a root or a ratio.
# scikit-learn's functions that a named metric equals, and whether they are given ``predict``.
# A study calls a scorer some 300 times, and the named metric skips its checks of the input.
_NAMED_EQUALS = {
    "mean_absolute_error": ("mae", True),
    "mean_squared_error": ("mse", True),
    "root_mean_squared_error": ("rmse", True),
    "r2_score": ("r2", True),
    "accuracy_score": ("accuracy", True),
    "balanced_accuracy_score": ("balanced_accuracy", True),
    "f1_score": ("f1", True),
    "log_loss": ("log_loss", False),
    "brier_score_loss": ("brier", False),
    "roc_auc_score": ("auc", False),
    "average_precision_score": ("average_precision", False),
}


class _Replay:
    """Stands in for a fitted regressor. Its X is positions in the forecast."""

    estimator_type = "regressor"

    def __init__(self, forecast: Forecast) -> None:
        self._forecast = forecast

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(self.estimator_type, TargetTags(required=True))

    def predict(self, X: Any) -> Any:
        return self._forecast.values[np.ravel(X)]


class _ClassifierReplay(_Replay):
    """Stands in for a fitted classifier of the ``labels``, which are in the study's order."""

    estimator_type = "classifier"

    def __init__(self, forecast: Forecast, labels: Any) -> None:
        super().__init__(forecast)
        self._labels, self.classes_ = labels, np.sort(labels)

    def predict(self, X: Any) -> Any:
        votes = decisions(self._forecast.take(np.ravel(X)))
        return self._labels[
            votes.argmax(axis=1) if votes.ndim == 2 else (votes > 0.5).astype(np.intp)
        ]


class _ProbabilityReplay(_ClassifierReplay):
    def predict_proba(self, X: Any) -> Any:
        chances = self._forecast.values[np.ravel(X)]
        chances = np.column_stack([1 - chances, chances]) if chances.ndim == 1 else chances
        return chances[:, np.argsort(self._labels)]


class _ScoreReplay(_ClassifierReplay):
    def decision_function(self, X: Any) -> Any:
        forecast = self._forecast
        scores = forecast.ordering if forecast.margins is None else forecast.margins
        scores = np.nan_to_num(scores[np.ravel(X)])
        if scores.ndim == 2:
            return scores[:, np.argsort(self._labels)]
        return scores if self._labels[1] == self.classes_[1] else -scores


class _FullReplay(_ProbabilityReplay, _ScoreReplay):
    pass


def _replay_of_classifier(forecast: Forecast, labels: Any) -> _Replay:
    """Return a stand-in with only the model's own methods, since a scorer uses any it finds."""
    if forecast.scores is None:
        has_margins = forecast.margins is not None and not np.isnan(forecast.margins).any()
        return (_FullReplay if has_margins else _ProbabilityReplay)(forecast, labels)
    if np.isnan(forecast.scores).any():
        return _ClassifierReplay(forecast, labels)
    return _ScoreReplay(forecast, labels)


def is_scorer(value: object) -> bool:
    """Return whether the value is what ``make_scorer`` or ``get_scorer`` gives."""
    return callable(value) and not isinstance(value, type) and hasattr(value, "set_score_request")


@dataclass(frozen=True)
class Scorer(WithinFolds):
    """``scorer(estimator, X, y)``, higher when better. It sees the classes as ``labels``.

    With ``follows_event``, the user has named the event, which is then the positive class.
    ``centre`` is the mean response, and ``label`` a name in place of one that is taken.
    ``is_row_mean`` says that its score is the mean of what it gives each row alone.
    """

    scorer: Any
    follows_event: bool = False
    labels: tuple[Any, ...] = ()
    weighted: bool = False
    centre: float = 0.0
    label: str | None = None
    is_row_mean: bool = False
    threshold: float | None = None

    lowest, highest = -np.inf, np.inf

    def __post_init__(self) -> None:
        methods = self._arguments.response_methods
        object.__setattr__(self, "needs_chances", methods == ("predict_proba",))
        object.__setattr__(self, "needs_ordering", "predict" not in methods)

    @cached_property
    def _arguments(self) -> ScorerArguments:
        return ScorerArguments.of(self.scorer)

    @property
    def calls_classes(self) -> bool:
        return super().calls_classes and not self._arguments.is_for_regression

    def __str__(self) -> str:
        if self.label is not None:
            return self.label
        name = str(getattr(self._arguments.function, "__name__", "scorer")).strip("<>")
        settings = ", ".join(f"{key}={value}" for key, value in self._settings().items())
        sign = "" if self._arguments.greater_is_better else "neg_"
        return f"{sign}{name}({shorten(settings)})" if settings else sign + name

    def _settings(self) -> dict[str, Any]:
        """Return the single values that the scorer sets, where they are not the usual ones."""
        parameters = inspect.signature(self._arguments.function).parameters
        return {
            key: value
            for key, value in self._arguments.keywords.items()
            if np.isscalar(value) and not (key in parameters and parameters[key].default == value)
        }

    @property
    def title(self) -> str:
        return str(self)

    @property
    def is_users(self) -> bool:
        return True

    @property
    def scores_single_rows(self) -> bool:
        return self.is_row_mean

    def renamed(self, name: str) -> Metric:
        return replace(self, label=name)

    def for_study(
        self, family: Family, data: Dataset, mean_response: Callable[[], float]
    ) -> Metric:
        labels = self._labels_for(family, data)
        if self.needs_ordering and not labels:
            raise ModelError(
                f"The scorer {self} is for classes, and the response {data.roles.response!r} holds "
                "numbers. Use one of the named metrics, such as gini."
            )
        metric = replace(
            self, labels=labels, weighted=data.weighted, centre=float(data.response.mean())
        )
        least = np.flatnonzero(data.response <= np.unique(data.response)[:_TRIAL_OUTCOMES][-1])
        first_of_each = least[np.unique(data.response[least], return_index=True)[1]]
        rows = np.union1d(np.arange(min(len(data), _TRIAL_ROWS)), first_of_each)
        y = data.response[rows]
        try:
            metric._call(y, metric._sound_forecast(y), data.weight[rows])
        except Exception as error:
            fault = shorten(str(error), _LONGEST_FAULT)
            raise ModelError(
                f"The scorer {self} does not suit this study ({fault}). Use another, or one of the "
                "named metrics."
            ) from None
        return replace(metric, is_row_mean=metric._averages_rows(np.unique(y)))

    def _averages_rows(self, outcomes: Vector) -> bool:
        """Return whether some right and wrong predictions score the mean of their own scores."""
        probed = outcomes[:: -(-len(outcomes) // _PROBED_OUTCOMES)]
        y, predicted = probed[np.array(np.triu_indices(len(probed)))]
        forecast, weight = self._sound_forecast(predicted), np.ones(len(y))
        parts = [np.arange(len(y)), *np.arange(len(y))[:, None]]
        try:
            whole, *alone = (
                self._call(y[rows], forecast.take(rows), weight[rows]) for rows in parts
            )
        except Exception:
            return False
        return len(y) > 1 and bool(np.isclose(whole, np.mean(alone), rtol=1e-9, atol=0))

    def _labels_for(self, family: Family, data: Dataset) -> tuple[Any, ...]:
        """Return the label that the scorer is to see for each class; none, for numbers."""
        if not data.classes:
            is_flag = np.isin(data.response, (0, 1)).all()
            return (0, 1) if is_flag and (family.name == "binomial" or self.needs_ordering) else ()
        are_codes = all(label.lstrip("-").isdecimal() for label in data.classes)
        labels = tuple(map(int, data.classes)) if are_codes else data.classes
        keywords = self._arguments.keywords
        named = [keywords.get("pos_label"), *np.ravel(keywords.get("labels", ())).tolist()]
        if len(labels) > 2 or any(label in labels for label in named):
            return labels
        # Unless told otherwise, scikit-learn takes 1 as the positive class.
        return labels if are_codes and not self.follows_event else (0, 1)

    def _sound_forecast(self, y: Vector) -> Forecast:
        """Return predictions that vary and are in range: halfway from the mean to each outcome."""
        if (count := len(self.labels)) > 2:
            return Forecast((np.eye(count)[y.astype(np.intp)] + 1 / count) / 2)
        return Forecast((y + self.centre) / 2)

    def _call(self, y: Vector, forecast: Forecast, weight: Vector) -> float:
        """Return what the scorer says of a stand-in that repeats the forecast."""
        import sklearn

        replay, outcome = _Replay(forecast), y
        if self.labels and not self._scores_as_numbers(forecast):
            labels, forecast = np.array(self.labels), forecast.called_from(self.threshold)
            replay, outcome = _replay_of_classifier(forecast, labels), labels[y.astype(np.intp)]
        weights = {"sample_weight": weight} if self.weighted else {}
        with sklearn.config_context(enable_metadata_routing=False), caught_warnings():
            return float(self.scorer(replay, np.arange(len(y))[:, None], outcome, **weights))

    def _scores_as_numbers(self, forecast: Forecast) -> bool:
        """Return whether a regression's scorer meets a model that predicts only the mean."""
        is_mean = forecast.decided is None and forecast.values.ndim == 1
        return is_mean and self._arguments.is_for_regression

    @cached_property
    def _named_equal(self) -> Metric | None:
        """The named metric that computes the scorer's function, with its usual settings."""
        arguments = self._arguments
        function, keywords = arguments.function, arguments.keywords
        name, predicts = _NAMED_EQUALS.get(getattr(function, "__name__", ""), (None, None))
        if name is None or not function.__module__.startswith("sklearn.metrics."):
            return None
        is_usual = not self._settings() and all(map(np.isscalar, keywords.values()))
        labels = () if arguments.is_for_regression else (0, 1)
        suits = self.labels == labels and predicts == ("predict" in arguments.response_methods)
        return metric_named(name) if is_usual and suits else None

    def _named_score(self, y: Vector, forecast: Forecast, weight: Vector) -> float:
        """Return the score by a named metric; NaN where there is none, or the two may differ."""
        metric, values = self._named_equal, forecast.values
        if metric is None or forecast.scores is not None or not np.ptp(y):
            return np.nan
        # scikit-learn clips chances of nearly 0 and 1, and does not share out a vote of a half.
        if self.labels and not (np.abs(np.abs(values - 0.5) - 0.25) < 0.25 - ROUNDING).all():
            return np.nan
        observed = Observed(y, weight if self.weighted else None)
        decided = forecast.called_from(self.threshold).decided
        if isinstance(metric, Explained):
            metric = replace(metric, centre=np.average(y, weights=observed.weight))
        score = float(metric.finish(metric.of(observed, Forecast(values, decided))))
        return score if self._arguments.greater_is_better else -score

    def _try_score(self, y: Vector, forecast: Forecast, weight: Vector) -> float | Unavailable:
        """Return the score, or what the scorer did in its place."""
        if isfinite(score := self._named_score(y, forecast, weight)):
            return score
        try:
            score = self._call(y, forecast, weight)
        except Exception as error:
            message = shorten(str(error), _LONGEST_FAULT).rstrip(".")
            return Unavailable(f"the scorer raised {type(error).__name__}: {message}")
        if isnan(score) or score == np.inf:
            return Unavailable(f"the scorer returned {score}")
        return score

    def _can_score(self, y: Vector, weight: Vector) -> bool:
        """Return whether sound predictions get a score. They may not, if a class is lacking."""
        return not isinstance(self._try_score(y, self._sound_forecast(y), weight), Unavailable)

    def score(self, y: Vector, forecast: Forecast, weight: Vector) -> float | None:
        if not isinstance(score := self._try_score(y, forecast, weight), Unavailable):
            return score
        return np.nan if self._can_score(y, weight) else None

    def why_undefined(self, observed: Observed, forecast: Forecast) -> str:
        if not self.lacks_input(forecast):
            for rows, y, weight in observed.parts:
                if len(y) < self.fewest_rows:
                    continue
                score = self._try_score(y, forecast.take(rows), weight)
                if isinstance(score, Unavailable) and self._can_score(y, weight):
                    return f"on some of this model's predictions {score.reason}"
        return super().why_undefined(observed, forecast)

    def influences(
        self, y: Vector, forecast: Forecast, weight: Vector
    ) -> tuple[float, Vector] | None:
        """Return the score, with influences from leaving out each of a few runs of rows."""
        if (score := self.score(y, forecast, weight)) is None or not isfinite(score):
            return None
        if len(y) == 1:
            return score, np.zeros(1)
        count = min(_BUNDLES, len(y))
        ends, influence = -(-np.arange(count + 1) * len(y) // count), np.zeros(len(y))
        without = self._without_each(ends, score, y, forecast, weight)
        if (known := np.isfinite(without)).any():
            moves = np.where(known, without[known].mean() - without, 0)
            influence[ends[:-1]] = moves * np.sqrt(1 - 1 / count)
        return score, influence

    def _without_each(
        self, ends: Integers, score: float, y: Vector, forecast: Forecast, weight: Vector
    ) -> Vector:
        """Return what the ``score`` becomes without each run of rows between the ``ends``."""

        def scores_of(parts: Iterable[RowIndex]) -> Vector:
            scores = [self.score(y[rows], forecast.take(rows), weight[rows]) for rows in parts]
            return np.array(scores, dtype=np.float64)

        runs = list(starmap(slice, pairwise(ends)))
        if self.is_row_mean:  # The runs' own scores then say the same, from far fewer rows.
            shares = np.add.reduceat(weight, ends[:-1]) / weight.sum()
            parts = shares * scores_of(runs)
            if shares.max() <= 0.5 and np.isclose(parts.sum(), score, rtol=ROUNDING, atol=0):
                return np.asarray((score - parts) / (1 - shares))
        return scores_of(np.delete(np.arange(len(y)), run) for run in runs)
