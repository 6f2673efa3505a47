"""One partition's predictions under the fits of every split."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import TypeAlias, cast

import numpy as np

from outfold.arrays import Matrix, Vector, totals_by
from outfold.data.dataset import Dataset, Features
from outfold.engine.learner import Fitted, Remark
from outfold.folds.folds import Folds
from outfold.models.linear import LinearFit
from outfold.partitioned.fold_rules import FoldRule
from outfold.selection.inner import Chosen
from outfold.stats.loss import Loss
from outfold.stats.scores import HeldOut, Score
from outfold.terms.encoder import Encoded

SplitFits: TypeAlias = list[Fitted | str]
"""One model's fit on each split and then on all rows, or why it has none."""


def innermost(fitted: Fitted | str) -> Fitted:
    """Return the fit that makes the predictions."""
    assert isinstance(fitted, Fitted)
    return innermost(fitted.fitted) if isinstance(fitted, Chosen) else fitted


class Predictor:
    """Predicts some rows. Consecutive fits with one encoder share its columns."""

    def __init__(self, features: Features) -> None:
        self._features = features
        self._last: tuple[object, Encoded] | None = None

    def _encoded(self, fit: LinearFit) -> Encoded:
        if self._last is None or self._last[0] is not fit.encoder:
            self._last = fit.encoder, fit.encoder.encode(self._features)
        return self._last[1]

    def values(self, fitted: Fitted | str) -> Vector:
        """Return the fit's predictions."""
        if not len(self._features):
            return np.empty(0)
        if not isinstance(fit := innermost(fitted), LinearFit):
            return fit.predict(self._features).values
        encoded = self._encoded(fit)
        eta = fit.solution.predictor(encoded.design)
        with np.errstate(all="ignore"):
            return fit.mean(eta if encoded.offset is None else eta + encoded.offset)

    def remarks(self, fitted: Fitted | str) -> tuple[Remark, ...]:
        """Return what is unusual about those predictions."""
        if not (len(self._features) and isinstance(fit := innermost(fitted), LinearFit)):
            return ()
        return fit.remarks(self._encoded(fit).design, self._features, np.zeros(len(self._features)))


class HeldOutRows:
    """A partition's entries: its rows under each split that holds them out."""

    def __init__(self, data: Dataset, folds: Folds) -> None:
        held = [folds.held_out(split) for split in range(folds.count)]
        self.folds, self._size = folds, sum(map(len, held))
        self._predictors = [Predictor(data.features.take(rows)) for rows in held]
        self._entries = [
            folds.entries(s, rows)[0] if len(rows) else rows for s, rows in enumerate(held)
        ]

    def predicted(self, fits: SplitFits) -> Vector:
        """Return one model's prediction for each entry."""
        predicted = np.empty(self._size)
        for entries, predictor, fit in zip(self._entries, self._predictors, fits, strict=False):
            predicted[entries] = predictor.values(fit)
        return predicted

    def remarks(self, fits: SplitFits) -> list[Remark]:
        """Return what is unusual about them."""
        pairs = zip(self._predictors, fits, strict=False)
        return [remark for predictor, fit in pairs for remark in predictor.remarks(fit)]


def held_out_totals(
    data: Dataset, rule: FoldRule, models: Sequence[SplitFits], loss: Loss
) -> tuple[Vector, Matrix]:
    """Return each split's held-out weight, and each model's weighted loss in each split."""
    folds = rule.folds(data)
    held_out, entries = HeldOut(data, folds, loss), HeldOutRows(data, folds)
    with np.errstate(over="ignore"):
        losses = (held_out.weight * held_out.losses(entries.predicted(fits)) for fits in models)
        totals = [totals_by(folds.entry_splits, own, folds.count) for own in losses]
    return held_out.split_weights, np.array(totals)


def score_of(weights: Vector, totals: Vector, folds: Folds) -> Score:
    """Return the score, given each split's held-out weight and weighted loss."""
    # A score asks its rows only for their folds and the folds' weights.
    held_out = cast(HeldOut, SimpleNamespace(folds=folds, split_weights=weights))
    return Score(float(totals.sum() / weights.sum()), totals / weights, held_out)
