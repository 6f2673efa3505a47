"""Scoring a new file with a saved run's model."""

from pathlib import Path

import polars as pl

from outfold.data.names import Names
from outfold.data.table import Table
from outfold.errors import DataError, shorten
from outfold.report.atomic import check_writable
from outfold.report.frame_files import check_suffix, is_our_frame
from outfold.study.final import FittedModel

ROW, PREDICTION = "row", "prediction"


def _own_columns(table: Table) -> tuple[str, str]:
    """Return the names of the two columns that scoring adds, which differ from the table's."""

    def unused(name: str) -> str:
        taken = any(own == name or own.startswith(f"{name}:") for own in table.frame.columns)
        return unused(f"{name}_") if taken else name

    return unused(ROW), unused(PREDICTION)


def check_scored_file(path: Path, table: Table, *inputs: object) -> None:
    """Refuse to write the table's scores over anything but earlier scores of the same columns."""
    row, prediction = _own_columns(table)
    header = (row, *table.frame.columns)
    later = f"{prediction}(:.*)?"
    check_suffix(path)
    check_writable(path, lambda own: is_our_frame(own, header, later), *inputs)


def score_table(
    model: FittedModel, table: Table, exposure: str | None
) -> tuple[pl.DataFrame, list[str]]:
    """Return every row with its position and its prediction, and notes on the unusual ones.

    ``exposure`` is a number or a column, in place of the one that the model was fitted with.
    """
    names = Names(table.frame.columns)
    if exposure is not None and model.exposure is None:
        raise DataError(f"The model {model.name!r} has no exposure. Remove --exposure.")
    if exposure is None and model.exposure is not None and names.find(model.exposure) is None:
        raise DataError(
            f"Predictions are totals, which need the exposure column {model.exposure!r}. Add it, "
            "name another with --exposure, or pass --exposure 1 for rates."
        )
    number = pl.Series([exposure], dtype=pl.String).cast(pl.Float64, strict=False).item()
    values, notes = model.predict_table(table, exposure if number is None else number)
    row, name = _own_columns(table)
    if len(model.classes) > 2:
        columns = {f"{name}:{c}": own for c, own in zip(model.classes, values.T, strict=True)}
    else:
        columns = {name: values}
    if len(model.classes) == 2 and isinstance(event := model.classes[1], str):
        notes.insert(0, f"The prediction is the probability of {shorten(event)!r}.")
    added = pl.DataFrame(columns, nan_to_null=True)
    return table.frame.with_row_index(row).hstack(added), [*table.notes, *notes]
