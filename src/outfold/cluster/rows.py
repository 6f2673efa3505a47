"""A study's rows on the workers of a Dask cluster, and the exact ranking of their predictions."""

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.cluster.first_pass import agreed_encoder, sample_draws, witnesses
from outfold.cluster.fold_rules import folds_by_rule
from outfold.cluster.loading import Loader, Schema
from outfold.cluster.source import (
    Place,
    UnreadPartition,
    changed,
    checksum,
    compute,
    merged,
    on_parts,
    read_part,
)
from outfold.data.dataset import Dataset, Features
from outfold.engine.dask_workers import pickled, unpickled
from outfold.engine.predicting import Predictions
from outfold.engine.resuming import Digest, WorkFolder, unknown_part
from outfold.engine.rows import KEY, Lines, Merge, ReadsColumns, Rows, add
from outfold.folds.folds import Folds
from outfold.folds.scheme import Scheme
from outfold.metrics.metric import Forecast
from outfold.metrics.ranking import Concordance
from outfold.terms.encoder import Encoder, LearnedColumns
from outfold.terms.formula import Formula
from outfold.terms.nodes import columns_in

Step: TypeAlias = Callable[[Dataset], Dataset]

_ROWS_FOR_SHIFTS = 2_000
"""About how many rows place an encoder's shifts, which need only be typical values."""
MOST_SORTED = 400_000_000
"""Bounds the predictions that the workers exchange to rank them exactly."""
_MODELS_PER_SORT = 4
"""Bounds the predictions of each row that one sort holds."""


@dataclass(frozen=True, eq=False)
class PartitionedRows(Rows):
    """The partitions' usable rows, after any ``steps``. ``stand_in`` is the sample before them.

    ``digests`` identify each predictor's values, and under ``""`` the rows with their roles.
    """

    client: Any
    parts: Sequence[UnreadPartition]
    loader: Loader
    stand_in: Dataset
    sample: Dataset
    size: int
    folder: WorkFolder | None = None
    digests: Mapping[str, str] = field(default_factory=dict)
    steps: tuple[Step, ...] = ()
    _encoders: dict[Formula, Encoder] = field(default_factory=dict)

    in_memory = False

    @cached_property
    def catalogue(self) -> Features:
        added = [step for step in self.steps if isinstance(step, LearnedColumns)]
        return reduce(lambda features, step: step.apply(features), added, self.stand_in.features)

    def derive(self, step: Step) -> "PartitionedRows":
        sample = step(self.sample)
        size = round(self.size * len(sample) / max(len(self.sample), 1))
        return replace(self, sample=sample, size=size, steps=(*self.steps, step))

    def folds(self, scheme: Scheme, seed: int) -> Folds:
        return folds_by_rule(scheme, seed, self.sample)

    def encoder(self, formula: Formula) -> Encoder:
        """Return one encoder for every partition and fold: all levels, and bases from all rows.

        It does not depend on the study's other models, so saved passes outlive changes to those.
        """
        if formula not in self._encoders:
            everything = replace(self, sample=self.stand_in, steps=())
            features = self.stand_in.features.select(formula.columns)
            few = features.take(
                np.unique(
                    np.concatenate([self.few_rows(self.stand_in), *witnesses(formula, features)])
                )
            )
            self._encoders[formula] = agreed_encoder(formula, few, everything)
        return self._encoders[formula]

    def few_rows(self, sample: Dataset) -> Integers:
        """Return a sample's first row, and a few that any study would draw."""
        share = _ROWS_FOR_SHIFTS / sum(part.place.size for part in self.parts)
        return np.union1d([0], np.flatnonzero(sample_draws(sample.features.rows) < share))

    def few(self, columns: Iterable[str]) -> Dataset:
        return self.sample.select(columns).take(self.few_rows(self.sample))

    def reduce(
        self,
        columns: Iterable[str],
        function: Callable[..., Any],
        *arguments: Any,
        merge: Merge = add,
    ) -> Any:
        """Return the sum, from the work folder if the very same pass has been made.

        Solvers ask for the same passes in the same order, so a second run catches up at once.
        """
        read, name = self._read(columns), None
        if self.folder is not None and not unknown_part(self.steps, arguments):
            digests = [self.digests[column] for column in ("", *read)]
            name = str(Digest(digests, self.steps, function.__qualname__, arguments))[:32]
            if (saved := self.folder.load("passes", name)) is not None:
                return saved
        result = compute(self.client, merged(self._each(read, function, arguments), merge))
        if self.folder is not None and name is not None and result is not None:
            with suppress(TypeError):  # Only the sums behind fits are plain enough to keep.
                self.folder.save("passes", name, result)
        return result

    def _read(self, columns: Iterable[str]) -> list[str]:
        """Return the predictors to load for some columns, which the steps may have made."""
        for_steps: list[str] = []
        for step in self.steps:
            if isinstance(step, LearnedColumns):
                for_steps += (name for call in step.calls for name in columns_in(call))
            elif isinstance(step, ReadsColumns):
                for_steps += step.columns
        return [
            name for name in dict.fromkeys((*columns, *for_steps)) if name in self.loader.predictors
        ]

    def reduce_by_key(
        self,
        columns: Iterable[str],
        tabulate: Callable[[Dataset], Lines],
        summarise: Callable[[Lines], Any],
        buckets_per_part: int = 1,
    ) -> Any:
        """Return ``Rows.reduce_by_key``. Dask sorts the lines into buckets, on disk."""
        import dask.dataframe
        from dask import delayed

        layout = _as_frame(self.sample, tabulate).iloc[:0]
        tables = [
            delayed(_or_else)(table, pickle.dumps(layout))
            for table in self._each(self._read(columns), _as_frame, (tabulate,))
        ]
        lines = dask.dataframe.from_delayed(tables, meta=layout, verify_meta=False)
        buckets = lines.shuffle(
            KEY, True, len(tables) * buckets_per_part, shuffle_method="p2p"
        ).to_delayed()
        call = delayed(pickled(summarise))
        return compute(
            self.client, merged([delayed(_on_bucket)(call, bucket) for bucket in buckets], add)
        )

    def _each(
        self, predictors: Iterable[str], function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> list[Any]:
        return on_parts(
            self.parts, _on_rows, self.loader.only(predictors), self.steps, function, arguments
        )

    def values_at(self, column: str, rows: Sequence[int]) -> list[Any]:
        """Return a column's values at a few positions in the input."""
        value_of = dict[int, Any]()
        for part in self.parts:
            if inside := [row for row in rows if 0 <= row - part.place.first_row < part.place.size]:
                value_of |= compute(
                    self.client,
                    on_parts([part], _values, {column: self.loader.schema[column]}, inside)[0],
                )
        return [value_of[row] for row in rows]


def _values(holder: Any, place: Place, schema: Schema, rows: list[int]) -> dict[int, Any]:
    series = read_part(holder, place, schema).to_series()
    return {row: series[row - place.first_row] for row in rows}


def _on_rows(
    holder: Any,
    place: Place,
    loader: Loader,
    steps: Sequence[Step],
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
) -> Any:
    data, _ = loader.load(read_part(holder, place, loader.columns), place.first_row)
    if data is None or checksum(data) != place.checksum:
        raise changed(place)
    data = loader.with_classes(data)
    for step in steps:
        data = step(data) if len(data) else data
    return function(data, *arguments) if len(data) else None


def _as_frame(data: Dataset, tabulate: Callable[[Dataset], Mapping[str, Any]]) -> Any:
    import pandas

    return pandas.DataFrame(tabulate(data))


def _or_else(frame: Any, empty: bytes) -> Any:
    return pickle.loads(empty) if frame is None or not len(frame) else frame


def _on_bucket(summarise: bytes, lines: Any) -> Any:
    arrays = {name: lines[name].to_numpy() for name in lines.columns}
    return unpickled(summarise)(arrays) if len(lines) else None


def sorted_sums(
    rows: PartitionedRows, folds: Folds, metric: Concordance, models: Mapping[int, Predictions]
) -> dict[int, Matrix]:
    """Return each model's ``Metric.sums`` by split.

    Sorting moves every prediction, so on very many rows only the first models get them.
    """
    indices = list(models)[: max(MOST_SORTED // (rows.size * folds.repeats), _MODELS_PER_SORT)]
    step, by_model = max(_MODELS_PER_SORT // folds.repeats, 1), []
    for start in range(0, len(indices), step):
        by_model += _of_models(
            rows, folds, metric, [models[index] for index in indices[start : start + step]]
        )
    return dict(zip(indices, by_model, strict=True))


def _of_models(
    rows: PartitionedRows, folds: Folds, metric: Concordance, models: Sequence[Predictions]
) -> list[Matrix]:
    """Return ``sorted_sums`` of a few models, from one exchange of their predictions."""
    ranges, edges = len(rows.parts) * folds.repeats, []
    for model in models:
        predicted = model.held_out(rows.sample, folds.on(rows.sample)).values
        cuts = np.unique(np.quantile(predicted, np.arange(1, ranges) / ranges, method="lower"))
        edges.append(cuts + 1e-9 * np.abs(cuts))  # Ties but for rounding stay in one range.
    step = _Sorting(folds, metric, models, edges, ranges)
    sums = rows.reduce_by_key(
        rows.loader.predictors, step.tabulate, step.summarise, len(models) * folds.repeats
    )
    by_model = []
    for index in range(len(models)):
        first, second, within, weight = np.moveaxis(
            np.array([sums[key] for key in sorted(sums) if key // ranges == index]), 1, 0
        )
        # A pair from two ranges is in order whenever its first member is in the higher one.
        ordered = (within + first * (np.cumsum(second, axis=0) - second)).sum(axis=0)
        pairs = first.sum(axis=0) * second.sum(axis=0)
        weights = weight.sum(axis=0) * (pairs > 0)
        losses = (1 - ordered / np.where(pairs > 0, pairs, 1)) * weights
        if weights[-1] > 0:  # The folds then show only the spread about the value of all rows.
            shift = losses[-1] / weights[-1] - losses[:-1].sum() / weights[:-1].sum()
            losses += shift * weights
        by_model.append(np.column_stack([losses, weights])[:-1])
    return by_model


@dataclass(frozen=True, eq=False)
class _Sorting:
    """Ranks predictions within ``ranges`` of them, cut for each model at its ``edges``."""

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
        for index, (model, edges) in enumerate(zip(self.models, self.edges, strict=True)):
            forecast = model.held_out(data, folds)
            lines = pl.DataFrame({**shared, "predicted": forecast.values})
            if forecast.common_scale is not None:
                together = lines.with_columns(
                    split=pl.lit(folds.count, pl.Int16), predicted=forecast.common_scale
                )
                lines = pl.concat([lines, together])
            lines = lines.group_by("split", "predicted").sum()
            keys = index * self.ranges + np.searchsorted(edges, lines["predicted"].to_numpy())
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
