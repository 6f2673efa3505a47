"""scikit-learn's histogram boosters, with the same trees from less work.

scikit-learn 1.9 sorts a weighted column once for each of its 254 bin edges, and scores the training
rows in every round when it stops early. These subclasses sort once and skip that score. They also
keep the training rows' predictions, which the fit has anyway.

That takes private names, all of which are in ``_Quicker``. If a release changes them,
``internals_are_known`` finds out, and ``new_booster`` gives scikit-learn's own classes instead.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import is_classifier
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
    rank = np.minimum(np.searchsorted(below, targets), len(column) - 1)
    following = np.minimum(rank + 1, len(column) - 1)
    is_inside = below[rank] - targets > np.finfo(np.float64).eps
    return np.unique(np.where(is_inside, column[rank], (column[rank] + column[following]) / 2))


class _Quicker:
    """``margins`` has, by round, those of the fitted and then the watched rows.

    They are kept at the best round or, with no rows to watch, at the ``margin_rounds``.
    """

    margin_rounds: Collection[int] = ()
    margins: dict[int, Matrix]
    _baseline_prediction: Any
    _bin_mapper: Any
    _loss: Any
    _predictors: list[Any]
    _should_stop: Any
    train_score_: Any
    validation_score_: Any
    verbose: int

    def keep_rounds(self, rounds: int) -> None:
        """Drop the trees of later rounds. A shallow copy keeps its own."""
        self._predictors = self._predictors[:rounds]

    def rescale_margins(self, factor: float, shift: float) -> None:
        """Make a fitted regressor's margins ``factor * margin + shift``."""
        self._baseline_prediction = self._baseline_prediction * factor + shift
        if factor != 1:
            for (tree,) in self._predictors:
                tree.nodes["value"] *= factor

    def take_means(self) -> dict[int, Matrix]:
        """Return the means or probabilities at the ``margins``, and let those go."""
        by_round = vars(self).pop("margins", {}).items()
        if is_classifier(self):
            return {rounds: self._loss.predict_proba(margins) for rounds, margins in by_round}
        return {rounds: self._loss.link.inverse(margins.ravel()) for rounds, margins in by_round}

    def _bin_data(self, X: Matrix, *weights: Any, is_training_data: bool) -> Any:
        mapper, weight = self._bin_mapper, weights[0] if weights else None
        # Above this many rows it draws a weighted sample, which is quick.
        if not is_training_data or weight is None or len(X) > mapper.subsample:
            return super()._bin_data(X, *weights, is_training_data=is_training_data)  # type: ignore[misc]
        mapper.fit(X)
        for column in range(X.shape[1]):
            if mapper.is_categorical_[column]:
                continue
            if (edges := weighted_edges(X[:, column], weight, mapper.n_bins - 1)) is not None:
                mapper.bin_thresholds_[column], mapper.n_bins_non_missing_[column] = (
                    edges,
                    len(edges) + 1,
                )
        return mapper.transform(X)

    def _check_early_stopping_loss(self, **state: Any) -> bool:
        margins, watched = state["raw_predictions"], state["raw_predictions_val"]
        rounds = len(self._predictors)
        if self.verbose > 1:  # It then prints the training rows' score.
            self.train_score_.append(
                -self._loss(state["y_train"], margins, state["sample_weight_train"])
            )
        if watched is None:
            if rounds in self.margin_rounds:
                vars(self).setdefault("margins", {})[rounds] = margins.copy()
            return False
        weight = state["sample_weight_val"]
        score = -self._loss(state["y_val"], watched, sample_weight=weight, n_threads=1)
        if rounds == 1 or score > max(self.validation_score_[1:] or [np.inf]):
            self.margins = {rounds: np.concatenate([margins, watched])}
        self.validation_score_.append(score)
        return bool(self._should_stop(self.validation_score_))

    def _raw_predict(self, *arguments: Any, **keywords: Any) -> Any:
        with one_openmp_thread():
            return super()._raw_predict(*arguments, **keywords)  # type: ignore[misc]


class HistGradientBoostingRegressor(_Quicker, ensemble.HistGradientBoostingRegressor):  # type: ignore[misc]
    """scikit-learn's regressor of the same name."""


class HistGradientBoostingClassifier(_Quicker, ensemble.HistGradientBoostingClassifier):  # type: ignore[misc]
    """scikit-learn's classifier of the same name."""


@cache
def internals_are_known() -> bool:
    """Return whether every private name above still works, by using each in a fit of four rows."""
    X, y, weight = np.arange(4.0)[:, None], np.arange(4.0), np.ones(4)
    booster = HistGradientBoostingRegressor(
        max_iter=1, max_bins=2, early_stopping=True, validation_fraction=None, random_state=0
    )
    try:
        with one_openmp_thread():
            booster.fit(X, y, weight, X_val=X, y_val=y)
        booster.keep_rounds(1)
        booster.rescale_margins(2.0, 1.0)
        booster.take_means()
        return bool(np.allclose(booster.predict(X), 2 * y.mean() + 1))
    except (AttributeError, KeyError, TypeError):
        return False


def new_booster(*, classifies: bool) -> Any:
    """Return an unfitted booster: one of these subclasses if they work, or scikit-learn's own."""
    if internals_are_known():
        return HistGradientBoostingClassifier() if classifies else HistGradientBoostingRegressor()
    if classifies:
        return ensemble.HistGradientBoostingClassifier()
    return ensemble.HistGradientBoostingRegressor()
