"""Passes over the partitions on a Dask cluster. Sums are added in a fixed order, so the numbers
do not depend on the workers."""

import pickle
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from outfold.data.dataset import Dataset
from outfold.engine.cluster import ClusterError, explain_losses
from outfold.engine.dask_workers import pickled, unpickled
from outfold.partitioned.source import Part
from outfold.rows import Merge

_FAN_IN = 4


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
