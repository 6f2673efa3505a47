"""A model's terms as tables that are each 1, or 0, at the base."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np

from outfold.arrays import Vector
from outfold.data.columns import Column, Factor
from outfold.data.names import unused_name
from outfold.effects.additive import Additive, Summand
from outfold.effects.contrasts import Contrast, Reading, Slice, Spread, against_base
from outfold.effects.evidence import tables_of
from outfold.effects.grids import Axis, Cells, Point
from outfold.effects.lines import lines_of
from outfold.terms.formula import is_call
from outfold.terms.nodes import Node, columns_in

_PROBES_PER_BAND = {1: 9, 2: 4, 3: 3}
_MOST_PROBED_AXES = 8


@dataclass(frozen=True, eq=False)
class TermTable:
    """What one table adds on the link scale in each of its ``cells``.

    ``error`` is the most by which the model departs from that within a band. ``unseen`` is what a
    new level adds, if that is one number. If it ``keeps_values``, its bands are exact at those
    that the training rows held.
    """

    cells: Cells
    values: Vector
    spread: Spread
    error: float
    unseen: float | None
    sides: Sequence[Vector]
    keeps_values: bool


@dataclass(frozen=True, eq=False)
class Tabulation:
    """The tables of a reading. What an interaction adds along its base goes to its margins'."""

    reading: Reading

    @cached_property
    def _summands(self) -> dict[str, list[Summand]]:
        return tables_of(self.reading.model)

    @cached_property
    def _columns(self) -> dict[str, frozenset[str]]:
        return {label: frozenset(found[0].columns) for label, found in self._summands.items()}

    @cached_property
    def _table_of(self) -> dict[Summand, str]:
        return {one: label for label, found in self._summands.items() for one in found}

    @cached_property
    def _margins(self) -> dict[str, list[str]]:
        """For each table, the others whose variables are some of its own, narrowest first."""
        margins = {}
        for label, (wide, *_) in self._summands.items():
            inside: dict[frozenset[str], str] = {}
            for narrow in self.reading.model.reading(wide.columns):
                if _is_margin(narrow, wide):
                    inside.setdefault(frozenset(narrow.columns), self._table_of[narrow])
            margins[label] = [inside[columns] for columns in sorted(inside, key=len)]
        return margins

    def _share(self, source: str, target: str) -> dict[frozenset[str], int]:
        """Return how often each slice of the table ``source`` counts in the table ``target``."""
        counts = {self._columns[target]: 1, frozenset[str](): -1}
        for margin in self._margins[source]:
            if self._columns[margin] < self._columns[target]:
                for varying, times in self._share(source, margin).items():
                    counts[varying] = counts.get(varying, 0) - times
        return {varying: times for varying, times in counts.items() if times}

    def _sources(self, label: str) -> list[str]:
        near = self.reading.model.reading(self._summands[label][0].columns)
        tables = dict.fromkeys(self._table_of[one] for one in near)
        return [table for table in tables if table == label or label in self._margins[table]]

    def _slices(self, label: str, model: Additive) -> list[Slice]:
        """Return the slices of the model, or of a fold's fit, that make up a table."""
        return [
            Slice(summand, varying, times)
            for source in self._sources(label)
            for summand in self._like(source, model)
            for varying, times in self._share(source, label).items()
        ]

    def _like(self, label: str, model: Additive) -> list[Summand]:
        """Return a fit's summands for a table. A fold may have chosen another term for it."""
        if model is self.reading.model:
            return self._summands[label]
        columns, summands = self._columns[label], self._summands[label]
        rivals = self.reading.model.reading(summands[0].columns)
        others = {one.label for one in rivals if one not in summands}
        alike = (one for one in model.reading(summands[0].columns) if set(one.columns) == columns)
        return [one for one in alike if one.label not in others]

    def table(self, label: str) -> TermTable:
        """Return one table."""
        reading = self.reading
        lines = lines_of(reading.evidence.tables[label], self._summands[label], reading.base)
        cells, points, slices = lines.cells, lines.points, self._slices(label, reading.model)
        contrast = reading.contrast(slices, points)
        finite = contrast.finite_values()
        finite[cells.holding(reading.base) & (np.abs(finite) < 1e-12)] = 0
        # An infinity stays in its own table, since no margin could take it back.
        alone = reading.contrast(against_base(self._summands[label], cells.columns), points)
        values = alone.with_limits(finite)
        in_folds = partial(reading.in_folds, partial(self._slices, label), points)
        spread = reading.spread([one.summand for one in slices], contrast, values, in_folds)
        error = self._banding_error(cells, slices, finite)
        unseen = self._unseen(cells, slices)
        return TermTable(cells, values, spread, error, unseen, alone.sides, lines.keeps_values)

    def _banding_error(self, cells: Cells, slices: Sequence[Slice], values: Vector) -> float:
        banded = [at for at, axis in enumerate(cells.axes) if axis.kind == "bands"]
        if not banded:
            return 0.0
        if len(banded) > _MOST_PROBED_AXES:
            return np.inf
        shares = np.linspace(0, 1, _PROBES_PER_BAND.get(len(banded), 2))
        error, points = 0.0, cells.points()
        for corner in product(shares.tolist(), repeat=len(banded)):
            for at, share in zip(banded, corner, strict=True):
                axis = cells.axes[at]
                points[axis.column] = _within_bands(axis, share)[cells.indices[at]]
            probed = self.reading.contrast(slices, points).finite_values()
            error = float(np.fmax.reduce(np.abs(probed - values), initial=error))
        return error

    def _unseen(self, cells: Cells, slices: Sequence[Slice]) -> float | None:
        axis, model = cells.axes[0], self.reading.model
        readers = model.reading(cells.columns)
        if any(len(summand.columns) > 1 for summand in readers) or axis.kind != "levels":
            return None
        values = Contrast(model, slices, _new_levels(axis), self.reading.base).finite_values()
        return float(values[0]) if values[0] == values[1] else None


def _bare(variable: Node) -> Hashable:
    """Return a variable without the call that only makes it a factor."""
    return variable.children[0] if is_call(variable, ("factor", "random")) else variable


def _is_margin(narrow: Summand, wide: Summand) -> bool:
    """Return whether a term is what a wider one leaves when its other columns are held still."""
    inside = {*map(_bare, narrow.variables)}
    if not inside <= {*map(_bare, wide.variables)} or set(narrow.columns) == set(wide.columns):
        return False
    rest = (variable for variable in wide.variables if _bare(variable) not in inside)
    return all(set(narrow.columns).isdisjoint(columns_in(variable)) for variable in rest)


def _within_bands(axis: Axis, share: float) -> Vector:
    """Return the value at a share of the way through each band, within the training range."""
    above, up_to = axis.ends_in_range()
    least = np.floor(above) + 1 if axis.is_whole else np.nextafter(above, np.inf)
    least = np.minimum(least, up_to)
    lowest = axis.locate(above[:1])  # This band holds the lower bound itself.
    least[lowest] = above[0]
    values = least * (1 - share) + up_to * share
    values = np.clip(np.floor(values) if axis.is_whole else values, least, up_to)
    return np.where(axis.locate(values) == np.arange(len(axis)), values, np.asarray(axis.points))


def _new_levels(axis: Axis) -> Point:
    """Return two levels that no training row held."""
    new: Column
    if isinstance(axis.points, Factor):
        first, last = (unused_name(name, axis.points.levels) for name in (" ", "\U0010ffff"))
        new = Factor(np.arange(2), (first, last), axis.points.order)
    else:
        new = (np.nanmax(np.abs(axis.points)) + 1) * np.array([2.0, 3.0])
    return {axis.column: new}
