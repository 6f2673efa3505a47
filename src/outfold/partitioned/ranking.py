"""The exact AUC or Gini of each fold, by sorting predictions into ranges on the workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from outfold.arrays import Matrix, Vector
from outfold.data.dataset import Dataset
from outfold.engine.predicting import Predictions
from outfold.folds.folds import Folds
from outfold.partitioned.rows import PartitionedRows
from outfold.rows import KEY
from outfold.stats.metric import Forecast
from outfold.stats.ranking import Concordance

MOST_SORTED = 400_000_000
_MODELS_PER_PASS = 4


def sorted_sums(
    rows: PartitionedRows, folds: Folds, metric: Concordance, models: Mapping[int, Predictions]
) -> dict[int, Matrix]:
    """Return ``Metric.sums`` by split. Sorting moves every prediction, so on very many rows only
    the first models get them."""
    indices = list(models)[: max(MOST_SORTED // (rows.size * folds.repeats), _MODELS_PER_PASS)]
    step, found = max(_MODELS_PER_PASS // folds.repeats, 1), []
    for start in range(0, len(indices), step):
        found += _of_models(
            rows, folds, metric, [models[index] for index in indices[start : start + step]]
        )
    return dict(zip(indices, found, strict=True))


def _of_models(
    rows: PartitionedRows, folds: Folds, metric: Concordance, models: Sequence[Predictions]
) -> list[Matrix]:
    ranges, edges = len(rows.parts) * folds.repeats, []
    for model in models:
        predicted = model.held_out(rows.sample, folds.on(rows.sample)).values
        cuts = np.unique(np.quantile(predicted, np.arange(1, ranges) / ranges, method="lower"))
        edges.append(cuts + 1e-9 * np.abs(cuts))  # Ties but for rounding stay in one range.
    step = _Sorting(folds, metric, models, edges, ranges)
    sums = rows.reduce_by_key(
        rows.loader.predictors, step.tabulate, step.summarise, len(models) * folds.repeats
    )
    found = []
    for at in range(len(models)):
        first, second, within, weight = np.moveaxis(
            np.array([sums[key] for key in sorted(sums) if key // ranges == at]), 1, 0
        )
        # A pair from two ranges is in order whenever its first member is in the higher one.
        ordered = (within + first * (np.cumsum(second, axis=0) - second)).sum(axis=0)
        pairs = first.sum(axis=0) * second.sum(axis=0)
        weights = weight.sum(axis=0) * (pairs > 0)
        losses = (1 - ordered / np.where(pairs > 0, pairs, 1)) * weights
        if weights[-1] > 0:  # The folds then show only the spread about the value of all rows.
            shift = losses[-1] / weights[-1] - losses[:-1].sum() / weights[:-1].sum()
            losses += shift * weights
        found.append(np.column_stack([losses, weights])[:-1])
    return found


@dataclass(frozen=True, eq=False)
class _Sorting:
    folds: Folds
    metric: Concordance
    models: Sequence[Predictions]
    edges: Sequence[Vector]
    ranges: int

    def tabulate(self, data: Dataset) -> dict[str, Any]:
        """Return a line for each model, split and distinct prediction, so that ties stay small.

        Predictions on a common scale are listed again, under a split that stands for all rows.
        """
        folds, tables = self.folds.on(data), []
        if not folds.entry_count:
            return {}
        weight = data.weight[folds.entry_rows]
        shared = {
            "split": folds.entry_splits.astype(np.int16),
            "weight": weight,
            "actual": weight * data.response[folds.entry_rows],
        }
        for at, (model, edges) in enumerate(zip(self.models, self.edges, strict=True)):
            forecast = model.held_out(data, folds)
            lines = pl.DataFrame({**shared, "predicted": forecast.values})
            if forecast.common_scale is not None:
                together = lines.with_columns(
                    split=pl.lit(folds.count, pl.Int16), predicted=forecast.common_scale
                )
                lines = pl.concat([lines, together])
            lines = lines.group_by("split", "predicted").sum()
            keys = at * self.ranges + np.searchsorted(edges, lines["predicted"].to_numpy())
            tables.append(lines.hstack([pl.Series(KEY, keys.astype(np.int32))]))
        return {series.name: series.to_numpy() for series in pl.concat(tables)}

    def summarise(self, lines: Mapping[str, Any]) -> dict[int, Matrix]:
        """Return, for each range and split, its two sides, its ordered pairs and its weight."""
        sums: dict[int, Matrix] = {}
        for (key, split), part in pl.DataFrame(dict(lines)).group_by(KEY, "split"):
            weight, actual = part["weight"].to_numpy(), part["actual"].to_numpy()
            first, second = (side.sum() for side in self.metric.sides(actual / weight, weight))
            share = (
                self.metric.score(actual / weight, Forecast(part["predicted"].to_numpy()), weight)
                or 0.0
            )
            by_split = sums.setdefault(int(key), np.zeros((4, self.folds.count + 1)))
            by_split[:, split] = first, second, share * first * second, weight.sum()
        return sums
