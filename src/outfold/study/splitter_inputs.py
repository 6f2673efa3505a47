"""What a hand-written loop would pass to a user's splitter."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from outfold.arrays import Integers
from outfold.data.dataset import Roles
from outfold.data.frames import export_frame, frame_kind
from outfold.data.table import Table
from outfold.estimators.external import take_rows


@dataclass(frozen=True, eq=False)
class SplitterInputs:
    """The data, response and groups as they were passed; the last two as values or by name.

    ``columns`` are those that the data came with. A splitter sees all but the response, so its
    folds do not depend on the models.
    """

    source: Any
    y: Any
    group: Any
    table: Table
    columns: tuple[str, ...]
    roles: Roles

    def __call__(self, rows: Integers) -> tuple[Any, Any, Any]:
        """Return ``X``, ``y`` and ``groups`` at some positions in the input."""
        y = self._role(self.y, self.roles.response, rows)
        groups = (
            None if self.roles.group is None else self._role(self.group, self.roles.group, rows)
        )
        return self._predictors(rows), y, groups

    def _predictors(self, rows: Integers) -> Any:
        source, response = self.source, self.roles.response
        if frame_kind(source) == "pandas" and source.ndim == 2:
            return source.iloc[rows, [str(name) != response for name in source.columns]]
        is_matrix = isinstance(source, np.ndarray | list) or frame_kind(source) == "pandas"
        if hasattr(source, "tocsr"):
            return source.tocsr()[rows]
        if is_matrix and response not in self.columns:
            return take_rows(source, rows)
        frame = pl.DataFrame([self.table.frame[name] for name in self.columns if name != response])
        return (
            frame[rows].to_numpy() if is_matrix else export_frame(frame[rows], frame_kind(source))
        )

    def _role(self, passed: Any, column: str, rows: Integers) -> Any:
        if frame_kind(passed) == "pandas":
            return passed.iloc[rows]
        if column in self.columns and frame_kind(self.source) == "pandas":
            return self.source.iloc[rows, [*map(str, self.source.columns)].index(column)]
        return self.table.column(column).gather(rows).to_numpy()
