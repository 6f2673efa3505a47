"""The small sums from which every interval is made, and reducing held-out losses to them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from outfold.base.arrays import Integers, RowIndex, Vector, row_blocks, totals_by, uniform
from outfold.base.threads import map_threads
from outfold.data.columns import Factor, compact_codes, rank_values
from outfold.data.dataset import Dataset
from outfold.engine.rows import KEY, Lines, Rows
from outfold.folds.design import IN_TIME_ORDER, FoldDesign
from outfold.folds.folds import Folds
from outfold.metrics.loss import held_out
from outfold.metrics.metric import Forecast

MOST_BLOCKS = 10
"""Time is cut into no more, so that each block is long beside the errors' correlation."""


@dataclass(frozen=True, eq=False)
class SplitSums:
    """The held-out weight and the weighted loss of each split, or of each block of time."""

    weights: Vector
    totals: Vector

    def __add__(self, other: "SplitSums") -> "SplitSums":
        return SplitSums(self.weights + other.weights, self.totals + other.totals)

    @cached_property
    def means(self) -> Vector:
        """Each split's mean loss."""
        with np.errstate(all="ignore"):
            return self.totals / self.weights

    @cached_property
    def mean(self) -> float:
        """The pooled mean loss."""
        with np.errstate(all="ignore"):
            return float(self.totals.sum() / self.weights.sum())

    def in_blocks(self) -> "SplitSums":
        """Return the sums of at most ``MOST_BLOCKS`` runs of consecutive splits."""
        count = len(self.weights)
        block = np.arange(count) * min(count, MOST_BLOCKS) // count
        return SplitSums(totals_by(block, self.weights), totals_by(block, self.totals))


class LargestUnit(NamedTuple):
    """The unit of greatest ``influence``, with its part of the mean loss and its first row."""

    influence: float
    loss: float
    row: int


@dataclass(frozen=True, eq=False)
class Influences:
    """Sums over independent units, rows or whole groups, of their influence on a weighted mean.

    A unit of weight w and weighted loss u has the influence (u - mean * w) / W, where W is the
    total weight. ``powers`` has the count, and the sums of its squares, cubes and fourth powers.
    ``weights`` has those of w / W squared and cubed.
    """

    powers: Vector
    weights: Vector
    largest: LargestUnit

    @classmethod
    def of(
        cls,
        totals: Vector,
        units: "LossUnits",
        mean: float,
        weight: float,
        *,
        leave_out: bool = False,
    ) -> "Influences":
        """Return the sums, given each unit's u.

        With ``leave_out``, an influence is divided by 1 - w / W, as leaving its unit out would.
        """
        with np.errstate(all="ignore"):
            weights = np.ones(0) if units.weights is None else units.weights
            powers, top, largest = _power_sums(totals, weights, mean, weight, leave_out)
        shares = units.weight_powers / [weight**2, weight**3]
        unit = LargestUnit(largest, float(totals[top]) / weight, int(units.rows[top]))
        return cls(powers, shares, unit)

    def __add__(self, other: "Influences") -> "Influences":
        with np.errstate(all="ignore"):
            return Influences(
                self.powers + other.powers,
                self.weights + other.weights,
                max(self.largest, other.largest),
            )

    @property
    def count(self) -> int:
        """The number of units."""
        return int(self.powers[0])

    @property
    def variance(self) -> float:
        """The variance of the mean, were the units' losses independent."""
        return float(self.powers[1])

    @property
    def freedom(self) -> float:
        """How many units the variance rests on: (sum of squares)^2 / sum of fourth powers."""
        return float(self.powers[1] ** 2 / self.powers[3]) if 0 < self.powers[3] < np.inf else 1.0

    @property
    def effective_count(self) -> float:
        """The number of equal units whose spread would be as well known; ``count`` if all are.

        It is close to Satterthwaite's, for a variance that grows as weight to the power 1.5:
        halfway between a group of independent rows and a group of identical ones. With s = w / W,
        it is sum(s^2) / sum(s^3).
        """
        return float(self.weights[0] / self.weights[1])

    def dominant_share(self, mean: float) -> float | None:
        """Return the largest unit's share of the loss, if a few make nearly all of its variance.

        The limits let about one in fifty samples of squared normal errors through.
        """
        influence, total, _ = self.largest
        if not (mean > 0 and influence > 0 and self.freedom < 5):
            return None
        share = total / mean
        return share if share > min(max(15 / self.count, 0.02), 0.7) and self.count > 4 else None


def _power_sums(
    totals: Vector, weights: Vector, mean: float, weight: float, leave_out: bool
) -> tuple[Vector, int, float]:
    """Return ``Influences.powers``, and the position and size of the greatest influence."""
    powers, top, largest = np.zeros(4), 0, -np.inf
    for block in row_blocks(len(totals)):
        w = weights[block] if len(weights) else 1.0
        excess = totals[block] - mean * w
        excess *= 1 / np.maximum(weight - w, 1e-9 * weight) if leave_out else 1 / weight
        squares, greatest = excess * excess, int(excess.argmax())
        powers += np.array([len(excess), squares.sum(), squares @ excess, squares @ squares])
        if excess[greatest] > largest:
            top, largest = block.start + greatest, float(excess[greatest])
    return powers, top, largest


BUNDLES = 211  # A prime, so that no regular pattern in the rows' order lines up with it.
SKETCH_SIZE = 256  # A sketch then gives a correlation to within about 0.06.


@dataclass(frozen=True, eq=False)
class LossUnits:
    """Entries gathered into independent units. Without ``codes``, each entry is one.

    ``rows`` has each unit's first row of the input, and ``entry_weights`` is None if all are 1.
    """

    codes: Integers | None
    rows: Integers
    entry_weights: Vector | None

    def totals(self, values: Vector) -> Vector:
        """Return each unit's total."""
        return values if self.codes is None else totals_by(self.codes, values)

    @cached_property
    def weights(self) -> Vector | None:
        """Each unit's weight; None if all are 1."""
        if self.codes is None:
            return self.entry_weights
        return np.bincount(self.codes, self.entry_weights).astype(np.float64)

    @cached_property
    def weight_powers(self) -> Vector:
        """The sums of the units' weights squared and cubed."""
        if self.weights is None:
            return np.full(2, float(len(self.rows)))
        squares = np.square(self.weights)
        return np.array([squares.sum(), squares @ self.weights])

    def sketch(self, totals: Vector, mean: float) -> Vector:
        """Return the units' deviations from ``mean``, hashed into a few sums with random signs.

        Two sketches have about the inner product of the deviations, whatever the order of the
        rows, so they give a covariance with no pass that holds every model. Sketches add.
        """
        return self._signed_sums(totals) - mean * self._sketch_of_weights

    def _signed_sums(self, totals: Vector) -> Vector:
        sums = totals_by(self._sketch_codes, totals, 2 * SKETCH_SIZE)
        return sums[:SKETCH_SIZE] - sums[SKETCH_SIZE:]

    @cached_property
    def _sketch_codes(self) -> Integers:
        codes = np.empty(len(self.rows), np.int16)
        for block in row_blocks(len(codes)):
            codes[block] = uniform(self.rows[block], 0) * (2 * SKETCH_SIZE)
        return codes

    @cached_property
    def _sketch_of_weights(self) -> Vector:
        return self._signed_sums(np.ones(len(self.rows)) if self.weights is None else self.weights)

    @cached_property
    def _bundle_codes(self) -> Integers | None:
        if self.codes is not None:
            # Groups may start at any regular step, so each run of rows begins at a random bundle.
            turns = (uniform(self.rows // BUNDLES, 0) * BUNDLES).astype(np.intp)
            return (self.rows + turns) % BUNDLES
        in_order = self.rows[-1] == len(self.rows) - 1 and (np.diff(self.rows) > 0).all()
        return None if in_order else self.rows % BUNDLES

    def bundled(self, totals: Vector) -> Vector:
        """Return the units' totals in a fixed number of bundles, which can be resampled."""
        if self._bundle_codes is not None:
            return totals_by(self._bundle_codes, totals, BUNDLES)
        whole = len(totals) - len(totals) % BUNDLES
        sums: Vector = totals[:whole].reshape(-1, BUNDLES).sum(axis=0)
        sums[: len(totals) - whole] += totals[whole:]
        return sums

    @cached_property
    def bundle_weights(self) -> Vector:
        """Each bundle's weight."""
        return self.bundled(np.ones(len(self.rows)) if self.weights is None else self.weights)


def design_of(folds: Folds, data: Dataset) -> FoldDesign:
    """Return the design that intervals go by. Under a time column, a holdout is a forecast."""
    if folds.design.is_single_split and data.time is not None:
        return IN_TIME_ORDER
    return folds.design


def unit_of(folds: Folds, data: Dataset) -> str:
    """Return what is taken to be independent: the ``group``, the ``time`` or the ``row``."""
    if data.group is not None:
        return "group"
    return "time" if data.time is not None and folds.exhaustive else "row"


def unit_codes(folds: Folds, data: Dataset, rows: Integers | slice) -> Integers | None:
    """Return the unit of each of the rows, numbered from 0; None if each is a unit of its own."""
    if data.group is not None:
        return compact_codes(Factor(data.group[rows], ()))
    if data.time is not None and unit_of(folds, data) == "time":
        return compact_codes(data.time[rows])
    return None


def time_of(data: Dataset) -> Vector:
    """Return each row's time or, with none, its position."""
    return data.features.rows.astype(np.float64) if data.time is None else data.time


def _keys(data: Dataset, folds: Folds) -> Integers:
    """Return a key for each row's unit, which is the same in every chunk."""
    if data.group is not None:
        return data.group
    if data.time is not None and unit_of(folds, data) == "time":
        return (data.time + 0.0).view(np.int64)
    return data.features.rows


class Entries:
    """Some rows' entries, with what all models' sums over them share."""

    def __init__(self, data: Dataset, folds: Folds) -> None:
        self.data, self.folds = data, folds.on(data)
        self.observed = held_out(data, self.folds)

    @cached_property
    def rows(self) -> RowIndex:
        """The row of each entry of one repeat."""
        return slice(None) if self.folds.exhaustive else self.folds.entry_rows

    def units(self, rows: RowIndex, weights: Vector | None) -> LossUnits:
        """Return the units of some rows, which may recur."""
        codes: Any
        recur = not isinstance(rows, slice) and self.folds.count > 1
        if recur or unit_of(self.folds, self.data) != "row":
            present = np.flatnonzero(self.folds.times_held_out) if recur else rows
            keys = _keys(self.data, self.folds)[present]
            is_small = keys.min(initial=0) >= 0 and keys.max(initial=0) < 2**52  # Not from a hash.
            codes = rank_values(keys)[1] if is_small else np.unique(keys, return_inverse=True)[1]
            first_rows = np.full(int(codes.max(initial=-1)) + 1, np.iinfo(np.int64).max)
            np.minimum.at(first_rows, codes, self.data.features.rows[present])
            if recur:
                by_row = np.zeros(len(self.data), dtype=np.intp)
                by_row[present] = codes
                codes = rows if np.array_equal(by_row, np.arange(len(by_row))) else by_row[rows]
            return LossUnits(codes, first_rows, weights)
        return LossUnits(None, self.data.features.rows[rows], weights)

    @cached_property
    def held_units(self) -> LossUnits:
        """The units of one repeat's entries."""
        weight = self.observed.weight
        return self.units(
            self.rows, None if weight is None else weight[: len(weight) // self.folds.repeats]
        )


class ForecastSource(Protocol):
    """One model's forecasts of any of the study's rows."""

    def held_out(self, data: Dataset, folds: Folds) -> Forecast:
        """Return the forecast of each entry."""

    def on_all_rows(self, data: Dataset, split: int) -> Forecast | None:
        """Return one split's forecast of every row, if it is known."""


UnitValues: TypeAlias = tuple[LossUnits, Sequence[Callable[[], Sequence[Vector]]]]


class UnitMeasure(Protocol):
    """Something that is summed by unit before it is squared, for each of some models."""

    def values(self, entries: Entries) -> UnitValues:
        """Return the units, and for each model a way to its weighted values there."""

    def summarise(self, model: int, units: LossUnits, totals: Sequence[Vector]) -> Any:
        """Return sums that add, given whole units' totals of the values."""


class EntrySums:
    """Sums over a study's entries, in memory or on partitions."""

    def __init__(self, rows: Rows, folds: Folds) -> None:
        self.rows, self.folds = rows, folds

    @cached_property
    def entries(self) -> Entries:
        """The entries of the rows at hand: all, if they are in memory."""
        return Entries(self.rows.sample, self.folds)

    def reduce(self, columns: Iterable[str], function: Callable[..., Any], *arguments: Any) -> Any:
        """Return the sum of ``function(entries, *arguments)``."""
        if self.rows.in_memory:  # One chunk, so its entries are made once for all passes.
            return function(self.entries, *arguments)
        return self.rows.reduce(columns, _on_entries, self.folds, function, arguments)

    def over_units(
        self, columns: Iterable[str], measure: UnitMeasure, *, on_threads: bool
    ) -> list[Any]:
        """Return the measure's summary for each model. A unit may span partitions."""
        if self.rows.in_memory or unit_of(self.folds, self.rows.sample) == "row":
            return list(self.reduce(columns, _of_whole_units, measure, on_threads))
        return list(
            self.rows.reduce_by_key(
                columns, partial(_lines, self.folds, measure), partial(_of_lines, measure)
            )
        )


def _on_entries(
    data: Dataset, folds: Folds, function: Callable[..., Any], arguments: tuple[Any, ...]
) -> Any:
    return function(Entries(data, folds), *arguments)


def _of_whole_units(entries: Entries, measure: UnitMeasure, on_threads: bool) -> list[Any] | None:
    units, models = measure.values(entries)
    if not len(units.rows):
        return None

    def summarise(model: int) -> Any:
        return measure.summarise(model, units, [*map(units.totals, models[model]())])

    work = 4 * len(models) * len(units.rows) if on_threads else 0
    return map_threads(summarise, range(len(models)), work)


def _lines(folds: Folds, measure: UnitMeasure, data: Dataset) -> Lines:
    """Return a line for each unit in a chunk, with its totals in columns named "model part"."""
    units, models = measure.values(Entries(data, folds))
    if not len(units.rows):
        return {}
    lines = {
        KEY: _keys(data, folds)[np.searchsorted(data.features.rows, units.rows)],
        "row": units.rows,
        "weight": units.weights,
    }
    return lines | {
        f"{model} {part}": units.totals(values)
        for model, values_of_model in enumerate(models)
        for part, values in enumerate(values_of_model())
    }


def _of_lines(measure: UnitMeasure, lines: Lines) -> list[Any]:
    """Return each model's summary, given all the ``_lines`` of some units."""
    order = np.argsort(lines["row"])  # So that the sums do not depend on how the lines arrived.
    _, first, codes = np.unique(lines[KEY][order], return_index=True, return_inverse=True)
    units = LossUnits(codes, lines["row"][order][first], lines["weight"][order])
    by_model: dict[int, list[Vector]] = defaultdict(list)
    for name in (name for name in lines if name[0].isdecimal()):
        by_model[int(name.split()[0])].append(units.totals(lines[name][order]))
    return [measure.summarise(model, units, totals) for model, totals in by_model.items()]
