"""Why a model's score is missing or infinite, and the held-out rows that made it so."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from outfold.base.arrays import Matrix
from outfold.base.errors import Note
from outfold.inference.sums import Entries, ForecastSource
from outfold.metrics.loss import Loss, lowest
from outfold.metrics.metric import Metric, Observed
from outfold.study.scored import ScoredStudy
from outfold.study.settle import default_ranking, row_loss
from outfold.summary.schema import ImpossibleRows

_FEW, _STRAY_SHARE = 6, 0.05


def why_undefined(scored: ScoredStudy, index: int, metric: Metric) -> str:
    """Return why a candidate has no value of a metric."""
    study, outcome = scored.study, scored.outcomes[index]
    if not outcome.is_complete:
        split, cause = next(iter(outcome.failures.items()))
        return f"{study.folds.describe(split)} failed: {cause.rstrip('.')}"
    entries = Entries(study.rows.sample, study.folds)
    forecast = scored.predictions[index].held_out(entries.data, entries.folds)
    return metric.why_undefined(entries.observed, forecast)


def unranked_notes(scored: ScoredStudy) -> list[Note]:
    """Return a note for each model that was fitted in every fold, and yet has no loss."""
    loss, notes = scored.study.setting.loss, []
    for index in scored.predictions:
        if index not in scored.scores:
            message = (
                f"It is not ranked, since it has no {loss.title}: "
                f"{why_undefined(scored, index, loss)}. To compare it, use another --loss."
            )
            model = scored.study.candidates[index].name
            notes.append(Note(code="no_loss", message=message, model=model))
    return notes


def tied_notes(scored: ScoredStudy) -> list[Note]:
    """Return a note for each model whose predictors vary only between the sites or periods."""
    study, notes = scored.study, list[Note]()
    ranking = default_ranking(study.family, study.data)
    if ranking is None or study.folds.names is None or not study.rows.in_memory:
        return notes
    for index in scored.measured(ranking).scores:
        forecast = scored.outcomes[index].forecast
        if not scored.columns([index]) or forecast.common_scale is not None:
            continue
        if scored.reader.entries.observed.is_flat_within_parts(forecast.ordering):
            message = (
                f"Its {ranking.title} is that of chance, since it compares rows within a fold, and "
                "each fold gets one prediction. Judge this model by a loss, such as the deviance."
            )
            notes.append(
                Note(code="tied_in_folds", message=message, model=study.candidates[index].name)
            )
    return notes


@dataclass(frozen=True, eq=False)
class _Found:
    """The impossible rows' count, a few of them, and each model's sums where none was certain."""

    count: int
    few: list[int]
    elsewhere: Matrix

    def __add__(self, other: "_Found") -> "_Found":
        few = sorted(self.few + other.few)[:_FEW]
        return _Found(self.count + other.count, few, self.elsewhere + other.elsewhere)


def impossible_rows(scored: ScoredStudy) -> ImpossibleRows | None:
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


def _find(
    entries: Entries, metric: Metric, by_row: Loss, sources: Sequence[ForecastSource]
) -> _Found:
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
