"""Out-of-fold predictions as a table."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from outfold.base.arrays import Vector
from outfold.data.dataset import Dataset
from outfold.data.names import unused_name
from outfold.folds.folds import HORIZON, Folds
from outfold.study.horizons import longest_horizon
from outfold.study.scored import ScoredStudy


def prediction_frame(data: Dataset, folds: Folds, predicted: Mapping[str, Vector]) -> pl.DataFrame:
    """Return a line for each held-out row and split, with predictions on the response's scale."""
    rows = folds.entry_rows
    repeat, fold = np.divmod(folds.entry_splits.astype(np.int64), folds.count // folds.repeats)
    labels = pl.Series(fold + 1)
    if folds.names is not None and longest_horizon(folds) <= 1:
        names = pl.Series(folds.names)
        whole = names.cast(pl.Int64, strict=False)
        labels = (whole if whole.cast(pl.String).equals(names) else names).gather(fold)
    observed = pl.Series(data.target.observed[rows], nan_to_null=True)
    if not data.kind.predicts_one_number:
        observed = pl.Series(data.classes).gather(observed.cast(pl.Int64))
    columns = {
        "row": data.features.rows[rows],
        "repeat": repeat + 1,
        "fold": labels,
    }
    if (horizons := folds.entry_horizons) is not None:
        columns[unused_name(HORIZON, predicted)] = horizons.astype(np.int64)
    columns["observed"] = observed
    exposure = data.features.exposure
    for name, values in predicted.items():
        if values.ndim == 2:
            columns |= data.kind.prediction_columns(name, values)
        else:
            columns[name] = values if exposure is None else values * exposure[rows]
    return pl.DataFrame(columns, nan_to_null=True)


def kept_predictions(scored: ScoredStudy) -> dict[str, Vector]:
    """Return each candidate's prediction of every entry in memory; NaN where a fold failed."""
    study, predicted = scored.study, {}
    shape = study.data.kind.prediction_shape
    for candidate, outcome in zip(study.candidates, scored.outcomes, strict=True):
        values = outcome.predicted
        predicted[candidate.name] = (
            values if values.shape[1:] == shape else np.full((len(values), *shape), np.nan)
        )
    return predicted
