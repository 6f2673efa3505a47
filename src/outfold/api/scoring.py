"""Scoring a new file with a saved run's model."""

import polars as pl

from outfold.data.new_rows import NewRows
from outfold.errors import DataError, shorten
from outfold.study.final import FittedModel

ROW, PREDICTION = "row", "prediction"


def score_rows(
    model: FittedModel, rows: NewRows, exposure: str | None
) -> tuple[pl.DataFrame, list[str]]:
    """Return every row as written, with its position and its prediction; and notes on odd ones.

    ``exposure`` is a number or a column, in place of the one that the model was fitted with.
    """
    model.require_columns(rows)
    if exposure is not None and model.exposure is None:
        raise DataError(f"The model {model.name!r} has no exposure. Remove --exposure.")
    if exposure is None and model.exposure is not None and rows.names.find(model.exposure) is None:
        raise DataError(
            f"Predictions are totals, which need the exposure column {model.exposure!r}. Add it, "
            "name another with --exposure, or pass --exposure 1 for rates."
        )
    number = pl.Series([exposure], dtype=pl.String).cast(pl.Float64, strict=False).item()
    values, notes = model.predict_rows(rows, exposure if number is None else number)
    written = rows.as_written()
    name = _unused_name(PREDICTION, written)
    if len(model.classes) > 2:
        by_class = zip(model.classes, values.T, strict=True)
        columns = {f"{name}:{label}": chances for label, chances in by_class}
    else:
        columns = {name: values}
    if len(model.classes) == 2 and isinstance(event := model.classes[1], str):
        notes.insert(0, f"The prediction is the probability of {shorten(event)!r}.")
    added = pl.DataFrame(columns, nan_to_null=True)
    return written.with_row_index(_unused_name(ROW, written)).hstack(added), [*rows.notes, *notes]


def _unused_name(name: str, frame: pl.DataFrame) -> str:
    while any(column == name or column.startswith(f"{name}:") for column in frame.columns):
        name += "_"
    return name
