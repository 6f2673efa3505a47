"""A model from a rating table's file. Its lines must hold each risk once."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.base.errors import DataError, counted, shorten
from outfold.data.columns import MISSING_LEVEL, Factor
from outfold.data.files import spelling as mark
from outfold.data.files.reading import naming_file, read_grids, user_path
from outfold.data.names import unused_name
from outfold.data.new_rows import NewRows, spelling_key
from outfold.data.table import Convention, Table
from outfold.data.training_columns import TrainingColumn
from outfold.final.fitted_model import FittedModel
from outfold.final.grids import Axis, Kind, cell_count
from outfold.final.rating_lines import MOST_WHOLE_NUMBERS
from outfold.final.rating_lookup import PriceTable, TariffFit
from outfold.options.reading import ReadOptions
from outfold.options.study import FilePath
from outfold.report.tariff_workbook import (
    ADDED_LINE,
    BASE_LINE,
    BASE_PARTS,
    FACTOR_LINE,
    LABELS,
    PRICE_BASE,
    UNSEEN_LINE,
)
from outfold.storage.tariff_cells import Lines, TariffCells, find_cells
from outfold.storage.tariff_writing import TariffLayout

_MOST_CELLS = 10_000_000  # Bounds the memory of a table whose bands cut across each other.
_DISPLAY_ROUNDING = (
    1e-3  # Figures that differ by a smaller share may only have been saved as they show.
)
_SAVING_ERROR = 1e-9  # The share by which a spreadsheet's own copy of a figure may differ.
_TYPO_RATIO = 5  # A misplaced decimal mark is a factor of 10. An override is seldom half of that.
_TRUE, _FALSE = ("true", "1", "1.0", "yes"), ("false", "0", "0.0", "no")


def is_tariff_file(path: FilePath) -> bool:
    """Return whether a path names a rating table's file, and not a run's folder."""
    path = user_path(path)
    is_named_so = path.suffix.lower() in (".xlsx", ".csv")  # Even if there is no such file.
    return not path.is_dir() and (is_named_so or (path.is_file() and path.name != "run.json"))


def read_tariff(file: FilePath, encoding: str | None = None) -> FittedModel:
    """Return the model that a workbook or CSV from ``outfold tariff`` now describes.

    Its inputs are all those of the model that it came from, by which it knows its training rows.

    Raises:
        DataError: If a table has a gap, an overlap, a duplicate line, or text for a number.
    """
    path, name = Path(file), f"tariff({os.fspath(file)!r})"
    grids = read_grids(path, encoding)
    with naming_file(path):
        cells = find_cells(grids)
        fit = _read_fit(cells)
    fields = dict(cells.layout.model)
    fields |= {
        "classes": np.array(fields["classes"]),
        "missing_values": tuple(fields["missing_values"]),
    }
    return FittedModel(
        name=name,
        text=name,
        fitted=fit,
        choices={},
        inputs=_inputs(fit, cells.layout),
        exposure_column=cells.layout.exposure_column,
        **fields,
    )


def without_unused_inputs(tariff: FittedModel) -> FittedModel:
    """Return a tariff that needs only the columns that its tables read."""
    assert isinstance(tariff.fitted, TariffFit)
    keys = {axis.column for table in tariff.fitted.tables for axis in table.axes}
    inputs = {name: column for name, column in tariff.inputs.items() if name in keys}
    return replace(tariff, inputs=inputs, row_sketch=None)


def _inputs(fit: TariffFit, layout: TariffLayout) -> dict[str, TrainingColumn]:
    """Return how to read each column of new rows: as in training, with the tables' own levels."""
    inputs = {name: replace(column, values=None) for name, column in layout.inputs.items()}
    for axis in (axis for table in fit.tables for axis in table.axes):
        column = inputs[axis.column]
        labels = axis.points.levels if isinstance(axis.points, Factor) else ()
        levels = tuple(dict.fromkeys((*column.levels, *labels)))
        has_gap = column.filled or axis.has_gap or MISSING_LEVEL in labels
        # An open band holds any number, so only the training range can show that one is odd.
        is_open = column.extrapolates or any(map(math.isinf, axis.bounds or ()))
        inputs[axis.column] = replace(column, levels=levels, filled=has_gap, extrapolates=is_open)
    return inputs


def _read_fit(cells: TariffCells) -> TariffFit:
    layout = cells.layout

    def figure(name: str, *, is_ratio: bool = False) -> float | None:
        if name not in cells.figures:
            return None
        return _prices(*cells.figures[name], layout, is_ratio=is_ratio).item()

    if (base := figure(BASE_LINE)) is None:
        label = BASE_LINE if layout.term else LABELS[BASE_LINE][layout.link != "log"]
        raise DataError(f"It has no line labelled {label!r}. Put that back.")
    _require_one_base(cells, base)
    tables, odd = [], defaultdict[str, list[str]](list)
    for name, lines in cells.tables.items():
        values = _prices(lines, lines.column(layout.measure), layout, is_ratio=True)
        is_complete = name not in layout.incomplete
        keys = [
            _read_key(lines, column, layout, is_complete=is_complete)
            for column in layout.tables[name]
        ]
        positions, line_of = _cells_held(lines, keys)
        if is_complete:
            _require_no_gap(lines, keys, positions, line_of, layout)
        unseen = figure(f"{name} {UNSEEN_LINE}", is_ratio=True)
        axes = tuple(key.axis for key in keys)
        tables.append(PriceTable(name, axes, positions, values[line_of], unseen))
        for remark, is_odd in _odd_lines(lines, values, layout):
            rows = np.flatnonzero(is_odd).tolist()
            odd[remark] += [lines.place(row, lines.column(layout.measure)) for row in rows]
    notes = cells.notes + [
        f"In {counted(len(places), 'line')}, first at {places[0]}, the {layout.measure} {remark}."
        for remark, places in odd.items()
        if places
    ]
    notes += _base_notes(cells, base)
    factor, added = figure(FACTOR_LINE), figure(ADDED_LINE) or 0.0
    return TariffFit(
        layout.link, base, tuple(tables), 1.0 if factor is None else factor, added, tuple(notes)
    )


def _base_notes(cells: TariffCells, base: float) -> list[str]:
    """Return a note if a product's base is no longer its base frequency times its base severity."""
    places = [cells.figures[label] for label in BASE_PARTS if label in cells.figures]
    parts = [mark.spell(lines.grid.columns([column])).values.item() for lines, column in places]
    if len(parts) == len(BASE_PARTS) and abs(math.prod(parts) - base) > _DISPLAY_ROUNDING * base:
        lines, column = cells.figures[BASE_LINE]
        return [
            f"The base rate in {lines.place(0, column)} is not the base frequency times the base "
            "severity. Only the base rate is used."
        ]
    return []


def _prices(lines: Lines, column: int, layout: TariffLayout, *, is_ratio: bool) -> Vector:
    """Return a column of figures, of which every line needs one."""
    values = lines.numbers(column, is_ratio=is_ratio and layout.link == "log")
    lines.refuse(np.isnan(values), column, "A number belongs there.")
    if layout.link == "log":
        lines.refuse(values < 0, column, "It multiplies a rate, so it cannot be below 0.")
    if layout.link == "log" or not is_ratio:  # A separated level's effect is infinite.
        lines.refuse(np.isinf(values), column, "A finite number belongs there.")
    return values


def _require_one_base(cells: TariffCells, base: float) -> None:
    """Refuse a base that was typed over the formula on the sheet that prices one risk."""
    if PRICE_BASE not in cells.figures:
        return
    lines, column = cells.figures[PRICE_BASE]
    if lines.text(column)[0] == mark.UNCALCULATED:
        return
    differs = ~np.isclose(lines.numbers(column), base, rtol=_SAVING_ERROR, atol=0)
    summary, home = cells.figures[BASE_LINE]
    remedy = f"The base in {summary.place(0, home)} is {base:.10g}. Make the two the same."
    lines.refuse(differs, column, remedy)


@dataclass(frozen=True, eq=False)
class _Key:
    """One column of keys: its ``axis``, and the points from ``first`` to ``last`` of each line.

    ``column`` is where its cells are. A band with no width has ``last`` before ``first``.
    """

    axis: Axis
    first: Integers
    last: Integers
    column: int


def _read_key(lines: Lines, name: str, layout: TariffLayout, *, is_complete: bool) -> _Key:
    """Return a table's keys for one column, which has levels, single numbers or bands."""
    if layout.inputs[name].kind == "text":
        return _read_levels(lines, name, layout)
    above, up_to = f"{name}_above", f"{name}_up_to"
    if lines.has_any(name) and (lines.has_any(above) or lines.has_any(up_to)):
        filled = lines.text(column := lines.column(name)).is_not_null().to_numpy()
        lines.refuse(filled, column, f"This table has bands, so give {above} and {up_to}.")
    if lines.has_any(name) or lines.find(above) is None:
        return _read_values(lines, name, layout, is_complete=is_complete)
    return _read_bands(lines, name, layout)


def _read_levels(lines: Lines, name: str, layout: TariffLayout) -> _Key:
    """Return keys of text, spelt as in training. Each level of training has a point."""
    column, trained = lines.column(name), layout.inputs[name].levels
    labels = lines.text(column).fill_null(MISSING_LEVEL)
    if not layout.levels[name]:
        typed, spellings = labels.unique(maintain_order=True).to_list(), dict[str, str]()
        for level in (*trained, *typed):
            spellings.setdefault(spelling_key(level), level)
        labels = labels.replace({text: spellings[spelling_key(text)] for text in typed})
    levels = tuple(dict.fromkeys((*trained, *labels.unique(maintain_order=True))))
    codes = labels.cast(pl.Enum(levels)).to_physical().to_numpy().astype(np.intp)
    axis = Axis(name, "levels", Factor(np.arange(len(levels)), levels), layout.types[name])
    return _Key(axis, codes, codes, column)


def _read_values(lines: Lines, name: str, layout: TariffLayout, *, is_complete: bool) -> _Key:
    """Return keys that are single numbers. A point that no line holds will be a gap.

    If the numbers are levels, each of training has a point. Otherwise, if the table
    ``is_complete``, so has each whole number between its least and its greatest.
    """
    values = _key_numbers(lines, column := lines.column(name), name, layout)
    lines.refuse(np.isinf(values), column, "A finite number belongs there.")
    numbers = np.unique(values[~np.isnan(values)])
    whole = numbers[numbers % 1 == 0]
    if name in layout.levels:
        numbers = np.union1d(numbers, layout.inputs[name].values or ())
    elif is_complete and len(whole) and np.ptp(whole) < MOST_WHOLE_NUMBERS:
        numbers = np.union1d(numbers, np.arange(whole[0], whole[-1]))
    points = np.append(numbers, [np.nan] * bool(np.isnan(values).any()))
    bounds = (float(numbers[0]), float(numbers[-1])) if len(numbers) else (0.0, 0.0)
    kind: Kind = "levels" if name in layout.levels else "values"
    axis = Axis(name, kind, points, layout.types[name], None, bounds)
    return _Key(axis, axis.locate(values), axis.locate(values), column)


def _read_bands(lines: Lines, name: str, layout: TariffLayout) -> _Key:
    """Return the keys of lines that each lie above one number, and go up to another."""
    columns = [lines.column(f"{name}_{end}") for end in ("above", "up_to")]
    above, up_to = (_key_numbers(lines, column, name, layout) for column in columns)
    lines.refuse(above > up_to, columns[1], "A band cannot end before it starts.")
    is_gap = np.zeros(len(lines), dtype=bool)
    if (flags := lines.find(f"{name}_missing")) is not None:
        is_gap = _booleans(lines, flags) == 1
    above, up_to = np.fmax(above, -np.inf), np.fmin(up_to, np.inf)  # An empty end is open.
    ends = np.unique([above[~is_gap], up_to[~is_gap]])
    if len(ends) < 2:
        lines.refuse(np.ones(len(lines), dtype=bool), columns[1], "The table has no band. Add one.")
    bounds = -math.inf if ends[0] == -np.inf else math.nextafter(ends[0], np.inf), float(ends[-1])
    points = np.append(ends[1:], [np.nan] * bool(is_gap.any()))
    axis = Axis(name, "bands", points, layout.types[name], ends[1:-1], bounds)
    first, last = np.searchsorted(ends, above), np.searchsorted(ends, up_to) - 1
    gap = len(points) - 1
    return _Key(axis, np.where(is_gap, gap, first), np.where(is_gap, gap, last), columns[0])


def _booleans(lines: Lines, column: int) -> Vector:
    """Return a column of true and false as 1 and 0, with NaN for an empty cell."""
    words = lines.text(column).str.to_lowercase()
    truths = words.replace_strict(
        dict.fromkeys(_TRUE, 1.0) | dict.fromkeys(_FALSE, 0.0), default=None
    )
    lines.refuse(
        (truths.is_null() & words.is_not_null()).to_numpy(), column, "Write true or false."
    )
    return truths.to_numpy()


def _key_numbers(lines: Lines, column: int, name: str, layout: TariffLayout) -> Vector:
    """Return a column of keys as numbers, with dates and times in days."""
    key_type = layout.types[name]
    if key_type.name == "Boolean" and lines.grid.names[column].lower() == name.lower():
        return _booleans(lines, column)
    if not key_type.is_date and key_type.name != "Time":
        return lines.numbers(column)
    grid = lines.grid.columns([column], [name])
    if key_type.is_date:
        marks = mark.spell(grid).marks[0]
        lines.refuse((marks > 0) & (marks != mark.DATE), column, "A date belongs there.")
    rows = NewRows(
        "", Table(pl.DataFrame([grid.cells.to_series().alias(name)])), grid, (), ReadOptions()
    )
    training = TrainingColumn(layout.inputs[name].kind, Convention(zone=key_type.zone))
    try:
        return np.asarray(rows.read({name: training})[0][name])
    except DataError as error:
        raise DataError(f"Below {lines.place(0, column)}: {error}") from None


def _cells_held(lines: Lines, keys: Sequence[_Key]) -> tuple[Integers, Integers]:
    """Return the sorted positions of the cells that lines hold, and the line of each.

    A cell is one combination of the keys' points. One that two lines hold is refused.
    """
    spans = [key.last - key.first + 1 for key in keys]
    if np.prod(spans, axis=0, dtype=float).sum() > _MOST_CELLS:
        raise DataError(
            f"The bands from {lines.place(0, keys[0].column)} have too many different ends."
        )
    line_of, positions = np.arange(len(lines)), np.zeros(len(lines), dtype=np.int64)
    for key, span in zip(keys, spans, strict=True):
        counts = span[line_of]
        steps = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        line_of = np.repeat(line_of, counts)
        positions = np.repeat(positions, counts) * len(key.axis) + key.first[line_of] + steps
    order = np.argsort(positions, kind="stable")
    positions, line_of = positions[order], line_of[order]
    if len(twice := np.flatnonzero(np.diff(positions) == 0)):
        first, second = line_of[twice[0] : twice[0] + 2]
        differing = [
            key
            for key in keys
            if (key.first[first], key.last[first]) != (key.first[second], key.last[second])
        ]
        column = (differing or keys)[0].column
        fault = "an overlap" if differing else "a duplicate line"
        raise DataError(
            f"It has {fault}: {_in_words(keys, positions[twice[0]])} is held by the lines at "
            f"{lines.place(first, column)} and {lines.place(second, column)}. "
            + ("Make one end where the next starts." if differing else "Remove one.")
        )
    return positions, line_of


def _require_no_gap(
    lines: Lines, keys: Sequence[_Key], positions: Integers, line_of: Integers, layout: TariffLayout
) -> None:
    if len(positions) == cell_count(tuple(key.axis for key in keys)):
        return
    absent = int(np.searchsorted(positions - np.arange(len(positions)), 1))
    column = next((key for key in keys if key.axis.kind != "levels"), keys[0]).column
    beside = " and ".join(
        lines.place(line, column) for line in line_of[max(absent - 1, 0) : absent + 1]
    )
    has_bands = any(key.axis.kind == "bands" for key in keys)
    remedy = "Add one, or widen a band." if has_bands else "Add one."
    for key in keys:
        trained = layout.inputs[key.axis.column].levels
        is_new = key.first >= len(trained)  # The levels of training come first on an axis.
        if trained and is_new.any():
            line = int(is_new.argmax())
            remedy += (
                f" If {shorten(key.axis.labels()[key.first[line]])!r} in "
                f"{lines.place(line, key.column)} is meant for it, write one level on each line, "
                "spelt as in the data."
            )
    raise DataError(
        f"It has a gap next to {beside}: no line holds {_in_words(keys, absent)}. {remedy}"
    )


def _in_words(keys: Sequence[_Key], position: int) -> str:
    points = np.unravel_index(position, [len(key.axis) for key in keys])
    pairs = zip(keys, points, strict=True)
    return ", ".join(
        f"{key.axis.column} {shorten(key.axis.labels()[point])}" for key, point in pairs
    )


def _odd_lines(lines: Lines, values: Vector, layout: TariffLayout) -> Iterator[tuple[str, Mask]]:
    """Yield each remark with the lines that it fits: likely typos, and edits that go unused."""

    def figures(headings: Sequence[str]) -> Matrix | None:
        columns = [column for column in map(lines.find, headings) if column is not None]
        is_whole = columns and len(columns) == len(headings)
        return mark.spell(lines.grid.columns(columns)).values if is_whole else None

    limits = figures([unused_name(end, layout.inputs) for end in ("lower", "upper")])
    if layout.link == "log" and limits is not None:
        highest = np.maximum(_TYPO_RATIO * limits[1], layout.step or 0)
        yield (
            f"is outside its interval by a factor of over {_TYPO_RATIO}. Check its decimal mark",
            (values > highest) | (values < limits[0] / _TYPO_RATIO),
        )
    unused = f"Only the {layout.measure} is used"
    if (parts := figures(layout.parts)) is not None:
        frequency, severity = parts
        slack = _DISPLAY_ROUNDING * values + (layout.step or 0) * (1 + frequency + severity)
        differs = np.abs(frequency * severity - values) > slack
        yield f"is not the frequency times the severity. {unused}", differs
    if layout.zone is not None and lines.has_any(layout.zone):
        zones = pl.DataFrame({"zone": lines.text(lines.column(layout.zone)), "value": values})
        usual = zones.select(pl.col("value").median().over("zone")).to_series().to_numpy()
        yield f"is not that of the rest of its zone. {unused}", usual != values
