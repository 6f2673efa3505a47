"""From out-of-fold predictions to the ranked result."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from outfold.arrays import Vector
from outfold.engine.outcome import OutOfFold
from outfold.engine.run import Engine
from outfold.errors import FitError
from outfold.inference.scores import HeldOut, Score, lowest, simplest_within_one_se
from outfold.losses.ranking import auc, gini
from outfold.solvers.threads import map_threads
from outfold.study.choices import count_choices
from outfold.study.leak_notes import leak_notes
from outfold.study.notes import edge_note, fit_notes, infinite_notes, study_notes
from outfold.study.plan import Study, sequences
from outfold.study.schema import ModelSummary, Note, Summary, SweepSummary, finite, finite_list

_MOST_RANKED_FOLDS = 2_000


@dataclass(frozen=True, eq=False)
class Scored:
    """A study with its outcomes. Lists by candidate follow ``study.candidates``."""

    study: Study
    outcomes: Sequence[OutOfFold]

    @cached_property
    def held_out(self) -> HeldOut:
        """What the predictions are scored against."""
        return HeldOut(self.study.data, self.study.folds, self.study.setting.loss)

    @cached_property
    def scores(self) -> list[Score | None]:
        """Each candidate's mean losses; None if any of its folds failed."""
        return [
            None
            if outcome.failures.keys() - {outcome.whole}
            else self.held_out.score(self.held_out.losses(outcome.predicted))
            for outcome in self.outcomes
        ]

    @cached_property
    def ranked(self) -> dict[int, Score]:
        """The candidates with a finite loss, best first. Ties go to the one listed first."""
        own = {p: s for p, s in enumerate(self.scores) if s is not None and np.isfinite(s.mean)}
        return dict(sorted(own.items(), key=lambda item: float(f"{item[1].mean:.11e}")))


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
    notes = study_notes(study) + leak_notes(study)
    for place, outcome in enumerate(scored.outcomes):
        notes += fit_notes(study, place, outcome)
    notes += infinite_notes(study, scored.held_out, scored.outcomes, scored.scores)
    sweeps = [_sweep(scored, name, places, notes) for name, places in sequences(study).items()]
    best = next((names[place] for place in ranked), None)
    return {
        "rows": len(study.data),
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
        "models": [_model(scored, place, notes) for place in (*ranked, *unranked)],
        "sweeps": sweeps,
        "notes": notes,
    }


def _model(scored: Scored, place: int, notes: list[Note]) -> ModelSummary:
    candidate, outcome, score = (
        scored.study.candidates[place],
        scored.outcomes[place],
        scored.scores[place],
    )
    finish = scored.study.setting.loss.finish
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
        "actual_over_expected": None,
        "auc": None,
        "gini": None,
        "choices": by_fold,
        "final_choice": dict(outcome.choices.get(outcome.whole, {})),
        "choice_counts": count_choices(by_fold),
    }
    if score is not None and score.fold_se is not None:
        model["fold_se"] = finite(finish(score.mean + score.fold_se) - finish(score.mean))
    if score is not None and outcome.predicted.ndim == 1:
        held_out = scored.held_out
        if held_out.observed.min() >= 0 and (expected := held_out.weight @ outcome.predicted) > 0:
            model["actual_over_expected"] = finite(
                float(held_out.weight @ held_out.observed / expected)
            )
        model["auc"], model["gini"] = _ranking(scored, outcome.predicted, notes)
    return model


def _ranking(
    scored: Scored, predicted: Vector, notes: list[Note]
) -> tuple[float | None, float | None]:
    """Return the AUC and the Gini, as means over the folds in which they are defined."""
    held_out, folds, family = scored.held_out, scored.study.folds, scored.study.family
    if family.power == 0:
        return None, None
    binary = family.name == "binomial"
    measure, values = auc if binary else gini, []
    if folds.count <= _MOST_RANKED_FOLDS and min(map(len, held_out.entries_by_split)) > 1:
        found = map_threads(
            lambda at: measure(held_out.observed[at], predicted[at], held_out.weight[at]),
            held_out.entries_by_split,
            10 * len(predicted),
        )
        values = [value for value in found if value is not None]
    if not values:
        message = (
            f"There is no {'AUC' if binary else 'Gini'}: it compares rows within a fold, and these "
            "folds hold too few. Use --folds 10 to get it."
        )
        notes += [] if (note := Note(code="no_ranking", message=message)) in notes else [note]
        return None, None
    mean = float(np.mean(values))
    return (mean, 2 * mean - 1) if binary else (None, mean)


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
    rows, (repeat, fold) = (
        folds.entry_rows,
        np.divmod(folds.entry_splits, folds.count // folds.repeats),
    )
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
