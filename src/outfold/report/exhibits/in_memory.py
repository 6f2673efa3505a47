"""The three steps, for a study whose rows are all at hand."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from outfold.data.prepare import missing_flag
from outfold.engine.learner import columns_of
from outfold.report.exhibits.catalogue import plan_exhibits
from outfold.report.exhibits.piece import Piece
from outfold.report.exhibits.tabulation import Outline
from outfold.report.exhibits.worst_rows import add_groups
from outfold.study.schema import Summary
from outfold.study.scored import Scored


def whole_piece(scored: Scored) -> tuple[Piece, Outline]:
    """Return all of a study's entries as one piece, and its outline."""
    study, folds = scored.study, scored.study.folds
    names = [candidate.name for candidate in study.candidates]
    flags = {missing_flag(name) for name in study.data.features.incomplete}
    columns = {
        name: [column for column in columns_of([learner]) if column not in flags]
        for name, learner in zip(names, study.learners, strict=True)
    }
    time = study.data.roles.time
    dates = study.data.features.dates.union([time] if time and study.data.dated else [])
    predicted = {
        name: outcome.predicted for name, outcome in zip(names, scored.outcomes, strict=True)
    }
    return (
        Piece(study.data, folds.entry_rows, folds.entry_splits, predicted),
        replace(Outline.of(folds, study.setting.loss, columns), dates=dates),
    )


def exhibit_tables(
    scored: Scored, summary: Summary, models: Sequence[str] | None = None
) -> dict[str, pl.DataFrame]:
    """Return the tables that need rows, for ``models`` or else the featured ones."""
    piece, outline = whole_piece(scored)
    plan = plan_exhibits(piece, summary, outline, models)
    tables = plan.finish(plan.sum(piece))
    if (group := piece.data.roles.group) is not None:
        add_groups(tables, scored.study.table.frame[group].gather)
    return tables
