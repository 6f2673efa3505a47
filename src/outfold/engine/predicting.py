"""Predictions from the fits of many splits, for the rows in memory or for one partition."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, TypeAlias, TypeVar

import numpy as np

from outfold.base.arrays import Integers, Matrix, RowIndex
from outfold.base.errors import FitError
from outfold.base.threads import map_threads
from outfold.data.columns import Factor
from outfold.data.dataset import Dataset, Features
from outfold.data.row_names import describe_rows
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
Pieces: TypeAlias = list[tuple[RowIndex, Forecast]]
"""Forecasts, each with the entries that it is of."""

_VALUES_NAMED, _ROWS_SEARCHED = 6, 1_000  # A remark names so many values, from so many of its rows.
_MOST_AT_ONCE = 1_500_000  # Rows times fits, which bounds the memory of one pass.
_FEWEST_PASSES = 4  # So that threads have passes to share.


def candidate_count(fits: FitsBySplit) -> int:
    """Return how many candidates each split has a fit of."""
    return len(next(iter(fits.values()), ()))


def know_all_rows(fits: Sequence[Fitted]) -> bool:
    """Return whether none of the fits can have a remark on any row of the study."""
    return all(fit.predictor.knows_all_rows for fit in fits)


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
        replace(remark, values=values_at(rows, remark.columns, remark.rows))
        for remark in prediction.remarks
    )
    decided = prediction.decided
    if setting.threshold is not None and fitted.threshold is None and prediction.scores is None:
        decided = None  # The study's threshold takes the place of a classifier's own rule.
    forecast = Forecast(prediction.values, decided, density, prediction.scores)
    return replace(forecast, margins=prediction.margins), remarks


def with_percentiles(everywhere: Forecast, rows: Integers, data: Dataset) -> Forecast:
    """Return a fit's forecast of some rows, with each one's percentile in its forecast of all.

    Percentiles are free of the fit's level and spread, so they are a scale that all folds share.
    """
    scale = percentiles(everywhere.ordering, data.weight)
    return replace(everywhere.take(rows), common_scale=scale[rows])


def values_at(
    features: Features, columns: Sequence[str], rows: Integers
) -> tuple[tuple[Any, ...], ...]:
    """Return a few of the combinations that the columns hold in some rows of the input."""
    positions = np.flatnonzero(np.isin(features.rows, rows[:_ROWS_SEARCHED]))
    held = [features.columns[name][positions] for name in columns if name in features.columns]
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
    splits, count = list(fits), candidate_count(fits)
    most_splits = _MOST_AT_ONCE // max(count * len(data), 1)
    step = max(min(most_splits, ceil(len(splits) / _FEWEST_PASSES)), 1)

    def one_pass(start: int) -> dict[int, list[Result]]:
        batch = splits[start : start + step]
        every_fit = [fit for split in batch for fit in fits[split]]
        forecasts = iter(forecasts_of(every_fit, data, setting))
        return {split: [use(split, next(forecasts)) for _ in range(count)] for split in batch}

    work = 0 if setting.runs_users_code else 5 * len(data) * len(splits)
    passes = map_threads(one_pass, range(0, len(splits), step), work)
    return {split: results for by_split in passes for split, results in by_split.items()}


@dataclass(frozen=True, eq=False)
class HeldOutForecasts:
    """For each candidate, its forecasts with their entries, and its remarks by split."""

    pieces: list[Pieces]
    remarks: list[dict[int, tuple[Remark, ...]]]


def predict_held_out(
    data: Dataset, folds: Folds, fits: FitsBySplit, setting: Setting
) -> HeldOutForecasts:
    """Return the forecasts of the rows that each split holds out. ``folds`` are of these rows.

    Splits share a pass over the rows where they can. Such a pass makes no remarks, so a fit that
    may have some is also asked by itself.
    """
    count = candidate_count(fits)
    fits = {split: candidates for split, candidates in fits.items() if split != folds.count}
    result = HeldOutForecasts([[] for _ in range(count)], [{} for _ in range(count)])
    if fits and not folds.exhaustive:
        folds.entries(next(iter(fits)))  # Made once, before the threads want it.
    predicted: set[int] = set()
    for splits, entries, forecasts in _shared_passes(data, folds, fits, setting):
        predicted.update(splits)
        for pieces, forecast in zip(result.pieces, forecasts, strict=True):
            pieces.append((entries, forecast))

    def by_itself(split: int) -> tuple[RowIndex, list[tuple[Forecast, tuple[Remark, ...]]]]:
        rows, entries = folds.entries(split)
        if not len(rows):
            return entries, []
        held_out = data.take(rows)
        if not know_all_rows(fits[split]):
            return entries, [forecast_of(fit, held_out, setting) for fit in fits[split]]
        forecasts = forecasts_of(fits[split], held_out, setting)
        return entries, [(forecast, ()) for forecast in forecasts]

    rest = [split for split in fits if split not in predicted or not know_all_rows(fits[split])]
    by_split = map_threads(by_itself, rest, 20 * len(data) * count)
    for split, (entries, by_candidate) in zip(rest, by_split, strict=True):
        for candidate, (forecast, remarks) in enumerate(by_candidate):
            result.remarks[candidate][split] = remarks
            if split not in predicted:
                result.pieces[candidate].append((entries, forecast))
    return result


def _shared_passes(
    data: Dataset, folds: Folds, fits: FitsBySplit, setting: Setting
) -> Iterator[tuple[Sequence[int], RowIndex, Sequence[Forecast]]]:
    """Yield splits that can share a pass, with their entries and each candidate's forecast."""
    if folds.exhaustive:  # In one pass, each row is predicted by the fit that holds it out.
        for repeat, partition in enumerate(folds.partitions):
            first, start = repeat * partition.count, repeat * len(data)
            splits = sorted(split for split in fits if 0 <= split - first < partition.count)
            entries: RowIndex = slice(start, start + len(data))
            labels, held_out = partition.labels, data
            if len(splits) < min(partition.count, 2):
                continue
            if len(splits) < partition.count:
                rows = np.flatnonzero(np.isin(labels, np.subtract(splits, first)))
                labels = np.searchsorted(np.subtract(splits, first), labels[rows])
                entries, held_out = start + rows, data.take(rows)
            values = _together([fits[split] for split in splits], labels, held_out, setting)
            if values is not None:
                yield splits, entries, [*map(Forecast, values)]
    elif folds.design.resamples:  # All rows are encoded already, and a third are wanted.

        def at_entries(split: int, everywhere: Forecast) -> Forecast:
            return everywhere.take(folds.entries(split)[0])

        plain = {split: fits[split] for split in fits if know_all_rows(fits[split])}
        for split, forecasts in use_forecasts(at_entries, plain, data, setting).items():
            yield [split], folds.entries(split)[1], forecasts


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
        if not rows.keeps_predictions:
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
