"""scikit-learn's histogram boosters, with the same trees from less work.

scikit-learn 1.9 sorts a weighted column once for each of its 254 bin edges, and scores the training
rows in every round when it stops early. These subclasses sort once and skip that score. They also
keep the training rows' predictions, which the fit has anyway. If a release renames a method that
is overridden here, its own is used.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from sklearn import ensemble
from threadpoolctl import ThreadpoolController

from outfold.base.arrays import Matrix, Vector


@cache
def openmp_runtimes() -> list[Any]:
    """Return a controller of each OpenMP runtime that is loaded, scikit-learn's among them."""
    return list(ThreadpoolController().select(user_api="openmp").lib_controllers)


@contextmanager
def one_openmp_thread() -> Iterator[None]:
    """Keep OpenMP on the calling thread. The limit holds for that thread alone."""
    counts = [(runtime, runtime.num_threads) for runtime in openmp_runtimes()]
    for runtime, _ in counts:
        runtime.set_num_threads(1)
    try:
        yield
    finally:
        for runtime, count in counts:
            runtime.set_num_threads(count)


def weighted_edges(column: Vector, weight: Vector, bins: int) -> Vector | None:
    """Return the distinct weighted quantiles that part a column into ``bins``.

    Where a quantile falls exactly between two rows, it is their midpoint. A column with no more
    distinct values than bins gives None: its edges do not depend on the weights.
    """
    usable = ~np.isnan(column) & (weight != 0)
    column, weight = column[usable], weight[usable]
    order = np.argsort(column)
    column, weight = column[order], weight[order]
    if np.count_nonzero(np.diff(column)) < bins:
        return None
    # scikit-learn sorts twice, and the order of ties settles the last bit of these sums.
    below = np.cumsum(weight[np.argsort(column)])
    targets = np.linspace(0, 100, bins + 1)[1:-1] / 100 * below[-1]
    at = np.minimum(np.searchsorted(below, targets), len(column) - 1)
    following = np.minimum(at + 1, len(column) - 1)
    is_inside = below[at] - targets > np.finfo(np.float64).eps
    return np.unique(np.where(is_inside, column[at], (column[at] + column[following]) / 2))


class _Quicker:
    """``best_margins`` holds the fitted and then the watched rows' margins at the best round."""

    best_margins: list[Matrix] | None = None
    _bin_mapper: Any
    _loss: Any
    _should_stop: Any
    train_score_: Any
    validation_score_: Any

    def _bin_data(self, X: Matrix, *weights: Any, is_training_data: bool) -> Any:
        mapper, weight = self._bin_mapper, weights[0] if weights else None
        # Above this many rows it draws a weighted sample, which is quick.
        if not is_training_data or weight is None or len(X) > mapper.subsample:
            return super()._bin_data(X, *weights, is_training_data=is_training_data)  # type: ignore[misc]
        mapper.fit(X)
        for at in range(X.shape[1]):
            if mapper.is_categorical_[at]:
                continue
            if (edges := weighted_edges(X[:, at], weight, mapper.n_bins - 1)) is not None:
                mapper.bin_thresholds_[at], mapper.n_bins_non_missing_[at] = edges, len(edges) + 1
        return mapper.transform(X)

    def _check_early_stopping_loss(self, **state: Any) -> bool:
        margins, watched = state["raw_predictions"], state["raw_predictions_val"]
        if watched is None:
            self.best_margins = [margins]  # Later rounds add to it in place.
            return False
        weight = state["sample_weight_val"]
        score = -self._loss(state["y_val"], watched, sample_weight=weight, n_threads=1)
        if len(self.validation_score_) == 1 or score > max(self.validation_score_[1:] or [np.inf]):
            self.best_margins = [margins.copy(), watched.copy()]
        self.validation_score_.append(score)
        return bool(self._should_stop(self.validation_score_))

    def _raw_predict(self, *arguments: Any, **keywords: Any) -> Any:
        with one_openmp_thread():
            return super()._raw_predict(*arguments, **keywords)  # type: ignore[misc]


class HistGradientBoostingRegressor(_Quicker, ensemble.HistGradientBoostingRegressor):  # type: ignore[misc]
    """scikit-learn's regressor of the same name."""


class HistGradientBoostingClassifier(_Quicker, ensemble.HistGradientBoostingClassifier):  # type: ignore[misc]
    """scikit-learn's classifier of the same name."""
