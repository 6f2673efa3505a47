"""From fits to records: held-out predictions, and each fit's losses on the other rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from outfold.base.arrays import Matrix, RowIndex, Vector, totals_by
from outfold.base.errors import OutfoldError
from outfold.data.dataset import Dataset
from outfold.engine.fitted import Fitted, Remark
from outfold.engine.learner import Learner, Setting, SplitFit, Splits, columns_of
from outfold.engine.outcome import MOST_KEPT_FITS, REFIT, FitRecord, WorkRecord
from outfold.engine.predicting import (
    FitsBySplit,
    HeldOutForecasts,
    forecasts_of,
    placed,
    predict_held_out,
    use_forecasts,
)
from outfold.engine.rows import Rows
from outfold.folds.folds import BATCH, Batch, Folds
from outfold.metrics.metric import Forecast, Metric, Observed

Wanted: TypeAlias = Literal["scores", "predictions", "detail"]
"""Held-out losses alone; held-out predictions; or also every fit's details."""


FitSums: TypeAlias = dict[str, Matrix]
"""``FitRecord.sums``."""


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
    """Scores fits on some rows, whose ``folds`` it is given."""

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
            return np.vstack(
                [
                    np.delete(by_fold, folds.locate(split)[1], 0).sum(axis=0),
                    by_fold.sum(axis=0),
                    by_fold,
                ]
            )
        on_all = folds.design.rotates_rows
        if on_all and metric.adds:  # One pass then serves both.
            times = folds.times_trained(split)
            by_times = metric.sums(Observed.of(data, times, int(times.max()) + 1), forecast)
            with np.errstate(all="ignore"):
                return np.vstack([np.arange(1, len(by_times)) @ by_times[1:], by_times.sum(axis=0)])
        rows = folds.train(split)
        train = metric.sums(Observed(data.response[rows], data.weight[rows]), forecast.take(rows))
        return np.vstack(
            [train, metric.sums(Observed.of(data), forecast) if on_all else train * np.nan]
        )

    def held(self, split: int, forecast: Forecast) -> Vector:
        """Return the loss's sums on a split's held-out rows, given their forecast."""
        rows = self.folds.held_out(split)
        return np.asarray(
            self.setting.loss.sums(
                Observed(self.data.response[rows], self.data.weight[rows]), forecast
            )[0]
        )


def fit_record(fit: Fitted, sums: FitSums, split: int, folds: Folds, train: Rows) -> FitRecord:
    """Return all that is kept of one fit. ``train`` is read only for the fit to all rows."""
    is_whole = split == folds.count
    kept = fit.is_data and (is_whole or folds.count <= MOST_KEPT_FITS or not train.in_memory)
    return FitRecord(
        sums,
        choices=fit.choices(),
        fit=fit if kept else None,
        likelihood=fit.likelihood(train) if is_whole else None,
    )


def score_splits(
    columns: Sequence[str], splits: Splits, found: Mapping[int, SplitFit], wanted: Wanted
) -> list[WorkRecord]:
    """Return each candidate's record of the fits that a fast route has ``found``, by position."""
    by_split = {int(splits.batch.splits[at]): one for at, one in found.items()}
    fits, first = {split: one.fits for split, one in by_split.items()}, next(iter(found.values()))
    known = {} if wanted == "predictions" else _known_sums(splits, found)
    pieces: Sequence[Sequence[tuple[RowIndex, Forecast]]] = [()] * len(first.fits)
    if wanted == "scores":
        records = _score_records(columns, splits, fits, known)
    else:
        predicted = _predict(splits.rows, columns, splits.batch.folds, fits, splits.setting)
        records = {split: [FitRecord()] * len(first.fits) for split in fits}
        records |= _detail_records(columns, splits, fits, known) if wanted == "detail" else {}
        pieces = predicted.pieces
        if wanted == "detail" and splits.setting.ranks_across_folds:
            pieces = _on_a_common_scale(splits, fits)
        for at, by_remark in enumerate(predicted.remarks):
            for split, remarks in by_remark.items():
                records[split][at] = replace(records[split][at], remarks=remarks)
    for split, one in by_split.items():
        if one.warnings:
            records[split] = [replace(record, warnings=one.warnings) for record in records[split]]
    method = next((one.method for one in found.values() if one.declined is None), REFIT)
    declined = {split: one.declined for split, one in by_split.items() if one.declined is not None}
    refitted = tuple(declined) if method != REFIT else ()
    return [
        WorkRecord(
            method,
            np.array(list(fits)),
            pieces[at],
            {split: one[at] for split, one in records.items()},
            tuple(dict.fromkeys(declined.values())),
            refitted=refitted,
        )
        for at in range(len(first.fits))
    ]


def _on_a_common_scale(splits: Splits, fits: FitsBySplit) -> list[list[tuple[RowIndex, Forecast]]]:
    """Return each candidate's held-out forecasts with their entries, as ``placed`` gives them."""
    data, folds = splits.rows.sample, splits.batch.folds

    def held_out(split: int, forecast: Forecast) -> tuple[RowIndex, Forecast]:
        rows, entries = folds.entries(split)
        return entries, placed(forecast, rows, data)

    of_folds = {split: candidates for split, candidates in fits.items() if split != folds.count}
    by_split = use_forecasts(held_out, of_folds, data, splits.setting).values()
    count = len(next(iter(fits.values())))
    return [[pieces[candidate] for pieces in by_split] for candidate in range(count)]


def _known_sums(splits: Splits, found: Mapping[int, SplitFit]) -> dict[int, Matrix]:
    """Return, by split, the sums that the route came by: (candidates, cells, sums)."""
    losses = {
        int(splits.batch.splits[at]): one.losses
        for at, one in found.items()
        if one.losses is not None
    }
    weights = splits.rows.reduce((), _cell_weights, splits.batch) if losses else 0
    return {
        split: np.stack(np.broadcast_arrays(one, weights), axis=-1) for split, one in losses.items()
    }


def _score_records(
    columns: Sequence[str], splits: Splits, fits: FitsBySplit, known: Mapping[int, Matrix]
) -> dict[int, list[FitRecord]]:
    batch, held = splits.batch, {}
    for split, cells in zip(batch.splits.tolist(), batch.held, strict=True):
        if split in known and batch.folds.partitions[0].new_groups is None:
            held[split] = known[split][:, cells].sum(axis=1)
    if unknown := {split: one for split, one in fits.items() if split not in held}:
        held |= splits.rows.reduce(columns, _held_sums, batch.folds, unknown, splits.setting)
    return {split: [FitRecord(held=one) for one in sums] for split, sums in held.items()}


def _detail_records(
    columns: Sequence[str], splits: Splits, fits: FitsBySplit, known: Mapping[int, Matrix]
) -> dict[int, list[FitRecord]]:
    rows, batch, folds, setting = splits.rows, splits.batch, splits.batch.folds, splits.setting
    sums: dict[int, list[FitSums]] = {}
    for split, train in zip(batch.splits.tolist(), batch.train, strict=True):
        tabled = is_tabled(folds) and split != folds.count
        if split in known and not _metrics_of_fits(folds, setting):
            by_cell = known[split]
            parts = [
                by_cell.repeat(train, axis=1).sum(axis=1, keepdims=True),
                by_cell.sum(axis=1, keepdims=True),
            ]
            sums[split] = [
                {str(setting.loss): one}
                for one in np.hstack([*parts, by_cell] if tabled else parts)
            ]
    if unknown := {split: one for split, one in fits.items() if split not in sums}:
        sums |= rows.reduce(columns, _fit_sums, folds, unknown, setting)
    records = {}
    for split, candidates in fits.items():
        pairs = zip(candidates, sums[split], strict=True)
        records[split] = [fit_record(fit, one, split, folds, rows) for fit, one in pairs]
        if rows.in_memory and keeps_all_rows(folds, split, setting):
            everywhere = zip(
                records[split], forecasts_of(candidates, rows.sample, setting), strict=True
            )
            records[split] = [replace(record, on_all_rows=one) for record, one in everywhere]
    return records


def _cell_weights(data: Dataset, batch: Batch) -> Vector:
    cells = batch.cells(data)
    return totals_by(cells.labels, data.weight, cells.count)


def _predict(
    rows: Rows, columns: Sequence[str], folds: Folds, fits: FitsBySplit, setting: Setting
) -> HeldOutForecasts:
    """Return the held-out forecasts. Those of partitions stay there, and only remarks come back."""
    if rows.in_memory:
        return predict_held_out(rows.sample, folds.on(rows.sample), fits, setting)
    count = len(next(iter(fits.values())))
    fits = {
        s: one
        for s, one in fits.items()
        if s != folds.count and not all(fit.predictor.knows_all_rows for fit in one)
    }
    remarks = rows.reduce(columns, _remarks, folds, fits, setting) if fits else [{}] * count
    return HeldOutForecasts(
        [[]] * count, [{s: one.remarks for s, one in by_split.items()} for by_split in remarks]
    )


@dataclass(frozen=True, eq=False)
class _Remarks:
    remarks: tuple[Remark, ...]

    def __add__(self, other: "_Remarks") -> "_Remarks":
        return _Remarks(self.remarks + other.remarks)


def _remarks(
    data: Dataset, folds: Folds, fits: FitsBySplit, setting: Setting
) -> list[dict[int, _Remarks]]:
    by_candidate = predict_held_out(data, folds.on(data), fits, setting).remarks
    return [{split: _Remarks(one) for split, one in by_split.items()} for by_split in by_candidate]


def _held_sums(
    data: Dataset, folds: Folds, fits: FitsBySplit, setting: Setting
) -> dict[int, list[Vector]]:
    judge, sums = Judge(data, folds.on(data), setting), {}
    for split, candidates in fits.items():
        if len(rows := judge.folds.held_out(split)):
            sums[split] = [
                judge.held(split, one) for one in forecasts_of(candidates, data.take(rows), setting)
            ]
    return sums


def _fit_sums(
    data: Dataset, folds: Folds, fits: FitsBySplit, setting: Setting
) -> dict[int, list[FitSums]]:
    return use_forecasts(Judge(data, folds.on(data), setting).sums, fits, data, setting)


def left_out_records(
    candidates: Sequence[Learner], whole: Splits, wanted: Wanted
) -> list[WorkRecord]:
    """Return each candidate's record of the folds that one fit to all rows can give."""
    # A common scale needs each fold's fit's predictions of all rows.
    needs_fits = wanted == "scores" or (wanted == "detail" and whole.setting.ranks_across_folds)
    try:
        found = None if needs_fits else candidates[0].leave_one_out(candidates, whole)
    except OutfoldError:  # The next route meets it again, and reports it.
        found = None
    if found is None or isinstance(found, str):
        return [WorkRecord(REFIT, np.arange(0), declined=(found,) if found else ())] * len(
            candidates
        )
    folds, records = whole.batch.folds, []
    for left in found:
        safe, all_safe = np.flatnonzero(left.safe), bool(left.safe.all())
        fits: Mapping[int, FitRecord] = {}
        rows = slice(None) if all_safe else np.flatnonzero(left.safe[folds.partitions[0].labels])
        losses = np.full((2, folds.count + 1), np.nan)
        if left.train_losses is not None and left.overall_losses is not None:
            losses[:, :-1] = left.train_losses, left.overall_losses
        if wanted == "detail" and left.whole is not None:
            fits = score_splits(columns_of(candidates), whole, {0: left.whole}, wanted)[0].fits
            safe = np.append(safe, folds.count)
        declined = () if all_safe or left.why_not_safe is None else (left.why_not_safe,)
        predictions = [(rows, Forecast(left.predicted[rows]))]
        losses = losses if len(safe) > folds.count else losses[:, safe]
        records.append(
            WorkRecord(left.method, safe, predictions, fits, declined, losses, left.approximation)
        )
    return records
