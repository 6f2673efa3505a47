"""A rating table as a workbook, CSV or JSON, with the layout by which it is read back."""

import base64
import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any, Self

import numpy as np
import polars as pl

from outfold.data.columns import Factor, to_column
from outfold.data.names import unused_name
from outfold.data.new_rows import respellings
from outfold.data.table import Convention
from outfold.data.training_columns import TrainingColumn
from outfold.final.fitted_model import FittedModel
from outfold.final.grids import KeyType, cell_count
from outfold.final.rating_table import RatingTable
from outfold.report.checksums import BLANK_CHECKSUM, fill_checksum
from outfold.report.tariff_workbook import (
    ADDED_LINE,
    BASE_LINE,
    FACTOR_LINE,
    UNSEEN_LINE,
    sheet_names,
    tariff_workbook,
)
from outfold.storage.exports import OutputFile, replacing, write_frame

LAYOUT_MARK = "outfoldTariff1x"
"""What the layout's cell starts with. The number is that of its format."""

_MOST_LEVELS = 1_000  # Of each column, so that the layout fits in a spreadsheet's cell.
_MOST_LAYOUT_BYTES = 10**7  # Bounds what a cell may unpack to.


@dataclass(frozen=True)
class TariffLayout:
    """What a tariff's cells cannot say of themselves. It holds no line, and no price.

    Attributes:
        tables: The columns that key each table, by the name of its sheet or its term.
        incomplete: The tables that list only the combinations that training held.
        inputs: How each column was written in training, and its range or first levels there.
        types: Each column's type.
        levels: The columns that have levels, and whether training told apart those that differ
            only in case or spaces.
        term, measure, zone, parts: The headings of those columns. A workbook has no ``term``.
        model: The other fields of the ``FittedModel`` that read new rows.
    """

    link: str
    tables: Mapping[str, list[str]]
    incomplete: list[str]
    inputs: Mapping[str, TrainingColumn]
    types: Mapping[str, KeyType]
    levels: Mapping[str, bool]
    term: str | None
    measure: str
    zone: str | None
    parts: list[str]
    step: float | None
    exposure_column: TrainingColumn | None
    model: Mapping[str, Any]

    @classmethod
    def of(cls, rating: RatingTable, model: FittedModel, term: str | None) -> Self:
        """Return the layout of a CSV whose first column is headed ``term``, or of a workbook."""
        names = {text: text for text in rating.cells} if term else sheet_names(list(rating.cells))
        axes = [axis for cells in rating.cells.values() for axis in cells.axes]
        labels = {
            axis.column: axis.points.levels if isinstance(axis.points, Factor) else ()
            for axis in axes
            if axis.kind == "levels"
        }
        return cls(
            link=rating.link,
            tables={names[text]: list(cells.columns) for text, cells in rating.cells.items()},
            incomplete=[
                names[text]
                for text, cells in rating.cells.items()
                if len(cells) < cell_count(cells.axes)
            ],
            inputs={name: _for_layout(column) for name, column in model.inputs.items()},
            types={axis.column: axis.key_type for axis in axes},
            levels={name: not respellings(held, held) for name, held in labels.items()},
            term=term,
            measure=rating.measures[0],
            zone=rating.zone,
            parts=[unused_name(part, model.inputs) for part in rating.parts],
            step=rating.step,
            exposure_column=model.exposure_column,
            model={
                "rows": model.rows,
                "response": model.response,
                "row_sketch": model.row_sketch,
                "exposure": model.exposure,
                "exposure_median": model.exposure_median,
                "missing_values": model.missing_values,
                "classes": model.classes.tolist(),
            },
        )

    def as_text(self) -> str:
        """Return it in letters and digits, which no change of separator or decimal mark alters."""
        packed = zlib.compress(json.dumps(asdict(self)).encode())
        return LAYOUT_MARK + base64.b32encode(packed).decode().rstrip("=")

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Return the layout that ``as_text`` wrote. Other text raises one of ``DAMAGE``."""
        letters = text.removeprefix(LAYOUT_MARK)
        unpacker = zlib.decompressobj()
        packed = base64.b32decode(letters + "A" * (-len(letters) % 8))  # zlib knows its own end.
        fields = json.loads(unpacker.decompress(packed, _MOST_LAYOUT_BYTES))
        fields["inputs"] = {name: _training_column(held) for name, held in fields["inputs"].items()}
        fields["types"] = {name: KeyType(**held) for name, held in fields["types"].items()}
        if fields["exposure_column"] is not None:
            fields["exposure_column"] = _training_column(fields["exposure_column"])
        return cls(**fields)


def _for_layout(column: TrainingColumn) -> TrainingColumn:
    values = column.values and column.values[:_MOST_LEVELS]
    levels = column.levels[:_MOST_LEVELS]
    return TrainingColumn(
        column.kind, column.convention, column.filled, levels, None, column.bounds, values
    )


def _training_column(fields: Mapping[str, Any]) -> TrainingColumn:
    labels = tuple(map(tuple, fields["convention"]["labels"]))
    held: dict[str, Any] = {
        name: tuple(value) if type(value) is list else value for name, value in fields.items()
    }
    held["convention"] = Convention(**fields["convention"] | {"labels": labels})
    return TrainingColumn(**held)


class TariffFile(OutputFile):
    """A rating table, whose format follows from its name."""

    contents, suffixes = "a rating table", (".xlsx", ".csv", ".json")

    def write(self, rating: RatingTable, model: FittedModel, facts: Mapping[str, str]) -> None:
        """Write a model's table, with some ``facts`` on where it came from."""
        if (suffix := self.path.suffix.lower()) == ".csv":
            self.check()
            write_frame(_csv_frame(rating, model), self.path)
            return
        if suffix == ".xlsx":
            layout = TariffLayout.of(rating, model, None)
            frames = rating.frames_with_parts(layout.parts)
            content = tariff_workbook(rating, frames, facts, layout.as_text())
        else:
            document = {"checksum": BLANK_CHECKSUM, "source": facts, **_attributes(rating)}
            text = json.dumps(_for_json(document), indent=1, allow_nan=False)
            content = fill_checksum(text.encode() + b"\n")
        self.check()
        with replacing(self.path) as file:
            file.write(content)


def _csv_frame(rating: RatingTable, model: FittedModel) -> pl.DataFrame:
    """Return the base, and then every table's lines, with the keys of other tables blank."""
    names = dict.fromkeys(name for frame in rating.frames.values() for name in frame.columns)
    keys = [name for name in names if name not in rating.measures]
    term, note, layout_heading = (unused_name(title, keys) for title in ("term", "note", "layout"))
    layout, measure = TariffLayout.of(rating, model, term), rating.measures[0]
    parts = dict(zip(layout.parts, rating.parts.values(), strict=True))
    about = " ".join([rating.heading, *rating.notes])
    base = {term: BASE_LINE, measure: rating.base, note: about, layout_heading: layout.as_text()}
    lines = [pl.DataFrame([base | {heading: part.base for heading, part in parts.items()}])]
    for text, frame in rating.frames_with_parts(layout.parts).items():
        lines.append(frame.hstack([pl.Series(term, [text] * frame.height)]))
    for text, value in rating.unseen.items():
        shares = {heading: part.unseen.get(text, 1.0) for heading, part in parts.items()}
        lines.append(pl.DataFrame([{term: f"{text} {UNSEEN_LINE}", measure: value, **shares}]))
    for label, value, usual in (FACTOR_LINE, rating.factor, 1), (ADDED_LINE, rating.added, 0):
        if value != usual:
            lines.append(pl.DataFrame({term: [label], measure: [value]}))
    whole = pl.concat(lines, how="diagonal_relaxed")
    for series in whole:
        if isinstance(series.dtype, pl.Duration):  # In days, as a workbook has them.
            days = pl.Series(series.name, np.asarray(to_column(series)), nan_to_null=True)
            whole.replace_column(whole.get_column_index(series.name), days)
    order = (term, *keys, *rating.measures, *parts, note, layout_heading)
    return pl.DataFrame([whole.get_column(name) for name in order if name in whole.columns])


def _attributes(rating: RatingTable) -> dict[str, Any]:
    names = ["model", "link", "base", "base_levels", "exposure", "rule", "step", "largest_error"]
    names += ["added_error", "balance", "unseen", "intervals", "notes"]
    return {
        **{name: getattr(rating, name) for name in names},
        "tables": {term: frame.to_dicts() for term, frame in rating.frames.items()},
        **{name: _attributes(part) for name, part in rating.parts.items()},
    }


def _for_json(value: Any) -> Any:
    """Return the value for JSON: dates and infinities as text, and durations as days."""
    if isinstance(value, Mapping):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_for_json, value)]
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    if isinstance(value, timedelta):
        return value / timedelta(days=1)
    return value.isoformat() if hasattr(value, "isoformat") else value
