"""What a study's design means for its intervals and its comparisons."""

import numpy as np

from outfold.data.dataset import Dataset
from outfold.engine.scoring import is_tabled
from outfold.folds.scheme import SamplingUnits
from outfold.inference.entries import design_of, unit_of
from outfold.inference.methods import IntervalMethod, choose_method
from outfold.inference.model_error import Sampling
from outfold.metrics.loss import Loss
from outfold.metrics.metric import Metric
from outfold.study.study import Study


def sampling_of(study: Study, metric: Metric) -> Sampling | None:
    """Return how a metric's intervals are to be made; None if inference is off."""
    data, folds, options = study.data, study.folds, study.options
    design, overlap, floor = design_of(folds, data), 0.0, 0.0
    if (method := choose_method(options.interval, design)) is None:
        return None
    if method.repeats and metric is not study.setting.loss:
        method = IntervalMethod("hall")
    if design.overlaps_freely:
        trained = sum(len(folds.train(split)) for split in range(folds.count))
        overlap = len(folds.entry_rows) / trained
    if isinstance(metric, Loss) and metric.kind in ("mse", "rmse", "mae", "pinball"):
        # Losses that differ by less than the response's rounding are the same. 64 rows show it.
        rounding = 1e-13 * float(np.abs(data.response[:: len(data) // 64 + 1]).mean())
        floor = rounding if metric.quantile else rounding * rounding
    is_corrected_t = options.paired == "corrected_t"
    return Sampling(
        design,
        method,
        metric,
        options.level,
        folds.repeats,
        unit_of(folds, data),
        overlap,
        floor,
        is_corrected_t,
        _event_count(data) if metric.within_folds and study.rows.can_score(metric) else 0,
    )


def _event_count(data: Dataset) -> int:
    """Return the number of rows with a positive response, or of the rarest class."""
    if data.classes:
        return int(np.bincount(data.response.astype(np.intp)).min())
    return int(np.count_nonzero(data.response))


def compares_by_coarse_folds(study: Study) -> bool:
    """Return whether the folds are too small, or too many, to show how differences vary."""
    folds = study.folds
    if not (folds.exhaustive and study.rows.can_refit):
        return False
    if folds.design.leaves_one_out or not (
        is_tabled(folds) or study.options.paired == "corrected_t"
    ):
        return True
    count = folds.count // folds.repeats
    return count > 10 and 2 * count > SamplingUnits.of(study.data).count
