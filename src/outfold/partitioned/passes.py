"""Passes over the partitions on a Dask cluster. Sums are added in a fixed order, so the numbers
do not depend on the workers."""

import pickle
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from outfold.data.dataset import Dataset
from outfold.engine.cluster import ClusterError, explain_losses
from outfold.engine.dask_workers import pickled, unpickled
from outfold.engine.identity import Digest, unknown_part
from outfold.engine.work_folder import WorkFolder
from outfold.partitioned.fold_rules import FoldRule
from outfold.partitioned.loader import Loader
from outfold.partitioned.source import Part, Place, changed, read_part

Merge: TypeAlias = Callable[[Any, Any], Any]
KEY = "key"
_FAN_IN = 4


def add(first: Any, second: Any) -> Any:
    """Return the sum of two results: arrays or objects that add, or tuples and dicts of them."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, tuple):
        return tuple(add(a, b) for a, b in zip(first, second, strict=True))
    if isinstance(first, dict):
        return {key: add(first.get(key), second.get(key)) for key in first | second}
    with np.errstate(all="ignore"):
        return first + second


def compute(client: Any, promise: Any) -> Any:
    """Return the value of a Dask promise."""
    from distributed import KilledWorker

    with explain_losses(client):
        future = client.compute(promise, optimize_graph=False)
        try:
            return future.result()
        except KilledWorker:
            raise ClusterError(
                "Workers keep dying on one partition, most likely for lack of memory. Write the "
                "data in smaller partitions or row groups, or give the workers more."
            ) from None
        finally:
            future.release()


def merged(promises: Sequence[Any], merge: Merge) -> Any:
    """Return a promise of the merged results, few of which are ever held at once."""
    from dask import delayed

    merge_all, call = delayed(_merge_all), delayed(pickled(merge))
    while len(promises) > 1:
        runs = (promises[at : at + _FAN_IN] for at in range(0, len(promises), _FAN_IN))
        promises = [merge_all(call, *run) for run in runs]
    return promises[0]


def _merge_all(merge: bytes, *results: Any) -> Any:
    found = [result for result in results if result is not None]
    return reduce(unpickled(merge), found) if found else None


def on_parts(parts: Iterable[Part], function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """Return a promise of ``function(holder, place, *arguments)`` for each partition."""
    from dask import delayed, is_dask_collection

    # Dask would search plain arguments for promises, and copy them into every task.
    call, on_part = delayed(pickled((function, arguments))), delayed(_on_part)
    return [
        on_part(call, pickle.dumps(part.place), part.holder)
        if is_dask_collection(part.holder)
        else on_part(call, pickle.dumps(part.place), pickle.dumps(part.holder))
        for part in parts
    ]


def _on_part(call: bytes, place: bytes, holder: Any) -> Any:
    function, arguments = unpickled(call)
    holder = pickle.loads(holder) if isinstance(holder, bytes) else holder
    return function(holder, pickle.loads(place), *arguments)


def checksum(data: Dataset) -> int:
    """Return a number that shows if a partition's rows come back in another order."""
    return zlib.crc32(np.ascontiguousarray(data.response).data)


@dataclass(frozen=True, eq=False)
class Rows:
    """The usable rows of all partitions, or only those that some splits, in turn, train on.

    ``digests`` identify each predictor's values, and under ``""`` the rows with their roles.
    """

    client: Any
    parts: Sequence[Part]
    loader: Loader
    stand_in: Dataset
    folder: WorkFolder | None = None
    digests: Mapping[str, str] = field(default_factory=dict)
    within: tuple[tuple[FoldRule, int], ...] = ()

    def training(self, rule: FoldRule, split: int) -> "Rows":
        """Return the rows that a split trains on."""
        if split == rule.shape.count:
            return self
        stand_in = self.stand_in.take(rule.folds(self.stand_in).train(split))
        return replace(self, stand_in=stand_in, within=(*self.within, (rule, split)))

    def total(
        self,
        predictors: Iterable[str],
        function: Callable[..., Any],
        *arguments: Any,
        merge: Merge = add,
    ) -> Any:
        """Return the sum of ``function(data, *arguments)`` over the partitions."""
        return compute(self.client, merged(self._each(predictors, function, arguments), merge))

    def saved_total(
        self,
        predictors: Sequence[str],
        function: Callable[..., Any],
        *arguments: Any,
        merge: Merge = add,
    ) -> Any:
        """Return ``total`` of arrays, from the work folder if the very same pass has been made.

        Solvers ask for the same passes in the same order, so a second run catches up at once.
        """
        if self.folder is None or unknown_part(arguments):
            return self.total(predictors, function, *arguments, merge=merge)
        read = [self.digests[name] for name in ("", *predictors)]
        name = str(Digest(read, self.within, function.__qualname__, arguments))[:32]
        if (result := self.folder.load("passes", name)) is None:
            result = self.total(predictors, function, *arguments, merge=merge)
            self.folder.save("passes", name, result)
        return result

    def total_by_key(
        self,
        predictors: Iterable[str],
        tabulate: Callable[[Dataset], Mapping[str, Any]],
        summarise: Callable[[Mapping[str, Any]], Any],
        *,
        buckets_per_part: int = 1,
    ) -> Any:
        """Return the sum of ``summarise`` over tables that each hold all the lines of some keys.

        ``tabulate`` gives a partition's lines as arrays by name, one of them ``KEY``. Dask sorts
        the lines into buckets on the workers' disks.
        """
        import dask.dataframe
        from dask import delayed

        layout = _as_frame(self.stand_in, tabulate).iloc[:0]
        tables = [
            delayed(_or_else)(own, pickle.dumps(layout))
            for own in self._each(predictors, _as_frame, (tabulate,))
        ]
        lines = dask.dataframe.from_delayed(tables, meta=layout, verify_meta=False)
        count = len(tables) * buckets_per_part
        buckets = lines.shuffle(KEY, True, count, shuffle_method="p2p").to_delayed()
        call = delayed(pickled(summarise))
        return compute(self.client, merged([delayed(_on_bucket)(call, b) for b in buckets], add))

    def _each(
        self, predictors: Iterable[str], function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> list[Any]:
        loader = self.loader.only(predictors)
        return on_parts(self.parts, _on_rows, loader, self.within, function, arguments)


def _on_rows(
    holder: Any,
    place: Place,
    loader: Loader,
    within: Sequence[tuple[FoldRule, int]],
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
) -> Any:
    data, _ = loader.load(read_part(holder, place, loader.columns), place.first_row)
    if data is None or checksum(data) != place.checksum:
        raise changed(place)
    for rule, split in within:
        data = data.take(rule.folds(data).train(split))
    return function(data, *arguments) if len(data) else None


def _as_frame(data: Dataset, tabulate: Callable[[Dataset], Mapping[str, Any]]) -> Any:
    import pandas

    return pandas.DataFrame(tabulate(data))


def _or_else(frame: Any, empty: bytes) -> Any:
    return pickle.loads(empty) if frame is None else frame


def _on_bucket(summarise: bytes, lines: Any) -> Any:
    arrays = {name: lines[name].to_numpy() for name in lines.columns}
    return unpickled(summarise)(arrays) if len(lines) else None
