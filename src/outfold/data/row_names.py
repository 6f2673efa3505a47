"""Rows as people know them: by position in a message, and by the labels of a pandas index."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Vector
from outfold.base.errors import counted, list_some
from outfold.data.names import unused_name
from outfold.data.to_polars import is_pandas


def describe_rows(
    rows: Integers, values: Vector | None = None, index: "IndexLabels | None" = None
) -> str:
    """Return a count of rows with the first few positions, labels and values, for a message."""
    first = rows[:6].tolist()
    details = [] if index is None else [index.describe(first)]
    if values is not None:
        details.append(f"values {list_some(values[:6].tolist())}")
    return describe_some_rows(len(rows), first, *details)


def describe_some_rows(count: int, first: Sequence[int], *details: str) -> str:
    """Return a count of rows, with the positions of the first few and any details of those.

    >>> describe_some_rows(2, [4, 7])
    '2 rows (counting from 0: 4, 7)'
    """
    return f"{counted(count, 'row')} (counting from 0: {'; '.join([list_some(first), *details])})"


class IndexLabels:
    """The index of a pandas frame, where it says more than the rows' positions do."""

    def __init__(self, index: Any) -> None:
        self._index = index.to_flat_index()

    @classmethod
    def of(cls, *sources: Any) -> "IndexLabels | None":
        """Return the labels of the first pandas object; None if they only count from 0."""
        index = next((source.index for source in sources if is_pandas(source)), None)
        if index is None or index.equals(sys.modules["pandas"].RangeIndex(len(index))):
            return None
        return cls(index)

    def describe(self, rows: Sequence[int]) -> str:
        """Return the labels of a few rows, for a message."""
        return f"index {list_some(map(_plain, self._index[list(rows)].tolist()))}"

    def in_frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return a table that has ``row``, with the labels beside it as numbers or text."""
        labels = self._index.take(frame["row"].to_numpy())
        is_number = isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "iuf"
        values = labels.to_numpy() if is_number else [str(_plain(label)) for label in labels]
        column = pl.Series(unused_name("index", frame.columns), values)
        return frame.clone().insert_column(frame.columns.index("row") + 1, column)

    def in_pandas(self, frame: Any) -> Any:
        """Return the same for a pandas frame, with the labels in their own type."""
        labels = self._index.take(frame["row"].to_numpy())
        frame.insert(frame.columns.get_loc("row") + 1, unused_name("index", frame.columns), labels)
        return frame


def _plain(label: Any) -> Any:
    return str(label).removesuffix(" 00:00:00") if hasattr(label, "isoformat") else label
