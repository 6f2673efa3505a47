"""What a hand-written loop would pass to the user's own estimators and splitter."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from outfold.base.arrays import Integers
from outfold.data.columns import level_label
from outfold.data.dataset import Roles
from outfold.data.frames import export_frame, frame_kind
from outfold.data.table import Table
from outfold.learners.external.learner import take_rows
from outfold.learners.external.table_inputs import FrameStyle
from outfold.study.spec import StudySpec


def frame_style(source: Any, table: Table) -> FrameStyle:
    """Return the kind of table that ``source`` is, with its columns' types."""
    if frame_kind(source) == "pandas":
        types = dict((source.to_frame() if source.ndim == 1 else source).dtypes.items())
        labels = {str(name): name for name in types if type(name) is not str}
        return FrameStyle("pandas", {str(name): dtype for name, dtype in types.items()}, labels)
    if not isinstance(source, np.ndarray | list):
        return FrameStyle("polars", table.frame.schema)
    if isinstance(source, np.ndarray) and source.dtype.kind in "biuf":
        return FrameStyle("numpy", table.frame.schema, array_type=source.dtype)
    return FrameStyle("numpy", table.frame.schema)


def is_x_and_y(source: Any, y: Any) -> bool:
    """Return whether the data came as scikit-learn takes it: a frame or an array, and values."""
    is_x = isinstance(source, np.ndarray | list | pl.DataFrame) or frame_kind(source) == "pandas"
    return is_x and not isinstance(y, str | None)


def is_texts(source: Any) -> bool:
    """Return whether the data is one list of texts, with no columns."""
    if not isinstance(source, list) and getattr(source, "ndim", None) != 1:
        return False
    return isinstance(next(iter(source), None), str)


def class_labels(
    classes: tuple[str, ...], table: Table, response: str, source: Any, y: Any
) -> dict[str, Any]:
    """Return the response's own value for each class, where it was not text."""
    if not classes:
        return {}
    dtype = table.frame.schema[response]
    if dtype.is_numeric() or dtype == pl.Boolean:
        values = pl.Series(classes).cast(pl.Float64).cast(dtype)
        return dict(zip(classes, values.to_list(), strict=True))
    if isinstance(y, str | None):
        y = frame_style(source, table).types.get(response)
    # The table holds a category as text, whatever it was.
    categories: Any = getattr(getattr(y, "dtype", y), "categories", None)
    if not hasattr(categories, "tolist"):
        return {}
    numbers = [value for value in categories.tolist() if isinstance(value, int | float)]
    return {level_label(value): value for value in numbers}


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

    @classmethod
    def of(cls, spec: StudySpec, loaded: Table, table: Table, roles: Roles) -> "SplitterInputs":
        """Return the inputs of a study. ``table`` is ``loaded`` with a column for every role."""
        return cls(spec.data, spec.y, spec.options.group, table, tuple(loaded.frame.columns), roles)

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
