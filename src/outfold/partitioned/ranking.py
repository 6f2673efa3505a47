"""The exact AUC or Gini of each fold, by sorting predictions into ranges on the workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from outfold.arrays import Matrix, Vector
from outfold.data.dataset import Dataset
from outfold.partitioned.fold_rules import FoldRule
from outfold.partitioned.passes import KEY, Rows
from outfold.partitioned.predicting import HeldOutRows, SplitFits
from outfold.report.exhibits.bins import Edges
from outfold.stats.ranking import auc, gini


def fold_rankings(
    rows: Rows, columns: Sequence[str], rule: FoldRule, models: Sequence[SplitFits], *, binary: bool
) -> list[list[float]]:
    """Return each model's AUC, if ``binary``, or else its Gini, in the folds that have one."""
    entries = HeldOutRows(rows.stand_in, rule.folds(rows.stand_in))
    ranges, edges = len(rows.parts) * rule.shape.repeats, []
    for predicted in map(entries.predicted, models):
        edges.append(Edges.even(predicted, np.ones(len(predicted)), ranges, 0).edges)
    step = _Sorting(rule, models, edges, ranges, binary)
    per_part = len(models) * rule.shape.repeats
    sums = rows.total_by_key(columns, step.tabulate, step.summarise, buckets_per_part=per_part)
    found = []
    for at in range(len(models)):
        first, second, within = np.moveaxis(
            np.array([sums[key] for key in sorted(sums) if key // ranges == at]), 1, 0
        )
        # A pair from two ranges is in order whenever its first member is in the higher one.
        ordered = (within + first * (np.cumsum(second, axis=0) - second)).sum(axis=0)
        pairs = first.sum(axis=0) * second.sum(axis=0)
        shares = ordered[pairs > 0] / pairs[pairs > 0]
        found.append((shares if binary else 2 * shares - 1).tolist())
    return found


@dataclass(frozen=True, eq=False)
class _Sorting:
    rule: FoldRule
    models: Sequence[SplitFits]
    edges: Sequence[Vector]
    ranges: int
    binary: bool

    def tabulate(self, data: Dataset) -> dict[str, Any]:
        """Return a line for each model, split and distinct prediction, so that ties stay small."""
        folds, tables = self.rule.folds(data), []
        entries, weight = HeldOutRows(data, folds), data.weight[folds.entry_rows]
        shared = {
            "split": folds.entry_splits.astype(np.int16),
            "weight": weight,
            "actual": weight * data.response[folds.entry_rows],
        }
        for at, (fits, edges) in enumerate(zip(self.models, self.edges, strict=True)):
            lines = pl.DataFrame({**shared, "predicted": entries.predicted(fits)})
            lines = lines.group_by("split", "predicted").sum()
            keys = at * self.ranges + np.searchsorted(edges, lines["predicted"].to_numpy())
            tables.append(lines.hstack([pl.Series(KEY, keys.astype(np.int32))]))
        return {series.name: series.to_numpy() for series in pl.concat(tables)}

    def summarise(self, lines: Mapping[str, Any]) -> dict[int, Matrix]:
        """Return, for each range and split, its two totals and the weight of its ordered pairs."""
        sums: dict[int, Matrix] = {}
        for (key, split), own in pl.DataFrame(dict(lines)).group_by(KEY, "split"):
            weight, actual = own["weight"].to_numpy(), own["actual"].to_numpy()
            measure = auc if self.binary else gini
            share = measure(actual / weight, own["predicted"].to_numpy(), weight) or 0.0
            first = actual.sum()
            second = (weight - actual).sum() if self.binary else weight.sum()
            ordered = (share if self.binary else (share + 1) / 2) * first * second
            by_split = sums.setdefault(int(key), np.zeros((3, self.rule.shape.count)))
            by_split[:, split] = first, second, ordered
        return sums
