"""A model's terms as tables with a line for every risk, each 1, or 0, at the base."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np

from outfold.base.arrays import Mask, Vector
from outfold.data.columns import Column, Factor
from outfold.data.names import unused_name
from outfold.engine.additive import Additive, LinearPredictor, Summand
from outfold.final.contrasts import ConfidenceBand, Contrast, ModelAtBase, Slice, against_base
from outfold.final.effect_inputs import tables_of
from outfold.final.grids import Axis, GridCells, Point
from outfold.final.rating_bands import Merging, Simplification
from outfold.final.rating_lines import TableLines, lines_of
from outfold.terms.formula import is_call
from outfold.terms.nodes import Node, columns_in

# The error of banding is probed on a lattice in each cell. Its points multiply with the banded
# axes, so it gets coarser with their number, and past the last of these the error is unknown.
_PROBES_PER_BAND = {1: 9, 2: 4, 3: 3}
_MOST_PROBED_AXES = 8
_ROUNDING = 1e-12  # What terms that cancel can leave at the base.
_NEGLIGIBLE_SHARE = 1e-6  # Of a band, such as its lines with no rows have.


@dataclass(frozen=True, eq=False)
class TermTable:
    """What one table adds on the link scale in each of its ``cells``.

    Attributes:
        error: The most by which the model departs from that within a band.
        unseen: What a new level adds, if that is one number.
        keeps_values: Whether its bands are exact at the values that the training rows held.
        unmerged: The table whose lines were joined, as ``merging`` says, to make this one.
        shift: What that moved into the base, so that the base's line still adds nothing.
    """

    cells: GridCells
    values: Vector
    band: ConfidenceBand
    error: float
    unseen: float | None
    sides: Sequence[Vector]
    keeps_values: bool
    unmerged: "TermTable | None" = None
    merging: Merging | None = None
    shift: float = 0.0


class _MergedContrast(Contrast):
    """A contrast's means over groups of its points, to first order."""

    def __init__(self, contrast: Contrast, slopes: Any) -> None:
        self._contrast, self._slopes = contrast, slopes

    def matrix(self, part: LinearPredictor) -> Any:
        return self._slopes @ self._contrast.matrix(part)

    def is_estimable(self) -> Mask:
        return np.asarray(abs(self._slopes) @ ~self._contrast.is_estimable() < _NEGLIGIBLE_SHARE)


@dataclass(frozen=True, eq=False)
class TermTables:
    """Makes a model's tables. What an interaction adds along its base goes to its margins'."""

    at_base: ModelAtBase
    simplification: Simplification

    @cached_property
    def _summands(self) -> dict[str, list[Summand]]:
        return tables_of(self.at_base.model)

    @cached_property
    def _columns(self) -> dict[str, frozenset[str]]:
        return {label: frozenset(summands[0].columns) for label, summands in self._summands.items()}

    @cached_property
    def _table_of(self) -> dict[Summand, str]:
        return {
            summand: label for label, summands in self._summands.items() for summand in summands
        }

    @cached_property
    def _margins(self) -> dict[str, list[str]]:
        """For each table, the others whose variables are some of its own, narrowest first."""
        margins = {}
        for label, (wide, *_) in self._summands.items():
            inside: dict[frozenset[str], str] = {}
            for narrow in self.at_base.model.reading(wide.columns):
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
        """Return the tables that add to this one: itself, and those of which it is a margin."""
        near = self.at_base.model.reading(self._summands[label][0].columns)
        tables = dict.fromkeys(self._table_of[summand] for summand in near)
        return [table for table in tables if table == label or label in self._margins[table]]

    def _slices(self, label: str, part: str | None, model: Additive) -> list[Slice]:
        """Return the slices of the model, or of a fold's fit, that make up a table."""
        return [
            Slice(summand, varying, times)
            for source in self._sources(label)
            for summand in self._like(source, model)
            if part in (None, summand.part.name)
            for varying, times in self._share(source, label).items()
        ]

    def _like(self, label: str, model: Additive) -> list[Summand]:
        """Return a fit's summands for a table. A fold may have chosen another term for it."""
        if model is self.at_base.model:
            return self._summands[label]
        columns, summands = self._columns[label], self._summands[label]
        rivals = self.at_base.model.reading(summands[0].columns)
        others = {summand.label for summand in rivals if summand not in summands}
        alike = (
            summand
            for summand in model.reading(summands[0].columns)
            if set(summand.columns) == columns
        )
        return [summand for summand in alike if summand.label not in others]

    def table(self, label: str, part: str | None = None) -> TermTable:
        """Return one table; or the share in it of a product's ``count`` or ``size``."""
        at_base, simpler = self.at_base, self.simplification
        tallied, summands = at_base.effect_inputs.tables[label], self._summands[label]
        lines = lines_of(tallied, summands, at_base.base, simpler.edges)
        cells = simpler.reweighted(lines.cells, tallied)
        slices = self._slices(label, part, at_base.model)
        contrast, alone, values = self._values(label, part, lines)
        in_folds = partial(at_base.in_folds, partial(self._slices, label, part), lines.points)
        used = [piece.summand for piece in slices]
        band = at_base.band(used, contrast, values, in_folds)
        error = self._banding_error(cells, slices, contrast.finite_values())
        unseen = self._unseen(cells, slices)
        table = TermTable(cells, values, band, error, unseen, alone.sides, lines.keeps_values)
        whole = values if part is None else self._values(label, None, lines)[2]
        if (merging := simpler.merging(label, cells, whole, at_base.base)) is None:
            return table
        weight = cells.weight
        if part == "size" and "count" in self.parts_in(label):  # Sizes are averaged over claims.
            weight = weight * np.nan_to_num(np.exp(self._values(label, "count", lines)[2]))
        means, slopes = merging.means(values, weight, simpler.link)
        shift, shown = float(means[merging.base_group]), merging.shown
        merged = _MergedContrast(contrast, slopes)
        band = at_base.band(used, merged, means - shift, lambda: in_folds() @ slopes.T)
        band = band._replace(lower=band.lower[shown], upper=band.upper[shown])
        values = means[shown] - shift
        return TermTable(merging.cells, values, band, error, None, (), False, table, merging, shift)

    def parts_in(self, label: str) -> set[str]:
        """Return the parts of a product that add to a table."""
        return {piece.summand.part.name for piece in self._slices(label, None, self.at_base.model)}

    def _values(
        self, label: str, part: str | None, lines: TableLines
    ) -> tuple[Contrast, Contrast, Vector]:
        """Return the contrast of a table's slices, that of its own terms alone, and its values."""
        at_base, cells = self.at_base, lines.cells
        contrast = at_base.contrast(self._slices(label, part, at_base.model), lines.points)
        finite = contrast.finite_values()
        finite[cells.holding(at_base.base) & (np.abs(finite) < _ROUNDING)] = 0
        # An infinity stays in its own table, since no margin could take it back.
        summands = [
            summand for summand in self._summands[label] if part in (None, summand.part.name)
        ]
        alone = at_base.contrast(against_base(summands, cells.columns), lines.points)
        return contrast, alone, alone.with_limits(finite)

    def _banding_error(self, cells: GridCells, slices: Sequence[Slice], values: Vector) -> float:
        """Return the most by which the model departs from the ``values`` within a band."""
        banded = [position for position, axis in enumerate(cells.axes) if axis.kind == "bands"]
        if not banded:
            return 0.0
        if len(banded) > _MOST_PROBED_AXES:
            return np.inf
        shares = np.linspace(0, 1, _PROBES_PER_BAND.get(len(banded), 2))
        error, points = 0.0, cells.points()
        for corner in product(shares.tolist(), repeat=len(banded)):
            for position, share in zip(banded, corner, strict=True):
                axis = cells.axes[position]
                points[axis.column] = _within_bands(axis, share)[cells.indices[position]]
            probed = self.at_base.contrast(slices, points).finite_values()
            error = float(np.fmax.reduce(np.abs(probed - values), initial=error))
        return error

    def _unseen(self, cells: GridCells, slices: Sequence[Slice]) -> float | None:
        """Return what any new level adds, or None if that is not one number."""
        axis, model = cells.axes[0], self.at_base.model
        readers = model.reading(cells.columns)
        if any(len(summand.columns) > 1 for summand in readers) or axis.kind != "levels":
            return None
        values = Contrast(model, slices, _new_levels(axis), self.at_base.base).finite_values()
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
