"""The bootstrap's other estimates of error, from Hastie, Tibshirani and Friedman, section 7.11."""

from typing import Any

import numpy as np

from outfold.data.dataset import Dataset
from outfold.stats.metric import Forecast, Metric, Observed
from outfold.study.schema import BootstrapSummary, finite
from outfold.study.scored import Scored

_PAIRS = 2_000_000


def bootstrap_estimates(scored: Scored, index: int) -> BootstrapSummary | None:
    """Return the .632, .632+ and optimism-corrected estimates; None under other folds."""
    study, outcome, score = scored.study, scored.outcomes[index], scored.ranked.get(index)
    if (
        study.folds.kind != "bootstrap"
        or score is None
        or (whole := outcome.fits[outcome.whole].on_all_rows) is None
    ):
        return None
    loss, left_out = study.setting.loss, score.mean
    train, overall = outcome.fit_losses(loss)
    apparent, chance = float(train[-1]), _no_information(loss, study.data, whole)
    # Efron and Tibshirani (1997) keep the relative overfitting between 0 and 1.
    bounded = min(left_out, chance)
    overfitting = (bounded - apparent) / (chance - apparent) if bounded > apparent else 0.0
    point_632 = 0.368 * apparent + 0.632 * left_out
    plus = point_632 + (bounded - apparent) * 0.368 * 0.632 * overfitting / (
        1 - 0.368 * overfitting
    )
    optimism = (overall - train)[:-1]
    corrected = apparent + float(optimism[~np.isnan(optimism)].mean())
    values = [finite(loss.finish(max(mean, loss.lowest))) for mean in (point_632, plus, corrected)]
    return BootstrapSummary(
        point_632=values[0], point_632_plus=values[1], optimism_corrected=values[2]
    )


def _no_information(loss: Metric, data: Dataset, forecast: Forecast) -> float:
    """Return the loss if outcomes and predictions were unrelated: over all pairs, or many."""
    size = len(data)
    if loss.needs_density:
        return np.inf
    order = np.random.default_rng(0).permutation(size)
    count = min(size, max(_PAIRS // size, 2), 200 if loss.within_folds else size)
    sums: Any = 0.0
    for shift in np.arange(count) * size // count:
        partners = np.empty(size, dtype=np.intp)
        partners[order] = np.roll(order, shift + size // count // 2)
        sums += loss.sums(
            Observed(data.response, data.weight * data.weight[partners]), forecast.take(partners)
        )[0]
    return float(loss.mean(np.asarray(sums)))
