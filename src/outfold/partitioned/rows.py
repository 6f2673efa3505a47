"""A study's rows on the workers of a Dask cluster."""

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, TypeAlias

import numpy as np

from outfold.arrays import Integers
from outfold.data.dataset import Dataset, Features
from outfold.engine.dask_workers import pickled, unpickled
from outfold.engine.identity import Digest, unknown_part
from outfold.engine.work_folder import WorkFolder
from outfold.folds.folds import Folds
from outfold.folds.scheme import Scheme
from outfold.partitioned.columns import agreed_encoder
from outfold.partitioned.fold_rules import folds_by_rule
from outfold.partitioned.loader import Loader
from outfold.partitioned.passes import checksum, compute, merged, on_parts
from outfold.partitioned.source import Part, Place, changed, read_part
from outfold.partitioned.survey import sample_draws, witnesses
from outfold.partitioned.types import Schema
from outfold.rows import KEY, Lines, Merge, ReadsColumns, Rows, add
from outfold.terms.encoder import Encoder
from outfold.terms.formula import Formula
from outfold.terms.learned import LearnedColumns
from outfold.terms.nodes import columns_in

_ROWS_FOR_SHIFTS = 2_000
Step: TypeAlias = Callable[[Dataset], Dataset]


@dataclass(frozen=True, eq=False)
class PartitionedRows(Rows):
    """The partitions' usable rows, after any ``steps``. ``stand_in`` is the sample before them.

    ``digests`` identify each predictor's values, and under ``""`` the rows with their roles.
    """

    client: Any
    parts: Sequence[Part]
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
            delayed(_or_else)(one, pickle.dumps(layout))
            for one in self._each(self._read(columns), _as_frame, (tabulate,))
        ]
        lines = dask.dataframe.from_delayed(tables, meta=layout, verify_meta=False)
        buckets = lines.shuffle(
            KEY, True, len(tables) * buckets_per_part, shuffle_method="p2p"
        ).to_delayed()
        call = delayed(pickled(summarise))
        return compute(self.client, merged([delayed(_on_bucket)(call, b) for b in buckets], add))

    def _each(
        self, predictors: Iterable[str], function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> list[Any]:
        return on_parts(
            self.parts, _on_rows, self.loader.only(predictors), self.steps, function, arguments
        )

    def values_at(self, column: str, rows: Sequence[int]) -> list[Any]:
        """Return a column's values at a few positions in the input."""
        found = dict[int, Any]()
        for part in self.parts:
            if inside := [row for row in rows if 0 <= row - part.place.first_row < part.place.size]:
                found |= compute(
                    self.client,
                    on_parts([part], _values, {column: self.loader.schema[column]}, inside)[0],
                )
        return [found[row] for row in rows]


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
