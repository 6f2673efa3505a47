"""Between a classifier's labels and the study's classes, of which it may have seen only some."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from outfold.arrays import Integers, Matrix, Vector
from outfold.errors import FitError, list_some
from outfold.estimators.parts import will_offer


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
        chances = np.zeros((_row_count(X), self.classes))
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

    def scores(self, X: Any) -> Vector | None:
        """Return ``decision_function`` for the event, or for every class of the study.

        Returns None if there are probabilities, and NaN if the classifier gives only labels.
        """
        if will_offer(self.estimator, "predict_proba"):
            return None
        scores = np.full((_row_count(X), self.classes), -np.inf)
        if len(self.seen) == 1:
            scores[:, self.seen] = np.inf
        elif not hasattr(self.estimator, "decision_function"):
            scores[:] = np.nan
        else:
            given = np.asarray(self.estimator.decision_function(X)).reshape(len(scores), -1)
            if given.shape[1] == 1:  # Of two labels, it scores only the later.
                given = np.column_stack([-given, given])
            by_pairs = getattr(self.estimator, "decision_function_shape", None) == "ovo"
            has_each_label = given.shape[1] == len(self.seen) and not (
                by_pairs and len(self.seen) > 2
            )
            scores[:, self.seen] = given if has_each_label else np.nan
        return scores if self.classes > 2 else scores[:, 1]

    def _predicted_classes(self, X: Any) -> Integers:
        distinct, codes = np.unique(np.ravel(self.estimator.predict(X)), return_inverse=True)
        return np.asarray(self.seen[_positions(distinct, self.labels)][codes])


def _row_count(X: Any) -> int:
    return int(X.shape[0] if hasattr(X, "shape") else len(X))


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
