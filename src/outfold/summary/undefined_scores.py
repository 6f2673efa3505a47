"""Why a model's score is missing or infinite, and the held-out rows that made it so."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from outfold.base.arrays import Integers, Matrix
from outfold.base.errors import Note, counted, list_some
from outfold.data.names import quote_name
from outfold.data.row_names import describe_rows
from outfold.engine.learner import within
from outfold.inference.entries import Entries, ForecastSource
from outfold.metrics.loss import Loss, lowest
from outfold.metrics.metric import Metric
from outfold.models.given import GivenLearner
from outfold.study.scored import ScoredStudy
from outfold.study.settle import default_ranking, row_loss
from outfold.study.study import Study
from outfold.summary.schema import ImpossibleRows
from outfold.summary.separation import why_certain

_MOST_NAMED = 6  # Rows kept to name: a message lists five, and shows that there are more.
_STRAY_SHARE = 0.05  # Of the rows. If more are impossible, they are no accident.
_MOST_FOLDS_NAMED = 5  # In one note.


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


def metric_notes(scored: ScoredStudy) -> list[Note]:
    """Return notes on the folds and models that lack a metric which compares rows."""
    setting = scored.study.setting
    asked = [setting.loss, *setting.metrics]
    notes = [
        note for metric in asked if metric.within_folds for note in _undefined_folds(scored, metric)
    ]
    return notes + _missing_ranking(scored, asked)


def _undefined_folds(scored: ScoredStudy, metric: Metric) -> list[Note]:
    """Return a note if a metric is undefined in some folds, but not in all."""
    sums = next(iter(scored.measured(metric).sums.values()), np.ones((1, 1)))
    undefined = np.flatnonzero(sums[:, -1] == 0).tolist()
    if not 0 < len(undefined) < len(sums):
        return []
    where = ", ".join(map(scored.study.folds.describe, undefined[:_MOST_FOLDS_NAMED]))
    if len(undefined) > _MOST_FOLDS_NAMED:
        where += ", ..."
    message = (
        f"The {metric.title} is undefined in {where}, since a fold needs at least two rows, and "
        "both classes or a response above zero. The figure shown averages the other folds."
    )
    return [Note(code="undefined_in_folds", message=message)]


def _missing_ranking(scored: ScoredStudy, asked: Sequence[Metric]) -> list[Note]:
    """Return a note if some models lack the AUC or Gini that is reported unasked."""
    study = scored.study
    if (ranking := default_ranking(study.family, study.data)) is None or not scored.scores:
        return []
    measured = scored.measured(ranking)
    if not measured.scores and str(ranking) not in map(str, asked):
        message = (
            f"There is no {ranking.title}: it compares rows within a fold, and these folds hold "
            "too few. Use --folds 10 to get it."
        )
    elif len(measured.sums) < len(scored.predictions):
        message = (
            f"Only the best {counted(len(measured.sums), 'model')} have a Gini or AUC, since it is "
            "slow to compute for many models. Compare fewer models to get it for all."
        )
    else:
        return []
    return [Note(code="no_ranking", message=message, detail=True)]


def tied_notes(scored: ScoredStudy) -> list[Note]:
    """Return a note for each model whose predictors vary only between the sites or periods."""
    study, notes = scored.study, list[Note]()
    ranking = default_ranking(study.family, study.data)
    if ranking is None or study.folds.names is None or not study.rows.can_score(ranking):
        return notes
    for index in scored.measured(ranking).scores:
        forecast = scored.outcomes[index].forecast
        if not scored.columns([index]) or forecast.common_scale is not None:
            continue
        if scored.reader.entries.observed.is_flat_within_parts(forecast.ordering):
            message = (
                f"Its {ranking.title} is no better than chance, since that compares rows within a "
                "fold, and this model predicts the same for all of them. Judge this model by a "
                "loss, such as the deviance."
            )
            notes.append(
                Note(code="tied_in_folds", message=message, model=study.candidates[index].name)
            )
    return notes


def infinite_notes(scored: ScoredStudy) -> list[Note]:
    """Return a note for each infinite loss, and one that compares all models on the other rows."""
    study, loss = scored.study, scored.study.setting.loss
    if not (infinite := [index for index in scored.scores if index not in scored.ranked]):
        return []
    if study.rows.keeps_predictions and isinstance(loss, Loss):
        causes = _name_impossible_rows(scored, infinite, loss)
        comparison = _losses_elsewhere(scored, loss)
    else:
        cause = "an outcome occurred that it predicted to be impossible."
        causes = {index: f"{cause} {_keeping_in_range(study, index)}" for index in infinite}
        comparison = []
    notes = [
        Note(
            code="infinite_loss",
            message=f"Its loss is infinite, so it ranks last: {causes[index]}",
            model=study.candidates[index].name,
        )
        for index in infinite
    ]
    return notes + comparison


def _name_impossible_rows(scored: ScoredStudy, indices: list[int], loss: Loss) -> dict[int, str]:
    """Return which rows' outcomes each model ruled out, and the remedy.

    The points of a sweep that have the same remedy get the same words, which are then shown once.
    """
    study = scored.study
    alike: dict[tuple[str, str], dict[int, Integers]] = defaultdict(dict)
    for index in indices:
        outcome = scored.outcomes[index]
        losses = loss.losses(scored.reader.entries.observed.values, outcome.forecast)
        rows = np.unique(study.data.features.rows[study.folds.entry_rows[~np.isfinite(losses)]])
        remedy = (
            _unseen_classes(study, rows)
            or why_certain(study, index, outcome, rows)
            or _keeping_in_range(study, index)
        )
        alike[study.candidates[index].parent, remedy][index] = rows
    causes: dict[int, str] = {}
    for (_, remedy), rows_of in alike.items():
        named = describe_rows(np.unique(np.concatenate([*rows_of.values()])), index=study.index)
        under = "at least one model of its sweep" if len(rows_of) > 1 else "its prediction"
        cause = f"the outcome of {named} was impossible under {under}. {remedy}"
        causes |= dict.fromkeys(rows_of, cause)
    return causes


def _unseen_classes(study: Study, rows: Integers) -> str:
    """Return the cause and remedy if each of the rows has a class that some training set lacks."""
    data, folds = study.data, study.folds
    if data.kind.predicts_one_number:
        return ""
    codes = data.response.astype(np.intp)
    missed = np.unique(codes[np.isin(data.features.rows, rows)])
    always_seen = missed
    for split in range(folds.count):
        always_seen = np.intersect1d(always_seen, codes[folds.train(split)])
    if len(always_seen):
        return ""
    return (
        f"A training set had no row of {list_some(data.classes[code] for code in missed)}. Merge "
        "rare classes, or use --loss brier."
    )


def _keeping_in_range(study: Study, index: int) -> str:
    """Return the remedy for a model whose predictions ruled out what happened."""
    parts = within(study.candidates[index].learner)
    columns = [quote_name(part.column) for part in parts if isinstance(part, GivenLearner)]
    if not columns and study.data.classes:
        return "Wrap it in calibrate(), or use --loss brier, which is always finite."
    if not columns and study.family.default_link != "identity":
        return "Wrap it in calibrate(), or use a model whose predictions stay in range."
    if not columns:
        return "Use a model whose predictions stay in range."
    conditions = [f"{column} > 0" for column in columns]
    if study.family.name == "binomial":
        conditions += [f"{column} < 1" for column in columns]
    return (
        "Correct the given values, or compare the models on the other rows with "
        f"--where '{' & '.join(conditions)}'."
    )


def _losses_elsewhere(scored: ScoredStudy, loss: Loss) -> list[Note]:
    """Return a note with each model's loss on the rows of which no model was certain."""
    study, observed = scored.study, scored.reader.entries.observed
    forecasts = {
        study.candidates[index].name: scored.outcomes[index].forecast for index in scored.scores
    }
    certain = np.any(
        [loss.certain_rows(observed.values, forecast) for forecast in forecasts.values()], axis=0
    )
    # Repeats score a row several times. It is set aside whole, and counted once.
    entry_rows = study.folds.entry_rows
    kept = np.flatnonzero(~np.isin(entry_rows, entry_rows[certain]))
    if not len(kept):
        return []
    rest = observed.take(kept)
    means = {
        name: loss.finish(loss.of(rest, forecast.take(kept)))
        for name, forecast in forecasts.items()
    }
    listed = ", ".join(f"{name} {means[name]:.6g}" for name in sorted(means, key=means.__getitem__))
    rows = counted(len(np.unique(entry_rows[kept])), "row")
    message = f"Losses on the other {rows}, where no model was certain: {listed}."
    return [Note(code="other_rows", message=message)]


@dataclass(frozen=True, eq=False)
class _ImpossibleTally:
    """The impossible rows' count, a few of them, and each model's sums where none was certain."""

    count: int
    few: list[int]
    elsewhere: Matrix

    def __add__(self, other: "_ImpossibleTally") -> "_ImpossibleTally":
        few = sorted(self.few + other.few)[:_MOST_NAMED]
        return _ImpossibleTally(self.count + other.count, few, self.elsewhere + other.elsewhere)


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
    tally: _ImpossibleTally = scored.reader.reduce(
        scored.columns(indices), _tally_impossible, metric, by_row, sources
    )
    if not 0 < tally.count <= max(_MOST_NAMED, _STRAY_SHARE * study.rows.size):
        return None
    means = np.nan_to_num(metric.mean(tally.elsewhere), nan=np.inf, posinf=np.inf)
    best = study.candidates[indices[lowest(means)]].name if np.isfinite(means).any() else None
    impossible = ImpossibleRows(
        models=[study.candidates[index].name for index in infinite],
        rows=tally.count,
        few=tally.few,
        best_elsewhere=best,
    )
    if study.index is not None:
        impossible["few_labels"] = study.index.describe(tally.few)
    return impossible


def _tally_impossible(
    entries: Entries, metric: Metric, by_row: Loss, sources: Sequence[ForecastSource]
) -> _ImpossibleTally:
    data, folds, observed = entries.data, entries.folds, entries.observed
    forecasts = [source.held_out(data, folds) for source in sources]
    possible = np.ones(len(observed.values), dtype=bool)
    certain = ~possible
    with np.errstate(all="ignore"):
        for forecast in forecasts:
            possible &= np.isfinite(by_row.losses(observed.values, forecast))
            certain |= by_row.certain_rows(observed.values, forecast)
        kept = np.flatnonzero(~certain)
        rest = observed.take(kept)
        sums = [metric.sums(rest, forecast.take(kept))[0] for forecast in forecasts]
    rows = np.unique(data.features.rows[folds.entry_rows[~possible]])
    return _ImpossibleTally(len(rows), rows[:_MOST_NAMED].tolist(), np.array(sums))
