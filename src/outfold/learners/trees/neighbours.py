"""``knn``: scikit-learn's nearest neighbours, with one search for a whole sweep of ``k``."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from outfold.base.arrays import Integers, Matrix
from outfold.data.dataset import Dataset
from outfold.engine.learner import Setting
from outfold.learners.external.inputs import Inputs, MatrixInputs
from outfold.learners.external.learner import FitInputs, Trained
from outfold.learners.trees.family_learner import FamilyLearner, as_trained, configure
from outfold.learners.trees.units import ColumnUnits
from outfold.options.checks import yes_or_no

_MOST_TREE_COLUMNS = 15  # With more, scikit-learn compares every pair of rows.
# Distances this close may be put in either order by rounding. Its square is that of doubles'.
_TIED = 1e-8


@dataclass(frozen=True, eq=False)
class NeighboursLearner(FamilyLearner):
    """``options`` are ``scale``, and the settings of ``KNeighborsRegressor`` or its classifier."""

    @property
    def title(self) -> str:
        return "knn()"

    @property
    def nested_option(self) -> str | None:
        return None if callable(self.options.get("weights")) else "n_neighbors"

    def unweighted_part(self) -> str | None:
        return self.title

    def check(self, data: Dataset, setting: Setting) -> None:
        super().check(data, setting)
        self._estimator(classifies=self.classifies)

    def learn_inputs(self, train: Dataset, setting: Setting) -> Inputs:
        return MatrixInputs.learn(self.formula, train, flags_once=True)

    def _estimator(self, *, classifies: bool) -> Any:
        from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

        options = dict(self.options)
        yes_or_no(options.pop("scale", True), "scale")
        estimator = KNeighborsClassifier() if classifies else KNeighborsRegressor()
        return configure(estimator, self.title, options)

    def _scalers(self, X: Matrix) -> list[Any]:
        """Return the steps that put the columns in the units that distances need."""
        from sklearn.preprocessing import FunctionTransformer, StandardScaler

        units, scalers = ColumnUnits.of(X), list[Any]()
        standardises = self.options.get("scale", True)
        if not units.suit_single_precision():
            if not standardises:  # One scale keeps the same neighbours.
                units = replace(units, scales=np.full_like(units.scales, units.scales.max()))
            scalers.append(FunctionTransformer(units))
        if standardises:
            scalers.append(StandardScaler())
        return [scaler.set_output(transform="default") for scaler in scalers]

    def train(self, training: FitInputs, inputs: Inputs) -> Trained:
        from sklearn.pipeline import make_pipeline

        # Neighbours take no weights, so they cannot have a share as two rows. They average it.
        classifies = self.classifies and not training.has_shares
        steps = make_pipeline(*self._scalers(training.X), self._estimator(classifies=classifies))
        steps.fit(training.X, training.y.astype(np.intp) if classifies else training.y)
        return as_trained(steps if len(steps) > 1 else steps[0], training, classifies=classifies)

    def train_nested(
        self, candidates: Sequence["NeighboursLearner"], training: FitInputs, inputs: Inputs
    ) -> list[Trained]:
        classifies = self.classifies and not training.has_shares
        counts = [knn._estimator(classifies=classifies).n_neighbors for knn in candidates]
        # From half of the rows on, scikit-learn searches in another way, which settles ties anew.
        if None in counts or max(counts) >= len(training) // 2:
            return [candidate.train(training, inputs) for candidate in candidates]
        fitted = self.train(training, inputs).estimator
        outcomes = training.y[:, None]
        if classifies:
            outcomes = 1.0 * (outcomes == np.arange(max(len(training.rows.classes), 2)))
        search, fits = partial(_Neighbours.of, fitted, max(counts) + 1), []
        for count in counts:
            estimator = copy.copy(fitted)
            if hasattr(fitted, "steps"):
                estimator.steps = [*fitted.steps[:-1], ("knn", copy.copy(fitted[-1]))]
            _searcher(estimator).set_params(n_neighbors=count)
            alone = as_trained(estimator, training, classifies=classifies)
            predict = partial(_average, alone, outcomes)
            fits.append(Trained(estimator, predict, shared_step=search))
        return fits


def _searcher(estimator: Any) -> Any:
    return estimator[-1] if hasattr(estimator, "steps") else estimator


@dataclass(frozen=True, eq=False)
class _Neighbours:
    """The ``nearest`` training rows to each row of ``X``, in order: (neighbours, rows)."""

    X: Matrix
    distances: Matrix
    nearest: Integers

    @classmethod
    def of(cls, estimator: Any, count: int, X: Matrix) -> "_Neighbours":
        scaled = estimator[:-1].transform(X) if hasattr(estimator, "steps") else X
        distances, nearest = _searcher(estimator).kneighbors(scaled, count)
        return cls(X, np.ascontiguousarray(distances.T), np.ascontiguousarray(nearest.T))


def _average(alone: Trained, outcomes: Matrix, neighbours: _Neighbours) -> Matrix:
    """Return what ``alone`` predicts, from the neighbours that a larger search found.

    Where its last neighbour ties with the next, only its own search says which of them it takes.
    """
    searcher, X = _searcher(alone.estimator), neighbours.X
    count = searcher.n_neighbors
    last, following = neighbours.distances[count - 1 : count + 1]
    is_tied = following - last <= _TIED * following
    if is_tied.any() and not _searches_row_by_row(searcher):
        return np.asarray(alone.predict(X))
    nearest = outcomes[neighbours.nearest[:count]]
    if searcher.weights == "distance":
        distances = neighbours.distances[:count, :, None]
        with np.errstate(divide="ignore"):  # Neighbours at no distance take all the weight.
            weights = np.where(distances[0] == 0, distances == 0, 1 / distances)
        means = (weights * nearest).sum(axis=0) / weights.sum(axis=0)
    else:
        means = nearest.mean(axis=0)
    if is_tied.any():
        distinct, copies = np.unique(X[is_tied], axis=0, return_inverse=True)
        means[is_tied] = alone.predict(distinct).reshape(len(distinct), -1)[copies]
    return np.asarray(means)


def _searches_row_by_row(searcher: Any) -> bool:
    """Return whether it searches a tree. Blocks of pairs settle a tie by the rows in the block."""
    if searcher.algorithm != "auto":
        return bool(searcher.algorithm != "brute")
    has_tree = searcher.effective_metric_ in ("euclidean", "manhattan", "chebyshev")
    return has_tree and searcher.n_features_in_ <= _MOST_TREE_COLUMNS
