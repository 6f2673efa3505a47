"""Each leading model's loss and metrics in each of the user's segments."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector, totals_by
from outfold.inference.entries import Entries, EntrySums, ForecastSource
from outfold.metrics.metric import Forecast, Metric, Observed
from outfold.metrics.ratios import Explained
from outfold.study.scored import ScoredStudy
from outfold.study.segments import Segmentation, first_in_segment
from outfold.summary.schema import SegmentSummary, Summary, finite, finite_list
from outfold.summary.wording import leading_models


class _Sizes(NamedTuple):
    """Each segment's distinct rows, their weight, its entries' weight, and its mean outcomes.

    ``means`` has one column or, for more than two classes, each class's share.
    """

    rows: Vector
    weight: Vector
    entry_weight: Vector
    means: Matrix


def segment_lines(scored: ScoredStudy, summary: Summary) -> list[SegmentSummary]:
    """Return a line for each segment and model."""
    study = scored.study
    names = [model["name"] for model in leading_models(summary) if model["status"] != "failed"]
    indices = [study.place_of(name) for name in names]
    reader, segmentations = EntrySums(study.segment_rows, study.folds), study.segmentations
    metrics = (study.setting.loss, *study.setting.metrics)
    sizes = [
        _Sizes(rows, weight, entry_weight, totals / entry_weight[:, None])
        for rows, weight, entry_weight, totals in reader.reduce((), _sizes, segmentations)
    ]
    sums = reader.reduce(
        scored.columns(indices),
        _model_sums,
        segmentations,
        [size.means for size in sizes],
        metrics,
        [scored.predictions[index] for index in indices],
    )
    lines = []
    for position, (segmentation, size) in enumerate(zip(segmentations, sizes, strict=True)):
        by_model = [
            _lines(segmentation, size, name, metrics, of_model[position])
            for name, of_model in zip(names, sums, strict=True)
        ]
        lines += [line for of_segment in zip(*by_model, strict=True) for line in of_segment]
    return lines


def _lines(
    segmentation: Segmentation,
    size: _Sizes,
    model: str,
    metrics: Sequence[Metric],
    sums: Sequence[Matrix],
) -> list[SegmentSummary]:
    """Return one model's line for each segment of one segmentation."""
    expected, *of_metrics = sums
    with np.errstate(all="ignore"):
        cv, *others = (
            finite_list(metric.finish(metric.mean(metric_sums)))
            for metric, metric_sums in zip(metrics, of_metrics, strict=True)
        )
    return [
        SegmentSummary(
            by=segmentation.by.name,
            segment=label,
            model=model,
            rows=int(size.rows[segment]),
            weight=float(size.weight[segment]),
            cv=cv[segment],
            actual=finite(size.means[segment, 0]) if size.means.shape[1] == 1 else None,
            expected=finite(expected[segment] / size.entry_weight[segment]),
            metrics={
                str(metric): values[segment]
                for metric, values in zip(metrics[1:], others, strict=True)
            },
        )
        for segment, label in enumerate(segmentation.labels)
    ]


def _by_segment(entries: Entries, segmentation: Segmentation) -> Observed:
    codes = segmentation.codes(entries.data, entries.folds)
    observed = entries.observed
    return Observed(observed.values, observed.weight, codes, len(segmentation.labels))


def _sizes(entries: Entries, segmentations: Sequence[Segmentation]) -> list[list[Matrix]] | None:
    """Return, by segmentation, the sums behind ``_Sizes``; None if these rows hold no entry."""
    rows, sizes = entries.folds.entry_rows, []
    if not len(rows):
        return None
    for segmentation in segmentations:
        observed = _by_segment(entries, segmentation)
        assert observed.labels is not None
        first = first_in_segment(observed.labels, rows)
        codes, values = observed.labels[first], observed.values
        outcomes = entries.data.kind.outcomes(values)
        sizes.append(
            [
                np.bincount(codes, minlength=observed.count).astype(np.float64),
                totals_by(codes, entries.data.weight[rows[first]], observed.count),
                observed.part_weights,
                np.column_stack([*map(observed.totals, outcomes)]),
            ]
        )
    return sizes


def _model_sums(
    entries: Entries,
    segmentations: Sequence[Segmentation],
    means: Sequence[Matrix],
    metrics: Sequence[Metric],
    sources: Sequence[ForecastSource],
) -> list[list[list[Matrix]]] | None:
    """Return, by model and segmentation, the total prediction and then each metric's sums."""
    if not entries.folds.entry_count:
        return None
    divided, by_model = [_by_segment(entries, segmentation) for segmentation in segmentations], []
    for source in sources:
        forecast, of_model = source.held_out(entries.data, entries.folds), []
        values = forecast.means
        predicted = values if values.ndim == 1 else np.full(len(values), np.nan)
        for observed, centres in zip(divided, means, strict=True):
            with np.errstate(all="ignore"):
                sums = [_sums(metric, entries, observed, forecast, centres) for metric in metrics]
            of_model.append([observed.totals(predicted), *sums])
        by_model.append(of_model)
    return by_model


def _sums(
    metric: Metric, entries: Entries, observed: Observed, forecast: Forecast, means: Matrix
) -> Matrix:
    """Return a metric's sums in each segment, as if that segment's rows were the only ones."""
    if metric.adds and not isinstance(metric, Explained):
        return metric.sums(observed, forecast)
    splits: Integers = entries.folds.entry_splits
    sums = []
    for (rows, values, weight), centre in zip(observed.parts, means, strict=True):
        segment = Observed(values, weight)
        if not metric.adds:
            segment = Observed(values, weight, splits[rows], entries.folds.count)
        if isinstance(metric, Explained):
            shares = tuple(centre.tolist()) if metric.shares else ()
            metric = replace(metric, centre=float(centre[0]), shares=shares)
        sums.append(metric.sums(segment, forecast.take(rows)).sum(axis=0))
    return np.array(sums)
