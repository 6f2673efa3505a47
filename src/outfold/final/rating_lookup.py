"""Pricing rows from a rating table alone, as a rating engine would."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from outfold.base.arrays import Integers, Mask, Vector
from outfold.base.errors import list_some, shorten
from outfold.base.serialization import Stored, stored_as
from outfold.data.columns import Factor
from outfold.data.dataset import Features
from outfold.data.row_names import describe_rows
from outfold.engine.additive import inverse_link
from outfold.engine.fitted import Fitted, Prediction, Remark, RemarkCode
from outfold.final.grids import Axis
from outfold.terms.evaluate import UndefinedError
from outfold.terms.grid import combined

_VALUES_QUOTED = 6  # Bounds what a message lists.


@stored_as(
    "tariff_table",
    name="name",
    axes="axes",
    positions="positions",
    values="values",
    unseen="unseen",
)
@dataclass(frozen=True, eq=False)
class PriceTable(Stored):
    """The ``values`` at some rising ``positions`` in the product of the ``axes``.

    A level with no line gets the ``unseen`` value, if there is one. A number beyond its axis's
    bounds gets the nearest line.
    """

    name: str
    axes: tuple[Axis, ...]
    positions: Integers
    values: Vector
    unseen: float | None = None

    def look_up(self, rows: Features) -> tuple[Vector, list[Remark]]:
        """Return each row's value, and remarks on those that have no line of their own."""
        points, remarks = [], []
        for axis in self.axes:
            column = rows.columns[axis.column]
            if axis.bounds is not None and self.unseen is None:
                numbers, (low, high) = np.asarray(column), axis.bounds
                remarks += _remarks("outside_table", axis, rows, (numbers < low) | (numbers > high))
                column = numbers if axis.edges is not None else np.clip(numbers, low, high)
            points.append(axis.locate(column))
        wanted = combined(points, [*map(len, self.axes)])
        lines = np.searchsorted(self.positions[:-1], wanted)
        values = self.values[lines]
        is_absent = (np.min(points, axis=0) < 0) | (self.positions[lines] != wanted)
        if not is_absent.any():
            return values, remarks
        if self.unseen is None:
            raise self._no_line(rows.take(np.flatnonzero(is_absent)))
        values[is_absent] = self.unseen
        return values, _remarks("not_in_table", self.axes[0], rows, is_absent)

    def _no_line(self, rows: Features) -> UndefinedError:
        keys = zip(*(_labels(axis, rows) for axis in self.axes), strict=True)
        held = list_some(dict.fromkeys(map(", ".join, keys)))
        fault = f"the table {shorten(self.name)!r} has no line for {held}"
        error = UndefinedError(f"In {describe_rows(rows.rows)}, {fault}. Add one to it.")
        error.fault, error.rows = fault, rows.rows
        return error


def _labels(axis: Axis, rows: Features) -> list[str]:
    """Return the first few rows' values on an axis, in words."""
    column = rows.columns[axis.column][:_VALUES_QUOTED]
    return column.labels() if isinstance(column, Factor) else axis.key_type.labels(column)


def _remarks(code: RemarkCode, axis: Axis, rows: Features, affected: Mask) -> list[Remark]:
    if not affected.any():
        return []
    taken = rows.select([axis.column]).take(np.flatnonzero(affected))
    values = tuple((label,) for label in dict.fromkeys(_labels(axis, taken)))
    return [Remark(code, (axis.column,), taken.rows, values)]


@stored_as(
    "tariff",
    link="link",
    base="base",
    tables="tables",
    factor="factor",
    added="added",
    notes="notes",
)
@dataclass(frozen=True, eq=False)
class TariffFit(Fitted, Stored):
    """Under a log link, the ``base`` times a value from each of the ``tables``.

    Under another, it is ``factor * inverse link(base + their values) + added``.
    """

    link: str
    base: float
    tables: tuple[PriceTable, ...]
    factor: float = 1.0
    added: float = 0.0
    notes: tuple[str, ...] = ()

    def predict(self, rows: Features) -> Prediction:
        total, remarks = np.full(len(rows), self.base), dict[Hashable, Remark]()
        for table in self.tables:
            values, table_remarks = table.look_up(rows)
            total = total * values if self.link == "log" else total + values
            for remark in table_remarks:  # Two tables of one column mostly remark alike.
                remarks[remark.code, remark.columns, remark.rows.tobytes()] = remark
        if self.link != "log":
            total = self.factor * inverse_link(self.link, total) + self.added
        return Prediction(total, tuple(remarks.values()))

    @property
    def file_notes(self) -> tuple[str, ...]:
        return self.notes

    @property
    def has_fixed_order(self) -> bool:
        return True
