"""The three steps, for a study whose rows are all at hand."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from outfold.arrays import Vector
from outfold.data.dataset import Dataset
from outfold.data.prepare import missing_flag
from outfold.engine.learner import columns_of
from outfold.folds.folds import Folds
from outfold.report.exhibits.catalogue import plan_exhibits
from outfold.report.exhibits.piece import Piece
from outfold.report.exhibits.tabulation import Outline
from outfold.report.exhibits.worst_rows import add_groups
from outfold.stats.loss import Loss
from outfold.study.metrics import row_loss
from outfold.study.plan import Study
from outfold.study.prediction_frame import kept_predictions
from outfold.study.schema import Summary
from outfold.study.scored import Scored


def outline_of(study: Study) -> Outline:
    """Return what the exhibits need to know of a study."""
    flags = {missing_flag(name) for name in study.data.features.incomplete}
    columns = {
        one.name: [column for column in columns_of([one.learner]) if column not in flags]
        for one in study.candidates
    }
    time = study.data.roles.time
    dates = study.data.features.dates.union([time] if time and study.data.dated else [])
    loss = row_loss(study.setting.loss, study.family, study.data)
    asked = {str(metric) for metric in (study.setting.loss, *study.setting.metrics)}
    return replace(
        Outline.of(study.folds.on(study.data), loss, columns),
        dates=dates,
        family=Loss.of_family(study.family).family or study.family,
        has_events=study.family.name == "binomial" or bool(asked & {"auc", "average_precision"}),
    )


def piece_of(data: Dataset, folds: Folds, predicted: Mapping[str, Vector]) -> Piece:
    """Return the entries of some rows. ``folds`` are of these rows."""
    resampled = folds.kind == "bootstrap"
    return Piece(data, folds.entry_rows, folds.entry_splits, predicted, resampled)


def whole_piece(scored: Scored) -> tuple[Piece, Outline]:
    """Return all of a study's entries as one piece, and its outline."""
    study = scored.study
    scores = {
        candidate.name: outcome.forecast.scores
        for candidate, outcome in zip(study.candidates, scored.outcomes, strict=True)
        if outcome.forecast.scores is not None
    }
    piece = piece_of(study.data, study.folds, kept_predictions(scored))
    return replace(piece, scores=scores), outline_of(study)


def exhibit_tables(
    scored: Scored, summary: Summary, models: Sequence[str] | None = None
) -> dict[str, pl.DataFrame]:
    """Return the tables that need rows, for ``models`` or else the featured ones."""
    piece, outline = whole_piece(scored)
    plan = plan_exhibits(piece, summary, outline, models)
    tables = plan.finish(plan.sum(piece))
    if (group := piece.data.roles.group) is not None:
        add_groups(tables, scored.study.table.frame[group].gather)
    if scored.study.index is not None and "worst_rows" in tables:
        tables["worst_rows"] = scored.study.index.in_frame(tables["worst_rows"])
    return tables
