"""Reducing the losses of held-out rows to the sums that intervals are made from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from outfold.arrays import Integers, Vector, totals_by
from outfold.data.columns import Factor, compact_codes
from outfold.data.dataset import Dataset
from outfold.engine.outcome import OutOfFold
from outfold.folds.folds import Folds
from outfold.stats.evidence import Evidence
from outfold.stats.scores import HeldOut, Score
from outfold.stats.sums import MOST_BLOCKS, PowerSums, SplitSums

BUNDLES = 211  # A prime, so that no regular pattern in the rows' order lines up with it.


def design_of(folds: Folds, data: Dataset) -> str:
    """Return the kind of design, as the interval methods know it."""
    if folds.kind == "rolling" or (folds.kind == "holdout" and data.time is not None):
        return "ordered"
    return folds.kind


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


@dataclass(frozen=True, eq=False)
class Reducer:
    """Turns one model's losses into its evidence. ``bundled`` also makes sums to resample."""

    held_out: HeldOut
    bundled: bool = False

    @cached_property
    def codes(self) -> Integers | None:
        """The unit of each entry of one repeat; None if each is a unit of its own."""
        data, folds = self.held_out.data, self.held_out.folds
        if folds.exhaustive:
            return unit_codes(folds, data, slice(None))
        codes = unit_codes(folds, data, folds.entry_rows)
        if codes is None and self._rescored:
            return compact_codes(Factor(folds.entry_rows, ()))
        return codes

    @cached_property
    def _rescored(self) -> bool:
        folds = self.held_out.folds
        return folds.count > 1 and bool(np.bincount(folds.entry_rows).max() > 1)

    @cached_property
    def weights(self) -> Vector | None:
        """Each unit's weight; None if all are 1."""
        weight = self.held_out.weight[: len(self.held_out.weight) // self.held_out.folds.repeats]
        if self.codes is not None:
            return totals_by(self.codes, weight)
        return weight if self.held_out.data.weighted else None

    @cached_property
    def _entry_blocks(self) -> Integers | None:
        """Each entry's block of time, where the origins cannot serve: one, or overlapping."""
        data, folds = self.held_out.data, self.held_out.folds
        if folds.count > 1 and not self._rescored:
            return None
        time = folds.entry_rows if data.time is None else data.time[folds.entry_rows]
        rank = compact_codes(time.astype(np.float64)).astype(np.intp)
        periods = int(rank.max()) + 1
        return rank * min(periods, MOST_BLOCKS) // periods

    def row_of(self, unit: int) -> int:
        """Return the input position of a row of the unit."""
        entry = unit if self.codes is None else int(np.argmax(self.codes == unit))
        data, folds = self.held_out.data, self.held_out.folds
        return int(data.features.rows[entry if folds.exhaustive else folds.entry_rows[entry]])

    def reduce(self, losses: Vector, score: Score, outcome: OutOfFold) -> Evidence:
        """Return the evidence of finite losses."""
        held_out, weighted = self.held_out, self._weighted(losses)
        splits = SplitSums(held_out.split_weights, score.by_split * held_out.split_weights)
        totals = self._unit_totals(weighted)
        blocks = bundles = None
        if design_of(held_out.folds, held_out.data) == "ordered":
            blocks = splits.in_blocks()
            if (codes := self._entry_blocks) is not None:
                blocks = SplitSums(totals_by(codes, held_out.weight), totals_by(codes, weighted))
        if self.bundled and blocks is not None and len(blocks.weights) > 4:
            bundles = blocks
        elif self.bundled:
            bundles = SplitSums(self._bundle_weights, np.mean([*map(self._bundle, totals)], axis=0))
        power_sums = PowerSums.compiled if held_out.compiled else PowerSums.of
        return Evidence(
            splits,
            tuple(power_sums(own, self.weights, score.mean) for own in totals),
            outcome.train_losses,
            outcome.overall_losses,
            blocks=blocks,
            bundles=bundles,
            signed=held_out.loss.function is not None and bool(losses.min() < 0),
        )

    def differences(self, predicted: Vector, other: Vector) -> PowerSums:
        """Return the sums of two models' differences in loss, averaged over repeats."""
        gaps = self.held_out.losses(predicted) - self.held_out.losses(other)
        totals = np.mean(self._unit_totals(self._weighted(gaps)), axis=0)
        weight = len(totals) if self.weights is None else self.weights.sum()
        return PowerSums.of(totals, self.weights, float(totals.sum() / weight))

    def _weighted(self, losses: Vector) -> Vector:
        return self.held_out.weight * losses if self.held_out.data.weighted else losses

    def _unit_totals(self, weighted: Vector) -> list[Vector]:
        repeats = weighted.reshape(self.held_out.folds.repeats, -1)
        return [own if self.codes is None else totals_by(self.codes, own) for own in repeats]

    @cached_property
    def _bundle_codes(self) -> Integers | None:
        """Each unit's bundle, by its first row's input position; None if that is its number."""
        data, folds = self.held_out.data, self.held_out.folds
        rows = data.features.rows if folds.exhaustive else data.features.rows[folds.entry_rows]
        if self.codes is not None:
            first = np.full(int(self.codes.max()) + 1, rows.max())
            np.minimum.at(first, self.codes, rows)
            rows = first
        elif folds.exhaustive and rows[-1] == len(rows) - 1:
            return None
        return compact_codes(Factor(rows % BUNDLES, ()))

    @cached_property
    def _bundle_weights(self) -> Vector:
        units = len(self.held_out.weight) // self.held_out.folds.repeats
        return self._bundle(np.ones(units) if self.weights is None else self.weights)

    def _bundle(self, values: Vector) -> Vector:
        if self._bundle_codes is not None:
            return totals_by(self._bundle_codes, values)
        whole = len(values) - len(values) % BUNDLES
        sums: Vector = values[:whole].reshape(-1, BUNDLES).sum(axis=0)
        sums[: len(values) - whole] += values[whole:]
        return sums[: len(values)]
