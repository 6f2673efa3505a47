"""From out-of-fold predictions to the ranked result."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from outfold.engine.run import Engine
from outfold.errors import FitError
from outfold.stats.intervals import fold_t
from outfold.stats.scores import lowest, simplest_within_one_se
from outfold.study.choices import count_choices
from outfold.study.notes import edge_note
from outfold.study.plan import sequences
from outfold.study.schema import ModelSummary, Note, Summary, SweepSummary, finite, finite_list
from outfold.study.scored import Scored as Scored
from outfold.study.uncertainty import add_uncertainty
from outfold.threads import one_blas_thread


@one_blas_thread()
def summarise(scored: Scored, engine: Engine) -> Summary:
    """Return the result. ``engine`` makes any further fits that a statistic needs."""
    study, folds, ranked = scored.study, scored.study.folds, scored.ranked
    names = [candidate.name for candidate in study.candidates]
    if not any(scored.scores):
        split, cause = next(iter(sorted(scored.outcomes[0].failures.items())))
        raise FitError(
            f"No model could be fitted. {names[0]!r} failed in {folds.describe(split)}: {cause}"
        )
    unranked = sorted(set(range(len(names))) - set(ranked), key=lambda p: (not scored.scores[p], p))
    notes = scored.row_notes()
    sweeps = [_sweep(scored, name, places, notes) for name, places in sequences(study).items()]
    best = next((names[place] for place in ranked), None)
    models = {place: _model(scored, place, notes) for place in (*ranked, *unranked)}
    summary: Summary = {
        "rows": scored.rows,
        "rows_dropped": study.dropped.total,
        "roles": study.data.roles.columns(),
        "family": str(study.family),
        "loss": str(study.setting.loss),
        "loss_title": study.setting.loss.title,
        "folds": {
            "scheme": folds.scheme,
            "count": folds.count // folds.repeats,
            "repeats": folds.repeats,
            "seed": folds.seed,
        },
        "best": best,
        "one_se": next((sweep["one_se"] for sweep in sweeps if best in sweep["models"]), None),
        "baseline": None,
        "verdict": None,
        "interval": None,
        "winner": None,
        "models": list(models.values()),
        "sweeps": sweeps,
        "tests": [],
        "notes": notes,
    }
    add_uncertainty(summary, models, scored, engine)
    return summary


def _model(scored: Scored, place: int, notes: list[Note]) -> ModelSummary:
    candidate, outcome = scored.study.candidates[place], scored.outcomes[place]
    score, finish = scored.scores[place], scored.study.setting.loss.finish
    by_fold = [
        dict(outcome.choices.get(split, {}))
        for split in range(outcome.whole if outcome.choices else 0)
    ]
    model: ModelSummary = {
        "name": candidate.name,
        "model": repr(candidate.variant.model),
        "status": "failed" if score is None else "ok" if place in scored.ranked else "infinite",
        "method": outcome.method,
        "declined": outcome.declined,
        "refitted_folds": outcome.refitted,
        "approximation": outcome.approximation,
        "cv": None if score is None else finite(finish(score.mean)),
        "cv_fold_mean": None if score is None else finite(finish(score.by_split).mean()),
        "fold_losses": [] if score is None else finite_list(finish(score.by_split)),
        "fold_se": None,
        "train": finite(finish(outcome.train_losses[-1])),
        "cv_adjusted": None,
        "se": None,
        "lower": None,
        "upper": None,
        "diff": None,
        "diff_se": None,
        "diff_lower": None,
        "diff_upper": None,
        "verdict": None,
        "in_best_set": None,
        "aic": None,
        "bic": None,
        "parameters": None,
        "actual_over_expected": None,
        "auc": None,
        "auc_lower": None,
        "auc_upper": None,
        "gini": None,
        "gini_lower": None,
        "gini_upper": None,
        "coefficients": [],
        "reasons": {},
        "choices": by_fold,
        "final_choice": dict(outcome.choices.get(outcome.whole, {})),
        "choice_counts": count_choices(by_fold),
    }
    if score is not None and score.fold_se is not None:
        model["fold_se"] = finite(finish(score.mean + score.fold_se) - finish(score.mean))
    if score is not None:
        model["actual_over_expected"] = scored.actual_over_expected(place)
        _add_ranking(scored, scored.ranking(place), model, notes)
    return model


def _add_ranking(
    scored: Scored, values: list[float] | None, model: ModelSummary, notes: list[Note]
) -> None:
    """Enter the AUC and the Gini: means over the folds that have one, with t intervals."""
    binary, sampling = scored.study.family.name == "binomial", scored.sampling
    if values == []:
        message = (
            f"There is no {'AUC' if binary else 'Gini'}: it compares rows within a fold, and these "
            "folds hold too few. Use --folds 10 to get it."
        )
        notes += [] if (note := Note(code="no_ranking", message=message)) in notes else [note]
    if not values:
        return
    mean = float(np.mean(values))
    model["auc"], model["gini"] = (mean, 2 * mean - 1) if binary else (None, mean)
    if sampling is None or sampling.design == "splits":
        return
    if len(values) > sampling.repeats and not len(values) % sampling.repeats:
        se, lower, upper = fold_t(mean, np.array(values), sampling.level, repeats=sampling.repeats)
        if se > 1e-12 and binary:
            model["auc_lower"], model["auc_upper"] = max(lower, 0.0), min(upper, 1.0)
            lower, upper = 2 * lower - 1, 2 * upper - 1
        if se > 1e-12:
            model["gini_lower"], model["gini_upper"] = max(lower, -1.0), min(upper, 1.0)


def _sweep(scored: Scored, name: str, places: Sequence[int], notes: list[Note]) -> SweepSummary:
    candidates = [scored.study.candidates[place] for place in places]
    swept = not scored.study.options.ordered
    sweep: SweepSummary = {
        "name": name,
        "parameter": candidates[0].variant.picks[0].parameter if swept else None,
        "models": [own.name for own in candidates],
        "values": [own.variant.picks[0].text if swept else own.name for own in candidates],
        "best": None,
        "one_se": None,
    }
    if ranked := {
        scored.study.candidates[p].name: scored.ranked[p] for p in places if p in scored.ranked
    }:
        names, scores = list(ranked), list(ranked.values())
        sweep["best"] = names[lowest([score.mean for score in scores])]
        simplest = simplest_within_one_se(scores)
        sweep["one_se"] = None if simplest is None else names[simplest]
        notes += edge_note(sweep)
    return sweep


def prediction_frame(scored: Scored) -> pl.DataFrame:
    """Return a line for each held-out row and split, with predictions on the response's scale."""
    data, folds = scored.study.data, scored.study.folds
    rows = folds.entry_rows
    repeat, fold = np.divmod(folds.entry_splits, folds.count // folds.repeats)
    labels = pl.Series(fold + 1)
    if folds.names is not None and folds.kind != "rolling":
        names = pl.Series(folds.names)
        whole = names.cast(pl.Int64, strict=False)
        labels = (whole if whole.cast(pl.String).equals(names) else names).gather(fold)
    observed = pl.Series(data.totals[rows])
    if len(data.classes) > 2:
        observed = pl.Series(data.classes).gather(observed.cast(pl.Int64))
    columns = {
        "row": data.features.rows[rows],
        "repeat": repeat + 1,
        "fold": labels,
        "observed": observed,
    }
    exposure = data.features.exposure
    for candidate, outcome in zip(scored.study.candidates, scored.outcomes, strict=True):
        if outcome.predicted.ndim == 2:
            columns |= {
                f"{candidate.name}:{c}": p
                for c, p in zip(data.classes, outcome.predicted.T, strict=True)
            }
        else:
            columns[candidate.name] = (
                outcome.predicted if exposure is None else outcome.predicted * exposure[rows]
            )
    return pl.DataFrame(columns, nan_to_null=True)
