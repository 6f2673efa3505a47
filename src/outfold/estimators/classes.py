"""Between a classifier's labels and the study's classes, of which it may have seen only some."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from outfold.arrays import Integers, Matrix, Vector
from outfold.errors import FitError, list_some


@dataclass(frozen=True, eq=False)
class Classifier:
    """A fitted classifier. Its ``labels`` are in its own order, and ``seen`` are their classes.

    With ``picks_likeliest``, its ``predict`` is known to give the label of highest probability.
    """

    estimator: Any
    labels: Any
    seen: Integers
    classes: int
    picks_likeliest: bool = False

    @classmethod
    def of(
        cls, estimator: Any, labels: Any, y: Vector, *, picks_likeliest: bool = False
    ) -> "Classifier":
        """Return the classifier that was fitted to ``labels[y]``. Each class has a label."""
        present = np.flatnonzero(np.bincount(y.astype(np.intp)))
        own_labels = np.sort(labels[present])
        if len(present) > 1:
            own_labels = np.asarray(getattr(estimator, "classes_", own_labels))
        seen = _positions(own_labels, labels)
        return cls(estimator, own_labels, seen, len(labels), picks_likeliest)

    def probabilities(self, X: Any) -> Matrix:
        """Return a column for every class of the study."""
        chances = np.zeros((X.shape[0] if hasattr(X, "shape") else len(X), self.classes))
        if len(self.seen) == 1:
            chances[:, self.seen] = 1
        elif hasattr(self.estimator, "predict_proba"):
            chances[:, self.seen] = self.estimator.predict_proba(X)
        else:
            chances[np.arange(len(chances)), self._predicted_classes(X)] = 1
        return chances

    def decide(self, X: Any, chances: Matrix) -> Vector:
        """Return the class that the classifier's own ``predict`` picks."""
        has_own_rule = hasattr(self.estimator, "predict_proba") and not self.picks_likeliest
        if has_own_rule and len(self.seen) > 1:
            return self._predicted_classes(X).astype(np.float64)
        return np.asarray(self.seen[chances[:, self.seen].argmax(axis=1)], dtype=np.float64)

    def _predicted_classes(self, X: Any) -> Integers:
        distinct, codes = np.unique(np.ravel(self.estimator.predict(X)), return_inverse=True)
        return np.asarray(self.seen[_positions(distinct, self.labels)][codes])


def _positions(labels: Any, known: Any) -> Integers:
    position_of = {label: position for position, label in enumerate(known.tolist())}
    # CatBoost gives some labels back as text.
    position_of = {str(label): position for label, position in position_of.items()} | position_of
    if unknown := [label for label in labels.tolist() if label not in position_of]:
        raise FitError(
            f"It gives the labels {list_some(unknown)}, and the response holds "
            f"{list_some(known.tolist())}. Fit it to the response's own labels."
        )
    return np.array([position_of[label] for label in labels.tolist()], dtype=np.intp)
