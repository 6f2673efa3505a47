"""What the user's own objects say about how an estimator expects to receive them."""

from typing import Any

import numpy as np
import polars as pl

from outfold.data.columns import level_label
from outfold.data.frames import frame_kind
from outfold.data.table import Table
from outfold.estimators.inputs import FrameStyle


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
