"""Why a model has no value of the loss or of another metric, or one that says nothing."""

from outfold.stats.metric import Metric
from outfold.stats.units import Entries
from outfold.study.metrics import default_ranking
from outfold.study.schema import Note
from outfold.study.scored import Scored


def why_undefined(scored: Scored, index: int, metric: Metric) -> str:
    """Return why a candidate has no value of a metric."""
    study, outcome = scored.study, scored.outcomes[index]
    if not outcome.is_complete:
        split, cause = next(iter(outcome.failures.items()))
        return f"{study.folds.describe(split)} failed: {cause.rstrip('.')}"
    entries = Entries(study.rows.sample, study.folds)
    forecast = scored.predictions[index].held_out(entries.data, entries.folds)
    return metric.why_undefined(entries.observed, forecast)


def unranked_notes(scored: Scored) -> list[Note]:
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


def tied_notes(scored: Scored) -> list[Note]:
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
