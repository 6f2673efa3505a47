"""Exhibits summed by partition, and predictions written by partition."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from outfold.data.dataset import Dataset
from outfold.engine.learner import columns_of
from outfold.engine.outcome import OutOfFold
from outfold.errors import OutfoldError, list_some
from outfold.partitioned.fold_rules import FoldRule
from outfold.partitioned.planning import Portion
from outfold.partitioned.predicting import HeldOutRows, SplitFits
from outfold.partitioned.scored import PartitionedScored
from outfold.report.atomic import UNFINISHED
from outfold.report.checksums import is_unedited
from outfold.report.exhibits.catalogue import Plan, Sums, plan_exhibits
from outfold.report.exhibits.in_memory import whole_piece
from outfold.report.exhibits.piece import Piece
from outfold.report.exhibits.worst_rows import add_groups
from outfold.report.frame_files import write_frame
from outfold.report.output_file import ADD_OVERWRITE
from outfold.report.selection import featured_models
from outfold.study.caveats import count_scored
from outfold.study.schema import Summary
from outfold.study.scored import Scored
from outfold.study.summary import prediction_frame

_PART = re.compile(r"rows-from-\d{12}\.parquet")


def exhibit_tables(scored: PartitionedScored, summary: Summary) -> dict[str, pl.DataFrame]:
    """Return the exhibits' tables. Their bins are placed on the stand-in, and hold all rows."""
    study, rule = scored.plan.study, scored.plan.study.rule
    models = {name: scored.fits[study.place_of(name)] for name in featured_models(summary)}
    outline = replace(whole_piece(scored)[1], error_bars=study.data.group is None)
    if outline.train_rows is not None:
        trained, labelled = scored.plan.rows.total((), _count_rows, rule)
        windows = rule.shape.partitions[0].windows
        spans = None if outline.spans is None else np.append(0, np.cumsum(labelled))[windows]
        outline = replace(outline, train_rows=trained, spans=spans)
    plan = plan_exhibits(_piece(study.data, rule, models), summary, outline)
    sums = scored.plan.rows.total(columns_of(study.learners), _sum_exhibits, plan, rule, models)
    tables = plan.finish(sums)
    if (group := study.data.roles.group) is not None:
        add_groups(tables, partial(scored.cells, group))
    return tables


def rows_scored(scored: PartitionedScored) -> int:
    """Return how many rows some fold holds out."""
    if scored.plan.study.folds.exhaustive:
        return scored.rows
    return int(scored.plan.rows.total((), _count_scored, scored.plan.study.rule))


def _count_scored(data: Dataset, rule: FoldRule) -> int:
    return count_scored(rule.folds(data))


def _count_rows(data: Dataset, rule: FoldRule) -> tuple[Any, Any]:
    """Return the number of each split's training rows, and of the rows with each label."""
    folds = rule.folds(data)
    partition = folds.partitions[0]
    labels = 0 if partition.windows is None else int(partition.windows.max())
    trained = np.array([len(folds.train(split)) for split in range(folds.count)])
    return trained, np.bincount(partition.labels, minlength=labels)[:labels]


def _piece(data: Dataset, rule: FoldRule, models: Mapping[str, SplitFits]) -> Piece:
    folds = rule.folds(data)
    entries = HeldOutRows(data, folds)
    predicted = {name: entries.predicted(fits) for name, fits in models.items()}
    # Group keys are not codes, and a group's rows need not all be here.
    return Piece(replace(data, group=None), folds.entry_rows, folds.entry_splits, predicted)


def _sum_exhibits(
    data: Dataset, plan: Plan, rule: FoldRule, models: Mapping[str, SplitFits]
) -> Sums | None:
    piece = _piece(data, rule, models)
    return plan.sum(piece) if len(piece.rows) else None


def check_predictions_folder(folder: Path, *, overwrite: bool) -> None:
    """Refuse a path that is neither new nor a folder of outfold's predictions.

    Only with ``overwrite`` may those have been edited. No other file is ever removed.
    """
    if (fault := _folder_fault(folder, overwrite)) is not None:
        raise OutfoldError(f"Cannot write predictions to {str(folder)!r}: {fault}.")


def _folder_fault(folder: Path, overwrite: bool) -> str | None:
    if folder.suffix.lower() in (".csv", ".tsv", ".xlsx") or folder.is_file():
        return "on partitioned data they go to a folder, as Parquet files. Name a folder"
    if not os.access(folder if folder.exists() else folder.resolve().parent, os.W_OK):
        return "it is read-only, or its parent folder does not exist. Choose another"
    found = sorted(path for path in folder.glob("*") if not path.name.startswith(UNFINISHED))
    if others := [path.name for path in found if not _is_part(path)]:
        return f"it holds files that outfold did not write ({list_some(others)}). Choose another"
    if not overwrite and (edited := [path.name for path in found if not is_unedited(path)]):
        return f"it holds edited files ({list_some(edited)}). Choose another, or {ADD_OVERWRITE}"
    return None


def _is_part(path: Path) -> bool:
    return _PART.fullmatch(path.name) is not None and path.is_file()


def write_predictions(scored: PartitionedScored, folder: Path, *, overwrite: bool) -> None:
    """Have each worker write its partitions' predictions. Earlier ones go once all are written."""
    study, fresh = scored.plan.study, folder.resolve() / f"{UNFINISHED}{os.urandom(6).hex()}"
    models = {index: scored.fits[index] for index in scored.totals}
    try:
        fresh.mkdir(parents=True)
        columns = columns_of(study.learners)
        scored.plan.rows.total(columns, _write_part, study.without_rows(), models, fresh)
        check_predictions_folder(folder, overwrite=overwrite)
        for earlier in set(fresh.parent.iterdir()) - {fresh}:
            (shutil.rmtree if earlier.is_dir() else os.unlink)(earlier)
        for part in list(fresh.glob("rows-from-*")):
            part.rename(fresh.parent / part.name)
    except OSError as error:
        raise OutfoldError(
            f"Cannot write predictions to {str(folder)!r}: {error.strerror}. Choose another folder."
        ) from None
    finally:
        shutil.rmtree(fresh, ignore_errors=True)


def _write_part(
    data: Dataset, study: Portion, models: Mapping[int, SplitFits], folder: Path
) -> None:
    portion = study.on(data)
    entries = HeldOutRows(data, portion.folds)
    outcomes = [OutOfFold.empty(data, portion.folds, with_whole=False) for _ in study.candidates]
    for index, fits in models.items():
        outcomes[index].predicted = entries.predicted(fits)
    if (frame := prediction_frame(Scored(portion, outcomes))).height:
        write_frame(frame, folder / f"rows-from-{data.features.rows[0]:012d}.parquet")
