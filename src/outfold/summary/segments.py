"""Each leading model's loss and metrics in each of the user's segments, with their intervals."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from outfold.base.arrays import Matrix
from outfold.inference.entries import EntrySums, unit_keys, unit_of
from outfold.inference.model_error import overfit_inflation
from outfold.inference.segment_intervals import SegmentEvidence, segment_limits
from outfold.inference.sums import Influences
from outfold.metrics.loss import Loss
from outfold.metrics.metric import Metric
from outfold.study.scored import ScoredStudy
from outfold.study.segment_sums import (
    Cell,
    Keys,
    SegmentScorer,
    SegmentSize,
    block_keys,
    influences_of,
    segment_sizes,
)
from outfold.study.segments import Segmentation
from outfold.summary.schema import SegmentSummary, Summary, finite
from outfold.summary.wording import leading_models

_MODELS_PER_PASS = 4  # A pass holds each one's loss in every row, under every metric.
_FEWEST_BLOCKS = 4  # A segment that spans fewer blocks of time is itself a period.


def segment_lines(scored: ScoredStudy, summary: Summary) -> list[SegmentSummary]:
    """Return a line for each segment and model."""
    study, lines = scored.study, []
    names = [model["name"] for model in leading_models(summary) if model["status"] != "failed"]
    indices = [study.place_of(name) for name in names]
    reader = EntrySums(study.segment_rows, study.folds)
    for segmentation in study.segmentations:
        sizes = reader.reduce((), segment_sizes, segmentation)
        by_cell: dict[tuple[int, int], SegmentSummary] = {}
        for start in range(0, len(indices), _MODELS_PER_PASS):
            batch = indices[start : start + _MODELS_PER_PASS]
            by_cell |= _lines(scored, reader, segmentation, sizes, batch)
        lines += [by_cell[segment, index] for segment in sorted(sizes) for index in indices]
    if "events" not in summary:
        for line in lines:
            del line["events"]
    return lines


def _lines(
    scored: ScoredStudy,
    reader: EntrySums,
    segmentation: Segmentation,
    sizes: Mapping[int, SegmentSize],
    indices: Sequence[int],
) -> dict[tuple[int, int], SegmentSummary]:
    """Return the lines of some candidates, by segment and candidate."""
    study, columns = scored.study, scored.columns(indices)
    metrics = (study.setting.loss, *study.setting.metrics)
    sampling = scored.measured(study.setting.loss).sampling
    sources = {index: scored.predictions[index] for index in indices}
    scorer = SegmentScorer(segmentation, sizes, metrics, sources, study.family)
    expected, sums = reader.reduce(columns, scorer.sums)
    limits: dict[Cell, tuple[float, float] | None] = {}
    if sampling is not None:
        inflations = {index: _inflation(scored, index) for index in indices}
        by_row = reader.reduce(columns, scorer.row_influences, sums)
        clusters = _clusters(scored, reader, scorer, sums)
        for cell, rows in by_row.items():
            segment, index, position = cell
            size, metric = sizes[segment], metrics[position]
            evidence = SegmentEvidence(
                sums[cell],
                rows,
                [by_cell[cell] for by_cell in clusters if cell in by_cell],
                size.rarest,
                size.rarest if study.setting.ranks_across_folds else size.rarest_per_split,
                inflations[index] if isinstance(metric, Loss) else 1.0,
            )
            limits[cell] = segment_limits(metric, evidence, sampling.level)

    def figures(cell: Cell) -> list[float | None]:
        return _reported(metrics[cell[-1]], sums.get(cell), limits.get(cell))

    lines = {}
    for segment, size in sizes.items():
        for index in indices:
            cv, lower, upper = figures((segment, index, 0))
            others = {
                str(metric): figures((segment, index, position))
                for position, metric in enumerate(metrics[1:], 1)
            }
            with np.errstate(all="ignore"):
                mean_prediction = expected.get((segment, index), np.nan) / size.entry_weight
            lines[segment, index] = SegmentSummary(
                by=segmentation.by.name,
                segment=segmentation.labels[segment],
                model=study.candidates[index].name,
                rows=size.rows,
                events=round(size.events),
                weight=size.weight,
                cv=cv,
                cv_lower=lower,
                cv_upper=upper,
                actual=finite(size.means[0]) if len(size.means) == 1 else None,
                expected=finite(mean_prediction),
                metrics={name: values[0] for name, values in others.items()},
                limits={name: values[1:] for name, values in others.items()},
            )
    return lines


def _reported(
    metric: Metric, sums: Matrix | None, limits: tuple[float, float] | None
) -> list[float | None]:
    """Return a metric's value, its lower limit and its upper one, on the reported scale."""
    value = None if sums is None else finite(metric.finish(metric.mean(sums[0])))
    if value is None or limits is None:
        return [value, None, None]
    return [value, *map(finite, sorted(metric.finish(limit) for limit in limits))]


def _inflation(scored: ScoredStudy, index: int) -> float:
    """Return the factor by which a candidate's overfitting inflates the variance of its loss."""
    loss = scored.study.setting.loss
    train = float(scored.outcomes[index].fit_losses(loss)[0, -1])
    if index not in scored.ranked or loss.lowest < 0 or np.isnan(train):
        return 1.0
    return overfit_inflation(scored.ranked[index].mean, train)


def _clusters(
    scored: ScoredStudy, reader: EntrySums, scorer: SegmentScorer, sums: Mapping[Cell, Matrix]
) -> list[dict[Cell, Influences]]:
    """Return the influences of the groups, and of the blocks of time, that tie rows together.

    Where each segment is one site, its figures are about that site, and its rows are the units.
    """
    study, columns = scored.study, scored.columns(scorer.sources)

    def over(keys: Keys) -> dict[Cell, Influences]:
        lines = partial(scorer.lines, study.folds, sums, keys)
        return dict(reader.rows.reduce_by_key(columns, lines, influences_of) or {})

    clusters = []
    if unit_of(study.folds, study.data) != "row":
        by_unit = over(unit_keys)
        if any(units.count > 1 for units in by_unit.values()):
            clusters.append(by_unit)
    if scored.times is not None:
        by_block = over(partial(block_keys, scored.times.block_starts)).items()
        clusters.append({cell: units for cell, units in by_block if units.count >= _FEWEST_BLOCKS})
    return clusters
