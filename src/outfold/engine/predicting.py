"""Predictions from the fits of many splits, for the rows in memory or for one partition."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from outfold.base.arrays import Integers, Matrix, RowIndex
from outfold.base.errors import FitError
from outfold.base.threads import map_threads
from outfold.data.columns import Factor
from outfold.data.dataset import Dataset, Features
from outfold.data.prepare import describe_rows
from outfold.engine.fitted import Fitted, Remark, predict_together
from outfold.engine.learner import Setting
from outfold.engine.outcome import OutOfFold
from outfold.engine.rows import Rows
from outfold.folds.folds import Folds
from outfold.metrics.calibration import are_equal
from outfold.metrics.metric import Forecast
from outfold.metrics.ranking import percentiles

FitsBySplit: TypeAlias = Mapping[int, Sequence[Fitted]]
"""For each split, the fit of each candidate."""
Result = TypeVar("Result")
_VALUES_NAMED = 6
_MOST_AT_ONCE = 1_500_000  # Rows times fits.


def forecast_of(
    fitted: Fitted, data: Dataset, setting: Setting
) -> tuple[Forecast, tuple[Remark, ...]]:
    """Return a model's forecast of some rows, and its remarks on them. NaN is refused."""
    if fitted.needs_time_order and data.time is not None and (np.diff(data.time) < 0).any():
        order = np.argsort(data.time, kind="stable")
        forecast, remarks = forecast_of(fitted, data.take(order), setting)
        return forecast.take(np.argsort(order)), remarks
    rows = data.features
    prediction = fitted.predict(rows)
    if (undefined := np.isnan(prediction.values).reshape(len(rows), -1).any(axis=1)).any():
        raise FitError(f"It predicted NaN for {describe_rows(rows.rows[undefined])}.")
    density = fitted.log_density(data, prediction.values) if setting.needs_density else None
    remarks = tuple(
        replace(one, values=values_at(rows, one.columns, one.rows)) for one in prediction.remarks
    )
    return Forecast(prediction.values, prediction.decided, density, prediction.scores), remarks


def placed(everywhere: Forecast, rows: Integers, data: Dataset) -> Forecast:
    """Return a fit's forecast of some rows, with each one's percentile in its forecast of all.

    Percentiles are free of the fit's level and spread, so they are a scale that all folds share.
    """
    scale = percentiles(everywhere.ordering, data.weight)
    return replace(everywhere.take(rows), common_scale=scale[rows])


def values_at(
    features: Features, columns: Sequence[str], rows: Integers
) -> tuple[tuple[Any, ...], ...]:
    """Return a few of the combinations that the columns hold in some rows of the input."""
    at = np.flatnonzero(np.isin(features.rows, rows[:1_000]))
    held = [features.columns[name][at] for name in columns if name in features.columns]
    values = [column.labels() if isinstance(column, Factor) else column.tolist() for column in held]
    return tuple(sorted(set(zip(*values, strict=True)), key=str))[:_VALUES_NAMED]


def _together(
    fits: Sequence[Sequence[Fitted]], labels: Integers | None, data: Dataset, setting: Setting
) -> Matrix | None:
    return None if setting.needs_density else predict_together(fits, labels, data.features)


def forecasts_of(fits: Sequence[Fitted], data: Dataset, setting: Setting) -> list[Forecast]:
    """Return each candidate's forecast of all the rows."""
    if (values := _together([fits], None, data, setting)) is not None:
        return [*map(Forecast, values)]
    return [forecast_of(fit, data, setting)[0] for fit in fits]


def use_forecasts(
    use: Callable[[int, Forecast], Result], fits: FitsBySplit, data: Dataset, setting: Setting
) -> dict[int, list[Result]]:
    """Return ``use(split, forecast)`` for each fit's forecast of all the rows.

    A few splits are predicted at a time, which shares the reading of the rows.
    """
    splits, count = list(fits), len(next(iter(fits.values()), ()))
    step = min(max(_MOST_AT_ONCE // max(count * len(data), 1), 1), -(-len(splits) // 4) or 1)

    def of_some(start: int) -> dict[int, list[Result]]:
        some = splits[start : start + step]
        forecasts = iter(forecasts_of([fit for at in some for fit in fits[at]], data, setting))
        return {split: [use(split, next(forecasts)) for _ in range(count)] for split in some}

    safe = not any(metric.is_users for metric in (setting.loss, *setting.metrics))
    found = map_threads(of_some, range(0, len(splits), step), 5 * safe * len(data) * len(splits))
    return {split: results for some in found for split, results in some.items()}


@dataclass(frozen=True, eq=False)
class HeldOutForecasts:
    """For each candidate, its forecasts with their entries, and its remarks by split."""

    pieces: list[list[tuple[RowIndex, Forecast]]]
    remarks: list[dict[int, tuple[Remark, ...]]]


def predict_held_out(
    data: Dataset, folds: Folds, fits: FitsBySplit, setting: Setting
) -> HeldOutForecasts:
    """Return the forecasts of the rows that each split holds out. ``folds`` are of these rows."""
    count = len(next(iter(fits.values())))
    found = HeldOutForecasts([[] for _ in range(count)], [{} for _ in range(count)])
    left, shared = [split for split in fits if split != folds.count], set[int]()
    for repeat, partition in enumerate(folds.partitions if folds.exhaustive else ()):
        splits = range(repeat * partition.count, (repeat + 1) * partition.count)
        if partition.count > len(left) or not all(split in fits for split in splits):
            continue
        if (
            values := _together([fits[split] for split in splits], partition.labels, data, setting)
        ) is not None:
            shared.update(splits)
            for pieces, predicted in zip(found.pieces, values, strict=True):
                pieces.append(
                    (slice(repeat * len(data), (repeat + 1) * len(data)), Forecast(predicted))
                )

    def of_split(split: int) -> tuple[RowIndex, list[tuple[Forecast, tuple[Remark, ...]]]]:
        rows, entries = folds.entries(split)
        if not len(rows):
            return entries, []
        if not all(fit.predictor.knows_all_rows for fit in fits[split]):
            held_out = data.take(rows)
            return entries, [forecast_of(fit, held_out, setting) for fit in fits[split]]
        forecasts = forecasts_of(fits[split], data.take(rows), setting)
        return entries, [(one, ()) for one in forecasts]

    if left and not folds.exhaustive:
        folds.entries(left[0])  # Made once, before the threads want it.
    if folds.design.resamples:  # All rows are encoded already, and a third are wanted.
        plain = {s: fits[s] for s in left if all(fit.predictor.knows_all_rows for fit in fits[s])}
        taken = use_forecasts(lambda s, one: one.take(folds.entries(s)[0]), plain, data, setting)
        for split, forecasts in taken.items():
            for pieces, forecast in zip(found.pieces, forecasts, strict=True):
                pieces.append((folds.entries(split)[1], forecast))
        shared.update(plain)
    left = [
        s
        for s in left
        if s not in shared or not all(fit.predictor.knows_all_rows for fit in fits[s])
    ]
    for split, (entries, predicted) in zip(
        left, map_threads(of_split, left, 20 * len(data) * count), strict=True
    ):
        for at, (forecast, remarks) in enumerate(predicted):
            found.remarks[at][split] = remarks
            if split not in shared:
                found.pieces[at].append((entries, forecast))
    return found


def _with_fixed_order(
    held_out: Forecast, final: Fitted | None, data: Dataset, folds: Folds, setting: Setting
) -> Forecast:
    """Return the forecast with a common scale, if the model's order owes nothing to the folds.

    Folds that are sites or periods are no mere samples, so every model is ranked within them.
    """
    are_samples = not folds.design.sets_rows_aside and folds.names is None
    if final is None or not (final.has_fixed_order and are_samples):
        return held_out
    ordering = forecasts_of([final], data, setting)[0].ordering
    return replace(held_out, common_scale=ordering[folds.entry_rows])


@dataclass(frozen=True, eq=False)
class Predictions:
    """One model's out-of-fold forecasts: as kept or, for a partition, made from its fits."""

    kept: Forecast | None
    kept_on_all_rows: Mapping[int, Forecast | None]
    fits: Mapping[int, Fitted]
    setting: Setting

    @classmethod
    def of(cls, outcome: OutOfFold, rows: Rows, setting: Setting) -> "Predictions":
        """Return the predictions of a model whose folds were all fitted."""
        if not rows.in_memory:
            return cls(None, {}, outcome.fitted, setting)
        on_all_rows = {
            split: outcome.fits[split].on_all_rows
            for split in (0, outcome.whole)
            if split in outcome.fits
        }
        forecast, whole = outcome.forecast, on_all_rows.get(outcome.whole)
        if whole is not None and are_equal(whole.values):
            forecast = replace(forecast, is_constant=True)
        final = outcome.fitted.get(outcome.whole)
        forecast = _with_fixed_order(forecast, final, rows.sample, outcome.folds, setting)
        return cls(forecast, on_all_rows, {}, setting)

    def held_out(self, data: Dataset, folds: Folds) -> Forecast:
        """Return the forecast of each entry of these rows."""
        if self.kept is not None:
            return self.kept
        fits = {split: [fit] for split, fit in self.fits.items()}
        pieces = predict_held_out(data, folds, fits, self.setting).pieces[0]
        forecast = Forecast.joined(folds.entry_count, pieces)
        return _with_fixed_order(forecast, self.fits.get(folds.count), data, folds, self.setting)

    def on_all_rows(self, data: Dataset, split: int) -> Forecast | None:
        """Return one split's forecast of all these rows, if it is known."""
        if self.kept is not None or split not in self.fits:
            return self.kept_on_all_rows.get(split)
        return forecasts_of([self.fits[split]], data, self.setting)[0]
