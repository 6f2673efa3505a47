"""Rows as people know them: by position in a message, and by the labels of a pandas index."""

import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Vector
from outfold.base.errors import counted, list_some
from outfold.data.names import unused_name
from outfold.data.to_polars import is_pandas

_POSITIONS = re.compile(r"(?<=\(from 0: )\d+(?:, \d+)*(?:, \.\.\.)?")
_ONE_POSITION = re.compile(r"\brow ([\d,]+) \(from 0(?=\))")


def describe_rows(rows: Integers, values: Vector | None = None) -> str:
    """Return a count of rows with the first few positions and values, for a message."""
    where = describe_some_rows(len(rows), rows[:6].tolist())
    return where if values is None else f"{where[:-1]}; values {list_some(values[:6].tolist())})"


def describe_some_rows(count: int, first: Sequence[int]) -> str:
    """Return a count of rows, with the positions of the first few.

    >>> describe_some_rows(2, [4, 7])
    '2 rows (from 0: 4, 7)'
    """
    return f"{counted(count, 'row')} (from 0: {list_some(first)})"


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

    def in_text(self, text: str) -> str:
        """Return a message with the labels after each list of positions."""

        def labelled(match: re.Match[str], rows: Sequence[int]) -> str:
            if max(rows) >= len(self._index):
                return match[0]
            return f"{match[0]}; index {list_some(map(_plain, self._index[rows].tolist()))}"

        text = _POSITIONS.sub(lambda m: labelled(m, [*map(int, re.findall(r"\d+", m[0]))]), text)
        return _ONE_POSITION.sub(lambda m: labelled(m, [int(m[1].replace(",", ""))]), text)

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
