"""From fits to records: held-out predictions, and each fit's losses on the other rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from outfold.base.arrays import Matrix, RowIndex, Vector, totals_by
from outfold.data.dataset import Dataset
from outfold.engine.fitted import Fitted, Remark
from outfold.engine.learner import Setting, SplitFit, Splits
from outfold.engine.outcome import MOST_KEPT_FITS, REFIT, FitRecord, WorkRecord, distinct_reasons
from outfold.engine.predicting import (
    FitsBySplit,
    HeldOutForecasts,
    Pieces,
    candidate_count,
    forecasts_of,
    know_all_rows,
    predict_held_out,
    use_forecasts,
    with_percentiles,
)
from outfold.engine.rows import Rows
from outfold.folds.folds import BATCH, Batch, Folds
from outfold.metrics.metric import Forecast, Metric, Observed

Wanted: TypeAlias = Literal["scores", "predictions", "detail"]
"""Held-out losses alone; held-out predictions; or also every fit's details."""


FitSums: TypeAlias = dict[str, Matrix]
"""A fit's sums by metric, laid out as in ``FitRecord.sums``."""


def is_tabled(folds: Folds) -> bool:
    """Return whether each fold's fit is scored on every fold, as the paired intervals ask."""
    return folds.exhaustive and folds.partitions[0].count <= BATCH


def keeps_all_rows(folds: Folds, split: int, setting: Setting) -> bool:
    """Return whether statistics need the split's predictions of its training rows too."""
    if folds.design.is_single_split:
        return True
    needs_spread = any(metric.needs_spread for metric in setting.metrics)
    return split == folds.count and (folds.design.resamples or needs_spread)


def _metrics_of_fits(folds: Folds, setting: Setting) -> list[Metric]:
    """Return the further metrics by which each fit is also scored on rows that it trained on.

    One that cannot rank needs that only to correct for the fits' having fewer rows.
    """
    return [
        metric
        for metric in setting.metrics
        if metric.ranks or folds.design.resamples or (is_tabled(folds) and metric.needs_spread)
    ]


class Judge:
    """Scores fits on the rows in memory, or on one partition. ``folds`` are of those rows."""

    def __init__(self, data: Dataset, folds: Folds, setting: Setting) -> None:
        self.data, self.folds, self.setting = data, folds, setting
        self._by_fold: dict[int, Observed] = {}

    def _observed_by_fold(self, split: int) -> Observed:
        repeat = self.folds.locate(split)[0]
        if repeat not in self._by_fold:
            partition = self.folds.partitions[repeat]
            self._by_fold[repeat] = Observed.of(self.data, partition.labels, partition.count)
        return self._by_fold[repeat]

    def sums(self, split: int, forecast: Forecast) -> FitSums:
        """Return the sums of a split's fit, given its forecast of every row."""
        metrics = (self.setting.loss, *_metrics_of_fits(self.folds, self.setting))
        return {str(metric): self._sums(metric, split, forecast) for metric in metrics}

    def _sums(self, metric: Metric, split: int, forecast: Forecast) -> Matrix:
        data, folds = self.data, self.folds
        if split == folds.count:
            return metric.sums(Observed.of(data), forecast).repeat(2, axis=0)
        if is_tabled(folds):
            by_fold = metric.sums(self._observed_by_fold(split), forecast)
            on_train = np.delete(by_fold, folds.locate(split)[1], 0).sum(axis=0)
            return np.vstack([on_train, by_fold.sum(axis=0), by_fold])
        on_all = folds.design.rotates_rows
        if on_all and metric.adds:  # One pass then serves both.
            times = folds.times_trained(split)
            by_times = metric.sums(Observed.of(data, times, int(times.max()) + 1), forecast)
            with np.errstate(all="ignore"):
                return np.vstack([np.arange(1, len(by_times)) @ by_times[1:], by_times.sum(axis=0)])
        rows = folds.train(split)
        train = metric.sums(Observed.of(data).take(rows), forecast.take(rows))
        return np.vstack(
            [train, metric.sums(Observed.of(data), forecast) if on_all else train * np.nan]
        )

    def held(self, split: int, forecast: Forecast) -> Vector:
        """Return the loss's sums on a split's held-out rows, given their forecast."""
        rows = self.folds.held_out(split)
        observed = Observed.of(self.data).take(rows)
        return np.asarray(self.setting.loss.sums(observed, forecast)[0])


def fit_record(fit: Fitted, sums: FitSums, split: int, folds: Folds, train: Rows) -> FitRecord:
    """Return all that is kept of one fit. ``train`` is read only for the fit to all rows."""
    is_whole = split == folds.count
    kept = fit.is_data and (
        is_whole or folds.count <= MOST_KEPT_FITS or not train.keeps_predictions
    )
    return FitRecord(
        sums,
        choices=fit.choices(),
        fit=fit if kept else None,
        likelihood=fit.likelihood(train) if is_whole else None,
    )


def score_splits(
    columns: Sequence[str], splits: Splits, by_position: Mapping[int, SplitFit], wanted: Wanted
) -> list[WorkRecord]:
    """Return each candidate's record of the fits that a fast route has made for some splits."""
    by_split = {int(splits.batch.splits[position]): fit for position, fit in by_position.items()}
    fits = {split: split_fit.fits for split, split_fit in by_split.items()}
    count = candidate_count(fits)
    pieces: Sequence[Pieces] = [[]] * count
    if wanted == "scores":
        records = _score_records(columns, splits, fits, _known_sums(splits, by_split))
    else:
        predicted = _predict(splits.rows, columns, splits.batch.folds, fits, splits.setting)
        records, pieces = {split: [FitRecord()] * count for split in fits}, predicted.pieces
        if wanted == "detail":
            records = _detail_records(columns, splits, fits, _known_sums(splits, by_split))
            if splits.setting.ranks_across_folds:
                pieces = _on_a_common_scale(splits, fits)
        for candidate, remarks_by_split in enumerate(predicted.remarks):
            for split, remarks in remarks_by_split.items():
                records[split][candidate] = replace(records[split][candidate], remarks=remarks)
    for split, split_fit in by_split.items():
        if warnings := split_fit.warnings:
            records[split] = [replace(record, warnings=warnings) for record in records[split]]
    method = next((fit.method for fit in by_split.values() if fit.declined is None), REFIT)
    declined = {split: fit.declined for split, fit in by_split.items() if fit.declined is not None}
    return [
        WorkRecord(
            method,
            np.array(list(fits)),
            pieces[candidate],
            {split: of_split[candidate] for split, of_split in records.items()},
            distinct_reasons(declined.values()),
            refitted=() if method == REFIT else tuple(declined),
        )
        for candidate in range(count)
    ]


def _on_a_common_scale(splits: Splits, fits: FitsBySplit) -> list[Pieces]:
    """Return each candidate's held-out forecasts on a scale that all folds share."""
    data, folds = splits.rows.sample, splits.batch.folds

    def held_out(split: int, forecast: Forecast) -> tuple[RowIndex, Forecast]:
        rows, entries = folds.entries(split)
        return entries, with_percentiles(forecast, rows, data)

    of_folds = {split: candidates for split, candidates in fits.items() if split != folds.count}
    by_split = use_forecasts(held_out, of_folds, data, splits.setting).values()
    count = candidate_count(fits)
    return [[pieces[candidate] for pieces in by_split] for candidate in range(count)]


def _known_sums(splits: Splits, by_split: Mapping[int, SplitFit]) -> dict[int, Matrix]:
    """Return, by split, the loss's sums that the route already has: (candidates, cells, sums)."""
    losses = {split: fit.losses for split, fit in by_split.items() if fit.losses is not None}
    if not losses:
        return {}
    weights = splits.rows.reduce((), _cell_weights, splits.batch)
    return {
        split: np.stack(np.broadcast_arrays(by_cell, weights), axis=-1)
        for split, by_cell in losses.items()
    }


def _score_records(
    columns: Sequence[str], splits: Splits, fits: FitsBySplit, known: Mapping[int, Matrix]
) -> dict[int, list[FitRecord]]:
    """Return, by split and candidate, a record of only the loss on the held-out rows."""
    batch, held = splits.batch, {}
    for split, cells in zip(batch.splits.tolist(), batch.held, strict=True):
        if split in known and batch.folds.partitions[0].new_groups is None:
            held[split] = known[split][:, cells].sum(axis=1)
    if unscored := {split: fits[split] for split in fits if split not in held}:
        held |= splits.rows.reduce(columns, _held_sums, batch.folds, unscored, splits.setting)
    return {split: [FitRecord(held=sums) for sums in held[split]] for split in held}


def _detail_records(
    columns: Sequence[str], splits: Splits, fits: FitsBySplit, known: Mapping[int, Matrix]
) -> dict[int, list[FitRecord]]:
    """Return, by split and candidate, the full record of each fit."""
    rows, batch, folds, setting = splits.rows, splits.batch, splits.batch.folds, splits.setting
    sums: dict[int, list[FitSums]] = {}
    for split, times_trained in zip(batch.splits.tolist(), batch.train, strict=True):
        if split in known and not _metrics_of_fits(folds, setting):
            by_cell = known[split]
            parts = [
                by_cell.repeat(times_trained, axis=1).sum(axis=1, keepdims=True),
                by_cell.sum(axis=1, keepdims=True),
            ]
            if is_tabled(folds) and split != folds.count:
                parts.append(by_cell)
            sums[split] = [{str(setting.loss): of_fit} for of_fit in np.hstack(parts)]
    if unscored := {split: fits[split] for split in fits if split not in sums}:
        sums |= rows.reduce(columns, _fit_sums, folds, unscored, setting)
    records = {}
    for split, candidates in fits.items():
        records[split] = [
            fit_record(fit, fit_sums, split, folds, rows)
            for fit, fit_sums in zip(candidates, sums[split], strict=True)
        ]
        if rows.keeps_predictions and keeps_all_rows(folds, split, setting):
            forecasts = forecasts_of(candidates, rows.sample, setting)
            records[split] = [
                replace(record, on_all_rows=forecast)
                for record, forecast in zip(records[split], forecasts, strict=True)
            ]
    return records


def _cell_weights(data: Dataset, batch: Batch) -> Vector:
    cells = batch.cells(data)
    return totals_by(cells.labels, data.weight, cells.count)


def _predict(
    rows: Rows, columns: Sequence[str], folds: Folds, fits: FitsBySplit, setting: Setting
) -> HeldOutForecasts:
    """Return the held-out forecasts. Those of partitions stay there, and only remarks come back."""
    if rows.keeps_predictions:
        return predict_held_out(rows.sample, folds.on(rows.sample), fits, setting)
    count = candidate_count(fits)
    may_remark = {
        split: candidates
        for split, candidates in fits.items()
        if split != folds.count and not know_all_rows(candidates)
    }
    by_candidate: list[dict[int, _Remarks]] = [{}] * count
    if may_remark:
        by_candidate = rows.reduce(columns, _remarks, folds, may_remark, setting)
    remarks = [
        {split: gathered.remarks for split, gathered in by_split.items()}
        for by_split in by_candidate
    ]
    return HeldOutForecasts([[]] * count, remarks)


@dataclass(frozen=True, eq=False)
class _Remarks:
    """Remarks that ``Rows.reduce`` puts end to end. It would add plain tuples item by item."""

    remarks: tuple[Remark, ...]

    def __add__(self, other: "_Remarks") -> "_Remarks":
        return _Remarks(self.remarks + other.remarks)


def _remarks(
    data: Dataset, folds: Folds, fits: FitsBySplit, setting: Setting
) -> list[dict[int, _Remarks]]:
    return [
        {split: _Remarks(remarks) for split, remarks in by_split.items()}
        for by_split in predict_held_out(data, folds.on(data), fits, setting).remarks
    ]


def _held_sums(
    data: Dataset, folds: Folds, fits: FitsBySplit, setting: Setting
) -> dict[int, list[Vector]]:
    judge, sums = Judge(data, folds.on(data), setting), {}
    for split, candidates in fits.items():
        if len(rows := judge.folds.held_out(split)):
            forecasts = forecasts_of(candidates, data.take(rows), setting)
            sums[split] = [judge.held(split, forecast) for forecast in forecasts]
    return sums


def _fit_sums(
    data: Dataset, folds: Folds, fits: FitsBySplit, setting: Setting
) -> dict[int, list[FitSums]]:
    return use_forecasts(Judge(data, folds.on(data), setting).sums, fits, data, setting)
