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

from outfold.base.errors import OutfoldError, list_some
from outfold.cluster.planning import PartitionedStudy
from outfold.data.dataset import Dataset
from outfold.engine.learner import columns_of
from outfold.engine.predicting import Predictions
from outfold.folds.folds import Folds
from outfold.report.checksums import is_unedited
from outfold.report.exhibits.catalogue import (
    ExhibitPlan,
    ExhibitSums,
    outline_of,
    piece_of,
    plan_exhibits,
)
from outfold.report.exhibits.tabulating import HeldOutRows
from outfold.report.exhibits.worst_rows import add_groups
from outfold.report.wording import featured_models
from outfold.storage.exports import ADD_OVERWRITE, UNFINISHED, write_frame
from outfold.study.scored import ScoredStudy
from outfold.summary.prediction_frame import prediction_frame
from outfold.summary.schema import Summary

_PART = re.compile(r"rows-from-\d{12}\.parquet")
"""A file of predictions, named for its first row so that the files sort in order."""


def exhibit_tables(
    study: PartitionedStudy, scored: ScoredStudy, summary: Summary
) -> dict[str, pl.DataFrame]:
    """Return the exhibits' tables. Their bins are placed on the stand-in, and hold all rows."""
    folds = study.folds
    names = featured_models(summary)
    models = {name: scored.predictions[study.place_of(name)] for name in names}
    outline = replace(outline_of(study), error_bars=study.data.group is None)
    if outline.train_rows is not None:
        trained, labelled = study.rows.reduce((), _count_rows, folds)
        windows = folds.partitions[0].windows
        spans = None if outline.spans is None else np.append(0, np.cumsum(labelled))[windows]
        outline = replace(outline, train_rows=trained, spans=spans)
    plan = plan_exhibits(_piece(study.data, folds, models), summary, outline)
    sums = study.rows.reduce(columns_of(study.learners), _sum_exhibits, plan, folds, models)
    tables = plan.finish(sums)
    if (group := study.data.roles.group) is not None:
        add_groups(tables, partial(study.values_at, group))
    return tables


def _count_rows(data: Dataset, folds: Folds) -> tuple[Any, Any]:
    """Return the number of each split's training rows, and of the rows with each label."""
    folds = folds.on(data)
    partition = folds.partitions[0]
    labels = 0 if partition.windows is None else int(partition.windows.max())
    trained = np.array([len(folds.train(split)) for split in range(folds.count)])
    return trained, np.bincount(partition.labels, minlength=labels)[:labels]


def _piece(data: Dataset, folds: Folds, models: Mapping[str, Predictions]) -> HeldOutRows:
    folds = folds.on(data)
    predicted = {name: model.held_out(data, folds).values for name, model in models.items()}
    # Group keys are not codes, and a group's rows need not all be here.
    return piece_of(replace(data, group=None), folds, predicted)


def _sum_exhibits(
    data: Dataset, plan: ExhibitPlan, folds: Folds, models: Mapping[str, Predictions]
) -> ExhibitSums | None:
    piece = _piece(data, folds, models)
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
    entries = sorted(path for path in folder.glob("*") if not path.name.startswith(UNFINISHED))
    if others := [path.name for path in entries if not _is_part(path)]:
        return f"it holds files that outfold did not write ({list_some(others)}). Choose another"
    if not overwrite and (edited := [path.name for path in entries if not is_unedited(path)]):
        return f"it holds edited files ({list_some(edited)}). Choose another, or {ADD_OVERWRITE}"
    return None


def _is_part(path: Path) -> bool:
    return _PART.fullmatch(path.name) is not None and path.is_file()


def write_predictions(
    study: PartitionedStudy, scored: ScoredStudy, folder: Path, *, overwrite: bool
) -> None:
    """Have each worker write its partitions' predictions. Earlier ones go once all are written."""
    fresh = folder.resolve() / f"{UNFINISHED}{os.urandom(6).hex()}"
    models = {
        candidate.name: scored.predictions.get(index)
        for index, candidate in enumerate(study.candidates)
    }
    try:
        fresh.mkdir(parents=True)
        columns = columns_of(study.learners)
        study.rows.reduce(columns, _write_part, study.folds, models, fresh)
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
    data: Dataset, folds: Folds, models: Mapping[str, Predictions | None], folder: Path
) -> None:
    folds = folds.on(data)
    failed = np.full(folds.entry_count, np.nan)
    predicted = {
        name: failed if model is None else model.held_out(data, folds).values
        for name, model in models.items()
    }
    if (frame := prediction_frame(data, folds, predicted)).height:
        write_frame(frame, folder / f"rows-from-{data.features.rows[0]:012d}.parquet")
