"""The held-out rows that a model held impossible, and so made its loss infinite."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from outfold.arrays import Matrix
from outfold.stats.loss import Loss
from outfold.stats.metric import Metric, Observed
from outfold.stats.scores import lowest
from outfold.stats.units import Entries, Source
from outfold.study.metrics import row_loss
from outfold.study.schema import ImpossibleRows
from outfold.study.scored import Scored

_FEW, _STRAY_SHARE = 6, 0.05


@dataclass(frozen=True, eq=False)
class _Found:
    """The impossible rows' count, a few of them, and each model's sums where none was certain."""

    count: int
    few: list[int]
    elsewhere: Matrix

    def __add__(self, other: "_Found") -> "_Found":
        few = sorted(self.few + other.few)[:_FEW]
        return _Found(self.count + other.count, few, self.elsewhere + other.elsewhere)


def impossible_rows(scored: Scored) -> ImpossibleRows | None:
    """Return the rows behind the infinite losses; None unless they are a stray few.

    Where they are many, the model is plainly wrong, and the other rows are no fair test of it.
    """
    study, indices = scored.study, list(scored.scores)
    if not (infinite := [index for index in indices if index not in scored.ranked]):
        return None
    metric = study.setting.loss
    by_row = metric if isinstance(metric, Loss) else row_loss(metric, study.family, study.data)
    sources = [scored.predictions[index] for index in indices]
    found: _Found = scored.reader.reduce(scored.columns(indices), _find, metric, by_row, sources)
    if not 0 < found.count <= max(_FEW, _STRAY_SHARE * study.rows.size):
        return None
    means = np.nan_to_num(metric.mean(found.elsewhere), nan=np.inf, posinf=np.inf)
    best = study.candidates[indices[lowest(means)]].name if np.isfinite(means).any() else None
    return ImpossibleRows(
        models=[study.candidates[index].name for index in infinite],
        rows=found.count,
        few=found.few,
        best_elsewhere=best,
    )


def _find(entries: Entries, metric: Metric, by_row: Loss, sources: Sequence[Source]) -> _Found:
    data, folds, observed = entries.data, entries.folds, entries.observed
    forecasts = [source.held_out(data, folds) for source in sources]
    possible = np.ones(len(observed.values), dtype=bool)
    certain = ~possible
    with np.errstate(all="ignore"):
        for forecast in forecasts:
            possible &= np.isfinite(by_row.losses(observed.values, forecast))
            certain |= by_row.certain_rows(observed.values, forecast)
        kept = np.flatnonzero(~certain)
        rest = Observed(
            observed.values[kept], None if observed.weight is None else observed.weight[kept]
        )
        sums = [metric.sums(rest, forecast.take(kept))[0] for forecast in forecasts]
    rows = np.unique(data.features.rows[folds.entry_rows[~possible]])
    return _Found(len(rows), rows[:_FEW].tolist(), np.array(sums))
