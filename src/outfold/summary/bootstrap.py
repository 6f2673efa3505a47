"""The bootstrap's estimates of error (Hastie, Tibshirani and Friedman, section 7.11)."""

from typing import Any

import numpy as np

from outfold.data.dataset import Dataset
from outfold.metrics.metric import Forecast, Metric, Observed
from outfold.models.given import fits_nothing
from outfold.study.scored import ScoredStudy
from outfold.summary.schema import BootstrapSummary, finite

_IN_RESAMPLE, _LEFT_OUT = 0.632, 0.368  # A row's chance of each, which tends to 1 - 1/e and 1/e.
_MOST_PAIRS = 2_000_000  # Bounds the work of scoring predictions against other rows' outcomes.
_MOST_RANKINGS = 200  # The same, for a metric that sorts all the rows at each pairing.
_LEAST_SHARE_OF_RESAMPLES = 0.9
"""The resamples in which a metric is undefined are the most overfitted, so few may be left out."""


def bootstrap_estimates(scored: ScoredStudy, index: int) -> BootstrapSummary | None:
    """Return the .632, .632+ and optimism-corrected estimates; None under other folds.

    Predictions that were given have none: nothing was fitted, so nothing can be corrected.
    """
    study, outcome, score = scored.study, scored.outcomes[index], scored.ranked.get(index)
    if (
        not study.folds.design.resamples
        or score is None
        or fits_nothing(study.learners[index])
        or (whole := outcome.fits[outcome.whole].on_all_rows) is None
    ):
        return None
    loss, left_out = study.setting.loss, score.mean
    apparent = float(outcome.fit_losses(loss)[0, -1])
    chance = _no_information(loss, study.data, whole)
    # Efron and Tibshirani (1997) keep the relative overfitting between 0 and 1.
    bounded = min(left_out, chance)
    overfitting = (bounded - apparent) / (chance - apparent) if bounded > apparent else 0.0
    point_632 = _LEFT_OUT * apparent + _IN_RESAMPLE * left_out
    plus = point_632 + (bounded - apparent) * _LEFT_OUT * _IN_RESAMPLE * overfitting / (
        1 - _LEFT_OUT * overfitting
    )
    return BootstrapSummary(
        point_632=_reported(loss, point_632),
        point_632_plus=_reported(loss, plus),
        optimism_corrected=optimism_corrected(scored, index, loss),
    )


def optimism_corrected(scored: ScoredStudy, index: int, metric: Metric) -> float | None:
    """Return the final fit's value on its own rows, less the resamples' mean optimism.

    A resample's optimism is how much better its fit does on the resample than on all the rows
    (Harrell, Lee and Mark, 1996). Returns None under other folds.
    """
    if not scored.study.folds.design.resamples or index not in scored.measured(metric).scores:
        return None
    train, overall = scored.outcomes[index].fit_losses(metric, is_loss=False)
    if fits_nothing(scored.study.learners[index]):
        return _reported(metric, float(train[-1]))
    with np.errstate(all="ignore"):
        optimism = (overall - train)[:-1]
        if (is_known := ~np.isnan(optimism)).mean() < _LEAST_SHARE_OF_RESAMPLES:
            return None
        return _reported(metric, float(train[-1] + optimism[is_known].mean()))


def _reported(metric: Metric, mean: float) -> float | None:
    """Return the figure for a mean, which a correction may have pushed out of its range."""
    if not np.isfinite(mean):
        return None
    return finite(metric.finish(min(max(mean, metric.lowest), metric.highest)))


def _no_information(loss: Metric, data: Dataset, forecast: Forecast) -> float:
    """Return the loss if outcomes and predictions were unrelated: over all pairs, or many."""
    size = len(data)
    if loss.needs_density:
        return np.inf
    order = np.random.default_rng(0).permutation(size)
    count = min(size, max(_MOST_PAIRS // size, 2), _MOST_RANKINGS if loss.within_folds else size)
    sums: Any = 0.0
    for shift in np.arange(count) * size // count:
        partners = np.empty(size, dtype=np.intp)
        partners[order] = np.roll(order, shift + size // count // 2)
        sums += loss.sums(
            Observed(data.response, data.weight * data.weight[partners]), forecast.take(partners)
        )[0]
    return float(loss.mean(np.asarray(sums)))
